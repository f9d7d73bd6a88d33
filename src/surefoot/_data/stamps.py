"""A column of times, in any of the usual spellings, as seconds."""

import contextlib
import datetime
import re
import zoneinfo
from typing import Any, NamedTuple

import dateutil.parser
import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute

from surefoot._data.cells import Kind, kind_of_column, numbers_in
from surefoot._data.table import Column, Reading
from surefoot.errors import SettingError

_DAY = 86_400
SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": float(_DAY)}
_UNIT_WORDS = {
    "ns": "ns nanos nanoseconds",
    "us": "us µs μs usec micros microseconds",
    "ms": "ms msec msecs millis milliseconds",
    "s": "s sec secs second seconds",
    "min": "min mins minute minutes",
    "h": "h hr hrs hour hours",
    "d": "d day days",
}
_ZONES_BY_HOURS = {
    -10: "HST", -9: "AKST", -8: "PST AKDT", -7: "MST PDT", -6: "CST MDT", -5: "EST CDT", -4: "AST EDT", -3: "ADT",
    0: "Z UTC GMT WET", 1: "CET MEZ BST WEST", 2: "CEST MESZ EET", 3: "EEST MSK", 9: "JST KST", 10: "AEST", 11: "AEDT",
}  # fmt: skip
_ZONES = {name: 3600 * hours for hours, names in _ZONES_BY_HOURS.items() for name in names.split()}
_PARTS = (
    r"^(?:DT#)?(?:(?P<date>.*?\d)[-T_, ]+)??"
    r"(?P<hour>\d+):(?P<minute>\d\d)(?::(?P<second>\d\d))?(?:[.,:](?P<fraction>\d+))?"
    r" ?(?:(?P<half>[AaPp])\.?[Mm]\.?)? ?(?P<zone>[-+A-Za-z][-+A-Za-z\d:]*)?$"
)
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(?P<zone>Z|[-+]\d\d:?\d\d)?)?|(?P<compact>\d{8}T\d{6}Z?)"
)
_ORDERS = {"dmy": "%d/%m/{}", "mdy": "%m/%d/{}", "ymd": "{}/%m/%d"}


class Times(NamedTuple):
    """One way to read a column. An origin beside small numbers keeps fractions of a second exact."""

    origin: float
    seconds: np.ndarray
    is_dated: bool = False
    zone: np.ndarray | None = None
    """Where the times are absolute, how far the local clock was ahead. NaN if only UTC or an offset is known."""


def readings_of(column: Column, reading: Reading) -> dict[str, Times]:
    """For each order of day, month and year that the column allows; or under "" alone, where there is no question.

    An empty cell is NaN.
    """
    cells = column.cells
    if cells.dtype.kind == "m":
        return {"": Times(0, cells.dt.total_seconds().to_numpy(float))}
    if cells.dtype.kind == "M":
        found = {"": _of_datetimes(cells)}
    elif kind_of_column(column) is not Kind.STAMP:
        return {"": _of_numbers(column, reading)}
    else:
        text = cells.astype("string").str.strip()
        found = _of_iso(text) or _of_text(column, text, reading)
    return {order: _localised(times, column, reading.timezone) for order, times in found.items()}


def _of_numbers(column: Column, reading: Reading) -> Times:
    values = numbers_in(column)
    known = values[np.isfinite(values)]
    if not len(known):
        raise SettingError(f"{column.source}: {column.heading} holds no times.")
    if known[0] % 1 == 0 and re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d[0-5]\d", f"{known[0]:.0f}"):
        digits = pd.Series(values).astype("Int64").astype("string")
        return _of_datetimes(pd.to_datetime(digits, format="%Y%m%d%H%M%S", errors="coerce"))
    unit = reading.time_unit or _unit_in(column.unit) or _unit_in(column.heading) or _unit_by_size(column, known)
    return Times(known[0] * SECONDS_IN[unit], (values - known[0]) * SECONDS_IN[unit])


