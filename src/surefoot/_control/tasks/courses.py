"""A course is the way that a set point or a disturbance takes through an episode, if it is not to step at random."""

import abc
import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.namespace import namespace_of
from surefoot._control.ranges import Range

# A course jumps if one tick can take it across this share of its range.
_JUMP = 0.2
# Its pace is measured on this many episodes, or on as many as have this many ticks in all.
_PACED_EPISODES = 64
_PACED_TICKS = 2_000_000


class Samples(NamedTuple):
    """A signal with a value for each tick from the tick `begins`. Before and after them, the nearest one holds."""

    begins: Any
    values: Any

    @property
    def change(self) -> np.ndarray:
        """In stacked holds, this is how far it goes once the loop has settled. One that began at once goes nowhere."""
        return np.where(self.begins > 0, self.values[:, -1] - self.values[:, 0], 0)

    def at(self, tick: Array) -> Array:
        place = jnp.clip(jnp.asarray(tick, int) - self.begins, 0, len(self.values) - 1)
        return jnp.asarray(self.values).at[place].get(mode="promise_in_bounds")

    def on_the_host(self, ticks: np.ndarray) -> np.ndarray:
        """Give stacked signals at ticks that are [scenario, tick]."""
        places = np.clip(ticks.astype(int) - np.asarray(self.begins)[:, None], 0, self.values.shape[1] - 1)
        return np.take_along_axis(np.asarray(self.values), places, 1)

    def settled(self) -> "Samples":
        """Give stacked holds in which a signal that began at once has already arrived."""
        return self._replace(begins=np.where(self.begins > 0, self.begins, -self.values.shape[1]).astype(np.int32))


class Draws(NamedTuple):
    """What decides a course in an episode. Any leading axes are of episodes.

    Attributes:
        own: The course's own numbers between 0 and 1, along the last axis.
        start: The share of its range of starts at which a profile begins. All of a task's profiles have the same.
        initial: The values that the plant's states and parameters have at the start.
    """

    own: Any
    start: Any
    initial: dict[str, Any]


class Pace(NamedTuple):
    """These are a signal's largest first and second differences from tick to tick."""

    speed: float
    acceleration: float


class Course(abc.ABC):
    """It serves NumPy and compiled code alike.

    Attributes:
        ticks: An episode has this many.
        length: It gives this many values, which cover the episode and the preview from its last tick.
        dimensions: It takes this many numbers of its own from a scenario's point.
        range: It stays within this.
    """

    ticks: int
    length: int
    dimensions: int
    range: Range

    @abc.abstractmethod
    def values(self, draws: Draws) -> Any:
        """Give its value at each tick, along a last axis."""

    @abc.abstractmethod
    def record(self) -> Any:
        """Describe it briefly as JSON, so that two courses that differ have different records."""

    @property
    def fixed_count(self) -> int | None:
        """If nothing in it has a range, this is the number of profiles that it chooses from."""
        return None

    @functools.cached_property
    def pace(self) -> Pace:
        rng = np.random.default_rng(0)
        count = int(np.clip(_PACED_TICKS // self.length, 2, _PACED_EPISODES))
        values = self.values(Draws(rng.random((count, self.dimensions)), rng.random(count), {}))
        speed, acceleration = (float(np.abs(np.diff(values, order)).max(initial=0)) for order in (1, 2))
        return Pace(speed, acceleration)

    @property
    def is_smooth(self) -> bool:
        """It is true of one that moves and never jumps, which a controller can follow closely."""
        return 0 < self.pace.speed <= _JUMP * self.range.span

    def in_an_episode(self, draws: Draws) -> Samples:
        return _samples(0, self.values(draws), draws)

    def in_a_hold(self, draws: Draws, first: Any, last: Any, step_at: int) -> Samples:
        """Go from the share `first` of the range to the share `last` at a tick, and stay there.

        A step would ask of a loop what its task never does. So a smooth course takes its own way to `last`, and where
        the two shares are the same, it does so at once.
        """
        xp = namespace_of(first)
        if self.is_smooth:
            return _samples(xp.where(first == last, 0, step_at), self._way_to(draws, last), draws)
        shares = xp.where(np.arange(self.length) == 0, first[..., None], last[..., None])
        return _samples(step_at - 1, self.range.at(shares), draws)

    def _way_to(self, draws: Draws, share: Any) -> Any:
        """Give the values of an episode until they first reach this share of their own range."""
        values = self.values(draws)[..., : self.ticks + 1]
        xp = namespace_of(values)
        low = values.min(-1, keepdims=True)
        high = values.max(-1, keepdims=True)
        level = xp.minimum(low + share[..., None] * (high - low), high)
        has_reached = xp.where(values[..., :1] < level, values >= level, values <= level)
        return xp.take_along_axis(values, xp.minimum(np.arange(self.length), has_reached.argmax(-1)[..., None]), -1)


def _samples(begins: Any, values: Any, draws: Draws) -> Samples:
    xp = namespace_of(draws.own)
    return Samples(xp.full(values.shape[:-1], begins, np.int32), values.astype(draws.own.dtype))
