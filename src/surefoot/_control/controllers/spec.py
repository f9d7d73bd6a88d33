"""All that a controller knows of a task."""

import dataclasses
import json
import math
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


@dataclasses.dataclass(frozen=True)
class Preview(Signal):
    """A set point or a disturbance whose values are shown for each of the coming `ticks`.

    `speed` and `acceleration` are its largest first and second differences from tick to tick.
    """

    ticks: int
    is_setpoint: bool
    speed: float
    acceleration: float

    @property
    def present(self) -> str:
        """This is the name of the reading that has its value at this tick."""
        return setpoint_of(self.name) if self.is_setpoint else self.name

    @property
    def coming(self) -> str:
        return preview_of(self.name)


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
        previews: The signals that are shown ahead.
        followed: The name of each output whose set point moves smoothly, and the size of a large error in it.
        batch_ticks: A batch ends after this many ticks. It is 0 where the task has no terminal cost.
    """

    dt: float
    outputs: tuple[Signal, ...]
    tracked: tuple[str, ...]
    inputs: tuple[Signal, ...]
    guard: Guard
    delay_ticks: int
    limits: tuple[tuple[str, float | None, float | None], ...] = ()
    previews: tuple[Preview, ...] = ()
    followed: tuple[tuple[str, float], ...] = ()
    batch_ticks: int = 0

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
            tuple(Preview(**each) for each in record.get("previews", ())),
            tuple(map(tuple, record.get("followed", ()))),
            record.get("batch_ticks", 0),
        )

    def record(self) -> dict[str, Any]:
        """A task that has none of the optional parts keeps the record, and so the digest, that it always had."""
        optional = {
            "previews": list(map(dataclasses.asdict, self.previews)),
            "followed": list(map(list, self.followed)),
            "batch_ticks": self.batch_ticks,
        }
        return {name: value for name, value in optional.items() if value} | {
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
        return list(self.reading_shapes)

    @property
    def reading_shapes(self) -> dict[str, tuple[int, ...]]:
        """The scalars come first, and then the previews."""
        return dict.fromkeys(self.scalars, ()) | {each.coming: (each.ticks,) for each in self.previews}

    @property
    def scalars(self) -> dict[str, Signal]:
        """These readings are one number each: the outputs, the set points, and the `unmeasured` disturbances."""
        signals = {each.name: each for each in self.outputs}
        signals |= {setpoint_of(name): signals[name] for name in self.tracked}
        return signals | {each.name: each for each in self.unmeasured}

    @property
    def unmeasured(self) -> list[Preview]:
        """These disturbances are no outputs, and are shown at the present tick since they are previewed."""
        outputs = [each.name for each in self.outputs]
        return [each for each in self.previews if each.name not in outputs]

    @property
    def columns(self) -> list[str]:
        """Each number of the readings has a name here, in the order of `flattened`."""
        return [*self.scalars, *(f"{each.coming}[{tick}]" for each in self.previews for tick in range(each.ticks))]

    @property
    def error_spans(self) -> np.ndarray:
        """This is the size of a large error of each tracked output. Where its set point steps, that is its span."""
        return np.array([dict(self.followed).get(each.name, each.span) for each in self.tracked_outputs])

    @property
    def fineness(self) -> float:
        """This is the least share of its span at which an error is large."""
        return min((size / self.output(name).span for name, size in self.followed), default=1.0)

    @property
    def input_names(self) -> list[str]:
        return [each.name for each in self.inputs]

    @property
    def tracked_outputs(self) -> list[Signal]:
        return [self.output(name) for name in self.tracked]

    @property
    def observation_space(self) -> spaces.Dict:
        return spaces.Dict([(name, spaces.Box(-np.inf, np.inf, x)) for name, x in self.reading_shapes.items()])

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(*np.array([each.bounds for each in self.inputs], np.float32).T)

    def output(self, name: str) -> Signal:
        return next(output for output in self.outputs if output.name == name)

    def typical_readings(self) -> dict[str, Any]:
        """Give readings with every signal at its centre."""
        return self.with_steady_previews({name: np.array(x.centre, np.float32) for name, x in self.scalars.items()})

    def with_steady_previews(self, scalars: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Add previews in which nothing is about to change."""
        steady = {each.coming: np.repeat(scalars[each.present][..., None], each.ticks, -1) for each in self.previews}
        return {**scalars, **steady}

    def flattened(self, readings: Mapping[str, Any]) -> np.ndarray:
        """Give one tick's readings as a row of `columns`."""
        return np.concatenate([np.reshape(readings[name], shape) for name, shape in self.reading_shapes.items()], None)

    def unflattened(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Give the readings by name, from `columns` along a last axis."""
        shapes = self.reading_shapes
        parts = np.split(rows, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1], -1)
        return {name: x if shapes[name] else x[..., 0] for name, x in zip(shapes, parts, strict=True)}


def setpoint_of(output: str) -> str:
    return f"{output}_setpoint"


def preview_of(signal: str) -> str:
    return f"{signal}_preview"


def is_preview(name: object) -> bool:
    return isinstance(name, str) and name.endswith(preview_of(""))
