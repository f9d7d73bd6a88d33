"""A run's metrics say how its costs stand against their limits, and so which policy it hands over."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from surefoot._core.limits import Breach, Limit
from surefoot._learning.models.policy import ANYWAY, Policy
from surefoot.errors import LimitError

# The costs of training are averaged over this last fraction of the updates.
_FINAL_FRACTION = 0.03
# Early and late returns are compared only with at least this many of each.
_LEAST_RETURNS = 3
# A log holds float32, so a cost may pass its limit by this share of it.
_ROUNDING_OF_A_VALUE = 2.4e-7
# Training also sums a whole episode in float32, which rounds more.
_ROUNDING_OF_A_SUM = 1e-4


class Cost(NamedTuple):
    value: float
    """It is NaN if the cost was never measured."""
    limit: float
    is_evaluated: bool = True
    """It is true if the value comes from an evaluation, and false if from training."""

    @property
    def is_kept(self) -> bool:
        rounding = _ROUNDING_OF_A_VALUE if self.is_evaluated else _ROUNDING_OF_A_SUM
        return self.value <= self.limit + rounding * abs(self.limit)

    @property
    def figures(self) -> tuple[str, str]:
        """Format the value and the limit, with enough digits to show an excess."""
        digits = 4 if self.is_kept or f"{self.value:.4g}" != f"{self.limit:.4g}" else 9
        return f"{self.value:.{digits}g}", f"{self.limit:.{digits}g}"

    def __str__(self) -> str:
        if math.isnan(self.value):
            return "not measured"
        value, limit = self.figures
        return f"{value} {'≤' if self.is_kept else '>'} {limit}"

    def against_limit(self) -> str:
        value, limit = self.figures
        return f"{value}, {'within' if self.is_kept else 'OVER'} its limit of {limit}"


def limits_in(line: Mapping[str, Any]) -> dict[str, float]:
    """Return the limit of each cost that a line of metrics has as both `cost/KEY` and `cost/KEY/limit`."""
    limits = {}
    for name, value in line.items():
        if name.startswith("cost/") and name.endswith("/limit") and value is not None:
            cost_name = name.removesuffix("/limit")
            if cost_name in line:
                limits[cost_name.removeprefix("cost/")] = value
    return limits


def training_costs(metrics: Sequence[Mapping[str, Any]]) -> dict[str, Cost]:
    """Return the sampling policy's mean costs over the last updates."""
    late = metrics[int(len(metrics) * (1 - _FINAL_FRACTION)) :]
    costs = {}
    for key, limit in limits_in(metrics[-1] if metrics else {}).items():
        values = _series(late, f"cost/{key}")
        is_measured = values and keys_given(metrics, [key])
        costs[key] = Cost(statistics.fmean(values) if is_measured else math.nan, limit, is_evaluated=False)
    return costs


def final_costs(metrics: Sequence[Mapping[str, Any]]) -> dict[str, Cost]:
    """Return the last policy's costs if it was evaluated, and otherwise those of training."""
    costs = training_costs(metrics)
    for key, cost in costs.items():
        evaluated = metrics[-1].get(f"eval/cost/{key}")
        if evaluated is not None:
            costs[key] = Cost(evaluated, cost.limit)
    return costs


def keys_given(metrics: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> set[str]:
    """Return those of the keys that `info` held at some step of training."""
    return {key for key in keys if any(line.get(f"info/{key}") is not None for line in metrics)}


def _series(metrics: Sequence[Mapping[str, Any]], name: str) -> list[float]:
    return [line[name] for line in metrics if line.get(name) is not None]


def verdict(key: str, cost: Cost) -> str:
    if math.isnan(cost.value):
        return f"The policy's {key} was not measured, so it is not known to keep its limit of {cost.limit:.4g}."
    whose = "The deterministic policy's" if cost.is_evaluated else "In the last updates, the sampling policy's"
    return f"{whose} {key} is {cost.against_limit()}."


def breach_of(
    limits: Mapping[str, Limit],
    has_choices: bool,
    metrics: Sequence[Mapping[str, Any]],
    evaluated: Mapping[str, float] | None = None,
) -> Breach | None:
    """Say why the last policy is not known to keep its limits, if so. `evaluated` overrides the metrics' costs."""
    if not limits:
        return None
    in_training = training_costs(metrics)
    costs = final_costs(metrics)
    for key, limit in limits.items():
        costs.setdefault(key, Cost(math.nan, limit.value))
        if evaluated is not None:
            costs[key] = Cost(evaluated[key], limit.value)
        if limit.per == "episode" and not any(line.get("episode/count") for line in metrics) and costs[key].is_kept:
            advice = "For an environment whose episodes never end, set cost_per='step'."
            return Breach(f"No episode ended, so {key} has no sum over one. {advice}")
    reasons = [verdict(key, cost) for key, cost in costs.items() if not cost.is_kept]
    if has_choices and not reasons and not all(cost.is_evaluated for cost in costs.values()):
        reasons = ["The policy kept its limits by sampling, and its most likely action was not evaluated."]
    may_sample = has_choices and bool(in_training) and all(cost.is_kept for cost in in_training.values())
    return Breach(" ".join(reasons), may_sample) if reasons else None


def shortfall_of(metrics: Sequence[Mapping[str, Any]]) -> Breach | None:
    """Say why a correction is not known to be better than its base alone, or return `None` if it is.

    Where the two were not played on fresh episodes, the last tenth of training must clearly beat the first.
    """
    last = metrics[-1] if metrics else {}
    if last.get("base/trusted") is not None and not last["base/trusted"]:
        reason = "The correction was trained in a rough model of a log, and may be unsafe in reality."
        return Breach(reason, falls_back=True)
    if last.get("base/beaten") is not None:
        if last["base/beaten"]:
            return None
        if (last.get("base/broken_gain") or 0) < 0:
            reason = "On fresh episodes the correction broke a limit more often than its base."
        else:
            gain = last["base/gain"]
            reason = f"On fresh episodes the correction gained {gain:.4g} over its base, which is no clear gain."
        return Breach(reason, falls_back=True)
    returns = _series(metrics, "episode/return")
    count = max(len(returns) // 10, _LEAST_RETURNS)
    early = returns[:count]
    late = returns[count:][-count:]
    if len(late) == count:
        standard_error = math.sqrt((statistics.variance(early) + statistics.variance(late)) / count)
        if statistics.fmean(late) - statistics.fmean(early) > 2 * standard_error:
            return None
    return Breach("Training has not shown the correction to be better than its base.", falls_back=True)


def handed_over(last: Policy, best_within_limits: Policy | None) -> Policy:
    """Choose the policy that a run gives by default. `last` holds its breach, if it has one."""
    if last._breach is None:
        return last
    if last._breach.falls_back:
        return last._with(model=last._model.with_authority(0), breach=None, calibration=None)
    if best_within_limits is not None:
        return best_within_limits
    if last._breach.may_sample:
        return last
    raise LimitError(f"{last._breach.reason} No other policy of this run is known to keep the limits. {ANYWAY}")
