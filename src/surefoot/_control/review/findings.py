"""The figures of a review's experiments, each with the case that decided it."""

import numpy as np
import scipy

from surefoot._control.levels import is_on
from surefoot._control.review import measures
from surefoot._control.review.cases import Case, Finding
from surefoot._control.review.holds import Holds, per_hundred
from surefoot._control.review.survey import Survey
from surefoot._control.simulation import Trace
from surefoot._control.tasks.figures import KINDS, OF_LOADS, OF_STEPS, kind_of
from surefoot._control.tasks.problem import Problem
from surefoot._core.arrays import concatenate
from surefoot._core.status import Status

_CONFIDENCE = 0.95
# An overshoot, a peak or a thin margin shows within this many durations after the step.
_TRANSIENT = 2


def of_episodes(problem: Problem, points: np.ndarray, noise: np.ndarray, played: Trace) -> dict[str, Finding]:
    """Give the figures of the noisy episodes. The case of each is the episode that adds most to it."""
    spec = problem.spec

    def worst(values: np.ndarray) -> Case:
        return Case(points[values.argmax()], noise=noise[values.argmax()].copy())

    each_episode = {"cost": played.cost.sum(1, float), "guard_share": (played.status != Status.OK).mean(1)}
    for kind, values in (played.bills or {}).items():
        each_episode[kind] = values.sum(1, float)
    cost = problem.process.cost
    for name, low, high in zip(cost.limited, cost.low, cost.high, strict=True):
        values = played.signals[name]
        each_episode[f"time_outside/{name}"] = spec.dt * ((values < low) | (values > high)).sum(1)
    for name in spec.tracked:
        each_episode[f"iae/{name}"] = spec.dt * np.abs(played.error(name)).sum(1)
    for place, name in enumerate(spec.input_names):
        commands = played.command[..., place].astype(float)
        each_episode[f"chatter/{name}"] = measures.chatter(commands)
        each_episode[f"movement/{name}"] = measures.movement(commands)
    if spec.guard.levels is not None:
        starts = measures.starts(is_on(spec.guard.levels, played.command).swapaxes(1, 2))
        each_episode |= {f"starts/{name}": column for name, column in zip(spec.input_names, starts.T, strict=True)}
    findings = {key: Finding(float(values.mean()), worst(values)) for key, values in each_episode.items()}
    for name in problem.scenarios.courses.keys() & spec.tracked:
        peaks = measures.peak_error(played.error(name))
        findings[f"following_error/{name}"] = Finding(float(peaks.max()), worst(peaks))
    excess = played.excess.max(1)
    broken = int((excess > 0).sum())
    kept = len(excess) - broken
    rate_bound = float(scipy.special.betaincinv(broken + 1, kept, _CONFIDENCE)) if kept else 1.0
    case = worst(excess) if broken else None
    return findings | {"broken_episodes": Finding(broken, case), "broken_rate_bound": Finding(rate_bound, case)}


def of_survey(problem: Problem, found: Survey) -> dict[str, Finding]:
    """Give the worst of each figure over the operating points that can be reached."""
    spec = problem.spec
    steps = found.steps
    holds = all_holds(found)
    findings = {}
    for kind in ("offset", "ripple", *OF_STEPS, *OF_LOADS) if spec.tracked else ():
        for name, values in zip(spec.tracked, getattr(holds, kind).T, strict=True):
            findings[f"{kind}/{name}"] = _worst(problem, kind, values, holds)
    for key, values in found.margins.by_key(spec.input_names).items():
        findings[key] = _worst(problem, kind_of(key), values, steps)
    is_unreachable = steps.is_unreachable[: found.drawn]
    furthest = np.where(steps.is_unreachable, steps.offset.max(1), -1).argmax()
    findings["unreachable_points"] = Finding(
        per_hundred(is_unreachable), steps.case(furthest, problem.ticks, _TRANSIENT)
    )
    return findings


def nearest_to_a_limit(problem: Problem, found: Survey) -> Finding:
    holds = all_holds(found)
    return Finding(float(holds.excess.max()), holds.case(holds.excess.argmax(), problem.ticks))


def all_holds(found: Survey) -> Holds:
    return found.steps if found.loads is None else concatenate([found.steps, found.loads], 0)


def _worst(problem: Problem, kind: str, values: np.ndarray, holds: Holds) -> Finding:
    values = np.where(holds.is_unreachable, np.nan, values)
    rows = np.flatnonzero(~np.isnan(values))
    if not len(rows):
        return Finding(None)
    # An unstable loop that starts exactly at rest stays there, so of equal values the one that swings most is shown.
    rows = rows[np.argsort(-holds.ripple[rows].max(1), kind="stable")] if KINDS[kind].is_least else rows
    row = rows[values[rows].argmin() if KINDS[kind].is_least else values[rows].argmax()]
    is_slow_to_show = kind in ("offset", "ripple", "settling_time", "recovery_time") or values[row] == 0
    return Finding(float(values[row]), holds.case(row, problem.ticks, np.inf if is_slow_to_show else _TRANSIENT))
