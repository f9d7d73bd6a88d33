"""For given lags and dead times, one output's gains, drift and starts are a weighted linear regression."""

import dataclasses
import functools
from typing import NamedTuple, Self

import numpy as np
import scipy

from surefoot._control.identification.noise import Spectrum
from surefoot._control.identification.process import Timing
from surefoot._control.identification.stretches import Stretches

# These are the columns of the unknowns: the logarithm of the slow lag's rate plus one over the log's rows, which is
# smooth up to an integrator; the quick lag; and the dead time.
RATE, QUICK_LAG, DEAD_TIME = range(3)
# In rows. A shorter lag is over within one of them.
SHORTEST_LAG = 0.2
# In lengths of the log. A longer lag cannot be told from an integrator.
_LONGEST_LAG = 100
# In lengths of the log. This lag stands for an integrator, so that one formula serves both.
_INTEGRATOR_LAG = 1e7
# Of columns of one size, a combination that is smaller than this is taken for rounding.
_RANK_TOLERANCE = 1e-5
# The slopes are forward differences over this step, which suits double precision.
_DIFFERENCE = 1e-6
# A search ends once a step lowers the whitened squares by less than this, which is far within their chance spread.
_LEAST_IMPROVEMENT = 0.02
# It also ends after this many simulations.
_MOST_EVALUATIONS = 30


class _Start(NamedTuple):
    """The unknown start of a stretch is one more kind of noise, made of transients as large as the output's range."""

    basis: np.ndarray
    """These are its principal directions, as [whitened row, direction]."""
    variances: np.ndarray
    combinations: np.ndarray
    """These sizes of the transients make each direction."""

    def whitened(self, columns: np.ndarray) -> np.ndarray:
        return columns - self.basis * (1 - (1 + self.variances) ** -0.5) @ (self.basis.T @ columns)

    def sizes(self, errors: np.ndarray) -> np.ndarray:
        """Give the likeliest size of each transient, from errors that are whitened but for this start."""
        return self.combinations @ (self.variances / (1 + self.variances) * (self.basis.T @ errors))


class Solution(NamedTuple):
    """The linear part of a fit. All its rows are whitened."""

    coefficients: np.ndarray
    """These belong to each input, and then to the drift."""
    design: np.ndarray
    residual: np.ndarray
    starts: np.ndarray
    """This is the size of each transient, as [stretch, transient]."""


