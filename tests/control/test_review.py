"""`assess` on a task, against python-control, SciPy and planted defects."""

import functools
import json
import runpy
from pathlib import Path

import control
import numpy as np
import pytest
import scipy.stats

import surefoot
from surefoot import PID, Plant, Task
from surefoot._cli.main import main
from surefoot._design.deployment import controller_digest
from surefoot.errors import SettingError

from support.plants import LAG_PID, lag, lag_fmu_3, lag_task

DT = 0.25
Z = control.tf([1, 0], [1], 0.25)


def row_of(controller, task, **options):
    study = surefoot.assess({"it": controller}, task, **options)
    return study.table[0], study.cells[0].review


def failures(review):
    return {reason.split()[0].partition("/")[0] for reason in review.reasons}


def margins_of(loop):
    frequencies = np.geomspace(1e-3, np.pi / DT * 0.9999, 3000)
    gain, phase, _, _, crossing, _ = control.stability_margins(
        control.frd(loop(np.exp(1j * DT * frequencies)), frequencies)
    )
    return max(gain, 1 / gain), phase, np.radians(phase) / crossing


class Pi:
    """With a state of its own, so it cannot be differentiated."""

    def __init__(self, kp=0.5, ki=0.5, most=2.0, added=lambda tick: 0):
        self.kp = kp
        self.ki = ki
        self.most = most
        self.added = added

    def reset(self):
        self.integral = 0.0
        self.tick = 0

    def __call__(self, obs):
        error = float(obs["y_setpoint"] - obs["y"])
        self.tick = self.tick + 1
        self.integral = min(max(self.integral + self.ki * DT * error, -self.most), self.most)
        return [self.kp * error + self.integral + self.added(self.tick)]


@functools.cache
def linear_task():
    plant = Plant.from_system(control.tf(2, [1, 2, 1]), dt=DT, inputs={"u": (-50, 50)}, outputs=["y"], delay=0.5)
    return Task(plant, setpoints={"y": (10, 12)}, duration=20)


LINEAR = control.c2d(control.tf(2, [1, 2, 1]), DT) / Z**2 * (0.8 + 0.4 * DT / (1 - 1 / Z))


def test_a_linear_loop_has_the_margins_and_the_step_of_python_control():
    row, review = row_of(PID("y", "u", 0.8, 0.4), linear_task(), criteria={"overshoot": 0.1})
    assert [row[f"{kind}_margin/u"] for kind in ("gain", "phase", "delay")] == pytest.approx(
        margins_of(LINEAR), rel=2e-3
    )
    step = control.step_info(control.feedback(LINEAR), DT * np.arange(400))
    assert row["overshoot/y"] == pytest.approx(step["Overshoot"] / 100, rel=1e-3)
    assert row["settling_time/y"] == pytest.approx(step["SettlingTime"])
    assert max(row["offset/y"], row["ripple/y"]) < 1e-4 and failures(review) == {"overshoot"} and not row["passed"]


def test_margins_by_simulation_are_near_those():
    row, review = row_of(Pi(0.8, 0.4, most=50), linear_task(), episodes=5)
    gain, phase, delay = margins_of(LINEAR)
    assert 0.93 * gain < row["gain_margin/u"] <= gain and 0.9 * delay < row["delay_margin/u"] <= 1.02 * delay
    assert 0.95 * phase < row["phase_margin/u"] <= phase and review.passed and "by simulation" in review.notes[-1]
    sensitivity = 1 / (1 + LINEAR(np.exp(1j * np.geomspace(1e-3, np.pi, 3000))))
    assert row["sensitivity_peak/u"] == pytest.approx(np.abs(sensitivity).max(), rel=0.02)
    assert row["disk_margin"] == pytest.approx(1 / np.abs(sensitivity - 0.5).max(), rel=0.02)


def test_each_input_is_broken_with_the_other_loop_closed():
    system = control.ss([[-1, 0.5], [0.8, -2]], [[1, 0.6], [-0.4, 1]], np.eye(2), 0)
    plant = Plant.from_system(system, dt=DT, inputs={"p": (-9, 9), "q": (-9, 9)}, outputs=["v", "w"], delay=DT)
    row, _ = row_of(PID(["v", "w"], ["p", "q"], [1, 2], 1), Task(plant, setpoints={"v": 1, "w": (0, 1)}, duration=10))
    sampled = control.c2d(system, DT)
    gains = np.array([1, 2])
    # python-control takes a fraction of a tick as a pure lag, so the delay margin is that of the eigenvalues.
    exact = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "margins_linear.py"))
    speed = DT / exact["DT"]
    faster = exact["Loop"](speed * system.A, speed * system.B, system.C, 1, gains, np.full(2, speed), np.zeros(2))
    for own, name in enumerate("pq"):

        def loop(z, own=own, other=1 - own):
            whole = (gains[:, None] + DT / (1 - 1 / z))[:, None] * sampled(z) / z
            return whole[own, own] - whole[own, other] * whole[other, own] / (1 + whole[other, other])

        found = [row[f"{kind}_margin/{name}"] for kind in ("gain", "phase", "delay")]
        gain, phase, pure = margins_of(loop)
        delay = speed * exact["by_eigenvalues"](faster, own, [gain, phase, pure / speed])[2]
        assert found == pytest.approx([gain, phase, delay], rel=2e-3)


