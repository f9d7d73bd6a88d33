import dataclasses
import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from surefoot._core.arrays import concatenate, take_rows
from surefoot._core.batch import Batch
from surefoot._core.episode import Episode, episode_of
from surefoot._core.limits import Limit
from surefoot._learning.envs.env_request import EnvSpec
from surefoot._learning.evaluation.gains import SUCCESS_KEY, ended_at_goal, gain
from surefoot._learning.evaluation.player import Playable, Player, drive_episode
from surefoot._learning.models.policy import Policy
from surefoot._learning.rollout.collector import LocalCollector, play_episodes
from surefoot._learning.runs.costs import Cost

# An evaluation steps at most this many environments side by side.
MOST_ENVS = 20
# Where episodes are known never to end, one is cut after this many steps.
ENDLESS_EPISODE_STEPS = 1000
# Above Atari's 27,000 steps, the longest common episode.
_CAP_WITHOUT_TIME_LIMIT = 30_000
# This bounds the rounding error of a sum of float32 costs, relative to the sum of their magnitudes.
_ROUNDING = 2 * float(np.finfo(np.float32).eps)
# A mean cost within this many standard errors of its limit is a close call.
_CLOSE_ERRORS = 2.5


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """This is the result of `evaluate`.

    Attributes:
        returns: The sum of the raw rewards of each episode.
        lengths: The number of steps in each episode.
        info: The sum over each episode, for each of `info_keys` and each cost. It is NaN if `info` never held the key.
        costs: The mean of each cost that has a limit, in that limit's unit: per episode, or per step.
        cost_limits: The limit of each of those costs.
        seeds: The seed of each episode: `env.reset(seed=seeds[i])` starts episode i again. It is `None` where an
            episode has no seed of its own, as in JAX.
        episodes: Every step of each episode, if `record` was set.
        observation_space: The environment's observation space.
        action_space: The environment's action space.
        terminated: Whether each episode reached a terminal state, such as a goal or a failure, and was not truncated.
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
    terminated: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, bool), repr=False)
    _rewards: list[np.ndarray] = dataclasses.field(default_factory=list, repr=False)
    _description: Any = dataclasses.field(default=None, repr=False)
    _info_names: set[str] = dataclasses.field(default_factory=set, repr=False)

    @property
    def within_limits(self) -> bool:
        """It is true if every mean cost is at most its limit."""
        return all(self.costs[key] <= limit for key, limit in self.cost_limits.items())

    @property
    def _against_limits(self) -> dict[str, Cost]:
        return {key: Cost(self.costs[key], limit) for key, limit in self.cost_limits.items()}

    @property
    def _ended_early(self) -> np.ndarray:
        """Tell for each episode whether a failure flattered its return, by sparing it later penalties."""
        return self._tripped & (self.returns < 0)

    @property
    def _excess(self) -> float:
        """Sum the costs' excesses over their limits, each as a fraction of its limit."""
        excess = sum(max(self.costs[key] - limit, 0) / (abs(limit) or 1) for key, limit in self.cost_limits.items())
        return math.inf if math.isnan(excess) else excess

    def _is_close_call(self, limits: Mapping[str, Limit]) -> bool:
        """Tell whether other episodes might well put a mean cost on the other side of its limit."""
        for key, limit in limits.items():
            units = self.lengths if limit.per == "step" else np.ones(len(self.lengths))
            standard_error = np.linalg.norm(self.info[key] - self.costs[key] * units) / units.sum()
            if abs(self.costs[key] - limit.value) < _CLOSE_ERRORS * standard_error:
                return True
        return False

    @property
    def _tripped(self) -> np.ndarray:
        """Tell for each episode whether it failed, that is, reached a terminal state not known to be a goal."""
        if SUCCESS_KEY in self.info:
            return self.terminated & ~(self.info[SUCCESS_KEY] > 0)
        return self.terminated & ~np.array([ended_at_goal(rewards) for rewards in self._rewards])

    def _gains_over(self, other: "Evaluation") -> np.ndarray:
        return np.array(list(map(gain, self._rewards, other._rewards, self._tripped, other._tripped)))

    @property
    def _never_given(self) -> list[str]:
        return [key for key, sums in self.info.items() if np.isnan(sums).all()]

    def _with_zero_for(self, keys: Collection[str]) -> "Evaluation":
        """Count these keys as 0 if they never came, since the environment is known to give them where they arise."""
        absent = [key for key in self._never_given if key in keys]
        info = self.info | {key: np.zeros(len(self.returns)) for key in absent}
        costs = self.costs | {key: 0.0 for key in absent if key in self.costs}
        return dataclasses.replace(self, info=info, costs=costs)

    def _unless_summed_over_episodes(self, limits: Mapping[str, Limit]) -> "Evaluation":
        """Mark per-episode costs as unknown, unless already over: a truncated episode says nothing of a whole one."""
        unknown = [key for key, limit in limits.items() if limit.per == "episode" and self.costs[key] <= limit.value]
        return dataclasses.replace(self, costs=self.costs | dict.fromkeys(unknown, math.nan))

    @property
    def mean(self) -> float:
        """This is the mean return."""
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        """This is the standard deviation of the returns."""
        return float(self.returns.std())


