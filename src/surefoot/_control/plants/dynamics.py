"""The seam between a plant, of whatever kind, and all that simulates it."""

import abc
import contextlib
import copy
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PyTree

from surefoot._control.ranges import Range


class Drive(NamedTuple):
    """What reaches a plant during one tick. Dead time ends within the tick, so each input has two values.

    Attributes:
        older: The value that acts first.
        newer: The value that acts for the rest of the tick.
        fraction: The share of the tick for which the older value acts.
        coming: The value that acts as the next tick begins. Without a dead time it is unknown, and is the newer one.
    """

    older: Any
    newer: Any
    fraction: Any
    coming: Any

    @property
    def mean(self) -> Array:
        return self.fraction * self.older + (1 - self.fraction) * self.newer


class Rates(NamedTuple):
    """A plant in continuous time.

    Attributes:
        dynamics: Their change in a tick is the state's rate times the tick's length.
        latches: The places of the states that only hold each command for the outputs, if there are any.
        names: The names of the other states, if they have any.
        has_clock: It is true where the last state only counts the ticks.
    """

    dynamics: "Dynamics"
    latches: np.ndarray
    names: tuple[str, ...] = ()
    has_clock: bool = False


class Dynamics(abc.ABC):
    """How a plant moves. Starts and parameters are dicts of scalars, and the three abstract methods can be traced.

    Each subclass is a pytree, whose numbers are arguments of compiled code, or else is registered as static.

    Attributes:
        is_compiled: It is false where the methods call out to a simulator on the host, which gives no gradient.
        is_sequential: It is true where episodes are far quicker one after another than side by side.
        has_steps: It is true where rounding, a dead band or a relay stands between an input or a disturbance and an
            output. Slopes pass through it, so they describe only moves that are large beside it.
    """

    is_compiled = True
    is_sequential = False
    has_steps: bool = False

    @abc.abstractmethod
    def start(self, starts: dict[str, Any], parameters: dict[str, Any], slot: Array) -> PyTree:
        """Give the first state. `slot` is one of `slots`."""

    @abc.abstractmethod
    def advance(self, state: PyTree, drive: Drive, parameters: dict[str, Any]) -> PyTree:
        """Give the state one tick later."""

    @abc.abstractmethod
    def signals(self, state: PyTree, parameters: dict[str, Any]) -> dict[str, Array]:
        """Give the true value of each state and each output, by name."""

    @property
    def is_known_between_ticks(self) -> bool:
        return False

    def between_ticks(self, state: PyTree, drive: Drive, parameters: dict[str, Any]) -> dict[str, Array]:
        """Where they are known, give the `signals` at some moments within the tick that `advance` would take."""
        raise NotImplementedError

    def signals_within(
        self, state: PyTree, after: PyTree, drive: Drive, parameters: dict[str, Any], share: Array
    ) -> dict[str, Array]:
        """Give the `signals` after a share of the tick from `state` to `after`. Unless known, they lie on a line."""
        ends = (self.signals(state, parameters), self.signals(after, parameters))
        return jax.tree.map(lambda first, last: first + share * (last - first), *ends)

    def known_at(self, shares: np.ndarray) -> "Dynamics":
        """Give dynamics that are ready for `signals_within` at these shares of a tick."""
        return self

    def late_readings(self, state: PyTree, parameters: dict[str, Any]) -> dict[str, Array]:
        """Give what each sensor that has a dead time shows now, in the place of its output's true value."""
        return {}

    def with_steps(self, substeps: Any, ticks: Any) -> "Dynamics":
        """Give dynamics whose `advance` covers so many ticks in so many steps. Only integrated equations change."""
        return self

    def compensated(self) -> "Dynamics":
        """Give dynamics that keep the rounding errors of their state, so that a very small change is not lost."""
        return self

    def straight_through(self) -> "Dynamics":
        """Give dynamics with the same values, in which no step leaves a gradient of 0."""
        return self

    def to_linearize(self) -> "Dynamics":
        """Give the dynamics on which rest points and slopes are found."""
        return self

    def smoothed(self) -> "Dynamics | None":
        """Of dynamics `to_linearize`, give those without their steps and their friction, if they have any."""
        return None

    def as_rates(self) -> "Rates | None":
        """Give the plant in continuous time, if it is written so."""
        return None

    def check_disturbances(self, names: Collection[str]) -> None:
        """Refuse any of these parameters that cannot step within an episode."""
        return

    def starting_within(self, limits: Mapping[str, Range]) -> "Dynamics":
        """Where the starts are not the user's own choice, leave out those that are at a limit."""
        return self

    def earlier_command(self, starts: dict[str, Any], rest: Any) -> Any:
        """Give the command that was applied before the start."""
        return rest

    def fingerprint(self, parameters: Collection[str]) -> str:
        """Give a digest of the user's code as it stands now. Compiled code is kept under it."""
        return ""

    def identity(self) -> object:
        """Give what a run's digest is taken of."""
        return self

    @contextlib.contextmanager
    def precise(self) -> Iterator["Dynamics"]:
        """Turn on double precision, and give the dynamics to trace in it.

        JAX remembers the precision that it first gave a NumPy array, so these dynamics have arrays of their own.
        """
        with jax.enable_x64(True):
            yield copy.deepcopy(self) if self.is_compiled else self

    @contextlib.contextmanager
    def slots(self, count: int) -> Iterator[np.ndarray]:
        """Give a number for each of the copies that are to run side by side."""
        yield np.zeros(count, np.int32)

    def raise_faults(self) -> None:
        """Raise the first fault that a simulator has met since the last call. Compiled code cannot raise one."""
        return
