"""What a user is handed: after each update, and at the end."""

import dataclasses
from pathlib import Path
from typing import Any

from surefoot._models.policy import Policy
from surefoot._runs.costs import handed_over
from surefoot._training.envs import Envs


class Report(dict[str, Any]):
    """One update's metrics, as a callback gets them, with the policy as the update left it.

    A number that a callback puts under a new key is logged, plotted and sent to TensorBoard like any other metric.

    Attributes:
        policy: As the update left it.
        envs: The training environments, to call, set and get.
    """

    def __init__(self, metrics: dict[str, Any], policy: Policy, envs: Envs | None = None) -> None:
        super().__init__(metrics)
        self.policy, self.envs = policy, envs or Envs(None)

    def __reduce__(self) -> tuple[object, ...]:
        """A copy leaves the environments behind."""
        return Report, (dict(self), self.policy)


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run, as `train` and `resume` give it.

    Attributes:
        metrics: One dict per update, as in `metrics.jsonl`.
        settings: Every resolved setting, as in `run.json`.
        folder: Where it is saved, if `out` was given.
        best_policy: The best of those evaluated under `eval_every`.
    """

    _last: Policy
    metrics: list[dict[str, Any]] = dataclasses.field(repr=False)
    settings: dict[str, Any] = dataclasses.field(repr=False)
    folder: Path | None
    best_policy: Policy | None = dataclasses.field(default=None, repr=False)
    _best_is_within_limits: bool = dataclasses.field(default=False, repr=False)

    @property
    def policy(self) -> Policy:
        """The policy to use, which is the last one unless that breaks a limit on cost.

        Then it is the best one that keeps them all, and without one this raises `LimitError`.
        """
        return handed_over(self._last, self.best_policy if self._best_is_within_limits else None)

    @property
    def last_policy(self) -> Policy:
        """The policy as the last update left it, whatever its costs."""
        return self._last if self._last._breach is None else self._last._with(breach=None)
