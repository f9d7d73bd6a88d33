"""What differs from one episode of a task to the next."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.plants.dead_time import DeadTime
from surefoot._control.ranges import Range, drawn
from surefoot._core.arrays import select

# Of the duration: when the set points change, and when each disturbance does.
_SETPOINT_CHANGE = Range(0.4, 0.6)
_DISTURBANCE_CHANGES = Range(0.15, 0.35), Range(0.65, 0.85)
_TOWARDS_CORNERS = 0.2


class Scenario(NamedTuple):
    starts: dict[str, Array]
    parameters: dict[str, Array]
    delay: Array
    """Of each input, in ticks."""
    setpoints: tuple[dict[str, Array], ...]
    disturbances: tuple[dict[str, Array], ...]
    setpoint_change: Array
    disturbance_changes: tuple[Array, ...]

    def setpoints_at(self, tick: Array) -> dict[str, Array]:
        return select(tick < self.setpoint_change, *self.setpoints)

    def parameters_at(self, tick: Array) -> dict[str, Array]:
        """With the disturbances."""
        now = self.disturbances[0]
        for change, later in zip(self.disturbance_changes, self.disturbances[1:], strict=True):
            now = select(tick < change, now, later)
        return self.parameters | now


@dataclasses.dataclass(frozen=True)
class Scenarios:
    """A scenario for each point of a unit cube, so that they can be drawn or searched."""

    starts: dict[str, Range]
    parameters: dict[str, Range]
    dead_time: DeadTime
    setpoints: dict[str, Range]
    disturbances: dict[str, Range]
    ticks: int
    corner_share: float = 0.0
    """Of the episodes that are drawn, those whose values lie near the ends of their ranges."""

    @property
    def dimensions(self) -> int:
        return sum(self._sizes)

    def drawn(self, key: Array) -> Scenario:
        offsets = jax.random.uniform(key, (self.dimensions + 1,), minval=-1)
        power = jnp.where(jnp.abs(offsets[0]) < self.corner_share, _TOWARDS_CORNERS, 1)
        return self.at((1 + jnp.sign(offsets[1:]) * jnp.abs(offsets[1:]) ** power) / 2)

    def at(self, point: Array) -> Scenario:
        starts, parameters, delay, times, *stages = jnp.split(point, np.cumsum(self._sizes)[:-1].tolist())
        moments = _SETPOINT_CHANGE, *_DISTURBANCE_CHANGES
        changes = [jnp.round(self.ticks * each.at(time)) for each, time in zip(moments, times, strict=True)]
        return Scenario(
            drawn(self.starts, starts),
            drawn(self.parameters, parameters),
            self.dead_time.drawn(delay),
            tuple(drawn(self.setpoints, stage) for stage in stages[:2]),
            tuple(drawn(self.disturbances, stage) for stage in stages[2:]),
            changes[0],
            tuple(changes[1:]),
        )

    @property
    def _sizes(self) -> list[int]:
        constants = [len(self.starts), len(self.parameters), len(self.dead_time.ranges)]
        return [*constants, 3, *[len(self.setpoints)] * 2, *[len(self.disturbances)] * 3]