def play(
    controller: Playable,
    collector: LocalCollector,
    episodes: int,
    keys: tuple[str, ...],
    limits: Mapping[str, Limit],
    cap: int | None = None,
    deterministic: bool = True,
    record: bool = False,
    numbered: bool = True,
) -> Evaluation:
    """Play whole episodes, and score them.

    `keys` are the `info_keys` that the collector was opened with. If `numbered`, each episode starts from a seed that
    depends on its number. Otherwise the collector's random streams just go on.
    """
    spec = collector.spec
    chosen_cap = cap or episode_cap(spec)
    width = collector.count if isinstance(controller, Policy) else 1
    seeds: list[int] = []
    outcomes: list[Batch] = []
    for played in range(0, episodes, width):
        count = min(width, episodes - played)
        if numbered:
            seeds += (collector.number_episodes(played) or [])[:count]
        if isinstance(controller, Policy):
            batches = play_episodes(collector, controller._actor(deterministic), count, chosen_cap)
        else:
            batches = drive_episode(collector, Player(controller), chosen_cap)
        whole = concatenate([batch.replace(memory={}) if record else _outcome_alone(batch) for batch in batches], 0)
        outcomes += [_steps_in([whole], index) for index in range(count)]
    result = dataclasses.replace(evaluation_of(outcomes, spec, keys, limits, record), seeds=seeds or None)
    if cap is None and result.lengths.max() == chosen_cap:
        message = f"An episode was cut after {chosen_cap:,} steps. Set max_episode_steps to change that."
        warnings.warn(message, stacklevel=3)
        return result._unless_summed_over_episodes(limits)
    return result


def evaluation_of(
    episodes: Sequence[Batch], spec: EnvSpec, keys: Sequence[str], limits: Mapping[str, Limit], record: bool
) -> Evaluation:
    """Score whole episodes, each of which has the shape [time, ...]."""
    rewards = [np.asarray(each.reward, float) for each in episodes]
    steps = {key: [np.asarray(each.info[key], float) for each in episodes] for key in keys}
    return Evaluation(
        returns=np.array([each.sum() for each in rewards]),
        lengths=np.array([len(each) for each in rewards]),
        info={key: _sums(values) for key, values in steps.items()},
        costs={key: mean_cost(steps[key], limit) for key, limit in limits.items()},
        cost_limits={key: limit.value for key, limit in limits.items()},
        episodes=[episode_of(each, spec.observations, spec.actions) for each in episodes] if record else None,
        observation_space=spec.observations.space,
        action_space=spec.actions.space,
        terminated=np.array([each.terminated[-1] for each in episodes]),
        _rewards=rewards,
        _description=spec.description,
    )


def _outcome_alone(batch: Batch) -> Batch:
    return batch.replace(obs=None, next_obs=None, action=None, mask=None, next_mask=None, memory={})


def _sums(episodes: Sequence[np.ndarray]) -> np.ndarray:
    """Sum each episode's values. A missing value counts as 0, unless all are missing."""
    was_given = any(np.isfinite(steps).any() for steps in episodes)
    return np.array([steps[np.isfinite(steps)].sum() if was_given else math.nan for steps in episodes])


def mean_cost(episodes: Sequence[np.ndarray], limit: Limit) -> float:
    """Return the mean cost in the limit's unit. A cost that only rounding has put over its limit is at its limit."""
    count = len(episodes) if limit.per == "episode" else sum(map(len, episodes))
    cost = float(_sums(episodes).sum()) / count
    magnitudes = _sums([np.abs(steps) for steps in episodes])
    rounding = _ROUNDING * float(magnitudes.sum()) / count
    return limit.value if limit.value < cost <= limit.value + rounding else cost


def episode_cap(spec: EnvSpec) -> int:
    """Return the most steps to play. An environment may end its episodes later than its time limit says."""
    return (spec.time_limit or 0) + _CAP_WITHOUT_TIME_LIMIT


def episode_in(batches: Sequence[Batch], index: int, spec: EnvSpec) -> Episode:
    return episode_of(_steps_in(batches, index), spec.observations, spec.actions)


def _steps_in(batches: Sequence[Batch], index: int) -> Batch:
    return concatenate([take_rows(batch, (batch.valid[:, index], index)) for batch in batches], 0)


def check_spaces(policy: Policy, spec: EnvSpec, is_whole: bool = False) -> None:
    policy._check_spaces(spec.observations, spec.actions, is_whole)
    if policy._model.wrapper is not None:
        policy._model.wrapper.check_fit(spec.description)
