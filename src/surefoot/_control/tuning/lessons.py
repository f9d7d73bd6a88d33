"""What a failed review teaches the next tuning: where to look, and how much further inside each bound to aim."""

import dataclasses
import math
from typing import cast

import numpy as np

from surefoot._control.review.failures import Failure
from surefoot._control.review.review import Review
from surefoot._control.tasks.criteria import Criterion
from surefoot._control.tasks.figures import OF_LOADS, OF_MARGINS, OF_STEPS, kind_of
from surefoot._control.tasks.problem import Problem
from surefoot._control.tuning.requirements import OF_EXCESS, OF_MEANS

# A bound is tightened by the factor by which it was missed, but by at least and at most these.
_LEAST_FACTOR = 1.015
_MOST_FACTOR = 1.15
# A limit is, by at least and at most these shares of its span.
_LEAST_EXCESS = 0.004
_MOST_EXCESS = 0.04
# Tuning sees little of these. They fail where a loop is too bold, so its margins are widened by this factor.
_OF_BOLDNESS = ("ripple", "guard_share")
_BOLDNESS_FACTOR = 1.1
_TUNABLE = (*OF_MARGINS, *OF_STEPS, *OF_LOADS, *OF_MEANS, *OF_EXCESS, *_OF_BOLDNESS, "offset")


def can_mend(review: Review) -> bool:
    """Say whether more tuning could mend all the failures."""
    return not review.passed and all(_kind(each) in _TUNABLE and each.value is not None for each in review.failures)


def with_lessons(problem: Problem, review: Review) -> Problem:
    """Give the problem to tune on next. Its criteria are tighter than those that a review judges by."""
    failures = review.failures
    criteria = tuple(_tightened(criterion, failures) for criterion in problem.criteria)
    points = [*problem.hard_points, *(tuple(failure._point.tolist()) for failure in failures)]
    holds = list(problem.hard_holds)
    if not (problem.spec.tracked or problem.spec.batch_ticks):
        holds += [tuple(each._point.tolist()) for each in failures if each._case.step_at is not None]
    points = list(dict.fromkeys(points))
    return dataclasses.replace(problem, criteria=criteria, hard_points=tuple(points), hard_holds=tuple(holds))


def _tightened(criterion: Criterion, failures: list[Failure]) -> Criterion:
    if criterion.kind in OF_EXCESS:
        of_limits = [each for each in failures if _kind(each) in OF_EXCESS]
        if criterion.kind != "worst_case_excess" or not of_limits:
            return criterion
        excess = max(
            (cast(float, each.value) - each.bound for each in of_limits if each.key == criterion.key), default=0
        )
        return criterion._replace(bound=criterion.bound - np.clip(excess, _LEAST_EXCESS, _MOST_EXCESS))
    factor = 1.0
    for failure in failures:
        if failure.key == criterion.key:
            low, high = sorted([cast(float, failure.value), failure.bound])
            factor = max(factor, float(np.clip(high / low if low > 0 else math.inf, _LEAST_FACTOR, _MOST_FACTOR)))
        elif _kind(failure) in _OF_BOLDNESS and criterion.kind in ("gain_margin", "phase_margin"):
            factor = max(factor, _BOLDNESS_FACTOR)
    return criterion._replace(bound=criterion.bound * factor if criterion.is_least else criterion.bound / factor)


def _kind(failure: Failure) -> str:
    return kind_of(failure.key)
