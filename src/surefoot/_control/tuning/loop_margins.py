"""How far a loop falls short of its margins, from frequency responses, in NumPy or under a gradient.

A matrix has its two axes first, so that the arithmetic runs along the long ones: [row, column, ..., point, frequency].
"""

from typing import Any

import numpy as np

from surefoot._control.namespace import namespace_of
from surefoot._control.tuning.controller_response import ControllerResponse
from surefoot._control.tuning.hunting import hunting_shortfalls
from surefoot._control.tuning.operating_points import OperatingPoints
from surefoot._control.tuning.requirements import Group, Requirements

# Without a criterion, a loop still keeps this much gain margin, and this much phase margin in degrees.
_LEAST_GAIN_MARGIN = 1.01
_LEAST_PHASE_MARGIN = 1.0
# The sides of the region that a Nichols curve must avoid bend inwards by this much, between its four corners.
_HOLLOW = 0.25
# A curve counts as at most this many times as far from instability as it must be.
_FARTHEST = 3.0
# The largest singular value of m inputs is overstated by at most a factor of m^(1/32), with this many squarings.
_SQUARINGS = 4
_BALANCINGS = 3
_TINY = 1e-12


def margin_shortfalls(controller: ControllerResponse, points: OperatingPoints, requirements: Requirements) -> Group:
    """Give each shortfall as [signal, ..., point]. It is a share of its bound, and is below 0 where that is met."""
    bounds = requirements.bounds
    xp = namespace_of(controller.to_readings, points.response)
    plant = _lined_up(points.response, controller.to_readings)
    identity = _lined_up(np.eye(len(controller.to_readings), dtype=np.complex64), controller.to_readings, trailing=0)
    own_loop = identity if controller.to_applied is None else identity - controller.to_applied
    inverse, determinant = _inverse(own_loop - _product(controller.to_readings, plant))
    sensitivity = inverse if controller.to_applied is None else _product(inverse, own_loop)
    of_each_loop = _diagonal(sensitivity)

    # By the Nyquist criterion, each turn of the determinant about 0 takes one unstable pole away.
    turn = xp.angle(determinant[..., 1:] * determinant[..., :-1].conj()).sum(-1)
    is_stable = xp.abs(points.unstable_poles + controller.unstable_poles - turn / np.pi) < 0.5

    def shortfall(share_of_bound: Any) -> Any:
        """It passes through 1 where the loop turns unstable, so it always leads back to stability."""
        share_of_bound = xp.minimum(share_of_bound, _FARTHEST)
        return 1 - xp.where(is_stable, share_of_bound, -share_of_bound)

    def bound(kind: str, otherwise: float) -> Any:
        given = xp.asarray(bounds.get(kind, np.float32(otherwise)))
        return xp.nan_to_num(given, nan=otherwise).reshape(-1, *[1] * (of_each_loop.ndim - 2))

    clearance = _nichols_clearance(
        of_each_loop,
        log_gain=xp.log(xp.maximum(bound("gain_margin", 1), _LEAST_GAIN_MARGIN))[..., None],
        phase=xp.radians(xp.maximum(bound("phase_margin", 0), _LEAST_PHASE_MARGIN))[..., None],
        lag=(bound("delay_margin", 0) / requirements.dt)[..., None] * points.frequencies,
    )
    found = {"margins": shortfall(clearance)}
    if "sensitivity_peak" in bounds:
        found["sensitivity_peak"] = shortfall(bound("sensitivity_peak", 1 / _TINY) / _peak(of_each_loop))
    if "disk_margin" in bounds:
        found["disk_margin"] = shortfall(1 / (_peak(of_each_loop - 0.5) * bound("disk_margin", _TINY)))
    if "disk_of_all" in bounds:
        largest = _balanced_gain(sensitivity - identity / 2).max(-1)
        found["disk_of_all"] = shortfall(1 / (largest * bound("disk_of_all", _TINY)))
    if requirements.bands is not None:
        gains = _size(plant[np.array(requirements.places)])
        found["ripple"] = hunting_shortfalls(of_each_loop, gains, requirements.bands)
    if "offset" in bounds and points.shows_offsets:
        # The contour starts at the slowest growth that counts, so there an integrator has not quite closed the gap.
        steady = _product(plant[np.array(requirements.places), ..., 0], sensitivity[..., 0]).real
        offsets = xp.abs((steady * controller.gap).sum(1))
        found["offset"] = xp.log(offsets / bound("offset", 1 / _TINY) + 1) / np.float32(np.log(2)) - 1
    return found


