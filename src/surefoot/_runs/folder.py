import contextlib
import importlib.metadata
import json
import os
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from surefoot._policy import Policy
from surefoot._runs.files import read_json, write_json, writing
from surefoot._runs.policy_file import POLICY_FILE, RUN_FILE, save_policy
from surefoot._version import __version__
from surefoot.errors import RunFolderError

METRICS_FILE = "metrics.jsonl"
_RUN_FILES = (RUN_FILE, METRICS_FILE, POLICY_FILE)
_PACKAGES = ("jax", "equinox", "optax", "gymnasium", "numpy", "mujoco", "envpool", "gymnax")


class RunFolder:
    """A run's folder while the run writes to it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._was_there = self.path.exists()

    def check_free(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise RunFolderError(f"{self.path} is a file, so it cannot be a run's folder.")
        if any((self.path / name).exists() for name in _RUN_FILES):
            raise RunFolderError(f"{self.path} already holds a run. Choose another folder; this one is unchanged.")

    def create(self, record: Mapping[str, Any]) -> None:
        self.check_free()
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            # Exclusive, so that of two runs started together only one gets the folder.
            (self.path / METRICS_FILE).touch(exist_ok=False)
        write_json(self.path / RUN_FILE, {**record, "versions": _versions()})

    def log(self, metrics: Mapping[str, Any]) -> None:
        path = self.path / METRICS_FILE
        with writing(path), path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics, allow_nan=False) + "\n")

    def save(self, policy: Policy) -> None:
        save_policy(policy, self.path / POLICY_FILE)

    def discard(self) -> None:
        """Take back `create`, so that a run that never began does not block the next attempt."""
        for name in _RUN_FILES:
            (self.path / name).unlink(missing_ok=True)
        if not self._was_there:
            with contextlib.suppress(OSError):
                self.path.rmdir()


def read_run_record(folder: str | os.PathLike[str]) -> dict[str, Any]:
    path = Path(folder).expanduser() / RUN_FILE
    if not path.is_file():
        raise RunFolderError(f"There is no run at {folder}: it has no {RUN_FILE}.")
    record = read_json(path)
    if not ({"algorithm", "env"} <= record.keys() and isinstance(record.get("settings"), dict)):
        raise RunFolderError(f"{path} is damaged: it lacks the algorithm, the environment or the settings.")
    return record


def _versions() -> dict[str, str]:
    versions = {"surefoot": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions
