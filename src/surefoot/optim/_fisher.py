"""Two ways to multiply by the Fisher matrix. Each does its set-up once and returns v ↦ Fv."""

from collections.abc import Callable

import equinox as eqx
import jax
from jaxtyping import PyTree

from surefoot._core.arrays import Scalar


def kl_hessian_product(divergence: Callable[[PyTree, PyTree], Scalar], params: PyTree) -> Callable[[PyTree], PyTree]:
    """The Fisher product as the Hessian of a divergence K: v ↦ ∇(∇K·v) (Pearlmutter 1994).

    Args:
        divergence: `divergence(old, new)`, of two sets of parameters. `old` is held at `params`.
        params: Where the Hessian is taken.

    Returns:
        The function v ↦ Fv, for pytrees like `params`.
    """
    old = jax.lax.stop_gradient(params)
    return jax.linearize(jax.grad(lambda new: divergence(old, new)), params)[1]


def gauss_newton_product(
    outputs: Callable[[PyTree], PyTree], divergence: Callable[[PyTree, PyTree], Scalar], params: PyTree
) -> Callable[[PyTree], PyTree]:
    """The Fisher product as v ↦ JᵀMJv, where J is the Jacobian of the outputs and M is their own Fisher matrix.

    Any distribution with a KL works, and the network is differentiated only once.

    Args:
        outputs: From parameters to any pytree, such as a batch of distributions.
        divergence: `divergence(old_outputs, new_outputs)`. M is its Hessian in the second argument.
        params: Where J and M are taken.

    Returns:
        The function v ↦ Fv, for pytrees like `params`.
    """
    at_params, forward, fixed = jax.linearize(
        lambda params: _split_differentiable(outputs(params)), params, has_aux=True
    )
    backward = jax.linear_transpose(forward, params)
    metric = kl_hessian_product(
        lambda old, new: divergence(eqx.combine(old, fixed), eqx.combine(new, fixed)), at_params
    )
    return lambda vector: backward(metric(forward(vector)))[0]


def _split_differentiable(tree: PyTree) -> tuple[PyTree, PyTree]:
    return eqx.partition(tree, eqx.is_inexact_array)
