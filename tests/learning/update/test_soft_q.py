import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from scipy.linalg import solve_discrete_are
from scipy.special import logsumexp, softmax
from scipy.stats import norm

import surefoot
from surefoot._learning.models.forward import Forward, Inputs
from surefoot._learning.models.q_form import QForm
from surefoot._learning.update.step_replay import StepBuffer
from surefoot.errors import SettingError

from support import mdp
from support.build import SMALL, same_bits, without_timings
from support.driving import drive, small_learner
from support.envs import Cue, Sampler, box

LIGHT = {"replay_batch": 256, "replay_ratio": 32, "critic_hidden": [32, 32], "hidden": [], "critic_bins": 31}
LIGHT |= {"critic_learning_rate": "linear:1e-2,1e-4", "target_rate": 0.3, "num_envs": 4}
A = np.array([[1, 0.3], [0, 0.9]])
B = np.array([[0.1], [0.5]])


class Linear:
    """Its action has no bounds."""

    observation_space = box(shape=(2,))
    action_space = box()
    max_episode_steps = 8

    def reset(self, key):
        return (state := jax.random.uniform(key, (2,), minval=-1, maxval=1)), state

    def step(self, key, state, action):
        after = jnp.float32(A) @ state + jnp.float32(B) @ action
        return after, after, -(state @ state + action @ action), False, False, {}


class Table:
    """`mdp`, with a third action that is never legal."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(3)

    def reset(self, key):
        return (state := jax.random.randint(key, (), 0, 2)), state

    def step(self, key, state, action):
        after = jax.random.categorical(key, jnp.log(mdp.P)[state, action])
        return after, after, jnp.where(action == 2, 100, jnp.array(mdp.R)[state, action]), after == 2, False, {}

    def action_masks(self, state):
        return jnp.array([1, 1, 0])


def forward(policy, obs, mask=None):
    return Forward(policy._model, Inputs(obs[None], mask, np.ones((1, len(obs)), int), {}))


def test_q_and_the_policy_approach_the_riccati_solution():
    gamma = 0.8
    cost = solve_discrete_are(gamma**0.5 * A, gamma**0.5 * B, np.eye(2), np.eye(1))
    gain = np.linalg.solve(1 + gamma * B.T @ cost @ B, gamma * B.T @ cost @ A)
    run = surefoot.train(
        "trpo-q", Linear(), steps=8000, gamma=gamma, initial_std=0.3, noise_correlation=0, n_step=1, **LIGHT
    )
    obs, action = np.split(np.random.default_rng(0).uniform(-0.7, 0.7, (200, 3)).astype(np.float32), [2], 1)
    best = -obs @ gain.T
    assert np.abs(run.policy.act_batch(obs)[0] - best).mean() < 0.15 * np.abs(best).mean()
    action, after = best + 0.3 * action, obs @ A.T + (best + 0.3 * action) @ B.T
    noise = (1 + gamma * B.T @ cost @ B).item() * np.exp(2 * -0.5) / (2 * np.pi * np.e) * gamma / (1 - gamma)
    exact = -((obs**2).sum(1) + action[:, 0] ** 2 + gamma * ((after @ cost) * after).sum(1) + noise)
    learnt = forward(run.policy, obs).q(action[None])[0] * run.policy._model.normalizers.scale()
    assert np.abs(learnt - exact).mean() < 0.15 * np.abs(exact).mean()
    assert run.metrics[-1]["policy/entropy"] == pytest.approx(-0.5, abs=0.15)
    assert all(line["policy/kl"] <= line["policy/max_kl"] for line in run.metrics)
    moved = [line["step"] for line in run.metrics if line["policy/kl"] > 1e-6]
    assert 1000 <= moved[0] < 1100


@pytest.mark.long
def test_a_table_reaches_soft_value_iteration_under_a_mask():
    alpha = 0.7
    values = np.zeros(2)
    for _ in range(500):
        values = alpha * logsumexp((q := mdp.backup(values)) / alpha, 1)
    run = surefoot.train("trpo-q", Table(), steps=8000, gamma=mdp.GAMMA, entropy_weight=alpha, n_step=1, **LIGHT)
    learnt = forward(run.policy, np.arange(2), np.array([[[1, 1, 0]] * 2], bool))
    np.testing.assert_allclose(learnt.all_q[0, :, :2] * run.policy._model.normalizers.scale(), q, atol=0.15)
    np.testing.assert_allclose(learnt.distribution.probs[0, :, :2], softmax(q / alpha, 1), atol=0.04)


@pytest.mark.parametrize("knee", [5, 0.001])
def test_a_histogram_is_fitted_to_the_smoothed_target_whose_mean_is_the_target(knee):
    form = QForm(2, 51, 0.25)
    (good, bad) = (targets := knee * np.array([[0.3], [-0.6]]))[:, 0]
    step = np.arcsinh(5 / knee) / 25
    logits = np.log(np.diff(norm.cdf(step * np.arange(-25.5, 26), np.arcsinh(targets / knee), 0.75 * step)) + 1e-30)
    assert form.value(logits, knee) == pytest.approx(0.75 * (good + bad) / 2 + 0.25 * bad, rel=2e-3)
    slopes = jax.grad(lambda outputs: form.loss(outputs, jnp.array(good), knee))(jnp.array(logits))
    assert np.abs(slopes[0]).max() < 1e-5 and np.abs(slopes[1]).max() > 0.1


@pytest.mark.parametrize(
    ("actions", "settings", "message"),
    [
        (spaces.Discrete(2), {"target_entropy": 0.7}, "below ln 2"),
        (box(-1, 1), {"target_entropy": 0.7}, "below ln 2"),
        (box(-1, 1), {"target_entropy": 0, "entropy_weight": 1}, "not both"),
        (spaces.MultiDiscrete([2, 2]), {}, "Box actions or one Discrete action"),
        (box(-1, 1), {"memory": "gru"}, "memory"),
        (box(-1, 1), {"memory": "gru", "critic_count": 1}, "memory"),
        (box(-1, 1), {"normalize_rewards": False}, "critic_bins=None"),
        (box(-1, 1), {"replay_data": "steps.txt"}, "no such file"),
        (box(-1, 1), {"replay_data": 3}, "Data is an evaluation"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(actions, settings, message):
    with pytest.raises(SettingError, match=message):
        surefoot.train("trpo-q", lambda: Sampler(box(), actions), steps=100, **SMALL, **settings)


gym.register("MaskedCue-v0", lambda: Cue(masked=True, nested=True))


SHORT = SMALL | {"rollout_steps": 8, "replay_batch": 16, "replay_ratio": 4, "critic_only": ["clock"], "steps": 48}


@pytest.fixture(scope="module")
def data():
    return surefoot.evaluate(lambda obs: int(obs["cue"][0] > 0), "MaskedCue-v0", episodes=20, record=True)


def test_a_checkpoint_leaves_the_replay_where_it_is(data, tmp_path, monkeypatch):
    """A view of it that outlived the checkpoint would make the next update copy it."""
    addresses = []
    snapshot = StepBuffer.snapshot

    def noting(buffer):
        addresses.append(buffer.places.obs["cue"].unsafe_buffer_pointer())
        return snapshot(buffer)

    monkeypatch.setattr(StepBuffer, "snapshot", noting)
    surefoot.train("trpo-q", "MaskedCue-v0", num_envs=1, replay_data=data, checkpoint_every=1, out=tmp_path, **SHORT)
    assert len(addresses) > 5 and len(set(addresses)) == 1


def test_recorded_data_resume_and_a_learner_give_the_same_run(data, tmp_path):
    whole = surefoot.train("trpo-q", "MaskedCue-v0", num_envs=1, replay_data=data, **SHORT)
    assert [line["replay/size"] for line in whole.metrics[:2]] == [48, 56] and whole.metrics[0]["policy/kl"] > 0
    # Under the mask there are two choices, not three.
    assert whole.metrics[0]["policy/target_entropy"] == pytest.approx(0.4 * np.log(2))

    table = surefoot.save_episodes(data, tmp_path / "data.csv")
    stop = {"callback": lambda report: report["step"] == 24, "out": tmp_path / "run"}
    surefoot.train("trpo-q", "MaskedCue-v0", num_envs=1, replay_data=table, **stop, **SHORT)
    table.unlink()
    resumed = surefoot.resume(tmp_path / "run", restore_episodes=True)
    assert without_timings(resumed.metrics) == without_timings(whole.metrics)
    assert same_bits(surefoot.load(tmp_path / "run")._model, whole.policy._model)

    with small_learner("trpo-q", env := gym.make("MaskedCue-v0"), replay_data=data, **SHORT) as learner:
        drive(learner, env)
    assert same_bits(learner.policy._model, whole.policy._model)
