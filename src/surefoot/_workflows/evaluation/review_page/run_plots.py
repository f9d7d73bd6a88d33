"""Single runs are drawn in the plant's own units: those that show failures, the worst case, and the middle step."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from surefoot._control.controllers.spec import ControllerSpec
from surefoot._control.review.failures import Failure
from surefoot._control.review.responses import Response, draw_on, shown_signals
from surefoot._control.review.review import Review
from surefoot._control.tasks.faults import NEVER
from surefoot._control.tasks.figures import OF_LIMITS, kind_of, signal_of
from surefoot._control.tasks.problem import Problem
from surefoot._core.arrays import take_rows
from surefoot._display.html import listed
from surefoot._display.panel import Panel, panels_html
from surefoot._display.text import as_text
from surefoot._workflows.evaluation.review_page.spread_plots import has_steps

# A hold is drawn from this many durations before its step or its lost sensors, until at least this many after.
_BEFORE = 0.2
_AFTER = 2
_OF_TIMES = ("settling_time", "recovery_time")
_OF_NO_RUN = "It belongs to no one run. This is a step to the middle of the ranges."


def failure_cards(review: Review) -> str:
    """Failures that show in the same run share a card."""
    groups: dict[object, list[Failure]] = {}
    for failure in review.failures:
        run = (failure.where, failure._point.tobytes(), failure._case.is_of_base)
        groups.setdefault(run, []).append(failure)
    return "\n".join(_card(review._problem, failures) for failures in groups.values())


def worst_case_plots(review: Review) -> str:
    worst = review.worst_case
    found = "went furthest past a limit, or lost the plant" if worst.excess > 0 else "cost the most. It broke no limit"
    response = Response(worst._trace.signals, worst._trace.command)
    return (
        f"<h3>The worst case</h3><p>Of all the runs that a search tried, this one {found}. Its cost is "
        f"{worst.cost:.4g}. In it, {escape(worst._case.in_words(review._problem))}.</p>"
        + _plots(review._problem.spec, {"Response": response})
    )


def side_by_side(reviews: Mapping[str, Review]) -> str:
    """Draw each controller's response at the middle of every range: to a step, or to a load if no set point steps."""
    responses = {}
    for label, review in reviews.items():
        holds = review._holds if review._loads is None or has_steps(review) else review._loads
        trace = take_rows(holds.responses if review._problem.spec.tracked else review._episodes, 0)
        responses[label] = Response(trace.signals, trace.command)
    # A plant that starts at its one set point gives no controller anything to do.
    if not any(np.diff(response.commands, axis=0).any() for response in responses.values()):
        return ""
    return _plots(next(iter(reviews.values()))._problem.spec, responses)


def _card(problem: Problem, failures: Sequence[Failure]) -> str:
    parts = [
        *(f"<h3>✗ {escape(failure.reason)}</h3>" for failure in failures),
        f"<p><b>Where.</b> {escape(failures[0].where or _OF_NO_RUN)}</p>",
        _advice(failures),
        _failing_run(problem, failures),
    ]
    return f'<section class="failure">{"".join(parts)}</section>'


def _advice(failures: Sequence[Failure]) -> str:
    sentences = list(dict.fromkeys(failure.advice for failure in failures))
    if len(sentences) == 1:
        return f"<p><b>What to try.</b> {escape(sentences[0])}</p>"
    return f"<p><b>What to try.</b></p>{listed(sentences)}"


def _failing_run(problem: Problem, failures: Sequence[Failure]) -> str:
    """Draw a close-up of the run, and the whole of it too if a failure may lie outside that."""
    longest = max(failures, key=lambda failure: len(failure.response.commands))
    responses = {"The base alone" if longest._case.is_of_base else "Response": longest.response}
    is_about_limits = any(kind_of(failure.key) in OF_LIMITS for failure in failures)
    # A distant limit would flatten the response.
    spec = problem.spec if is_about_limits else dataclasses.replace(problem.spec, limits=())
    names = shown_signals(spec, longest.response.signals)
    times = [each.value for each in failures if kind_of(each.key) in _OF_TIMES and each.value not in (None, math.inf)]
    ticks = _close_up(problem, longest, max(times, default=0))
    panels, lines = _panels(spec, names, responses, ticks)
    goes_on = ticks.stop < len(longest.response.commands) and len(times) < len(failures)
    if goes_on or (is_about_limits and ticks.start > 0):
        blamed = [signal_of(failure.key) for failure in failures]
        wanted = dict.fromkeys(blamed) if set(blamed) <= set(spec.tracked) else names
        whole = {name: Panel(f"{as_text(name)}, over the whole run", "Time") for name in wanted}
        draw_on({name: panel.axes for name, panel in whole.items()}, [], spec, responses)
        panels += whole.values()
    return panels_html(panels, lines)


def _close_up(problem: Problem, failure: Failure, settling_time: float) -> slice:
    """Give the ticks around the event of a hold, which would be too narrow to see among all of its ticks."""
    case = failure._case
    length = len(failure.response.commands)
    before = round(_BEFORE * problem.ticks)
    if case.step_at is None:
        return slice(0, length)
    if case.lost_at < NEVER:
        return slice(max(case.lost_at - before, 0), length)
    # A plant that has run away stands still from then on, and so does a loop in which nothing steps.
    outputs = [failure.response.signals[each.name] for each in problem.spec.outputs]
    last_move = np.flatnonzero(np.diff(outputs).any(0)).max(initial=0)
    if last_move < case.step_at:
        return slice(0, max(last_move + before, problem.ticks))
    after = max(_AFTER * problem.ticks, round(settling_time / problem.spec.dt) + problem.ticks)
    return slice(max(case.step_at - before, 0), case.step_at + after)


def _plots(spec: ControllerSpec, responses: Mapping[str, Response]) -> str:
    names = shown_signals(spec, next(iter(responses.values())).signals)
    return panels_html(*_panels(spec, names, responses, slice(None)))


def _panels(
    spec: ControllerSpec, names: Sequence[str], responses: Mapping[str, Response], ticks: slice
) -> tuple[list[Panel], dict[str, Any]]:
    """Give a panel for each of these signals and for each input, and the lines for their legend."""
    of_signals = {name: Panel(as_text(name), "Time") for name in names}
    of_inputs = [Panel(as_text(name), "Time") for name in spec.input_names]
    axes = {name: panel.axes for name, panel in of_signals.items()}
    lines = draw_on(axes, [panel.axes for panel in of_inputs], spec, responses, ticks)
    return [*of_signals.values(), *of_inputs], lines
