"""From a plant and a task's keywords, as the user gave them, to a `Problem`."""

import dataclasses
from collections.abc import Collection
from typing import Any, NamedTuple

from surefoot._control.controllers.guard import Guard
from surefoot._control.controllers.spec import ControllerSpec, Signal, setpoint_of
from surefoot._control.plants.equations import checked_call
from surefoot._control.plants.late_sensors import uncertain_delays, with_sensors
from surefoot._control.plants.plant import Plant
from surefoot._control.ranges import Range, check_known, read_ranges
from surefoot._control.tasks.calibration import Calibration
from surefoot._control.tasks.cost import Cost, OwnCosts
from surefoot._control.tasks.criteria import default_criteria, with_bounds
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.process import Process
from surefoot._control.tasks.scales import Scales
from surefoot._control.tasks.scenarios import Scenarios
from surefoot._control.tasks.signals import Signals, with_origins, with_signals
from surefoot._control.tasks.task_guard import guard_of
from surefoot._control.tasks.unavoidable import allowing_for_hardware
from surefoot._core.jax_settings import compile_cache
from surefoot._settings.kinds import Keywords, Optional, Real
from surefoot.errors import SettingError
from surefoot.errors._hints import brief, nearest

_MOST_TICKS = 1_000_000
# A move across an input's whole range costs this share of a large error.
_MOVE_COST = 0.2
# With no set point, moves only break ties, and add about 1% to the user's cost even where an input is on or off.
_MOVE_COST_BESIDE_A_BILL = 0.03
# A set point may pass the range of a log by this share of that range.
_BEYOND_LOG = 0.05


class TaskKeywords(NamedTuple):
    """These are the keywords of `Task`, which describes them. None has been checked yet."""

    setpoints: Any
    duration: Any
    limits: Any
    disturbances: Any
    preview: Any
    rate_limits: Any
    safe_command: Any
    hold_ticks: Any
    move_cost: Any
    cost: Any
    terminal_cost: Any
    weights: Any
    criteria: Any

    def by_cell(self, plant: Plant) -> "TaskKeywords":
        """Name each cell of an array on its own, and show the costs whole arrays."""
        shapes = plant._shapes
        return self._replace(
            setpoints=shapes.by_cell("setpoints", self.setpoints),
            preview=shapes.by_cell("preview", self.preview),
            limits=shapes.by_cell("limits", self.limits),
            weights=shapes.by_cell("weights", self.weights),
            cost=shapes.shown_to(self.cost),
            terminal_cost=shapes.shown_to(self.terminal_cost),
        )


class Posed(NamedTuple):
    problem: Problem
    limits: dict[str, Range]


def pose(plant: Plant, keywords: TaskKeywords) -> Posed:
    """Check the keywords, try the plant to find the scale of each signal, and put the problem together."""
    given = keywords.by_cell(plant)
    guard = guard_of(plant, given.rate_limits, given.safe_command, given.hold_ticks)
    move_cost = Optional(Real(least=0)).read("move_cost", given.move_cost)
    limits = read_ranges("limits", given.limits, is_open=True)
    duration = Real(least=plant.dt, most=_MOST_TICKS * plant.dt).read("duration", given.duration)
    ticks = round(duration / plant.dt)
    signals = Signals.read(given.setpoints, given.disturbances, given.preview, plant.dt, ticks)
    scenarios = scenarios_of(plant, signals, ticks)
    if not (scenarios.setpoints or limits or given.cost or given.terminal_cost):
        raise SettingError("A Task needs at least one of setpoints, limits, cost and terminal_cost.")
    own_costs = OwnCosts(given.cost, given.terminal_cost, _read_weights(given.weights, scenarios))

    with compile_cache(True):
        calibration = Calibration(plant, scenarios, limits)
    scenarios = with_origins(scenarios, calibration)
    scales = Scales(calibration, scenarios.setpoints, limits)
    spec = with_signals(_spec_of(plant, scales, guard), scenarios, signals.previews)
    if given.terminal_cost is not None:
        spec = dataclasses.replace(spec, batch_ticks=ticks)
    scenarios = dataclasses.replace(scenarios, parameters=scenarios.parameters | uncertain_delays(plant._sensors))
    dynamics = calibration.dynamics_for([*spec.tracked_outputs, *spec.inputs])
    _check_costs(own_costs, plant, calibration.names, signals)

    if move_cost is None:
        move_cost = _MOVE_COST * spec.fineness if spec.tracked else _MOVE_COST_BESIDE_A_BILL
    process = Process(
        dynamics=with_sensors(dynamics, plant._sensors),
        guard=guard,
        cost=Cost.of(spec, scales, move_cost, own_costs, ticks),
        outputs=tuple(plant.outputs),
        longest_delay=plant._dead_time.longest,
        hardware=plant._hardware,
        previews=tuple(signals.previews.items()),
    )
    has_safe_command = len(given.safe_command or {}) == len(plant.inputs)
    problem = Problem(
        process=process,
        scenarios=scenarios,
        spec=spec,
        criteria=default_criteria(spec, scenarios, has_safe_command, scales.spare_excess(plant._held_out_errors)),
        signal_names=tuple(calibration.names),
        logged=dict(plant._logged),
        held_out_errors=dict(plant._held_out_errors),
        is_rough=plant._is_rough,
    )
    problem = allowing_for_hardware(problem, plant)
    criteria = with_bounds(problem.criteria, spec, scenarios, given.criteria)
    return Posed(dataclasses.replace(problem, criteria=criteria), limits)


