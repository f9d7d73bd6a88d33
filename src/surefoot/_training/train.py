import os
from collections.abc import Callable
from typing import Any

from surefoot._runs import RunFolder
from surefoot._runs.tensorboard import require_tensorboard
from surefoot._settings.run import RunSettings
from surefoot._training.loop import run_plan
from surefoot._training.plan import Plan, make_plan
from surefoot._training.results import Run
from surefoot._update.algorithm import Algorithm
from surefoot.errors import SettingError


def train(
    algorithm: str | Callable[..., Algorithm] | Algorithm,
    env: Any,
    *,
    steps: int = RunSettings.steps,
    seed: int = RunSettings.seed,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
    **settings: Any,
) -> Run:
    """Train a policy for `steps` real transitions, rounded up to whole rollouts.

    `algorithm` is a recipe's name, a recipe function or a built `Algorithm`. `env` is a Gymnasium id,
    `envpool/Id`, `gymnax/Id`, `playground/Id`, a function or class that makes an environment, a Gymnasium
    `Env` or `VectorEnv`, or a `JaxEnv`. Without `out` no folder is written. `progress` reports on standard error.
    """
    plan = make_plan(algorithm, env, {"steps": steps, "seed": seed, **settings})
    return run_plan(plan, checked_folder(plan, out), progress)


def checked_folder(plan: Plan, out: str | os.PathLike[str] | None) -> RunFolder | None:
    if plan.run.tensorboard:
        if out is None:
            raise SettingError("tensorboard writes into the run's folder, so it needs out.")
        require_tensorboard()
    if out is None:
        return None
    folder = RunFolder(out)
    folder.check_free()
    return folder
