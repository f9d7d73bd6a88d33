"""Equations and outputs that take the time as a further argument. A state that the user never sees keeps it."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

# The clock counts ticks, since whole numbers add up without rounding. It is the last state.
CLOCK = "ticks since the start"


@dataclasses.dataclass(frozen=True)
class Timed:
    """A user's function, as one of states that include the clock.

    Attributes:
        function: The user's equations or outputs.
        dt: The length of a tick.
        takes_time: It is true where the function has the time as its last argument.
        gives_rates: It is true for the equations, which then also give the clock's rate.
    """

    function: Callable[..., Any]
    dt: float
    takes_time: bool
    gives_rates: bool

    def __call__(self, x: dict[str, Any], *others: dict[str, Any]) -> Any:
        own = {name: value for name, value in x.items() if name != CLOCK}
        time = [self.dt * x[CLOCK]] if self.takes_time else []
        results = self.function(own, *others, *time)
        return {**results, CLOCK: 1 / self.dt} if self.gives_rates and isinstance(results, Mapping) else results


def with_a_clock(derivatives: Any, measured: Any, dt: float) -> tuple[Timed, Timed | None] | None:
    """Give the equations and any function of outputs as functions of a clock, or `None` if neither takes the time."""
    of_rates = _needed_arguments(derivatives) == 4
    of_outputs = _needed_arguments(measured) == 3
    if not (of_rates or of_outputs):
        return None
    outputs = None if measured is None else Timed(measured, dt, of_outputs, gives_rates=False)
    return Timed(derivatives, dt, of_rates, gives_rates=True), outputs


def _needed_arguments(function: Any) -> int:
    """An argument with a default is the user's own business, such as a constant that a lambda captures."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return 0
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return sum(each.default is each.empty for each in positional)
