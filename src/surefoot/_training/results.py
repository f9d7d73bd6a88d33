"""What a user is handed: after each update, and at the end."""

import dataclasses
from pathlib import Path
from typing import Any

from surefoot._models.policy import Policy


class Report(dict[str, Any]):
    """One update's metrics, as a callback gets them, with the policy as the update left it."""

    def __init__(self, metrics: dict[str, Any], policy: Policy) -> None:
        super().__init__(metrics)
        self.policy = policy


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run."""

    policy: Policy
    metrics: list[dict[str, Any]] = dataclasses.field(repr=False)
    """One dict per update, as in `metrics.jsonl`."""
    settings: dict[str, Any] = dataclasses.field(repr=False)
    """Every resolved setting, as in `run.json`."""
    folder: Path | None
    best_policy: Policy | None = dataclasses.field(default=None, repr=False)
    """The best of those evaluated under `eval_every`."""
