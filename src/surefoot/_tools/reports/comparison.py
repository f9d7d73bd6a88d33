import dataclasses
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from surefoot._runs.costs import Cost, final_costs
from surefoot._tools.reports.logs import Folder, Log, as_text, read_groups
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
    costs: dict[str, float] = dataclasses.field(default_factory=dict)
    """Each limited cost's mean over the runs: of the last policy's evaluation, or else of the last updates."""
    cost_limits: dict[str, float] = dataclasses.field(default_factory=dict)
    over_limits: int = 0
    """How many of the runs ended over a limit."""


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Printing it gives the table."""

    groups: list[Group]
    """The best first, and those with a run over its limits last."""

    def __str__(self) -> str:
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for label, *cells in rows
        )

    def _rows(self) -> list[list[str]]:
        has_costs = any(group.costs for group in self.groups)
        return [_HEADINGS + ["Costs"] * has_costs] + [
            [
                group.label,
                str(len(group.returns)) + (f" ({group.unfinished} unfinished)" if group.unfinished else ""),
                f"{group.iqm:.5g}",
                "-" if group.interval is None else "{:.5g} to {:.5g}".format(*group.interval),
                f"{group.steps:,}",
                f"{group.seconds:,.0f}",
                *[_costs_as_text(group)] * has_costs,
            ]
            for group in self.groups
        ]


def compare(folders: Folder | Iterable[Folder], out: Folder | None = None) -> Comparison:
    """Group runs by what differs in their settings, and score each group. `out` names an HTML report to write.

    A folder that is not itself a run stands for all the runs below it.
    """
    logs = read_groups(folders)
    comparison = Comparison(sorted(map(_summary, logs, logs.values()), key=lambda x: (x.over_limits > 0, -x.iqm)))
    if out is not None:
        write_page(
            Path(out).expanduser(), comparison._rows(), {group.label: logs[group.label] for group in comparison.groups}
        )
    return comparison


def _summary(label: str, logs: list[Log]) -> Group:
    returns = np.array([log.final_return for log in logs])
    low, high = bootstrap_interval(returns).tolist()
    steps, seconds = (np.median([log.metrics[-1][key] for log in logs]) for key in ("step", "seconds"))
    finals = [final_costs(log.metrics) for log in logs]
    limits = {key: cost.limit for final in finals for key, cost in final.items()}
    return Group(
        label,
        [log.folder for log in logs],
        returns.tolist(),
        float(interquartile_mean(returns)),
        (low, high) if len(logs) > 1 else None,
        int(steps),
        float(seconds),
        sum(not log.is_finished for log in logs),
        {key: float(np.mean([final[key].value for final in finals if key in final])) for key in limits},
        limits,
        sum(any(cost.is_over for cost in final.values()) for final in finals),
    )


def _costs_as_text(group: Group) -> str:
    costs = ", ".join(f"{as_text(key)} {Cost(cost, group.cost_limits[key])}" for key, cost in group.costs.items())
    return (costs or "-") + (f" ({group.over_limits} over)" if group.over_limits else "")
