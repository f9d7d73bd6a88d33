"""Every gradient algorithm learns through `learn`."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from surefoot._core.arrays import Metrics, Number, Rows
from surefoot._core.batch import Batch
from surefoot._core.limits import CostEstimate
from surefoot._core.scheduling import at_progress
from surefoot._learning.update.algorithm import Algorithm
from surefoot._learning.update.base_replay import Lesson
from surefoot._learning.update.cost_penalty import penalised
from surefoot._learning.update.learnt_signals import with_learnt_signals
from surefoot._learning.update.patience import with_patience
from surefoot._learning.update.renormalizing import after_step, before_step
from surefoot._learning.update.state import State
from surefoot._learning.update.step_replay import StepBuffer
from surefoot._learning.update.targets import compute_targets, measure_costs
from surefoot._learning.update.update import run_critic_phases, run_phases


def learn(algorithm: Algorithm, state: State, rollout: Batch) -> tuple[State, Metrics]:
    """Make one update from one rollout: normalisers, replay, schedules and phases. `algorithm` must be `traceable`.

    It is pure, so `scan` makes many updates of it, and `vmap` many seeds.
    """
    algorithm = at_progress(algorithm, state._progress)
    key, replay_key = jax.random.split(state._update_key)

    # Take the rollout into the running statistics.
    raw_rollout = state.model.as_learnt(rollout)
    rollout = with_patience(algorithm, state.model, raw_rollout)
    rollout, signal_metrics = _with_signals(algorithm, state, rollout, key)
    state = record_rollout(algorithm, state, rollout)
    algorithm = algorithm._in_view_of(state.tally)
    trackers, costs = measure_costs(algorithm, state.costs, rollout)
    state = state._replace(costs=trackers, model=before_step(state))

    # Choose what to learn from. The buffer stays out of the state until the end, so that no loop carries it.
    replay = state.replay
    state = state._replace(replay=None)
    lesson = Lesson(rollout)
    if replay is not None:
        replay, lesson = replay.lesson(algorithm.replay, raw_rollout, replay_key)
        # A stored signal would be that of an older network.
        lesson = lesson._replace(batch=with_learnt_signals(algorithm, state.model, lesson.batch, key)[0])
    state, multipliers = _update_prices(algorithm, state, rollout, costs)
    rewards = partial(penalised, state.prices, multipliers)

    # Step the critics on replayed draws, if there are any, and then run every phase.
    state = _train_critics(algorithm, state, lesson, rewards)
    lesson = lesson._replace(batch=lesson.batch.replace(reward=rewards(lesson.batch)))
    state, metrics, rows, learnt_from = run_phases(algorithm, state, lesson.batch, key, costs, lesson.policy_waits)

    # Move the observation normaliser as far as the KL limit still allows.
    has_kl = state.model.has("policy") and rows.distribution.has_density
    step_kl = metrics["policy/kl"] if has_kl else None
    state, normalizer_metrics = after_step(state, rows, learnt_from, step_kl, _kl_limit(algorithm))
    metrics |= normalizer_metrics | signal_metrics
    metrics |= {f"policy/multiplier/{name}": multiplier for name, multiplier in multipliers.items()}

    if replay is not None:
        errors = partial(value_errors, algorithm, state, lesson.batch, key)
        replay = replay.refreshed(algorithm.replay, lesson, errors)
        metrics |= {"replay/size": replay.steps_held, "replay/batch": lesson.batch.valid.sum()}
    return state._replace(replay=replay, updates=state.updates.plus(1)), metrics


def _with_signals(algorithm: Algorithm, state: State, rollout: Batch, key: Array) -> tuple[Batch, Metrics]:
    """Add the learnt signals, under the normaliser that this update will have. The first one sets it."""
    if not algorithm._signalling:
        return rollout, {}
    moments = state.moments.including_observations(state.model.spec.observations, rollout)
    return with_learnt_signals(algorithm, before_step(state._replace(moments=moments)), rollout, key)


def _kl_limit(algorithm: Algorithm) -> Number | None:
    """Return the policy's KL limit, if a phase has one."""
    for phase in algorithm.phases:
        if phase._policy_limit is not None:
            return phase._policy_limit
    return None


def _update_prices(
    algorithm: Algorithm, state: State, rollout: Batch, costs: dict[str, CostEstimate]
) -> tuple[State, Metrics]:
    """Return the state with the costs' prices after this rollout, and their multipliers."""
    penalty = algorithm.cost_penalty
    if penalty is None:
        return state, {}
    share = rollout.valid.sum() / jnp.maximum(state.steps.as_float(), 1)
    prices = {name: penalty._adapted(price, costs[name], name, rollout, share) for name, price in state.prices.items()}
    return state._replace(prices=prices), penalty._multipliers(prices, costs)


def _train_critics(algorithm: Algorithm, state: State, lesson: Lesson, rewards: Callable[[Batch], Rows]) -> State:
    """Run the critics' phases on one replayed draw for each of the lesson's keys."""
    draw = lesson.draw
    if draw is None:
        return state
    arrays, static = eqx.partition(state, eqx.is_array)

    def train_on_draw(arrays: State, key: Any) -> tuple[State, None]:
        draw_key, phases_key = jax.random.split(key)
        batch = draw(algorithm.gamma, draw_key, rewards)
        after = run_critic_phases(algorithm, eqx.combine(arrays, static), batch, phases_key)
        return eqx.filter(after, eqx.is_array), None

    arrays, _ = jax.lax.scan(train_on_draw, arrays, lesson.critic_keys)
    return eqx.combine(arrays, static)


def remember(algorithm: Algorithm, state: State, steps: Batch) -> State:
    """Add steps to the buffer and to the moments, without counting them towards the budget."""
    steps = state.model.as_learnt(steps)
    replay = cast(StepBuffer, state.replay).added(steps)
    return record_rollout(algorithm, state, steps)._replace(steps=state.steps, replay=replay)


def record_rollout(algorithm: Algorithm, state: State, rollout: Batch) -> State:
    """Add the rollout to the running moments and to the count of steps."""
    steps = state.steps.plus(rollout.valid.sum())
    tally = state.tally.including(rollout)
    algorithm = at_progress(algorithm, state._progress)._in_view_of(tally)
    moments = state.moments.including_observations(state.model.spec.observations, rollout)

    signals = {"critic": (rollout, algorithm.gamma)}
    for name, critic in algorithm._critics.items():
        gamma = algorithm.gamma if critic.gamma is None else critic.gamma
        signals[name] = (critic._with_signal(rollout), gamma)

    returns = {}
    for name, (batch, gamma) in signals.items():
        returns[name], discounted = batch.running_returns(gamma, state.returns[name])
        moments = moments.including_returns(discounted, rollout.valid, name)
        if name == "critic":
            moments = moments.including_support(discounted, rollout, gamma)
    return state._replace(moments=moments, returns=returns, steps=steps, tally=tally)


def value_errors(algorithm: Algorithm, state: State, batch: Batch, key: Array) -> Rows:
    """Return |target − estimate| for every row, of the Q critic if there is one and else of the V critic."""
    data, _ = compute_targets(algorithm, state, batch, key)
    rows = data.rows
    critic = "q" if "q" in rows.estimates else "critic"
    return jnp.abs(rows.target_of(critic) - rows.estimates[critic])
