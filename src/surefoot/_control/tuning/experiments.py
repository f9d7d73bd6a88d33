"""Steps of the set points and of the loads from rest, on which a tuner measures the criteria of transients."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from surefoot._control.controllers.law import Law
from surefoot._control.plants.dead_time import delay_line
from surefoot._control.simulation import LoopState, play, start
from surefoot._control.tasks.figures import OF_LOADS, OF_STEPS
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.process import Process
from surefoot._control.tasks.rest_points import rest_points
from surefoot._control.tasks.scenarios import Scenario
from surefoot._control.tuning.requirements import Group, Requirements
from surefoot._core.arrays import concatenate, take_rows, with_types_of

# A response is watched for a duration, or for this many times the longest time that a criterion gives it.
_WATCHED = 2.0
_MOST_WATCHED_DURATIONS = 10


class Experiments(NamedTuple):
    """Stacked steps of the set points or of the loads. Each begins at rest, and settles for a third of its ticks."""

    scenario: Scenario
    plant: PyTree
    command: Any
    steps: Any
    """This is the step of each set point."""
    is_load: Any


def some_experiments(problem: Problem, requirements: Requirements, steps: np.ndarray, count: int) -> Experiments | None:
    experiments = experiments_of(problem, requirements, steps)
    return experiments and take_rows(experiments, np.arange(count) % len(experiments.is_load))


def experiment_shortfalls(process: Process, law: Law, requirements: Requirements, experiment: Experiments) -> Group:
    scenario = experiment.scenario
    command = jnp.asarray(experiment.command)
    usual = start(process, law, scenario, np.int32(0))
    line = delay_line(command, process.longest_delay)
    at_rest = LoopState(usual.process._replace(plant=experiment.plant, line=line, last=command), law.init(command))
    _, trace = play(process, lambda _: law, scenario, with_types_of(usual, jax.tree.map(jnp.asarray, at_rest)))
    after_the_change = take_rows(trace._replace(report=None), np.s_[len(trace.cost) // 3 :])
    return requirements.of_experiment(after_the_change, experiment.steps, experiment.is_load)


def experiments_of(problem: Problem, requirements: Requirements, steps: np.ndarray) -> Experiments | None:
    """Give those that a criterion needs, and between whose two ends the plant can rest."""
    times = [np.nanmax(requirements.bounds.get(kind, 0)) for kind in ("settling_time", "recovery_time")]
    watched_ticks = _WATCHED * max(times) / problem.spec.dt
    durations = math.ceil(np.clip(watched_ticks / problem.ticks, 1, _MOST_WATCHED_DURATIONS))
    settling_ticks = math.ceil(durations * problem.ticks / 2)
    parts = []
    for kinds, points in ((OF_STEPS, steps), (OF_LOADS, problem.scenarios.as_loads(steps))):
        if requirements.has_any(kinds):
            parts.append(_from_rest(problem, points, settling_ticks, is_load=kinds is OF_LOADS))
    together = concatenate(parts, 0) if parts else None
    if together is None or not len(together.is_load):
        return None
    # The two kinds take turns, so that the first few hold both.
    order = np.argsort(np.concatenate([np.arange(len(part.is_load)) for part in parts]), kind="stable")
    return take_rows(together, order)


def _from_rest(problem: Problem, points: np.ndarray, settling_ticks: int, is_load: bool) -> Experiments:
    scenario = problem.scenarios.at(points, step_at=settling_ticks)
    scenario = scenario._replace(
        setpoints={name: signal.settled() for name, signal in scenario.setpoints.items()},
        disturbances={name: signal.settled() for name, signal in scenario.disturbances.items()},
        noise=np.zeros((len(points), 3 * settling_ticks + 1, len(problem.process.outputs)), np.float32),
    )
    before = rest_points(problem, scenario, 0)
    after = rest_points(problem, scenario, 3 * settling_ticks)
    steps = np.column_stack([scenario.setpoints[name].change for name in problem.spec.tracked])
    experiments = Experiments(scenario, before.plant, before.command, steps, np.full(len(points), is_load))
    return take_rows(experiments, before.is_reachable & after.is_reachable)
