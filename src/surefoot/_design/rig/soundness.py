"""Whether a new policy is sound enough in the model to be tried on the plant.

It is judged point by point, beside the base. A model of a few steps is often wrong in some corner, where no controller
would pass a review. The base runs the plant, so what it misses in the model tells nothing against its successor.
"""

import functools
from typing import NamedTuple

import numpy as np

from surefoot._control.controllers.law import Law
from surefoot._control.review.experiments import ClosedLoop
from surefoot._control.review.holds import hold
from surefoot._control.review.margins import margins_at
from surefoot._control.simulation import LANES
from surefoot._control.tasks.problem import Problem

# A margin may miss its bound by this share of it, since tuning ends at the bounds, and these points are drawn anew.
_TOLERANCE = 0.1
# It may miss it by more at this share of the points.
_MOST_THIN = 0.05
# Whatever the base does, the loop must settle at this share of the points.
_LEAST_SETTLED = 0.8


class _AtPoints(NamedTuple):
    """What a law does after a step to each operating point."""

    settles: np.ndarray
    excess: np.ndarray
    margins: dict[str, np.ndarray]
    is_unreachable: np.ndarray


class Soundness:
    """A sound law settles and keeps the limits wherever the base does, and has the task's margins or the base's."""

    def __init__(self, problem: Problem, base: Law, seed: int) -> None:
        self._problem = problem
        self._base = base
        self._seed = seed

    def holds_for(self, law: Law) -> bool:
        own = self._measured(law)
        base = self._of_base
        is_judged = ~(own.is_unreachable | base.is_unreachable)
        is_unsafe = base.settles & (~own.settles | (own.excess > np.maximum(base.excess, 0)))
        if not is_judged.any() or is_unsafe[is_judged].any():
            return False
        is_thin = np.zeros_like(is_judged)
        for criterion in self._problem.criteria:
            if criterion.is_least:
                least = np.fmin(criterion.bound, base.margins[criterion.key])
                is_thin |= own.margins[criterion.key] < (1 - _TOLERANCE) * least
        return bool(is_thin[is_judged].mean() <= _MOST_THIN and own.settles[is_judged].mean() >= _LEAST_SETTLED)

    @functools.cached_property
    def _of_base(self) -> _AtPoints:
        return self._measured(self._base)

    def _measured(self, law: Law) -> _AtPoints:
        loop = ClosedLoop(self._problem, law, self._seed)
        holds = hold(loop, self._problem.scenarios.steps(LANES, loop.rng(1)))
        margins = margins_at(loop, holds)
        settles = holds.is_calm & (margins.gain != 0).all(1)
        return _AtPoints(settles, holds.excess, margins.by_key(self._problem.spec.input_names), holds.is_unreachable)
