"""An experiment on a simulator gives a compiled model of it, on which a controller can be tuned by its gradient."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from surefoot._control.controllers.spec import Scaling
from surefoot._control.identification.experiment_loop import Regulator, Stimulation, stimulated
from surefoot._control.identification.surrogate_fitting import Episodes, SurrogateFitter
from surefoot._control.plants.late_sensors import without_sensors
from surefoot._control.tasks.bands import with_setpoints
from surefoot._control.tasks.cost import LOST_AT
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.task import Task, problem_of, with_dynamics
from surefoot._core.jax_settings import compile_cache
from surefoot.errors import SettingError

# The probes' moves cover these shares of the inputs' ranges, since nothing is yet known of the plant's gain.
_PROBE_SIZES = np.geomspace(0.003, 1, 16)
# These weights on the moves give regulators from the boldest to the gentlest.
_MOVE_WEIGHTS = np.geomspace(0.03, 3e7, 10)
# Each regulator is tried on this many episodes.
_TRIALS = 4
# The gentlest regulator is taken whose cost is within this factor of the least, since it has the widest margins.
_NEARLY_AS_GOOD = 1.5
# The dither is this share of the spread of the commands that the task itself needs.
_DITHER = 0.5
# It is within these shares of an input's range.
_LEAST_DITHER = 0.005
_MOST_DITHER = 0.15
# From one episode to the next it varies between these factors, so that bold moves are seen too.
_DITHER_FACTORS = (0.5, 2.5)
# The set points wander by this share of their spans, so that the model also knows where an overshoot leads.
_WANDER = 0.25
# A slow level lasts this share of an episode on average, and a quick one this many ticks.
_SLOW_SHARE = 0.25
_QUICK_TICKS = 4
# Each point of the parameters gets about this many rows, in at least this many episodes.
_ROWS = 1200
_LEAST_EPISODES = 2
# The middle of the parameters' ranges and at most this many of their corners get a model each.
_MOST_CORNERS = 8
# A plant has run away once an error is this many times the largest that a set point can cause.
_RUNAWAY = 2.0
# So has one that passes a limit by this many of its spans.
_MOST_EXCESS = 1.0
# A model needs this many sound ticks, beyond the first so many of each episode, which only set its state.
_LEAST_ROWS = 50
_WARM_UP_TICKS = 9
# A shorter episode would leave too little after those.
_LEAST_TICKS = 16
# A rough model is fitted to the probes while they stay within so many spans of their start, the widest first.
_EXTENTS = (math.inf, 0.5, 0.15, 0.05)


class _Loop(NamedTuple):
    """A regulator with one of its gains, and how it did on the trial episodes."""

    regulator: Regulator
    gain: np.ndarray
    move_weight: float
    held: int
    """It held the plant in this many episodes."""
    cost: float
    commands: np.ndarray
    """This and the cost are of the episodes that it held."""


def surrogate_task(task: Task, seed: int) -> Task:
    """Give the task on a compiled model of its plant, such as an FMU. All else stays, and so does each scenario.

    Open-loop probes of growing size give a rough model, and that gives regulators. Under the one that does best on the
    simulator, the task's own episodes are played with pseudo-random moves added, at the middle of the parameters'
    ranges and at their corners. The task's noise, dead time and hardware are known, and so are left out of it.
    """
    problem = with_setpoints(problem_of(task))
    if problem.ticks < _LEAST_TICKS:
        raise SettingError(
            f"An experiment on a simulator needs a duration of at least {_LEAST_TICKS} times dt, not {problem.ticks}."
        )
    experiment = _Experiment(problem, np.random.default_rng(seed))
    with compile_cache(True):
        episodes = experiment.under(experiment.best_loop(experiment.probed()))
        return with_dynamics(task, SurrogateFitter(problem, episodes).fitted(np.random.default_rng(seed)))


class _Experiment:
    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self._problem = problem
        self._rng = rng
        self._inputs = Scaling.of(problem.spec.inputs)
        self._tracked = Scaling.of(problem.spec.tracked_outputs)
        self._points = problem.scenarios.parameter_corners(_MOST_CORNERS, rng)

    def probed(self) -> Episodes:
        """Move the inputs in open loop, from the command at which the simulator starts."""
        regulator = Regulator.open_loop(self._problem)
        repeats = math.ceil(_ROWS / (len(_PROBE_SIZES) * self._problem.ticks))
        inputs = self._inputs
        stimulations = []
        for size in np.tile(_PROBE_SIZES, repeats):
            anywhere = inputs.centres + inputs.spans / 2 * self._pseudo_random(len(inputs.names))
            deviations = size * (anywhere - self._problem.spec.guard.rest)
            stimulations.append(self._stimulation(regulator.no_gain(), deviations, wander=0))
        episodes = self._played(regulator, self._draws(self._points[:1], len(stimulations)), stimulations)
        if episodes.is_sound[:, _WARM_UP_TICKS:].sum() < _LEAST_ROWS:
            raise SettingError(
                "In open loop, the simulator runs away or fails within a few ticks, even under the smallest moves, so "
                "no model of it can be found. Start it nearer to a rest point, or choose a shorter dt."
            )
        return episodes

    def under(self, loop: _Loop) -> Episodes:
        """Play the task's episodes at each point of the parameters, with dither."""
        spans = self._inputs.spans
        dither = np.clip(_DITHER * loop.commands.std((0, 1)), _LEAST_DITHER * spans, _MOST_DITHER * spans)
        each = max(math.ceil(_ROWS / self._problem.ticks), _LEAST_EPISODES)
        stimulations = [
            self._stimulation(loop.gain, factor * dither * self._pseudo_random(len(dither)), _WANDER)
            for factor in np.tile(np.geomspace(*_DITHER_FACTORS, each), len(self._points))
        ]
        episodes = self._played(loop.regulator, self._draws(self._points, each), stimulations)
        sound_rows = episodes.is_sound[:, _WARM_UP_TICKS:].reshape(len(self._points), -1).sum(1)
        if sound_rows.min() < _LEAST_ROWS:
            parameters = episodes.scenarios.parameters
            place = ", ".join(
                f"{name} = {values[each * sound_rows.argmin()]:.4g}" for name, values in parameters.items()
            )
            raise _runaway(f" at {place}" if place else "")
        return episodes._replace(points=len(self._points))

    def best_loop(self, probes: Episodes) -> _Loop:
        """If the whole of the probes gives no regulator that holds the plant, their more nearly linear part may."""
        outputs = self._tracked.values(probes.trace.signals)
        distances = (np.abs(outputs - outputs[:, :1]) / self._tracked.spans).max(-1)
        points = self._draws(self._points[np.arange(_TRIALS) % len(self._points)], 1)
        loops = []
        for extent in _EXTENTS:
            is_sound = probes.is_sound & np.logical_and.accumulate(distances < extent, 1)
            if is_sound[:, _WARM_UP_TICKS:].sum() < _LEAST_ROWS:
                break
            model = SurrogateFitter(self._problem, probes._replace(is_sound=is_sound)).rough()
            loops += self._tried(Regulator.of(model, self._problem), points)
            if loops and _gentlest(loops).held == _TRIALS:
                break
        if not loops or not _gentlest(loops).held:
            raise _runaway("")
        return _gentlest(loops)

    def _tried(self, regulator: Regulator, points: np.ndarray) -> list[_Loop]:
        """Try the regulator with each of its gains, on the same episodes."""
        gains = regulator.gains(self._problem, _MOVE_WEIGHTS)
        if not gains:
            return []
        still = np.zeros((self._problem.ticks, len(self._inputs.names)))
        stimulations = [self._stimulation(gain, still, wander=0) for gain in gains.values() for _ in points]
        episodes = self._played(regulator, np.tile(points, (len(gains), 1)), stimulations)
        loops = []
        for place, (weight, gain) in enumerate(gains.items()):
            own = np.s_[place * _TRIALS : (place + 1) * _TRIALS]
            is_held = episodes.is_sound[own, -1]
            cost = float(episodes.trace.cost[own][is_held].sum())
            loops.append(_Loop(regulator, gain, weight, int(is_held.sum()), cost, episodes.trace.command[own][is_held]))
        return loops

    def _draws(self, parameters: np.ndarray, each: int) -> np.ndarray:
        """Give so many points of the task's unit cube for each row of the parameters' shares."""
        scenarios = self._problem.scenarios
        points = np.vstack([scenarios.stratified(each, self._rng) for _ in parameters])
        return scenarios.with_parameters(points, parameters.repeat(each, 0))

    def _pseudo_random(self, count: int) -> np.ndarray:
        """Give [tick, signal] between −1 and 1: slow steps, with quicker ones of two time scales on top."""
        slow_ticks = _SLOW_SHARE * self._problem.ticks
        slow = self._steps(count, slow_ticks)
        middling = self._steps(count, math.sqrt(slow_ticks * _QUICK_TICKS))
        quick = self._steps(count, _QUICK_TICKS)
        return 0.5 * slow + 0.3 * middling + 0.2 * quick

    def _steps(self, count: int, mean_ticks: float) -> np.ndarray:
        """Give [tick, signal] of random levels."""
        shape = self._problem.ticks, count
        levels = self._rng.uniform(-1, 1, shape)
        changes = self._rng.random(shape) < 1 / mean_ticks
        return np.take_along_axis(levels, np.cumsum(changes, 0) % len(levels), 0)

    def _stimulation(self, gain: np.ndarray, deviations: np.ndarray, wander: float) -> Stimulation:
        """The first tick keeps the command at which the simulator starts, so that a model knows what came before."""
        moves = np.diff(deviations[1:], axis=0, prepend=np.zeros((2, deviations.shape[1])))
        slow = self._steps(len(self._tracked.names), _SLOW_SHARE * self._problem.ticks)
        return Stimulation(gain, moves, wander * self._tracked.spans * slow)

    def _played(self, regulator: Regulator, points: np.ndarray, stimulations: list[Stimulation]) -> Episodes:
        problem = self._problem
        # The regulator may read all that the model is to predict.
        outputs = tuple(dict.fromkeys([*problem.process.outputs, *problem.process.cost.limited]))
        scenarios = problem.scenarios.at(points)
        no_noise = np.zeros((len(points), problem.ticks + 1, len(outputs)), np.float32)
        scenarios = scenarios._replace(delay=np.zeros_like(scenarios.delay), noise=no_noise)
        dynamics = without_sensors(problem.process.dynamics)
        process = dataclasses.replace(problem.process.ideal(), dynamics=dynamics, outputs=outputs)
        trace = stimulated(process, regulator, scenarios, stimulations)
        errors = np.abs(self._tracked.setpoints(trace.signals) - self._tracked.values(trace.signals))
        reach = problem.process.cost.farthest / LOST_AT * self._tracked.spans
        is_near = (errors < _RUNAWAY * reach).all(-1) & (trace.excess < _MOST_EXCESS)
        return Episodes(scenarios, trace, np.logical_and.accumulate(is_near, 1))


def _gentlest(loops: list[_Loop]) -> _Loop:
    """Give the gentlest of those that hold the plant most often, and cost nearly as little as the best of them."""
    most_held = max(loop.held for loop in loops)
    holding = [loop for loop in loops if loop.held == most_held]
    least = min(loop.cost for loop in holding)
    good = [loop for loop in holding if loop.cost <= least + (_NEARLY_AS_GOOD - 1) * abs(least)]
    return max(good, key=lambda loop: loop.move_weight)


def _runaway(where: str) -> SettingError:
    return SettingError(
        f"The simulator runs away{where}, and no regulator from its open-loop response holds it, so no model of it can "
        "be found. Start it nearer to its set points, narrow its ranges, or write the plant as equations."
    )
