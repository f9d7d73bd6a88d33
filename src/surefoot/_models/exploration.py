"""The behaviour policy μ: the policy being trained, with other exploration."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree, UInt32

from surefoot._core.arrays import Scheduled
from surefoot._core.batch import Batch
from surefoot._core.component import Component, checked
from surefoot._core.seeds import key_at
from surefoot._settings.kinds import FRACTION, HOLD, POSITIVE, SMOOTHING, Optional
from surefoot.distributions import Distribution

# 2³² over the golden ratio. Its multiples spread evenly, and cost less than a random number.
_GOLDEN = np.uint32(0x9E3779B9)
# Where no hold is given, each episode has one of these. Most stay clear of whatever slow noise upsets.
_HOLDS = np.array([1] * 11 + [4, 8, 8, 16, 32], np.uint32)
# A longer episode gets another hold after this many steps.
_ERA = 1024


class Endings(NamedTuple):
    """The episodes that have ended so far in a run."""

    terminated: Any
    all: Any

    @property
    def terminated_share(self) -> Any:
        return self.terminated / (self.all + (self.all == 0))

    def including(self, rollout: Batch) -> "Endings":
        terminated, truncated = rollout.valid & rollout.terminated, rollout.valid & rollout.truncated
        return Endings(self.terminated + terminated.sum(), self.all + (terminated | truncated).sum())


class Exploration(Component):
    """How the policy that acts differs from the one that is trained. What is `None` is left as it is.

    Attributes:
        temperature: Flattens (above 1) or sharpens the distribution.
        epsilon: The fraction of uniform choices among the legal discrete actions.
        scale: A fixed Gaussian standard deviation, where the bounds are ±1.
        noise_correlation: Between the noise of two steps in one stretch of `noise_hold` steps. Slow noise moves a
            sluggish plant further than white noise does. Each step's own noise keeps its distribution exactly.
        noise_hold: The length of those stretches, rounded down. With `None`, each episode draws a length
            from 1 to 32, so that nothing need be known of the plant's speed.
        noise_smoothing: The steps over which each step's noise is spread before it reaches a continuous actuator.
            With 1 it is not spread.
        caution: The correlation shrinks by this times the share of all episodes so far that have terminated. Slow
            noise upsets a plant that can fall, and is not needed once a goal is being reached.
    """

    temperature: Scheduled = checked(Optional(POSITIVE), None)
    epsilon: Scheduled = checked(Optional(FRACTION), None)
    scale: Scheduled = checked(Optional(POSITIVE), None)
    noise_correlation: Scheduled = checked(FRACTION, 0.0)
    noise_hold: Scheduled = checked(Optional(HOLD), 8.0)
    noise_smoothing: int = checked(SMOOTHING, 1, static=True)
    caution: Scheduled = checked(FRACTION, 0.0)

    def __call__(self, policy: Distribution) -> Distribution:
        if self.scale is not None:
            policy = policy.with_scale(self.scale)
        if self.temperature is not None:
            policy = policy.tempered(self.temperature)
        return policy if self.epsilon is None else policy.mixed(self.epsilon)

    @property
    def _changes_distribution(self) -> bool:
        return any(value is not None for value in (self.temperature, self.epsilon, self.scale))

    def _in_view_of(self, endings: Endings) -> "Exploration":
        kept = 1 - self.caution * endings.terminated_share
        return eqx.tree_at(lambda each: each.noise_correlation, self, self.noise_correlation * kept)

    def _sample(self, behaviour: Distribution, key: UInt32[Array, " 2"], tick: Array, hold: Array) -> PyTree:
        """One environment's draw at this tick."""
        return behaviour.sample(key_at(key, self._noise_tick(key, tick, hold)))

    def _smoothed(self, behaviour: Distribution, key: UInt32[Array, " 2"], tick: Array, hold: Array) -> PyTree:
        """The mean of the draws that the noise of the last ticks would give here, the newest weighing most.

        A discrete choice is this tick's.
        """
        ages = np.arange(self.noise_smoothing, dtype=np.uint32)
        draws = jax.vmap(lambda age: self._sample(behaviour, key, tick - age, hold))(ages)
        weights = (len(ages) - ages) / (ages + 1).sum()

        def mean(each: Array) -> Array:
            is_continuous = jnp.issubdtype(each.dtype, jnp.floating)
            return jnp.average(each, 0, weights).astype(each.dtype) if is_continuous else each[0]

        return jax.tree.map(mean, draws)

    def _noise_tick(self, key: UInt32[Array, " 2"], tick: Array, hold: Array) -> Array:
        """The tick whose random draw an environment uses: its own, or that of the stretch.

        Two steps share a draw only if both take the stretch's, so each does with the root of the correlation. Nothing
        is carried from step to step, and any distribution will do.
        """
        is_held = ((tick * _GOLDEN + key[0]) >> 8) < 2**24 * jnp.sqrt(self.noise_correlation)
        return jnp.where(is_held, tick - tick % hold, tick)

    def _hold(self, key: UInt32[Array, " 2"], tick: Array, time: Array) -> Array:
        """One environment's, `time` steps into its episode."""
        if self.noise_hold is not None:
            return jnp.asarray(self.noise_hold).astype(np.uint32)
        began = tick - time.astype(np.uint32) % _ERA
        # Episodes often begin at even intervals, whose multiples alone may hardly change.
        mixed = (began + key[1]) * _GOLDEN
        return jnp.asarray(_HOLDS)[((mixed ^ mixed >> 16) * _GOLDEN) >> 28]
