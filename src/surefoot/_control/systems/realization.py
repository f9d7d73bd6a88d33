"""The matrices of a linear system of python-control, in a form that single precision can hold."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from surefoot.errors import SettingError

# A realisation is judged at these distances from steady state, in radians a step.
_RATES = np.geomspace(1e-4, 1, 5)
# It is sound if it magnifies a rounding error by no more than this.
_SOUND = 300.0
# Single precision leaves about two digits of one that magnifies it by this.
_USELESS = 3e5
# The states and the matrices must lie within this factor of 1, well inside the range of single precision.
_LARGEST = 1e15
# A pole that decays by less than this share in a step lasts for a whole episode.
_LASTING = 1e-7
# Rounding splits a repeated pole by up to this share of the largest.
_SPLIT = 1e-4
# A direction is dropped as redundant under one of these tolerances: the first that leaves the response as it is.
_RANK_TOLERANCES = (1e-4, 1e-6, 1e-8, 1e-10)
# A response counts as unchanged within this share.
_UNCHANGED = 1e-4


class Realization(NamedTuple):
    """In one step, the state changes by a·x + b·u, or at that rate if it is continuous. The output is c·x + d·u.

    A step is a sample of a discrete system, and a tick of a continuous one. So no unit of time is left.
    """

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    d: np.ndarray

    def projected(self, left: np.ndarray, right: np.ndarray) -> "Realization":
        """Give it in the state `left @ x`, from which `right` leads back."""
        return Realization(left @ self.a @ right, left @ self.b, self.c @ right, self.d)

    def response(self, rate: complex) -> np.ndarray:
        return self.c @ np.linalg.solve(rate * np.eye(len(self.a)) - self.a, self.b)


def realization_of(system: Any, dt: float, outputs: Sequence[int] | None = None) -> Realization:
    """Give a state-space system in its own states, and a transfer function in as few lasting ones as it needs.

    With the places of some `outputs`, it has only those, and only the states that they need.
    """
    if hasattr(system, "A"):
        matrices = [system.A, system.B, system.C, system.D]
        whole = _per_step(Realization(*map(_real, matrices)), dt, bool(system.dt))
        return whole if outputs is None else _seen_by(whole, list(outputs))
    rows = range(system.noutputs) if outputs is None else outputs
    shape = (len(rows), system.ninputs)
    # python-control needs Slycot for a transfer function of several inputs, so each entry gets states of its own.
    entries = {}
    for row, column in np.ndindex(shape):
        numerator = _real(system.num[rows[row]][column])
        denominator = _real(system.den[rows[row]][column])
        if system.dt:
            _check_coefficients(denominator)
        entries[row, column] = _per_step(_companion(numerator, denominator), dt, bool(system.dt))
    return _with_shared_poles(entries, shape, bool(system.dt)) or _joined(entries, shape)


def well_conditioned(realization: Realization) -> tuple[Realization, bool]:
    """Give the realisation if it is sound, and otherwise its Schur form. The flag says that it was not sound."""
    own = _magnification(realization)
    if own <= _SOUND:
        return realization, False
    balanced = _balanced(realization)
    upper, basis = scipy.linalg.schur(balanced.a)
    triangular = _balanced(balanced.projected(basis.T, basis)._replace(a=upper))
    best = min(balanced, triangular, key=_magnification)
    if _magnification(best) > _USELESS:
        raise SettingError(
            "The system is too ill-conditioned for single precision: its response is a small difference of large "
            "states. Remove the poles that cancel with minreal, or give it in other states."
        )
    return best, True


def unstable_poles(realization: Realization, is_discrete: bool) -> int:
    poles = np.linalg.eigvals(realization.a)
    growth = np.abs(1 + poles) - 1 if is_discrete else poles.real
    return int((growth > _LASTING).sum())


def _seen_by(whole: Realization, rows: list[int]) -> Realization:
    is_seen = whole.c[rows].any(0)
    for _ in whole.a:
        is_seen = is_seen | whole.a[is_seen].any(0)
    return Realization(whole.a[np.ix_(is_seen, is_seen)], whole.b[is_seen], whole.c[rows][:, is_seen], whole.d[rows])


def _real(values: Any) -> np.ndarray:
    if np.iscomplex(values).any() or not np.isfinite(values).all():
        raise SettingError("The system's coefficients must be real and finite.")
    return np.array(np.real(values), float)


def _per_step(realization: Realization, dt: float, is_discrete: bool) -> Realization:
    if is_discrete:
        return realization._replace(a=realization.a - np.eye(len(realization.a)))
    return realization._replace(a=dt * realization.a, b=dt * realization.b)


def _check_coefficients(denominator: np.ndarray) -> None:
    """Many poles near z = 1 leave the polynomial smaller there than the rounding of its coefficients."""
    rounding = np.finfo(float).eps * np.abs(denominator).sum()
    if abs(np.polyval(denominator, 1 + 3e-3j)) < 100 * rounding:
        raise SettingError(
            "The discrete transfer function is ill-conditioned: it has so many poles near z = 1 that even double "
            "precision cannot hold its coefficients. Give the continuous system, or sample its state-space form."
        )


def _companion(numerator: np.ndarray, denominator: np.ndarray) -> Realization:
    """Give the controllable canonical form. SciPy's drops small coefficients, which a slow plant in seconds has."""
    numerator = np.trim_zeros(numerator, "f")
    denominator = np.trim_zeros(denominator, "f")
    order = len(denominator) - 1
    if len(numerator) > order + 1:
        raise SettingError("The transfer function cannot be simulated: it is improper, with more zeros than poles.")
    numerator = np.append(np.zeros(order + 1 - len(numerator)), numerator) / denominator[0]
    feedback = denominator[1:] / denominator[0]
    a = np.eye(order, k=-1)
    a[:1] = -feedback
    return Realization(a, np.eye(order, 1), (numerator[1:] - numerator[0] * feedback)[None], numerator[None, :1])


