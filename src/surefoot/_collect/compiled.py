from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._batch import Batch
from surefoot._collect.actor import Actor
from surefoot._collect.collector import Collector, Position, batch_row, keys_by_environment
from surefoot._envs import CompiledEnvs, Outcome, View, check_outcome, check_view
from surefoot._envs.checks import non_finite, place
from surefoot._seeds import Stream, as_key
from surefoot._spaces import leaves_no_choice


class CompiledCollector(Collector):
    """A whole rollout as one `lax.scan`."""

    def __init__(self, envs: CompiledEnvs) -> None:
        self.envs, self.spec, self.count = envs, envs.spec, envs.count
        streams = (Stream.ACTIONS, Stream.ENVIRONMENT)
        self._keys = jax.device_put([keys_by_environment(envs.request, stream, envs.count) for stream in streams])
        self.env_state: Any = None
        self.position = Position(View(None, None), None, {}, np.uint32(0))

    def reset(self, actor: Actor) -> None:
        self.env_state, view = _reset(self.envs, self._keys[1], np.asarray(self.position.tick))
        time = np.zeros(self.count, np.int32)
        self.position = Position(view, time, actor.initial_memory(self.count), self.position.tick)

    def collect(self, actor: Actor, steps: int, active: np.ndarray | None = None) -> Batch:
        first_tick = int(self.position.tick)
        (self.env_state, self.position, _), batch = _rollout(
            self.envs, actor, steps, self._keys, (self.env_state, self.position, active)
        )
        batch = jax.tree.map(np.asarray, batch)
        self._check(batch, first_tick)
        return batch

    def close(self) -> None:
        pass

    def _check(self, batch: Batch, first_tick: int) -> None:
        leaves = jax.tree.leaves((batch.obs, batch.next_obs, batch.reward, batch.info))
        stuck = (
            batch.mask is not None and not batch.mask.all() and leaves_no_choice(self.spec.actions, batch.mask).any()
        )
        if not stuck and all(np.isfinite(leaf).all() for leaf in leaves):
            return
        # Something is wrong: go through the steps in order to name the first fault.
        for offset in range(len(batch.valid)):
            row = jax.tree.map(lambda x, offset=offset: x[offset], batch)
            steps, arrived = np.full(self.count, first_tick + offset), View(row.next_obs, row.next_mask)
            check_view(self.spec, View(row.obs, row.mask), row.valid, steps, 0)
            check_outcome(self.spec, Outcome(row.reward, None, None, row.valid, {}, arrived, arrived), steps + 1, 0)
            for key, values in row.info.items():
                for index in np.flatnonzero(row.valid & ~np.isfinite(values)):
                    raise non_finite(f"info[{key!r}]", place(index, steps[index] + 1))


@eqx.filter_jit
def _reset(envs: CompiledEnvs, keys: Array, tick: Any) -> tuple[Any, View]:
    # The complement keeps these keys apart from those of the steps.
    return jax.vmap(lambda key: envs.reset(jax.random.fold_in(as_key(key), ~tick)))(keys)


@eqx.filter_jit
def _rollout(envs: CompiledEnvs, actor: Actor, steps: int, keys: list[Array], start: Any) -> tuple[Any, Batch]:
    action_keys, env_keys = keys

    def step(carry: Any, _: None) -> tuple[Any, Batch]:
        state, position, active = carry
        decision = actor.decide(position.view, position.time, position.memory, action_keys, position.tick)
        step_keys = jax.vmap(lambda key: jax.random.fold_in(as_key(key), position.tick))(env_keys)
        state, outcome = jax.vmap(envs.step)(step_keys, state, decision.action, position.time)
        if active is not None:
            outcome, active = (outcome._replace(valid=active), active & ~(outcome.terminated | outcome.truncated))
        return (state, position.after(decision, outcome, jnp), active), batch_row(position, decision, outcome)

    # A state may start with integers where its steps give floats; a scan needs one type throughout.
    settled = jax.eval_shape(step, start, None)[0]
    start = jax.tree.map(lambda x, like: x if x.dtype == like.dtype else x.astype(like.dtype), start, settled)
    return jax.lax.scan(step, start, length=steps)
