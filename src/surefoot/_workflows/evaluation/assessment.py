"""An assessment holds what `assess` found."""

import dataclasses
import math
from typing import Any

import numpy as np
import scipy

from surefoot._control.review.review import Review, figure_text
from surefoot._display.text import aligned, as_text
from surefoot._learning.evaluation.evaluation import Evaluation
from surefoot._learning.runs.records import to_record


@dataclasses.dataclass(frozen=True)
class Cell:
    """A cell holds the results of one controller at one point of the grid.

    Attributes:
        controller: The controller's name.
        arguments: The grid's values at this point.
        evaluation: The controller's episodes, or `None` if they could not be played.
        failure: Why they could not be played: the plant gave NaN or raised, or the controller did.
        difference: The mean, over the same episodes, of its return less the baseline's. It is `None` for the baseline.
            An episode that trips the plant early gains nothing by the steps that it is spared.
        interval: The 95% confidence interval of that mean, by Student's t. It needs two episodes.
        review: The controller's figures and its verdict, if it was assessed on a task.
    """

    controller: str
    arguments: dict[str, Any]
    evaluation: Evaluation | None
    failure: str | None = None
    difference: float | None = None
    interval: tuple[float, float] | None = None
    review: Review | None = None

    @property
    def passed(self) -> bool:
        """It is true if it could be played, kept every limit on cost, and on a task met every criterion."""
        is_kept = self.evaluation is not None and self.evaluation.within_limits
        return is_kept and (self.review is None or self.review.passed)

    @property
    def _label(self) -> str:
        settings = [f"{key}={label_of(value)}" for key, value in self.arguments.items()]
        return ", ".join([as_text(self.controller), *settings])

    @property
    def _reasons(self) -> list[str]:
        return self._reasons_beside_the_review + ([] if self.review is None else self.review.reasons)

    @property
    def _reasons_beside_the_review(self) -> list[str]:
        if self.evaluation is None:
            return [f"It could not be played. {self.failure}"]
        costs = self.evaluation._against_limits
        return [f"{key} is {cost.against_limit()}." for key, cost in costs.items() if not cost.is_kept]

    @property
    def _ends_early(self) -> bool:
        return self.evaluation is not None and bool(self.evaluation._ended_early.any())

    def _row(self, is_on_task: bool) -> dict[str, Any]:
        low, high = self.interval or (None, None)
        row: dict[str, Any] = {
            "controller": self.controller,
            "difference": self.difference,
            "low": low,
            "high": high,
            "failure": self.failure,
        }
        played = self.evaluation
        if played is not None:
            row["mean"] = played.mean
            row["std"] = played.std
            row["worst"] = float(played.returns.min())
            row["terminated"] = int(played.terminated.sum())
            row["length"] = float(played.lengths.mean())
            row |= {f"info/{key}": float(sums.mean()) for key, sums in played.info.items()}
            row |= {f"cost/{key}": cost for key, cost in played.costs.items()}
            row["within_limits"] = played.within_limits
        if is_on_task:
            if self.review is not None:
                row |= self.review.figures
            row["passed"] = self.passed
            row["within_limits"] = bool(row.get("within_limits") and not row["broken_episodes"])
        return row

    def _against(self, baseline: "Cell") -> "Cell":
        if self is baseline or self.evaluation is None or baseline.evaluation is None:
            return self
        gains = self.evaluation._gains_over(baseline.evaluation)
        mean = float(gains.mean())
        count = len(gains)
        interval = None
        if count > 1:
            half_width = float(scipy.special.stdtrit(count - 1, 0.975) * gains.std(ddof=1) / math.sqrt(count))
            interval = mean - half_width, mean + half_width
        return dataclasses.replace(self, difference=mean, interval=interval)


