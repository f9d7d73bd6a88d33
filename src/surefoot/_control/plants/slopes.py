"""One tick of a plant and its slopes, at many operating points, in double precision."""

import contextlib
import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from surefoot._control.plants.dynamics import Drive, Dynamics
from surefoot._control.plants.summation import Compensated, value_of
from surefoot._core.arrays import concatenate, take_rows
from surefoot._core.effort import Effort, jit
from surefoot._core.jax_settings import compile_cache

# So many points are evaluated at once, so that their number decides nothing that is compiled.
_LANES = 16


class Surroundings(NamedTuple):
    """All that decides a rest point beside the set points, stacked by point.

    Attributes:
        starts: Where each state starts, which is where the search begins.
        parameters: The parameters and the disturbances.
        delay: The dead time of each input, in ticks.
    """

    starts: dict[str, Any]
    parameters: dict[str, Any]
    delay: Any


class Slopes(NamedTuple):
    """A tick under a steady command, stacked by point. States are vectors, and matrices are [point, effect, cause].

    Attributes:
        start: The state at the start of an episode.
        change: How far the state moves in the tick.
        outputs: The outputs as the tick begins.
        a: The slope of the change by the state.
        b_older: Its slope by the command that acts first in the tick.
        b_newer: Its slope by the command that acts for the rest of the tick.
        b_coming: Its slope by the command that arrives as the next tick begins.
        e: Its slope by the disturbances.
        c: The slope of the outputs by the state.
        f: Their slope by the disturbances.
    """

    start: Any
    change: Any
    outputs: Any
    a: Any
    b_older: Any
    b_newer: Any
    b_coming: Any
    e: Any
    c: Any
    f: Any

    @property
    def b(self) -> np.ndarray:
        """This is the slope of the change by a steady command."""
        return self.b_older + self.b_newer + self.b_coming


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Names:
    """The outputs and the disturbances in their order, and the fingerprint that compiled code is kept under."""

    outputs: tuple[str, ...]
    disturbances: tuple[str, ...]
    fingerprint: str


@dataclasses.dataclass(frozen=True)
class Linearizer:
    """It gives a plant's `Slopes` in stacked surroundings. `linearizer` makes one.

    Attributes:
        dynamics: The plant, in double precision.
        names: The names of its signals.
        surroundings: One row for each point.
        form: The shapes of one state.
    """

    dynamics: Dynamics
    names: Names
    surroundings: Surroundings
    form: PyTree

    def __call__(self, states: np.ndarray, commands: np.ndarray) -> Slopes:
        count = len(states)
        points = (self.surroundings, states, commands)
        parts = []
        for first in range(0, count, _LANES):
            some = take_rows(points, np.minimum(first + np.arange(_LANES), count - 1))
            parts.append(_slopes(self.names, self.dynamics, *some))
        return take_rows(concatenate(jax.device_get(parts), 0), np.s_[:count])

    @property
    def size(self) -> int:
        """A state has this many numbers."""
        return sum(leaf.size for leaf in jax.tree.leaves(_values(self.form)))

    def of_points(self, points: np.ndarray) -> "Linearizer":
        return dataclasses.replace(self, surroundings=take_rows(self.surroundings, points))

    def states_of(self, vectors: np.ndarray, dtype: Any) -> PyTree:
        """Give stacked vectors as the plant's own states, with floats of this type."""
        leaves, structure = jax.tree.flatten(self.form, _is_compensated)
        shapes = [value_of(leaf).shape for leaf in leaves]
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
        parts: list[Any] = []
        for leaf, shape, columns in zip(leaves, shapes, np.split(vectors, ends[:-1], 1), strict=True):
            exact: Any = columns.reshape(len(vectors), *shape)
            value = exact.astype(dtype)
            parts.append(Compensated(value, (exact - value).astype(dtype)) if _is_compensated(leaf) else value)
        return jax.tree.unflatten(structure, parts)


def vectors_of(states: PyTree) -> np.ndarray:
    """Give a plant's stacked states as [point, state], with any rounding errors that they keep added in."""
    columns = []
    for leaf in jax.tree.leaves(states, _is_compensated):
        exact = np.sum(leaf, 0, dtype=float) if _is_compensated(leaf) else np.asarray(leaf, float)
        columns.append(exact.reshape(len(exact), -1))
    return np.hstack(columns)


@contextlib.contextmanager
def linearizer(dynamics: Dynamics, names: Names, surroundings: Surroundings) -> Iterator[Linearizer]:
    """Turn on double precision, and give a `Linearizer` to use within it."""
    surroundings = jax.tree.map(lambda x: np.asarray(x, float), surroundings)
    one = take_rows(surroundings, 0)
    with compile_cache(True), dynamics.to_linearize().precise() as precise:
        form = jax.eval_shape(precise.start, one.starts, one.parameters, 0)
        yield Linearizer(precise, names, surroundings, form)


def _is_compensated(node: object) -> bool:
    return isinstance(node, Compensated)


def _values(state: PyTree) -> PyTree:
    return jax.tree.map(value_of, state, is_leaf=_is_compensated)


@partial(jit, effort=Effort.LEAST)
@partial(jax.vmap, in_axes=(None, None, 0, 0, 0))
def _slopes(names: Names, dynamics: Dynamics, surroundings: Surroundings, state: Array, command: Array) -> Slopes:
    # Double precision needs no compensation, and every kind of dynamics also takes a state that has none.
    start, unravel = ravel_pytree(_values(dynamics.start(surroundings.starts, surroundings.parameters, jnp.int32(0))))
    disturbances = [surroundings.parameters[name][None] for name in names.disturbances]
    causes = [state, command, command, command, *disturbances]
    ends = np.cumsum([len(cause) for cause in causes[:4]])

    def effects(vector: Array) -> tuple[Array, Array]:
        state, older, newer, coming, disturbances = jnp.split(vector, ends)
        parameters = surroundings.parameters | dict(zip(names.disturbances, disturbances, strict=True))
        drive = Drive(older, newer, surroundings.delay % 1, coming)
        change = ravel_pytree(dynamics.advance(unravel(state), drive, parameters))[0] - state
        signals = parameters | dynamics.signals(unravel(state), parameters)
        signals |= dynamics.late_readings(unravel(state), parameters)
        values = jnp.concatenate([change, jnp.stack([signals[name] for name in names.outputs])])
        return values, values

    jacobian, values = jax.jacfwd(effects, has_aux=True)(jnp.concatenate(causes))
    size = len(state)
    c, *_, f = jnp.split(jacobian[size:], ends, 1)
    a, b_older, b_newer, b_coming, e = jnp.split(jacobian[:size], ends, 1)
    return Slopes(start, values[:size], values[size:], a, b_older, b_newer, b_coming, e, c, f)
