"""The figures of a response over time. They serve NumPy in a review, and `jax.numpy` in a tuner.

Time runs along the last axis, and any axes before it are kept. An error is the set point less the true output, and
the errors of a step or of a load begin at the tick of the change. Times are in ticks. They have no gradient, so a tuner
that must settle by some tick lowers `largest_after` that tick until it is within the band.
"""

from typing import Any

import jax
import numpy as np

from surefoot._control.namespace import namespace_of

# A step has settled within this share of its size, and a load's error within this share of its peak.
SETTLED_BAND = 0.02
# An error within this share of the output's span has always recovered, since a load may barely reach an output.
_LEAST_RECOVERY_BAND = 1e-3


def overshoot(errors: Any, step: Any) -> Any:
    """Give the furthest that the output passes its new set point, as a share of the step, which has a sign."""
    xp = namespace_of(errors, step)
    return xp.maximum((-errors / xp.asarray(step)[..., None]).max(-1), 0)


def settling_time(errors: Any, step: Any) -> Any:
    return ticks_to_stay_within(errors, SETTLED_BAND * abs(step))


def peak_error(errors: Any) -> Any:
    return abs(errors).max(-1)


def recovery_band(errors: Any, span: Any) -> Any:
    return namespace_of(errors, span).maximum(SETTLED_BAND * peak_error(errors), _LEAST_RECOVERY_BAND * span)


def recovery_time(errors: Any, span: Any) -> Any:
    return ticks_to_stay_within(errors, recovery_band(errors, span))


def ticks_to_stay_within(errors: Any, band: Any) -> Any:
    """Count the ticks up to the last one that is outside the band."""
    xp = namespace_of(errors, band)
    is_outside = abs(errors) > xp.asarray(band)[..., None]
    return xp.where(is_outside, np.arange(1, errors.shape[-1] + 1, dtype=np.int32), 0).max(-1)


def largest_after(errors: Any, ticks: Any) -> Any:
    """Give the largest error from that tick on. It is within a band just if the errors stay within it by then."""
    xp = namespace_of(errors, ticks)
    return xp.where(np.arange(errors.shape[-1]) + 1 > ticks, abs(errors), 0).max(-1)


def movement(commands: Any) -> Any:
    """Give all of an input's travel."""
    return abs(namespace_of(commands).diff(commands, axis=-1)).sum(-1)


def starts(is_on: Any) -> Any:
    """Count the times that an actuator goes from off to any other level."""
    return (is_on[..., 1:] & ~is_on[..., :-1]).sum(-1)


def chatter(commands: Any) -> Any:
    """Give the mean, over all ticks, of the moves that go against the last one, however long ago that was."""
    xp = namespace_of(commands)
    moves = xp.diff(commands, axis=-1)
    moved_at = xp.where(moves != 0, np.arange(moves.shape[-1]), 0)
    latest = np.maximum.accumulate(moved_at, -1) if xp is np else jax.lax.cummax(moved_at, moved_at.ndim - 1)
    directions = xp.take_along_axis(xp.sign(moves), latest, -1)
    reversals = xp.maximum(-moves[..., 1:] * directions[..., :-1], 0)
    return reversals.sum(-1) / max(moves.shape[-1], 1)
