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
    from surefoot._export import export
    from surefoot._policy import Policy, policy_of
    from surefoot._replay import Replay
    from surefoot._reports import Comparison, Group, compare, plot
    from surefoot._runs import load, save
    from surefoot._settings.config import read_config
    from surefoot._signals import Signals
    from surefoot._training.resume import resume
    from surefoot._training.seeds import resume_seeds, train_seeds
    from surefoot._training.session import Report, Run
    from surefoot._training.train import train
    from surefoot._tuning import Tuning, tune
    from surefoot._update import State, initial_state, update

__all__ = [
    "ActionDistribution",
    "Algorithm",
    "Batch",
    "Comparison",
    "CrossEntropy",
    "Evaluation",
    "Exploration",
    "Group",
    "JaxEnv",
    "Phase",
    "Policy",
    "Replay",
    "Report",
    "Run",
    "Signals",
    "State",
    "SurefootError",
    "Tuning",
    "__version__",
    "compare",
    "distributions",
    "errors",
    "estimators",
    "evaluate",
    "export",
    "initial_state",
    "load",
    "optim",
    "plot",
    "policy_of",
    "read_config",
    "recipes",
    "resume",
    "resume_seeds",
    "returns",
    "save",
    "schedules",
    "terms",
    "train",
    "train_seeds",
    "tune",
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
    "_export": ["export"],
    "_policy": ["Policy", "policy_of"],
    "_replay": ["Replay"],
    "_reports": ["Comparison", "Group", "compare", "plot"],
    "_runs": ["load", "save"],
    "_settings.config": ["read_config"],
    "_signals": ["Signals"],
    "_training.resume": ["resume"],
    "_training.seeds": ["resume_seeds", "train_seeds"],
    "_training.session": ["Report", "Run"],
    "_training.train": ["train"],
    "_tuning": ["Tuning", "tune"],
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
