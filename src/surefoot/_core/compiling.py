"""Passing pytrees to compiled code: cheaply, and without compiling again."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from surefoot._core.arrays import Tree
from surefoot.schedules import Schedule

_ARRAY_TYPES = (np.ndarray, np.generic, jax.Array)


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
    return functools.partial(_compile(function, form), on_device(arrays))


@jax.jit
def on_device(arrays: Tree) -> Tree:
    """A compiled call moves many small arrays several times sooner than `jax.device_put`."""
    return arrays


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
