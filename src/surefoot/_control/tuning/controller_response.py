"""The frequency response of any controller at the plant's rest points, which is differentiable in its numbers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from surefoot._control.controllers.law import Law
from surefoot._control.namespace import namespace_of
from surefoot._control.tuning.operating_points import OperatingPoints
from surefoot._core.arrays import with_types_of


class ControllerResponse(NamedTuple):
    """A controller hears the readings, and also the command that was applied, as an observer does.

    Attributes:
        to_readings: The command's response to each reading, as [input, output, ..., point, frequency].
        to_applied: Its response to each applied command, as [input, input, ..., point, frequency], if it has one.
        unstable_poles: How many of its own poles lie outside the contour.
        gap: How far its first command is from the one that holds each point, as [input, ..., point].
    """

    to_readings: Any
    to_applied: Any
    unstable_poles: Any
    gap: Any


class Slopes(NamedTuple):
    """The next state is a·x + b·v and what is watched is c·x + d·v, where v has the readings and the applied command.

    Of several points, all but `a` are stacked. That is the same at each point in all of the library's controllers.
    """

    a: Any
    b: Any
    c: Any
    d: Any
    watched: Any
    """This is its value at rest."""
    gap: Any


def controller_response(law: Law, outputs: Sequence[str], rest: Any, points: OperatingPoints) -> ControllerResponse:
    slopes = jax.vmap(partial(slopes_at_rest, law, outputs, rest))(points.readings, points.command)
    slopes = slopes._replace(a=slopes.a[0])
    return split(transfer(slopes, points), unstable_poles(slopes.a, points), slopes.gap)


def split(whole: Any, unstable_poles: Any, gap: Any) -> ControllerResponse:
    """Part a response to the readings and the applied command into those two."""
    inputs = len(whole)
    return ControllerResponse(whole[:, :-inputs], whole[:, -inputs:], unstable_poles, gap.T)


def slopes_at_rest(
    law: Law,
    outputs: Sequence[str],
    rest: Any,
    readings: dict[str, Array],
    command: Array,
    also_watched: Callable[[PyTree], Array] | None = None,
) -> Slopes:
    """Differentiate one tick. The command is watched, and after it whatever `also_watched` takes from the report."""
    floats, others = eqx.partition(_state_at_rest(law, readings, command), eqx.is_inexact_array)
    vector, unravel = ravel_pytree(floats)
    size = len(vector)

    def tick(state_and_heard: Array) -> Array:
        vector, measured, applied = jnp.split(state_and_heard, [size, size + len(outputs)])
        shown = readings | dict(zip(outputs, measured, strict=True))
        proposed, pending = law.propose(eqx.combine(unravel(vector), others), shown)
        after = law.track(pending, applied, jnp.zeros_like(applied))
        watched = [proposed] if also_watched is None else [proposed, also_watched(law.report(pending))]
        return jnp.concatenate([ravel_pytree(eqx.filter(after, eqx.is_inexact_array))[0], *watched])

    point = jnp.concatenate([vector, jnp.stack([readings[name] for name in outputs]), command])
    along = partial(jax.jvp, tick, (point,))
    values, slopes = jax.vmap(along, out_axes=(None, 1))((jnp.eye(len(point)),))
    first_command, _ = law.propose(jax.tree.map(jnp.asarray, law.start(rest)), readings)
    return Slopes(
        a=slopes[:size, :size],
        b=slopes[:size, size:],
        c=slopes[size:, :size],
        d=slopes[size:, size:],
        watched=values[size:],
        gap=command - first_command,
    )


def _state_at_rest(law: Law, readings: dict[str, Array], command: Array) -> PyTree:
    """Give the state of a law that has taken over this command, and has seen these readings."""
    state = jax.tree.map(jnp.asarray, law.init(command))
    _, pending = law.propose(state, readings)
    after = jax.tree.map(jnp.asarray, law.track(pending, command, jnp.zeros_like(command)))
    return with_types_of(state, after)


def transfer(slopes: Slopes, points: OperatingPoints) -> Any:
    """Give c(zI − a)⁻¹b + d, as [watched, heard, point, frequency]."""
    xp = namespace_of(slopes.a)
    count, states, heard = slopes.b.shape
    drives = slopes.b.transpose(1, 2, 0).reshape(states, heard * count)
    solved = _state_response(slopes.a - xp.eye(states, dtype=slopes.a.dtype), drives, points.contour_less_one)
    solved = solved.reshape(len(points.frequencies), states, heard, count)
    return xp.einsum("pws,fshp->whpf", slopes.c, solved) + slopes.d.transpose(1, 2, 0)[..., None]


def unstable_poles(a: Any, points: OperatingPoints) -> Any:
    if namespace_of(a) is not np:
        return (jnp.abs(jnp.linalg.eigvals(jax.lax.stop_gradient(a))) > jnp.exp(points.growth)).sum()
    # Each group of states that feed one another has its own poles, so a long delay line costs nothing.
    count, groups = scipy.sparse.csgraph.connected_components(scipy.sparse.csr_array(a), connection="strong")
    members = [np.flatnonzero(groups == group) for group in range(count)]
    return sum((np.abs(np.linalg.eigvals(a[np.ix_(x, x)])) > np.exp(points.growth)).sum() for x in members)


def _state_response(a_less_one: Any, drives: Any, contour_less_one: Any) -> Any:
    """On the host the solver is sparse, since a network's features hold a state for each tick of dead time."""
    if namespace_of(a_less_one) is not np:
        return jnp.linalg.inv(contour_less_one[:, None, None] * jnp.eye(len(drives)) - a_less_one) @ drives
    identity = scipy.sparse.eye_array(len(drives), dtype=complex, format="csc")
    sparse = scipy.sparse.csc_array(a_less_one)
    return np.array([scipy.sparse.linalg.splu(z * identity - sparse).solve(drives + 0j) for z in contour_less_one])
