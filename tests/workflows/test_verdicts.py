"""A verdict on a limit is true, and what a run hands over keeps its limits."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import surefoot
from surefoot._cli.main import main
from surefoot._files.storage import read_arrays, write_arrays
from surefoot._learning.evaluation.gains import gain
from surefoot.errors import EnvError, LimitError, NonFiniteError, SettingError

from support.build import quick_train, same_bits
from support.envs import Costly, Counter, JaxCounter, box

pytestmark = pytest.mark.filterwarnings("ignore:.*(OVER its limit|not evaluated|No episode ended|not measured)")


def first(obs):
    return 0


def evaluated(costs, limits, **options):
    return surefoot.evaluate(first, partial(Costly, costs), episodes=3, cost_limits=limits, **options)


@pytest.mark.parametrize(
    ("cost", "limit", "per"),
    [
        (lambda t: 0.1, 1, None),
        (lambda t: 1 / 3, 1 / 3, "step"),
        (lambda t: [0.1, 0.2, -0.3, 0][min(t, 4) - 1], 0, None),
    ],
)
def test_a_cost_that_equals_its_limit_is_within_it_and_a_little_more_is_not(cost, limit, per):
    assert evaluated(lambda t: {"c": cost(t)}, {"c": limit}, cost_per=per).within_limits
    assert not evaluated(lambda t: {"c": cost(t) + 1e-6}, {"c": limit}, cost_per=per).within_limits


@pytest.mark.parametrize("info", [{"overload": 9}, {"overlaod": None}])
def test_a_cost_that_was_never_measured_is_not_kept(info):
    with pytest.raises(EnvError, match="no 'overlaod'"):
        evaluated(lambda t: info, {"overlaod": 1})
    with pytest.raises(EnvError, match="no 'overlaod'"):
        surefoot.assess({"off": first}, partial(Costly, lambda t: info), cost_limits={"overlaod": 1}, workers=1)


def test_a_cost_that_only_another_controller_met_is_0():
    class Sparse(Counter):
        def step(self, action):
            return *super().step(action)[:4], {"wear": 1} if action else {}

    study = surefoot.assess({"hard": lambda obs: 1, "soft": first}, Sparse, cost_limits={"wear": 2}, workers=1)
    assert [(row["cost/wear"], row["within_limits"]) for row in study.table] == [(3, False), (0, True)]
    assert not study.within_limits


def test_a_cost_of_nan_or_of_many_numbers_is_refused_in_a_line():
    class Broken(JaxCounter):
        def step(self, key, t, action):
            return *super().step(key, t, action)[:5], {"cost": np.nan}

    with pytest.raises(NonFiniteError, match="cost"):
        surefoot.evaluate(first, Broken(), cost_limits={"cost": 1})
    with pytest.raises(EnvError, match=r"not an array of shape \(2, 60\)\.$"):
        evaluated(lambda t: {"c": np.zeros((2, 60))}, {"c": 1})


def test_part_of_an_endless_episode_is_no_sum_over_one(monkeypatch):
    monkeypatch.setattr("surefoot._learning.evaluation.evaluation._CAP_WITHOUT_TIME_LIMIT", 20)
    with pytest.raises(EnvError, match="did not end"), pytest.warns(UserWarning, match="was cut"):
        surefoot.evaluate(first, partial(Counter, 10**9), episodes=1, cost_limits={"t": 1e6})


class SixValues(VectorWrapper):
    def step(self, actions):
        obs, reward, terminated, truncated, info = self.env.step(actions)
        return obs, reward, np.where(terminated, 50.0, 1.0), terminated, truncated, info


class AddsCost(VectorWrapper):
    def step(self, actions):
        *results, info = self.env.step(actions)
        return *results, info | {"cost": np.where(results[2], 50.0, 1.0)}


@pytest.mark.parametrize(("wrapper", "make"), [(SixValues, Costly), (AddsCost, partial(Counter, 10))])
def test_the_cost_of_an_episode_s_last_step_is_counted(wrapper, make):
    envs = wrapper(SyncVectorEnv([make] * 2, autoreset_mode=AutoresetMode.SAME_STEP))
    assert surefoot.evaluate(first, envs, episodes=2, cost_limits={"cost": 25}).costs == {"cost": 59}


class Tank(gym.Env):
    """The reward is minus the level, and it trips on a high level or on a large action."""

    observation_space = action_space = box(-9, 9)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(0.4, 0.6)
        self.time = 0
        return np.float32([self.level]), {}

    def step(self, action):
        self.level = self.level + 0.1 * action[0]
        self.time = self.time + 1
        return np.float32([self.level]), -abs(self.level), self.level > 1 or action[0] < -3, self.time == 50, {}


def test_tripping_the_plant_never_looks_better(tmp_path):
    controllers = {"calm": lambda obs: -obs, "overflows": lambda obs: [2], "overloads": lambda obs: [-4]}
    study = surefoot.assess(controllers, Tank, episodes=5, workers=1, out=tmp_path / "study.html")
    calm, *others = study.table
    assert (calm["terminated"], calm["length"]) == (0, 50)
    assert all(row["mean"] > calm["mean"] and row["high"] <= 0 and row["terminated"] == 5 for row in others)
    assert "5 of 5" in str(study) and "5 ended early" in (tmp_path / "study.html").read_text()
    assert surefoot.assess(controllers, Tank, episodes=5, workers=1, baseline="overflows").table[0]["low"] > 0


def test_reaching_a_goal_sooner_is_still_better():
    def pumps(obs):
        return 2 * int(obs[1] > 0)

    study = surefoot.assess({"idle": lambda obs: 1, "pumps": pumps}, "MountainCar-v0", episodes=3, workers=1)
    assert 0 < study.table[1]["difference"] == pytest.approx(study.table[1]["mean"] + 200)
    assert gain(np.ones(3), np.ones(9), True, False) == -6  # where steps pay, an early end costs by itself


class Scripted(Counter):
    """One step, whose cost is what the test last set. `evaluation` takes its place in the environments of that."""

    cost = 0.0

    def __init__(self, evaluation=None, discrete=False):
        super().__init__(1, action_space=None if discrete else box(-1, 1))
        self.evaluation = evaluation

    def step(self, action):
        return *super().step(action)[:4], {"cost": Scripted.cost if self.evaluation is None else self.evaluation}


def trained(costs, **settings):
    """With each of `costs` for one update."""
    left = iter(costs)
    own = settings.pop("callback", lambda report: False)

    def go_on(report=None):
        stops = report is not None and own(report)
        Scripted.cost = Scripted.cost if stops else next(left, Scripted.cost)
        return stops

    go_on()
    return quick_train("trpo-lagrangian", Scripted, len(costs), cost_limits={"cost": 1}, callback=go_on, **settings)


def test_the_best_policy_within_the_limits_takes_the_place_of_a_last_one_that_is_over(tmp_path):
    run = trained([0, 2], eval_every=1, out=tmp_path)
    assert not same_bits(run.best_policy._model, run.last_policy._model)
    assert same_bits(run.policy._model, run.best_policy._model)
    assert same_bits(surefoot.load(tmp_path)._model, run.best_policy._model)
    assert same_bits(surefoot.load(tmp_path, last=True)._model, run.last_policy._model)


@pytest.mark.parametrize(
    ("costs", "settings"),
    [
        ([2, 2], {}),
        ([0, 0], {"eval_env_kwargs": {"evaluation": 2}}),
        ([0, 0], {"eval_env_kwargs": {"evaluation": 2}, "callback": lambda report: True}),
        ([0, 0], {"eval_env": partial(Counter, action_space=box(-1, 1))}),
    ],
    ids=["in training", "in evaluation", "stopped early", "not measured"],
)
def test_a_policy_that_is_not_shown_to_keep_its_limit_is_not_handed_over(costs, settings, tmp_path, capsys):
    run = trained(costs, out=tmp_path, **settings)
    for get in (
        lambda: run.policy,
        partial(surefoot.load, tmp_path),
        partial(surefoot.load, tmp_path / "policy.safetensors"),
    ):
        with pytest.raises(LimitError, match=r"limit of 1.*last_policy"):
            get()
    assert main(["export", str(tmp_path), "--out", str(tmp_path / "a.c")]) == 1 and not (tmp_path / "a.c").exists()
    assert "--last" in capsys.readouterr().err and run.last_policy.act([0])[0].shape == (1,)


def test_a_folder_with_no_verdict_in_its_policy_is_judged_by_its_log(tmp_path):
    trained([2, 2], out=tmp_path)
    arrays, record = read_arrays(tmp_path / "policy.safetensors", "policy")
    del record["breach"]
    write_arrays(tmp_path / "policy.safetensors", arrays, record)
    with pytest.raises(LimitError):
        surefoot.load(tmp_path)


@pytest.mark.parametrize("settings", [{"num_envs": 1}, {"eval_env_kwargs": {"evaluation": 2, "discrete": True}}])
def test_a_policy_that_keeps_its_limit_by_mixing_plays_only_by_sampling(settings, tmp_path):
    run = trained([0, 0], env_kwargs={"discrete": True}, out=tmp_path, **settings)
    env = partial(Scripted, discrete=True)
    for policy in (run.policy, surefoot.load(tmp_path)):
        assert surefoot.evaluate(policy, env, deterministic=False).within_limits
        plays = [partial(policy.act, [0]), partial(policy.act_batch, [[0]]), partial(surefoot.evaluate, policy, env)]
        for play in [*plays, partial(surefoot.export, policy, tmp_path / "a.onnx")]:
            with pytest.raises(LimitError, match="deterministic=False"):
                play()


def test_one_environment_is_not_run_on_without_its_limit():
    env = Counter()
    with pytest.raises(EnvError, match="no 'heat'"):
        quick_train("trpo-lagrangian", env, 9, num_envs=1, cost_limits={"heat": 1})
    assert env.total_steps == 8


@pytest.mark.parametrize("command", [["eval"], ["assess", "--workers", "1"]])
def test_a_script_can_gate_on_the_status(command, monkeypatch):
    monkeypatch.setattr("support.envs.idle", first, raising=False)
    words = [*command, "support.envs:idle", "--env", "support.envs:Costly", "--cost-limits"]
    assert [main([*words, limit]) for limit in ("cost=5", "cost=4.99", "cots=5")] == [0, 1, 2]


def test_a_longer_time_limit_holds_or_is_refused():
    own, still = gym.make("Pendulum-v1", max_episode_steps=5), lambda obs: [0]
    for options in ({"wrappers": [partial(gym.wrappers.TimeLimit, max_episode_steps=9)]}, {"max_episode_steps": 9}):
        assert surefoot.evaluate(still, own, episodes=1, **options).lengths == [9]
    assert surefoot.evaluate(still, own, episodes=1).lengths == [5]
    with pytest.raises(SettingError, match="time limit of 5"):
        surefoot.evaluate(still, SyncVectorEnv([lambda: own]), max_episode_steps=9)
    with pytest.raises(SettingError, match="time limit of 5"):
        surefoot.evaluate(still, SyncVectorEnv([lambda: gym.wrappers.TimeLimit(own, 9)]))
