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
# A set point is worth moving if an error of a whole band moves the command by this share of its range in so many ticks.
_LEAST_STRENGTH = 0.5
_TICKS_OF_INTEGRAL = 100


class Supervision(PlainModule):
    """Each loop's set point follows the action for that loop's input.

    Attributes:
        reach: With a whole authority, an action of 1 moves each loop's set point so far.
        floor: No set point is moved below this.
        ceiling: No set point is moved above this.
        is_added: It is 1 for each input that has no loop, or a weak one. The correction adds to that command.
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
        # The feedback of an outer loop would take the move away again.
        if any(np.any([outer.kp, outer.ki, outer.kd]) for outer in base.outer.values()):
            return None
        spans = np.array([spec.output(str(name)).span for name in base.outputs])
        gains = np.abs(base.kp) + _TICKS_OF_INTEGRAL * spec.dt * np.abs(base.ki)
        strengths = base.by_input(spans * gains.reshape(len(spans), -1).max(1))
        is_moved = strengths >= _LEAST_STRENGTH * np.array([each.span for each in spec.inputs])
        if not is_moved.any():
            return None
        limits = {name: ends for name, *ends in spec.limits}
        ranges = []
        for name, span in zip(map(str, base.outputs), spans, strict=True):
            low, high = limits.get(name, (None, None))
            floor = -LARGEST_READING if low is None else low + _CLEARANCE * span
            ceiling = LARGEST_READING if high is None else high - _CLEARANCE * span
            ranges.append(Range(floor, ceiling))
        floors, ceilings = np.array(ranges).T
        return cls(2 * spans * is_moved[list(base.inputs)], floors, ceilings, 1.0 - is_moved)

    def propose(self, base: Law, state: PyTree, readings: PyTree, action: Array) -> tuple[Any, PyTree]:
        """Let the base propose under an action that has been multiplied by the authority."""
        pid = cast(PidLaw, base)

        def moved(setpoints: Array) -> Array:
            wanted = setpoints + self.reach * jnp.stack([action[place] for place in pid.inputs])
            return saturated(wanted, jnp.minimum(self.floor, setpoints), jnp.maximum(self.ceiling, setpoints))

        return pid.propose(state, readings, moved)
