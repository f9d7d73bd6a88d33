"""What a review says beside its margins."""

import numpy as np

from surefoot._control.review.experiments import ClosedLoop
from surefoot._control.review.holds import Holds
from surefoot._control.review.margins.linear import MOST_STATES, can_linearize
from surefoot._control.review.margins.margins import Margins
from surefoot._control.review.margins.simulated import MOST_GAIN


def margin_notes(loop: ClosedLoop, holds: Holds, margins: Margins) -> list[str]:
    """Say where there is no margin, and where it does not come from the linearised loop at rest."""
    spec = loop.problem.spec
    notes = []
    is_unmeasured = np.isnan(margins.gain).all(1)
    if saturated := (holds.is_saturated & ~holds.is_unreachable & is_unmeasured).sum():
        notes.append(
            f"At {saturated} of {len(holds.points)} operating points an actuator is saturated, so there is no margin."
        )
    is_idle = spec.guard.is_at_bound(holds.command).all(0) & ~(is_unmeasured | margins.is_along_episode).all()
    for name in np.array(spec.input_names)[is_idle]:
        notes.append(f"The input {name} rests at a bound at every operating point, so its margins say nothing of it.")
    if margins.is_simulated.any():
        if not loop.is_compiled:
            cause = "The loop cannot be differentiated"
        elif not can_linearize(loop, holds):
            cause = f"The loop has more than {MOST_STATES} states"
        else:
            cause = "The loop does not behave as its linearisation does"
        notes.append(
            f"{cause}, so at {margins.is_simulated.sum()} operating points its margins were found by simulation, "
            "after two durations. "
            f"One that was not reached is the most that was tried, such as a factor of {MOST_GAIN:g}."
        )
    if margins.is_along_episode.any():
        notes.append("The plant keeps changing, so the margins are the least along its episodes, as well as at rest.")
    return notes
