"""The space in which a `StateSpace` is tuned, and what each of its points stands for."""

import dataclasses
from collections.abc import Collection
from typing import Any, Self, cast

import numpy as np

from surefoot._control.controllers.controller import bound_to, guarded_law
from surefoot._control.controllers.linear_signals import Difference
from surefoot._control.controllers.spec import setpoint_of
from surefoot._control.controllers.state_space import StateSpace
from surefoot._control.controllers.state_space_law import StateSpaceLaw
from surefoot._control.plain_module import PlainModule
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.rest_points import rest_points

# A unit of a coordinate is its entry's size and this share of the largest in its row, with all signals in spans.
_OF_THE_ROW = 0.1
# A unit of a gain that is fed forward is at least this share of an input's range for each span.
_LEAST_FEEDFORWARD = 0.2
# The way in which the loop's rest follows the references is fitted to this many rest points.
_REST_POINTS = 32
# A state's size is its largest response at this many frequencies.
_FREQUENCIES = 12


class StateSpaceCoordinates(PlainModule):
    """A vector of numbers of about 1 for a controller's tunable matrices. The origin is the controller that was given.

    A step of 1 changes an entry by about its own size, and has no effect at the plant's rest points unless it is of a
    gain that is fed forward. So a gain can change without causing an offset that another must cancel.

    Attributes:
        origin: The law at the origin.
        units: The size of a unit of each entry of each tunable matrix. It is 0 for an entry that stays as it is.
        at_rest: How x, the signals and the command at rest follow the references among the signals, as [each, signal].
        settling: The origin's `settling`.
    """

    origin: StateSpaceLaw
    units: dict[str, Any]
    at_rest: Any
    settling: Any

    @classmethod
    def of(cls, problem: Problem, controller: StateSpace, names: Collection[str] = StateSpaceLaw.TUNABLE) -> Self:
        """Tune these of the matrices that the controller has. The plant must be compiled."""
        law = cast(StateSpaceLaw, guarded_law(bound_to(controller, problem.spec)).law)
        at_rest, is_reference = rest_directions(problem, law)
        units = _units(problem, law, is_reference)
        return cls(law, {name: units[name] for name in names if name in units}, at_rest, law.settling())

    @property
    def size(self) -> int:
        return sum(units.size for units in self.units.values())

    def law(self, vector: Any) -> StateSpaceLaw:
        """Give the law at a point. This can be traced and differentiated, and it also takes NumPy's arrays."""
        origin = self.origin
        changes: dict[str, Any] = {}
        begins = 0
        for name, units in sorted(self.units.items()):
            changes[name] = units * vector[begins : begins + units.size].reshape(units.shape)
            begins += units.size
        size, signals = origin.b.shape
        of_x = self.at_rest[:size]
        of_signals = self.at_rest[size : size + signals]
        of_command = self.at_rest[size + signals :]
        matrices = {name: getattr(origin, name) + change for name, change in changes.items()}
        # What a change would do at rest is taken back in the columns of the references.
        for name, taken_up_by, rest in (
            ("b", "b", of_signals),
            ("b_applied", "b", of_command),
            ("c", "d", of_x),
            ("d", "d", of_signals),
        ):
            if name in changes:
                matrices[taken_up_by] = matrices.get(taken_up_by, getattr(origin, taken_up_by)) - changes[name] @ rest
        if "slopes" in changes:
            columns = np.eye(origin.slopes.shape[-1])
            offsets = changes["slopes"][..., : size + signals] @ self.at_rest[: size + signals]
            matrices["slopes"] -= offsets @ columns[size:][:signals]
        return dataclasses.replace(origin, **matrices).with_take_over(self.settling)


def rest_directions(problem: Problem, law: StateSpaceLaw) -> tuple[np.ndarray, np.ndarray]:
    """Give `at_rest`, and flag the references, which are the set points and the measured disturbances."""
    scenarios = problem.scenarios.without_courses(problem.scenarios.stratified(_REST_POINTS, np.random.default_rng(0)))
    rest = rest_points(problem, scenarios, 0)
    readings = {name: values.astype(float) for name, values in rest.readings.items()} | {None: 0.0}
    signals = np.column_stack([readings[reading] - readings[less] for reading, less in law.signals]) - law.centres
    commands = rest.command - law.bias
    states = signals @ law.held_signals.T + commands @ law.held_command.T
    references = {*problem.scenarios.disturbances, *map(setpoint_of, problem.spec.tracked)}
    is_reference = np.array([less is None and reading in references for reading, less in law.signals])
    is_varied = is_reference & (np.ptp(signals, axis=0) > 0)
    values = np.hstack([states[:, : len(law.a)], np.where(is_reference, 0, signals), commands])[rest.is_reachable]
    at_rest = np.zeros((values.shape[1], len(is_reference)))
    if is_varied.any() and len(values) > 2 * is_varied.sum():
        varied = signals[rest.is_reachable][:, is_varied]
        spreads = varied.std(0)
        fitted = np.linalg.lstsq((varied - varied.mean(0)) / spreads, values - values.mean(0))[0]
        at_rest[:, is_varied] = fitted.T / spreads
    return at_rest, is_reference


def _units(problem: Problem, law: StateSpaceLaw, is_reference: np.ndarray) -> dict[str, np.ndarray]:
    spec = problem.spec
    spans = {name: each.span for name, each in spec.scalars.items()}
    followed = {Difference(setpoint_of(name), name): size for name, size in spec.followed}
    of_signals = np.array([followed.get(signal, spans[signal.reading]) for signal in law.signals])
    of_inputs = np.array([each.span for each in spec.inputs])
    size = len(law.a)
    drives = law.b * of_signals
    if law.b_applied is not None:
        drives = np.hstack([drives, law.b_applied * of_inputs])
    of_states = np.zeros(size)
    for rate in np.geomspace(1 / problem.ticks, 2, _FREQUENCIES):
        response = np.linalg.solve(np.expm1((1j + 0.1) * rate) * np.eye(size) - law.a, drives)
        of_states = np.maximum(of_states, np.abs(response).max(1))
    of_states = np.where(of_states > 0, of_states, 1)
    of_drives = _entry_sizes(drives)
    of_c, of_d = np.split(_entry_sizes(np.hstack([law.c * of_states, law.d * of_signals])), [size], 1)
    of_d = np.where(is_reference, _LEAST_FEEDFORWARD * of_inputs[:, None], of_d)
    units = {"b": of_drives[:, : len(of_signals)] / of_signals, "c": of_c / of_states, "d": of_d / of_signals}
    if law.b_applied is not None:
        units["b_applied"] = of_drives[:, len(of_signals) :] / of_inputs
    if law.ki is not None:
        of_errors = of_signals[: law.ki.shape[1]]
        units["ki"] = _entry_sizes(law.ki * of_errors) / of_errors
    if law.slopes is not None:
        units["slopes"] = np.broadcast_to(np.hstack([units["c"], units["d"], units["ki"]]), law.slopes.shape)
    if law.first is not None:
        rows = np.append(of_states, of_inputs)[: len(law.first), None]
        units["first"] = np.abs(law.first) + _OF_THE_ROW * rows / of_signals
    return units


def _entry_sizes(matrix: np.ndarray) -> np.ndarray:
    return np.abs(matrix) + _OF_THE_ROW * np.abs(matrix).max(1, keepdims=True)
