from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from gymnasium import Space

from surefoot._core.compiling import at_progress
from surefoot._core.spaces import ActionLayout, ObservationLayout
from surefoot._models.build import build_model, settled
from surefoot._models.exploration import Exploration
from surefoot._models.model import Model, ModelSpec
from surefoot._models.policy import MaskUse, Policy
from surefoot._settings.run import ModelSettings
from surefoot._settings.setting import read_group, settings_of
from surefoot._update.algorithm import Algorithm, Phase
from surefoot.errors import SettingError
from surefoot.errors._hints import nearest


class PhaseState(NamedTuple):
    rule: Any
    terms: tuple[Any, ...]


class State(NamedTuple):
    """Everything that an update changes. Pass it on as it is, and act on it through `policy_of`."""

    model: Model
    phases: tuple[PhaseState, ...]
    target: dict[str, Any] | None
    """The parameters of the Q critic's target network."""
    target_age: Any
    """Updates since it last moved."""
    settings: ModelSettings | None = None
    """What the model was built with."""


jax.tree_util.register_static(ModelSettings)


def initial_state(
    algorithm: Algorithm, observation_space: Space[Any], action_space: Space[Any], seed: int = 0, **settings: Any
) -> State:
    """A fresh state, for calling `update` on your own batches. `settings` are the model's, such as `hidden`."""
    for name in settings.keys() - settings_of(ModelSettings).keys():
        raise SettingError(f"Unknown model setting {name!r}.{nearest(name, settings_of(ModelSettings))}")
    layouts = ObservationLayout(observation_space), ActionLayout(action_space)
    spec = ModelSpec(*layouts, algorithm.parts, algorithm.q_critic.dueling)
    model_settings = settled(read_group(ModelSettings, {**algorithm.defaults, **settings}), spec.actions)
    return start_state(algorithm, build_model(spec, model_settings, seed))._replace(settings=model_settings)


def start_state(algorithm: Algorithm, model: Model) -> State:
    has_target = model.has("q") and algorithm.q_critic.target_rate is not None
    phases = _start_phases(at_progress(tuple(algorithm.phases), 0), model)
    return State(model, phases, model.parameters(["q"]) if has_target else None, jnp.zeros((), jnp.int32))


@eqx.filter_jit
def _start_phases(phases: tuple[Phase, ...], model: Model) -> tuple[PhaseState, ...]:
    states = tuple(
        PhaseState(
            phase.rule.init(model.parameters(phase.parts)),
            tuple(term.initial_state() if hasattr(term, "initial_state") else None for term in phase.terms),
        )
        for phase in phases
    )
    # Python numbers become arrays of a definite type, or the second update would compile again.
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), states)


def policy_of(state: State) -> Policy:
    """The policy of a state from `initial_state` or `update`, to act with, evaluate, save or export."""
    if not isinstance(state, State) or state.settings is None:
        raise SettingError(f"policy_of needs a State from initial_state or update, not {type(state).__name__}.")
    return Policy(state.model, state.settings, Exploration(), MaskUse(obeyed=True, met=False))
