import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import jax
import numpy as np
from jaxtyping import PyTree

from surefoot._core.arrays import stack, take_rows
from surefoot._core.batch import Observation
from surefoot._core.spaces import ActionLayout, ObservationLayout
from surefoot._rollout.envs.base import EnvRequest, EnvSpec, HostEnvs, NotRestorable, StepResult
from surefoot._rollout.envs.checks import place
from surefoot._rollout.envs.journal import LONGEST_RERUN, Journal, random_state_of, set_random_state
from surefoot._rollout.envs.reader import Reader, Step
from surefoot._rollout.envs.reading import (
    explain,
    offered_mask,
    split_reset,
)
from surefoot.errors import EnvError


class SeparateEnvs(HostEnvs):
    """Gymnasium environments stepped one after another, each reset as soon as it ends."""

    def __init__(self, request: EnvRequest, envs: list[Any], owned: bool) -> None:
        first = envs[0]
        layouts = ObservationLayout(first.observation_space), ActionLayout(first.action_space)
        super().__init__(request, EnvSpec(*layouts, time_limit_of(first)), len(envs), envs)
        self.envs, self._owned = envs, owned
        self._journals: dict[int, Journal] = {}
        self.reseed(0)
        self._mask_methods = [_mask_method(env) for env in envs]
        self._reader = Reader(self.spec, request.masks, request.info_keys)
        self._reset_keywords = _reset_keywords(first)
        self._observations: list[Observation] = []

    def reset(self) -> Observation:
        self._observations = [self._guarded(self._reset_one, index) for index in range(self.count)]
        return stack(self._observations)

    def step(self, actions: PyTree, active: np.ndarray | None) -> StepResult:
        valid = np.ones(self.count, bool) if active is None else active.copy()
        self.steps_taken += valid
        steps = [
            self._guarded(self._step_one, index, action) if moves else self._reader.idle(observation)
            for index, (action, moves, observation) in enumerate(
                zip(self.spec.actions.to_members(actions), valid.tolist(), self._observations, strict=True)
            )
        ]
        for index in valid.nonzero()[0].tolist():
            self._journals[index].add(actions, steps[index].reward)
        result, self._observations = self._reader.result(steps, valid), [step.arrived for step in steps]
        ended = [index for index, step in enumerate(steps) if step.terminated or step.truncated]
        if not ended or active is not None:
            return result
        for index in ended:
            self._observations[index] = self._guarded(self._reset_one, index)
        return result._replace(current=stack(self._observations))

    def reseed(self, restart: int) -> None:
        self._seeds: list[int | None] = list(self.request.seeds(self.count, restart))

    def episodes(self) -> list[dict[str, Any]]:
        return [
            self._journals[index].record(index) | {"final_random_state": random_state_of(env)}
            for index, env in enumerate(self.envs)
        ]

    def rerun(self, episodes: list[dict[str, Any]]) -> Observation:
        if any(episode["length"] is None for episode in episodes):
            raise NotRestorable(f"an episode in progress was longer than {LONGEST_RERUN:,} steps")
        try:
            self._observations = [
                self._guarded(self._rerun_one, index, episode) for index, episode in enumerate(episodes)
            ]
        except EnvError as error:
            raise NotRestorable(f"playing an episode again did not repeat it ({error})") from None
        return stack(self._observations)

    def close(self) -> None:
        for env in self.envs if self._owned else ():
            getattr(env, "close", lambda: None)()

    def _guarded(self, call: Callable[..., Any], index: int, *arguments: Any) -> Any:
        try:
            return call(index, *arguments)
        except Exception as error:
            raise explain(error, place(self.request.first_index + index, self.steps_taken[index])) from error

    def _reset_one(self, index: int) -> Observation:
        env, seed, self._seeds[index] = self.envs[index], self._seeds[index], None
        if seed is not None and isinstance(env, gymnasium.Env):
            # For an environment that uses np_random but forgets to pass its seed on.
            env.unwrapped.np_random = np.random.default_rng(seed)
        self._journals[index] = Journal(seed, random_state_of(env))
        answer = env.reset(**{name: seed if name == "seed" else None for name in self._reset_keywords})
        obs, info = split_reset(answer)
        return self._reader.observation(obs, partial(self._mask, index, obs, info))

    def _rerun_one(self, index: int, episode: dict[str, Any]) -> Observation:
        if episode["seed"] is None:
            self._reset_one(index)  # a first, seeded reset may set up more than the generator
            set_random_state(self.envs[index], episode["random_state"])
        self._seeds[index] = episode["seed"]
        self._observations = [self._reset_one(index)] * self.count
        journal, ended = self._journals[index], False
        for time in range(episode["length"]):
            if ended:
                raise EnvError("it ended early")
            parts = tuple(np.broadcast_to(x[time], (self.count, *x.shape[1:])) for x in episode["actions"])
            actions = parts if len(parts) > 1 else parts[0]
            step = self._step_one(index, self.spec.actions.to_members(take_rows(actions, np.s_[:1]))[0])
            journal.add(actions, step.reward)
            self._observations[index], ended = step.arrived, step.terminated or step.truncated
        same_state = jax.tree.map(np.array_equal, random_state_of(self.envs[index]), episode["final_random_state"])
        if journal.reward != episode["reward"] or not all(jax.tree.leaves(same_state)):
            raise EnvError("its rewards or its random draws differed")
        return self._observations[index]

    def _step_one(self, index: int, action: object) -> Step:
        return self._reader.step(self.envs[index].step(action), self._observations[index], partial(self._mask, index))

    def _mask(self, index: int, obs: object, info: object) -> object:
        offered, method = offered_mask(obs, info), self._mask_methods[index]
        return method() if offered is None and method is not None else offered


def time_limit_of(env: Any) -> int | None:
    limit = getattr(getattr(env, "spec", None), "max_episode_steps", None)
    while limit is None and isinstance(env, gymnasium.Wrapper):
        limit, env = vars(env).get("_max_episode_steps"), env.env
    return limit


def _mask_method(env: Any) -> Callable[[], Any] | None:
    """`action_masks` on the environment or any of its wrappers; some write it as a property."""
    while env is not None:
        if hasattr(type(env), "action_masks") or "action_masks" in getattr(env, "__dict__", ()):
            return lambda: masks() if callable(masks := env.action_masks) else masks
        env = env.env if isinstance(env, gymnasium.Wrapper) else None
    return None


def _reset_keywords(env: Any) -> set[str]:
    """Which of `seed` and `options` the environment's `reset` takes."""
    parameters = inspect.signature(env.reset).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name for name in ("seed", "options") if takes_any or name in parameters}
