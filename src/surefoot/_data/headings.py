"""Finding the headings and the data among a file's rows, with titles above them and totals below."""

import re
import warnings
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

from surefoot._data.cells import Kind, kind_of
from surefoot._data.table import folded

Row: TypeAlias = Sequence[object]

ROWS_SEARCHED, LONGEST_FOOTER = 1000, 10
# So many rows of data in a row are no part of a title.
_RUN = 3
_VALUES = (Kind.NUMBER, Kind.STAMP)
_SUMMARY = re.compile(
    r"(grand )?(total|sum|summe|average|avg|mean|median|std ?dev|min|max|minimum|maximum|count|units?)s?:?",
    re.IGNORECASE,
)
_UNIT = re.compile(
    r"\[.*\]|\(.*\)|.{0,6}[%°²³µΩ].{0,6}|\w{1,6}(/\w{1,5}(\^?\d)?)+|[mkM]?(s|m|g|l|L|V|A|W|Wh|N|Nm|Pa|bar|Hz)|[-CFKh]"
    r"|(?i:sec(ond)?s?|min(ute)?s?|hours?|days?|deg ?[cf]?|rad|rpm|psig?|gpm|cfm|ppm|pct|percent|volts?|amps?|units?)"
    r"|(?i:[dmyhs]{2,4}([-/.: ][dmyhs]{2,4})+)"
)


class Layout(NamedTuple):
    headings: list[str]
    units: list[str]
    heading_rows: range
    """From the headings to the last row above the data."""
    needed: int
    """The cells that a row must have, to reach the last column of values."""


def find_layout(rows: Sequence[Row], wanted: Collection[str]) -> Layout | None:
    """From the first rows of a file. `None` if they hold no data under headings."""
    kinds = [[kind_of(cell) for cell in row] for row in rows]
    filled = [index for index, row in enumerate(kinds) if set(row) - {Kind.EMPTY}]
    columns = _value_columns([kinds[index] for index in filled if not _is_summary(rows[index])])
    if not columns:
        return None
    is_data = {index: _is_data(kinds[index], columns) for index in filled}
    first_at = {tuple(rows[index]): index for index in reversed(filled)}
    filled = [index for index in filled if is_data[index] or first_at[tuple(rows[index])] == index]  # of joined files
    while filled and not is_data[filled[-1]]:
        filled.pop()
    for place, start in enumerate(filled):
        if not all(is_data[index] for index in filled[place : place + _RUN]):
            continue
        if not place:
            return _without_headings(rows[start], start, columns)
        above = [index for index in filled[:place] if _may_head(rows[index], kinds[index], columns)]
        if above:
            return _layout(rows, kinds, _heading_among(above, rows, kinds, columns, wanted), columns)
    return None


def footer_length(last_rows: Sequence[Row], source: str) -> int:
    """Of the totals and remarks below the data."""
    count = 0
    for row in reversed(last_rows):
        kinds = {kind_of(cell) for cell in row}
        if _is_summary(row):
            warnings.warn(f"{source} ends in a row of {str(_first(row))!r}, which is left out.", stacklevel=1)
        elif kinds - {Kind.EMPTY, Kind.TEXT}:
            break
        count += 1
    return count


def _value_columns(kinds: list[list[Kind]]) -> list[int]:
    """Those whose last cell that says anything is a number or a time stamp."""
    latest: dict[int, Kind] = {}
    for row in [row for row in kinds if set(row) & set(_VALUES)][-5:]:
        latest |= {index: kind for index, kind in enumerate(row) if kind in (*_VALUES, Kind.TEXT)}
    return sorted(index for index, kind in latest.items() if kind in _VALUES)


def _is_data(row: list[Kind], columns: list[int]) -> bool:
    own = [row[index] for index in columns if index < len(row)]
    has_value = bool(set(own) & set(_VALUES)) or (Kind.DROPOUT in own and Kind.TEXT not in own)
    return has_value and own[0] is not Kind.TEXT and (own[0] is not Kind.EMPTY or Kind.TEXT not in own)


def _may_head(row: Row, kinds: list[Kind], columns: list[int]) -> bool:
    named = sum(kinds[index] is not Kind.EMPTY for index in columns if index < len(row))
    return len(row) > columns[-1] and 2 * named >= len(columns) and Kind.TEXT in kinds


def _heading_among(
    above: list[int], rows: Sequence[Row], kinds: list[list[Kind]], columns: list[int], wanted: Collection[str]
) -> int:
    names = set(map(folded, wanted))
    matches = {index: len(names & set(map(folded, rows[index]))) for index in above}
    if any(matches.values()):
        return max(reversed(above), key=matches.__getitem__)
    above = [index for index in above if not _is_summary(rows[index])] or above
    is_nearby = {index: index >= above[-1] - _RUN for index in above}
    worded = [x for x in above if is_nearby[x] and all(kinds[x][column] not in _VALUES for column in columns)]
    heading = (worded or above)[-1]
    # Units and descriptions follow the names. In a narrow table, a row above is more likely a remark.
    while heading - 1 in worded and _is_as_full(kinds[heading - 1], kinds[heading]):
        if len(columns) < _RUN and not _holds_units(rows[heading]):
            break
        heading -= 1
    return heading


def _is_as_full(upper: list[Kind], lower: list[Kind]) -> bool:
    pairs = zip(upper, lower, strict=False)
    return len(upper) == len(lower) and all(a is not Kind.EMPTY or b is Kind.EMPTY for a, b in list(pairs)[1:])


def _holds_units(row: Row) -> bool:
    cells = [text for cell in row if (text := str(cell).strip())]
    return 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in cells) >= len(cells)


def _layout(rows: Sequence[Row], kinds: list[list[Kind]], heading: int, columns: list[int]) -> Layout:
    end, units = heading + 1, list[str]()
    while end < len(rows):
        holds_words = Kind.TEXT in kinds[end] and not set(kinds[end]) & set(_VALUES)
        if not (holds_words or _is_summary(rows[end]) or set(kinds[end]) <= {Kind.EMPTY}):
            break
        if holds_words and not units and _holds_units(rows[end]):
            units = [str(cell).strip() for cell in rows[end]]
        end += 1
    headings = [" ".join(str(cell).split()) for cell in rows[heading]]
    headings[0] = headings[0].removeprefix("# ")  # as NumPy writes them
    return Layout(headings, units + [""] * len(headings), range(heading, end), columns[-1] + 1)


def _without_headings(first: Row, start: int, columns: list[int]) -> Layout:
    """The columns are numbered from 0, as pandas does, unless its numbers are the very first row."""
    cells = [str(cell).strip() for cell in first]
    numbers = [str(index) for index in range(len(first))]
    is_heading = len(first) > 1 and cells in (numbers, ["", *numbers[:-1]])
    headings = cells if is_heading else numbers
    return Layout(headings, [""] * len(first), range(start, start + is_heading), columns[-1] + 1)


def _first(row: Row) -> object:
    return next((cell for cell in row if str(cell).strip()), "")


def _is_summary(row: Row) -> bool:
    is_named = _SUMMARY.fullmatch(str(_first(row)).strip()) is not None
    return is_named and any(kind_of(cell) is Kind.NUMBER for cell in row)
