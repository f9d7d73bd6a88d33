"""The delay margin of a plant in continuous time, whose sampled response depends on where in a tick its dead time ends.

Only whole ticks are a pure lag. A fraction changes the gain too, as the modified z-transform has it.
"""

import warnings
from collections.abc import Sequence

import numpy as np
import scipy

from surefoot._control.linearization import LinearLoop
from surefoot._control.review.experiments import ClosedLoop
from surefoot._control.review.holds import Holds
from surefoot._control.review.margins.linear import NEUTRAL
from surefoot._control.review.margins.margins import Margins
from surefoot._control.review.margins.nyquist import Sweep, stable_sweep
from surefoot._control.review.margins.open_loop import OpenLoop
from surefoot._core.arrays import take_rows

# Each input has its margin refined in this many of its worst loops.
_REFINED = 5
# A tick is halved this many times, and the response is interpolated between those fractions.
_HALVINGS = 5
_FRACTIONS = np.linspace(0, 1, 2**_HALVINGS + 1)
# Beyond this many ticks, a fraction of one is no share of a margin worth finding.
_MOST_TICKS = 64
# A loop within this many degrees of instability is nearer to it than the interpolation is true.
_LEAST_PHASE = 0.2
# Besides by the factor cos(ω/2), a fraction of a tick changes the gain by less than this one.
_SLACK = 2
# Each interval of the sweep in which the gain may be 1 is split into this many.
_PARTS = 4
# Only a dead time of hundreds of ticks makes more such intervals than this, and it keeps its pure lag.
_MOST_INTERVALS = 1000
# A mode keeps at least this share of itself in a tick, since a singular matrix has no root.
_LEAST_KEPT = 1e-9
# The fractions of a tick must add up to the whole within this share.
_ROOT_ERROR = 1e-4
# A zero on a triangle's edge, as one at the Nyquist frequency is, may lie this share outside it.
_EDGE = 1e-6


def with_exact_delays(
    loop: ClosedLoop, holds: Holds, systems: LinearLoop, opened: Sequence[OpenLoop | None], margins: Margins
) -> Margins:
    """Refine each input's least delay margins, which have taken a fraction of a tick as a pure lag."""
    if loop.problem.process.dynamics.as_rates() is None:
        return margins
    dt = loop.problem.spec.dt
    delays = margins.delay.copy()
    for place, lags in enumerate(margins.delay.T):
        alike: dict[int, list[int]] = {}
        for point in np.argsort(lags, kind="stable"):
            if margins.phase[point, place] > _LEAST_PHASE:
                alike.setdefault(id(opened[point]), []).append(point)
        for points in list(alike.values())[:_REFINED]:
            point = points[0]
            each = opened[point]
            sweep = None if each is None else stable_sweep(each, NEUTRAL / loop.problem.ticks)
            if each is None or sweep is None or not each.is_closed[place]:
                continue
            own = float(holds.scenarios.delay[point, place])
            ticks = _least_delay(take_rows(systems, point), each, sweep, place, own)
            if ticks is not None:
                delays[points, place] = dt * ticks if ticks < _MOST_TICKS else max(dt * _MOST_TICKS, lags[point])
    return margins._replace(delay=delays)


def _least_delay(system: LinearLoop, opened: OpenLoop, sweep: Sweep, place: int, own: float) -> float | None:
    """Give the fewest ticks that bring an input's open loop to −1, if they can be known. It has `own` ticks already."""
    frequencies = _near_crossover(sweep, place)
    newer = _of_the_newer_command(system, place) if 0 < len(frequencies) <= _MOST_INTERVALS else None
    if newer is None:
        return None
    z = np.exp(1j * frequencies.reshape(-1, 1))
    sensitivity = 1 + opened.closed(z[:, 0])[1][:, place, place, None]
    answers = opened.pushed(z[:, 0], newer)[:, place]
    whole = np.floor(own)
    # The older command does what the newer leaves undone. The commands that are read are one tick old already.
    around = (answers + (answers[:, :1] - answers) / z) * z ** (1 - whole) / sensitivity
    further = _ticks_to_one(frequencies, around.reshape(*frequencies.shape, -1)) - (own - whole)
    return further[further > 0].min(initial=np.inf)


