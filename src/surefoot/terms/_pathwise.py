"""Terms of whole episodes whose rewards are differentiable. Each column of their batch is one episode."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from surefoot._core.arrays import Metrics, Rows, Scalar, Scheduled
from surefoot._core.batch import Batch
from surefoot._core.component import checked
from surefoot._settings.kinds import FRACTION, Optional
from surefoot.terms._base import Term
from surefoot.terms._signals import Signals

EXCESS = "limits/excess"
"""Episodes that have limits report their excess over them under this key, as a share of a limit's span."""
PENALTY = "limits/penalty"
"""Under this key, an episode's rows add up to a smooth measure of how near it came to a limit."""
CRITERIA_PENALTY = "criteria/penalty"
"""Under this key, every row has a smooth measure of how near the policy is to missing its other criteria."""
SHORTFALL = "criteria/shortfall"
"""Under this key, every row has the most by which it misses one of them, as a share of that one's bound."""
USUAL_COST = "cost/usual"
"""A cost that may be of any size or sign is measured from what every row has under this key."""
STAKE = "cost/stake"
"""Under this key, every row then has the least size that an episode's cost counts as."""
# That penalty has this weight, in median episode costs.
_CRITERIA_WEIGHT = 20.0
# Beyond this many times the median, an episode's cost counts by its logarithm.
_OUTLYING_COST = 10.0
# An excess above minus this is a near miss, and the price rises while more than this share of the episodes have one.
_NEAR_MISS = 0.01
_ALLOWED_NEAR_MISSES = 0.01
# The price is in median episode costs, and its logarithm rises by at most this in an update.
_FIRST_PRICE = 0.1
_LEAST_PRICE = 0.02
_MOST_PRICE = 3.0
_MOST_RISE = 0.1
# The gradient of a near miss is clipped later than others, by this many times the price.
_LEEWAY = 10.0


class EpisodeCost(Term):
    """The mean cost of an episode, in medians of the batch before the step. With a `gamma`, it is discounted."""

    gamma: Scheduled = checked(Optional(FRACTION), None)

    def prepare(self, s: Signals) -> Rows:
        median = jnp.median(jnp.abs(self._costs(s.batch))) + s.batch.info.get(STAKE, jnp.zeros((1, 1)))[0, 0]
        return jnp.broadcast_to(jnp.where(median > 0, median, 1), s.batch.valid.shape)

    def __call__(self, s: Signals, median: Rows) -> tuple[Scalar, Metrics]:
        costs = self._costs(s.batch) / median[0]
        # One episode that blows up must not swamp the rest. Its gradient is clipped instead, so it keeps its slope.
        logarithmic = _OUTLYING_COST * (1 + jnp.log(jnp.maximum(costs, _OUTLYING_COST) / _OUTLYING_COST))
        tamed = jnp.where(costs > _OUTLYING_COST, logarithmic, costs)
        return (jax.lax.stop_gradient(tamed) + (costs - jax.lax.stop_gradient(costs))).mean(), {}

    def _costs(self, episodes: Batch) -> Array:
        rewards = episodes.reward + episodes.info.get(USUAL_COST, 0)
        if self.gamma is not None:
            rewards *= self.gamma**episodes.time
        return -jnp.where(episodes.valid, rewards, 0).sum(0)


class PricedLimits(Term):
    """Coming near a limit has a price, and no step may break limits in more episodes. With no limits, it is 0."""

    def initial_state(self) -> Array:
        return jnp.array(_FIRST_PRICE, jnp.float32)

    def __call__(self, s: Signals, price: Array) -> tuple[Scalar, Metrics]:
        return price * s.batch.info.get(PENALTY, jnp.zeros((1, 1))).sum(0).mean(), {}

    def constraint(self, s: Signals, price: Array) -> Scalar:
        return (peak_excess(s.batch) > 0).sum().astype(float)

    def adapt(self, s: Signals, price: Array) -> Array:
        """Episodes that are played again are no fair sample, so only the fresh ones move the price."""
        is_fresh = True if s.batch.replayed is None else ~s.batch.replayed[0]
        near_misses = (peak_excess(s.batch) > -_NEAR_MISS).mean(where=is_fresh)
        rise = jnp.minimum(near_misses - _ALLOWED_NEAR_MISSES, _MOST_RISE)
        return jnp.clip(price * jnp.exp(rise), _LEAST_PRICE, _MOST_PRICE).astype(price.dtype)

    def gradient_leeway(self, s: Signals, price: Array) -> Array:
        """Each episode's gradient may be this many times as large as others' before it is clipped."""
        return 1 + _LEEWAY * price * (peak_excess(s.batch) > -_NEAR_MISS)


class KeptCriteria(Term):
    """Coming near a criterion's bound has a price, and no step may pass one or go further past. With none, it is 0."""

    def __call__(self, s: Signals) -> tuple[Scalar, Metrics]:
        return _CRITERIA_WEIGHT * s.batch.info.get(CRITERIA_PENALTY, jnp.zeros((1, 1)))[0, 0], {}

    def constraint(self, s: Signals) -> Scalar:
        return s.batch.info.get(SHORTFALL, jnp.zeros((1, 1)))[0, 0]


def peak_excess(episodes: Batch) -> Array:
    """Give the largest excess of each episode. It is −1 where there are no limits."""
    return episodes.info.get(EXCESS, 0 * episodes.time - 1.0).max(0)
