"""A linear plant with a dead time of its own on each path from an input to an output."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, PyTree

from surefoot._control.plants.dead_time import DeadTime, check_states_for, delayed, in_ticks
from surefoot._control.plants.dynamics import Drive, Dynamics
from surefoot._control.plants.linear import Linear, period_of
from surefoot._control.ranges import Range, check_known, read_range
from surefoot._control.systems.realization import Realization, realization_of, unstable_poles
from surefoot.errors import SettingError
from surefoot.errors._hints import brief

Paths = dict[tuple[str, str], Range]
"""It has the dead time from an input to an output, by `(output, input)`."""


class _Path(NamedTuple):
    """The way from an input to one output, or to several that have the same dead times.

    Attributes:
        output: The first of those outputs.
        input: The name of the command or the disturbance.
        source: Its place among the commands and then the disturbances.
        ticks: The dead time, less what passes before the command leaves its input's own line.
        before: So many ticks pass there.
    """

    output: str
    input: str
    source: int
    ticks: Range
    before: int

    @property
    def parameter(self) -> str:
        """A dead time that has a range is drawn as a parameter of this name."""
        return f"the dead time from {self.input} to {self.output}"


class _State(NamedTuple):
    plant: PyTree
    line: Array
    """These are the last values of each of the `sources`, newest first."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LatePaths(Dynamics):
    """Outputs whose dead times differ have states of their own, and each path is an input of the larger system.

    Attributes:
        plant: That system. Its disturbances are those that act with no dead time.
        first: The value of each command and each disturbance before the start.
        paths: One for each of the system's commands.
        disturbances: The names of all the disturbances.
        dt: The length of a tick.
    """

    plant: Linear
    first: Any
    paths: tuple[_Path, ...] = eqx.field(static=True)
    disturbances: tuple[str, ...] = eqx.field(static=True)
    dt: float = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        system: Any,
        dt: float,
        inputs: Mapping[str, int],
        outputs: Mapping[str, int],
        times: Paths,
        rest: np.ndarray,
    ) -> Self:
        """The arguments are those of `Linear.of`. A path that is not named has no dead time."""
        names = list(inputs)
        disturbances = names[len(rest) :]
        ticks = {(y, u): in_ticks(times.get((y, u), Range(0, 0)), dt) for y in outputs for u in names}
        # All but one tick of what an input's paths share stays in its own line, which takes no states.
        before = {u: max(math.floor(min(ticks[y, u].low for y in outputs)) - 1, 0) for u in names[: len(rest)]}
        groups: dict[object, list[str]] = {}
        for y in outputs:
            row = tuple(ticks[y, u] for u in names)
            groups.setdefault(y if any(each.span for each in row) else row, []).append(y)
        parts = [realization_of(system, dt, [outputs[y] for y in group]) for group in groups.values()]
        columns = list(inputs.values())
        parts = [part._replace(b=part.b[:, columns], d=part.d[:, columns]) for part in parts]
        apart = Realization(*(scipy.linalg.block_diag(*blocks) for blocks in zip(*parts, strict=True)))
        _check_poles(apart, realization_of(system, dt), bool(system.dt))
        every = []
        for y, *_ in groups.values():
            for source, u in enumerate(names):
                passed = before.get(u, 0)
                every.append(_Path(y, u, source, Range(*(round(end - passed, 6) for end in ticks[y, u])), passed))
        is_kept = np.array([path.input not in disturbances or path.ticks.high > 0 for path in every])
        paths = tuple(path for path, kept in zip(every, is_kept, strict=True) if kept)
        at_once = np.array([[path.input == u for u in disturbances] for path in every], bool) & ~is_kept[:, None]
        feeds = np.hstack([np.eye(len(every))[:, is_kept], at_once])
        first = np.append(rest, np.zeros(len(disturbances)))
        plant = Linear.of_realization(
            apart._replace(b=apart.b @ feeds, d=apart.d @ feeds),
            period_of(system, dt),
            dt,
            [*(path.input for path in paths), *disturbances],
            [y for group in groups.values() for y in group],
            _dead_time_of(paths),
            first[[path.source for path in paths]],
        )
        late = cls(plant, first, paths, tuple(disturbances), dt)
        check_states_for(late._longest * len(late._sources), "paths")
        return late

    def of_inputs(self, inputs: Sequence[str]) -> DeadTime:
        """Give the dead time of each input's own line."""
        own = [[path for path in self.paths if path.input == name] for name in inputs]
        ranges = tuple(Range(paths[0].before, paths[0].before) for paths in own)
        return DeadTime(ranges, is_shared=False).lengthened([max(path.ticks.high for path in paths) for paths in own])

    @property
    def parameters(self) -> dict[str, Range]:
        """These are the dead times that have a range, in the plant's unit of time."""
        uncertain = [path for path in self.paths if path.ticks.span]
        return {x.parameter: Range(*(self.dt * (x.before + end) for end in x.ticks)) for x in uncertain}

    def start(self, starts: dict[str, Any], parameters: dict[str, Any], slot: Array) -> _State:
        line = jnp.tile(jnp.asarray(self.first, float)[self._sources], (self._longest, 1))
        return _State(self.plant.start(starts, parameters, slot), line)

    def advance(self, state: _State, drive: Drive, parameters: dict[str, Any]) -> _State:
        line, of_paths = self._delayed(state.line, drive, parameters)
        return _State(self.plant.advance(state.plant, of_paths, parameters), line)

    def signals(self, state: _State, parameters: dict[str, Any]) -> dict[str, Array]:
        return self.plant.signals(state.plant, parameters)

    @property
    def is_known_between_ticks(self) -> bool:
        return self.plant.is_known_between_ticks

    def between_ticks(self, state: _State, drive: Drive, parameters: dict[str, Any]) -> dict[str, Array]:
        return self.plant.between_ticks(state.plant, self._delayed(state.line, drive, parameters)[1], parameters)

    def signals_within(
        self, state: _State, after: _State, drive: Drive, parameters: dict[str, Any], share: Array
    ) -> dict[str, Array]:
        _, of_paths = self._delayed(state.line, drive, parameters)
        return self.plant.signals_within(state.plant, after.plant, of_paths, parameters, share)

    def known_at(self, shares: np.ndarray) -> Self:
        return dataclasses.replace(self, plant=self.plant.known_at(shares))

    def compensated(self) -> Self:
        return dataclasses.replace(self, plant=self.plant.compensated())

    def identity(self) -> object:
        return self.plant.identity(), self.paths

    @property
    def _longest(self) -> int:
        return _dead_time_of(self.paths).longest

    @property
    def _sources(self) -> np.ndarray:
        return np.unique([path.source for path in self.paths])

    def _delayed(self, line: Array, drive: Drive, parameters: dict[str, Any]) -> tuple[Array, Drive]:
        """Give the next line, and what reaches the end of each path. The inputs' own dead times are whole ticks."""
        values = jnp.append(drive.newer, jnp.array([parameters[name] for name in self.disturbances]))[self._sources]
        columns = np.searchsorted(self._sources, [path.source for path in self.paths])
        ticks = [parameters[x.parameter] / self.dt - x.before if x.ticks.span else x.ticks.low for x in self.paths]
        _, of_paths = delayed(
            line[:, columns], values[columns], _dead_time_of(self.paths).placed(jnp.array(ticks, float))
        )
        return jnp.concatenate([values[None], line])[:-1], of_paths