@dataclasses.dataclass(frozen=True)
class Assessment:
    """This is the result of `assess`. Printing it gives the table.

    Attributes:
        cells: One cell for each controller, at each point of the grid in turn.
        baseline: The name of the controller that the others are measured against.
        grid: The values of each of the environment's arguments.
    """

    cells: list[Cell]
    baseline: str
    grid: dict[str, list[Any]]

    @property
    def passed(self) -> bool:
        """It is true if every cell passed, but those of the baseline. A baseline that is alone is judged itself."""
        return all(cell.passed for cell in self._judged)

    @property
    def within_limits(self) -> bool:
        """It is true if every cell could be played and kept every limit on cost.

        On a task, no episode may break a limit.
        """
        if any(cell.review is not None and cell.review.figures["broken_episodes"] for cell in self.cells):
            return False
        return all(cell.evaluation is not None and cell.evaluation.within_limits for cell in self.cells)

    @property
    def _judged(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.controller != self.baseline] or self.cells

    @property
    def _is_reviewed(self) -> bool:
        return any(cell.review is not None for cell in self.cells)

    @property
    def table(self) -> list[dict[str, Any]]:
        """This has a flat dict for each cell, as `pandas.DataFrame` takes them."""
        is_on_task = self._is_reviewed
        rows = [cell._row(is_on_task) for cell in self.cells]
        taken = {"passed"}.union(*rows)
        table = []
        for cell, row in zip(self.cells, rows, strict=True):
            point = {f"grid/{key}" if key in taken else key: value for key, value in cell.arguments.items()}
            table.append(point | row)
        return table

    def __str__(self) -> str:
        if not self._is_reviewed:
            return aligned(self._rows())
        verdicts = []
        for cell in self.cells:
            verdicts += ["", f"{cell._label} {'passed' if cell.passed else 'FAILED'}."]
            verdicts += [f"  {as_text(line)}" for line in cell._reasons_beside_the_review]
            verdicts += cell.review._lines if cell.review else []
        return "\n".join([aligned(self._figure_rows()), *verdicts])

    def _figure_rows(self) -> list[list[str]]:
        """Lay the reviews' figures out as text, with a row for each figure and a column for each cell."""
        columns = [cell.review._shown_figures if cell.review else {} for cell in self.cells]
        keys = dict.fromkeys(key for column in columns for key in column)
        rows = [["", *(cell._label for cell in self.cells)]]
        for key in keys:
            texts = [figure_text(column.get(key)) for column in columns]
            rows.append([as_text(key), *texts])
        return rows

    def _rows(self) -> list[list[str]]:
        """Lay the returns and costs out as text, with a row for each cell."""
        played = next(cell.evaluation for cell in self.cells if cell.evaluation is not None)
        is_compared = any(cell.controller != self.baseline for cell in self.cells)
        shows_ends = any(cell.evaluation and cell.evaluation.terminated.any() for cell in self.cells)
        headings = ["Controller", *map(as_text, self.grid), "Return", "Worst"]
        if shows_ends:
            headings += ["Terminated", "Length"]
        if is_compared:
            headings += [f"Against {as_text(self.baseline)}", "95% interval"]
        headings += map(as_text, played.info)
        if played.costs:
            headings.append("Limits")
        rows = [headings]
        for cell in self.cells:
            row = [as_text(cell.controller), *map(label_of, cell.arguments.values())]
            row += _scores(cell, is_compared, shows_ends)
            rows.append(row + ["-"] * (len(headings) - len(row)))
        return rows


def label_of(value: object) -> str:
    return as_text(to_record(value.tolist() if isinstance(value, np.ndarray) else value))


def _scores(cell: Cell, is_compared: bool, shows_ends: bool) -> list[str]:
    played = cell.evaluation
    if played is None:
        return ["failed"]
    scores = [f"{played.mean:.5g}", f"{played.returns.min():.5g}"]
    if shows_ends:
        scores.append(f"{played.terminated.sum()} of {len(played.returns)}")
        scores.append(f"{played.lengths.mean():.4g}")
    if is_compared:
        scores.append("-" if cell.difference is None else f"{cell.difference:+.4g}")
        scores.append("-" if cell.interval is None else "{:+.4g} to {:+.4g}".format(*cell.interval))
    for key, sums in played.info.items():
        scores.append(str(played._against_limits.get(key, f"{sums.mean():.4g}")))
    if played.costs:
        scores.append("kept" if played.within_limits else "OVER")
    return scores
