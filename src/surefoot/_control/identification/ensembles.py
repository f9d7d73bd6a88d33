"""The two upper rungs of the ladder are a linear state-space model, and an ensemble that adds networks to it."""

import functools
import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from surefoot._control.identification.fitting import (
    WINDOWS,
    Fitter,
    Rows,
    first_guesses,
    rows_of,
    simulated,
    with_network,
)
from surefoot._control.identification.regressors import SCALES, Tap, find_taps
from surefoot._control.identification.stretches import Stretches
from surefoot._control.identification.validation import Forecast
from surefoot._control.plants.ensemble import Learnt, recent_inputs
from surefoot._control.plants.predictor import Past, Predictor, Weights, features
from surefoot._core.arrays import stack, take_rows
from surefoot._core.units import Units
from surefoot._remote.resources import usable_cores

SECOND_ORDER = "second-order"
LINEAR = "linear"
# The hidden units of each network. A log has too few separate events to fit more.
_HIDDEN_UNITS = 4
# A short log leaves more open, and its networks are cheap. So each is drawn several times, while the draws times the
# readings times the taps stay under this.
_SIZE_OF_ALL_DRAWS = 5000
_MOST_DRAWS = 4
# An ensemble of the levels has this many networks.
_MEMBERS_OF_LEVELS = 4
# The log is cut into this many blocks, and each gives episodes one start.
_START_BLOCKS = 24
# This share of the rows counts as near each end of an output's range.
_END = 0.05
# A response has no clear sign if it ends within this share of its own peak.
_CLEAR_RESPONSE = 0.2
# In standard deviations. A model has run away if it ends this far from where it would have without a pulse.
_RUNAWAY = 3.0
# This flags the quickest of the time scales.
QUICKEST = np.eye(SCALES)[0]
# This flags the two quickest. With only one, a model from a closed loop may have half of the true gain.
_QUICK = np.arange(SCALES) < 2
_ALL_ROWS = slice(0, None)


class Member(NamedTuple):
    early: Weights
    """These are its weights before it has learnt from the held-out rows."""
    finished: Weights


class MemberDesign(NamedTuple):
    """This says how one member is built."""

    linear: Weights
    """Its fit starts from this linear model."""
    view: np.ndarray
    """This flags the features that its network sees."""
    anchor: Weights | None = None
    """Its linear map stays near this one's."""
    is_scheduled: bool = False
    """Its speed may vary with the levels, as a tank's does whose area varies."""


