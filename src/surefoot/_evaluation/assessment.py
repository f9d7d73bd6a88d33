"""What `assess` found."""

import dataclasses
import math
from typing import Any

import numpy as np
from scipy.special import stdtrit

from surefoot._display.text import aligned, as_text
from surefoot._evaluation.evaluation import Evaluation
from surefoot._runs.costs import Cost
from surefoot._runs.records import to_record


@dataclasses.dataclass(frozen=True)
class Cell:
    """One controller at one point of the grid.

    Attributes:
        controller: Its name.
        arguments: The grid's values there.
        evaluation: Its episodes; `None` if they could not be played.
        failure: Why not: the plant gave NaN or raised, or the controller did.
        difference: The mean, over the same episodes, of its return less the baseline's. `None` for the baseline.
            An episode that trips the plant early gains nothing by the steps that it is spared.
        interval: The 95% confidence interval of that mean, by Student's t. It needs two episodes.
    """

    controller: str
    arguments: dict[str, Any]
    evaluation: Evaluation | None
    failure: str | None = None
    difference: float | None = None
    interval: tuple[float, float] | None = None

    @property
    def _ends_early(self) -> bool:
        """Whether its return is flattered by a trip."""
        if self.evaluation is None:
            return False
        return bool((self.evaluation._tripped & (self.evaluation.returns < 0)).any())

    def _against(self, baseline: "Cell") -> "Cell":
        if self is baseline or self.evaluation is None or baseline.evaluation is None:
            return self
        gains = self.evaluation._gains_over(baseline.evaluation)
        mean, count = float(gains.mean()), len(gains)
        half = float(stdtrit(count - 1, 0.975) * gains.std(ddof=1) / math.sqrt(count)) if count > 1 else None
        return dataclasses.replace(self, difference=mean, interval=None if half is None else (mean - half, mean + half))


@dataclasses.dataclass(frozen=True)
class Assessment:
    """Printing it gives the table.

    Attributes:
        cells: For each point of the grid in turn, one for each controller.
        baseline: The name of the controller that the others are measured against.
        grid: The values of each of the environment's arguments.
    """

    cells: list[Cell]
    baseline: str
    grid: dict[str, list[Any]]

    @property
    def within_limits(self) -> bool:
        """Whether every cell could be played, and kept every limit on cost."""
        return all(cell.evaluation is not None and cell.evaluation.within_limits for cell in self.cells)

    @property
    def table(self) -> list[dict[str, Any]]:
        """A flat dict for each cell, as `pandas.DataFrame` takes them."""
        rows = []
        for cell in self.cells:
            played, (low, high) = cell.evaluation, cell.interval or (None, None)
            row = {
                "controller": cell.controller,
                "difference": cell.difference,
                "low": low,
                "high": high,
                "failure": cell.failure,
            }
            if played is not None:
                row |= {"mean": played.mean, "std": played.std, "worst": float(played.returns.min())}
                row |= {"terminated": int(played.terminated.sum()), "length": float(played.lengths.mean())}
                row |= {f"info/{key}": float(sums.mean()) for key, sums in played.info.items()}
                row |= {f"cost/{key}": cost for key, cost in played.costs.items()} | {
                    "within_limits": played.within_limits
                }
            rows.append({f"grid/{key}" if key in _COLUMNS else key: x for key, x in cell.arguments.items()} | row)
        return rows

    def __str__(self) -> str:
        return aligned(self._rows())

    def _rows(self) -> list[list[str]]:
        played = next(cell.evaluation for cell in self.cells if cell.evaluation is not None)
        compared = [f"Against {as_text(self.baseline)}", "95% interval"] * any(
            x.controller != self.baseline for x in self.cells
        )
        ends = ["Terminated", "Length"] * any(x.evaluation and x.evaluation.terminated.any() for x in self.cells)
        scores = ["Return", "Worst", *ends, *compared, *map(as_text, played.info)]
        headings = ["Controller", *map(as_text, self.grid), *scores]
        rows = [headings + ["Limits"] * bool(played.costs)]
        for cell in self.cells:
            row = [as_text(cell.controller), *map(label_of, cell.arguments.values())]
            row += _scores(cell, bool(compared), bool(ends))
            rows.append(row + ["-"] * (len(rows[0]) - len(row)))
        return rows


_COLUMNS = (
    "controller",
    "difference",
    "low",
    "high",
    "failure",
    "mean",
    "std",
    "worst",
    "terminated",
    "length",
    "within_limits",
)


def label_of(value: object) -> str:
    return as_text(to_record(value.tolist() if isinstance(value, np.ndarray) else value))


def _scores(cell: Cell, is_compared: bool, shows_ends: bool) -> list[str]:
    if (played := cell.evaluation) is None:
        return ["failed"]
    gain = "-" if cell.difference is None else f"{cell.difference:+.4g}"
    interval = "-" if cell.interval is None else "{:+.4g} to {:+.4g}".format(*cell.interval)
    sums = [
        str(Cost(played.costs[key], played.cost_limits[key])) if key in played.costs else f"{values.mean():.4g}"
        for key, values in played.info.items()
    ]
    verdict = ["kept" if played.within_limits else "OVER"] * bool(played.costs)
    ends = [f"{played.terminated.sum()} of {len(played.returns)}", f"{played.lengths.mean():.4g}"] * shows_ends
    return [
        f"{played.mean:.5g}",
        f"{played.returns.min():.5g}",
        *ends,
        *[gain, interval] * is_compared,
        *sums,
        *verdict,
    ]
