"""trpo-diff finds out whether an environment's gradient is true."""

import warnings

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.wrappers.purerl import FlattenObservationWrapper

import surefoot
from surefoot._learning.envs.env_request import EnvRequest
from surefoot._learning.envs.env_source import EnvSource
from surefoot._learning.envs.jax.gradient_check import check_gradient
from surefoot._learning.rollout.opening import open_collector
from surefoot.errors import IncompatibleError

from support.envs import box
from support.grids import mainly


def same(x):
    return x


class Lag:
    """A random stable lag behind a dead time. `state`, `obs` and `reward` may each spoil what passes through them."""

    observation_space = box()
    action_space = box(-1, 1)
    max_episode_steps = 40

    def __init__(self, seed=0, state=same, obs=same, reward=same):
        rng = np.random.default_rng(seed)
        self.rate = rng.uniform(0.05, 0.9)
        self.delay = rng.integers(1, 6)
        self.offset = 10 ** rng.uniform(-1, 2.5)
        self.state = state
        self.obs = obs
        self.reward = reward

    def reset(self, key):
        level = jax.random.normal(key, (1,))
        return level, (level + self.offset, jnp.zeros(self.delay))

    def step(self, key, state, action):
        level, line = state
        level = self.state(level + self.rate * (line[-1] + self.offset - level))
        reward = self.reward(-jnp.sum((level - self.offset) ** 2)) - 0.01 * (action[0] - line[0]) ** 2
        after = level, jnp.concatenate([action, line[:-1]])
        return self.obs(level - self.offset), after, reward, level[0] > self.offset + 2, False, {}


def check(env):
    with open_collector(EnvRequest(EnvSource.of(env), 2, 0)) as collector:
        check_gradient(collector.envs, 40)


def looped(x):
    return jax.lax.while_loop(lambda x: x[0] > 1e6, lambda x: x / 2, x)


def called_back(x):
    return jax.pure_callback(same, x, x, vmap_method="sequential")


SPOILERS = {"stopped": jax.lax.stop_gradient, "looped": looped, "called back": called_back}


@pytest.mark.parametrize("seed", mainly([0], range(12)))
def test_a_true_gradient_passes_in_silence_and_one_that_is_partly_cut_is_refused(seed):
    with warnings.catch_warnings(action="error"):
        check(Lag(seed))
    with pytest.raises(IncompatibleError, match="gradient through the environment's state"):
        check(Lag(seed, state=jax.lax.stop_gradient))


@pytest.mark.parametrize("name", SPOILERS)
def test_training_is_refused_before_its_folder_is_written(name, tmp_path):
    with pytest.raises(IncompatibleError, match=r"gradient.*Use trpo"):
        surefoot.train("trpo-diff", Lag(state=SPOILERS[name]), out=tmp_path / "run")
    assert not (tmp_path / "run" / "run.json").exists()


@pytest.mark.long
def test_a_cut_observation_and_a_sparse_reward_are_pointed_out():
    with pytest.warns(UserWarning, match="through the environment's observations"):
        check(Lag(obs=jax.lax.stop_gradient))
    with pytest.warns(UserWarning, match="sparse reward"):
        check("gymnax/MountainCarContinuous-v0")


def test_gymnax_lets_the_gradient_through_and_keeps_its_wrappers():
    class Doubled(FlattenObservationWrapper):
        def step(self, *arguments):
            obs, state, reward, *rest = self._env.step(*arguments)
            return obs, state, 2 * reward, *rest

    env, params = gymnax.make("Pendulum-v1")
    with warnings.catch_warnings(action="error"):
        check((Doubled(env), params))
    plain, doubled = (open_collector(EnvRequest(EnvSource.of(x), 1, 0)).envs.env for x in (env, Doubled(env)))
    assert type(doubled.env) is Doubled and plain.env.transition_gradients_enabled
    assert not env.transition_gradients_enabled


@pytest.mark.long
def test_on_gymnax_s_pendulum_it_swings_up():
    policy = surefoot.train("trpo-diff", "gymnax/Pendulum-v1").policy
    assert surefoot.evaluate(policy, "gymnax/Pendulum-v1", episodes=100).mean > -200
