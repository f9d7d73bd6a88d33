"""Whether a correction is better than its base alone, on episodes that it has not learnt from."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np
import scipy

from surefoot._control.controllers.monitor import Envelope, envelope_of
from surefoot._control.controllers.spec import ControllerSpec
from surefoot._control.review.experiments import ClosedLoop
from surefoot._control.simulation import Simulation, Trace
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.task import problem_of
from surefoot._core.arrays import concatenate, stack, take_rows
from surefoot._core.seeds import Stream, integer
from surefoot._design.deployment import law_on_task
from surefoot._design.playing import evaluation_of_simulation
from surefoot._design.sources import TaskSource
from surefoot._learning.envs.env_request import EnvRequest
from surefoot._learning.evaluation.evaluation import ENDLESS_EPISODE_STEPS, Evaluation, play
from surefoot._learning.learners.base_learner import BaseLearner
from surefoot._learning.listeners.evaluator import evaluation_request
from surefoot._learning.models.policy import Policy
from surefoot._learning.rollout.collector import Collector
from surefoot._learning.rollout.opening import open_collector
from surefoot._learning.runs.metrics_file import Line
from surefoot._remote.background import in_background
from surefoot._remote.resources import usable_cores
from surefoot.errors import EnvError, SettingError

COMPILED_EPISODES = 300
_LEAST_EPISODES = 30
_CONFIDENCE = 0.95
# In the corners, the loop plays this many durations, and a step from rest comes after this many.
_CORNER_DURATIONS = 3
_SETTLING = 2


@runtime_checkable
class KeepsCriteria(Protocol):
    def mends_the_base(self) -> bool:
        """A correction that meets criteria which its base misses is the better one, whatever it costs."""


def against_base(learner: BaseLearner[Any], trained_on: Collector) -> Line:
    """Give the metrics that decide whether the correction is handed over."""
    return _compared(learner, trained_on) | {"base/trusted": not _may_lose_the_plant(learner)}


def _may_lose_the_plant(learner: BaseLearner[Any]) -> bool:
    """A correction gains most in a rough model where that is most wrong."""
    source = cast(TaskSource, learner.plan.env)
    is_task = source.make_task is not None or learner.state.model.description is not None
    task = source.task(learner.plan.run.env_kwargs) if is_task else None
    return task is not None and problem_of(task).is_rough


def _compared(learner: BaseLearner[Any], trained_on: Collector) -> Line:
    """Give the metrics of the comparison. There are none if no further environment can be made.

    On a task, the same episodes and some in its corners show the policy's fallback monitor what is normal.
    """
    plan = learner.plan
    policy = learner.policy._with(calibration=None)
    count = max(plan.run.eval_episodes, COMPILED_EPISODES if trained_on.loop == "scan" else _LEAST_EPISODES)
    seed = integer(plan.run.seed, Stream.EVALUATION, 2, learner.updates)
    try:
        request = dataclasses.replace(evaluation_request(plan), seed=seed)
        is_plain_task = policy._model.description is not None and not request.wrappers
        task = cast(TaskSource, request.source).task(request.kwargs) if is_plain_task else None
        if task is None:
            compared = _in_environments(policy, request, count, trained_on)
        else:
            compared = on_task(policy, problem_of(task), count, seed)
    except (SettingError, EnvError):
        return {}
    line, envelope = compared
    if not line["base/beaten"] and line.get("base/broken_gain", 0) >= 0 and isinstance(learner, KeepsCriteria):
        line["base/beaten"] = learner.mends_the_base()
    learner.calibrations = {} if envelope is None else {learner.step: envelope}
    return line


def on_task(policy: Policy, problem: Problem, count: int, seed: int) -> tuple[Line, Envelope]:
    """Compare a policy with its base, and measure its envelope."""
    spec = policy._model.description
    line, loop, played = compared_on_task(policy, problem, count, seed)
    envelope = usual_envelope(spec, played.readings, played.command, (played.excess > 0).sum(1))
    try:
        corners = _in_corners(loop).trace
    except EnvError:  # a simulator may refuse to run for longer than an episode
        return line, envelope
    kept = take_rows(corners, (corners.excess <= 0).all(1))
    if len(kept.cost):
        envelope = envelope.including(envelope_of(spec, problem.ticks, kept.readings, kept.command))
    return line, envelope


def compared_on_task(policy: Policy, problem: Problem, count: int, seed: int) -> tuple[Line, ClosedLoop, Trace]:
    """Play a policy and its base on the same episodes. Give the metrics, and the policy's loop and trace."""
    # With a monitor that never steps in, this is the very loop that the review will play, and is compiled only once.
    policy = policy._with(calibration=Envelope.unbounded(policy._model.description, problem.ticks), breach=None)
    loop, base_loop = (ClosedLoop(problem, law_on_task(x, problem.spec), seed) for x in (policy, _base_alone(policy)))
    rng = loop.rng(0)
    points = rng.random((count, problem.scenarios.dimensions), np.float32)
    scenarios = loop.ready(problem.scenarios.with_noise(points, rng))
    new = loop.play(scenarios)
    scores = (evaluation_of_simulation(problem, x, ["broken"], {}, False) for x in (new, base_loop.play(scenarios)))
    return _comparison(*scores), loop, new.trace


