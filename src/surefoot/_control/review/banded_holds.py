"""Holds on a task with no set point. They show whether the loop settles, and whether it keeps its limits for good."""

import contextlib
from typing import TYPE_CHECKING

import numpy as np

from surefoot._control.review.experiments import ClosedLoop
from surefoot._control.review.reach import MOST_INPUTS, under_steady_commands
from surefoot._control.review.restless import as_a_batch
from surefoot._control.tasks.faults import NEVER
from surefoot._core.arrays import take_rows
from surefoot.errors import SimulatorError

if TYPE_CHECKING:
    from surefoot._control.review.holds import Holds


def within_bands(loop: ClosedLoop, holds: "Holds", durations: int) -> "Holds":
    """There are no errors. A batch counts only until its end, and a band that no command could keep is excused."""
    unmeasured = np.full_like(holds.offset, np.nan)
    holds = holds._replace(offset=np.zeros_like(holds.offset), peak_error=unmeasured, recovery_time=unmeasured)
    if loop.problem.process.cost.terminal is not None:
        batch = as_a_batch(loop, holds.points)
        is_held = np.isfinite(batch.ripple).all(1)
        return holds._replace(excess=batch.excess, is_calm=is_held, is_batch=np.ones_like(is_held))
    is_unreachable = np.zeros(len(holds.points), bool)
    broken = np.flatnonzero(holds.excess > 0)
    if len(broken) and loop.problem.spec.limits and len(loop.problem.spec.inputs) <= MOST_INPUTS:
        with contextlib.suppress(SimulatorError):
            for step_at in (0, NEVER):
                is_unreachable[broken] |= _cannot_stay_within(loop, holds.points[broken], step_at, durations)
    return holds._replace(is_unreachable=is_unreachable, excess=np.where(is_unreachable, -1, holds.excess))


def _cannot_stay_within(loop: ClosedLoop, points: np.ndarray, step_at: int, durations: int) -> np.ndarray:
    """Flag the points at which every steady command leaves a signal past the same one of its limits."""
    cost = loop.problem.process.cost
    ends = take_rows(under_steady_commands(loop, points, step_at, durations).signals, np.s_[:, 0])
    values = np.stack([ends[name] for name in cost.limited], -1).reshape(len(points), -1, len(cost.limited))
    return ((values.min(1) > cost.high) | (values.max(1) < cost.low)).any(1)
