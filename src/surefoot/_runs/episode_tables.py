"""Recorded episodes as a table with a row for each step, in CSV or Parquet."""

import io
import itertools
import math
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from surefoot._core.arrays import take_rows
from surefoot._core.episode import Episode
from surefoot._core.spaces import ActionLayout, ObservationLayout
from surefoot._core.spaces.layout import Layout, Leaf
from surefoot._runs.files import read_text, write_output
from surefoot.errors import SettingError
from surefoot.errors._hints import import_extra, nearest

_MOST_COLUMNS, _LONGEST_PREAMBLE = 10_000, 1000
# A spreadsheet would read a cell that starts so as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_TRUTHS = {"true": 1, "false": 0}


def table_library(path: Path) -> Any:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise SettingError(f"The table {path} must end in .csv or .parquet.")
    if path.suffix.lower() == ".parquet":
        import_extra("pyarrow", "data", "A Parquet file")
    return import_extra("pandas", "data", "A table of episodes")


def columns_of(title: str, tree: Any) -> dict[str, np.ndarray]:
    """Such as `obs/0`, `obs/speed/0`, or `action` for a single choice."""
    columns: dict[str, np.ndarray] = {}
    for path, rows in jax.tree.leaves_with_path(tree):
        name = "/".join([title, *(jax.tree_util.keystr((key,), simple=True) for key in path)])
        columns |= dict(zip(_names(name, rows.shape[1:]), rows.reshape(len(rows), -1).T, strict=True))
    return columns


def write_table(path: Path, recorded: Mapping[str, tuple[list[Episode], list[int] | None]]) -> None:
    """From each controller's episodes and their seeds."""
    pandas, frames, is_csv = table_library(path), [], path.suffix.lower() == ".csv"
    width = max(
        (x.mask.shape[1] for episodes, _ in recorded.values() for x in episodes if x.mask is not None), default=0
    )
    for name, (episodes, seeds) in recorded.items():
        for number, episode in enumerate(episodes):
            steps = np.arange(len(jax.tree.leaves(episode.action)[0]))
            following = jax.tree.map(
                lambda x, last: np.concatenate([x[1:], last[None]]), episode.obs, episode.final_obs
            )
            columns = {
                "controller": f"'{name}" if is_csv and name.startswith(_FORMULA_STARTS) else name,
                "episode": number,
                "seed": seeds and seeds[number],
                "step": steps,
                **columns_of("obs", episode.obs),
                **columns_of("action", episode.action),
                "reward": episode.reward,
                "terminated": (steps == steps[-1]) & episode.terminated,
                "truncated": (steps == steps[-1]) & (not episode.terminated),
                **columns_of("info", episode.info),
                **columns_of("next_obs", following),
            }
            if width:
                mask = np.ones((len(steps) + 1, width), bool) if episode.mask is None else episode.mask
                columns |= columns_of("mask", mask[:-1]) | columns_of("next_mask", mask[1:])
            frames.append(pandas.DataFrame(columns))
    table = pandas.concat(frames, ignore_index=True)
    write_output(path, table.to_csv(index=False).encode(errors="replace") if is_csv else table.to_parquet(index=False))


def read_table(path: Path, observations: ObservationLayout, actions: ActionLayout) -> list[Episode]:
    """Only the columns of the observation and the action are needed. Without `episode`, the table is one episode."""
    table = _opened(path)
    if "controller" in table and table["controller"].nunique() > 1:
        raise SettingError(f"{path} holds several controllers. Record the one to learn from in a file of its own.")

    def numbers(names: list[str], may_be_empty: bool = False) -> np.ndarray:
        return np.stack([_numbers(table, name, path, may_be_empty) for name in names], 1)

    def nested(title: str, layout: Layout[Any], may_be_empty: bool = False) -> Any:
        wanted = {name for leaf in layout.leaves for name in _leaf_names(title, leaf)}
        for name in (name for name in table.columns if name.startswith(f"{title}/") and name not in wanted):
            raise SettingError(f"{path} has the column {name!r}, which {layout.space} has no place for.")
        leaves = ((leaf, numbers(_leaf_names(title, leaf), may_be_empty)) for leaf in layout.leaves)
        return layout.nest(rows.reshape(len(table), *leaf.space.shape) for leaf, rows in leaves)

    def has(title: str) -> bool:
        return any(name == title or name.startswith(f"{title}/") for name in table.columns)

    obs, action = nested("obs", observations), nested("action", actions)
    following = nested("next_obs", observations, may_be_empty=True) if has("next_obs") else None
    masks = {
        x: numbers(_names(x, (sum(actions.mask_sizes),))) > 0
        for x in ("mask", "next_mask")
        if has(x) and actions.mask_sizes
    }
    named = {
        name: numbers([name])[:, 0]
        for name in ("episode", "step", "reward", "terminated", "truncated")
        if name in table
    }
    episodes = []
    for rows in _episode_rows(named, len(table), path):
        mask = (
            np.vstack([masks["mask"][rows], *masks.get("next_mask", [])[rows[-1] : rows[-1] + 1]])
            if "mask" in masks
            else None
        )
        episodes.append(
            Episode(
                take_rows(obs, rows),
                take_rows(action, rows),
                named["reward"][rows] if "reward" in named else None,
                terminated="terminated" in named and bool(named["terminated"][rows[-1]]),
                final_obs=take_rows(following, rows[-1]),
                mask=mask,
            )
        )
    return episodes


