"""Steps of the set points or the loads without noise, each held for long enough to show an offset or a slow cycle."""

import math
from typing import Any, NamedTuple

import numpy as np

from surefoot._control.review import measures
from surefoot._control.review.banded_holds import within_bands
from surefoot._control.review.cases import Case
from surefoot._control.review.experiments import ClosedLoop
from surefoot._control.review.reach import is_out_of_reach, rests_only_when_shut, runs_on
from surefoot._control.review.restless import against_a_twin, as_a_batch, is_driven, mean_of_a_wave
from surefoot._control.simulation import LoopState, Trace
from surefoot._control.tasks.cost import LOST_AT
from surefoot._control.tasks.courses import Samples
from surefoot._control.tasks.faults import NEVER
from surefoot._control.tasks.scenarios import Knots, Scenario
from surefoot._core.arrays import take_rows, with_rows

# The loop settles for this many durations before the step, and is then held for a long time or a short one.
SETTLING = 4
_LONG_HOLD = 60
_SHORT_HOLD = 10
_LEAST_HOLD_TICKS = 5_000
_MOST_HOLD_TICKS = 60_000
# A loop that is not compiled is held for long only at the first point and at the worst two.
_SLOW_LONG_HOLDS = 3
# A loop is calm within this ripple, in spans.
CALM = 0.01
# An offset or a ripple below this many spans is only rounding.
NOTICEABLE = 1e-3


