from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._core.arrays import Metrics
from surefoot._core.batch import Batch
from surefoot._core.compiling import Form, bind
from surefoot._core.effort import Effort
from surefoot._core.scheduling import at_progress
from surefoot._learning.envs.env_request import EnvSpec
from surefoot._learning.envs.jax.jax_envs import JaxEnvs
from surefoot._learning.learners.base_learner import BaseLearner
from surefoot._learning.learners.pathwise_learner import NO_GRADIENT, NO_REWARD_GRADIENT, check_differentiable
from surefoot._learning.models.absorbing import absorbing
from surefoot._learning.models.actor import Actor
from surefoot._learning.models.model import Model
from surefoot._learning.planning.plan import Plan
from surefoot._learning.rollout.collector import Collector
from surefoot._learning.rollout.scan_collector import Carry, ScanCollector
from surefoot._learning.rollout.windows import differentiated_rollout
from surefoot._learning.runs.metrics_file import Line
from surefoot._learning.update.algorithm import Algorithm
from surefoot._learning.update.learn import learn
from surefoot._learning.update.refusals import check_combination
from surefoot.errors import IncompatibleError


class _Result(NamedTuple):
    state_arrays: list[Array]
    end: Carry
    rollout: Batch
    metrics: Metrics


class WindowLearner(BaseLearner[ScanCollector]):
    """It differentiates each rollout of the collector's environments, and passes it to `learn` in the same call."""

    def __init__(self, plan: Plan, spec: EnvSpec) -> None:
        super().__init__(plan, spec)
        check_differentiable(plan, self.state.model)
        check_combination(plan.algorithm, self.state.model)
        self._form, _ = Form.split(self.state)
        wrapper = self.state.model.wrapper
        self._remembered = None if wrapper is None else wrapper.remembered()
        self._bound: tuple[JaxEnvs, Callable[..., _Result]] | None = None

    def actor(self) -> Actor:
        return _actor(self.plan.algorithm, self.state.model, self.progress)

    def gather(self, collector: Collector) -> ScanCollector:
        if not isinstance(collector, ScanCollector):
            raise IncompatibleError(NO_GRADIENT)
        if not self.updates:
            collector.reset(self.actor())
        return collector

    def learn(self, collector: ScanCollector) -> Line:
        self.lap()
        keys, start = collector.begin_rollout(self.plan.run.rollout_steps)
        _, arrays = Form.split(self.state)
        result = self._updater(collector.envs)(arrays, keys, start)
        rollout = collector.accept(result.end, result.rollout)
        if not self.updates and _has_no_gradient(rollout):
            raise IncompatibleError(NO_REWARD_GRADIENT)
        self.count_episodes(rollout)
        return self._conclude(self._form.filled(result.state_arrays), result.metrics, 0.0)

    def _updater(self, envs: JaxEnvs) -> Callable[..., _Result]:
        """Bind the update to the environments' numbers, anew whenever a curriculum has changed them."""
        if self._bound is None or self._bound[0] is not envs:
            fixed = _Fixed(self.algorithm, envs, self._form, self.plan.run.rollout_steps, self._remembered)
            self._bound = envs, bind(_update, fixed, effort=Effort.SOME)
        return self._bound[1]


class _Fixed(NamedTuple):
    """This stays the same from one update to the next."""

    algorithm: Algorithm
    envs: JaxEnvs
    state_form: Form
    steps: int
    remembered: np.ndarray | None


def _update(fixed: _Fixed, state_arrays: list[Array], keys: list[Array], start: Carry) -> _Result:
    state = fixed.state_form.filled(state_arrays)
    if fixed.remembered is not None:
        state = state._replace(model=_with_forgetful_critic(state.model, fixed.remembered))
    gamma = at_progress(fixed.algorithm.gamma, state._progress)
    actor = _actor(fixed.algorithm, state.model, state._progress)
    end, rollout = differentiated_rollout(fixed.envs, actor, fixed.steps, keys, start, gamma)
    state, metrics = learn(fixed.algorithm, state, rollout)
    _, state_arrays = Form.split(state)
    return _Result(state_arrays, end, rollout, metrics)


def _has_no_gradient(rollout: Batch) -> bool:
    """Only whole episodes can show this, since a reward may come later than a window ends."""
    have_ended = (rollout.terminated | rollout.truncated).any(0).all()
    return bool(have_ended) and not any(map(np.any, jax.tree.leaves(rollout.action_gradient)))


def _actor(algorithm: Algorithm, model: Model, progress: Array | float) -> Actor:
    exploration = at_progress(algorithm.exploration, progress)
    return Actor(model, exploration, keeps_distribution=algorithm.needs_behaviour)


def _with_forgetful_critic(model: Model, remembered: np.ndarray) -> Model:
    """Clear the critic's weights on the features that a wrapper remembers.

    Past actions predict the return since they go with the state, and not since they cause it. A critic that read them
    would give each action a large and false gradient.
    """
    [leaf] = model.spec.observations.leaves
    gain = jnp.asarray(~remembered, jnp.float32)
    cleared = absorbing(model, {leaf.name: (gain, 0 * gain)})
    return model.with_parameters(cleared.parameters(["critic"]))
