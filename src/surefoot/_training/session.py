"""A learner and the listeners to its updates."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from surefoot._runs import recorded_arguments
from surefoot._runs.tensorboard import TensorBoardLog
from surefoot._training.evaluator import Evaluator
from surefoot._training.learner import BaseLearner, Line
from surefoot._training.limits import MissingCosts, warn_of_broken_limits
from surefoot._training.progress import ProgressDisplay
from surefoot._training.results import Report, Run
from surefoot._training.writer import FolderWriter

Listener: TypeAlias = Callable[[Report], object]


class Session:
    """One process's share of a run. The listeners stay open until `stack` closes."""

    def __init__(
        self,
        learner: BaseLearner[Any],
        writer: FolderWriter | None,
        evaluator: Evaluator | None,
        progress: bool,
        info_names: Callable[[], set[str]],
        stack: contextlib.ExitStack,
    ) -> None:
        self.learner, self._evaluator, run = learner, evaluator, learner.plan.run
        self._folder = None if writer is None else writer.folder.path
        self.history = [] if writer is None else writer.history
        self._stopped = False
        self._listeners: list[Listener] = [] if evaluator is None else [evaluator]  # first, since it adds keys
        self._listeners.append(lambda report: self.history.append(dict(report)))
        if writer is not None:
            self._listeners.append(writer)
        if progress:
            self._listeners.append(stack.enter_context(ProgressDisplay(run.steps)).show)
        if run.tensorboard and self._folder is not None:
            self._listeners.append(
                stack.enter_context(contextlib.closing(TensorBoardLog(self._folder, self.history))).add
            )
        self._listeners.append(MissingCosts(learner.plan, self.history, info_names))
        if run.callback is not None:
            self._listeners.append(run.callback)

    @property
    def finished(self) -> bool:
        return self._stopped or self.learner.step >= self.learner.plan.run.steps

    def announce(self, line: Line) -> None:
        """A listener that answers True stops the run."""
        report = Report(line, self.learner.policy)
        for listener in self._listeners:
            answer = listener(report)
            self._stopped |= isinstance(answer, bool | np.bool_) and bool(answer)

    def result(self) -> Run:
        plan = self.learner.plan
        for key in plan.run.info_keys:
            if self.history and all(line.get(f"info/{key}") is None for line in self.history):
                warnings.warn(f"info_keys names {key!r}, which the environment never gave.", stacklevel=3)
        warn_of_broken_limits(plan, self.history, has_best=plan.run.eval_every is not None)
        settings = recorded_arguments(plan.record())
        del settings["algorithm"], settings["env"]
        best = None if self._evaluator is None else self._evaluator.best
        return Run(self.learner.policy, self.history, settings, self._folder, best)
