"""Outputs that are read a dead time late. The cost and the limits still have their true values."""

import contextlib
import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from surefoot._control.plants.dead_time import DeadTime, check_states_for, in_ticks
from surefoot._control.plants.dynamics import Drive, Dynamics
from surefoot._control.plants.equations import Equations
from surefoot._control.ranges import Range, check_known, read_ranges


class LateSensor(NamedTuple):
    output: str
    ticks: Range
    dt: float

    @property
    def parameter(self) -> str:
        """A dead time that has a range is drawn as a parameter of this name."""
        return f"the dead time of {self.output}"

    @property
    def shares(self) -> np.ndarray:
        """Its output may be sampled after these shares of a tick."""
        fractions = self._dead_time.fractions
        return 1 - fractions[fractions > 0]

    @property
    def typical_ticks(self) -> float:
        return self._dead_time.placed(np.array([self.ticks.middle])).item()

    def ticks_under(self, parameters: Mapping[str, Any]) -> Any:
        if self.parameter not in parameters:
            return self.typical_ticks
        return self._dead_time.placed(parameters[self.parameter][None] / self.dt)[0]

    @property
    def _dead_time(self) -> DeadTime:
        return DeadTime((self.ticks,), is_shared=True)


class _State(NamedTuple):
    plant: PyTree
    lines: tuple[Array, ...]
    """Each sensor has a sample from each tick that its dead time covers, newest first."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class WithLateSensors(Dynamics):
    """Any dynamics, with lines of past outputs as further states. So rest points and margins need nothing special."""

    plant: Dynamics
    sensors: tuple[LateSensor, ...] = eqx.field(static=True)

    def start(self, starts: dict[str, Any], parameters: dict[str, Any], slot: Array) -> _State:
        plant = self.plant.start(starts, parameters, slot)
        first = parameters | self.plant.signals(plant, parameters)
        return _State(plant, tuple(jnp.full(math.ceil(x.ticks.high), first[x.output], float) for x in self.sensors))

    def advance(self, state: _State, drive: Drive, parameters: dict[str, Any]) -> _State:
        now = parameters | self.plant.signals(state.plant, parameters)
        plant = self.plant.advance(state.plant, drive, parameters)
        lines = []
        for sensor, line in zip(self.sensors, state.lines, strict=True):
            sample = now[sensor.output]
            if len(sensor.shares):
                share = -sensor.ticks_under(parameters) % 1
                within = self.plant.signals_within(state.plant, plant, drive, parameters, jnp.where(share, share, 1))
                sample = jnp.where(share, (parameters | within)[sensor.output], sample)
            lines.append(jnp.append(sample, line[:-1]))
        return _State(plant, tuple(lines))

    def late_readings(self, state: _State, parameters: dict[str, Any]) -> dict[str, Array]:
        now = parameters | self.signals(state, parameters)
        readings = {}
        for sensor, line in zip(self.sensors, state.lines, strict=True):
            is_due = np.arange(1 + len(line)) == jnp.ceil(sensor.ticks_under(parameters))
            readings[sensor.output] = jnp.where(is_due, jnp.append(now[sensor.output], line), 0).sum()
        return readings

    def signals(self, state: _State, parameters: dict[str, Any]) -> dict[str, Array]:
        return self.plant.signals(state.plant, parameters)

    def between_ticks(self, state: _State, drive: Drive, parameters: dict[str, Any]) -> dict[str, Array]:
        return self.plant.between_ticks(state.plant, drive, parameters)

    @property
    def extents(self) -> Any:
        """This is how far each state moves, where that is known."""
        if not isinstance(self.plant, Equations):
            return np.inf
        of_lines = np.full(sum(math.ceil(each.ticks.high) for each in self.sensors), np.inf)
        return np.append(np.broadcast_to(self.plant.extents, len(self.plant.states)), of_lines)

    @property
    def is_compiled(self) -> bool:  # type: ignore[override]
        return self.plant.is_compiled

    @property
    def is_sequential(self) -> bool:  # type: ignore[override]
        return self.plant.is_sequential

    @property
    def is_known_between_ticks(self) -> bool:
        return self.plant.is_known_between_ticks

    def with_steps(self, substeps: Any, ticks: Any) -> Self:
        return self._around(self.plant.with_steps(substeps, ticks))

    def to_linearize(self) -> Self:
        return self._around(self.plant.to_linearize())

    def smoothed(self) -> Self | None:
        smoothed = self.plant.smoothed()
        return None if smoothed is None else self._around(smoothed)

    def earlier_command(self, starts: dict[str, Any], rest: Any) -> Any:
        return self.plant.earlier_command(starts, rest)

    def fingerprint(self, parameters: Collection[str]) -> str:
        return self.plant.fingerprint(parameters)

    def identity(self) -> object:
        return self.plant.identity(), self.sensors

    @contextlib.contextmanager
    def precise(self) -> Iterator[Self]:
        with self.plant.precise() as plant:
            yield self._around(plant)

    def slots(self, count: int) -> contextlib.AbstractContextManager[np.ndarray]:  # type: ignore[override]
        return self.plant.slots(count)

    def raise_faults(self) -> None:
        self.plant.raise_faults()

    def _around(self, plant: Dynamics) -> Self:
        return dataclasses.replace(self, plant=plant)


def read_sensors(given: Mapping[Any, Any], outputs: Collection[str], dt: float) -> tuple[LateSensor, ...]:
    named = read_ranges("delay", given)
    check_known("delay", named, outputs, "input or output")
    sensors = [LateSensor(name, in_ticks(time, dt), dt) for name, time in named.items()]
    check_states_for(sum(math.ceil(each.ticks.high) for each in sensors), "outputs")
    return tuple(each for each in sensors if each.ticks.high)


def with_sensors(dynamics: Dynamics, sensors: tuple[LateSensor, ...]) -> Dynamics:
    if not sensors:
        return dynamics
    return WithLateSensors(dynamics.known_at(np.concatenate([each.shares for each in sensors])), sensors)


def without_sensors(dynamics: Dynamics) -> Dynamics:
    return dynamics.plant if isinstance(dynamics, WithLateSensors) else dynamics


def uncertain_delays(sensors: tuple[LateSensor, ...]) -> dict[str, Range]:
    """Give the dead times that have a range, as parameters in the plant's unit of time."""
    return {x.parameter: Range(x.dt * x.ticks.low, x.dt * x.ticks.high) for x in sensors if x.ticks.span}
