"""Files that are either whole or refused: written atomically, and checksummed."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from surefoot._runs.records import FORMAT, check_format
from surefoot.errors import RunFolderError


class DamagedFileError(RunFolderError):
    pass


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunFolderError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_atomically(path: Path, content: bytes, keep_old_as: Path | None = None) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if keep_old_as is not None and path.exists():
                path.replace(keep_old_as)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def make_folder_of(path: Path) -> None:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)


def write_output(path: Path, content: bytes) -> None:
    """A file that the user asked for, in a folder that may not exist yet."""
    make_folder_of(path)
    write_atomically(path, content)


def write_json(path: Path, record: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, **record}, indent=2, allow_nan=False).encode() + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise RunFolderError(f"Cannot read {path}: {error}.") from None
    check_format(record, path)
    return record


def write_arrays(
    path: Path, arrays: Mapping[str, Any], record: Mapping[str, Any], keep_old_as: Path | None = None
) -> None:
    """A safetensors file. Its JSON record is in its header, so that the two are replaced together."""
    host = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps({"format": FORMAT, **record}, allow_nan=False)
    write_atomically(path, safetensors.numpy.save(host, {"record": text, "sha256": _digest(host, text)}), keep_old_as)


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        record = json.loads(header.get("record", "{}"))
    except (OSError, ValueError, TypeError, RecursionError, safetensors.SafetensorError) as error:
        raise DamagedFileError(f"{path} is damaged or cut off: {error}.") from None
    intact = header.get("sha256") == _digest(arrays, header.get("record", ""))
    # A newer format may have another checksum, so its number is read first.
    if intact or (isinstance(record, dict) and isinstance(record.get("format"), int)):
        check_format(record, path)
    if not intact:
        raise DamagedFileError(f"{path} is damaged, or is not a Surefoot file: its checksum does not match.")
    return arrays, record


def _digest(arrays: Mapping[str, np.ndarray], text: str) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
