"""Running standardisation of observations and rewards."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from surefoot._core.arrays import Flags, Number, Rows, Scalar, select
from surefoot._core.batch import Batch
from surefoot._core.spaces import BoxObservation, ObservationLayout, ObservationLeaf

_CLIP = 10.0
_SMALLEST_STD = 1e-8
# Below this fraction of the mean, a standard deviation is float32 rounding and should not be magnified.
_ROUNDING = 1e-6
# Returns that hardly vary would otherwise push every reward past the clip, and all would look alike.
_LARGEST_MEAN_RETURN = 5.0


class Moments(NamedTuple):
    count: Array | np.ndarray  # type: ignore[assignment]
    mean: Array | np.ndarray
    std: Array | np.ndarray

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
    """A model's are fixed from the start of a rollout to the end of its update."""

    observations: dict[str, Moments]
    returns: Moments
    scales_observations: bool = eqx.field(static=True)
    scales_rewards: bool = eqx.field(static=True)
    signals: dict[str, Moments] = eqx.field(default_factory=dict)
    """Of each named critic's discounted signal, as `returns` are of the reward."""

    @classmethod
    def initial(
        cls, layout: ObservationLayout, scales_observations: bool, scales_rewards: bool, critics: Iterable[str] = ()
    ) -> "Normalizers":
        moments = {
            leaf.name: Moments.initial(leaf.feature_shape[-1], leaf.centre, leaf.spread)
            for leaf in layout.leaves
            if isinstance(leaf, BoxObservation)
        }
        signals = {name: Moments.initial(1) for name in critics}
        return cls(moments, Moments.initial(1), scales_observations, scales_rewards, signals)

    def features(self, leaf: ObservationLeaf, stored: Array) -> Array:
        features = leaf.features(stored)
        if leaf.name not in self.observations:
            return features
        _, mean, std = self.observations[leaf.name]
        standard = (features - mean) / jnp.maximum(jnp.maximum(std, _ROUNDING * jnp.abs(mean)), _SMALLEST_STD)
        return jnp.clip(standard, -_CLIP, _CLIP) if self.scales_observations else standard

    def scale(self, critic: str = "critic") -> Scalar:
        """A critic's unit, in the units of its signal."""
        _, mean, std = self.signals.get(critic, self.returns)
        scale = jnp.maximum(std[0], jnp.abs(mean[0]) / _LARGEST_MEAN_RETURN)
        return jnp.where(scale > 0, scale, 1)

    def rewards(self, reward: Rows, critic: str = "critic") -> Rows:
        """A named critic's signal is not clipped: a rare, large cost must keep its weight."""
        if critic in self.signals:
            return reward / self.scale(critic)
        return jnp.clip(reward / self.scale(), -_CLIP, _CLIP) if self.scales_rewards else reward

    def including_observations(self, layout: ObservationLayout, rollout: Batch) -> "Normalizers":
        observations = dict(self.observations)
        for leaf in layout.leaves:
            if self.scales_observations and leaf.name in observations:
                features = leaf.features(leaf.pick(rollout.obs))
                valid = rollout.valid.reshape(rollout.valid.shape + (1,) * (features.ndim - 3))
                observations[leaf.name] = observations[leaf.name].including(features, valid)
        return dataclasses.replace(self, observations=observations)

    def including_returns(self, discounted: Rows, valid: Flags, critic: str = "critic") -> "Normalizers":
        if not self.scales_rewards:
            return self
        moments = self.signals.get(critic, self.returns).including(discounted[..., None], valid)
        changes = {"signals": self.signals | {critic: moments}} if critic in self.signals else {"returns": moments}
        return dataclasses.replace(self, **changes)


def running_returns(batch: Batch, gamma: Number, carried: Float[Array, " env"]) -> tuple[Array, Rows]:
    """R = γR + r, restarting with each episode. Gives what to carry into the next rollout, and every R."""

    def advance(before: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        reward, time, valid = row
        now = jnp.where(valid, reward + jnp.where(time > 0, gamma * before, 0), before).astype(before.dtype)
        return now, now

    return jax.lax.scan(advance, carried, (batch.reward, batch.time, batch.valid))
