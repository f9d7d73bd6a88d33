import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from surefoot._core.arrays import Flags, Number, Rows, select, windows, zero_where


class Observation(NamedTuple):
    """What the policy is shown. `mask` is `None` exactly when no part of the action is discrete."""

    obs: PyTree
    mask: PyTree


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    """Raw experience. Every array is [time, env, ...], and each column is consecutive in time.

    Attributes:
        obs: The observations, not normalised, and arranged as their space is. Discrete values count from 0.
        action: The policy's own sample, before it was scaled and clipped for the environment.
        log_prob: log μ: under the policy that acted, exploration included.
        reward: In the environment's own units.
        terminated: Whether the step reached a terminal state.
        truncated: Whether its episode was cut off there.
        next_obs: What the step led to. Where an episode ended it is the final observation, not the reset.
        time: Steps since the episode began. Memory resets where it is 0.
        valid: False for padding, and for the dummy rows of a next-step vector environment.
        mask: Which options were legal. `None` if no action is discrete.
        next_mask: The same at `next_obs`.
        memory: Each recurrent network's state on entering the step.
        info: The entries named by `info_keys`; NaN where the environment left one out.
        weight: Replay weights.
        behaviour: The distribution that acted, where a term asks for it.
        replayed: True in rows that are older than the newest rollout.
        span: The steps that a row stands for, if not one: `reward` is their discounted sum, and `next_obs` the last's.
    """

    obs: PyTree
    action: PyTree
    log_prob: Rows
    reward: Rows
    terminated: Flags
    truncated: Flags
    next_obs: PyTree
    time: Int[Array, "time env"]
    valid: Flags
    mask: Bool[Array, "time env option"] | None = None
    next_mask: Bool[Array, "time env option"] | None = None
    memory: dict[str, PyTree] = dataclasses.field(default_factory=dict)
    info: dict[str, Rows] = dataclasses.field(default_factory=dict)
    weight: Rows | None = None
    behaviour: PyTree = None
    replayed: Flags | None = None
    span: Int[Array, "time env"] | None = None

    def replace(self, **changes: Any) -> Self:
        """A copy in which the fields that are named have new values."""
        return dataclasses.replace(self, **changes)

    def windowed(self, length: int) -> Self:
        """Cut into columns of `length` steps, with invalid rows as padding."""
        return windows(self, length).replace(valid=windows(self.valid, length, pad_with_zeros=True))

    def running_returns(self, gamma: Number, carried: Float[Array, " env"]) -> tuple[Array, Rows]:
        """R = γR + r, restarting with each episode. Gives what to carry into the next rollout, and every R."""

        def advance(before: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            reward, time, valid = row
            now = jnp.where(valid, reward + jnp.where(time > 0, gamma * before, 0), before).astype(before.dtype)
            return now, now

        return jax.lax.scan(advance, carried, (self.reward, self.time, self.valid))

    def cleaned(self) -> Self:
        """With harmless values where none is used: masking a NaN afterwards would not keep it out of gradients."""
        zeroed = zero_where(~self.valid, self)
        masks = (self.mask, self.next_mask)
        mask, next_mask = select(self.valid, masks, jax.tree.map(jnp.ones_like, masks))
        first_valid = jnp.unravel_index(self.valid.argmax(), self.valid.shape)
        behaviour = select(self.valid, self.behaviour, jax.tree.map(lambda x: x[first_valid], self.behaviour))
        next_obs = jax.tree.map(_finite, zeroed.next_obs)
        return zeroed.replace(
            next_obs=select(self.terminated, next_obs, zeroed.next_obs),
            mask=mask,
            next_mask=next_mask,
            behaviour=behaviour,
            info=jax.tree.map(_finite, zeroed.info),
        )


def _finite(values: Array) -> Array:
    return jnp.nan_to_num(values, posinf=0, neginf=0)
