"""What a cell of a log holds: a number in any country's spelling, a switch, a dropout, a time stamp or text."""

import enum
import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

from surefoot._data.table import Column
from surefoot.errors import SettingError

_PAIRS = "on/off true/false yes/no open/closed opened/close running/stopped run/stop active/inactive enabled/disabled"
_OTHER_LANGUAGES = "wahr/falsch ein/aus vrai/faux verdadero/falso"
SWITCHES = {
    word: float(word == pair.partition("/")[0])
    for pair in f"{_PAIRS} {_OTHER_LANGUAGES}".split()
    for word in pair.split("/")
}
# The commonest dropouts, which pandas is told of so that their columns still come as numbers.
USUAL_DROPOUTS = ["", "nan", "NaN", "NA", "N/A", "#N/A", "null", "NULL", "Bad", "BAD", "Bad Input", "I/O Timeout", "-"]
_DROPOUT = re.compile(
    r"[-?*#–—]+|[-+]?(nan|inf(inity)?|1\.#\w+)|n/?a|n\.a\.|null|none|nat|<\w+>|#[a-z/0 ]+[!?]?|\[-\d+\].*"
    r"|(bad|uncertain|err|fail|fault|invalid|missing|no data|no sample|no result|comm|i/o|intf|scan off|shutdown|"
    r"timeout|offline|calc failed|configure|pt created|out of serv|(over|under) ?range|not conn)"
    r"(ure|or|ed|ect|ected|ice| input| data| value| quality| timeout| fail| failure| error| shut)?( ?\(.*\))?",
    re.IGNORECASE,
)
_GAPS = "' \u00a0\u202f’"
_UNIT = "( ?[%°][A-Za-z]*| [A-Za-zµΩ][A-Za-z/²³]{0,7})"
_EXPONENT = r"([eE][-+]?\d+)?"
_CLOCK = r"\d{1,3}:\d\d(:\d\d)?([.,:]\d+)?( ?[AaPp]\.?[Mm]\.?)?( ?([A-Za-z]{1,5}|([A-Z]{3})?[-+]\d\d?(:?\d\d)?))?"
_DATE = (
    r"([A-Za-z]{3,9},? )?(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[-/. ]*[A-Za-z]{3,9}[-/., ]*\d{2,4}"
    r"|[A-Za-z]{3,9}\.? \d\d?,? \d{4}|\d{4}[-/ ][A-Za-z]{3}[-/ ]\d\d?)"
)
_STAMP = re.compile(rf"(DT#)?({_DATE}([-T_, ]+{_CLOCK})?|(\d{{8}}[T_ ]|\d+ days? )?{_CLOCK}|\d{{8}}[T_]\d{{6}}Z?)")


class Kind(enum.Enum):
    EMPTY = enum.auto()
    DROPOUT = enum.auto()
    NUMBER = enum.auto()
    STAMP = enum.auto()
    TEXT = enum.auto()


def _number(mark: str) -> str:
    """The pattern of a number with this decimal mark."""
    point, group = re.escape(mark), f"[{'.' if mark == ',' else ','}{_GAPS}]"
    return rf"[-+−]?((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)({point}\d*)?|{point}\d+){_EXPONENT}"


_NUMBERS = {mark: re.compile(_number(mark)) for mark in ".,"}
_ANY_NUMBER = re.compile(f"({_number('.')}|{_number(',')}){_UNIT}?")


def kind_of(cell: object) -> Kind:
    text = str(cell).strip()
    if not text:
        return Kind.EMPTY
    if _ANY_NUMBER.fullmatch(text) or text.lower() in SWITCHES:
        return Kind.NUMBER
    if _STAMP.fullmatch(text):
        return Kind.STAMP
    return Kind.DROPOUT if _DROPOUT.fullmatch(text) else Kind.TEXT


