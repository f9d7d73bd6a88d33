"""This module takes TRPO's step: a natural gradient, scaled to the trust region and checked by a line search."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from surefoot._core.arrays import Number, Scalar, all_finite
from surefoot.optim._conjugate_gradient import conjugate_gradient
from surefoot.optim._fisher import kl_hessian_product
from surefoot.optim._line_search import LineSearch, Rejection, first_failure, line_search

DEFAULT_SEARCH = LineSearch()
FULL_STEP = LineSearch(tests=(), trials=1)  # which takes the whole step if it is finite


class TrustRegionStep(NamedTuple):
    """`trust_region_step` returns this. After a rejection, `params` are exactly those given.

    Attributes:
        params: These are the parameters after the step.
        full_step: This is the step s, before the search shortened it.
        accepted: This is true if a step was taken.
        rejection: This `Rejection` says why no step was taken.
        loss_before: This is the loss at the start.
        loss: This is the loss after the step.
        kl: This is the measured divergence of the step taken.
        expected_gain: The gradient predicts this fall in the loss for the full step.
        gradient_norm: This is the norm of the loss's gradient.
        direction_norm: This is the norm of the solver's answer.
        step_norm: This is the norm of the step taken.
        step_fraction: This fraction of the full step was taken.
        cg_residual: This is the norm of the solver's residual.
        cg_iterations: The solver took so many steps.
    """

    params: PyTree
    full_step: PyTree
    accepted: Array
    rejection: Array
    loss_before: Scalar
    loss: Scalar
    kl: Scalar
    expected_gain: Scalar
    gradient_norm: Scalar
    direction_norm: Scalar
    step_norm: Scalar
    step_fraction: Scalar
    cg_residual: Scalar
    cg_iterations: Array


def trust_region_step(
    loss: Callable[[PyTree], Scalar],
    divergence: Callable[[PyTree, PyTree], Scalar],
    params: PyTree,
    *,
    max_kl: Number = 0.01,
    cg_steps: int = 10,
    damping: Number = 0.1,
    fisher_product: Callable[[PyTree], PyTree] | None = None,
    search: LineSearch | None = DEFAULT_SEARCH,
) -> TrustRegionStep:
    """Lower a loss by one natural-gradient step inside a trust region, as TRPO does (Schulman et al. 2015).

    With g the loss's gradient and H the damped Fisher matrix, it solves Hx = −g and scales x to the step s =
    √(2·`max_kl` / xᵀHx)·x. A line search then shortens s until the measured divergence is within the limit.

    Args:
        loss: A scalar function of the parameters.
        divergence: `divergence(old, new)`, a function of two sets of parameters.
        params: Any pytree of arrays.
        max_kl: The size of the trust region.
        cg_steps: The most conjugate-gradient steps.
        damping: The number that is added to the diagonal of the Fisher matrix.
        fisher_product: v ↦ Fv. By default it is the Hessian of the divergence.
        search: How to backtrack. With `None`, the full step is taken if it is finite, and the limit holds only in the
            quadratic model.

    Returns:
        The new parameters, and what became of the step.

    Example:
        ```python
        import jax.numpy as jnp
        from surefoot import optim

        step = optim.trust_region_step(
            lambda x: ((x - 3) ** 2).sum(), lambda old, new: ((new - old) ** 2).sum() / 2, jnp.zeros(2), max_kl=0.01
        )
        assert step.accepted and step.kl <= 0.01
        ```
    """
    params = jax.tree.map(jnp.asarray, params)
    fisher = fisher_product or kl_hessian_product(divergence, params)
    loss_before, gradients = jax.value_and_grad(loss)(params)
    gradient, unravel = ravel_pytree(gradients)

    def damped_fisher_product(vector: Array) -> Array:
        product, _ = ravel_pytree(fisher(unravel(vector)))
        return product + damping * vector

    solved = conjugate_gradient(damped_fisher_product, -gradient, cg_steps)
    gradient_norm = jnp.linalg.norm(gradient)
    scale = jnp.sqrt(2 * max_kl / solved.curvature)
    # Each reason stands beside the check that must hold for it not to apply.
    obstacle = first_failure(
        {
            Rejection.NOT_FINITE: all_finite((loss_before, gradient_norm)),
            Rejection.ZERO_GRADIENT: (solved.iterations > 0) | ~solved.positive,
            Rejection.CURVATURE_NOT_POSITIVE: solved.curvature > 0,
        }
    )
    blocked = obstacle != Rejection.NONE.value
    step = jnp.where(blocked, 0, scale * solved.solution).astype(gradient.dtype)
    full_step = unravel(step)
    expected_gain = -jnp.vdot(gradient, step, precision="highest")

    def evaluate(trial: PyTree) -> tuple[Scalar, Scalar]:
        # With no direction to follow, every trial must fail, whatever the acceptance tests are.
        return jnp.where(blocked, jnp.nan, loss(trial)), divergence(params, trial)

    found = line_search(
        evaluate,
        params,
        full_step,
        max_kl=max_kl,
        loss=loss_before,
        expected_gain=expected_gain,
        quadratic_kl=scale**2 * solved.curvature / 2,
        search=FULL_STEP if search is None else search,
    )
    return TrustRegionStep(
        params=found.params,
        full_step=full_step,
        accepted=found.accepted,
        rejection=jnp.where(blocked, obstacle, found.rejection),
        loss_before=loss_before,
        loss=found.loss,
        kl=found.kl,
        expected_gain=expected_gain,
        gradient_norm=gradient_norm,
        direction_norm=jnp.linalg.norm(solved.solution),
        step_norm=found.fraction * jnp.linalg.norm(step),
        step_fraction=found.fraction,
        cg_residual=solved.residual,
        cg_iterations=solved.iterations,
    )
