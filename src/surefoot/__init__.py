"""Trust-region policy optimisation for reinforcement learning."""

import importlib
from typing import TYPE_CHECKING, Any

from surefoot._version import __version__
from surefoot.errors import SurefootError

if TYPE_CHECKING:
    from surefoot import distributions, errors, estimators, optim, recipes, returns, schedules, terms
    from surefoot._core.batch import Batch
    from surefoot._models.action_distribution import ActionDistribution
    from surefoot._models.exploration import Exploration
    from surefoot._models.policy import Policy
    from surefoot._rollout.envs.jax_env import JaxEnv
    from surefoot._rollout.evaluation import Evaluation, evaluate
    from surefoot._runs import load, save
    from surefoot._settings.config import read_config
    from surefoot._tools.export import export
    from surefoot._tools.reports import Comparison, Group, compare, plot
    from surefoot._tools.tuning import Tuning, tune
    from surefoot._training.results import Report, Run
    from surefoot._training.resume import resume
    from surefoot._training.seeds import resume_seeds, train_seeds
    from surefoot._training.train import train
    from surefoot._update import update
    from surefoot._update.algorithm import Algorithm, Critic, Phase
    from surefoot._update.cross_entropy import CrossEntropy
    from surefoot._update.replay import Replay
    from surefoot._update.state import State, policy_of
    from surefoot._update.update import initial_state
    from surefoot.terms import Signals

__all__ = [
    "ActionDistribution",
    "Algorithm",
    "Batch",
    "Comparison",
    "Critic",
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
    "_core.batch": ["Batch"],
    "_models.action_distribution": ["ActionDistribution"],
    "_models.exploration": ["Exploration"],
    "_models.policy": ["Policy"],
    "_rollout.envs": ["JaxEnv"],
    "_rollout.evaluation": ["Evaluation", "evaluate"],
    "_runs": ["load", "save"],
    "_settings.config": ["read_config"],
    "_tools.export": ["export"],
    "_tools.reports": ["Comparison", "Group", "compare", "plot"],
    "_tools.tuning": ["Tuning", "tune"],
    "_training.resume": ["resume"],
    "_training.seeds": ["resume_seeds", "train_seeds"],
    "_training.results": ["Report", "Run"],
    "_training.train": ["train"],
    "_update.algorithm": ["Algorithm", "Critic", "Phase"],
    "_update.cross_entropy": ["CrossEntropy"],
    "_update.replay": ["Replay"],
    "_update.state": ["State", "policy_of"],
    "_update.update": ["initial_state", "update"],
    "terms": ["Signals"],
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
