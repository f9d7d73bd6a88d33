"""Tables that hold each tag apart, as historians export them, and the column that has a table's times."""

import dataclasses
import re
from collections.abc import Sequence

from surefoot._data.cells import Kind, kind_of_column
from surefoot._data.table import TIME, Column, Table, folded
from surefoot.errors import SettingError
from surefoot.errors._hints import nearest

_TAG = re.compile(r"(tag|var|variable|point|item|signal|channel|sensor)?[ _]?(name|id)?")
_VALUE = re.compile(r"(var|tag)?[ _]?(value|val)")
_QUALITY = re.compile(r"quality|status|validity")
_GOOD = r"(?i)good|ok$|valid$|192(\.0)?$"  # the last is OPC's code
_TIME = re.compile(r"(elapsed[ _]?)?(t|time|date[ _/]?time|time[ _]?stamp|zeit|x_value)([ _]*[(\[].*|_[a-z]{1,7})?")


def by_tag(table: Table) -> list[Table]:
    """A table for each tag, if tags have their own rows or their own time stamps. Otherwise, the table itself."""
    table = _without_bad_values(table)
    tag, value = _named(table, _TAG, Kind.TEXT), _named(table, _VALUE, None)
    if tag is None or value is None:
        return _side_by_side(table)
    times = [x for x in table.columns if kind_of_column(x) is Kind.STAMP or _TIME.fullmatch(folded(x.heading))]
    tables = []
    for name, rows in tag.cells.groupby(tag.cells, sort=False).indices.items():
        columns = [*times, dataclasses.replace(value, heading=str(name).strip())]
        tables.append(Table(table.source, [dataclasses.replace(x, cells=x.cells.iloc[rows]) for x in columns]))
    return tables


def _without_bad_values(table: Table) -> Table:
    """A historian keeps the last value where its quality is not good."""
    value, quality = _named(table, _VALUE, None), _named(table, _QUALITY, None)
    if value is None or quality is None:
        return table
    is_good = quality.cells.astype("string").str.match(_GOOD, na=False)
    if not is_good.any():
        return table
    good = dataclasses.replace(value, cells=value.cells.where(is_good))
    return Table(table.source, [good if x is value else x for x in table.columns if x is not quality])


def _named(table: Table, name: re.Pattern[str], kind: Kind | None) -> Column | None:
    found = (x for x in table.columns if name.fullmatch(folded(x.heading)) and kind in (None, kind_of_column(x)))
    return next(found, None)


def _side_by_side(table: Table) -> list[Table]:
    """As in: time, level, time, flow."""
    columns = table.columns
    is_time = [kind_of_column(x) is Kind.STAMP or bool(_TIME.fullmatch(folded(x.heading))) for x in columns]
    if len(columns) < 4 or is_time != [True, False] * (len(columns) // 2):
        return [table]
    return [Table(table.source, columns[start : start + 2]) for start in range(0, len(columns), 2)]


def time_columns(table: Table, names: Sequence[str], is_needed: bool) -> list[Column]:
    """One, or a date's and a clock's. Each file of several may call them something else.

    Unless they are named or needed, only time stamps count, since a column of numbers can stand for itself.
    """
    named = [column for name in names if (column := table.find(name)) is not None]
    stamps = [column for column in table.columns if kind_of_column(column) is Kind.STAMP]
    dates, clocks = ([x for x in stamps if _is_part(x, pattern)] for pattern in (r"[^:]*|.* 00:00:00", r"\d+:.*"))
    if len(dates) == len(clocks) == 1 and all(x is dates[0] or x is clocks[0] for x in named or stamps):
        return [*dates, *clocks]
    if named:
        return named[:1]
    if names and not is_needed and TIME not in table.headings:
        raise SettingError(f"{table.source} has no column {names[0]!r}.{nearest(names[0], table.headings)}")
    numeric = [x for x in table.columns if _TIME.fullmatch(folded(x.heading)) and (names or is_needed)]
    found = stamps or numeric
    if len(found) > 1 or (is_needed and not found):
        raise SettingError(
            f"Say with time= which column of {table.source} has the times: it has {table.headings!s:.300}."
        )
    return found


def _is_part(column: Column, pattern: str) -> bool:
    known = column.cells.dropna()
    return all(re.fullmatch(pattern, str(cell).strip()) for cell in known.iloc[:: len(known) // 20 + 1])


def joined(columns: Sequence[Column]) -> Column:
    """A date's column and a clock's, as one."""
    if len(columns) == 1:
        return columns[0]
    date, clock = (column.cells.astype("string").str.strip() for column in columns)
    return dataclasses.replace(columns[1], cells=date.str.removesuffix(" 00:00:00") + " " + clock)
