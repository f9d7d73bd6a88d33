import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from surefoot._runs.files import writing
from surefoot.errors import RunFolderError

METRICS_FILE = "metrics.jsonl"


def append_metrics(folder: Path, metrics: Mapping[str, Any]) -> None:
    path, line = folder / METRICS_FILE, json.dumps(metrics, allow_nan=False).encode() + b"\n"
    with writing(path), path.open("ab", buffering=0) as file:
        size = file.tell()
        try:
            while line:
                line = line[file.write(line) :]
        except OSError:
            file.truncate(size)  # a full disk must not leave half a line
            raise


def sync_metrics(folder: Path) -> None:
    path = folder / METRICS_FILE
    with writing(path), path.open("ab") as file:
        os.fsync(file.fileno())


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """The whole lines. A last one that is still being written, or was cut off, is left out."""
    try:
        metrics = [json.loads(line) for line in _lines(folder)]
    except (OSError, ValueError, RecursionError) as error:
        raise RunFolderError(f"Cannot read {folder / METRICS_FILE}: {error}.") from None
    if not all(isinstance(line, dict) and {"step", "seconds"} <= line.keys() for line in metrics):
        raise RunFolderError(f"{folder / METRICS_FILE} is damaged: a line lacks its step or seconds.")
    return metrics


def latest_metrics(folder: Path) -> dict[str, Any] | None:
    """The last whole line, without reading the rest."""
    try:
        with (folder / METRICS_FILE).open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 2**15, 0))
            return json.loads(file.read().split(b"\n")[-2])
    except (OSError, ValueError, IndexError):
        return None


def cut_metrics(folder: Path, updates: int) -> list[dict[str, Any]]:
    """Drop the lines of later updates, which a resumed run will write again. Gives those that stay."""
    path = folder / METRICS_FILE
    with writing(path), path.open("ab") as file:
        file.truncate(sum(len(line) + 1 for line in _lines(folder)[:updates]))
    return read_metrics(folder)


def _lines(folder: Path) -> list[bytes]:
    path = folder / METRICS_FILE
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []
