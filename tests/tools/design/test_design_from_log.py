"""From a step test to a PID, which is then judged on the true plant by textbook formulas."""

import math
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.signal

import surefoot
from surefoot._cli import design_from_log
from surefoot._cli.main import main
from surefoot._control.tasks.task import keywords_of, problem_of
from surefoot.errors import SettingError

ROWS = 900
STEP_AT = 60


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def step_test(gain, denominator, dead_time, step=10, seed=0):
    """The command steps from 40, and there is a row each second."""
    time = np.arange(ROWS, dtype=float)
    _, response = scipy.signal.step(([gain], denominator), T=time)
    clean = 50 + step * np.interp(time - STEP_AT - dead_time, time, response, left=0)
    noise = 0.002 * np.ptp(clean) * np.random.default_rng(seed).normal(size=ROWS)
    return pd.DataFrame({"OP": 40.0 + step * (time >= STEP_AT), "PV": clean + noise})


def sensitivity_peak(pid, gain, denominator, dead_time):
    """Sampling counts as half a period of dead time."""
    s = 1j * np.geomspace(1e-5, np.pi / pid.dt, 5000)
    difference = -np.expm1(-s * pid.dt) / pid.dt
    controller = pid.kp + pid.ki / difference + pid.kd / (pid.derivative_filter + 1 / difference)
    loop = controller * gain * np.exp(-s * (dead_time + pid.dt / 2)) / np.polyval(denominator, s)
    return np.abs(1 / (1 + loop)).max()


def check_on_true_plant(pid, gain, denominator, dead_time):
    """Skogestad's rule gives Kc = τ / (2·K·θ) and Ti = min(τ, 8·θ), whose ratio says how well a load is rejected."""
    is_integrating = not denominator[-1]
    simc_gain = denominator[0] / (2 * gain * dead_time)
    simc_time = min(math.inf if is_integrating else denominator[0], 8 * dead_time)
    assert pid.kp * gain > 0 and pid.ki / (simc_gain / simc_time) > 0.6
    assert sensitivity_peak(pid, gain, denominator, dead_time) < 2.2


def test_one_command_takes_a_reverse_acting_integrator_to_a_pid_that_rejects_a_load(capsys):
    plant = (-0.002, [1, 0], 30)
    step_test(*plant).to_csv("step.csv", index=False)
    words = ["design", "step.csv", "--inputs", "OP", "--outputs", "PV", "--dt", "1", "--out", "loop"]
    assert main(words) == 0
    loaded = surefoot.load("loop")
    [loop] = loaded._loops()
    pid = surefoot.PID(**loop.keywords(), dt=loaded.dt)
    check_on_true_plant(pid, *plant)
    printed = capsys.readouterr().out
    assert re.search(rf"PV -> OP +{pid.kp:.4g} +{pid.kp / pid.ki:.4g}", printed) and "were not given" in printed
    assert loaded.spec.inputs[0].bounds == pytest.approx((30, 50), abs=0.5)
    assert "Verdict: PASSED" in Path("loop/controller.st").read_text() and Path("loop/fit.png").exists()
    assert main(["eval", "loop", "--episodes", "2"]) == 0, "the folder names its task"
    assert main(words) == 2 and "already holds" in capsys.readouterr().err


@pytest.mark.long
@pytest.mark.parametrize("plant", [(1.5, [10, 1], 120), (-3, [400, 1], 12), (0.8, [90, 1], 40)])
def test_a_step_test_gives_a_pid_that_holds_the_true_plant(plant):
    model = surefoot.identify(step_test(*plant), inputs={"OP": (0, 100)}, outputs=["PV"], dt=1)
    check_on_true_plant(surefoot.design(model.task(), structure="pid", progress=False).controller, *plant)


@pytest.mark.long
def test_a_pid_on_a_model_integrates_though_the_task_s_loads_are_too_small_to_ask_for_it():
    model = surefoot.identify(step_test(0.002, [1, 0], 5), inputs={"OP": (0, 100)}, outputs=["PV"], dt=1)
    task = surefoot.Task(model, setpoints={"PV": (52, 64)}, duration=400, disturbances={"OP_load": 0})
    assert surefoot.tune_pid(task).standard_form().Ti <= 400.1


def test_a_model_at_a_longer_period_has_the_same_response_and_a_task_of_a_bearable_length():
    rng = np.random.default_rng(0)
    for is_integrating in (False, True):
        gain = rng.choice([-1, 1]) * 10 ** rng.uniform(-2, 2)
        dead_time = rng.uniform(30, 90)
        log = step_test(gain, [1, 0] if is_integrating else [rng.uniform(20, 150), 1], dead_time)
        model = surefoot.identify(log, inputs={"OP": (0, 100)}, outputs=["PV"], dt=1)
        task = model.task(criteria={"phase_margin": 60})
        period = round(task.plant.dt)
        assert dead_time / 16 < period <= dead_time / 5 and 150 <= task.max_episode_steps <= 500
        fine = model.simulate({"OP": [60] * 60 * period})["PV"][::period]
        assert task.plant.simulate({"OP": [60] * 60})["PV"] == pytest.approx(fine, abs=0.02 * np.ptp(fine))
        bounds = {criterion.key: criterion.bound for criterion in problem_of(task).criteria}
        assert (bounds["gain_margin/OP"], bounds["phase_margin/OP"]) == (2, 60)
        assert log["PV"].min() < keywords_of(task)["setpoints"]["PV"].middle < log["PV"].max()


@pytest.mark.long
def test_a_state_space_model_is_fitted_again_at_the_controller_s_period():
    """No lags describe a plant that rings."""
    command = np.random.default_rng(0).uniform(30, 50, 30).repeat(60)
    _, reading, _ = scipy.signal.lsim(([1], [100, 4, 1]), command - 40, np.arange(len(command)), interp=False)
    pd.DataFrame({"OP": command, "PV": reading}).to_csv("ringing.csv", index=False)
    values = {"files": "ringing.csv", "inputs": {"OP": None}, "outputs": ["PV"], "dt": "0.5"}
    model, period = design_from_log.model_of(values, {"period": "1.5"})
    assert model.fit.kind != "process" and model.dt == period == 1.5
    with pytest.raises(SettingError, match="Identify it with dt=3"):
        model.task(period=3, duration=300)


def test_what_is_missing_is_named(capsys):
    log = step_test(1, [50, 1], 10)
    log.to_csv("step.csv", index=False)
    assert main(["design", "step.csv"]) == 2 and "--inputs OP --outputs PV" in capsys.readouterr().err
    assert (
        main(["design", "step.csv", "--inputs", "OP", "--outputs", "PV"]) == 2 and "give dt" in capsys.readouterr().err
    )
    assert main(["design", "a.toml", "--time", "When"]) == 2 and "for reading a log" in capsys.readouterr().err
    with pytest.raises(SettingError, match="OP never moves"):
        surefoot.identify(log.assign(OP=40.0), inputs=["OP"], outputs=["PV"], dt=1)
    assert not Path("runs").exists()
