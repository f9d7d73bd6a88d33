"""An algorithm is a value: an estimator, and phases that each lower some terms by a step rule."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp

from surefoot._core.arrays import Rows, Scalar, Scheduled
from surefoot._core.batch import Batch
from surefoot._core.component import Component, checked
from surefoot._core.limits import Limit
from surefoot._learning.models.exploration import Exploration, Tally
from surefoot._learning.models.model import NETWORKS_OF_PART
from surefoot._learning.models.q_form import QForm
from surefoot._learning.update.auxiliary import AuxiliaryNetwork
from surefoot._learning.update.cost_penalty import CostPenalty, cost_in
from surefoot._learning.update.cross_entropy import CrossEntropy
from surefoot._learning.update.replay import Replay
from surefoot._learning.update.step_replay import StepReplay
from surefoot._settings.kinds import COST_PER, FRACTION, HOLDOUT, Choice, Flag, Kind, Many, Optional, Real, Text
from surefoot._settings.named_code import as_term
from surefoot.errors import IncompatibleError, SettingError
from surefoot.estimators import GAE, Estimator, MaxEntropy, MonteCarlo, QCritic
from surefoot.optim import NaturalStep, StepRule
from surefoot.terms._base import BoundTerm, TermFunction


class Critic(Component):
    """This further V critic predicts the discounted sum of a signal of its own, such as a cost.

    Give it to a `Phase` as the part to train. A term reads its advantage with `Signals.advantage_of(name)`, and its
    metrics follow `value/NAME/`. It is built like the default critic, and its signal is scaled as rewards are.

    Attributes:
        name: The name that terms, metrics and saved files call it by.
        signal: An entry of `info`, by default the one called `name`; or a JAX function from a `Batch` to [time, env].
            The name of an `AuxiliaryNetwork` stands for that network's signal.
        gamma: The discount of its signal. By default, it is the algorithm's.
        estimator: The estimator that makes its targets and advantages.
        limit: A limit on the expected signal, which must then be an entry of `info`. It is measured and reported, and
            `Signals.cost` gives it to a term that keeps it, such as `terms.Lagrangian`.
        per: Whether that limit is on the undiscounted sum over an `episode`, or on the mean per `step`.
    """

    name: str = checked(Text(), static=True)
    signal: str | Callable[[Batch], Rows] | None = None
    gamma: Scheduled = checked(Optional(FRACTION), None)
    estimator: Estimator = GAE()
    limit: float | None = checked(Optional(Real()), None)
    per: str = checked(COST_PER, "episode", static=True)

    def __check_init__(self) -> None:
        if self.limit is not None and callable(self.signal):
            raise SettingError("A Critic with a limit needs an entry of info as its signal, for evaluations to read.")
        if any(self.name in names for names in NETWORKS_OF_PART.values()):
            raise SettingError(f"A Critic cannot be called {self.name!r}, which is the name of a built-in network.")

    @property
    def _info_key(self) -> str | None:
        return None if callable(self.signal) else self.signal or self.name

    def _with_signal(self, batch: Batch) -> Batch:
        """Return the batch with this signal as its reward."""
        if callable(self.signal):
            return batch.replace(reward=jnp.asarray(self.signal(batch), batch.reward.dtype))
        return batch.replace(reward=cost_in(batch, self.signal or self.name))


class Phase(Component):
    """A phase is one step of an update, which moves some parts of the model to lower a sum of terms.

    Attributes:
        parts: The parts to train: `policy`, `critic`, `q`, a `Critic` or an `AuxiliaryNetwork`, or a list of them.
        terms: The terms whose sum is the loss.
        rule: The step rule, such as `optim.NaturalStep` or `optim.Minibatch`.
        holdout: The fraction of the rows that is only measured.
        uses_replay: Whether it learns from replayed steps. Otherwise it learns from the newest rollout alone.
        critics: Each `Critic` that was given among `parts`. Its name then stands there in its place.
        networks: The same, for each `AuxiliaryNetwork`.
    """

    parts: Any = eqx.field(static=True)
    terms: Sequence[TermFunction] = checked(Kind())
    rule: StepRule = checked(Kind())
    holdout: float = checked(HOLDOUT, 0.0, static=True)
    uses_replay: bool = checked(Flag(), True, static=True)
    critics: tuple[Critic, ...] = eqx.field(default=(), kw_only=True)
    networks: tuple[AuxiliaryNetwork, ...] = eqx.field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        given = Many(Kind()).read("Phase's parts", self.parts)
        critics = {critic.name: critic for critic in (*self.critics, *given) if isinstance(critic, Critic)}
        networks = {each.name: each for each in (*self.networks, *given) if isinstance(each, AuxiliaryNetwork)}
        known = Choice(*NETWORKS_OF_PART)
        names = (part.name if isinstance(part, Critic | AuxiliaryNetwork) else part for part in given)
        parts = tuple(name if name in critics | networks else known.read("Phase's parts", name) for name in names)
        if not isinstance(self.terms, Sequence) or not self.terms or not parts:
            raise SettingError("A Phase needs a part to train and a list of at least one term.")
        vars(self).update(parts=parts, terms=tuple(self.terms), critics=tuple(critics.values()))
        vars(self).update(networks=tuple(networks.values()))
        for term in self.terms:
            if isinstance(term, type) or not callable(term):
                raise SettingError(f"{term!r} is not a term. A term is an instance that is called with the signals.")
        if isinstance(self.rule, type) or not (hasattr(self.rule, "init") and hasattr(self.rule, "step")):
            raise SettingError(f"{self.rule!r} is not a step rule. A rule is an instance with methods init and step.")

    @property
    def _terms(self) -> list[BoundTerm]:
        return [BoundTerm(term) for term in self.terms]

    @property
    def _model_parts(self) -> tuple[str, ...]:
        """Return its parts but the auxiliary networks, which share no layers with the others."""
        auxiliary = {network.name for network in self.networks}
        return tuple(part for part in self.parts if part not in auxiliary)

    @property
    def _policy_limit(self) -> Scheduled:
        """Return the KL limit that its rule declares for the policy, if any."""
        limits_policy = "policy" in self.parts and getattr(self.rule, "limits_kl", False)
        return self.rule.max_kl if limits_policy else None  # type: ignore[attr-defined]

    def _paced(self, pace: Scalar) -> "Phase":
        """Scale the KL limit of a natural step on the policy by `pace`."""
        limit = self._policy_limit
        if limit is None or not isinstance(self.rule, NaturalStep):
            return self
        return eqx.tree_at(lambda phase: phase.rule.max_kl, self, pace * limit)


class Lengths(NamedTuple):
    """These are the lengths of a run, as the settings have them before the environment is known."""

    steps: int
    rollout_steps: int
    steps_per_update: int
    """An update takes this many steps over all environments, under the algorithm's own defaults."""
    given: frozenset[str]
    """These are the names of the settings that the user gave."""


