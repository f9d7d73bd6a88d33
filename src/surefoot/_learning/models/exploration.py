"""The behaviour policy μ is the policy being trained, with other exploration."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree, UInt32

from surefoot._core.arrays import Number, Scheduled, masked_mean
from surefoot._core.batch import Batch
from surefoot._core.component import Component, checked
from surefoot._core.seeds import key_at
from surefoot._settings.kinds import FRACTION, HOLD, POSITIVE, SMOOTHING, STEPS, Optional
from surefoot.distributions import Distribution, Gaussian

# This is 2³² over the golden ratio. Its multiples spread evenly, and cost less than a random number.
_GOLDEN = np.uint32(0x9E3779B9)
# Where no hold is given, an episode with slow noise has one of these.
_SLOW_HOLDS = (32, 16, 8, 8, 4)
# A longer episode gets another hold after this many steps.
_STEPS_PER_HOLD_DRAW = 1024
# This keeps the bound on the noise finite where no episode has terminated.
_LEAST_UPSET = np.float32(1e-9)
# Living pays whatever the noise does if more than this share of the steps are well paid.
_NEARLY_ALL = 0.98


class Tally(NamedTuple):
    """This counts what a run has seen of its environment so far. The defaults follow it."""

    ended: Any = np.float32(0)
    terminated: Any = np.float32(0)
    pairs: Any = np.float32(0)
    """This counts the pairs of successive steps within an episode."""
    flat: Any = np.float32(0)
    """This counts the pairs whose rewards were equal."""
    well_paid: Any = np.float32(0)
    """This counts the pairs whose first reward was positive, and over half of its rollout's mean."""

    @property
    def terminated_share(self) -> Any:
        return self.terminated / (self.ended + (self.ended == 0))

    @property
    def flat_share(self) -> Any:
        return self.flat / (self.pairs + (self.pairs == 0))

    @property
    def living_pays(self) -> Any:
        return self.well_paid > _NEARLY_ALL * self.pairs

    def including(self, rollout: Batch) -> "Tally":
        ended = rollout.valid & (rollout.terminated | rollout.truncated)
        pairs = (rollout.valid & ~ended)[:-1] & rollout.valid[1:]
        flat = pairs & (rollout.reward[:-1] == rollout.reward[1:])
        half_of_mean = masked_mean(rollout.reward, rollout.valid) / 2
        well_paid = pairs & (rollout.reward[:-1] > jnp.maximum(half_of_mean, 0))
        seen = (ended, ended & rollout.terminated, pairs, flat, well_paid)
        return Tally(*(count + flags.sum() for count, flags in zip(self, seen, strict=True)))


