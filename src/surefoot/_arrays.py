"""Small helpers for arrays and pytrees, and the shapes that recur."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from surefoot.errors import SettingError
from surefoot.schedules import Schedule

Tree = TypeVar("Tree")
Scalar: TypeAlias = Float[Array, ""]
Rows: TypeAlias = Float[Array, "time env"]
Flags: TypeAlias = Bool[Array, "time env"]
Metrics: TypeAlias = dict[str, Array]
Number: TypeAlias = float | Array
# Given as a float or a `Schedule`; inside an update it has become an array.
Scheduled: TypeAlias = Any
_ARRAY_TYPES = (np.ndarray, np.generic, jax.Array)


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
    """[time, env, ...] to [row, ...]."""
    return jax.tree.map(lambda x: x.swapaxes(0, _leading_axis()).reshape(x.shape[0] * x.shape[1], *x.shape[2:]), tree)


def split_rows(merged: Array, shape: tuple[int, ...]) -> Array:
    """Undo `merge_rows`, given [time, env]."""
    leading = _leading_axis()
    return merged.reshape(shape[leading], shape[1 - leading], *merged.shape[1:]).swapaxes(0, leading)


def _leading_axis() -> int:
    """With environments first each device keeps its own rows. A single device is spared the transpose."""
    return int(jax.local_device_count() > 1)


def map_rows(function: Callable[..., Any], *trees: Any) -> Any:
    """Apply a function of one row to every row of [time, env, ...] pytrees."""
    rows = jax.tree.leaves(trees)[0].shape[:2]
    results = jax.vmap(lambda *row: function(*row))(*merge_rows(trees))
    return jax.tree.map(lambda x: split_rows(x, rows), results)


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


def take_rows(tree: Tree, rows: Any) -> Tree:
    return jax.tree.map(lambda x: x[rows], tree)


def named_arrays(tree: Any) -> dict[str, Any]:
    """The arrays of a pytree, by their paths."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree) if eqx.is_array(leaf)}


def with_named_arrays(tree: Tree, arrays: Mapping[str, Any]) -> Tree:
    """`tree`, with each array that `arrays` names replaced."""
    return jax.tree.map_with_path(
        lambda path, leaf: arrays.get(_name(path), leaf) if eqx.is_array(leaf) else leaf, tree
    )


def host_arrays(tree: Any) -> dict[str, np.ndarray]:
    """`named_arrays` as NumPy arrays, which for a random key are its words."""
    return {name: np.asarray(jax.random.key_data(x) if _is_key(x) else x) for name, x in named_arrays(tree).items()}


def restore(template: Tree, arrays: Mapping[str, Any], title: str) -> Tree:
    """`template` with `host_arrays` in place of its own, which must have the same names and shapes."""
    own = named_arrays(template)
    wanted = {name: array.shape for name, array in host_arrays(template).items()}
    saved = {name: array.shape for name, array in arrays.items()}
    for name in sorted(wanted.keys() | saved.keys()):
        there, here = saved.get(name, "absent"), wanted.get(name, "absent")
        if there != here:
            raise SettingError(f"{title} does not fit: {name} is {there} there and {here} here.")
    placed = jax.device_put(dict(arrays))
    for name in (name for name in own if _is_key(own[name])):
        placed[name] = jax.random.wrap_key_data(placed[name], impl=jax.random.key_impl(own[name]))
    return with_named_arrays(template, placed)


def _is_key(array: Any) -> bool:
    return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def at_progress(tree: Tree, progress: float) -> Tree:
    """Turn schedules and floats into arrays, so that a new value never recompiles."""
    dtype = jax.dtypes.canonicalize_dtype(float)

    def resolve(leaf: Any) -> Any:
        value = leaf(progress) if isinstance(leaf, Schedule) else leaf
        return np.array(value, dtype) if isinstance(value, float) else value

    return jax.tree.map(resolve, tree)


def bind(function: Callable[..., Any], fixed: Any) -> Callable[..., Any]:
    """Compile `function(fixed, *arrays)`, flattening `fixed` once instead of on every call.

    In a loop over environment steps this is several times cheaper than `eqx.filter_jit`.
    """
    form, arrays = Form.split(fixed)
    return functools.partial(_compile(function, form), jax.device_put(arrays))


@functools.lru_cache(maxsize=64)
def _compile(function: Callable[..., Any], form: "Form") -> Callable[..., Any]:
    return jax.jit(lambda arrays, *arguments: function(form.filled(arrays), *arguments))


def quick_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """`eqx.filter_jit` for positional arguments, with less work in Python on each call."""

    @functools.partial(jax.jit, static_argnums=0)
    def compiled(form: Form, arrays: list[Any]) -> tuple[list[Any], Form]:
        form, arrays = Form.split(function(*form.filled(arrays)))
        return arrays, form

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        arrays, form = compiled(*Form.split(arguments))
        return form.filled(arrays)

    return call


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Form:
    """All of a pytree but its arrays. It can be hashed."""

    structure: Any
    others: tuple[Any, ...]

    @classmethod
    def split(cls, tree: Any) -> tuple["Form", list[Any]]:
        leaves, structure = jax.tree.flatten(tree)
        others = tuple(None if isinstance(leaf, _ARRAY_TYPES) else leaf for leaf in leaves)
        return cls(structure, others), [leaf for leaf, other in zip(leaves, others, strict=True) if other is None]

    def filled(self, arrays: Sequence[Any]) -> Any:
        remaining = iter(arrays)
        return jax.tree.unflatten(self.structure, [next(remaining) if x is None else x for x in self.others])
