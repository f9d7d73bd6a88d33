"""This module passes pytrees to compiled code cheaply, and without compiling again."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxlib import xla_client
from jaxtyping import Array, ArrayLike, PyTree

from surefoot._core.arrays import Tree
from surefoot._core.effort import Effort, compiler_options, filter_jit

_ARRAY_TYPES = (np.ndarray, np.generic, jax.Array)


def bind(
    function: Callable[..., Tree], fixed: PyTree, device: Any = None, effort: Effort | None = None
) -> Callable[..., Tree]:
    """Compile `function(fixed, *arrays)`, flattening `fixed` once instead of on every call.

    In a loop over environment steps this is several times cheaper than `eqx.filter_jit`.
    """
    form, arrays = Form.split(fixed)
    arrays = on_device(arrays) if device is None else jax.device_put(jax.device_get(arrays), device)
    return functools.partial(_compile(function, form, effort), arrays)


@functools.cache
def device_apart() -> Any:
    """Return a CPU device with threads of its own. On one core JAX has just one, so a call would wait for an update."""
    client: Any = xla_client.make_cpu_client(asynchronous=False)
    return client.devices()[0]


@jax.jit
def on_device(arrays: Tree) -> Tree:
    """A compiled call moves many small arrays several times sooner than `jax.device_put`."""
    return arrays


def placed(tree: Tree) -> Tree:
    """Put a pytree's arrays on the device, and leave its other leaves as they are."""
    return jax.tree.map(lambda leaf: jax.device_put(leaf) if eqx.is_array(leaf) else leaf, tree)


@functools.lru_cache(maxsize=64)
def _compile(function: Callable[..., Tree], form: "Form", effort: Effort | None) -> Callable[..., Tree]:
    options = None if effort is None else compiler_options(effort)
    return jax.jit(lambda arrays, *arguments: function(form.filled(arrays), *arguments), compiler_options=options)


def together(
    function: Callable[..., Tree], calls: Sequence[tuple[PyTree, ...]], *shared: ArrayLike, effort: Effort | None = None
) -> list[Tree]:
    """Return the results of many calls, from one call under `vmap`. Each ends in the `shared` arguments.

    Arguments that are not arrays come from the first call.
    """
    forms, arrays = zip(*map(Form.split, calls), strict=True)
    return filter_jit(_vectorized, effort)(function, forms[0], arrays, shared)


def _vectorized(
    function: Callable[..., Tree], form: "Form", arrays: Sequence[list[Array]], shared: Sequence[ArrayLike]
) -> list[Tree]:
    stacked = [jnp.stack(same) for same in zip(*arrays, strict=True)]
    results = eqx.filter_vmap(lambda own: function(*form.filled(own), *shared))(stacked)

    def result_of(call: int) -> Tree:
        return jax.tree.map(lambda leaf: leaf[call] if eqx.is_array(leaf) else leaf, results)

    return [result_of(call) for call in range(len(arrays))]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Form:
    """A form is all of a pytree but its arrays. It can be hashed."""

    structure: jax.tree_util.PyTreeDef
    others: tuple[object, ...]
    """These are the leaves, with `None` in the place of each array."""

    @classmethod
    def split(cls, tree: PyTree) -> tuple["Form", list[Array]]:
        leaves, structure = jax.tree.flatten(tree)
        others = tuple(None if isinstance(leaf, _ARRAY_TYPES) else leaf for leaf in leaves)
        arrays = [leaf for leaf in leaves if isinstance(leaf, _ARRAY_TYPES)]
        return cls(structure, others), cast(list[Array], arrays)

    def filled(self, arrays: Sequence[ArrayLike]) -> PyTree:
        """Undo `split`."""
        remaining = iter(arrays)
        leaves = [next(remaining) if other is None else other for other in self.others]
        return jax.tree.unflatten(self.structure, leaves)
