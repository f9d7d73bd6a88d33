"""Small helpers for arrays and pytrees, and the shapes that recur."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from surefoot.schedules import Schedule

Tree = TypeVar("Tree")
Scalar: TypeAlias = Float[Array, ""]
Rows: TypeAlias = Float[Array, "time env"]
Flags: TypeAlias = Bool[Array, "time env"]
Metrics: TypeAlias = dict[str, Array]
Number: TypeAlias = float | Array
# Given as a float or a `Schedule`; inside an update it has become an array.
Scheduled: TypeAlias = Any


def select(condition: Any, chosen: Tree, other: Any) -> Tree:
    """`where` over pytrees. The condition's axes are the leading axes of every leaf."""

    def where(first: Any, second: Any) -> Array:
        trailing = (1,) * (jnp.ndim(first) - jnp.ndim(condition))
        return jnp.where(jnp.reshape(condition, jnp.shape(condition) + trailing), first, second)

    return jax.tree.map(where, chosen, other)


def zero_where(condition: Any, tree: Tree) -> Tree:
    return select(condition, jax.tree.map(jnp.zeros_like, tree), tree)


def all_finite(tree: Any) -> Array:
    finite = (jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))
    return functools.reduce(jnp.logical_and, finite, jnp.array(True))


def masked_mean(values: Array, valid: Array) -> Scalar:
    """The mean over valid rows; 0 when there are none."""
    return jnp.where(valid, values, 0).sum() / jnp.maximum(valid.sum(), 1)


def merge_rows(tree: Tree) -> Tree:
    """[time, env, ...] to [time × env, ...]."""
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), tree)


def map_rows(function: Callable[..., Any], *trees: Any) -> Any:
    """Apply a function of one row to every row of [time, env, ...] pytrees."""
    rows = jax.tree.leaves(trees)[0].shape[:2]
    results = jax.vmap(lambda *row: function(*row))(*merge_rows(trees))
    return jax.tree.map(lambda x: x.reshape(*rows, *x.shape[1:]), results)


def windows(tree: Tree, length: int, pad_with_zeros: bool = False) -> Tree:
    """[time, env, ...] to [length, windows, ...], each environment's windows side by side.

    The last window of each environment is filled up with copies of its last row, or with zeros.
    """

    def cut(x: Any) -> Any:
        count = -(-x.shape[0] // length)
        padding = [(0, count * length - x.shape[0])] + [(0, 0)] * (x.ndim - 1)
        x = (np if isinstance(x, np.ndarray) else jnp).pad(x, padding, "constant" if pad_with_zeros else "edge")
        return x.swapaxes(0, 1).reshape(x.shape[1] * count, length, *x.shape[2:]).swapaxes(0, 1)

    return jax.tree.map(cut, tree)


def stack(trees: Sequence[Tree]) -> Tree:
    """Host pytrees joined along a new first axis."""
    return jax.tree.map(lambda *leaves: np.array([np.asarray(leaf) for leaf in leaves]), *trees)


def concatenate(trees: Sequence[Tree], axis: int) -> Tree:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis), *trees)


def named_arrays(tree: Any) -> dict[str, Any]:
    """The arrays of a pytree, by their paths."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree) if eqx.is_array(leaf)}


def with_named_arrays(tree: Tree, arrays: Mapping[str, Any]) -> Tree:
    """`tree`, with each array that `arrays` names replaced."""
    return jax.tree.map_with_path(
        lambda path, leaf: arrays.get(_name(path), leaf) if eqx.is_array(leaf) else leaf, tree
    )


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def at_progress(tree: Tree, progress: float) -> Tree:
    """Turn schedules and floats into arrays, so that a new value never recompiles."""
    dtype = jax.dtypes.canonicalize_dtype(float)

    def resolve(leaf: Any) -> Any:
        value = leaf(progress) if isinstance(leaf, Schedule) else leaf
        return dtype.type(value) if isinstance(value, float) else value

    return jax.tree.map(resolve, tree)


def bind(function: Callable[..., Any], fixed: Any) -> Callable[..., Any]:
    """Compile `function(fixed, *arrays)`, flattening `fixed` once instead of on every call.

    In a loop over environment steps this is several times cheaper than `eqx.filter_jit`.
    """
    leaves, structure = jax.tree.flatten(fixed)
    arrays = [jnp.asarray(leaf) if eqx.is_array(leaf) else None for leaf in leaves]
    others = tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves)
    return functools.partial(_compile(function, structure, others), arrays)


@functools.lru_cache(maxsize=64)
def _compile(function: Callable[..., Any], structure: Any, others: tuple[Any, ...]) -> Callable[..., Any]:
    def call(arrays: list[Any], *arguments: Any) -> Any:
        leaves = [other if array is None else array for array, other in zip(arrays, others, strict=True)]
        return function(jax.tree.unflatten(structure, leaves), *arguments)

    return jax.jit(call)
