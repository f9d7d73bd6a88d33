"""What `design` gives."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from surefoot._control.controllers.pid import PID
from surefoot._control.review.review import Review, figure_text
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.stake import Stake
from surefoot._display.text import aligned, as_text
from surefoot._workflows.evaluation.assessment import Assessment

# A simpler controller is preferred while it costs at most this share more than the best.
_NEARLY_AS_GOOD = 0.05
# With no set point, most of a bill must be paid under any controller, and all that the best saves may be 5% of it.
_NEARLY_AS_CHEAP = 0.005


class Allowance(NamedTuple):
    """How much more than the best a simpler controller may cost."""

    share: float = _NEARLY_AS_GOOD
    stake: Stake = Stake.none()

    @classmethod
    def of(cls, problem: Problem) -> Self:
        return cls(_NEARLY_AS_GOOD if problem.spec.tracked else _NEARLY_AS_CHEAP, problem.process.cost.stake)

    def beside(self, cost: float) -> float:
        """A cost may have either sign, and a large fixed charge in it allows no more."""
        return self.share * min(abs(cost), float(self.stake.size_of(cost)))


@dataclasses.dataclass(frozen=True)
class Design:
    """The controller of each structure, with its review. Printing it gives the table and the verdict.

    Attributes:
        controllers: Each structure's controller by its name, bound to the task.
        reviews: The review of each.
        costs: The mean cost of each, on the same fresh episodes.
        parameters: How many numbers of each were tuned.
        operations: The arithmetic in a tick of each with its guard, as its export states.
        budget: The most operations that a tick may take, if there is a most.
        skipped: Why a structure that was asked for has no controller.
        assessment: All the reviews side by side, as `assess` gives them.
    """

    controllers: dict[str, Any]
    reviews: dict[str, Review]
    costs: dict[str, float]
    parameters: dict[str, int]
    operations: dict[str, int]
    budget: int | None
    skipped: dict[str, str]
    assessment: Assessment = dataclasses.field(repr=False)
    _allowance: Allowance = dataclasses.field(repr=False, default_factory=Allowance)

    @property
    def structure(self) -> str | None:
        """The name of the simplest that passes and costs at most 5% more than the best that passes, if any passes.

        On a task with no set point, it may cost only 0.5% more.
        """
        passing = [name for name, review in self.reviews.items() if review.passed and self._fits(name)]
        if not passing:
            return None
        best = min(self.costs[name] for name in passing)
        good = [name for name in passing if self.costs[name] <= best + self._allowance.beside(best)]
        return min(good, key=lambda name: (self.operations[name], self.parameters[name]))

    @property
    def passed(self) -> bool:
        """Whether any controller within the budget passed its review."""
        return self.structure is not None

    @property
    def controller(self) -> Any:
        """The controller of the chosen `structure`. It is `None` if nothing passed."""
        return None if self.structure is None else self.controllers[self.structure]

    @property
    def review(self) -> Review:
        """The review of that controller. If nothing passed, it is that of the one that came nearest."""
        return self.reviews[self.structure or self._nearest]

    def __str__(self) -> str:
        rows = [["Structure", "Cost", "Verdict", "Parameters", "Operations a tick"]]
        for name in self.controllers:
            numbers = [f"{self.parameters[name]:,}", f"{self.operations[name]:,}"]
            rows.append([as_text(name), figure_text(self.costs[name]), self._verdict(name), *numbers])
        skipped = [f"There is no {name}. {as_text(reason)}" for name, reason in self.skipped.items()]
        return "\n".join([aligned(rows), "", *skipped, *self._conclusion()])

    @property
    def _nearest(self) -> str:
        def distance(name: str) -> tuple[bool, float, float]:
            return not self._fits(name), missed_by(self.reviews[name]), self.costs[name]

        return min(self.reviews, key=distance)

    def _fits(self, name: str) -> bool:
        return self.budget is None or self.operations[name] <= self.budget

    def _verdict(self, name: str) -> str:
        if not self._fits(name):
            return "over budget"
        return "passed" if self.reviews[name].passed else "FAILED"

    def _conclusion(self) -> list[str]:
        name = as_text(self.structure or self._nearest)
        if self.passed:
            share = f"{100 * self._allowance.share:g}%"
            chosen = f"The design is {name}: the simplest that passes, and costs at most {share} more than the best."
            lines = [chosen, *(f"  {as_text(caution)}" for caution in self.review.cautions)]
            if isinstance(self.controller, PID):
                lines += ["", *map(as_text, str(self.controller.standard_form()).splitlines())]
            return lines
        if not self._fits(self._nearest):
            least = min(self.operations.values())
            return [f"Nothing keeps to {self.budget:,} operations a tick. The simplest controller takes {least:,}."]
        return [f"Nothing passed. The nearest is {name}:", *self.review._lines, *self._best_reached(self.reviews)]

    def _best_reached(self, reviews: Mapping[str, Review]) -> list[str]:
        """Say where another structure did better on a criterion that the nearest misses."""
        lines = []
        for failure in self.review.failures:
            criterion = next(each for each in self.review._problem.criteria if each.key == failure.key)
            values = {name: review.figures.get(failure.key) for name, review in reviews.items()}
            known = {name: value for name, value in values.items() if value is not None}
            best = (max if criterion.is_least else min)(known, key=known.__getitem__, default=None)
            if best is not None and known[best] != failure.value:
                lines.append(f"The best {as_text(failure.key)} was {figure_text(known[best])}, of {as_text(best)}.")
        return lines


def missed_by(review: Review) -> float:
    """Add up the failures. Each counts from 0 to 1, by its distance from its bound."""
    total = 0.0
    for failure in review.failures:
        if failure.value is None or not math.isfinite(failure.value):
            total += 1
        else:
            miss = abs(failure.value - failure.bound)
            total += miss / (miss + (abs(failure.bound) or 1))
    return total
