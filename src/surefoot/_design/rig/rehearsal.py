"""What a new policy does in the model, before it is let onto the plant."""

import dataclasses
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.controllers.monitor import Envelope, envelope_of
from surefoot._control.controllers.pid_law import PidLaw
from surefoot._control.controllers.residual import ResidualLaw
from surefoot._control.controllers.retuning import Retuning
from surefoot._control.review.experiments import ClosedLoop
from surefoot._control.review.fallbacks import base_alone
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.task import Task, usual_command_of
from surefoot._core.arrays import take_rows
from surefoot._core.batch import Observation
from surefoot._design.correction import CorrectionWrapper
from surefoot._design.hand_over import compared_on_task, usual_envelope
from surefoot._design.rig.soundness import Soundness
from surefoot._design.rig.step_log import Steps
from surefoot._design.task_training import TaskEpisodes, training_scenarios
from surefoot._learning.models.actor import Actor
from surefoot._learning.models.exploration import Exploration
from surefoot._learning.models.model import Model
from surefoot._learning.models.policy import Policy

_EPISODES = 200


def law_of(model: Model) -> ResidualLaw:
    return cast(CorrectionWrapper, model.wrapper).law


def with_law(model: Model, **changes: Any) -> Model:
    """Give the model with other fields of its law."""
    wrapper = cast(CorrectionWrapper, model.wrapper)
    law = dataclasses.replace(wrapper.law, **changes)
    return dataclasses.replace(model, wrapper=dataclasses.replace(wrapper, law=law))


def in_service(model: Model, task: Task) -> Model:
    """Give a PID's integrators a start near the usual command, as they have on a plant that runs.

    From empty ones, each episode would begin with a plunge that the plant never makes, and of which its log is silent.
    """
    base = law_of(model).base
    if not isinstance(base, PidLaw):
        return model
    integrals = base.by_input(base.init(usual_command_of(task))["integral"])
    return with_law(model, base=dataclasses.replace(base, bias=base.bias + integrals))


def deserves_trial(policy: Policy, problem: Problem, seed: int) -> bool:
    """Say whether a correction is sound, and better than both the base and the retuned PID under it."""
    line, loop, _ = compared_on_task(policy, problem, _EPISODES, seed)
    if not line["base/gain"] > 0:
        return False
    law = law_of(policy._model)
    if law.retuning is not None:
        model = with_law(policy._model, base=law.retuning.law(law.base), retuning=Retuning.none_of(law.base))
        if not compared_on_task(policy._with(model=model), problem, _EPISODES, seed)[0]["base/gain"] > 0:
            return False
    return Soundness(problem, cast(ClosedLoop, base_alone(loop)).law, seed).holds_for(loop.law)


def rehearsed_envelope(model: Model, exploration: Exploration, problem: Problem, steps: Steps, seed: int) -> Envelope:
    """It covers what the exploring policy does in the model, and what the real plant has done under the base."""
    keys = np.random.default_rng(seed).integers(2**32, size=(_EPISODES, 2), dtype=np.uint32)
    episodes = TaskEpisodes(problem.process, law_of(model), (), problem.ticks)
    noise = _exploration_noise(
        Actor(dataclasses.replace(model, wrapper=None), exploration, for_learning=False), keys, problem.ticks
    )
    played = eqx.filter_jit(TaskEpisodes.traces)(episodes, model, training_scenarios(problem, keys), noise)
    played = jax.tree.map(lambda x: np.swapaxes(np.asarray(x), 0, 1), played)
    spec = model.description
    envelope = usual_envelope(spec, played.readings, played.command, (played.excess > 0).sum(1))
    is_usual = (steps.policy == 0) & np.isfinite(np.column_stack(list(steps.obs.values()))).all(1)
    if not is_usual.any():
        return envelope
    return envelope.including(
        envelope_of(spec, problem.ticks, *take_rows((steps.obs, steps.commands), (None, is_usual)))
    )


@eqx.filter_jit
def _exploration_noise(actor: Actor, keys: Any, ticks: int) -> Array:
    """Give what the actor does where every feature is 0, less what it would do there without noise."""
    count = len(keys)
    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), actor.model.spec.observations.blank((count,)))

    def at(tick: Array) -> Array:
        time = jnp.full(count, tick, jnp.int32)
        given = Observation(zeros, None), time, actor.initial_memory(count), keys, tick
        return (
            actor.decide(*given).action
            - Actor(actor.model, deterministic=True, for_learning=False).decide(*given).action
        )

    return jax.vmap(at)(jnp.arange(ticks, dtype=jnp.uint32))
