from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from surefoot._arrays import Metrics, at_progress
from surefoot._collect import Actor, Collector, play_episodes
from surefoot._cross_entropy import CrossEntropy
from surefoot._models import Model
from surefoot._seeds import as_key
from surefoot._training.learner import Learner
from surefoot._training.plan import Plan


class PopulationLearner(Learner):
    """One episode for each of many parameter vectors, in waves, and then a refit to the best."""

    def __init__(self, plan: Plan, collector: Collector) -> None:
        super().__init__(plan, collector)
        assert self.algorithm.population is not None
        self.search = self.algorithm.population
        mean = ravel_pytree(self.model.parameters(["policy"]))[0]
        self.state = np.full(mean.shape, self.search.initial_std, mean.dtype)
        """The deviation of each parameter. The mean is the model."""

    def gather(self, model: Model, index: int, progress: float) -> tuple[Any, np.ndarray]:
        size, width = self.search.size, self.collector.count
        vectors, candidates = _draw(at_progress(self.search, progress), model, self.state, self.key(index))
        candidates, cap = (jax.device_get(candidates), self.collector.spec.time_limit or self.search.episode_steps)
        scores = []
        for first in range(0, size, width):
            members, count = np.minimum(first + np.arange(width), size - 1), min(width, size - first)
            wave = jax.tree.map(lambda x, members=members: x[members], candidates)
            for rollout in play_episodes(self.collector, Actor(model, candidates=wave, deterministic=True), count, cap):
                self.note(rollout, progress)
            scores.append(self.tally.returns[:count])
        return vectors, np.concatenate(scores)

    def learn(self, model: Model, experience: Any, index: int, progress: float) -> Metrics:
        self.model, self.state, metrics = _refit(at_progress(self.search, progress), model, *experience)
        return metrics


@eqx.filter_jit
def _draw(search: CrossEntropy, model: Model, std: Array, key: Array) -> tuple[Array, Any]:
    mean, unravel = ravel_pytree(model.parameters(["policy"]))
    vectors = search.draw(mean, std, as_key(key))
    return vectors, jax.vmap(unravel)(vectors)


@eqx.filter_jit
def _refit(search: CrossEntropy, model: Model, vectors: Array, scores: Array) -> tuple[Model, Any, Metrics]:
    unravel = ravel_pytree(model.parameters(["policy"]))[1]
    mean, std = search.refit(vectors, scores)
    metrics = {
        "population/best_return": scores.max(),
        "population/elite_return": scores[search.elite(scores)].mean(),
        "population/std": std.mean(),
        "population/extra_std": jnp.asarray(search.extra_std),
    }
    return model.with_parameters(unravel(mean)), std, metrics
