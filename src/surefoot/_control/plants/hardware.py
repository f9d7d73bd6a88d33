"""Real sensors and actuators: a reading has a resolution, and an actuator has a dead band or only a few levels."""

from collections.abc import Collection, Mapping
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.levels import Levels
from surefoot._control.namespace import namespace_of
from surefoot._control.plain_module import PlainModule
from surefoot._control.plants.steps.finder import leaking
from surefoot._control.ranges import Range, check_known
from surefoot._core.gradients import with_slope_of
from surefoot._settings.kinds import Keywords, Real
from surefoot.errors import SettingError
from surefoot.errors._hints import brief

# Each tick of a controller compares its command with every level.
_MOST_LEVELS = 1024


class Hardware(PlainModule):
    """What stands between a plant and its controller. The levels are the guard's, since a controller must keep to them.

    Attributes:
        resolution: The step of each output that has one.
        deadband: Each actuator stays where it is while its command is within this of it. It is `None` if all are 0.
    """

    resolution: dict[str, Any]
    deadband: Any = None

    @classmethod
    def read(cls, resolution: object, deadband: object, outputs: Collection[str], inputs: Mapping[str, Range]) -> Self:
        steps = _sizes("resolution", resolution, outputs, "output")
        bands = _sizes("deadband", deadband, inputs, "input")
        for name, band in bands.items():
            if 2 * band >= inputs[name].span:
                raise SettingError(
                    f"deadband[{name!r}] is {band:g}, so the actuator could hardly move. It is in the input's own "
                    f"unit, and must be under half of its range of {inputs[name].span:g}."
                )
        of_inputs = np.array([bands.get(name, 0.0) for name in inputs]) if bands else None
        return cls({name: np.array(step) for name, step in steps.items()}, of_inputs)

    @property
    def is_ideal(self) -> bool:
        return not self.resolution and self.deadband is None

    def rounded(self, output: str, value: Any) -> Any:
        """Give the multiple of an output's resolution that is nearest to a value. A slope passes through."""
        if output not in self.resolution:
            return value
        step = self.resolution[output]
        xp = namespace_of(value, step)
        reading = step * xp.round(value / step)
        return reading if xp is np else with_slope_of(reading.astype(value.dtype), value)

    def moved(self, line: Array, command: Array) -> Array:
        """Give where a command takes the actuators, whose positions head the line. They stop a dead band short."""
        if self.deadband is None:
            return command
        position = line[0]
        is_within = jnp.abs(command - position) < self.deadband
        position = jnp.where(is_within, position, command - jnp.sign(command - position) * self.deadband)
        return with_slope_of(position, leaking(position, command))

    def positions(self, commands: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """Give what `moved` gives at every tick, for commands [tick, input] that are known beforehand."""
        if self.deadband is None:
            return commands
        positions = [earlier]
        for command in commands:
            positions.append(np.clip(positions[-1], command - self.deadband, command + self.deadband))
        return np.array(positions[1:])

    def record(self, inputs: Collection[str]) -> dict[str, dict[str, float]]:
        """Describe it for a run's record, which names only what the plant has."""
        bands = {} if self.deadband is None else dict(zip(inputs, self.deadband.tolist(), strict=True))
        steps = {name: float(step) for name, step in self.resolution.items()}
        return {title: named for title, named in (("resolution", steps), ("deadband", bands)) if named}


IDEAL = Hardware({})


def read_levels(given: object, inputs: Mapping[str, Range]) -> Levels | None:
    named = Keywords().read("levels", {} if given is None else given)
    check_known("levels", named, inputs, "input")
    if not named:
        return None
    return tuple(_levels_of(name, named[name], bounds) if name in named else None for name, bounds in inputs.items())


def _levels_of(name: str, given: Any, bounds: Range) -> np.ndarray:
    try:
        levels = np.unique(np.array(given.split(",") if isinstance(given, str) else list(given), float))
    except (TypeError, ValueError):
        levels = np.array([])
    if not (2 <= len(levels) <= _MOST_LEVELS and np.isfinite(levels).all()):
        raise SettingError(
            f"levels[{name!r}] must list from 2 to {_MOST_LEVELS:,} different numbers, not {brief(given)}."
        )
    if levels[0] < bounds.low or levels[-1] > bounds.high:
        raise SettingError(f"levels[{name!r}], {brief(given)}, must lie within that input's bounds, {tuple(bounds)}.")
    return levels


def _sizes(title: str, given: object, known: Collection[str], kind: str) -> dict[str, float]:
    """Read a size for some signals. One of 0 is the same as none."""
    named = Keywords().read(title, {} if given is None else given)
    check_known(title, named, known, kind)
    sizes = {name: Real(least=0).read(f"{title}[{name!r}]", size) for name, size in named.items()}
    return {name: size for name, size in sizes.items() if size}
