"""The episodes and the random commands with which a task is calibrated."""

import numpy as np

from surefoot._control.plants.dead_time import drives_of
from surefoot._control.plants.equations import Equations
from surefoot._control.plants.open_loop import OpenLoop, Stimulus
from surefoot._control.plants.plant import Plant
from surefoot._control.plants.probing import Probe
from surefoot._control.tasks.scenarios import Scenario, Scenarios
from surefoot._core.arrays import stack, take_rows

# These episodes are drawn as a task draws them. Those at corners of the ranges follow them.
USUAL = slice(0, 16)
AT_CORNERS = slice(USUAL.stop, None)
# An episode has this many levels of each command.
_LEVELS = 8
# So many corners are ranked by their stiffness.
_CORNERS_RANKED = 256
# So many of the stiffest are played, and as many from the rest.
_CORNERS_PLAYED = 6
# Each corner is played with commands of these shares of their range, since an unstable plant soon leaves its limits.
HARSH_REACHES = (1.0, 0.2)
# These serve where a command at its bound drives the equations to a singular point, such as the tip of a cone.
GENTLE_REACHES = (0.2, 0.05)
# A corner lies this share of a range inside it, since a range may end on a time constant of 0.
_INSIDE = 1e-9


def draw_episodes(
    plant: Plant, open_loop: OpenLoop, scenarios: Scenarios, rows: int, reaches_at_corners: tuple[float, ...]
) -> tuple[Scenario, Stimulus]:
    """Draw the episodes and their commands. Only equations, whose accuracy may vary, are also tried at corners."""
    dynamics = open_loop.dynamics
    rng = np.random.default_rng(0)
    low, high = np.array(list(plant.inputs.values())).T
    levels = rng.uniform(low, high, (USUAL.stop, _LEVELS, len(low)))
    points = rng.random((USUAL.stop, scenarios.dimensions))
    # The commands reach from all of their range down to little of it, since an unstable plant soon leaves its limits.
    reaches = np.geomspace(1, 0.05, USUAL.stop)
    if isinstance(dynamics, Equations):
        corners = _corners(Probe(dynamics, open_loop.fingerprint), scenarios, plant._rest, rng)
        reaches = np.append(reaches, np.tile(reaches_at_corners, len(corners)))
        corners = np.repeat(corners, len(reaches_at_corners), 0)
        points = np.concatenate([points, corners])
        levels = np.concatenate([levels, np.where(rng.random((len(corners), _LEVELS, len(low))) < 0.5, low, high)])
    levels = plant._rest + reaches[:, None, None] * (levels - plant._rest)
    commands = levels[:, np.arange(rows) * _LEVELS // rows]
    episodes = scenarios.at(points)
    drive = stack([drives_of(*each, plant._rest) for each in zip(commands, episodes.delay, strict=True)])
    stimuli = Stimulus(drive, _parameters_at(episodes, np.arange(rows) * scenarios.ticks / rows))
    if isinstance(dynamics, Equations):
        # With a place for restarts, one compiled program serves both whole episodes and single ticks.
        states = np.zeros((len(points), rows, len(dynamics.states)))
        stimuli = stimuli._replace(is_restart=np.zeros((len(points), rows), bool), restarts=states)
    return episodes, stimuli


def _corners(probe: Probe, scenarios: Scenarios, rest: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give the points of the stiffest corners, and of others from all ranks."""
    points = np.where(rng.random((_CORNERS_RANKED, scenarios.dimensions)) < 0.5, _INSIDE, 1 - _INSIDE)
    corners = scenarios.at(points)
    states = np.column_stack([corners.starts[name] for name in probe.equations.states])
    parameters = take_rows(_parameters_at(corners, np.zeros(1)), np.s_[:, 0])
    ranked = np.argsort(-probe.stiffness(states, rest, parameters), stable=True)
    others = np.linspace(0, _CORNERS_RANKED - 1, _CORNERS_PLAYED + 1, dtype=int)[1:]
    return points[ranked[[*range(_CORNERS_PLAYED), *others]]]


def _parameters_at(episodes: Scenario, ticks: np.ndarray) -> dict[str, np.ndarray]:
    """Give each parameter and disturbance as [episode, tick]."""
    parameters = {name: np.repeat(values[:, None], len(ticks), 1) for name, values in episodes.parameters.items()}
    for name, signal in episodes.disturbances.items():
        parameters[name] = signal.on_the_host(np.tile(ticks, (len(signal.values), 1)))
    return parameters
