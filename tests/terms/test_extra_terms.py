"""Adding a term to a recipe, and reading the policy at other observations."""

import shlex

import equinox as eqx
import gymnasium as gym
import jax
import numpy as np
import optax
import pytest

import surefoot
from surefoot import errors, recipes, terms
from surefoot._cli.main import main

import metric_keys
from support.build import jostled, make_state, objective_of, quick_train, random_batch, same_bits
from support.envs import Counter, Cue, JaxCounter, box


def moved_signals(**settings):
    """Signals of a policy some way from the old one; then both, as a user holds them."""
    algorithm = recipes.trpo()
    old = jostled(make_state(algorithm, box(-1, 1, (2,)), **settings))
    new = jostled(old, seed=1)
    batch = random_batch(old)
    signals = objective_of(algorithm, old, batch)[0].signals(new.model.parameters(["policy"]))
    return signals, surefoot.policy_of(old), surefoot.policy_of(new)


def means(policy, observations):
    rows = [policy.distribution(x).unit.mean for x in np.reshape(observations, (-1, 3))]
    return np.reshape(rows, (*observations.shape[:-1], 2))


def test_next_and_at_are_the_policy_at_those_observations():
    s, old, new = moved_signals()
    elsewhere = np.random.default_rng(1).normal(size=(5, 3)).astype(np.float32)
    for there, obs in [(s.next, s.batch.next_obs), (s.at(s.obs + 1), s.obs + 1), (s.at(elsewhere), elsewhere[None])]:
        np.testing.assert_allclose(there.distribution.mean, means(new, obs), atol=1e-5)
        np.testing.assert_allclose(there.old_distribution.mean, means(old, obs), atol=1e-5)
    np.testing.assert_allclose(s.next.value[2, 1], old.value(s.batch.next_obs[2, 1]), atol=1e-5)
    with pytest.raises(errors.IncompatibleError, match="no steps"):
        _ = s.at(elsewhere).advantage
    with pytest.raises(errors.IncompatibleError, match="shapes"):
        s.at(np.zeros((5, 4)))


def test_with_memory_next_carries_on_from_the_step():
    def compare(s):
        goes_on = ~(s.batch.terminated | s.batch.truncated)[:-1]
        gaps = abs(s.next.distribution.probs[:-1] - s.distribution.probs[1:]).sum(-1)
        spread = s.distribution.probs.std((0, 1)).sum()
        return 0.0 * s.mean(s.ratio), {"gap": (gaps * goes_on).max(), "spread": spread}

    settings = {"memory": "gru", "memory_size": 4, "extra_terms": [compare]}
    line = quick_train("trpo", lambda: Cue(delayed=True), **settings).metrics[-1]
    assert line["policy/gap"] < 1e-6 and line["policy/spread"] > 1e-3


def test_smoothness_is_its_formula():
    s, _, new = moved_signals()
    now, then = (np.tanh(means(new, obs)) for obs in (s.obs, s.batch.next_obs))
    changes = ((then - now) ** 2).sum(-1)
    assert terms.Smoothness(3.0)(s)[0] == pytest.approx(3 * changes[~s.batch.terminated].mean(), rel=1e-4)


class Noisy(gym.Env):
    """It pays for following an observation that is noise."""

    observation_space = box()
    action_space = box(-1, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.obs, {}

    def step(self, action):
        reward = -abs(action[0] - self.obs[0])
        return self.reset()[0], reward, False, False, {}


@pytest.mark.long
def test_smoothness_calms_trpo_and_leaves_it_its_settings():
    settings = {"updates": 15, "rollout_steps": 64, "max_kl": 0.03, "gamma": 0.1}
    free, calm = (quick_train("trpo", Noisy, extra_terms=[terms.Smoothness(w)], **settings) for w in (0.0, 5.0))
    assert calm.metrics[-1]["policy/action_change"] < free.metrics[-1]["policy/action_change"] / 5
    assert all(line["policy/kl"] <= line["policy/max_kl"] == 0.03 for line in calm.metrics)


@pytest.mark.parametrize(("name", "cause"), [("cem", "has none"), ("retrace-q", "has none"), ("a2c", "Box")])
def test_a_term_that_has_no_place_is_refused(name, cause):
    with pytest.raises(errors.IncompatibleError, match=cause):
        surefoot.train(name, Counter, extra_terms=[terms.Smoothness()])


def test_a_command_takes_a_term_and_the_printed_line_resumes_it(tmp_path, capsys):
    flags = ["--num-envs", "1", "--rollout-steps", "8", "--hidden", "8", "--critic-hidden", "8", "--quiet"]
    flags += ["--extra-terms", 'surefoot.terms:Smoothness={"weight": 0.5}']
    flags += ["--learning-rate", "0.01", "--critic-learning-rate", "0.01"]  # a schedule would keep its first length
    for folder, steps in [("whole", "16"), ("cut", "8")]:
        assert main(["train", "a2c", "Pendulum-v1", "--steps", steps, "--out", str(tmp_path / folder), *flags]) == 0
    capsys.readouterr()
    assert main(["resume", str(tmp_path / "cut"), "--steps", "16"]) != 0
    line = capsys.readouterr().err.partition("surefoot resume")[2]
    assert main(["resume", *shlex.split(line), "--steps", "16"]) == 0
    assert same_bits(*(surefoot.load(tmp_path / name)._model for name in ("whole", "cut")))


class Talkative(terms.Term):
    """Its diagnostics have every name that Surefoot logs, and its state is a network whose bias counts the updates."""

    names = sorted({*metric_keys.PHASE, *metric_keys.CRITIC, *(key.removeprefix("policy/") for key in metric_keys.RUN)})

    def initial_state(self):
        network = eqx.nn.MLP(1, 1, 2, 1, key=jax.random.key(0))
        return eqx.tree_at(lambda network: network.layers[1].bias, network, np.zeros(1, np.float32))

    def __call__(self, s, network):
        numbers = {name: 1000.0 + index for index, name in enumerate(self.names)}
        return 0.0, numbers | {"count": network.layers[1].bias[0], "output": network(np.ones(1))[0]}

    def adapt(self, s, network):
        return eqx.tree_at(lambda network: network.layers[1].bias, network, replace_fn=lambda bias: bias + 1)


def test_no_diagnostic_is_lost_and_a_state_may_be_a_network(tmp_path):
    policy = surefoot.Phase("policy", [terms.Surrogate(), Talkative()], surefoot.optim.NaturalStep())
    critic = surefoot.Phase("critic", [terms.SquaredError(), Talkative()], surefoot.optim.Minibatch(optax.sgd(0.1)))
    algorithm = surefoot.Algorithm([policy, critic])
    quick_train(algorithm, JaxCounter(), updates=3, out=tmp_path, callback=lambda report: True)
    lines = surefoot.resume(tmp_path, algorithm=algorithm, env=JaxCounter()).metrics
    assert [line["policy/count"] for line in lines] == [0, 1, 2]
    for prefix in ("policy/", "value/"):
        logged = {value for key, value in lines[-1].items() if key.startswith(prefix)}
        assert logged >= set(range(1000, 1000 + len(Talkative.names)))
    assert lines[-1]["policy/max_kl"] == pytest.approx(0.01) and lines[-1]["policy/max_kl_1"] >= 1000


def test_a_state_that_changes_its_form_is_named():
    class Forgetful(Talkative):
        def adapt(self, s, network):
            return None

    with pytest.raises(errors.SettingError, match="Forgetful's adapt must return"):
        quick_train("a2c", JaxCounter(), extra_terms=[Forgetful()])
