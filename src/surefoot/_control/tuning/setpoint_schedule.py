"""Set points that follow the measured loads and their previews, as a heating curve and a rule for preheating do."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from surefoot._control.controllers.pid import PID
from surefoot._control.controllers.pid_law import PidLaw
from surefoot._control.controllers.pid_loops import Loop
from surefoot._control.controllers.spec import Signal, setpoint_of
from surefoot._control.tasks.problem import Problem
from surefoot._control.tuning.operating_points import OperatingPoints
from surefoot._core.arrays import take_rows
from surefoot.errors import SettingError

# A set point answers to how far a load will have changed after these shares of its preview.
_LEADS = (0.125, 0.25, 0.5, 0.75, 1.0)
# One unit of a coordinate moves an end of a set point's range by this share of its band.
_END_SHARE = 0.1
# With one unit, a span of a load moves a set point by this share of its band, or a command by this share of its range.
_SETPOINT_SHARE = 0.5
_COMMAND_SHARE = 0.2


class _Settings(NamedTuple):
    """They are in the plant's units, as [candidate, loop, ...]."""

    bias: np.ndarray
    ends: np.ndarray
    to_setpoint: np.ndarray
    of_previews: np.ndarray
    to_command: np.ndarray


@dataclasses.dataclass(frozen=True)
class SetpointSchedule:
    """Each set point is its usual one plus gains on the loads and on what is coming, within a range of its own.

    That is an outer PID with nothing but feedforward. A loop with an integrator also feeds the loads to its command.

    Attributes:
        loads: The readings that no input moves, in the order of their names.
        leads: Each has a load that is previewed, and how far ahead it is read.
        ends: The lower and the upper end of each set point at the origin, as [loop, end].
        bands: The span of each loop's band.
        commands: The range of each loop's input. It is 0 where nothing is fed to the command.
    """

    loads: list[Signal]
    leads: list[tuple[Signal, float]]
    ends: np.ndarray
    bands: np.ndarray
    commands: np.ndarray

    @classmethod
    def of(cls, problem: Problem, points: OperatingPoints | None, loops: list[Loop], bands: np.ndarray) -> Self:
        """At the origin, each set point may go from that of its loop to as near the other end of its band."""
        spec = problem.spec
        loads = _loads(problem, points)
        if not loads:
            raise SettingError("No disturbance is measured or previewed, so a set point would have nothing to follow.")
        leads: list[tuple[Signal, float]] = []
        for preview in spec.previews:
            leads += [
                (preview, spec.dt * ticks) for ticks in np.unique(np.ceil(preview.ticks * np.array(_LEADS))).tolist()
            ]
        low, span = bands
        usual = np.array([loop.setpoint for loop in loops], float)
        ends = np.sort(np.column_stack([usual, 2 * low + span - usual]))
        ranges = {each.name: each.span for each in spec.inputs}
        commands = np.array([ranges[str(loop.input)] * bool(loop.ki) for loop in loops])
        return cls(loads, leads, ends, span, commands)

    @property
    def size(self) -> int:
        return len(self.bands) * sum(self._sizes)

    @property
    def looks_ahead(self) -> np.ndarray:
        return np.tile(np.repeat([False, False, True, False], self._sizes), len(self.bands))

    def scheduled(self, loops: list[Loop], candidate: np.ndarray) -> list[Loop]:
        """Give the loops with the schedule of one candidate in place of their fixed set points."""
        settings = self._settings(np.array([[loop.setpoint for loop in loops]], float), candidate[None])
        names = [load.name for load in self.loads]
        changed = []
        for place, loop in enumerate(loops):
            own = take_rows(settings, (0, place))
            label = setpoint_of(str(loop.output))
            terms = []
            for (load, lead), gain in zip(self.leads, own.of_previews.tolist(), strict=True):
                terms.append({"reading": load.name, "to": label, "value": gain, "lead": lead})
            outer = PID(
                loop.output,
                label,
                bias=float(own.bias),
                setpoint=0.0,
                feedforward=dict(zip(names, own.to_setpoint.tolist(), strict=True)),
                preview=terms or None,
                bounds=own.ends.tolist(),
            )
            to_command: dict[Any, float] | None = None
            if self.commands[place]:
                to_command = dict(zip(names, own.to_command.tolist(), strict=True))
            changed.append(dataclasses.replace(loop, setpoint=outer, feedforward=to_command))
        return changed

    def fields(self, usual: np.ndarray, candidates: np.ndarray, law: PidLaw) -> dict[str, Any]:
        """Give the fields of the law that differ among the candidates. Within those, what all share is `None`."""
        settings = self._settings(usual, candidates)
        outer = {}
        for place, blank in law.outer.items():
            own = take_rows(settings, np.s_[:, place : place + 1])
            shared = jax.tree.map(lambda _: None, blank)
            if shared.anticipation is not None:
                shared.anticipation.settings["value"] = own.of_previews[:, 0]
            outer[place] = dataclasses.replace(
                shared, bias=own.bias, low=own.ends[..., 0], high=own.ends[..., 1], feedforward=own.to_setpoint
            )
        return {"outer": outer, "feedforward": settings.to_command if self.commands.any() else None}

    @property
    def _sizes(self) -> list[int]:
        return [2, len(self.loads), len(self.leads), len(self.loads) * bool(self.commands.any())]

    def _settings(self, usual: np.ndarray, candidates: np.ndarray) -> _Settings:
        of_loops = candidates.reshape(len(candidates), len(self.bands), -1)
        ends, of_loads, of_leads, of_commands = np.split(of_loops, np.cumsum(self._sizes)[:-1], -1)
        centres, spans = np.array([(load.centre, load.span) for load in self.loads]).T
        bands = self.bands[:, None]
        to_setpoint = _SETPOINT_SHARE * bands * of_loads / spans
        return _Settings(
            bias=usual - to_setpoint @ centres,
            ends=np.sort(self.ends + _END_SHARE * bands * ends),
            to_setpoint=to_setpoint,
            of_previews=_SETPOINT_SHARE * bands * of_leads / [load.span for load, _ in self.leads],
            to_command=_COMMAND_SHARE * self.commands[:, None] * of_commands / spans[: of_commands.shape[-1]],
        )


def _loads(problem: Problem, points: OperatingPoints | None) -> list[Signal]:
    """A reading is a load if it is a disturbance with a range, or if it answers to no input at any rest point."""
    spec = problem.spec
    is_unmoved = np.zeros(len(spec.outputs), bool) if points is None else ~points.response.any((1, 2, 3))
    ranges = problem.scenarios.parameters | problem.scenarios.disturbances
    loads: list[Signal] = list(spec.unmeasured)
    for output, is_load in zip(spec.outputs, is_unmoved, strict=True):
        if ranges[output.name].span if output.name in ranges else is_load:
            loads.append(output)
    return sorted(loads, key=lambda load: load.name)
