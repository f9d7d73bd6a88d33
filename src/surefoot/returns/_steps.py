from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from surefoot._core.arrays import Number

Series: TypeAlias = Float[Array, "time ..."]


class Steps(eqx.Module):
    """Rewards, and where episodes end. Every estimator takes its boundaries from here.

    A terminated step bootstraps from 0, also when it is truncated too. A truncated step, the last step
    and a step before padding bootstrap from their own `next_value`. No trace crosses any of them.

    Args:
        reward: Of each step, with time on the first axis.
        terminated: Whether the step reached a terminal state.
        truncated: Whether its episode was cut off there, as by a time limit.
        gamma: The discount γ.
        valid: False in rows that are only padding.
    """

    reward: Series
    terminated: Bool[Array, "time ..."]
    valid: Bool[Array, "time ..."]
    continues: Bool[Array, "time ..."]
    """Whether the next row is the next step of the same episode."""
    gamma: Number

    def __init__(
        self,
        reward: ArrayLike,
        terminated: ArrayLike = False,
        truncated: ArrayLike = False,
        *,
        gamma: Number,
        valid: ArrayLike = True,
    ) -> None:
        reward = jnp.asarray(reward) * 1.0
        self.terminated, truncated, self.valid = (
            jnp.broadcast_to(jnp.asarray(flags, bool), reward.shape) for flags in (terminated, truncated, valid)
        )
        self.reward = jnp.where(self.valid, reward, 0)
        self.continues = self.valid & _shift(self.valid) & ~self.terminated & ~truncated
        self.gamma = gamma

    def clean(self, values: ArrayLike) -> Series:
        """`values` on valid rows and 0 elsewhere."""
        return jnp.where(self.valid, jnp.asarray(values), 0.0)

    def frozen(self, values: ArrayLike) -> Series:
        """`clean`, with no gradient."""
        return jax.lax.stop_gradient(self.clean(values))

    def one_step(self, next_value: ArrayLike) -> Series:
        """r + γV′."""
        return self.reward + self.gamma * jnp.where(self.terminated, 0, self.frozen(next_value))

    def following(self, values: Series) -> Series:
        """x′ within an episode, and 0 where a trace is cut."""
        return jnp.where(self.continues, _shift(values), 0)

    def accumulate(self, gain: Series, trace: ArrayLike) -> Series:
        """Solve x = gain + γ·trace·x′ backwards in time."""
        decay = jnp.where(self.continues, self.gamma * trace, 0)
        gain = self.clean(gain).astype(jnp.result_type(gain, decay))

        def back(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            now = row[0] + jnp.where(row[1] == 0, 0, row[1] * later)
            return now, now

        return jax.lax.stop_gradient(jax.lax.scan(back, jnp.zeros_like(gain[0]), (gain, decay), reverse=True)[1])


def truncated_ratio(log_ratio: ArrayLike, clip: Number = 1.0) -> Array:
    """The truncated importance weight ρ = min(π/μ, clip).

    Args:
        log_ratio: log π − log μ at the action taken. With 0 there is no correction.
        clip: The largest weight. It may be infinite.

    Returns:
        ρ, with no gradient.
    """
    return jnp.minimum(jnp.exp(jax.lax.stop_gradient(jnp.asarray(log_ratio) * 1.0)), clip)


def _shift(values: Array) -> Array:
    return jnp.concatenate([values[1:], jnp.zeros_like(values[:1])])
