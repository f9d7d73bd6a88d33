"""A log is cut into stretches of evenly spaced rows, with its short dropouts bridged."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from surefoot._control.identification.readings import faulty_readings
from surefoot._data.read_log import require_pandas
from surefoot._data.table import TIME, Reading
from surefoot.errors import SettingError

# Up to this many missing rows are bridged. A longer gap in an input begins a new stretch.
_MOST_BRIDGED = 5
# But an input that has one value before and after a gap is taken to have kept it, for up to this many rows.
_MOST_HELD = 100
# A stretch of fewer rows is left out, since most of it would only set the model's state.
_LEAST_STRETCH_ROWS = 20
# A log of fewer rows leaves too few to hold out.
_LEAST_LOG_ROWS = 100
# The time and memory of a fit grow with the rows, so a log may have only this many.
_MOST_LOG_ROWS = 200_000
# In sample times. An interval is uneven if it is farther than this from a whole number of them.
_MOST_JITTER = 0.25
# This share of the intervals may be uneven, and as many may be zero.
_MOST_UNEVEN_SHARE = 0.2
# The model's sample time may differ by this share from a whole multiple of the log's.
_DT_TOLERANCE = 0.02


class Stretches(NamedTuple):
    """The stretches of a log are laid end to end, in arrays with the axes [row, signal]."""

    inputs: np.ndarray
    """The commands are followed by the measured disturbances."""
    outputs: np.ndarray
    """A dropout is interpolated."""
    is_read: np.ndarray
    """This flags each output that was read, and not interpolated."""
    age: np.ndarray
    """This counts the rows since each row's stretch began."""

    def pieces(self) -> list[slice]:
        """Give the rows of each stretch."""
        edges = [*np.flatnonzero(self.age == 0), len(self.age)]
        return [slice(start, stop) for start, stop in itertools.pairwise(edges)]

    def without(self, rows: slice) -> "Stretches":
        """Give the log with no readings in these rows. A new stretch begins after them."""
        is_read = self.is_read.copy()
        is_read[rows] = False
        return self._replace(is_read=is_read)._restarted(np.arange(len(self.age)) == rows.stop)

    def split_at_dropouts(self) -> "Stretches":
        """Make a stretch with no readings of each long dropout, for a model whose state is made of its readings."""
        before, after = _nearest_rows(self.is_read)
        is_lost = (after - before > _MOST_BRIDGED + 1).any(1)
        return self._replace(is_read=self.is_read & ~is_lost[:, None])._restarted(np.diff(is_lost, prepend=False))

    def _restarted(self, is_first: np.ndarray) -> "Stretches":
        rows = np.arange(len(self.age))
        return self._replace(age=rows - np.maximum.accumulate(rows * (is_first | (self.age == 0))))


def frames_of(log: object, names: Sequence[str], time: Sequence[str]) -> list[Any]:
    """Read these columns of a log, as a frame for each separate run."""
    require_pandas()
    from surefoot._data.logs import frame_of, runs_among, tables_of

    tables = tables_of(log, [*names, *time], Reading())
    return [frame_of(run, names, time, Reading()) for run in runs_among(tables, names)]


def sample_times(frames: Sequence[Any], dt: float | None) -> tuple[float, float]:
    """Give the log's sample time and the model's, which is a whole multiple of it."""
    if not all(TIME in frame for frame in frames):
        if dt is None:
            raise SettingError("The log shows no times. Name their column with time, or give dt.")
        return dt, dt
    log_dt = _usual_interval(np.concatenate([np.diff(frame[TIME]) for frame in frames]))
    if dt is None:
        return log_dt, log_dt
    stride = max(round(dt / log_dt), 1)
    if abs(dt / log_dt / stride - 1) > _DT_TOLERANCE:
        raise SettingError(f"The log has a row every {log_dt:g}, so dt must be a whole multiple of that, not {dt:g}.")
    return log_dt, dt


def _usual_interval(intervals: np.ndarray) -> float:
    if (intervals > 0).sum() < _LEAST_LOG_ROWS:
        raise SettingError(f"The log has under {_LEAST_LOG_ROWS} different times, which is too few to fit a model.")
    multiples = intervals / np.median(intervals[intervals > 0])
    jitter = np.abs(multiples - multiples.round())
    is_uneven = (multiples < _MOST_BRIDGED) & (jitter > _MOST_JITTER)
    is_repeated = intervals == 0
    if is_uneven.mean() > _MOST_UNEVEN_SHARE or is_repeated.mean() > _MOST_UNEVEN_SHARE:
        raise SettingError("The log's rows are not evenly spaced. Resample it, or leave its times out and give dt.")
    mean = intervals[multiples.round() == 1].mean()
    return float(f"{mean:.6g}")


def stretches_of(
    frames: Sequence[Any], inputs: Sequence[str], outputs: Sequence[str], log_dt: float, model_dt: float
) -> tuple[Stretches, list[str]]:
    """Give the frames' stretches at the model's sample time, and a sentence on each thing that was mended."""
    rows = sum(map(len, frames)) * log_dt / model_dt
    if rows > _MOST_LOG_ROWS:
        raise SettingError(
            f"The log has {rows:,.0f} rows, and the limit is {_MOST_LOG_ROWS:,}. Give a longer dt, or a part."
        )
    grids = []
    for frame in frames:
        grids += _on_grids(frame, [*inputs, *outputs], log_dt)
    return stretches_in(grids, len(inputs), stride=round(model_dt / log_dt))


