"""Telling the user of a cost that is never given, or of a limit that is not kept."""

import difflib
import warnings
from collections.abc import Callable, Sequence

from surefoot._rollout.envs.reading import lacking
from surefoot._runs.costs import final_costs, verdict
from surefoot._training.learner import Line
from surefoot._training.plan import Plan
from surefoot._training.results import Report
from surefoot.errors import EnvError

_LIKENESS_OF_A_SLIP = 0.75


class MissingCosts:
    """A listener. A cost may be given only when it arises, so only a likely slip is an error before the run's end."""

    def __init__(self, plan: Plan, history: Sequence[Line], info_names: Callable[[], set[str]]) -> None:
        self._plan, self._info_names, self._is_first = plan, info_names, True
        self._unseen = [key for key in plan.algorithm._limits if all(x.get(f"info/{key}") is None for x in history)]

    def __call__(self, report: Report) -> None:
        self._unseen = [key for key in self._unseen if report[f"info/{key}"] is None]
        is_first, self._is_first, is_last = self._is_first, False, report["step"] >= self._plan.run.steps
        for key in self._unseen if is_first or is_last else ():
            given = set(map(str, self._info_names()))
            alike = difflib.get_close_matches(key, given - set(self._plan.run.info_keys), 1, _LIKENESS_OF_A_SLIP)
            if alike or is_last:
                hint = f"Did you mean {alike[0]!r}?" if alike else "If that cost never arose, give it as 0."
                raise EnvError(f"cost_limits: {lacking(key, given)} {hint}")
            warnings.warn(f"cost_limits: {lacking(key, given)} Until it comes, nothing limits it.", stacklevel=1)


def warn_of_broken_limits(plan: Plan, history: Sequence[Line], has_best: bool) -> None:
    for key, cost in final_costs(history).items():
        if plan.algorithm._limits[key].per == "episode" and not any(line.get("episode/count") for line in history):
            warnings.warn(f"No episode ended, so {key} has no sum over one. Set cost_per='step'.", stacklevel=4)
        if cost.is_over:
            series = f"eval/cost/{key}" if has_best else f"cost/{key}"
            least = min(
                [
                    cost.value,
                    *(x for line in history if line.get("episode/count") and (x := line.get(series)) is not None),
                ]
            )
            advice = (
                "The limit may be out of reach." if least > cost.limit else "Train for longer, or raise cost_margin."
            )
            best = " The best policy is the one that came nearest, or the best within the limits." if has_best else ""
            warnings.warn(f"{verdict(key, cost)} The least found was {least:.4g}. {advice}{best}", stacklevel=4)
