"""A rollout of a JAX environment, with the gradient of the return that follows each action."""

import dataclasses
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from surefoot._core.arrays import Number, Rows, Scalar, select, take_rows, with_types_of
from surefoot._core.batch import Batch
from surefoot._core.gradients import with_discounted_gradients, with_finite_gradients
from surefoot._learning.envs.jax.jax_envs import JaxEnvs
from surefoot._learning.models.actor import Actor
from surefoot._learning.models.forward import Forward, Inputs
from surefoot._learning.models.model import Model
from surefoot._learning.rollout.scan_collector import Carry, rollout_step

# A termination counts for at most the inverse of this many visits, since the critic's errors grow with it.
_LEAST_CHANCE = 0.1
# A critic is believed up to this many times the discounted sum of the rollout's mean reward.
_PLAUSIBLE_VALUE = 3.0

_Result: TypeAlias = tuple[Carry, Batch]


def differentiated_rollout(
    envs: JaxEnvs, actor: Actor, steps: int, keys: list[Array], start: Carry, gamma: Number
) -> _Result:
    """Do as `scan_rollout` does, and give each action the gradient of its own return, in the critic's units.

    That return ends in the critic's value, where its episode or the rollout ends. The gradient shrinks by γ at each
    step back, so one pass serves all the rows.
    """

    def step(carry: Carry, offset: PyTree) -> _Result:
        offset_actor = dataclasses.replace(actor, offset=with_finite_gradients(offset))
        return rollout_step(envs, offset_actor, keys, with_discounted_gradients(carry, gamma))

    zero_offsets = jax.tree.map(lambda x: jnp.zeros((steps, *x.shape)), actor.model.spec.actions.blank(envs.count))
    carry_types, _ = jax.eval_shape(step, start, take_rows(zero_offsets, 0))
    first = with_types_of(carry_types, start)

    def total(offsets: PyTree) -> tuple[Scalar, _Result]:
        # Making each step again on the way back both compiles and runs sooner than storing all that it worked out.
        end, rollout = jax.lax.scan(jax.checkpoint(step, prevent_cse=False), first, offsets)
        rewards = rollout.reward / actor.model.normalizers.scale()
        values = _next_values(actor.model, rollout)
        final_values = _trust(values, rewards, gamma) * _final_values(values, rollout)
        return (rewards + gamma * final_values).sum(), (end, rollout)

    gradients, (end, rollout) = jax.grad(total, has_aux=True)(zero_offsets)
    return end, rollout.replace(action_gradient=gradients)


def _next_values(model: Model, rollout: Batch) -> Rows:
    """The critic has never seen a terminal observation, so the one before stands in for it."""
    batch = model.as_learnt(rollout)
    batch = batch.replace(next_obs=select(batch.terminated, batch.obs, batch.next_obs))
    return Forward(model, Inputs.of(batch)).following(batch).value()


def _trust(values: Rows, rewards: Rows, gamma: Number) -> Scalar:
    """Return 1, or less for a critic whose values are far more than such rewards could add up to.

    While a policy lets the state diverge, so does its critic, and it stays wrong long after the policy has mended.
    """
    plausible = _PLAUSIBLE_VALUE * jnp.abs(rewards).mean()
    claimed = (1 - gamma) * jnp.abs(values).mean()
    return jax.lax.stop_gradient(jnp.where(claimed > plausible, (plausible / claimed) ** 2, 1))


def _final_values(values: Rows, rollout: Batch) -> Rows:
    """Return what has the slope of the value that follows an episode's or the rollout's last step, and 0 elsewhere.

    No reward shows what it is worth to put a termination off, but the slope of the value just before it does. A
    termination at the time limit cannot be put off.
    """
    is_cut_off = rollout.truncated.at[-1].set(True) & ~rollout.terminated
    ends_early = rollout.terminated & ~rollout.truncated
    return jnp.select([is_cut_off, ends_early], [values, values / _chance_of_ending(values)], 0)


def _chance_of_ending(values: Rows) -> Rows:
    """Estimate it by the share of the usual value that is missing.

    Each visit to a risky state should count its slope. Only a visit that terminates does, so it counts for them all.
    """
    missing = jnp.nan_to_num(1 - values / values.mean(), nan=1)
    return jax.lax.stop_gradient(jnp.clip(missing, _LEAST_CHANCE, 1))
