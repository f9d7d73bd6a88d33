"""A price on effort would teach a policy to keep still before it had found a sparse reward, so it waits."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from surefoot._core.arrays import masked_mean, zero_where
from surefoot._core.batch import Batch
from surefoot._core.spaces import BoxAction
from surefoot._learning.models.forward import Forward, Inputs
from surefoot._learning.models.model import Model
from surefoot._learning.update.algorithm import Algorithm
from surefoot.optim import conjugate_gradient

# Effort may leave this share of the rewards' variance unexplained. A dense reward under a heavy price leaves more.
_UNEXPLAINED = 1e-4
# With fewer rows for each coefficient, any rewards might fit.
_ROWS_PER_COEFFICIENT = 4
# The actions are nearly independent, so the fit needs few steps however many there are.
_SOLVER_STEPS = 32


def with_patience(algorithm: Algorithm, model: Model, rollout: Batch) -> Batch:
    """Where the rewards only price effort, move them towards their mean by the algorithm's `patience`."""
    patience = algorithm.patience
    coefficients = 2 * model.spec.actions.dimensions
    least_rows = _ROWS_PER_COEFFICIENT * coefficients
    # A replay keeps the rewards for longer than the patience lasts.
    if patience is None or algorithm.replay is not None or not 0 < least_rows <= rollout.valid.size:
        return rollout

    valid = rollout.valid
    # An episode's end gives the effort something to be weighed against.
    is_uneventful = (valid.sum() >= least_rows) & ~(valid & rollout.terminated).any()
    is_overlooked = (patience > 0) & is_uneventful & _is_a_price(rollout.reward, _efforts(model, rollout), valid)
    mean = masked_mean(rollout.reward, valid)
    levelled = mean + (1 - patience) * (rollout.reward - mean)
    return rollout.replace(reward=jnp.where(is_overlooked, levelled, rollout.reward))


def _efforts(model: Model, rollout: Batch) -> Float[Array, "time env effort"]:
    """Return the square and the size of each continuous action, measured from the middle of its range."""
    # Only the distribution's kind is read, so the compiler drops the network.
    distribution = Forward(model, Inputs.of(model.with_memory_in(rollout))).distribution
    pairs = model.spec.actions.pair(distribution.to_action(rollout.action))
    actions = jnp.concatenate([leaf.features(unit) for leaf, unit in pairs if isinstance(leaf, BoxAction)], -1)
    return jnp.concatenate([actions**2, jnp.abs(actions)], -1)


def _is_a_price(reward: Array, efforts: Float[Array, "time env effort"], valid: Array) -> Bool[Array, ""]:
    """Say whether a least-squares fit on the efforts explains the rewards, and more effort earns less."""
    table = zero_where(~valid, jnp.concatenate([efforts, reward[..., None]], -1))
    table = zero_where(~valid, table - table.sum((0, 1)) / jnp.maximum(valid.sum(), 1))
    table = table.reshape(valid.size, -1)
    inputs = table[:, :-1]
    target = table[:, -1]
    covariances = target @ inputs
    gram = inputs.T @ inputs
    slopes = conjugate_gradient(lambda vector: gram @ vector, covariances, _SOLVER_STEPS, tolerance=0).solution
    residual = target - inputs @ slopes
    return (residual @ residual < _UNEXPLAINED * (target @ target)) & (covariances.sum() < 0)
