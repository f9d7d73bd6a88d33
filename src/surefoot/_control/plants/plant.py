"""The public `Plant`, from equations, from a system of python-control or from an FMU."""

import dataclasses
import functools
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from surefoot._control.levels import at_levels
from surefoot._control.plants.cells import Shapes, read_states
from surefoot._control.plants.clock import CLOCK
from surefoot._control.plants.dead_time import DeadTime, drives_of
from surefoot._control.plants.dynamics import Dynamics
from surefoot._control.plants.equations import Equations
from surefoot._control.plants.fmu import Fmu
from surefoot._control.plants.hardware import Hardware, read_levels
from surefoot._control.plants.late_paths import LatePaths, read_paths
from surefoot._control.plants.late_sensors import LateSensor, read_sensors, with_sensors
from surefoot._control.plants.linear import Linear
from surefoot._control.plants.nonlinear_system import NonlinearSystem
from surefoot._control.plants.open_loop import OpenLoop, Stimulus, steps_for
from surefoot._control.plants.own_functions import equations_of
from surefoot._control.plants.probing import Probe
from surefoot._control.plants.rest_model import RestRequest, continuous_model, rest_of, sampled_model, with_late_outputs
from surefoot._control.plants.slopes import Names, Surroundings
from surefoot._control.plants.steps.finder import StepFinder
from surefoot._control.plants.substeps import REFINEMENT, fewest_substeps, refinement_error
from surefoot._control.ranges import Range, Value, check_known, read_ranges
from surefoot._control.systems.labels import places_of
from surefoot._core.arrays import stack
from surefoot._core.jax_settings import compile_cache
from surefoot._settings.kinds import Integer, Keywords, Many, Real, Text
from surefoot.errors import SettingError, SimulatorError
from surefoot.errors._hints import brief, import_extra

# `simulate` is done once shorter steps move no output by this share of its range.
_CONVERGED = 1e-6
# It gives up if its shortest steps still move one by this share.
_NOT_CONVERGED = 1e-3
# It compares no more steps to a tick than these with shorter ones.
_MOST_SUBSTEPS = 1024
# A dead time in `linearize` may have at most this many states.
_MOST_PADE_ORDER = 50


