"""A case is one run of the closed loop that a review has played. It can be described, and played again."""

from typing import Any, NamedTuple

import numpy as np

from surefoot._control.review.experiments import ClosedLoop, tampered
from surefoot._control.tasks.courses import Samples
from surefoot._control.tasks.faults import NEVER
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.scenarios import Knots, Scenario
from surefoot._control.tasks.task import Task, pinned_to
from surefoot._core.arrays import stack


class Case(NamedTuple):
    """Without the other fields, it is the episode of its point.

    Attributes:
        point: Its place in the task's unit cube.
        step_at: In a hold, the tick at which the set points or the disturbances change.
        durations: It lasts this many times the task's duration.
        noise: What is added to the readings of an episode, as [tick, output].
        lost_at: The sensors are lost from this tick on.
        is_of_base: It is true where the base was played without its correction.
    """

    point: np.ndarray
    step_at: int | None = None
    durations: int = 1
    noise: np.ndarray | None = None
    lost_at: int = NEVER
    is_of_base: bool = False

    def scenario(self, loop: ClosedLoop) -> Scenario:
        """Give its scenario, in a stack of one."""
        scenario = loop.scenarios(self.point[None], has_noise=False, step_at=self.step_at)
        if self.noise is not None:
            scenario = scenario._replace(noise=self.noise[None])
        return tampered(scenario, lost_at=self.lost_at)

    def task(self, task: Task) -> Task:
        """Give a task that plays only this case."""
        ticks = self.durations * task.max_episode_steps
        noise = self.noise
        if self.lost_at < NEVER:
            noise = np.zeros((ticks + 1, len(task.plant.outputs)), np.float32)
            noise[self.lost_at :] = np.nan
        return pinned_to(task, self.point, self.step_at, noise, self.durations)

    def described(self, problem: Problem) -> dict[str, Any]:
        """Give its values in the plant's units. Steps are listed by when they begin, and a course by its ticks."""
        scenario = problem.scenarios.at(self.point, step_at=self.step_at)
        dt = problem.spec.dt
        signals = scenario.setpoints | scenario.disturbances
        ticks = np.arange(self.durations * problem.ticks + 1)
        courses = {name: stack([signals[name]]).on_the_host(ticks[None])[0] for name in problem.scenarios.courses}
        return ({"courses": courses} if courses else {}) | {
            "starts": {name: float(value) for name, value in scenario.starts.items()},
            "parameters": {name: float(value) for name, value in scenario.parameters.items()},
            "delay": dict(zip(problem.spec.input_names, (dt * scenario.delay.astype(float)).tolist(), strict=True)),
            "setpoints": _by_time(scenario.setpoints, dt),
            "disturbances": _by_time(scenario.disturbances, dt),
        }

    def in_words(self, problem: Problem) -> str:
        """Name its set points, and whatever else has a range."""
        scenarios = problem.scenarios
        values = self.described(problem)

        def over_time(kind: str, name: str) -> str:
            return _course(values["courses"][name]) if name in scenarios.courses else _steps(values[kind], name)

        parts = [f"the set point of {name} {over_time('setpoints', name)}" for name in scenarios.setpoints]
        for name, each in scenarios.disturbances.items():
            if each.span:
                parts.append(f"{name} {over_time('disturbances', name)}")
        for name, each in scenarios.parameters.items():
            if each.span:
                parts.append(f"{name} is {values['parameters'][name]:.4g}")
        for name, each in zip(problem.spec.input_names, scenarios.dead_time.ranges, strict=True):
            if each.span:
                parts.append(f"the dead time of {name} is {values['delay'][name]:.4g}")
        for name, each in scenarios.starts.items():
            if each.span and self.step_at is None:
                parts.append(f"{name} starts at {values['starts'][name]:.4g}")
        if self.lost_at < NEVER:
            parts.append(f"the sensors are lost at time {self.lost_at * problem.spec.dt:.6g}")
        return "; ".join(parts)


class Finding(NamedTuple):
    """A figure, and the case that decided it. The figure is `None` if it could not be measured."""

    value: float | None
    case: Case | None = None


def _by_time(signals: dict[str, Knots | Samples], dt: float) -> dict[float, dict[str, float]]:
    stages: dict[float, dict[str, float]] = {}
    for name, knots in signals.items():
        if isinstance(knots, Samples):
            continue
        for tick, value in zip([0, *knots.ticks[1:].tolist()], knots.values.tolist(), strict=True):
            stages.setdefault(dt * tick, {})[name] = value
    return stages


def _course(values: np.ndarray) -> str:
    if not np.ptp(values):
        return f"is {values[0]:.4g}"
    words = f"goes from {values[0]:.4g} to {values[-1]:.4g}"
    if np.ptp(values) > abs(values[-1] - values[0]):
        words += f", within {values.min():.4g} and {values.max():.4g}"
    return words


def _steps(stages: dict[float, dict[str, float]], name: str) -> str:
    words = ""
    last = None
    for time, values in stages.items():
        if last is None:
            words = f"is {values[name]:.4g}"
        elif values[name] != last:
            words += f", then {values[name]:.4g} from time {time:.6g}"
        last = values[name]
    return words
