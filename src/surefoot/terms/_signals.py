"""The terms of an objective read their data from `Signals`."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from surefoot._core.arrays import Number, Rows, Scalar, masked_mean
from surefoot._core.batch import Batch
from surefoot._core.limits import CostEstimate
from surefoot._core.spaces import BoxAction
from surefoot._learning.models.forward import Forward, Inputs
from surefoot._learning.models.model import Model
from surefoot.distributions import Distribution
from surefoot.errors import IncompatibleError
from surefoot.estimators import Targets
from surefoot.estimators._entropy import check_differentiable_or_listed
from surefoot.returns import truncated_ratio
from surefoot.terms._data import UpdateData, UpdateRows, replay_weight


class Fit(NamedTuple):
    """This holds one critic's live estimates, beside what is held fixed. `Signals.fit` gives it.

    Attributes:
        estimate: v, which carries the gradient.
        old: v₀, the estimate before the update.
        target: y, what the estimator asks for.
        variance: σ²: the mean of (target − old)² over all that the phase learns from, floored.
    """

    estimate: Rows
    old: Rows
    target: Rows
    variance: Scalar


class Signals:
    """This holds named quantities on the rows that a step rule is looking at. Each is computed once, on demand.

    Arrays are [time, env], but a rule may shuffle the rows. Live signals depend on the parameters being
    trained; frozen ones carry no gradient. Reduce rows with `mean`.
    """

    def __init__(self, model: Model, data: UpdateData, parts: tuple[str, ...], key: Array) -> None:
        self._data = data
        self._parts = parts
        self._live = Forward(model, Inputs.of(data.rows.batch))
        self.batch: Batch = data.rows.batch
        self._old = Forward(data.model, self._live.inputs)
        self._old_distribution = data.rows.distribution
        self._has_steps = True
        self.gamma: Number = data.gamma
        self.key: Array = key
        """A term that samples uses this key. It is the same in every trial of a line search."""

    def mean(self, values: Rows) -> Scalar:
        """Return the mean over real steps."""
        return masked_mean(values, self.batch.valid)

    # At other observations

    @cached_property
    def next(self) -> "Signals":
        """These are the signals at the observation that each step led to, with the mask and the memory of that moment.

        Where an episode ended, that is its final observation. What belongs to the step itself, such as its action
        and its advantage, stays as it is.
        """
        batch = self._rows.batch
        if self.batch.next_obs is None:
            raise IncompatibleError("A batch holds one next observation for each step, so there is no next.next.")
        next_batch = batch.replace(obs=batch.next_obs, mask=batch.next_mask, time=batch.time + 1, next_obs=None)
        return self._moved(next_batch, lambda forward: forward.following(batch))

    def at(self, obs: PyTree) -> "Signals":
        """Return the same signals at other observations.

        Args:
            obs: Raw observations, arranged as `self.obs` is. If they have its [time, env] rows, each stands in for
                that row's own, under the row's mask and memory. Any other rows become [1, row], and are read as the
                first steps of episodes, with every action legal. They have no action taken and no advantage.
        """
        leaves = self._live.model.spec.observations.leaves
        shape = jnp.shape(leaves[0].pick(obs))
        rows = shape[: max(len(shape) - len(leaves[0].shape), 0)]
        if any(jnp.shape(leaf.pick(obs)) != rows + leaf.shape for leaf in leaves):
            wanted = {leaf.label: leaf.shape for leaf in leaves}
            raise IncompatibleError(f"Signals.at needs observations whose shapes end in {wanted}.")
        if rows == self.batch.valid.shape:
            return self._moved(self.batch.replace(obs=obs), lambda forward: forward.instead(obs))
        first_steps = _as_first_steps(obs, rows)
        return self._moved(first_steps, lambda forward: forward.from_start(first_steps), has_steps=False)

    def _moved(self, batch: Batch, move: Callable[[Forward], Forward], has_steps: bool = True) -> "Signals":
        """Return a copy on another batch, with `move` applied to the live and the old forward pass."""
        other = Signals(self._live.model, self._data, self._parts, self.key)
        other.batch = batch
        other._live = move(self._live)
        other._old = move(self._old)
        other._old_distribution = other._old.distribution
        other._has_steps = has_steps and self._has_steps
        return other

    @property
    def _rows(self) -> UpdateRows:
        if not self._has_steps:
            raise IncompatibleError("These observations are no steps of the batch, so they have no action or target.")
        return self._data.rows

    @property
    def _action(self) -> PyTree:
        if self._rows.batch.action is None:
            raise IncompatibleError("Whole episodes of trpo-diff sample no action. Use differentiable_action.")
        return self._rows.batch.action

    # Frozen

    @property
    def targets(self) -> Targets:
        """The estimator gave these targets for these rows."""
        if self._rows.batch.action is None:
            raise IncompatibleError("Whole episodes of trpo-diff have no advantages or targets.")
        if self._rows.targets is None:
            raise IncompatibleError("There are no advantages or targets yet at this point of an update.")
        return self._rows.targets

    @property
    def obs(self) -> PyTree:
        """The raw observations are arranged as the observation space is."""
        return self.batch.obs

    @cached_property
    def features(self) -> Float[Array, "time env feature"]:
        """These are the observations as one flat vector: standardised or one-hot, as the networks are shown them."""
        model = self._live.model
        leaves = model.spec.observations.leaves
        features = [model.normalizers.features(leaf, leaf.pick(self.obs)) for leaf in leaves]
        return jnp.concatenate([x.reshape(*self.batch.valid.shape, -1) for x in features], -1)

    @property
    def info(self) -> dict[str, Rows]:
        """This holds the entries named by the setting `info_keys`. One is 0 where the environment left it out."""
        return _Info(self.batch.info)

    @property
    def advantage(self) -> Rows:
        """The advantage A is standardised, unless the algorithm says otherwise."""
        return self.targets.advantage

    def advantage_of(self, critic: str) -> Rows:
        """Return the advantage in the signal of the `Critic` of this name, in that signal's units and not centred."""
        if critic not in self._rows.named_targets:
            raise IncompatibleError(f"No phase trains a Critic named {critic!r}.")
        return self._rows.named_targets[critic].advantage * self._live.model.normalizers.size(critic)

    def cost(self, critic: str) -> CostEstimate:
        """Return how the signal of the `Critic` of this name stands against its limit."""
        if critic not in self._data.costs:
            raise IncompatibleError(f"No phase trains a Critic named {critic!r} that has a limit.")
        return self._data.costs[critic]

    @property
    def weight(self) -> Rows:
        """The replay weight u is 1 without prioritised replay."""
        return replay_weight(self.batch)

    def importance(self, clip: Number = jnp.inf) -> Rows:
        """Return the importance weight ρ = min(π₀/μ, clip) at the action taken."""
        return truncated_ratio(self._rows.log_ratio, clip)

    @property
    def old_distribution(self) -> Distribution:
        """π₀ is the policy at the start of the update."""
        return self._old.distribution if self._old_distribution is None else self._old_distribution

    @cached_property
    def old_log_prob(self) -> Rows:
        """This is log π₀ at the action taken."""
        return self.old_distribution.log_prob(self._action)

    @property
    def behaviour(self) -> Distribution:
        """μ is the distribution that acted."""
        if self.batch.behaviour is None:
            raise IncompatibleError("A term that reads `behaviour` must have the attribute needs_behaviour = True.")
        return self.batch.behaviour

    # Live

    @property
    def parameters(self) -> PyTree:
        """These are the parameters that this phase moves."""
        return self._live.model.parameters(self._parts)

    def network(self, name: str) -> PyTree:
        """Return the `AuxiliaryNetwork` of this name. It carries a gradient only in a phase that trains it."""
        networks = self._live.model.auxiliary
        if name not in networks:
            raise IncompatibleError(f"No phase trains an AuxiliaryNetwork named {name!r}.")
        self._live.networks_run.add(name)
        return networks[name]

    @property
    def shared(self) -> Float[Array, "time env feature"]:
        """This is the output of the layers that the policy and the critics share."""
        if "shared" not in self._live.model.networks:
            raise IncompatibleError("No layers are shared. Set shared_hidden or shared_network.")
        return self._live._unroll("shared")[0]

    @property
    def distribution(self) -> Distribution:
        """π is the policy that is being trained."""
        return self._live.distribution

    @cached_property
    def log_prob(self) -> Rows:
        """This is log π at the action taken."""
        return self.distribution.log_prob(self._action)

    @cached_property
    def ratio(self) -> Rows:
        """This is the probability ratio k = π/π₀ at the action taken."""
        return jnp.exp(jnp.where(self.batch.valid, self.log_prob - self.old_log_prob, 0))

    @cached_property
    def kl(self) -> Rows:
        """This is KL(π₀ ‖ π) in each row."""
        return self.old_distribution.kl(self.distribution)

    @cached_property
    def reverse_kl(self) -> Rows:
        """This is KL(π ‖ π₀) in each row."""
        return self.distribution.kl(self.old_distribution)

    @cached_property
    def entropy(self) -> Rows:
        """This is the entropy of π in each row."""
        return self.distribution.entropy()

    def differentiable_action(self, deterministic: bool = False) -> PyTree:
        """Return a fresh sample of π, or its mode, in the environment's units, unclipped so that gradients flow."""
        actions = self._live.model.spec.actions
        policy = self.distribution
        unit = policy.to_action(policy.mode() if deterministic else policy.sample(self.key))
        if not actions.dimensions:
            raise IncompatibleError(f"No gradient flows through an action of {actions.space}; it needs a Box.")
        return actions.nest(
            leaf.unclipped(x) if isinstance(leaf, BoxAction) else leaf.to_env(x, jnp) for leaf, x in actions.pair(unit)
        )

    @property
    def value(self) -> Rows:
        """This is the V critic's estimate V(s)."""
        return self._live.value()

    @cached_property
    def q(self) -> Rows:
        """This is Q(s, a) at the action taken."""
        return self._live.q(self.old_distribution.to_action(self._action))

    @property
    def all_q(self) -> Float[Array, "time env action"]:
        """This is Q(s, b) for every action b of a Discrete space."""
        return self._live.all_q

    def soft_value(self, samples: int = 1) -> Rows:
        """Return ⟨Q(s, a)⟩ over π, plus the entropy bonus if the algorithm has `max_entropy`.

        Args:
            samples: Reparameterised samples of a Box action. A Discrete action is summed over, and needs none.
        """
        check_differentiable_or_listed(self._live.model.spec.actions)
        value = self._live.expected_q(self.distribution, self.key, samples)
        bonus = self._data.bonus
        return value if bonus is None else value + bonus(self.distribution, self.batch.mask)

    def fit(self, of: str | None = None) -> Fit:
        """Return the fit of `critic`, `q` or a named critic. By default, it is that of the one this phase trains."""
        of = of or self._trained_critic()
        estimate = self.q if of == "q" else self._live.value(of)
        rows = self._rows
        return Fit(estimate, rows.estimates[of], rows.target_of(of), self._data.variances[of])

    def _trained_critic(self) -> str:
        """Name the critic that this phase trains. If it trains several, or none, `critic` is preferred."""
        critics = [part for part in self._parts if part != "policy" and part not in self._live.model.auxiliary]
        if not critics or "critic" in critics:
            return "critic"
        return critics[0]


def _as_first_steps(obs: PyTree, rows: tuple[int, ...]) -> Batch:
    """Return a [1, row] batch in which each observation begins an episode. `rows` is their leading shape."""
    shape = (1, math.prod(rows))
    flat = jax.tree.map(lambda x: jnp.reshape(x, (*shape, *jnp.shape(x)[len(rows) :])), obs)
    time = jnp.zeros(shape, np.int32)
    zeros = time * 0.0
    never = time > 0
    return Batch(flat, None, zeros, zeros, never, never, None, time, valid=time == 0)


class _Info(dict[str, Rows]):
    def __missing__(self, key: str) -> Rows:
        raise IncompatibleError(f"A term reads info[{key!r}], so the setting info_keys must name it.")
