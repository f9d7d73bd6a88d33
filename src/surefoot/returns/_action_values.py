"""Estimators of Q, and the conversions between V and Q. `q` is Q(s, a) at the action taken."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from surefoot._core.arrays import Number
from surefoot.returns._steps import Series, Steps, truncated_ratio


def expected_value(probs: Float[Array, "*rows action"], q: Float[Array, "*rows action"]) -> Float[Array, "*rows"]:
    """Σ π(b|s)·Q(s, b). The value of an impossible action is never read."""
    return (probs * jnp.where(probs > 0, q, 0)).sum(-1)


def monte_carlo_q(steps: Steps, log_ratio: ArrayLike = 0.0, next_value: ArrayLike = 0.0, clip: Number = 1.0) -> Series:
    """Returns weighted per decision: G = r + γρ′G′. `next_value` is used only where a trace is cut."""
    rho = truncated_ratio(steps.clean(log_ratio), clip)
    return steps.accumulate(steps.one_step(jnp.where(steps.continues, 0, next_value)), steps.following(rho))


def q_error(steps: Steps, q: ArrayLike, next_value: ArrayLike, sampled: bool = False) -> Series:
    """The one-step error r + γV′ − Q(s, a), where `next_value` is Σ π(b|s′)·Q(s′, b).

    With `sampled`, Q(s′, a′) stands in for V′ wherever the next action is known, which evaluates μ.
    The gradient flows through Q(s, a), and not through the bootstrap.
    """
    q = steps.clean(q)
    if sampled:
        next_value = jnp.where(steps.continues, steps.following(q), next_value)
    return steps.one_step(next_value) - q


def retrace(
    steps: Steps, q: ArrayLike, next_value: ArrayLike, log_ratio: ArrayLike, lam: Number = 1.0, clip: Number = 1.0
) -> Series:
    """Retrace (Munos et al. 2016): G = r + γV′ + γλρ′(G′ − Q(s′, a′)), with V′ = Σ π(b|s′)·Q(s′, b)."""
    q, rho = steps.frozen(q), truncated_ratio(steps.clean(log_ratio), clip)
    return q + steps.accumulate(steps.one_step(next_value) - q, lam * steps.following(rho))


def q_from_v(
    steps: Steps, value: ArrayLike, next_value: ArrayLike, log_ratio: ArrayLike, lam: Number = 1.0, clip: Number = 1.0
) -> Series:
    """Q targets from a V critic: G = r + γV′ + γλρ′(G′ − V′). This is Retrace with V standing in for Q."""
    return retrace(steps, value, next_value, log_ratio, lam, clip)


def v_from_q(
    steps: Steps, q: ArrayLike, value: ArrayLike, q_target: ArrayLike, log_ratio: ArrayLike, clip: Number = 1.0
) -> Series:
    """V targets from a Q critic: V + ρ(G − Q(s, a)), with V = Σ π(b|s)·Q(s, b) and G the Retrace target."""
    rho = truncated_ratio(steps.clean(log_ratio), clip)
    return steps.frozen(value) + rho * (steps.frozen(q_target) - steps.frozen(q))
