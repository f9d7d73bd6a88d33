import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest

import surefoot
from surefoot._learning.runs import read_checkpoint
from surefoot.errors import EnvError, RunFolderError, SettingError, SimulatorError

from support import processes
from support.build import SMALL, without_timings
from support.envs import Counter, JaxTarget

TINY = {"num_envs": 2, "rollout_steps": 8, **SMALL}


def test_seeds_in_processes_are_the_runs_of_each_seed_alone(tmp_path):
    runs = surefoot.train_seeds("trpo", "CartPole-v1", seeds=range(1, 4), steps=32, out=tmp_path, **TINY)
    assert [run.folder for run in runs] == [tmp_path / f"seed-{seed}" for seed in (1, 2, 3)]
    alone = surefoot.train("trpo", "CartPole-v1", seed=3, steps=32, **TINY)
    assert without_timings(runs[2].metrics) == without_timings(alone.metrics) != without_timings(runs[1].metrics)
    assert runs[2].policy.value(np.ones(4)) == alone.policy.value(np.ones(4))
    with pytest.raises(RunFolderError, match="already holds a run"):
        surefoot.train_seeds("trpo", "CartPole-v1", seeds=[0, 1], out=tmp_path)
    assert not (tmp_path / "seed-0").exists()


def test_vectorised_seeds_agree_with_one_alone_and_resume_exactly(tmp_path):
    env = JaxTarget()
    settings = {"steps": 64, "checkpoint_every": 2, **TINY}
    whole = surefoot.train_seeds("trpo", env, seeds=[0, 1], **settings)
    alone = surefoot.train("trpo", env, seed=1, **settings)
    for key in ("episode/return", "policy/kl", "value/loss"):
        assert whole[1].metrics[1][key] == pytest.approx(alone.metrics[1][key], rel=1e-2)
        assert whole[0].metrics[1][key] != pytest.approx(alone.metrics[1][key], rel=1e-4)
    surefoot.train_seeds("trpo", env, seeds=[0, 1], out=tmp_path, callback=lambda r: r["step"] == 32, **settings)
    resumed = surefoot.resume_seeds(tmp_path, env=env)
    assert [without_timings(run.metrics) for run in resumed] == [without_timings(run.metrics) for run in whole]


@pytest.mark.long
def test_a_vectorised_seed_that_fails_does_not_stop_the_others(tmp_path):
    reports = []

    def fail_in_the_first_seed(report):
        reports.append(report)
        assert len(reports) > 1

    with pytest.raises(AssertionError, match="This was seed 0"):
        surefoot.train_seeds(
            "trpo", JaxTarget(), seeds=[0, 1], steps=48, out=tmp_path, callback=fail_in_the_first_seed, **TINY
        )
    assert [read_checkpoint(tmp_path / f"seed-{seed}")["updates"] for seed in (0, 1)] == [1, 3]