class Algorithm(Component):
    """An algorithm holds everything that decides how a policy learns. Any float in it may be a schedule.

    A recipe builds one from settings. Build your own to combine terms, step rules and estimators in another way.

    Attributes:
        phases: The phases, which run in order in every update.
        gamma: The discount.
        estimator: The estimator that makes the advantages and the critics' targets. By default it is GAE, or Monte
            Carlo returns if there is no critic.
        standardize_advantages: Whether each batch's advantages are shifted and scaled to a mean of 0 and a standard
            deviation of 1.
        q_critic: How the Q critic is built, if a phase trains one.
        exploration: How the policy acts in training.
        evaluation_exploration: How the saved policy acts when it is asked to sample.
        replay: What is kept of earlier rollouts. By default, nothing.
        population: A direct search of the policy's parameters, which takes the place of phases.
        defaults: Run settings that this algorithm suggests, such as `num_envs`.
        max_entropy: An entropy bonus inside the values of a Q critic.
        cost_penalty: Limits on cost, which are kept by a price in the rewards of a `StepReplay`.
        pacing: Where a batch's advantages have too little variance, the policy's KL limit and the variance of the
            standardised advantages shrink by its ratio to what is enough, to this power. With 0, all count alike.
        terminating_gamma: A higher `gamma` moves to this by the share of all episodes so far that have terminated.
        enough_variance: Under `pacing`, a batch with this share of recent batches' variance gets a full step, since
            ordinary batches scatter by that much.
        patience: Where no episode of a rollout terminates, and its rewards only price the size of continuous actions,
            they move this share of the way to their mean. The policy then keeps searching for a sparse reward, and does
            not learn to keep still. It has no effect under `update`, or with a replay.

    Example:
        ```python
        import surefoot
        from surefoot import optim, recipes, terms

        policy = surefoot.Phase("policy", [terms.Surrogate(), terms.Entropy(0.01)], optim.NaturalStep(max_kl=0.01))
        algorithm = surefoot.Algorithm([policy, recipes.critic_phase()], gamma=0.99)
        run = surefoot.train(algorithm, "CartPole-v1", steps=20_000)
        ```
    """

    phases: Sequence[Phase] = ()
    gamma: Scheduled = checked(FRACTION, 0.99)
    estimator: Estimator | None = None
    standardize_advantages: bool = checked(Flag(), True, static=True)
    q_critic: QCritic = QCritic()
    exploration: Exploration = Exploration()
    evaluation_exploration: Exploration = Exploration()
    replay: Replay | StepReplay | None = None
    population: CrossEntropy | None = None
    defaults: Mapping[str, Any] = eqx.field(default_factory=dict)
    max_entropy: MaxEntropy | None = None
    cost_penalty: CostPenalty | None = None
    pacing: Scheduled = checked(FRACTION, 0.0)
    terminating_gamma: Scheduled = checked(FRACTION, 1.0)
    enough_variance: Scheduled = checked(FRACTION, 0.25)
    patience: Scheduled = checked(Optional(FRACTION), None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.phases, Sequence) or not all(isinstance(phase, Phase) for phase in self.phases):
            raise SettingError("An Algorithm's phases must be a list of Phase.")
        object.__setattr__(self, "phases", tuple(self.phases))
        if self.population is not None and (self.phases or self.replay is not None):
            raise IncompatibleError("A population search takes the place of phases and replay; it cannot have them.")
        if not {"policy", "q"} & set(self.parts):
            raise IncompatibleError("Nothing here learns to act: an Algorithm needs a phase for 'policy' or for 'q'.")
        if self.max_entropy is not None and ("critic" in self.parts or not {"policy", "q"} <= set(self.parts)):
            raise IncompatibleError("max_entropy needs phases for 'policy' and for 'q', and none for 'critic'.")
        if self.cost_penalty is not None and not self._keeps_every_step:
            raise IncompatibleError("A CostPenalty needs a StepReplay. Elsewhere, give a Critic a limit.")
        self._check_networks()
        if self.estimator is None:
            object.__setattr__(self, "estimator", GAE() if {"critic", "q"} & set(self.parts) else MonteCarlo())

    def _check_networks(self) -> None:
        for name in self._networks:
            if name in self._critics:
                raise SettingError(f"A Critic and an AuxiliaryNetwork are both called {name!r}. Rename the Critic.")
            if name in self._limits:
                raise IncompatibleError(f"The learnt signal {name!r} cannot have a limit, since no evaluation has it.")
        for phase in self.phases:
            for network in phase.networks:
                if not eqx.tree_equal(network, self._networks[network.name]):
                    raise SettingError(f"Two different networks are called {network.name!r}.")
        if self._signalling and self._keeps_every_step:
            raise IncompatibleError("A StepReplay sums the rewards that it has stored, so it takes no learnt signal.")

    def _in_view_of(self, tally: Tally) -> "Algorithm":
        """Return the algorithm with the discount that is now in force. Its schedules must have been read."""
        excess = jnp.maximum(self.gamma - self.terminating_gamma, 0)
        return eqx.tree_at(lambda algorithm: algorithm.gamma, self, self.gamma - tally.terminated_share * excess)

    @property
    def parts(self) -> tuple[str, ...]:
        """The model has these parts, which are those that are trained. Auxiliary networks are not among them."""
        trained = {part for phase in self.phases for part in phase.parts}
        if self.population is not None:
            trained = {"policy"}
        return tuple(part for part in (*NETWORKS_OF_PART, *self._critics) if part in trained)

    @property
    def needs_behaviour(self) -> bool:
        """It is true if a term reads the distribution that acted, which must then be stored."""
        return any(getattr(term, "needs_behaviour", False) for phase in self.phases for term in phase.terms)

    def _with_policy_terms(self, terms: Sequence[TermFunction]) -> "Algorithm":
        if not terms:
            return self
        phases = list(self.phases)
        index = next((index for index, phase in enumerate(phases) if "policy" in phase.parts), None)
        if index is None:
            raise IncompatibleError("extra_terms go to the phase that trains the policy, and this algorithm has none.")
        phases[index] = dataclasses.replace(phases[index], terms=[*phases[index].terms, *map(as_term, terms)])
        return dataclasses.replace(self, phases=phases)

    def _for_environment(self, is_described: bool, time_limit: int | None) -> "Algorithm":
        """Return the algorithm that is to run, now that the environment is open."""
        return self

    @property
    def _needs_gradient(self) -> bool:
        """It is true where the real environment must be differentiable."""
        return False

    @property
    def _learns_from_each_rollout(self) -> bool:
        """It is true where an update is one call of `learn`, which seeds and devices can then share."""
        return bool(self.phases)

    def _default_lengths(self, asked: Lengths, time_limit: int | None, num_envs: int) -> tuple[int, int]:
        """Give the steps of the run, and of a rollout, for where the user has not chosen them."""
        return asked.steps, max(asked.rollout_steps, math.ceil(asked.steps_per_update / num_envs))

    @property
    def _keeps_every_step(self) -> bool:
        return self.replay is not None and self.replay._keeps_every_step

    @property
    def _q_form(self) -> QForm:
        return self.q_critic._form if "q" in self.parts else QForm()

    @property
    def _critics(self) -> dict[str, Critic]:
        return {critic.name: critic for phase in self.phases for critic in phase.critics}

    @property
    def _networks(self) -> dict[str, AuxiliaryNetwork]:
        return {network.name: network for phase in self.phases for network in phase.networks}

    @property
    def _signalling(self) -> dict[str, AuxiliaryNetwork]:
        return {name: network for name, network in self._networks.items() if network.signal is not None}

    @property
    def _limits(self) -> dict[str, Limit]:
        """Return the limits on cost, by their keys in `info`."""
        return dict(self._costs.values())

    @property
    def _costs(self) -> dict[str, tuple[str, Limit]]:
        """Return each cost's key in `info` and its limit, by the name of its critic or else by that key."""
        if self.cost_penalty is not None:
            return {key: (key, limit) for key, limit in self.cost_penalty._limits.items()}
        return {
            name: (str(critic._info_key), Limit(critic.limit, critic.per))
            for name, critic in self._critics.items()
            if critic.limit is not None
        }

    @property
    def _signal_keys(self) -> list[str | None]:
        """List the entries of `info` that its critics and limits read. `None` is a function, which may read any."""
        keys = [*(critic._info_key for critic in self._critics.values()), *self._limits]
        learnt = self._signalling
        return [key for key in keys if key not in learnt] + [None for _ in learnt]
