"""The one training loop, and everything that consumes its updates."""

import contextlib
import dataclasses
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from surefoot._models.policy import Policy
from surefoot._runs import RunFolder, append_metrics, load, read_best_return, recorded_arguments, save_best
from surefoot._runs.tensorboard import TensorBoardLog
from surefoot._settings.run import MODEL_CODE
from surefoot._training.progress import ProgressDisplay
from surefoot._training.stopping import signals_held, stop_if_asked
from surefoot._training.training import Training
from surefoot.errors import NonFiniteError, RunFolderError


class Report(dict[str, Any]):
    """One update's metrics, as a callback gets them, with the policy as the update left it."""

    def __init__(self, metrics: dict[str, Any], policy: Policy) -> None:
        super().__init__(metrics)
        self.policy = policy


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run."""

    policy: Policy
    metrics: list[dict[str, Any]] = dataclasses.field(repr=False)
    """One dict per update, as in `metrics.jsonl`."""
    settings: dict[str, Any] = dataclasses.field(repr=False)
    """Every resolved setting, as in `run.json`."""
    folder: Path | None
    best_policy: Policy | None = dataclasses.field(default=None, repr=False)
    """The best of those evaluated under `eval_every`."""


class Session:
    """One process's share of a run. A resumed run brings the `history` of its metrics."""

    def __init__(self, training: Training, folder: RunFolder | None, history: list[dict[str, Any]] | None) -> None:
        self._training, self._folder, self._is_new, self._history = training, folder, history is None, history or []
        self._saved_at = training.updates
        self._may_checkpoint = True
        """Not within an update, nor before its metrics are written: a checkpoint must never be ahead of the log."""
        self._best: Policy | None = None
        self._best_return = -math.inf
        if folder is not None and not self._is_new and (best_return := read_best_return(folder.path)) is not None:
            own = {name: getattr(training.plan.model, name) for name in MODEL_CODE}
            self._best_return, self._best = best_return, load(folder.path, True, **own)

    def run(self, progress: bool) -> Run:
        training, folder, run = self._training, self._folder, self._training.plan.run
        with contextlib.ExitStack() as stack:
            listeners = [stack.enter_context(ProgressDisplay(run.steps)).show] if progress else []
            if folder is not None:
                stack.enter_context(signals_held())
                stack.push(lambda _, error, __: self._close(folder, error))
                if run.tensorboard:
                    board = stack.enter_context(contextlib.closing(TensorBoardLog(folder.path, self._history)))
                    listeners.append(board.add)
            while not training.finished:
                self._may_checkpoint = False
                metrics = training.advance()
                self._keep(metrics)
                for listener in listeners:
                    listener(metrics)
                answer = run.callback(Report(metrics, training.policy)) if run.callback else None
                stop_if_asked()
                if isinstance(answer, bool | np.bool_) and answer:
                    break
        for key in run.info_keys:
            if all(line[f"info/{key}"] is None for line in self._history):
                warnings.warn(f"info_keys names {key!r}, which the environment never gave.", stacklevel=3)
        settings = recorded_arguments(training.plan.record())
        del settings["algorithm"], settings["env"]
        return Run(training.policy, self._history, settings, None if folder is None else folder.path, self._best)

    def _keep(self, metrics: dict[str, Any]) -> None:
        training, folder = self._training, self._folder
        self._history.append(metrics)
        if (score := metrics.get("eval/return")) is not None and score > self._best_return:
            self._best, self._best_return = training.policy, score
            if folder is not None:
                save_best(training.policy, folder.path, score)
        if folder is not None:
            append_metrics(folder.path, metrics)
            self._may_checkpoint = True
            if training.updates % training.plan.run.checkpoint_every == 0:
                self._save(folder)

    def _save(self, folder: RunFolder) -> None:
        training = self._training
        is_due = self._may_checkpoint and training.updates > self._saved_at
        folder.save(training.policy, training.snapshot() if is_due else None)
        self._saved_at = training.updates if is_due else self._saved_at

    def _close(self, folder: RunFolder, error: BaseException | None) -> None:
        """However the run ends, its last good policy is saved; a new one that failed to begin leaves nothing."""
        training = self._training
        if self._is_new and not training.updates and not isinstance(error, NonFiniteError):
            folder.discard()
            return
        try:
            self._save(folder)
        except RunFolderError:
            if error is None:
                raise
            error.add_note(f"The last checkpoint in {folder.path} is whole, and the run can be resumed from it.")
        else:
            if error is not None:
                error.add_note(f"The policy after step {training.step:,} is saved in {folder.path}, to use or resume.")
