"""A user's equations with slopes that pass straight through their rounding, their dead bands and their relays."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from surefoot._control.plants.steps.elements import Element, constants_of, elements_of
from surefoot._control.plants.steps.graph import Graph, is_number
from surefoot._control.plants.steps.paths import blocking_elements
from surefoot._control.ranges import Range
from surefoot._core.gradients import with_slope_of

# In training, a dead band has this share of its outer slope within the band. Its own slope is true, and finds better
# controllers than the whole outer one does, but leaves no gradient at all while the loop stays within the band.
_LEAK = 0.1


class Found(NamedTuple):
    """The elements of a graph, each by the place of its result.

    Attributes:
        blocking: Those that stand between an input or a disturbance and an output.
        friction: The other relays, such as the sign of a speed. They switch at a rest point, and have no value there.
    """

    blocking: Mapping[int, Element]
    friction: Mapping[int, Element]


@dataclasses.dataclass(frozen=True)
class StepFinder:
    """What is needed to find the steps in a function of `(x, u, p)` that gives the rates and any measured outputs.

    Attributes:
        parameters: A typical value of each constant parameter.
        bounds: The bounds of each input.
        outputs: The names of the outputs. An array stands for its cells.
        latches: For each input, the state that holds its latest value, if there are such states.
    """

    parameters: tuple[tuple[str, float], ...]
    bounds: tuple[tuple[str, Range], ...]
    outputs: tuple[str, ...]
    latches: tuple[str, ...]

    def found_in(self, graph: Graph) -> Found:
        return _found(self, _ByArithmetic(tuple(graph.places), str(graph.results), graph))

    def evaluated(self, function: Callable[..., PyTree], arguments: PyTree, part: int, is_smoothed: Any) -> PyTree:
        """Give one part of what the function gives, with the same values, and with slopes through the blocking steps.

        Where `is_smoothed` is true, each step gives the line that it follows on average, and friction its mean. It may
        be traced. It is `None` in an episode, where a dead band keeps its own slope, with a leak.
        """
        graph = Graph.of(function, *arguments)
        found = self.found_in(graph)

        def amended(place: int, values: dict[int, Any]) -> Any:
            value = values[place]
            element = found.blocking.get(place) or (None if is_smoothed is None else found.friction.get(place))
            if element is None:
                return value
            offset, slopes = jax.lax.stop_gradient(element.line(graph, _on_the_host(values)))
            moving = 0.0
            if place in found.blocking:
                moving = sum(slope * values[leaf] for slope, leaf in zip(slopes, element.leaves, strict=True))
            if is_smoothed is not None:
                value = jnp.where(is_smoothed, offset + moving, value).astype(value.dtype)
            elif element.is_dead_band(graph):
                moving = leaking(value, moving)
            return with_slope_of(value, jnp.broadcast_to(moving, value.shape).astype(value.dtype))

        return graph.evaluated(arguments, graph.results[part], amended)


@dataclasses.dataclass(frozen=True)
class _ByArithmetic:
    """A graph that equals any other with the same operations, so that a search serves for each time it is traced."""

    operations: tuple[object, ...]
    results: str
    graph: Graph = dataclasses.field(compare=False)


@functools.lru_cache(maxsize=32)
def _found(finder: StepFinder, keyed: _ByArithmetic) -> Found:
    graph = keyed.graph
    x, u, p = graph.arguments
    rates, measured = graph.results
    parameters = {p[name]: value for name, value in finder.parameters}
    constants = constants_of(graph, parameters)
    elements = elements_of(graph, constants, {u[name]: each for name, each in finder.bounds})
    if not elements:
        return Found({}, {})
    drives = {x[name]: rate for name, rate in rates.items()}
    drives |= {x[latch]: u[name] for latch, (name, _) in zip(finder.latches, finder.bounds, strict=False)}
    sources = [*u.values(), *(place for place in p.values() if place not in parameters)]
    signals = p | x | dict(measured or {})
    outputs = [signals[name] for name in finder.outputs]
    blocking = blocking_elements(graph, elements, constants, sources, drives, outputs)
    inside = {place for element in elements.values() for place in element.operations[:-1] if element.across is None}
    friction = [place for place, each in elements.items() if each.across and place not in {*blocking, *inside}]
    return Found({place: elements[place] for place in blocking}, {place: elements[place] for place in friction})


def leaking(value: Any, outer: Any) -> Any:
    """Give what has the slope that training takes for a dead band's value. `outer` is the line that it follows."""
    return value + _LEAK * (outer - value)


def _on_the_host(values: dict[int, Any]) -> dict[int, Any]:
    """Give the numbers among the values as floats, so that a slope which needs no others costs no operation."""
    return {place: float(value) if is_number(value) else value for place, value in values.items()}
