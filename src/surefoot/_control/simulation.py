"""The one closed loop. The tuner, training, the hand-over, `evaluate` and the review all play it."""

from collections.abc import Callable, Container
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from surefoot._control.controllers.law import Law, control_step
from surefoot._control.controllers.spec import preview_of, setpoint_of
from surefoot._control.long_line import SHORT_LINE_TICKS, LongLine
from surefoot._control.tasks.cost import LOST_AT
from surefoot._control.tasks.faults import Fault
from surefoot._control.tasks.process import Conditions, Motion, Process, ProcessState
from surefoot._control.tasks.scenarios import Scenario
from surefoot._core.arrays import concatenate, take_rows, with_types_of
from surefoot._core.effort import Effort, jit
from surefoot._core.gradients import with_finite_gradients

# This many episodes are played side by side, so that their number decides nothing that is compiled.
LANES = 100
# With longer episodes than this, lanes that are not needed would cost more than compiling does.
MOST_PADDED_TICKS = 5_000


class LoopState(NamedTuple):
    process: ProcessState
    controller: PyTree


class Trace(NamedTuple):
    """What happened at each tick. From `simulate`, its arrays are [episode, tick, ...].

    Attributes:
        signals: The true values of the outputs, the limited states and the set points, before the command.
        readings: What the controller was shown.
        command: What it applied.
        cost: The tick's cost.
        excess: The largest excess over a limit, after the command.
        status: The controller's `Status`.
        report: What the law reports of itself.
        motion: What shows the plant between this tick and the next, where that is known and matters.
        bills: The user's part of the cost, by the figures that it counts towards.
    """

    signals: dict[str, Any]
    readings: dict[str, Any]
    command: Any
    cost: Any
    excess: Any
    status: Any
    report: PyTree
    motion: Motion | None = None
    bills: dict[str, Any] | None = None

    @property
    def is_lost(self) -> np.ndarray:
        return self.excess[:, -1] >= LOST_AT

    @property
    def nearest_excess(self) -> np.ndarray:
        """This is each episode's largest excess.

        A plant may start at a limit, which is not the controller's doing, and would hide how near it comes later.
        """
        has_come_nearer = np.minimum.accumulate(self.excess, 1) < self.excess
        return np.where((self.excess > 0) | has_come_nearer, self.excess, -1).max(1)

    def error(self, name: str) -> np.ndarray:
        return np.asarray(self.signals[setpoint_of(name)] - self.signals[name], float)


class Simulation(NamedTuple):
    trace: Trace
    end: LoopState
    last_readings: dict[str, Any]
    """These are the readings that the last command led to."""


def start(process: Process, law: Law, scenario: Scenario, slot: Any, command: Any = None) -> LoopState:
    """The law starts from this command, or else from the guard's usual one."""
    state = LoopState(process.start(scenario, slot), law.start(process.guard.rest if command is None else command))
    return jax.tree.map(
        lambda x: jnp.asarray(x, float if jnp.result_type(x).kind == "f" else jnp.result_type(x)), state
    )


@jax.jit  # every program that plays this loop then traces it only once
def tick(
    process: Process, law: Law, scenario: Scenario, state: LoopState, now: Conditions, noise: Array
) -> tuple[LoopState, Trace]:
    """Read the plant, let the controller act within the actuators' limits, and move the plant on."""
    sensed, readings = process.sense(state.process, scenario, now, noise)
    command, controller, report = control_step(law, process.guard, state.controller, readings, sensed.last)
    moved, cost, excess = process.advance(sensed, scenario, now, command)
    signals = process.signals(sensed, now)
    motion = process.motion(sensed, moved, scenario)
    bills = process.bills(moved, now) if process.cost.has_bills else None
    trace = Trace(signals, readings, command, cost, excess, law.status(controller), report, motion, bills)
    return with_types_of(state, jax.tree.map(jnp.asarray, LoopState(moved, controller))), trace


def play(
    process: Process,
    law_at: Callable[[PyTree], Law],
    scenario: Scenario,
    state: LoopState,
    first_tick: Any = 0,
    of_each_tick: PyTree = None,
) -> tuple[LoopState, Trace]:
    """Play one scenario for a task's duration. `law_at` gives the law from each tick's row of `of_each_tick`."""
    noise = scenario.noise[:-1]
    conditions = jax.vmap(partial(Conditions.of, scenario._replace(parameters={})))(first_tick + jnp.arange(len(noise)))
    long_line = None
    if process.longest_delay > SHORT_LINE_TICKS:
        long_line = LongLine.of(state.process.line, scenario.delay)
        scenario = scenario._replace(delay=scenario.delay - long_line.skipped)
        state = _with_line(state, long_line.window(jnp.zeros((), int)))

    floats, others = _floats_and_others(state)
    vector, unravel = ravel_pytree(floats)

    # A gradient then keeps that one vector of each tick, and works the rest out again.
    @partial(jax.checkpoint, prevent_cse=False)
    def step(carry: tuple[Array, LoopState, Any], row: tuple[Conditions, Array, PyTree]) -> tuple[Any, Trace]:
        vector, others, long_line = carry
        now, noise, own = row
        now = now._replace(parameters=scenario.parameters | now.parameters)
        before = eqx.combine(unravel(with_finite_gradients(vector)), others)
        after, trace = tick(process, law_at(own), scenario, before, now, noise)
        if long_line is not None:
            long_line = long_line.sent(now.tick - first_tick, after.process.line[0])
            after = _with_line(after, long_line.window(now.tick - first_tick + 1))
        floats, others = _floats_and_others(after)
        return (ravel_pytree(floats)[0], others, long_line), trace

    rows = (conditions, noise, of_each_tick)
    (vector, others, long_line), trace = jax.lax.scan(step, (vector, others, long_line), rows)
    end = eqx.combine(unravel(vector), others)
    return end if long_line is None else _with_line(end, long_line.line(len(noise))), trace


