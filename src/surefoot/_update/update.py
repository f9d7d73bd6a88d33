import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from surefoot._core.arrays import Metrics, Rows, select
from surefoot._core.batch import Batch
from surefoot._core.compiling import at_progress
from surefoot._core.lockstep import lockstep_jit
from surefoot._core.seeds import as_key
from surefoot._update.algorithm import Algorithm
from surefoot._update.diagnostics import PREFIXES, critic_diagnostics, importance_diagnostics, policy_diagnostics
from surefoot._update.phase import run_phase
from surefoot._update.state import State
from surefoot._update.targets import compute_targets
from surefoot.errors import IncompatibleError
from surefoot.estimators import QCritic
from surefoot.terms import Signals


def update(algorithm: Algorithm, state: State, batch: Batch, key: Any, progress: float = 0.0) -> tuple[State, Metrics]:
    """Learn from one batch: estimate, then run the phases in order.

    It is pure and compiled once; new values of float settings do not compile it again. Schedules are
    read at `progress`, from 0 to 1. The normalizers are used as they stand, and are not changed.
    """
    after, metrics = _update(resolve(algorithm, progress), state._replace(settings=None), batch, key)
    return after._replace(settings=state.settings), metrics


def value_errors(algorithm: Algorithm, state: State, batch: Batch, key: Any, progress: float = 0.0) -> Rows:
    """|target − estimate| for every row, of the Q critic if there is one and else of the V critic."""
    return _value_errors(resolve(algorithm, progress), state, batch, key)


def resolve(algorithm: Algorithm, progress: float) -> Algorithm:
    """The algorithm as compiled code takes it: floats as arrays, and without the run's settings."""
    if algorithm.population is not None:
        raise IncompatibleError("A population search learns from whole episodes, not from a Batch. Use train.")
    return at_progress(dataclasses.replace(algorithm, defaults={}), progress)


@lockstep_jit
def _update(algorithm: Algorithm, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
    key, estimator_key, *phase_keys = jax.random.split(as_key(key), 2 + len(algorithm.phases))
    data, metrics = compute_targets(algorithm, state, batch, estimator_key)

    model, phase_states, learnt_from = state.model, [], jnp.zeros_like(batch.valid)
    for index, (phase, phase_state) in enumerate(zip(algorithm.phases, state.phases, strict=True)):
        model, phase_state, phase_metrics, rows = run_phase(phase, model, phase_state, data, phase_keys[index])
        phase_states.append(phase_state)
        learnt_from |= rows & ("policy" in phase.parts)
        prefix = _prefix(algorithm, index)
        metrics |= {f"{prefix}/{name}": value for name, value in phase_metrics.items()}

    final = Signals(model, data, algorithm.parts, key)
    if model.has("policy"):
        measured = policy_diagnostics(final, learnt_from)
        if "policy/max_kl" in metrics and "policy/kl" in metrics and "policy/kl" in measured:
            # Where the rule measured this very KL, a second measurement may be a last bit over its limit.
            same = jnp.isclose(measured["policy/kl"], metrics["policy/kl"], rtol=1e-4, atol=1e-7)
            measured["policy/kl"] = jnp.where(same, metrics["policy/kl"], measured["policy/kl"])
        metrics |= measured
    for part in data.rows.estimates:
        metrics |= critic_diagnostics(final, part)
    if algorithm.replay is not None or jax.tree.leaves(algorithm.exploration):
        metrics |= importance_diagnostics(final, algorithm)
    state = _move_target(algorithm.q_critic, state._replace(model=model, phases=tuple(phase_states)))
    return state, jax.tree.map(jnp.asarray, metrics)


@eqx.filter_jit
def _value_errors(algorithm: Algorithm, state: State, batch: Batch, key: Array) -> Rows:
    rows = compute_targets(algorithm, state, batch, as_key(key))[0].rows
    if "q" in rows.estimates:
        return jnp.abs(rows.targets.q - rows.estimates["q"])
    return jnp.abs(rows.targets.value - rows.estimates["critic"])


def _prefix(algorithm: Algorithm, index: int) -> str:
    """`policy`, `value` or `q`, by the phase's leading part; a second such phase is `policy2`."""
    names = [next(name for part, name in PREFIXES.items() if part in phase.parts) for phase in algorithm.phases]
    earlier = names[:index].count(names[index])
    return f"{names[index]}{earlier + 1}" if earlier else names[index]


def _move_target(q_critic: QCritic, state: State) -> State:
    if state.target is None:
        return state
    due = state.target_age + 1 >= q_critic.target_period
    moved = optax.incremental_update(state.model.parameters(["q"]), state.target, q_critic.target_rate)
    return state._replace(target=select(due, moved, state.target), target_age=jnp.where(due, 0, state.target_age + 1))
