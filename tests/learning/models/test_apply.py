"""A policy under JAX's transformations, against `act`, finite differences and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from gymnasium import spaces

import surefoot
from surefoot import errors, recipes

from support.build import jostled, make_state, quick_train
from support.envs import Cue, JaxTarget, box
from support.grids import mainly
from support.plants import LAG_PID, lag_task

NESTED = spaces.Dict(level=box(-1, 1, (2,)), mode=spaces.Discrete(3, start=1))
MIXED = spaces.Dict(push=box(0, 5, (2,)), gear=spaces.Discrete(3, start=-1), lamps=spaces.MultiBinary(2))
CASES = {
    "box": (box(0, 5, (2,)), box(-1, 1, (3,)), {}),
    "mixed with memory": (MIXED, NESTED, {"memory": "lstm", "memory_size": 4}),
    "discrete": (spaces.Discrete(4), box(-1, 1, (3,)), {}),
    "beta": (box(0, 5), spaces.MultiDiscrete([2, 3]), {"distribution": "beta"}),
}


def random_policy(action_space, observation_space, settings):
    return surefoot.policy_of(jostled(make_state(recipes.trpo(), action_space, observation_space, **settings)))


def stacked(members):
    return jax.tree.map(lambda *leaves: np.array(leaves), *members)


def assert_close(first, second):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5), first, second)


@pytest.mark.parametrize("name", mainly(["mixed with memory"], CASES))
def test_a_scan_gives_what_a_loop_on_the_host_does(name):
    policy = random_policy(*CASES[name])
    space = CASES[name][1]
    space.seed(0)
    observations = [space.sample() for _ in range(5)]

    def step(memory, obs, choose=policy.apply):
        action, after = choose(obs, memory)
        distribution = policy.distribution(obs, memory)
        measures = distribution.mode(), distribution.log_prob(action), distribution.entropy()
        return after, (action, policy.value(obs, memory), *measures)

    # The trace comes first, so that whatever the policy caches is made inside it.
    _, scanned = jax.jit(lambda rows: jax.lax.scan(step, policy.initial_memory(), rows))(stacked(observations))
    memory = None
    looped = []
    for obs in observations:
        memory, row = step(memory, obs, policy.act)
        looped.append(row)
    assert_close(scanned, stacked(looped))
    assert type(looped[0][1]) is float


def test_gradients_are_those_of_finite_differences():
    policy = random_policy(*CASES["box"])
    rng = np.random.default_rng(0)
    start = np.concatenate([rng.normal(size=3), policy.get_weights()]).astype(np.float32)

    def total(vector):
        moved = policy.with_weights(vector[3:])
        obs = vector[:3]
        sample, _ = moved.apply(obs, key=jax.random.key(1))
        return sample.sum() + moved.value(obs) + moved.distribution(obs).log_prob([1.0, 2.0])

    gradient = np.asarray(jax.jit(jax.grad(total))(start))
    for part in (np.s_[:3], np.s_[3:]):
        step = np.zeros_like(start)
        step[part] = 2e-3 * gradient[part] / np.linalg.norm(gradient[part])
        assert (total(start + step) - total(start - step)) / 2 == pytest.approx(gradient @ step, rel=0.01)


@pytest.mark.long
def test_keys_sample_the_distribution_within_the_mask():
    policy = random_policy(*CASES["discrete"])
    obs = np.ones(3)
    mask = jnp.array([1, 0, 1, 1])
    keys = jax.random.split(jax.random.PRNGKey(0), 4000)
    actions, _ = jax.vmap(lambda key, mask: policy.apply(obs, key=key, mask=mask))(keys, jnp.tile(mask, (4000, 1)))
    counts = np.bincount(actions)
    chances = np.exp(policy.distribution(obs, mask=mask).log_prob([0, 2, 3]))
    assert counts[1] == 0 and scipy.stats.chisquare(counts[[0, 2, 3]], 4000 * chances / chances.sum()).pvalue > 0.01
    batched = jax.vmap(policy.distribution)(jnp.ones((2, 3)))
    assert batched.entropy() == pytest.approx([policy.distribution(obs).entropy()] * 2)


@pytest.mark.long
def test_a_correction_on_a_task_is_traced_with_its_base_and_its_guard():
    policy = quick_train("a2c", lag_task(), base=LAG_PID).last_policy
    readings = [{"y": y, "y_setpoint": 0.5} for y in (0.1, 0.2, np.nan, 0.3)]
    _, scanned = jax.lax.scan(lambda m, obs: policy.apply(obs, m)[::-1], policy.initial_memory(), stacked(readings))
    memory = None
    for obs, command in zip(readings, scanned, strict=True):
        action, memory = policy.act(obs, memory)
        assert_close(action, command)
    assert jax.grad(lambda y: policy.apply({"y": y, "y_setpoint": 0.5}, memory)[0][0])(0.45) < 0


@pytest.mark.long
def test_what_act_refuses_is_refused_in_a_trace_too():
    with pytest.raises(errors.SpaceError, match="trained under action masks"):
        jax.jit(quick_train("a2c", lambda: Cue(masked=True)).policy.apply)(jnp.ones(1))
    with pytest.raises(errors.IncompatibleError, match="plain Python"):
        quick_train("a2c", JaxTarget(), base=lambda obs: [float(obs[0])]).last_policy.apply(jnp.ones(1))


def test_a_batch_and_a_seed_are_named():
    policy = random_policy(*CASES["box"])
    with pytest.raises(errors.SpaceError, match="vmap"):
        jax.jit(policy.apply)(jnp.ones((5, 3)))
    with pytest.raises(errors.SettingError, match="one JAX key"):
        policy.apply(jnp.ones(3), key=0)
