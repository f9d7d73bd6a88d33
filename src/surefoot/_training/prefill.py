"""Recorded episodes, as if the run's own environments had played them."""

import equinox as eqx
import jax
import numpy as np

from surefoot._core.batch import Batch
from surefoot._core.episode import steps_of
from surefoot._models.actor import Actor
from surefoot._models.forward import Forward, Inputs
from surefoot._rollout.envs.base import EnvSpec
from surefoot._runs.datasets import read_episodes
from surefoot._settings.run import RunSettings


def recorded_steps(source: object, actor: Actor, spec: EnvSpec, run: RunSettings) -> Batch:
    """In equal shares, as the columns of one long rollout. The actor's policy stands in for the one that acted."""
    episodes = read_episodes(source, spec.observations, spec.actions)
    steps = steps_of(episodes, spec.observations, spec.actions, needs_outcome=True)
    count, length = len(steps.valid), -(-len(steps.valid) // run.num_envs)
    steps = steps.replace(info=dict.fromkeys(run.info_keys, np.full(count, np.nan, np.float32)))
    steps = steps if run.masks else steps._unmasked()
    places = np.arange(length * run.num_envs).reshape(run.num_envs, length).T
    steps = jax.tree.map(lambda x: x[np.minimum(places, count - 1)], steps)
    return _as_sampled(actor, steps.replace(valid=places < count))


@eqx.filter_jit
def _as_sampled(actor: Actor, steps: Batch) -> Batch:
    policy = Forward(actor.model, Inputs.of(steps)).distribution
    sample = policy.from_action(steps.action)
    log_prob = policy.log_prob(sample) if policy.has_density else steps.log_prob
    return steps.replace(action=sample, log_prob=log_prob, behaviour=policy if actor.keeps_distribution else None)
