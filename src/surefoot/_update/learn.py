"""The learning step of every gradient algorithm."""

import math
from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from surefoot._core.arrays import Metrics, Rows
from surefoot._core.batch import Batch
from surefoot._core.scheduling import at_progress
from surefoot._update.algorithm import Algorithm
from surefoot._update.renormalizing import after_step, before_step
from surefoot._update.replay import Replay, ReplayBuffer
from surefoot._update.state import State, TrainState
from surefoot._update.step_replay import StepBuffer, StepReplay
from surefoot._update.targets import compute_targets, measure_costs
from surefoot._update.update import run_critic_phases, run_phases


def learn(algorithm: Algorithm, state: TrainState, rollout: Batch) -> tuple[TrainState, Metrics]:
    """One update from one rollout: normalisers, replay, schedules and phases. `algorithm` must be `traceable`.

    It is pure, so `scan` makes many updates of it, and `vmap` many seeds.
    """
    algorithm = at_progress(algorithm, state.progress)
    key, replay_key = jax.random.split(state.update_key)
    state = record_rollout(algorithm, state, rollout)
    trackers, costs = measure_costs(algorithm, state.costs, rollout)
    state, batch, replay, waits = state._replace(costs=trackers), rollout, state.replay, None
    state, setting = state._replace(model=before_step(state), replay=None), algorithm.replay
    if isinstance(replay, ReplayBuffer) and isinstance(setting, Replay):
        replay, batch, slots = replay.batch_with(rollout, setting, replay_key)
    elif isinstance(replay, StepBuffer) and isinstance(setting, StepReplay):
        draws = math.ceil(replay.ratio * rollout.valid.size / setting.batch)
        replay, keys = replay.added(rollout), jax.random.split(replay_key, 1 + draws)
        state = _train_critics(algorithm, setting, state, replay, keys[1:])
        batch = replay.batch_with(rollout, setting.batch, keys[0])
        waits = ~replay.is_ready

    state, metrics, rows, learnt_from = run_phases(algorithm, state, batch, key, costs, waits)
    limit = next((phase._policy_limit for phase in algorithm.phases if phase._policy_limit is not None), None)
    step_kl = metrics["policy/kl"] if state.model.has("policy") and rows.distribution.has_density else None
    state, measured = after_step(state, rows, learnt_from, step_kl, limit)
    metrics |= measured

    if isinstance(replay, ReplayBuffer) and isinstance(setting, Replay) and setting.alpha:
        replay = replay.refreshed(slots, value_errors(algorithm, state, batch, key), setting.priority)
    if replay is not None:
        metrics |= {"replay/size": replay.steps_held, "replay/batch": batch.valid.sum()}
    return state._replace(replay=replay, updates=state.updates.plus(1)), metrics


def _train_critics(
    algorithm: Algorithm, replay: StepReplay, state: TrainState, buffer: StepBuffer, keys: Array
) -> TrainState:
    """On a fresh draw for each key."""
    arrays, others = eqx.partition(state, eqx.is_array)

    def on_a_draw(arrays: TrainState, key: Array) -> tuple[TrainState, None]:
        draw_key, key = jax.random.split(key)
        batch = buffer.draw(replay.batch, cast(int, replay.n_step), algorithm.gamma, draw_key)
        return eqx.filter(run_critic_phases(algorithm, eqx.combine(arrays, others), batch, key), eqx.is_array), None

    return eqx.combine(jax.lax.scan(on_a_draw, arrays, keys)[0], others)


def remember(algorithm: Algorithm, state: TrainState, steps: Batch) -> TrainState:
    """With steps in the buffer and in the moments, which do not count towards the budget."""
    assert isinstance(state.replay, StepBuffer)
    return record_rollout(algorithm, state, steps)._replace(steps=state.steps, replay=state.replay.added(steps))


def record_rollout(algorithm: Algorithm, state: TrainState, rollout: Batch) -> TrainState:
    """With the rollout in the running moments and in the count of steps."""
    algorithm = at_progress(algorithm, state.progress)
    moments = state.moments.including_observations(state.model.spec.observations, rollout)
    signals = {"critic": (rollout, algorithm.gamma)} | {
        name: (critic._with_signal(rollout), algorithm.gamma if critic.gamma is None else critic.gamma)
        for name, critic in algorithm._critics.items()
    }
    returns = {}
    for name, (batch, gamma) in signals.items():
        returns[name], discounted = batch.running_returns(gamma, state.returns[name])
        moments = moments.including_returns(discounted, rollout.valid, name)
        moments = moments.including_support(discounted, rollout, gamma) if name == "critic" else moments
    return state._replace(moments=moments, returns=returns, steps=state.steps.plus(rollout.valid.sum()))


def value_errors(algorithm: Algorithm, state: State | TrainState, batch: Batch, key: Array) -> Rows:
    """|target − estimate| for every row, of the Q critic if there is one and else of the V critic."""
    rows = compute_targets(algorithm, state, batch, key)[0].rows
    critic = "q" if "q" in rows.estimates else "critic"
    return jnp.abs(rows.target_of(critic) - rows.estimates[critic])
