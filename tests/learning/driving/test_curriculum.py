"""A curriculum, seen in the rewards of environments that pay their own field."""

import collections
import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot
from surefoot._cli.main import main
from surefoot._learning.envs.env_request import EnvRequest
from surefoot._learning.envs.env_source import EnvSource
from surefoot._learning.envs.host.host_envs import Reach
from surefoot._learning.rollout.opening import open_collector
from surefoot.errors import EnvError, IncompatibleError, SettingError

from support.build import SMALL, quick_train, without_timings
from support.envs import Counter, box
from support.grids import further
from support.plants import lag_task

UPDATES = 40  # enough for updates to be made ahead
SIZES = {"num_envs": 2, "rollout_steps": 8, **SMALL}


class Paying:
    observation_space = box()
    action_space = box(-1, 1)
    max_episode_steps = 8
    pay = 1
    tip = 0.0
    unread = 1.0
    size = 1
    label = "text"

    def reset(self, key):
        return jnp.zeros(self.size), 0.0

    def step(self, key, state, action):
        return jnp.zeros(1), state, self.paid() + 1e-6 * action[0], False, False, {}

    def paid(self):
        return self.pay + self.tip


def rewards(run):
    return [line["reward/mean"] for line in run.metrics]


def test_a_schedule_and_a_callback_hold_from_the_next_update_and_compile_nothing(caplog, tmp_path):
    rng = np.random.default_rng(0)
    tips = np.cumsum(rng.integers(1, 5, UPDATES + 1) * (rng.random(UPDATES + 1) < 0.3)) * 10
    tips[0] = 0

    def tip(report):
        update = report["step"] // 16
        if update == 1:
            caplog.clear()
        report.envs.set("tip", tips[update])

    env = Paying()
    settings = {"curriculum": {"pay": "linear:1,3", "tip": 0}, "updates": UPDATES}
    with jax.log_compiles():
        run = quick_train("a2c", env, callback=tip, **settings)
    assert "Compiling" not in caplog.text
    pays = 1 + 2 * np.arange(UPDATES) / UPDATES
    assert rewards(run) == pytest.approx(pays + tips[:-1], abs=1e-4) and not vars(env)
    assert [line["curriculum/pay"] for line in run.metrics] == pytest.approx(pays)

    quick_train("a2c", env, callback=[tip, lambda report: report["step"] == 16 * 21], out=tmp_path, **settings)
    assert without_timings(surefoot.resume(tmp_path, env=env, callback=tip).metrics) == without_timings(run.metrics)


@pytest.mark.long
def test_vectorised_seeds_each_follow_their_own_callback():
    calls = []

    def every_other_seed(report):
        calls.append(None)
        if len(calls) in (6, 20):
            report.envs.set("pay", len(calls))

    first, second = surefoot.train_seeds(
        "a2c", Paying(), seeds=[0, 1], steps=16 * 14, callback=every_other_seed, **SIZES
    )
    assert rewards(first) == pytest.approx([1] * 14, abs=1e-4)
    assert rewards(second) == pytest.approx([1] * 3 + [6] * 7 + [20] * 4, abs=1e-4)


@pytest.mark.filterwarnings("ignore:critic_hidden", "ignore:rollout_steps")
@pytest.mark.parametrize("recipe", [further("trpo-diff"), further("trpo-q"), further("cem")])
def test_other_learners_follow_it_and_resume(recipe, caplog, tmp_path):
    def steer(report):
        report.envs.set("tip", 10)
        return report["step"] == 32

    env = Paying()
    curriculum = {"pay": lambda progress: 4 * progress, "tip": 0}
    own = {"population": 2} if recipe == "cem" else {}
    quick_train(recipe, env, 4, curriculum=curriculum, callback=steer, out=tmp_path, **own)

    def forget_compilations(report):
        if report["step"] == 48:
            caplog.clear()

    with jax.log_compiles():
        resumed = surefoot.resume(tmp_path, env=env, curriculum=curriculum, callback=forget_compilations)
    assert rewards(resumed) == pytest.approx([0, 11, 12, 13], abs=1e-4) and "Compiling" not in caplog.text


class Module(Paying, eqx.Module):
    pay: jax.Array


