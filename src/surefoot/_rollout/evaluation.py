import dataclasses
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from surefoot._core.seeds import Stream, integer
from surefoot._core.spaces import ObservationLeaf
from surefoot._models.policy import Policy, check_policy
from surefoot._rollout.collector import Collector
from surefoot._rollout.envs.base import EnvRequest, EnvSpec
from surefoot._rollout.envs.reading import lacking
from surefoot._rollout.envs.source import EnvSource
from surefoot._rollout.episodes import EpisodeTally, play_episodes
from surefoot._rollout.opening import open_collector
from surefoot._rollout.video import recording
from surefoot._settings.kinds import COUNT, Flag
from surefoot._settings.run import RunSettings
from surefoot._settings.setting import read_group
from surefoot.errors import SpaceError

MOST_ENVS = 20
# Above Atari's 27,000 steps, the longest common episode.
_CAP_WITHOUT_TIME_LIMIT = 30_000


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The raw return and the length of each episode, and its costs if the policy was trained to limits."""

    returns: np.ndarray
    lengths: np.ndarray
    info: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """For each of `info_keys` and each cost, its sum over each episode."""
    costs: dict[str, float] = dataclasses.field(default_factory=dict)
    """The mean of each cost that has a limit, in that limit's unit: per episode, or per step."""
    cost_limits: dict[str, float] = dataclasses.field(default_factory=dict)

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
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())


def evaluate(
    policy: Policy,
    env: Any,
    *,
    episodes: int = 10,
    seed: int = 0,
    deterministic: bool = True,
    num_envs: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Callable[[Any], Any]] = (),
    max_episode_steps: int | None = None,
    video: str | os.PathLike[str] | None = None,
    info_keys: Sequence[str] = (),
) -> Evaluation:
    """Play whole episodes on any environment that `train` takes. The policy and its normalizers do not change.

    Episodes are cut at `max_episode_steps`: by default, 30,000 steps past the environment's time limit, if any.
    What is meant for training alone, such as clipped rewards and an episode for each life, is left out.
    `video` names an MP4 or GIF file to record the first episode in. The entries of `info` that `info_keys` names
    are summed over each episode, as are the costs of a policy that was trained to limits.
    """
    check_policy(policy, "evaluate")
    episodes = COUNT.read("episodes", episodes)
    count = min(episodes, MOST_ENVS) if num_envs is None else num_envs
    given = {"seed": seed, "num_envs": count, "env_kwargs": env_kwargs or {}, "wrappers": wrappers}
    run = read_group(RunSettings, given | {"info_keys": info_keys})
    cap = None if max_episode_steps is None else COUNT.read("max_episode_steps", max_episode_steps)
    request = EnvRequest(
        EnvSource.of(env),
        run.num_envs,
        integer(run.seed, Stream.EVALUATION),
        count_is_fixed=num_envs is not None,
        kwargs=run.env_kwargs,
        wrappers=run.wrappers,
        masks=policy._masks.obeyed,
        info_keys=tuple(dict.fromkeys([*run.info_keys, *policy._limits])),
        logged_only=frozenset(run.info_keys) - policy._limits.keys(),
        for_scoring=True,
    )
    with recording(request, video) as request, open_collector(request) as collector:
        check_spaces(policy, collector.spec, policy._observed_leaves)
        result = play(policy, collector, episodes, Flag().read("deterministic", deterministic), cap, request.info_keys)
        for key in result.info.keys() - (given_keys := collector.info_names()):
            warnings.warn(f"{lacking(key, given_keys)} It counts as 0.", stacklevel=2)
    return result


def play(
    policy: Policy, collector: Collector, episodes: int, deterministic: bool, cap: int | None, keys: tuple[str, ...]
) -> Evaluation:
    """`keys` are the `info_keys` that the collector was opened with."""
    # An environment with a time limit ends its own episodes, perhaps later than it says.
    actor, chosen_cap = policy._actor(deterministic), cap or (collector.spec.time_limit or 0) + _CAP_WITHOUT_TIME_LIMIT
    sums = []
    for played in range(0, episodes, collector.count):
        count, tally = min(collector.count, episodes - played), EpisodeTally(collector.count, keys)
        for batch in play_episodes(collector, actor, count, chosen_cap):
            tally.add(batch)
        sums.append(tally.running[:count])
    returns, lengths, *columns = np.concatenate(sums).T
    info, units = dict(zip(keys, columns, strict=True)), {"episode": episodes, "step": lengths.sum()}
    costs = {key: float(info[key].sum() / units[limit.per]) for key, limit in policy._limits.items()}
    result = Evaluation(returns, lengths.astype(int), info, costs, {key: x.value for key, x in policy._limits.items()})
    if cap is None and result.lengths.max() == chosen_cap:
        message = f"An episode was cut after {chosen_cap:,} steps. Set max_episode_steps to change that."
        warnings.warn(message, stacklevel=3)
    return result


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
