"""These files are either whole or refused, since they are written atomically and have a checksum."""

import contextlib
import hashlib
import json
import os
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from safetensors import SafetensorError, safe_open

from surefoot._remote.resources import check_fits
from surefoot._settings.documents import decoded, parse_json
from surefoot.errors import RunFolderError

Folder: TypeAlias = str | os.PathLike[str]

FORMAT = 1  # of run folders and saved policies; a new number needs a migration
MODEL_FORMAT = 2  # of models from a log; format 1 has neither gains and lags, nor the kind of the model
_MOST_TEXT_BYTES = 2**31  # no record or log of metrics comes near it
_BYTES_PER_PARSED_BYTE = 6  # the memory that a byte of JSON is allowed once it is parsed
_MOST_HEADER_BYTES = 100_000_000  # the safetensors library reads no larger header
_HEADER_ALIGNMENT = 8  # bytes, which is the size of the widest type that is stored
_SECONDS_OF_PATIENCE = 5.0  # for another program to let go of a file, on Windows
# These are the names that safetensors has for NumPy's types.
_TYPE_NAMES = {
    "bool": "BOOL",
    "int8": "I8",
    "int16": "I16",
    "int32": "I32",
    "int64": "I64",
    "uint8": "U8",
    "uint16": "U16",
    "uint32": "U32",
    "uint64": "U64",
    "bfloat16": "BF16",
    "float16": "F16",
    "float32": "F32",
    "float64": "F64",
    "complex64": "C64",
}


class DamagedFileError(RunFolderError):
    """A file is cut off, has been altered, or holds something other than what was asked for."""


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure of the system within the block into an error that names the file."""
    try:
        yield
    except OSError as error:
        raise RunFolderError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_atomically(path: Path, content: bytes) -> None:
    with _replacing(path) as partial:
        partial.write_bytes(content)


@contextlib.contextmanager
def _replacing(path: Path, keep_old_as: Path | None = None) -> Iterator[Path]:
    """Yield a file to write, which takes the place of `path` once it is whole."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            yield partial
            with partial.open("ab") as file:
                os.fsync(file.fileno())
            if keep_old_as is not None and path.exists():
                rename(path, keep_old_as)
            rename(partial, path)
        finally:
            partial.unlink(missing_ok=True)


def rename(path: Path, target: Path) -> None:
    """Windows refuses while another program, such as a virus scanner, holds either file. That is mostly brief."""
    deadline = time.monotonic() + _SECONDS_OF_PATIENCE
    while True:
        try:
            path.replace(target)
            return
        except PermissionError:
            if sys.platform != "win32" or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def write_json(path: Path, record: Mapping[str, Any]) -> None:
    text = json.dumps({"format": FORMAT, **record}, indent=2, allow_nan=False)
    write_atomically(path, text.encode() + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        record = parse_json(read_text(path))
    except (ValueError, RecursionError) as error:
        raise RunFolderError(f"Cannot read {path}: {error}.") from None
    check_format(record, path)
    return record


def read_text(path: Path) -> str:
    """Read a text file, as any editor may have saved it."""
    try:
        size = path.stat().st_size
        if size > _MOST_TEXT_BYTES or not path.is_file():
            raise RunFolderError(f"Cannot read {path}: it is no file of at most {_MOST_TEXT_BYTES // 2**30} GiB.")
        check_fits(size * _BYTES_PER_PARSED_BYTE, f"Reading {path}")
        return decoded(path.read_bytes())
    except OSError as error:
        raise RunFolderError(f"Cannot read {path}: {error.strerror}.") from None


def write_arrays(
    path: Path, arrays: Mapping[str, Any], record: Mapping[str, Any], keep_old_as: Path | None = None
) -> None:
    """Write a safetensors file. Its JSON record is in its header, so that the two are replaced together."""
    host = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps({"format": FORMAT, **record}, allow_nan=False)
    # The library's writers either copy every array, or lose the file's permissions and the cause of an error.
    metadata = {"record": text, "sha256": _digest(host, text)}
    # Types that it cannot read, such as complex128 and float8, are stored as bytes.
    other_types = {}
    for name, array in host.items():
        if array.dtype.name not in _TYPE_NAMES:
            other_types[name] = (array.dtype.name, array.shape)
            host[name] = np.asarray(_bytes(array))
    if other_types:
        metadata["types"] = json.dumps(other_types)
    # With the widest types first, every array is aligned.
    widest_first = dict(sorted(host.items(), key=lambda item: -item[1].itemsize))
    header = _header(widest_first, metadata)
    if len(header) > _MOST_HEADER_BYTES:
        raise RunFolderError(
            f"Cannot write {path}: its record would take {len(header) / 1e6:,.0f} MB, and the limit is "
            f"{_MOST_HEADER_BYTES // 10**6} MB. Give large values to report.envs as arrays, and not as lists."
        )
    with _replacing(path, keep_old_as) as partial, partial.open("wb") as file:
        file.write(len(header).to_bytes(8, "little"))
        file.write(header)
        file.writelines(map(_bytes, widest_first.values()))


def _header(arrays: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> bytes:
    """Return the padded header of a safetensors file that holds these arrays in this order."""
    entries: dict[str, object] = {"__metadata__": metadata}
    start = 0
    for name, array in arrays.items():
        end = start + array.nbytes
        entries[name] = {"dtype": _TYPE_NAMES[array.dtype.name], "shape": array.shape, "data_offsets": [start, end]}
        start = end
    header = json.dumps(entries).encode()
    return header + b" " * (-len(header) % _HEADER_ALIGNMENT)


def read_arrays(path: Path, *kinds: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Read the arrays and the record of a file, which must be of one of the kinds that `kind_of_file` gives."""
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        for name, (dtype, shape) in json.loads(header.get("types", "{}")).items():
            arrays[name] = arrays[name].view(jnp.dtype(dtype)).reshape(shape)
        record = json.loads(header.get("record", "{}"))
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError, SafetensorError) as error:
        raise DamagedFileError(f"{path} is damaged or cut off: {error}.") from None
    intact = header.get("sha256") == _digest(arrays, header.get("record", ""))
    # A newer format may have another checksum, so its number is read first.
    if intact or (isinstance(record, dict) and isinstance(record.get("format"), int)):
        is_model = isinstance(record, dict) and kind_of_file(record) == "model"
        check_format(record, path, MODEL_FORMAT if is_model else FORMAT)
    if not intact:
        raise DamagedFileError(f"{path} is damaged, or is not a Surefoot file: its checksum does not match.")
    found = kind_of_file(record)
    if found not in kinds:
        raise DamagedFileError(f"{path} holds a {found}, not a {kinds[0]}.")
    return arrays, record


def kind_of_file(record: Mapping[str, Any]) -> str:
    if "state" in record:
        return "checkpoint"
    if "controller" in record:
        return "controller"
    return "model" if "model" in record else "policy"


def _digest(arrays: Mapping[str, np.ndarray], text: str) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(_bytes(array))
    return digest.hexdigest()


def _bytes(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def check_format(record: object, path: Path, newest: int = FORMAT) -> None:
    """Refuse a record that has no format number, or one from a later release."""
    number = record.get("format") if isinstance(record, dict) else None
    if not isinstance(number, int) or number < 1:
        raise RunFolderError(f"{path} has no format number, so it is not a Surefoot file.")
    if number > newest:
        raise RunFolderError(f"{path} has format {number}, but this Surefoot reads up to {newest}. Upgrade Surefoot.")
