"""The responses to steps of the set points and of the loads are drawn across the ranges."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from surefoot._control.review.holds import Holds
from surefoot._control.review.responses import LIMIT_STYLE, SETPOINT_STYLE, draw_limits, shown_signals
from surefoot._control.review.review import Review, figure_text
from surefoot._control.tasks.figures import OF_LOADS, OF_STEPS
from surefoot._display.panel import Panel, panels_html
from surefoot._display.text import as_text
from surefoot._workflows.evaluation.review_page.figures import criterion_on
from surefoot._workflows.evaluation.review_page.spread import Spread, worst_row

_TITLES = {
    "overshoot": "most overshoot",
    "settling_time": "slowest to settle",
    "peak_error": "largest error",
    "recovery_time": "slowest to recover",
}
_CRITERION_STYLE: dict[str, Any] = LIMIT_STYLE | {"color": "#333333"}
# A response that runs away is cut off at these shares of its step, so that the others can be seen.
_SHOWN_SHARES = (-1.0, 3.0)
# An error is cut off at this many times its span, or its usual peak if that is larger.
_SHOWN_PEAKS = 5.0
# An error's axis covers at least this share of its span.
_LEAST_SPAN = 0.01


def has_steps(review: Review) -> bool:
    return any(each.span for each in review._problem.scenarios.setpoints.values())


def step_plots(review: Review) -> str:
    if review._problem.scenarios.followed:
        text = "From time 0, the set points take their own way to a level and stay there, without noise."
        return "<h3>Responses along the profiles</h3>" + _plots(review, review._holds, OF_STEPS, text)
    if has_steps(review):
        text = "The set points step across their ranges at time 0, without noise."
        return "<h3>Step responses</h3>" + _plots(review, review._holds, OF_STEPS, text)
    if not review._problem.spec.tracked:
        return "<h3>Episodes</h3>" + _episode_plots(review)
    text = "The set points are fixed, and there is no noise."
    return "<h3>Responses from the start</h3>" + _plots(review, review._holds, (), text)


def load_plots(review: Review) -> str:
    if review._loads is None or not review._problem.spec.tracked:
        return ""
    text = "The disturbances step across their ranges at time 0, without noise."
    return "<h3>Load responses</h3>" + _plots(review, review._loads, OF_LOADS, text)


def _episode_plots(review: Review) -> str:
    """Each output gets a panel, and so does each other signal with a limit, and each input."""
    spec = review._problem.spec
    trace = review._episodes
    spread = Spread(review._problem, review._holds, np.arange(len(trace.cost)), worst=[])
    costs = trace.cost.sum(1)
    spread.pick({"The cheapest of these episodes": costs.argmin(), "The dearest": costs.argmax()})
    time = spec.dt * np.arange(trace.command.shape[1])
    of_signals = {name: Panel(as_text(name), "Time") for name in shown_signals(spec, trace.signals)}
    for name, panel in of_signals.items():
        spread.draw(panel.axes, time, trace.signals[name])
    of_inputs = [Panel(as_text(each.name), "Time", _LEAST_SPAN * each.span) for each in spec.inputs]
    for place, panel in enumerate(of_inputs):
        spread.draw(panel.axes, time, trace.command[..., place])
    marks = draw_limits(spec, {name: panel.axes for name, panel in of_signals.items()})
    lines = {label.replace("operating points", "episodes"): line for label, line in spread.lines.items()}
    text = f"<p>These are {len(costs)} of the episodes that the means are taken over.</p>"
    return text + panels_html([*of_signals.values(), *of_inputs], lines | marks)


def _plots(review: Review, holds: Holds, kinds: Sequence[str], text: str) -> str:
    """Each tracked output gets a panel, and so does each signal with a limit, and each input."""
    spec = review._problem.spec
    rows = np.flatnonzero(~holds.is_unreachable & ~holds.is_batch)
    if not len(rows):
        return "<p>There are none to draw, since the plant comes to rest at none of its set points.</p>"
    spread = Spread(review._problem, holds, rows, _worst_points(review, holds, rows, kinds))
    trace = holds.responses
    time = spec.dt * np.arange(trace.command.shape[1])
    marks: dict[str, Any] = {}
    panels = []
    for name in spec.tracked:
        panel, lines = _error_panel(review, holds, name, spread, time)
        panels.append(panel)
        marks |= lines
    for name, *_ in spec.limits:
        panels.append(Panel(as_text(name), "Time"))
        spread.draw(panels[-1].axes, time, trace.signals[name])
        marks |= draw_limits(spec, {name: panels[-1].axes})
    for place, signal in enumerate(spec.inputs):
        panels.append(Panel(as_text(signal.name), "Time", _LEAST_SPAN * signal.span))
        spread.draw(panels[-1].axes, time, trace.command[..., place])
    return f"<p>{text}</p>{panels_html(panels, spread.lines | marks)}"


def _worst_points(review: Review, holds: Holds, rows: np.ndarray, kinds: Sequence[str]) -> list[tuple[str, int]]:
    tracked = review._problem.spec.tracked
    worst = []
    for kind in kinds:
        for name, values in zip(tracked, getattr(holds, kind).T, strict=True):
            row = worst_row(values, rows)
            if row is not None and values[row] > 0:
                whose = f" in {as_text(name)}" if len(tracked) > 1 else ""
                worst.append((f"{_TITLES[kind]}{whose} ({figure_text(values[row])})", row))
    return worst


def _error_panel(
    review: Review, holds: Holds, name: str, spread: Spread, time: np.ndarray
) -> tuple[Panel, dict[str, Any]]:
    """Steps of all sizes and both directions are drawn as shares of themselves. Give the lines for a legend too."""
    steps = holds.scenarios.setpoints[name].change[:, None] * (name not in review._problem.scenarios.followed)
    errors = holds.responses.error(name)
    span = review._problem.spec.output(name).span
    if steps.any():
        panel = Panel(f"{as_text(name)}, as a share of its step", "Time")
        shares = 1 - errors / np.where(steps == 0, np.nan, steps)
        spread.draw(panel.axes, time, shares.clip(*_SHOWN_SHARES))
        lines = {"Set point": panel.axes.axhline(1, **SETPOINT_STYLE)}
        return panel, lines | _draw_criteria(review, name, panel, *OF_STEPS, level=1)
    panel = Panel(f"{as_text(name)}, less its set point", "Time", _LEAST_SPAN * span)
    largest = _SHOWN_PEAKS * max(span, np.median(np.abs(errors).max(1)))
    spread.draw(panel.axes, time, (-errors).clip(-largest, largest))
    lines = {"Set point": panel.axes.axhline(0, **SETPOINT_STYLE)}
    if holds is review._loads:
        lines |= _draw_criteria(review, name, panel, *OF_LOADS, level=0)
    return panel, lines


def _draw_criteria(review: Review, name: str, panel: Panel, size: str, time: str, level: float) -> dict[str, Any]:
    """Draw the bounds on how far the response may go beyond `level`, and on how long it may take."""
    lines = {}
    on_size = criterion_on(f"{size}/{name}", review)
    if on_size is not None:
        for sign in (1, -1) if size == "peak_error" else (1,):
            lines["Criterion"] = panel.axes.axhline(level + sign * on_size.bound, **_CRITERION_STYLE)
    on_time = criterion_on(f"{time}/{name}", review)
    if on_time is not None and on_time.bound < panel.axes.get_xlim()[1]:
        lines["Criterion"] = panel.axes.axvline(on_time.bound, **_CRITERION_STYLE)
    return lines
