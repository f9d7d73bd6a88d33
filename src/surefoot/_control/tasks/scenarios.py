"""What differs from one episode of a task to the next."""

import dataclasses
from types import ModuleType
from typing import Any, NamedTuple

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
_TOWARDS_CORNERS = 0.1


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
    pinned: tuple[float, ...] = ()
    """The one point that is always drawn, if there is one."""

    @property
    def dimensions(self) -> int:
        return sum(self._sizes)

    def drawn(self, key: Array) -> Scenario:
        if self.pinned:
            return self.at(jnp.array(self.pinned))
        return self.at(jax.random.uniform(key, (self.dimensions,)))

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

    def stratified(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Points of which few stand for many."""
        strata = np.argsort(rng.random((self.dimensions, count))).T
        return ((strata + rng.random(strata.shape)) / count).astype(np.float32)

    def steps(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Points with steady disturbances, and a step of half their span to the set points.

        The first is the middle. Up to two thirds are corners, and the rest lie within.
        """
        points, places = self.stratified(count, rng), np.split(np.arange(self.dimensions), np.cumsum(self._sizes))
        _, parameters, delay, _, before, setpoints, disturbances, *later = places[:-1]
        delays = self.dead_time.ranges[: 1 if self.dead_time.is_shared else None]
        ranges = [*self.parameters.values(), *delays, *self.setpoints.values(), *self.disturbances.values()]
        varied = np.concatenate([parameters, delay[: len(delays)], setpoints, disturbances])
        varied = varied[[each.span > 0 for each in ranges]]
        corners = _corners(len(varied), 2 * count // 3, rng)
        points[0], points[1 : 1 + len(corners), varied] = 0.5, corners
        points[:, before] = points[:, setpoints] + np.where(points[:, setpoints] < 0.5, 0.5, -0.5)
        points[:, np.array(later)] = points[:, None, disturbances]
        return points

    @property
    def _sizes(self) -> list[int]:
        constants = [len(self.starts), len(self.parameters), len(self.dead_time.ranges)]
        return [*constants, 3, *[len(self.setpoints)] * 2, *[len(self.disturbances)] * 3]


def towards_corners(points: Any, xp: ModuleType = jnp) -> Any:
    return (1 + xp.sign(2 * points - 1) * xp.abs(2 * points - 1) ** _TOWARDS_CORNERS) / 2


def _corners(dimensions: int, most: int, rng: np.random.Generator) -> np.ndarray:
    """All of a unit cube's, or else opposite pairs of them at random."""
    if 2**dimensions <= most:
        return np.arange(2**dimensions)[:, None] >> np.arange(dimensions) & 1
    half = np.vstack([np.zeros(dimensions), rng.integers(2, size=(most // 2 - 1, dimensions))])
    return np.vstack([half, 1 - half])
