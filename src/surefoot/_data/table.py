"""A log's cells under their headings, before any of them is read as a number or a time."""

import dataclasses
from collections.abc import Collection
from typing import Any

from surefoot.errors import SettingError

MOST_CELLS, MOST_COLUMNS = 250_000_000, 50_000

TIME = "time"


@dataclasses.dataclass(frozen=True)
class Reading:
    """What the user has said of a log. The last five settle what a file may leave open."""

    wanted: Collection[str] = ()
    """Headings that are asked for, which helps to find the row or the sheet that holds them."""
    decimal: str | None = None
    date_order: str | None = None
    time_unit: str | None = None
    timezone: str | None = None
    sheet: str | None = None


@dataclasses.dataclass(frozen=True)
class Column:
    heading: str
    cells: Any
    """A pandas series, whose index counts the rows of the data from 0."""
    source: str
    unit: str = ""
    decimal: str | None = None
    """The mark that the rest of the file has shown."""

    def fault(self, row: int, fault: str) -> SettingError:
        return SettingError(f"{self.source}: {self.heading} in row {self.cells.index[row] + 1} of the data {fault}")


@dataclasses.dataclass(frozen=True)
class Table:
    source: str
    columns: list[Column]

    @property
    def headings(self) -> list[str]:
        return [column.heading for column in self.columns]

    def find(self, heading: str) -> Column | None:
        """Case and spacing count only where they tell two headings apart."""
        found = [column for column in self.columns if column.heading == heading.strip()]
        found = found or [column for column in self.columns if folded(column.heading) == folded(heading)]
        if len(found) > 1:
            raise SettingError(f"{self.source} has the column {heading!r} twice.")
        return found[0] if found else None


def folded(heading: object) -> str:
    return " ".join(str(heading).split()).casefold()


def check_size(source: str, rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise SettingError(
            f"{source} has {rows:,} rows of {columns:,} columns. A log may have {MOST_COLUMNS:,} columns, "
            f"and {MOST_CELLS:,} cells."
        )
