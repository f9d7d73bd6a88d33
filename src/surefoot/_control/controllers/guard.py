"""The guard, which stands between any control law and the actuators. All is in the plant's units."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import PyTree

from surefoot._control.levels import Levels, at_levels
from surefoot._control.namespace import namespace_of
from surefoot._control.plain_module import PlainModule
from surefoot._core.status import Status
from surefoot.errors import SpaceError
from surefoot.errors._hints import brief

HOLD_TICKS = 10
# Anything larger counts as infinite, so that no sum of readings overflows.
LARGEST_READING = 1e30
# After a bumpless transfer, this share of the gap to the law's own command is left after each tick.
_GAP_DECAY = 0.9
# A command is at a bound within this share of its range.
_AT_BOUND = 1e-4


class Guarded(NamedTuple):
    """What the guard makes of a law's command."""

    command: Any
    cut: Any
    """The bounds and the rate limits took this much off the command."""
    memory: dict[str, Any]


class Guard(PlainModule):
    """It holds the command through bad readings, limits its rate, and makes a transfer bumpless.

    Attributes:
        low: The lower bound of each input.
        high: The upper bound of each input.
        rest: The command that counts as applied before the first tick.
        safe: The command that it gives when readings stay bad.
        most_move: The most that each input may move in a tick, or `None` if no rate is limited.
        hold_ticks: It holds the last command for this many ticks of bad readings.
        levels: The only values that each input takes, or `None` if all take any.
    """

    low: Any
    high: Any
    rest: Any
    safe: Any
    most_move: Any
    hold_ticks: Any
    levels: Levels | None = None

    @classmethod
    def of(
        cls,
        low: Any,
        high: Any,
        rest: Any,
        safe: Any,
        most_moves: Sequence[float | None] = (),
        hold_ticks: int = HOLD_TICKS,
        levels: Sequence[Any] | None = None,
    ) -> Self:
        """Make one from plain numbers, as `record` gives them."""
        moves = np.array([LARGEST_READING if move is None else move for move in most_moves], float)
        return cls(
            low=np.array(low, float),
            high=np.array(high, float),
            rest=np.array(rest, float),
            safe=np.array(safe, float),
            most_move=moves if (moves < LARGEST_READING).any() else None,
            hold_ticks=np.array(hold_ticks, float),
            levels=tuple(None if own is None else np.array(own, float) for own in levels) if levels else None,
        )

    def record(self) -> dict[str, Any]:
        moves = np.full(len(self.low), LARGEST_READING) if self.most_move is None else self.most_move
        record = {name: getattr(self, name).tolist() for name in ("low", "high", "rest", "safe")} | {
            "most_moves": [move if move < LARGEST_READING else None for move in moves.tolist()],
            "hold_ticks": int(self.hold_ticks),
        }
        if self.levels is not None:
            record["levels"] = [None if own is None else own.tolist() for own in self.levels]
        return record

    def without_levels(self) -> Self:
        return dataclasses.replace(self, levels=None)

    def is_at_bound(self, commands: np.ndarray) -> np.ndarray:
        """Flag the commands, [..., input], that have no room to move further one way."""
        return np.minimum(commands - self.low, self.high - commands) < _AT_BOUND * (self.high - self.low)

    def limited(self, command: Any, last: Any) -> Any:
        """Keep a command within its bounds and its rate limit. Unlike a clip, this has a whole slope at a bound."""
        xp = namespace_of(self.low, command, last)
        low = self.low
        high = self.high
        if self.most_move is not None:
            low = xp.clip(last - self.most_move, self.low, self.high)
            high = xp.clip(last + self.most_move, self.low, self.high)
        return saturated(command, low, high)

    def at_levels(self, limited: Any, last: Any) -> Any:
        """Give the levels for a command that is within the limits.

        What this takes off is no cut. An integrator that stopped for it would never come to the next level.
        """
        return at_levels(self.levels, limited, last, self.most_move)

    def restarts(self, memory: dict[str, Any]) -> Any:
        """Say whether the command that is applied now is not the law's own."""
        return (memory["bumpless"][0] > 0) | (memory["missed"][0] > self.hold_ticks)

    def check(self, memory: dict[str, Any], wanted: Any, is_sound: Any) -> Guarded:
        """Decide the command to apply, from the one that the law wants and whether its readings were sound."""
        xp = namespace_of(self.low, memory["applied"], wanted, is_sound)
        # With no command to hold, a bad first reading gets the safe one.
        first = xp.where(is_sound, self.rest, self.safe)
        last = xp.where(memory["has_begun"] + memory["bumpless"] > 0, memory["applied"], first)
        gap = xp.where(self.restarts(memory), last - wanted, _GAP_DECAY * memory["gap"])
        missed = xp.where(is_sound, 0.0, xp.minimum(memory["missed"] + 1, self.hold_ticks + 1))
        gives_up = missed > self.hold_ticks
        unlimited = xp.where(is_sound, wanted + gap, xp.where(gives_up, self.safe, last))
        limited = self.limited(unlimited, last)
        command = self.at_levels(limited, last)
        fault = xp.where(gives_up, float(Status.SAFE_COMMAND), float(Status.BAD_OBSERVATION))
        after = {
            "applied": command,
            "bumpless": xp.where(is_sound, 0.0, memory["bumpless"]),
            "gap": xp.where(is_sound, gap, memory["gap"]),
            "has_begun": xp.ones_like(memory["has_begun"]),
            "missed": missed,
            "status": xp.where(is_sound, float(Status.OK), fault),
        }
        return Guarded(command, unlimited - limited, after)


def first_memory(inputs: int) -> dict[str, Any]:
    """Give a guard's memory at the start. In the order of its keys, it begins with `applied` and `bumpless`."""
    flags = {name: np.zeros(1, np.float32) for name in ("bumpless", "has_begun", "missed", "status")}
    return flags | {name: np.zeros(inputs, np.float32) for name in ("applied", "gap")}


def memory_to_take_over(applied: Any) -> dict[str, Any]:
    """Give a guard's memory for a bumpless transfer from the command that is applied now."""
    return first_memory(len(applied)) | {"applied": applied, "bumpless": np.ones(1, np.float32)}


def read_command(given: Any, names: Sequence[Any], title: str = "take_over") -> np.ndarray:
    """Read a user's command, which is in the order of the inputs or by their names."""
    try:
        values = [given[name] for name in names] if isinstance(given, Mapping) else given
        command = np.array(values, np.float32).reshape(len(names))
    except (LookupError, TypeError, ValueError):
        command = np.array(np.nan)
    if not np.isfinite(command).all():
        raise SpaceError(f"{title} needs a finite number for each of {list(names)}, not {brief(given)}.")
    return command


def saturated(command: Any, low: Any, high: Any) -> Any:
    xp = namespace_of(command, low, high)
    return xp.where(command < low, low, xp.where(command > high, high, command))


def is_readable(values: PyTree) -> Any:
    """Say whether all the values are finite. A comparison is false of a NaN, and every toolchain has one."""
    leaves = jax.tree.leaves(values)
    xp = namespace_of(*leaves)
    flat = xp.concatenate([xp.reshape(leaf, -1) for leaf in leaves])
    return (xp.abs(flat) < LARGEST_READING).all()
