"""A log as episodes: under the user's own headings, or under those that `save_episodes` writes."""

import dataclasses
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from surefoot._core.arrays import take_rows
from surefoot._core.episode import Episode
from surefoot._core.spaces import ActionLayout, ObservationLayout
from surefoot._core.spaces.layout import Layout
from surefoot._data.cells import Kind, kind_of_column
from surefoot._data.episode_tables import headings_of
from surefoot._data.log import Log
from surefoot._data.logs import check_columns, frame_of, tables_of
from surefoot._data.table import TIME, Column, Reading, Table, folded
from surefoot.errors import SettingError

_SYNONYMS = {
    "episode": ("episode", "episode_id", "episode_index"),
    "step": ("step", "timestep", "time_step"),
    "reward": ("reward", "rewards"),
    "terminated": ("terminated", "termination", "terminations", "terminal", "terminals", "is_terminal"),
    "truncated": ("truncated", "truncation", "truncations", "timeout", "timeouts"),
    "done": ("done", "dones", "is_done", "is_last"),
}
_NAME_THEM = " Name its own with observations= and actions=, or with --observations and --actions."
# Of the usual interval.
_GAP = 1.5


def episodes_in(log: Log, observations: ObservationLayout, actions: ActionLayout) -> list[Episode]:
    names = {
        "obs": _headings(log.observations, "obs", observations),
        "action": _headings(log.actions, "action", actions),
    }
    needed = [*names["obs"], *names["action"], *filter(None, [log.reward])]
    tables = tables_of(log.source, [*needed, *log.time], Reading())
    check_columns(tables, needed, "" if log.observations and log.actions else _NAME_THEM)
    # Files that each hold everything are separate runs. Others have a tag each, and are aligned.
    are_whole = all(table.find(name) for table in tables for name in needed)
    groups = [[table] for table in tables] if are_whole else [tables]
    return [episode for group in groups for episode in _episodes(group, log, names, observations, actions)]


def _headings(own: Sequence[str], title: str, layout: Layout[Any]) -> list[str]:
    size = sum(math.prod(leaf.space.shape) for leaf in layout.leaves)
    if own and len(own) != size:
        raise SettingError(f"{layout.space} has {size} entries, but the columns for it are {list(own)}.")
    return list(own) or headings_of(title, layout)


def _episodes(
    tables: list[Table], log: Log, names: dict[str, list[str]], observations: ObservationLayout, actions: ActionLayout
) -> list[Episode]:
    source, is_named = tables[0].source, bool(log.observations)
    tables = [_with_labels_as_numbers(table) for table in tables]
    names = names | _further_headings(tables, log, names, observations, actions)
    columns = list(dict.fromkeys(name for group in names.values() for name in group))
    finds_time = is_named and not {"episode", "step"} & names.keys()
    frame = frame_of(tables, columns, log.time, Reading(), finds_time)
    values = {title: frame[group].to_numpy() for title, group in names.items()}
    is_whole = _whole_rows(frame, names, source, may_have_dropouts=is_named)
    flags = {
        title: np.nan_to_num(values[title][:, 0]) != 0
        for title in ("terminated", "truncated", "done")
        if title in values
    }
    none = np.zeros(len(frame), bool)
    terminated = flags.get("terminated", flags.get("done", none) & ~flags.get("truncated", none))
    times = frame[TIME].to_numpy() if TIME in frame and TIME not in columns else None
    clock = values["step"][:, 0] if "step" in values else times
    ends = terminated | flags.get("truncated", none) | flags.get("done", none)
    obs, action = _nested(values["obs"], observations), _nested(values["action"], actions)
    following = _nested(values["next_obs"], observations) if "next_obs" in values else None
    episodes = []
    for rows in _episode_rows(values.get("episode"), clock, ends, is_whole, source):
        masks = [values[title][own] > 0 for title, own in [("mask", rows), ("next_mask", rows[-1:])] if title in values]
        episodes.append(
            Episode(
                take_rows(obs, rows),
                take_rows(action, rows),
                values["reward"][rows, 0] if "reward" in values else None,
                terminated=bool(terminated[rows[-1]]),
                final_obs=take_rows(following, rows[-1]),
                mask=np.vstack(masks) if "mask" in values else None,
            )
        )
    return episodes


