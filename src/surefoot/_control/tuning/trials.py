"""What a tuner plays: the usual episodes, and the episodes, points and steps on which a controller does worst."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from surefoot._control.controllers.law import Law
from surefoot._control.review import measures
from surefoot._control.simulation import play, start
from surefoot._control.tasks.bands import with_setpoints
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.process import Process
from surefoot._control.tasks.rest_points import rest_points
from surefoot._control.tasks.scenarios import Scenario, towards_corners
from surefoot._control.tasks.stake import Stake
from surefoot._control.tuning.experiments import Experiments, experiments_of
from surefoot._control.tuning.operating_points import OperatingPoints
from surefoot._control.tuning.requirements import Group, Requirements, Shortfalls
from surefoot._core.arrays import concatenate, take_rows, with_rows

# A pool has this many operating points, and keeps this many candidates for a hard episode.
POINTS = 96
_CANDIDATES = 192
# A survey breeds this many episodes from this many of the hardest, so many times, by drawing this share anew.
_CHILDREN = 64
_PARENTS = 6
_GENERATIONS = 3
_MUTATION = 0.2
# It breeds none while every episode is this far from its limits, as a shortfall.
_FAR = -0.5
# A trial keeps the rank that it had, less this many places for each survey since.
_FORGETTING = 1.5
# A criterion that is met with a whole bound to spare gets this many times fewer of the trials.
_SLACK_WEIGHT = 10.0
# An output is held within this share of its span.
_HELD = 1e-3


class Trials(NamedTuple):
    episodes: Scenario
    weights: Any
    """These make a mean of the usual episodes. The hard ones have 0, and count only against the limits."""
    points: OperatingPoints | None
    experiments: Experiments | None

    @property
    def counts(self) -> tuple[int, int, int]:
        """There are this many episodes, points and experiments."""
        points = 0 if self.points is None else len(self.points.command)
        return len(self.weights), points, 0 if self.experiments is None else len(self.experiments.is_load)


class Sizes(NamedTuple):
    usual_episodes: int
    hard_episodes: int
    points: int
    experiments: int


class Pool:
    """Many trials, from which a tuner takes the few on which its controller has lately done worst."""

    def __init__(self, problem: Problem, rng: np.random.Generator, points: OperatingPoints | None = None) -> None:
        """`points` stand in for those of a plant that has no slopes."""
        self.problem = problem
        self.requirements = Requirements.of(problem)
        self.rng = rng
        scenarios = problem.scenarios
        count = _CANDIDATES if problem.is_compiled else _PARENTS
        corners = scenarios.stratified(count, rng)
        corners = np.where(np.arange(count)[:, None] % 2, corners.round(), towards_corners(corners))
        self._candidates = np.vstack([hard_points(problem), corners])[:count].astype(np.float32)
        self._noise = self._drawn_noise(count)
        self._usual: dict[int, Scenario] = {}
        steps = operating_points(problem, POINTS, rng)
        self.points = rest_points_of(problem, steps, rng) if problem.is_compiled else points
        self.experiments = experiments_of(problem, self.requirements, steps) if problem.is_compiled else None
        self._ranks: list[Any] = [None, None, None]

    def for_problem(self, problem: Problem) -> "Pool":
        """Give a pool for other bounds and hard points. It keeps the usual episodes, and the hardest of the others."""
        other = Pool(problem, self.rng, self.points)
        other._usual = self._usual
        hardest = _first_in_rank(self._ranks[0], len(self._candidates), len(self._candidates) // 4)
        other._candidates[-len(hardest) :] = self._candidates[hardest]
        other._noise[-len(hardest) :] = self._noise[hardest]
        return other

    @property
    def stake(self) -> Stake:
        return self.problem.process.cost.stake

    def trials(self, sizes: Sizes) -> Trials:
        """Before any survey they are the first of each kind, which are the middle and some corners."""
        scenarios = self.problem.scenarios
        if sizes.usual_episodes not in self._usual:
            points = scenarios.stratified(sizes.usual_episodes, self.rng)
            self._usual[sizes.usual_episodes] = scenarios.at(points, self._drawn_noise(len(points)))
        counts = (len(self._candidates), POINTS, 0 if self.experiments is None else len(self.experiments.is_load))
        episodes, points, experiments = map(_first_in_rank, self._ranks, counts, sizes[1:])
        hard = self._scenarios(self._candidates[episodes], self._noise[episodes])
        weights = np.repeat(np.array([1 / sizes.usual_episodes, 0], np.float32), sizes[:2])
        return Trials(
            concatenate([self._usual[sizes.usual_episodes], hard], 0),
            weights,
            self.points and self.points.taken(points),
            self.experiments and take_rows(self.experiments, experiments),
        )

    def survey(self, measure: Callable[[Trials], Shortfalls]) -> Shortfalls:
        """Measure one controller on all the trials, and search for harder episodes."""
        everything = self._on_episodes(self._candidates, self._noise)
        found = measure(everything._replace(points=self.points, experiments=self.experiments))
        excess = found.of_episodes["excess"][0]
        for _ in range(_GENERATIONS if self.problem.is_compiled and excess.max() > _FAR else 0):
            parents = np.resize(np.argsort(-excess)[:_PARENTS], _CHILDREN)
            children = self._mutated(self._candidates[parents])
            of_children = measure(self._on_episodes(children, self._noise[parents])).of_episodes["excess"][0]
            # Only the best child joins, or its near twins would crowd out every other kind of hard episode.
            best = of_children.argmax()
            if of_children[best] > excess.max():
                place = self._most_dispensable(excess)
                self._candidates[place] = children[best]
                self._noise[place] = self._noise[parents[best]]
                excess[place] = of_children[best]
        groups = ({"excess": excess[None]}, found.of_points, found.of_experiments)
        self._ranks = list(map(_ranked, groups, self._ranks))
        return Shortfalls({}, *groups)

    def _on_episodes(self, points: np.ndarray, noise: np.ndarray) -> Trials:
        return Trials(self._scenarios(points, noise), np.zeros(len(points), np.float32), None, None)

    def _scenarios(self, points: np.ndarray, noise: np.ndarray) -> Scenario:
        scenarios = self.problem.scenarios
        episodes = scenarios.at(points, noise)
        is_hold = np.array([tuple(point) in self.problem.hard_holds for point in points.tolist()], bool)
        if not is_hold.any():
            return episodes
        holds = scenarios.at(points[is_hold], noise[is_hold], step_at=self.problem.ticks // 2)
        return cast(Scenario, with_rows(episodes, is_hold, holds))

    def _most_dispensable(self, excess: np.ndarray) -> int:
        return int(np.argmax(_ranked({"excess": excess[None]}, self._ranks[0])))

    def _mutated(self, points: np.ndarray) -> np.ndarray:
        fresh = self.rng.random(points.shape, np.float32)
        fresh = np.where(self.rng.random(points.shape) < 0.5, fresh.round(), fresh)
        return np.where(self.rng.random(points.shape) < _MUTATION, fresh, points)

    def _drawn_noise(self, count: int) -> np.ndarray:
        return self.rng.standard_normal(self.problem.scenarios.noise_shape(count), np.float32)


def hard_points(problem: Problem) -> np.ndarray:
    return np.array(problem.hard_points, np.float32).reshape(-1, problem.scenarios.dimensions)


def operating_points(problem: Problem, count: int, rng: np.random.Generator) -> np.ndarray:
    """The middle comes first, then those at which a review has failed, then corners, and then points within."""
    steps = problem.scenarios.steps(count, rng)
    return np.vstack([steps[:1], problem.scenarios.as_steps(hard_points(problem)), steps[1:]])[:count]


def rest_points_of(problem: Problem, steps: np.ndarray, rng: np.random.Generator) -> OperatingPoints | None:
    """Give the rest points after these steps. With no set points, give as many from all over the bands, or a batch."""
    if problem.spec.tracked:
        return OperatingPoints.of(problem, steps)
    if problem.passage is not None:
        return OperatingPoints.at(problem, *take_rows(problem.passage.at_moments, np.arange(len(steps))))
    held = with_setpoints(problem)
    points = operating_points(held, len(steps), rng)
    return OperatingPoints.of(held, points) or _with_the_clock_stopped(held, points)


def _with_the_clock_stopped(problem: Problem, points: np.ndarray) -> OperatingPoints | None:
    """A plant with a daily load never rests, but it would if its clock stood still."""
    if problem.spec.batch_ticks:
        return None
    scenarios = problem.scenarios.without_courses(points)
    rest = rest_points(problem, scenarios, problem.ticks)
    tracked = problem.process.cost.tracked
    errors = np.abs(tracked.setpoints(rest.readings) - tracked.values(rest.readings)) / tracked.spans
    usable = np.flatnonzero((errors < _HELD).all(1) & ~rest.is_saturated)
    if not len(usable):
        return None
    return OperatingPoints.at(problem, *take_rows((scenarios, rest, rest.command), np.resize(usable, len(points))))


def episode_figures(process: Process, law: Law, requirements: Requirements, scenario: Scenario, slot: Any) -> Group:
    _, trace = play(process, lambda _: law, scenario, start(process, law, scenario, slot))
    travel = measures.movement(trace.command.T) / process.cost.inputs.spans
    return requirements.episode_figures(trace) | {"travel": travel}


def _ranked(group: Group, earlier: np.ndarray | None) -> Any:
    """Rank each trial by the criterion for which it is nearest to being the worst."""
    if not group:
        return None
    shortfalls = np.concatenate(list(group.values()))
    ranks = np.argsort(np.argsort(-shortfalls, 1, kind="stable"), 1)
    slack = np.maximum(-shortfalls.max(1, keepdims=True), 0)
    best = ((1 + ranks) * (1 + _SLACK_WEIGHT * slack)).min(0)
    return best if earlier is None else np.minimum(best, earlier + _FORGETTING)


def _first_in_rank(ranks: Sequence[float] | None, count: int, wanted: int) -> np.ndarray:
    return np.resize(np.arange(count) if ranks is None else np.argsort(ranks, kind="stable"), wanted)
