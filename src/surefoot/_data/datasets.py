"""Episodes from data that a user has."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from surefoot._core.arrays import take_rows
from surefoot._core.episode import Episode
from surefoot._core.spaces import ActionLayout, ObservationLayout, mask_in
from surefoot._data.log import Log, is_log
from surefoot._data.read_log import require_pandas
from surefoot.errors import SettingError, SpaceError
from surefoot.errors._hints import import_extra

_MINARI = "minari/"


def is_data(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return str(source).startswith(_MINARI) or is_log(source)
    is_listed = isinstance(source, tuple | list | Log)
    return is_listed or is_log(source) or hasattr(source, "iterate_episodes") or _is_evaluation(source)


def spaces_of(source: object) -> tuple[Space[Any] | None, Space[Any] | None]:
    """Those that the data itself knows."""
    opened = None if is_log(source) else _opened(source)
    return getattr(opened, "observation_space", None), getattr(opened, "action_space", None)


def read_episodes(source: object, observations: ObservationLayout, actions: ActionLayout) -> list[Episode]:
    """From a recorded evaluation, a log, a local Minari dataset, a list of episodes, or arrays."""
    if not is_data(source):
        raise SettingError(
            f"Data is an evaluation made with record=True, a log's file or frame, or minari/ID; not {source!r:.80}."
        )
    source = _opened(source)
    if isinstance(source, Log) or is_log(source):
        require_pandas()
        from surefoot._data.log_episodes import episodes_in

        return episodes_in(source if isinstance(source, Log) else Log(source), observations, actions)
    if isinstance(source, tuple | list):
        are_episodes = all(isinstance(x, Episode) for x in source)
        return list(source) if are_episodes else _from_arrays(source, actions, observations)
    if not _is_evaluation(source):
        try:
            return [episode for data in source.iterate_episodes() for episode in _from_minari(data)]
        except Exception as error:  # it reads lazily, so damage shows only now, as any error of its storage
            raise SettingError(f"Minari cannot read the dataset: {type(error).__name__}: {error}") from error
    if source.episodes is None:
        raise SettingError("This evaluation holds no steps. Make it with record=True.")
    return list(source.episodes)


def _is_evaluation(source: object) -> bool:
    return hasattr(source, "episodes") and hasattr(source, "returns") and not callable(source)


def _opened(source: object) -> Any:
    if not (isinstance(source, str) and source.startswith(_MINARI)) or Path(source).is_file():
        return source
    minari, name = import_extra("minari", "data", "A Minari dataset"), source.removeprefix(_MINARI)
    try:
        return minari.load_dataset(name, download=False)
    except FileNotFoundError:
        raise SettingError(
            f"There is no local Minari dataset {name!r}. Fetch it with: minari download {name}"
        ) from None
    except Exception as error:
        raise SettingError(f"Minari cannot read the dataset {name!r}: {error}") from None


def _from_minari(data: Any) -> Iterator[Episode]:
    """One that ends before its last step holds several. What such an end led to is not known."""
    terminated, truncated = np.ravel(data.terminations).astype(bool), np.ravel(data.truncations).astype(bool)
    fields = (data.observations, data.actions, data.rewards, mask_in(data.infos))
    stops = np.flatnonzero((terminated | truncated)[:-1]) + 1
    for start, stop in zip([0, *stops], [*stops, None], strict=True):
        obs, action, reward, mask = take_rows(fields, np.s_[start:stop])
        yield Episode(obs, action, reward, terminated=bool(terminated[start:stop][-1:].any()), mask=mask)


def _from_arrays(
    source: tuple[Any, ...] | list[Any], actions: ActionLayout, observations: ObservationLayout
) -> list[Episode]:
    """(observations, actions) or with masks as a third; each is rows, or a list with the rows of each episode."""
    if len(source) not in (2, 3):
        raise SettingError("Give arrays as (observations, actions), or as (observations, actions, masks).")
    obs, action, masks = source[0], source[1], source[2] if len(source) == 3 else None
    if not _has_episodes(obs, observations):
        episode = Episode(_arranged(obs), _arranged(action), mask=masks)
        firsts = observations.leaves[0].pick(episode.obs), actions.leaves[0].pick(episode.action)
        counts = [np.shape(rows)[:1] for rows in firsts]
        if counts[0] != counts[1]:  # a final observation somewhere among them would shift every later pair
            raise SpaceError(
                f"There are {sum(counts[0])} observations for {sum(counts[1])} actions. "
                "Give one for each, or give both as lists of episodes."
            )
        return [episode]
    if len(obs) != len(action) or (masks is not None and len(masks) != len(obs)):
        raise SpaceError(f"The observations are of {len(obs)} episodes, and the actions or masks of another number.")
    return [
        Episode(_arranged(obs[i]), _arranged(action[i]), mask=None if masks is None else masks[i])
        for i in range(len(obs))
    ]


def _has_episodes(obs: Any, observations: ObservationLayout) -> bool:
    leaf = observations.leaves[0]
    if not isinstance(obs, list | tuple | np.ndarray) or not len(obs) or (leaf.path and isinstance(obs, tuple)):
        return False
    first = leaf.pick(_arranged(obs[0]) if leaf.path else obs[0])
    return np.size(first) > np.prod(leaf.space.shape)


def _arranged(rows: Any) -> Any:
    """A list of dicts becomes a dict of lists."""
    if isinstance(rows, list) and rows and isinstance(rows[0], Mapping):
        return {key: _arranged([row[key] for row in rows]) for key in rows[0]}
    return rows
