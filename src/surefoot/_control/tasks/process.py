"""The plant's side of a closed loop: what is read of it, and what a command does to it and costs."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from surefoot._control.controllers.guard import Guard
from surefoot._control.controllers.spec import preview_of, setpoint_of
from surefoot._control.plain_module import PlainModule
from surefoot._control.plants.dead_time import delay_line, delayed
from surefoot._control.plants.dynamics import Drive, Dynamics
from surefoot._control.plants.hardware import IDEAL, Hardware
from surefoot._control.tasks.cost import LOST_AT, Cost
from surefoot._control.tasks.scenarios import Scenario
from surefoot._core.arrays import all_finite, select


class ProcessState(NamedTuple):
    plant: PyTree
    line: Array
    """These are the actuators' positions that are still inside the dead time, newest first."""
    last: Array
    """This is the last command that was applied."""
    lost_cost: Array
    """Each tick costs this once the plant is lost. Until then it is 0."""
    fault: PyTree


class Motion(NamedTuple):
    """The plant's state as a tick begins, and what drives it during that tick."""

    plant: PyTree
    drive: Drive


class Conditions(NamedTuple):
    """What a scenario has in force at one tick."""

    tick: Array
    setpoints: dict[str, Array]
    parameters: dict[str, Array]
    aims: dict[str, Array]
    """These take the place of some set points in the tick's cost."""

    @classmethod
    def of(cls, scenario: Scenario, tick: Array) -> "Conditions":
        return cls(tick, scenario.setpoints_at(tick), scenario.parameters_at(tick), scenario.aims_at(tick))


class Process(PlainModule):
    """A task's plant, actuators and cost. All its numbers are arrays, so other values compile nothing anew.

    Attributes:
        dynamics: How the plant moves.
        guard: The actuators' bounds and rate limits.
        cost: What a tick costs.
        outputs: The names of what is measured.
        longest_delay: This many ticks cover the longest dead time.
        fingerprint: A digest of the user's functions as they stand. Compiled code is kept under it.
        hardware: The sensors' resolutions and the actuators' dead bands.
        previews: The name of each set point or disturbance that is shown ahead, and for how many ticks.
    """

    dynamics: Dynamics
    guard: Guard
    cost: Cost
    outputs: tuple[str, ...] = eqx.field(static=True)
    longest_delay: int = eqx.field(static=True)
    fingerprint: str = eqx.field(static=True, default="")
    hardware: Hardware = IDEAL
    previews: tuple[tuple[str, int], ...] = eqx.field(static=True, default=())

    @property
    def is_ideal(self) -> bool:
        """It is true where there is no resolution, no dead band and no actuator with levels."""
        return self.hardware.is_ideal and self.guard.levels is None

    def ideal(self) -> "Process":
        """Give the process without those, which is how it answers moves that are large beside them."""
        return dataclasses.replace(self, hardware=IDEAL, guard=self.guard.without_levels())

    def start(self, scenario: Scenario, slot: Array) -> ProcessState:
        plant = self.dynamics.start(scenario.starts, scenario.parameters_at(jnp.zeros(())), slot)
        command = jnp.asarray(self.dynamics.earlier_command(scenario.starts, self.guard.rest), float)
        fault = scenario.fault.start(command, len(self.outputs))
        return ProcessState(plant, delay_line(command, self.longest_delay), command, jnp.zeros(()), fault)

    def signals(self, state: ProcessState, now: Conditions) -> dict[str, Array]:
        """Give the true value of each output, each limited state and each set point."""
        known = now.parameters | self.dynamics.signals(state.plant, now.parameters)
        signals = {name: known[name] for name in (*self.outputs, *self.cost.limited)}
        return signals | {setpoint_of(name): value for name, value in now.setpoints.items()}

    def sense(
        self, state: ProcessState, scenario: Scenario, now: Conditions, noise: Array
    ) -> tuple[ProcessState, dict[str, Array]]:
        """Give the readings, which are all that a controller knows."""
        signals = self.signals(state, now) | self.dynamics.late_readings(state.plant, now.parameters)
        measured = jnp.stack([signals[name] for name in self.outputs]) + noise
        if self.hardware.resolution:
            measured = jnp.stack(list(map(self.hardware.rounded, self.outputs, measured)))
        wanted = jnp.stack([now.setpoints.get(name, x) for name, x in zip(self.outputs, measured, strict=True)])
        shown, fault = scenario.fault.sensed(state.fault, now.tick, measured, wanted)
        readings = dict(zip(self.outputs, shown, strict=True))
        readings |= {setpoint_of(name): value for name, value in now.setpoints.items()}
        for name, count in self.previews:
            if name not in (*self.outputs, *now.setpoints):
                readings[name] = now.parameters[name]
            readings[preview_of(name)] = scenario.coming(name, now.tick, count)
        return state._replace(fault=fault), readings

    def bills(self, after: ProcessState, now: Conditions) -> dict[str, Array]:
        """Give the user's part of the cost of the tick that has led to a state."""
        signals = now.parameters | self.dynamics.signals(after.plant, now.parameters)
        return self.cost.bills(signals, now.parameters, after.last, now.tick)

    def motion(self, before: ProcessState, after: ProcessState, scenario: Scenario) -> Motion | None:
        """Give what `excess_within` needs of a tick, where there are limits and the plant is known between ticks."""
        if not (self.cost.limited and self.dynamics.is_known_between_ticks):
            return None
        return Motion(before.plant, delayed(before.line, after.line[0], scenario.delay)[1])

    def excess_within(self, motion: Motion, parameters: dict[str, Array]) -> Array:
        """Give the largest excess over a limit between a tick and the next. It never counts as losing the plant."""
        signals = self.dynamics.between_ticks(motion.plant, motion.drive, parameters)
        excesses = jax.vmap(lambda moment: self.cost.excesses(parameters | moment))(signals)
        return jnp.minimum(jnp.where(jnp.isnan(excesses), -jnp.inf, excesses).max(), LOST_AT - 1)

    def advance(
        self, state: ProcessState, scenario: Scenario, now: Conditions, command: Array
    ) -> tuple[ProcessState, Array, Array]:
        """Apply a command that is within the limits. Give the next state, the tick's cost and its excess."""
        sent, fault = scenario.fault.actuated(state.fault, now.tick, command, state.last, self.guard)
        line, drive = delayed(state.line, self.hardware.moved(state.line, sent), scenario.delay)
        plant = self.dynamics.advance(state.plant, drive, now.parameters)
        signals = now.parameters | self.dynamics.signals(plant, now.parameters)
        aims = now.setpoints | now.aims
        cost, excess, is_near = self.cost(signals, aims, now.parameters, command, state.last, now.tick)
        # A lost plant stays where it last was, and each tick then costs more than any before.
        is_held = is_near & all_finite((plant, signals, cost)) & (state.lost_cost == 0)
        most = self.cost.of_a_lost_plant
        on_losing = jnp.where(is_held, 0, jnp.fmax(most, jnp.nan_to_num(cost, posinf=0)))
        lost_cost = jax.lax.stop_gradient(jnp.minimum(jnp.maximum(state.lost_cost, on_losing), LOST_AT * most))
        plant = select(is_held, plant, state.plant)
        cost = jnp.where(is_held, cost, lost_cost)
        return ProcessState(plant, line, command, lost_cost, fault), cost, jnp.where(is_held, excess, LOST_AT)
