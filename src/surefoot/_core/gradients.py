"""Keeping one bad slope out of a whole gradient."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from surefoot._core.arrays import Number, Tree

# A slope that explodes stays at this size. If it overflowed, it would pass as 0, and look sound.
_LARGEST_SLOPE = 1e15


def with_finite_gradients(tree: Tree) -> Tree:
    """Give the same values, through which a gradient that is NaN or infinite passes as 0.

    A square root at 0, at one step, must not spoil the gradient of all the steps before it.
    """
    return jax.tree.map(lambda x: _finite_gradient(x) if eqx.is_inexact_array(x) else x, tree)


@jax.custom_vjp
def _finite_gradient(x: Array) -> Array:
    return x


_finite_gradient.defvjp(lambda x: (x, None), lambda _, slope: (jnp.where(jnp.isfinite(slope), slope, 0),))


@jax.custom_jvp
def with_slope_of(value: Array, other: Array) -> Array:
    """Give a value exactly, with the slope of another. That is how a gradient passes straight through a step."""
    return value


@with_slope_of.defjvp
def _slope_of_the_other(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return with_slope_of(*primals), tangents[1]


def with_discounted_gradients(tree: Tree, discount: Number) -> Tree:
    """Do as `with_finite_gradients` does, and also multiply the gradient by a discount."""
    return jax.tree.map(lambda x: _discounted_gradient(x, discount) if eqx.is_inexact_array(x) else x, tree)


@jax.custom_vjp
def _discounted_gradient(x: Array, discount: Number) -> Array:
    return x


def _discount_slope(discount: Number, slope: Array) -> tuple[Array, None]:
    bounded = jnp.clip(slope, -_LARGEST_SLOPE, _LARGEST_SLOPE)
    return jnp.where(jnp.isfinite(slope), discount * bounded, 0).astype(slope.dtype), None


_discounted_gradient.defvjp(lambda x, discount: (x, discount), _discount_slope)


def without_gradient(tree: Tree) -> Tree:
    """Stop the gradient of each array. The tree may have other leaves."""
    return jax.tree.map(lambda leaf: jax.lax.stop_gradient(leaf) if isinstance(leaf, jax.Array) else leaf, tree)
