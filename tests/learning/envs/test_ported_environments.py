"""What users of other libraries bring along: each works, or gets a message with the cause and the way out."""

import functools
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import SyncVectorEnv

import surefoot
from surefoot import terms
from surefoot.errors import EnvError, NonFiniteError, SettingError, SimulatorError, SpaceError

from support.build import collect, make_state, quick_train, same_bits
from support.envs import Counter, Cue, JaxCounter, box


class Pays(Counter):
    def __init__(self, pay=1.0):
        super().__init__()
        self.pay = pay

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.pay, *rest


@pytest.fixture(scope="module")
def policy():
    return surefoot.policy_of(make_state(surefoot.recipes.trpo(), spaces.Discrete(2), box()))


def shaped_as(*names, **values):
    return type("Theirs", (), dict.fromkeys(("reset", "step", *names), lambda *_: None) | values)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (shaped_as("observation_space", "action_space", possible_agents=["a"]), "trains one agent"),
        (shaped_as("step_async", "env_method", observation_space=box(), action_space=box())(), "VecEnv.*num_envs"),
        (shaped_as("observation_spec", "action_spec"), "dm_env"),
        ([Counter, Counter], "A list is not an environment"),
        (lambda: Pays({"left": 1, "right": 0}), "one agent on one reward"),
        ("MiniGrid-Empty-5x5-v0", "its_module:MiniGrid-Empty-5x5-v0"),
        ("PongNoFrameskip-v4", "ale_py:Pong"),
    ],
)
def test_what_is_no_gymnasium_environment_is_recognised(env, message):
    with pytest.raises(EnvError, match=message):
        collect(env, 1)


@pytest.mark.parametrize(
    ("algorithm", "name", "meant"),
    [("ppo", "n_steps", "rollout_steps"), ("trpo", "batch_size", "critic_batch"), ("trpo", "target_kl", "max_kl")],
)
def test_a_peer_s_setting_points_to_ours(algorithm, name, meant):
    with pytest.raises(SettingError, match=f"Did you mean '{meant}'"):
        surefoot.train(algorithm, Counter, **{name: 1})


def test_a_package_s_own_space_is_named_with_its_key():
    env = Counter()
    env.observation_space = spaces.Dict(image=box(), mission=type("MissionSpace", (gym.Space,), {})())
    with pytest.raises(SpaceError, match=r"key 'mission'.*MissionSpace.*FilterObservation"):
        collect(env, 1)


def test_a_constructor_may_take_from_its_arguments_or_share_them():
    config = {"pay": [5.0]}
    made = []
    batch, _ = collect(lambda config: Pays(config["pay"].pop()), 2, count=3, env_kwargs={"config": config})
    assert (batch.reward == 5).all() and config == {"pay": [5.0]}
    collect(lambda made: made.append(Counter()) or made[-1], 2, count=3, env_kwargs={"made": made})
    assert [env.total_steps for env in made] == [2, 2, 2]


class Single(Counter):
    running = False

    def __init__(self):
        assert not Single.running, "already running"
        super().__init__()
        Single.running = True

    def close(self):
        Single.running = False


def test_a_simulator_that_can_exist_only_once(policy):
    with pytest.warns(UserWarning, match="Going on with 1 of 10 environments.*already running"):
        assert surefoot.evaluate(policy, Single).returns.tolist() == [3] * 10
    with pytest.raises(SimulatorError, match="set num_envs to at most 1"):
        quick_train("trpo", Single)
    with pytest.raises(SimulatorError, match="evaluate afterwards"):
        quick_train("trpo", Single, num_envs=1, eval_every=8)
    assert not Single.running


def test_a_close_that_fails_does_not_lose_the_result(policy):
    with pytest.warns(UserWarning, match="close raised ZeroDivisionError"):
        assert surefoot.evaluate(policy, type("Rude", (Counter,), {"close": lambda _: 1 / 0})).mean == 3


@pytest.mark.parametrize("where", ["__init__", "reset", "step"])
def test_an_exit_from_the_simulator_is_an_error(where):
    with pytest.raises(SimulatorError, match=r"sys\.exit was called"):
        collect(type("Quits", (Counter,), {where: lambda *_, **__: sys.exit()}), 1)


def test_a_wrapper_that_misleads_is_refused_or_named():
    with pytest.raises(surefoot.errors.IncompatibleError, match=r"NormalizeObservation.*not saved with the policy"):
        collect(lambda: wrappers.NormalizeObservation(Counter()), 1)
    with pytest.warns(UserWarning, match="NormalizeReward"):
        collect(lambda: wrappers.vector.NormalizeReward(SyncVectorEnv([Counter] * 2)), 1)


def test_the_longer_of_two_time_limits_holds():
    batch, _ = collect(lambda: wrappers.TimeLimit(wrappers.TimeLimit(Counter(99), 2), 9), 10)
    assert np.flatnonzero(batch.truncated[:, 0]).tolist() == [8]


