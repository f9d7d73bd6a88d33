"""A scenario is one episode of a task, wholly as data."""

import dataclasses
import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.namespace import namespace_of
from surefoot._control.plants.dead_time import DeadTime
from surefoot._control.ranges import Range, drawn
from surefoot._control.tasks.courses import Course, Draws, Samples
from surefoot._control.tasks.faults import Fault
from surefoot._core.effort import Effort, jit
from surefoot._core.seeds import as_key

# The set points change once, and each disturbance twice, within these shares of the duration.
_SETPOINT_CHANGE = Range(0.4, 0.6)
_DISTURBANCE_CHANGES = (Range(0.15, 0.35), Range(0.65, 0.85))
# A point's distance from the middle is raised to this power to bring it near a corner.
_TOWARDS_CORNERS = 0.1


class Knots(NamedTuple):
    """A signal over time. Lines join its knots, and two knots at one time make a step."""

    ticks: Any
    values: Any

    @classmethod
    def of_steps(cls, levels: list[Any], changes: list[Any]) -> "Knots":
        """Make a signal that goes from each level to the next at one of the ticks `changes`."""
        xp = namespace_of(*levels, *changes)
        ticks = [tick for tick in changes for _ in range(2)]
        return cls(xp.stack(ticks, -1), xp.stack([*itertools.chain(*itertools.pairwise(levels))], -1))

    @property
    def change(self) -> np.ndarray:
        """In stacked holds, this is the step."""
        return self.values[:, -1] - self.values[:, 0]

    def on_the_host(self, ticks: np.ndarray) -> np.ndarray:
        """Give stacked signals at ticks that are [scenario, tick]. That compiles nothing."""
        return np.array(list(map(np.interp, ticks, np.asarray(self.ticks), np.asarray(self.values))))

    def settled(self) -> "Knots":
        """See `Samples.settled`. Steps take no time to arrive."""
        return self

    def at(self, tick: Array) -> Array:
        """Give the value at one tick. Beyond the knots, the first or the last value holds."""
        passed = (self.ticks <= tick).sum()
        before = jnp.maximum(passed - 1, 0)
        after = jnp.minimum(passed, len(self.ticks) - 1)
        ticks = jnp.asarray(self.ticks)
        values = jnp.asarray(self.values)
        share = (tick - ticks[before]) / jnp.where(after > before, ticks[after] - ticks[before], jnp.inf)
        return values[before] + share * (values[after] - values[before])


class Scenario(NamedTuple):
    """All that decides an episode, but for the controller. Several are stacked along a first axis.

    Attributes:
        starts: Where each state starts.
        parameters: The value of each constant parameter.
        delay: The dead time of each input, in ticks.
        setpoints: Each set point over time.
        disturbances: Each disturbance over time.
        noise: What is added to each reading, [tick, output], with one more row for the readings at the end.
        fault: How the loop differs from the one that was described.
    """

    starts: dict[str, Any]
    parameters: dict[str, Any]
    delay: Any
    setpoints: dict[str, Knots | Samples]
    disturbances: dict[str, Knots | Samples]
    noise: Any = None
    fault: Fault = Fault()

    def setpoints_at(self, tick: Array) -> dict[str, Array]:
        return {name: knots.at(tick) for name, knots in self.setpoints.items()}

    def aims_at(self, tick: Array) -> dict[str, Array]:
        """Give each set point that takes a course, as the tick ends. Its output is judged then, and must not lag."""
        return {name: each.at(tick + 1) for name, each in self.setpoints.items() if isinstance(each, Samples)}

    def coming(self, name: str, tick: Array, count: int) -> Array:
        """Give a set point or a disturbance at each of so many ticks after this one."""
        return jax.vmap((self.disturbances | self.setpoints)[name].at)(tick + np.arange(1, count + 1, dtype=np.int32))

    def parameters_at(self, tick: Array) -> dict[str, Array]:
        """The disturbances are among them."""
        return self.parameters | {name: knots.at(tick) for name, knots in self.disturbances.items()}


class Pin(NamedTuple):
    """The one scenario that a task always plays, to replay what a review has found.

    Attributes:
        point: Its place in the unit cube.
        step_at: The tick of every change, if the point is not to decide that.
        noise: What is added to the readings, as [tick, output], if anything.
    """

    point: np.ndarray
    step_at: int | None
    noise: np.ndarray | None


class _Coordinates(NamedTuple):
    """The places in a point of the numbers that decide each part of a scenario."""

    starts: np.ndarray
    parameters: np.ndarray
    delay: np.ndarray
    changes: np.ndarray
    setpoints: np.ndarray
    """This and `disturbances` are [stage, signal]."""
    disturbances: np.ndarray
    courses: np.ndarray
    """If there are any, the start that all share comes first, and then each one's own."""


