"""A trial changes the loop, stirs it up with a step, a load and noise, and then watches whether it calms down."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from surefoot._control.review.experiments import ClosedLoop, tampered
from surefoot._control.review.holds import NOTICEABLE, calm_ripple
from surefoot._control.review.margins.open_loop import OpenLoop
from surefoot._control.review.margins.oscillation import frequency_of, is_lasting, is_too_slow, late_swings
from surefoot._control.review.margins.ringing import without_ringing
from surefoot._control.simulation import LANES, Trace
from surefoot._control.tasks.faults import Tampering
from surefoot._control.tasks.scenarios import Scenario
from surefoot._core.arrays import concatenate, take_rows
from surefoot.errors import SimulatorError, SpaceError

# The set points step after this many durations, and the noise stops after so many.
_STEP_AFTER = 2
_QUIET_AFTER = 3
# The loop is then watched for this many durations or so many dead times, within these numbers of ticks.
_WATCHED = 8
_DEAD_TIMES = 30
_LEAST_TICKS = 800
_MOST_TICKS = 24_000
# A loop that is not compiled is watched for less long.
_SLOW_WATCHED = 3
_SLOW_LEAST_TICKS = 400
# A load is this share of how far its command moves in the step, but at most this share of its range.
_LOAD_OF_TRAVEL = 0.2
_LOAD_OF_RANGE = 0.03
# A command stands still within this share of its range.
_STILL = 1e-4
# A command may keep swinging by this share of its range, as a sensor's last digit makes it.
_HARMLESS_SWING = 0.05
# A swing that the loop has anyway may grow by this factor, but an error's only to so many times its allowed ripple.
_HARMLESS_GROWTH = 3.5
_MOST_RIPPLES = 2.5
# A loop that ends this many spans further from its set point than it otherwise does has run away.
_RUNAWAY = 1.5
# A swing is driven from outside if no more than this share of it depends on the loop's past.
_OWN_SHARE = 0.2


class Change(NamedTuple):
    """How each trial's loop differs. Arrays are [trial, input], and mean what those of `Tampering` do."""

    gain: np.ndarray
    delay: np.ndarray
    lag: np.ndarray
    is_loaded: np.ndarray
    """A load acts for a while at these inputs."""

    def factor(self, z: np.ndarray) -> np.ndarray:
        """Give the transfer function of one trial's change at its loaded input."""
        gain, delay, lag, _ = take_rows(self, self.is_loaded.argmax())
        if lag > 0:
            return gain * (z + 1 - lag * (z - 1)) / (z + 1 + lag * (z - 1))
        return gain * z ** -np.floor(delay) * (1 + delay % 1 * (1 / z - 1))


class Outcome(NamedTuple):
    is_sound: np.ndarray
    frequency: np.ndarray
    """The loaded command swings at this one, in radians a tick."""


class Watch(NamedTuple):
    """What is seen once the noise has stopped.

    Attributes:
        signals: The errors in spans and then the commands in ranges, [trial, signal, tick].
        is_lost: The plant was lost, or its simulator failed.
    """

    signals: np.ndarray
    is_lost: np.ndarray


