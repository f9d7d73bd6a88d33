"""Schedules inside compiled code. Their numbers are arrays there, so that new ones never compile again."""

from collections.abc import Iterable
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from surefoot import schedules
from surefoot._core.arrays import Number, Tree
from surefoot.errors import SettingError
from surefoot.schedules import Schedule


def _rebuilt(kind: type[Schedule], names: tuple[str, ...], values: Iterable[PyTree]) -> Schedule:
    schedule = object.__new__(kind)  # its checks cannot be made on traced numbers
    vars(schedule).update(zip(names, values, strict=True))
    return schedule


for _kind in schedules._KINDS.values():
    jax.tree_util.register_pytree_node(_kind, lambda s: (vars(s).values(), tuple(vars(s))), partial(_rebuilt, _kind))


class _ReadOnHost(Schedule):
    """A user's schedule, whose `at` may be any Python."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        if (platforms := jax.config.values["jax_platforms"]) and "cpu" not in platforms.split(","):
            raise SettingError(f"A Schedule of your own is read on the CPU. Set JAX_PLATFORMS={platforms},cpu.")

    def at(self, progress: float) -> float:
        def read(progress: np.ndarray) -> np.ndarray:
            return np.asarray(self._schedule(float(progress)), progress.dtype)

        return jax.pure_callback(read, jax.eval_shape(lambda: progress), progress, vmap_method="sequential")


def traceable(tree: Tree) -> Tree:
    """With floats as arrays, and schedules ready for `at_progress` to read at a traced progress."""
    return jax.tree.map(lambda leaf: _ReadOnHost(leaf) if isinstance(leaf, Schedule) else _as_array(leaf), tree)


def for_dimensions(tree: Tree, dimensions: int) -> Tree:
    """With each `ByDimensions` replaced by its case."""
    return jax.tree.map(
        lambda leaf: leaf.of(dimensions) if isinstance(leaf, schedules.ByDimensions) else leaf,
        tree,
        is_leaf=lambda node: isinstance(node, Schedule),
    )


def is_read_on_host(tree: PyTree) -> bool:
    return any(isinstance(leaf, _ReadOnHost) for leaf in jax.tree.leaves(tree))


def at_progress(tree: Tree, progress: Number) -> Tree:
    """With schedules read, and floats as arrays."""

    def resolve(leaf: object) -> object:
        if not isinstance(leaf, Schedule):
            return _as_array(leaf)
        if not isinstance(progress, jax.Array):
            return _as_array(leaf(progress))
        return jnp.asarray(leaf.at(cast(float, jnp.clip(progress, 0, 1))), progress.dtype)

    return jax.tree.map(resolve, tree, is_leaf=lambda node: isinstance(node, Schedule))


def _as_array(leaf: object) -> object:
    return np.array(leaf, jax.dtypes.canonicalize_dtype(float)) if isinstance(leaf, float) else leaf
