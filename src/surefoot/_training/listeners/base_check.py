"""Whether a correction is better than its base alone, on episodes that it has not learnt from."""

import dataclasses
import math
from typing import Any

import numpy as np
import scipy.special

from surefoot._control.watch import Envelope, envelope_of
from surefoot._control.wiring import Wiring
from surefoot._core.arrays import stack
from surefoot._core.seeds import Stream, integer
from surefoot._evaluation.evaluation import STEPS_OF_AN_ENDLESS_TASK, Evaluation, play
from surefoot._rollout.collector import Collector
from surefoot._rollout.opening import open_collector
from surefoot._runs.metrics_file import Line
from surefoot._training.learners.base_learner import BaseLearner
from surefoot._training.listeners.evaluator import evaluation_request
from surefoot.errors import EnvError, SettingError

_COMPILED_EPISODES, _LEAST_EPISODES = 300, 30
_CONFIDENCE = 0.95


def against_base(learner: BaseLearner[Any], trained_on: Collector) -> Line:
    """The metrics of that comparison. There are none if no further environment can be made.

    On a task, the same episodes show the policy's guard what is normal.
    """
    plan, policy = learner.plan, learner.policy._with(envelope=None)
    episodes = max(plan.run.eval_episodes, _COMPILED_EPISODES if trained_on.loop == "scan" else _LEAST_EPISODES)
    keys = () if trained_on.spec.wiring is None else ("broken",)
    try:
        request = dataclasses.replace(
            evaluation_request(plan),
            count=episodes if trained_on.loop == "scan" else min(episodes, trained_on.count),
            seed=integer(plan.run.seed, Stream.EVALUATION, 2, learner.updates),
            info_keys=keys,
        )
        with open_collector(request) as collector:
            if collector.simulators & trained_on.simulators:
                return {}
            cap = None if collector.spec.time_limit else STEPS_OF_AN_ENDLESS_TASK
            alone = policy._with(model=policy._model.with_authority(0))
            new, old = (play(each, collector, episodes, keys, {}, cap, record=bool(keys)) for each in (policy, alone))
    except (SettingError, EnvError):
        return {}
    gains = new._gains_over(old)
    # One episode in which the base runs away would make any gain look doubtful. Capping gains errs against them.
    capped = np.minimum(gains, max(np.quantile(gains, _CONFIDENCE), 0))
    doubt = scipy.special.stdtrit(episodes - 1, _CONFIDENCE) * capped.std(ddof=1) / math.sqrt(episodes)
    line = {"base/return": old.mean, "base/gain": float(gains.mean())}
    if keys:
        line["base/broken_gain"] = int((old.info["broken"] > 0).sum() - (new.info["broken"] > 0).sum())
        learner.envelopes = _envelope(policy._model.wiring, new, learner.step)
    return line | {"base/beaten": bool(capped.mean() > doubt and line.get("base/broken_gain", 0) >= 0)}


def _envelope(wiring: Wiring | None, played: Evaluation, step: int) -> dict[int, Envelope]:
    """From the episodes that kept their limits, if most did."""
    is_kept = (played.info["broken"] <= np.median(played.info["broken"])) & (played.lengths == played.lengths.max())
    episodes = [(x.obs, x.action) for x, kept in zip(played.episodes or [], is_kept, strict=True) if kept]
    return {step: envelope_of(wiring, *stack(episodes))} if wiring and episodes else {}
