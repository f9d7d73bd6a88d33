"""Tuning any controller's arrays by the gradient of the cost through the closed loop, within the task's criteria."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.controllers.controller import Controller
from surefoot._control.controllers.law import Law
from surefoot._control.tasks.process import Process
from surefoot._control.tuning.controller_response import controller_response
from surefoot._control.tuning.experiments import experiment_shortfalls
from surefoot._control.tuning.fragility import Amplified, at_the_margin, fragility_of
from surefoot._control.tuning.legs import Tuner
from surefoot._control.tuning.loop_margins import margin_shortfalls
from surefoot._control.tuning.requirements import KINDS, Requirements, Shortfalls
from surefoot._control.tuning.trials import Pool, Sizes, Trials, episode_figures
from surefoot._control.tuning.tunables import Coordinates, Tunable
from surefoot._core.arrays import concatenate, take_rows
from surefoot._core.effort import Effort, jit
from surefoot.optim._bfgs import Function, Minimum, bfgs

_SIZES = Sizes(usual_episodes=48, hard_episodes=16, points=32, experiments=32)
# A leg has about this many evaluations.
_EVALUATIONS = 70
# No step is longer than this, in the coordinates, and a leg ends when steps gain less than this share.
_RADIUS = 0.5
_TOLERANCE = 0.002
# From this sum of shortfalls, a leg begins with random steps of these sizes, in this share of the coordinates.
_ON_A_CLIFF = 1.0
_RANDOM_STEPS = 90
_RANDOM_SIZES = (0.05, 0.15, 0.4)
_MOVED_SHARE = 0.3
# The penalty first has this weight, in costs.
_FIRST_WEIGHT = 30.0


class _Measured(NamedTuple):
    merit: Array
    cost: Array
    shortfalls: Shortfalls
    runaways: Array


class Descent(Tuner):
    """It takes quasi-Newton steps in a controller's coordinates."""

    _sizes = _SIZES
    _least_legs = 3

    def __init__(self, pool: Pool, tunable: Tunable) -> None:
        super().__init__(pool)
        self.tunable = tunable
        count = tunable.coordinates.size
        self._coordinates = jax.device_put(tunable.coordinates)
        self._position = Minimum(np.zeros(count), np.eye(count))

    def standing(self) -> tuple[float, float]:
        """Give the cost as it stands, and the sum of its shortfalls. Running away at the gain margin counts as 1."""
        measured, _ = self._measured(self._position.point, self.pool.trials(self._sizes), 1.0)
        return float(measured.cost), float(sum(measured.shortfalls.violations().values()) + (measured.runaways > 0))

    def _improve(self, trials: Trials) -> None:
        cost, violation = self.standing()
        merit = partial(self._merit, trials=jax.device_put(trials), unit=float(self.pool.stake.size_of(cost)) or 1.0)
        if violation >= _ON_A_CLIFF:
            self._position = self._position._replace(point=self._after_random_steps(merit))
        self._position = bfgs(merit, self._position, _EVALUATIONS, _RADIUS, _TOLERANCE)

    def _after_random_steps(self, merit: Function) -> np.ndarray:
        """A runaway has no slope that leads back, so random steps are tried, and each that gains is kept."""
        point = self._position.point
        least, _ = merit(point)
        for size in np.resize(_RANDOM_SIZES, _RANDOM_STEPS):
            is_moved = self.pool.rng.random(len(point)) < _MOVED_SHARE
            trial = point + size * is_moved * self.pool.rng.standard_normal(len(point))
            value, _ = merit(trial)
            if value < least:
                point = trial
                least = value
        return point

    def _controller(self) -> Controller:
        return self.tunable.controller(self.tunable.coordinates.law(self._position.point))

    def _merit(self, point: np.ndarray, trials: Trials, unit: float) -> tuple[float, np.ndarray]:
        measured, gradient = self._measured(point, trials, unit)
        return float(measured.merit), gradient.astype(float)

    def _measured(self, point: np.ndarray, trials: Trials, unit: float) -> tuple[_Measured, np.ndarray]:
        weights = np.array([1 / unit, *(_FIRST_WEIGHT * self._weights[kind] for kind in KINDS)], np.float32)
        fixed = self._coordinates, self.pool.problem.process, self.pool.requirements
        return jax.device_get(_with_gradient(point.astype(np.float32), *fixed, trials, weights))

    def _shortfalls(self, trials: Trials) -> Shortfalls:
        """Any number of trials are measured in blocks of the usual sizes, so that nothing more is compiled."""
        usual = self.pool.trials(self._sizes)
        counts = trials.counts
        sizes = usual.counts
        blocks = max(-(-count // size) for count, size in zip(counts, sizes, strict=True) if count)
        parts = []
        for block in range(blocks):
            rows = [(block * size + np.arange(size)) % max(count, 1) for count, size in zip(counts, sizes, strict=True)]
            some = Trials(
                take_rows(trials.episodes, rows[0]),
                usual.weights,
                usual.points if trials.points is None else trials.points.taken(rows[1]),
                usual.experiments if trials.experiments is None else take_rows(trials.experiments, rows[2]),
            )
            parts.append(self._measured(self._position.point, some, 1.0)[0].shortfalls)
        of_means, *groups = concatenate(parts, 1)
        return Shortfalls(
            of_means, *(take_rows(group, np.s_[:, :count]) for group, count in zip(groups, counts, strict=True))
        )


@partial(jit, effort=Effort.SOME)
def _with_gradient(
    point: Array, coordinates: Coordinates, process: Process, requirements: Requirements, trials: Trials, weights: Array
) -> tuple[_Measured, Array]:
    """`weights` are those of the cost and of each kind of penalty."""

    def merit(point: Array) -> tuple[Array, _Measured]:
        cost, shortfalls, runaways = _cost_and_shortfalls(process, coordinates.law(point), requirements, trials)
        merit = weights[0] * cost
        for kind, penalty in shortfalls.penalties().items():
            merit += weights[1 + KINDS.index(kind)] * penalty
        return merit, _Measured(merit, cost, shortfalls, runaways)

    gradient, measured = jax.grad(merit, has_aux=True)(point)
    return measured, gradient


def _cost_and_shortfalls(
    process: Process, law: Law, requirements: Requirements, trials: Trials
) -> tuple[Array, Shortfalls, Array]:
    """The cost also has that of doing badly at the gain margin. The last result is the share that run away there."""
    count = len(trials.weights)
    episodes = at_the_margin(trials.episodes, requirements, first_hard=_SIZES.usual_episodes)
    figures = jax.vmap(partial(episode_figures, process, law, requirements, slot=jnp.int32(0)), out_axes=1)(episodes)
    cost, of_means, of_episodes = requirements.of_episodes(take_rows(figures, np.s_[:, :count]), trials.weights)
    fragility, runaways = fragility_of(figures, count, process.cost.stake, requirements.is_following)
    of_points = {}
    of_experiments = {}
    if trials.points is not None:
        response = controller_response(law, process.outputs, process.guard.rest, trials.points)
        of_points = margin_shortfalls(response, trials.points, requirements)
    if trials.experiments is not None:
        scenario = trials.experiments.scenario._replace(fault=Amplified(jnp.ones(len(trials.experiments.is_load))))
        experiment = jax.vmap(partial(experiment_shortfalls, process, law, requirements), out_axes=1)
        of_experiments = experiment(trials.experiments._replace(scenario=scenario))
    cost = process.cost.stake.penalised(cost, fragility)
    return cost, Shortfalls(of_means, of_episodes, of_points, of_experiments), runaways
