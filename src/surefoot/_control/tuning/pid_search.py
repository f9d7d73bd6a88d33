"""A global search for the gains of a PID, by evolution strategies."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self, cast

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, PyTree

from surefoot._control.controllers.controller import guarded_law
from surefoot._control.controllers.pid import PID
from surefoot._control.controllers.pid_law import PidLaw
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.process import Process
from surefoot._control.tasks.scenarios import Scenario
from surefoot._control.tuning.band_coordinates import BandCoordinates
from surefoot._control.tuning.experiments import Experiments, experiment_shortfalls
from surefoot._control.tuning.legs import Tuner
from surefoot._control.tuning.loop_margins import margin_shortfalls
from surefoot._control.tuning.pairings import Pairs, pairings, signs_to_try
from surefoot._control.tuning.passages import needs_a_passage, with_passage
from surefoot._control.tuning.pid_coordinates import PidCoordinates
from surefoot._control.tuning.requirements import Group, Requirements, Shortfalls
from surefoot._control.tuning.trials import Pool, Sizes, Trials, episode_figures
from surefoot._core.arrays import concatenate, take_rows
from surefoot._core.effort import Effort, jit
from surefoot.errors import SettingError

# The coarse search has a leg for each of these, in which at most so many pairings and signs are left.
_SURVIVORS = (None, 3, 2, 1)
# One whose merit is this many times the best is given up.
_HOPELESS = 3.0
# Missing a criterion by its whole bound first multiplies the cost by 1 and this weight.
_FIRST_WEIGHT = 5.0
# The squared distance beyond the ends of the coordinates has this weight.
_OUTSIDE_WEIGHT = 0.01
# An integral or a derivative is dropped if that costs less than this share.
_NEGLIGIBLE = 0.003
# The experiments of this many candidates are played side by side.
_EXPERIMENT_LANES = 256


class _Effort(NamedTuple):
    sizes: Sizes
    candidates: int
    generations: int
    """Each loop gets this many."""
    std: float


# A coarse search on few trials finds the valley, and a fine one on many finds its floor.
_EFFORTS = (_Effort(Sizes(9, 3, 8, 4), 64, 5, 0.9), _Effort(Sizes(84, 12, 12, 8), 16, 14, 0.12))
_EFFORTS_ON_A_SIMULATOR = (_Effort(Sizes(3, 0, 8, 0), 16, 6, 0.9), _Effort(Sizes(10, 2, 8, 0), 8, 8, 0.12))
# A schedule of set points has more coordinates, and presses on the limits in more ways.
_SCHEDULE_EFFORT = _Effort(Sizes(24, 24, 12, 8), 16, 40, 0.15)
# It first has a leg in which the gains on a preview have this share of that variance.
_FROZEN = 1e-8
# Once that strategy has shrunk, each leg mends what a survey or a review has found, with a new one of this spread.
_MENDING_STD = 0.03


class _Found(NamedTuple):
    merit: float
    candidate: np.ndarray


class PidSearch(Tuner):
    """The search for one pairing of outputs with inputs, and one sign of each loop."""

    _least_legs = 2

    def __init__(self, pool: Pool, coordinates: PidCoordinates | BandCoordinates, rng: np.random.Generator) -> None:
        super().__init__(pool)
        problem = pool.problem
        self._rng = rng
        self._coarse, self._fine = _EFFORTS if problem.is_compiled else _EFFORTS_ON_A_SIMULATOR
        episodes = sum(self._coarse.sizes[:2])
        self._lanes = 1 if problem.process.dynamics.is_sequential else episodes * self._coarse.candidates
        self._coordinates = coordinates
        self._law = cast(PidLaw, guarded_law(self._coordinates.blank()).law)
        self._sizes = self._fine.sizes
        self._position = _Found(np.inf, np.zeros(self._coordinates.size))

    @classmethod
    def best_of_pairings(
        cls, pool: Pool, loops: Pairs | None, rng: np.random.Generator, has_derivative: bool = True
    ) -> Self:
        """Try each likely pairing with each likely sign of its loops, by successive halving. Give the best search."""
        problem = pool.problem
        searches = []
        for pairs in pairings(problem, pool.points) if loops is None else [loops]:
            for signs in signs_to_try(problem.spec, pairs, pool.points):
                of_gains = PidCoordinates.of(problem, pairs, signs, pool.points, has_derivative)
                searches.append(cls(pool, of_gains if problem.spec.tracked else BandCoordinates.of(of_gains), rng))
        effort = searches[0]._coarse
        strategies = {search: search._strategy(effort) for search in searches}
        for count in _SURVIVORS:
            searches = searches[:count]
            trials = pool.trials(effort.sizes)
            for search in searches:
                search._evolve(trials, effort, strategies[search])
            searches.sort(key=lambda search: search._position.merit)
            best = searches[0]._position.merit
            searches = [x for x in searches if x._position.merit <= pool.stake.penalised(best, _HOPELESS - 1)]
            pool.survey(searches[0]._shortfalls)
        return searches[0]

    def law(self) -> PidLaw:
        """Give the law at which the search stands."""
        return cast(PidLaw, guarded_law(self._coordinates.pid(self._position.candidate)).law)

    def loses_the_plant(self) -> bool:
        """Say whether its best PID loses the plant in most episodes, or is unstable at most points."""
        trials = self.pool.trials(self._sizes)
        gains = self._coordinates.gains(self._position.candidate[None], self._law)
        margins = self._shortfalls(trials._replace(points=self.pool.points)).of_points.get("margins", np.zeros(1))
        return bool(max(self._episode_figures(gains, trials.episodes)["is_lost"].mean(), (margins > 1).mean()) > 0.5)

    def _improve(self, trials: Trials) -> None:
        self._evolve(trials, self._fine, self._strategy(self._fine))

    def _controller(self) -> PID:
        return self._coordinates.pid(self._simplified(self.pool.trials(self._sizes)))

    def _simplified(self, trials: Trials) -> np.ndarray:
        """Drop each integral or derivative that earns too little."""
        best = self._position.candidate
        [least] = self._merits(best[None], trials)
        for place in self._coordinates.optional_places:
            simpler = np.where(np.arange(len(best)) == place, -np.inf, best)
            if self._merits(simpler[None], trials)[0] < self.pool.stake.penalised(least, _NEGLIGIBLE):
                best = simpler
        return best

    def _strategy(self, effort: _Effort, covariance: np.ndarray | None = None) -> Any:
        import cmaes  # only now, since it imports much of SciPy

        seed = int(self._rng.integers(2**31))
        return cmaes.CMA(
            self._position.candidate, effort.std, seed=seed, population_size=effort.candidates, cov=covariance
        )

    def _evolve(self, trials: Trials, effort: _Effort, strategy: Any) -> None:
        """Let CMA-ES run, and keep the best on these trials."""
        best = _Found(self._merits(self._position.candidate[None], trials)[0], self._position.candidate)
        for _ in range(effort.generations * len(self._coordinates.pairs)):
            if strategy.should_stop():
                break
            candidates = np.array([strategy.ask() for _ in range(effort.candidates)])
            merits = self._merits(candidates, trials)
            strategy.tell(list(zip(candidates, merits, strict=True)))
            if merits.min() < best.merit:
                best = _Found(merits.min(), self._coordinates.clipped(candidates[merits.argmin()]))
        self._position = best

    def _shortfalls(self, trials: Trials) -> Shortfalls:
        return take_rows(self._measured(self._position.candidate[None], trials)[1], np.s_[:, 0])

    def _merits(self, candidates: np.ndarray, trials: Trials) -> np.ndarray:
        costs, shortfalls = self._measured(candidates, trials)
        violation = sum(self._weights[kind] * x for kind, x in shortfalls.violations().items())
        # This leads a search back from where the coordinates are clipped, and all looks the same.
        finite = np.where(np.isfinite(candidates), candidates, 0)
        outside = ((finite - self._coordinates.clipped(finite)) ** 2).sum(1)
        lost = _FIRST_WEIGHT * violation + _OUTSIDE_WEIGHT * outside
        return np.nan_to_num(self.pool.stake.penalised(costs, lost), nan=np.inf)

    def _measured(self, candidates: np.ndarray, trials: Trials) -> tuple[np.ndarray, Shortfalls]:
        """The candidates are the second axis of each shortfall."""
        requirements = self.pool.requirements
        gains = self._coordinates.gains(candidates, self._law)
        costs, of_means, of_episodes = requirements.of_episodes(
            self._episode_figures(gains, trials.episodes), trials.weights
        )
        of_points: Group = {}
        of_experiments: Group = {}
        response = None if trials.points is None else self._coordinates.response(gains, self._law, trials.points)
        if trials.points is not None and response is not None:
            with np.errstate(all="ignore"):
                of_points = margin_shortfalls(response, trials.points, requirements)
        if trials.experiments is not None:
            play = partial(_experiments, self.pool.problem.process, self._law, requirements)
            of_experiments = _of_every_pair(play, gains, trials.experiments, _EXPERIMENT_LANES)
        return costs, Shortfalls(of_means, of_episodes, of_points, of_experiments)

    def _episode_figures(self, gains: Group, episodes: Scenario) -> Group:
        process = self.pool.problem.process
        placed = jax.device_put((process, self._law, self.pool.requirements))
        with process.dynamics.slots(self._lanes) as slots:
            figures = _of_every_pair(partial(lane_figures, *placed, slots), gains, episodes, self._lanes)
            process.dynamics.raise_faults()
        return figures


class ScheduleSearch(PidSearch):
    """On a task with no set point, it goes on from a PID with set points that follow the loads and their previews.

    That has too many coordinates to learn their scales anew in each leg, so one strategy serves the first legs.
    """

    _least_legs = 5

    def __init__(self, plain: PidSearch) -> None:
        pool = plain.pool.for_problem(plain.pool.problem)
        candidate = plain._position.candidate
        coordinates = cast(BandCoordinates, plain._coordinates).with_a_schedule(pool.problem, pool.points, candidate)
        super().__init__(pool, coordinates, plain._rng)
        self.added_parameters = coordinates.size - len(candidate)
        self._position = _Found(np.inf, np.pad(candidate, (0, self.added_parameters)))
        self._sizes = _SCHEDULE_EFFORT.sizes
        # The present loads come first. Among all the coordinates, a search would sooner flee to an end of its range.
        of_the_present = self._strategy(_SCHEDULE_EFFORT, np.diag(np.where(coordinates.looks_ahead, _FROZEN, 1)))
        pool.survey(self._shortfalls)
        self._evolve(pool.trials(self._sizes), _SCHEDULE_EFFORT, of_the_present)
        self._lasting = self._strategy(_SCHEDULE_EFFORT)
        self._legs_taken = 0

    def _improve(self, trials: Trials) -> None:
        self._legs_taken += 1
        if self._legs_taken > self._least_legs:
            self._lasting = self._strategy(_SCHEDULE_EFFORT._replace(std=_MENDING_STD))
        self._evolve(trials, _SCHEDULE_EFFORT, self._lasting)


def with_a_pid_s_passage(problem: Problem, loops: Pairs | None, rng: np.random.Generator) -> Problem:
    """Let a roughly tuned PID show what the plant goes through, if the task has a profile to follow."""
    if not needs_a_passage(problem):
        return problem
    try:
        search = PidSearch.best_of_pairings(Pool(problem, rng), loops, rng)
    except SettingError:  # a task that no PID fits may still suit another structure
        return problem
    return with_passage(problem, search.law())


def _with_gains(law: PidLaw, gains: Group) -> PidLaw:
    """The law keeps its own arrays wherever the gains have `None`."""
    return dataclasses.replace(law, **{name: eqx.combine(own, getattr(law, name)) for name, own in gains.items()})


def _of_every_pair(play: Callable[[Group, PyTree], Group], gains: Group, trials: PyTree, lanes: int) -> Group:
    """Play each candidate's gains on each trial, so many side by side. Give [signal, candidate, trial]."""
    count = len(jax.tree.leaves(trials)[0])
    total = len(gains["kp"]) * count
    parts = []
    for first in range(0, total, lanes):
        candidate, trial = np.divmod((first + np.arange(lanes)) % total, count)
        parts.append(play(take_rows(gains, candidate), take_rows(trials, trial)))
    figures = concatenate(parts, 0)
    return {kind: values[:total].T.reshape(values.shape[1], -1, count) for kind, values in figures.items()}


@partial(jit, effort=Effort.SOME)
@partial(jax.vmap, in_axes=(None, None, None, 0, 0, 0))
def lane_figures(
    process: Process, law: PidLaw, requirements: Requirements, slot: Array, gains: Group, scenario: Scenario
) -> Group:
    """Measure each stacked scenario, under the law with that scenario's own gains."""
    return episode_figures(process, _with_gains(law, gains), requirements, scenario, slot)


@partial(jit, effort=Effort.SOME)
@partial(jax.vmap, in_axes=(None, None, None, 0, 0))
def _experiments(
    process: Process, law: PidLaw, requirements: Requirements, gains: Group, experiment: Experiments
) -> Group:
    return experiment_shortfalls(process, _with_gains(law, gains), requirements, experiment)
