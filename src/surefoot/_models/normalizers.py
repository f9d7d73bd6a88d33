"""Running standardisation of observations and rewards."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from surefoot._core.arrays import Number, Rows, Scalar, select
from surefoot._core.batch import Batch
from surefoot._core.compiling import quick_jit
from surefoot._core.spaces import BoxObservation, ObservationLayout, ObservationLeaf

_CLIP = 10.0
_SMALLEST_STD = 1e-8
# Below this fraction of the mean, a standard deviation is float32 rounding and should not be magnified.
_ROUNDING = 1e-6
# Returns that hardly vary would otherwise push every reward past the clip, and all would look alike.
_LARGEST_MEAN_RETURN = 5.0


class Moments(NamedTuple):
    count: Any
    mean: Any
    std: Any

    @classmethod
    def initial(cls, size: int, mean: float = 0.0, std: float = 1.0) -> "Moments":
        """`mean` and `std` serve until data arrives, and then carry no weight."""
        return cls(np.zeros((), np.float32), np.full(size, mean, np.float32), np.full(size, std, np.float32))

    def including(self, values: Float[Array, "*rows size"], valid: Bool[Array, "*rows"]) -> "Moments":
        """The moments of all the data so far and the valid rows of `values` (Chan's merge)."""
        valid = jnp.broadcast_to(valid, values.shape[:-1]).reshape(-1, 1)
        values = values.reshape(len(valid), values.shape[-1])
        count = self.count + valid.sum()
        # Working in offsets from a typical value, scaled to at most 1, avoids cancellation and overflow.
        origin = jnp.where(self.count > 0, self.mean, values[valid.argmax()])
        old_std = jnp.where(self.count > 0, self.std, 0)
        offsets = jnp.where(valid, values - origin, 0)
        unit = jnp.maximum(jnp.maximum(jnp.abs(offsets).max(0), old_std), _SMALLEST_STD)
        shift = (offsets / unit).sum(0) / count
        squares = (jnp.where(valid, offsets / unit - shift, 0) ** 2).sum(0)
        variance = (self.count * ((old_std / unit) ** 2 + shift**2) + squares) / count
        return select(valid.any(), Moments(count, origin + shift * unit, unit * jnp.sqrt(variance)), self)


class Normalizers(eqx.Module):
    """The moments in force. They stay fixed from the start of a rollout to the end of its update."""

    observations: dict[str, Moments]
    returns: Moments
    scales_observations: bool = eqx.field(static=True)
    scales_rewards: bool = eqx.field(static=True)

    @classmethod
    def initial(cls, layout: ObservationLayout, scales_observations: bool, scales_rewards: bool) -> "Normalizers":
        moments = {
            leaf.name: Moments.initial(leaf.feature_shape[-1], leaf.centre, leaf.spread)
            for leaf in layout.leaves
            if isinstance(leaf, BoxObservation)
        }
        return cls(moments, Moments.initial(1), scales_observations, scales_rewards)

    def features(self, leaf: ObservationLeaf, stored: Array) -> Array:
        features = leaf.features(stored)
        if leaf.name not in self.observations:
            return features
        _, mean, std = self.observations[leaf.name]
        standard = (features - mean) / jnp.maximum(jnp.maximum(std, _ROUNDING * jnp.abs(mean)), _SMALLEST_STD)
        return jnp.clip(standard, -_CLIP, _CLIP) if self.scales_observations else standard

    @property
    def reward_scale(self) -> Scalar:
        """A critic's unit, in the environment's reward units."""
        scale = jnp.maximum(self.returns.std[0], jnp.abs(self.returns.mean[0]) / _LARGEST_MEAN_RETURN)
        return jnp.where(scale > 0, scale, 1)

    def rewards(self, reward: Rows) -> Rows:
        return jnp.clip(reward / self.reward_scale, -_CLIP, _CLIP) if self.scales_rewards else reward


def running_returns(batch: Batch, gamma: Number, carried: Float[Array, " env"]) -> tuple[Array, Rows]:
    """R = γR + r, restarting with each episode. Gives what to carry into the next rollout, and every R."""

    def advance(before: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        reward, time, valid = row
        now = jnp.where(valid, reward + jnp.where(time > 0, gamma * before, 0), before).astype(before.dtype)
        return now, now

    return jax.lax.scan(advance, carried, (batch.reward, batch.time, batch.valid))


@quick_jit
def observe(
    normalizers: Normalizers, layout: ObservationLayout, rollout: Batch, gamma: Number, carried: Float[Array, " env"]
) -> tuple[Normalizers, Array]:
    """The normalizers after seeing a rollout, and the running returns to carry into the next."""
    observations = dict(normalizers.observations)
    for leaf in layout.leaves:
        if normalizers.scales_observations and leaf.name in observations:
            features = leaf.features(leaf.pick(rollout.obs))
            valid = rollout.valid.reshape(rollout.valid.shape + (1,) * (features.ndim - 3))
            observations[leaf.name] = observations[leaf.name].including(features, valid)
    carried, discounted = running_returns(rollout, gamma, carried)
    returns = normalizers.returns
    if normalizers.scales_rewards:
        returns = returns.including(discounted[..., None], rollout.valid)
    return Normalizers(observations, returns, normalizers.scales_observations, normalizers.scales_rewards), carried
