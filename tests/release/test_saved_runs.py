"""The second promise: what a release saved opens, whole, in every later one.

Each fixture was stopped after two of its four updates. Beside it are the answers that its policy gave then, and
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
from surefoot._runs import read_metrics

from support.build import flat
from support.envs import Cue

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
NAMES = ["plain", "memory", "replay", "memory-replay", "dict", "jax", "cem", "retrace-q", "trpo-q"]


def numbers(action):
    return flat(jax.tree.map(np.asarray, action))


@pytest.mark.parametrize("name", NAMES)
def test_a_run_of_format_1_loads_acts_and_resumes(name, tmp_path):
    folder = shutil.copytree(FIXTURES / name, tmp_path / "run")
    expected, policy, memory = json.loads((FIXTURES / f"{name}.json").read_text()), surefoot.load(folder), None
    for obs, action, value, entropy in expected["steps"]:
        if name != "cem":  # which has no critic and no density
            assert policy.value(obs, memory) == pytest.approx(value, rel=1e-4)
            assert policy.distribution(obs, memory).entropy() == pytest.approx(entropy, abs=1e-5)
        chosen, memory = policy.act(obs, memory)
        assert numbers(chosen) == pytest.approx(numbers(action), abs=1e-5)

    before = read_metrics(folder)
    with warnings.catch_warnings(record=True) as said:
        resumed = surefoot.resume(folder, **{"env": Cue} if name == "dict" else {})
    assert len(before) == 2 and resumed.metrics[:2] == before and len(resumed.metrics) == 4
    # Another CPU may not repeat an episode bit for bit. The run then says so, and learns from other steps.
    is_exact = not any("new episodes" in str(warning.message) for warning in said)
    for key, value in expected["next"].items():
        learnt = key.endswith(("loss", "loss_before", "/kl", "change", "mean"))
        if is_exact or not learnt:
            assert resumed.metrics[2][key] == pytest.approx(value, rel=2e-3 if learnt else 1e-6), key
    assert (resumed.best_policy is not None) == (name == "plain")