def _unit_in(label: str) -> str | None:
    words = re.findall(r"[a-zµμ]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label).lower())
    if words[-2:] == ["of", "day"]:
        return None
    return next((unit for unit, names in _UNIT_WORDS.items() if words and words[-1] in names.split()), None)


def _unit_by_size(column: Column, known: np.ndarray) -> str:
    """Seconds, unless it is the size of a date since 2001 in a finer unit, or may be Excel's or MATLAB's day number."""
    for unit in ("ms", "us", "ns"):
        if 1e9 < known[0] * SECONDS_IN[unit] < 4e9:
            return unit
    is_like_a_day = 3e4 < known[0] < 6e4 or 7.2e5 < known[0] < 7.6e5
    if is_like_a_day and len(known) > 1 and 0 < np.median(np.abs(np.diff(known))) < 1:
        raise SettingError(
            f"{column.source}: {column.heading} starts at {known[0]:.10g}, which may be a day's number or seconds. "
            "Say which with time_unit='d' or time_unit='s' in read_log, or with --time-unit."
        )
    return "s"


def _of_datetimes(stamps: Any) -> Times:
    is_absolute = stamps.dt.tz is not None
    stamps = stamps.dt.tz_convert(None) if is_absolute else stamps
    origin = stamps.min().floor("s")
    seconds = ((stamps - origin) / pd.Timedelta(seconds=1)).to_numpy(float)
    return Times(origin.timestamp(), seconds, True, np.array(np.nan) if is_absolute else None)


def _of_iso(text: Any) -> dict[str, Times] | None:
    """The commonest spelling, which Arrow reads many times sooner than any other."""
    first = _ISO.fullmatch(text.loc[text.first_valid_index()])
    if first is None:
        return None
    if first["compact"]:
        text = text.str.replace(r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)", r"\1-\2-\3T\4:\5:", regex=True)
    zone = "UTC" if first["zone"] or first[0].endswith("Z") else None
    try:
        stamps = pyarrow.array(text).cast(pyarrow.timestamp("ns", zone))
    except ValueError:
        return None
    return {"": _of_datetimes(stamps.to_pandas())}


def _of_text(column: Column, text: Any, reading: Reading) -> dict[str, Times]:
    cells = pyarrow.array(text.where(text.str.contains(":", regex=False), text + " 00:00:00"), pyarrow.large_string())
    parts = pyarrow.compute.extract_regex(cells, _PARTS)
    is_known = text.notna().to_numpy()
    for row in np.flatnonzero(np.asarray(parts.is_null()) & is_known)[:1]:
        raise column.fault(row, f"is {text.iloc[row]!r:.60}, which is no time.")

    def each(part: str) -> tuple[list[str], np.ndarray]:
        """The distinct spellings of a part, and which of them each row has."""
        codes, distinct = pd.factorize(pyarrow.compute.struct_field(parts, part).fill_null("").to_pandas())
        return distinct.tolist(), codes

    def numbers(part: str, prefix: str = "0") -> np.ndarray:
        distinct, codes = each(part)
        return np.array([float(prefix + digits) for digits in distinct])[codes]

    (dates, date_codes), (halves, half_codes), (zones, zone_codes) = map(each, ("date", "half", "zone"))
    hour, half = numbers("hour"), np.array([half.upper() for half in halves])[half_codes]
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "P"))
    clock = 3600 * hour + 60 * numbers("minute") + numbers("second") + numbers("fraction", "0.")
    clock[~is_known] = np.nan
    if not any(dates):
        shows_hours = any(each("second")[0]) or any(halves)
        unit = "h" if shows_hours else "min" if any(each("fraction")[0]) else reading.time_unit
        return {"": _of_clock(column, clock, unit)}
    offsets = _zone_offsets(column, zones, zone_codes[is_known])
    found = {}
    for order, days in _days(column, dates, date_codes, is_known, reading).items():
        origin = float(np.nanmin(days))
        seconds = (days[date_codes] - origin) + clock
        if offsets is None:
            found[order] = Times(origin, seconds, True)
        else:
            is_local = np.array([zone.upper() in _ZONES and zone.upper() not in ("Z", "UTC") for zone in zones])
            local = np.where(is_local, offsets, np.nan)[zone_codes]
            found[order] = Times(origin, seconds - offsets[zone_codes], True, local)
    return found


