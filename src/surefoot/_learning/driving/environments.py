import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, cast

from jaxtyping import PyTree

from surefoot._core.arrays import concatenate
from surefoot._core.devices import Devices, device_count
from surefoot._core.scheduling import for_dimensions
from surefoot._learning.driving.lookahead import Lookahead
from surefoot._learning.driving.source import Source
from surefoot._learning.envs.env_request import EnvSpec
from surefoot._learning.envs.jax.gradient_check import check_gradient
from surefoot._learning.learners.base_learner import BaseLearner
from surefoot._learning.learners.pathwise_learner import NO_GRADIENT, PathwiseLearner
from surefoot._learning.listeners.envs import Envs
from surefoot._learning.listeners.evaluator import Evaluator, evaluation_request, open_for_evaluation
from surefoot._learning.planning.plan import Plan
from surefoot._learning.rollout.collector import Collector, Snapshot
from surefoot._learning.rollout.opening import open_collector
from surefoot._learning.rollout.scan_collector import ScanCollector
from surefoot._learning.rollout.worker_pool import WorkerPool
from surefoot._learning.runs.metrics_file import Line
from surefoot._remote.messages import can_send
from surefoot._remote.on_ray import open_cluster
from surefoot._remote.stopping import signals_held
from surefoot.errors import EnvError, IncompatibleError, SettingError

# Starting workers takes a few seconds, which a shorter run would not win back.
_STEPS_WORTH_WORKERS = 200_000
# This many episodes are begun, where only their first observations can show a range.
_SAMPLED_STARTS = 32


class Environments(Source):
    """The experience comes from the run's own environments, in this process or in workers."""

    def __init__(self, plan: Plan, is_vectorized: bool = False) -> None:
        self._plan = plan.replace(devices=1) if is_vectorized else plan
        self._is_vectorized = is_vectorized
        self._is_ahead = False
        """The environments are ahead of the learner from a rollout's first step to the end of its update."""

    def open(self, stack: contextlib.ExitStack) -> tuple[Plan, EnvSpec]:
        plan = self._plan
        if plan.algorithm._needs_gradient and not plan.env.is_compiled and not plan.env.may_make_compiled:
            raise IncompatibleError(NO_GRADIENT)
        self._evaluation_request = None if plan.run.eval_every is None else evaluation_request(plan)
        collector, workers = _open_training_envs(plan, stack)
        self._collector = collector
        spec = collector.spec
        algorithm = plan.algorithm._for_environment(spec.description is not None, spec.time_limit)
        plan = dataclasses.replace(plan, algorithm=algorithm)
        self.notes = {"loop": collector.loop}
        self.envs = Envs(collector)
        can_split = plan.algorithm._learns_from_each_rollout or plan.algorithm.population is not None
        devices = device_count(plan.run.devices, collector.count) if can_split else 1
        if isinstance(collector, ScanCollector):
            collector.devices = Devices(devices)
            schedules = for_dimensions(dict(plan.run.curriculum), collector.spec.actions.dimensions)
            collector.envs = collector.curriculum.begin(collector.envs, schedules)
        elif plan.run.curriculum:
            raise IncompatibleError("curriculum is for a JAX environment. Change others by report.envs in a callback.")
        # One environment alone may be a rig, which is not reset unasked.
        may_sample = isinstance(collector, ScanCollector) or (plan.env.can_make_more and collector.count > 1)
        starts = functools.cache(lambda: _first_observations(plan)) if may_sample else None
        plan = plan.for_envs(collector.spec, collector.count, starts)
        return plan.replace(workers=workers, devices=devices), collector.spec

    def serve(self, learner: Any, stack: contextlib.ExitStack, save: Callable[[], None] | None) -> Evaluator | None:
        self._learner: BaseLearner[Any] = learner
        collector = self._collector
        is_differentiated = self._plan.algorithm._needs_gradient and isinstance(collector, ScanCollector)
        if is_differentiated and collector.spec.description is None:
            horizon = learner.plan.run.rollout_steps if self._begins_new_episodes else collector.spec.time_limit
            check_gradient(cast(ScanCollector, collector).envs, cast(int, horizon))
        evaluator = self._evaluator(stack)
        if save is not None:  # from another thread, which may save only while the run's own is stuck in a simulator
            stack.enter_context(signals_held(when_stuck=lambda: save() if self._is_ahead else None))
        return evaluator

    def next_update(self, peers: Sequence["Environments"]) -> Line:
        """Make one update. Compiled environments make those of all `peers`, which include this one, in one call."""
        self._is_ahead = True
        curriculum = self._follow_curriculum()
        if self._lookahead is None:
            line = self._learner.learn(self._learner.gather(self._collector))
        else:
            line = self._lookahead.next_update([peer._lookahead for peer in peers if peer._lookahead is not None])
        self._is_ahead = False
        return line | curriculum

    def _follow_curriculum(self) -> Line:
        """Bring the scheduled fields up to date, and return the metrics of all that the curriculum names."""
        collector = self._collector
        if not isinstance(collector, ScanCollector):
            return {}
        collector.follow_curriculum(self._learner.progress)
        return dict(collector.curriculum.metrics(collector.envs))

    def against_base(self) -> Line:
        may_be_rig = self._collector.count == 1 and self._collector.spec.description is None
        if may_be_rig and self._evaluation_request is None:
            return {}
        return self._plan.extension.against_base(self._learner, self._collector)

    def snapshot(self) -> Snapshot | None:
        return None if self._is_ahead or self._begins_new_episodes else self._collector.snapshot()

    def restore(self, checkpoint: dict[str, Any]) -> None:
        learner = self._learner
        collector = self._collector
        run = learner.plan.run
        if not 0 < learner.step < run.steps:
            return
        self._follow_curriculum()
        may_rerun = self._plan.env.entry_point is not None if run.restore_episodes is None else run.restore_episodes
        changes = self.envs._restore(checkpoint["env_changes"], learner.updates, run.rollout_steps, may_rerun)
        if changes and run.callback is None:
            message = "A callback steered this run's environments. Pass it again, or they stay as they are."
            warnings.warn(message, stacklevel=1)
        if self._begins_new_episodes:
            collector.make_again(learner.actor(), changes)
            return
        reason: str | None = "it had stopped in the middle of a rollout"
        if checkpoint["collector"] is None:
            collector.make_again(learner.actor(), changes)
            collector.restart(learner.actor(), learner.step % 2**32)
        else:
            reason = collector.restore(learner.actor(), Snapshot(**checkpoint["collector"]), may_rerun, changes)
        if reason:
            message = f"The run goes on with new episodes, so not exactly as it would have: {reason}."
            warnings.warn(message, stacklevel=1)

    def info_names(self) -> set[str]:
        return self._collector.info_names()

    @property
    def _begins_new_episodes(self) -> bool:
        """It is true where no episode goes on from one update to the next."""
        return isinstance(self._learner, PathwiseLearner)

    @functools.cached_property
    def _lookahead(self) -> Lookahead | None:
        return Lookahead.of(self._learner, self._collector, self._is_vectorized)

    def _evaluator(self, stack: contextlib.ExitStack) -> Evaluator | None:
        learner = self._learner
        collector = self._collector
        if self._evaluation_request is not None:
            evaluation_envs = stack.enter_context(open_for_evaluation(self._evaluation_request))
            return Evaluator(learner, evaluation_envs, collector)
        # What is deployed must keep the limits too. One environment alone may be a rig, which is not run unasked.
        if learner.plan.algorithm._limits and collector.count > 1:
            with contextlib.suppress(SettingError, EnvError):
                evaluation_envs = stack.enter_context(open_collector(evaluation_request(learner.plan)))
                return Evaluator(learner, evaluation_envs, collector)
        return None


