import contextlib
import os
from collections.abc import Callable
from typing import Any

from surefoot._runs import RunFolder, locked
from surefoot._runs.tensorboard import require_tensorboard
from surefoot._training.plan import Plan, make_plan
from surefoot._training.session import Run, Session
from surefoot._training.training import Training
from surefoot._update.algorithm import Algorithm
from surefoot.errors import SettingError


def train(
    algorithm: str | Callable[..., Algorithm] | Algorithm,
    env: Any,
    *,
    steps: int = 100_000,
    seed: int = 0,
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
    return start(plan, checked_folder(plan, out), progress)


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


def start(plan: Plan, folder: RunFolder | None, progress: bool) -> Run:
    with contextlib.ExitStack() as stack:
        training = Training(plan, stack)
        if folder is not None:
            stack.enter_context(locked(folder.path))
            folder.create(training.plan.record(), training.snapshot())
        return Session(training, folder, None).run(progress)
