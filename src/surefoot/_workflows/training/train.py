import os
from collections.abc import Callable
from typing import Any, Unpack, overload

from surefoot._learning.driving.loop import drive_one
from surefoot._learning.listeners.folder_writer import checked_folder
from surefoot._learning.runs.run import Run
from surefoot._learning.update.algorithm import Algorithm
from surefoot._settings.keywords import TrainKeywords
from surefoot._settings.run import RunSettings
from surefoot._workflows.training.request import make_plan


# A recipe of the user's may have settings of its own, so a function is not held to the built-in ones.
@overload
def train(
    algorithm: str | Algorithm,
    env: Any,
    *,
    steps: int = ...,
    seed: int = ...,
    out: str | os.PathLike[str] | None = ...,
    progress: bool = ...,
    **settings: Unpack[TrainKeywords],
) -> Run: ...
@overload
def train(
    algorithm: Callable[..., Algorithm],
    env: Any,
    *,
    steps: int = ...,
    seed: int = ...,
    out: str | os.PathLike[str] | None = ...,
    progress: bool = ...,
    **settings: Any,
) -> Run: ...
def train(
    algorithm: str | Callable[..., Algorithm] | Algorithm,
    env: Any,
    *,
    steps: int | None = None,
    seed: int = RunSettings.seed,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
    **settings: Any,
) -> Run:
    """Train a policy.

    Args:
        algorithm: A recipe's name, such as `trpo`; a recipe function; or an `Algorithm`.
        env: A Gymnasium id, `envpool/Id`, `gymnax/Id`, `playground/Id` or `brax/Id`; a function or a class that makes
            an environment; a Gymnasium `Env` or `VectorEnv`; a gymnax environment, or a pair of one and its
            parameters; a `JaxEnv`; or a `Task`.
        steps: Environment steps to train for, rounded up to whole rollouts. Schedules run over this budget. By
            default 100,000. Under `trpo-diff` it is as many as make 1,200 updates, or 600 on a task, and under
            `trpo-model` 10,000 real ones, or on a task ten episodes.
        seed: The seed of every random choice in the run.
        out: A folder to save the run in, from which it can be resumed. Without one, nothing is written.
        progress: Report on standard error.
        **settings: Any run or model setting, and those of the recipe. `surefoot train RECIPE --help` lists them.

    Returns:
        The policy, the metrics of each update, and the settings that were used.

    Example:
        ```python
        import surefoot

        run = surefoot.train("trpo", "CartPole-v1", steps=50_000, max_kl=0.02, out="runs/cartpole")
        action, memory = run.policy.act([0.0, 0.1, 0.0, -0.1])
        assert max(line["policy/kl"] for line in run.metrics) <= 0.02
        ```
    """
    settings = {"seed": seed, **settings}
    if steps is not None:
        settings["steps"] = steps
    plan = make_plan(algorithm, env, settings)
    return drive_one(plan, checked_folder(plan, out), may_resume=False, progress=progress).result()
