import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

from surefoot._core.arrays import concatenate
from surefoot._core.batch import Batch
from surefoot._core.compiling import bind
from surefoot._core.counter import Counter
from surefoot._core.effort import Effort
from surefoot._core.scheduling import at_progress
from surefoot._core.seeds import as_key
from surefoot._core.spaces import ObservationLayout
from surefoot._learning.envs.checks import non_finite
from surefoot._learning.envs.env_request import EnvSpec
from surefoot._learning.envs.jax.jax_envs import JaxEnvs
from surefoot._learning.learners.base_learner import BaseLearner
from surefoot._learning.models.actor import Actor
from surefoot._learning.models.model import Model
from surefoot._learning.models.normalizers import Normalizers
from surefoot._learning.planning.plan import Plan
from surefoot._learning.rollout.collector import Collector
from surefoot._learning.rollout.differentiable import EnvEpisodes, Episodes
from surefoot._learning.rollout.scan_collector import ScanCollector
from surefoot._learning.runs.metrics_file import Line
from surefoot._learning.update.algorithm import Phase
from surefoot._learning.update.pathwise import PathwiseResult, pathwise_step
from surefoot._learning.update.state import PhaseState, State
from surefoot.errors import IncompatibleError
from surefoot.terms._pathwise import peak_excess

# The normaliser is set from this many batches.
_SAMPLES = 4
# A blank policy gives exactly 0, where the norm of an action has no slope.
_ZERO_OFFSET = 1e-10
# Up to this share of a batch are the episodes that came nearest to a limit, since a runaway may be too rare for a fresh
# batch to show. Each stays with this chance, for as long as its excess is above minus this.
_HARD_SHARE = 0.25
_HARD_CHANCE = 0.9
_HARD_MARGIN = 0.02
NO_GRADIENT = (
    "trpo-diff needs a gradient, which only equations, a python-control system and other JAX environments have. "
    "For an FMU or a Gymnasium environment, use trpo-model with the same base, or trpo if its steps are quick."
)
NO_REWARD_GRADIENT = "The environment's reward has no gradient with respect to the actions. Use trpo."


class EpisodeSource(NamedTuple):
    """Where a pathwise learner's episodes come from, and how it is to treat them."""

    episodes: Episodes
    draw: Callable[[np.ndarray], PyTree] = np.asarray
    """It makes the random draws of the episodes on the host, from a key for each."""
    chatter_weight: float = 0.0
    least_spread: ArrayLike = 0.0
    """The normaliser takes each of the network's inputs to vary by at least this much."""
    effort: Effort | None = None
    """The update is compiled with this effort, or else with the most."""


