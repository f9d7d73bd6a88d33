"""What a user is handed: after each update, and at the end."""

import dataclasses
from pathlib import Path
from typing import Any

from surefoot._models.policy import Policy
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
        policy: As the last update left it.
        metrics: One dict per update, as in `metrics.jsonl`.
        settings: Every resolved setting, as in `run.json`.
        folder: Where it is saved, if `out` was given.
        best_policy: The best of those evaluated under `eval_every`.
    """

    policy: Policy
    metrics: list[dict[str, Any]] = dataclasses.field(repr=False)
    settings: dict[str, Any] = dataclasses.field(repr=False)
    folder: Path | None
    best_policy: Policy | None = dataclasses.field(default=None, repr=False)
