"""Many updates in one dispatch, against the same updates made one at a time."""

import numpy as np
import pytest

import surefoot
from surefoot._learning.driving import lookahead
from surefoot._learning.runs import read_checkpoint
from surefoot.errors import NonFiniteError

from support.build import SMALL, same_bits, without_timings
from support.envs import JaxTarget

SETTINGS = {"steps": 40 * 16, "num_envs": 2, "rollout_steps": 8, **SMALL}


@pytest.fixture(scope="module")
def env():
    return JaxTarget()


@pytest.fixture(scope="module")
def whole(env):
    reports = []
    counts = []
    dispatch = lookahead._dispatch
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lookahead, "_dispatch", lambda *x, learns: counts.append(x[2] * learns) or dispatch(*x, learns))
        run = surefoot.train("a2c", env, callback=reports.append, **SETTINGS)
    assert sum(counts) == 40 and max(counts) > 8
    return run, reports


def test_it_learns_what_single_updates_learn(env, whole, monkeypatch):
    monkeypatch.setattr(lookahead, "_LEAST_UPDATES", 10**6)
    single = surefoot.train("a2c", env, **SETTINGS)
    for found, wanted in zip(without_timings(whole[0].metrics), without_timings(single.metrics), strict=True):
        assert found.keys() == wanted.keys()
        np.testing.assert_allclose(*(np.array([x[k] for k in wanted], float) for x in (found, wanted)), 1e-3, 1e-4)
    assert (np.diff([line["seconds"] for line in whole[0].metrics]) > 0).all()
    assert all(line["time/collect"] > 0 <= line["time/update"] for line in whole[0].metrics)


def test_a_stop_within_a_dispatch_keeps_that_very_update_and_resumes_exactly(env, whole, tmp_path):
    run = surefoot.train("a2c", env, out=tmp_path, callback=lambda report: report["step"] == 7 * 16, **SETTINGS)
    assert read_checkpoint(tmp_path)["updates"] == len(run.metrics) == 7
    assert same_bits(surefoot.load(tmp_path)._model, whole[1][6].policy._model)
    assert not same_bits(whole[1][6].policy._model, whole[1][7].policy._model)
    assert without_timings(surefoot.resume(tmp_path, env=env).metrics) == without_timings(whole[0].metrics)


@pytest.mark.long
def test_vectorised_seeds_look_ahead_too_and_one_may_stop_alone(env, whole):
    stops = iter([False] * 5 + [True])
    runs = surefoot.train_seeds("a2c", env, seeds=[0, 1], callback=lambda _: next(stops, False), **SETTINGS)
    assert [len(run.metrics) for run in runs] == [40, 3]
    assert runs[0].metrics[-1]["value/loss"] == pytest.approx(whole[0].metrics[-1]["value/loss"], rel=1e-2)


def test_a_fault_within_a_dispatch_stops_the_run_before_its_update(tmp_path):
    class Fuse(JaxTarget):
        def reset(self, key):
            return np.zeros(1), 0

        def step(self, key, count, action):
            return np.zeros(1), count + 1, 1 / (44.0 - count), False, False, {}

    with pytest.raises(NonFiniteError, match="step 45"):
        surefoot.train("a2c", Fuse(), out=tmp_path, **SETTINGS)
    assert read_checkpoint(tmp_path)["updates"] == 5
