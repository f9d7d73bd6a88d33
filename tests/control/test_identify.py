"""`identify`, against plants whose true response is known."""

import copy
import dataclasses
import functools
import types
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.signal
from numpy.testing import assert_allclose

import surefoot
from surefoot import PID, Plant, Task
from surefoot._cli.main import main
from surefoot._control.identification import climb, ensembles, ladder, validation
from surefoot._control.tasks.task import pinned_to, problem_of
from surefoot._core.arrays import take_rows
from surefoot._design.task_training import training_scenarios
from surefoot.errors import RunFolderError, SettingError

from support.plants import tank

SIGNALS = {"inputs": {"OP": (0, 100)}, "outputs": ["PV"]}
STEP = np.full(60, 60.0)


def true_response(op, load=0):
    """A gain of 0.5, two lags and three ticks of dead time, from rest at 50."""
    return 25 + scipy.signal.lfilter([0, 0, 0, 0, 0.04], np.poly([0.8, 0.6]), op - 50 + load)


def closed_loop(setpoints, loads, noise=0.02):
    rng = np.random.default_rng(0)
    pid = PID("PV", "OP", 1, 0.2, bias=50, dt=1, bounds=(0, 100))
    memory = None
    op = np.full(len(setpoints), 50.0)
    pv = np.zeros(len(setpoints))
    for tick, setpoint in enumerate(setpoints):
        pv[tick] = true_response(op, loads)[tick] + noise * rng.normal()
        [op[tick]], memory = pid.act({"PV": pv[tick], "PV_setpoint": setpoint}, memory)
    return pd.DataFrame({"OP": op, "PV": pv})


def levels(count, ticks, low, high):
    return np.random.default_rng(1).uniform(low, high, count).repeat(ticks)


@pytest.fixture(scope="module")
def log():
    return closed_loop(levels(12, 50, 18, 32), 0)


@pytest.fixture(scope="module")
def model(log):
    return surefoot.identify(log, dt=1, **SIGNALS)


def step_of(model):
    return model.simulate({"OP": STEP}, past={"OP": [50] * 9, "PV": [25] * 9})["PV"]


def test_a_closed_loop_gives_the_plant_and_not_the_controller_s_inverse(model):
    assert_allclose(step_of(model), true_response(STEP), atol=0.15)
    assert model.fit.rmse["PV"] < 0.1 and model.fit.noise["PV"] == pytest.approx(0.02, rel=0.3)
    assert 2.5 < model.fit.delay["OP"] < 3 and list(model.fit.members) == ["process"]


def test_row_k_is_the_reading_before_input_k_acts(model, log):
    found = model.simulate({"OP": log["OP"][55:120]}, past=log[:55])["PV"]
    assert abs(found - log["PV"][55:120]).max() < 0.2 < abs(np.diff(log["PV"][55:120])).max()


@pytest.mark.parametrize(
    ("loads", "message"), [(0, "only follow the outputs"), (levels(12, 50, -10, 10), "stay at one set point")]
)
def test_a_quiet_loop_is_refused_with_an_experiment(loads, message):
    with pytest.raises(SettingError, match=f"{message}.*step OP by about 10, up and down 8 times.*for at least"):
        surefoot.identify(closed_loop(np.full(600, 25), loads, noise=0.1), dt=1, **SIGNALS)


def test_an_input_that_never_moves_or_does_nothing_is_refused(log):
    with pytest.raises(SettingError, match="fan hardly moves"):
        surefoot.identify(log.assign(fan=3), dt=1, inputs={"OP": (0, 100), "fan": (0, 5)}, outputs=["PV"])
    with pytest.raises(SettingError, match="the effect of OP is not clear of the noise"):
        surefoot.identify(
            log.assign(
                PV=np.random.default_rng(0).normal(size=600), OP=np.tile([40, 60, 55], 200) + levels(600, 1, 0, 9)
            ),
            dt=1,
            **SIGNALS,
        )
    with pytest.raises(SettingError, match="past its bounds"):
        surefoot.identify(log, dt=1, inputs={"OP": (0, 1)}, outputs=["PV"])


