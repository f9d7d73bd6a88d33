"""A log that has yet to be read."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from surefoot._data.read_log import headings_in
from surefoot._settings.kinds import Optional, Text
from surefoot.errors import SettingError

# So that a log which is missing is not taken for a run's folder.
_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".log", ".lvm", ".parquet", ".xlsx", ".xls", ".mat")


@dataclasses.dataclass(frozen=True)
class Log:
    """What `read_log` takes, and which of its columns are what. Without names, they are those of `save_episodes`."""

    source: Any
    observations: Sequence[str] = ()
    actions: Sequence[str] = ()
    reward: str | None = None
    time: Sequence[str] = ()

    @classmethod
    def of(
        cls, source: object, observations: object, actions: object, reward: object = None, time: object = None
    ) -> "Log":
        names = headings_in(observations, "observations"), headings_in(actions, "actions")
        if not is_log(source):
            raise SettingError("Columns can be named only for a log: a path, a list of paths or a frame.")
        if both := set(names[0]) & set(names[1]):
            raise SettingError(f"{both.pop()!r} is named as an observation and as an action.")
        return cls(source, *names, Optional(Text()).read("reward", reward), headings_in(time, "time"))


def is_log(source: object) -> bool:
    if isinstance(source, list | tuple):
        return bool(source) and all(map(is_log, source))
    if not isinstance(source, str | os.PathLike):
        return type(source).__name__ == "DataFrame"
    path = Path(source).expanduser()
    return path.suffix != ".safetensors" if path.is_file() else not path.is_dir() and path.suffix.lower() in _SUFFIXES
