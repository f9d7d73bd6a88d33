"""On a task with no set point, a correction moves the set points of its PID, as a plant's supervisor does.

Whatever it added to the command, the PID's integrator would take away again, and the operating point would never move.
"""

from typing import Any, Self, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from surefoot._control.controllers.guard import LARGEST_READING, saturated
from surefoot._control.controllers.law import Law
from surefoot._control.controllers.pid_law import PidLaw
from surefoot._control.controllers.spec import ControllerSpec
from surefoot._control.plain_module import PlainModule
from surefoot._control.ranges import Range

# A set point is kept this share of its band from each limit, unless the base itself goes nearer.
_CLEARANCE = 0.05


class Supervision(PlainModule):
    """Each loop's set point follows the action for that loop's input.

    Attributes:
        reach: With a whole authority, an action of 1 moves each loop's set point so far.
        floor: No set point is moved below this.
        ceiling: No set point is moved above this.
        is_added: It is 1 for each input that no loop sets. The correction adds to that command, as usual.
    """

    reach: Any
    floor: Any
    ceiling: Any
    is_added: Any

    @classmethod
    def of(cls, base: Law | None, spec: ControllerSpec | None) -> Self | None:
        """Give `None` where the task has set points, or where the base is no PID that has set points to move."""
        if spec is None or spec.tracked or not isinstance(base, PidLaw):
            return None
        # The feedback of an outer loop would take the move away again, and a loop with no gain would not follow it.
        if any(map(_has_feedback, base.outer.values())) or not _has_feedback(base):
            return None
        limits = {name: ends for name, *ends in spec.limits}
        reaches = []
        ranges = []
        for name in map(str, base.outputs):
            span = spec.output(name).span
            low, high = limits.get(name, (None, None))
            floor = -LARGEST_READING if low is None else low + _CLEARANCE * span
            ceiling = LARGEST_READING if high is None else high - _CLEARANCE * span
            reaches.append(2 * span)
            ranges.append(Range(floor, ceiling))
        is_added = ~np.isin(np.arange(len(spec.inputs)), base.inputs)
        return cls(np.array(reaches), *np.array(ranges).T, is_added.astype(float))

    def propose(self, base: Law, state: PyTree, readings: PyTree, action: Array) -> tuple[Any, PyTree]:
        """Let the base propose under an action that has been multiplied by the authority."""
        pid = cast(PidLaw, base)

        def moved(setpoints: Array) -> Array:
            wanted = setpoints + self.reach * jnp.stack([action[place] for place in pid.inputs])
            return saturated(wanted, jnp.minimum(self.floor, setpoints), jnp.maximum(self.ceiling, setpoints))

        return pid.propose(state, readings, moved)


def _has_feedback(law: PidLaw) -> bool:
    return bool(np.any([law.kp, law.ki, law.kd]))