def test_gaps_dropouts_and_fault_codes_are_not_read_as_the_plant(log):
    untidy = log.assign(time=2.0 * np.arange(600)).drop([30, 31, *range(195, 240)])
    untidy.loc[[70, 71, 300], "PV"] = np.nan
    untidy.loc[410, "PV"] = -9999
    model = surefoot.identify(untidy, time="time", **SIGNALS)
    assert_allclose(step_of(model), true_response(STEP), atol=0.2)
    assert model.dt == 2 and "2 separate stretches" in str(model.fit) and "fault codes" in str(model.fit)


def test_several_inputs_and_outputs_and_a_measured_disturbance():
    rng = np.random.default_rng(2)
    a, b, d = (rng.uniform(-1, 1, 600 // hold).repeat(hold) for hold in (10, 15, 20))

    def plant(a, b, d):
        v = scipy.signal.lfilter([0, 0, 0.2], [1, -0.8], a) + scipy.signal.lfilter([0, 0.3], [1, -0.7], d)
        return {"v": v, "w": scipy.signal.lfilter([0, 0.1], [1, -0.9], a - 2 * b)}

    log = pd.DataFrame(
        {"a": a, "b": b, "d": d} | {k: x + 0.003 * rng.normal(size=600) for k, x in plant(a, b, d).items()}
    )
    model = surefoot.identify(log, inputs={"a": (-1, 1), "b": (-1, 1)}, outputs=["v", "w"], disturbances=["d"], dt=1)
    fresh = {"a": b[:80], "b": d[:80], "d": a[:80]}
    found = model.simulate(fresh, past=dict.fromkeys(log, [0] * 5))
    assert all(abs(found[name] - wanted).max() < 0.03 for name, wanted in plant(**fresh).items())
    assert "d" in Task(model, setpoints={"v": (0, 0.5)}, duration=5).observation_space.keys()  # noqa: SIM118


def test_own_equations_get_intervals_that_hold_the_truth(tmp_path):
    given = {"dt": 1, "states": {"level": 0.5}, "inputs": {"inflow": (0, 1)}}
    inflow = levels(20, 15, 0.2, 0.5)
    level = Plant(tank, parameters={"valve": 0.47}, delay=1.3, **given).simulate({"inflow": inflow})["level"]
    log = pd.DataFrame({"inflow": inflow, "level": level + 0.003 * np.random.default_rng(0).normal(size=300)})
    model = surefoot.identify(log, plant=(own := Plant(tank, parameters={"valve": (0.2, 0.9)}, delay=(0, 3), **given)))
    (low, high) = model.fit.parameters["valve"]
    (early, late) = model.fit.parameters["delay/inflow"]
    assert 0.469 < low < 0.47 < high < 0.471 and 1.2 < early < 1.3 < late < 1.4
    again = surefoot.load_model(model.save(tmp_path / "a.safetensors"), plant=own)
    assert_allclose(again.simulate({"inflow": inflow[90:]}, past=log[:90])["level"], level[90:], atol=2e-3)
    with pytest.raises(SettingError, match="pass that Plant again"):
        surefoot.load_model(tmp_path / "a.safetensors")


def test_a_model_is_saved_whole_and_replaces_no_other_file(model, tmp_path):
    again = surefoot.load_model(model.save(tmp_path / "a.safetensors"))
    assert np.array_equal(step_of(again), step_of(model)) and again.fit == model.fit
    with pytest.raises(RunFolderError, match="holds a model, not a policy"):
        surefoot.load(tmp_path / "a.safetensors")
    (tmp_path / "b.safetensors").write_text("mine")
    with pytest.raises(SettingError, match="would be replaced"):
        model.save(tmp_path / "b.safetensors")


def test_a_task_stays_where_the_log_has_been_and_plays_the_model_s_own_response(model):
    with pytest.raises(SettingError, match="leave the range of the log"):
        Task(model, setpoints={"PV": (20, 45)}, duration=60)
    task = Task(model, setpoints={"PV": (20, 30)}, duration=60)
    middle = np.full(problem_of(task).scenarios.dimensions, 0.5)
    [episode] = surefoot.evaluate(lambda obs: [60], pinned_to(task, middle), episodes=1, record=True).episodes
    assert_allclose(episode.obs["PV"], model.simulate({"OP": STEP})["PV"], atol=0.3)


def test_episodes_start_all_over_the_log_but_never_at_a_limit(model):
    def starts(**limits):
        task = Task(model, setpoints={"PV": (20, 26)}, duration=60, **limits)
        return jax.vmap(task.reset)(jax.random.split(jax.random.key(0), 300))[0]["PV"]

    assert_allclose([starts().min(), starts().max()], model.fit.ranges["PV"], atol=0.1)
    assert 24 < starts(limits={"PV": (None, 28)}).max() < 27.5


def test_in_a_model_a_network_is_trained_from_first_commands_all_over_the_range(model):
    """One that knew only the log's middle gave a motor full voltage when it was started from 0."""
    problem = problem_of(Task(model, setpoints={"PV": (20, 30)}, duration=20))
    scenarios = training_scenarios(problem, np.arange(400, dtype=np.uint32).reshape(200, 2))
    commands = scenarios.fault.first_command[:, 0]
    assert commands.min() < 5 and commands.max() > 95
    assert 0.4 < np.isclose(commands, problem.spec.guard.rest[0]).mean() < 0.6


@pytest.mark.parametrize("wrappers", [[], [lambda env: env]], ids=["bare", "wrapped"])
def test_a_correction_from_a_rough_model_is_not_handed_over(model, wrappers):
    """One that halved the cost in a reactor's model lost the reactor."""
    network = copy.copy(model)
    network.fit = dataclasses.replace(model.fit, kind="network", is_rough=True)
    task = Task(network, setpoints={"PV": (20, 30)}, duration=20)
    with pytest.warns(UserWarning, match="trained in a rough model"):
        base = PID("PV", "OP", 0.1, 0.02, bias=50)
        run = surefoot.train("trpo-diff", task, base=base, steps=20_000, hidden=[8], wrappers=wrappers)
        assert run.metrics[-1]["base/beaten"] and run.policy._authority == 0 < run.last_policy._authority


def test_a_review_in_a_rough_model_has_a_caution_beside_its_verdict(model):
    rough = copy.copy(model)
    rough.fit = dataclasses.replace(model.fit, is_rough=True)
    for plant, is_rough in ((model, False), (rough, True)):
        task = Task(plant, setpoints={"PV": (20, 30)}, duration=20)
        review = surefoot.assess({"pid": PID("PV", "OP", 0.1, 0.02, bias=50)}, task, episodes=4).cells[0].review
        assert any("model is rough" in caution for caution in review.cautions) == is_rough


def resonance(op):
    return scipy.signal.lfilter([0, 0.1], [1, -1.8, 0.9], op - op[0]) + op[0]


def resonance_log():
    op = levels(30, 20, 30, 70)
    return pd.DataFrame({"OP": op, "PV": resonance(op) + np.random.default_rng(0).normal(0, 0.05, 600)})


def test_a_ramp_of_lags_that_miss_the_plant_is_no_drift(monkeypatch):
    """On a drive with friction, such a ramp stood for the integrator's bias, and spoilt every richer model."""
    fit_process = ladder.fit_process

    def with_a_ramp(*given):
        fit = fit_process(*given)
        return fit._replace(drift=40.0, regression=dataclasses.replace(fit.regression, has_ramp=True))

    monkeypatch.setattr(ladder, "fit_process", with_a_ramp)
    model = surefoot.identify(resonance_log(), dt=1, **SIGNALS)
    found = model.simulate({"OP": STEP}, past={"OP": [50] * 9, "PV": [50] * 9})["PV"]
    assert_allclose(found, resonance(np.append(50, STEP))[1:], atol=0.2)
    assert not model.fit.notes


def test_a_resonance_gets_a_linear_model_and_none_with_the_wrong_sign_is_kept(monkeypatch, tmp_path):
    climbs = []
    monkeypatch.setattr(ladder, "Climb", lambda *given: climbs.append(given) or climb.Climb(*given))
    model = surefoot.identify(resonance_log(), dt=1, **SIGNALS)
    assert model.fit.kind == "linear" and not any("network" in name for name in model.fit.members)
    with pytest.raises(KeyError, match="lags cannot describe"):
        model.process["PV", "OP"]
    again = surefoot.load_model(model.save(tmp_path / "a.safetensors"))
    found = again.simulate({"OP": STEP}, past={"OP": [50] * 9, "PV": [50] * 9})["PV"]
    assert_allclose(found, resonance(np.append(50, STEP))[1:], atol=0.2)
    assert again._parameters == model._parameters and again._dead_time.ranges[0].span > 0

    [(family, validation, process, _, is_closed_loop)] = climbs
    monkeypatch.setattr(family, "networks", lambda designs: [])
    assert not climb.Climb(family, validation, process, -np.ones((1, 1)), is_closed_loop).members(has_process=False)


def test_one_step_of_a_plant_that_first_goes_the_wrong_way_gives_its_gain():
    op = 10.0 * (np.arange(400) >= 20)
    _, pv, _ = scipy.signal.lsim(([-20, 1], [300, 40, 1]), op, np.arange(400.0), interp=False)
    model = surefoot.identify(pd.DataFrame({"OP": op, "PV": pv + levels(400, 1, -0.2, 0.2)}), dt=1, **SIGNALS)
    low, high = model.simulate({"OP": [0] * 400 + [10] * 400})["PV"][[399, -1]]
    assert high - low == pytest.approx(10, rel=0.2)


def test_a_speed_that_varies_with_the_level_is_found(monkeypatch):
    monkeypatch.setattr(ensembles, "_MOST_DRAWS", 1)

    def response(valve):
        level = [0.5]
        for opening in valve[:-1]:
            level.append(level[-1] + 0.3 * (opening**2 - level[-1]) * np.exp(-2 * level[-1]))
        return np.array(level)

    valve = levels(30, 20, 0.3, 1)
    test = np.repeat([0.5, 0.9, 0.6], 25)
    model = surefoot.identify(
        pd.DataFrame({"u": valve, "y": response(valve)}), inputs={"u": (0, 1)}, outputs=["y"], dt=1
    )
    assert model.fit.kind == "network" and model.fit.rmse["y"] < 0.5 * model.fit.members["linear"]["rmse"]["y"]
    assert_allclose(
        model.simulate({"u": test}, past={"u": [0.5**0.5] * 9, "y": [0.5] * 9})["y"], response(test), atol=0.02
    )


@pytest.mark.parametrize(
    ("quick", "slow", "is_chosen"),
    [((0.5, 0.4), (0.7, 0.6), True), ((0.95, 0.5), (0.95, 0.4), False), ((0.85, 0.85), (0.3, 0.3), False)],
    ids=["better", "overfitted", "guesses the loads"],
)
def test_in_a_closed_loop_a_richer_model_must_win_on_the_quick_response_to_held_out_rows(quick, slow, is_chosen):
    """Each pair has the model's error over its rival's, on the held-out rows and on the whole log."""
    ratios = {climb._SHORTEST: quick, climb._LONGEST: slow}
    judge = types.SimpleNamespace(
        _is_closed_loop=True,
        _validation=types.SimpleNamespace(held_out=slice(10, 20)),
        _forecast=lambda names: names,
        _error=lambda names, stage, is_whole: ratios[stage][is_whole] if names == ["network"] else 1.0,
    )
    assert climb.Climb._is_clearly_better(judge, ["network"], ["linear"]) == is_chosen


def model_of(name, **given):
    """The logs are of tuned PIDs on the benchmark's plants."""
    log = pd.read_csv(Path(__file__).parents[1] / "fixtures" / "logs" / f"{name}.csv")
    return surefoot.identify([each for _, each in log.groupby("episode")], dt=1, **given)


@pytest.mark.long
def test_a_stable_plant_s_model_does_not_run_away_beyond_the_log():
    model = model_of("other_tank", inputs={"inflow": (0, 1)}, outputs=["level"], seed=42)
    level = model.simulate({"inflow": [1] * 8 + [0.35] * 400}, past={"inflow": [0.2] * 9, "level": [0.17] * 9})["level"]
    # The valve passes 0.5 √level, and the leak 0.025 on average.
    assert level[-1] == pytest.approx(0.65**2, abs=0.05)


@pytest.mark.long
def test_the_quick_response_is_not_traded_for_the_slow_one(monkeypatch):
    monkeypatch.setattr(ensembles.Family, "networks", lambda *_: {})
    model = model_of("column", inputs=dict.fromkeys(["reflux", "steam"], (-0.5, 0.5)), outputs=["top", "bottom"])
    rest = dict.fromkeys(model.fit.ranges, [0] * 9)
    stepped, still = (model.simulate({"reflux": [x] * 9, "steam": [0] * 9}, past=rest) for x in (0.1, 0))
    # In Wood and Berry's column, the reflux reaches the top after one minute, and the bottom after seven.
    true = 1.28 * (1 - np.exp(-np.maximum(np.arange(9) - 1, 0) / 16.7))
    assert_allclose(stepped["top"] - still["top"], true, atol=0.02)
    assert_allclose((stepped["bottom"] - still["bottom"])[:7], 0, atol=0.05)


@pytest.mark.long
def test_a_speed_that_varies_is_found_in_a_closed_loop():
    model = model_of("tank", inputs={"inflow": (0, 1)}, outputs=["level"])

    def first_rise(level):
        rest = {"inflow": [0.5 * level**0.5] * 9, "level": [level] * 9}
        stepped, still = (model.simulate({"inflow": [rest["inflow"][0] + x] * 5}, past=rest) for x in (0.1, 0))
        return stepped["level"][-1] - still["level"][-1]

    # The cone's area is 0.5 + 12 level².
    assert first_rise(0.4) / first_rise(0.7) == pytest.approx(6.38 / 2.42, rel=0.3)


def test_from_a_csv_to_a_better_controller_with_one_config_file(log, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    log.assign(When=pd.date_range("2026-05-13", periods=600, freq="s")).to_csv("trend.csv", index=False)
    (tmp_path / "a.yaml").write_text(
        "log: {files: trend.csv, inputs: {OP: [0, 100]}, outputs: [PV]}\nplant: model.safetensors\n"
        "task: {setpoints: {PV: [20, 30]}, duration: 60}\nalgorithm: trpo-diff\nsteps: 100k\n"
        "base: {output: PV, input: OP, kp: 1, ki: 0.2, bias: 50}"
    )
    assert main(["identify", "--config", "a.yaml", "--plot", "fit.svg"]) == 0
    assert main(["train", "--config", "a.yaml", "--out", "run"]) == 0
    assert main(["assess", "run", "--with-base", "--out", "a.html", "--workers", "1"]) in (0, 1)
    assert "comes from a model" in (tmp_path / "a.html").read_text() and "With 95% intervals" in capsys.readouterr().out
    setpoints = levels(6, 40, 20, 30)
    costs = []
    policy = surefoot.load("run")
    for controller in (policy, policy._base):
        op = np.full(240, 50.0)
        memory = None
        for tick, setpoint in enumerate(setpoints):
            [op[tick]], memory = controller.act(
                {"PV": true_response(op)[tick] + 0.02 * np.sin(tick), "PV_setpoint": setpoint}, memory
            )
        costs.append(abs(true_response(op) - setpoints).sum())
    assert costs[0] < 0.85 * costs[1], "on the true plant"


def test_a_task_stays_inside_its_limits_by_twice_the_model_s_error(model):
    def bound(plant, high):
        criteria = problem_of(Task(plant, setpoints={"PV": (20, 30)}, limits={"PV": (0, high)}, duration=20)).criteria
        return next(each.bound for each in criteria if each.key == "worst_case_excess")

    assert bound(model, 50) == pytest.approx(-2 * model.fit.window_rmse["PV"] / 50)
    rough = copy.copy(model)._with_fit(dataclasses.replace(model.fit, window_rmse={"PV": 100.0}))
    assert -0.2 < bound(rough, 50) < -0.1, "no more than half of the room"


def test_under_feedback_the_ensemble_has_the_plant_s_own_gain_at_each_level():
    """Members that saw the level move learnt the unmeasured leak, and some ran away under another controller."""
    rng = np.random.default_rng(0)

    def after_a_tick(level, inflow, leak=0.025):
        return level + (inflow - 0.5 * np.sqrt(level) - leak) / (1 + 8 * level**2)

    rows = []
    level = 0.5
    integral = 0.38
    for setpoint, leak in zip(rng.uniform(0.2, 0.9, 20).repeat(45), rng.uniform(0, 0.05, 30).repeat(30), strict=True):
        reading = level + rng.normal(0, 0.002)
        integral += 0.1 * (setpoint - reading)
        rows.append((np.clip(integral + 0.8 * (setpoint - reading), 0, 1), reading))
        level = after_a_tick(level, rows[-1][0], leak)
    found = surefoot.identify(pd.DataFrame(rows, columns=["u", "y"]), inputs={"u": (0, 1)}, outputs=["y"], dt=1)
    assert found.fit.kind == "network" and not found.fit.is_rough

    learnt = found._dynamics.learnt
    assert np.abs(learnt.starts.output_leads[:, 0] * learnt.outputs.stds).max() < 0.01, "every start is calm"

    def share_of_the_true_gain(index, level):
        member = copy.copy(found)
        alone = learnt._replace(members=take_rows(learnt.members, [index]))
        member._dynamics = dataclasses.replace(found._dynamics, learnt=alone)
        rest = 0.5 * level**0.5 + 0.025
        past = {"u": [rest] * 9, "y": [level] * 9}
        low, high = (member.simulate({"u": [rest + step] * 4}, past=past)["y"][-1] for step in (-0.05, 0.05))
        true_low, true_high = (functools.reduce(after_a_tick, [rest + step] * 3, level) for step in (-0.05, 0.05))
        return (high - low) / (true_high - true_low)

    for level in (0.3, 0.55, 0.8):
        shares = [share_of_the_true_gain(index, level) for index in range(len(learnt.members.linear))]
        # A single fit may end in a minimum with too little gain, which only widens the ensemble.
        assert np.median(shares) == pytest.approx(1, abs=0.25) and min(shares) > 0.5 and max(shares) < 1.25


def test_a_model_is_not_refused_because_the_output_stands_still_in_the_held_out_rows(monkeypatch):
    """A tank's log was, whose valve chattered there."""
    monkeypatch.setattr(validation, "_held_out_rows", lambda log: slice(600, 800))
    op = np.append(levels(25, 20, 30, 70), 50 + 0.01 * (-1) ** np.arange(300))
    pv = resonance(op) + np.random.default_rng(0).normal(0, 0.05, 800) + 0.5 * (np.arange(800) >= 500)
    fit = surefoot.identify(pd.DataFrame({"OP": op, "PV": pv}), dt=1, **SIGNALS).fit
    assert fit.kind != "process" and fit.holding_rmse["PV"] < fit.window_rmse["PV"] < 0.1 * fit.std["PV"]
