"""Making equations of the user's functions, whose mistakes get a message."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax

from surefoot._control.plants.cells import Shape, Shapes
from surefoot._control.plants.clock import CLOCK, with_a_clock
from surefoot._control.plants.equations import Equations, abstract_call, scalars_of
from surefoot.errors import SettingError

_OF_RATES = "The plant's function"


def equations_of(
    derivatives: Callable[..., Any],
    measured: Callable[..., Any] | None,
    states: Shapes,
    inputs: Collection[str],
    parameters: Collection[str],
    dt: float,
    cuts: int,
) -> tuple[Equations, dict[str, Shape]]:
    """Give the equations, and the shape of each output that `measured` gives."""
    own = dict(states.shapes)
    timed = with_a_clock(derivatives, measured, dt)
    if timed is not None:
        derivatives, measured = timed
        states = Shapes.of(own | {CLOCK: ()})
    x = states.abstract()
    u, p = scalars_of(inputs, parameters)
    rates = _shapes_given(_OF_RATES, abstract_call(_OF_RATES, derivatives, x, u, p))
    rates.pop(CLOCK, None)
    if set(rates) != set(own) or not rates:
        raise SettingError(f"{_OF_RATES} gives {list(rates)}, but its states are {list(own)}.")
    for name, shape in rates.items():
        if shape not in ((), own[name]):
            wanted = f"the shape {own[name]}" if own[name] else "one number"
            raise SettingError(f"{_OF_RATES} must give {wanted} for {name}, as it starts, not the shape {shape}.")
    outputs = {} if measured is None else _shapes_given("outputs", abstract_call("outputs", measured, x, p))
    cells = tuple(states.names(dict(states.shapes)))
    arrays = states if states.has_arrays else None
    return Equations(derivatives, measured, cells, tuple(inputs), tuple(parameters), dt, cuts, arrays=arrays), outputs


def _shapes_given(title: str, given: object) -> dict[str, Shape]:
    """An array of one number counts as that number."""
    if not isinstance(given, Mapping) or not all(
        isinstance(x, jax.ShapeDtypeStruct) and x.size for x in given.values()
    ):
        raise SettingError(f"{title} must give a dict with one number for each name, or one array.")
    return {name: value.shape if math.prod(value.shape) > 1 else () for name, value in given.items()}
