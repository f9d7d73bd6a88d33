"""Runs as their folders tell of them, and how they fall into groups."""

import dataclasses
import json
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from surefoot._runs import find_runs, read_metrics, read_run_record, recorded_arguments
from surefoot._runs.records import OWN_CODE
from surefoot._settings.run import CHANGEABLE_ON_RESUME
from surefoot.errors import RunFolderError, SettingError

Folder: TypeAlias = str | os.PathLike[str]
# These do not alter what a run learns.
_NO_DIFFERENCE = {"seed", "eval_every", "eval_episodes", "eval_env", *CHANGEABLE_ON_RESUME}
_FINAL_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class Log:
    folder: Path
    arguments: dict[str, str]
    metrics: list[dict[str, Any]]
    is_finished: bool

    def column(self, key: str) -> np.ndarray:
        """With NaN where a line has no value."""
        return np.array([line.get(key) for line in self.metrics], float)

    @property
    def final_return(self) -> float:
        """The mean over the episodes that ended in the last tenth of the steps; or else over the latest that did."""
        steps, returns, counts = map(self.column, ("step", "episode/return", "episode/count"))
        ended = ~np.isnan(returns)
        late = ended & (steps >= min(steps[-1] * (1 - _FINAL_SHARE) + 1e-9, steps[ended][-1]))
        return float(np.average(returns[late], weights=counts[late]))


def read_groups(folders: Folder | Iterable[Folder]) -> dict[str, list[Log]]:
    """By a label that names what sets each group apart."""
    given = [folders] if isinstance(folders, str | os.PathLike) else list(folders)
    if not given:
        raise SettingError("Name at least one run's folder.")
    paths = {path.resolve(): path for folder in given for path in find_runs(folder)}
    logs = [log for path in paths.values() if (log := _read_log(path))]
    if not logs:
        raise RunFolderError("No episode has ended yet in any of these runs, so there is nothing to compare.")
    groups: dict[str, list[Log]] = {}
    for log in logs:
        groups.setdefault(_label(log, logs), []).append(log)
    return groups


def _read_log(folder: Path) -> Log | None:
    record, metrics = read_run_record(folder), read_metrics(folder)
    arguments = recorded_arguments(record)
    if all(line.get("episode/return") is None for line in metrics):
        warnings.warn(f"{folder} is left out: no episode has ended in it.", stacklevel=4)
        return None
    shown = {name: _as_text(value) for name, value in arguments.items() if name not in _NO_DIFFERENCE}
    if "algorithm_digest" in record:
        shown["variant"] = _as_text(record["algorithm_digest"])
    return Log(folder, shown, metrics, metrics[-1]["step"] >= arguments.get("steps", 0))


def _as_text(value: Any) -> str:
    if isinstance(value, dict) and OWN_CODE in value:
        value = value[OWN_CODE]
    if isinstance(value, list | tuple):
        return ",".join(map(_as_text, value)) or "none"
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)
    # Control characters would move a terminal's cursor.
    return "".join(character if character.isprintable() else "?" for character in text)


def _label(log: Log, logs: list[Log]) -> str:
    """What only follows from the algorithm, such as its own defaults, is not spelt out."""
    own = log.arguments
    siblings = [other.arguments for other in logs if other.arguments["algorithm"] == own["algorithm"]]
    differing = [name for name in own if name != "env" and any(other.get(name) != own[name] for other in siblings)]
    on_env = [f"on {own['env']}"] if any(other.arguments["env"] != own["env"] for other in logs) else []
    return " ".join([own["algorithm"], *on_env, *(f"{name}={own[name]}" for name in differing)])
