"""The step log keeps every step that was taken on a task's plant, in the plant's own units."""

import contextlib
import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from surefoot._control.controllers.guard import LARGEST_READING
from surefoot._control.controllers.spec import ControllerSpec
from surefoot._data.episode_tables import as_cell
from surefoot._files.appending import append_whole
from surefoot._files.storage import read_text, write_atomically, writing
from surefoot.errors import RunFolderError

STEPS_FILE = "steps.csv"


class Steps(NamedTuple):
    """Each array has a row for each step."""

    obs: dict[str, np.ndarray]
    """Each command was chosen on these readings. A bad reading is NaN."""
    commands: np.ndarray
    """The commands are given as they were applied."""
    age: np.ndarray
    """This counts the steps since the plant was last started, or since a break."""
    policy: np.ndarray
    """This is the number of the policy that acted. The base is 0."""


class StepLog:
    """The steps are kept in memory, and in a file on request. One thread may add to them while another reads."""

    def __init__(self, spec: ControllerSpec) -> None:
        self._spec = spec
        self._readings = spec.columns
        self._inputs = spec.input_names
        self._rows: list[list[float]] = []
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, obs: Mapping[str, Any], command: np.ndarray, age: int, policy: int) -> None:
        """Add a step. If it cannot be written, the log stays as it was, and the same step may be added again."""
        readings = self._spec.flattened(obs).astype(float).tolist()
        row = [*readings, *command.tolist(), age, policy]
        if self._file is not None:
            append_whole(self._file, _line(row))
        self._rows.append(row)

    def table(self) -> np.ndarray:
        """Give the rows as one array, which `restore` takes."""
        rows = self._rows.copy()  # another thread may be adding to them
        return np.array(rows, np.float32).reshape(-1, len(self._headings))

    def steps(self) -> Steps:
        table = self.table()
        is_plausible = np.abs(table) < LARGEST_READING
        table[~is_plausible] = np.nan
        readings, commands, counters = np.split(table, [len(self._readings), -2], axis=1)
        age, policy = counters.T.astype(int)
        return Steps(self._spec.unflattened(readings), commands, age, policy)

    def restore(self, table: np.ndarray) -> None:
        self._rows = table.tolist()

    def keep_in(self, folder: Path) -> contextlib.AbstractContextManager[object]:
        """Write each step as it comes. After a kill, the file has steps that the checkpoint lacks."""
        path = folder / STEPS_FILE
        if path.exists():
            self._rows += self._read(path)[len(self._rows) :]
        heading = io.StringIO()
        csv.writer(heading).writerow(map(as_cell, self._headings))
        write_atomically(path, heading.getvalue().encode() + b"".join(map(_line, self._rows)))
        with writing(path):
            self._file = path.open("ab", buffering=0)
        return self._file

    @property
    def _headings(self) -> list[str]:
        return [*self._readings, *self._inputs, "age", "policy"]

    def _read(self, path: Path) -> list[list[float]]:
        """Read the rows under the headings. A last line that was cut off is left out."""
        whole_lines, _, _ = read_text(path).rpartition("\n")
        rows = list(csv.reader(io.StringIO(whole_lines)))[1:]
        try:
            return np.array(rows, np.float32).reshape(len(rows), len(self._headings)).tolist()
        except ValueError:
            raise RunFolderError(
                f"{path} is not as Surefoot wrote it. Move it away, and the run goes on with its checkpoint's steps."
            ) from None


def _line(row: list[float]) -> bytes:
    """Nine digits give a float32 back exactly."""
    return ",".join(f"{value:.9g}" for value in row).encode() + b"\r\n"
