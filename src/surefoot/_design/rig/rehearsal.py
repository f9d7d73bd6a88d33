"""What a new policy does in the model, before it is let onto the plant."""

import dataclasses
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.controllers.monitor import Envelope, envelope_of
from surefoot._control.tasks.problem import Problem
from surefoot._core.arrays import take_rows
from surefoot._core.batch import Observation
from surefoot._design.correction import CorrectionWrapper
from surefoot._design.hand_over import compared_on_task, usual_envelope
from surefoot._design.rig.step_log import Steps
from surefoot._design.task_training import TaskEpisodes, training_scenarios
from surefoot._learning.models.actor import Actor
from surefoot._learning.models.exploration import Exploration
from surefoot._learning.models.model import Model
from surefoot._learning.models.policy import Policy

_EPISODES = 200


def beats_base(policy: Policy, problem: Problem, seed: int) -> bool:
    line, _, _ = compared_on_task(policy, problem, _EPISODES, seed)
    return line["base/gain"] > 0


def rehearsed_envelope(model: Model, exploration: Exploration, problem: Problem, steps: Steps, seed: int) -> Envelope:
    """It covers what the exploring policy does in the model, and what the real plant has done under the base."""
    keys = np.random.default_rng(seed).integers(2**32, size=(_EPISODES, 2), dtype=np.uint32)
    episodes = TaskEpisodes(problem.process, cast(CorrectionWrapper, model.wrapper).law, (), problem.ticks)
    noise = _exploration_noise(
        Actor(dataclasses.replace(model, wrapper=None), exploration, for_learning=False), keys, problem.ticks
    )
    played = eqx.filter_jit(TaskEpisodes.traces)(episodes, model, training_scenarios(problem, keys), noise)
    played = jax.tree.map(lambda x: np.swapaxes(np.asarray(x), 0, 1), played)
    spec = model.description
    envelope = usual_envelope(spec, played.readings, played.command, (played.excess > 0).sum(1))
    is_usual = (steps.policy == 0) & np.isfinite(list(steps.obs.values())).all(0)
    if not is_usual.any():
        return envelope
    return envelope.including(
        envelope_of(spec, problem.ticks, *take_rows((steps.obs, steps.commands), (None, is_usual)))
    )


@eqx.filter_jit
def _exploration_noise(actor: Actor, keys: Any, ticks: int) -> Array:
    """Where every feature is 0 a correction is 0, so what the actor then does is its noise alone."""
    count = len(keys)
    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), actor.model.spec.observations.blank((count,)))

    def at(tick: Array) -> Array:
        time = jnp.full(count, tick, jnp.int32)
        return actor.decide(Observation(zeros, None), time, actor.initial_memory(count), keys, tick).action

    return jax.vmap(at)(jnp.arange(ticks, dtype=jnp.uint32))