class Plant:
    """A plant, in its own units: its equations, what is measured, and what is uncertain.

    Wherever a number is given, a `(low, high)` may stand, from which one is drawn afresh for each episode.

    Args:
        dynamics: A function of `(x, u, p)`, the states, inputs and parameters as dicts. It gives a dict with each
            state's derivative, and is written with `jax.numpy`. A fourth argument gets the time since the start.
        dt: The time between two readings of the controller. Every other time is in its unit.
        states: Where each starts. One that starts at a NumPy array is an array, and the cells of `T` are `T[0]`, `T[1]`
            and so on. Wherever a signal is named, an array stands for all of its cells.
        inputs: The `(low, high)` of each actuator.
        parameters: Constants of the equations.
        disturbances: Like parameters, but they step to new values within an episode. They too are in `p`.
        outputs: What is measured: names of states and disturbances, or a function of `(x, p)` or `(x, p, t)` that
            gives a dict. By default, every state.
        noise: The standard deviation of each output's readings.
        delay: The dead time of the inputs, or a dict with that of each input and of each output's readings. It need not
            be a multiple of `dt`.
        resolution: The step of each output's readings. A reading, with its noise, is the nearest multiple of it.
        deadband: An actuator stays where it is until its command is this far from it, and then trails it by as much.
        levels: The only values that an input takes, such as `[0, 4]` for off and on. A command goes to the nearest, and
            the lowest and the highest become the input's bounds.

    Attributes:
        dt: As it was given.
        inputs: The bounds of each, in the order of an action.
        outputs: Their names.

    Example:
        ```python
        import jax.numpy as jnp
        import surefoot


        def tank(x, u, p):
            return {"level": (u["inflow"] - p["valve"] * jnp.sqrt(x["level"])) / 3}


        plant = surefoot.Plant(tank, dt=1, states={"level": 0}, inputs={"inflow": (0, 1)}, parameters={"valve": 0.5})
        assert round(plant.simulate({"inflow": [0.5] * 200})["level"][-1], 3) == 1
        ```
    """

    _logged: Mapping[str, Range] = MappingProxyType({})
    """If it was found from a log, this is the range of each signal in that log."""
    _held_out_errors: Mapping[str, float] = MappingProxyType({})
    _shapes = Shapes()
    """These are the shapes of the states and the outputs, if it is written as equations."""

    def __init__(
        self,
        dynamics: Callable[..., Mapping[str, Any]],
        *,
        dt: float,
        states: Mapping[str, Value | ArrayLike],
        inputs: Mapping[str, Sequence[float]],
        parameters: Mapping[str, Value] | None = None,
        disturbances: Mapping[str, Value] | None = None,
        outputs: Sequence[str] | Callable[..., Mapping[str, Any]] | None = None,
        noise: Mapping[str, float] | None = None,
        delay: Value | Mapping[str, Value] = 0.0,
        resolution: Mapping[str, float] | None = None,
        deadband: Mapping[str, float] | None = None,
        levels: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        self._declare(dt, inputs, parameters, disturbances, delay, levels)
        self._shapes, self._starts = read_states(states)
        equations, outputs = self._equations_of(dynamics, outputs)
        equations, rest = self._probed(equations)
        self._finish(equations, outputs, noise, rest, resolution, deadband)

    @classmethod
    def from_system(
        cls,
        system: Any,
        *,
        dt: float,
        inputs: Mapping[str, Sequence[float]],
        outputs: Sequence[str] | None = None,
        states: Mapping[str, Value] | None = None,
        parameters: Mapping[str, Value] | None = None,
        disturbances: Mapping[str, Value] | None = None,
        noise: Mapping[str, float] | None = None,
        delay: Value | Mapping[Any, Any] | ArrayLike = 0.0,
        resolution: Mapping[str, float] | None = None,
        deadband: Mapping[str, float] | None = None,
        levels: Mapping[str, Sequence[float]] | None = None,
    ) -> "Plant":
        """A plant from a system of python-control. A linear one starts at rest, and is stepped exactly.

        Names are matched with the system's own labels, and are otherwise taken in order. One that resembles the label
        of another signal is refused.

        Args:
            system: A state-space system or a transfer function, continuous or discrete; or a continuous `nlsys` that is
                written with `jax.numpy`, or an interconnection of such systems.
            dt: For a discrete system, a whole multiple of its own.
            inputs: The `(low, high)` of each input that the controller sets.
            outputs: Their names. By default, the system's labels.
            states: For an `nlsys`, where each starts if not at 0.
            parameters: For an `nlsys`, in place of its own.
            disturbances: The range of each of the system's other inputs.
            noise: The standard deviation of each output's readings.
            delay: The dead time of the inputs, or a dict with that of each input and of each output's readings. A
                linear system also takes one for each path: by `(output, input)`, or as a matrix with a row for each
                output. An input that feeds through a discrete system needs at least one sample.
            resolution: The step of each output's readings.
            deadband: How far a command must be from each actuator to move it.
            levels: The only values that each input takes.

        Returns:
            The plant.
        """
        if not hasattr(system, "input_labels") or hasattr(system, "frdata"):
            raise SettingError(f"system must be a model of python-control, as from ss or tf, not {brief(system)}.")
        plant = cls.__new__(cls)
        plant._declare(dt, inputs, parameters, disturbances, 0.0, levels)
        outputs = system.output_labels if outputs is None else _names(outputs)
        for name in plant.inputs:
            if name in plant._disturbances:
                raise SettingError(f"{name!r} is both an input and a disturbance.")
        columns = places_of("inputs", [*plant.inputs, *plant._disturbances], system.input_labels, must_fill=True)
        own_outputs = [name for name in dict.fromkeys(outputs) if name not in plant._disturbances]
        rows = places_of("outputs", own_outputs, system.output_labels, must_fill=False)
        paths, delay = read_paths(delay, list(columns), own_outputs)
        plant._read_delay(delay)
        if hasattr(system, "A") or hasattr(system, "num"):
            if states or parameters:
                raise SettingError("A linear system starts at rest and has no parameters. Write it as equations.")
            rest = np.array([np.clip(0.0, *bounds) for bounds in plant.inputs.values()])
            linear: Dynamics
            if paths:
                linear = LatePaths.of(system, plant.dt, columns, rows, paths, rest)
                plant._dead_time = linear.of_inputs(list(plant.inputs))
                plant._parameters = linear.parameters
            else:
                linear = Linear.of(system, plant.dt, columns, rows, plant._dead_time, rest)
            plant._finish(linear, outputs, noise, rest, resolution, deadband)
            if system.dt and any(len(sensor.shares) for sensor in plant._sensors):
                raise SettingError("The delay of a discrete system's output must be one whole multiple of dt.")
            return plant
        if paths:
            raise SettingError("Only a linear system has a delay for each path. Name its inputs and its outputs.")
        nonlinear = NonlinearSystem.of(system, columns, list(plant.inputs), rows, list(plant._parameters))
        starts = read_ranges("states", states)
        check_known("states", starts, system.state_labels, "state")
        plant._starts = dict.fromkeys(nonlinear.states, Range(0.0, 0.0)) | starts
        plant._shapes = Shapes.of(dict.fromkeys(plant._starts, ()))
        equations, _ = plant._equations_of(nonlinear.derivatives, nonlinear.measured)
        equations, rest = plant._probed(dataclasses.replace(equations, latches=tuple(nonlinear.latches.values())))
        for latch, command in zip(equations.latches, rest.tolist(), strict=False):
            plant._starts[latch] = Range(command, command)
        plant._finish(equations, outputs, noise, rest, resolution, deadband)
        return plant

    @classmethod
    def from_fmu(
        cls,
        path: str | os.PathLike[str],
        *,
        dt: float,
        inputs: Mapping[str, Sequence[float]],
        outputs: Sequence[str] | None = None,
        parameters: Mapping[str, Value] | None = None,
        disturbances: Mapping[str, Value] | None = None,
        noise: Mapping[str, float] | None = None,
        delay: Value | Mapping[str, Value] = 0.0,
        resolution: Mapping[str, float] | None = None,
        deadband: Mapping[str, float] | None = None,
        levels: Mapping[str, Sequence[float]] | None = None,
    ) -> "Plant":
        """A plant from a co-simulation FMU of FMI 2 or 3. It needs the extra `fmu`, and runs the FMU's own code.

        Args:
            path: The `.fmu` file.
            dt: The time between two readings, which is the FMU's communication step.
            inputs: The `(low, high)` of each input that the controller sets.
            outputs: The variables that are measured. By default, the FMU's outputs that are numbers or Booleans.
            parameters: Variables to set before each episode: parameters, and the starts of states and of inputs.
            disturbances: The range of each further input, or tunable parameter, that steps within an episode.
            noise: The standard deviation of each output's readings.
            delay: The dead time of the inputs, or a dict with that of each input and of each output's readings.
            resolution: The step of each output's readings.
            deadband: How far a command must be from each actuator to move it.
            levels: The only values that each input takes.

        Returns:
            The plant.
        """
        plant = cls.__new__(cls)
        plant._declare(dt, inputs, parameters, disturbances, delay, levels)
        outputs = None if outputs is None else _names(outputs)
        given = plant._parameters | plant._disturbances
        fmu = Fmu(Path(path).expanduser().absolute(), plant.dt, plant.inputs, outputs, given)
        fmu.check_disturbances(plant._disturbances)
        fmu.check()
        plant._parameters = {name: each for name, each in plant._parameters.items() if name not in plant.inputs}
        plant._finish(fmu, fmu.outputs, noise, fmu.rest, resolution, deadband)
        return plant

    def simulate(self, inputs: Mapping[str, Any], *, parameters: Mapping[str, float] | None = None) -> dict[str, Any]:
        """Give the response to given inputs, without noise, and with any resolution, dead band and levels.

        What is a range takes its middle. Until the dead time has passed, the inputs are those that hold the start most
        nearly still.

        Args:
            inputs: A value for each tick, of every input and of any disturbance. Inputs are clipped to their bounds.
            parameters: Values in place of the plant's own, for parameters and for the starts of states.

        Returns:
            An array for each output. Row k is the reading before input k acts.
        """
        ranges = read_ranges("parameters", self._shapes.by_cell("parameters", parameters))
        given = {name: each.middle for name, each in ranges.items()}
        check_known("parameters", given, [*self._nominal, *self._starts], "parameter or state")
        series = series_of(inputs, self.inputs, self._disturbances)
        starts = {name: np.array([given.get(name, each.middle)]) for name, each in self._starts.items()}
        commands = np.column_stack([np.clip(series[name], *bounds) for name, bounds in self.inputs.items()])
        earlier = at_levels(self._levels, self._rest)
        commands = self._hardware.positions(at_levels(self._levels, commands), earlier)
        ticks = len(commands)
        values = {name: np.full(ticks, given.get(name, value)) for name, value in self._nominal.items()}
        values |= {name: series[name] for name in self._disturbances if name in series}
        delays = self._dead_time.drawn(np.full(len(self.inputs), 0.5))
        stimuli = stack([Stimulus(drives_of(commands, delays, earlier), values)])
        with compile_cache(True), with_sensors(self._dynamics, self._sensors).precise() as dynamics:
            open_loop = OpenLoop.of(dynamics, values)

            @functools.cache
            def outputs_with(substeps: int) -> np.ndarray:
                signals = open_loop(starts, stimuli, steps_for(ticks, substeps)).signals
                return np.column_stack([signals[name][0] for name in self.outputs])

            outputs = _converged(outputs_with) if isinstance(self._dynamics, Equations) else outputs_with(1)
        self._dynamics.raise_faults()
        return {name: self._hardware.rounded(name, x) for name, x in zip(self.outputs, outputs.T, strict=True)}

    def linearize(
        self,
        at: Mapping[str, float] | None = None,
        /,
        *,
        pade_order: int = 4,
        with_disturbances: bool = False,
        **values: float,
    ) -> Any:
        """Give the linear model about a rest point, as in `plant.linearize(level=0.5)`. It needs the extra `control`.

        The model is continuous, unless the plant is a discrete system, has a dead time for each path, or is a model
        from a log. It is then sampled at `dt`, and has its dead time exactly. It looks through rounding, dead bands and
        levels.

        Args:
            at: The same as `values`, for names that cannot be keywords.
            pade_order: In a continuous model, each dead time, at the middle of its range, is Padé's
                approximation with so many states. With 0 it is left out.
            with_disturbances: Give the model the disturbances as further inputs.
            **values: The value at rest of any outputs, states and inputs, and of any parameters and disturbances in
                place of their middles. Of the commands that would do, the one nearest to that which holds the plant's
                start is taken. Equations that take the time are frozen at `t`, which is 0 by default.

        Returns:
            A `control.StateSpace` with the plant's names, from the inputs' deviations to the outputs'. Its attribute
            `rest` has the value of each input and output at the rest point, and `delay` has the dead time of each
            input, and of each output that has one.
        """
        control = import_extra("control", "control", "Plant.linearize")
        pade_order = Integer(0, _MOST_PADE_ORDER).read("pade_order", pade_order)
        request = self._rest_request({**Keywords().read("linearize's values", at or {}), **values})
        rates = self._dynamics.as_rates()
        found = rest_of(with_sensors(self._dynamics, self._sensors) if rates is None else rates.dynamics, request)
        late = {sensor.output: sensor.typical_ticks for sensor in self._sensors}
        [delay] = request.surroundings.delay
        if rates is None:
            a, b, c, d = sampled_model(found.slopes, delay)
            a = a + np.eye(len(a))
        else:
            model = continuous_model(found.slopes, rates, delay, pade_order)
            a, b, c, d = with_late_outputs(model, [late.get(name, 0) for name in request.names.outputs], pade_order)
            a = a / self.dt
            b = b / self.dt
        inputs = [*self.inputs, *(self._disturbances if with_disturbances else ())]
        own = [] if rates is None else list(rates.names)
        states = [*own, *(f"dead time {index}" for index in range(len(a) - len(own)))] if own else len(a)
        outputs = len(self.outputs)
        matrices = (a, b[:, : len(inputs)], c[:outputs], d[:outputs, : len(inputs)])
        system = control.ss(*matrices, 0 if rates else self.dt, inputs=inputs, outputs=self.outputs, states=states)
        system.rest = dict(zip(self.outputs, found.slopes.outputs[0].tolist(), strict=False))
        system.rest |= zip(self.inputs, found.commands[0].tolist(), strict=True)
        system.delay = dict(zip(self.inputs, (self.dt * delay).tolist(), strict=True))
        system.delay |= {name: self.dt * ticks for name, ticks in late.items()}
        return system

    def __repr__(self) -> str:
        return f"Plant({', '.join(self.inputs)} → {', '.join(self.outputs)}, dt={self.dt:g})"

    def _rest_request(self, given: Mapping[str, object]) -> RestRequest:
        if not self._dynamics.is_compiled:
            raise SettingError("An FMU has no slopes. Identify a model of it from an experiment, and linearize that.")
        states = self._dynamics.states if isinstance(self._dynamics, Equations) else ()
        given = self._shapes.by_cell("linearize", dict(given))
        time = {}
        if CLOCK in states and "t" not in (*self.outputs, *states, *self.inputs, *self._nominal):
            time[CLOCK] = np.array([Real(least=0).read("t", given.pop("t", 0)) / self.dt])
        check_known("linearize", given, [*self.outputs, *states, *self.inputs, *self._nominal], "signal or parameter")
        values = {}
        for name, value in given.items():
            low, high = self.inputs.get(name, (-np.inf, np.inf))
            values[name] = Real(least=low, most=high).read(name, value)
        fixed = {name: value for name, value in values.items() if name in self.inputs}
        held = {name: value for name, value in values.items() if name not in (*fixed, *self._nominal)}
        # A state that is held is also where the search begins.
        starts = {name: np.array([held.get(name, each.middle)]) for name, each in self._starts.items()}
        parameters = {name: np.array([values.get(name, middle)]) for name, middle in self._nominal.items()}
        delay = self._dead_time.drawn(np.full((1, len(self.inputs)), 0.5))
        surroundings = Surroundings(starts | time, parameters, delay)
        signals = tuple(dict.fromkeys([*self.outputs, *held]))
        names = Names(signals, tuple(self._disturbances), self._dynamics.fingerprint(self._nominal))
        return RestRequest(surroundings, names, held, fixed, self.inputs, self._rest)

    def _declare(
        self, dt: object, inputs: object, parameters: object, disturbances: object, delay: object, levels: object = None
    ) -> None:
        self.dt: float = Real(above=0).read("dt", dt)
        self.inputs = read_ranges("inputs", inputs)
        if not self.inputs or not all(each.span for each in self.inputs.values()):
            raise SettingError(
                f"inputs must give a (low, high) for each of one or more actuators, not {brief(inputs)}."
            )
        self._levels = read_levels(levels, self.inputs)
        for name, own in zip(self.inputs, self._levels or (), strict=False):
            if own is not None:
                self.inputs[name] = Range(float(own[0]), float(own[-1]))
        self._parameters = read_ranges("parameters", parameters)
        self._disturbances = read_ranges("disturbances", disturbances)
        for name in self._parameters:
            if name in self._disturbances:
                raise SettingError(f"{name!r} is both a parameter and a disturbance.")
        self._read_delay(delay)
        self._starts = {}

    def _read_delay(self, delay: object) -> None:
        """What names no input is kept until the outputs are known."""
        self._delay_of_outputs = {}
        if isinstance(delay, Mapping):
            if any(isinstance(key, tuple) or isinstance(time, Mapping) for key, time in delay.items()):
                raise SettingError("Only Plant.from_system takes a delay for each path. Name inputs and outputs.")
            self._delay_of_outputs = {name: time for name, time in delay.items() if name not in self.inputs}
            delay = {name: time for name, time in delay.items() if name in self.inputs}
        self._dead_time = DeadTime.read(delay, self.inputs, self.dt)

    def _equations_of(self, derivatives: Callable[..., Any], outputs: Any) -> tuple[Equations, list[str]]:
        """Check the user's functions. Give their equations, and the names of the outputs."""
        measured = outputs if callable(outputs) else None
        equations, of_outputs = equations_of(
            derivatives, measured, self._shapes, self.inputs, self._nominal, self.dt, self._dead_time.cuts
        )
        self._shapes = Shapes.of(dict(self._shapes.shapes) | of_outputs)
        if measured is not None:
            names = self._shapes.names(of_outputs)
        else:
            names = list(self._starts) if outputs is None else self._shapes.names(_names(outputs))
            check_known("outputs", names, [*self._starts, *self._disturbances], "state or disturbance")
        if CLOCK in equations.states:
            self._starts[CLOCK] = Range(0.0, 0.0)
        return equations, names

    def _probed(self, equations: Equations) -> tuple[Equations, np.ndarray]:
        """Give the equations with their floors, and the command that holds the start most nearly still."""
        start = np.array([each.middle for each in self._starts.values()])
        bounds = list(self.inputs.values())
        with compile_cache(True), equations.precise() as precise:
            probe = Probe(precise, precise.fingerprint(self._nominal))
            floored = probe.floored_states(start, np.mean(bounds, 1), self._nominal)
            rest = probe.resting_command(start, bounds, self._nominal)
        return dataclasses.replace(equations, floored=floored), rest

    def _finish(
        self,
        dynamics: Dynamics,
        outputs: Sequence[str],
        noise: object,
        rest: np.ndarray,
        resolution: object = None,
        deadband: object = None,
    ) -> None:
        self._dynamics = dynamics
        self.outputs = list(dict.fromkeys(outputs))
        if not self.outputs:
            raise SettingError("outputs must name at least one signal.")
        stds = Keywords().read("noise", self._shapes.by_cell("noise", noise or {}))
        check_known("noise", stds, self.outputs, "output")
        self._noise = np.array([Real(least=0).read(f"noise[{name!r}]", stds.get(name, 0)) for name in self.outputs])
        late = self._shapes.by_cell("delay", self._delay_of_outputs)
        self._sensors: tuple[LateSensor, ...] = read_sensors(late, [*self.inputs, *self.outputs], self.dt)
        if self._sensors:
            self._dead_time = self._dead_time.lengthened(max(sensor.ticks.high for sensor in self._sensors))
        resolution = self._shapes.by_cell("resolution", resolution)
        self._hardware = Hardware.read(resolution, deadband, self.outputs, self.inputs)
        self._rest = np.clip(rest, *np.array(list(self.inputs.values())).T)
        if isinstance(dynamics, Equations):
            parameters = tuple((name, each.middle) for name, each in self._parameters.items())
            wholes = {cell: name for name, cells in self._shapes.cells.items() for cell in cells}
            seen = tuple(dict.fromkeys(wholes.get(name, name) for name in self.outputs))
            finder = StepFinder(parameters, tuple(self.inputs.items()), seen, dynamics.latches)
            self._dynamics = dynamics.with_steps_found(finder)

    @property
    def _is_rough(self) -> bool:
        """Only a model from a log can be rough."""
        return False

    @property
    def _nominal(self) -> dict[str, float]:
        return {name: each.middle for name, each in (self._parameters | self._disturbances).items()}


def _names(given: object) -> list[str]:
    return list(Many(Text()).read("outputs", [given] if isinstance(given, str) else given))


def series_of(given: Any, inputs: Collection[str], disturbances: Collection[str]) -> dict[str, np.ndarray]:
    """Read what `simulate` is given as one array of the same length for each signal."""
    if not hasattr(given, "keys") or any(name not in given for name in inputs):
        raise SettingError(f"simulate needs a dict with values for each of {list(inputs)}.")
    if isinstance(given, Mapping):  # a log may hold any other columns
        check_known("inputs", given, [*inputs, *disturbances], "input or disturbance")
    names = [name for name in (*inputs, *disturbances) if name in given]
    try:
        columns = np.array(np.broadcast_arrays(*(np.atleast_1d(given[name]) for name in names)), float)
    except (TypeError, ValueError):
        columns = np.array(np.nan)
    if columns.ndim != 2 or not columns.size or not np.isfinite(columns).all():
        raise SettingError(f"simulate needs finite numbers, as many for each of {names}.")
    return dict(zip(names, columns, strict=True))


def _converged(outputs_with: Callable[[int], np.ndarray]) -> np.ndarray:
    """Give the outputs with steps so short that shorter ones make no difference."""
    count = fewest_substeps(lambda count: refinement_error(outputs_with, count) < _CONVERGED, _MOST_SUBSTEPS)
    count = count or _MOST_SUBSTEPS
    if not refinement_error(outputs_with, count) < _NOT_CONVERGED:
        raise SimulatorError(
            f"The plant cannot be integrated, even in {REFINEMENT * count:,} steps to each dt. Either its equations "
            "give NaN or grow without bound, or it is too stiff: then replace its quickest state by that state's "
            "steady value."
        )
    return outputs_with(REFINEMENT * count)
