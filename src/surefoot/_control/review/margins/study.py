"""How a review finds the margins at the ends of its holds: by the linearised loop, where simulation bears that out."""

from collections.abc import Sequence

import numpy as np

from surefoot._control.review.experiments import ClosedLoop
from surefoot._control.review.holds import Holds
from surefoot._control.review.margins.fractional_delay import with_exact_delays
from surefoot._control.review.margins.linear import (
    can_linearize,
    linear_margins,
    linearized,
    margins_of_open_loop,
    open_loops,
)
from surefoot._control.review.margins.margins import Margins
from surefoot._control.review.margins.measured import Measured
from surefoot._control.review.margins.open_loop import OpenLoop
from surefoot._control.review.margins.simulated import confirmed, searched, with_consistent_peaks
from surefoot._control.review.margins.trajectory import keeps_changing, margins_along
from surefoot._control.review.margins.trials import Trials
from surefoot._core.arrays import with_rows

# Margins are searched by simulation at this many points, or at so many if the loop is not compiled.
_SEARCHED = 6
_SLOW_SEARCHED = 3
# The criteria are tried at this many of the worst points, and at as many others.
_TRIED = 25
# Within this factor or this many degrees of instability, a loop rings for longer than any trial.
_MARGINAL_GAIN = 1.1
_MARGINAL_PHASE = 6.0
# A margin along an episode is worth a note if it is less than this share of the one at rest.
_CLEARLY = 0.98


def margins_at(loop: ClosedLoop, holds: Holds) -> Margins:
    """Give the linearised loop's margins at the end of each hold. They are quick, for a search to rank points by."""
    if not can_linearize(loop, holds):
        return Margins.unmeasured(*holds.command.shape)
    return linear_margins(loop, open_loops(linearized(loop, holds)))


def margins_of(loop: ClosedLoop, holds: Holds, linear: Margins | None = None) -> Margins:
    """Give the margins at the end of each hold, as far as simulation supports them. `linear` is from `margins_at`."""
    count, inputs = holds.command.shape
    dt = loop.problem.spec.dt
    at_rest = linearized(loop, holds) if can_linearize(loop, holds) else None
    opened = [None] * count if at_rest is None else open_loops(at_rest)
    trials = _trials_of(loop, holds, opened)
    measured = Measured.of(trials)
    margins = Margins.unmeasured(count, inputs)
    has_slopes = np.zeros(count, bool)
    is_honest = np.zeros(count, bool)
    if at_rest is not None:
        margins = linear_margins(loop, opened) if linear is None else linear
        margins = with_exact_delays(loop, holds, at_rest, opened, margins)
        for point, each in enumerate(opened):
            if each is not None and measured.has_slopes(point, each, at_rest.reads[point]):
                has_slopes[point] = True
                is_honest[point] = measured.bears_out(point, each)
                if not each.is_closed.any():  # the controller has no feedback here
                    margins = with_rows(margins, [point], margins_of_open_loop(each, loop.problem.ticks, dt))

    is_marginal = is_honest & ((margins.gain < _MARGINAL_GAIN) | (margins.phase < _MARGINAL_PHASE)).any(1)
    settles = _settles(trials, holds, is_honest & (is_marginal | trials.settles))
    is_open = settles & (trials.is_at_bound.all(1) | holds.is_unreachable)
    is_judged = settles & ~is_open
    margins = with_rows(margins, ~settles, Margins.unstable(1, inputs))
    margins = with_rows(margins, is_open, Margins.unmeasured(1, inputs))
    for point in np.flatnonzero(is_judged & ~has_slopes).tolist():
        margins = with_rows(margins, [point], measured.peaks(point, dt))
    # Where one point is unstable, every figure is 0 whatever the others show.
    if margins.gain[~holds.is_unreachable & ~holds.is_batch].all():
        margins = _with_simulation(trials, margins, is_judged & ~is_marginal, has_slopes, is_honest)

    if at_rest is not None and keeps_changing(loop, holds, at_rest):
        along = margins_along(loop.ideal(), holds.points)
        if not np.isnan(along.gain).all():
            # What a batch would do after its end means nothing.
            is_over = holds.is_batch & (~settles | bool(loop.problem.spec.batch_ticks))
            margins = with_rows(margins, is_over, Margins.unmeasured(1, inputs))
            is_lower = along.disk_of_all < _CLEARLY * margins.disk_of_all
            margins.is_along_episode[:] = is_lower | (np.isnan(margins.disk_of_all) & holds.is_batch)
            margins.lower(np.arange(count), along)
    return margins


def _trials_of(loop: ClosedLoop, holds: Holds, opened: Sequence[OpenLoop | None]) -> Trials:
    """Margins are of moves that are large beside a resolution, a dead band or a level, so trials leave those out.

    A controller that makes up for its dead band may settle only with it, and is then tried with it.
    """
    trials = Trials(loop.ideal(), holds.points, opened)
    if loop.problem.process.is_ideal or (trials.settles | ~holds.is_calm).all():
        return trials
    return Trials(loop, holds.points, opened)


def _settles(trials: Trials, holds: Holds, is_left_to_poles: np.ndarray) -> np.ndarray:
    """A hold may end before a slow loop has settled, so at some points its poles decide."""
    is_calm = (holds.ripple <= trials.allowed_ripple * trials.loop.spans).all(1)
    is_held = np.isfinite(holds.ripple).all(1)
    return np.where(holds.is_batch, trials.settles, is_calm | (is_held & is_left_to_poles))


def _with_simulation(
    trials: Trials, margins: Margins, is_judged: np.ndarray, has_slopes: np.ndarray, is_honest: np.ndarray
) -> Margins:
    """Search the margins where there are no slopes, try them where the slopes may mislead, and try the criteria."""
    loop = trials.loop
    # The middle comes first, and then the points by their disk margins. One that has none may be the worst.
    ranked = np.append(0, 1 + np.argsort(np.nan_to_num(margins.disk.min(1))[1:], kind="stable"))
    ranked = ranked[is_judged[ranked] & (margins.gain != 0).all(1)[ranked]]
    most = _SEARCHED if loop.is_compiled else _SLOW_SEARCHED
    rough = ranked[~has_slopes[ranked]][:most]
    margins = searched(trials, margins, rough)
    # A rate limit has no part in a linearisation, and only a large step shows what it does.
    may_mislead = has_slopes & (~is_honest | (loop.problem.spec.guard.most_move is not None))
    in_full = ranked[may_mislead[ranked]][:most]
    # A bold network need not be where the linearised loop is worst, so some of the other points are tried too.
    others = ranked[_TRIED:]
    tried = np.append(ranked[:_TRIED], np.sort(others)[:_TRIED]) if loop.is_compiled else rough
    return with_consistent_peaks(confirmed(trials, margins, tried, in_full))
