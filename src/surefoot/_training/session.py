"""A learner and the listeners to its updates."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from surefoot._runs import recorded_arguments
from surefoot._runs.health import ailments
from surefoot._runs.tensorboard import TensorBoardLog
from surefoot._training.envs import Envs
from surefoot._training.evaluator import Evaluator
from surefoot._training.learner import BaseLearner, Line, plain
from surefoot._training.limits import MissingCosts, warn_of_breach
from surefoot._training.progress import ProgressDisplay
from surefoot._training.results import Report, Run
from surefoot._training.writer import FolderWriter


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
        envs: Envs | None = None,
    ) -> None:
        self.learner, self._evaluator, run = learner, evaluator, learner.plan.run
        self._folder = None if writer is None else writer.folder.path
        self.history = [] if writer is None else writer.history
        self._stopped = False
        self._writer, self._envs = writer, envs or Envs(None)
        self._callbacks = (run.callback,) if callable(run.callback) else run.callback or ()
        self._missing_costs = MissingCosts(learner.plan, self.history, info_names)
        self._displays: list[Callable[[Line], object]] = []
        if progress:
            self._displays.append(stack.enter_context(ProgressDisplay(run.steps)).show)
        if run.tensorboard and self._folder is not None:
            self._displays.append(
                stack.enter_context(contextlib.closing(TensorBoardLog(self._folder, self.history))).add
            )

    @property
    def finished(self) -> bool:
        return self._stopped or self.learner.step >= self.learner.plan.run.steps

    @property
    def _lacks_verdict(self) -> bool:
        return bool(self.learner.plan.algorithm._limits) and self.learner.evaluated[0] != self.learner.step

    def announce(self, line: Line) -> None:
        """The update is saved before any callback runs, and again with what they add. True stops the run."""
        report, changes = Report(line, self.learner.policy, self._envs), len(self._envs._changes)
        self._envs._update = self.learner.updates
        if self._evaluator is not None:
            self._evaluator(report, self.history)
        self.history.append(logged := dict(report))
        if self._writer is not None:
            self._writer(report)
        try:
            self._missing_costs(report)
            for callback in self._callbacks:
                answer = callback(report)
                self._stopped |= isinstance(answer, bool | np.bool_) and bool(answer)
            if self._stopped and self._evaluator is not None and self._lacks_verdict:
                self._evaluator.evaluate(self.history)
        finally:
            logged |= (added := _numbers({name: x for name, x in report.items() if name not in logged}))
            if self._writer is not None:
                self._writer.amend(logged, added.keys(), envs_changed=len(self._envs._changes) > changes)
            for show in self._displays:
                show(logged)

    def result(self) -> Run:
        plan = self.learner.plan
        for key in plan.run.info_keys:
            if self.history and all(line.get(f"info/{key}") is None for line in self.history):
                warnings.warn(f"info_keys names {key!r}, which the environment never gave.", stacklevel=3)
        for ailment in ailments(self.history):
            warnings.warn(ailment, stacklevel=3)
        settings = recorded_arguments(plan.record())
        del settings["algorithm"], settings["env"]
        best = () if self._evaluator is None else (self._evaluator.best, self._evaluator.best_is_within_limits)
        run = Run(self.learner.judged_policy(self.history), self.history, settings, self._folder, *best)
        warn_of_breach(run)
        return run


def _numbers(added: dict[Any, Any]) -> Line:
    numbers = {}
    for name, value in added.items():
        is_number = isinstance(value, int | float | np.generic | np.ndarray | jax.Array) and np.size(value) == 1
        if isinstance(name, str) and (value is None or (is_number and np.asarray(value).dtype.kind in "biuf")):
            numbers[name] = None if value is None else plain(np.asarray(value).reshape(()))
        else:
            warnings.warn(f"A callback added {name!r}, which is not logged: a metric is one number.", stacklevel=1)
    return numbers
