"""All that a controller knows of a task."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, Self

import equinox as eqx
import numpy as np
from gymnasium import spaces

from surefoot._control.controllers.guard import Guard
from surefoot._control.namespace import namespace_of
from surefoot._control.plain_module import PlainModule


@dataclasses.dataclass(frozen=True)
class Signal:
    """A named quantity. `centre` and `span` take it to and from numbers of about 1."""

    name: str
    centre: float
    span: float

    @property
    def bounds(self) -> tuple[float, float]:
        return self.centre - self.span / 2, self.centre + self.span / 2


class Scaling(PlainModule):
    """Several signals as arrays, so that compiled code takes their centres and spans as arguments."""

    names: tuple[str, ...] = eqx.field(static=True)
    centres: Any
    spans: Any

    @classmethod
    def of(cls, signals: Sequence[Signal]) -> Self:
        names = tuple(signal.name for signal in signals)
        return cls(names, np.array([each.centre for each in signals]), np.array([each.span for each in signals]))

    def values(self, named: Mapping[str, Any]) -> Any:
        """Stack the signals' values along a last axis."""
        values = [named[name] for name in self.names]
        if not values:
            return np.zeros(0, np.float32)
        return namespace_of(*values).stack(values, -1)

    def setpoints(self, readings: Mapping[str, Any]) -> Any:
        """Stack the signals' set points along a last axis."""
        return self.values({name: readings[setpoint_of(name)] for name in self.names})

    def scaled(self, values: Any) -> Any:
        """Give the distance of each value from its signal's centre, in spans."""
        return (values - self.centres) / self.spans


@dataclasses.dataclass(frozen=True, eq=False)
class ControllerSpec:
    """A task's signals, period and guard. It is saved with a policy, and holds nothing of the plant's code.

    Attributes:
        dt: The time between two ticks.
        outputs: The signals that are measured.
        tracked: The names of the outputs that have a set point.
        inputs: The actuators, in the order of a command.
        guard: The task's guard.
        delay_ticks: This many ticks cover the longest dead time.
        limits: Each limit has a signal's name and its two ends, of which one may be `None`.
    """

    dt: float
    outputs: tuple[Signal, ...]
    tracked: tuple[str, ...]
    inputs: tuple[Signal, ...]
    guard: Guard
    delay_ticks: int
    limits: tuple[tuple[str, float | None, float | None], ...] = ()

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(
            record["dt"],
            tuple(Signal(**each) for each in record["outputs"]),
            tuple(record["tracked"]),
            tuple(Signal(**each) for each in record["inputs"]),
            Guard.of(**record["guard"]),
            record["delay_ticks"],
            tuple(map(tuple, record["limits"])),
        )

    def record(self) -> dict[str, Any]:
        return {
            "dt": self.dt,
            "outputs": [dataclasses.asdict(each) for each in self.outputs],
            "tracked": list(self.tracked),
            "inputs": [dataclasses.asdict(each) for each in self.inputs],
            "guard": self.guard.record(),
            "delay_ticks": self.delay_ticks,
            "limits": [list(each) for each in self.limits],
        }

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, ControllerSpec) and other.record() == self.record())

    def __hash__(self) -> int:
        return hash((self.dt, self.outputs, self.inputs))

    def __repr__(self) -> str:
        return f"ControllerSpec(dt={self.dt:g}, guard={json.dumps(self.guard.record())})"

    @property
    def reading_names(self) -> list[str]:
        """The outputs come first, and then the set points."""
        return [*(output.name for output in self.outputs), *map(setpoint_of, self.tracked)]

    @property
    def input_names(self) -> list[str]:
        return [each.name for each in self.inputs]

    @property
    def tracked_outputs(self) -> list[Signal]:
        return [self.output(name) for name in self.tracked]

    @property
    def observation_space(self) -> spaces.Dict:
        return spaces.Dict([(name, spaces.Box(-np.inf, np.inf, ())) for name in self.reading_names])

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(*np.array([each.bounds for each in self.inputs], np.float32).T)

    def output(self, name: str) -> Signal:
        return next(output for output in self.outputs if output.name == name)

    def typical_readings(self) -> dict[str, Any]:
        """Give readings with every signal at its centre."""
        centres = {each.name: each.centre for each in self.outputs}
        centres |= {setpoint_of(name): centres[name] for name in self.tracked}
        return {name: np.array(centre, np.float32) for name, centre in centres.items()}


def setpoint_of(output: str) -> str:
    return f"{output}_setpoint"
