"""Collecting from an EnvPool without going through Python at every step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._core.arrays import all_finite, zero_rows
from surefoot._core.batch import Batch
from surefoot._core.compiling import Form, on_device
from surefoot._models.actor import Actor
from surefoot._rollout.collector import RolloutState, batch_row, blank_row
from surefoot._rollout.envpool.envs import PoolEnvs
from surefoot._rollout.envpool.step import TracedStep
from surefoot._rollout.envs import StepResult
from surefoot._rollout.host import HostCollector


class EnvPoolCollector(HostCollector):
    """The policy and the pool take turns in a compiled loop, which stops when there is a reset or a fault to see to.

    It gives the rows that the Python loop gives, and falls back on that loop where the pool has no traced step.
    """

    envs: PoolEnvs

    def __init__(self, envs: PoolEnvs) -> None:
        super().__init__(envs)
        self._programs: dict[tuple[TracedStep, Form], tuple[Callable[..., Any], Batch]] = {}

    def collect(self, actor: Actor, steps: int, active: np.ndarray | None = None) -> Batch:
        if active is not None or self.envs.traced_step is None:
            return super().collect(actor, steps, active)
        form, arrays = Form.split(actor)
        key = self.envs.traced_step, form
        if key not in self._programs:
            self._programs[key] = jax.jit(partial(_fill_rows, *key), donate_argnums=2), blank_row(actor, self.spec, ())
        fill_rows, row = self._programs[key]
        arrays, rows = on_device((arrays, zero_rows(row, (steps, self.count))))
        filled = 0
        while filled < steps:
            rows, *rest = fill_rows(arrays, self._keys, rows, np.array(filled, np.int32), self.state)
            try:
                now_filled, state, (reward, terminated, truncated) = jax.tree.map(np.asarray, rest)
            finally:
                rows.valid.block_until_ready()  # even Ctrl-C must not free a pool that is being stepped
            self.envs.steps_taken += now_filled - filled
            result = StepResult(reward, terminated, truncated, self._everyone, {}, state.observation, state.observation)
            self._check_step_result(result)
            filled, self.state = int(now_filled), state._replace(observation=self.envs.reset_ended(result))
            self._check_observation(self.state.observation, self._everyone)
        return jax.tree.map(np.asarray, rows)

    def restart(self, actor: Actor, tick: int) -> None:
        self._programs.clear()  # they would keep the old pool alive
        super().restart(actor, tick)


def _fill_rows(
    step: TracedStep, form: Form, arrays: list[Array], keys: Array, rows: Batch, filled: Array, state: RolloutState
) -> Any:
    """Fill rows until one needs the host. Gives them, their number, the state, and that row's reward and flags."""
    actor = form.filled(arrays)

    def goes_on(carry: Any) -> Array:
        rows, filled, state, (reward, terminated, truncated) = carry
        return (
            (filled < len(rows.valid)) & ~(terminated | truncated).any() & all_finite((reward, state.observation.obs))
        )

    def advance(carry: Any) -> Any:
        rows, filled, state, _ = carry
        output = actor.decide(state.observation, state.time, state.memory, keys, state.tick)
        result = step(output.action)
        row = Batch(**batch_row(state, output, result))
        rows = jax.tree.map(lambda rows, row: rows.at[filled].set(row), rows, row)
        return rows, filled + 1, state.after(output, result, jnp), result[:3]

    calm = jnp.zeros(len(keys), bool)
    start = rows, filled, state, (calm.astype(jnp.float32), calm, calm)
    return jax.lax.while_loop(goes_on, advance, start)