def _of_clock(column: Column, clock: np.ndarray, first_unit: str | None) -> Times:
    """Times with no date, which start again at midnight, or at each hour if minutes come first."""
    if first_unit not in ("h", "min"):
        raise SettingError(
            f"{column.source}: {column.heading} may be hours:minutes or minutes:seconds. "
            "Say which with time_unit='h' or time_unit='min' in read_log, or with --time-unit."
        )
    period = float(_DAY)
    if first_unit == "min":
        clock, period = clock // 60 + clock % 1, period / 24
    is_known = np.isfinite(clock)
    if clock[is_known].max() < period:
        clock[is_known] = np.unwrap(clock[is_known], period=period).round(9)
    return Times(0, clock)


def _days(
    column: Column, dates: list[str], codes: np.ndarray, is_known: np.ndarray, reading: Reading
) -> dict[str, np.ndarray]:
    """The start of each date in seconds, under each order that reads them all."""
    is_open = any(re.fullmatch(r"\d\d?[-/.]\d\d?[-/.]\d+", date) for date in dates)
    orders = [reading.date_order] if reading.date_order else list(_ORDERS)
    found = {order: np.array([_day(date, order) for date in dates]) for order in (orders if is_open else [""])}
    if is_open and not reading.date_order and all(re.fullmatch(r"(\d\d?\.\d\d?\.\d+)?", date) for date in dates):
        del found["mdy"], found["ymd"]  # dots put the day first
    unread = {order: np.isnan(days)[codes] & is_known for order, days in found.items()}
    if all(rows.any() for rows in unread.values()):
        row = max(int(rows.argmax()) for rows in unread.values())
        raise column.fault(row, f"is {column.cells.iloc[row]!r:.60}, which is no date like those before it.")
    return {order: days for order, days in found.items() if not unread[order].any()}


def _day(date: str, order: str) -> float:
    with contextlib.suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d\d?[-/.]\d\d?[-/.]\d+", date):
            spelling = _ORDERS[order].format("%Y" if date[-4:].isdigit() else "%y")
            day = datetime.datetime.strptime(re.sub("[-.]", "/", date), spelling)
        else:
            day = dateutil.parser.parse(date, dayfirst=bool(re.match(r"\d\d?\W*[A-Za-z]", date)))
        return day.replace(tzinfo=datetime.UTC).timestamp()
    return np.nan


def _zone_offsets(column: Column, zones: list[str], codes: np.ndarray) -> np.ndarray | None:
    """`None` for local times, as those of a single zone that is not known are."""
    offsets, used = np.array([_zone_offset(zone) for zone in zones]), np.unique(codes)
    if not np.isnan(offsets[used]).any():
        return offsets
    if len(used) > 1:
        names = [zones[code] or "none" for code in used]
        raise SettingError(
            f"{column.source}: {column.heading} mixes the zones {names}. Write them as offsets, like +01:00."
        )
    return None


def _zone_offset(zone: str) -> float:
    if offset := re.fullmatch(r"(?:UTC|GMT)?([-+])(\d\d?):?(\d\d)?", zone):
        return float(f"{offset[1]}1") * (3600 * int(offset[2]) + 60 * int(offset[3] or 0))
    return _ZONES.get(zone.upper(), np.nan)


def _localised(times: Times, column: Column, timezone: str | None) -> Times:
    if timezone is None or times.zone is not None or not times.is_dated:
        return times
    local = pd.Series(pd.Timestamp(times.origin, unit="s") + pd.to_timedelta(times.seconds, unit="s"))
    try:
        return _of_datetimes(local.dt.tz_localize(zoneinfo.ZoneInfo(timezone), ambiguous="infer"))
    except Exception as error:  # its class depends on the version of pandas
        raise SettingError(f"{column.source}: cannot read {column.heading} in the zone {timezone!r}: {error}") from None
