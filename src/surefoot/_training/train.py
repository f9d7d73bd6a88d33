import contextlib
import dataclasses
import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from surefoot._algorithm import Algorithm
from surefoot._collect import open_collector
from surefoot._policy import Policy
from surefoot._runs import RunFolder
from surefoot._training.loop import Report, Training
from surefoot._training.plan import make_plan
from surefoot._training.progress import ProgressDisplay
from surefoot.errors import NonFiniteError


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run."""

    policy: Policy
    metrics: list[dict[str, Any]] = dataclasses.field(repr=False)
    """One dict per update, as in `metrics.jsonl`."""
    settings: dict[str, Any] = dataclasses.field(repr=False)
    """Every resolved setting, as in `run.json`."""
    folder: Path | None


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
    `envpool/Id`, `gymnax/Id`, a function or class that makes an environment, a Gymnasium `Env` or
    `VectorEnv`, or a `JaxEnv`. Without `out` nothing is written. `progress` reports on standard error.
    """
    started = time.perf_counter()
    plan = make_plan(algorithm, env, {"steps": steps, "seed": seed, **settings})
    folder = None if out is None else RunFolder(out)
    if folder is not None:
        folder.check_free()
    with open_collector(plan.env_request()) as collector:
        plan = plan.for_envs(collector.count)
        training = Training(plan, collector, started)
        record = plan.record()
        if folder is not None:
            folder.create(record)
        metrics = _run(training, folder, progress)
    for key in plan.run.info_keys:
        if all(line[f"info/{key}"] is None for line in metrics):
            warnings.warn(f"info_keys names {key!r}, which the environment never gave.", stacklevel=2)
    resolved = record["settings"] | record["recipe_settings"]
    return Run(training.policy, metrics, resolved, None if folder is None else folder.path)


def _run(training: Training, folder: RunFolder | None, progress: bool) -> list[dict[str, Any]]:
    run, history = training.plan.run, []
    with contextlib.ExitStack() as stack:
        display = stack.enter_context(ProgressDisplay(run.steps)) if progress else None
        if folder is not None:
            stack.push(lambda _, error, __: _close(folder, training, error))
        for metrics in training:
            history.append(metrics)
            if folder is not None:
                folder.log(metrics)
                if training.updates % run.checkpoint_every == 0:
                    folder.save(training.policy)
            if display is not None:
                display.show(metrics)
            if run.callback is not None:
                answer = run.callback(Report(metrics, training.policy))
                if isinstance(answer, bool | np.bool_) and answer:
                    break
    return history


def _close(folder: RunFolder, training: Training, error: BaseException | None) -> None:
    """However the run ends, its last good policy is saved; one that failed to begin leaves nothing."""
    if training.updates or isinstance(error, NonFiniteError):
        folder.save(training.policy)
        if error is not None:
            error.add_note(f"The policy after step {training.step:,} is saved in {folder.path}.")
    else:
        folder.discard()