def _floats_and_others(state: LoopState) -> tuple[LoopState, LoopState]:
    """XLA's time in a loop follows the number of arrays that it carries, so the floats travel as one.

    A fault's long ring of commands stays apart, where it is changed in place.
    """
    is_joined = jax.tree.map(eqx.is_inexact_array, state)
    of_fault = jax.tree.map(lambda x: eqx.is_inexact_array(x) and x.size <= SHORT_LINE_TICKS, state.process.fault)
    return eqx.partition(state, is_joined._replace(process=is_joined.process._replace(fault=of_fault)))


def _with_line(state: LoopState, line: Array) -> LoopState:
    return state._replace(process=state.process._replace(line=line))


def simulate(
    process: Process,
    law: Law,
    scenarios: Scenario,
    durations: int = 1,
    looks_within: Container[int] = (),
    quiet_from: int | None = None,
) -> Simulation:
    """Play stacked scenarios for so many times the task's duration. Their noise repeats in each before `quiet_from`.

    In the durations that `looks_within` counts from 0, the excess also covers the time between ticks, if it can.
    """
    count, rows, _ = scenarios.noise.shape
    ticks = rows - 1
    is_quick = process.dynamics.is_compiled and law.is_compiled and ticks <= MOST_PADDED_TICKS
    lanes = 1 if law.is_shared or process.dynamics.is_sequential else LANES if is_quick else min(count, LANES)
    placed = jax.device_put((process, law))
    parts = []
    with process.dynamics.slots(lanes) as slots:
        for first in range(0, count, lanes):
            some = jax.device_put(take_rows(scenarios, np.minimum(first + np.arange(lanes), count - 1)))
            state = _start(*placed, some, slots)
            traces = []
            for duration in range(durations):
                if duration == quiet_from:
                    some = some._replace(noise=jax.device_put(np.zeros(some.noise.shape, some.noise.dtype)))
                trace, state, last_readings = _play(*placed, some, state, np.int32(duration * ticks))
                if duration in looks_within and trace.motion is not None:
                    trace = trace._replace(excess=_excess_within(placed[0], some, trace, np.int32(duration * ticks)))
                if durations > 1:
                    trace = _without_previews(process, trace)
                traces.append(trace._replace(motion=None))
            part = Simulation(concatenate(traces, 1), *jax.device_get((state, last_readings)))
            parts.append(take_rows(part, np.s_[: count - first]))
            law.raise_faults()
            process.dynamics.raise_faults()
    return concatenate(parts, 0)


def _without_previews(process: Process, trace: Trace) -> Trace:
    """Over a long run they would fill the memory, and only a recorded episode needs them."""
    previews = [preview_of(name) for name, _ in process.previews]
    return trace._replace(readings={name: x for name, x in trace.readings.items() if name not in previews})


def _excess_within(process: Process, scenarios: Scenario, trace: Trace, first_tick: np.int32) -> np.ndarray:
    """This program knows nothing of the controller, so all controllers share it."""
    return _look_within(process, scenarios._replace(fault=Fault()), trace.motion, trace.excess, first_tick)


@partial(jit, effort=Effort.SOME)
@partial(jax.vmap, in_axes=(None, 0, 0, 0, None))
def _look_within(process: Process, scenario: Scenario, motion: Motion, excess: Array, first_tick: Array) -> Array:
    def at_tick(row: tuple[Motion, Array]) -> Array:
        motion, tick = row
        return process.excess_within(motion, scenario.parameters_at(tick))

    return jnp.maximum(excess, jax.lax.map(at_tick, (motion, first_tick + jnp.arange(len(excess)))))


_start = jit(jax.vmap(start, (None, None, 0, 0)), Effort.LEAST)


@partial(jit, effort=Effort.SOME)
@partial(jax.vmap, in_axes=(None, None, 0, 0, None))
def _play(process: Process, law: Law, scenario: Scenario, state: LoopState, first_tick: Array) -> Simulation:
    end, trace = play(process, lambda _: law, scenario, state, first_tick)
    now = Conditions.of(scenario, first_tick + len(trace.cost))
    return Simulation(
        trace._replace(report=None), end, process.sense(end.process, scenario, now, scenario.noise[-1])[1]
    )
