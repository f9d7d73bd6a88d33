"""A correction on top of a base controller."""

import abc
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PyTree

from surefoot._control.controllers.features import Features
from surefoot._control.controllers.guard import LARGEST_READING, saturated
from surefoot._control.controllers.law import Law
from surefoot._control.controllers.monitor import FallbackMonitor
from surefoot._control.controllers.retuning import Retuning
from surefoot._control.controllers.supervision import Supervision
from surefoot._control.plain_module import PlainModule


class Correction(PlainModule):
    """Any function from features to an action from −1 to 1, such as a network. It may have a memory."""

    def start(self) -> PyTree:
        return None

    @abc.abstractmethod
    def __call__(self, memory: PyTree, features: PyTree) -> tuple[Array, PyTree]:
        """Give the action and the next memory."""


class GivenCorrection(Correction):
    """An action that was decided elsewhere."""

    action: Any

    def __call__(self, memory: PyTree, features: PyTree) -> tuple[Array, PyTree]:
        return self.action, memory


class _Pending(NamedTuple):
    state: dict[str, PyTree]
    """The base's part of it is what the base proposed."""
    readings: PyTree
    cut: Array
    report: tuple[PyTree, PyTree]


class ResidualLaw(Law):
    """The command is the base's, plus `authority` × each input's range × the correction's action.

    With no base, the action alone spans the inputs' ranges.

    Attributes:
        base: The controller that is corrected, if any.
        correction: What gives the action.
        authority: The most that the correction may add, as a share of each input's range.
        centre: The middle of each input's range.
        half_range: Half of each input's range.
        low: The lower bound of each input.
        high: The upper bound of each input.
        features: What the correction is shown. Without them, it sees the readings as they are.
        monitor: What fades the correction out when the loop is not the one that it was trained in.
        supervision: If it is given, the action moves the base's set points, and is not added to its command.
        retuning: A change of the base's gains. It fades out with the correction, and does nothing without authority.
    """

    base: Law | None
    correction: Correction
    authority: Any
    centre: Any
    half_range: Any
    low: Any
    high: Any
    features: Features | None = None
    monitor: FallbackMonitor | None = None
    supervision: Supervision | None = None
    retuning: Retuning | None = None

    def start(self, rest: Any) -> dict[str, PyTree]:
        return self._first_state(rest) | {"base": {} if self.base is None else self.base.start(rest)}

    def init(self, command: Any) -> dict[str, PyTree]:
        return self._first_state(command) | {"base": {} if self.base is None else self.base.init(command)}

    def restart(self, state: dict[str, PyTree], applied: Any, takes_over: Any) -> dict[str, PyTree]:
        after = dict(state)
        if self.base is not None:
            after["base"] = self.base.restart(state["base"], applied, takes_over)
        if self.features is not None:
            after |= self.features.restart(state, applied)
        if self.monitor is not None:
            after["monitor"] = self.monitor.restart(state["monitor"])
        return after

    def shown(self, state: dict[str, PyTree], readings: PyTree) -> PyTree:
        """Give what the correction sees at this tick."""
        return readings if self.features is None else self.features(state, readings)

    def propose(self, state: dict[str, PyTree], readings: PyTree) -> tuple[Array, _Pending]:
        after = dict(state)
        shown = self.shown(state, readings)
        action, after["network"] = self.correction(state["network"], shown)
        action = saturated(jnp.where(jnp.abs(action) < LARGEST_READING, action, 0.0), -1.0, 1.0)
        share = 1.0
        if self.monitor is not None and self.features is not None:
            after["monitor"] = self.monitor.step(state["monitor"], readings, self.features.last_command(state))
            share = 1 - after["monitor"]["faded"]
            action *= share
        if self.base is None:
            unlimited = self.centre + self.half_range * action
        else:
            base = self.base
            if self.retuning is not None:
                base = self.retuning.law(base, jnp.where(self.authority > 0, share, 0.0))
            if self.supervision is None:
                proposed, after["base"] = base.propose(state["base"], readings)
            else:
                proposed, after["base"] = self.supervision.propose(
                    base, state["base"], readings, self.authority * action
                )
                action *= self.supervision.is_added
            unlimited = saturated(proposed, self.low, self.high) + 2 * self.authority * self.half_range * action
        command = saturated(unlimited, self.low, self.high)
        return command, _Pending(after, readings, unlimited - command, (shown, state["network"]))

    def track(self, pending: _Pending, applied: Any, cut: Any) -> dict[str, PyTree]:
        state = dict(pending.state)
        if self.base is not None:
            state["base"] = self.base.track(state["base"], applied, cut + pending.cut)
        if self.features is not None:
            state |= self.features.step(state, pending.readings, applied)
        if self.monitor is not None:
            # What the filters remember of a fault would mislead the correction when it comes back.
            state["has_begun"] *= state["monitor"]["faded"] < 1
        return state

    def status(self, state: dict[str, PyTree]) -> Any:
        return 0.0 if self.monitor is None else state["monitor"]["cause"][0]

    def report(self, pending: _Pending) -> tuple[PyTree, PyTree]:
        """Give what the correction saw, and its memory before that."""
        return pending.report

    @property
    def is_compiled(self) -> bool:
        return self.base is None or self.base.is_compiled

    def _first_state(self, command: Any) -> dict[str, PyTree]:
        filters = {} if self.features is None else self.features.init(command)
        return filters | {"network": self.correction.start(), "monitor": self.monitor and self.monitor.start()}
