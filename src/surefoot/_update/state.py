from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from surefoot._core.arrays import Scalar
from surefoot._core.counter import Counter
from surefoot._core.limits import CostTracker
from surefoot._core.scheduling import at_progress
from surefoot._core.seeds import Stream, key_at, key_data
from surefoot._models.exploration import Exploration
from surefoot._models.model import Model
from surefoot._models.normalizers import Normalizers
from surefoot._models.policy import MaskUse, Policy
from surefoot._settings.run import ModelSettings
from surefoot._update.algorithm import Algorithm, Phase
from surefoot._update.replay import ReplayBuffer
from surefoot._update.step_replay import StepBuffer
from surefoot.errors import SettingError


class PhaseState(NamedTuple):
    rule: PyTree
    terms: tuple[PyTree, ...]


class State(NamedTuple):
    """Everything that an update changes. Pass it on as it is, and act on it through `policy_of`.

    Attributes:
        model: The networks and the normalisers.
        phases: The state of each phase's step rule and terms.
        target: The parameters of the Q critic's target network.
        target_age: The updates since the target network last moved.
        settings: What the model was built with.
        log_alpha: The logarithm of the entropy's weight, under `max_entropy`.
    """

    model: Model
    phases: tuple[PhaseState, ...]
    target: dict[str, PyTree] | None
    target_age: Array
    settings: ModelSettings | None = None
    log_alpha: Scalar | None = None


jax.tree_util.register_static(ModelSettings)


class TrainState(NamedTuple):
    """All that a run has learnt and counted. `learn` maps one to the next."""

    model: Model
    """What acts, with the normalisers in force."""
    phases: tuple[PhaseState, ...]
    target: dict[str, PyTree] | None
    target_age: Array
    search_std: Array | None
    """Of each parameter, in a population search. Its mean is the model."""
    moments: Normalizers
    """Of every step so far."""
    returns: dict[str, Array]
    """Each environment's discounted sum so far in its episode: of the reward (`critic`), and of each named signal."""
    replay: ReplayBuffer | StepBuffer | None
    steps: Counter
    updates: Counter
    budget: Counter
    """The length of the schedules, even after the run is extended."""
    key: Array
    costs: dict[str, CostTracker]
    """For each named critic that has a limit."""
    log_alpha: Scalar | None

    @property
    def progress(self) -> Scalar:
        return self.steps.as_float() / self.budget.as_float()

    @property
    def update_key(self) -> Array:
        return key_at(self.key, jnp.asarray(self.updates.low))

    def saved(self) -> dict[str, PyTree]:
        """Its arrays under the names that checkpoints give them, but for the replay and the counters."""
        optimizers = {"phases": self.phases, "target": self.target, "target_age": self.target_age}
        return {
            "model": self.model.saved(),
            "state": optimizers if self.search_std is None else self.search_std,
            "running_filters": self.moments,
            "running_returns": self.returns["critic"],
            "costs": self.costs,
            "log_alpha": self.log_alpha,
            "running_signals": {name: self.returns[name] for name in self.moments.signals},
        }

    def restored(self, saved: dict[str, PyTree]) -> "TrainState":
        return self._replace(
            model=self.model.restored(saved["model"]),
            costs=saved["costs"],
            log_alpha=saved["log_alpha"],
            moments=saved["running_filters"],
            returns={"critic": saved["running_returns"], **saved["running_signals"]},
            **saved["state"] if self.search_std is None else {"search_std": saved["state"]},
        )


def start_state(algorithm: Algorithm, model: Model) -> State:
    has_target = model.has("q") and algorithm.q_critic.target_rate is not None
    phases = _start_phases(at_progress(tuple(algorithm.phases), 0), model)
    target, soft = model.parameters(["q"]) if has_target else None, algorithm.max_entropy
    log_alpha = None if soft is None else jax.device_put(np.log(np.float32(soft.initial)))
    return State(model, phases, target, jnp.zeros((), jnp.int32), None, log_alpha)


def start_train_state(algorithm: Algorithm, model: Model, num_envs: int, budget: int, seed: int) -> TrainState:
    """Without the replay or the search, which belong to one kind of learner each."""
    returns = {name: jax.device_put(np.zeros(num_envs, np.float32)) for name in ("critic", *algorithm._critics)}
    counters = Counter.of(0), Counter.of(0), Counter.of(budget)
    learnt, moments = start_state(algorithm, model), model.normalizers
    moments = moments.with_observations(
        {name: x.for_counting() if x.count else x for name, x in moments.observations.items()}
    )
    costs = {name: CostTracker.initial(num_envs) for name, x in algorithm._critics.items() if x.limit is not None}
    key = jnp.asarray(key_data(seed, Stream.UPDATES))
    return TrainState(*learnt[:4], None, moments, returns, None, *counters, key, costs, learnt.log_alpha)


@eqx.filter_jit
def _start_phases(phases: tuple[Phase, ...], model: Model) -> tuple[PhaseState, ...]:
    states = tuple(
        PhaseState(
            phase.rule.init(model.parameters(phase.parts)),
            tuple(term.initial_state() for term in phase._terms),
        )
        for phase in phases
    )
    # Python numbers become arrays of a definite type, or the second update would compile again.
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), states)


def policy_of(state: State) -> Policy:
    """The policy in a state, to act with, evaluate, save or export.

    Args:
        state: From `initial_state` or `update`.

    Returns:
        The policy.
    """
    if not isinstance(state, State) or state.settings is None:
        raise SettingError(f"policy_of needs a State from initial_state or update, not {type(state).__name__}.")
    return Policy(state.model, state.settings, Exploration(), MaskUse(obeyed=True, met=False))
