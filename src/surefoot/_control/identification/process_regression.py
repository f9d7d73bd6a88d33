"""For given lags and dead times, one output's gains, drift and starts are a weighted linear regression."""

import dataclasses
import functools
from typing import NamedTuple, Self

import numpy as np
import scipy.optimize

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


class Solution(NamedTuple):
    """The linear part of a fit. All its rows are whitened, and are free of what the unknown starts can explain."""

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
    """

    log: Stretches
    output: int
    spectrum: Spectrum
    unknowns: np.ndarray
    is_free: np.ndarray
    is_at_rest: bool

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
        return np.linspace(-0.5, 0.5, len(self.log.age))

    def whitened(self, columns: np.ndarray) -> np.ndarray:
        return self.spectrum.whitened(columns[self._readings])

    def projected(self, columns: np.ndarray) -> np.ndarray:
        """Whiten [row, column], and take from it what the unknown starts can explain."""
        whitened = self.whitened(columns)
        for rows, (basis, _) in zip(self.spectrum.stretches, self._start_bases, strict=True):
            whitened[rows] -= basis @ (basis.T @ whitened[rows])
        return whitened

    @functools.cached_property
    def solution(self) -> Solution:
        columns = np.column_stack([self._forced, self.ramp, self.log.outputs[:, self.output]])
        whitened = self.whitened(columns)
        starts = []
        for rows, (basis, sizes) in zip(self.spectrum.stretches, self._start_bases, strict=True):
            shares = basis.T @ whitened[rows]
            whitened[rows] -= basis @ shares
            starts.append(sizes @ shares)
        design = whitened[:, :-1]
        basis, sizes = orthonormal(design)
        coefficients = sizes @ (basis.T @ whitened[:, -1])
        residual = whitened[:, -1] - design @ coefficients
        return Solution(coefficients, design, residual, np.array(starts) @ np.append(-coefficients, 1))

    @property
    def squares(self) -> float:
        return float(self.solution.residual @ self.solution.residual)

    @functools.cached_property
    def jacobian(self) -> np.ndarray:
        """These are the slopes of the whitened model by its coefficients, and then by its free unknowns."""
        solution = self.solution
        starts = np.zeros_like(self._transients)
        starts[self._readings] = np.repeat(solution.starts, self._lengths, 0)
        slopes = np.zeros((len(starts), self.is_free.sum()))
        for column, (source, place) in enumerate(np.argwhere(self.is_free)):
            nudged = self.unknowns[source] + _DIFFERENCE * (np.arange(3) == place)
            own = slice(3 * source, 3 * source + 3)
            of_start = (self.timing(nudged).transients(self.log.age) - self._transients[:, own]) * starts[:, own]
            of_input = solution.coefficients[source] * (self.forced(source, nudged) - self._forced[:, source])
            slopes[:, column] = (of_input + of_start.sum(1)) / _DIFFERENCE
        return np.hstack([solution.design, self.projected(slopes)])

    def optimised(self) -> Self:
        """Fit the free unknowns by variable projection, with Kaufman's slopes."""
        if not self.is_free.any():
            return self
        longest = max(self.log.age) / 2
        low = np.array([self.unknown_of(1 / (_LONGEST_LAG * len(self.log.age))), SHORTEST_LAG / 4, 0])
        high = np.array([self.unknown_of(1 / SHORTEST_LAG), longest, longest])
        bounds = [np.broadcast_to(end, self.is_free.shape)[self.is_free] for end in (low, high)]

        @functools.lru_cache(2)
        def at(*values: float) -> Self:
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

    def reweighed(self) -> Self:
        """Fit the spectrum to the residual."""
        of_starts = np.concatenate([(basis**2).sum(1) for basis, _ in self._start_bases])
        leverage = of_starts + (orthonormal(self.jacobian)[0] ** 2).sum(1)
        return dataclasses.replace(self, spectrum=self.spectrum.refitted(self.solution.residual, leverage))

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
        ages = np.arange(self.log.age.max() + 1)
        return np.hstack([self.timing(unknowns).transients(ages) for unknowns in self.unknowns])[self.log.age]

    @functools.cached_property
    def _start_bases(self) -> list[tuple[np.ndarray, np.ndarray]]:
        whitened = self.whitened(self._transients)
        if self.is_at_rest:
            whitened[self.spectrum.stretches[0]] = 0
        return [orthonormal(whitened[rows]) for rows in self.spectrum.stretches]

    @property
    def _readings(self) -> np.ndarray:
        return self.log.is_read[:, self.output]

    @property
    def _lengths(self) -> list[int]:
        return [rows.stop - rows.start + 1 for rows in self.spectrum.stretches]


def spectrum_for(log: Stretches, output: int, is_random_walk: bool = False) -> Spectrum:
    """The readings on both sides of a dropout are taken to follow each other."""
    lengths = [int(log.is_read[rows, output].sum()) for rows in log.pieces()]
    return Spectrum([length for length in lengths if length], log.outputs[:, output].std(), is_random_walk)


def orthonormal(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give an orthonormal basis of what the columns span, and the combinations of them that make it."""
    products = columns.T @ columns
    sizes = np.sqrt(products.diagonal()) + 1e-100
    values, vectors = np.linalg.eigh(products / sizes / sizes[:, None])
    is_kept = values > _RANK_TOLERANCE**2
    combinations = vectors[:, is_kept] / np.sqrt(values[is_kept]) / sizes[:, None]
    return columns @ combinations, combinations
