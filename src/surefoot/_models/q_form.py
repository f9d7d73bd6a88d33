"""From a Q network's outputs to one value: over histograms, and over an ensemble."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf
from jaxtyping import Array, Float

SUPPORT = 5.0
"""A histogram's outermost returns, in the critic's units."""
# In bins: the standard deviation that Farebrother et al. (2024) recommend.
_SMOOTHING = 0.75


class QForm(NamedTuple):
    networks: int = 1
    bins: int | None = None
    pessimism: float = 0.0

    @property
    def width(self) -> int:
        """The outputs of one network for one action."""
        return self.bins or 1

    def value(self, outputs: Float[Array, "*rows count width"]) -> Float[Array, "*rows"]:
        each = outputs[..., 0] if self.bins is None else (jax.nn.softmax(outputs) * self._centres).sum(-1)
        if self.networks == 1:
            return each[..., 0]
        return (1 - self.pessimism) * each.mean(-1) + self.pessimism * each.min(-1)

    def loss(self, outputs: Float[Array, "*rows count width"], target: Float[Array, "*rows"]) -> Float[Array, "*rows"]:
        """The mean over the networks: of the squared error, or of the cross-entropy to the smoothed target."""
        if self.bins is None:
            return ((outputs[..., 0] - target[..., None]) ** 2).mean(-1)
        step = 2 * SUPPORT / (self.bins - 1)
        edges = np.append(self._centres - step / 2, SUPPORT + step / 2).astype(np.float32)
        distance = edges - jnp.clip(target, -SUPPORT, SUPPORT)[..., None]
        mass = jnp.diff(erf(distance / (_SMOOTHING * step * 2**0.5)))
        mass /= mass.sum(-1, keepdims=True)
        return -(mass[..., None, :] * jax.nn.log_softmax(outputs)).sum(-1).mean(-1)

    @property
    def _centres(self) -> np.ndarray:
        return np.linspace(-SUPPORT, SUPPORT, self.width, dtype=np.float32)
