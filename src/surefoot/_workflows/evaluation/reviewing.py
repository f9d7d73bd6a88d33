"""The review of any controller on a task, as one cell of an assessment."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from surefoot._control.controllers.controller import Controller, bound_spec
from surefoot._control.controllers.guard import Guard
from surefoot._control.controllers.spec import ControllerSpec
from surefoot._control.review.experiments import ClosedLoop
from surefoot._control.review.review import MOST_REVIEWED_TICKS, Review, review
from surefoot._control.tasks.criteria import with_bounds
from surefoot._control.tasks.figures import figure_keys, kind_of, why_meaningless
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.task import Task, is_compiled, keywords_of, problem_of
from surefoot._core.limits import Limit
from surefoot._design.deployment import AnyController, controller_digest, law_on_task
from surefoot._design.playing import TASK_INFO, evaluation_of_simulation
from surefoot._learning.evaluation.evaluation import Evaluation
from surefoot._learning.models.policy import Policy
from surefoot._settings.kinds import Keywords
from surefoot.errors import SettingError

_GUARD_SETTINGS = {"safe": "safe command", "most_moves": "rate limits", "hold_ticks": "hold_ticks", "levels": "levels"}
# Two safe commands are the same within this share of an input's range.
_SAME_COMMAND = 1e-4


@dataclasses.dataclass(frozen=True)
class Reviewing:
    """Calling it makes the review. It can be sent to another process."""

    task: Task
    controller: AnyController
    episodes: int
    seed: int
    criteria: object
    limits: Mapping[str, Limit]

    def __post_init__(self) -> None:
        if self.task.max_episode_steps > MOST_REVIEWED_TICKS:
            raise SettingError(
                f"A review takes a duration of at most {MOST_REVIEWED_TICKS:,} ticks, and this task has "
                f"{self.task.max_episode_steps:,}. Shorten the duration, or choose a longer dt."
            )
        for key in self.limits:
            if key not in TASK_INFO:
                raise SettingError(f"cost_limits names {key!r}, but a task's info has only broken and excess.")

    @property
    def is_compiled(self) -> bool:
        """Say whether the loop is known never to call out to Python."""
        if not is_compiled(self.task):
            return False
        if isinstance(self.controller, Policy):
            wrapper = self.controller._model.wrapper
            return wrapper is None or wrapper.is_compiled
        return isinstance(self.controller, Controller)

    def __call__(self) -> tuple[Evaluation, Review]:
        problem = problem_of(self.task)
        criteria = with_bounds(problem.criteria, problem.spec, problem.scenarios, self.criteria)
        problem = dataclasses.replace(problem, criteria=criteria)
        reviewed = self.controller.bind(self.task) if isinstance(self.controller, Controller) else self.controller
        digest = controller_digest(reviewed)
        loop = ClosedLoop(problem, law_on_task(reviewed, problem.spec), self.seed)
        notes = self._notes_on_guard(problem.spec) + self._notes_on_criteria(problem)
        found, played = review(self.task, loop, self.episodes, digest, notes)
        return evaluation_of_simulation(problem, played, list(self.limits), self.limits, record=False), found

    def _notes_on_criteria(self, problem: Problem) -> list[str]:
        """Say where a bound that the user gave holds for no signal."""
        given = Keywords().read("criteria", keywords_of(self.task)["criteria"] or {})
        given |= Keywords().read("criteria", self.criteria or {})
        notes = []
        for name, bound in given.items():
            keys = [key for key in figure_keys(problem.spec) if kind_of(key) == name]
            obstacles = [why_meaningless(key, problem.spec, problem.scenarios) for key in keys]
            if bound is not None and obstacles and all(obstacles):
                notes.append(f"The criterion on {name} was not judged, since {obstacles[0]}.")
        return notes

    def _notes_on_guard(self, spec: ControllerSpec) -> list[str]:
        """Say where the controller as it was given has the guard of another task."""
        controller = self.controller
        if isinstance(controller, Policy):
            own = controller._model.description
            advice = "It was reviewed with its own. Train it on this task to give it this one's."
        elif isinstance(controller, Controller):
            own = bound_spec(controller)
            advice = "It was reviewed with this task's, so export controller.bind(task)."
        else:
            return []
        if own is None:
            return []
        differing = [words for key, words in _GUARD_SETTINGS.items() if _differ(own.guard, spec.guard, key)]
        return (
            [f"Its guard differs from this task's in the {' and the '.join(differing)}. {advice}"] if differing else []
        )


def _differ(own: Guard, other: Guard, key: str) -> bool:
    """A default safe command is found by a search, whose last digits do not count."""
    if key == "safe":
        return bool((np.abs(own.safe - other.safe) > _SAME_COMMAND * (other.high - other.low)).any())
    return own.record().get(key) != other.record().get(key)