def scenarios_of(plant: Plant, signals: Signals, ticks: int) -> Scenarios:
    targets, stepping, courses, _ = signals
    check_known("setpoints", targets, plant.outputs, "output")
    for name, wanted in targets.items():
        if setpoint_of(name) in plant.outputs:
            raise SettingError(f"The output {setpoint_of(name)!r} has the name that the set point of {name!r} needs.")
        if name in plant._logged:
            _check_within_log(name, wanted, plant._logged[name])
    constants = {name: each for name, each in plant._parameters.items() if name not in stepping}
    stepping = plant._disturbances | stepping
    return Scenarios(plant._starts, constants, plant._dead_time, targets, stepping, plant._noise, ticks, None, courses)


def _spec_of(plant: Plant, scales: Scales, guard: Guard) -> ControllerSpec:
    return ControllerSpec(
        plant.dt,
        tuple(map(scales.signal, plant.outputs)),
        tuple(scales.setpoints),
        tuple(Signal(name, each.middle, each.span) for name, each in plant.inputs.items()),
        guard,
        plant._dead_time.longest_around_a_loop,
        tuple((name, *each.as_record()) for name, each in scales.limits.items()),
    )


def _read_weights(weights: object, scenarios: Scenarios) -> dict[str, float]:
    given = Keywords().read("weights", weights or {})
    for name in given:
        if name not in scenarios.setpoints:
            raise SettingError(f"weights names {name!r}, which has no set point.{nearest(name, scenarios.setpoints)}")
    return {name: Real(least=0).read(f"weights[{name!r}]", weight) for name, weight in given.items()}


def _check_costs(costs: OwnCosts, plant: Plant, signal_names: Collection[str], signals: Signals) -> None:
    """A disturbance that the plant does not have must be one that a cost reads."""
    parameters = plant._nominal | signals.disturbances
    read = _check_cost("cost", costs.of_a_tick, signal_names, plant.inputs, parameters)
    read |= _check_cost("terminal_cost", costs.terminal, signal_names, parameters)
    check_known("disturbances", signals.disturbances, [*plant._nominal, *read], "parameter or disturbance")


def _check_cost(title: str, function: Any, *named: Collection[str]) -> set[str]:
    """Give the names that it reads of its last argument."""
    read: set[str] = set()
    if function is None:
        return read
    if not callable(function):
        raise SettingError(f"{title} must be a function, not {brief(function)}.")

    class Watched(dict[str, Any]):
        def __getitem__(self, name: str) -> Any:
            read.add(name)
            return super().__getitem__(name)

    result = checked_call(title, lambda *given: function(*given[:-1], Watched(given[-1])), *named)
    if getattr(result, "size", 0) != 1:
        raise SettingError(f"{title} must give one number.")
    return read


def _check_within_log(name: str, wanted: Range, logged: Range) -> None:
    if max(logged.low - wanted.low, wanted.high - logged.high) > _BEYOND_LOG * logged.span:
        raise SettingError(
            f"The set points of {name}, {tuple(wanted)}, leave the range of the log, {logged.low:.4g} to "
            f"{logged.high:.4g}, where the model knows nothing. Narrow them, or log the plant there."
        )