@dataclasses.dataclass(frozen=True)
class Scenarios:
    """A task has a scenario for each point of a unit cube, so that they can be drawn or searched."""

    starts: dict[str, Range]
    parameters: dict[str, Range]
    dead_time: DeadTime
    setpoints: dict[str, Range]
    disturbances: dict[str, Range]
    noise: np.ndarray
    """This is the standard deviation of each output's readings."""
    ticks: int
    pinned: Pin | None = None
    courses: dict[str, Course] = dataclasses.field(default_factory=dict)
    """These set points and disturbances take a course within their ranges. The others step."""

    @property
    def dimensions(self) -> int:
        return sum(part.size for part in self._coordinates)

    @property
    def has_loads(self) -> bool:
        return any(each.span for each in self.disturbances.values())

    @property
    def followed(self) -> list[str]:
        """These outputs follow a set point that moves smoothly."""
        return [name for name in self.setpoints if name in self.courses and self.courses[name].is_smooth]

    @property
    def varied(self) -> np.ndarray:
        """These places in a point decide where a hold ends: parameters, dead times, set points and disturbances."""
        places = self._coordinates
        delays = self.dead_time.ranges[: 1 if self.dead_time.is_shared else None]
        ranges = [*self.parameters.values(), *delays, *self.setpoints.values(), *self.disturbances.values()]
        last = [places.parameters, places.delay[: len(delays)], places.setpoints[-1], places.disturbances[-1]]
        return np.concatenate(last)[[each.span > 0 for each in ranges]]

    def at(self, points: Any, standard_noise: Any = None, step_at: Any = None) -> Scenario:
        """Give the scenario of each point. With `step_at` it is a hold, in which every change begins at that tick."""
        xp = namespace_of(points)
        places = self._coordinates
        noise = None if standard_noise is None else self.noise.astype(np.float32) * standard_noise
        if self.pinned is not None:
            points = xp.broadcast_to(self.pinned.point, points.shape)
            step_at = self.pinned.step_at if step_at is None else step_at
            if noise is not None and self.pinned.noise is not None:
                noise = noise + self.pinned.noise
        moments = zip((_SETPOINT_CHANGE, *_DISTURBANCE_CHANGES), places.changes, strict=True)
        changes = [xp.round(self.ticks * share.at(points[..., place])) for share, place in moments]
        if step_at is not None:
            changes = [xp.full_like(change, step_at) for change in changes]
        starts = drawn(self.starts, points[..., places.starts])
        parameters = drawn(self.parameters, points[..., places.parameters])

        def over_time(ranges: dict[str, Range], stages: np.ndarray, changes: list[Any]) -> dict[str, Knots | Samples]:
            signals: dict[str, Knots | Samples] = {}
            for (name, each), own in zip(ranges.items(), stages.T, strict=True):
                shares = [points[..., place] for place in own]
                if name not in self.courses:
                    signals[name] = Knots.of_steps(list(map(each.at, shares)), changes)
                    continue
                draws = self._draws_of(name, points, starts | parameters)
                if step_at is None:
                    signals[name] = self.courses[name].in_an_episode(draws)
                else:
                    signals[name] = self.courses[name].in_a_hold(draws, shares[0], shares[-1], step_at)
            return signals

        return Scenario(
            starts,
            parameters,
            self.dead_time.drawn(points[..., places.delay]),
            over_time(self.setpoints, places.setpoints, changes[:1]),
            over_time(self.disturbances, places.disturbances, changes[1:]),
            noise,
        )

    def without_courses(self, points: np.ndarray) -> Scenario:
        """Give the scenario of each point with steps across the range of each course, so that rest points cover it."""
        return dataclasses.replace(self, courses={}).at(points)

    def noise_shape(self, count: int) -> tuple[int, int, int]:
        return count, self.ticks + 1, len(self.noise)

    def with_noise(self, points: np.ndarray, rng: np.random.Generator) -> Scenario:
        return self.at(points, rng.standard_normal(self.noise_shape(len(points)), np.float32))

    def of_keys(self, reset_keys: np.ndarray, step_keys: np.ndarray) -> Scenario:
        """Give the episodes that a task plays as an environment, from each one's keys for `reset` and every `step`."""
        points, standard_noise = jax.device_get(_draws(reset_keys, step_keys, self.dimensions, len(self.noise)))
        return self.at(points, standard_noise)

    def stratified(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Give a Latin hypercube of points, of which few stand for many."""
        strata = np.argsort(rng.random((self.dimensions, count))).T
        return ((strata + rng.random(strata.shape)) / count).astype(np.float32)

    def steps(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Give points for steps of the set points under steady disturbances. Play them with a `step_at`.

        The first ends at the middle. Up to two thirds end at corners, and the rest within.
        """
        return self.as_steps(self._operating_points(count, rng))

    def loads(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Give points for steps of the disturbances under steady set points. They end where `steps` do."""
        return self.as_loads(self._operating_points(count, rng))

    def as_steps(self, points: np.ndarray) -> np.ndarray:
        """Keep where each point ends, and let its set points come from the further end of their ranges."""
        places = self._coordinates
        points = points.copy()
        points[:, places.setpoints[0]] = points[:, places.setpoints[-1]] < 0.5
        points[:, places.disturbances[:-1]] = points[:, None, places.disturbances[-1]]
        return points

    def as_loads(self, points: np.ndarray) -> np.ndarray:
        """Keep where each point ends, and let its disturbances come from the further end of their ranges."""
        places = self._coordinates
        points = points.copy()
        points[:, places.setpoints[0]] = points[:, places.setpoints[-1]]
        points[:, places.disturbances[:-1]] = points[:, None, places.disturbances[-1]] < 0.5
        return points

    def parameter_corners(self, most: int, rng: np.random.Generator) -> np.ndarray:
        """Give the shares of the parameters' ranges at their middle, and then at no more than so many corners."""
        is_varied = np.array([each.span > 0 for each in self.parameters.values()], bool)
        corners = _corners(is_varied.sum(), most, rng) if is_varied.any() else np.zeros((0, 0))
        shares = np.full((1 + len(corners), len(is_varied)), 0.5)
        shares[1:, is_varied] = corners
        return shares

    def with_parameters(self, points: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Give the points with these shares of the parameters' ranges."""
        points = points.copy()
        points[:, self._coordinates.parameters] = shares
        return points

    def _operating_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        points = self.stratified(count, rng)
        corners = _corners(len(self.varied), 2 * count // 3, rng)
        points[0] = 0.5
        points[1 : 1 + len(corners), self.varied] = corners
        return points

    def _draws_of(self, name: str, points: Any, initial: dict[str, Any]) -> Draws:
        sizes = [1, *(course.dimensions for course in self.courses.values())]
        [start], *own = np.split(self._coordinates.courses, np.cumsum(sizes)[:-1])
        return Draws(points[..., own[list(self.courses).index(name)]], points[..., start], initial)

    @functools.cached_property
    def _coordinates(self) -> _Coordinates:
        sizes = [len(self.starts), len(self.parameters), len(self.dead_time.ranges), 3]
        sizes += [2 * len(self.setpoints), 3 * len(self.disturbances)]
        sizes.append(bool(self.courses) + sum(course.dimensions for course in self.courses.values()))
        places = _Coordinates(*np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]))
        return places._replace(
            setpoints=places.setpoints.reshape(2, len(self.setpoints)),
            disturbances=places.disturbances.reshape(3, len(self.disturbances)),
        )


def reset_draws(key: Array, dimensions: int, outputs: int) -> tuple[Array, Array]:
    """Give an episode's point and its first standard noise, from the key of its `reset`."""
    point_key, noise_key = jax.random.split(key)
    return jax.random.uniform(point_key, (dimensions,)), jax.random.normal(noise_key, (outputs,))


@functools.partial(jit, effort=Effort.LEAST, static_argnums=(2, 3))
def _draws(reset_keys: Array, step_keys: Array, dimensions: int, outputs: int) -> tuple[Array, Array]:
    points, first = jax.vmap(lambda key: reset_draws(as_key(key), dimensions, outputs))(reset_keys)
    later = jax.vmap(jax.vmap(lambda key: jax.random.normal(as_key(key), (outputs,))))(step_keys)
    return points, jnp.concatenate([first[:, None], later], 1)


def towards_corners(points: np.ndarray) -> np.ndarray:
    return (1 + np.sign(2 * points - 1) * np.abs(2 * points - 1) ** _TOWARDS_CORNERS) / 2


def _corners(dimensions: int, most: int, rng: np.random.Generator) -> np.ndarray:
    """Give all of a unit cube's corners, or else opposite pairs of them at random."""
    if 2**dimensions <= most:
        return np.arange(2**dimensions)[:, None] >> np.arange(dimensions) & 1
    half = np.vstack([np.zeros(dimensions), rng.integers(2, size=(most // 2 - 1, dimensions))])
    return np.vstack([half, 1 - half])
