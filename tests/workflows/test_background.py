"""Updates beside the caller. A callback that waits stands in for a slow update."""

import threading

import numpy as np
import pytest

import surefoot
from surefoot import Algorithm, Phase, estimators, optim, recipes, schedules, terms
from surefoot._learning.driving.background import for_stale_steps

from support.build import same_bits
from support.driving import drive, small_learner
from support.envs import Bandit, Counter, box


class Gate:
    def __init__(self):
        self.reached = threading.Semaphore(0)
        self.open = threading.Event()

    def __call__(self, report):
        self.reached.release()
        assert self.open.wait(60)


def test_the_caller_goes_on_during_an_update_and_only_the_newest_rollout_waits(tmp_path):
    env = Counter()
    gate = Gate()
    with small_learner("trpo", env, updates=3, background=True, callback=gate, out=tmp_path / "run") as learner:
        stood = drive(learner, env, steps=8)
        assert gate.reached.acquire(timeout=60)
        stood = drive(learner, env, steps=8, start=stood)
        with pytest.warns(UserWarning, match="dropped"):
            stood = drive(learner, env, steps=8, start=stood)
            assert len(learner.metrics) == 1 and not learner.finished
            gate.open.set()
            assert gate.reached.acquire(timeout=60)
        drive(learner, env, start=stood)
    assert [line["background/dropped_steps"] for line in learner.metrics] == [0, 8, 0]
    assert learner.metrics[-1]["step"] == 24 and env.total_steps == 32
    assert sum(line["episode/count"] for line in learner.metrics) == 32 // 3
    assert same_bits(surefoot.load(tmp_path / "run")._model, learner.policy._model)


def test_steps_of_an_older_policy_are_weighted_by_their_importance():
    def measure(s):
        return 0.0 * s.mean(s.ratio), {"off": s.mean(abs(s.importance() - 1))}

    entered = threading.Event()
    go = threading.Event()

    class Slow(schedules.Schedule):  # it is read within the update
        def at(self, progress):
            if armed:
                entered.set()
                assert go.wait(60)
            return 0.05

    armed = False
    env = Bandit(lambda a: a[0], box(-1, 1))
    with small_learner("trpo", env, background=True, max_kl=Slow(), extra_terms=[measure]) as learner:
        armed = True
        stood = drive(learner, env, steps=8)
        assert entered.wait(60)
        drive(learner, env, start=stood)
        go.set()
    first, second = learner.metrics
    assert (first["background/stale_steps"], second["background/stale_steps"]) == (0, 8)
    assert first["policy/off"] < 1e-5 and second["policy/off"] > 0.02


def test_on_steps_of_the_current_policy_the_background_learns_what_the_foreground_does():
    found = []
    for background in (False, True):
        with small_learner("trpo", Counter(), updates=1, background=background) as learner:
            drive(learner, Counter())
        found.append([learner.policy.value([1.0]), learner.policy.distribution([1.0]).log_prob(0)])
    np.testing.assert_allclose(*found, rtol=1e-4)


def test_gae_gives_way_to_v_trace():
    policy = Phase("policy", [terms.Surrogate()], optim.NaturalStep())
    algorithm = Algorithm([policy, recipes.critic_phase()], estimator=estimators.GAE(0.7))
    assert for_stale_steps(algorithm).estimator == estimators.VTrace(0.7)


def test_an_error_in_the_background_reaches_the_caller_and_the_run_is_saved(tmp_path):
    def fail(report):
        raise ZeroDivisionError

    env = Counter()
    learner = small_learner("trpo", env, updates=10**6, background=True, callback=fail, out=tmp_path / "run")
    with pytest.raises(ZeroDivisionError), learner:
        drive(learner, env)
    with surefoot.Learner.resume(tmp_path / "run") as resumed:
        assert resumed.metrics and same_bits(resumed.policy._model, learner.policy._model)
