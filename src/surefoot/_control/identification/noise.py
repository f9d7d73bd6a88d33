"""What a model leaves of a reading is noise, loads and drift. Its spectrum weighs the fit, and sets the intervals."""

import copy
import itertools
from collections.abc import Sequence
from typing import Self

import numpy as np
import scipy

# The spectrum's corner frequencies lie this factor apart, which follows any smooth one closely enough.
_CORNER_RATIO = 4.0
# As a share of the output's standard deviation. No model of lags is truer than this, however clean the log.
_LEAST_NOISE = 0.002
# The multiplicative updates of the spectrum have all but converged after so many.
_UPDATES = 40
# These are places among the shapes.
_WHITE = 0
_RANDOM_WALK = 1


class Spectrum:
    """It is a sum of white noise, a random walk, and noise through one or two lags of any length.

    The cosine transform of a stretch makes each of those nearly independent from one frequency to the next. The mean of
    each stretch is left out, so each has a level of its own. Weighing errors by their spectrum is the prediction error
    method, which is why feedback does not bias the fit.

    That needs the true spectrum, so only an open loop leaves out the smoothest noise, which could pass for a response.
    """

    def __init__(self, lengths: Sequence[int], output_std: float, is_closed_loop: bool) -> None:
        """`lengths` count the readings in each stretch. Until it is fitted, it is white."""
        self._stretches = _slices_of(lengths)
        self.stretches = _slices_of([length - 1 for length in lengths])
        """These are the rows of each stretch once it is whitened."""
        angles = np.concatenate([np.arange(1, length) * np.pi / length for length in lengths])
        frequencies = 2 * np.sin(angles / 2)
        lowest = frequencies.min()
        corners = lowest * _CORNER_RATIO ** np.arange(-np.log(lowest) / np.log(_CORNER_RATIO) + 0.5)
        through_a_lag = 1 / (1 + (frequencies / corners[:, None]) ** 2)
        through_two_lags = through_a_lag[0 if is_closed_loop else 1 :] ** 2
        self._shapes = np.vstack([np.ones(len(angles)), (lowest / frequencies) ** 2, through_a_lag, through_two_lags])
        self.is_closed_loop = is_closed_loop
        self._floor = (_LEAST_NOISE * output_std) ** 2
        self.power = output_std**2 * self._shapes[_WHITE]

    def whitened(self, columns: np.ndarray) -> np.ndarray:
        """Transform [reading, column], so that this noise would be independent and of unit variance."""
        parts = [scipy.fft.dct(columns[rows], axis=0, norm="ortho")[1:] for rows in self._stretches]
        return np.concatenate(parts) / np.sqrt(self.power)[:, None]

    def as_random_walk(self) -> Self:
        walk = copy.copy(self)
        walk.power = self.power.max() * self._shapes[_RANDOM_WALK]
        return walk

    def refitted(self, residual: np.ndarray, leverage: np.ndarray) -> Self:
        """Fit the spectrum to a whitened residual, by restricted maximum likelihood.

        A model absorbs the slowest drift, so a frequency counts only by the share that its `leverage` leaves. The
        random walk has a prior that keeps it off 0 (Chung et al. 2013), since a drift too small to see may be there.
        """
        squares = residual**2 * self.power
        freedom = np.maximum(1 - leverage, 1e-6)
        shapes = self._shapes
        weights = shapes @ squares / (shapes**2 @ freedom) / len(shapes) + self._floor
        for _ in range(_UPDATES):
            power = weights @ shapes + self._floor
            seen = weights * (shapes @ (squares / power**2))
            seen[_RANDOM_WALK] += 1
            weights = seen / (shapes @ (freedom / power))
        fitted = copy.copy(self)
        fitted.power = weights @ shapes + self._floor
        return fitted


def _slices_of(lengths: Sequence[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in itertools.pairwise(np.cumsum([0, *lengths]))]
