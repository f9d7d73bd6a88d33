"""Every kind of model is judged on the same rows: a quarter of the log, in which the inputs move."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from surefoot._control.identification.fit import rms
from surefoot._control.identification.regressors import running_means
from surefoot._control.identification.stretches import Stretches

Forecast: TypeAlias = Callable[[Sequence[slice]], np.ndarray]
"""It simulates each window of rows from the readings before it, and gives [row, output] for the whole log."""

# This share of the rows is held out.
_HELD_OUT_SHARE = 0.25
# So many places are tried for them, from the log's end back to its second quarter.
_PLACES = 9
# They must have at least this share of the inputs' movement, which is half of their due.
_LEAST_MOVEMENT = 0.125
# They may have no more than this share of any input's, or too little would be left to learn from.
_MOST_MOVEMENT = 0.65
# The first tenth of a stretch, up to so many rows, only sets a model's state.
_MOST_WARM_UP = 50


class Validation:
    """It cuts the held-out rows into windows, and scores forecasts of them.

    Attributes:
        log: The log.
        held_out: The rows, or `None` if the inputs move at one place alone. All rows are then both learnt and judged.
    """

    def __init__(self, log: Stretches) -> None:
        self.log = log
        self.held_out = _held_out_rows(log)

    @functools.cached_property
    def is_learnt(self) -> np.ndarray:
        """This flags the rows from which a model learns before it is judged."""
        flags = np.ones(len(self.log.age), bool)
        flags[self.held_out or slice(0)] = False
        return flags

    def windows(self, length: float = math.inf, is_whole: bool = False) -> list[slice]:
        """Cut the judged rows, or the whole log, into windows of no more than this length that lie within stretches."""
        log = self.log
        judged = self.held_out or slice(0, len(log.age))
        parts = [slice(0, judged.start), judged, slice(judged.stop, len(log.age))] if is_whole else [judged]
        stride = int(min(length, len(log.age)))
        windows = []
        for piece in log.pieces():
            warm_up = min((piece.stop - piece.start) // 10 + 1, _MOST_WARM_UP)
            if self.held_out is None:
                # The one step must not be a part of what is known.
                moves = np.abs(log.inputs[piece] - log.inputs[piece.start]) > np.ptp(log.inputs, axis=0) / 4
                warm_up = min([warm_up, *np.flatnonzero(moves.any(1))[:1]])
            for part in parts:
                last = min(piece.stop, part.stop)
                firsts = range(max(piece.start + warm_up, part.start), last, stride)
                windows += [slice(first, min(first + stride, last)) for first in firsts]
        return windows

    def errors(self, forecast: Forecast, length: float = math.inf, is_whole: bool = False) -> np.ndarray:
        """Give each output's root mean square error over those windows."""
        windows = self.windows(length, is_whole)
        return rms(forecast(windows) - self.log.outputs, self.log.is_read & self.flags_of(windows)[:, None])

    def flags_of(self, windows: Sequence[slice]) -> np.ndarray:
        flags = np.zeros(len(self.log.age), bool)
        for window in windows:
            flags[window] = True
        return flags

    def holding(self, windows: Sequence[slice]) -> np.ndarray:
        """This is the forecast that holds the last reading."""
        held = self.log.outputs.copy()
        for window in windows:
            held[window] = self.log.outputs[window.start - 1]
        return held


def _held_out_rows(log: Stretches) -> slice | None:
    """Give a quarter that has its share of the inputs' moves, and of the time in which they take effect.

    Of those it is the most like the whole log. One with levels of its own would judge only how a model extrapolates.
    """
    count = len(log.age)
    moves = np.abs(np.diff(log.inputs, axis=0, prepend=log.inputs[:1])) * (log.age > 0)[:, None]
    departures = (log.inputs - running_means(log, log.inputs, np.array([[40 / count]]))[:, 0]) ** 2
    movement = np.stack([moves, departures], 1)
    movement /= movement.sum(0) + 1e-100
    length = round(_HELD_OUT_SHARE * count)
    signals = np.hstack([log.inputs, log.outputs])
    signals = signals / (signals.std(0) + 1e-100)
    levels = np.linspace(0.05, 0.95, 10)
    unlikeness = {}
    for start in np.linspace(count - length, length, _PLACES).astype(int).tolist():
        rows = slice(start, start + length)
        shares = movement[rows].sum(0)
        is_read = log.is_read[rows].sum(0) / log.is_read.sum(0)
        is_fair = (is_read > _LEAST_MOVEMENT).all() and (is_read < _MOST_MOVEMENT).all()
        if is_fair and shares.min(0).mean() >= _LEAST_MOVEMENT and shares.max() <= _MOST_MOVEMENT:
            unlikeness[start] = np.abs(np.quantile(signals[rows], levels, 0) - np.quantile(signals, levels, 0)).sum()
    if not unlikeness:
        return None
    start = min(unlikeness, key=unlikeness.__getitem__)
    return slice(start, start + length)