@dataclasses.dataclass(frozen=True)
class Trials:
    """Trials at the operating points of some steps. The unchanged loop is played once, as their baseline."""

    loop: ClosedLoop
    points: np.ndarray
    opened: Sequence[OpenLoop | None]
    """This is the linearised loop at each point, where there is one."""

    @property
    def watched_ticks(self) -> int:
        return self._watched * self.loop.problem.ticks

    @property
    def quiet_at(self) -> int:
        return _QUIET_AFTER * self.loop.problem.ticks

    @functools.cached_property
    def baseline(self) -> Trace:
        return self.play_calmly(self.calm_scenarios())

    @functools.cached_property
    def is_at_bound(self) -> np.ndarray:
        """It is true for each input that ends resting at a bound, [point, input]."""
        return np.asarray(self.at_bounds(self.baseline.command[:, -self.watched_ticks // 4 :]).all(1))

    @functools.cached_property
    def has_moved(self) -> np.ndarray:
        """It is true for each input that the controller moves at all, [point, input]."""
        return np.ptp(self.baseline.command, 1) > _STILL * self.ranges

    @functools.cached_property
    def loads(self) -> np.ndarray:
        """Give a load that is small for each input, and drives its command away from the nearer bound."""
        guard = self.loop.problem.spec.guard
        commands = self.baseline.command
        travel = np.where(self.has_moved, np.ptp(commands, 1), np.inf)
        sizes = np.minimum(_LOAD_OF_TRAVEL * travel, _LOAD_OF_RANGE * self.ranges)
        is_high = commands[:, -1] > (guard.low + guard.high) / 2
        return np.where(is_high != self.is_at_bound, sizes, -sizes)

    @functools.cached_property
    def settles(self) -> np.ndarray:
        """It is true where the unchanged loop is not seen to keep swinging."""
        errors = self._rest.signals[:, : len(self.loop.spans)]
        nothing = np.zeros((len(errors), len(self.ranges)))
        unchanged = Change(nothing + 1, nothing, nothing, nothing)
        lasts = self._lasts(np.arange(len(errors)), unchanged, errors, self.allowed_ripple, has_poles=True)
        return ~self._rest.is_lost & ~lasts

    @property
    def allowed_ripple(self) -> np.ndarray:
        """Each error may keep swinging by this many spans."""
        names = [each.name for each in self.loop.regulated]
        return np.fmax(self._bounds("ripple", names) / self.loop.spans, calm_ripple(self.loop))

    @property
    def most_delay(self) -> int:
        """A trial may add this many ticks of dead time."""
        required = np.fmax.reduce(self.required("delay_margin"), initial=0) / self.loop.problem.spec.dt
        return max(self.loop.searched_delay, math.floor(required) + 1)

    def required(self, kind: str) -> np.ndarray:
        """Give the criterion on one kind of margin at each input, or NaN where there is none."""
        return self._bounds(kind, self.loop.problem.spec.input_names)

    @property
    def ranges(self) -> np.ndarray:
        return np.array([each.span for each in self.loop.problem.spec.inputs])

    def at_bounds(self, commands: np.ndarray) -> np.ndarray:
        return self.loop.problem.spec.guard.is_at_bound(commands)

    def calm_scenarios(self) -> Scenario:
        return self.loop.scenarios(self.points, has_noise=False, step_at=self._step_at)

    def play_calmly(self, scenarios: Scenario) -> Trace:
        """Play for as long as the baseline. A loop that is not compiled is watched for twice a trial's time."""
        return self.loop.play(scenarios, _QUIET_AFTER + self._watched * (1 if self.loop.is_compiled else 2)).trace

    def run(self, rows: np.ndarray, change: Change, has_poles: bool) -> Outcome:
        """Try a change at each of these points. A swing too slow to judge is left to the poles, or else fails."""
        blocks = [np.s_[first : first + LANES] for first in range(0, len(rows), LANES)]
        return concatenate([self._outcome(rows[block], take_rows(change, block), has_poles) for block in blocks], 0)

    def _bounds(self, kind: str, names: Sequence[str]) -> np.ndarray:
        bounds = {each.signal: each.bound for each in self.loop.problem.criteria if each.kind == kind}
        return np.array([bounds.get(name, np.nan) for name in names], float)

    def _outcome(self, rows: np.ndarray, change: Change, has_poles: bool) -> Outcome:
        errors = len(self.loop.spans)
        signals, is_lost = self._watch(self._changed(rows, change, is_stirred=True))
        offsets = _last_mean(signals[:, :errors]) - _last_mean(self._baseline_watch.signals[rows, :errors])
        has_run_away = (np.abs(offsets) > _RUNAWAY).any(1)
        if self._is_driven:
            signals = signals - self._watch(self._changed(rows, change, is_stirred=False)).signals
        is_sound = ~(is_lost | has_run_away | self._lasts(rows, change, signals, self._allowed_swings, has_poles))
        return Outcome(is_sound, frequency_of(signals[np.arange(len(rows)), errors + change.is_loaded.argmax(1)]))

    def _lasts(
        self, rows: np.ndarray, change: Change, signals: np.ndarray, allowed: np.ndarray, has_poles: bool
    ) -> np.ndarray:
        """Say whether each trial has a swing that lasts, besides what rings out as the linearised loop does."""

        def has_lasting(signals: np.ndarray) -> np.ndarray:
            return (is_lasting(signals, allowed) & ~(has_poles & is_too_slow(signals))).any(-1)

        lasts = has_lasting(signals)
        for trial in np.flatnonzero(lasts & np.isfinite(signals).all((1, 2))):
            opened = self.opened[rows[trial]]
            if opened is not None:
                own = take_rows(change, trial)
                place = int(own.is_loaded.argmax())
                lasts[trial] = has_lasting(without_ringing(signals[trial], opened, place, own.factor))
        return lasts

    def _changed(self, rows: np.ndarray, change: Change, is_stirred: bool) -> Scenario:
        """Give the scenarios of trials, or of their twins, which have the same change and nothing that stirs it."""
        ticks = self.loop.problem.ticks
        scenarios = self.loop.scenarios(self.points[rows], is_stirred, step_at=self._step_at if is_stirred else 0)
        # A longer line is compiled anew, so it is used only where it is needed.
        most_delay = self.most_delay if change.delay.max() > self.loop.most_delay else self.loop.most_delay
        fault = dataclasses.replace(cast(Tampering, scenarios.fault), most_delay=most_delay)
        before = self.baseline.command[rows, self._step_at - 1]
        after = _last_mean(self.baseline.command[rows].swapaxes(1, 2))
        return tampered(
            scenarios._replace(fault=fault),
            begins=self._step_at,
            gain=change.gain,
            # More gain then begins without a bump, and less gain can still reach the set point.
            pivot=np.where(change.gain < 1, after, before),
            delay=change.delay,
            lag=change.lag,
            kick=is_stirred * change.is_loaded * np.minimum(change.gain, 1) * self.loads[rows],
            kick_ticks=max(ticks // 2, 1),
        )

    def _watch(self, scenarios: Scenario) -> Watch:
        count = len(scenarios.noise)
        try:
            return self._watch_of(
                self.loop.play(scenarios, _QUIET_AFTER + self._watched, quiet_from=_QUIET_AFTER).trace
            )
        except (SimulatorError, SpaceError):
            if count > 1:  # one failure ends them all, so each is played alone
                return concatenate([self._watch(take_rows(scenarios, [row])) for row in range(count)], 0)
            signals = len(self.loop.spans) + len(self.ranges)
            return Watch(np.zeros((1, signals, self.watched_ticks)), np.ones(1, bool))

    def _watch_of(self, trace: Trace) -> Watch:
        quiet = take_rows(trace, np.s_[:, self.quiet_at : self.quiet_at + self.watched_ticks])
        commands = (quiet.command / self.ranges).swapaxes(1, 2)
        return Watch(np.hstack([self.loop.errors_in_spans(quiet), commands]), trace.is_lost)

    @property
    def _step_at(self) -> int:
        return _STEP_AFTER * self.loop.problem.ticks

    @property
    def _watched(self) -> int:
        """A trial is watched for this many durations."""
        problem = self.loop.problem
        usual = max(_WATCHED * problem.ticks, _LEAST_TICKS) if self.loop.is_compiled else _SLOW_LEAST_TICKS
        wanted = min(max(usual, _DEAD_TIMES * problem.spec.delay_ticks), _MOST_TICKS)
        return max(self.loop.durations_for(wanted), _SLOW_WATCHED)

    @functools.cached_property
    def _baseline_watch(self) -> Watch:
        return self._watch_of(self.baseline)

    @functools.cached_property
    def _beside_a_twin(self) -> Watch:
        """This is the baseline, less a twin that has had another past."""
        scenarios = self.loop.scenarios(self.points, has_noise=True, step_at=0)
        twin = self._watch(tampered(scenarios, begins=0, kick=self.loads, kick_ticks=self._step_at))
        return self._baseline_watch._replace(signals=self._baseline_watch.signals - twin.signals)

    @functools.cached_property
    def _is_driven(self) -> bool:
        """It is true where the loop swings under a load from outside. Each trial is then judged beside a twin."""
        swings = late_swings(self._baseline_watch.signals).max(1)
        rows = np.flatnonzero(swings > NOTICEABLE)
        if not len(rows):
            return False
        own = late_swings(self._beside_a_twin.signals).max(1)
        return bool(np.median(own[rows] / swings[rows]) < _OWN_SHARE)

    @property
    def _rest(self) -> Watch:
        return self._beside_a_twin if self._is_driven else self._baseline_watch

    @functools.cached_property
    def _allowed_swings(self) -> np.ndarray:
        usual = late_swings(self._rest.signals[self.settles]).max(0, initial=0)
        of_errors, of_commands = np.split(_HARMLESS_GROWTH * usual, [len(self.loop.spans)])
        of_errors = np.clip(of_errors, self.allowed_ripple, _MOST_RIPPLES * self.allowed_ripple)
        return np.append(of_errors, np.maximum(of_commands, _HARMLESS_SWING))


def _last_mean(signals: np.ndarray) -> np.ndarray:
    """Give the mean over the last quarter of the last axis."""
    return signals[..., -signals.shape[-1] // 4 :].mean(-1)
