import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from surefoot._arrays import Number, Scheduled
from surefoot._part import Part, checked
from surefoot._settings.kinds import Flag, Integer, Real
from surefoot._settings.recipe import NOT_NEGATIVE

Vector = Float[Array, " parameter"]


class CrossEntropy(Part):
    """The cross-entropy method: score parameter vectors by an episode each, and refit a Gaussian to the best."""

    size: int = checked(Integer(2), 200, static=True)
    elite_fraction: float = checked(Real(above=0, most=1), 0.2, static=True)
    initial_std: Number = checked(Real(above=0), 1.0)
    extra_std: Scheduled = checked(NOT_NEGATIVE, "piecewise:0=1,0.5=0")
    """The deviation of independent extra noise, which keeps the search from closing too early."""
    episode_steps: int = checked(Integer(1), 1000, static=True)
    """The cap on an episode, where the environment has no time limit."""
    start_baseline: bool = checked(Flag(), True, static=True)
    """Whether a score is the return less what the episode's first observation predicts of it."""

    def draw(self, mean: Vector, std: Vector, key: Array) -> Float[Array, "size parameter"]:
        return mean + jnp.hypot(std, self.extra_std) * jax.random.normal(key, (self.size, len(mean)))

    def scores(self, returns: Float[Array, " size"], starts: Float[Array, "size feature"]) -> Float[Array, " size"]:
        """Where some starts are easier than others, the highest returns would mostly belong to the luckiest."""
        if not self.start_baseline:
            return returns
        centred = returns - returns.mean()
        predicted = _predict_from_others(centred, starts)
        # The prediction counts only as far as it is any good.
        return returns - jnp.clip(jnp.nan_to_num(predicted @ centred / (predicted @ predicted)), 0, 1) * predicted

    def refit(self, vectors: Float[Array, "size parameter"], scores: Float[Array, " size"]) -> tuple[Vector, Vector]:
        """The mean and deviation of the elite."""
        elite = vectors[self.elite(scores)]
        return elite.mean(0), elite.std(0)

    def elite(self, scores: Float[Array, " size"]) -> Array:
        return jnp.argsort(-scores)[: max(1, math.floor(self.elite_fraction * self.size + 0.5))]


def _predict_from_others(values: Float[Array, " size"], points: Float[Array, "size feature"]) -> Float[Array, " size"]:
    """Leave-one-out kernel ridge regression."""
    points = points - points[0]
    spread = points.std(0)
    points = points / jnp.where(spread > 0, spread, 1)
    squares = (points**2).sum(1)
    distances = jnp.maximum(squares[:, None] + squares - 2 * points @ points.T, 0) / jnp.maximum((spread > 0).sum(), 1)
    inverse = jnp.linalg.inv(jnp.exp(-1.5 * distances) + jnp.eye(len(values)))
    return values - inverse @ values / jnp.diag(inverse)
