import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from surefoot._arrays import Number, Scheduled
from surefoot._part import Part, checked
from surefoot._settings.kinds import Integer, Real
from surefoot._settings.recipe import NOT_NEGATIVE

Vector = Float[Array, " parameter"]


class CrossEntropy(Part):
    """The cross-entropy method: score parameter vectors by an episode each, and refit a Gaussian to the best."""

    size: int = checked(Integer(2), 200, static=True)
    elite_fraction: float = checked(Real(above=0, most=1), 0.2, static=True)
    initial_std: Number = checked(Real(above=0), 1.0)
    extra_std: Scheduled = checked(NOT_NEGATIVE, "piecewise:0=0.3,0.5=0")
    """The deviation of independent extra noise, which keeps the search from closing too early."""
    episode_steps: int = checked(Integer(1), 1000, static=True)
    """The cap on an episode, where the environment has no time limit."""

    def draw(self, mean: Vector, std: Vector, key: Array) -> Float[Array, "size parameter"]:
        return mean + jnp.hypot(std, self.extra_std) * jax.random.normal(key, (self.size, len(mean)))

    def refit(self, vectors: Float[Array, "size parameter"], scores: Float[Array, " size"]) -> tuple[Vector, Vector]:
        """The mean and deviation of the elite."""
        elite = vectors[self.elite(scores)]
        return elite.mean(0), elite.std(0)

    def elite(self, scores: Float[Array, " size"]) -> Array:
        return jnp.argsort(-scores)[: max(1, math.floor(self.elite_fraction * self.size + 0.5))]
