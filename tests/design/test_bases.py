"""A correction on top of a controller, under the recipes that need no gradient."""

import jax.numpy as jnp
import numpy as np
import pytest

import surefoot
from surefoot import PID
from surefoot.errors import IncompatibleError, SettingError

from support.build import SMALL, quick_train, without_timings
from support.driving import drive, small_learner
from support.envs import Counter, box
from support.grids import further
from support.plants import LAG_PID, lag_task

pytestmark = pytest.mark.filterwarnings("ignore:.*The run's policy is the base alone")


def rig():
    return Counter(5, action_space=box(0, 100))


class Integrator:
    def reset(self):
        self.total = 20.0

    def __call__(self, obs):
        self.total += 5 * float(obs[0])
        return [self.total]


BASES = {
    "traced": (lambda obs: 20 + 10 * jnp.asarray(obs), [20, 30, 40, 50, 60]),
    "python": (lambda obs: [20 if obs[0] < 2 else 500], [20, 20, 100, 100, 100]),
    "keeps a log": (lambda obs, log=[]: log.append(0) or [20 + float(obs[0])], [20, 21, 22, 23, 24]),
    "with a state": (Integrator(), [20, 25, 35, 50, 70]),
    "pid": (PID(0, 0, kp=-5, ki=-1, bias=20, setpoint=0, dt=1), [20, 26, 33, 41, 50]),
}


@pytest.mark.parametrize("name", BASES)
def test_a_correction_starts_at_its_base_and_stays_within_its_authority(name):
    (base, wanted) = BASES[name]
    envs = []
    settings = {"base": base, "authority": 0.03, "initial_std": 5, "learning_rate": 0, "rollout_steps": 10}
    run = quick_train("a2c", lambda: envs.append(rig()) or envs[-1], 1, **settings)
    for env in envs[:2]:
        assert abs(np.ravel(env.actions) - 2 * wanted).max() == pytest.approx(3, abs=1e-4)
    [episode] = surefoot.evaluate(run.last_policy, rig, episodes=1, record=True).episodes
    assert episode.action[:, 0] == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("recipe", ["trpo", "trpo-q", "cem", further("ppo-replay"), further("cpo")])
def test_a_task_trains_under_other_recipes_and_resumes_exactly(recipe, tmp_path):
    own = {"cem": {"population": 4}, "cpo": {"cost_limits": {"broken": 99}}}.get(recipe, {"rollout_steps": 16})
    settings = {"base": LAG_PID, "steps": 192, "num_envs": 4, **SMALL, **own}
    whole = surefoot.train(recipe, lag_task(), out=tmp_path, **settings)
    assert whole.metrics[-1]["base/return"] == pytest.approx(-5, abs=2)
    if recipe == "trpo":
        surefoot.train(recipe, lag_task(), out=tmp_path / "cut", callback=lambda report: True, **settings)
        resumed = surefoot.resume(tmp_path / "cut", env=lag_task())
        assert without_timings(resumed.metrics[1:]) == without_timings(whole.metrics[1:])


def test_what_is_worse_than_its_base_is_not_handed_over(tmp_path):
    wild = {"learning_rate": 3, "epochs": 2, "rollout_steps": 24, "max_grad_norm": None}
    with pytest.warns(UserWarning, match="The run's policy is the base alone"):
        run = quick_train("ppo", lag_task(), 2, base=LAG_PID, out=tmp_path, **wild)
    base, last, *handed = (
        surefoot.evaluate(each, lag_task()).mean for each in (LAG_PID, run.last_policy, run.policy, tmp_path)
    )
    assert last < 1.2 * base and handed == pytest.approx([base, base], rel=1e-5)


def test_the_base_s_integrator_sees_the_command_that_was_applied():
    wrapper = surefoot.train("cem", lag_task(), base=LAG_PID, steps=1, population=2).last_policy._model.wrapper
    memory = wrapper.initial_memory()
    reading = {"y": jnp.zeros(()), "y_setpoint": jnp.ones(())}
    for _ in range(20):
        command, memory = wrapper.command(memory, reading, jnp.array([0.5]))
    assert command == 1 and memory["base"]["integral"] == pytest.approx(2 - 0.5 - 1)


def test_a_learner_keeps_its_base_and_a_saved_one_asks_for_code(tmp_path):
    env = rig()
    (base, wanted) = BASES["traced"]
    with small_learner("a2c", env, base=base, authority=0.01, out=tmp_path) as learner:
        drive(learner, env)
    assert np.ravel(env.actions[:5]) == pytest.approx(wanted, abs=1)
    with pytest.raises(SettingError, match="pass base= again"):
        surefoot.load(tmp_path)
    assert surefoot.load(tmp_path, base=base).act([2])[0] == learner.policy.act([2])[0] == pytest.approx(40)


def test_a_policy_may_be_a_base_and_a_start(tmp_path):
    first = quick_train("a2c", lag_task(), base=LAG_PID, learning_rate=0.1).last_policy
    reading = {"y": 0.1, "y_setpoint": 0.4}
    for settings in ({"base": first}, {"init": first}):
        second = quick_train("a2c", lag_task(), learning_rate=0, **settings).last_policy
        assert second.act(reading)[0] == pytest.approx(first.act(reading)[0], abs=1e-3)


@pytest.mark.parametrize(
    ("env", "settings", "error", "message"),
    [
        (Counter, {"base": lambda obs: 0}, IncompatibleError, "one Box"),
        (rig, {"authority": 0.1}, SettingError, "needs a base"),
        (rig, {"base": "pid"}, SettingError, "tunes a PID for a task"),
        (rig, {"base": PID("y", 0, dt=1)}, SettingError, "reads 'y'"),
    ],
)
def test_a_base_that_does_not_fit_is_refused(env, settings, error, message):
    with pytest.raises(error, match=message):
        quick_train("a2c", env, **settings)
