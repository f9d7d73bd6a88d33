"""This module has small helpers for arrays and pytrees, and names the shapes that recur."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, PyTree

Tree = TypeVar("Tree")
Scalar: TypeAlias = Float[Array, ""]
Rows: TypeAlias = Float[Array, "time env"]
Flags: TypeAlias = Bool[Array, "time env"]
Metrics: TypeAlias = dict[str, Array]
Number: TypeAlias = float | Array
# Given as a float or a `Schedule`; inside an update it has become an array.
Scheduled: TypeAlias = Any


def select(condition: PyTree, chosen: Tree, other: PyTree) -> Tree:
    """Apply `where` over pytrees. The condition's axes are the leading axes of every leaf."""

    def where(first: PyTree, second: PyTree) -> Array:
        # A scalar broadcasts as it is, which spares the trace a reshape for each leaf.
        trailing = (1,) * (jnp.ndim(first) - jnp.ndim(condition)) if jnp.ndim(condition) else ()
        return jnp.where(jnp.reshape(condition, jnp.shape(condition) + trailing), first, second)

    return jax.tree.map(where, chosen, other)


def zero_where(condition: PyTree, tree: Tree) -> Tree:
    return select(condition, jax.tree.map(jnp.zeros_like, tree), tree)


def with_types_of(like: Tree, tree: Tree) -> Tree:
    """A state may start with integers where its steps give floats; compiled loops need one type throughout."""
    return jax.tree.map(lambda x, like: x if x.dtype == like.dtype else x.astype(like.dtype), tree, like)


def is_traced(tree: PyTree) -> bool:
    """Say whether any leaf is being transformed by JAX, and so has no value that Python could read."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def all_finite(tree: PyTree) -> Array:
    """As one vector, the leaves take a few kernels to compile. Apart, they take a few each."""
    vector, _ = ravel_pytree(tree)
    return jnp.isfinite(vector).all()


@jax.jit  # an update takes dozens, and so traces it only once
def masked_mean(values: Array, valid: Array) -> Scalar:
    """Return the mean over valid rows, or 0 when there are none."""
    return jnp.where(valid, values, 0).sum() / jnp.maximum(valid.sum(), 1)


def _merge_rows(tree: Tree) -> Tree:
    """Reshape [time, env, ...] to [row, ...]."""

    def merge(array: Array) -> Array:
        steps, envs, *rest = array.shape
        return array.swapaxes(0, _leading_axis()).reshape(steps * envs, *rest)

    return jax.tree.map(merge, tree)


def _split_rows(merged: Array, shape: tuple[int, ...]) -> Array:
    """Undo `_merge_rows`, given [time, env]."""
    leading = _leading_axis()
    return merged.reshape(shape[leading], shape[1 - leading], *merged.shape[1:]).swapaxes(0, leading)


def _leading_axis() -> int:
    """With environments first each device keeps its own rows. A single device is spared the transpose."""
    return int(jax.local_device_count() > 1)


def map_rows(function: Callable[..., Any], *trees: PyTree) -> PyTree:
    """Apply a function of one row to every row of [time, env, ...] pytrees."""
    rows = jax.tree.leaves(trees)[0].shape[:2]
    results = jax.vmap(lambda *row: function(*row))(*_merge_rows(trees))
    return jax.tree.map(lambda x: _split_rows(x, rows), results)


def windows(tree: Tree, length: int, pad_with_zeros: bool = False) -> Tree:
    """Reshape [time, env, ...] to [length, windows, ...], with each environment's windows side by side.

    The last window of each environment is filled up with copies of its last row, or with zeros.
    """

    def cut(array: PyTree) -> PyTree:
        steps, envs, *rest = array.shape
        windows_per_env = math.ceil(steps / length)
        missing = windows_per_env * length - steps
        if missing:
            padding = [(0, missing)] + [(0, 0)] * (array.ndim - 1)
            array = jnp.pad(array, padding, "constant" if pad_with_zeros else "edge")
        return array.swapaxes(0, 1).reshape(envs * windows_per_env, length, *rest).swapaxes(0, 1)

    return jax.tree.map(cut, tree)


def stack(trees: Sequence[Tree]) -> Tree:
    """Join host pytrees along a new first axis."""
    return jax.tree.map(lambda *leaves: np.array([np.asarray(leaf) for leaf in leaves]), *trees)


def concatenate(trees: Sequence[Tree], axis: int) -> Tree:
    """Join host pytrees along an axis that they have."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis), *trees)


def zero_rows(row: Tree, shape: tuple[int, ...]) -> Tree:
    """Return host zeros with the shapes and types of `row`, behind these leading axes."""
    return jax.tree.map(lambda x: np.zeros((*shape, *x.shape), x.dtype), row)


def total_bytes(tree: PyTree) -> int:
    """Count the bytes in a pytree of arrays, or of their shapes and types."""
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def take_rows(tree: Tree, rows: PyTree) -> Tree:
    return jax.tree.map(lambda x: x[rows], tree)


def with_rows(tree: PyTree, rows: PyTree, values: PyTree) -> Any:
    """Return a copy of a host pytree, with `values` in these rows."""

    def replaced(whole: np.ndarray, new: np.ndarray) -> np.ndarray:
        whole = whole.copy()
        whole[rows] = new
        return whole

    return jax.tree.map(replaced, tree, values)
