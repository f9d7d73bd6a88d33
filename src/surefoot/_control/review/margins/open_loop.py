"""A linearised loop as a transfer matrix, in which every long delay is a factor and takes no states."""

from typing import NamedTuple, Self

import numpy as np
import scipy

from surefoot._control.linearization import LinearLoop
from surefoot._control.systems.reduction import reached

# So many states that only pass one value along are worth a channel of their own.
_SHORTEST_LINE = 12
# The response is worked out at so many points at once, which bounds its memory.
_BLOCK = 4096


class OpenLoop(NamedTuple):
    """The loop is cut wherever a signal enters a delay. Each such signal is a channel, and the inputs come first.

    A tap brings a channel's past value back to the states. Such lines lie in the plant's dead time, in a network's
    memory of its commands, in a model from a log and in a Smith predictor.

    Attributes:
        upper: The states' matrix with every channel cut, in triangular form.
        readings: What each channel reads of the states.
        drives: What each tap does to them, [state, tap].
        channels: The channel of each tap.
        ages: The delay of each tap, in ticks.
        is_closed: It is true for each input whose effect comes back to its own command.
        basis: What a push on each of the loop's states does to those in triangular form.
    """

    upper: np.ndarray
    readings: np.ndarray
    drives: np.ndarray
    channels: np.ndarray
    ages: np.ndarray
    is_closed: np.ndarray
    basis: np.ndarray

    @classmethod
    def of(cls, loop: LinearLoop) -> Self:
        """Make it from one loop, whose matrices are finite."""
        a = loop.a.astype(float)
        inputs = loop.b.shape[-1]
        is_driven = loop.b.any(0)
        felt = np.array([reached(a, column) for column in is_driven.T])
        # The other states, such as the guard's, are no part of the loop.
        is_kept = felt.any(0) & reached(a.T, np.arange(len(a)) < inputs)
        may_be_copy = is_kept & ~is_driven.any(1) & (np.arange(len(a)) >= inputs)
        sources, depths = _lines(a * is_kept, may_be_copy)
        copies = np.flatnonzero(depths)
        heads, lines = np.unique(sources[copies], return_inverse=True)
        core = is_kept & (depths == 0)

        drives = np.hstack([*loop.b, a[:, copies]])[core]
        channels = np.append(np.tile(np.arange(inputs), len(loop.b)), inputs + lines)
        # An input's channel is the last command, which is one tick old already.
        ages = np.append(loop.ages - 1, depths[copies])
        readings = (np.append(np.arange(inputs), heads)[:, None] == np.flatnonzero(core)).astype(float)
        is_used = drives.any(0)
        upper, readings, of_core = _triangular(a[np.ix_(core, core)], readings)
        basis = np.zeros((len(upper), len(a)), complex)
        basis[:, core] = of_core
        drives = of_core @ drives[:, is_used]
        return cls(upper, readings, drives, channels[is_used], ages[is_used].astype(float), felt.diagonal(), basis)

    @property
    def poles(self) -> np.ndarray:
        return self.upper.diagonal()

    @property
    def total_delay(self) -> float:
        """No path through all the channels has more ticks of delay than this."""
        return sum(self.ages[self.channels == channel].max(initial=0) for channel in range(len(self.readings)))

    def closed(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the return difference at each point z, and the commands' answer to what is added to them, S − I.

        The closed loop's poles are the zeros of the first. The second is [point, command, input].
        """
        inputs = len(self.is_closed)
        around = np.concatenate([self._around(z[first : first + _BLOCK]) for first in range(0, len(z), _BLOCK)])
        difference = np.eye(len(self.readings)) - around
        if len(self.readings) == 1:
            return difference[:, 0, 0], around / difference
        return np.linalg.det(difference), np.linalg.solve(difference, around[..., :inputs])[:, :inputs]

    def pushed(self, z: np.ndarray, pushes: np.ndarray) -> np.ndarray:
        """Give the closed loop's answer to pushes on its states, [point, command, push]. They are [state, push]."""
        difference = np.eye(len(self.readings)) - self._around(z)
        return np.linalg.solve(difference, self._read(z, self.basis @ pushes).T)[:, : len(self.is_closed)]

    def _around(self, z: np.ndarray) -> np.ndarray:
        """Give what comes back to each channel from each, [point, channel, channel]."""
        taps = self._read(z, self.drives) * np.exp(-self.ages[:, None, None] * np.log(z))
        return np.array([taps[self.channels == channel].sum(0) for channel in range(len(self.readings))]).T

    def _read(self, z: np.ndarray, drives: np.ndarray) -> np.ndarray:
        """Give what each channel reads of each drive while all are cut, [drive, channel, point]."""
        count = len(self.readings)
        solved = np.zeros((len(self.upper), count, len(z)), complex)
        flat = solved.reshape(len(self.upper), count * len(z))
        for state, column in enumerate(self.upper.T):
            earlier = (column[:state] @ flat[:state]).reshape(count, len(z))
            solved[state] = (self.readings[:, state, None] + earlier) / (z - column[state])
        return (drives.T @ flat).reshape(drives.shape[1], count, len(z))


def _lines(a: np.ndarray, may_be_copy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Say of each state which other it repeats, and how many ticks later. That is 0 if it is in no long line."""
    before = np.abs(a).argmax(1)
    is_copy = may_be_copy & (np.count_nonzero(a, 1) == 1) & (a.sum(1) == 1)
    sources = np.arange(len(a))
    depths = np.zeros(len(a), int)
    newest = ~is_copy
    while newest.any():
        newest = is_copy & newest[before]
        sources[newest] = sources[before[newest]]
        depths[newest] = depths[before[newest]] + 1
    is_long = np.bincount(sources)[sources] > _SHORTEST_LINE
    return sources, np.where(is_long, depths, 0)


def _triangular(a: np.ndarray, readings: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the matrix and the readings in triangular form, and the matrix that takes a drive there."""
    if not len(a):
        return a, readings, a
    balanced, (scales, _) = scipy.linalg.matrix_balance(a, permute=False, separate=True)
    upper, basis = scipy.linalg.schur(balanced, output="complex")
    return upper, readings * scales @ basis, basis.conj().T / scales
