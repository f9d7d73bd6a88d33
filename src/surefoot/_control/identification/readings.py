"""A sensor that has failed still gives numbers. This module finds them, before anything is fitted."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# A few values are codes if the gap to all others is this many times the others' range.
_CODE_DISTANCE = 10.0
# They are few if they are under this share of the distinct values.
_CODE_SHARE = 0.05
# A value is also a code if the signal jumps to it and back, by this many times its usual move.
_JUMP = 12.0
# The jump must also be this share of the range of its middle readings. A smaller one is only noise.
_LEAST_JUMP = 0.2
# A reading is frozen if it stays this many times as long as those just before it did.
_FROZEN = 8
# So many readings before a run show how the signal was moving.
_RECENT = 5


def faulty_readings(readings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Flag the fault codes, and the frozen readings, of one output. NaN is neither."""
    is_code = _are_far(readings)
    is_frozen = np.zeros(len(readings), bool)
    rows = np.flatnonzero(np.isfinite(readings) & ~is_code)
    firsts = np.flatnonzero(np.diff(readings[rows], prepend=np.nan))
    if len(firsts) > 2 * _RECENT:
        values = readings[rows[firsts]]
        lengths = np.diff(firsts, append=len(rows))
        is_code[rows] = np.repeat(_are_spikes(values), lengths)
        is_frozen[rows] = np.repeat(_are_frozen(values, lengths), lengths)
        # The value at which a sensor froze was still a reading.
        is_frozen[rows[firsts]] = False
    return is_code, is_frozen & ~is_code


def _are_far(readings: np.ndarray) -> np.ndarray:
    """Each value counts once, so a code is found however much of the log it fills. A plant may truly rest at 0."""
    values = np.unique(readings[np.isfinite(readings) & (readings != 0)])
    is_far = np.zeros(len(readings), bool)
    while len(values) > 2 * _RECENT:
        gaps = np.diff(values)
        few, others = sorted(np.split(values, [gaps.argmax() + 1]), key=len)
        if len(few) > max(_CODE_SHARE * len(values), 2) or gaps.max() < _CODE_DISTANCE * np.ptp(others):
            break
        is_far |= np.isin(readings, few)
        values = others
    return is_far


def _are_spikes(values: np.ndarray) -> np.ndarray:
    """Flag the runs of one value that stand far out from both their neighbours, beside the moves around those."""
    moves = np.diff(values)
    sizes = np.pad(np.abs(moves), _RECENT, "reflect")
    around = sliding_window_view(sizes, 2 * _RECENT + 2)
    usual = np.maximum(np.median(around, 1), np.median(sizes))
    least = np.maximum(_JUMP * usual, _LEAST_JUMP * np.ptp(np.quantile(values, [0.1, 0.9])))
    is_spike = (moves[:-1] * moves[1:] < 0) & (np.minimum(abs(moves[:-1]), abs(moves[1:])) > least)
    return np.pad(is_spike, 1)


def _are_frozen(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Flag the runs at which a signal stopped dead. One that moves by single steps of its resolution may well rest."""
    moves = np.abs(np.diff(values, prepend=np.inf))
    resolution = moves.min()

    def recent(series: np.ndarray) -> np.ndarray:
        return sliding_window_view(np.pad(series, (_RECENT - 1, 0), constant_values=np.inf), _RECENT)

    is_long = lengths >= _FROZEN * recent(np.append(np.inf, lengths[:-1])).mean(1)
    was_moving = np.median(recent(moves), 1) > 1.5 * resolution
    ends_in_a_jump = np.append(moves[1:] > _JUMP * np.median(moves), False)
    # A signal that comes back from its very highest or lowest value had saturated, as an overflowing tank does.
    saturates = (values == values.max()) | (values == values.min())
    saturates[-1] = False
    return is_long & (was_moving | ends_in_a_jump) & ~saturates
