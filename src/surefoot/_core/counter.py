from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from surefoot._core.arrays import Scalar


class Counter(NamedTuple):
    """An exact count in two 32-bit words, since JAX's integers stop at 2³¹."""

    high: Array | np.ndarray
    low: Array | np.ndarray

    @classmethod
    def of(cls, count: int) -> "Counter":
        return cls(*(np.array(word, np.uint32) for word in divmod(min(count, 2**64 - 1), 2**32)))

    def plus(self, more: ArrayLike) -> "Counter":
        low = self.low + jnp.asarray(more, np.uint32)
        return Counter(self.high + (low < self.low), low)

    def as_float(self) -> Scalar:
        return jnp.asarray(self.high, float) * 2.0**32 + jnp.asarray(self.low, float)

    def __int__(self) -> int:
        return int(np.asarray(self.high)) << 32 | int(np.asarray(self.low))