class Exploration(Component):
    """This says how the policy that acts differs from the one that is trained. What is `None` is left as it is.

    Attributes:
        temperature: A temperature that flattens (above 1) or sharpens the distribution.
        epsilon: The fraction of uniform choices among the legal discrete actions.
        scale: A fixed Gaussian standard deviation, where the bounds are ±1.
        noise_correlation: The correlation between the noise of two steps in one stretch of `noise_hold` steps. Slow
            noise moves a sluggish environment further than white noise does. Each step's own noise keeps its
            distribution exactly.
        noise_hold: The length of those stretches, rounded down. With `None`, each episode draws a length
            from 1 to 32, so that nothing need be known of the environment's speed.
        noise_smoothing: The steps over which each step's noise is spread before it reaches a continuous actuator.
            With 1 it is not spread.
        caution: The correlation shrinks by this times the share of all episodes so far that have terminated. Slow
            noise upsets an agent that can fall, and is not needed once a goal is being reached.
        slow_share: Of the episodes that draw a length, the share that get one above 1. The others stay clear of
            whatever slow noise upsets. It moves towards 1 by the share of all steps so far at which the reward did not
            change, since only a wide search finds a sparse reward.
        opening: If given, `noise_hold` lasts for this many steps of each environment, and then the lengths are drawn.
        bearable_std: If given, no Gaussian acts with a standard deviation above this, divided by `caution` times the
            share of all episodes so far that have terminated. Noise that ends episodes is too wide. The bound lifts
            where 98% of the steps earn over half of a positive mean reward, since falling is then no temptation.
    """

    temperature: Scheduled = checked(Optional(POSITIVE), None)
    epsilon: Scheduled = checked(Optional(FRACTION), None)
    scale: Scheduled = checked(Optional(POSITIVE), None)
    noise_correlation: Scheduled = checked(FRACTION, 0.0)
    noise_hold: Scheduled = checked(Optional(HOLD), 8.0)
    noise_smoothing: int = checked(SMOOTHING, 1, static=True)
    caution: Scheduled = checked(FRACTION, 0.0)
    slow_share: Scheduled = checked(FRACTION, 5 / 16)
    opening: Scheduled = checked(Optional(STEPS), None)
    bearable_std: Scheduled = checked(Optional(POSITIVE), None)

    def __call__(self, policy: Distribution) -> Distribution:
        if self.bearable_std is not None:
            policy = _no_wider(policy, self.bearable_std)
        if self.scale is not None:
            policy = policy.with_scale(self.scale)
        if self.temperature is not None:
            policy = policy.tempered(self.temperature)
        return policy if self.epsilon is None else policy.mixed(self.epsilon)

    @property
    def _changes_distribution(self) -> bool:
        return any(value is not None for value in (self.temperature, self.epsilon, self.scale))

    def _in_view_of(self, tally: Tally) -> "Exploration":
        upset = self.caution * tally.terminated_share
        correlation = self.noise_correlation * (1 - upset)
        slow_share = self.slow_share + (1 - self.slow_share) * tally.flat_share
        now = eqx.tree_at(lambda each: (each.noise_correlation, each.slow_share), self, (correlation, slow_share))
        if self.bearable_std is None:
            return now
        harm = upset * ~tally.living_pays
        return eqx.tree_at(lambda each: each.bearable_std, now, self.bearable_std / (harm + _LEAST_UPSET))

    def _sample(self, behaviour: Distribution, key: UInt32[Array, " 2"], tick: Array, hold: Array) -> PyTree:
        """Draw one environment's action at this tick."""
        return behaviour.sample(key_at(key, self._noise_tick(key, tick, hold)))

    def _smoothed(self, behaviour: Distribution, key: UInt32[Array, " 2"], tick: Array, hold: Array) -> PyTree:
        """Average the draws that the noise of the last ticks would give here, with the newest weighing most.

        A discrete choice is this tick's.
        """
        ages = np.arange(self.noise_smoothing, dtype=np.uint32)
        draws = jax.vmap(lambda age: self._sample(behaviour, key, tick - age, hold))(ages)
        weights = (len(ages) - ages) / (ages + 1).sum()

        def mean(leaf: Array) -> Array:
            is_continuous = jnp.issubdtype(leaf.dtype, jnp.floating)
            return jnp.average(leaf, 0, weights).astype(leaf.dtype) if is_continuous else leaf[0]

        return jax.tree.map(mean, draws)

    def _noise_tick(self, key: UInt32[Array, " 2"], tick: Array, hold: Array) -> Array:
        """Return the tick whose random draw an environment uses: its own, or the first of the stretch.

        Two steps share a draw only if both take the stretch's, so each does with the root of the correlation. Nothing
        is carried from step to step, and any distribution will do.
        """
        uniform_24_bits = (tick * _GOLDEN + key[0]) >> 8
        is_held = uniform_24_bits < 2**24 * jnp.sqrt(self.noise_correlation)
        return jnp.where(is_held, tick - tick % hold, tick)

    def _hold(self, key: UInt32[Array, " 2"], tick: Array, time: Array) -> Array:
        """Return the length of one environment's stretches of noise, `time` steps into its episode."""
        if self.noise_hold is None:
            return self._drawn_hold(key, tick, time)
        hold = jnp.asarray(self.noise_hold).astype(np.uint32)
        if self.opening is None:
            return hold
        return jnp.where(tick < self.opening, hold, self._drawn_hold(key, tick, time))

    def _drawn_hold(self, key: UInt32[Array, " 2"], tick: Array, time: Array) -> Array:
        """Choose a hold by hashing the tick at which the episode began, so that it needs no state."""
        began = tick - time.astype(np.uint32) % _STEPS_PER_HOLD_DRAW
        # Episodes often begin at even intervals, whose multiples alone may hardly change.
        hashed = (began + key[1]) * _GOLDEN
        hashed = (hashed ^ (hashed >> 16)) * _GOLDEN
        uniform = (~hashed >> 8) / 2**24
        # The slow holds divide `slow_share` equally, and the rest of the episodes get white noise.
        thresholds = self.slow_share * np.linspace(0, 1, len(_SLOW_HOLDS) + 1, dtype=np.float32)[1:]
        index = (uniform >= thresholds).sum()
        return jnp.array([*_SLOW_HOLDS, 1], np.uint32)[index]


def _no_wider(policy: Distribution, std: Number) -> Distribution:
    """Narrow each Gaussian part whose standard deviation is above `std`."""

    def narrowed(part: Any) -> Any:
        if not isinstance(part, Gaussian):
            return part
        return eqx.tree_at(lambda gaussian: gaussian.log_std, part, jnp.minimum(part.log_std, jnp.log(std)))

    return jax.tree.map(narrowed, policy, is_leaf=lambda part: isinstance(part, Gaussian))
