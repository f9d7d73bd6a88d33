import dataclasses
import math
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
from surefoot._learning.models.exploration import Exploration, Tally
from surefoot._learning.models.model import Model
from surefoot._learning.models.normalizers import Normalizers
from surefoot._learning.models.policy import MaskUse, Policy
from surefoot._learning.update.algorithm import Algorithm, Phase
from surefoot._learning.update.base_replay import Buffer
from surefoot._learning.update.cost_penalty import Price
from surefoot._settings.run import ModelSettings
from surefoot.errors import SettingError


class PhaseState(NamedTuple):
    rule: PyTree
    terms: tuple[PyTree, ...]


class State(NamedTuple):
    """This holds all that has been learnt and counted. Pass it on as it is, and act on it through `policy_of`.

    `update` changes the first seven fields. A run under `train` or `Learner` uses the others too.

    Attributes:
        model: The networks, and the normalisers in force. `model.auxiliary` has your own networks, by name.
        phases: The state of each phase's step rule and terms.
        target: The parameters of the Q critic's target network.
        target_age: The updates since the target network last moved.
        log_alpha: The logarithm of the entropy's weight, under `max_entropy`.
        advantage_variance: The running mean over updates of the advantages' variance, in the critic's units.
        tally: How the episodes so far have ended, and how the reward has varied.
        moments: The running moments of every step so far.
        returns: Each environment's discounted sum so far in its episode: of the reward, and of each named signal.
        costs: What has been measured of each named critic that has a limit, or of each penalised cost.
        prices: The price of each cost, under a `CostPenalty`.
        steps: The steps taken so far.
        updates: The updates made so far.
        budget: The length of the schedules, even after the run is extended.
        key: The key from which each update's random key comes.
        replay: The steps that are kept.
        search_std: Each parameter's standard deviation in a population search, whose mean is the model.
        hard_episodes: The keys of the episodes that a pathwise step is to play again.
        settings: What `initial_state` built the model with.
    """

    model: Model
    phases: tuple[PhaseState, ...]
    target: dict[str, PyTree] | None
    target_age: Array
    log_alpha: Scalar | None
    advantage_variance: Scalar
    tally: Tally
    moments: Normalizers
    returns: dict[str, Array]
    costs: dict[str, CostTracker]
    prices: dict[str, Price]
    steps: Counter
    updates: Counter
    budget: Counter
    key: Array
    replay: Buffer | None = None
    search_std: Array | None = None
    hard_episodes: Array | np.ndarray | None = None
    settings: ModelSettings | None = None

    @property
    def _progress(self) -> Scalar:
        return self.steps.as_float() / self.budget.as_float()

    @property
    def _update_key(self) -> Array:
        return key_at(self.key, jnp.asarray(self.updates.low))

    def _saved(self) -> dict[str, PyTree]:
        """Return the arrays under the names that checkpoints give them, but for the replay and the counters."""
        optimizers = {"phases": self.phases, "target": self.target, "target_age": self.target_age}
        return {
            "model": self.model.saved(),
            "state": optimizers if self.search_std is None else self.search_std,
            "running_filters": self.moments,
            "running_returns": self.returns["critic"],
            "advantage_variance": self.advantage_variance,
            "tally": self.tally,
            "hard_episodes": self.hard_episodes,
            "costs": self.costs,
            "prices": self.prices,
            "log_alpha": self.log_alpha,
            "auxiliary": self.model.auxiliary,
            "running_signals": {name: self.returns[name] for name in self.moments.signals},
        }

    def _restored(self, saved: dict[str, PyTree]) -> "State":
        optimizers = saved["state"] if self.search_std is None else {"search_std": saved["state"]}
        return self._replace(
            model=self.model.restored(saved["model"]).with_auxiliary(saved["auxiliary"]),
            advantage_variance=saved["advantage_variance"],
            tally=saved["tally"],
            hard_episodes=saved["hard_episodes"],
            costs=saved["costs"],
            prices=saved["prices"],
            log_alpha=saved["log_alpha"],
            moments=saved["running_filters"],
            returns={"critic": saved["running_returns"], **saved["running_signals"]},
            **optimizers,
        )


jax.tree_util.register_static(ModelSettings)


def start_state(algorithm: Algorithm, model: Model, num_envs: int = 1, budget: int = 1, seed: int = 0) -> State:
    """Return a first state without the replay or the search, which belong to one kind of learner each."""
    inputs = sum(math.prod(leaf.feature_shape) for leaf in model.spec.observations.leaves)
    model = model.with_auxiliary({name: network._built(inputs, seed) for name, network in algorithm._networks.items()})
    has_target = model.has("q") and algorithm.q_critic.target_rate is not None
    max_entropy = algorithm.max_entropy
    observations = {
        name: moments.for_counting() if moments.count else moments
        for name, moments in model.normalizers.observations.items()
    }
    return State(
        model,
        phases=_start_phases(at_progress(tuple(algorithm.phases), 0), dataclasses.replace(model, wrapper=None)),
        target=model.parameters(["q"]) if has_target else None,
        target_age=jnp.zeros((), jnp.int32),
        log_alpha=None if max_entropy is None else jax.device_put(np.log(np.float32(max_entropy.initial))),
        advantage_variance=jax.device_put(np.float32(0)),
        tally=jax.device_put(Tally()),
        moments=model.normalizers.with_observations(observations),
        returns={name: jax.device_put(np.zeros(num_envs, np.float32)) for name in ("critic", *algorithm._critics)},
        costs={name: CostTracker.initial(num_envs) for name in algorithm._costs},
        prices={key: Price.initial() for key in algorithm._limits if algorithm.cost_penalty is not None},
        steps=Counter.of(0),
        updates=Counter.of(0),
        budget=Counter.of(budget),
        key=jnp.asarray(key_data(seed, Stream.UPDATES)),
    )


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
    numbers, others = eqx.partition(states, eqx.is_array_like)
    return eqx.combine(jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), numbers), others)


def policy_of(state: State) -> Policy:
    """Return the policy in a state, to act with, evaluate, save or export.

    Args:
        state: A state from `initial_state` or `update`.

    Returns:
        The policy.
    """
    if not isinstance(state, State) or state.settings is None:
        raise SettingError(f"policy_of needs a State from initial_state or update, not {type(state).__name__}.")
    return Policy(state.model.without_auxiliary(), state.settings, Exploration(), MaskUse(obeyed=True, met=False))
