"""The outputs of a continuous linear plant between two ticks, which are exact however stiff it is."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from surefoot._control.plants.dead_time import PLACES_IN_A_TICK
from surefoot._control.systems.realization import Realization

# After a command arrives, the first moment lies this share of the quickest time constant later.
_FIRST_MOMENT = 0.25
# The next ones lie this many times as far, which finds a peak to within about 2%.
_SPACING = 1.5
# No moment lies nearer to that arrival than this share of a tick.
_SOONEST = 1e-4


class WithinTick(NamedTuple):
    """At each of some moments, the outputs are `of_state`·x + `of_older`·u + `of_newer`·(the command's change).

    Attributes:
        moments: They are shares of a tick.
        of_state: It is [moment, output, state].
        of_older: It is [moment, output, input], for the commands that act first and the disturbances.
        of_newer: It is [fraction, moment, output, input], for each share of a tick on which a dead time can end.
    """

    moments: Any
    of_state: Any
    of_older: Any
    of_newer: Any

    @classmethod
    def of(
        cls,
        system: Realization,
        fractions: np.ndarray,
        change_over: Callable[[float], tuple[np.ndarray, np.ndarray]],
        further_moments: Any = (),
    ) -> Self:
        """The system's unit of time is a tick. `change_over` gives what x and a held input add in a share of one."""

        @functools.cache
        def after(share: float) -> tuple[np.ndarray, np.ndarray]:
            if share < 0:
                return 0 * system.c, 0 * system.d
            of_state, of_input = change_over(share)
            return system.c + system.c @ of_state, system.d + system.c @ of_input

        def step_responses(arrival: float) -> list[np.ndarray]:
            return [after(round(moment - arrival, 9))[1] for moment in moments]

        moments = np.union1d(_moments(system.a, fractions), further_moments)
        return cls(
            moments=moments,
            of_state=np.array([after(round(moment, 9))[0] for moment in moments]),
            of_older=np.array(step_responses(0)),
            of_newer=np.array([step_responses(fraction) for fraction in fractions]),
        )


def _moments(a: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Give shares of a tick that are evenly spread, and more soon after each moment at which a command may arrive."""
    quickest = np.abs(np.linalg.eigvals(a)).max(initial=1)
    first = np.log(max(_FIRST_MOMENT / quickest, _SOONEST))
    soon = np.exp(np.arange(first, np.log(2 / PLACES_IN_A_TICK), np.log(_SPACING)))
    even = np.arange(1, PLACES_IN_A_TICK) / PLACES_IN_A_TICK
    moments = np.union1d(even, np.union1d(0, fractions)[:, None] + soon)
    return moments[moments < 1]
