"""A long dead time, at a cost for each tick that does not grow with its length."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

# Up to this many ticks, moving the whole line of commands at each tick is the quicker way.
SHORT_LINE_TICKS = 16
# A dead time that ends within a tick reads the commands of three ticks in a row, and a dead band reads the newest.
_WINDOW = 4


class LongLine(NamedTuple):
    """The commands that are inside a dead time stay in place in a ring, and a tick sees only those that are due.

    Attributes:
        ring: The command of each step is in the row of that step, modulo the ring's length.
        skipped: For each input, the window leaves out this many ticks of the line, after the newest command.
    """

    ring: Array
    skipped: Array

    @classmethod
    def of(cls, line: Array, delay: Array) -> Self:
        """Begin at step 0, with a line whose newest command comes first."""
        return cls(line[::-1], jnp.maximum(jnp.floor(delay).astype(int) + 1 - _WINDOW, 0))

    def sent(self, step: Array, command: Array) -> Self:
        return self._replace(ring=self.ring.at[step % len(self.ring)].set(command))

    def window(self, step: Array) -> Array:
        """Give the short line that serves at this step, under a dead time that is shorter by `skipped`."""
        rows = np.arange(_WINDOW)[:, None]
        ages = 1 + rows + self.skipped * (rows > 0)
        return jnp.take_along_axis(self.ring, (step - ages) % len(self.ring), 0, mode="promise_in_bounds")

    def line(self, step: int) -> Array:
        """Give the whole line at this step."""
        return jnp.roll(self.ring, -step, 0)[::-1]
