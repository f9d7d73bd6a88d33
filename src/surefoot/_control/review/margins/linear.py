"""The margins of the linearised loop."""

from collections.abc import Sequence

import numpy as np

from surefoot._control.linearization import LinearLoop, linearize, state_count
from surefoot._control.review.experiments import ClosedLoop
from surefoot._control.review.holds import SETTLING, Holds
from surefoot._control.review.margins.margins import Margins
from surefoot._control.review.margins.nyquist import stable_sweep
from surefoot._control.review.margins.of_response import peaks_of, with_crossings
from surefoot._control.review.margins.open_loop import OpenLoop
from surefoot._control.simulation import LoopState
from surefoot._core.arrays import concatenate, take_rows

# A loop with more states than this is simulated, at a cost in proportion to them. Its dead time takes none.
MOST_STATES = 500
# A drift of this many e-folds in a duration is an integrator's, which rounding has moved.
NEUTRAL = 1e-3


def can_linearize(loop: ClosedLoop, holds: Holds) -> bool:
    return loop.is_compiled and state_count(holds.ends) <= MOST_STATES


def linearized(loop: ClosedLoop, holds: Holds, states: LoopState | None = None) -> LinearLoop:
    """Linearise the loop at the end of each hold, or at other states in their place."""
    ticks = SETTLING * loop.problem.ticks + holds.ticks
    loop = loop.ideal()
    return linearize(loop.problem.process, loop.law, holds.scenarios, holds.ends if states is None else states, ticks)


def open_loops(systems: LinearLoop) -> list[OpenLoop | None]:
    """Give each stacked system's, or `None` where a slope is not finite. Equal systems share one."""
    known: dict[bytes, OpenLoop] = {}
    found: list[OpenLoop | None] = []
    for index in range(len(systems.a)):
        system = take_rows(systems, index)
        numbers = np.concatenate([system.a, system.b, system.ages], axis=None)
        key = numbers.tobytes()
        if key not in known and np.isfinite(numbers).all():
            known[key] = OpenLoop.of(system)
        found.append(known.get(key))
    return found


def linear_margins(loop: ClosedLoop, opened: Sequence[OpenLoop | None]) -> Margins:
    """Give the margins of each. A loop that is open at every input has none."""
    spec = loop.problem.spec
    distinct = {id(each): each for each in opened}
    found = {}
    for key, each in distinct.items():
        if each is not None and each.is_closed.any():
            found[key] = margins_of_open_loop(each, loop.problem.ticks, spec.dt)
    unmeasured = Margins.unmeasured(1, len(spec.inputs))
    return concatenate([found.get(id(each), unmeasured) for each in opened], 0)


def margins_of_open_loop(opened: OpenLoop, duration_ticks: int, dt: float, drift: float = NEUTRAL) -> Margins:
    """Give one loop's margins. It may drift by `drift` e-folds in a duration."""
    sweep = stable_sweep(opened, drift / duration_ticks)
    if sweep is None:
        return Margins.unstable(1, len(opened.is_closed))
    # What rounding leaves of the answer of an idle input is no loop.
    closed = np.where(np.diag(~opened.is_closed), 0, sweep.closed)
    return with_crossings(peaks_of(sweep.frequencies, closed, dt), sweep.frequencies, closed, dt)