def kind_of_column(column: Column) -> Kind:
    """That of its first cells that say anything. One number among them makes it a column of numbers."""
    if column.cells.dtype.kind in "biufmM":
        return Kind.STAMP if column.cells.dtype.kind in "mM" else Kind.NUMBER
    known = column.cells.dropna()
    kinds = [kind_of(cell) for cell in known.iloc[:: len(known) // 200 + 1]]
    if kinds.count(Kind.STAMP) > kinds.count(Kind.NUMBER):
        return Kind.STAMP
    return Kind.TEXT if Kind.TEXT in kinds and Kind.NUMBER not in kinds else Kind.NUMBER


def mark_shown_by(cells: list[str]) -> str | None:
    """The decimal mark, if some of the cells can be read with it alone and none with the other alone."""
    fits = [{mark for mark, number in _NUMBERS.items() if number.fullmatch(cell.strip())} for cell in cells]
    marks = {mark for each in fits if len(each) == 1 for mark in each}
    return marks.pop() if len(marks) == 1 else None


def numbers_in(column: Column) -> np.ndarray:
    """Floats, with NaN for each dropout."""
    if column.cells.dtype.kind in "biuf":
        values = column.cells.to_numpy(float, na_value=np.nan)
    else:
        codes, distinct = pd.factorize(column.cells.astype(object))
        values = np.append(_read_each(column, np.asarray(distinct, object), codes), np.nan)[codes]
    return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values


def _read_each(column: Column, distinct: np.ndarray, codes: np.ndarray) -> np.ndarray:
    is_text = np.array([not isinstance(cell, int | float | np.number | np.bool_) for cell in distinct], bool)
    values = np.where(is_text, np.nan, distinct).astype(float)
    places = np.flatnonzero(is_text)
    text = _without_unit(pd.Series(distinct[places], places, "string").str.strip())
    mark = _decimal_mark(column, text)
    numbers = text[text.str.fullmatch(_NUMBERS[mark].pattern)]
    digits = numbers.str.replace(f"[{'.' if mark == ',' else ','}{_GAPS}]", "", regex=True)
    values[numbers.index] = digits.str.replace(",", ".").str.replace("−", "-").astype(float)
    values[text.index] = np.fmax(values[text.index], text.str.lower().map(SWITCHES).astype(float))
    unknown = []
    for place, cell in text.drop(numbers.index).items():
        if cell.lower() in SWITCHES or kind_of(cell) in (Kind.EMPTY, Kind.DROPOUT):
            continue
        if re.search(r"\d", cell) or np.isnan(values).all():
            example = f"1{mark}5"
            raise column.fault(int(np.argmax(codes == place)), f"is {cell!r:.60}, and must be a number like {example}.")
        unknown.append(cell)
    if unknown:
        warnings.warn(f"{column.source}: {column.heading} holds {unknown[:5]}, which count as dropouts.", stacklevel=1)
    return values


def _without_unit(text: Any) -> Any:
    """One that all the numbers with a unit share. Mixed units are left to be refused."""
    with_unit = text[text.str.fullmatch(f"({_number('.')}|{_number(',')}){_UNIT}")]
    units = with_unit.str.replace(r"^.*\d *([^\d]+)$", r"\1", regex=True).unique()
    return text.str.removesuffix(units[0]).str.strip() if len(units) == 1 else text


def _decimal_mark(column: Column, text: Any) -> str:
    point, comma = (text.str.fullmatch(_NUMBERS[mark].pattern) for mark in ".,")
    if (point != comma).any():
        return "." if (point & ~comma).sum() >= (comma & ~point).sum() else ","
    unsettled = text[point & text.str.contains(",", regex=False)]
    if column.decimal is None and len(unsettled):
        raise SettingError(
            f"{column.source}: in {column.heading}, the comma of {unsettled.iloc[0]} may mark decimals or thousands. "
            "Say which with decimal=',' or decimal='.' in read_log, or with --decimal."
        )
    return column.decimal or "."
