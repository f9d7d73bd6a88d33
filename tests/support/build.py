"""Short ways to a model, a batch and a small run."""

import equinox as eqx
import jax
import numpy as np
from gymnasium import spaces

import surefoot
from surefoot._core.scheduling import at_progress, for_dimensions
from surefoot._learning.envs.env_request import EnvRequest
from surefoot._learning.envs.env_source import EnvSource
from surefoot._learning.models.actor import Actor
from surefoot._learning.models.forward import Forward, Inputs
from surefoot._learning.rollout.opening import open_collector
from surefoot._learning.update.objective import PhaseObjective
from surefoot._learning.update.targets import compute_targets

from support.envs import box

KEY = np.zeros(2, np.uint32)
# The reference implementations have plain tanh layers, which also compile sooner.
SMALL = {"hidden": (8,), "critic_hidden": (8,), "activation": "tanh", "layer_norm": False}


def quick_train(algorithm, env, updates=2, **settings):
    settings = {"num_envs": 2, "rollout_steps": 8, **SMALL, **settings}
    steps = updates * (settings["num_envs"] or 1) * settings["rollout_steps"]
    return surefoot.train(algorithm, env, **{"steps": steps} | {k: v for k, v in settings.items() if v is not None})


def without_timings(metrics):
    return [{k: v for k, v in line.items() if k != "seconds" and not k.startswith("time/")} for line in metrics]


def arrays(tree):
    return [np.asarray(leaf) for leaf in jax.tree.leaves(tree) if eqx.is_array(leaf)]


def same_bits(first, second):
    return all(a.tobytes() == b.tobytes() for a, b in zip(arrays(first), arrays(second), strict=True))


def flat(tree):
    return np.concatenate([leaf.ravel() for leaf in arrays(tree)])


def widened(tree):
    """Every float as float64."""
    return jax.tree.map(lambda x: np.asarray(x, np.float64) if eqx.is_inexact_array(x) else x, tree)


def jostled(state, scale=0.3, seed=0):
    """With noise on every parameter, so that no layer starts near zero."""
    rng = np.random.default_rng(seed)
    params = state.model.parameters(state.model.spec.parts)
    params = jax.tree.map(lambda x: np.asarray(x) + rng.normal(0, scale, x.shape).astype(x.dtype), params)
    return state._replace(model=state.model.with_parameters(params))


def make_state(algorithm, action_space=None, observation_space=None, **settings):
    spaces_ = observation_space or box(shape=(3,)), action_space or spaces.Discrete(3)
    return surefoot.initial_state(algorithm, *spaces_, **SMALL | settings)


def make_batch(steps, envs=1, **fields):
    """A batch of zeros with the given fields, which for one environment may be plain lists."""
    zeros = np.zeros((steps, envs), np.float32)
    flags = np.zeros((steps, envs), bool)
    defaults = {
        "obs": zeros[..., None],
        "action": zeros.astype(np.int32),
        "log_prob": zeros,
        "reward": zeros,
        "terminated": flags,
        "truncated": flags,
        "next_obs": zeros[..., None],
        "time": zeros.astype(np.int32),
        "valid": ~flags,
    }
    for name, value in fields.items():
        if isinstance(value, list):
            fields[name] = np.array(value, defaults.get(name, zeros).dtype).reshape(defaults.get(name, zeros).shape)
    return surefoot.Batch(**defaults | fields)


def random_batch(state, steps=6, envs=4, seed=0):
    """Observations of three numbers, episodes that end both ways, and actions from the model itself."""
    rng = np.random.default_rng(seed)
    obs = rng.normal(size=(steps + 1, envs, 3)).astype(np.float32)
    terminated, truncated = rng.random((2, steps, envs)) < 0.15
    time = np.zeros((steps, envs), np.int32)
    for t in range(1, steps):
        time[t] = np.where(terminated[t - 1] | truncated[t - 1], 0, time[t - 1] + 1)
    next_obs = np.where((terminated | truncated)[..., None], rng.normal(size=obs[1:].shape), obs[1:]).astype(np.float32)
    action, log_prob = _sample(state.model, Inputs(obs[:-1], None, time, state.model.initial_memory(envs)), seed)
    reward = rng.normal(size=(steps, envs)).astype(np.float32)
    return surefoot.Batch(
        obs[:-1], action, log_prob, reward, terminated, truncated, next_obs, time, np.ones_like(terminated)
    )


@eqx.filter_jit
def _sample(model, inputs, seed):
    distribution = Forward(model, inputs).distribution
    action = distribution.sample(jax.random.key(seed))
    return action, distribution.log_prob(action) if distribution.has_density else 0.0 * inputs.time


def objective_of(algorithm, state, batch, index=0):
    """What the step rule of a phase is given, and the parameters that it starts from."""
    algorithm = at_progress(for_dimensions(algorithm, state.model.spec.actions.dimensions), 0)
    phase = algorithm.phases[index]
    key = jax.random.key(0)
    data, _ = compute_targets(algorithm, state, jax.tree.map(jax.numpy.asarray, batch), key)
    params = state.model.parameters(phase.parts)
    return PhaseObjective(state.model, phase, data, state.phases[index].terms, key).prepared(params), params


def collect(env, steps, count=2, rollouts=1, seed=0, info_keys=(), env_kwargs=None, **settings):
    """Rollouts of a fresh policy, and its state."""
    with open_collector(
        EnvRequest(EnvSource.of(env), count, seed, kwargs=env_kwargs or {}, info_keys=info_keys)
    ) as collector:
        spec = collector.spec
        state = make_state(surefoot.recipes.trpo(), spec.actions.space, spec.observations.space, **settings)
        actor = Actor(state.model)
        collector.reset(actor)
        batches = [collector.collect(actor, steps) for _ in range(rollouts)]
    return batches if rollouts > 1 else batches[0], state


class Linear(eqx.Module):
    """A network whose outputs are known: `weight` times the sum of its inputs, plus `bias`."""

    weight: jax.Array
    bias: jax.Array

    def __call__(self, x):
        return self.weight * x.sum() + self.bias


def linear(weight=0.0, bias=0.0):
    return lambda inputs, outputs, key: Linear(np.full(outputs, weight, np.float32), np.full(outputs, bias, np.float32))
