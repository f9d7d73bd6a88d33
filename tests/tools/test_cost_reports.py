"""The user sees whether a limit is kept."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import surefoot
from surefoot._cli.main import main
from surefoot._tools.reports.figure import draw
from surefoot._tools.reports.logs import read_groups
from surefoot.errors import SettingError

from support.build import SMALL, quick_train, same_bits
from support.envs import Costly
from support.grids import further

pytestmark = pytest.mark.filterwarnings("ignore:.*OVER its limit")
FLAGS = "--steps 32 --num-envs 2 --rollout-steps 8 --hidden 8 --critic-hidden 8 --activation tanh --layer-norm false"


@pytest.mark.parametrize("workers", [1, further(2)])
def test_the_commands_show_each_cost_against_its_limit(workers, tmp_path, capsys):
    for name, limit in [("over", 4), ("within", 6)]:
        command = f"train trpo-lagrangian support.envs:Costly --cost-limits cost={limit} t=99 --workers {workers}"
        assert main([*command.split(), *FLAGS.split(), "--out", str(tmp_path / name)]) == 0
        out, err = capsys.readouterr()
        assert f"cost 5 {'>' if name == 'over' else '≤'} {limit}  t 55 ≤ 99" in err
        assert out.splitlines()[-2].lower() == f"the deterministic policy's cost is 5, {name} its limit of {limit}."
    evaluate = ["eval", str(tmp_path / "over"), "--env", "support.envs:Costly"]
    assert main(evaluate) == 1 and "Mean cost 5, OVER its limit of 4" in capsys.readouterr().out
    assert main([*evaluate, "--json"]) == 1 and json.loads(capsys.readouterr().out)["within_limits"] is False
    comparison = surefoot.compare(tmp_path, tmp_path / "report.html")
    assert [(group.over_limits, group.costs["cost"]) for group in comparison.groups] == [(0, 5), (1, 5)]
    assert (
        "cost 5 > 4, t 55 ≤ 99 (1 over)" in str(comparison)
        and "cost 5 &gt; 4" in (tmp_path / "report.html").read_text()
    )
    assert b"cost (dashed: its limit)" in draw(read_groups(tmp_path), "svg")


class Scripted(Costly):
    """Its reward and its cost at each step are whatever the test last set."""

    reward = cost = 0.0

    def step(self, action):
        obs, _, *ends, _ = super().step(action)
        return obs, Scripted.reward, *ends, {"cost": Scripted.cost}


@pytest.mark.parametrize(("script", "best"), [([(9, 3), (1, 0), (2, 1), (8, 2)], 2), ([(9, 3), (1, 2), (2, 4)], 1)])
def test_the_best_policy_is_the_best_within_its_limits_or_else_the_nearest(script, best, tmp_path):
    policies = []
    left = iter(script)

    def go_on(report=None):
        policies.append(report and report.policy)
        Scripted.reward, Scripted.cost = next(left, (0, 0))
        return len(policies) == len(script)  # the last update comes after a resume

    go_on()
    settings = {"cost_limits": {"cost": 10}, "eval_every": 1, "callback": go_on, "out": tmp_path}
    quick_train("trpo-lagrangian", Scripted, len(script), **settings)
    run = surefoot.resume(tmp_path, env=Scripted, restore_episodes=True)
    assert same_bits(run.best_policy._model, policies[1 + best]._model)


def test_tuning_never_picks_a_trial_that_breaks_a_limit(monkeypatch):
    class Greedy(Costly):
        def __init__(self, rate):
            super().__init__(lambda t: {"cost": rate})

        def step(self, action):
            obs, _, *ends, info = super().step(action)
            return obs, info["cost"], *ends, info

    def tune(limit):
        sizes = {"steps": 1, "num_envs": 2, "rollout_steps": 8, "trials": 6, "seeds": [0], "episodes": 1, **SMALL}
        space = {"env_kwargs": [{"rate": 1}, {"rate": 2}], "cost_limits": {"cost": limit}}
        return surefoot.tune("trpo-lagrangian", Greedy, space, **sizes)

    monkeypatch.setenv("SUREFOOT_CORES", "1")
    result = tune(15)
    assert result.score == 10 and {trial.state.name for trial in result.study.trials} == {"COMPLETE", "PRUNED"}
    with pytest.raises(SettingError, match="broke a limit"):
        tune(5)


def test_the_crane_s_comparison_plays_the_crane(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(Path(__file__).parents[2] / "examples" / "crane"), *sys.path])
    classical = runpy.run_path(f"{sys.path[0]}/classical.py")
    control = classical["clamped"]([1, 2, 0, 0, 1])
    env = sys.modules["crane"].Crane()
    totals = np.zeros(2)
    for start in classical["STARTS"]:
        env.state = np.array([start, 0, 0, 0])
        for _ in range(80):
            _, reward, *_, info = env.step(control(env.state))
            totals += reward, info["sway"]
    assert classical["score"](control) == pytest.approx(totals / 41) and totals[1] > 0
