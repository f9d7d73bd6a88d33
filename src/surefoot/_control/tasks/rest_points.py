"""Where a task's plant rests at its set points, whatever the controller, and its linear models there."""

import contextlib
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from surefoot._control.controllers.spec import setpoint_of
from surefoot._control.plants.clock import CLOCK
from surefoot._control.plants.equilibrium import Aim, equilibria
from surefoot._control.plants.linear_plants import LinearPlants
from surefoot._control.plants.slopes import Linearizer, Names, Surroundings, linearizer, vectors_of
from surefoot._control.tasks.courses import Samples
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.scenarios import Knots, Scenario

__all__ = ["LinearPlants", "RestPoints", "linear_plants", "rest_points"]


class RestPoints(NamedTuple):
    """A rest point of each scenario, stacked, in the program's precision.

    Attributes:
        plant: The state of the plant's `Dynamics`.
        command: The command that holds it. Where several would, it is the nearest to the guard's `rest`.
        readings: The outputs and the set points, as a controller sees them without noise.
        is_reachable: It is true where the plant rests at the set points. Elsewhere the other fields are the nearest
            that was found, and are finite.
        is_saturated: It is true where a command is at a bound. An unreachable point that is not saturated is usually
            one of a plant that never rests, such as a batch.
    """

    plant: PyTree
    command: np.ndarray
    readings: dict[str, np.ndarray]
    is_reachable: np.ndarray
    is_saturated: np.ndarray


def rest_points(problem: Problem, scenarios: Scenario, tick: Any) -> RestPoints:
    """Find where the plant rests under what each stacked scenario has in force at a tick. Faults play no part.

    The plant must be compiled. It may be unstable or integrate. A state that acts on nothing, such as a shaft's angle
    where its speed is held, need not rest. Equations that take the time are frozen at the tick.
    """
    process = problem.process
    guard = process.guard
    tracked = problem.spec.tracked_outputs
    setpoints = _in_force(scenarios.setpoints, tick)
    # An actuator stops a dead band short of each bound.
    deadband = 0.0 if process.hardware.deadband is None else process.hardware.deadband
    aim = Aim(
        tracked=np.array([process.outputs.index(each.name) for each in tracked], int),
        setpoints=np.array([setpoints[each.name] for each in tracked]).reshape(len(tracked), len(scenarios.delay)).T,
        spans=np.array([each.span for each in tracked]),
        low=np.asarray(guard.low + deadband, float),
        high=np.asarray(guard.high - deadband, float),
        usual=np.clip(guard.rest, guard.low + deadband, guard.high - deadband),
        extents=getattr(process.dynamics, "extents", np.inf),
        tick=np.asarray(tick),
    )
    dtype = jnp.result_type(float)
    with _linearizer(problem, scenarios, tick) as slopes_at:
        found = equilibria(slopes_at, aim)
    readings = dict(zip(process.outputs, found.slopes.outputs.T, strict=True))
    readings |= {setpoint_of(name): values for name, values in setpoints.items()}
    disturbances = _in_force(scenarios.disturbances, tick)
    readings |= {each.name: disturbances[each.name] for each in problem.spec.unmeasured}
    readings = problem.spec.with_steady_previews(readings)
    is_at_bound = guard.is_at_bound(found.commands - deadband) | guard.is_at_bound(found.commands + deadband)
    return RestPoints(
        plant=slopes_at.states_of(found.states, dtype),
        command=found.commands.astype(dtype),
        readings={name: values.astype(dtype) for name, values in readings.items()},
        is_reachable=found.is_reachable,
        is_saturated=is_at_bound.any(1),
    )


def linear_plants(problem: Problem, scenarios: Scenario, rest: RestPoints, tick: Any) -> LinearPlants:
    """Linearise the plant about each scenario's point, of which only `plant` and `command` are read.

    The outputs are in the order of `process.outputs`, and the disturbances in that of `problem.scenarios.disturbances`.
    """
    with _linearizer(problem, scenarios, tick) as slopes_at:
        slopes = slopes_at(vectors_of(rest.plant), np.asarray(rest.command, float))
    return LinearPlants.of(slopes, slopes_at.surroundings.delay)


def _linearizer(problem: Problem, scenarios: Scenario, tick: Any) -> contextlib.AbstractContextManager[Linearizer]:
    process = problem.process
    parameters = scenarios.parameters | _in_force(scenarios.disturbances, tick)
    names = Names(process.outputs, tuple(problem.scenarios.disturbances), process.fingerprint)
    starts = dict(scenarios.starts)
    if CLOCK in starts:
        starts[CLOCK] = starts[CLOCK] + tick
    return linearizer(process.dynamics, names, Surroundings(starts, parameters, scenarios.delay))


def _in_force(signals: dict[str, Knots | Samples], tick: Any) -> dict[str, np.ndarray]:
    """Give each signal's value in each stacked scenario."""
    values = {}
    for name, signal in signals.items():
        values[name] = signal.on_the_host(np.broadcast_to(tick, len(signal.values))[:, None])[:, 0].astype(float)
    return values
