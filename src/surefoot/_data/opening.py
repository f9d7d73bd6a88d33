"""From a file of any kind, or a frame, to a table."""

import dataclasses
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet
import scipy.io

from surefoot._data.cells import Kind, kind_of_column
from surefoot._data.delimited import read_delimited
from surefoot._data.headings import LONGEST_FOOTER, ROWS_SEARCHED, find_layout, footer_length
from surefoot._data.table import Column, Reading, Table, check_size, folded
from surefoot._remote.resources import check_fits
from surefoot.errors import SettingError, SurefootError
from surefoot.errors._hints import nearest

MOST_BYTES = 2**30
_BYTES_PER_CELL = 32


def open_table(source: object, reading: Reading) -> Table:
    if isinstance(source, pd.DataFrame):
        return _tidied(_of_frame(source, "The frame", reading))
    if not isinstance(source, str | os.PathLike):
        raise SettingError(f"A log is a path, a list of paths or a pandas frame, not {type(source).__name__}.")
    path = Path(source).expanduser()
    if not path.is_file():
        raise SettingError(f"Cannot read {path}: {'it is not a file' if path.exists() else 'there is no such file'}.")
    _check_bytes(path, path.stat().st_size)
    try:
        return _tidied(_READERS.get(path.suffix.lower(), read_delimited)(path, reading))
    except (SurefootError, MemoryError, Warning):
        raise
    except Exception as error:  # each library has its own for a damaged file
        raise SettingError(f"Cannot read {path}: {str(error).strip():.300}") from error


def _check_bytes(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise SettingError(f"{path} holds {size / 2**30:.1f} GiB, and a log may hold {MOST_BYTES // 2**30} GiB.")


def _check_cells(path: Path, rows: int, columns: int) -> None:
    check_size(str(path), rows, columns)
    check_fits(rows * columns * _BYTES_PER_CELL, f"Reading {path}")


def _tidied(table: Table) -> Table:
    """A column with no heading is an index or padding, unless it holds the time stamps."""
    columns = []
    for column in table.columns:
        if column.heading and not column.heading.startswith("Unnamed: "):
            columns.append(column)
        elif kind_of_column(column) is Kind.STAMP:
            columns.append(dataclasses.replace(column, heading="time"))
    if not columns or not len(columns[0].cells):
        raise SettingError(f"{table.source} holds no rows of data.")
    return Table(table.source, columns)


def _of_frame(frame: Any, source: str, reading: Reading) -> Table:
    names = frame.index.names
    has_index = (any(names) and not set(names) & set(frame.columns)) or frame.index.dtype.kind in "mM"
    frame = frame.rename_axis([name or "" for name in names]).reset_index(drop=not has_index, allow_duplicates=True)
    columns = [Column(str(name).strip(), cells, source, "", reading.decimal) for name, cells in frame.items()]
    return Table(source, columns)


def _read_parquet(path: Path, reading: Reading) -> Table:
    shape = pyarrow.parquet.read_metadata(path)
    _check_cells(path, shape.num_rows, shape.num_columns)
    return _of_frame(pd.read_parquet(path), str(path), reading)


def _read_workbook(path: Path, reading: Reading) -> Table:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            _check_bytes(path, sum(member.file_size for member in archive.infolist()))
    elif path.suffix.lower() == ".xls" and _is_text(path):  # as many loggers name theirs
        return read_delimited(path, reading)
    sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="calamine")
    if reading.sheet is not None and reading.sheet not in sheets:
        raise SettingError(f"{path} has no sheet {reading.sheet!r}.{nearest(reading.sheet, sheets)}")
    tables = {
        name: table
        for name, cells in sheets.items()
        if reading.sheet in (None, name) and (table := _of_sheet(cells, str(path), reading))
    }
    matches = {name: len(set(map(folded, x.headings)) & set(map(folded, reading.wanted))) for name, x in tables.items()}
    best = [name for name in tables if matches[name] == max(matches.values())]
    if len(best) > 1:
        raise SettingError(f"{path} has data on the sheets {best}. Say which with sheet= in read_log, or with --sheet.")
    if not best:
        raise SettingError(f"{path} has no rows of numbers under headings.")
    return tables[best[0]]


def _is_text(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) != b"\xd0\xcf\x11\xe0"


def _of_sheet(cells: Any, source: str, reading: Reading) -> Table | None:
    if (layout := find_layout(cells.head(ROWS_SEARCHED).to_numpy().tolist(), reading.wanted)) is None:
        return None
    data = cells.iloc[layout.heading_rows.stop :]
    data = data[(data != "").any(axis=1)].reset_index(drop=True)
    data = data.iloc[: len(data) - footer_length(data.tail(LONGEST_FOOTER).to_numpy().tolist(), source)]
    named = zip(layout.headings, data.mask(data == "").items(), layout.units, strict=False)
    return Table(source, [Column(name, own, source, unit, reading.decimal) for name, (_, own), unit in named])


def _read_matlab(path: Path, reading: Reading) -> Table:
    """Each vector is a column. A matrix `x` gives `x/0`, `x/1` and so on, and a struct gives `run.speed`."""
    if scipy.io.matlab.matfile_version(str(path))[0] == 2:
        raise SettingError(f"{path} is in MATLAB's format 7.3, which is not read. Save it with the option -v7.")
    _check_cells(path, sum(int(np.prod(shape)) for _, shape, _ in scipy.io.whosmat(path)), 1)
    vectors = dict(_vectors(scipy.io.loadmat(path, simplify_cells=True), ""))
    if not vectors:
        raise SettingError(f"{path} holds no vectors of numbers. Save a table or a timetable with writetable.")
    wanted = set(map(folded, reading.wanted))
    lengths = {len(x) for name, x in vectors.items() if folded(name) in wanted} or set(map(len, vectors.values()))
    if len(lengths) > 1:
        sizes = {name: len(vector) for name, vector in vectors.items()}
        raise SettingError(f"{path} holds vectors of several lengths: {sizes!s:.300}. Name columns of one length.")
    return _of_frame(pd.DataFrame({name: x for name, x in vectors.items() if len(x) in lengths}), str(path), reading)


def _vectors(variables: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, np.ndarray]]:
    for name, value in variables.items():
        if isinstance(value, Mapping):
            yield from _vectors(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size and not name.startswith("__"):
            if value.ndim == 1:
                yield prefix + name, value
            elif value.ndim == 2:
                signals = value.T if value.shape[0] >= value.shape[1] else value
                yield from ((f"{prefix}{name}/{index}", signal) for index, signal in enumerate(signals))


_READERS = {".parquet": _read_parquet, ".pq": _read_parquet, ".mat": _read_matlab}
_READERS |= dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], _read_workbook)