class Holds(NamedTuple):
    """Arrays are [operating point, ...], and the figures are in plant units, for each tracked output.

    Attributes:
        points: The place of each in the task's unit cube.
        scenarios: Their scenarios.
        ends: The loop's state after each, at which it is linearised. It is that of the loop with ideal hardware.
        ticks: Each lasted this many, after its step.
        offset: The mean error in the second half.
        ripple: Its peak to peak, without what a periodic load causes.
        overshoot: This and `settling_time` are NaN where the set point makes no step.
        settling_time: See `overshoot`.
        peak_error: This and `recovery_time` are NaN where no load steps.
        recovery_time: See `peak_error`.
        excess: The nearest that it came to a limit, or the furthest past one.
        command: The mean command at the end.
        is_calm: The loop has settled, to a point or to a trajectory.
        is_saturated: It has settled with an actuator at a bound.
        is_unreachable: The plant cannot rest at the set point, whatever the controller.
        is_driven: The plant keeps swinging under a load from outside, and the loop has settled to that.
        is_batch: The plant never rests, so the offset, the ripple and the excess are those of one duration.
        responses: Each runs from its step for one duration, or from the start if nothing steps.
    """

    points: np.ndarray
    scenarios: Scenario
    ends: LoopState
    ticks: np.ndarray
    offset: np.ndarray
    ripple: np.ndarray
    overshoot: np.ndarray
    settling_time: np.ndarray
    peak_error: np.ndarray
    recovery_time: np.ndarray
    excess: np.ndarray
    command: np.ndarray
    is_calm: np.ndarray
    is_saturated: np.ndarray
    is_unreachable: np.ndarray
    is_driven: np.ndarray
    is_batch: np.ndarray
    responses: Trace

    def case(self, row: int | np.integer, duration_ticks: int, most_durations: float = math.inf) -> Case:
        """Give one hold, which may be cut to so many durations after its step."""
        if self.is_batch[row]:
            return Case(self.points[row], step_at=0)
        durations = int(min(self.ticks[row] // duration_ticks, most_durations))
        return Case(self.points[row], SETTLING * duration_ticks, SETTLING + durations)


def hold(loop: ClosedLoop, points: np.ndarray) -> Holds:
    """Hold the points of `Scenarios.steps` or `Scenarios.loads`."""
    if loop.is_compiled:
        return _held(loop, points, _long_hold(loop))
    holds = hold_briefly(loop, points)
    by_ripple = 1 + np.argsort(-(holds.ripple / loop.spans).max(1)[1:])
    again = np.append(0, by_ripple[: _SLOW_LONG_HOLDS - 1])
    return with_rows(holds, again, _held(loop, points[again], _long_hold(loop)))


def hold_briefly(loop: ClosedLoop, points: np.ndarray) -> Holds:
    """Hold a loop for less long if it is not compiled."""
    return _held(loop, points, _long_hold(loop) if loop.is_compiled else min(_SHORT_HOLD, _long_hold(loop)))


def calm_ripple(loop: ClosedLoop) -> np.ndarray:
    """Give the ripple of each tracked output, in spans, within which a loop has settled as far as its hardware can."""
    problem = loop.problem
    if not problem.spec.tracked:
        # Real hardware may cycle anywhere within a band.
        return np.full(len(loop.spans), CALM if problem.process.is_ideal else 1.0)
    return CALM + np.array([problem.unavoidable.get(f"ripple/{name}", 0) for name in problem.spec.tracked]) / loop.spans


def watched_in(durations: int) -> set[int]:
    """Give the durations of a hold in which limits are watched between ticks: its two transients, and its end."""
    return {0, SETTLING, SETTLING + 1, durations - 1}


def per_hundred(flags: np.ndarray) -> int:
    """Count the flagged points as if there were 100, so that one bound serves however many were held."""
    return math.ceil(100 * int(flags.sum()) / len(flags))


def _long_hold(loop: ClosedLoop) -> int:
    return max(loop.durations_for(np.clip(_LONG_HOLD * loop.problem.ticks, _LEAST_HOLD_TICKS, _MOST_HOLD_TICKS)), 2)


def _held(loop: ClosedLoop, points: np.ndarray, durations: int) -> Holds:
    spec = loop.problem.spec
    ticks = loop.problem.ticks
    step_at = SETTLING * ticks
    late = step_at + durations * ticks // 2
    total = SETTLING + durations
    scenarios = loop.scenarios(points, has_noise=False, step_at=step_at)
    trace, ends, _ = loop.play(scenarios, total, looks_within=watched_in(total))
    errors = loop.errors_in_spans(trace)
    command = trace.command[:, late:].mean(1, float)
    offset = np.abs(errors[..., late:].mean(-1, float))
    swings = np.where(trace.is_lost, 0, np.ptp(errors[..., late:], -1).max(1))
    driven = _driven_rows(loop, points, swings, command, total)
    if len(driven):
        twin = against_a_twin(loop, points[driven], errors[driven], late)
        driven = driven[twin.has_joined]
        offset[driven] = np.abs(mean_of_a_wave(errors[driven, :, late:]))
        errors[driven] = twin.errors[twin.has_joined]
    lost = np.where(trace.is_lost, np.inf, 0)[:, None]
    ripple = np.ptp(errors[..., late:], -1) + lost
    is_calm = (ripple <= calm_ripple(loop)).all(1)
    if loop.is_compiled and not loop.problem.process.is_ideal:
        ends = loop.ideal().play(scenarios, min(total, SETTLING + _SHORT_HOLD)).end
    steps = np.zeros_like(offset)
    if spec.tracked:
        steps = _changes(scenarios.setpoints, spec.tracked, len(points)) / loop.spans
    is_load: Any = _changes(scenarios.disturbances, tuple(scenarios.disturbances), len(points)).any(1)
    first = np.where(steps.any(1) | is_load, step_at, 0)
    holds = Holds(
        points=points,
        scenarios=scenarios,
        ends=ends,
        ticks=np.full(len(points), durations * ticks),
        offset=(offset + lost) * loop.spans,
        ripple=ripple * loop.spans,
        **_transient_figures(loop, errors[..., step_at:], steps, is_load),
        excess=trace.nearest_excess,
        command=command,
        is_calm=is_calm,
        is_saturated=spec.guard.is_at_bound(command).any(1) & is_calm,
        is_unreachable=np.zeros(len(points), bool),
        is_driven=np.isin(np.arange(len(points)), driven),
        is_batch=np.zeros(len(points), bool),
        responses=take_rows(trace, (np.arange(len(points))[:, None], first[:, None] + np.arange(ticks))),
    )
    return _with_the_plant_s_part(loop, holds, trace) if spec.tracked else within_bands(loop, holds, total)


def _driven_rows(
    loop: ClosedLoop, points: np.ndarray, swings: np.ndarray, commands: np.ndarray, durations: int
) -> np.ndarray:
    """Give the holds that swing, if the plant does so under a steady command too."""
    rows = np.flatnonzero(swings > NOTICEABLE)
    probed = np.argsort(-swings)
    if swings.max() > CALM and is_driven(loop, points[probed], commands[probed], durations):
        return rows
    return rows[:0]


def _changes(signals: dict[str, Knots | Samples], names: tuple[str, ...], count: int) -> np.ndarray:
    """Give the step of each signal, as [point, signal]."""
    changes = [signals[name].change for name in names]
    return np.array(changes, float).reshape(len(names), count).T


def _transient_figures(
    loop: ClosedLoop, errors: np.ndarray, steps: np.ndarray, is_load: np.ndarray
) -> dict[str, np.ndarray]:
    """Measure errors that begin at the step. Those and the steps are in spans."""

    def time_of(ticks: np.ndarray) -> np.ndarray:
        """A response that takes over half of its hold is not known to have settled."""
        return np.where(ticks > errors.shape[-1] / 2, np.inf, loop.problem.spec.dt * ticks)

    has_step = (steps != 0) & ~np.isin([each.name for each in loop.regulated], loop.problem.scenarios.followed)
    steps = np.where(has_step, steps, 1).astype(errors.dtype)
    return {
        "overshoot": np.where(has_step, measures.overshoot(errors, steps), np.nan),
        "settling_time": np.where(has_step, time_of(measures.settling_time(errors, steps)), np.nan),
        "peak_error": np.where(is_load[:, None], measures.peak_error(errors) * loop.spans, np.nan),
        "recovery_time": np.where(is_load[:, None], time_of(measures.recovery_time(errors, 1.0)), np.nan),
    }


def _with_the_plant_s_part(loop: ClosedLoop, holds: Holds, trace: Trace) -> Holds:
    """Where a hold went wrong, ask whether the plant can rest there at all."""
    misses = (holds.offset > NOTICEABLE * loop.spans).any(1)
    rows = np.flatnonzero(misses | ~holds.is_calm | (holds.excess > 0))
    if not len(rows):
        return holds
    durations = trace.cost.shape[1] // loop.problem.ticks
    points = holds.points[rows]
    last = loop.errors_in_spans(take_rows(trace, np.s_[rows, -1:]))[..., 0]
    is_beyond = is_out_of_reach(loop, points, 0, durations, last)
    # A plant that was lost where it could not rest before the step never came to the step.
    was_lost = trace.excess[rows, SETTLING * loop.problem.ticks - 1] >= LOST_AT
    if was_lost.any():
        is_beyond[was_lost] |= is_out_of_reach(loop, points[was_lost], NEVER, durations, last[was_lost])
    own = take_rows(holds, rows)
    never_rests = runs_on(loop, points) | rests_only_when_shut(loop, points)
    may_be_batch = (is_beyond | never_rests) & ~own.is_driven
    # A periodic load has a clock too, but the plant stays in service under it.
    if may_be_batch.any() and not (never_rests.any() and is_driven(loop, points, own.command, durations)):
        batch = as_a_batch(loop, points)
        is_calm: Any = (batch.ripple <= calm_ripple(loop)).all(1)
        # A profile may still be on its way in the last quarter.
        follows = is_calm & (batch.offset <= (CALM if loop.problem.scenarios.followed else NOTICEABLE)).all(1)
        is_batch = may_be_batch & (never_rests | follows)
        along = own._replace(
            offset=batch.offset * loop.spans,
            ripple=batch.ripple * loop.spans,
            excess=batch.excess,
            is_calm=is_calm,
            is_batch=is_batch,
        )
        own = with_rows(own, is_batch, take_rows(along, is_batch))
    is_unreachable = is_beyond & misses[rows] & ~own.is_batch
    # Running away from such a point is no fault, but a limit that is passed on the way still counts.
    before_the_loss = np.where(trace.excess[rows] < LOST_AT, trace.excess[rows], -1).max(1)
    excess = np.where(is_unreachable, np.minimum(own.excess, before_the_loss), own.excess)
    return with_rows(holds, rows, own._replace(is_unreachable=is_unreachable, excess=excess))
