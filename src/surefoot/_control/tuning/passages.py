"""Finding a task's `Passage`, so that tuning keeps its margins on the way as well as at rest."""

import dataclasses
from functools import partial
from typing import Any

import jax
import numpy as np

from surefoot._control.controllers.law import Law
from surefoot._control.controllers.spec import setpoint_of
from surefoot._control.simulation import LoopState, play, start
from surefoot._control.tasks.cost import LOST_AT
from surefoot._control.tasks.passage import Passage
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.process import Process
from surefoot._control.tasks.rest_points import RestPoints, rest_points
from surefoot._control.tasks.scenarios import Knots, Scenario
from surefoot._control.tuning.controller_response import controller_response
from surefoot._control.tuning.loop_margins import margin_shortfalls
from surefoot._control.tuning.operating_points import OperatingPoints
from surefoot._control.tuning.requirements import Requirements
from surefoot._control.tuning.trials import POINTS
from surefoot._core.arrays import take_rows, with_rows
from surefoot._core.effort import Effort, jit

_EPISODES = 32
_MOMENTS = 12
# An episode has not been followed if its mean error is above this share of the span.
_FOLLOWED = 0.2


def needs_a_passage(problem: Problem) -> bool:
    """A loop is seldom at rest along a profile, and never in a batch that has no set point."""
    is_free_batch = problem.spec.batch_ticks and not problem.spec.tracked
    return bool(problem.scenarios.followed or is_free_batch) and problem.is_compiled and problem.passage is None


def with_passage(problem: Problem, law: Law) -> Problem:
    """Let a law follow the profiles. If it cannot, the problem stays as it is."""
    rng = np.random.default_rng(0)
    points = problem.scenarios.steps(_EPISODES, rng)
    stride = max(problem.ticks // _MOMENTS, 1)
    episodes = problem.scenarios.at(points)._replace(
        noise=np.zeros((_EPISODES, stride + 1, len(problem.process.outputs)), np.float32)
    )
    begins = np.arange(0, problem.ticks - stride + 1, stride, dtype=np.int32)
    plants, trace = jax.device_get(_played(problem.process, law, episodes, begins))
    whole = jax.tree.map(lambda x: x.reshape(_EPISODES, -1, *x.shape[3:]), trace._replace(readings={}))
    is_followed = whole.excess[:, -1] < LOST_AT
    for name in problem.scenarios.followed:
        is_followed &= np.abs(whole.error(name)).mean(1) < _FOLLOWED * problem.spec.output(name).span
    is_free = ~problem.spec.guard.is_at_bound(trace.command[:, :, 0]).all(-1)
    usable = np.argwhere(is_free & is_followed[:, None])
    if not len(usable):
        return problem
    rows, moments = np.resize(rng.permutation(usable), (POINTS, 2)).T
    scenarios = _frozen(problem.scenarios.without_courses(points[rows]), take_rows(episodes, rows), begins[moments])
    command, readings = take_rows((trace.command, trace.readings), (rows, moments, 0))
    calm_commands, calm_readings = _calm(problem, scenarios, command, readings)
    flags = np.ones(POINTS, bool)
    found = RestPoints(take_rows(plants, (rows, moments)), command, calm_readings, flags, ~flags)
    signals, commands = take_rows((whole.signals, whole.command), is_followed)
    passage = Passage(signals, commands, scenarios, found, calm_commands)
    return dataclasses.replace(problem, passage=_allowing_for_progress(problem, law, passage))


def _frozen(stepping: Scenario, played: Scenario, ticks: np.ndarray) -> Scenario:
    """Give the scenarios whose set points and disturbances always have the values that were played at these ticks."""

    def held(forms: dict[str, Any], signals: dict[str, Any]) -> dict[str, Any]:
        values = {name: signal.on_the_host(ticks[:, None]).astype(np.float32) for name, signal in signals.items()}
        return {name: Knots(knots.ticks, 0 * knots.values + values[name]) for name, knots in forms.items()}

    setpoints = held(stepping.setpoints, played.setpoints)
    return stepping._replace(setpoints=setpoints, disturbances=held(stepping.disturbances, played.disturbances))


def _calm(
    problem: Problem, scenarios: Scenario, command: np.ndarray, readings: dict[str, np.ndarray]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Where the plant cannot rest, the moment's own command and readings serve, with no error and nothing coming."""
    spec = problem.spec
    own = spec.with_steady_previews(readings | {setpoint_of(name): readings[name] for name in spec.tracked})
    if not spec.tracked:
        return command, own
    rest = rest_points(problem, scenarios, problem.ticks)
    rests = rest.is_reachable & ~rest.is_saturated
    return with_rows((command, own), rests, take_rows((rest.command, rest.readings), rests))


def _allowing_for_progress(problem: Problem, law: Law, passage: Passage) -> Passage:
    """What grows slowly under a law that has followed is the batch's own progress, which no tuning could stop.

    If it shows at most moments, all margins allow for it, as a review's do. Otherwise those moments are left out.
    """

    def is_unstable(passage: Passage) -> np.ndarray:
        points = OperatingPoints.at(dataclasses.replace(problem, passage=passage), *passage.at_moments)
        return np.array(_is_unstable(problem.process, law, Requirements.of(problem), points))

    progressing = passage._replace(progresses=True)
    is_progress = is_unstable(passage)
    if is_progress.any():
        is_progress &= ~is_unstable(progressing)
    if is_progress.mean() > 0.5:
        return progressing
    kept = np.resize(np.flatnonzero(~is_progress), len(is_progress))
    return Passage(passage.signals, passage.commands, *take_rows(passage.at_moments, kept))


@partial(jit, effort=Effort.LEAST)
def _is_unstable(process: Process, law: Law, requirements: Requirements, points: OperatingPoints) -> Any:
    response = controller_response(law, process.outputs, process.guard.rest, points)
    return (margin_shortfalls(response, points, requirements)["margins"] > 1).any(0)


@partial(jit, effort=Effort.LEAST)
@partial(jax.vmap, in_axes=(None, None, 0, None))
def _played(process: Process, law: Law, scenario: Scenario, begins: Any) -> Any:
    """Give the plant's state as each stretch of an episode begins, and the trace of each."""

    def stretch(state: LoopState, first_tick: Any) -> tuple[LoopState, Any]:
        end, trace = play(process, lambda _: law, scenario, state, first_tick)
        return end, (state.process.plant, trace._replace(report=None, motion=None))

    return jax.lax.scan(stretch, start(process, law, scenario, 0), begins)[1]