class Family:
    """It fits the state-space models of one log, which share their state, and simulates them in the plant's units.

    Attributes:
        windows: The lengths of the windows over which they are fitted. An unstable plant allows only short ones.
        linear: A linear model of second order, and one with every time scale.
    """

    def __init__(self, log: Stretches, drifts: np.ndarray, is_learnt: np.ndarray, scale: float, seed: int) -> None:
        """These models have no term for a drift, so they see the log without its `drifts`."""
        log = log._replace(outputs=log.outputs - drifts)
        self._drifts = drifts
        self._is_learnt = is_learnt
        self._seed = seed
        self._inputs = units_of(log.inputs)
        self._outputs = units_of(log.outputs)
        self._log = log._replace(inputs=self._inputs.standard(log.inputs), outputs=self._outputs.standard(log.outputs))
        self._taps = find_taps(self._log, scale)

        # Where the plant is of low order, the slow running means would only learn the habits of the log.
        low_order = self._mask(outputs=1, output_leads=QUICKEST, inputs=1)
        full = self._mask(outputs=1, output_leads=1, inputs=1, input_leads=1)
        quick = self._mask(outputs=1, output_leads=_QUICK, inputs=1, input_leads=_QUICK)
        self._predictor, guesses = first_guesses(self._log, self._taps, scale, [low_order, full, quick])
        self._quick_guess = guesses.pop()
        self._rows = rows_of(self._log, self._taps, self._predictor.rates)
        self._starts: Past = take_rows(self._rows.pasts, _starting_rows(self._rows, self._predictor.rates))
        self._fitter = Fitter(self._predictor, self._rows, scale, warm_up=max(tap.delay for tap in self._taps) + 2)
        fits = [self._fitter.fit_lengthening(guess, is_learnt) for guess in guesses]
        self.windows = max((windows for _, windows in fits), key=len)
        self.linear = {SECOND_ORDER: self._member(fits[0][0]), LINEAR: self._member(fits[1][0])}

    @property
    def has_short_windows(self) -> bool:
        return len(self.windows) < len(WINDOWS)

    def designs(self, base: str) -> list[MemberDesign]:
        """Give the members of the richest ensemble. A log has few separate events, so each network sees little."""
        linear = self.linear[base].early
        if base == SECOND_ORDER:
            # A valve's curve depends on the levels, and friction on the rates.
            views = [self._mask(outputs=1, inputs=1), self._mask(output_leads=QUICKEST)]
            return [MemberDesign(linear, view, anchor=linear) for view in views] * 2
        draws = int(np.clip(_SIZE_OF_ALL_DRAWS // (self._log.outputs.size * len(self._taps)), 1, _MOST_DRAWS))
        views = [self._mask(outputs=1, output_leads=own, inputs=1, input_leads=1 - own) for own in np.eye(SCALES)]
        return [
            MemberDesign(linear, view, linear, is_scheduled=draw % 2 == 0) for draw in range(draws) for view in views
        ]

    def designs_of_levels(self) -> list[MemberDesign]:
        """Give the members of a low-order ensemble whose networks see the signals' levels, and not their motion."""
        quick, _ = self._fitter.fit_lengthening(self._quick_guess, self._is_learnt)
        return [MemberDesign(quick, self._mask(outputs=1, inputs=1), is_scheduled=True)] * _MEMBERS_OF_LEVELS

    def networks(self, designs: Sequence[MemberDesign]) -> list[Member]:
        """Fit a network that corrects a linear model, for each design."""

        def fitted(number: int, design: MemberDesign) -> Member:
            rng = np.random.default_rng([self._seed, number])
            weights = with_network(design.linear, _HIDDEN_UNITS, rng, design.view)
            if design.is_scheduled:
                weights = weights._replace(schedule=weights.schedule + 1e-6)  # the fit leaves a weight of 0 alone
            for window in self.windows:
                weights = self._fitter.fit(weights, window, self._is_learnt, rng.random(), design.anchor)
            return self._member(weights, design.anchor)

        with ThreadPoolExecutor(usable_cores()) as pool:
            return list(pool.map(fitted, itertools.count(), designs))

    def forecast(self, members: Sequence[Weights]) -> Forecast:
        return functools.partial(self._forecast, members)

    def signs(self, weights: Weights) -> np.ndarray:
        """Give the sign of the gains below and above a calm moment, or 0 if unclear, as [2, output, input]."""
        responses = self._pulse_responses(weights)
        rises = np.diff(responses[:, :, : responses.shape[2] // 2], axis=1)
        is_clear = np.abs(rises[:, :, -1]) > _CLEAR_RESPONSE * np.abs(rises).max((1, 2))[:, None]
        return (np.sign(rises[:, :, -1]) * is_clear).transpose(1, 2, 0)

    def runs_away(self, weights: Weights) -> bool:
        """Tell whether a model fails to come back once an input has been at its least or its most."""
        ends = self._pulse_responses(weights)[:, :, -1]
        return bool(np.abs(ends - ends[:, 1:2]).max() > _RUNAWAY)

    def learnt(self, members: Sequence[Weights]) -> Learnt:
        taps = np.array(self._taps)
        rest = recent_inputs(take_rows(self._starts, 0), taps, self._inputs)
        return Learnt(self._predictor, stack(members), self._starts, self._inputs, self._outputs, rest, taps)

    def _member(self, early: Weights, base: Weights | None = None) -> Member:
        return Member(early, self._fitter.fit(early, self.windows[-1], _ALL_ROWS, base=base))

    def _forecast(self, members: Sequence[Weights], windows: Sequence[slice]) -> np.ndarray:
        outputs = self._outputs.raw(_median_forecast(self._predictor, members, self._rows, windows))
        for window in windows:
            outputs[window] += self._drifts[window.start - 1]
        return outputs

    def _pulse_responses(self, weights: Weights) -> np.ndarray:
        """From a calm moment, hold each input at three levels and then let it go. Give [input, level, row, output]."""
        length = 2 * self.windows[-1]
        calm = take_rows(self._starts, np.zeros(2 * length, int))
        rows = Rows(calm, calm.tap_means[:, 1], None, None)
        responses = []
        for source, logged in enumerate(self._log.inputs.T):
            is_own = np.array([tap.input == source for tap in self._taps])
            is_pulsed = (np.arange(2 * length) < length)[:, None] & is_own
            for level in (logged.min(), rows.taps, logged.max()):
                pulsed = rows._replace(taps=np.float32(np.where(is_pulsed, level, rows.taps)))
                responses.append(simulated(self._predictor, weights, pulsed, np.zeros(2 * length, bool)))
        return np.reshape(responses, (-1, 3, *responses[0].shape))

    def _mask(self, **flags: Any) -> np.ndarray:
        return feature_mask(self._log.outputs.shape[1], len(self._taps), **flags)


def ensemble_forecast(learnt: Learnt, log: Stretches, window: slice) -> np.ndarray:
    """Simulate one window of a log that is in the plant's units."""
    log = log._replace(inputs=learnt.inputs.standard(log.inputs), outputs=learnt.outputs.standard(log.outputs))
    rows = rows_of(log, [Tap(*each) for each in learnt.taps], learnt.predictor.rates)
    members = [take_rows(learnt.members, index) for index in range(len(learnt.members.linear))]
    return learnt.outputs.raw(_median_forecast(learnt.predictor, members, rows, [window]))


def _median_forecast(
    predictor: Predictor, members: Sequence[Weights], rows: Rows, windows: Sequence[slice]
) -> np.ndarray:
    """Simulate each window from the row before it, and give the members' median."""
    restarts = np.ones(len(rows.age), bool)
    for window in windows:
        restarts[window.start : window.stop - 1] = False
    return np.median([simulated(predictor, weights, rows, restarts) for weights in members], 0)


def units_of(signals: np.ndarray) -> Units:
    varies = np.ptp(signals, axis=0) > 0
    return Units(signals.mean(0), np.where(varies, signals.std(0), 1))


def feature_mask(
    output_count: int, tap_count: int, *, outputs: int = 0, output_leads: Any = 0, inputs: int = 0, input_leads: Any = 0
) -> np.ndarray:
    """Flag the features that a model may see. Leads take one flag for all time scales, or one for each."""

    def by_scale(flags: Any, signals: int) -> np.ndarray:
        return np.outer(np.broadcast_to(flags, SCALES), np.ones(signals))

    taps = np.full(tap_count, inputs)
    past = Past(
        outputs=np.full(output_count, outputs),
        output_leads=by_scale(output_leads, output_count),
        tap_means=taps - by_scale(input_leads, tap_count),
    )
    return features(past, taps, np) > 0


def _starting_rows(rows: Rows, rates: np.ndarray) -> np.ndarray:
    """Choose a calm row near the middle, the calmest of each block, and the calmest near each end of each output.

    From starts that are all alike, a policy would learn one opening by heart. The very end may be the turning point
    of a swing, from which no controller could keep a limit.
    """
    outputs = rows.pasts.outputs
    input_leads = rows.taps[:, None] - rows.pasts.tap_means
    leads = np.concatenate([rows.pasts.output_leads, input_leads], 2)
    motion = np.abs(leads * np.sqrt(rates / rates.min())).sum((1, 2))
    ends = [*(outputs <= np.quantile(outputs, _END, 0)).T, *(outputs >= np.quantile(outputs, 1 - _END, 0)).T]
    near_ends = [np.where(is_near, motion, np.inf).argmin() for is_near in ends]
    # Early in a stretch, the running means have not yet seen enough to show any motion.
    motion = np.where(rows.age > np.median(rows.age) / 4, motion, np.inf)

    distance_from_mean = np.abs(outputs).sum(1) + np.abs(rows.taps).sum(1)
    middle = np.argmin(motion + 0.3 * distance_from_mean)
    blocks = np.array_split(np.arange(len(motion)), _START_BLOCKS)
    calmest = [block[motion[block].argmin()] for block in blocks]
    return np.array([middle, *calmest, *near_ends])
