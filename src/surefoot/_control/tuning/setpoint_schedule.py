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
from surefoot.errors import SettingError

# A preview is averaged over blocks that end at these shares of its length.
_BLOCK_ENDS = (0.15, 0.45, 1.0)
# One unit of a coordinate moves an end of a set point's range by this share of its band.
_END_SHARE = 0.1
# With one unit, a span of a load moves a set point by this share of its band, or a command by this share of its range.
_SETPOINT_SHARE = 0.5
_COMMAND_SHARE = 0.2


class _Parts(NamedTuple):
    """These are the coordinates of some candidates, as [candidate, loop, ...]."""

    ends: np.ndarray
    of_loads: np.ndarray
    of_blocks: np.ndarray
    of_commands: np.ndarray


@dataclasses.dataclass(frozen=True)
class SetpointSchedule:
    """Each set point is its usual one plus gains on the loads and on what is coming, within a range of its own.

    That is an outer PID with nothing but feedforward. A loop with an integrator also feeds the loads to its command.

    Attributes:
        loads: The readings that no input moves.
        blocks: The name of a load, that of its preview, and the weights that average one block of that.
        ends: The lower and the upper end of each set point at the origin, as [loop, end].
        bands: The span of each loop's band.
        commands: The range of each loop's input. It is 0 where nothing is fed to the command.
    """

    loads: list[Signal]
    blocks: list[tuple[str, str, np.ndarray]]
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
        blocks = []
        for preview in spec.previews:
            for ticks in np.split(np.arange(preview.ticks), np.ceil(preview.ticks * np.array(_BLOCK_ENDS)).astype(int)):
                if len(ticks):
                    blocks.append((preview.name, preview.coming, np.isin(np.arange(preview.ticks), ticks) / len(ticks)))
        low, span = bands
        usual = np.array([loop.setpoint for loop in loops], float)
        ends = np.sort(np.column_stack([usual, 2 * low + span - usual]))
        ranges = {each.name: each.span for each in spec.inputs}
        commands = np.array([ranges[str(loop.input)] * bool(loop.ki) for loop in loops])
        return cls(loads, blocks, ends, span, commands)

    @property
    def size(self) -> int:
        return len(self.bands) * sum(self._sizes)

    def scheduled(self, loops: list[Loop], candidate: np.ndarray) -> list[Loop]:
        """Give the loops with the schedule of one candidate in place of their fixed set points."""
        usual = np.array([[loop.setpoint for loop in loops]], float)
        settings = jax.tree.map(lambda values: values[0], self._settings(usual, candidate[None]))
        changed = []
        for place, loop in enumerate(loops):
            own = jax.tree.map(lambda values, place=place: values[place].tolist(), settings)
            outer = PID(
                loop.output,
                setpoint_of(str(loop.output)),
                bias=own["bias"],
                setpoint=0.0,
                feedforward=own["to_setpoint"],
                bounds=own["ends"],
            )
            to_command = own["to_command"] if self.commands[place] else None
            changed.append(dataclasses.replace(loop, setpoint=outer, feedforward=to_command))
        return changed

    def fields(self, usual: np.ndarray, candidates: np.ndarray, law: PidLaw) -> dict[str, Any]:
        """Give the fields of the law that the schedule decides, for each candidate."""
        settings = self._settings(usual, candidates)
        outer = {}
        for place, blank in law.outer.items():
            own = jax.tree.map(lambda values, place=place: values[:, place, None], settings)
            repeated = jax.tree.map(lambda array: np.repeat(array[None], len(candidates), 0), blank)
            outer[place] = dataclasses.replace(
                repeated,
                bias=own["bias"],
                low=own["ends"][..., 0],
                high=own["ends"][..., 1],
                feedforward=_columns(own["to_setpoint"], blank),
            )
        return {"outer": outer, "feedforward": _columns(settings["to_command"], law)}

    @property
    def _sizes(self) -> list[int]:
        return [2, len(self.loads), len(self.blocks), len(self.loads) * bool(self.commands.any())]

    def _settings(self, usual: np.ndarray, candidates: np.ndarray) -> dict[str, Any]:
        """Give the settings in the plant's units, as [candidate, loop, ...]."""
        parts = _Parts(
            *np.split(candidates.reshape(len(candidates), len(self.bands), -1), np.cumsum(self._sizes)[:-1], -1)
        )
        spans = {load.name: load.span for load in self.loads}
        reach = _SETPOINT_SHARE * self.bands
        to_setpoint = {}
        bias = usual
        for load, gain in zip(self.loads, np.moveaxis(parts.of_loads, -1, 0), strict=True):
            to_setpoint[load.name] = reach * gain / load.span
            bias = bias - to_setpoint[load.name] * load.centre
        # A block counts by how far it lies from the present, so a steady load leaves it at 0.
        for (name, coming, weights), gain in zip(self.blocks, np.moveaxis(parts.of_blocks, -1, 0), strict=True):
            whole = reach * gain / spans[name]
            to_setpoint[coming] = to_setpoint.get(coming, 0) + whole[..., None] * weights
            to_setpoint[name] = to_setpoint[name] - whole
        to_command = {}
        for load, gain in zip(self.loads, np.moveaxis(parts.of_commands, -1, 0), strict=False):
            to_command[load.name] = _COMMAND_SHARE * self.commands * gain / load.span
        ends = np.sort(self.ends + _END_SHARE * self.bands[:, None] * parts.ends)
        return {"bias": bias, "ends": ends, "to_setpoint": to_setpoint, "to_command": to_command}


def _loads(problem: Problem, points: OperatingPoints | None) -> list[Signal]:
    """A reading is a load if it is a disturbance, or if it answers to no input at any rest point."""
    spec = problem.spec
    is_unmoved = np.zeros(len(spec.outputs), bool) if points is None else ~points.response.any((1, 2, 3))
    ranges = problem.scenarios.parameters | problem.scenarios.disturbances
    loads = []
    for output, is_load in zip(spec.outputs, is_unmoved, strict=True):
        if ranges[output.name].span if output.name in ranges else is_load:
            loads.append(output)
    previewed = [each for each in spec.previews if each.name not in [load.name for load in loads]]
    return [*loads, *previewed]


def _columns(gains: dict[str, np.ndarray], law: PidLaw) -> np.ndarray | None:
    """Give gains that are [candidate, loop, ...] by their readings, as the law holds them."""
    if law.feedforward is None:
        return None
    return np.concatenate([np.atleast_3d(gains[str(key)]) for key in law.feedforward_keys], -1)
