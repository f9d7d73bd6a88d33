"""The evaluator scores the policy during training."""

import dataclasses
import math
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from surefoot._core.seeds import Stream, integer
from surefoot._learning.envs.env_request import EnvRequest
from surefoot._learning.evaluation.evaluation import ENDLESS_EPISODE_STEPS, MOST_ENVS, Evaluation, check_spaces, play
from surefoot._learning.learners.base_learner import BaseLearner
from surefoot._learning.listeners.report import Report
from surefoot._learning.models.policy import Policy
from surefoot._learning.planning.plan import Plan
from surefoot._learning.rollout.collector import Collector, LocalCollector
from surefoot._learning.rollout.opening import open_collector
from surefoot._learning.runs import read_best_score, save_best
from surefoot._learning.runs.costs import keys_given
from surefoot._learning.runs.metrics_file import Line, plain
from surefoot._learning.runs.policy_file import BEST_FILE, Score, read_policy
from surefoot._settings.run import MODEL_CODE
from surefoot.errors import EnvError, SettingError, SimulatorError

_EVAL_METRICS = ("eval/return", "eval/std", "eval/length")
# A close call is played again with this many times the episodes, while they take no more steps than training did.
_CLOSE_CALL_FACTOR = 16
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
        info_keys=tuple(plan.algorithm._limits),
        for_scoring=True,
        stagger_among=None,
    )


def open_for_evaluation(request: EnvRequest) -> LocalCollector:
    try:
        return open_collector(request)
    except SimulatorError as error:
        hint = "eval_every makes environments beside those of training. If there can be only one, evaluate afterwards."
        raise SimulatorError(f"{str(error).rstrip('.')}. {hint}") from error.__cause__


class Evaluator:
    """This listener scores the policy, on the same starting states each time, and keeps the best.

    Without `eval_every` it scores the last policy alone.
    """

    def __init__(self, learner: BaseLearner[Any], collector: LocalCollector, trained_on: Collector) -> None:
        if collector.simulators & trained_on.simulators:  # as from `lambda: env`
            raise SettingError(_NOT_SEPARATE)
        check_spaces(learner.policy, collector.spec)
        self._learner = learner
        self._collector = collector
        self._step = 0
        self._best_score = Score(-sys.float_info.max, -math.inf)  # a cost that was not measured is worse still
        self._folder: Path | None = None
        self.best: Policy | None = None

    def keep_in(self, folder: Path) -> None:
        """Save the best policy in this folder from now on, and start from the one that it holds."""
        self._folder = folder
        self._step = self._learner.step
        score = read_best_score(folder) if self._step else None
        if score is None:
            return
        plan = self._learner.plan
        own_code = {name: getattr(plan.model, name) for name in MODEL_CODE} | {"base": plan.run.base}
        self._best_score = score
        self.best = read_policy(folder / BEST_FILE, own_code, plan.extension.rewrapped)._with(breach=None)

    @property
    def best_is_within_limits(self) -> bool:
        return not self._best_score.negative_excess

    def __call__(self, report: Report, history: Sequence[Line]) -> None:
        run = self._learner.plan.run
        previous_step = self._step
        self._step = report["step"]
        report.update(dict.fromkeys(_EVAL_METRICS))
        report.update({f"eval/cost/{key}": None for key in report.policy._limits})
        period = run.eval_every or run.steps
        is_due = self._step // period != previous_step // period or self._step >= run.steps
        if not is_due:
            return
        result = self.evaluate([*history, report])
        if result is None:
            return
        report.update(zip(_EVAL_METRICS, (result.mean, result.std, float(result.lengths.mean())), strict=True))
        report.update({f"eval/cost/{key}": plain(cost) for key, cost in result.costs.items()})
        score = Score(-result._excess, result.mean)
        if score > self._best_score:
            self.best = report.policy
            self._best_score = score
            if self._folder is not None:
                save_best(report.policy, self._folder, score)

    def evaluate(self, history: Sequence[Line]) -> Evaluation | None:
        """Evaluate the current policy, and tell the learner its costs. Return `None` if the episodes fail."""
        learner = self._learner
        run = learner.plan.run
        limits = learner.policy._limits
        is_endless = bool(limits) and not any(tracker.episodes for tracker in learner.state.costs.values())
        cap = ENDLESS_EPISODE_STEPS if is_endless and self._collector.spec.time_limit is None else None
        learner.evaluated = learner.step, dict.fromkeys(limits, math.nan)
        try:
            result = self._play(run.eval_episodes, cap)
            if learner.step >= run.steps:
                result = self._settled(result, cap)
        except EnvError as error:  # learning does not depend on it
            warnings.warn(f"The evaluation at step {learner.step:,} failed, and has no score. {error}", stacklevel=1)
            return None
        if run.eval_env is None:
            result = result._with_zero_for(keys_given(history, list(limits)))
        if cap is not None:
            result = result._unless_summed_over_episodes(limits)
        learner.evaluated = learner.step, result.costs
        return result

    def _settled(self, result: Evaluation, cap: int | None) -> Evaluation:
        """Play more episodes while a cost is near its limit. Chance must not decide whether the run gives a policy."""
        run = self._learner.plan.run
        affordable = int(run.steps // result.lengths.mean())
        episodes = run.eval_episodes
        # Fewer than twice the episodes would add too little precision to be worth their time.
        while 2 * episodes <= affordable and result._is_close_call(self._learner.policy._limits):
            episodes = min(_CLOSE_CALL_FACTOR * episodes, affordable)
            result = self._play(episodes, cap)
        return result

    def _play(self, episodes: int, cap: int | None) -> Evaluation:
        policy = self._learner.policy
        self._collector.restart(policy._actor(deterministic=True), tick=0)
        return play(policy, self._collector, episodes, tuple(policy._limits), policy._limits, cap, numbered=False)
