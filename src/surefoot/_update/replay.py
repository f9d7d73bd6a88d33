"""Sequence replay, first in, first out, uniform or prioritised by rank."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil

from surefoot._core.arrays import Scheduled, take_rows, zero_rows
from surefoot._core.batch import Batch
from surefoot._core.component import Component, checked
from surefoot._core.named_arrays import named_arrays
from surefoot._settings.kinds import Choice, Integer, Optional, Real
from surefoot._settings.recipe import FRACTION
from surefoot.errors import SettingError


class Replay(Component):
    """Each update learns from the newest rollout and from `ratio` times as many older steps."""

    capacity: int | None = checked(Optional(Integer(1)), None, static=True)
    """Steps held, the newest rollout included. `None` holds just what one update uses."""
    ratio: float = checked(Real(above=0), 3.0, static=True)
    length: int | None = checked(Optional(Integer(1)), None, static=True)
    """Steps in a sequence; `None` is a whole rollout. Traces and gradients stop at its ends."""
    start: int = checked(Integer(0), 0, static=True)
    """Steps that must be held before any are replayed."""
    alpha: float = checked(Real(least=0), 0.0, static=True)
    """The sequence of rank i is drawn with probability ∝ i^−alpha, so 0 is uniform."""
    beta: Scheduled = checked(FRACTION, 1.0)
    priority: str = checked(Choice("max", "mean"), "max", static=True)
    """How a sequence's absolute value errors make its priority."""


class Draw(NamedTuple):
    slots: np.ndarray
    probability: np.ndarray
    weight: np.ndarray


class ReplayBuffer:
    """The sequences of a `Replay`, on the host. `row` gives the shapes of one step of one environment."""

    def __init__(self, replay: Replay, row: Batch, rollout_steps: int, num_envs: int) -> None:
        self.replay = replay
        self.length = min(replay.length or rollout_steps, rollout_steps)
        self.per_rollout = math.ceil(rollout_steps / self.length) * num_envs
        wanted = math.ceil(replay.ratio * self.per_rollout)
        self.slots = self.per_rollout + wanted if replay.capacity is None else replay.capacity // self.length
        self.per_update = min(wanted, self.slots - self.per_rollout)
        self._check_size(row)
        self.sequences: Batch = zero_rows(row, (self.slots, self.length))
        self.priorities = np.zeros(self.slots)
        self.added = 0

    @property
    def held(self) -> int:
        """The number of sequences."""
        return min(self.added, self.slots)

    def add(self, rollout: Batch) -> np.ndarray:
        """Store a rollout over the oldest sequences, at top priority. Gives its slots."""
        slots = (self.added + np.arange(self.per_rollout)) % self.slots
        new = rollout.windowed(self.length)
        for stored, values in zip(jax.tree.leaves(self.sequences), jax.tree.leaves(new), strict=True):
            stored[slots] = values.swapaxes(0, 1)
        self.priorities[slots] = np.inf
        self.added += self.per_rollout
        return slots

    def draw(self, count: int, beta: float, rng: np.random.Generator, without: Any = ()) -> Draw:
        """A stratified sample: one draw from each of `count` equal slices of the probability."""
        # Newest first, so that ties in priority go to the newer sequence.
        slots = (self.added - 1 - np.arange(self.held)) % self.slots
        slots = slots[~np.isin(slots, without)]
        if self.replay.alpha:
            slots = slots[np.argsort(-self.priorities[slots], kind="stable")]
        probability = np.arange(1, len(slots) + 1) ** -self.replay.alpha
        probability /= probability.sum()
        ranks = np.searchsorted(np.cumsum(probability), (np.arange(count) + rng.random(count)) / max(count, 1))
        ranks = np.minimum(ranks, len(slots) - 1)
        weight = (len(slots) * probability[ranks]) ** -beta
        return Draw(slots[ranks], probability[ranks], weight / weight.max(initial=0))

    def batch_with(self, rollout: Batch, beta: float, rng: np.random.Generator) -> tuple[Batch, np.ndarray]:
        """Add a rollout; give it with older sequences beside it, and the slots of the real columns.

        The shape never changes: while there is too little to replay, the other columns are invalid.
        """
        newest = self.add(rollout)
        ready = self.held * self.length >= self.replay.start
        older = self.draw(min(self.per_update, self.held - len(newest)) * ready, beta, rng, without=newest)
        real, padding = np.concatenate([newest, older.slots]), self.per_update - len(older.slots)
        columns = np.pad(real, (0, padding), "edge")
        batch = jax.tree.map(lambda x: np.ascontiguousarray(x[columns].swapaxes(0, 1)), self.sequences)
        weight = np.pad(older.weight, (len(newest), padding), constant_values=1).astype(np.float32)
        valid = batch.valid & (np.arange(len(columns)) < len(real))
        replayed, repeats = np.arange(len(columns)) >= len(newest), (self.length, 1)
        return batch.replace(valid=valid, weight=np.tile(weight, repeats), replayed=np.tile(replayed, repeats)), real

    def refresh(self, slots: np.ndarray, errors: np.ndarray) -> None:
        """Set priorities from absolute value errors, [time, column], whose first columns are `slots`."""
        valid = self.sequences.valid[slots].T
        errors = np.where(valid, np.nan_to_num(errors[:, : len(slots)]), 0)
        by_mean = self.replay.priority == "mean"
        self.priorities[slots] = errors.sum(0) / np.maximum(valid.sum(0), 1) if by_mean else errors.max(0)

    def snapshot(self) -> dict[str, Any]:
        held = take_rows(self.sequences, np.s_[: self.held])
        return {"sequences": named_arrays(held), "priorities": self.priorities, "added": self.added}

    def restore(self, snapshot: dict[str, Any]) -> None:
        own = named_arrays(self.sequences)
        if own.keys() != snapshot["sequences"].keys() or snapshot["priorities"].shape != self.priorities.shape:
            raise SettingError("The saved replay does not fit this algorithm's.")
        self.priorities[:], self.added = snapshot["priorities"], snapshot["added"]
        for name, stored in own.items():
            stored[: self.held] = snapshot["sequences"][name]

    def _check_size(self, row: Batch) -> None:
        steps = self.slots * self.length
        if self.slots < self.per_rollout:
            needed = self.per_rollout * self.length
            raise SettingError(f"replay_capacity ({self.replay.capacity}) must hold one rollout: {needed} steps.")
        if self.replay.start > steps:
            raise SettingError(f"replay_start ({self.replay.start}) is more than replay can hold ({steps} steps).")
        size = steps * sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(row))
        if size > (available := _available_memory()):
            raise SettingError(
                f"replay_capacity of {steps:,} steps needs {size / 1e9:,.1f} GB, "
                f"but only {available / 1e9:,.1f} GB of memory is available."
            )


def _available_memory() -> float:
    limit = Path("/sys/fs/cgroup/memory.max")  # a container may allow less than the machine has
    text = limit.read_text().strip() if os.access(limit, os.R_OK) else ""
    return min(psutil.virtual_memory().available, int(text) if text.isdigit() else math.inf)
