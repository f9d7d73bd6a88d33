"""A spread is one curve at each operating point. The middle and the worst points are picked out in colour."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from surefoot._control.review.cases import Case
from surefoot._control.review.holds import Holds
from surefoot._control.tasks.problem import Problem

_OTHERS_STYLE: dict[str, Any] = {"color": "#b9c3cd", "linewidth": 0.6}
_MIDDLE_COLOUR = "#0b62a4"
_WORST_COLOURS = ("#d55e00", "#8e3aa0", "#00805e", "#9a7400")
# More curves than this would make a large file, and show no more.
_MOST_CURVES = 24


class Pick(NamedTuple):
    label: str
    colour: str


class Spread:
    """It draws the same operating points on each of several panels.

    Attributes:
        picks: The points that are picked out, by their rows.
        lines: The lines for a legend, once something is drawn.
    """

    def __init__(self, problem: Problem, holds: Holds, rows: np.ndarray, worst: Sequence[tuple[str, int]]) -> None:
        """`rows` are the points that can be drawn, and `worst` names some of them."""
        self._rows = rows
        titles: dict[int, list[str]] = {}
        for title, row in worst:
            titles.setdefault(row, []).append(title)
        self.picks: dict[int, Pick] = {}
        if 0 in rows and 0 not in titles:
            self.picks[0] = Pick("The middle of the ranges", _MIDDLE_COLOUR)
        for place, (row, own) in enumerate(titles.items()):
            # With its step at the start, a case is described by where it ends.
            where = Case(holds.points[row], step_at=0).in_words(problem)
            label = f"The {' and the '.join(own)}: {where}"
            self.picks[row] = Pick(label, _WORST_COLOURS[place % len(_WORST_COLOURS)])
        self.lines: dict[str, Any] = {}

    def pick(self, rows: Mapping[str, Any]) -> None:
        """Pick out these rows by their labels, and no others."""
        colours = (_MIDDLE_COLOUR, *_WORST_COLOURS)
        self.picks = {
            int(row): Pick(label, colour) for (label, row), colour in zip(rows.items(), colours, strict=False)
        }

    def draw(self, axes: Any, x: np.ndarray, y: np.ndarray) -> None:
        """`y` is [operating point, sample], and `x` is the same or is shared."""
        x = np.broadcast_to(x, y.shape)
        rows = self._rows[_varied(y[self._rows])]
        # One line with gaps is far quicker to draw than many.
        gaps = np.full((len(rows), 1), np.nan)
        [others] = axes.plot(np.hstack([x[rows], gaps]).ravel(), np.hstack([y[rows], gaps]).ravel(), **_OTHERS_STYLE)
        if len(rows) > 1:
            self.lines["Other operating points"] = others
        for row, pick in self.picks.items():
            [self.lines[pick.label]] = axes.plot(x[row], y[row], color=pick.colour, linewidth=1.6)


def worst_row(values: np.ndarray, rows: np.ndarray) -> int | None:
    """Give the one of these rows whose value is largest, if any has a value."""
    known = rows[~np.isnan(values[rows])]
    return int(known[values[known].argmax()]) if len(known) else None


def _varied(curves: np.ndarray) -> np.ndarray:
    """Choose curves that stand for all, by taking each time the one that differs most from those before it."""
    finite = np.nan_to_num(curves, posinf=0, neginf=0)
    chosen = [0]
    distances = np.full(len(finite), np.inf)
    while len(chosen) < _MOST_CURVES:
        distances = np.minimum(distances, np.abs(finite - finite[chosen[-1]]).max(1))
        if not distances.any():
            break
        chosen.append(int(distances.argmax()))
    return np.array(chosen)