def _near_crossover(sweep: Sweep, place: int) -> np.ndarray:
    """Give frequencies [interval, part] in the intervals in which some fraction of a tick may make the gain 1."""
    own = sweep.closed[:, place, place]
    gains = np.abs(own / (1 + own))
    least = np.cos(sweep.frequencies[1:] / 2) / _SLACK
    is_near = (np.maximum(gains[:-1], gains[1:]) > least) & (np.minimum(gains[:-1], gains[1:]) * least < 1)
    return np.linspace(sweep.frequencies[:-1][is_near], sweep.frequencies[1:][is_near], _PARTS + 1, axis=1)


def _of_the_newer_command(system: LinearLoop, place: int) -> np.ndarray | None:
    """Give what a command does to the state if it acts only after each fraction of a tick, [state, fraction].

    A share of a tick is that power of the whole tick's matrix, in which the held command is the last state.
    """
    plant = system.of_the_plant
    size = plant.stop - plant.start
    of_a_tick = np.eye(size + 1)
    of_a_tick[:size, :size] = system.a[plant, plant] + _LEAST_KEPT * np.eye(size)
    of_a_tick[:size, size] = system.b[:, plant, place].sum(0)
    root = of_a_tick
    with warnings.catch_warnings(action="ignore"):
        for _ in range(_HALVINGS):
            root = scipy.linalg.sqrtm(root)
            if not np.isfinite(root).all():
                return None
        states = [np.eye(size + 1)[size]]
        for _ in _FRACTIONS[1:]:
            states.append(root @ states[-1])
    if not np.abs(states[-1] - of_a_tick[:, size]).max() <= _ROOT_ERROR * np.abs(of_a_tick[:size, size]).max():
        return None
    newer = np.zeros((len(system.a), len(_FRACTIONS)))
    newer[plant] = np.real(states)[::-1, :size].T
    return newer


def _ticks_to_one(frequencies: np.ndarray, around: np.ndarray) -> np.ndarray:
    """Give the dead times, of whole ticks and a fraction, with which `around` is 1. It is [interval, part, fraction].

    Its logarithm is taken as linear within each triangle of the grid of frequencies and fractions.
    """
    corners = _triangles(around)
    is_above = np.abs(corners) > 1
    crosses = is_above.any(1) & ~is_above.all(1) & corners.all(1)
    corners = corners[crosses]
    radians = _triangles(np.broadcast_to(frequencies[..., None], around.shape))[crosses]
    fractions = _triangles(np.broadcast_to(_FRACTIONS, around.shape))[crosses]

    whole = np.arange(_MOST_TICKS + 1)[:, None, None]
    first = np.angle(corners[:, :1] * np.exp(-1j * whole * radians[:, :1]))
    phases = first + np.angle(corners / corners[:, :1]) - whole * (radians - radians[:, :1])
    # These weights of the corners make both the phase and the gain's logarithm 0.
    weights = np.cross(np.log(np.abs(corners)), phases)
    with np.errstate(divide="ignore", invalid="ignore"):
        weights /= weights.sum(-1, keepdims=True)
        return (whole[..., 0] + (weights * fractions).sum(-1))[(weights > -_EDGE).all(-1)]


def _triangles(grid: np.ndarray) -> np.ndarray:
    """Cut each cell of the last two axes in two, and give the values [triangle, corner]."""
    lower = np.stack([grid[:, :-1, :-1], grid[:, 1:, :-1], grid[:, 1:, 1:]], -1)
    upper = np.stack([grid[:, :-1, :-1], grid[:, :-1, 1:], grid[:, 1:, 1:]], -1)
    return np.reshape([lower, upper], (-1, 3))