def stretches_in(grids: Sequence[np.ndarray], inputs: int, stride: int = 1) -> tuple[Stretches, list[str]]:
    """Give the grids' stretches, thinned by `stride`, and a sentence on each thing that was mended.

    A grid has evenly spaced rows, with NaN for what is missing, and its first `inputs` columns are the inputs. Faulty
    readings are blanked out in place.
    """
    missing = sum(np.isnan(grid).sum() for grid in grids)
    fault_codes, frozen = np.sum([_blank_faults(grids, column) for column in range(inputs, grids[0].shape[1])], 0)
    notes = []
    if fault_codes:
        notes.append(f"{fault_codes:,} readings lay far from the others, and were taken for fault codes.")
    if frozen:
        notes.append(f"{frozen:,} readings were frozen, and were left out.")
    if missing:
        notes.append(f"{missing:,} values were missing.")

    pieces = []
    for grid in grids:
        pieces += [_bridged(piece, inputs, stride) for piece in _between_gaps(grid, inputs)]
    pieces = [each for each in pieces if len(each.age) >= _LEAST_STRETCH_ROWS and each.is_read.sum(0).min() > 1]
    if np.min(sum(piece.is_read.sum(0) for piece in pieces)) < _LEAST_LOG_ROWS:
        raise SettingError(
            f"The log has under {_LEAST_LOG_ROWS} rows in unbroken stretches with every signal, which is too few. If a "
            f"column is logged only when it changes, name it in hold= of read_log, or with --hold. {' '.join(notes)}"
        )
    if len(pieces) > 1:
        notes.append(f"It was read as {len(pieces):,} separate stretches.")
    fields = zip(*pieces, strict=True)
    return Stretches(*map(np.concatenate, fields)), notes


def _on_grids(frame: Any, names: Sequence[str], dt: float) -> list[np.ndarray]:
    """A missing row becomes NaN, a repeated stamp keeps its last row, and a long gap begins a new grid."""
    values = frame[list(names)].to_numpy(float)
    steps = np.diff(frame[TIME], prepend=0) / dt if TIME in frame else np.ones(len(values))
    # A logger may write the plant at rest and then the step under its first stamp. Nothing else shows that rest.
    steps[1:2] = np.maximum(steps[1:2], 1)
    # A long gap is shortened to the least that is not held, so that it takes no memory.
    places = np.minimum(steps.round(), _MOST_HELD + 2).astype(int).cumsum()
    places -= places[0]

    grid = np.full((places[-1] + 1, len(names)), np.nan)
    for column, logged in zip(grid.T, values.T, strict=True):
        is_read = np.isfinite(logged)
        column[places[is_read]] = logged[is_read]
    follows_long_gap = np.diff(places) > _MOST_HELD + 1
    return np.split(grid, places[1:][follows_long_gap])


def _blank_faults(grids: Sequence[np.ndarray], column: int) -> tuple[int, int]:
    """Set one output's fault codes and frozen readings to NaN, and give the number of each."""
    is_code, is_frozen = faulty_readings(np.concatenate([grid[:, column] for grid in grids]))
    edges = np.cumsum([len(grid) for grid in grids])[:-1]
    for grid, is_faulty in zip(grids, np.split(is_code | is_frozen, edges), strict=True):
        grid[is_faulty, column] = np.nan
    return is_code.sum(), is_frozen.sum()


def _nearest_rows(is_read: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the row of the reading at or before each entry, and at or after it. Where none is, one outside stands in."""
    rows = np.arange(len(is_read))[:, None]
    before = np.maximum.accumulate(np.where(is_read, rows, -1))
    after = np.minimum.accumulate(np.where(is_read, rows, len(rows))[::-1])[::-1]
    return before, after


def _between_gaps(grid: np.ndarray, inputs: int) -> list[np.ndarray]:
    """Split a grid wherever an input is unknown. A model can be simulated through a gap in its outputs."""
    driven = grid[:, :inputs]
    before, after = _nearest_rows(~np.isnan(driven))
    padded = np.pad(driven, [(0, 1), (0, 0)], constant_values=np.nan)
    earlier, later = (np.take_along_axis(padded, rows, 0) for rows in (before, after))
    most_missing = np.where(earlier == later, _MOST_HELD, _MOST_BRIDGED)
    is_kept = ((after - before <= most_missing + 1) & ~np.isnan(earlier + later)).all(1)
    edges = np.flatnonzero(np.diff(is_kept, prepend=False, append=False))
    pieces = [grid[start:stop] for start, stop in edges.reshape(-1, 2) if stop - start >= _LEAST_STRETCH_ROWS]
    return [piece for piece in pieces if np.isfinite(piece).any(0).all()]


def _bridged(grid: np.ndarray, inputs: int, stride: int) -> Stretches:
    """An input is held through a dropout and averaged over a stride. An output is interpolated and sampled."""
    rows = np.arange(len(grid))
    filled = grid.copy()
    for place, column in enumerate(filled.T):
        read_rows = rows[~np.isnan(column)]
        if place < inputs:
            latest = np.maximum(np.searchsorted(read_rows, rows, "right") - 1, 0)
            column[:] = column[read_rows[latest]]
        else:
            column[:] = np.interp(rows, read_rows, column[read_rows])

    ticks = len(grid) // stride
    mean_inputs = filled[: ticks * stride, :inputs].reshape(ticks, stride, inputs).mean(1)
    samples = np.s_[: ticks * stride : stride, inputs:]
    return Stretches(mean_inputs, filled[samples], ~np.isnan(grid[samples]), np.arange(ticks))
