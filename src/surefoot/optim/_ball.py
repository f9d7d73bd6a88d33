"""A linear objective in the unit ball, under linear constraints, in a few dimensions. It is solved exactly."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from surefoot._core.arrays import Scalar

_BISECTIONS = 16


class BallSolution(NamedTuple):
    point: Float[Array, " n"]
    feasible: Array
    """Whether any point of the ball keeps all the constraints."""


def minimize_in_ball(
    gradient: Float[Array, " n"], normals: Float[Array, "m n"], values: Float[Array, " m"]
) -> BallSolution:
    """Minimise gradient·y subject to ‖y‖ ≤ 1 and values + normals·y ≤ 0.

    Where no y does that, each broken constraint is asked for the same fraction of the most that the ball could do for
    it alone, or of all it needs if that is less. The fraction is as large as it can be, and the others still hold.
    """
    reach = jnp.linalg.norm(normals, axis=1)
    unit = jnp.where(reach > 0, reach, 1)
    normals, distance = normals / unit[:, None], jnp.where(reach > 0, jnp.clip(values / unit, -2, 2), -2)
    tolerance = 30 * jnp.finfo(gradient.dtype).eps
    # The solution lies on the planes of some subset of the constraints, so each subset gives a candidate.
    active = np.array(list(itertools.product([False, True], repeat=len(values))))
    planes = normals * active[:, :, None]
    inverses = jnp.linalg.pinv(planes, rtol=tolerance**0.5)
    along = gradient - jnp.einsum("snm,smk,k->sn", inverses, planes, gradient)
    length = jnp.linalg.norm(along, axis=1, keepdims=True)
    downhill = jnp.where(length > tolerance**0.5 * jnp.linalg.norm(gradient), -along / length, 0)

    def solve(fraction: Scalar) -> tuple[Array, Array]:
        asked = jnp.where(distance > 0, fraction * jnp.minimum(distance, 1), distance)
        nearest = -jnp.einsum("snm,sm->sn", inverses, asked * active)
        room = 1 - (nearest**2).sum(1)
        points = nearest + jnp.sqrt(jnp.maximum(room, 0))[:, None] * downhill
        allowed = (room >= -tolerance) & (asked + points @ normals.T <= tolerance**0.75).all(1)
        best = jnp.argmin(jnp.where(allowed, points @ gradient, jnp.inf))
        return jnp.where(allowed.any(), points[best], 0), allowed.any()

    def bisect(_: int, bounds: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
        middle = (bounds[0] + bounds[1]) / 2
        can = solve(middle)[1]
        return jnp.where(can, middle, bounds[0]), jnp.where(can, bounds[1], middle)

    one = jnp.ones((), gradient.dtype)
    in_full = solve(one)[1]
    fraction = jnp.where(in_full, one, jax.lax.fori_loop(0, _BISECTIONS, bisect, (0 * one, one))[0])
    return BallSolution(solve(fraction)[0], in_full & (values <= reach).all())
