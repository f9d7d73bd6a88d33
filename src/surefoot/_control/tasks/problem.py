"""A task as the tuner, training and the review take it."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from surefoot._control.controllers.spec import ControllerSpec
from surefoot._control.plants.equations import checked_call, scalars_of
from surefoot._control.ranges import Range
from surefoot._control.tasks.criteria import Criterion
from surefoot._control.tasks.passage import Passage
from surefoot._control.tasks.process import Process
from surefoot._control.tasks.scenarios import Scenarios
from surefoot._control.user_code import fingerprint


@dataclasses.dataclass(frozen=True)
class Problem:
    """All that is needed to close the loop on a task, and to judge it. `problem_of` gives a task's.

    Attributes:
        process: The plant's side of the loop.
        scenarios: What differs from one episode to the next.
        spec: What a controller knows of the task.
        criteria: What a controller must meet.
        signal_names: The names of all that the user's cost may read.
        logged: If the plant was found from a log, the range of each signal in it.
        held_out_errors: If the plant was found from a log, the model's error in each output.
        is_rough: Whether that model may be far off under a bolder controller than the log's.
        hard_points: The points of scenarios at which a review has failed a controller. Tuning and training play them.
        hard_holds: Those of them that failed in a hold, on a task with no set point. Tuning plays them as holds, since
            no episode has such a step of the loads.
        passage: What the plant goes through along its profiles, once a controller has shown that.
        unavoidable: What the sensors and the actuators force on any controller, by the key of each such figure.
    """

    process: Process
    scenarios: Scenarios
    spec: ControllerSpec
    criteria: tuple[Criterion, ...]
    signal_names: tuple[str, ...]
    logged: Mapping[str, Range]
    held_out_errors: Mapping[str, float]
    is_rough: bool = False
    hard_points: tuple[tuple[float, ...], ...] = ()
    hard_holds: tuple[tuple[float, ...], ...] = ()
    passage: Passage | None = None
    unavoidable: Mapping[str, float] = dataclasses.field(default_factory=dict)

    @property
    def ticks(self) -> int:
        return self.scenarios.ticks

    @property
    def is_compiled(self) -> bool:
        """It is false where the plant is a simulator on the host."""
        return self.process.dynamics.is_compiled

    def as_it_stands(self) -> "Problem":
        """Take the fingerprint of the user's functions anew, since a global that they read may have changed."""
        parameters = [*self.scenarios.parameters, *self.scenarios.disturbances]
        code = self.process.dynamics.fingerprint(parameters)
        if self.process.cost.own is not None:
            code += fingerprint(
                self.process.cost.own, *scalars_of(self.signal_names, self.spec.input_names, parameters)
            )
        if self.process.cost.terminal is not None:
            code += fingerprint(self.process.cost.terminal, *scalars_of(self.signal_names, parameters))
        return dataclasses.replace(self, process=dataclasses.replace(self.process, fingerprint=code))

    def check_cost_of_readings(self) -> None:
        """Refuse a cost of the user's that reads anything which is not measured."""
        cost = self.process.cost
        outputs = self.process.outputs
        measured = [name for name in self.spec.scalars if name in self.scenarios.disturbances]
        if cost.own is not None:
            checked_call("With only the readings to go by, cost", cost.own, outputs, self.spec.input_names, measured)
        if cost.terminal is not None:
            checked_call("With only the readings to go by, terminal_cost", cost.terminal, outputs, measured)

    def identity(self) -> object:
        """Give what tells it from another task: its numbers, and the code behind them. Criteria may change."""
        identity = (self._numbers(), self.process.cost.own, self.process.dynamics.identity())
        return identity if self.process.cost.terminal is None else (*identity, self.process.cost.terminal)

    def description(self) -> dict[str, Any]:
        """Describe it for a run's record."""
        return self._numbers() | {"criteria": {criterion.key: criterion.bound for criterion in self.criteria}}

    def _numbers(self) -> dict[str, Any]:
        scenarios = self.scenarios
        dt = self.spec.dt
        guard = self.spec.guard.record()

        def by_input(values: Iterable[Any]) -> dict[str, Any]:
            return dict(zip(self.spec.input_names, values, strict=True))

        ranges = {name: getattr(scenarios, name) for name in ("setpoints", "starts", "parameters", "disturbances")}
        over_time: dict[str, Any] = {"courses": {name: course.record() for name, course in scenarios.courses.items()}}
        over_time["preview"] = {name: ticks * dt for name, ticks in self.process.previews}
        levels = {"levels": by_input(guard["levels"])} if "levels" in guard else {}
        return {
            **self.process.hardware.record(self.spec.input_names),
            **levels,
            "dynamics": type(self.process.dynamics).__name__.lower(),
            "dt": dt,
            "duration": self.ticks * dt,
            "inputs": by_input(np.column_stack([guard["low"], guard["high"]]).tolist()),
            "noise": dict(zip(self.process.outputs, scenarios.noise.tolist(), strict=True)),
            "delay": by_input([end * dt for end in each] for each in scenarios.dead_time.ranges),
            "limits": {name: [low, high] for name, low, high in self.spec.limits},
            "rate_limits": {name: move / dt for name, move in by_input(guard["most_moves"]).items() if move},
            "safe_command": by_input(guard["safe"]),
            "hold_ticks": guard["hold_ticks"],
            "move_cost": float(self.process.cost.move_cost),
            "has_own_cost": self.process.cost.own is not None,
            **self.process.cost.extras(),
            **{title: {name: list(each) for name, each in named.items()} for title, named in ranges.items()},
            **{title: named for title, named in over_time.items() if named},
        }