def _joined(entries: dict[tuple[int, int], Realization], shape: tuple[int, int]) -> Realization:
    """Join the entries of a transfer matrix, each with its own states."""
    a, b, c, d = (scipy.linalg.block_diag(*blocks) for blocks in zip(*entries.values(), strict=True))
    rows, columns = np.array(list(entries)).T
    sums = np.eye(shape[0])[:, rows]
    shares = np.eye(shape[1])[columns]
    return Realization(a, b @ shares, sums @ c, sums @ d @ shares)


def _with_shared_poles(
    entries: dict[tuple[int, int], Realization], shape: tuple[int, int], is_discrete: bool
) -> Realization | None:
    """Give one state to each unstable or integrating pole that entries share, or `None` if they share none.

    No controller could hold two copies of such a pole, which would run away in opposite directions.
    """
    lasting = {}
    decaying = {}
    for place, entry in entries.items():
        lasting[place], decaying[place] = _split(entry, is_discrete)
    if sum(len(part.a) > 0 for part in lasting.values()) < 2:
        return None
    merged = _merged(lasting, shape)
    if merged is None:
        return None
    rest = _joined(decaying, shape)
    a = scipy.linalg.block_diag(merged.a, rest.a)
    return Realization(a, np.vstack([merged.b, rest.b]), np.hstack([merged.c, rest.c]), rest.d)


def _split(entry: Realization, is_discrete: bool) -> tuple[Realization, Realization]:
    """Split an entry into the sum of a part whose poles last and one whose poles decay."""
    if not len(entry.a) or not entry.c.any():
        empty = entry.projected(np.zeros((0, len(entry.a))), np.zeros((len(entry.a), 0)))
        return empty, empty
    entry = _balanced(entry)
    poles = np.linalg.eigvals(entry.a)
    growth = np.abs(1 + poles) - 1 if is_discrete else poles.real
    lasting = poles[growth > -_LASTING]
    reach = _SPLIT * (1 if is_discrete else np.abs(poles).max())

    def is_lasting(real: float, imaginary: float) -> bool:
        return bool((np.abs(lasting - complex(real, imaginary)) <= reach).any())

    upper, basis, count = scipy.linalg.schur(entry.a, sort=is_lasting)
    first = basis[:, :count]
    second = basis[:, count:]
    coupling = np.zeros((count, len(upper) - count))
    if coupling.size:
        coupling = scipy.linalg.solve_sylvester(upper[:count, :count], -upper[count:, count:], -upper[:count, count:])
    return (
        entry.projected(first.T - coupling @ second.T, first)._replace(a=upper[:count, :count]),
        entry.projected(second.T, first @ coupling + second)._replace(a=upper[count:, count:]),
    )


