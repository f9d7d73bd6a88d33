import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from surefoot._core.arrays import concatenate, take_rows
from surefoot._core.batch import Batch
from surefoot._core.episode import Episode, episode_of
from surefoot._core.limits import Limit
from surefoot._core.spaces import ObservationLeaf
from surefoot._models.policy import Policy
from surefoot._rollout.collector import LocalCollector
from surefoot._rollout.controllers import Controller, Driver, drive_episode
from surefoot._rollout.envs.base import EnvSpec
from surefoot._rollout.episodes import EpisodeTally, play_episodes
from surefoot.errors import SpaceError

MOST_ENVS, STEPS_OF_AN_ENDLESS_TASK = 20, 1000
# Above Atari's 27,000 steps, the longest common episode.
_CAP_WITHOUT_TIME_LIMIT = 30_000


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`.

    Attributes:
        returns: The sum of the raw rewards of each episode.
        lengths: The steps of each episode.
        info: For each of `info_keys` and each cost, its sum over each episode.
        costs: The mean of each cost that has a limit, in that limit's unit: per episode, or per step.
        cost_limits: The limit of each of those costs.
        seeds: `env.reset(seed=seeds[i])` starts episode i again. `None` where an episode has no seed of its own, as in
            JAX.
        episodes: Every step, if `record` was set.
        observation_space: The environment's.
        action_space: The environment's.
    """

    returns: np.ndarray
    lengths: np.ndarray
    info: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    costs: dict[str, float] = dataclasses.field(default_factory=dict)
    cost_limits: dict[str, float] = dataclasses.field(default_factory=dict)
    seeds: list[int] | None = None
    episodes: list[Episode] | None = dataclasses.field(default=None, repr=False)
    observation_space: Space[Any] | None = dataclasses.field(default=None, repr=False)
    action_space: Space[Any] | None = dataclasses.field(default=None, repr=False)

    @property
    def within_limits(self) -> bool:
        """Whether every mean cost is at most its limit."""
        return all(self.costs[key] <= limit for key, limit in self.cost_limits.items())

    @property
    def _excess(self) -> float:
        """The sum of the costs over their limits, each as a fraction of its limit."""
        return sum(max(self.costs[key] - limit, 0) / (abs(limit) or 1) for key, limit in self.cost_limits.items())

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        """The standard deviation of the returns."""
        return float(self.returns.std())


def play(
    controller: Controller,
    collector: LocalCollector,
    episodes: int,
    keys: tuple[str, ...],
    limits: Mapping[str, Limit],
    cap: int | None = None,
    deterministic: bool = True,
    record: bool = False,
    numbered: bool = True,
) -> Evaluation:
    """`keys` are the `info_keys` that the collector was opened with. Unless `numbered`, its streams just go on."""
    spec, is_policy = collector.spec, isinstance(controller, Policy)
    chosen_cap, width = cap or episode_cap(spec), collector.count if is_policy else 1
    sums, seeds, recorded = [], list[int](), []
    for played in range(0, episodes, width):
        count, tally, kept = min(width, episodes - played), EpisodeTally(collector.count, keys), []
        seeds += ((collector.number_episodes(played) if numbered else None) or [])[:count]
        if isinstance(controller, Policy):
            batches = play_episodes(collector, controller._actor(deterministic), count, chosen_cap)
        else:
            batches = drive_episode(collector, Driver(controller), chosen_cap)
        for batch in batches:
            tally.add(batch)
            kept += [batch.replace(memory={})] * record
        sums.append(tally.running[:count])
        recorded += [episode_in(kept, index, spec) for index in range(count * record)]
    returns, lengths, *columns = np.concatenate(sums).T
    info, units = dict(zip(keys, columns, strict=True)), {"episode": episodes, "step": lengths.sum()}
    if cap is None and lengths.max() == chosen_cap:
        message = f"An episode was cut after {chosen_cap:,} steps. Set max_episode_steps to change that."
        warnings.warn(message, stacklevel=3)
    return Evaluation(
        returns,
        lengths.astype(int),
        info,
        {key: float(info[key].sum() / units[limit.per]) for key, limit in limits.items()},
        {key: limit.value for key, limit in limits.items()},
        seeds or None,
        recorded if record else None,
        spec.observations.space,
        spec.actions.space,
    )


def episode_cap(spec: EnvSpec) -> int:
    """An environment with a time limit ends its own episodes, perhaps later than it says."""
    return (spec.time_limit or 0) + _CAP_WITHOUT_TIME_LIMIT


def episode_in(batches: Sequence[Batch], index: int, spec: EnvSpec) -> Episode:
    steps = concatenate([take_rows(batch, (batch.valid[:, index], index)) for batch in batches], 0)
    return episode_of(steps, spec.observations, spec.actions)


def check_spaces(policy: Policy, spec: EnvSpec, needed: Sequence[ObservationLeaf]) -> None:
    """The environment must offer the `needed` observations, and take the policy's actions."""
    offered = {leaf.path: leaf.signature for leaf in spec.observations.leaves}
    if any(offered.get(leaf.path) != leaf.signature for leaf in needed):
        raise SpaceError(
            f"The policy observes {policy.observation_space}, but the environment gives {spec.observations.space}."
        )
    own, theirs = (
        [(leaf.path, leaf.signature) for leaf in layout.leaves] for layout in (policy._model.spec.actions, spec.actions)
    )
    if own != theirs:
        raise SpaceError(f"The policy acts in {policy.action_space}, but the environment takes {spec.actions.space}.")