def _episode_rows(named: Mapping[str, np.ndarray], count: int, path: Path) -> list[np.ndarray]:
    """A table may have been sorted, so `episode` and `step` decide the order where it has both."""
    order = np.lexsort([named["step"], named["episode"]]) if {"episode", "step"} <= named.keys() else np.arange(count)
    zeros = np.zeros(count)
    episode, terminated, truncated = (named.get(name, zeros)[order] for name in ("episode", "terminated", "truncated"))
    ends = (np.diff(episode) != 0) | (terminated + truncated)[:-1].astype(bool)
    if "step" in named:
        gaps = np.diff(named["step"][order])
        if "episode" in named and (twice := np.flatnonzero((gaps == 0) & (np.diff(episode) == 0))).size:
            raise SettingError(
                f"{path} has step {named['step'][order[twice[0]]]:g} of episode {episode[twice[0]]:g} twice."
            )
        ends |= gaps != 1
    return np.split(order, np.flatnonzero(ends) + 1)


def _opened(path: Path) -> Any:
    pandas = table_library(path)
    try:
        if path.suffix.lower() == ".parquet":
            table = pandas.read_parquet(path)
        else:
            text = read_text(path).strip()
            _refuse_lines_above_headings(text)
            separator = max(",;\t", key=text.partition("\n")[0].count)
            options = {"skipinitialspace": True, "index_col": False, "low_memory": False}
            with warnings.catch_warnings(action="error", category=pandas.errors.ParserWarning):
                table = pandas.read_csv(io.StringIO(text), sep=separator, **options)
    except (OSError, ValueError, pandas.errors.ParserWarning) as error:
        raise SettingError(f"Cannot read {path}: {str(error).strip()}") from None
    table = table.rename(columns=_heading).dropna(how="all")
    renamed = [name[:-2] for name in table.columns if name.endswith(".1") and name[:-2] in table]  # by pandas
    for name in (*table.columns[table.columns.duplicated()], *renamed):
        raise SettingError(f"{path} has the column {name!r} twice.")
    if table.empty:
        raise SettingError(f"{path} holds no steps.")
    return table


def _refuse_lines_above_headings(text: str) -> None:
    quotes = 0
    for number, line in enumerate(itertools.islice(io.StringIO(text), _LONGEST_PREAMBLE)):
        titles = {_heading(cell.replace('"', "")).partition("/")[0] for cell in re.split("[,;\t]", line)}
        if number and {"obs", "action"} <= titles and quotes % 2 == 0:  # a quoted heading may be wrapped
            raise ValueError("it must begin with its headings. Delete the lines above them, such as a title.")
        if "obs" in titles:
            return
        quotes += line.count('"')


def _heading(name: object) -> str:
    """Only a key of the user's keeps its case."""
    title, slash, rest = str(name).strip().partition("/")
    return title.lower() + slash + rest


def _numbers(table: Any, name: str, path: Path, may_be_empty: bool) -> np.ndarray:
    if name not in table:
        raise SettingError(f"{path} has no column {name!r}, which the spaces call for.{nearest(name, table.columns)}")
    column = table[name]
    if column.dtype.kind not in "biuf":
        column = column.map(lambda cell: _TRUTHS.get(str(cell).strip().lower(), cell))
    values = import_extra("pandas", "data", "A table").to_numeric(column, errors="coerce").to_numpy(float)
    for row in np.flatnonzero(~np.isfinite(values) & ~(may_be_empty & column.isna().to_numpy()))[:1]:
        cell = "empty or NaN" if column.isna().iloc[row] else repr(str(column.iloc[row]))
        raise SettingError(f"{path}: {name} in row {row + 1} of the data is {cell}, and must be a number like 1.5.")
    return values


def _leaf_names(title: str, leaf: Leaf) -> list[str]:
    return _names("/".join([title, *map(str, leaf.path)]), leaf.space.shape)


def _names(name: str, shape: tuple[int, ...]) -> list[str]:
    if math.prod(shape) > _MOST_COLUMNS:
        raise SettingError(f"{name} has {math.prod(shape):,} entries, and a table takes at most {_MOST_COLUMNS:,}.")
    return [f"{name}/{index}" for index in range(math.prod(shape))] if shape else [name]
