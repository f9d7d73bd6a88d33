"""The dead time between a command and its effect on the plant."""

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.namespace import namespace_of
from surefoot._control.plants.dynamics import Drive
from surefoot._control.ranges import Range, check_known, read_range, read_ranges
from surefoot.errors import SettingError
from surefoot.errors._hints import brief

# A dead time that is drawn falls on this many places in a tick, for which a linear plant has exact matrices.
PLACES_IN_A_TICK = 16
# The longest dead time, in ticks. Every tick moves a line of this length.
MOST_TICKS = 10_000
# A dead time of an output or a path has a state for each tick, and rest points take time in the cube of their number.
_MOST_STATES = 1000


@dataclasses.dataclass(frozen=True)
class DeadTime:
    """The dead time of each input, in ticks. A line of past commands, newest first, holds them until they are due."""

    ranges: tuple[Range, ...]
    is_shared: bool
    """It is true where one draw serves all inputs."""
    further: tuple[float, ...] = ()
    """Beyond its own, so many ticks lie on the longest way from each input to a reading, if any do."""

    @classmethod
    def read(cls, given: object, inputs: Collection[str], dt: float) -> "DeadTime":
        if isinstance(given, Mapping):
            named = read_ranges("delay", given)
            check_known("delay", named, inputs, "input")
            times = [named.get(name, Range(0, 0)) for name in inputs]
        else:
            times = [read_range("delay", given)] * len(inputs)
        return cls(tuple(in_ticks(each, dt) for each in times), not isinstance(given, Mapping))

    @property
    def longest(self) -> int:
        return math.ceil(max(each.high for each in self.ranges))

    @property
    def around_loops(self) -> list[Range]:
        """These are the dead times on the longest way from each input to a reading."""
        further = self.further or [0.0] * len(self.ranges)
        return [Range(each.low + more, each.high + more) for each, more in zip(self.ranges, further, strict=True)]

    @property
    def longest_around_a_loop(self) -> int:
        return math.ceil(max(each.high for each in self.around_loops))

    def lengthened(self, ticks: Any) -> "DeadTime":
        """Give it with so many `further` ticks for each input, or for all."""
        further = np.add(self.further or np.zeros(len(self.ranges)), ticks)
        return dataclasses.replace(self, further=tuple(further.tolist()))

    @property
    def cuts(self) -> int:
        """An input changes at no more than this many moments within a tick."""
        count = sum(bool(each.span or each.low % 1) for each in self.ranges)
        return min(count, 1) if self.is_shared else count

    @property
    def fractions(self) -> np.ndarray:
        """These are all the shares of a tick on which a dead time can end."""
        ends = [end % 1 for each in self.ranges for end in each]
        is_drawn = any(each.span for each in self.ranges)
        return np.unique([*ends, *np.arange(PLACES_IN_A_TICK * is_drawn) / PLACES_IN_A_TICK])

    def drawn(self, fractions: Any) -> Any:
        """Give the dead time of each input, from a number between 0 and 1 for each. They may have leading axes."""
        low, high = np.array(self.ranges, fractions.dtype).T
        return self.placed(low + (fractions[..., :1] if self.is_shared else fractions) * (high - low))

    def placed(self, ticks: Any) -> Any:
        """Move each dead time to the nearest place in a tick on which one may end."""
        xp = namespace_of(ticks)
        low, high = np.array(self.ranges, ticks.dtype).T
        return xp.clip(xp.round(ticks * PLACES_IN_A_TICK) / PLACES_IN_A_TICK, low, high)


def in_ticks(time: Range, dt: float) -> Range:
    ticks = Range(round(time.low / dt, 6), round(time.high / dt, 6))
    if ticks.low < 0 or ticks.high > MOST_TICKS:
        shown = tuple(time) if time.span else time.low
        raise SettingError(f"delay must be between 0 and {MOST_TICKS:,} times dt, not {brief(shown)}.")
    return ticks


def check_states_for(ticks: int, kind: str) -> None:
    """Refuse dead times that are to take so many states."""
    if ticks > _MOST_STATES:
        raise SettingError(
            f"The dead times of the {kind} add up to {ticks:,} ticks, and the most is {_MOST_STATES:,}. Give the part "
            "that they share as the inputs' delay, or choose a longer dt."
        )


def delay_line(command: Array, longest: int) -> Array:
    """Give a line that has held this command for the longest dead time. The newest command comes first."""
    return jnp.broadcast_to(command, (longest + 1, len(command)))


def delayed(line: Array, command: Array, ticks: Array) -> tuple[Array, Drive]:
    """Give the line after one more command, and what leaves it during that tick."""
    line = jnp.concatenate([command[None], line])
    whole = jnp.floor(ticks)
    age = np.arange(len(line))[:, None]

    def at_age(wanted: Array) -> Array:
        return jnp.where(age == wanted, line, 0).sum(0)

    return line[:-1], _drive(at_age, whole, ticks)


def drives_of(commands: Any, ticks: Any, earlier: Any, ages: Any = None) -> Drive:
    """Give what `delayed` gives at every tick, for commands [tick, input] that are known beforehand.

    `earlier` is the command before the first. If the rows hold several episodes, `ages` counts the ticks of each.
    """
    xp = namespace_of(commands, ticks, earlier)
    count, inputs = commands.shape
    rows = np.arange(count)[:, None]
    ages = rows if ages is None else ages[:, None]

    def at_age(wanted: Any) -> Any:
        sent_at = xp.maximum(rows - wanted.astype(int), 0)
        return xp.where(wanted > ages, earlier, xp.asarray(commands)[sent_at, np.arange(inputs)])

    drive = _drive(at_age, xp.floor(ticks), ticks)
    return drive._replace(fraction=xp.broadcast_to(drive.fraction, commands.shape))


def _drive(at_age: Callable[[Any], Any], whole: Any, ticks: Any) -> Drive:
    """`at_age` gives the commands that were sent so many ticks ago. `whole` is the whole part of `ticks`."""
    xp = namespace_of(ticks)
    coming = at_age(xp.maximum(xp.ceil(ticks) - 1, 0))
    return Drive(at_age(whole + 1), at_age(whole), ticks - whole, coming)
