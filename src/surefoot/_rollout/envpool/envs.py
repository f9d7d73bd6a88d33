import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from surefoot._core.arrays import take_rows
from surefoot._core.batch import Observation
from surefoot._core.spaces import ActionLayout, ObservationLayout
from surefoot._rollout.envpool.step import TracedStep, traced_step
from surefoot._rollout.envs.base import EnvRequest, EnvSpec, StepResult
from surefoot._rollout.envs.batched import BatchedEnvs, with_rows
from surefoot._rollout.envs.reading import offered_mask, split_reset


class PoolEnvs(BatchedEnvs):
    """An EnvPool. What ends is reset at once, which avoids its dummy steps."""

    # EnvPool's way to say that there is no time limit.
    _NO_LIMIT = 2**31 - 1

    def __init__(self, request: EnvRequest, pool: Any, owned: bool, remake: Callable[[int], Any] | None) -> None:
        self._remake = remake
        limit = pool.config["max_episode_steps"]
        layouts = ObservationLayout(pool.observation_space), ActionLayout(pool.action_space)
        spec = EnvSpec(*layouts, limit if limit < self._NO_LIMIT else None)
        super().__init__(request, spec, pool.config["num_envs"], pool, owned)

    def reseed(self, restart: int) -> None:
        # A pool takes seeds only when it is made, so one that the user made keeps its streams.
        if self._remake is not None:
            self.env.close()
            self.env = self._remake(restart)
            vars(self).pop("traced_step", None)

    def _reset(self) -> Observation:
        obs, info = split_reset(self.env.reset())
        self._offers_masks = self.request.masks and offered_mask(obs, info) is not None
        self._current = self._observation(obs, info, self.count)
        return self._current

    def _step(self, actions: Any, active: np.ndarray | None) -> StepResult:
        if active is not None:
            return self._step_some(actions, np.flatnonzero(active).astype(np.int32))
        result, _ = self._step_result(self.env.step(actions), self.count)
        return result._replace(current=self.reset_ended(result))

    def reset_ended(self, result: StepResult) -> Observation:
        """What to act on after a step of every environment."""
        self._current = result.arrived
        ended = (result.terminated | result.truncated).nonzero()[0].astype(np.int32)
        if len(ended):
            fresh = self._observation(*split_reset(self.env.reset(ended)), len(ended))
            self._current = with_rows(result.arrived, ended, fresh)
        return self._current

    @functools.cached_property
    def traced_step(self) -> TracedStep | None:
        """Ask after a reset. A pool that the user made has none, since it may be wrapped."""
        reads_info = self._offers_masks or self.request.info_keys
        if self._remake is None or reads_info or jax.default_backend() != "cpu":
            return None
        return traced_step(self.env, self.spec)

    def _step_some(self, actions: Any, rows: np.ndarray) -> StepResult:
        zeros, flags = np.zeros(self.count, np.float32), np.zeros(self.count, bool)
        info = dict.fromkeys(self.request.info_keys, zeros)
        result = StepResult(zeros, flags, flags, flags, info, self._current, self._current)
        if len(rows):
            moved, _ = self._step_result(self.env.step(take_rows(actions, rows), rows), len(rows))
            result = with_rows(result, rows, moved)
        self._current = result.current
        return result
