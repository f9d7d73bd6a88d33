"""The arithmetic of PID control, with an entry for each loop."""

import functools
import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from surefoot._control.controllers.anticipation import Anticipation
from surefoot._control.controllers.guard import saturated
from surefoot._control.controllers.law import Law
from surefoot._control.namespace import namespace_of
from surefoot._core.gradients import with_slope_of

Key: TypeAlias = str | int


class Proposal(NamedTuple):
    """A PID's tick, before anti-windup has decided how far the integrators move."""

    state: dict[str, Any]
    integral_increment: Any
    command: Any
    cut: Any
    """The PID's own bounds took this much off the command."""
    transfer: Any = None
    """The integrators take this up whole, whatever the bounds do."""
    setpoint_gain: Any = None
    """In a cascade, each loop's command moves by this much at once for a unit of its set point."""
    outer: dict[int, "Proposal"] | None = None


class _Gains(NamedTuple):
    kp: Any
    ki: Any
    kd: Any


class PidLaw(Law):
    """Loops that share an input add up. The integrators use compensated sums, so that no small increment is lost.

    The set-point weight, the feedforward and a change of kp act in velocity form: what they add at a tick is
    transferred to the integrator. So a start gives no kick, and no large numbers cancel. On an input whose loops all
    have a ki of exactly 0, they act in position form, since nothing there would correct a start or a drift.

    Any array may be traced. The fields that are `None` or empty decide the form of the state, and cost no arithmetic.

    Attributes:
        kp: The proportional gains, as [loop]. With `breakpoints`, all three gains are [loop, point].
        ki: The integral gains.
        kd: The derivative gains.
        derivative_filter: The time constant of each derivative's filter.
        setpoint: The set point of each loop that has a fixed one.
        bias: The command of each input, with no error and an empty integrator.
        low: The lower bound of each input.
        high: The upper bound of each input.
        dt: The time between two ticks.
        outputs: The key of each loop's reading.
        setpoint_keys: The key of each loop's set point, or `None` for a fixed one or a cascade.
        inputs: The place of each loop's input in the command.
        setpoint_weight: The share of the set point that kp acts on, as [loop]. `None` stands for 1.
        feedforward: What each loop adds for a unit of each reading, as [loop, reading], or `None`.
        feedforward_keys: The key of each of those readings.
        breakpoints: The rising values at which the gains are given, as [loop, point] with at least two, or `None`.
        schedule_keys: The key of the reading that each loop's gains are scheduled on.
        derivative_weight: The share of the set point that kd acts on, as [loop]. `None` stands for 0.
        anticipation: Its feedforward from previews, if it has any.
        outer: In a cascade, the law of one input that gives a loop its set point, by the place of that loop.
        hysteresis: Each loop ignores this much of a reversal of its error, as [loop]. `None` stands for 0.
    """

    kp: Any
    ki: Any
    kd: Any
    derivative_filter: Any
    setpoint: Any
    bias: Any
    low: Any
    high: Any
    dt: Any
    outputs: tuple[Key, ...] = eqx.field(static=True)
    setpoint_keys: tuple[str | None, ...] = eqx.field(static=True)
    inputs: tuple[int, ...] = eqx.field(static=True)
    setpoint_weight: Any = None
    feedforward: Any = None
    feedforward_keys: tuple[Key, ...] = eqx.field(static=True, default=())
    breakpoints: Any = None
    schedule_keys: tuple[Key, ...] = eqx.field(static=True, default=())
    derivative_weight: Any = None
    anticipation: Anticipation | None = None
    outer: dict[int, "PidLaw"] = eqx.field(default_factory=dict)
    hysteresis: Any = None

    @property
    def keys(self) -> list[Key]:
        """These are the keys of all that it reads."""
        keys = [*self.outputs, *filter(None, self.setpoint_keys), *self.feedforward_keys, *self.schedule_keys]
        if self.anticipation is not None:
            keys += self.anticipation.keys
        for law in self.outer.values():
            keys += law.keys
        return list(dict.fromkeys(keys))

    @property
    def tracked(self) -> dict[str, Key]:
        """This has the key of each set point that a loop reads, with the key of that loop's reading."""
        tracked = {key: output for key, output in zip(self.setpoint_keys, self.outputs, strict=True) if key}
        for law in self.outer.values():
            tracked |= law.tracked
        return tracked

    def used(self, readings: PyTree) -> dict[Key, Any]:
        return {key: readings[key] for key in self.keys}

    def start(self, rest: Any) -> dict[str, Any]:
        sizes = dict.fromkeys(("integral", "rounding", "reading", "rate"), len(self.outputs))
        sizes |= {"has_begun": 1} | self._sizes_of_previous
        if self.hysteresis is not None:
            sizes["error"] = len(self.outputs)
        if self.derivative_weight is not None:
            sizes["setpoint"] = len(self.outputs)
        state: dict[str, Any] = {name: np.zeros(size, np.float32) for name, size in sizes.items()}
        if self.outer:
            state["takes_over"] = np.zeros(1, np.float32)
            state["outer"] = {loop: law.start(law.bias) for loop, law in self.outer.items()}
        return state

    def init(self, command: Any) -> dict[str, Any]:
        """The integrators of each input share what its command has beyond the bias."""
        xp = namespace_of(self.ki, command)
        integrates = self._integrates(xp)
        shares = (command - self.bias) / xp.maximum(self.by_input(integrates), 1)
        state = self.start(command) | {"integral": integrates * self._by_loop(shares)}
        if self.outer:
            state["takes_over"] = np.ones(1, np.float32)
            state["outer"] = {loop: law.init(law.bias) for loop, law in self.outer.items()}
        return state

    def restart(self, state: dict[str, Any], applied: Any, takes_over: Any) -> dict[str, Any]:
        """After the safe command the integrators go on from where they stood, with no derivative across the break."""
        fresh = self.init(applied)
        xp = namespace_of(fresh["integral"], state["integral"], takes_over)
        kept = ["integral", *self._sizes_of_previous]
        if self.outer:
            kept.append("takes_over")
            fresh["outer"] = {
                loop: law.restart(state["outer"][loop], law.bias, takes_over) for loop, law in self.outer.items()
            }
        return fresh | {name: xp.where(takes_over, fresh[name], state[name]) for name in kept}

    def propose(
        self, state: dict[str, Any], readings: PyTree, moved: Callable[[Any], Any] | None = None
    ) -> tuple[Any, Proposal]:
        """A supervisor gives the set points that are `moved` from the PID's own."""
        xp = namespace_of(self.kp, state["integral"], *(readings[key] for key in self.outputs))
        bias = self.bias
        if self.anticipation is not None:
            readings, anticipated = self.anticipation(readings)
            bias = bias + anticipated
        outer = {loop: self._outer_proposal(loop, state, readings) for loop in self.outer}
        setpoints = [self._setpoint_of(loop, outer, readings) for loop in range(len(self.outputs))]
        if moved is not None:
            setpoints = list(moved(_stacked(xp, setpoints)))
        reading = _stacked(xp, [readings[key] for key in self.outputs])
        error = _stacked(xp, setpoints) - reading
        kp, ki, kd = self._gains(xp, readings)
        # The derivative is of the reading, so that a step of the set point gives no kick.
        change = state["has_begun"] * (reading - state["reading"])
        # A scheduled kd stands before the filter, which then smooths its changes.
        is_scheduled = self.breakpoints is not None
        filter_input = change
        if self.derivative_weight is not None:
            setpoint = _stacked(xp, setpoints)
            filter_input = change - state["has_begun"] * self.derivative_weight * (setpoint - state["setpoint"])
            state = state | {"setpoint": setpoint}
        filter_input = kd * filter_input if is_scheduled else filter_input
        rate = (self.derivative_filter * state["rate"] + filter_input) / (self.derivative_filter + self.dt)
        after = state | {"reading": reading, "rate": rate}
        if self.hysteresis is not None:
            error = self._with_hysteresis(xp, state, error)
            after["error"] = error
        integral = state["integral"]
        transfer = None
        if self._sizes_of_previous:
            setpoint = _stacked(xp, setpoints)
            added, transfer, previous = self._in_velocity_form(xp, state, readings, setpoint, reading, change, kp)
            integral = integral + added
            after |= previous
        before_integration = bias + self.by_input(kp * error + integral - (rate if is_scheduled else kd * rate))
        integral_increment = ki * self.dt * error
        unlimited = before_integration + self.by_input(integral_increment)
        command = saturated(unlimited, self.low, self.high)
        after["has_begun"] = xp.ones_like(state["has_begun"])
        proposal = Proposal(after, integral_increment, command, unlimited - command, transfer)
        if not outer:
            return command, proposal
        setpoint_gain = ki * self.dt + (kp if self.setpoint_weight is None else self.setpoint_weight * kp)
        return command, proposal._replace(setpoint_gain=setpoint_gain, outer=outer)

    def track(self, pending: Proposal, applied: Any, cut: Any) -> dict[str, Any]:
        """This is the anti-windup: an integrator moves only as far as the command can follow."""
        xp = namespace_of(pending.command, cut)
        state = pending.state
        increment = pending.integral_increment
        total_cut = cut + pending.cut
        whole_cut = self._by_loop(total_cut)
        room = increment - self._own_part(whole_cut, increment)
        increment = xp.where(whole_cut > 0, xp.minimum(increment, xp.maximum(room, 0)), increment)
        increment = xp.where(whole_cut < 0, xp.maximum(increment, xp.minimum(room, 0)), increment)
        if pending.transfer is not None:
            increment = increment + pending.transfer
        compensated = increment - state["rounding"]
        integral = state["integral"] + compensated
        taken = integral - state["integral"]
        after = state | {"integral": integral, "rounding": taken - compensated}
        if pending.outer:
            # An outer loop is told how much of its set point the inner loop could not follow.
            setpoint_cut = whole_cut / xp.where(pending.setpoint_gain == 0, 1.0, pending.setpoint_gain)
            after["takes_over"] = xp.zeros_like(state["takes_over"])
            after["outer"] = {
                loop: self.outer[loop].track(proposal, proposal.command, setpoint_cut[loop : loop + 1])
                for loop, proposal in pending.outer.items()
            }
        return after

    def identity(self) -> object:
        numbers = [np.asarray(leaf, np.float32) for leaf in jax.tree.leaves(self)]
        plain: tuple[Any, ...] = (numbers, self.outputs, self.setpoint_keys, self.inputs)
        if self.derivative_weight is not None or self.anticipation is not None:
            plain += (self.derivative_weight is None, self.anticipation and self.anticipation.identity())
        if not (self._sizes_of_previous or self.outer):
            return plain
        outer = {loop: law.identity() for loop, law in self.outer.items()}
        return plain, self.setpoint_weight is None, self.feedforward_keys, self.schedule_keys, outer

    def by_input(self, of_loops: Any) -> Any:
        """Add up the loops' values for each input."""
        if self._is_diagonal:
            return of_loops
        sets_input = np.eye(len(self.low), dtype=bool)[np.array(self.inputs)]
        return namespace_of(of_loops).where(sets_input, of_loops[:, None], 0.0).sum(0)

    def _setpoint_of(self, loop: int, outer: dict[int, Proposal], readings: PyTree) -> Any:
        if loop in outer:
            return outer[loop].command
        key = self.setpoint_keys[loop]
        return self.setpoint[loop] if key is None else readings[key]

    def _outer_proposal(self, loop: int, state: dict[str, Any], readings: PyTree) -> Proposal:
        """At a take-over, an outer loop starts from its inner loop's reading, as if that were its own command."""
        law = self.outer[loop]
        own = state["outer"][loop]
        inner_reading = readings[self.outputs[loop]]
        aligned = law.init(inner_reading)["integral"]
        xp = namespace_of(aligned, own["integral"])
        integral = xp.where(state["takes_over"] > 0, aligned, own["integral"])
        return law.propose(own | {"integral": integral}, readings)[1]

    def _with_hysteresis(self, xp: ModuleType, state: dict[str, Any], error: Any) -> Any:
        """The error is dragged along as through a backlash. Its slope is that of the mean over a cycle."""
        last = xp.where(state["has_begun"] > 0, state["error"], error)
        dragged = saturated(last, error - self.hysteresis / 2, error + self.hysteresis / 2)
        return dragged if xp is np else with_slope_of(dragged, error)

    def _gains(self, xp: ModuleType, readings: PyTree) -> _Gains:
        """Scheduled gains are joined by lines between the breakpoints, and held beyond the ends."""
        if self.breakpoints is None:
            return _Gains(self.kp, self.ki, self.kd)
        scheduling = _stacked(xp, [readings[key] for key in self.schedule_keys])
        widths = self.breakpoints[:, 1:] - self.breakpoints[:, :-1]
        passed = xp.clip((scheduling[:, None] - self.breakpoints[:, :-1]) / widths, 0, 1)
        weights = xp.concatenate([1 - passed[:, :1], passed[:, :-1] - passed[:, 1:], passed[:, -1:]], 1)
        scheduled_kp = (weights * self.kp).sum(1)
        scheduled_ki = (weights * self.ki).sum(1)
        scheduled_kd = (weights * self.kd).sum(1)
        return _Gains(scheduled_kp, scheduled_ki, scheduled_kd)

    def _in_velocity_form(
        self, xp: ModuleType, state: dict[str, Any], readings: PyTree, setpoint: Any, reading: Any, change: Any, kp: Any
    ) -> tuple[Any, Any, dict[str, Any]]:
        """Give what the weight, the feedforward and a change of kp add, the integrators' part of it, and a state.

        At the first tick, a set point counts as having stepped from its loop's reading, and all else as steady.
        """
        has_integrator = xp.minimum(self._by_loop(self.by_input(self._integrates(xp))), 1)
        has_previous = state["has_previous"] > 0
        after = {"has_previous": xp.ones_like(state["has_previous"])}
        terms = []
        if "previous_setpoint" in state:
            last_setpoint = xp.where(has_previous, state["previous_setpoint"], reading)
            after["previous_setpoint"] = setpoint
        if self.setpoint_weight is not None:
            weighting = (self.setpoint_weight - 1) * kp * (setpoint - has_integrator * last_setpoint)
            terms.append(weighting)
        if self.feedforward is not None:
            fed = _stacked(xp, [readings[key] for key in self.feedforward_keys])
            first_fed = _stacked(xp, [readings[self.tracked.get(str(key), key)] for key in self.feedforward_keys])
            last_fed = xp.where(has_previous, state["previous_fed"], first_fed)
            fed_forward = (self.feedforward * (fed - has_integrator[:, None] * last_fed)).sum(1)
            terms.append(fed_forward)
            after["previous_fed"] = fed
        if self.breakpoints is not None:
            # With the reading taken halfway through its change, noise on it does not make the integrator drift.
            kp_change = state["has_previous"] * (kp - state["previous_kp"])
            bump = has_integrator * kp_change * (last_setpoint - reading + 0.5 * change)
            # One wild reading would otherwise wind the integrator up without limit.
            span = self._by_loop(self.high - self.low)
            bump = saturated(bump, -span, span)
            terms.append(-bump)
            after["previous_kp"] = kp
        added = functools.reduce(operator.add, terms)
        return added, has_integrator * added, after

    @property
    def _sizes_of_previous(self) -> dict[str, int]:
        """The velocity form keeps these arrays of the last tick in the state."""
        sizes = {}
        if self.setpoint_weight is not None or self.breakpoints is not None:
            sizes["previous_setpoint"] = len(self.outputs)
        if self.feedforward is not None:
            sizes["previous_fed"] = len(self.feedforward_keys)
        if self.breakpoints is not None:
            sizes["previous_kp"] = len(self.outputs)
        return sizes and sizes | {"has_previous": 1}

    def _integrates(self, xp: ModuleType) -> Any:
        """Give 1 for each loop that has an integrator, and otherwise 0."""
        size = xp.abs(self.ki) if self.breakpoints is None else xp.abs(self.ki).sum(1)
        return xp.where(size > 0, 1.0, 0.0)

    def _own_part(self, whole_cut: Any, increment: Any) -> Any:
        """The integrators that push an input beyond its limit share the cut, in proportion to their increments."""
        if len(set(self.inputs)) == len(self.inputs):
            return whole_cut
        xp = namespace_of(whole_cut, increment)
        push = xp.where((whole_cut > 0) == (increment > 0), increment, 0.0)
        whole_push = self._by_loop(self.by_input(push))
        share = push / xp.where(whole_push == 0, 1.0, whole_push)
        # At rest the pushes may be so small that the share's slope overflows.
        return whole_cut * (share if xp is np else jax.lax.stop_gradient(share))

    def _by_loop(self, of_inputs: Any) -> Any:
        if self._is_diagonal:
            return of_inputs
        return namespace_of(of_inputs).stack([of_inputs[place] for place in self.inputs])

    @property
    def _is_diagonal(self) -> bool:
        return self.inputs == tuple(range(len(self.low)))


def _stacked(xp: ModuleType, numbers: list[Any]) -> Any:
    return xp.stack([xp.reshape(each, ()) for each in numbers])