@dataclasses.dataclass(frozen=True)
class Regression:
    """One output's model, at one value of its lags and dead times.

    Attributes:
        log: The log, in the plant's units.
        output: The output's place in it.
        spectrum: What the errors are weighed by.
        unknowns: The lags and the dead time of each input, as [input, 3].
        is_free: It flags the unknowns that are fitted.
        is_at_rest: It is true where the log is taken to begin at rest. Later stretches may begin anywhere.
        has_ramp: It is true where the output drifts steadily, beside the random drift that the spectrum has.
    """

    log: Stretches
    output: int
    spectrum: Spectrum
    unknowns: np.ndarray
    is_free: np.ndarray
    is_at_rest: bool
    has_ramp: bool

    def unknown_of(self, rate: float) -> float:
        """Give the unknown that stands for a slow lag's rate. A rate of 0 is an integrator's."""
        rows = len(self.log.age)
        return float(np.log(max(rate, 1 / (_INTEGRATOR_LAG * rows)) + 1 / rows))

    def timing(self, unknowns: np.ndarray) -> Timing:
        return Timing(np.exp(unknowns[RATE]) - 1 / len(self.log.age), unknowns[QUICK_LAG], unknowns[DEAD_TIME])

    def changed(self, source: int, unknowns: object, is_free: object) -> Self:
        """Give it with other unknowns for one input."""
        other = dataclasses.replace(self, unknowns=self.unknowns.copy(), is_free=self.is_free.copy())
        other.unknowns[source] = unknowns
        other.is_free[source] = is_free
        return other

    def forced(self, source: int, unknowns: np.ndarray) -> np.ndarray:
        """Give the response to one input, for a coefficient of 1. That is nearly a gain, if the log shows it settle."""
        signal = self.log.inputs[:, source]
        return np.exp(unknowns[RATE]) * self.timing(unknowns).forced(signal - signal[0], self.log.age)

    @property
    def ramp(self) -> np.ndarray:
        """A steady drift rises by 1 over the log."""
        return self.has_ramp * np.linspace(-0.5, 0.5, len(self.log.age))

    def whitened(self, columns: np.ndarray) -> np.ndarray:
        """Whiten [row, column] by the spectrum, and then by the unknown starts."""
        return self._past_the_starts(self.spectrum.whitened(columns[self._readings]))

    @functools.cached_property
    def solution(self) -> Solution:
        columns = np.column_stack([self._forced, self.ramp, self.log.outputs[:, self.output]])
        with_starts = self.spectrum.whitened(columns[self._readings])
        design, target = np.split(self._past_the_starts(with_starts), [-1], 1)
        basis, combinations = orthonormal(design)
        coefficients = combinations @ (basis.T @ target[:, 0])
        errors = with_starts @ np.append(-coefficients, 1)
        starts = [start.sizes(errors[rows]) for rows, start in zip(self.spectrum.stretches, self._starts, strict=True)]
        return Solution(coefficients, design, target[:, 0] - design @ coefficients, np.array(starts))

    @property
    def squares(self) -> float:
        return float(self.solution.residual @ self.solution.residual)

    @property
    def deviance(self) -> float:
        """This is minus twice the log-likelihood. A ramp, like a start, may be as large as the output's range."""
        size = self.solution.coefficients[-1] / self._range
        of_ramp = size**2 + np.log1p(self._range**2 * (self.solution.design[:, -1] ** 2).sum())
        of_starts = sum(np.log1p(start.variances).sum() for start in self._starts)
        return float(self.squares + np.log(self.spectrum.power).sum() + of_starts + of_ramp)

    @functools.cached_property
    def jacobian(self) -> np.ndarray:
        """These are the slopes of the whitened model by its coefficients, and then by its free unknowns."""
        solution = self.solution
        starts = np.zeros_like(self._transients)
        starts[self._readings] = np.repeat(solution.starts, self._lengths, 0)
        slopes = np.zeros((len(starts), self.is_free.sum()))
        for column, (source, place) in enumerate(np.argwhere(self.is_free)):
            nudged = self.unknowns[source] + _DIFFERENCE * (np.arange(3) == place)
            own = np.split(np.arange(starts.shape[1]), len(self.unknowns))[source]
            of_start = (self._transients_of(nudged) - self._transients[:, own]) * starts[:, own]
            of_input = solution.coefficients[source] * (self.forced(source, nudged) - self._forced[:, source])
            slopes[:, column] = (of_input + of_start.sum(1)) / _DIFFERENCE
        return np.hstack([solution.design, self.whitened(slopes)])

    def optimised(self) -> "Regression":
        """Fit the free unknowns by variable projection, with Kaufman's slopes."""
        if not self.is_free.any():
            return self
        longest = max(self.log.age) / 2
        low = np.array([self.unknown_of(1 / (_LONGEST_LAG * len(self.log.age))), SHORTEST_LAG / 4, 0])
        high = np.array([self.unknown_of(1 / SHORTEST_LAG), longest, longest])
        bounds = [np.broadcast_to(end, self.is_free.shape)[self.is_free] for end in (low, high)]

        @functools.lru_cache(2)
        def at(*values: float) -> Regression:
            unknowns = self.unknowns.copy()
            unknowns[self.is_free] = values
            return dataclasses.replace(self, unknowns=unknowns)

        def slopes(values: np.ndarray) -> np.ndarray:
            design, of_unknowns = np.split(at(*values).jacobian, [len(self.unknowns) + 1], 1)
            basis, _ = orthonormal(design)
            return basis @ (basis.T @ of_unknowns) - of_unknowns

        found = scipy.optimize.least_squares(
            lambda values: at(*values).solution.residual,
            np.clip(self.unknowns[self.is_free], *bounds),
            slopes,
            bounds,
            x_scale="jac",
            ftol=_LEAST_IMPROVEMENT / len(self.spectrum.power),
            max_nfev=_MOST_EVALUATIONS,
        )
        return at(*found.x)

    def reweighed(self, further: np.ndarray | None = None) -> Self:
        """Fit the spectrum to the residual, or to what these further columns leave of it."""
        columns = self.jacobian if further is None else np.hstack([self.jacobian, self.whitened(further)])
        basis, _ = orthonormal(columns)
        residual = self.solution.residual
        if further is not None:
            residual = residual - basis @ (basis.T @ residual)
        of_starts = np.concatenate([start.basis**2 @ (1 - 1 / (1 + start.variances)) for start in self._starts])
        return dataclasses.replace(self, spectrum=self.spectrum.refitted(residual, of_starts + (basis**2).sum(1)))

    def unexplained(self, simulated: np.ndarray, cause: np.ndarray) -> tuple[float, np.ndarray]:
        """Regress what a simulation leaves on one cause and the starts, unweighed. Give its size, and the rest."""
        columns = np.column_stack([cause, self.log.outputs[:, self.output] - simulated])[self._readings]
        edges = np.cumsum(self._lengths)[:-1]
        is_integrating = bool((self.unknowns[:, RATE] <= self.unknown_of(0)).any())
        stretches = zip(np.split(columns, edges), np.split(self._transients[self._readings], edges), strict=True)
        for number, (own, transients) in enumerate(stretches):
            is_known = self.is_at_rest and number == 0
            basis, _ = orthonormal(np.full((len(own), 1), float(is_integrating)) if is_known else transients)
            own -= basis @ (basis.T @ own)
        size = np.linalg.lstsq(columns[:, :1], columns[:, 1])[0][0]
        return float(size), columns[:, 1] - size * columns[:, 0]

    @functools.cached_property
    def _forced(self) -> np.ndarray:
        return np.column_stack([self.forced(source, unknowns) for source, unknowns in enumerate(self.unknowns)])

    @functools.cached_property
    def _transients(self) -> np.ndarray:
        return np.hstack([self._transients_of(unknowns) for unknowns in self.unknowns])

    def _transients_of(self, unknowns: np.ndarray) -> np.ndarray:
        """In an open loop none is delayed, since one could then pass for a part of the answer to an early step."""
        timing = self.timing(unknowns)
        if not self.spectrum.is_closed_loop:
            timing = timing._replace(dead_time=0)
        return timing.transients(np.arange(self.log.age.max() + 1))[self.log.age]

    @functools.cached_property
    def _starts(self) -> list[_Start]:
        whitened = self._range * self.spectrum.whitened(self._transients[self._readings])
        if self.is_at_rest:
            whitened[self.spectrum.stretches[0]] = 0
        starts = []
        for rows in self.spectrum.stretches:
            variances, vectors = np.linalg.eigh(whitened[rows].T @ whitened[rows])
            is_kept = variances > _RANK_TOLERANCE**2 * max(variances.max(), 1)
            combinations = vectors[:, is_kept] / np.sqrt(variances[is_kept])
            starts.append(_Start(whitened[rows] @ combinations, variances[is_kept], self._range * combinations))
        return starts

    def _past_the_starts(self, columns: np.ndarray) -> np.ndarray:
        stretches = zip(self.spectrum.stretches, self._starts, strict=True)
        return np.concatenate([start.whitened(columns[rows]) for rows, start in stretches])

    @property
    def _range(self) -> float:
        return float(np.ptp(self.log.outputs[:, self.output]))

    @property
    def _readings(self) -> np.ndarray:
        return self.log.is_read[:, self.output]

    @property
    def _lengths(self) -> list[int]:
        return [rows.stop - rows.start + 1 for rows in self.spectrum.stretches]


def spectrum_for(log: Stretches, output: int, is_closed_loop: bool) -> Spectrum:
    """The readings on both sides of a dropout are taken to follow each other."""
    lengths = [int(log.is_read[rows, output].sum()) for rows in log.pieces()]
    return Spectrum([length for length in lengths if length], log.outputs[:, output].std(), is_closed_loop)


def orthonormal(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give an orthonormal basis of what the columns span, and the combinations of them that make it."""
    products = columns.T @ columns
    sizes = np.sqrt(products.diagonal()) + 1e-100
    values, vectors = np.linalg.eigh(products / sizes / sizes[:, None])
    is_kept = values > _RANK_TOLERANCE**2
    combinations = vectors[:, is_kept] / np.sqrt(values[is_kept]) / sizes[:, None]
    return columns @ combinations, combinations
