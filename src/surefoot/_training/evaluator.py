"""Evaluation during training."""

import dataclasses
import math
import warnings
from pathlib import Path
from typing import Any

from surefoot._core.seeds import Stream, integer
from surefoot._models.policy import Policy
from surefoot._rollout.collector import Collector
from surefoot._rollout.envs.base import EnvRequest
from surefoot._rollout.evaluation import MOST_ENVS, check_spaces, play
from surefoot._rollout.opening import open_collector
from surefoot._runs import load, read_best_return, save_best
from surefoot._settings.run import MODEL_CODE
from surefoot._training.learner import BaseLearner
from surefoot._training.plan import Plan
from surefoot._training.results import Report
from surefoot.errors import EnvError, SettingError, SimulatorError

_KEYS = ("eval/return", "eval/std", "eval/length")
_NOT_SEPARATE = "eval_every needs separate environments: pass an id or a function that makes new ones, or set eval_env."


def evaluation_request(plan: Plan) -> EnvRequest:
    run = plan.run
    source, kwargs, wrappers = plan.evaluation_env()
    if source.given is plan.env.given and not (source.can_make_more or source.is_compiled):
        raise SettingError(_NOT_SEPARATE)
    return dataclasses.replace(
        plan.env_request(),
        source=source,
        kwargs=kwargs,
        count=min(run.eval_episodes, MOST_ENVS),
        seed=integer(run.seed, Stream.EVALUATION, 1),
        count_is_fixed=False,
        wrappers=wrappers,
        info_keys=(),
        for_scoring=True,
    )


def open_for_evaluation(request: EnvRequest) -> Collector:
    try:
        return open_collector(request)
    except SimulatorError as error:
        hint = "eval_every makes environments beside those of training. If there can be only one, evaluate afterwards."
        raise SimulatorError(f"{str(error).rstrip('.')}. {hint}") from error.__cause__


class Evaluator:
    """The listener that scores the policy, on the same starting states each time, and keeps the best."""

    def __init__(self, learner: BaseLearner[Any], collector: Collector, trained_on: Collector) -> None:
        if collector.simulators & trained_on.simulators:  # as from `lambda: env`
            raise SettingError(_NOT_SEPARATE)
        check_spaces(learner.policy, collector.spec, learner.policy._observed_leaves)
        self._learner, self._collector, self._step, self._best_return = learner, collector, 0, -math.inf
        self._folder: Path | None = None
        self.best: Policy | None = None

    def keep_in(self, folder: Path) -> None:
        """Save the best there, and go on from the one that it holds."""
        self._folder, self._step = folder, self._learner.step
        if self._step and (best_return := read_best_return(folder)) is not None:
            own = {name: getattr(self._learner.plan.model, name) for name in MODEL_CODE}
            self._best_return, self.best = best_return, load(folder, True, **own)

    def __call__(self, report: Report) -> None:
        run, before, self._step = self._learner.plan.run, self._step, report["step"]
        every = run.eval_every or 1
        if self._step // every == before // every and self._step < run.steps:
            report.update(dict.fromkeys(_KEYS))
            return
        try:
            self._collector.restart(report.policy._actor(deterministic=True), tick=0)
            result = play(report.policy, self._collector, run.eval_episodes, deterministic=True, cap=None)
        except EnvError as error:  # learning does not depend on it
            warnings.warn(f"The evaluation at step {self._step:,} failed, and has no score. {error}", stacklevel=1)
            report.update(dict.fromkeys(_KEYS))
            return
        report.update(zip(_KEYS, (result.mean, result.std, float(result.lengths.mean())), strict=True))
        if result.mean > self._best_return:
            self.best, self._best_return = report.policy, result.mean
            if self._folder is not None:
                save_best(report.policy, self._folder, result.mean)
