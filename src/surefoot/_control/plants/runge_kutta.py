"""One step of the classical Runge-Kutta method, in the two forms that XLA makes quick code of."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

Slope = Callable[[Array, Any], Array]
"""It gives the slope at a point. Its second argument is 1 as the step begins, −1 as it ends, and otherwise 0."""

# Each stage lies this share of the step along the last stage's slope, and has this second argument.
_STAGES = ((0, 1), (0.5, 0), (0.5, 0), (1, -1))


class Step(NamedTuple):
    end: Array
    difference: Array
    """The two slopes at the middle differ by this, which shows a step that is too long."""


def written_out(slope: Slope, start: Array, length: Array) -> Step:
    """States that are numbers are quickest as one expression."""
    first = slope(start, 1)
    second = slope(start + length / 2 * first, 0)
    third = slope(start + length / 2 * second, 0)
    fourth = slope(start + length * third, -1)
    return _step_of(start, length, first, second, third, fourth)


def in_a_loop(slope: Slope, start: Array, length: Array) -> Step:
    """In one expression, a cell that reads its neighbours would work their earlier stages out again."""

    def stage(last: Array, row: Array) -> tuple[Array, Array]:
        share, side = row
        own = slope(start + share * length * last, side)
        return own, own

    _, slopes = jax.lax.scan(stage, jnp.zeros_like(start), jnp.array(_STAGES, start.dtype))
    return _step_of(start, length, *slopes)


def _step_of(start: Array, length: Array, first: Array, second: Array, third: Array, fourth: Array) -> Step:
    return Step(start + length / 6 * (first + 2 * second + 2 * third + fourth), third - second)