def _merged(parts: dict[tuple[int, int], Realization], shape: tuple[int, int]) -> Realization | None:
    """Give the controllable and observable part of the joined entries, or `None` if that is all of them."""
    parts = {place: part for place, part in parts.items() if len(part.a) and part.c.any() and part.b.any()}
    if len(parts) < 2:
        return None
    # A rank must not depend on the units of the inputs and the outputs, so these are fitted and taken out.
    gains = [np.linalg.norm(part.b) * np.linalg.norm(part.c) for part in parts.values()]
    incidence = [np.append(np.eye(shape[0])[row], np.eye(shape[1])[column]) for row, column in parts]
    output_units, input_units = np.split(np.exp(np.linalg.lstsq(incidence, np.log(gains))[0]), [shape[0]])
    scaled = {}
    for ((row, column), part), gain in zip(parts.items(), gains, strict=True):
        size = np.sqrt(gain / output_units[row] / input_units[column])
        scaled[row, column] = part._replace(
            b=size * part.b / np.linalg.norm(part.b), c=size * part.c / np.linalg.norm(part.c)
        )
    whole = _joined(scaled, shape)
    sizes = np.abs(np.linalg.eigvals(whole.a))
    rates = np.append(_RATES[1:], 2 * sizes[sizes > _SPLIT]) * np.exp(0.7j)
    for tolerance in _RANK_TOLERANCES:
        basis = reachable(whole.a, whole.b, tolerance)
        reduced = whole.projected(basis.T, basis)
        basis = reachable(reduced.a.T, reduced.c.T, tolerance)
        reduced = reduced.projected(basis.T, basis)
        if len(reduced.a) < len(whole.a) and all(_agree(reduced, whole, rate) for rate in rates):
            return reduced._replace(b=reduced.b * input_units, c=output_units[:, None] * reduced.c)
    return None


def _agree(found: Realization, wanted: Realization, rate: complex) -> bool:
    response = wanted.response(rate)
    allowed = _UNCHANGED * np.abs(response) + 1e-9 * np.abs(response).max()
    return bool((np.abs(found.response(rate) - response) <= allowed).all())


def reachable(a: np.ndarray, b: np.ndarray, tolerance: float) -> np.ndarray:
    """Give an orthonormal basis of the states that the inputs reach, by the staircase method."""
    basis = np.zeros((len(a), 0))
    block = b / (np.linalg.norm(b) or 1)
    while block.size and basis.shape[1] < len(a):
        for _ in range(2):  # one pass leaves too much of the basis in a small remainder
            block = block - basis @ (basis.T @ block)
        directions, sizes, _ = np.linalg.svd(block, full_matrices=False)
        new = directions[:, sizes > tolerance]
        basis = np.hstack([basis, new])
        # The matrix of integrators is 0 but for its rounding, which must not be magnified.
        block = a @ new / max(np.linalg.norm(a), _LASTING)
    return basis


def _balanced(realization: Realization) -> Realization:
    """Scale each state by a power of 2, to the size that inputs of 1 give it."""
    sizes = np.zeros(len(realization.a))
    for rate in _RATES[-3:]:
        sizes = np.maximum(sizes, np.abs(_resolvent(realization, rate) @ realization.b).max(1))
    scales = np.ldexp(1.0, np.frexp(sizes)[1])
    return realization.projected(np.diag(1 / scales), np.diag(scales))


def _resolvent(realization: Realization, rate: float) -> np.ndarray:
    return np.linalg.inv(rate * np.exp(0.7j) * np.eye(len(realization.a)) - realization.a)


def _magnification(realization: Realization) -> float:
    """Give the factor by which rounding each coefficient may change an entry of the response, beside its peak."""
    a, b, c, d = realization
    errors = []
    responses = []
    for rate in _RATES:
        resolvent = _resolvent(realization, rate)
        states = np.abs(resolvent @ b)
        if max(states.max(initial=0), np.abs(c).max(initial=0)) > _LARGEST:
            return np.inf
        errors.append(np.abs(c @ resolvent) @ (np.abs(a) @ states + np.abs(b)) + np.abs(c) @ states)
        responses.append(np.abs(c @ resolvent @ b + d))
    # An error at one rate counts beside the response at that rate and at all the higher ones.
    peaks = np.maximum.accumulate(responses[::-1])[::-1]
    # An entry that is 0 but for rounding counts beside the others of its output.
    peaks = np.maximum(peaks, 1e-3 * peaks.max(2, keepdims=True))
    return float(np.divide(errors, peaks, out=np.zeros_like(peaks), where=peaks > 0).max(initial=0))
