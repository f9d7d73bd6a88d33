from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._core.arrays import take_rows
from surefoot._core.batch import Batch, View
from surefoot._core.devices import Devices
from surefoot._core.lockstep import lockstep_jit
from surefoot._core.named_arrays import host_arrays, restore
from surefoot._core.seeds import Stream, key_at
from surefoot._core.spaces import leaves_no_choice
from surefoot._models.actor import Actor
from surefoot._rollout.collector import Collector, Position, Snapshot, batch_row, keys_by_environment
from surefoot._rollout.envs import CompiledEnvs, Outcome, check_outcome, check_view
from surefoot._rollout.envs.checks import non_finite, place
from surefoot._rollout.envs.jax_env import with_types_of

_keys_at = jax.vmap(key_at, (0, None))


class CompiledCollector(Collector):
    """A whole rollout as one `lax.scan`."""

    def __init__(self, envs: CompiledEnvs) -> None:
        self.envs, self.spec, self.count = envs, envs.spec, envs.count
        self.devices = Devices()
        streams = (Stream.ACTIONS, Stream.ENVIRONMENT, Stream.RESETS)
        self._keys: Any = [keys_by_environment(envs.request, stream, envs.count) for stream in streams]
        self.env_state: Any = None
        self.position = Position(View(None, None), None, {}, np.uint32(0))

    def reset(self, actor: Actor) -> None:
        # The complement keeps these keys apart from those of resets within a rollout.
        self.env_state, view = _reset(self.envs, self._keys[2], ~np.asarray(self.position.tick))
        time = np.zeros(self.count, np.int32)
        self.position = Position(view, time, actor.initial_memory(self.count), self.position.tick)

    def collect(self, actor: Actor, steps: int, active: np.ndarray | None = None) -> Batch:
        tick = np.asarray(self.position.tick)
        keys, state, position, active = self.devices.split((self._keys, self.env_state, self.position[:3], active))
        start = state, Position(*position, tick), active
        (self.env_state, self.position, _), batch = _rollout(self.envs, self.devices.copied(actor), steps, keys, start)
        batch = jax.tree.map(np.asarray, batch)
        self._check(batch, int(tick))
        return batch

    def restart(self, actor: Actor, tick: int) -> None:
        self.position = self.position._replace(tick=np.uint32(tick))
        self.reset(actor)

    def snapshot(self) -> Snapshot:
        return Snapshot(int(self.position.tick), host_arrays(self._saved()), [{} for _ in range(self.count)])

    def restore(self, actor: Actor, snapshot: Snapshot, may_replay: bool) -> None:
        self.restart(actor, snapshot.tick)
        saved = restore(self._saved(), snapshot.arrays, "The environment's saved state")
        self.env_state, self.position = saved.pop("state"), self.position._replace(**saved)

    def close(self) -> None:
        pass

    def _saved(self) -> dict[str, Any]:
        view, time, memory, _ = self.position
        return {"state": self.env_state, "view": view, "time": time, "memory": memory}

    def _check(self, batch: Batch, first_tick: int) -> None:
        leaves = jax.tree.leaves((batch.obs, batch.next_obs, batch.reward, batch.info))
        stuck = (
            batch.mask is not None and not batch.mask.all() and leaves_no_choice(self.spec.actions, batch.mask).any()
        )
        if not stuck and all(np.isfinite(leaf).all() for leaf in leaves):
            return
        # Something is wrong: go through the steps in order to name the first fault.
        first = self.envs.request.first_index
        for offset in range(len(batch.valid)):
            row: Any = take_rows(batch, offset)
            steps, arrived = np.full(self.count, first_tick + offset), View(row.next_obs, row.next_mask)
            check_view(self.spec, View(row.obs, row.mask), row.valid, steps, first)
            check_outcome(self.spec, Outcome(row.reward, None, None, row.valid, {}, arrived, arrived), steps + 1, first)
            for key, values in row.info.items():
                for index in np.flatnonzero(row.valid & ~np.isfinite(values)):
                    raise non_finite(f"info[{key!r}]", place(first + index, steps[index] + 1))


@eqx.filter_jit
def _reset(envs: CompiledEnvs, keys: Array, tick: Any) -> tuple[Any, View]:
    return envs.reset(_keys_at(keys, tick))


@lockstep_jit
def _rollout(envs: CompiledEnvs, actor: Actor, steps: int, keys: list[Array], start: Any) -> tuple[Any, Batch]:
    action_keys, *env_keys = keys

    def step(carry: Any, _: None) -> tuple[Any, Batch]:
        state, position, active = carry
        decision = actor.decide(position.view, position.time, position.memory, action_keys, position.tick)
        step_keys, reset_keys = (_keys_at(keys, position.tick) for keys in env_keys)
        state, outcome = envs.step(step_keys, reset_keys, state, decision.action, position.time)
        if active is not None:
            outcome, active = (outcome._replace(valid=active), active & ~(outcome.terminated | outcome.truncated))
        return (state, position.after(decision, outcome, jnp), active), Batch(**batch_row(position, decision, outcome))

    return jax.lax.scan(step, with_types_of(jax.eval_shape(step, start, None)[0], start), length=steps)