@pytest.mark.parametrize(
    ("controller", "defects"),
    [
        (LAG_PID, set()),
        (lambda obs: [obs["y_setpoint"] - obs["y"]], {"offset"}),
        (Pi(ki=0.3, most=np.inf), {"windup"}),
        (
            Pi(ki=0.3, added=lambda tick: 0.05 * np.sin(tick / 4) * (tick > 2500)),
            {"ripple", "gain_margin", "phase_margin", "delay_margin"},
        ),
    ],
    ids=["sound", "offset", "windup", "late cycle"],
)
def test_a_defect_fails_for_its_own_reason(controller, defects):
    row, review = row_of(controller, lag_task())
    assert failures(review) == defects and row["passed"] == (not defects)


def test_chatter_fails_though_the_plant_hides_it():
    plant = Plant(lambda x, u, p: {"y": (u["u"] - x["y"]) / 20}, dt=DT, states={"y": 0}, inputs={"u": (-2, 2)})
    row, review = row_of(
        Pi(1, 0.1, added=lambda tick: 0.2 * (-1) ** tick), Task(plant, setpoints={"y": 1}, duration=15), episodes=3
    )
    assert row["chatter/u"] == pytest.approx(0.4, rel=0.05) and "chatter" in failures(review) and row["ripple/y"] < 0.01


def test_broken_episodes_are_bounded_exactly_and_the_worst_is_replayed():
    pid = PID("y", "u", 0.5, 1.35)
    row, review = row_of(pid, lag_task())
    exact = scipy.stats.binomtest(row["broken_episodes"], 299, alternative="less").proportion_ci(0.95).high
    assert 0 < row["broken_episodes"] < 30 and row["broken_rate_bound"] == pytest.approx(exact)
    worst = review.worst_case
    assert worst.scenario["parameters"]["gain"] == pytest.approx(1.2) and not row["within_limits"]
    [episode] = surefoot.evaluate(pid, worst.task, episodes=1, record=True, info_keys=["excess"]).episodes
    assert [-episode.reward.sum(), episode.info["excess"].max()] == pytest.approx([worst.cost, worst.excess], rel=1e-4)
    assert failures(review) == {"broken_rate_bound", "worst_case_excess"}
    assert failures(row_of(LAG_PID, lag_task(), episodes=298)[1]) == {"broken_rate_bound"}


def test_an_unreachable_set_point_is_named_and_a_wrong_bound_is_not_excused():
    plant = Plant(lag, dt=DT, states={"y": 0}, inputs={"u": (0, 1)}, parameters={"gain": 1})
    task = Task(plant, setpoints={"y": (0.5, 1.2)}, duration=10)
    row, review = row_of(PID("y", "u", 1, 1), task)
    assert row["passed"] and row["unreachable_points"] > 10 and "unreachable" in review.notes[0]
    assert row["iae/y"] == pytest.approx(-DT * 0.7 * row["mean"], rel=0.25)
    assert row_of(PID("y", "u", bias=1), task)[0]["offset/y"] == pytest.approx(0.5, rel=1e-3)


def test_an_fmu_is_assessed_by_simulation(tmp_path):
    plant = Plant.from_fmu(lag_fmu_3(tmp_path, end=1e9), dt=DT, inputs={"u": (-9, 9)}, delay=0.5)
    row, _ = row_of(LAG_PID, Task(plant, setpoints={"y": 1}, duration=10), episodes=3)
    gain, _, _ = margins_of(control.c2d(control.tf(1, [1, 1]), DT) / Z**2 * (0.5 + 0.5 * DT / (1 - 1 / Z)))
    assert row["passed"] and 0.93 * gain < row["gain_margin/u"] <= gain


def test_the_command_follows_the_verdict_and_writes_its_page(tmp_path, capsys):
    run = surefoot.train("trpo-diff", lag_task(), base=LAG_PID, steps=30 * 16 * 24, out=tmp_path / "run")
    task = json.dumps({key: x for key, x in lag_task()._keywords._asdict().items() if x is not None})
    words = ["assess", f"<b>&={run.folder}", "--with-base", "--env", "support.plants:LAG", "--env-kwargs", task]
    assert main([*words, "--criteria", "gain_margin=99", "--out", str(tmp_path / "a.html"), "--workers", "1"]) == 1
    page = (tmp_path / "a.html").read_text()
    printed = capsys.readouterr().out
    assert page.index("Verdict on &lt;b&gt;&amp;: failed") < page.index("Step responses") and "<b>&<" not in page
    assert "must be at least 99" in printed and "What was not examined" in page
    digest = controller_digest(run.policy)
    assert digest in page and digest != controller_digest(run.policy.with_weights(run.policy.get_weights() + 1e-6))


def test_the_first_controller_is_not_judged_and_a_mistake_is_named():
    study = surefoot.assess({"old": PID("y", "u", 1), "new": LAG_PID}, lag_task(), workers=2)
    assert study.passed and [row["passed"] for row in study.table] == [False, True] and study.table[1]["low"] > 0
    with pytest.raises(SettingError, match="Did you mean 'overshoot'"):
        surefoot.assess({"a": LAG_PID}, lag_task(), criteria={"overshot": 1})
    with pytest.raises(SettingError, match="criteria are for a Task"):
        surefoot.assess({"a": lambda obs: 0}, "CartPole-v1", criteria={"offset": 1}, episodes=1)
