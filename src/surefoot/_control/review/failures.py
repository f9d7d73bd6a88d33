"""What a review says of each criterion that is not met: where, what happened there, and what to try."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from surefoot._control.review.cases import Case, Finding
from surefoot._control.review.experiments import ClosedLoop
from surefoot._control.review.fallbacks import base_alone
from surefoot._control.review.holds import watched_in
from surefoot._control.review.responses import Response
from surefoot._control.simulation import Trace
from surefoot._control.tasks.cost import LOST_AT
from surefoot._control.tasks.criteria import Criterion
from surefoot._control.tasks.figures import KINDS, OF_LIMITS
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.task import Task
from surefoot._core.arrays import concatenate, take_rows

_UNMEASURED = "The notes say why it was not measured. If it does not matter here, set its criterion to None."
_UNSTABLE = "The loop does not settle there. Lower the gains, or raise them if the plant is unstable by itself."


@dataclasses.dataclass(frozen=True)
class Failure:
    """A criterion that a controller does not meet, with the run that shows it. Printing it says all that in words.

    A figure of the holds or the margins is shown at its worst operating point, and a mean by its worst episode. Any
    other figure belongs to no one run, and is shown by a step to the middle of the ranges.

    Attributes:
        key: The figure's key, such as `gain_margin/power`.
        value: The figure, or `None` if it could not be measured.
        bound: The least that a margin may be, or the most that any other figure may be.
        reason: A sentence with those three.
        where: The run and its operating point, in words.
        advice: What to try.
        scenario: The run's `starts`, `parameters` and `delay`, and its `setpoints` and `disturbances` by when they
            begin, in the plant's units. Its `courses` have each profile's value at each tick.
        task: One that plays only this run, so `evaluate(controller, failure.task, episodes=1, record=True)` replays it.
        response: The run itself, with a value for each tick: its `signals` by name, and its `commands`.
    """

    key: str
    value: float | None
    bound: float
    reason: str
    where: str
    advice: str
    scenario: dict[str, Any]
    task: Task = dataclasses.field(repr=False)
    response: Response = dataclasses.field(repr=False)
    _case: Case = dataclasses.field(repr=False)

    @property
    def _point(self) -> np.ndarray:
        return self._case.point

    def __str__(self) -> str:
        return "\n  ".join(filter(None, [self.reason, self.where, self.advice]))


def failures_of(task: Task, loop: ClosedLoop, findings: Mapping[str, Finding], middle: Case) -> list[Failure]:
    """Judge the findings by the loop's criteria. `middle` shows a figure that has no case of its own."""
    problem = loop.problem
    missed = [each for each in problem.criteria if not each.is_met(findings[each.key].value)]
    cases = [findings[each.key].case or middle for each in missed]
    failures = []
    for criterion, case, trace in zip(missed, cases, _replayed(loop, cases), strict=True):
        value = findings[criterion.key].value
        failure = Failure(
            key=criterion.key,
            value=value,
            bound=criterion.bound,
            reason=criterion.reason(value),
            where="" if case is middle else _where(problem, criterion.kind, case, trace),
            advice=_advice(criterion, value),
            scenario=case.described(problem),
            task=case.task(task),
            response=Response(trace.signals, trace.command),
            _case=case,
        )
        failures.append(failure)
    return failures


def _where(problem: Problem, kind: str, case: Case, trace: Trace) -> str:
    run = "an episode" if case.step_at is None else "a hold"
    sentence = f"It shows in {run} in which {case.in_words(problem)}."
    if kind in OF_LIMITS and trace.excess.max() > 0:
        return f"{sentence} {_breach(problem, trace)}"
    return sentence


def _breach(problem: Problem, trace: Trace) -> str:
    """Say which limit one run passes furthest."""
    cost = problem.process.cost
    dt = problem.spec.dt
    breaches = {}
    for name, low, high, span in zip(cost.limited, cost.low, cost.high, cost.limit_spans, strict=True):
        values = trace.signals[name]
        excess = np.maximum(low - values, values - high) / span
        tick = excess.argmax()
        limit = low if values[tick] < low else high
        breaches[excess[tick]] = (
            f"{name} reaches {values[tick]:.4g} at time {tick * dt:.6g}, past its limit of {limit:g}."
        )
    if max(breaches, default=0) > 0:
        return breaches[max(breaches)]
    time = trace.excess.argmax() * dt
    if trace.excess.max() >= LOST_AT:
        return f"The plant runs away at time {time:.6g}."
    return f"A limit is passed between the ticks at {time:.6g} and {time + dt:.6g}, where no reading shows it."


def _advice(criterion: Criterion, value: float | None) -> str:
    if value is None:
        return _UNMEASURED
    if criterion.is_least and value == 0:
        return _UNSTABLE
    return KINDS[criterion.kind].advice


def _replayed(loop: ClosedLoop, cases: Sequence[Case]) -> list[Trace]:
    """Play each case once, and those of one length side by side."""
    keys: list[object] = [(case.point.tobytes(), case.step_at, case.noise is None, case.lost_at) for case in cases]
    groups: dict[tuple[bool, int], dict[object, Case]] = {}
    for key, case in zip(keys, cases, strict=True):
        groups.setdefault((case.is_of_base, case.durations), {})[key] = case
    traces = {}
    for (is_of_base, durations), group in groups.items():
        player = (base_alone(loop) if is_of_base else None) or loop
        scenarios = concatenate([case.scenario(loop) for case in group.values()], 0)
        played = player.play(scenarios, durations, looks_within=watched_in(durations)).trace
        for row, key in enumerate(group):
            traces[is_of_base, durations, key] = take_rows(played, row)
    return [traces[case.is_of_base, case.durations, key] for key, case in zip(keys, cases, strict=True)]