class PathwiseLearner(BaseLearner[ScanCollector]):
    """It plays its own episodes inside its update, so all that it needs of a collector is the environments."""

    def __init__(self, plan: Plan, spec: EnvSpec) -> None:
        super().__init__(plan, spec)
        check_differentiable(plan, self.state.model)
        self.state = self.state._replace(hard_episodes=np.zeros((int(_HARD_SHARE * plan.run.num_envs), 2), np.uint32))
        self._updater = functools.lru_cache(1)(self._updater_for)
        self._envs: JaxEnvs | None = None

    def actor(self) -> Actor:
        return Actor(self.state.model, deterministic=True)

    def gather(self, collector: Collector) -> ScanCollector:
        if not isinstance(collector, ScanCollector):
            raise IncompatibleError(NO_GRADIENT)
        if collector.envs is not self._envs:  # a curriculum has changed the numbers that the update is bound to
            self._updater.cache_clear()
            self._envs = collector.envs
        return collector

    def learn(self, collector: ScanCollector) -> Line:
        self.lap()
        state = self.state
        run = self.plan.run
        source, update = self._updater(collector)
        rng = np.random.default_rng([*np.asarray(state.key), self.updates])
        if not self.updates and self.plan.init is None and state.model.normalizers.scales_observations:
            samples = [update(state, self._fresh_keys(rng), rng).episodes for _ in range(_SAMPLES)]
            state = _standardized(state, concatenate(samples, 1), source.least_spread)
        keys = self._fresh_keys(rng)
        hard = np.asarray(state.hard_episodes)
        keys[: len(hard)] = np.where(hard.any(1, keepdims=True), hard, keys[: len(hard)])
        result = update(state, keys, rng)
        episodes = jax.tree.map(np.asarray, result.episodes)
        if not np.isfinite(episodes.reward[episodes.valid]).all():
            raise non_finite("reward", f"update {self.updates + 1}")
        if not self.updates and result.metrics["policy/gradient_norm"] == 0 and self.spec.description is None:
            raise IncompatibleError(NO_REWARD_GRADIENT)
        self.count_episodes(episodes.replace(truncated=episodes.truncated | (episodes.time + 1 == run.rollout_steps)))
        state = state._replace(
            model=state.model.with_parameters(result.params),
            phases=(result.state,),
            hard_episodes=_hardest(keys, np.asarray(peak_excess(episodes)), len(hard), rng),
            steps=Counter.of(self.step + episodes.valid.size),
            updates=Counter.of(self.updates + 1),
        )
        return self._conclude(state, result.metrics, 0.0)

    def _source(self, envs: JaxEnvs) -> EpisodeSource:
        wrapper = self.state.model.wrapper
        return EpisodeSource(EnvEpisodes(envs, wrapper), least_spread=0.0 if wrapper is None else wrapper.least_spread)

    def _updater_for(self, collector: ScanCollector) -> tuple[EpisodeSource, Callable[..., PathwiseResult]]:
        """The compiled update is given the model without its wrapper, whose numbers would be compiled into it."""
        source = self._source(collector.envs)
        run = self.plan.run
        hard_count = len(cast(np.ndarray, self.state.hard_episodes))
        others = eqx.filter(dataclasses.replace(self.state.model, wrapper=None), eqx.is_array, inverse=True)
        shape = run.rollout_steps, run.num_envs, hard_count
        fixed = _Fixed(self.algorithm.phases[0], source.episodes, others, source.chatter_weight, shape)
        compiled = bind(_update, fixed, effort=source.effort)

        def update(state: State, keys: np.ndarray, rng: np.random.Generator) -> PathwiseResult:
            arrays = eqx.filter(dataclasses.replace(state.model, wrapper=None), eqx.is_array)
            progress = np.float32(int(state.steps) / int(state.budget))
            return compiled(arrays, state.phases[0], source.draw(keys), progress, self._fresh_keys(rng)[0])

        return source, update

    def _fresh_keys(self, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(1, 2**32, (self.plan.run.num_envs, 2), np.uint32)


def check_differentiable(plan: Plan, model: Model) -> None:
    """Refuse a model that no gradient passes through, or whose steps have no KL."""
    if model.spec.actions.mask_sizes or any(getattr(leaf, "whole", False) for leaf in model.actions.leaves):
        raise IncompatibleError(f"No gradient flows through the choices of {model.actions.space}. Use trpo.")
    if model.wrapper is not None and not model.wrapper.is_compiled:
        raise IncompatibleError(
            "A gradient through the environment needs a base that is a Controller, a policy, or a "
            "function in jax.numpy."
        )
    if plan.model.distribution == "deterministic":
        raise IncompatibleError("trpo-diff measures its steps by the KL, so it needs a distribution with a density.")


class _Fixed(NamedTuple):
    """What stays the same from one update to the next."""

    phase: Phase
    episodes: Episodes
    model: Model
    """It has all of the model but its arrays."""
    chatter_weight: float
    shape: tuple[int, int, int]
    """These are the steps, the episodes, and how many of those may be hard ones."""


def _update(
    fixed: _Fixed, arrays: Model, state: PhaseState, draws: PyTree, progress: Array, key: Array
) -> PathwiseResult:
    model = eqx.combine(arrays, fixed.model)
    steps, count, hard_count = fixed.shape
    offsets = jax.tree.map(lambda x: jnp.full((steps, *x.shape), _ZERO_OFFSET), model.spec.actions.blank(count))
    replayed = jnp.broadcast_to(np.arange(count) < hard_count, (steps, count))

    def play(model: Model, offsets: PyTree) -> Batch:
        return fixed.episodes.play(model, draws, offsets).replace(replayed=replayed)

    phase = at_progress(fixed.phase, progress)
    return pathwise_step(phase, model, state, play, offsets, fixed.chatter_weight, as_key(key))


def _hardest(keys: np.ndarray, peaks: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Give the keys of the episodes to play again, and 0 in each place that a fresh one is to fill."""
    nearest = np.argsort(-peaks, kind="stable")[:count]
    stays = (peaks[nearest] >= -_HARD_MARGIN) & (rng.random(count) < _HARD_CHANCE)
    return keys[nearest] * stays[:, None]


def _standardized(state: State, episodes: Batch, least_spread: ArrayLike) -> State:
    """The normaliser is set once, while the policy is blank, so that it never moves the policy."""
    measure = bind(_moments, state.model.spec.observations, effort=Effort.LEAST)
    moments, acting = measure(state.moments, episodes, least_spread)
    return state._replace(model=state.model.with_normalizers(acting), moments=moments)


def _moments(layout: ObservationLayout, moments: Normalizers, episodes: Batch, least_spread: Array) -> Any:
    moments = moments.including_observations(layout, episodes)
    floored = {name: x._replace(std=jnp.maximum(x.std, least_spread)) for name, x in moments.observations.items()}
    moments = moments.with_observations(floored)
    return moments, moments.for_acting()
