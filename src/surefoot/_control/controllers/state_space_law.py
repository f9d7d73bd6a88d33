"""The arithmetic of a linear controller in state-space form."""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from surefoot._control.controllers.anticipation import Anticipation
from surefoot._control.controllers.guard import saturated
from surefoot._control.controllers.law import Law
from surefoot._control.controllers.linear_signals import Difference
from surefoot._control.controllers.spec import setpoint_of
from surefoot._control.namespace import namespace_of


class Proposal(NamedTuple):
    """A tick, before anti-windup has decided how far the states move."""

    state: dict[str, Any]
    signals: Any
    integral_increment: Any
    command: Any
    cut: Any
    """The inputs' bounds took this much off the command."""
    bias: Any
    """This has the feedforward from any previews."""


class StateSpaceLaw(Law):
    """With v for the signals less their centres, the command is bias + c·x + d·v + the integral.

    In a tick x changes by a·x + b·v + b_applied·(applied − bias) − b_cut·cut, and the integral by ki times the first
    signals. Both are compensated sums, and `a` holds the change and not the next value, so slow poles keep digits.
    A part that a controller does not have is `None`.

    With `ki` and a stable `a`, any values of the `TUNABLE` fields keep the integral action exact and the states bounded
    under saturation. After changing them, `with_take_over` makes a transfer bumpless again.

    Attributes:
        a: [state, state].
        b: [state, signal].
        c: [input, state].
        d: [input, signal].
        ki: [input, error], in a tick. Each input has an integrator.
        b_applied: [state, input], through which an observer hears of the command that was really applied.
        b_cut: [state, input], through which states that could wind up hear of what the limits cut off.
        slopes: [scheduling signal, input, state and signal and error]: how c, d and ki change over each half range.
        first: [state and input, signal]: x and the integral at the start of an episode, from its first signals.
        held_signals: [state and input, signal]: the same after a take-over.
        held_command: [state and input, input]: what the command that is taken over adds to that.
        centres: The centre of each signal.
        bias: The command at those centres.
        low: The lower bound of each input.
        high: The upper bound of each input.
        schedule_centres: The middle of each scheduling signal's range, less its centre.
        schedule_reaches: Half of each one's range.
        signals: What it reads.
        scheduled_on: The places among the signals of those on which its gains are scheduled.
        anticipation: Its feedforward from previews, which adds to the bias.
    """

    TUNABLE: ClassVar = ("b", "b_applied", "c", "d", "ki", "slopes", "first")

    a: Any
    b: Any
    c: Any
    d: Any
    ki: Any
    b_applied: Any
    b_cut: Any
    slopes: Any
    first: Any
    held_signals: Any
    held_command: Any
    centres: Any
    bias: Any
    low: Any
    high: Any
    schedule_centres: Any
    schedule_reaches: Any
    signals: tuple[Difference, ...] = eqx.field(static=True)
    scheduled_on: tuple[int, ...] = eqx.field(static=True)
    anticipation: Anticipation | None = None

    @property
    def keys(self) -> list[str]:
        """These are the keys of all that its signals are made of."""
        return list(dict.fromkeys(key for signal in self.signals for key in signal if key is not None))

    def used(self, readings: PyTree) -> dict[str, Any]:
        return {key: readings[key] for key in self.keys + ([] if self.anticipation is None else self.anticipation.keys)}

    def start(self, rest: Any) -> dict[str, Any]:
        size = len(self.held_command)
        flags = ["takes_over"] if self.first is None else ["takes_over", "has_begun"]
        state = {name: np.zeros(size, np.float32) for name in ("states", "rounding")}
        return state | {name: np.zeros(1, np.float32) for name in flags}

    def init(self, command: Any) -> dict[str, Any]:
        """The first readings complete these states."""
        states = _product(self.held_command, command - self.bias)
        fresh = self.start(command)
        return jax.tree.map(np.ones_like, fresh) | {"states": states, "rounding": fresh["rounding"]}

    def propose(self, state: dict[str, Any], readings: PyTree) -> tuple[Array, Proposal]:
        bias = self.bias
        if self.anticipation is not None:
            readings, anticipated = self.anticipation(readings)
            bias = bias + anticipated
        signals = self.values(readings)
        states = state["states"] + state["takes_over"] * _product(self.held_signals, signals)
        if self.first is not None:
            states += (1 - state["has_begun"]) * _product(self.first, signals)
        x, integral = jnp.split(states, [len(self.a)])
        feedback = _product(self.c, x) + _product(self.d, signals)
        errors = signals[: 0 if self.ki is None else self.ki.shape[1]]
        integral_increment: Any = None if self.ki is None else _product(self.ki, errors)
        if self.slopes is not None:
            of_x, of_signals, of_errors = jnp.split(self._scheduled_gains(signals), np.cumsum(self.b.shape), 1)
            scheduled = _product(of_x, x) + _product(of_signals, signals)
            # The matrices of a take-over know nothing of the schedule.
            integral -= state["takes_over"] * scheduled
            states = jnp.concatenate([x, integral])
            feedback += scheduled
            integral_increment += _product(of_errors, errors)
        unlimited = bias + (feedback if self.ki is None else feedback + integral + integral_increment)
        command = saturated(unlimited, self.low, self.high)
        cut = unlimited - command
        return command, Proposal(state | {"states": states}, signals, integral_increment, command, cut, bias)

    def track(self, pending: Proposal, applied: Any, cut: Any) -> dict[str, Any]:
        """This is the anti-windup: an observer follows the applied command, and an integrator stops at a limit."""
        state = pending.state
        total_cut = cut + pending.cut
        change = _product(self.a, state["states"][: len(self.a)]) + _product(self.b, pending.signals)
        if self.b_applied is not None:
            change += _product(self.b_applied, applied - pending.bias)
        if self.b_cut is not None:
            change -= _product(self.b_cut, total_cut)
        if self.ki is not None:
            increment = pending.integral_increment
            allowed = saturated(increment - total_cut, jnp.minimum(increment, 0), jnp.maximum(increment, 0))
            change = jnp.concatenate([change, allowed])
        compensated = change - state["rounding"]
        states = state["states"] + compensated
        taken = states - state["states"]
        after = {"states": states, "rounding": taken - compensated, "takes_over": jnp.zeros(1)}
        return after if self.first is None else after | {"has_begun": jnp.ones(1)}

    def identity(self) -> object:
        numbers = jax.tree.leaves_with_path(self)
        named = {jax.tree_util.keystr(path): np.asarray(leaf, np.float32) for path, leaf in numbers}
        plain = named, [list(signal) for signal in self.signals], self.scheduled_on
        return plain if self.anticipation is None else (plain, self.anticipation.identity())

    def values(self, readings: PyTree) -> Array:
        """Give the signals less their centres."""
        values = []
        for reading, less in self.signals:
            value = readings[reading] if less is None else readings[reading] - readings[less]
            values.append(jnp.reshape(value, ()))
        return jnp.stack(values) - self.centres

    def settling(self) -> np.ndarray:
        """Give the matrix from a steady drive of x to where x settles under a forced command. It cannot be traced."""
        return -np.linalg.pinv(self.a if self.b_cut is None else self.a - self.b_cut @ self.c, rcond=1e-14)

    def with_take_over(self, settling: np.ndarray) -> Self:
        """Work out the states of a take-over, which are those of a loop that has long rested under that command."""
        of_signals = self.b
        of_command = np.zeros(self.c.T.shape) if self.b_applied is None else self.b_applied
        if self.b_cut is not None:
            of_signals = of_signals - self.b_cut @ self.d
            of_command = of_command + self.b_cut
        at_rest = self._without_errors()
        held_signals = settling @ of_signals @ at_rest
        held_command = settling @ of_command
        if self.ki is not None:
            xp = namespace_of(held_signals, held_command, self.c, self.d)
            held_signals = xp.vstack([held_signals, -self.c @ held_signals - self.d @ at_rest])
            held_command = xp.vstack([held_command, np.eye(len(self.bias)) - self.c @ held_command])
        return dataclasses.replace(self, held_signals=held_signals, held_command=held_command)

    def _scheduled_gains(self, signals: Array) -> Array:
        """Beyond its range, a scheduling signal counts as at its end."""
        values = jnp.stack([signals[place] for place in self.scheduled_on])
        shares = saturated((values - self.schedule_centres) / self.schedule_reaches, -1.0, 1.0)
        return (shares[:, None, None] * self.slopes).sum(0)

    def _without_errors(self) -> np.ndarray:
        """Give the matrix that takes the signals to what they would be with each set point at its output."""
        keys = self.keys
        mixing = np.zeros((len(self.signals), len(keys)))
        for row, (reading, less) in enumerate(self.signals):
            mixing[row] = [(key == reading) - (key == less) for key in keys]
        outputs = {setpoint_of(key): key for key in keys}
        replacing = np.eye(len(keys))[[keys.index(outputs.get(key, key)) for key in keys]]
        return (mixing @ replacing @ np.linalg.pinv(mixing)).round(12)


def _product(matrix: Any, vector: Any) -> Array:
    if not matrix.shape[1]:
        return jnp.zeros(len(matrix))
    return jnp.matmul(matrix, vector, precision="highest")
