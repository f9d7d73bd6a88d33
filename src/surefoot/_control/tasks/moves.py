"""The public `Moves`, and their course."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from surefoot._control.namespace import namespace_of
from surefoot._control.ranges import Range, Value, read_range
from surefoot._control.tasks.courses import Course, Draws
from surefoot._settings.kinds import Choice, Optional
from surefoot.errors import SettingError

# A shape is drawn from this part of the unit range. Its upper half gives the S-curves.
_SHAPES = {None: Range(0.0, 1.0), "trapezoid": Range(0.0, 0.0), "s-curve": Range(0.5, 1.0)}
# Two positions that are drawn at random lie this share of their range apart, on average.
_USUAL_DISTANCE = 1 / 3
# By default a dwell lasts these shares of the time of a usual move.
_DWELL = Range(0.25, 1.0)
# Enough moves are drawn for an episode in which they are this many times as quick as usual.
_SPARE = 2
_MOST_MOVES = 2_000
# A move draws its dwell, its target, its speed, its acceleration and its shape.
_DRAWS_A_MOVE = 5
_TINY = 1e-20


class Moves:
    """Random point-to-point moves, each from rest to rest after a dwell. A `Task` takes them in place of a range.

    A set point's first move begins where its output starts. Every `(low, high)` is drawn anew for each move.

    Args:
        positions: The `(low, high)` in which each move ends.
        speed: The most that a move may travel in one unit of time. A short move does not reach it.
        acceleration: The most by which its speed may change in one unit of time.
        dwell: The time at rest before each move. By default, from a quarter to the whole of a usual move's time.
        shape: A `trapezoid` of speed has steps of acceleration, and an `s-curve` has ramps. By default, either.

    Example:
        ```python
        import surefoot

        moves = surefoot.Moves((0, 100), speed=(300, 800), acceleration=(5e3, 15e3))
        ```
    """

    def __init__(
        self,
        positions: Value,
        *,
        speed: Value,
        acceleration: Value,
        dwell: Value | None = None,
        shape: str | None = None,
    ) -> None:
        self._positions = read_range("Moves' positions", positions)
        self._speed = read_range("Moves' speed", speed)
        self._acceleration = read_range("Moves' acceleration", acceleration)
        if not self._positions.span:
            raise SettingError(f"Moves' positions must be a (low, high) to move within, not {self._positions.low:g}.")
        if min(self._speed.low, self._acceleration.low) <= 0:
            raise SettingError("Moves' speed and acceleration must be above 0.")
        usual_dwell = [share * self._usual_time for share in _DWELL]
        self._dwell = read_range("Moves' dwell", usual_dwell if dwell is None else dwell)
        if self._dwell.low < 0:
            raise SettingError("Moves' dwell must not be below 0.")
        self._shape = Optional(Choice("trapezoid", "s-curve")).read("Moves' shape", shape)

    def __repr__(self) -> str:
        return f"Moves({', '.join(f'{name}={value!r}' for name, value in self._record().items())})"

    @property
    def _usual_time(self) -> float:
        distance = _USUAL_DISTANCE * self._positions.span
        speed = min(self._speed.middle, math.sqrt(distance * self._acceleration.middle))
        return distance / speed + speed / self._acceleration.middle

    def _record(self) -> dict[str, Any]:
        """Give its keywords as JSON, which a task takes in its place."""
        ranges = {name: list(getattr(self, f"_{name}")) for name in ("positions", "speed", "acceleration", "dwell")}
        return ranges | {"shape": self._shape}


class Origin(NamedTuple):
    """Where an output starts, as a constant plus a weight times each of some starts and parameters."""

    constant: float
    weights: dict[str, float]


class _Move(NamedTuple):
    """Each field has an entry for each move, along a last axis.

    Attributes:
        origin: Where it begins.
        target: Where it ends.
        begins: The time at which it begins.
        speed: Its top speed.
        ramp_time: It takes this long to reach that speed, and as long to stop.
        stops_after: It begins to stop this long after it began.
        rounding: The acceleration builds up in this share of the ramp's time, and dies away in as much.
    """

    origin: Any
    target: Any
    begins: Any
    speed: Any
    ramp_time: Any
    stops_after: Any
    rounding: Any

    @property
    def ends(self) -> Any:
        return self.begins + self.stops_after + self.ramp_time

    def position(self, time: Any) -> Any:
        xp = namespace_of(self.origin)
        elapsed = time - self.begins
        travel = self._ramp(elapsed) - self._ramp(elapsed - self.stops_after)
        return xp.where(time < self.ends, self.origin + xp.sign(self.target - self.origin) * travel, self.target)

    def _ramp(self, elapsed: Any) -> Any:
        """Give the distance of a start from rest to the top speed, which is then kept."""
        xp = namespace_of(elapsed)
        share = xp.clip(elapsed / self.ramp_time, 0, 1)
        rounding = self.rounding
        building_up = share**3 / (6 * xp.maximum(rounding, _TINY) * (1 - rounding))
        steady = (share**2 - rounding * share + rounding**2 / 3) / (2 * (1 - rounding))
        dying_away = share - 0.5 + (1 - share) ** 3 / (6 * xp.maximum(rounding, _TINY) * (1 - rounding))
        within = xp.where(share < rounding, building_up, xp.where(share > 1 - rounding, dying_away, steady))
        return self.speed * (self.ramp_time * within + xp.maximum(elapsed - self.ramp_time, 0))


class MovesCourse(Course):
    """A move after the first is made only if it ends within the episode. With no origin, it draws where it begins."""

    def __init__(self, moves: Moves, dt: float, ticks: int, length: int) -> None:
        self._moves = moves
        self._dt = dt
        self._origin: Origin | None = None
        self._count = math.ceil(_SPARE * ticks * dt / (moves._usual_time + moves._dwell.middle))
        if self._count > _MOST_MOVES:
            raise SettingError(f"An episode would have over {_MOST_MOVES // _SPARE:,} moves. Shorten the duration.")
        if moves._dwell.low >= ticks * dt:
            raise SettingError(f"No move would begin, since the dwell of {moves._dwell.low:.3g} outlasts the duration.")
        self.ticks = ticks
        self.length = length
        self.dimensions = 1 + _DRAWS_A_MOVE * self._count
        self.range = moves._positions

    def from_origin(self, origin: Origin) -> "MovesCourse":
        other = copy.copy(self)
        other._origin = origin
        return other

    def record(self) -> Any:
        return self._moves._record()

    def values(self, draws: Draws) -> Any:
        xp = namespace_of(draws.own)
        moves = self._planned(draws, self._of_each_move(draws))
        times = self._dt * np.arange(self.length)
        is_made = moves.ends <= self._dt * self.ticks
        place = xp.zeros((*moves.begins.shape[:-1], self.length), int)
        for power in reversed(range((self._count - 1).bit_length())):
            further = xp.minimum(place + 2**power, self._count - 1)
            has_begun = xp.take_along_axis(xp.where(is_made, moves.begins, np.inf), further, -1) <= times
            place = xp.where(has_begun, further, place)
        return _Move(*(xp.take_along_axis(field, place, -1) for field in moves)).position(times)

    def _way_to(self, draws: Draws, share: Any) -> Any:
        dwell, _, *others = (each[..., :1] for each in self._of_each_move(draws))
        return self._planned(draws, [dwell, share[..., None], *others]).position(self._dt * np.arange(self.length))

    def _of_each_move(self, draws: Draws) -> list[Any]:
        xp = namespace_of(draws.own)
        return xp.split(draws.own[..., 1:].astype(float), _DRAWS_A_MOVE, -1)

    def _planned(self, draws: Draws, shares: list[Any]) -> _Move:
        xp = namespace_of(draws.own)
        given = self._moves
        ranges = (given._dwell, given._positions, given._speed, given._acceleration, _SHAPES[given._shape])
        dwell, target, most_speed, most_acceleration, shape = map(Range.at, ranges, shares)
        origin = xp.concatenate([self._first_position(draws)[..., None], target[..., :-1]], -1)
        distance = xp.maximum(xp.abs(target - origin), _TINY)
        rounding = xp.where(shape < 0.5, 0, shape / 2)
        mean_acceleration = most_acceleration * (1 - rounding)
        speed = xp.minimum(most_speed, xp.sqrt(distance * mean_acceleration))
        ramp_time = speed / mean_acceleration
        stops_after = distance / speed
        begins = xp.cumsum(dwell + stops_after + ramp_time, -1) - stops_after - ramp_time
        return _Move(origin, target, begins, speed, ramp_time, stops_after, rounding)

    def _first_position(self, draws: Draws) -> Any:
        drawn = self.range.at(draws.own[..., 0].astype(float))
        if self._origin is None or not self._origin.weights.keys() <= draws.initial.keys():
            return drawn
        terms = (weight * draws.initial[name] for name, weight in self._origin.weights.items())
        return sum(terms, 0 * drawn + self._origin.constant)
