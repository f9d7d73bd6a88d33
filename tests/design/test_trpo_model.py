"""`trpo-model` on environments whose equations are known, and that count their steps."""

import gymnasium
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import surefoot
from surefoot import PID, Plant, Task
from surefoot._core.spaces import ActionLayout, ObservationLayout
from surefoot._learning.envs.env_request import EnvSpec
from surefoot._learning.envs.jax import learnt_networks
from surefoot._learning.envs.jax.learnt_env import LearntEnv, Transitions
from surefoot.errors import IncompatibleError, SettingError

from support.build import SMALL, without_timings
from support.plants import LAG_PID, lag_fmu, lag_task

QUICK = {"rollout_steps": 100, **SMALL}


class Slider(gymnasium.Env):
    """It is to be brought to 0, and falls off beyond 2."""

    observation_space = gymnasium.spaces.Box(-9, 9, (1,))
    action_space = gymnasium.spaces.Box(-5, 5, (1,))
    taken = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1.9, 1.9, 1)
        self.time = 0
        return np.float32(self.place), {}

    def step(self, action):
        Slider.taken += 1
        self.place = self.place + 0.1 * action
        self.time = self.time + 1
        return np.float32(self.place), 2 - abs(self.place[0]), abs(self.place[0]) > 2, self.time == 20, {}


@pytest.fixture
def short_fits(monkeypatch):
    monkeypatch.setattr(learnt_networks, "_GRADIENT_STEPS", 400)
    monkeypatch.setattr(learnt_networks, "_MOVE_WIDTHS", (32, 32))


def test_the_model_learns_the_move_the_reward_and_the_end_and_knows_where_it_has_not_been():
    rng = np.random.default_rng(0)
    spec = EnvSpec(ObservationLayout(Slider.observation_space), ActionLayout(Slider.action_space), None)
    places = rng.uniform(-2, 2, (1000, 1))
    actions = rng.uniform(-1, 1, (1000, 1))
    after = places + 0.5 * actions
    steps = Transitions(places, actions, after, 2 - abs(after[:, 0]), abs(after[:, 0]) > 2, np.zeros(1000))
    env = LearntEnv.blank(spec, rng).fitted(jax.tree.map(np.float32, steps), 1024, rng)
    key = jax.random.key(0)
    obs, _, reward, terminated, truncated, _ = env.step(key, np.float32([1]), np.float32([-3]))
    assert_allclose([obs[0], reward], [0.7, 1.3], atol=0.05)
    assert not terminated and not truncated and env.step(key, np.float32([1.95]), np.float32([5]))[3]
    assert env.step(key, np.float32([40]), np.float32([0]))[4] and env.reset(key)[0] in np.float32(places)


def test_a_few_real_steps_give_the_best_policy_within_the_kl_limit_and_a_resume_is_exact(tmp_path, short_fits):
    Slider.taken = 0
    given = {"steps": 300, "model_updates": 45, "max_kl": 0.03, **QUICK}
    run = surefoot.train("trpo-model", Slider, **given)
    assert Slider.taken == 300 and [line["step"] for line in run.metrics] == [100, 200, 300]
    assert all(0 < line["policy/kl"] <= 0.03 for line in run.metrics) and run.metrics[-1]["model/error"] < 0.3
    # At full speed, the mean start loses 0.6 of the 40.
    assert surefoot.evaluate(run.policy, Slider, episodes=40).mean > 37.5
    surefoot.train("trpo-model", Slider, out=tmp_path, callback=lambda report: report["step"] == 200, **given)
    assert without_timings(surefoot.resume(tmp_path, env=Slider, restore_episodes=True).metrics) == without_timings(
        run.metrics
    )


def test_a_learner_starts_from_recorded_steps(short_fits):
    rng = np.random.default_rng(0)
    rig = Slider()
    data = surefoot.evaluate(lambda obs: rng.uniform(-5, 5, 1), Slider, episodes=30, record=True)
    given = {"steps": 1, "model_updates": 30, "max_kl": 0.03, "replay_data": data, **QUICK, "rollout_steps": 1}
    with surefoot.Learner("trpo-model", rig.observation_space, rig.action_space, simulator=True, **given) as learner:
        learner.observe(*rig.step(learner.act(rig.reset(seed=0)[0])))
    assert learner.finished and surefoot.evaluate(learner.policy, Slider, episodes=40).mean > 37


@pytest.mark.parametrize(
    ("env", "given", "error", "message"),
    [
        ("CartPole-v1", {}, IncompatibleError, "one Box.*trpo-q"),
        (Slider, {"memory": "gru"}, IncompatibleError, "cannot train a memory"),
        (lag_task, {"base": LAG_PID}, IncompatibleError, "the Task itself"),
        (None, {}, SettingError, "needs a base"),
        (None, {"base": LAG_PID, "num_envs": 2}, SettingError, "one plant"),
    ],
)
def test_what_no_model_can_serve_is_refused(env, given, error, message):
    with pytest.raises(error, match=message):
        surefoot.train("trpo-model", env or lag_task(), **given)


def test_a_limit_or_a_cost_on_what_is_not_measured_is_refused():
    def lags(x, u, p):
        return {"inner": u["u"] - x["inner"], "y": x["inner"] - x["y"]}

    plant = Plant(lags, dt=0.25, states={"inner": 0, "y": 0}, inputs={"u": (-2, 2)}, outputs=["y"])
    for own in {"limits": {"inner": (-2, 2)}}, {"cost": lambda x, u, p: x["inner"] ** 2}:
        with pytest.raises(SettingError, match="inner"):
            surefoot.Learner("trpo-model", Task(plant, setpoints={"y": (0, 1)}, duration=6, **own), base=LAG_PID)


@pytest.mark.long
def test_an_fmu_is_improved_over_its_pid(tmp_path):
    plant = Plant.from_fmu(lag_fmu(tmp_path), dt=0.25, inputs={"u": (-2, 2)}, noise={"y": 0.002})
    task = Task(plant, setpoints={"y": (0.2, 1)}, duration=15)
    pid = PID("y", "u", kp=0.5, ki=0.5)
    run = surefoot.train("trpo-model", task, base=pid, model_updates=200)
    old, new = (surefoot.evaluate(each, task, episodes=20).mean for each in (pid, run.policy))
    assert run.metrics[-1]["step"] == 600 and new / old < 0.6