def test_a_score_leaves_out_what_was_meant_for_training(policy):
    env = wrappers.TimeLimit(wrappers.ClipReward(Pays(7), 0, 1), 2)
    with pytest.warns(UserWarning, match="leaves out ClipReward"):
        assert surefoot.evaluate(policy, env, episodes=1).mean == 14
    env.reset()
    assert env.step(0)[1] == 1, "the user's own is as it was"


def test_a_time_limit_that_was_raised_by_hand_cuts_no_evaluation(policy):
    def longer():
        env = gym.make(gym.envs.registration.EnvSpec("Long-v0", lambda: Counter(99), max_episode_steps=4))
        assert env.spec.max_episode_steps == 4
        env._max_episode_steps = 9
        return env

    assert surefoot.evaluate(policy, longer, episodes=1).mean == 9


def test_an_evaluation_environment_keeps_its_own_arguments():
    def score(**settings):
        run = quick_train("trpo", Pays, 1, env_kwargs={"pay": 2}, eval_every=1, eval_episodes=1, **settings)
        return run.metrics[-1]["eval/return"]

    assert score(eval_env=functools.partial(Pays, pay=5)) == 15
    assert score(eval_env_kwargs={"pay": 3}, eval_wrappers=[lambda env: wrappers.TimeLimit(env, 2)]) == 6
    with pytest.warns(UserWarning, match="Set eval_env_kwargs"):
        assert score(eval_env=lambda pay=9: Pays(pay)) == 6
    with pytest.warns(UserWarning, match="evaluation at step 16 failed.*NaN"):
        assert score(eval_env_kwargs={"pay": np.nan}) is None


def test_a_task_that_never_ends_shows_its_reward(capsys):
    run = quick_train("trpo", lambda: Counter(10**9), 1, progress=True)
    assert run.metrics[0]["reward/mean"] == 1 and "reward 1" in capsys.readouterr().err


class Crashes(Counter):
    """Its last observation is whatever a broken simulation gives, and so is a diagnostic."""

    def __init__(self, last):
        super().__init__()
        self.last = last

    def step(self, action):
        obs, reward, ended, *_ = super().step(action)
        return self.last if ended else obs, reward, ended, False, {"ratio": self.last[0] if ended else 2.0}


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep"])
def test_a_value_that_learning_does_not_use_stops_nothing(mode):
    def train(last):
        make = functools.partial(Crashes, np.float32([last]))
        return quick_train("trpo", SyncVectorEnv([make] * 2, autoreset_mode=mode) if mode else make, info_keys="ratio")

    with pytest.warns(UserWarning, match="leave those steps out"):
        run = train(np.inf)
    assert run.metrics[-1]["info/ratio"] == 2 and same_bits(run.policy._model, train(3).policy._model)


def test_a_terminal_nan_reaches_no_gradient_of_a_term_that_looks_ahead():
    def env():
        made = Crashes(np.float32([np.nan]))
        made.action_space = box(-1, 1)
        return made

    assert all(line["policy/accepted"] for line in quick_train("trpo", env, extra_terms=[terms.Smoothness()]).metrics)


def test_the_same_holds_for_a_discrete_state_past_the_end_and_in_jax():
    class Blows(JaxCounter):
        def step(self, key, t, action):
            obs, *rest = super().step(key, t, action)
            return obs / (3 - obs), *rest

    env = Counter()
    env.observation_space = spaces.Discrete(3)
    assert collect(env, 4)[0].terminated.any() and np.isinf(collect(Blows(), 4)[0].next_obs).any()


def test_an_entry_that_a_term_may_read_must_be_finite():
    with pytest.raises(NonFiniteError, match="ratio"):
        term = lambda s: (terms.Entropy()(s)[0] * s.mean(s.info["ratio"]), {})  # noqa: E731
        quick_train("trpo", lambda: Crashes([np.nan]), info_keys="ratio", extra_terms=[term])


def test_slips_in_calling_act(policy):
    for given, message in [(Counter().reset(), "observation alone"), (np.zeros((4, 1)), "act_batch")]:
        with pytest.raises(SpaceError, match=message):
            policy.act(given)
    with pytest.raises(SpaceError, match="second argument"):
        policy.act([0], True)
    with pytest.warns(UserWarning, match="same noise"):
        [policy.act([t], deterministic=False, rng=0) for t in range(10)]
    recurrent = quick_train("trpo", lambda: Cue(masked=True), 1, memory="gru", memory_size=4).policy
    with pytest.raises(SpaceError, match="trained under action masks"):
        recurrent.act([1])
    with pytest.warns(UserWarning, match="never given it"):
        [recurrent.act([1], mask=[1, 1, 0]) for _ in range(10)]
