"""Trust-region policy optimisation for reinforcement learning."""

import importlib
from typing import TYPE_CHECKING, Any

from surefoot._version import __version__
from surefoot.errors import SurefootError

if TYPE_CHECKING:
    from surefoot import distributions, errors, estimators, optim, recipes, returns, schedules, terms
    from surefoot._action_distribution import ActionDistribution
    from surefoot._algorithm import Algorithm, Phase
    from surefoot._batch import Batch
    from surefoot._cross_entropy import CrossEntropy
    from surefoot._envs import JaxEnv
    from surefoot._evaluation import Evaluation, evaluate
    from surefoot._exploration import Exploration
    from surefoot._policy import Policy
    from surefoot._replay import Replay
    from surefoot._runs import load
    from surefoot._signals import Signals
    from surefoot._training.loop import Report
    from surefoot._training.train import Run, train
    from surefoot._update import State, initial_state, update

__all__ = [
    "ActionDistribution",
    "Algorithm",
    "Batch",
    "CrossEntropy",
    "Evaluation",
    "Exploration",
    "JaxEnv",
    "Phase",
    "Policy",
    "Replay",
    "Report",
    "Run",
    "Signals",
    "State",
    "SurefootError",
    "__version__",
    "distributions",
    "errors",
    "estimators",
    "evaluate",
    "initial_state",
    "load",
    "optim",
    "recipes",
    "returns",
    "schedules",
    "terms",
    "train",
    "update",
]

# Names are imported on first use, because importing JAX would make `surefoot --help` slow.
_HOMES = {
    "_action_distribution": ["ActionDistribution"],
    "_algorithm": ["Algorithm", "Phase"],
    "_batch": ["Batch"],
    "_cross_entropy": ["CrossEntropy"],
    "_envs": ["JaxEnv"],
    "_evaluation": ["Evaluation", "evaluate"],
    "_exploration": ["Exploration"],
    "_policy": ["Policy"],
    "_replay": ["Replay"],
    "_runs": ["load"],
    "_signals": ["Signals"],
    "_training.loop": ["Report"],
    "_training.train": ["Run", "train"],
    "_update": ["State", "initial_state", "update"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'surefoot' has no attribute {name!r}")
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"surefoot.{home}"), name)
        return importlib.import_module(f"surefoot.{name}")


def __dir__() -> list[str]:
    return __all__
