"""A step on the exact gradient of the return, which runs back through the environment.

The episodes' random draws are held fixed, so their cost is an ordinary function of the weights. The step rule's line
search plays them again, and an accepted step has lowered their true cost.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

from surefoot._core.arrays import Metrics, Scalar, masked_mean, take_rows
from surefoot._core.batch import Batch
from surefoot._core.component import checked
from surefoot._learning.models.forward import Forward, Inputs
from surefoot._learning.models.model import Model
from surefoot._learning.update.algorithm import Algorithm, Lengths, Phase
from surefoot._learning.update.diagnostics import reserved_names
from surefoot._learning.update.objective import PhaseObjective
from surefoot._learning.update.state import PhaseState
from surefoot._settings.kinds import Flag
from surefoot.distributions import Distribution, Gaussian
from surefoot.errors import IncompatibleError
from surefoot.terms import Signals
from surefoot.terms._base import TermFunction
from surefoot.terms._data import UpdateData, UpdateRows

# By default a run makes this many updates on whole episodes, or this many on windows.
_UPDATES = 600
_WINDOW_UPDATES = 1200
# An episode's gradient is clipped at this many times the median.
_OUTLYING_GRADIENT = 3.0

Play: TypeAlias = Callable[[Model, PyTree], Batch]
"""It gives the fixed episodes under a model, with an offset added to each of its network's actions."""


class _Differentiating(Algorithm):
    """The environment is played inside its update, which differentiates it."""

    @property
    def _needs_gradient(self) -> bool:
        return True

    @property
    def _learns_from_each_rollout(self) -> bool:
        return False


class Windowed(_Differentiating):
    """Its phases meet rollouts that end in the critic, and in which each action has the gradient of its return."""

    def _default_lengths(self, asked: Lengths, time_limit: int | None, num_envs: int) -> tuple[int, int]:
        return _WINDOW_UPDATES * num_envs * asked.rollout_steps, asked.rollout_steps


class Pathwise(_Differentiating):
    """Its one phase is lowered on whole episodes of the deterministic policy, through which the gradient runs.

    Attributes:
        windowed: This takes its place in an environment that has a time limit and no description of its own.
        whole_episodes: If true, nothing takes its place.
    """

    windowed: Windowed | None = None
    whole_episodes: bool = checked(Flag(), False, static=True)

    def __check_init__(self) -> None:
        if len(self.phases) != 1 or self.replay is not None:
            raise IncompatibleError("A pathwise step has one phase, and no replay or population.")

    def _for_environment(self, is_described: bool, time_limit: int | None) -> Algorithm:
        if self.windowed is None or self.whole_episodes or is_described or time_limit is None:
            return self
        return self.windowed

    def _with_policy_terms(self, terms: Sequence[TermFunction]) -> Algorithm:
        windowed = cast(Windowed | None, self.windowed and self.windowed._with_policy_terms(terms))
        return dataclasses.replace(cast(Pathwise, super()._with_policy_terms(terms)), windowed=windowed)

    def _default_lengths(self, asked: Lengths, time_limit: int | None, num_envs: int) -> tuple[int, int]:
        steps = asked.rollout_steps if "rollout_steps" in asked.given else time_limit
        if steps is None:
            raise IncompatibleError(
                "Here trpo-diff plays whole episodes. Give max_episode_steps, or set rollout_steps."
            )
        return _UPDATES * num_envs * steps, steps


class PathwiseResult(NamedTuple):
    params: PyTree
    state: PhaseState
    episodes: Batch
    """These are the episodes as they were before the step."""
    metrics: Metrics


def pathwise_step(
    phase: Phase, model: Model, state: PhaseState, play: Play, zero_offsets: PyTree, chatter_weight: float, key: Array
) -> PathwiseResult:
    """Make one update. The metric counts a change of action between two steps `chatter_weight` times over."""
    start = model.parameters(["policy"])

    def signals_of(params: PyTree, offsets: PyTree) -> Signals:
        trial = model.with_parameters(params)
        return _signals(phase, trial, model, play(trial, offsets), key)

    def loss_at(params: PyTree, offsets: PyTree) -> tuple[Scalar, tuple[Batch, PyTree]]:
        signals = signals_of(params, offsets)
        prepared = jax.lax.stop_gradient([term.prepare(signals) for term in phase._terms])
        return _total(phase, signals, state.terms, prepared), (signals.batch, prepared)

    # The loss depends on the weights through each action, and also directly, as a loop's margins do.
    (loss, (episodes, prepared)), gradients = jax.value_and_grad(loss_at, (0, 1), has_aux=True)(start, zero_offsets)
    direct_gradient, action_gradients = gradients
    before = _signals(phase, model, model, episodes, key)
    clipped = _clipped(action_gradients, _leeway(phase.terms, before, state.terms))
    allowed = jnp.maximum(_constraints(phase, before, state.terms, prepared), 0)

    def replayed_loss(params: PyTree) -> Scalar:
        """A trial that takes a constraint further past 0 has gained nothing."""
        signals = signals_of(params, zero_offsets)
        is_worse = (_constraints(phase, signals, state.terms, prepared) > allowed).any()
        return jnp.where(is_worse, loss, _total(phase, signals, state.terms, prepared))

    gradient = optax.tree.add(weights_gradient(model, episodes, clipped), direct_gradient)
    objective = _EpisodesObjective(model, episodes, _with_first_order(replayed_loss, loss, gradient), chatter_weight)
    params, rule_state, metrics = phase.rule.step(objective, start, state.rule, key)
    adapted = tuple(term.adapt(before, own) for term, own in zip(phase._terms, state.terms, strict=True))
    after = _signals(phase, model.with_parameters(params), model, episodes, key)
    reported = PhaseObjective(model, phase, after._data.with_rows(prepared=tuple(prepared)), state.terms, key)
    _, term_metrics = reported.evaluate(after, reserved_names(phase) | metrics.keys())
    named = {f"policy/{name}": value for name, value in (term_metrics | metrics).items()}
    return PathwiseResult(params, PhaseState(rule_state, adapted), episodes, named)


