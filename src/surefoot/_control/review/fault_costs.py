"""What a controller costs when the plant is not the one that was described."""

import math

import numpy as np

from surefoot._control.review.experiments import ClosedLoop, tampered
from surefoot._control.simulation import LANES
from surefoot.errors import SimulatorError, SpaceError

_SLOW_EPISODES = 10


def fault_costs(loop: ClosedLoop) -> dict[str, float]:
    """Give the mean cost of an episode under each fault. It is infinite if the plant or the controller broke down."""
    problem = loop.problem
    points = problem.scenarios.stratified(LANES if loop.is_compiled else _SLOW_EPISODES, loop.rng(3))
    scenarios = loop.scenarios(points, has_noise=True)
    is_regulated = [each in loop.regulated for each in problem.spec.outputs]
    faults = {
        "tripled_gain": tampered(scenarios, begins=0, gain=3),
        "stuck_sensor": tampered(scenarios, begins=problem.ticks // 4, stuck=is_regulated),
    }
    if problem.spec.delay_ticks:
        usual_delay = [each.middle for each in problem.scenarios.dead_time.around_loops]
        faults["doubled_delay"] = tampered(scenarios, begins=0, delay=usual_delay)
    costs = {}
    for name, faulty in faults.items():
        try:
            costs[name] = float(loop.play(faulty).trace.cost.sum(1, np.float64).mean())
        except (SimulatorError, SpaceError):
            costs[name] = math.inf
    return costs
