"""Costs against their limits, as a run's metrics tell of them."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_FINAL_FRACTION = 0.03


class Cost(NamedTuple):
    value: float
    limit: float
    is_evaluated: bool = False
    """Whether it is the deterministic policy's, and not that of training."""

    @property
    def is_over(self) -> bool:
        return self.value > self.limit

    def __str__(self) -> str:
        return f"{self.value:.4g} {'>' if self.is_over else '≤'} {self.limit:.4g}"


def limits_in(line: Mapping[str, Any]) -> dict[str, float]:
    names = (name for name, value in line.items() if name.startswith("cost/") and value is not None)
    return {name[5:-6]: line[name] for name in names if name.endswith("/limit") and name[:-6] in line}


def final_costs(metrics: Sequence[Mapping[str, Any]]) -> dict[str, Cost]:
    """Of the last policy if it was evaluated, and otherwise over the last updates."""
    costs, late = {}, metrics[int(len(metrics) * (1 - _FINAL_FRACTION)) :]
    for key, limit in limits_in(metrics[-1] if metrics else {}).items():
        if (evaluated := metrics[-1].get(f"eval/cost/{key}")) is not None:
            costs[key] = Cost(evaluated, limit, is_evaluated=True)
        elif values := [value for line in late if (value := line.get(f"cost/{key}")) is not None]:
            costs[key] = Cost(statistics.fmean(values), limit)
    return costs


def verdict(key: str, cost: Cost) -> str:
    whose = "The deterministic policy's" if cost.is_evaluated else "In the last updates, the sampling policy's"
    return f"{whose} {key} is {cost.value:.4g}, {'OVER' if cost.is_over else 'within'} its limit of {cost.limit:.4g}."
