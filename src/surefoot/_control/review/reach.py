"""Whether a plant can rest at its set points. That is a matter of the plant, and no controller is blamed or excused."""

import contextlib
import itertools

import numpy as np
import scipy

from surefoot._control.plants.clock import CLOCK
from surefoot._control.plants.slopes import vectors_of
from surefoot._control.ranges import Range
from surefoot._control.review.experiments import ClosedLoop, tampered
from surefoot._control.simulation import Trace
from surefoot._control.tasks.rest_points import RestPoints, rest_points
from surefoot._core.arrays import take_rows
from surefoot.errors import SimulatorError

# A set point is out of reach if it lies this far beyond what steady commands give, in spans.
_BEYOND = 1e-3
# With more inputs than this, a plant is not tried at every corner of their ranges, and nothing is excused.
MOST_INPUTS = 4
# A state runs on if it moves by this share of its size in one duration, and by about as much in the next.
_LEAST_GROWTH = 1e-4
_STEADY = Range(0.99, 2.0)


def is_out_of_reach(loop: ClosedLoop, points: np.ndarray, step_at: int, durations: int, ends: np.ndarray) -> np.ndarray:
    """Flag the holds at whose end the plant could rest only with a command beyond its bounds.

    `ends` are the errors that the loop came to, in spans.
    """
    is_beyond = np.zeros(len(points), bool)
    is_unsure = np.abs(ends).max(1) > _BEYOND
    if loop.problem.is_compiled:
        rest = _rest_after(loop, points, step_at, durations)
        is_beyond = ~rest.is_reachable & rest.is_saturated
        # That search follows slopes, and a sensor that rounds or a dead band has none.
        is_unsure &= ~rest.is_reachable & ~rest.is_saturated
    if is_unsure.any() and len(loop.problem.spec.inputs) <= MOST_INPUTS:
        with contextlib.suppress(SimulatorError):
            last = under_steady_commands(loop, points[is_unsure], step_at, durations)
            errors = loop.errors_in_spans(last).reshape(is_unsure.sum(), -1, len(loop.spans))
            errors = np.concatenate([errors, ends[is_unsure, None]], 1)
            is_beyond[is_unsure] = [_distance_from_hull(each) > _BEYOND for each in errors]
    return is_beyond


def runs_on(loop: ClosedLoop, points: np.ndarray) -> np.ndarray:
    """Flag the points at which the plant has no rest though its actuators have room, since a state keeps growing.

    A simulator does not show its states.
    """
    if not loop.problem.is_compiled:
        return np.zeros(len(points), bool)
    rest = _rest_after(loop, points, 0, 1)
    # Equations that take the time rest only while it is frozen.
    has_no_rest = (~rest.is_reachable & ~rest.is_saturated) | (CLOCK in loop.problem.scenarios.starts)
    if not has_no_rest.any():
        return has_no_rest
    scenarios = loop.scenarios(points, has_noise=False, step_at=0)
    states = np.array([vectors_of(loop.play(scenarios, count).end.process.plant) for count in (1, 2, 3)])
    earlier, later = np.diff(states, axis=0)
    is_moving = np.abs(earlier) > _LEAST_GROWTH * np.abs(states[0])
    ratios = later / np.where(is_moving, earlier, np.inf)
    return has_no_rest & ((ratios > _STEADY.low) & (ratios < _STEADY.high)).any(1)


def rests_only_when_shut(loop: ClosedLoop, points: np.ndarray) -> np.ndarray:
    """Flag the points at which a plant that follows a profile has no rest but with an actuator at its bound.

    That is the rest of a fed batch whose feed is shut and in which nothing reacts, and no loop is ever asked for it.
    """
    if not (loop.problem.is_compiled and loop.problem.scenarios.followed):
        return np.zeros(len(points), bool)
    rest = _rest_after(loop, points, 0, 1)
    return rest.is_reachable & rest.is_saturated


def _rest_after(loop: ClosedLoop, points: np.ndarray, step_at: int, durations: int) -> RestPoints:
    scenarios = loop.scenarios(points, has_noise=False, step_at=step_at)
    return rest_points(loop.problem, scenarios, durations * loop.problem.ticks - 1)


def under_steady_commands(loop: ClosedLoop, points: np.ndarray, step_at: int, durations: int) -> Trace:
    """Give the last tick at each point in turn, under the middle command and then each extreme one."""
    inputs = loop.problem.spec.inputs
    commands = np.array([[each.centre for each in inputs], *itertools.product(*(each.bounds for each in inputs))])
    scenarios = loop.scenarios(np.repeat(points, len(commands), 0), has_noise=False, step_at=step_at)
    steady = tampered(scenarios, begins=0, gain=0, pivot=np.tile(commands, (len(points), 1)))
    return take_rows(loop.play(steady, durations).trace, np.s_[:, -1:])


def _distance_from_hull(errors: np.ndarray) -> float:
    """Give the least error of any blend of these outcomes.

    An unstable plant runs away to both sides of a point at which it could be held, so that point is a blend too.
    """
    blend = np.vstack([errors.T, np.ones(len(errors))])
    return float(scipy.optimize.nnls(blend, np.eye(len(blend))[-1])[1])
