"""Whole episodes in the environment's own units, and the same steps as a `Batch`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from surefoot._core.arrays import concatenate, take_rows
from surefoot._core.batch import Batch
from surefoot._core.spaces import MASK_KEY, ActionLayout, BoxAction, ObservationLayout, is_legal, mask_in, read_mask
from surefoot.errors import SpaceError

# How far a logged action may pass a bound, as a share of its size and of half its range.
_ROUNDING = 1e-4


@dataclasses.dataclass(frozen=True)
class Episode:
    """One recorded episode. Its arrays have a row for each step, and are arranged as the spaces are.

    Args:
        obs: What each action was chosen on.
        action: What the environment was given.
        reward: Of each step. A log that is only to be cloned may leave it out.
        info: The entries that `info_keys` named; NaN where the environment left one out.
        terminated: Whether the last step reached a terminal state. Otherwise the episode was cut off.
        final_obs: What the last step led to, if that is known.
        mask: Which actions were legal, as one flat row for each step and one more for `final_obs`.
    """

    obs: Any
    action: Any
    reward: np.ndarray | None = None
    info: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    terminated: bool = False
    final_obs: Any = None
    mask: np.ndarray | None = None


def episode_of(steps: Batch, observations: ObservationLayout, actions: ActionLayout) -> Episode:
    """From one environment's real steps, [time, ...], whose actions are unit actions."""
    mask = None if steps.mask is None or steps.next_mask is None else np.vstack([steps.mask, steps.next_mask[-1:]])
    return Episode(
        observations.raw(steps.obs),
        actions.to_env(steps.action),
        np.asarray(steps.reward, float),
        {key: np.asarray(values, float) for key, values in steps.info.items()},
        bool(steps.terminated[-1]),
        observations.raw(take_rows(steps.next_obs, -1)),
        None if mask is None or mask.all() else mask,
    )


def steps_of(
    episodes: Sequence[Episode],
    observations: ObservationLayout,
    actions: ActionLayout,
    needs_outcome: bool = False,
    obeys_masks: bool = True,
) -> Batch:
    """One after another, as [step, ...] with unit actions.

    With `needs_outcome`, a step that led to an unknown observation is left out.
    """
    pieces = []
    for number, episode in enumerate(episodes):
        try:
            pieces.append(_steps(episode, observations, actions, needs_outcome, obeys_masks))
        except SpaceError as error:
            raise SpaceError(f"Cannot use episode {number} of the data: {error}.") from None
    if not any(piece.valid.any() for piece in pieces):
        raise SpaceError("The data holds no steps.")
    joined = concatenate(pieces, 0)
    return joined if joined.valid.all() else take_rows(joined, joined.valid)


def _steps(
    episode: Episode, observations: ObservationLayout, actions: ActionLayout, needs_outcome: bool, obeys_masks: bool
) -> Batch:
    count, seen = _length(actions.leaves[0].pick(episode.action)), _length(observations.leaves[0].pick(episode.obs))
    if not count or seen - count not in ((0, 1) if episode.final_obs is None else (0,)):
        raise SpaceError(f"it has {seen} observations for {count} actions")
    obs = observations.read(episode.obs, (seen,))
    if seen == count:
        final = take_rows(obs, -1) if episode.final_obs is None else observations.read(episode.final_obs)
        obs = jax.tree.map(lambda rows, last: np.concatenate([rows, last[None]]), obs, final)
    for leaf in observations.leaves:
        used = leaf.pick(obs)[: count + (not episode.terminated)]
        finite = np.isfinite(used).reshape(-1, np.prod(leaf.shape, dtype=int))
        if not finite.all():
            raise SpaceError(f"{leaf.label} is NaN or infinite at step {finite.all(1).argmin()}")
    if episode.reward is None and needs_outcome:
        raise SpaceError("it has no rewards. A log needs a column of them, called reward or named by replay_data")
    reward = np.zeros(count) if episode.reward is None else np.ravel(episode.reward)
    if len(reward) != count or not np.isfinite(reward).all():
        raise SpaceError(f"it needs {count} finite rewards")
    action = actions.read(episode.action, (count,))
    action = jax.tree.map(lambda x: x.astype(np.float32) if x.dtype.kind == "f" else x, action)
    _check_bounds(episode.action, actions, count)
    masks, is_last = _masks(episode, actions, count, obeys_masks), np.arange(count) == count - 1
    if masks is not None and not (legal := is_legal(actions, action, masks[:-1])).all():
        raise SpaceError(f"its {MASK_KEY} forbids the action of step {legal.argmin()}")
    valid = np.ones(count, bool)
    if needs_outcome and seen == count and episode.final_obs is None and not episode.terminated:
        valid, is_last = ~is_last, np.roll(is_last, -1)
    fields: dict[str, Any] = {
        "obs": take_rows(obs, np.s_[:-1]),
        "action": action,
        "log_prob": np.zeros(count, np.float32),
        "reward": reward.astype(np.float32),
        "terminated": is_last & bool(episode.terminated),
        "truncated": is_last & (not episode.terminated),
        "next_obs": take_rows(obs, np.s_[1:]),
        "time": np.arange(count, dtype=np.int32),
        "valid": valid,
        "mask": take_rows(masks, np.s_[:-1]),
        "next_mask": take_rows(masks, np.s_[1:]),
    }
    return Batch(**fields)


def _check_bounds(action: Any, actions: ActionLayout, count: int) -> None:
    """Clipping would turn a log in other units into one of full power."""
    for leaf in (leaf for leaf in actions.leaves if isinstance(leaf, BoxAction)):
        given = np.asarray(leaf.pick(action), float).reshape(count, -1)
        low, high = np.ravel(leaf.space.low), np.ravel(leaf.space.high)
        slack = _ROUNDING * (leaf.scale + np.abs(given))
        for step, entry in np.argwhere((given < low - slack) | (given > high + slack))[:1]:
            raise SpaceError(
                f"{leaf.label} is {given[step, entry]:g} at step {step}, outside its bounds of {low[entry]:g} to "
                f"{high[entry]:g}. Check the units, or clip the actions if the actuator did"
            )


def _masks(episode: Episode, actions: ActionLayout, count: int, are_obeyed: bool) -> np.ndarray | None:
    if not actions.mask_sizes:
        return None
    masks, given = np.ones((count + 1, sum(actions.mask_sizes)), bool), episode.mask
    if not are_obeyed:
        return masks
    if given is None and (given := mask_in(episode.obs)) is not None and mask_in(episode.final_obs) is not None:
        masks[-1] = read_mask(actions, mask_in(episode.final_obs))
    if given is not None:
        is_nested = isinstance(given, dict | tuple)
        if (rows := len(jax.tree.leaves(given)[0] if is_nested else given)) - count not in (0, 1):
            raise SpaceError(f"it has {rows} masks for {count} actions")
        masks[:rows] = [read_mask(actions, take_rows(given, row) if is_nested else given[row]) for row in range(rows)]
    return masks


def _length(rows: Any) -> int:
    try:
        return len(rows)
    except TypeError:
        raise SpaceError("its observations and actions must have a row for each step") from None
