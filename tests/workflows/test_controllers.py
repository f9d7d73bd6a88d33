import html
import json

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from scipy import stats

import surefoot
from surefoot._cli.main import main
from surefoot.errors import SettingError, SimulatorError, SpaceError

from support.build import jostled, make_state
from support.envs import Cue, JaxTarget, Levitation, box, levitation_pd


class Damper:
    def reset(self):
        self.total = 0.0

    def __call__(self, obs):
        self.total += obs[2]
        return -obs[2] - 0.1 * self.total  # a bare number, and often out of bounds


def policy_for(env):
    return surefoot.policy_of(jostled(make_state(surefoot.recipes.ppo(), env.action_space, env.observation_space)))


def test_a_controller_s_episodes_are_those_of_a_plain_loop():
    result = surefoot.evaluate(Damper(), "Pendulum-v1", episodes=3, seed=4, record=True)
    env = gym.make("Pendulum-v1")
    controller = Damper()
    for seed, total, episode in zip(result.seeds, result.returns, result.episodes, strict=True):
        (obs, _) = env.reset(seed=seed)
        rewards = []
        controller.reset()
        for step in range(200):
            action = np.clip([controller(obs)], -2, 2).astype(np.float32)
            assert (episode.obs[step] == obs).all() and episode.action[step] == action
            obs, reward, *_ = env.step(action)
            rewards.append(reward)
        assert total == pytest.approx(sum(rewards)) and (episode.final_obs == obs).all() and not episode.terminated


class Global(Levitation):
    """Its disturbances come from NumPy's global generator."""

    def step(self, action):
        self.speed += np.random.normal(0, 0.01)
        return super().step(action)


class SometimesGlobal(Levitation):
    """Only the first episodes that it is given draw from it."""

    def reset(self, *, seed=None, options=None):
        self.draws = seed in FIRST_SEEDS
        return super().reset(seed=seed)

    def step(self, action):
        self.speed += np.random.normal(0, 0.01) if self.draws else 0
        return super().step(action)


FIRST_SEEDS = surefoot.evaluate(lambda obs: [1.0], Levitation, episodes=2, max_episode_steps=1).seeds


@pytest.mark.parametrize("env", [Levitation, Global, SometimesGlobal, "envpool/Pendulum-v1", JaxTarget()])
def test_a_policy_and_a_function_meet_the_same_episodes(env):
    spaced = gym.make("Pendulum-v1") if isinstance(env, str) else env
    policy = policy_for(spaced)
    options = {"episodes": 5, "max_episode_steps": 6, "record": True}
    side_by_side = surefoot.evaluate(policy, env, num_envs=2, **options)
    in_turn = surefoot.evaluate(lambda obs: policy.act(obs)[0], env, **options)
    assert side_by_side.seeds == in_turn.seeds and len(set(in_turn.returns)) == 5
    np.testing.assert_allclose(side_by_side.returns, in_turn.returns, rtol=1e-4)
    np.testing.assert_allclose(side_by_side.episodes[4].action, in_turn.episodes[4].action, atol=1e-4)


@pytest.mark.parametrize(
    ("controller", "error", "message"),
    [
        (lambda obs: 2, SpaceError, "the mask forbids 2"),
        (lambda obs: 0.5, SpaceError, "holds 0.5, which is not in Discrete"),
        (lambda obs: None, SpaceError, "None, NaN or infinite"),
        (lambda obs: (1, None), SpaceError, "the action alone"),
        (lambda obs: obs[9], SimulatorError, "IndexError was raised by the controller"),
        (3, SettingError, "A controller is"),
    ],
)
def test_a_controller_s_slips_are_named(controller, error, message):
    with pytest.raises(error, match=message):
        surefoot.evaluate(controller, lambda: Cue(masked=True))


@pytest.mark.parametrize("name", ["steps.csv", "steps.parquet"])
def test_the_command_records_and_plots_several_controllers(name, tmp_path, capsys):
    pd_ = "support.envs:levitation_pd"
    out = [f"--record={tmp_path / name}", f"--plot={tmp_path / 'steps.svg'}"]
    assert (
        main(["eval", f"@SUM(A1)={pd_}", f"b={pd_}", "--env=support.envs:Levitation", "--episodes=2", "--json", *out])
        == 0
    )
    printed = json.loads(capsys.readouterr().out)
    table = (pd.read_csv if "csv" in name else pd.read_parquet)(tmp_path / name)
    assert list(table.controller.unique()) == ["'@SUM(A1)" if "csv" in name else "@SUM(A1)", "b"]
    episodes = table[table.controller == "b"].groupby("episode")
    assert episodes.reward.sum().tolist() == pytest.approx(printed["b"]["returns"])
    assert episodes.seed.first().tolist() == printed["b"]["seeds"]
    np.testing.assert_allclose(table["action/0"], levitation_pd([table["obs/0"], table["obs/1"]])[0], atol=1e-5)
    assert "obs/1" in (tmp_path / "steps.svg").read_text()


def plant():
    class Plant(gym.Env):
        observation_space = spaces.Discrete(1)
        action_space = box(-5, 5)

        def __init__(self, gain=1.0, label=""):
            self.gain = gain

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {}

        def step(self, action):
            reward = self.gain * action[0] * self.np_random.uniform() if self.gain + action[0] < 10 else np.nan
            return 0, reward, True, False, {"heat": action[0]}

    return Plant


@pytest.mark.parametrize("workers", [1, 2])
def test_assess_pairs_episodes_judges_limits_and_survives_a_breakdown(workers, tmp_path):
    name = "<b>&new"
    grid = {"gain": [1, 2, 8], "label": ["<i>"]}
    controllers = {"old": lambda obs: 1, name: lambda obs: 3}
    options = {"cost_limits": {"heat": 2}, "workers": workers}
    with pytest.warns(UserWarning, match=r"failed at .*8.* NaN"):
        study = surefoot.assess(controllers, plant(), grid=grid, episodes=6, out=tmp_path / "study.html", **options)
    old, new, *_, broken = study.cells[2:]
    assert new.arguments == {"gain": 2, "label": "<i>"} and broken.evaluation is None
    np.testing.assert_allclose(new.evaluation.returns, 3 * old.evaluation.returns, rtol=1e-6)
    assert new.interval == pytest.approx(
        stats.ttest_rel(new.evaluation.returns, old.evaluation.returns).confidence_interval()
    )
    assert pd.DataFrame(study.table).within_limits[:4].tolist() == [True, False] * 2 and "OVER" in str(study)
    page = (tmp_path / "study.html").read_text()
    assert html.escape(name) in page and "<b>" not in page and "<i>" not in page
    assert f"<td>{old.evaluation.seeds[old.evaluation.returns.argmin()]}</td>" in page


def test_a_grid_that_is_wrong_everywhere_or_too_large_is_an_error():
    with pytest.raises(surefoot.errors.EnvError, match="gian"):
        surefoot.assess({"old": lambda obs: 1}, plant(), grid={"gian": [1, 2]}, workers=1)
    with pytest.raises(SettingError, match="10,000 cells"):
        surefoot.assess({"old": lambda obs: 1}, plant(), grid={"gain": range(10**12)})