def weights_gradient(model: Model, episodes: Batch, action_gradients: PyTree) -> PyTree:
    """Go from the gradient of each action to that of the weights in one pass, which keeps it out of the time loop."""

    def actions(params: PyTree) -> PyTree:
        policy = _distribution(model, params, episodes)
        return policy.to_action(policy.mode())

    _, pull_back = jax.vjp(actions, model.parameters(["policy"]))
    return pull_back(action_gradients)[0]


@dataclasses.dataclass(frozen=True)
class _EpisodesObjective:
    """The episodes as the `Objective` that a step rule sees. Its gradient is known only where the step starts."""

    model: Model
    episodes: Batch
    loss: Callable[[PyTree], Scalar]
    chatter_weight: float
    is_windowed: bool = False

    def outputs(self, params: PyTree) -> Distribution:
        return _distribution(self.model, params, self.episodes)

    def divergence(self, old_outputs: Distribution, new_outputs: Distribution) -> Scalar:
        """This is the KL. On windows, which make the rule's metric, a step that adds chatter is further."""
        kl = masked_mean(old_outputs.kl(new_outputs), self.episodes.valid)
        are_gaussian = isinstance(old_outputs, Gaussian) and isinstance(new_outputs, Gaussian)
        if not (self.is_windowed and self.chatter_weight and are_gaussian):
            return kl
        shifts = (new_outputs.mean - old_outputs.mean) * jnp.exp(-old_outputs.log_std)  # type: ignore[attr-defined]
        return kl + self.chatter_weight**2 * (jnp.diff(shifts, axis=0) ** 2).sum(-1).mean() / 2

    def windowed(self, length: int | None = None) -> Self:
        """With no memory, a window is the two steps that show chatter."""
        steps = len(self.episodes.valid) if self.episodes.memory else 2
        return dataclasses.replace(self, episodes=self.episodes.windowed(steps), is_windowed=True)

    @property
    def real(self) -> Array:
        return self.episodes.valid.any(0)

    @property
    def piece_rows(self) -> int:
        return len(self.episodes.valid)

    def take(self, pieces: Array, keep: Array) -> Self:
        taken = take_rows(self.episodes, np.s_[:, pieces])
        return dataclasses.replace(self, episodes=taken.replace(valid=taken.valid & keep))


def _with_first_order(
    loss_of: Callable[[PyTree], Scalar], loss: Scalar, gradient: PyTree
) -> Callable[[PyTree], Scalar]:
    """Give the function with its value and gradient at the start built in, so that they are not found twice."""
    function = jax.custom_vjp(loss_of)
    function.defvjp(lambda _: (loss, gradient), lambda known, scale: (jax.tree.map(lambda x: scale * x, known),))
    return function


def _signals(phase: Phase, model: Model, old_model: Model, episodes: Batch, key: Array) -> Signals:
    # An episode's final observation is not kept, so the one before stands in for it.
    next_obs = jax.tree.map(lambda obs: jnp.concatenate([obs[1:], obs[-1:]]), episodes.obs)
    rows = UpdateRows(episodes.replace(next_obs=next_obs), *[None] * 3, {}, {})  # type: ignore[call-arg, arg-type]
    return Signals(model, UpdateData(rows, old_model, 1.0, {}), phase.parts, key)


def _total(phase: Phase, signals: Signals, states: Sequence[PyTree], prepared: Sequence[PyTree]) -> Scalar:
    losses = [term(signals, *own)[0] for term, *own in zip(phase._terms, states, prepared, strict=True)]
    return jnp.array(losses).sum()


def _constraints(phase: Phase, signals: Signals, states: Sequence[PyTree], prepared: Sequence[PyTree]) -> Array:
    values = (term.constraint(signals, *own) for term, *own in zip(phase._terms, states, prepared, strict=True))
    return jnp.array([value for value in values if value is not None], float)


def _leeway(terms: Sequence[TermFunction], signals: Signals, states: Sequence[PyTree]) -> Any:
    leeway = 1.0
    for term, state in zip(terms, states, strict=True):
        if hasattr(term, "gradient_leeway"):
            leeway *= term.gradient_leeway(signals, state)
    return leeway


def _clipped(action_gradients: PyTree, leeway: Array) -> PyTree:
    """Clip each episode's gradient. That of an unstable one grows without bound, and says nothing."""
    norms = jnp.sqrt(sum((x**2).sum((0, 2)) for x in jax.tree.leaves(action_gradients)))
    most = leeway * _OUTLYING_GRADIENT * jnp.nanmedian(jnp.where(norms > 0, norms, jnp.nan))
    factors = jnp.where(norms > most, most / norms, 1)[:, None]
    return jax.tree.map(lambda x: jnp.nan_to_num(x * factors, posinf=0, neginf=0), action_gradients)


def _distribution(model: Model, params: PyTree, episodes: Batch) -> Distribution:
    return Forward(model.with_parameters(params), Inputs.of(episodes)).distribution
