"""The policy's term on a rollout in which each action has the gradient of its return."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from surefoot._core.arrays import Metrics, Rows, Scalar
from surefoot._core.batch import Batch
from surefoot.distributions import Distribution, Product, SquashedGaussian
from surefoot.terms._base import Term
from surefoot.terms._signals import Signals

# An environment's gradients are clipped together, at this many times the median norm.
_OUTLYING_GRADIENT = 3.0
# Beyond this, tanh is within 4% of its bound and soon has no slope to come back by. So a mean is drawn back to here.
_SATURATION = 2.0
# The square of a mean's excess over that has this weight, in gradients of the usual size.
_SATURATION_WEIGHT = 0.3


class _Prepared(NamedTuple):
    gradient: Float[Array, "time env action"]
    """This is the gradient with respect to the mode, in the reward's units."""
    usual_size: Float[Array, "time env action"]
    """Every row has the size of that gradient over the whole batch."""
    pathwise_share: Rows


class BlendedGradient(Term):
    """This moves each action's mode up a blend of two estimates of the gradient of its return.

    One is the pathwise gradient, and the other is the likelihood ratio's, A·noise/σ². Each counts in inverse proportion
    to its square, so the second takes over in the rows where the first explodes.

    A row has the weight of the square of its steps to the critic. A critic is most wrong about the quick parts of the
    state, and an action's effect on those has died down after some steps.
    """

    def prepare(self, s: Signals) -> _Prepared:
        policy = s.old_distribution
        _, pull_back = jax.vjp(policy.to_action, s.batch.action)
        pathwise = _joined(pull_back(s.batch.action_gradient))
        noise = _joined(s.batch.action) - _joined(policy.mode())
        noise_std = _nonzero(jnp.sqrt((noise**2).mean((0, 1))))
        advantage = s.advantage - s.mean(s.advantage)
        likelihood_ratio = advantage[..., None] * noise / noise_std**2

        variance = _nonzero(s.mean((likelihood_ratio**2).sum(-1)))
        share = variance / (variance + (pathwise**2).sum(-1))
        blend = share[..., None] * pathwise + (1 - share[..., None]) * likelihood_ratio
        weight = _steps_to_critic(s.batch) ** 2
        gradient = _clipped(weight[..., None] * blend) * s._live.model.normalizers.scale() / s.mean(weight)
        usual_gain = jnp.sqrt(s.mean(((gradient * noise_std) ** 2).sum(-1)))
        return _Prepared(gradient, jnp.broadcast_to(usual_gain / noise_std, gradient.shape), share)

    def __call__(self, s: Signals, prepared: _Prepared) -> tuple[Scalar, Metrics]:
        shift = _joined(s.distribution.mode()) - _joined(s.old_distribution.mode())
        gain = prepared.gradient * shift
        penalty = _SATURATION_WEIGHT * prepared.usual_size * _saturation(s.distribution) ** 2
        return s.mean((penalty - gain).sum(-1)), {"pathwise_share": s.mean(prepared.pathwise_share)}


def _steps_to_critic(batch: Batch) -> Rows:
    """Count the steps to a truncation or the rollout's end. To heed a termination would weigh rows by their luck."""
    rows = jnp.arange(len(batch.valid))[:, None]
    cuts = jax.lax.cummin(jnp.where(batch.truncated, rows, rows[-1]), reverse=True)
    return cuts - rows + 1.0


def _clipped(gradients: Float[Array, "time env action"]) -> Array:
    norms = jnp.sqrt((gradients**2).sum((0, 2)))
    most = _OUTLYING_GRADIENT * jnp.nanmedian(jnp.where(norms > 0, norms, jnp.nan))
    return gradients * jnp.where(norms > most, most / norms, 1)[:, None]


def _saturation(policy: Distribution) -> Float[Array, "time env action"]:
    """Return how far each squashed action's mean lies in the flat part of tanh. For other actions it is 0."""
    if isinstance(policy, Product):
        return _joined([_saturation(part) for part in policy.parts])
    return isinstance(policy, SquashedGaussian) * jnp.maximum(jnp.abs(policy.mode()) - _SATURATION, 0)


def _joined(actions: PyTree) -> Float[Array, "time env action"]:
    return jnp.concatenate(jax.tree.leaves(actions), -1)


def _nonzero(size: Array) -> Array:
    return jnp.where(size > 0, size, 1)
