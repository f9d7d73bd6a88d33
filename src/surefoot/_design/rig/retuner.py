"""The first rung on a rig: new gains for its PID, which are found and judged in the model."""

import dataclasses
import functools
from typing import cast

import numpy as np

from surefoot._control.controllers.controller import guarded_law
from surefoot._control.controllers.guarded import GuardedLaw
from surefoot._control.controllers.pid_law import PidLaw
from surefoot._control.controllers.retuning import Retuning
from surefoot._control.review.experiments import ClosedLoop
from surefoot._control.tasks.criteria import MARGINS_IN_A_MODEL
from surefoot._control.tasks.problem import Problem
from surefoot._control.tuning.pid_search import PidSearch
from surefoot._control.tuning.trials import Pool
from surefoot._design.rig.soundness import Soundness

# A retuning must save this share of the cost in the model, since a trial could not tell less from chance.
_LEAST_SAVING = 0.1
# These shares of the longest step that is allowed are tried in turn.
_STEPS = (1.0, 0.5, 0.25)
_EPISODES = 200


class Retuner:
    """It searches for the best PID in the model, and steps towards that from the gains that are kept."""

    def __init__(self, problem: Problem, base: PidLaw, seed: int) -> None:
        self._problem = problem
        self._base = base
        self._seed = seed
        self._soundness = Soundness(problem, self._guarded(base), seed)

    def retuning(self, kept: Retuning, most_factor: float) -> Retuning | None:
        """Give one that is sound and clearly better, in which no kp or ki moves by more than the factor, if any is."""
        start = kept.law(self._base)
        best = self._best()
        longest = min(_longest_step(getattr(start, name), getattr(best, name), most_factor) for name in ("kp", "ki"))
        rival = self._cost(self._base)
        # The newer model may show that the gains which are kept are too bold. They are then no rival.
        if not kept.changes_nothing and self._soundness.holds_for(self._guarded(start)):
            rival = min(rival, self._cost(start))
        for step in _STEPS:
            law = Retuning.between(start, best).law(start, step * longest)
            is_better = self._cost(law) < rival - _LEAST_SAVING * abs(rival)
            if is_better and self._soundness.holds_for(self._guarded(law)):
                return Retuning.between(self._base, law)
        return None

    def _best(self) -> PidLaw:
        inputs = [self._problem.spec.input_names[place] for place in self._base.inputs]
        loops = list(zip(map(str, self._base.outputs), inputs, strict=True))
        rng = np.random.default_rng(self._seed)
        pool = Pool(_with_wider_margins(self._problem), rng)
        search = PidSearch.best_of_pairings(pool, loops, rng)
        return cast(PidLaw, guarded_law(search.refined()).law)

    def _cost(self, law: PidLaw) -> float:
        """Give the mean cost, on episodes that are the same for every law."""
        loop = ClosedLoop(self._problem, self._guarded(law), self._seed)
        return float(loop.play(loop.scenarios(self._points, has_noise=True)).trace.cost.sum(1).mean())

    @functools.cached_property
    def _points(self) -> np.ndarray:
        return self._problem.scenarios.stratified(_EPISODES, np.random.default_rng(self._seed))

    def _guarded(self, law: PidLaw) -> GuardedLaw:
        return GuardedLaw(law, self._problem.spec.guard)


def _longest_step(old: np.ndarray, new: np.ndarray, most_factor: float) -> float:
    """Give the share of the way to the new gains within which each keeps its sign, and that factor of its size."""
    ratios = new[old != 0] / old[old != 0]
    ratios = ratios[ratios != 1]
    allowed = np.clip(ratios, 1 / most_factor, most_factor)
    return float(((allowed - 1) / (ratios - 1)).min(initial=1.0))


def _with_wider_margins(problem: Problem) -> Problem:
    criteria = [
        each._replace(bound=max(each.bound, MARGINS_IN_A_MODEL.get(each.kind, each.bound))) for each in problem.criteria
    ]
    return dataclasses.replace(problem, criteria=tuple(criteria))
