"""Tuning each structure from the one before, and tuning it again on what a failed review has found."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from surefoot._control.controllers.controller import Controller
from surefoot._control.controllers.deployment import Deployment
from surefoot._control.review.experiments import ClosedLoop
from surefoot._control.review.review import REVIEW_EPISODES, Review
from surefoot._control.tasks.task import Task, problem_of, with_problem
from surefoot._control.tuning.anticipating import anticipating_pid, can_anticipate
from surefoot._control.tuning.descent import Descent
from surefoot._control.tuning.legs import Tuner
from surefoot._control.tuning.lessons import can_mend, with_lessons
from surefoot._control.tuning.pid_search import PidSearch, ScheduleSearch, with_a_pid_s_passage
from surefoot._control.tuning.state_space_search import from_lqg
from surefoot._control.tuning.trials import Pool
from surefoot._control.tuning.tunables import scheduled, tunable_of
from surefoot._design.deployment import deployment_of_any, law_on_task
from surefoot._design.playing import evaluation_of_simulation
from surefoot._learning.evaluation.evaluation import Evaluation
from surefoot._tools.design.network import NetworkTraining
from surefoot._tools.design.result import missed_by
from surefoot._tools.export.tick import operations_of
from surefoot._workflows.evaluation.reviewing import Reviewing
from surefoot.errors import SettingError

# A controller is reviewed at most this many times, each on new draws.
_MOST_REVIEWS = 3
# Each use of random numbers has a stream of its own, so one structure decides nothing of another.
_PID_STREAM = 1
_DESCENT_STREAM = 2
_REVIEW_STREAM = 3
_COMPARISON_STREAM = 4
_PASSAGE_STREAM = 5


@dataclasses.dataclass(frozen=True)
class Rung:
    controller: Any
    review: Review
    evaluation: Evaluation
    """It is on the episodes that all rungs share."""
    parameters: int

    @property
    def cost(self) -> float:
        return -self.evaluation.mean

    @functools.cached_property
    def operations(self) -> int:
        return _operations(self.controller)

    @property
    def as_a_base(self) -> "Base":
        return Base(self.controller, missed_by(self.review), self.cost, self.operations)


class Base(NamedTuple):
    """A controller that a network might correct. It has `missed` by 0 if it meets its criteria."""

    controller: Controller
    missed: float
    cost: float
    operations: int


class Tuned(NamedTuple):
    """A controller that has not been reviewed yet."""

    controller: Any
    tuner: Tuner | NetworkTraining
    parameters: int
    loses_the_plant: bool = False


@dataclasses.dataclass
class Ladder:
    """It makes and reviews the controller of each structure.

    Attributes:
        task: The one on which every controller is reviewed.
        model: The one on which they are tuned. It is another only where the plant is a simulator.
        seed: Decides every draw.
        say: It is told of each step.
    """

    task: Task
    model: Task
    seed: int
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        problem = with_a_pid_s_passage(problem_of(self.model), None, self._rng(_PASSAGE_STREAM))
        self.model = with_problem(self.model, problem)

    def pid(self, has_derivative: bool) -> Tuned:
        self.say(f"Tuning {'pid' if has_derivative else 'pi'}.")
        rng = self._rng(_PID_STREAM)
        search = PidSearch.best_of_pairings(Pool(problem_of(self.model), rng), None, rng, has_derivative)
        tuned = _searched(search)
        if can_anticipate(search.pool.problem) and not tuned.loses_the_plant:
            return _descended(anticipating_pid(search.pool, tuned.controller))
        return tuned

    def scheduled_pid(self, pid: Tuned) -> Tuned:
        if pid.loses_the_plant:
            raise SettingError("It would start from the PID, which loses the plant.")
        problem = problem_of(self.model)
        if problem.spec.tracked:
            return self.own("scheduled-pid", scheduled(pid.controller, problem))
        search = ScheduleSearch(cast(PidSearch, pid.tuner))
        self.say("Tuning scheduled-pid.")
        return _searched(search)._replace(parameters=pid.parameters + search.added_parameters)

    def state_space(self) -> Tuned:
        if not problem_of(self.model).spec.tracked:
            raise SettingError("It is a regulator to set points, and the task has none.")
        self.say("Tuning state-space.")
        return _descended(from_lqg(self._pool()))

    def own(self, name: str, controller: Controller) -> Tuned:
        self.say(f"Tuning {name}.")
        pool = self._pool()
        return _descended(Descent(pool, tunable_of(controller, pool.problem)))

    def network(self, base: Controller, hidden: tuple[int, ...], progress: bool) -> Tuned:
        self.say("Training network.")
        training = NetworkTraining(self.model, base, hidden, self.seed, progress)
        policy = training.first()
        return Tuned(policy, training, training.weights + tunable_of(base, problem_of(self.model)).parameters)

    def reviewed(self, name: str, tuned: Tuned, most_cost: float = math.inf) -> Rung:
        """A tuner that nearly meets its own trials is sent what the review found. The nearest attempt is kept.

        A controller that costs more than `most_cost` would not be chosen, so it is not tuned again.
        """
        problem = problem_of(self.model)
        controller = tuned.controller
        attempts: list[Rung] = []
        for seed in self._rng(_REVIEW_STREAM).integers(2**31, size=_MOST_REVIEWS).tolist():
            if attempts:
                self.say(f"Tuning {name} again, since {attempts[-1].review.reasons[0]}")
                problem = with_lessons(problem, attempts[-1].review)
                controller = tuned.tuner.again(problem)
            if isinstance(controller, Controller):
                controller = controller.bind(self.task)
            self.say(f"Reviewing {name}.")
            _, review = Reviewing(self.task, controller, REVIEW_EPISODES, seed, None, {})()
            attempts.append(Rung(controller, review, self._compared(controller), tuned.parameters))
            if not (tuned.tuner.is_near and can_mend(review) and attempts[-1].cost < most_cost):
                break
        rung = min(attempts, key=lambda attempt: missed_by(attempt.review))
        self.say(f"{name} costs {rung.cost:.4g}, and {'passed' if rung.review.passed else 'failed'}.")
        return rung

    def unreviewed(self, tuned: Tuned) -> Base:
        """Judge a controller by its own tuner's trials, where it is only to be a network's base."""
        controller = tuned.controller.bind(self.task)
        missed = len(cast(Tuner, tuned.tuner).missed)
        return Base(controller, missed, -self._compared(controller).mean, _operations(controller))

    def _compared(self, controller: Any) -> Evaluation:
        problem = problem_of(self.task)
        seed = int(self._rng(_COMPARISON_STREAM).integers(2**31))
        loop = ClosedLoop(problem, law_on_task(controller, problem.spec), seed)
        _, scenarios = loop.episodes(REVIEW_EPISODES)
        return evaluation_of_simulation(problem, loop.play(scenarios), [], {}, False)

    def _pool(self) -> Pool:
        return Pool(problem_of(self.model), self._rng(_DESCENT_STREAM))

    def _rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream])


def _operations(controller: Any) -> int:
    return operations_of(cast(Deployment, deployment_of_any(controller))).total


def _searched(search: PidSearch) -> Tuned:
    pid = search.refined()
    return Tuned(pid, search, tunable_of(pid, search.pool.problem).parameters, search.loses_the_plant())


def _descended(descent: Descent) -> Tuned:
    return Tuned(descent.refined(), descent, descent.tunable.parameters)
