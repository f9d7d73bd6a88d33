"""Limits on cost, and what is known of a cost while a policy learns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from surefoot._core.arrays import Number, Scalar, masked_mean, select
from surefoot._core.batch import Batch

# A rollout may end a single episode, which says little, so the estimate is over at least so many.
_EPISODES = 8
# For the estimate's own variation, in updates. Where those are short, it is the time that those episodes take.
_MEMORY = 10
_STD_PER_DEVIATION = 1.25


class Limit(NamedTuple):
    """On the expected cost `per` episode or step."""

    value: float
    per: str


class Breach(NamedTuple):
    """Why a policy cannot be trusted to keep its limits, or to beat its base."""

    reason: str
    may_sample: bool = False
    """Whether it keeps them by mixing its actions, so that only its most likely action is in doubt."""
    falls_back: bool = False
    """Whether it is a correction that is not known to beat its base, which then takes its place."""


class CostEstimate(NamedTuple):
    """What `Signals.cost` gives. Every figure is in the unit of the limit: per episode, or per step.

    Attributes:
        limit: What the cost must stay under.
        mean: Over recent whole episodes. It lags by about an episode.
        latest: `mean`, moved towards the newest rollout's cost. That does not lag, but may cover only one stage of an
            episode, so its scatter is shrunk to `variation`.
        variation: The standard deviation of `mean` over recent updates.
        spread: The standard deviation of the newest steps' costs, times `steps`.
        steps: That one unit covers: the mean length of an episode, or 1.
    """

    limit: Number
    mean: Scalar
    latest: Scalar
    variation: Scalar
    spread: Scalar
    steps: Scalar


class CostTracker(NamedTuple):
    running: Float[Array, " env"]
    """The sum so far in each environment's episode."""
    episodes: Scalar
    """That `total` and `length` are the means of."""
    total: Scalar
    length: Scalar
    rate: Scalar
    """The mean per step, over about an episode."""
    updates: Scalar
    trend: Scalar
    variation: Scalar
    scatter: Scalar
    """Of single rollouts' costs around the estimate."""

    @classmethod
    def initial(cls, num_envs: int) -> "CostTracker":
        return cls(*jax.device_put([np.zeros(num_envs, np.float32), *np.zeros(8, np.float32)]))

    def including(self, rollout: Batch, per: str) -> "CostTracker":
        """`rollout` has the cost as its reward."""
        valid, ended = rollout.valid, rollout.valid & (rollout.terminated | rollout.truncated)
        running, totals = rollout.running_returns(1.0, self.running)
        kept = jnp.clip(_EPISODES - ended.sum(), 0, self.episodes)
        episodes = kept + ended.sum()

        def mean(old: Scalar, values: Array, so_far: Scalar) -> Scalar:
            return jnp.where(episodes > 0, (kept * old + jnp.where(ended, values, 0).sum()) / episodes, so_far)

        total = mean(self.total, totals, running.mean())
        length = mean(self.length, rollout.time + 1, jnp.max(rollout.time + 1, where=valid, initial=1))
        share = jnp.maximum(jnp.clip(len(valid) / length, 1 / _EPISODES, 1), 1 / (self.updates + 1))
        rate = self.rate + share * (masked_mean(rollout.reward, valid) - self.rate)
        memory = jnp.maximum(_MEMORY, _EPISODES * length / valid.size * (episodes > 0))
        estimate, weight = total if per == "episode" else rate, 1 / jnp.minimum(self.updates + 1, memory)
        trend = self.trend + weight * (estimate - self.trend)
        newest = masked_mean(rollout.reward, valid) * (length if per == "episode" else 1)
        # Mean absolute deviations forget a large start sooner than squares do.
        variation = self.variation + weight * (_STD_PER_DEVIATION * jnp.abs(estimate - trend) - self.variation)
        scatter = self.scatter + weight * (_STD_PER_DEVIATION * jnp.abs(newest - estimate) - self.scatter)
        after = CostTracker(running, episodes, total, length, rate, self.updates + 1, trend, variation, scatter)
        return jax.tree.map(lambda x: x.astype(np.float32), select(valid.any(), after, self))

    def estimate(self, rollout: Batch, limit: Number, per: str) -> CostEstimate:
        steps, rate = self.length if per == "episode" else jnp.ones(()), masked_mean(rollout.reward, rollout.valid)
        spread = jnp.sqrt(masked_mean((rollout.reward - rate) ** 2, rollout.valid))
        mean = self.total if per == "episode" else self.rate
        trust = jnp.where(self.scatter > self.variation, self.variation / self.scatter, 1)
        return CostEstimate(limit, mean, mean + trust * (steps * rate - mean), self.variation, steps * spread, steps)