def test_seeds_that_had_not_begun_are_resumed_too(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setenv("SUREFOOT_CORES", "1")
    with pytest.raises(KeyboardInterrupt):
        surefoot.train_seeds("trpo", "CartPole-v1", seeds=[0, 1], steps=32, out=tmp_path, callback=interrupt, **TINY)
    assert [processes.lines_in(tmp_path / f"seed-{seed}") for seed in (0, 1)] == [1, 0]
    assert [(run.settings["seed"], len(run.metrics)) for run in surefoot.resume_seeds(tmp_path)] == [(0, 2), (1, 2)]


def test_a_seed_that_failed_before_its_first_update_is_resumed_too(tmp_path, monkeypatch):
    broken = []

    class Fragile(Counter):
        def step(self, action):
            assert not broken
            return super().step(action)

    def break_it(_):
        broken.append(True)

    monkeypatch.setenv("SUREFOOT_CORES", "1")
    with pytest.raises(SimulatorError):
        surefoot.train_seeds("trpo", Fragile, seeds=[0, 1], steps=16, out=tmp_path, callback=break_it, **TINY)
    assert [len(run.metrics) for run in surefoot.resume_seeds(tmp_path, env=Counter)] == [1, 1]
    assert not list(tmp_path.glob("*/reserved.json"))


def test_bad_seeds_are_refused_and_leave_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("SUREFOOT_CORES", "1")
    for seeds in ([], [1, 1], [-1]):
        with pytest.raises(SettingError, match="seeds must"):
            surefoot.train_seeds("trpo", "CartPole-v1", seeds=seeds)
    with pytest.raises(EnvError, match="Did you mean"):
        surefoot.train_seeds("trpo", "CartPol-v1", seeds=[0, 1], out=tmp_path)
    assert not list(tmp_path.iterdir())


ON_TWO_DEVICES = """
import json, re, jax, numpy as np, surefoot
from surefoot._core.devices import Devices
from support.build import *
from support.envs import JaxTarget

algorithm = surefoot.recipes.trpo(critic_epochs=2, critic_batch=16)
state = jostled(make_state(algorithm, memory="gru", memory_size=4))
batch, two = random_batch(state, steps=7, envs=6), Devices(2)
step = jax.jit(lambda state, batch: surefoot.update(algorithm, state, batch, KEY))
program = step.lower(two.copied(state), two.split_batch(batch)).compile()
one, both = step(state, batch), program(two.copied(state), two.split_batch(batch))
text = program.as_text()
log_compiles = lambda report: jax.config.update("jax_log_compiles", True)
run = quick_train("trpo-replay", JaxTarget(), updates=3, replay_ratio=0.5, callback=log_compiles)
jax.jit(lambda x: x + 1)(np.float32(0))  # the one compilation that is to be seen
print(json.dumps({
    "moved": float(np.abs(flat(one[0].model) - flat(state.model)).max()),
    "apart": float(np.abs(flat(one[0].model) - flat(both[0].model)).max()),
    "kl": [float(result[1]["policy/kl"]) for result in (one, both)],
    "reduces": "all-reduce" in text,
    "rows_in_layers": sorted({int(rows) for rows in re.findall(r"f32.(\\d+),8.[^=]* tanh", text)}),
    "devices": run.settings["devices"],
}))
"""


def test_an_update_on_two_devices_equals_the_update_on_one():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    process = processes.start("-c", ON_TWO_DEVICES, cwd=Path(__file__).parents[1], env=environment)
    output, errors = process.communicate()
    assert process.returncode == 0 and errors.count("Compiling") == 1, errors
    found = json.loads(output)
    assert found["moved"] > 0.01 and found["apart"] < 1e-4 and found["kl"][0] == pytest.approx(found["kl"][1], rel=1e-3)
    assert found["reduces"] and found["devices"] == 2
    assert 21 in found["rows_in_layers"] and 42 not in found["rows_in_layers"], "each device takes half the rows"


def test_more_devices_than_there_are_is_refused():
    with pytest.raises(SettingError, match="JAX sees only"):
        surefoot.train("trpo", "CartPole-v1", devices=jax.local_device_count() + 1)


def test_the_compile_cache_fills_can_be_switched_off_and_leaves_jax_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setenv("SUREFOOT_CACHE", str(tmp_path))
    monkeypatch.setattr(
        "surefoot._core.jax_settings._LEAST_SECONDS", 0.0
    )  # or the machine's speed decides what is kept
    before = dict(jax.config.values)
    surefoot.train("cem", JaxTarget(), steps=1, population=4, compile_cache=False)
    assert not list(tmp_path.iterdir())
    surefoot.train("cem", JaxTarget(), steps=1, population=5)
    assert list(tmp_path.glob("*-cache")) and dict(jax.config.values) == before


def test_importing_changes_no_jax_setting():
    code = "import jax; old = dict(jax.config.values); from surefoot import *; print(old == jax.config.values)"
    assert processes.run("-c", code).strip() == "True"
