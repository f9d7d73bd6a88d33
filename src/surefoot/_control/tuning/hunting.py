"""The limit cycle that a dead band keeps up in a loop, by the describing function of backlash.

A wave that is not much larger than the band comes through it smaller and late. The loop hunts at a frequency where it
has the gain to make up for the one, and too little phase to spare for the other.
"""

from typing import Any

import numpy as np

from surefoot._control.namespace import namespace_of
from surefoot._control.tasks.problem import Problem

# These are the dead band's shares of a wave's amplitude, from nearly all of it down to none.
_SHARES = np.linspace(0.995, 0, 200)
# This much lag too many, in radians, counts as missing a bound by the whole of it.
_WHOLE_LAG = 0.5
# The describing function leaves out the harmonics, so a loop keeps this many radians in hand. Of random PID loops
# on two lags and a dead time, that finds over 99% of those that hunt, and doubts 7% of the others.
_SPARE_LAG = 0.125
_TINY = 1e-12


def bands_in_ripples(problem: Problem) -> np.ndarray | None:
    """Give each input's dead band over each tracked output's bound on ripple, [output, input], if there are both."""
    deadband = problem.process.hardware.deadband
    bounds = {each.signal: each.bound for each in problem.criteria if each.kind == "ripple"}
    if deadband is None or not bounds:
        return None
    ripples = np.array([max(bounds.get(name, np.inf), _TINY) for name in problem.spec.tracked])
    return (deadband / ripples[:, None]).astype(np.float32)


def hunting_shortfalls(sensitivity: Any, plant_gains: Any, bands: Any) -> Any:
    """Give [input, ..., point], which is below 0 where no cycle passes the bound on any output's ripple.

    `sensitivity` is each loop's, [input, ..., point, frequency]. `plant_gains` have the tracked outputs before that.
    """
    xp = namespace_of(sensitivity, plant_gains)
    sizes, lags, passed = _backlash()
    loop = 1 / (sensitivity + _TINY) - 1 + _TINY
    needed_size = 1 / xp.sqrt(loop.real**2 + loop.imag**2 + _TINY)
    # The loop's phase is taken from −270° to 90°.
    spare_phase = xp.angle(1j * loop) + np.float32(np.pi / 2)
    lacking = (xp.interp(needed_size, sizes, lags) + _SPARE_LAG - spare_phase) / _WHOLE_LAG
    reach = (plant_gains * bands.reshape(*bands.shape, *[1] * (plant_gains.ndim - 2))).max(0)
    too_large = xp.log2(1 + 2 * xp.interp(needed_size, sizes, passed) * reach) - 1
    return xp.where(needed_size < 1, xp.minimum(lacking, too_large), -1).max(-1)


def _backlash() -> np.ndarray:
    """Give its rising gain to ever larger waves, its lag, and the amplitude that it passes for a band of 1."""
    rest = 1 - 2 * _SHARES
    real = 0.5 + (np.arcsin(rest) + rest * np.sqrt(1 - rest**2)) / np.pi
    imaginary = 4 * _SHARES * (1 - _SHARES) / np.pi
    sizes = np.hypot(real, imaginary)
    return np.array([sizes, np.arctan2(imaginary, real), sizes / np.maximum(_SHARES, _SHARES[-2])], np.float32)
