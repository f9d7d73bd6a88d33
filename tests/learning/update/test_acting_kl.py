"""The KL limit holds between the policies that act, measured from outside on raw observations."""

import warnings

import equinox as eqx
import gymnasium as gym
import numpy as np
import pytest

import surefoot

from support.build import jostled, quick_train
from support.envs import Bandit, Counter, box
from support.grids import further


class Drift(gym.Env):
    """Observations whose mean and spread grow all the time, so that the normaliser never rests."""

    observation_space = box(shape=(3,))
    action_space = box(-1, 1)

    def __init__(self, offset=0.0, glitch=None, wakes=0):
        self.offset = offset
        self.glitch = glitch
        self.wakes = wakes
        self.t = 0
        self.seen = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = np.float32(self.offset + self.np_random.normal(size=3) * (1 + self.t / 20) + self.t / 10)
        if self.t < self.wakes:
            self.obs[2] = 7
        if self.t == self.glitch:
            self.obs[0] = 1e9
        return self.obs, {}

    def step(self, action):
        self.t += 1
        self.seen.append(self.obs)
        return self.obs, -abs(action[0] - np.tanh(self.obs[0] - self.obs[1])), True, False, {}


def kl_between(old, new, observations):
    """In closed form, in float64."""
    (m0, s0), (m1, s1) = (
        np.float64([(d.mean, d.log_std) for d in (policy.distribution(x).unit for x in observations)]).swapaxes(0, 1)
        for policy in (old, new)
    )
    return (s1 - s0 + (np.exp(2 * s0) + (m0 - m1) ** 2) / (2 * np.exp(2 * s1)) - 0.5).sum(-1).mean()


def own_network(inputs, outputs, key):
    return eqx.nn.MLP(inputs, outputs, 8, 1, key=key)


@pytest.mark.parametrize(
    ("name", "env", "settings"),
    [
        ("trpo", {}, {}),
        ("trpo", {"offset": 500.0}, {}),
        ("trpo", {"wakes": 100}, {}),
        ("trpo", {"glitch": 70}, {}),
        (
            "trpo",
            {"offset": 5.0},
            {"policy_network": own_network, "hidden": None, "activation": None, "layer_norm": None},
        ),
        further("trpo", {}, {"memory": "gru", "memory_size": 4}),
        further("ppo", {}, {"learning_rate": 3e-4}),
    ],
    ids=["drift", "offset", "waking", "glitch", "own network", "memory", "ppo"],
)
def test_the_logged_kl_is_that_of_the_acting_policies(name, env, settings):
    start = quick_train(name, Drift(**env), updates=1, num_envs=1, rollout_steps=32, **settings).policy
    policies = [start]
    env = Drift(**env)
    env.t = 32
    run = quick_train(
        name, env, 5, num_envs=1, rollout_steps=32, init=start, callback=lambda r: policies.append(r.policy), **settings
    )
    for index, line in enumerate(run.metrics):
        kl = kl_between(policies[index], policies[index + 1], env.seen[32 * index : 32 * (index + 1)])
        assert line["policy/kl"] == pytest.approx(kl, rel=0.01, abs=2e-6)
        assert kl <= (line["policy/max_kl"] or np.inf) * 1.001
    assert sum(line["policy/kl"] for line in run.metrics) > 1e-4


def test_a_policy_made_without_a_normaliser_s_data_is_not_wrecked_by_its_first_update():
    algorithm = surefoot.recipes.trpo()
    env = Drift(offset=3.0)
    state = surefoot.initial_state(algorithm, env.observation_space, env.action_space, hidden=[8], critic_hidden=[8])
    start = surefoot.policy_of(jostled(state, scale=1.0))
    run = surefoot.train(algorithm, env, steps=1, num_envs=1, rollout_steps=32, init=start)
    assert kl_between(start, run.policy, env.seen) <= run.metrics[0]["policy/max_kl"] * 1.001


def test_the_first_update_of_a_new_policy_keeps_the_limit():
    env = Drift(offset=500.0)
    with surefoot.Learner("trpo", env.observation_space, env.action_space, steps=32, rollout_steps=32) as learner:
        start = learner.policy
        while not learner.finished:
            learner.observe(*env.step(learner.act(env.reset()[0])))
    [line] = learner.metrics
    assert line["policy/kl"] == pytest.approx(kl_between(start, learner.policy, env.seen), rel=0.01)
    assert 0 < line["policy/kl"] <= line["policy/max_kl"]


def test_an_input_that_never_varied_does_not_sway_the_action():
    policy = quick_train("trpo", Drift(wakes=np.inf), 4, num_envs=1, rollout_steps=32).policy
    assert policy.act([1, 0, 7.01])[0] == policy.act([1, 0, 7])[0] != policy.act([2, 0, 7])[0]


def test_one_wild_reading_does_not_blind_the_policy():
    clean, wild = (quick_train("trpo", Drift(glitch=t), 4, num_envs=1, rollout_steps=32).policy for t in (None, 70))
    std = [std_of(policy._model.normalizers.observations) for policy in (clean, wild)]
    np.testing.assert_allclose(*std, rtol=0.05)


def std_of(moments):
    return np.asarray(next(iter(moments.values())).std)


class Faint(Bandit):
    def __init__(self, offset, spread, dtype):
        super().__init__(lambda action: 0.0, box(-1, 1))
        self.observation_space = box(dtype=dtype)
        self.offset = offset
        self.spread = spread

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return (self.offset + self.spread * self.np_random.normal(size=1)).astype(self.observation_space.dtype), {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}


@pytest.mark.parametrize("arguments", [(0, 1e-11, np.float32), (1e9, 1.0, np.float64)])
def test_an_input_that_float32_loses_is_refused(arguments):
    with pytest.raises(surefoot.errors.EnvError, match="vary too little to be read in float32"):
        quick_train("a2c", Faint(*arguments), 2, num_envs=1, rollout_steps=512)


def test_a_faint_input_that_float32_holds_is_read():
    with warnings.catch_warnings(action="error"):
        policy = quick_train("a2c", Faint(100, 1e-2, np.float64), 2, num_envs=1, rollout_steps=512).policy
    assert policy.value([100.01]) != policy.value([99.99])


def test_the_first_layers_absorb_the_normaliser_s_move():
    start = quick_train(
        "ppo", lambda: Counter(99, action_space=box(-1, 1)), learning_rate=0.01, normalize_rewards=False
    ).policy
    frozen = {"init": start, "learning_rate": 2e-5, "critic_learning_rate": 0, "normalize_rewards": False}
    after = quick_train("ppo", lambda: Counter(99, offset=9, action_space=box(-1, 1)), **frozen).policy
    old, new = (policy._model.normalizers.observations["observation"] for policy in (start, after))
    assert new.mean > old.mean + 4
    for obs in ([0], [12], [20]):
        assert after.act(obs)[0] == pytest.approx(start.act(obs)[0], abs=0.01)
        assert after.value(obs) == pytest.approx(start.value(obs), rel=1e-3)