def _first_observations(plan: Plan) -> PyTree:
    """Return the first observations of some episodes, in an environment of their own. Every seed gets the same."""
    observations = []
    with open_collector(dataclasses.replace(plan.env_request(), count=1, seed=0, count_is_fixed=False)) as collector:
        for episode in range(_SAMPLED_STARTS):
            collector.number_episodes(episode)
            collector.reset(None)
            observations.append(collector.state.observation.obs)
    return concatenate(observations, 0)


def _open_training_envs(plan: Plan, stack: contextlib.ExitStack) -> tuple[Collector, int]:
    """Open the environments in this process or in workers, and return them with the number of workers."""
    run = plan.run
    if plan.env.is_compiled and (run.ray is not None or (run.workers or 1) > 1):
        warnings.warn("workers and ray have no effect: a JAX environment runs in compiled code.", stacklevel=1)
    ray = None if plan.env.is_compiled else run.ray
    cluster = stack.enter_context(open_cluster(ray))
    workers = _worker_count(plan, cluster.cores)
    request = plan.env_request()
    if workers == 1 and ray is None:
        return stack.enter_context(open_collector(request)), workers
    if not plan.env.can_make_more:
        raise SettingError("Workers cannot share an environment that is already made. Pass an id or a function.")
    return stack.enter_context(WorkerPool(request, workers, cluster, run.compile_cache)), workers


def _worker_count(plan: Plan, cores: int) -> int:
    run = plan.run
    env = plan.env
    if env.is_compiled:
        return 1
    if run.workers is not None or run.ray is not None:
        return min(run.workers or cores, run.num_envs)
    if run.steps < _STEPS_WORTH_WORKERS or not env.gains_from_workers or not can_send(plan.env_request()):
        return 1
    # A callback may steer the user's code through a global or a class, which a worker would never see.
    if run.callback is not None and (run.wrappers or not env.is_from_library):
        return 1
    # Unequal shares would all wait for the largest.
    largest_share = math.ceil(run.num_envs / cores)
    return math.ceil(run.num_envs / largest_share)
