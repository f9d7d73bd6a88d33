"""Estimators of V."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import ArrayLike

from surefoot._core.arrays import Number
from surefoot.returns._steps import Series, Steps, truncated_ratio


def gae(steps: Steps, value: ArrayLike, next_value: ArrayLike, lam: Number = 0.95) -> Series:
    """Generalised advantages (Schulman et al. 2016): A = δ + γλA′, with δ = r + γV′ − V."""
    return steps.accumulate(steps.one_step(next_value) - steps.frozen(value), lam)


def monte_carlo_v(steps: Steps, log_ratio: ArrayLike = 0.0, next_value: ArrayLike = 0.0, clip: Number = 1.0) -> Series:
    """Returns weighted per decision: G = ρ(r + γG′). `next_value` is used only where a trace is cut."""
    rho = truncated_ratio(steps.clean(log_ratio), clip)
    return steps.accumulate(rho * steps.one_step(jnp.where(steps.continues, 0, next_value)), rho)


def v_error(
    steps: Steps, value: ArrayLike, next_value: ArrayLike, log_ratio: ArrayLike = 0.0, clip: Number = 1.0
) -> Series:
    """The one-step error ρ(r + γV′ − V). Its gradient flows through V, and not through V′."""
    return truncated_ratio(steps.clean(log_ratio), clip) * (steps.one_step(next_value) - steps.clean(value))


class VTraceResult(NamedTuple):
    """The result of `vtrace`."""

    target: Series
    advantage: Series
    """r + γV′ + γλ(G′ − V′) − V. It holds no ρ for its own step: the policy term applies that."""


def vtrace(
    steps: Steps,
    value: ArrayLike,
    next_value: ArrayLike,
    log_ratio: ArrayLike,
    lam: Number = 1.0,
    clip: Number = 1.0,
    trace_clip: Number = 1.0,
) -> VTraceResult:
    """V-trace (Espeholt et al. 2018): G = V + ρ(r + γV′ − V) + γλ·min(w, trace_clip)·(G′ − V′)."""
    value, log_ratio = steps.frozen(value), steps.clean(log_ratio)
    error = steps.one_step(next_value) - value
    correction = steps.accumulate(
        truncated_ratio(log_ratio, clip) * error, lam * truncated_ratio(log_ratio, trace_clip)
    )
    return VTraceResult(value + correction, error + steps.gamma * lam * steps.following(correction))
