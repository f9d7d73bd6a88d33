import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from numpy.testing import assert_allclose, assert_array_equal

import surefoot
from surefoot._learning.rollout.episode_tally import EpisodeTally
from surefoot.errors import SettingError

from support.build import collect, quick_train
from support.envs import Counter, JaxCounter
from support.grids import further


def vector(mode, kind=SyncVectorEnv, **settings):
    return kind([lambda: Counter(**settings)] * 2, autoreset_mode=mode)


@pytest.mark.parametrize("truncates", [False, True])
def test_every_collector_gives_the_same_batch(truncates):
    sources = [
        lambda: Counter(truncates=truncates),
        JaxCounter(truncates=truncates),
        vector(AutoresetMode.SAME_STEP, truncates=truncates),
        vector(AutoresetMode.DISABLED, truncates=truncates),
    ]
    first, *others = (collect(source, 7, info_keys=("t",))[0] for source in sources)
    assert first.obs[:, 0, 0].tolist() == first.time[:, 1].tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert first.next_obs[:, 0, 0].tolist() == first.info["t"][:, 0].tolist() == [1, 2, 3, 1, 2, 3, 1]
    assert np.flatnonzero((first.truncated if truncates else first.terminated)[:, 0]).tolist() == [2, 5]
    for other in others:
        for ours, theirs in zip(jax.tree.leaves(first), jax.tree.leaves(other), strict=True):
            assert ours.dtype == theirs.dtype
            assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_dummy_steps_are_in_no_statistic(mode):
    env = vector(mode)
    _decoy = vector(AutoresetMode.SAME_STEP)
    run = quick_train("trpo", env, updates=3)
    assert {(line["episode/return"], line["episode/length"]) for line in run.metrics} == {(3, 3)}
    assert run.metrics[-1]["step"] == sum(copy.total_steps for copy in env.envs) >= 48
    moments = run.policy._model.normalizers.observations["observation"]
    assert moments.count == run.metrics[-1]["step"] and moments.mean <= 1
    assert not env.closed
    assert surefoot.evaluate(run.policy, env, episodes=3).lengths.tolist() == [3, 3, 3]


def test_a_vector_environment_in_other_processes():
    env = AsyncVectorEnv([lambda: gym.make("CartPole-v1")] * 2, autoreset_mode=AutoresetMode.SAME_STEP, context="spawn")
    try:
        assert_array_equal(collect(env, 40)[0].next_obs, collect("CartPole-v1", 40)[0].next_obs)
    finally:
        env.close()


def test_a_native_vector_environment_marks_its_dummy_rows():
    batch, _ = collect(gym.make_vec("CartPole-v1", 2), 80)
    assert batch.terminated.any()
    assert_array_equal(~batch.valid[1:], batch.terminated[:-1])
    assert (batch.reward[batch.valid] == 1).all()


@pytest.mark.parametrize("env", ["CartPole-v1", "envpool/CartPole-v1", "gymnax/CartPole-v1"])
def test_real_simulators_keep_the_final_observation_and_seeds_share_no_stream(env):
    first, again, other = (collect(env, 80, count=3, seed=seed)[0] for seed in (1, 1, 2))
    assert_array_equal(first.obs, again.obs)
    assert len({row.tobytes() for row in [*first.obs[0], *other.obs[0]]}) == 6
    ended = first.terminated[:-1]
    assert first.valid.all() and ended.any()
    assert (np.abs(first.next_obs[:-1][ended][:, 2]) > 0.2).all() and (np.abs(first.obs[1:][ended]) <= 0.05).all()
    assert_array_equal(first.next_obs[:-1][~ended], first.obs[1:][~ended])


@pytest.mark.parametrize(
    ("env", "limit"),
    [
        ("Pendulum-v1", "max_episode_steps"),
        ("envpool/Pendulum-v1", "max_episode_steps"),
        further("gymnax/Pendulum-v1", "max_steps_in_episode"),
    ],
)
def test_env_kwargs_arrive_and_a_policy_moves_between_simulators(env, limit):
    run = quick_train("trpo", env, env_kwargs={limit: 4})
    assert run.metrics[0]["episode/length"] == 4
    assert surefoot.evaluate(run.policy, env, episodes=3, num_envs=2, env_kwargs={limit: 5}).lengths.tolist() == [5] * 3
    assert surefoot.evaluate(run.policy, "Pendulum-v1", episodes=1).lengths == 200


@pytest.mark.long
def test_mujoco_trains_and_evaluates():
    run = quick_train("trpo", "envpool/Hopper-v5", rollout_steps=64, info_keys=["x_velocity"])
    assert run.metrics[-1]["policy/accepted"] and run.metrics[-1]["info/x_velocity"] is not None
    assert surefoot.evaluate(run.policy, "Hopper-v5", episodes=2).mean > 5


def test_an_environment_s_stream_does_not_depend_on_how_many_there_are():
    few, many = (collect("Pendulum-v1", 5, count=count)[0] for count in (1, 3))
    assert_allclose(few.action[:, 0], many.action[:, 0], atol=1e-6)


def test_wrappers_go_on_innermost_first():
    wrappers = [
        lambda env: gym.wrappers.TransformReward(env, lambda r: r + 1),
        lambda env: gym.wrappers.TransformReward(env, lambda r: r * 10),
    ]
    assert quick_train("trpo", Counter, wrappers=wrappers).metrics[0]["episode/return"] == 60


def test_one_instance_is_one_environment_with_a_longer_rollout():
    env = Counter()
    for source in (env, lambda: env):
        run = surefoot.train("a2c", source, steps=1)
        assert (run.settings["num_envs"], run.settings["rollout_steps"]) == (1, 256)
        with pytest.raises(SettingError, match="num_envs is 4, but the environment given holds 1"):
            surefoot.train("trpo", source, num_envs=4)


def test_short_episodes_are_not_favoured_in_evaluation():
    policy = quick_train("trpo", Counter).policy
    env = SyncVectorEnv([lambda: Counter(1), lambda: Counter(10)])
    assert surefoot.evaluate(policy, env, episodes=4).mean == 5.5
    assert surefoot.evaluate(policy, Counter(10**9), episodes=2, max_episode_steps=70).returns.tolist() == [70, 70]


def test_episodes_and_info_are_summed_across_rollouts():
    tally = EpisodeTally(2, ("t", "absent"))
    lines = []
    for batch in collect(lambda: Counter(5), 3, rollouts=2, info_keys=("t", "absent"))[0]:
        tally.add(batch)
        lines.append(tally.take_metrics())
    assert [line["episode/count"] for line in lines] == [0, 2] and lines[0]["episode/return"] is None
    assert (lines[1]["episode/return"], lines[1]["episode/info/t"]) == (5, 15)
    assert (lines[0]["info/t"], lines[0]["info/absent"]) == (2, None)


def test_a_jax_environment_is_cut_at_exactly_its_time_limit():
    (env := JaxCounter(length=9)).max_episode_steps = 4
    assert surefoot.evaluate(lambda obs: 0, env, episodes=1).lengths.tolist() == [4]
    assert quick_train("a2c", env, 1, stagger=False).metrics[0]["episode/length"] == 4
