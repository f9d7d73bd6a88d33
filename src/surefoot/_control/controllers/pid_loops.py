"""A PID's keywords, read and checked loop by loop."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from surefoot._control.controllers.pid_law import Key
from surefoot._settings.kinds import Integer, Many, Optional, Real, Text
from surefoot.errors import SettingError
from surefoot.errors._hints import brief

if TYPE_CHECKING:
    from surefoot._control.controllers.pid import PID

GAINS = ("kp", "ki", "kd")
# By default, the derivative's filter is this share of the derivative time kd / kp.
_USUAL_FILTER = 0.1


class GainSchedule(NamedTuple):
    """A table of gains by the value of one reading."""

    reading: Key
    breakpoints: tuple[float, ...]
    gains: dict[str, tuple[float, ...]]
    """It has only the gains that the table gives."""

    def columns(self) -> dict[str, list[float]]:
        """Give the table as a user writes it."""
        return {str(self.reading): list(self.breakpoints)} | {name: list(each) for name, each in self.gains.items()}


@dataclasses.dataclass(frozen=True)
class Loop:
    """One loop's settings. Each field is a keyword of `PID`, and has the same default."""

    output: Key
    input: Key
    kp: float = 0.0
    ki: float = 0.0
    kd: float = 0.0
    bias: float = 0.0
    derivative_filter: float | None = None
    setpoint: "float | PID | None" = None
    setpoint_weight: float = 1.0
    derivative_weight: float = 0.0
    feedforward: dict[Key, float] | None = None
    schedule: GainSchedule | None = None
    hysteresis: float = 0.0

    def keywords(self) -> dict[str, Any]:
        """Give the settings as a user writes them."""
        return vars(self) | {"schedule": self.schedule and self.schedule.columns()}

    def gain_at_breakpoints(self, name: str) -> tuple[float, ...]:
        """Give one gain at each breakpoint. With no schedule, there is one value."""
        fixed = (getattr(self, name),)
        if self.schedule is None:
            return fixed
        return self.schedule.gains.get(name, fixed * len(self.schedule.breakpoints))

    def filter_time(self, dt: float) -> float:
        """Give the time constant of the derivative's filter."""
        if self.derivative_filter is not None:
            return self.derivative_filter
        largest_kp = max(map(abs, self.gain_at_breakpoints("kp")))
        largest_kd = max(map(abs, self.gain_at_breakpoints("kd")))
        return _USUAL_FILTER * (largest_kd / largest_kp) if largest_kp else dt


DEFAULTS = {field.name: field.default for field in dataclasses.fields(Loop)}


def split_by_loop(given: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Give each loop's keywords. A list has an entry for each loop, and anything else is for all of them."""
    lists = {name: list(value) for name, value in given.items() if _is_list(value)}
    counts = {len(each) for each in lists.values()} or {1}
    if len(counts) > 1 or 0 in counts:
        raise SettingError(f"PID's lists must have one entry for each loop, unlike {brief(lists)}.")
    return [{**given, **{name: each[index] for name, each in lists.items()}} for index in range(counts.pop())]


def read_loop(given: Mapping[str, Any], outer: "PID | None") -> Loop:
    """Check one loop's keywords. `outer` is its set point, if that is another PID."""
    output = _read_key("output", given["output"])
    gains = {name: Real().read(f"PID's {name}", given[name]) for name in GAINS}
    return Loop(
        output=output,
        input=_read_key("input", given["input"]),
        **gains,
        bias=Real().read("PID's bias", given["bias"]),
        derivative_filter=Optional(Real(least=0)).read("PID's derivative_filter", given["derivative_filter"]),
        setpoint=outer or Optional(Real()).read("PID's setpoint", given["setpoint"]),
        setpoint_weight=Real(least=0).read("PID's setpoint_weight", given["setpoint_weight"]),
        derivative_weight=Real(least=0).read("PID's derivative_weight", given["derivative_weight"]),
        feedforward=_read_feedforward(given["feedforward"], output),
        schedule=_read_schedule(given["schedule"], output, gains),
        hysteresis=Real(least=0).read("PID's hysteresis", given["hysteresis"]),
    )


def lists_of(loops: Sequence[Loop]) -> dict[str, list[Any]]:
    """Give each keyword as a list with an entry for each loop."""
    of_loops = [loop.keywords() for loop in loops]
    return {name: [keywords[name] for keywords in of_loops] for name in DEFAULTS}


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0 or isinstance(value, range)


def _read_key(name: str, given: object) -> Key:
    return Text().read(f"PID's {name}", given) if isinstance(given, str) else Integer(0).read(f"PID's {name}", given)


def _read_reading(name: str, given: object, output: Key) -> Key:
    """Where the readings go by index, that may be given as text. JSON needs this, and so does a table."""
    is_index = isinstance(output, int) and isinstance(given, str) and given.isdecimal()
    return _read_key(f"reading in {name}", int(str(given)) if is_index else given)


def _read_feedforward(given: object, output: Key) -> dict[Key, float] | None:
    if given is None:
        return None
    if not isinstance(given, Mapping):
        raise SettingError(
            f"PID's feedforward must be a dict of gains by reading, such as {{'inlet': -1.2}}, not {brief(given)}."
        )
    gains = {}
    for key, gain in given.items():
        gains[_read_reading("feedforward", key, output)] = Real().read(f"PID's feedforward of {key}", gain)
    return gains or None


def _read_schedule(given: object, output: Key, fixed: Mapping[str, float]) -> GainSchedule | None:
    if given is None:
        return None
    readings = [key for key in given if key not in GAINS] if isinstance(given, Mapping) else []
    if not isinstance(given, Mapping) or len(readings) != 1 or len(given) < 2:
        raise SettingError(
            "PID's schedule must be a table with a column for one reading, and columns for any of kp, ki and kd, "
            f"such as {{'level': [0.2, 0.9], 'kp': [1, 4]}}, not {brief(given)}."
        )
    columns = {key: Many(Real()).read(f"PID's schedule of {key}", column) for key, column in given.items()}
    breakpoints = columns[readings[0]]
    gains = {name: columns[name] for name in GAINS if name in columns}
    # Simulations and exports are in single precision, where they must still differ.
    with np.errstate(over="ignore"):
        rounded = np.array(breakpoints, np.float32)
    is_rising = all(low < high for low, high in itertools.pairwise(rounded))
    if len(breakpoints) < 2 or not (is_rising and np.isfinite(rounded).all()):
        raise SettingError(
            f"PID's schedule needs at least two values of {readings[0]}, which rise within their first seven digits, "
            f"not {brief(list(breakpoints))}."
        )
    for name, column in gains.items():
        if len(column) != len(breakpoints):
            raise SettingError(f"PID's schedule has {len(breakpoints)} breakpoints, but {len(column)} of {name}.")
        if fixed[name]:
            raise SettingError(f"The PID has {name} both by itself and in its schedule. Leave one out.")
    return GainSchedule(_read_reading("schedule", readings[0], output), breakpoints, gains)
