"""What the guard falls back to: the safe command when the sensors are lost, and the base when a correction fades."""

import dataclasses

import equinox as eqx
import numpy as np

from surefoot._control.controllers.guarded import GuardedLaw
from surefoot._control.controllers.residual import ResidualLaw
from surefoot._control.review.cases import Case, Finding
from surefoot._control.review.experiments import ClosedLoop, tampered
from surefoot._control.review.holds import SETTLING, Holds, calm_ripple, hold, per_hundred
from surefoot._control.review.margins import margins_at
from surefoot._control.review.survey import Survey
from surefoot._control.tasks.cost import LOST_AT
from surefoot.errors import SimulatorError

# The safe command is watched for this many durations. Before it, the guard's hold counts for at most as many.
_WATCHED = 4
# A loop that is not compiled loses its sensors at this many operating points, of which all but one are corners.
_SLOW_POINTS = 9
# A batch loses its sensors after this share of its duration, and is watched until its end.
_LOST_IN_A_BATCH = 0.25


def lost_sensor(loop: ClosedLoop, holds: Holds) -> Finding | None:
    """Lose all sensors at rest, and give the largest excess that follows.

    There is none without limits, without a guard, or where the loop breaks a limit everywhere beforehand.
    """
    problem = loop.problem
    if not (problem.spec.limits and loop.is_guarded):
        return None
    points = holds.points[: None if loop.is_compiled else _SLOW_POINTS]
    if holds.is_batch.any():
        lost_at = int(_LOST_IN_A_BATCH * problem.ticks)
        durations = 1
    else:
        lost_at = SETTLING * problem.ticks
        durations = SETTLING + min(loop.durations_for(float(problem.spec.guard.hold_ticks)), _WATCHED) + _WATCHED
    scenarios = tampered(loop.scenarios(points, has_noise=False, step_at=0), lost_at=lost_at)
    try:
        watched = range(lost_at // problem.ticks, durations)
        excess = loop.heedless_of_errors().play(scenarios, durations, watched).trace.excess
    except SimulatorError:
        return Finding(LOST_AT, Case(points[0], 0, max(lost_at // problem.ticks, 1)))
    was_within = (excess[:, max(lost_at - problem.ticks, 0) : lost_at] <= 0).all(1) & (holds.excess[: len(points)] <= 0)
    if not was_within.any():
        return None
    largest = np.where(was_within, excess[:, lost_at:].max(1), -np.inf)
    return Finding(float(largest.max()), Case(points[largest.argmax()], 0, durations, lost_at=lost_at))


def unstable_base(loop: ClosedLoop, found: Survey) -> Finding | None:
    """Count the operating points that the base cannot hold alone. There is no count where the guard has no base."""
    base = base_alone(loop)
    if base is None:
        return None
    held = hold(base, found.steps.points[: found.drawn])
    has_run_away = held.is_saturated & (held.offset > calm_ripple(loop) * loop.spans).any(1)
    is_unstable = ~held.is_calm | has_run_away | (margins_at(base, held).gain == 0).any(1)
    is_unstable &= ~held.is_unreachable
    worst = np.where(is_unstable, held.ripple.max(1), -1).argmax()
    return Finding(per_hundred(is_unstable), held.case(worst, loop.problem.ticks)._replace(is_of_base=True))


def base_alone(loop: ClosedLoop) -> ClosedLoop | None:
    """Give the loop with its correction faded out, if its guard can do that. It compiles nothing anew."""
    law = loop.law.law if isinstance(loop.law, GuardedLaw) else None
    if not isinstance(law, ResidualLaw) or law.base is None or law.monitor is None or not np.any(law.authority):
        return None
    return dataclasses.replace(
        loop, law=eqx.tree_at(lambda guarded: guarded.law.authority, loop.law, 0 * law.authority)
    )
