"""Collectors give experience as a `Batch`, and updates learn from it."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from surefoot._core.arrays import Flags, Number, Rows, select, windows, zero_where


class Observation(NamedTuple):
    """The policy is shown this. `mask` is `None` exactly when no part of the action is discrete."""

    obs: PyTree
    mask: PyTree


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    """A batch holds raw experience. Every array is [time, env, ...], and each column is consecutive in time.

    Attributes:
        obs: The observations are not normalised, and are arranged as their space is. Discrete values count from 0.
        action: This is the policy's own sample, before it was scaled and clipped for the environment.
        log_prob: This is log μ, under the policy that acted, exploration included.
        reward: The rewards are in the environment's own units.
        terminated: This is true where the step reached a terminal state.
        truncated: This is true where the episode was cut off.
        next_obs: The step led to this. Where an episode ended it is the final observation, not the reset.
        time: This counts the steps since the episode began. Memory resets where it is 0.
        valid: This is false for padding, and for the dummy rows of a next-step vector environment.
        mask: This says which options were legal. It is `None` if no action is discrete.
        next_mask: This says the same at `next_obs`.
        memory: Each recurrent network had this state on entering the step.
        info: These are the entries named by `info_keys`, with NaN where the environment left one out.
        weight: Replay gives each row this weight.
        behaviour: This is the distribution that acted, where a term asks for it.
        replayed: This is true in rows that are older than the newest rollout.
        span: A row stands for so many steps, if not for one. Then `reward` is their discounted sum, and `next_obs`
            is what the last of them led to.
        action_gradient: Under `trpo-diff`, this is the gradient of the return that follows each action, with respect to
            that action. It is in the critic's units, for actions whose bounds are ±1.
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
    action_gradient: PyTree = None

    def replace(self, **changes: Any) -> Self:
        """Return a copy in which the fields that are named have new values."""
        return dataclasses.replace(self, **changes)

    def windowed(self, length: int) -> Self:
        """Cut the batch into columns of `length` steps, with invalid rows as padding."""
        return windows(self, length).replace(valid=windows(self.valid, length, pad_with_zeros=True))

    def running_returns(self, gamma: Number, carried: Float[Array, " env"]) -> tuple[Array, Rows]:
        """Sum R = γR + r, restarting with each episode. Return what to carry into the next rollout, and every R."""

        def advance(before: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            reward, time, valid = row
            summed = reward + jnp.where(time > 0, gamma * before, 0)
            now = jnp.where(valid, summed, before).astype(before.dtype)
            return now, now

        return jax.lax.scan(advance, carried, (self.reward, self.time, self.valid))

    def cleaned(self) -> Self:
        """Put harmless values where none is used, since masking a NaN afterwards would not keep it out of gradients."""
        zeroed = zero_where(~self.valid, self)
        masks = (self.mask, self.next_mask)
        mask, next_mask = select(self.valid, masks, jax.tree.map(jnp.ones_like, masks))
        first_valid = jnp.unravel_index(self.valid.argmax(), self.valid.shape)
        valid_behaviour = jax.tree.map(lambda x: x[first_valid], self.behaviour)
        behaviour = select(self.valid, self.behaviour, valid_behaviour)
        finite_next_obs = jax.tree.map(_finite, zeroed.next_obs)
        return zeroed.replace(
            next_obs=select(self.terminated, finite_next_obs, zeroed.next_obs),
            mask=mask,
            next_mask=next_mask,
            behaviour=behaviour,
            info=jax.tree.map(_finite, zeroed.info),
        )


def _finite(values: Array) -> Array:
    return jnp.nan_to_num(values, posinf=0, neginf=0)
