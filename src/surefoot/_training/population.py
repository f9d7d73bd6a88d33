from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from surefoot._core.arrays import Metrics, concatenate, take_rows
from surefoot._core.compiling import at_progress
from surefoot._core.seeds import as_key
from surefoot._models.actor import Actor
from surefoot._models.model import Model
from surefoot._rollout.collector import Collector
from surefoot._rollout.episodes import play_episodes
from surefoot._training.learner import Learner
from surefoot._training.plan import Plan
from surefoot._update.cross_entropy import CrossEntropy


class PopulationLearner(Learner):
    """One episode for each of many parameter vectors, in waves, and then a refit to the best."""

    def __init__(self, plan: Plan, collector: Collector) -> None:
        super().__init__(plan, collector)
        assert self.algorithm.population is not None
        self.search = self.algorithm.population
        mean = ravel_pytree(self.model.parameters(["policy"]))[0]
        self.state = np.full(mean.shape, self.search.initial_std, mean.dtype)
        """The standard deviation of each parameter. The mean is the model."""

    def actor(self, model: Model, progress: float) -> Actor:
        return Actor(model, deterministic=True)

    def gather(self, model: Model, index: int, progress: float) -> tuple[Any, np.ndarray, Any]:
        size, width = self.search.size, self.collector.count
        vectors, candidates = _draw(at_progress(self.search, progress), model, self.state, self.key(index))
        candidates, cap = jax.device_get(candidates), self.collector.spec.time_limit or self.search.episode_steps
        returns, starts = [], []
        for first in range(0, size, width):
            wave = take_rows(candidates, np.minimum(first + np.arange(width), size - 1))
            count, actor = min(width, size - first), Actor(model, candidates=wave, deterministic=True)
            for chunk, rollout in enumerate(play_episodes(self.collector, actor, count, cap)):
                self.record_rollout(rollout, progress)
                if chunk == 0:
                    starts.append(take_rows(rollout.obs, np.s_[0, :count]))
            returns.append(self.tally.returns[:count])
        return vectors, np.concatenate(returns), concatenate(starts, 0)

    def learn(self, model: Model, experience: Any, index: int, progress: float) -> Metrics:
        self.model, self.state, metrics = _refit(at_progress(self.search, progress), model, *experience)
        return metrics


@eqx.filter_jit
def _draw(search: CrossEntropy, model: Model, std: Array, key: Array) -> tuple[Array, Any]:
    mean, unravel = ravel_pytree(model.parameters(["policy"]))
    vectors = search.draw(mean, std, as_key(key))
    return vectors, jax.vmap(unravel)(vectors)


@eqx.filter_jit
def _refit(
    search: CrossEntropy, model: Model, vectors: Array, returns: Array, starts: Any
) -> tuple[Model, Any, Metrics]:
    unravel = ravel_pytree(model.parameters(["policy"]))[1]
    features = [leaf.features(leaf.pick(starts)).reshape(len(returns), -1) for leaf in model.observed_by("policy")]
    scores = search.scores(returns, jnp.concatenate(features, 1))
    mean, std = search.refit(vectors, scores)
    metrics = {
        "population/best_return": returns.max(),
        "population/elite_return": returns[search.elite(scores)].mean(),
        "population/std": std.mean(),
        "population/extra_std": jnp.asarray(search.extra_std),
    }
    return model.with_parameters(unravel(mean)), std, metrics
