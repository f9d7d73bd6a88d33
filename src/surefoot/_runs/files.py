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


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunFolderError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_json(path: Path, record: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, **record}, indent=2, allow_nan=False).encode() + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise RunFolderError(f"Cannot read {path}: {error}.") from None
    check_format(record, path)
    return record


def write_arrays(path: Path, arrays: Mapping[str, Any], record: Mapping[str, Any]) -> None:
    """A safetensors file. Its JSON record is in its header, so that the two are replaced together."""
    host = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps({"format": FORMAT, **record}, allow_nan=False)
    write_atomically(path, safetensors.numpy.save(host, {"record": text, "sha256": _digest(host, text)}))


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        record = json.loads(header.get("record", "{}"))
    except (OSError, ValueError, TypeError, RecursionError, safetensors.SafetensorError) as error:
        raise RunFolderError(f"{path} is damaged or cut off: {error}.") from None
    check_format(record, path)
    if header.get("sha256") != _digest(arrays, header["record"]):
        raise RunFolderError(f"{path} is damaged: its checksum does not match.")
    return arrays, record


def _digest(arrays: Mapping[str, np.ndarray], text: str) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