def _nichols_clearance(sensitivity: Any, log_gain: Any, phase: Any, lag: Any) -> Any:
    """Give the factor by which the margins could grow together, before the Nichols curve met their diamond.

    The diamond's corners are the gain and phase margins themselves. Its sides keep the curve from slipping between
    them to the critical point, and make the measure continuous. `lag` is the delay margin as a phase at each frequency.
    """
    xp = namespace_of(sensitivity)
    minus_loop = 1 - 1 / (sensitivity + _TINY) + _TINY
    gains = xp.log(_size(minus_loop)) / log_gain
    angles = xp.angle(minus_loop)
    turns = xp.diff(angles, axis=-1)
    turns -= np.float32(2 * np.pi) * xp.round(turns / np.float32(2 * np.pi))

    def share_of_phase(angles: Any, lag: Any) -> Any:
        to_lag = xp.where(angles < 0, angles + np.float32(2 * np.pi), angles)
        return xp.minimum(xp.abs(angles) / phase, to_lag / (lag + _TINY))

    def share_to_zero(starts: Any, changes: Any) -> tuple[Any, Any]:
        crosses = starts * (starts + changes) < 0
        return crosses, -starts / xp.where(crosses, changes, 1)

    sizes = xp.abs(gains)
    phases = share_of_phase(angles, lag)
    at_frequencies = sizes + phases + _HOLLOW * xp.minimum(sizes, phases)
    rises = xp.diff(gains, axis=-1)
    crosses, share = share_to_zero(angles[..., :-1], turns)
    at_phase_crossover = xp.where(crosses, xp.abs(gains[..., :-1] + share * rises), _FARTHEST)
    crosses, share = share_to_zero(gains[..., :-1], rises)
    at_gain_crossover = xp.where(crosses, share_of_phase(angles[..., :-1] + share * turns, lag[..., 1:]), _FARTHEST)
    return xp.minimum(at_frequencies.min(-1), xp.minimum(at_phase_crossover, at_gain_crossover).min(-1))


def _peak(response: Any) -> Any:
    return _size(response).max(-1)


def _size(values: Any) -> Any:
    """Unlike `abs`, this has a slope at 0."""
    return namespace_of(values).sqrt(values.real**2 + values.imag**2 + _TINY**2)


def _balanced_gain(matrix: Any) -> Any:
    """Bound the structured singular value from above, by the largest singular value once the inputs are balanced."""
    xp = namespace_of(matrix)
    for _ in range(_BALANCINGS):
        squares = _size(matrix) ** 2
        own = _diagonal(squares)
        floor = 1e-6 * own
        scales = ((squares.sum(0) - own + floor) / (squares.sum(1) - own + floor)) ** (1 / 8)
        matrix = matrix * scales[:, None] / scales[None]
    power = _product(xp.swapaxes(matrix, 0, 1).conj(), matrix)
    log_gain = 0.0
    for squaring in range(_SQUARINGS + 1):
        trace = _diagonal(power).real.sum(0)
        log_gain += xp.log(trace) / 2 ** (squaring + 1)
        power = _product(power / trace, power / trace)
    return xp.exp(log_gain)


def _lined_up(matrix: Any, other: Any, trailing: int = 2) -> Any:
    """Give a matrix as many axes as another, by new ones before its trailing axes."""
    added = [1] * (other.ndim - 2 - trailing)
    return matrix.reshape(*matrix.shape[:2], *added, *matrix.shape[2:])


def _product(left: Any, right: Any) -> Any:
    return sum(left[:, inner, None] * right[None, inner] for inner in range(len(right)))


def _diagonal(matrix: Any) -> Any:
    return namespace_of(matrix).stack([matrix[index, index] for index in range(len(matrix))])


def _inverse(matrix: Any) -> tuple[Any, Any]:
    """Give the inverse and the determinant, by Gauss-Jordan elimination. A library would solve each matrix alone."""
    xp = namespace_of(matrix)
    determinant = 1.0
    for index in range(len(matrix)):
        is_pivot = (np.arange(len(matrix)) == index).reshape(-1, *[1] * (matrix.ndim - 2))
        pivot = matrix[index, index] + _TINY
        row = xp.where(is_pivot, 1, matrix[index]) / pivot
        others = xp.where(is_pivot, 0, matrix) - matrix[:, index, None] * row
        matrix = xp.where(is_pivot[:, None], row, others)
        determinant *= pivot / _size(pivot)
    return matrix, determinant
