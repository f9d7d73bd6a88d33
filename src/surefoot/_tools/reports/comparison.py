import dataclasses
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from surefoot._tools.reports.logs import Folder, Log, read_groups
from surefoot._tools.reports.page import write_page
from surefoot._tools.reports.statistics import bootstrap_interval, interquartile_mean

_HEADINGS = ["Runs", "Count", "Return (IQM)", "95% interval", "Steps", "Seconds"]


@dataclasses.dataclass(frozen=True)
class Group:
    """Runs that differ only in their seed."""

    label: str
    folders: list[Path]
    returns: list[float]
    """Each run's mean training return over the last tenth of its steps."""
    iqm: float
    """Their interquartile mean."""
    interval: tuple[float, float] | None
    """Its 95% bootstrap confidence interval. One run gives none."""
    steps: int
    seconds: float
    """The median over the runs, as `steps` is."""
    unfinished: int
    """How many of the runs have not reached their budget."""


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Printing it gives the table."""

    groups: list[Group]
    """The best first."""

    def __str__(self) -> str:
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for label, *cells in rows
        )

    def _rows(self) -> list[list[str]]:
        return [_HEADINGS] + [
            [
                group.label,
                str(len(group.returns)) + (f" ({group.unfinished} unfinished)" if group.unfinished else ""),
                f"{group.iqm:.5g}",
                "-" if group.interval is None else "{:.5g} to {:.5g}".format(*group.interval),
                f"{group.steps:,}",
                f"{group.seconds:,.0f}",
            ]
            for group in self.groups
        ]


def compare(folders: Folder | Iterable[Folder], out: Folder | None = None) -> Comparison:
    """Group runs by what differs in their settings, and score each group. `out` names an HTML report to write.

    A folder that is not itself a run stands for all the runs below it.
    """
    logs = read_groups(folders)
    comparison = Comparison(sorted(map(_summary, logs, logs.values()), key=lambda group: -group.iqm))
    if out is not None:
        write_page(
            Path(out).expanduser(), comparison._rows(), {group.label: logs[group.label] for group in comparison.groups}
        )
    return comparison


def _summary(label: str, logs: list[Log]) -> Group:
    returns = np.array([log.final_return for log in logs])
    low, high = bootstrap_interval(returns).tolist()
    steps, seconds = (np.median([log.metrics[-1][key] for log in logs]) for key in ("step", "seconds"))
    return Group(
        label,
        [log.folder for log in logs],
        returns.tolist(),
        float(interquartile_mean(returns)),
        (low, high) if len(logs) > 1 else None,
        int(steps),
        float(seconds),
        sum(not log.is_finished for log in logs),
    )
