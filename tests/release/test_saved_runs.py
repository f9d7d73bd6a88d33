"""The second promise: what a release saved opens, whole, in every later one.

Those in `NAMES` were stopped after two of four updates. Beside each are the answers that its policy gave then, and
metrics of the third update as the release made it. Where those include losses, the run has no normalisers and one
minibatch, so that the figures depend on the saved weights, optimiser moments, memories and replay, and on nothing else.
"""

import json
import shutil
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest

import surefoot
from surefoot._learning.runs import read_metrics
from surefoot._workflows.training.request import make_plan

from support.build import flat
from support.driving import drive
from support.envs import Counter, Cue, JaxTarget, box
from support.plants import lag_task

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
NAMES = ["plain", "memory", "replay", "memory-replay", "dict", "jax", "cem", "retrace-q", "trpo-q"]
NAMES += ["limits", "trpo-q-data"]
OWN_ENVS = {"dict": Cue, "limits": JaxTarget()}


def numbers(action):
    return flat(jax.tree.map(np.asarray, action))


def checked_copy(name, tmp_path):
    """A fixture whose policy still gives its answers, and what its third update is to give."""
    folder = shutil.copytree(FIXTURES / name, tmp_path / "run")
    expected = json.loads((FIXTURES / f"{name}.json").read_text())
    policy = surefoot.load(folder)
    memory = None
    for obs, action, value, entropy in expected["steps"]:
        if name != "cem":  # which has no critic and no density
            assert policy.value(obs, memory) == pytest.approx(value, rel=1e-4)
            assert policy.distribution(obs, memory).entropy() == pytest.approx(entropy, abs=1e-5)
        chosen, memory = policy.act(obs, memory)
        assert numbers(chosen) == pytest.approx(numbers(action), abs=1e-5)
    return folder, expected["next"]


@pytest.mark.parametrize("name", NAMES)
def test_a_run_of_format_1_loads_acts_and_resumes(name, tmp_path):
    folder, expected = checked_copy(name, tmp_path)
    before = read_metrics(folder)
    with warnings.catch_warnings(record=True) as said:
        resumed = surefoot.resume(folder, env=OWN_ENVS.get(name))
    assert len(before) == 2 and resumed.metrics[:2] == before and len(resumed.metrics) == 4
    # Another CPU may not repeat an episode bit for bit. The run then says so, and learns from other steps.
    is_exact = not any("new episodes" in str(warning.message) for warning in said)
    for key, value in expected.items():
        learnt = key.endswith(("loss", "loss_before", "/kl", "change", "mean", "/cost"))
        if is_exact or not learnt:
            assert resumed.metrics[2][key] == pytest.approx(value, rel=2e-3 if learnt else 1e-6), key
    assert (resumed.best_policy is not None) == (name in ("plain", "limits"))


def test_a_learner_goes_on_with_the_steps_that_it_had_not_learnt_from(tmp_path):
    folder, expected = checked_copy("learner", tmp_path)
    env = Counter(50, action_space=box(-1, 1))
    env.t = 21
    with surefoot.Learner.resume(folder) as learner:
        drive(learner, env, start=(env.observe(), {}))
    assert np.ravel(env.actions[:3]) == pytest.approx(expected.pop("actions"), abs=1e-5) and env.total_steps == 11
    assert {key: learner.metrics[2][key] for key in expected} == pytest.approx(expected, rel=2e-3)


def test_a_clone_is_still_a_start_for_training(tmp_path):
    folder, _ = checked_copy("clone", tmp_path)
    start = make_plan("trpo", "Pendulum-v1", {"init": folder}).init
    assert np.array_equal(start.get_weights(), surefoot.load(folder).get_weights())


def test_a_policy_that_its_run_s_log_shows_to_be_over_its_limit_is_not_handed_over(tmp_path):
    folder, _ = checked_copy("limits", tmp_path)
    lines = read_metrics(folder)
    lines[-1]["eval/cost/cost"] = 1.6
    (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    with pytest.raises(surefoot.errors.LimitError, match=r"OVER its limit of 1\.5"):
        surefoot.load(folder)


def checked_controller(name, tmp_path):
    """The answers run through a bad reading, and then beyond the range that the guard knows."""
    folder = shutil.copytree(FIXTURES / name, tmp_path / "run")
    memory = None
    policy = surefoot.load(folder, last=True)
    for (y, wanted), command, status in json.loads((FIXTURES / f"{name}.json").read_text()):
        chosen, memory = policy.act({"y": float(y), "y_setpoint": wanted}, memory)
        assert (chosen[0], policy.status(memory)) == (pytest.approx(command, abs=1e-5), status)
    return folder


def test_a_task_s_run_keeps_its_base_and_its_guard_and_goes_on(tmp_path):
    resumed = surefoot.resume(checked_controller("task", tmp_path), env=lag_task(), steps=21 * 16 * 24)
    assert len(resumed.metrics) == 21 and resumed.metrics[-1]["base/beaten"]


def test_a_rig_s_run_keeps_its_steps_and_its_trial(tmp_path):
    folder = checked_controller("rig", tmp_path)
    with surefoot.Learner.resume(folder, task=lag_task()) as learner:
        learner.act({"y": 0.5, "y_setpoint": 0.6})
        learner.observe({"y": 0.5, "y_setpoint": 0.6})
    steps = surefoot.read_log(folder / "steps.csv")
    assert len(steps) == 201 and steps["policy"].iloc[-1] == steps["policy"].iloc[-2] > 0


@pytest.mark.parametrize("kind", ["process", "linear"])
def test_a_model_of_format_2_gives_the_same_response_and_ranges(kind):
    folder = FIXTURES.with_name("format-2")
    expected = json.loads((folder / f"{kind}.json").read_text())
    model = surefoot.load_model(folder / f"{kind}.safetensors")
    assert model.simulate({"u": [1.0] * 12})["y"] == pytest.approx(expected["y"], abs=1e-4)
    assert {name: list(ends) for name, ends in model._parameters.items()} == expected["parameters"]
    assert model.fit.kind == kind and str(model.fit) == expected["print"]


def test_a_model_of_a_log_gives_the_same_response():
    expected = json.loads((FIXTURES / "model.json").read_text())
    model = surefoot.load_model(FIXTURES / "model.safetensors")
    assert model.simulate({"u": [1.0] * 12})["y"] == pytest.approx(expected["y"], abs=1e-4)
    assert model.fit.rmse == pytest.approx(expected["rmse"])
