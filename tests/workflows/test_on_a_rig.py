"""A rig is never driven without its limits or its masks, is not shaken, and loses no step to a signal."""

import os
import signal
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import surefoot
from surefoot.errors import EnvError, LimitError, SettingError, SpaceError

from support.build import quick_train
from support.driving import drive, small_learner
from support.envs import Bandit, Costly, Counter, Cue, box
from support.grids import further
from support.processes import run, start

LIMITED = partial(small_learner, "trpo-lagrangian", Costly(), updates=4, cost_limits={"cost": 9})


@pytest.mark.parametrize(
    ("info", "steps"),
    [(lambda step: None, 1), (lambda step: {"cots": 1}, 8), (lambda step: {"cost": 1} if step < 10 else {}, 18)],
    ids=["no info", "misspelt", "no longer given"],
)
def test_a_cost_that_is_not_reported_stops_the_loop(info, steps):
    with pytest.raises(EnvError, match="nothing limits"), LIMITED() as learner:
        for step in range(32):
            learner.act([0])
            learner.observe([0], 0, True, False, info(step))
    assert step + 1 == steps


@pytest.mark.filterwarnings("ignore:.*(not evaluated|OVER its limit)")
def test_a_cost_may_be_left_out_where_it_is_0_and_a_policy_over_its_limit_is_not_handed_over():
    with LIMITED() as learner:
        drive(learner, Costly(lambda t: {"cost": 5} if t == 2 else {}))
    assert learner.policy.act([0], deterministic=False)[0] in (0, 1)
    with LIMITED() as learner:
        drive(learner, Costly(lambda t: {"cost": 1}))
    with pytest.raises(LimitError, match="OVER"):
        learner.policy.act([0], deterministic=False)
    assert learner.last_policy.act([0])[0] in (0, 1)


def test_once_there_have_been_masks_every_action_needs_one(tmp_path):
    env = Cue(masked=True)
    with small_learner("a2c", env, out=tmp_path) as learner:
        obs, _ = drive(learner, env, steps=2)
        with pytest.raises(SpaceError, match="no action mask"):
            learner.act(obs)
    with surefoot.Learner.resume(tmp_path) as learner:
        with pytest.raises(SpaceError, match="no action mask"):
            learner.act(obs)
        drive(learner, env)
    with small_learner("a2c", env, init=learner.policy) as learner, pytest.raises(SpaceError, match="no action mask"):
        learner.act(obs)
    with pytest.raises(SpaceError, match="trained under action masks"):
        surefoot.load(tmp_path).act(obs)
    with small_learner("a2c", env, masks=False) as learner:
        learner.act(obs, [1, 1, 0])
        learner.observe(obs, 0, True, False)
        assert learner.act(obs) in (0, 1, 2)


@pytest.mark.parametrize("make", [Counter, partial(Bandit, lambda action: 1.0, spaces.Discrete(2))])
def test_a_step_that_only_resets_is_never_learnt_from(make):
    envs = SyncVectorEnv([make, make])
    with small_learner("a2c", envs, num_envs=2) as learner, pytest.raises(SettingError, match="autoreset_mode"):
        obs, _ = envs.reset()
        for _ in range(4):
            obs, *others = envs.step(learner.act(obs))
            learner.observe(obs, *others)


def applied(**settings):
    env = Counter(10**6, action_space=box(shape=(8,)))
    with small_learner("a2c", env, rollout_steps=2000, initial_std=1, **settings) as learner:
        drive(learner, env, steps=1999)
        recorded = learner._caller.recorder.take().rollout.action[:1999, 0]
    return np.array(env.actions), recorded


def test_one_actuator_gets_the_noise_through_a_filter():
    (smooth, drawn) = applied()
    (white, _) = applied(noise_smoothing=1)
    np.testing.assert_allclose(drawn, white, atol=1e-6)
    wanted = np.column_stack([np.convolve(column, np.arange(8, 0, -1) / 36, "valid") for column in white.T])
    np.testing.assert_allclose(smooth[7:], wanted, atol=1e-5)
    assert np.abs(np.diff(smooth, axis=0)).mean() < np.abs(np.diff(white, axis=0)).mean() / 5


def test_a_q_critic_learns_the_action_that_was_applied():
    env = Counter(100, action_space=box())
    with small_learner("trpo-q", env) as learner:
        drive(learner, env, steps=7)
        np.testing.assert_allclose(learner._caller.recorder.take().rollout.action[:7, 0], env.actions, atol=1e-6)
    assert quick_train("a2c", partial(Counter, action_space=box())).settings["noise_smoothing"] == 1


@pytest.mark.parametrize(
    ("name", "number"), [("a2c", signal.SIGINT), ("trpo-replay", signal.SIGTERM), further("trpo-q", signal.SIGTERM)]
)
def test_a_signal_within_an_update_waits_for_it(name, number, tmp_path):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with it ignored
    env = Counter()
    before = signal.getsignal(number)
    with pytest.raises((KeyboardInterrupt, SystemExit)), small_learner(name, env, updates=9, out=tmp_path) as learner:
        stood = drive(learner, env, steps=12)
        learn = learner._caller._learner.learn
        learner._caller._learner.learn = lambda rollout: signal.raise_signal(number) or learn(rollout)
        drive(learner, env, start=stood)
    assert env.total_steps == 16 and signal.getsignal(number) == before
    with surefoot.Learner.resume(tmp_path) as learner:
        assert [line["step"] for line in learner.metrics] == [8, 16]


RIG = """
import gymnasium, os, signal, threading, surefoot
space = gymnasium.spaces.Box(-1, 1, (1,))
learner = surefoot.Learner("a2c", space, space, steps=10**9, rollout_steps=10**4, hidden=[], out="run")
def loop():
    for tick in range(10**9):
        learner.observe(learner.act([0]), 0, False, False)
        print(tick + 1, flush=True)
        if tick == 20:
            os.kill(os.getpid(), signal.SIGTERM)
thread = threading.Thread(target=loop)
thread.start()
thread.join()
"""


def test_sigterm_loses_no_step_of_a_loop_in_a_thread_with_no_with_block(tmp_path):
    process = start("-c", RIG, cwd=tmp_path)
    printed = process.communicate(timeout=120)[0].split()
    assert process.returncode == 128 + signal.SIGTERM
    with surefoot.Learner.resume(tmp_path / "run") as learner:
        assert learner._caller.recorder.take().rollout.valid.sum() >= int(printed[-1]) > 20


BUSY = """
import os
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
import threading, gymnasium, jax, numpy as np, surefoot
space = gymnasium.spaces.Box(-1, 1, (1,))
learner = surefoot.Learner("a2c", space, space, rollout_steps=1000, background=True)
long = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda _, y: jax.numpy.tanh(y @ x), x))
matrix = np.full((512, 512), 1e-3, np.float32)
long(matrix, 1).block_until_ready()
busy = long(matrix, 10**5)
for _ in range(20):
    learner.observe(learner.act([0]), 0, False, False)
print(busy.is_ready(), flush=True)
os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="There is no way to keep to one core")
def test_on_one_core_acting_does_not_wait_for_other_compiled_work():
    assert run("-c", BUSY).strip() == "False"
