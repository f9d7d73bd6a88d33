"""These terms keep costs within their limits. No figure here depends on a cost's units."""

from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array, Float

from surefoot._core.arrays import Metrics, Number, Rows, Scalar, Scheduled
from surefoot._core.component import checked
from surefoot._core.limits import CostEstimate
from surefoot._settings.kinds import FRACTION, NOT_NEGATIVE, RATIO_CLIP, Many, Real, Text
from surefoot.returns import standardize
from surefoot.terms._base import Term
from surefoot.terms._policy import Surrogate
from surefoot.terms._signals import Signals

# By default, the aim lies this many standard deviations of the cost's estimate below the limit.
MARGIN = 1.0
# A limit that cannot be met would raise its multiplier for ever, so by default it stops here.
MOST_MULTIPLIER = 50.0
# The margin takes at most this share of the limit, however noisy the estimate is.
_LARGEST_MARGIN = 0.5
# A cost can hardly lie further below its limit than the limit itself.
_LEAST_ERROR = -1.0
# It can lie far above, so a cap keeps one bad rollout from winding up the integral.
_GREATEST_ERROR = 2.0


def _aim(cost: CostEstimate, margin: Number) -> Scalar:
    """Return the value that the cost is steered to, a margin below its limit."""
    return cost.limit - jnp.minimum(margin * cost.variation, _LARGEST_MARGIN * jnp.abs(cost.limit))


def _scale(cost: CostEstimate, aim: Number) -> Scalar:
    """Return the cost's typical size. That is the aim, or the spread for a cost with a large offset."""
    return jnp.minimum(jnp.abs(aim), cost.spread)


def errors_of(cost: CostEstimate, margin: Number) -> Float[Array, " 2"]:
    """Return the normalised errors of the mean cost and of the latest rollout's.

    The steadier a cost's estimate is, the more a given excess counts.
    """
    aim = _aim(cost, margin)
    scale = _scale(cost, aim)
    excess = jnp.stack([cost.mean, cost.latest]) - aim
    unit = jnp.clip(4 * cost.variation, scale / 4, scale)
    errors = jnp.where(unit > 0, excess / unit, jnp.sign(excess) * _GREATEST_ERROR)
    return jnp.clip(errors, _LEAST_ERROR, _GREATEST_ERROR)


class Lagrangian(Surrogate):
    """This is `Surrogate` on (A − Σλᵢ·Aᵢ) / (1 + Σλᵢ), where Aᵢ is a cost's standardised advantage.

    A PI controller sets each multiplier (Stooke et al. 2020): log(1 + λ) = max(0, I + `proportional`·e), and I grows by
    `integral`·e at each update, never below 0. The error e is the cost's distance from its aim, kept between −1 and 2.
    Its unit is four standard deviations of the cost's estimate, kept between a quarter of the aim and all of it. The
    integral reads whole episodes, and the proportional part also reads the newest rollout.

    Attributes:
        costs: The names of `Critic`s that have limits.
        proportional: The controller's proportional gain.
        integral: Its integral gain, per update.
        margin: The aim lies this many standard deviations of the cost's estimate below the limit, and at most half of
            the limit below it.
        most: The largest multiplier, at which one stays if its limit cannot be met.
        least_variation: That standard deviation counts as at least this share of the limit, or of the cost's spread if
            that is less. The controller lags by a few percent, however steady the estimate is.
    """

    costs: Sequence[str] = checked(Many(Text(), may_be_empty=False), ("cost",), static=True)
    proportional: Scheduled = checked(NOT_NEGATIVE, 1.0)
    integral: Scheduled = checked(NOT_NEGATIVE, 0.02)
    margin: Scheduled = checked(NOT_NEGATIVE, MARGIN)
    most: Number = checked(Real(above=0), MOST_MULTIPLIER)
    least_variation: Scheduled = checked(FRACTION, 1 / 16)

    def initial_state(self) -> Float[Array, " cost"]:
        return jnp.zeros(len(self.costs))

    def prepare(self, s: Signals) -> Float[Array, "time env cost"]:
        return jnp.stack([standardize(s.advantage_of(name), s.batch.valid) for name in self.costs], -1)

    def __call__(self, s: Signals, integral: Array, advantages: Array) -> tuple[Scalar, Metrics]:  # type: ignore[override]
        latest_errors = self._errors(s)[:, 1]
        multipliers = jnp.expm1(self._bounded(integral + self.proportional * latest_errors))
        advantage = (s.advantage - (advantages * multipliers).sum(-1)) / (1 + multipliers.sum())
        loss, metrics = self._for_advantage(s, advantage)
        return loss, metrics | {f"multiplier/{name}": x for name, x in zip(self.costs, multipliers, strict=True)}

    def adapt(self, s: Signals, integral: Array) -> Array:
        mean_errors = self._errors(s)[:, 0]
        return self._bounded(integral + self.integral * mean_errors)

    def _errors(self, s: Signals) -> Float[Array, "cost 2"]:
        return jnp.stack([errors_of(self._with_least_variation(s.cost(name)), self.margin) for name in self.costs])

    def _with_least_variation(self, cost: CostEstimate) -> CostEstimate:
        least = self.least_variation * _scale(cost, cost.limit)
        return cost._replace(variation=jnp.maximum(cost.variation, least))

    def _bounded(self, log_multipliers: Array) -> Array:
        return jnp.clip(log_multipliers, 0, jnp.log1p(self.most))


class CostConstraint(Term):
    """This is CPO's constraint on one cost: (J − aim)/T + ⟨u·ρ·(k − 1)·Aᶜ⟩ ≤ 0. It needs `optim.ConstrainedStep`.

    J is the cost, T the steps that it is summed over, and Aᶜ its advantage, centred and in its own units. On a finite
    batch a step lowers the surrogate by more than it lowers the cost, which would leave the cost above its aim for
    good. So an integral of the error, as in `Lagrangian`, tightens the constraint until the cost meets the aim.

    Attributes:
        cost: The name of a `Critic` that has a limit.
        integral: The gain of that integral, per update. With 0 and no margin, this is the constraint of the paper.
        margin: The aim's distance below the limit, as in `Lagrangian`.
        importance_clip: Where ρ = π₀/μ is truncated, for steps that another policy took.
    """

    cost: str = checked(Text(), "cost", static=True)
    integral: Scheduled = checked(NOT_NEGATIVE, 0.02)
    margin: Scheduled = checked(NOT_NEGATIVE, MARGIN)
    importance_clip: Scheduled = checked(RATIO_CLIP, 2.0)

    def initial_state(self) -> Scalar:
        return jnp.zeros(())

    def prepare(self, s: Signals) -> Rows:
        return s.advantage_of(self.cost) - s.mean(s.advantage_of(self.cost))

    def __call__(self, s: Signals, tightening: Scalar, advantage: Rows) -> tuple[Scalar, Metrics]:
        return jnp.zeros(()), {f"tightening/{self.cost}": tightening}

    def constraint(self, s: Signals, /, *extras: Array) -> Scalar:
        tightening, advantage = extras
        cost = s.cost(self.cost)
        aim = _aim(cost, self.margin)
        excess = cost.latest - aim + tightening * _scale(cost, aim)
        excess_per_step = excess / cost.steps
        predicted_change = s.mean(s.weight * s.importance(self.importance_clip) * (s.ratio - 1) * advantage)
        return excess_per_step + predicted_change

    def adapt(self, s: Signals, tightening: Scalar) -> Scalar:
        mean_error = errors_of(s.cost(self.cost), self.margin)[0]
        return jnp.clip(tightening + self.integral * mean_error, 0, 2)