def _with_labels_as_numbers(table: Table) -> Table:
    if (controller := table.find("controller")) is not None and controller.cells.nunique() > 1:
        raise SettingError(
            f"{table.source} holds several controllers. Record the one to learn from in a file of its own."
        )

    def numbered(column: Column) -> Column:
        if folded(column.heading) not in _SYNONYMS["episode"] or kind_of_column(column) is Kind.NUMBER:
            return column
        codes = pd.Series(pd.factorize(column.cells)[0], column.cells.index)
        return dataclasses.replace(column, cells=codes.where(codes >= 0))

    return Table(table.source, list(map(numbered, table.columns)))


def _further_headings(
    tables: list[Table], log: Log, names: dict[str, list[str]], observations: ObservationLayout, actions: ActionLayout
) -> dict[str, list[str]]:
    """Of what a table may have beside the observation and the action."""
    own = {folded(name) for group in names.values() for name in group}
    present = {folded(heading) for table in tables for heading in table.headings} - own
    found = {title: [name] for title, words in _SYNONYMS.items() for name in reversed(words) if name in present}
    if log.observations:  # in a plant's log, it is more likely the step of a sequence, or a test's
        found.pop("step", None)
    titles = {heading.partition("/")[0] for heading in present}
    if "next_obs" in titles and not log.observations:
        found["next_obs"] = headings_of("next_obs", observations)
    for title in {"mask", "next_mask"} & titles if actions.mask_sizes else ():
        found[title] = [f"{title}/{index}" for index in range(sum(actions.mask_sizes))]
    for title, space, is_named in [
        ("obs", observations.space, log.observations),
        ("action", actions.space, log.actions),
    ]:
        for extra in (heading for heading in sorted(present) if heading.startswith(f"{title}/") and not is_named):
            raise SettingError(f"{tables[0].source} has the column {extra!r}, which {space} has no place for.")
    return found | ({} if log.reward is None else {"reward": [log.reward]})


def _whole_rows(frame: Any, names: dict[str, list[str]], source: str, may_have_dropouts: bool) -> np.ndarray:
    optional = ("next_obs", "terminated", "truncated", "done")
    needed = dict.fromkeys(name for title in names if title not in optional for name in names[title])
    is_missing = frame[list(needed)].isna()
    is_whole = ~is_missing.any(axis=1).to_numpy()
    if is_whole.all():
        return is_whole
    worst, lost = is_missing.sum().idxmax(), int((~is_whole).sum())
    if not may_have_dropouts:
        row = is_missing[worst].argmax() + 1
        raise SettingError(f"{source}: {worst} in row {row} of the data is empty or a dropout, and must be a number.")
    if 2 * lost > len(frame):
        raise SettingError(
            f"{source}: {lost:,} of {len(frame):,} rows lack a value, most of them that of {worst}. "
            "If a tag is logged only when it changes, name it in hold= of read_log and pass that frame, or use --hold."
        )
    warnings.warn(
        f"{source}: {lost:,} of {len(frame):,} rows have a dropout, most in {worst}, and are left out.", stacklevel=1
    )
    return is_whole


def _nested(columns: np.ndarray, layout: Layout[Any]) -> Any:
    sizes = [math.prod(leaf.space.shape) for leaf in layout.leaves]
    parts = zip(layout.leaves, np.split(columns, np.cumsum(sizes)[:-1], 1), strict=True)
    return layout.nest(part.reshape(len(columns), *leaf.space.shape) for leaf, part in parts)


def _episode_rows(
    episode: np.ndarray | None, clock: np.ndarray | None, ends: np.ndarray, is_whole: np.ndarray, source: str
) -> list[np.ndarray]:
    """An episode also ends at a gap in time, and at a dropout."""
    order, labels = np.arange(len(ends)), np.zeros(len(ends)) if episode is None else episode[:, 0]
    if episode is not None and clock is not None:  # the table may have been sorted
        order = np.lexsort([clock, labels])
    is_same = np.diff(labels[order]) == 0
    goes_on = is_same & ~ends[order][:-1] & is_whole[order][:-1] & is_whole[order][1:]
    if clock is not None:
        gaps = np.diff(clock[order])
        for place in np.flatnonzero((gaps == 0) & is_same)[:1] if episode is not None else ():
            raise SettingError(f"{source} has step {clock[order[place]]:g} of episode {labels[order[place]]:g} twice.")
        intervals = gaps[goes_on & (gaps > 0)]
        usual = np.quantile(intervals, 0.5, method="lower") if len(intervals) else 0
        goes_on &= (gaps > 0) & (gaps <= _GAP * usual)
    return [rows for rows in np.split(order, np.flatnonzero(~goes_on) + 1) if is_whole[rows[0]]]
