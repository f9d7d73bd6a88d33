"""The first half of an update computes everything that is then held fixed."""

import jax.numpy as jnp
from jaxtyping import Array

from surefoot._core.arrays import Flags, Metrics, Rows, Scalar, masked_mean, zero_where
from surefoot._core.batch import Batch
from surefoot._core.limits import CostEstimate, CostTracker
from surefoot._learning.update.algorithm import Algorithm
from surefoot._learning.update.cost_penalty import cost_in
from surefoot._learning.update.state import State
from surefoot.estimators import Evidence, Targets
from surefoot.estimators._entropy import EntropyBonus
from surefoot.returns import standardize
from surefoot.terms._data import Pace, UpdateData, UpdateRows

# The usual variance of the advantages is a running mean over about this many updates.
_PACE_MEMORY = 20
# The ratio that sets the pace is floored here, so that learning never stops altogether.
_LEAST_PACE = 0.01


def compute_targets(algorithm: Algorithm, state: State, batch: Batch, key: Array) -> tuple[UpdateData, Metrics]:
    """Run the old model and the estimators. Return the update's data, and the estimator's diagnostics."""
    batch = state.model.with_memory_in(batch.cleaned())
    bonus = None
    if algorithm.max_entropy is not None and state.log_alpha is not None:
        bonus = EntropyBonus.of(algorithm.max_entropy, state.model, state.log_alpha)

    evidence = Evidence(state.model, state.target, algorithm.q_critic, batch, algorithm.gamma, key, bonus=bonus)
    assert algorithm.estimator is not None
    targets = algorithm.estimator(evidence)
    metrics = {f"estimator/{name}": value for name, value in (targets.metrics or {}).items()}
    targets = zero_where(~batch.valid, targets._replace(metrics=None))
    metrics["advantage/mean"] = masked_mean(targets.advantage, batch.valid) * state.model.normalizers.scale()
    pace = _pace(algorithm, state, targets.advantage, batch.valid)
    if algorithm.standardize_advantages:
        targets = _standardized(targets, batch.valid, jnp.sqrt(pace.share))

    old = evidence._now
    estimates = {part: old.value(part) for part in algorithm.parts if part not in ("policy", "q")}
    if state.model.has("q"):
        estimates["q"] = old.q(old.distribution.to_action(batch.action))
    named_targets = _named_targets(algorithm, state, batch, key)

    # A window must start from the old model's own memory, or its ratios would not start at 1.
    batch = batch.replace(memory=old.memory_before)
    rows = UpdateRows(batch, targets, old.distribution, evidence.log_ratio, estimates, named_targets)
    data = UpdateData(rows, state.model, algorithm.gamma, costs={}, bonus=bonus, pace=pace)
    return data.with_variances(), metrics


def _named_targets(algorithm: Algorithm, state: State, batch: Batch, key: Array) -> dict[str, Targets]:
    """Run each named critic's estimator on that critic's own signal."""
    targets = {}
    for name, critic in algorithm._critics.items():
        gamma = algorithm.gamma if critic.gamma is None else critic.gamma
        evidence = Evidence(state.model, None, algorithm.q_critic, critic._with_signal(batch), gamma, key, name)
        targets[name] = zero_where(~batch.valid, critic.estimator(evidence)._replace(metrics=None))
    return targets


def measure_costs(
    algorithm: Algorithm, trackers: dict[str, CostTracker], rollout: Batch
) -> tuple[dict[str, CostTracker], dict[str, CostEstimate]]:
    """Return each cost's new tracker and its estimate. One with no tracker yet is measured on this rollout alone."""
    after = {}
    estimates = {}
    for name, (key, limit) in algorithm._costs.items():
        batch = rollout.replace(reward=cost_in(rollout, key))
        fresh = CostTracker.initial(rollout.valid.shape[1])
        after[name] = trackers.get(name, fresh).including(batch, limit.per)
        estimates[name] = after[name].estimate(batch, *limit)
    return after, estimates


def _pace(algorithm: Algorithm, state: State, advantage: Rows, valid: Flags) -> Pace:
    """Decide what share of the KL limit to use, from the variance of the advantages.

    A batch in which nothing happened holds mostly the critic's errors, which a full step would follow.
    """
    variance = masked_mean((advantage - masked_mean(advantage, valid)) ** 2, valid)
    is_measured = valid.any() & jnp.isfinite(variance)
    old = state.advantage_variance
    rate = jnp.where(old > 0, 1 / _PACE_MEMORY, 1)
    usual = jnp.where(is_measured, old + rate * (variance - old), old)
    enough = algorithm.enough_variance * usual
    ratio = jnp.where(is_measured & (variance < enough), jnp.maximum(variance / enough, _LEAST_PACE), 1)
    return Pace(ratio**algorithm.pacing, usual.astype(old.dtype))


def _standardized(targets: Targets, valid: Flags, scale: Scalar) -> Targets:
    """Give the advantages a mean of 0 and a deviation of `scale`. Every action's is mapped as the taken one's is."""
    raw = targets.advantage
    advantage = standardize(raw, valid)
    all_advantages = targets.all_advantages
    if all_advantages is not None:
        mean = masked_mean(raw, valid)
        std = masked_mean((raw - mean) * advantage, valid)
        all_advantages = zero_where(~valid, scale * (all_advantages - mean) / jnp.where(std > 0, std, 1))
    return targets._replace(advantage=scale * advantage, all_advantages=all_advantages)
