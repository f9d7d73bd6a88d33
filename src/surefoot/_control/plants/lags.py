"""The dynamics of a plant that was found from a log as gains, lags and dead times."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.plants.dynamics import Drive, Dynamics
from surefoot._control.plants.ensemble import MOMENT, are_clear, load_of
from surefoot._control.ranges import Range

# An episode's start is chosen among so many, which lie evenly across the log.
_STARTS = 101


class Path(NamedTuple):
    """The way from one input to one output. Its numbers are parameters of the plant, and these are their names."""

    output: str
    source: str
    gain: str
    lags: tuple[str, ...]
    """The slowest is first."""
    dead_time: str
    """It adds to the input's own dead time."""
    line_ticks: int
    """So many ticks cover the longest that it can be. With 0 there is no such parameter."""
    is_integrating: bool


class Lags(eqx.Module, Dynamics):
    """Each output is the sum of its paths. Every state is a deviation from one rest point in the middle of the log.

    An episode starts at rest, somewhere on a line through that point.

    Attributes:
        dt: The length of a tick.
        rest: The commands and then the disturbances at that point.
        levels: The outputs there.
        creep: What an integrating output gains in a tick there, where no command can balance it.
        input_sweep: How far the inputs go from there to one end of the line.
        output_sweep: How far the outputs go.
        ends: The part of the line on which episodes start, within -1 and 1.
        paths: There is one from each input to each output.
        commands: Their names.
        disturbances: The names of those that are measured.
        outputs: Their names.
    """

    dt: Any
    rest: Any
    levels: Any
    creep: Any
    input_sweep: Any
    output_sweep: Any
    ends: Any
    paths: tuple[Path, ...] = eqx.field(static=True)
    commands: tuple[str, ...] = eqx.field(static=True)
    disturbances: tuple[str, ...] = eqx.field(static=True)
    outputs: tuple[str, ...] = eqx.field(static=True)

    @property
    def calm(self) -> np.ndarray:
        """These are the inputs and then the outputs at the rest point."""
        return np.append(self.rest, self.levels)

    def start(self, starts: dict[str, Any], parameters: dict[str, Any], slot: Array) -> dict[str, Array]:
        """The state has a vector for each path, with its lags and then its line, and each integrator's level."""
        place = self._place(starts)
        inputs = dict(zip(self._sources, place * self.input_sweep, strict=True))
        outputs = dict(zip(self.outputs, place * self.output_sweep, strict=True))
        state = {}
        for path in self.paths:
            if path.lags or path.line_ticks:
                state[path.gain] = jnp.full(len(path.lags) + path.line_ticks, inputs[path.source])
            if path.is_integrating:
                state[path.output] = outputs[path.output]
        return state

    def advance(self, state: dict[str, Array], drive: Drive, parameters: dict[str, Any]) -> dict[str, Array]:
        loads = jnp.array([parameters[load_of(name)] for name in self.commands])
        measured = jnp.array([parameters[name] for name in self.disturbances])
        inputs = dict(zip(self._sources, jnp.append(drive.mean + loads, measured) - self.rest, strict=True))
        creeps = zip(self.outputs, self.creep, strict=True)
        following = {name: state[name] + creep for name, creep in creeps if name in state}
        for path in self.paths:
            signal = inputs[path.source]
            if path.gain in state:
                following[path.gain], signal = self._passed(path, state[path.gain], signal, parameters)
            if path.is_integrating:
                following[path.output] += self.dt * parameters[path.gain] * signal
        return following

    def signals(self, state: dict[str, Array], parameters: dict[str, Any]) -> dict[str, Array]:
        deviations = {name: state.get(name, 0.0) for name in self.outputs}
        for path in self.paths:
            if not path.is_integrating:
                deviations[path.output] += parameters[path.gain] * state[path.gain][0]
        return {name: level + deviations[name] for name, level in zip(self.outputs, self.levels, strict=True)}

    def starting_within(self, limits: Mapping[str, Range]) -> "Lags":
        places = np.linspace(self.ends[0], self.ends[1], _STARTS)
        clear = places[are_clear(self.levels + places[:, None] * self.output_sweep, self.outputs, limits)]
        return dataclasses.replace(self, ends=np.array([clear.min(), clear.max()]))

    def earlier_command(self, starts: dict[str, Any], rest: Any) -> Array:
        return (self.rest + self._place(starts) * self.input_sweep)[: len(self.commands)]

    @property
    def _sources(self) -> tuple[str, ...]:
        return *self.commands, *self.disturbances

    def _place(self, starts: dict[str, Any]) -> Array:
        return self.ends[0] + starts[MOMENT] * (self.ends[1] - self.ends[0])

    def _passed(self, path: Path, state: Array, signal: Array, parameters: dict[str, Any]) -> tuple[Array, Array]:
        """Give a path's next state, and the mean over the tick of what leaves it. That mean also drives each lag."""
        line = jnp.append(signal, state[len(path.lags) :])
        if path.line_ticks:
            shares = jnp.maximum(1 - jnp.abs(np.arange(len(line)) - parameters[path.dead_time] / self.dt), 0)
            signal = (shares * line).sum()
        levels: list[Array] = []
        for place in reversed(range(len(path.lags))):
            ticks = parameters[path.lags[place]] / self.dt
            move = jnp.expm1(-1 / ticks) * (state[place] - signal)
            levels.insert(0, state[place] + move)
            signal -= ticks * move
        return jnp.append(jnp.array(levels), line[:-1]), signal
