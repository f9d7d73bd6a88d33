from collections.abc import Sequence
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from surefoot._core.arrays import select, take_rows, with_types_of
from surefoot._core.batch import Batch, Observation
from surefoot._core.devices import Devices
from surefoot._core.named_arrays import host_arrays, restore
from surefoot._core.seeds import Stream, key_at
from surefoot._core.spaces import leaves_no_choice
from surefoot._learning.envs.checks import check_observation, check_step_result, non_finite, place
from surefoot._learning.envs.env_request import StepResult
from surefoot._learning.envs.host.host_envs import Reach
from surefoot._learning.envs.jax.jax_envs import JaxEnvs
from surefoot._learning.envs.reading import warn_of_bad_info
from surefoot._learning.models.actor import Actor
from surefoot._learning.rollout.collector import LocalCollector, RolloutState, Snapshot, batch_row, keys_by_environment
from surefoot._learning.rollout.curriculum import Curriculum

Carry: TypeAlias = tuple[PyTree, RolloutState, Array | None]
_keys_at = jax.vmap(key_at, (0, None))


class ScanCollector(LocalCollector):
    """This collects a whole rollout in one `lax.scan`."""

    loop = "scan"
    envs: JaxEnvs

    def __init__(self, envs: JaxEnvs) -> None:
        self.envs = envs
        self.spec = envs.spec
        self.count = envs.count
        self.devices = Devices()
        self.env_state: PyTree = None
        self.curriculum = Curriculum()
        self.number_episodes(envs.request.first_index)

    def number_episodes(self, first: int) -> None:
        streams = (Stream.ACTIONS, Stream.ENVIRONMENT, Stream.RESETS)
        self._keys = [keys_by_environment(self.envs.request.seed, stream, self.count, first) for stream in streams]
        self.state = RolloutState(Observation(None, None), None, {}, np.uint32(0))

    def apply(self, actions: PyTree, active: np.ndarray) -> StepResult:
        state = self.state
        self.env_state, result = _compiled_step(
            self.envs, self._keys[1:], self.env_state, actions, state.time, np.asarray(state.tick)
        )
        result = jax.tree.map(np.asarray, result)._replace(valid=active)
        steps = np.full(self.count, state.tick + 1)
        check_step_result(self.spec, result, steps, self.envs.request.first_index)
        self._check_info(result.info, active, steps)
        self.state = state.after({}, result, np)
        return result

    def reset(self, actor: Actor | None) -> None:
        self.env_state, observation = self._fresh_episodes()
        memory = {} if actor is None else actor.initial_memory(self.count)
        self.state = RolloutState(observation, np.zeros(self.count, np.int32), memory, self.state.tick)
        self._first_tick = int(self.state.tick)

    def collect(self, actor: Actor, steps: int, active: np.ndarray | None = None) -> Batch:
        return self.accept(*scan_rollout(*self.arguments(actor, steps, active)))

    def arguments(self, actor: Actor, steps: int, active: np.ndarray | None = None) -> tuple[PyTree, ...]:
        """Return the arguments of `scan_rollout`, whose results go to `accept`. Vectorised seeds share one call."""
        keys, start = self.begin_rollout(steps, active)
        return self.envs, self.devices.copied(actor), steps, keys, start

    def begin_rollout(self, steps: int, active: np.ndarray | None = None) -> tuple[list[Array], Carry]:
        """Cut the episodes that are to be staggered now, and return the rollout's keys and its start."""
        due = self._due_for_cut(steps)
        if due.any():
            self._abandon(due)
        whole: PyTree = (self._keys, self.env_state, self.state[:3], active)
        keys, env_state, state, playing = self.devices.split(whole)
        return keys, (env_state, RolloutState._make([*state, np.asarray(self.state.tick)]), playing)

    def _fresh_episodes(self) -> tuple[PyTree, Observation]:
        _, _, reset_keys = self._keys
        # The complement keeps these keys apart from those of resets within a rollout.
        return _reset(self.envs, reset_keys, ~np.asarray(self.state.tick))

    def _abandon(self, rows: np.ndarray) -> None:
        fresh = (*self._fresh_episodes(), 0)
        current = (self.env_state, self.state.observation, self.state.time)
        self.env_state, observation, time = _compiled_select(rows, fresh, current)
        self.state = self.state._replace(observation=observation, time=time)

    def accept(self, end: Carry, batch: Batch) -> Batch:
        batch = jax.tree.map(np.asarray, batch)
        self._check(batch, int(self.state.tick))
        self.env_state, self.state, _ = end
        return batch

    def follow_curriculum(self, progress: float) -> None:
        self.envs = self.curriculum.at(self.envs, progress)

    def reach(self, request: Reach) -> list[Any]:
        self.envs, result = self.curriculum.reach(self.envs, request)
        return [result] * self.count

    def make_again(self, actor: Actor, changes: Sequence[Reach]) -> None:
        for change in changes:
            self.reach(change)

    def restart(self, actor: Actor, tick: int) -> None:
        self.state = self.state._replace(tick=np.uint32(tick))
        self.reset(actor)

    def snapshot(self) -> Snapshot:
        return Snapshot(int(self.state.tick), host_arrays(self._saved()), [{} for _ in range(self.count)])

    def restore(self, actor: Actor, snapshot: Snapshot, may_rerun: bool, changes: Sequence[Reach] = ()) -> str | None:
        self.make_again(actor, changes)
        self.restart(actor, snapshot.tick)
        if _shapes_of_env(snapshot.arrays) != _shapes_of_env(host_arrays(self._saved())):
            return "the environment's state has another form than the one that was saved"
        saved = restore(self._saved(), snapshot.arrays, "The environment's saved state")
        self.env_state = saved["state"]
        self.state = RolloutState.restored(saved, snapshot.tick)
        self._first_tick = 0
        return None

    def info_names(self) -> set[str]:
        return set(self.envs.request.info_keys)  # Tracing has refused any that is missing.

    def close(self) -> None:
        pass

    def _saved(self) -> dict[str, Any]:
        return {"state": self.env_state, **self.state.saved()}

    def _check(self, batch: Batch, first_tick: int) -> None:
        leaves = jax.tree.leaves((batch.obs, batch.next_obs, batch.reward, batch.info))
        is_masked = batch.mask is not None and not batch.mask.all()
        has_no_choice = is_masked and leaves_no_choice(self.spec.actions, batch.mask).any()
        if not has_no_choice and all(np.isfinite(leaf).all() for leaf in leaves):
            return
        # Something is wrong: go through the steps in order to name the first fault.
        first = self.envs.request.first_index
        for offset in range(len(batch.valid)):
            row: PyTree = take_rows(batch, offset)
            steps = np.full(self.count, first_tick + offset)
            arrived = Observation(row.next_obs, row.next_mask)
            check_observation(self.spec, Observation(row.obs, row.mask), row.valid, steps, first)
            result = StepResult(row.reward, row.terminated, None, row.valid, {}, arrived, arrived)
            check_step_result(self.spec, result, steps + 1, first)
            self._check_info(row.info, row.valid, steps + 1)

    def _check_info(self, info: dict[str, np.ndarray], rows: np.ndarray, steps: np.ndarray) -> None:
        for key, values in info.items():
            for index in np.flatnonzero(rows & ~np.isfinite(values)):
                if key not in self.envs.request.logged_only:
                    raise non_finite(f"info[{key!r}]", place(self.envs.request.first_index + index, steps[index]))
                warn_of_bad_info(key)


