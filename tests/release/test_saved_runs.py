"""The second promise: what a release saved opens, whole, in every later one.

Each fixture was stopped after two of its four updates. Beside it are the answers that its policy gave then.
"""

import json
import shutil
import warnings
from pathlib import Path

import pytest

import surefoot
from surefoot._runs import read_metrics

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"


@pytest.mark.parametrize(("name", "has_best"), [("plain", True), ("memory", False), ("replay", False)])
def test_a_run_of_format_1_loads_acts_and_resumes(name, has_best, tmp_path):
    folder = shutil.copytree(FIXTURES / name, tmp_path / "run")
    expected, policy, memory = json.loads((FIXTURES / f"{name}.json").read_text()), surefoot.load(folder), None
    for obs, action, value, entropy in expected["steps"]:
        assert policy.value(obs, memory) == pytest.approx(value, rel=1e-4)
        assert policy.distribution(obs, memory).entropy() == pytest.approx(entropy, abs=1e-5)
        chosen, memory = policy.act(obs, memory)
        assert chosen.tolist() == pytest.approx(action, abs=1e-5)

    before = read_metrics(folder)
    with warnings.catch_warnings(action="ignore"):  # another CPU may not repeat the episode bit for bit
        resumed = surefoot.resume(folder)
    assert len(before) == 2 and resumed.metrics[:2] == before and len(resumed.metrics) == 4
    assert {key: resumed.metrics[2][key] for key in expected["next"]} == pytest.approx(expected["next"])
    assert (resumed.best_policy is not None) == has_best
