"""Refuse, before training, a combination of parts that makes no sense."""

import itertools

import equinox as eqx
import jax
from jaxtyping import Array

from surefoot._core.batch import Batch
from surefoot._core.spaces import BoxAction
from surefoot._models.exploration import Exploration
from surefoot._models.model import Model
from surefoot._update.algorithm import Algorithm, Phase
from surefoot._update.objective import PhaseObjective, name_of
from surefoot._update.state import State
from surefoot._update.targets import compute_targets
from surefoot._update.update import resolve
from surefoot.errors import IncompatibleError
from surefoot.optim import NaturalStep


def check_combination(algorithm: Algorithm, state: State, blank: Batch) -> None:
    """`blank` has the shapes of a batch. Terms are traced on it, so a user's own are checked too."""
    _check_trust_region(algorithm, state.model)
    for exploration in (algorithm.exploration, algorithm.evaluation_exploration):
        _check_exploration(exploration, state.model)
    if algorithm.replay is not None and algorithm.replay.alpha and algorithm.parts == ("policy",):
        raise IncompatibleError("Prioritised replay ranks by the critic's error, but no phase trains a critic.")
    eqx.filter_eval_shape(_trace_terms, resolve(algorithm, 0), state, blank, jax.eval_shape(jax.random.key, 0))


def _check_trust_region(algorithm: Algorithm, model: Model) -> None:
    for limited, other in itertools.permutations(algorithm.phases, 2):
        if isinstance(limited.rule, NaturalStep) and "policy" in limited.parts:
            if "policy" in other.parts:
                raise IncompatibleError("A second phase moves a trust-region policy, which would break its KL limit.")
            if "shared" in model.networks:
                raise IncompatibleError(
                    "The critic would move layers that it shares with a trust-region policy, which would break "
                    "the KL limit. Leave shared_hidden empty, or train both in one phase."
                )


def _check_exploration(exploration: Exploration, model: Model) -> None:
    actions = model.spec.actions
    if exploration.epsilon is not None and not actions.mask_sizes:
        raise IncompatibleError(f"Exploring with an epsilon needs discrete actions, not {actions.space}.")
    if exploration.scale is not None and not any(isinstance(leaf, BoxAction) for leaf in actions.leaves):
        raise IncompatibleError(f"Exploring with a fixed scale needs Box actions, not {actions.space}.")


def _trace_terms(algorithm: Algorithm, state: State, batch: Batch, key: Array) -> None:
    data, _ = compute_targets(algorithm, state, batch, key)
    for phase, phase_state in zip(algorithm.phases, state.phases, strict=True):
        params = state.model.parameters(phase.parts)
        objective = PhaseObjective(state.model, phase, data, phase_state.terms, key).prepared(params)
        for index, term in enumerate(phase.terms):
            signals = objective.signals(params)
            try:
                objective.term(index, signals)
            except IncompatibleError as error:
                raise IncompatibleError(f"The term {name_of(term)} does not fit. {error}") from None
            _check_reach(phase, name_of(term), signals._live.networks_run - {"shared"})
        if isinstance(phase.rule, NaturalStep):
            outputs = objective.outputs(params)
            objective.divergence(outputs, outputs)


def _check_reach(phase: Phase, term: str, parts_read: set[str]) -> None:
    if parts_read and not parts_read & set(phase.parts):
        raise IncompatibleError(
            f"The term {term} depends only on {' and '.join(map(repr, sorted(parts_read)))}, "
            f"which its phase ({', '.join(phase.parts)}) does not move."
        )
