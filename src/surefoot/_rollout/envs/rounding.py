import warnings

import numpy as np
from gymnasium import spaces

from surefoot._core.spaces import ObservationLayout

_WATCHED_ROWS = 1000
# Of a value's size. Less variation than this is a simulator's own rounding.
_FLOAT64_NOISE = 1e-12
_FEWEST_LEVELS = 4


class RoundingWatch:
    """Warns of a float64 observation whose variation is lost when it is stored as float32."""

    def __init__(self, layout: ObservationLayout) -> None:
        wide = (leaf for leaf in layout.leaves if isinstance(leaf.space, spaces.Box) and leaf.space.dtype == np.float64)
        self._ranges = {leaf: (np.array(np.inf), np.array(-np.inf)) for leaf in wide}
        self._rows = 0

    def see(self, obs: object, count: int = 1) -> None:
        """`count` observations that fit the space."""
        if self._rows >= _WATCHED_ROWS:
            return
        self._rows += count
        for leaf, (low, high) in self._ranges.items():
            values = np.asarray(leaf.pick(obs), np.float64).reshape(count, -1)
            low, high = self._ranges[leaf] = np.fmin(low, values.min(0)), np.fmax(high, values.max(0))
            if self._rows >= _WATCHED_ROWS:
                span, size = high - low, np.abs(high)
                lost = (span > _FLOAT64_NOISE * size) & (span < _FEWEST_LEVELS * np.finfo(np.float32).eps * size)
                if lost.any():
                    warnings.warn(
                        f"Entries {np.flatnonzero(lost).tolist()} of the {leaf.label} vary so little beside their size "
                        "that float32 rounds it away. If they matter, subtract their offset.",
                        stacklevel=1,
                    )