@dataclasses.dataclass(frozen=True, slots=True)
class Arm:
    pay: float = 1.0


class Holding(Paying):
    def __init__(self, arm):
        self.arm = arm

    def paid(self):
        return self.arm["pay"] if isinstance(self.arm, dict) else self.arm.pay


class Wrapper:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


@pytest.mark.parametrize(
    ("make", "name", "paid"),
    [
        (lambda: Wrapper(Wrapper(Paying())), "pay", 2.75),
        (lambda: Module(jnp.array(1)), "pay", 3),
        further(lambda: Holding(Arm()), "arm.pay", 2.75),
        further(lambda: Holding({"pay": np.float64(1)}), "arm.pay", 2.75),
        further(lambda: Wrapper(Holding(collections.namedtuple("Arm", "pay")(1.0))), "arm.pay", 2.75),
    ],
)
def test_a_field_is_found_wherever_it_is_kept(make, name, paid):
    with open_collector(EnvRequest(EnvSource.of(make()), 1, 0)) as collector:
        collector.reach(Reach("set", name, (2.75,)))
        collector.reset(None)
        assert collector.apply(np.zeros((1, 1), np.float32), np.ones(1, bool)).reward == paid
        assert collector.reach(Reach("get", name)) == [paid]


def test_an_array_in_a_pytree_needs_no_declaration(caplog):
    with open_collector(EnvRequest(EnvSource.of(Module(jnp.array(1.0))), 1, 0)) as collector:
        collector.reset(None)
        step = np.zeros((1, 1), np.float32), np.ones(1, bool)
        assert [collector.apply(*step).reward for _ in range(2)] == [1, 1]
        with jax.log_compiles():
            collector.reach(Reach("set", "pay", (4,)))
            assert collector.apply(*step).reward == 4 and "Compiling" not in caplog.text


@pytest.mark.long
def test_the_flag_reaches_gymnax_s_parameters_and_evaluation_keeps_its_own(tmp_path):
    flags = "--steps 32 --num-envs 2 --rollout-steps 8 --hidden 4 --critic-hidden 4 --quiet"
    command = ["train", "a2c", "gymnax/Pendulum-v1", *flags.split(), "--out", str(tmp_path)]
    assert main([*command, "--curriculum", "g=linear:0,4 m=2"]) == 0
    lines = surefoot.resume(tmp_path, steps=64).metrics
    assert [(line["curriculum/g"], line["curriculum/m"]) for line in lines] == [(0, 2), (2, 2), (4, 2), (4, 2)]
    run = quick_train("a2c", Paying(), curriculum={"pay": 5}, eval_every=16)
    assert run.metrics[-1]["eval/return"] == pytest.approx(8, abs=1e-3)


@pytest.mark.parametrize(
    ("env", "curriculum", "error", "message"),
    [
        (Paying, {"pey": 1}, EnvError, "Did you mean 'pay'"),
        (Paying, {"unread": 1}, EnvError, "Neither reset nor step reads unread"),
        (Paying, {"size": 1}, EnvError, "cannot decide a shape"),
        (Paying, {"label": 1}, EnvError, "only a number or an array"),
        (Paying, {"max_episode_steps": 4}, EnvError, "cannot change during a run"),
        (Paying, {"pay": lambda progress: np.nan}, EnvError, "pay must be finite"),
        (Paying, {"pay": "lots"}, SettingError, "curriculum must be a schedule"),
        (lambda: Counter, {"length": 1}, IncompatibleError, "for a JAX environment"),
        further(lag_task, {"dt": 1}, IncompatibleError, "Task has no curriculum"),
    ],
)
def test_what_cannot_change_is_named(env, curriculum, error, message):
    with pytest.raises(error, match=message):
        quick_train("a2c", env(), curriculum=curriculum)


def test_a_callback_cannot_fight_a_schedule():
    with open_collector(EnvRequest(EnvSource.of(Paying()), 1, 0)) as collector:
        collector.envs = collector.curriculum.begin(collector.envs, {"pay": surefoot.schedules.Linear(1, 2)})
        with pytest.raises(IncompatibleError, match="follows a schedule"):
            collector.reach(Reach("set", "pay", (4,)))
