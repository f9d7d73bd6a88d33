"""Evaluation during training."""

import dataclasses
from typing import Any

from surefoot._core.lockstep import alone
from surefoot._core.seeds import Stream, integer
from surefoot._models.policy import Policy
from surefoot._rollout.collector import Collector
from surefoot._rollout.envs import EnvRequest, can_make_more, is_compiled
from surefoot._rollout.evaluation import MOST_ENVS, check_spaces, play
from surefoot._training.plan import Plan
from surefoot.errors import SettingError

_KEYS = ("eval/return", "eval/std", "eval/length")
_NOT_SEPARATE = "eval_every needs separate environments: pass an id or a function that makes new ones, or set eval_env."


def evaluation_request(plan: Plan) -> EnvRequest:
    run = plan.run
    source, kwargs = plan.evaluation_env()
    if source is plan.env and not (can_make_more(source) or is_compiled(source)):
        raise SettingError(_NOT_SEPARATE)
    return dataclasses.replace(
        plan.env_request(),
        source=source,
        kwargs=kwargs,
        count=min(run.eval_episodes, MOST_ENVS),
        seed=integer(run.seed, Stream.EVALUATION, 1),
        count_is_fixed=False,
        info_keys=(),
    )


class Evaluator:
    """Scores a policy on the same starting states each time, so that scores can be compared."""

    def __init__(self, plan: Plan, collector: Collector, trained_on: Collector, policy: Policy) -> None:
        if collector.simulators & trained_on.simulators:  # as from `lambda: env`
            raise SettingError(_NOT_SEPARATE)
        check_spaces(policy, collector.spec, policy._observed_leaves)
        self._run, self._collector = plan.run, collector

    def metrics(self, policy: Policy, step_before: int, step: int) -> dict[str, Any]:
        every = self._run.eval_every or 1
        if step // every == step_before // every and step < self._run.steps:
            return dict.fromkeys(_KEYS)
        with alone():
            self._collector.restart(policy._actor(deterministic=True), tick=0)
            result = play(policy, self._collector, self._run.eval_episodes, deterministic=True, cap=None)
        return dict(zip(_KEYS, (result.mean, result.std, result.lengths.mean()), strict=True))
