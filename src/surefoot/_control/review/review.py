"""The evidence on one controller for one task, and the verdict on it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from surefoot._control.review.cases import Finding
from surefoot._control.review.experiments import ClosedLoop
from surefoot._control.review.failures import Failure, failures_of
from surefoot._control.review.fallbacks import lost_sensor, unstable_base
from surefoot._control.review.fault_costs import fault_costs
from surefoot._control.review.findings import nearest_to_a_limit, of_episodes, of_survey
from surefoot._control.review.holds import Holds
from surefoot._control.review.identified import model_figures, model_notes
from surefoot._control.review.margins import Margins
from surefoot._control.review.notes import cautions, notes_on
from surefoot._control.review.survey import Survey, survey
from surefoot._control.review.windup import windup
from surefoot._control.review.worst_case import WorstCase, worst_case
from surefoot._control.simulation import Simulation, Trace
from surefoot._control.tasks.figures import OF_MARGINS, figure_keys, why_meaningless
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.task import Task
from surefoot._core.arrays import take_rows
from surefoot._display.text import aligned, as_text

# With none broken, this many episodes show a rate under 1% with 95% confidence.
REVIEW_EPISODES = 299
# A review keeps the holds of 100 points at once, which takes several gigabytes with episodes of this many ticks.
MOST_REVIEWED_TICKS = 100_000
# A review keeps this many of its episodes, to draw them.
_KEPT_EPISODES = 16
# A controller that has no guard or no base lacks these figures, and is not judged by them.
_OF_FALLBACKS = ("lost_sensor_excess", "base_unstable_points")


@dataclasses.dataclass(frozen=True)
class Review:
    """The evidence on one controller for one task. Printing it gives the figures and the verdict.

    Attributes:
        figures: The figures by their keys, in the plant's units. One that could not be measured is `None`, and so is
            one of a step or a load that the task does not have.
        failures: A `Failure` for each criterion that is not met.
        cautions: A sentence for each danger that no criterion covers. They belong beside the verdict.
        notes: The cautions, and then a sentence for each thing that was left out of the figures.
        worst_case: The worst run that was found, which can be replayed.
        digest: The digest of the controller behind its guard. An export of just that gives the same one.
    """

    figures: dict[str, Any]
    failures: list[Failure]
    cautions: list[str]
    notes: list[str]
    worst_case: WorstCase
    digest: str
    _problem: Problem = dataclasses.field(repr=False)
    _holds: Holds = dataclasses.field(repr=False)
    _margins: Margins = dataclasses.field(repr=False)
    _loads: Holds | None = dataclasses.field(repr=False)
    _episodes: Trace = dataclasses.field(repr=False)

    @property
    def passed(self) -> bool:
        """Whether every criterion was measured and met."""
        return not self.failures

    @property
    def reasons(self) -> list[str]:
        """A sentence for each criterion that is not met."""
        return [failure.reason for failure in self.failures]

    @property
    def _shown_figures(self) -> dict[str, Any]:
        """These leave out the figures that have no meaning for the task."""
        problem = self._problem
        return {key: x for key, x in self.figures.items() if not why_meaningless(key, problem.spec, problem.scenarios)}

    @property
    def _lines(self) -> list[str]:
        """These follow the verdict. Failures in a row that share a run or a piece of advice say it once, at the end."""
        lines = []
        for failure, following in zip(self.failures, [*self.failures[1:], None], strict=False):
            lines.append(f"  {as_text(failure.reason)}")
            if following is None or (following.where, following.advice) != (failure.where, failure.advice):
                lines += [f"    {as_text(line)}" for line in (failure.where, failure.advice) if line]
        return lines + [f"  {as_text(note)}" for note in self.notes]

    def __str__(self) -> str:
        criteria = {criterion.key: str(criterion) for criterion in self._problem.criteria}
        rows = [[as_text(key), figure_text(x), criteria.get(key, "")] for key, x in self._shown_figures.items()]
        table = aligned([["Figure", "Value", "Criterion"], *rows])
        return "\n".join([table, "", "It passed." if self.passed else "It FAILED.", *self._lines])


def figure_text(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def review(
    task: Task, loop: ClosedLoop, episodes: int, digest: str, notes: Sequence[str] = ()
) -> tuple[Review, Simulation]:
    """Measure every figure, and judge them by the problem's criteria. Also give the noisy episodes."""
    problem = loop.problem
    points, scenarios = loop.episodes(episodes)
    simulation = loop.play(scenarios, looks_within=[0])
    played = simulation.trace
    found = survey(loop)
    worst, excess = worst_case(task, loop, points, played, nearest_to_a_limit(problem, found))
    findings = of_episodes(problem, points, scenarios.noise, played) | of_survey(problem, found)
    findings["worst_case_excess"] = excess
    for key, finding in zip(_OF_FALLBACKS, (lost_sensor(loop, found.steps), unstable_base(loop, found)), strict=True):
        if finding is not None:
            findings[key] = finding
    others = {f"fault_cost/{fault}": cost for fault, cost in fault_costs(loop).items()}
    if problem.spec.tracked:
        # The time that an integrator takes to come to the next level is no windup.
        windups = windup(loop.ideal())
        others |= {f"windup/{name}": float(x) for name, x in zip(problem.spec.input_names, windups, strict=True)}
    others |= model_figures(problem, scenarios, played)
    findings |= {key: Finding(value) for key, value in others.items()}
    loop = _with_criteria_that_apply(loop, findings, found)
    findings = {criterion.key: Finding(None) for criterion in loop.problem.criteria} | findings
    figures = {key: findings[key].value for key in figure_keys(problem.spec) if key in findings}
    dangers = cautions(loop.problem, findings)
    result = Review(
        figures=figures,
        failures=failures_of(task, loop, findings, middle=found.steps.case(0, problem.ticks, most_durations=1)),
        cautions=dangers,
        notes=[*dangers, *model_notes(problem, figures), *notes_on(loop, found, findings), *notes],
        worst_case=worst,
        digest=digest,
        _problem=loop.problem,
        _holds=found.steps,
        _margins=found.margins,
        _loads=found.loads,
        _episodes=take_rows(played, np.arange(min(episodes, _KEPT_EPISODES))),
    )
    return result, simulation


def _with_criteria_that_apply(loop: ClosedLoop, findings: Mapping[str, Finding], found: Survey) -> ClosedLoop:
    """With no set point, the cheapest command may be at a bound wherever the plant is. That loop has no margins."""
    criteria = [each for each in loop.problem.criteria if each.key in findings or each.key not in _OF_FALLBACKS]
    steps = found.steps
    if not loop.problem.spec.tracked and (steps.is_saturated | steps.is_unreachable | steps.is_batch).all():
        criteria = [each for each in criteria if each.kind not in OF_MARGINS or findings[each.key].value is not None]
    return dataclasses.replace(loop, problem=dataclasses.replace(loop.problem, criteria=tuple(criteria)))
