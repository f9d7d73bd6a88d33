"""The last rung of a design: a network that corrects the best classical controller."""

import itertools
import warnings
from typing import Any

import jax

from surefoot._control.controllers.controller import Controller
from surefoot._control.controllers.features import Features
from surefoot._control.controllers.spec import ControllerSpec
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.task import Task, with_problem
from surefoot._learning.models.policy import Policy
from surefoot._workflows.training.train import train

# The hidden layers are the first of these that keep to the budget.
_WIDTHS = (32, 24, 16, 12, 8, 4)
_LAYERS = 2
# A weight takes a product and a sum in each of two passes, one of which makes the correction 0 at rest.
_OPERATIONS_A_WEIGHT = 4
# Each unit and each feature takes about this many more, and the fallback monitor this many for each signal.
_OPERATIONS_A_UNIT = 16
_OPERATIONS_A_SIGNAL = 100
# It makes this many updates of this many episodes, and after a failed review this many more, with smaller steps.
_UPDATES = 400
_EPISODES = 16
_FURTHER_UPDATES = 200
_FURTHER_KL = "exponential:0.005,0.0005"


def hidden_layers(spec: ControllerSpec, spare_operations: float) -> tuple[int, ...] | None:
    """Give the widest layers that should fit in what the base has left of the budget, if any do."""
    features = Features.of(spec, integrates=False)
    [count] = jax.eval_shape(features, features.init(spec.guard.rest), spec.typical_readings()).shape
    for width in _WIDTHS:
        sizes = [count, *[width] * _LAYERS, len(spec.inputs)]
        operations = _OPERATIONS_A_WEIGHT * sum(left * right for left, right in itertools.pairwise(sizes))
        operations += _OPERATIONS_A_UNIT * sum(sizes) + _OPERATIONS_A_SIGNAL * (len(spec.outputs) + len(spec.inputs))
        if operations <= spare_operations:
            return (width,) * _LAYERS
    return None


class NetworkTraining:
    """`trpo-diff` on a base. It always has more to learn from a review, since it cannot survey its own trials."""

    is_near = True

    def __init__(self, task: Task, base: Controller, hidden: tuple[int, ...], seed: int, progress: bool) -> None:
        self._task = task
        self._settings: dict[str, Any] = {"base": base, "hidden": hidden, "progress": progress}
        self._seed = seed

    @property
    def weights(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self._run.last_policy._model.parameters(["policy"])))

    def first(self) -> Policy:
        return self._trained(self._task, _UPDATES)

    def again(self, problem: Problem) -> Policy:
        self._seed += 1
        task = with_problem(self._task, problem)
        return self._trained(task, _FURTHER_UPDATES, init=self._run.last_policy, max_kl=_FURTHER_KL)

    def _trained(self, task: Task, updates: int, **settings: Any) -> Policy:
        settings |= self._settings | {"num_envs": _EPISODES, "steps": updates * _EPISODES * task.max_episode_steps}
        with warnings.catch_warnings():
            # The table shows a network that gained nothing, and it is then not chosen.
            warnings.filterwarnings("ignore", "On fresh episodes the correction|The correction was|Most steps were")
            self._run = train("trpo-diff", task, seed=self._seed, **settings)
        return self._run.policy
