"""Putting the rows of one or more tables on one clock. No value is moved, filled or resampled."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from surefoot._data.stamps import Times, readings_of
from surefoot._data.table import TIME, Column, Reading
from surefoot.errors import SettingError

_DAY = 86_400


class Part(NamedTuple):
    """The times of a table, and the numbers that are wanted of it."""

    time: Column
    values: dict[str, np.ndarray]


def aligned(parts: Sequence[Part], reading: Reading) -> Any:
    """A frame with a row for each time at which any part has one."""
    times = _settled(parts, [readings_of(part.time, reading) for part in parts])
    frames = [_in_order(part, seconds) for part, seconds in zip(parts, times, strict=True)]
    if len(frames) == 1:
        return frames[0]
    keyed = []
    for frame in frames:
        time = frame[TIME].round(9)
        # A stamp that is repeated stays so.
        keyed.append(frame.drop(columns=TIME).set_index([time, time.groupby(time).cumcount().rename(None)]))
    rows = pd.concat(keyed).groupby(level=[0, 1], sort=True)
    first = rows.first()
    clashes = (rows.max() > rows.min()).stack()
    for (time, _, heading), _ in clashes[clashes].head(1).items():
        raise SettingError(f"The files give different values of {heading} for one time, {time:g} s from their start.")
    return first.droplevel(1).reset_index()


def _settled(parts: Sequence[Part], readings: list[dict[str, Times]]) -> list[np.ndarray]:
    """Each part's seconds from the start, under the order of day and month that the stamps themselves show."""
    open_ones = [set(each) for each in readings if len(each) > 1]
    shown = {order for each in readings if len(each) == 1 for order in each} - {""}
    orders = functools.reduce(set.intersection, open_ones) if open_ones else {""}
    orders = orders & shown or orders
    if len(orders) > 1 and "ymd" in orders and _spelt_with_slashes(parts):
        orders.remove("ymd")
    ways = {
        order: _on_one_clock(parts, [each.get(order) or next(iter(each.values())) for each in readings])
        for order in sorted(orders)
    }
    first, *others = ways.values()
    if all(np.array_equal(a, b, equal_nan=True) for other in others for a, b in zip(first, other, strict=True)):
        return first
    # Read the wrong way, a log that runs on through midnight leaps by a month there.
    unbroken = [way for way in ways.values() if np.nanmax(np.diff(np.sort(np.concatenate(way)))) < _DAY]
    if len(unbroken) == 1:
        return unbroken[0]
    column = next(part.time for part, each in zip(parts, readings, strict=True) if len(each) > 1)
    choices = " or ".join(f"date_order={order!r}" for order in ways)
    raise SettingError(
        f"{column.source}: in {column.heading}, {column.cells.dropna().iloc[0]} does not show which is the day and "
        f"which the month. Say which with {choices} in read_log, or with --date-order."
    )


def _spelt_with_slashes(parts: Sequence[Part]) -> bool:
    """A year of two digits is not put first in that spelling."""
    return all("/" in str(part.time.cells.dropna().iloc[0]) for part in parts)


def _on_one_clock(parts: Sequence[Part], times: list[Times]) -> list[np.ndarray]:
    sources = {part.time.source for part in parts}
    if len({each.is_dated for each in times}) > 1:
        raise SettingError(f"Some of {sorted(sources)} have dates and some do not, so they cannot be aligned.")
    if len({each.zone is None for each in times}) > 1:
        advice = "Give the zone of the others with timezone= in read_log, or with --timezone."
        zoned = [(part, each) for part, each in zip(parts, times, strict=True) if each.zone is not None]
        if any(np.isnan(each.zone + each.seconds * 0)[np.isfinite(each.seconds)].any() for _, each in zoned):
            raise SettingError(f"The times of {zoned[0][0].time.source} have a zone, and others have none. {advice}")
        warnings.warn(
            f"Times with no zone are taken to be on the local clock of {zoned[0][0].time.source}.", stacklevel=1
        )
        times = [each if each.zone is None else each._replace(seconds=each.seconds + each.zone) for each in times]
    origin = min(each.origin for each in times)
    seconds = [each.seconds + (each.origin - origin) for each in times]
    start = min(np.nanmin(each) for each in seconds)
    return [each - start for each in seconds]


def _in_order(part: Part, seconds: np.ndarray) -> Any:
    """A log that has its newest row first is turned round."""
    frame, is_known = pd.DataFrame({TIME: seconds, **part.values}, copy=False), np.isfinite(seconds)
    if not is_known.all():
        for row in np.flatnonzero(~is_known & frame.notna().any(axis=1))[:1]:
            raise part.time.fault(row, "is no time, though the row has values.")
        frame = frame[is_known]
    gaps = np.diff(frame[TIME])
    if (gaps < 0).any():
        if (gaps > 0).any():
            raise part.time.fault(
                frame.index[np.argmax(gaps < 0) + 1],
                f"goes back by {-gaps[gaps < 0][0]:g} s. If the clocks changed there, give timezone= to read_log, or "
                "--timezone. Otherwise sort the rows, or put each run in a file of its own.",
            )
        frame = frame[::-1]
    return frame.reset_index(drop=True)
