import contextlib
import importlib.metadata
import os
import platform
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from surefoot._models.policy import Policy
from surefoot._runs.checkpoint import CHECKPOINT_FILE, write_checkpoint
from surefoot._runs.files import read_json, write_json, writing
from surefoot._runs.metrics_file import METRICS_FILE, sync_metrics
from surefoot._runs.policy_file import POLICY_FILE, RUN_FILE, save_policy
from surefoot._runs.records import from_record, own_code_in, to_record
from surefoot._settings.run import GENERAL_SETTINGS
from surefoot._version import __version__
from surefoot.errors import RunFolderError, SettingError
from surefoot.errors._hints import nearest

_LOCK_FILE, _RESERVED_FILE = ".lock", "reserved.json"
_RUN_FILES = (RUN_FILE, METRICS_FILE, POLICY_FILE)
_PACKAGES = ("jax", "equinox", "optax", "gymnasium", "numpy", "mujoco", "envpool", "gymnax", "playground")


class RunFolder:
    """A run's folder while the run writes to it. Hold `locked` around every change."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._was_there = self.path.exists()

    @property
    def holds_run(self) -> bool:
        return any((self.path / name).exists() for name in _RUN_FILES)

    def check_free(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise RunFolderError(f"{self.path} is a file, so it cannot be a run's folder.")
        if self.holds_run:
            raise RunFolderError(
                f"{self.path} already holds a run, which is unchanged. Choose another folder, or resume that run."
            )

    def reserve(self, record: Mapping[str, Any]) -> None:
        """Note a run that waits for its turn, so that it is not forgotten if the process is killed."""
        with locked(self.path):
            write_json(self.path / _RESERVED_FILE, record)

    def create(self, record: Mapping[str, Any], state: dict[str, Any]) -> None:
        """The record comes last, so that whatever looks like a run can be resumed."""
        self.check_free()
        (self.path / CHECKPOINT_FILE).unlink(missing_ok=True)
        write_checkpoint(self.path, state)
        self.write_record({**record, "versions": _versions()})

    def write_record(self, record: Mapping[str, Any]) -> None:
        write_json(self.path / RUN_FILE, record)

    def save(self, policy: Policy, state: dict[str, Any] | None) -> None:
        sync_metrics(self.path)
        save_policy(policy, self.path / POLICY_FILE)
        if state is not None:
            write_checkpoint(self.path, state)
        (self.path / _RESERVED_FILE).unlink(missing_ok=True)

    def discard(self) -> None:
        """Take back `create`, so that a run that never began does not block the next attempt."""
        self._remove(*_RUN_FILES, CHECKPOINT_FILE, _LOCK_FILE)

    def release(self) -> None:
        """Take back `reserve`."""
        self._remove(_RESERVED_FILE, _LOCK_FILE)

    def _remove(self, *names: str) -> None:
        """The folder goes too, if it is left empty and was made for this run."""
        for name in names:
            with contextlib.suppress(OSError):
                (self.path / name).unlink()
        if not self._was_there:
            with contextlib.suppress(OSError):
                self.path.rmdir()


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes from writing to a folder. The system lifts the lock however this process ends."""
    lock = filelock.FileLock(folder / _LOCK_FILE, timeout=0, thread_local=False)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise RunFolderError(f"{folder} is in use by another process, and was left unchanged.") from None
    try:
        yield
    finally:
        lock.release()


def read_run_record(folder: str | os.PathLike[str], or_reserved: bool = False) -> dict[str, Any]:
    path = Path(folder).expanduser() / RUN_FILE
    if or_reserved and not path.is_file():
        path = path.with_name(_RESERVED_FILE)
    if not path.is_file():
        hint = " It holds seeds: name one, or use resume_seeds." if seed_folders(folder) else ""
        raise RunFolderError(f"There is no run at {folder}: it has no {RUN_FILE}.{hint}")
    record = read_json(path)
    groups = (record.get("settings"), record.get("recipe_settings"))
    if not ({"algorithm", "env"} <= record.keys() and all(isinstance(group, dict) for group in groups)):
        raise RunFolderError(f"{path} is damaged: it lacks the algorithm, the environment or the settings.")
    try:
        return _checked(record)
    except SettingError as error:
        raise RunFolderError(f"Cannot use {path}: {error}") from None


def _checked(record: dict[str, Any]) -> dict[str, Any]:
    """It may have been edited, so its settings are read as flags are."""
    settings = dict(record["settings"])
    for name, value in settings.items():
        if name not in GENERAL_SETTINGS:
            raise SettingError(f"Unknown setting {name!r}.{nearest(name, GENERAL_SETTINGS)}")
        if not own_code_in(value):
            settings[name] = to_record(GENERAL_SETTINGS[name].kind.read(name, value))
    for name in ("algorithm", "env"):
        if not (isinstance(record[name], str) or own_code_in(record[name]) or "learner" in record):
            raise SettingError(f"{name} must be a name, not {record[name]!r}.")
    for name in ("learner", "code_digests"):
        if not isinstance(record.get(name, {}), dict):
            raise SettingError(f"{name} must hold names with their values.")
    try:
        from_record(record)
    except (TypeError, ValueError, RecursionError) as error:
        raise SettingError(f"a value is malformed ({error}).") from None
    return record | {"settings": settings}


def recorded_arguments(record: Mapping[str, Any]) -> dict[str, Any]:
    """What `train` was given, with the defaults filled in. The user's own objects are only named."""
    given = {"algorithm": record["algorithm"], "env": record["env"]} | record["settings"] | record["recipe_settings"]
    return from_record(given)


def find_runs(folder: str | os.PathLike[str]) -> list[Path]:
    """The folder itself if it holds a run, and otherwise every run below it."""
    path = Path(folder).expanduser()
    found = [path] if (path / RUN_FILE).is_file() else sorted(file.parent for file in path.rglob(RUN_FILE))
    if not found:
        raise RunFolderError(f"There is no run at {folder}: it has no {RUN_FILE}.")
    return found


def seed_folders(folder: str | os.PathLike[str]) -> list[Path]:
    """Of the runs that `train_seeds` put in a folder, begun or not, in the order of their seeds."""
    records = (path for name in (RUN_FILE, _RESERVED_FILE) for path in Path(folder).expanduser().glob(f"seed-*/{name}"))
    return sorted({path.parent for path in records}, key=lambda path: (len(path.name), path.name))


def _versions() -> dict[str, str]:
    versions = {"surefoot": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions
