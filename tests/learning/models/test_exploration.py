"""Slow noise, and episodes that start out of step."""

import itertools

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

import surefoot
from surefoot._core.batch import Observation
from surefoot._core.scheduling import at_progress, for_dimensions
from surefoot._learning.envs.env_request import EnvRequest
from surefoot._learning.envs.env_source import EnvSource
from surefoot._learning.models.actor import Actor
from surefoot._learning.models.exploration import Tally
from surefoot._learning.rollout.opening import open_collector

from support.build import linear, make_state, quick_train, random_batch, without_timings
from support.envs import Counter, JaxTarget, box

STILL = {"policy_network": linear(), "hidden": None, "activation": None, "layer_norm": None, "max_kl": 1e-9}


def noise(action_space, correlation, hold, ticks=64, envs=4000, episode=10**6, **fields):
    """[tick, env] samples and log-probabilities of one distribution."""
    model = make_state(surefoot.recipes.trpo(), action_space, distribution="gaussian", initial_std=0.8).model
    actor = Actor(model, at_progress(surefoot.Exploration(noise_correlation=correlation, noise_hold=hold, **fields), 0))
    mask = np.ones((envs, action_space.n), bool) if isinstance(action_space, spaces.Discrete) else None
    seen = Observation(np.zeros((envs, 3), np.float32), mask)
    keys = jax.random.bits(jax.random.key(0), (envs, 2))
    ticks_and_times = np.arange(ticks, dtype=np.uint32), np.tile(np.arange(ticks)[:, None] % episode, envs)
    output = jax.jit(jax.vmap(lambda tick, time: actor.decide(seen, time, {}, keys, tick)))(*ticks_and_times)
    return np.asarray(output.sample).reshape(ticks, envs), np.asarray(output.log_prob)


@pytest.mark.parametrize("correlation", [0.0, 0.5])
def test_slow_noise_has_its_correlation_and_each_step_keeps_its_distribution(correlation):
    samples, log_probs = noise(box(), correlation, hold=32)
    normal = stats.norm(samples.mean(), 0.8)
    assert min(stats.kstest(samples[tick], normal.cdf).pvalue for tick in (0, 5, 31, 32)) > 0.001
    np.testing.assert_allclose(log_probs, normal.logpdf(samples), atol=0.05)
    found = np.corrcoef(samples)
    assert found[1:32, 1:32][~np.eye(31, dtype=bool)].mean() == pytest.approx(correlation, abs=0.03)
    assert abs(found[:32, 32:]).max() < 0.07


def test_slow_noise_repeats_a_discrete_choice():
    samples, _ = noise(spaces.Discrete(4), 1.0, hold=8, ticks=16)
    assert (samples[:8] == samples[0]).all() and (samples[8] == samples[0]).mean() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize(("episode", "kept_for"), [(992, 992), (10**6, 1024)])
def test_without_a_hold_each_episode_keeps_one_of_its_own_and_most_are_white(episode, kept_for):
    samples, _ = noise(box(), 1.0, hold=None, ticks=1056, envs=800, episode=episode)
    first, last, following = (
        32 / np.array([len(set(each)) for each in samples[at : at + 32].T]) for at in (0, kept_for - 32, kept_for)
    )
    shares = {hold: (first == hold).mean() for hold in (1, 4, 8, 16, 32)}
    assert shares == pytest.approx({1: 11 / 16, 4: 1 / 16, 8: 1 / 8, 16: 1 / 16, 32: 1 / 16}, abs=0.04)
    assert (first.round() == last.round()).all()
    assert abs(np.corrcoef(first > 2, following > 2)[0, 1]) < 0.1


def test_after_an_opening_the_holds_are_drawn():
    samples, _ = noise(box(), 1.0, hold=32, ticks=96, envs=800, opening=64, slow_share=0.5)
    assert (samples[32:64] == samples[32]).all()
    assert np.mean([len(set(each)) > 16 for each in samples[64:].T]) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("given", "opening"), [({}, 1024), ({"noise_hold": 32}, None)])
def test_the_slowest_noise_of_trpo_q_only_opens_the_run_unless_it_is_asked_for(given, opening):
    exploration = for_dimensions(surefoot.recipes.trpo_q(**given).exploration, 1)
    assert (exploration.noise_hold, exploration.opening) == (32, opening)


class Paid(gym.Wrapper):
    """Episodes of 32 steps, with the reward that `pay` gives for the step's number."""

    def __init__(self, pay):
        super().__init__(Counter(32, True, action_space=box(-1, 1)))
        self.pay = pay

    def step(self, action):
        obs, _, *rest = self.env.step(action)
        return obs, float(self.pay(len(self.env.actions))), *rest


@pytest.mark.parametrize(("pay", "wanted"), [(np.sin, 0.5), (lambda step: step // 2, 0.75), (lambda _: 0, 1)])
def test_the_more_seldom_the_reward_changes_the_more_episodes_have_slow_noise(pay, wanted):
    env = Paid(pay)
    quick_train("trpo", env, 2, num_envs=1, rollout_steps=32 * 200, noise_correlation=1, noise_smoothing=1, **STILL)
    is_slow = (np.abs(np.diff(np.reshape(env.env.actions, (2, 200, 32)))) < 1e-5).mean(-1) > 0.5
    assert is_slow.mean(1) == pytest.approx([0.5, wanted], abs=0.08)


@pytest.mark.parametrize(
    ("truncates", "given", "stays_slow"), [(True, None, True), (False, None, False), (False, 0.9, True)]
)
def test_by_default_slow_noise_is_kept_from_a_plant_that_falls(truncates, given, stays_slow):
    env = Counter(8, truncates, action_space=box(-1, 1))
    noise = {"noise_correlation": given, "noise_hold": 8, "noise_smoothing": 1}
    quick_train("trpo", env, 8, num_envs=1, rollout_steps=64, **STILL, **noise)
    repeats = (np.abs(np.diff(np.reshape(env.actions, (8, 64)))) < 1e-4).mean(1)
    assert repeats[0] > 0.6 and (repeats[1:4] > 0.6 if stays_slow else repeats[1:4] == 0).all()


def test_updates_that_are_made_ahead_count_the_falls_too():
    ahead = quick_train("trpo", JaxTarget(), 32, noise_hold=4)
    white = quick_train("trpo", JaxTarget(), 32, noise_hold=4, noise_correlation="piecewise:0.01=0.9,0.02=0")
    assert without_timings(ahead.metrics) == without_timings(white.metrics)


def stages(env, among=4, **kwargs):
    """The time in its episode at which each environment begins each of six rollouts of 10 steps."""
    with open_collector(EnvRequest(EnvSource.of(env), 4, 0, kwargs=kwargs, stagger_among=among)) as collector:
        spec = collector.spec
        actor = Actor(make_state(surefoot.recipes.trpo(), spec.actions.space, spec.observations.space).model)
        collector.reset(actor)
        batches = [collector.collect(actor, 10) for _ in range(6)]
    for before, after in itertools.pairwise(batches):
        assert ((before.next_obs[-1] == after.obs[0]).all(-1) == (after.time[0] > 0)).all()
    return np.array([batch.time[0] for batch in batches]).T.tolist()


@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        ("Pendulum-v1", {"max_episode_steps": 40}),
        ("envpool/Pendulum-v1", {"max_episode_steps": 40}),
        ("gymnax/Pendulum-v1", {"max_steps_in_episode": 40}),
        (lambda: gym.make_vec("Pendulum-v1", 4, "sync", {"autoreset_mode": "SameStep"}, max_episode_steps=40), {}),
    ],
    ids=["gymnasium", "envpool", "jax", "vector"],
)
def test_first_episodes_are_cut_once_so_that_a_batch_sees_every_stage(env, kwargs):
    assert stages(env, **kwargs) == [
        [0, 10, 20, 30, 0, 10],
        [0, 10, 20, 0, 10, 20],
        [0, 10, 0, 10, 20, 30],
        [0, 0, 10, 20, 30, 0],
    ]


def test_nothing_is_cut_unasked():
    assert stages("Pendulum-v1", among=None, max_episode_steps=40) == [[0, 10, 20, 30, 0, 10]] * 4


def test_a_cut_episode_is_not_counted_and_a_resume_makes_the_same_cuts(tmp_path):
    settings = {"updates": 6, "env_kwargs": {"max_episode_steps": 32}}
    whole = quick_train("trpo", "Pendulum-v1", **settings)
    assert [(line["episode/count"], line["episode/length"]) for line in whole.metrics[3::2]] == [(1, 32), (1, 32)]
    quick_train("trpo", "Pendulum-v1", out=tmp_path, callback=lambda report: True, **settings)
    assert without_timings(surefoot.resume(tmp_path).metrics) == without_timings(whole.metrics)


@pytest.mark.parametrize(
    ("truncates", "pay", "given", "wanted"),
    [
        (True, -1, None, 0.8),
        (False, -1, None, 0.3),
        (False, 0, None, 0.3),
        (False, -1, 0.0, 0.8),
        (False, 1, None, 0.8),
    ],
    ids=str,
)
def test_trpo_q_narrows_its_noise_where_episodes_terminate_unless_living_pays(truncates, pay, given, wanted):
    """The policy itself has not moved yet. With its whole noise, an ant learnt only to stand still."""
    env = Counter(8, truncates, action_space=box(shape=(50,)))
    sizes = {"num_envs": 1, "rollout_steps": 64, "replay_ratio": 1, "replay_batch": 64, "replay_start": 1000}
    paid = gym.wrappers.TransformReward(env, lambda reward: pay * reward)
    quick_train("trpo-q", paid, 2, noise_correlation=given, noise_hold=1, noise_smoothing=1, **sizes)
    assert np.reshape(env.actions, (2, -1)).std(1) == pytest.approx([0.8, wanted], rel=0.05)


@pytest.mark.parametrize("seed", range(8))
def test_the_tally_counts_well_paid_steps_as_a_loop_does_in_any_unit(seed):
    rng = np.random.default_rng(seed)
    batch = random_batch(make_state(surefoot.recipes.trpo(), box()), steps=32)
    shape = batch.valid.shape
    reward = rng.normal(rng.normal(1), 1, shape).astype(np.float32)
    valid = rng.random(shape) < 0.9
    ended = rng.random(shape) < 0.1
    least = max(reward[valid].mean() / 2, 0)
    wanted = sum(
        valid[time, env] and valid[time + 1, env] and not ended[time, env] and reward[time, env] > least
        for time, env in np.ndindex(shape[0] - 1, shape[1])
    )
    batch = batch.replace(valid=valid, terminated=ended, truncated=np.zeros(shape, bool))
    for unit in (2.0**-60, 1, 2.0**60):
        assert Tally().including(batch.replace(reward=unit * reward)).well_paid == wanted
