"""Balanced truncation of a sampled system, which may be unstable or integrate."""

import numpy as np

from surefoot._control.systems.realization import Realization

# A state is redundant if its Hankel singular value is below this share of the largest.
_REDUNDANT = 1e-7
# A Gramian sums 2 to this power ticks, at most.
_MOST_DOUBLINGS = 40


def balanced(system: Realization, horizon: float) -> Realization:
    """Give a minimal realisation whose states are in the order of their importance, so that its first few are a model.

    The response is discounted over `horizon` ticks, and by twice its own growth, so that any system has Gramians.
    """
    transition = np.eye(len(system.a)) + system.a
    growth = max(np.abs(np.linalg.eigvals(transition)).max(initial=0), 1)
    discounted = transition / (growth**2 * (1 + 1 / horizon))
    reached = _gramian_factor(discounted, system.b)
    seen = _gramian_factor(discounted.T, system.c.T)
    left, values, right = np.linalg.svd(seen.T @ reached, full_matrices=False)
    is_kept = values > _REDUNDANT * values.max(initial=0)
    scales = values[is_kept] ** -0.5
    return system.projected((seen @ left[:, is_kept] * scales).T, reached @ right[is_kept].T * scales)


def truncated(system: Realization, order: int) -> Realization:
    return Realization(system.a[:order, :order], system.b[:order], system.c[:, :order], system.d)


def reached(a: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Find the states that some path leads to from those that `start` flags."""
    found = start.copy()
    newest = start
    while newest.any():
        newest = a[:, newest].any(1) & ~found
        found |= newest
    return found


def _gramian_factor(transition: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Give F, where F·Fᵀ is the Gramian. Smith's doubling works on the factor, so small values keep their digits."""
    factor = b
    for _ in range(_MOST_DOUBLINGS):
        later = transition @ factor
        if (np.abs(later).max(1) <= 1e-12 * np.abs(factor).max(1)).all():
            break
        factor = np.linalg.qr(np.hstack([factor, later]).T).R.T
        transition = transition @ transition
    return factor
