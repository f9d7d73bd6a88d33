"""The space in which a PID is searched for on a task with no set point. Its own set points are then searched too."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from surefoot._control.controllers.pid import PID
from surefoot._control.controllers.pid_law import PidLaw
from surefoot._control.controllers.pid_loops import GAINS, Loop
from surefoot._control.levels import widest_gaps
from surefoot._control.tasks.bands import band_of
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.unavoidable import on_off_inputs
from surefoot._control.tuning.controller_response import ControllerResponse
from surefoot._control.tuning.operating_points import OperatingPoints
from surefoot._control.tuning.pairings import Pairs
from surefoot._control.tuning.pid_coordinates import PidCoordinates
from surefoot._control.tuning.setpoint_schedule import SetpointSchedule
from surefoot._control.tuning.tunables import with_loops

_GAINS = (*GAINS, "derivative_filter")
# One unit of a coordinate moves a set point by this share of its band, from the middle.
_SETPOINT_SHARE = 0.2
# At the origin a hysteresis is this share of its band, and one unit changes it by as much.
_HYSTERESIS_SHARE = 0.15


class _Parts(NamedTuple):
    """These are the columns of some candidates."""

    of_loops: np.ndarray
    setpoints: np.ndarray
    hystereses: np.ndarray
    of_schedule: np.ndarray


@dataclasses.dataclass(frozen=True)
class BandCoordinates:
    """It has the methods of `PidCoordinates`. A loop on an input with levels has a hysteresis, and no derivative.

    On an input that is only on or off, the loop is a thermostat. It has no integrator, and its gain decides nothing.

    Attributes:
        loops: The coordinates of the gains.
        bands: The lower end and the span of the band of each loop's output.
        has_levels: It flags the loops whose input has levels.
        is_relay: It flags those whose input has two.
        schedule: How the set points follow the loads and their previews, if they do.
    """

    loops: PidCoordinates
    bands: np.ndarray
    has_levels: np.ndarray
    is_relay: np.ndarray
    schedule: SetpointSchedule | None = None

    @classmethod
    def of(cls, loops: PidCoordinates) -> Self:
        spec = loops.spec
        bands = [band_of(spec, output) for output, _ in loops.pairs]
        inputs = [name for _, name in loops.pairs]
        gaps = dict(zip(spec.input_names, widest_gaps(spec.guard.levels, len(spec.inputs)), strict=True))
        has_levels = np.array([gaps[name] > 0 for name in inputs])
        ends = np.array([(band.low, band.span) for band in bands]).T
        return cls(loops, ends, has_levels, np.isin(inputs, on_off_inputs(spec)))

    @property
    def pairs(self) -> Pairs:
        return self.loops.pairs

    @property
    def size(self) -> int:
        return sum(self._sizes)

    @property
    def optional_places(self) -> np.ndarray:
        return self.loops.optional_places

    @property
    def looks_ahead(self) -> np.ndarray:
        """It flags the coordinates that are gains on a preview."""
        of_schedule = np.zeros(0, bool) if self.schedule is None else self.schedule.looks_ahead
        return np.pad(of_schedule, (self.size - len(of_schedule), 0))

    def with_a_schedule(self, problem: Problem, points: OperatingPoints | None, candidate: np.ndarray) -> Self:
        """Add coordinates at whose origin the set points are still those of this candidate."""
        schedule = SetpointSchedule.of(problem, points, self.pid(candidate)._loops(), self.bands)
        return dataclasses.replace(self, schedule=schedule)

    def clipped(self, candidates: np.ndarray) -> np.ndarray:
        parts = self._parts(candidates)
        reach = 0.5 / _SETPOINT_SHARE
        setpoints = parts.setpoints.clip(-reach, reach)
        hystereses = parts.hystereses.clip(-1, 1 / _HYSTERESIS_SHARE - 1)
        return np.concatenate([self.loops.clipped(parts.of_loops), setpoints, hystereses, parts.of_schedule], -1)

    def blank(self) -> PID:
        return self.pid(np.zeros(self.size))

    def pid(self, candidate: np.ndarray) -> PID:
        parts = self._parts(self.clipped(candidate[None]))
        plain = self.loops.pid(parts.of_loops[0])
        given = {name: np.array([[getattr(loop, name) for loop in plain._loops()]]) for name in _GAINS}
        settings = self._settings(parts, given)
        # A relay switches where its command passes the middle of its range.
        centres = {each.name: each.centre for each in self.loops.spec.inputs}
        loops: list[Loop] = []
        for place, loop in enumerate(plain._loops()):
            changes: dict[str, Any] = {name: float(values[0, place]) for name, values in settings.items()}
            if self.is_relay[place] and loop.input not in [each.input for each in loops]:
                changes["bias"] = centres[str(loop.input)]
            loops.append(dataclasses.replace(loop, **changes))
        if self.schedule is not None:
            loops = self.schedule.scheduled(loops, parts.of_schedule[0])
        return with_loops(plain, loops)

    def gains(self, candidates: np.ndarray, law: PidLaw) -> dict[str, Any]:
        parts = self._parts(self.clipped(candidates))
        gains: dict[str, Any] = self.loops.gains(parts.of_loops, law)
        gains |= self._settings(parts, gains)
        is_relay = np.isin(np.arange(len(law.bias)), np.array(law.inputs)[self.is_relay])
        gains["bias"] = np.where(is_relay, law.bias, gains["bias"])
        if self.schedule is not None:
            gains |= self.schedule.fields(gains["setpoint"], parts.of_schedule, law)
        return jax.tree.map(lambda values: values.astype(np.float32), gains)

    def response(self, gains: dict[str, Any], law: PidLaw, points: OperatingPoints) -> ControllerResponse | None:
        """Thermostats have none, since they must cycle."""
        return None if self.is_relay.all() else self.loops.response(gains, law, points)

    @property
    def _sizes(self) -> list[int]:
        count = len(self.pairs)
        return [self.loops.size, count, count * bool(self.has_levels.any()), self.schedule.size if self.schedule else 0]

    def _parts(self, candidates: np.ndarray) -> _Parts:
        return _Parts(*np.split(candidates, np.cumsum(self._sizes)[:-1], -1))

    def _settings(self, parts: _Parts, given: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Give the set points, and what levels change of the given gains, as [candidate, loop]."""
        low, span = self.bands
        settings = {"setpoint": low + span * (0.5 + _SETPOINT_SHARE * parts.setpoints)}
        if not self.has_levels.any():
            return settings
        spec = self.loops.spec
        ranges = np.array([spec.inputs[spec.input_names.index(name)].span for _, name in self.pairs])
        return settings | {
            "hysteresis": self.has_levels * span * _HYSTERESIS_SHARE * (1 + parts.hystereses),
            "kp": np.where(self.is_relay, self.loops.signs * ranges / span, given["kp"]),
            "ki": np.where(self.is_relay, 0, given["ki"]),
            "kd": np.where(self.has_levels, 0, given["kd"]),
            "derivative_filter": np.where(self.has_levels, 0, given["derivative_filter"]),
        }
