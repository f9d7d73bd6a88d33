"""Settings as strict JSON."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.errors import RunFolderError
from surefoot.schedules import Schedule

FORMAT = 1
OWN_CODE = "python object"
"""The one key of a record that only names something from the user's code."""


def to_record(value: Any) -> Any:
    if isinstance(value, np.generic):
        return to_record(value.item())
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike) or type(value).__module__ == Schedule.__module__:
        return str(value)
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: to_record(entry) for key, entry in value.items()}
    if type(value) in (list, tuple):
        return [to_record(entry) for entry in value]
    named = value if hasattr(value, "__qualname__") and hasattr(value, "__module__") else type(value)
    return {OWN_CODE: f"{named.__module__}:{named.__qualname__}"}


def own_code_in(record: Any) -> list[str]:
    """The names of the user's objects that a record mentions, and so cannot bring back."""
    if isinstance(record, dict):
        return [str(record[OWN_CODE])] if OWN_CODE in record else own_code_in(list(record.values()))
    return [name for entry in record for name in own_code_in(entry)] if isinstance(record, list) else []


def check_format(record: Any, path: Path) -> None:
    number = record.get("format") if isinstance(record, dict) else None
    if not isinstance(number, int) or number < 1:
        raise RunFolderError(f"{path} has no format number, so it is not a Surefoot file.")
    if number > FORMAT:
        raise RunFolderError(f"{path} has format {number}, but this Surefoot reads up to {FORMAT}. Upgrade Surefoot.")
