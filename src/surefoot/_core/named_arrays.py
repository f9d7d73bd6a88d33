"""A pytree's arrays by their paths, which is how saved files name them."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from surefoot._core.arrays import Tree
from surefoot._core.seeds import is_key
from surefoot.errors import SettingError


def named_arrays(tree: PyTree) -> dict[str, Any]:
    """The arrays of a pytree, by their paths."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree) if eqx.is_array(leaf)}


def host_arrays(tree: PyTree) -> dict[str, np.ndarray]:
    """`named_arrays` as NumPy arrays, which for a random key are its words."""
    return {name: np.asarray(jax.random.key_data(x) if is_key(x) else x) for name, x in named_arrays(tree).items()}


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
    for name in (name for name in own if is_key(own[name])):
        placed[name] = jax.random.wrap_key_data(placed[name], impl=jax.random.key_impl(own[name]))
    return jax.tree.map_with_path(lambda path, leaf: placed[_name(path)] if eqx.is_array(leaf) else leaf, template)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