def read_paths(given: Any, inputs: Sequence[str], outputs: Sequence[str]) -> tuple[Paths, Any]:
    """Take the dead times of paths out of a `delay`, and give what is left. `inputs` include the disturbances.

    They are named as `(output, input)`, or by a dict of inputs for each output, or are a matrix with a row for each
    output. Beside them, an input's own dead time is that of each of its other paths.
    """
    if not isinstance(given, Mapping):
        return _of_a_matrix(given, inputs, outputs)
    named = {key: time for key, time in given.items() if isinstance(key, tuple)}
    for output, row in given.items():
        if isinstance(row, Mapping):
            named |= {(output, name): time for name, time in row.items()}
    if not named:
        return {}, given
    left = {key: time for key, time in given.items() if not isinstance(key, tuple) and not isinstance(time, Mapping)}
    paths = {(y, u): read_range(f"delay[{u!r}]", left[u]) for u in inputs if u in left for y in outputs}
    for key, time in named.items():
        if len(key) != 2 or (key[0] in inputs and key[0] not in outputs):
            raise SettingError(f"delay must name a path as (output, input), not as {brief(key)}.")
        check_known("delay", key[:1], outputs, "output")
        check_known("delay", key[1:], inputs, "input or disturbance")
        paths[key] = read_range(f"delay[{key!r}]", time)
    return paths, {key: time for key, time in left.items() if key not in inputs}


def _of_a_matrix(given: Any, inputs: Sequence[str], outputs: Sequence[str]) -> tuple[Paths, Any]:
    def is_listed(value: Any) -> bool:
        return isinstance(value, list | tuple) or np.ndim(value) > 0

    if not (is_listed(given) and any(map(is_listed, given))):
        return {}, given
    if len(given) != len(outputs) or not all(is_listed(row) and len(row) == len(inputs) for row in given):
        raise SettingError(f"A matrix of delays needs a row for each of {outputs}, with an entry for each of {inputs}.")
    rows = {output: dict(zip(inputs, row, strict=True)) for output, row in zip(outputs, given, strict=True)}
    return read_paths(rows, inputs, outputs)


def _dead_time_of(paths: Sequence[_Path]) -> DeadTime:
    return DeadTime(tuple(path.ticks for path in paths), is_shared=False)


def _check_poles(apart: Realization, whole: Realization, is_discrete: bool) -> None:
    if unstable_poles(apart, is_discrete) > unstable_poles(whole, is_discrete):
        raise SettingError(
            "Outputs that share an unstable pole cannot have paths with different dead times: each would need a copy "
            "of that pole, and no controller could hold both. Give the dead times to the inputs and the outputs."
        )
