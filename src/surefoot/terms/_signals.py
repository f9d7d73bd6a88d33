"""What the terms of an objective read."""

import dataclasses
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from surefoot._core.arrays import Flags, Number, Rows, Scalar, masked_mean
from surefoot._core.batch import Batch
from surefoot._core.spaces import BoxAction
from surefoot._models.forward import Forward, Inputs
from surefoot._models.model import Model
from surefoot.distributions import Distribution
from surefoot.errors import IncompatibleError
from surefoot.estimators import Targets
from surefoot.returns import truncated_ratio

_SMALLEST_VARIANCE = 1e-8


class UpdateRows(NamedTuple):
    """Everything per row that is fixed for the length of an update."""

    batch: Batch
    targets: Targets
    distribution: Distribution
    log_ratio: Rows
    estimates: dict[str, Rows]
    """Each critic's predictions before the update."""
    named_targets: dict[str, Targets]
    prepared: tuple[PyTree, ...] = ()
    """What each term of the current phase prepared."""

    def target_of(self, critic: str) -> Rows:
        return self.targets.q if critic == "q" else self.named_targets.get(critic, self.targets).value


@dataclasses.dataclass(frozen=True)
class UpdateData:
    rows: UpdateRows
    gamma: Number
    variances: dict[str, Scalar] = dataclasses.field(default_factory=dict)
    """Each critic's mean squared error before the update. Taking a minibatch leaves it as it is."""

    def with_variances(self) -> "UpdateData":
        """Measured on the rows that count now."""
        batch = self.rows.batch
        weight = _replay_weight(batch)
        weight /= jnp.maximum(masked_mean(weight, batch.valid), _SMALLEST_VARIANCE)
        variances = {
            part: jnp.maximum(
                masked_mean(weight * (self.rows.target_of(part) - old) ** 2, batch.valid), _SMALLEST_VARIANCE
            )
            for part, old in self.rows.estimates.items()
        }
        return dataclasses.replace(self, variances=variances)

    def with_rows(self, **changes: Any) -> "UpdateData":
        return dataclasses.replace(self, rows=self.rows._replace(**changes))

    def counting_only(self, valid: Flags) -> "UpdateData":
        return self.with_rows(batch=self.rows.batch.replace(valid=valid))


class Fit(NamedTuple):
    """One critic's live estimates beside what is frozen."""

    estimate: Rows
    old: Rows
    target: Rows
    variance: Scalar
    """σ²: the mean of (target − old)² over all that the phase learns from, floored."""


class Signals:
    """Named quantities on the rows that a step rule is looking at, each computed once, on demand.

    Arrays are [time, env], but a rule may shuffle the rows. Live signals depend on the parameters being
    trained; frozen ones carry no gradient. Reduce rows with `mean`.
    """

    def __init__(self, model: Model, data: UpdateData, parts: tuple[str, ...], key: Array) -> None:
        self._data, self._parts = data, parts
        self._live = Forward(model, Inputs.of(data.rows.batch))
        self.batch: Batch = data.rows.batch
        self.targets: Targets = data.rows.targets
        self.gamma: Number = data.gamma
        self.key: Array = key
        """For a term that samples. It is the same in every trial of a line search."""

    def mean(self, values: Rows) -> Scalar:
        """The mean over real steps."""
        return masked_mean(values, self.batch.valid)

    # Frozen

    @property
    def obs(self) -> Any:
        return self.batch.obs

    @property
    def info(self) -> dict[str, Rows]:
        """The entries named by the setting `info_keys`; 0 where the environment left one out."""
        return _Info(self.batch.info)

    @property
    def advantage(self) -> Rows:
        return self.targets.advantage

    def advantage_of(self, critic: str) -> Rows:
        """The advantage in the signal of the `Critic` of this name: in that signal's own units, and not centred."""
        if critic not in self._data.rows.named_targets:
            raise IncompatibleError(f"No phase trains a Critic named {critic!r}.")
        return self._data.rows.named_targets[critic].advantage * self._live.model.normalizers.scale(critic)

    @property
    def weight(self) -> Rows:
        """u, the replay weight; 1 without prioritised replay."""
        return _replay_weight(self.batch)

    def importance(self, clip: Number = jnp.inf) -> Rows:
        """ρ = min(π₀/μ, clip) at the action taken."""
        return truncated_ratio(self._data.rows.log_ratio, clip)

    @property
    def old_distribution(self) -> Distribution:
        """π₀, the policy at the start of the update."""
        return self._data.rows.distribution

    @cached_property
    def old_log_prob(self) -> Rows:
        return self.old_distribution.log_prob(self.batch.action)

    @property
    def behaviour(self) -> Distribution:
        """μ, the distribution that acted."""
        if self.batch.behaviour is None:
            raise IncompatibleError("A term that reads `behaviour` must have the attribute needs_behaviour = True.")
        return self.batch.behaviour

    # Live

    @property
    def parameters(self) -> Any:
        """The parameters that this phase moves."""
        return self._live.model.parameters(self._parts)

    @property
    def distribution(self) -> Distribution:
        """π."""
        return self._live.distribution

    @cached_property
    def log_prob(self) -> Rows:
        return self.distribution.log_prob(self.batch.action)

    @cached_property
    def ratio(self) -> Rows:
        """k = π/π₀ at the action taken."""
        return jnp.exp(jnp.where(self.batch.valid, self.log_prob - self.old_log_prob, 0))

    @cached_property
    def kl(self) -> Rows:
        """KL(π₀ ‖ π)."""
        return self.old_distribution.kl(self.distribution)

    @cached_property
    def reverse_kl(self) -> Rows:
        """KL(π ‖ π₀)."""
        return self.distribution.kl(self.old_distribution)

    @cached_property
    def entropy(self) -> Rows:
        return self.distribution.entropy()

    def differentiable_action(self, deterministic: bool = False) -> Any:
        """A fresh sample of π, or its mode, in the environment's units, unclipped so that gradients flow."""
        actions, policy = self._live.model.spec.actions, self.distribution
        unit = policy.to_action(policy.mode() if deterministic else policy.sample(self.key))
        if not any(isinstance(leaf, BoxAction) for leaf in actions.leaves):
            raise IncompatibleError(f"No gradient flows through an action of {actions.space}; it needs a Box.")
        return actions.nest(
            leaf.unclipped(x) if isinstance(leaf, BoxAction) else leaf.to_env(x, jnp) for leaf, x in actions.pair(unit)
        )

    @property
    def value(self) -> Rows:
        """V(s)."""
        return self._live.value()

    @cached_property
    def q(self) -> Rows:
        """Q(s, a) at the action taken."""
        return self._live.q(self.old_distribution.to_action(self.batch.action))

    @property
    def all_q(self) -> Float[Array, "time env action"]:
        return self._live.all_q

    def fit(self, of: str | None = None) -> Fit:
        """The fit of `critic`, `q` or a named critic; by default, of the one that this phase trains."""
        of = of or next(
            (part for part in ("critic", *self._parts) if part in self._parts and part != "policy"), "critic"
        )
        estimate, rows = self.q if of == "q" else self._live.value(of), self._data.rows
        return Fit(estimate, rows.estimates[of], rows.target_of(of), self._data.variances[of])


class _Info(dict[str, Rows]):
    def __missing__(self, key: str) -> Rows:
        raise IncompatibleError(f"A term reads info[{key!r}], so the setting info_keys must name it.")


def _replay_weight(batch: Batch) -> Rows:
    return jnp.ones_like(batch.reward) if batch.weight is None else batch.weight
