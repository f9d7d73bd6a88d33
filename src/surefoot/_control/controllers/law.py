"""The form in which every controller is simulated, guarded and exported."""

import abc
from typing import Any

from jaxtyping import PyTree

from surefoot._control.controllers.guard import Guard
from surefoot._control.plain_module import PlainModule


class Law(PlainModule):
    """A controller that is ready to compile: every number in it is an array, and every name is resolved.

    It has the methods of the public `Controller`, and a few more that the guard and the closed loop need. A tick is
    `propose`, then the actuators' limits, then `track`.
    """

    @abc.abstractmethod
    def init(self, command: Any) -> PyTree:
        """Give the state for a bumpless start from the command that is applied now."""

    @abc.abstractmethod
    def propose(self, state: PyTree, readings: PyTree) -> tuple[Any, PyTree]:
        """Give the command, and what `track` needs to finish the tick."""

    def track(self, pending: PyTree, applied: Any, cut: Any) -> PyTree:
        """Give the next state.

        `applied` is the whole command that reached the plant. Limits took `cut` off it after this law had proposed it,
        so anti-windup needs to know nothing of what else was added.
        """
        return pending

    def start(self, rest: Any) -> PyTree:
        """Give the state at the start of an episode, where no command is taken over."""
        return self.init(rest)

    def restart(self, state: PyTree, applied: Any, takes_over: Any) -> PyTree:
        """Give the state after a command that was not its own: the guard's safe one, or one that it takes over."""
        return self.init(applied)

    def used(self, readings: PyTree) -> PyTree:
        """Pick the readings that it looks at. The guard does not mind a fault of the others."""
        return readings

    def status(self, state: PyTree) -> Any:
        """Give the `Status` of its last tick, as a float."""
        return 0.0

    def report(self, pending: PyTree) -> PyTree:
        """Give what a simulation is to record of this tick, beside the signals and the command."""
        return None

    def identity(self) -> object:
        """Give all that decides its commands, for a digest."""
        return self

    @property
    def is_compiled(self) -> bool:
        """It is false where the law calls out to Python, which is slow and gives no gradient."""
        return True

    @property
    def is_shared(self) -> bool:
        """It is true where episodes would share one object's state, and so must take turns."""
        return False

    def raise_faults(self) -> None:
        """Raise any error that Python met while compiled code was calling it."""
        return


def control_step(law: Law, guard: Guard, state: PyTree, readings: PyTree, last: Any) -> tuple[Any, PyTree, PyTree]:
    """Take one tick within the actuators' limits. Give the applied command, the next state and the law's report."""
    proposed, pending = law.propose(state, readings)
    limited = guard.limited(proposed, last)
    applied = guard.at_levels(limited, last)
    return applied, law.track(pending, applied, proposed - limited), law.report(pending)
