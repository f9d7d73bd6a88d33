"""A PID's gains in the standard form of ISA, which most PLCs take."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from surefoot._control.controllers.anticipation import Term
from surefoot._control.controllers.pid_loops import GAINS, Loop
from surefoot._display.text import aligned


class _Line(NamedTuple):
    title: str
    kp: float
    ki: float
    kd: float

    @property
    def integral_time(self) -> float:
        if not self.ki:
            return math.inf
        return self.kp / self.ki if self.kp else math.nan

    @property
    def derivative_time(self) -> float:
        if not self.kd:
            return 0.0
        return self.kd / self.kp if self.kp else math.nan


@dataclasses.dataclass(frozen=True, repr=False)
class StandardForm:
    """The gains of u = Kc·(e + ∫e dt / Ti − Td·dy/dt). It prints as a table, and unpacks as `Kc, Ti, Td`.

    Each is a number if the table has one line, and otherwise a tuple with an entry for each line.
    """

    _lines: tuple[_Line, ...]
    _notes: tuple[str, ...]

    @property
    def Kc(self) -> Any:
        """This is the controller's gain, in units of the input for a unit of the output."""
        return self._column("kp")

    @property
    def Ti(self) -> Any:
        """This is the integral time, in the unit of `dt`."""
        return self._column("integral_time")

    @property
    def Td(self) -> Any:
        """This is the derivative time, in the unit of `dt`."""
        return self._column("derivative_time")

    def __iter__(self) -> Iterator[Any]:
        return iter((self.Kc, self.Ti, self.Td))

    def __repr__(self) -> str:
        rows = [["Loop", "Kc", "Ti", "Td"]]
        for line in self._lines:
            numbers = (line.kp, line.integral_time, line.derivative_time)
            rows.append([line.title, *(f"{number:.4g}" for number in numbers)])
        return "\n".join([aligned(rows), *self._notes])

    def _column(self, name: str) -> Any:
        values = tuple(getattr(line, name) for line in self._lines)
        return values if len(values) > 1 else values[0]


def standard_form_of(loops: Sequence[Loop], terms: Sequence[Term]) -> StandardForm:
    lines = []
    notes = []
    for loop in loops:
        name = f"{loop.output} -> {loop.input}"
        titles = [name]
        if loop.schedule is not None:
            titles = [f"{name}, at {loop.schedule.reading} = {value:.7g}" for value in loop.schedule.breakpoints]
        own = list(map(_Line, titles, *map(loop.gain_at_breakpoints, GAINS)))
        lines += own
        for line in own:
            if not line.kp and (line.ki or line.kd):
                notes.append(
                    f"{line.title} has no standard form, since kp is 0: ki = {line.ki:.4g}, kd = {line.kd:.4g}."
                )
        others = _other_settings(loop)
        if others:
            notes.append(f"{name} also has {', '.join(others)}.")
    for term in terms:
        numbers = ", ".join(f"{name} {value:.4g}" for name, value in term.items() if isinstance(value, float))
        notes.append(f"The preview of {term['reading']} goes to {term['to']}, with {numbers}.")
    return StandardForm(tuple(lines), tuple(notes))


def _other_settings(loop: Loop) -> list[str]:
    """Name what else must be typed in for the loop to act as it does here."""
    others = []
    if any(loop.gain_at_breakpoints("kd")) and any(loop.gain_at_breakpoints("kp")):
        others.append(f"a derivative filter of {loop.filter_time(math.nan):.4g}")
    if loop.setpoint_weight != 1:
        others.append(f"a set-point weight of {loop.setpoint_weight:.4g}")
    if loop.derivative_weight and any(loop.gain_at_breakpoints("kd")):
        others.append(f"a derivative weight of {loop.derivative_weight:.4g}")
    if isinstance(loop.setpoint, float) and any(any(loop.gain_at_breakpoints(name)) for name in GAINS):
        others.append(f"a set point of {loop.setpoint:.7g}")
    if loop.hysteresis:
        others.append(f"a hysteresis of {loop.hysteresis:.4g}")
    if loop.setpoint is not None and not isinstance(loop.setpoint, float):
        for low, high in loop.setpoint._bounds().values():
            others.append(f"a set point between {low:.7g} and {high:.7g}")
    for key, gain in (loop.feedforward or {}).items():
        others.append(f"feedforward of {gain:.4g} from {key}")
    if loop.bias:
        others.append(f"a bias of {loop.bias:.7g}")
    return others