@eqx.filter_jit
def _reset(envs: JaxEnvs, keys: PyTree, tick: PyTree) -> tuple[PyTree, Observation]:
    return envs.reset(_keys_at(keys, tick))


_compiled_select = eqx.filter_jit(select)


def _step(
    envs: JaxEnvs, keys: list[PyTree], env_state: PyTree, action: PyTree, time: Array, tick: PyTree
) -> tuple[PyTree, StepResult]:
    step_keys, reset_keys = keys
    return envs.step(_keys_at(step_keys, tick), _keys_at(reset_keys, tick), env_state, action, time)


_compiled_step = eqx.filter_jit(_step)


def rollout_step(envs: JaxEnvs, actor: Actor, keys: list[Array], carry: Carry) -> tuple[Carry, Batch]:
    action_keys, *env_keys = keys
    env_state, state, active = carry
    output = actor.decide(state.observation, state.time, state.memory, action_keys, state.tick)
    env_state, result = _step(envs, env_keys, env_state, output.action, state.time, state.tick)
    if active is not None:
        result = result._replace(valid=active)
        active = active & ~(result.terminated | result.truncated)
    next_state = state.after(output.memory, result, jnp)
    return (env_state, next_state, active), Batch(**batch_row(state, output, result))


@eqx.filter_jit
def scan_rollout(envs: JaxEnvs, actor: Actor, steps: int, keys: list[Array], start: Carry) -> tuple[Carry, Batch]:
    def step(carry: Carry, _: None) -> tuple[Carry, Batch]:
        return rollout_step(envs, actor, keys, carry)

    # A reset may give other types than a step does, and the carry of a scan must keep its types.
    carry_types, _ = jax.eval_shape(step, start, None)
    return jax.lax.scan(step, with_types_of(carry_types, start), length=steps)


def _shapes_of_env(arrays: dict[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items() if name.partition(".")[0] == "state"}