def compile_ahead(policy: Policy, problem: Problem) -> None:
    """Have another core compile the loop of the comparison, while training uses one."""
    if usable_cores() > 1:
        in_background(compared_on_task, policy, problem, 2, 0)


def _in_corners(loop: ClosedLoop) -> Simulation:
    """A false alarm in a corner would hand the plant to the base just where that is weakest."""
    scenarios = loop.problem.scenarios
    rng = loop.rng(1)
    count = (COMPILED_EPISODES if loop.is_compiled else _LEAST_EPISODES) // 2
    noise = rng.standard_normal(scenarios.noise_shape(count), np.float32)
    from_rest = scenarios.at(scenarios.steps(count, rng), noise, step_at=_SETTLING * scenarios.ticks)
    from_the_start = scenarios.with_noise(scenarios.stratified(count, rng).round(), rng)
    return loop.play(loop.ready(concatenate([from_rest, from_the_start], 0)), _CORNER_DURATIONS)


def _in_environments(policy: Policy, request: EnvRequest, count: int, trained_on: Collector) -> tuple[Line, Any]:
    spec = policy._model.description
    keys = () if trained_on.spec.description is None else ("broken",)
    side_by_side = count if trained_on.loop == "scan" else min(count, trained_on.count)
    with open_collector(dataclasses.replace(request, count=side_by_side, info_keys=keys)) as collector:
        if collector.simulators & trained_on.simulators:
            return {}, None
        cap = None if collector.spec.time_limit else ENDLESS_EPISODE_STEPS
        new = play(policy, collector, count, keys, {}, cap, record=bool(keys))
        old = play(_base_alone(policy), collector, count, keys, {}, cap)
    if spec is None or not keys:
        return _comparison(new, old), None
    whole = np.flatnonzero(new.lengths == new.lengths.max())
    readings, commands = stack([(new.episodes[i].obs, new.episodes[i].action) for i in whole])  # type: ignore[index]
    return _comparison(new, old), usual_envelope(spec, readings, commands, new.info["broken"][whole])


def _base_alone(policy: Policy) -> Policy:
    return policy._with(model=policy._model.with_authority(0))


def _comparison(new: Evaluation, old: Evaluation) -> Line:
    gains = new._gains_over(old)
    # One episode in which the base runs away would make any gain look doubtful. Capping gains errs against them.
    capped = np.minimum(gains, max(np.quantile(gains, _CONFIDENCE), 0))
    doubt = scipy.special.stdtrit(len(gains) - 1, _CONFIDENCE) * capped.std(ddof=1) / math.sqrt(len(gains))
    line = {"base/return": old.mean, "base/gain": float(gains.mean())}
    if "broken" in new.info:
        line["base/broken_gain"] = int((old.info["broken"] > 0).sum() - (new.info["broken"] > 0).sum())
    return line | {"base/beaten": bool(capped.mean() > doubt and line.get("base/broken_gain", 0) >= 0)}


def usual_envelope(
    spec: ControllerSpec, readings: Mapping[str, np.ndarray], commands: np.ndarray, broken_ticks: np.ndarray
) -> Envelope:
    """Measure the envelope on the episodes that kept their limits, if most did."""
    return envelope_of(
        spec, commands.shape[1], *take_rows((readings, commands), broken_ticks <= np.median(broken_ticks))
    )
