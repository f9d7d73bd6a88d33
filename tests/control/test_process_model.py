"""The first rung of `identify`, against plants that SciPy simulates."""

import copy

import numpy as np
import pandas as pd
import pytest
import scipy.signal
from numpy.testing import assert_allclose

import surefoot
from surefoot import Plant
from surefoot._control.identification import ladder
from surefoot.errors import SettingError

SIGNALS = {"inputs": {"OP": (0, 100)}, "outputs": ["PV"], "dt": 1}


@pytest.fixture(autouse=True)
def nothing_richer_is_fitted(monkeypatch):
    monkeypatch.setattr(ladder, "Family", None)


def response(signal, gain, lags, dead_time, is_integrating=False):
    """It starts at rest under the signal's first value."""
    denominator = np.poly([-1 / lag for lag in lags] + [0] * is_integrating) * np.prod(lags)
    [b], a, _ = scipy.signal.cont2discrete(([1], denominator), 1)
    return gain * scipy.signal.lfilter([*[0] * dead_time, *b], a, signal - signal[0])


def step_test(gain=2, lags=(40,), dead_time=12, is_integrating=False, rest=20, rows=400, noise=0.2, seed=0):
    op = np.where(np.arange(rows) < rest, 30.0, 40.0)
    pv = 70 + response(op, gain, lags, dead_time, is_integrating) + np.random.default_rng(seed).normal(0, noise, rows)
    return pd.DataFrame({"OP": op, "PV": pv})


def many_steps(seed=0):
    rng = np.random.default_rng(seed)
    op = rng.uniform(20, 80, 20).repeat(40)
    return pd.DataFrame({"OP": op, "PV": 2 * op[0] + response(op, 2, [10], 3) + rng.normal(0, 0.5, 800)})


def found_in(log, **given):
    return surefoot.identify(log, **SIGNALS | given).process["PV", "OP"]


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


def test_one_step_gives_the_gain_the_lags_and_the_dead_time_in_the_log_s_unit_of_time():
    model = surefoot.identify(step_test(lags=(40, 15), noise=0.03), **SIGNALS | {"dt": 0.5})
    found = model.process["PV", "OP"]
    for estimate, truth in zip((found.gain, *found.lags, found.dead_time), (2, 20, 7.5, 6), strict=True):
        assert holds(estimate, truth) and estimate.high - estimate.low < 0.2 * truth
    assert copy.deepcopy(found).gain.interval == found.gain.interval
    assert model.fit.held_out is None and f"{found.gain:.4g} ({found.gain.low:.4g} to" in str(model.fit)
    assert model._parameters["PV/OP/gain"] == found.gain.interval
    assert_allclose(model._dead_time.ranges[0], np.divide(found.dead_time.interval, 0.5), atol=1e-5)


def test_a_level_that_ramps_is_an_integrator():
    found = found_in(step_test(gain=-0.02, lags=(10,), is_integrating=True, rest=60), dt=2)
    assert found.is_integrating and holds(found.gain, -0.01) and holds(found.dead_time, 24)


@pytest.mark.parametrize("rest", [1, 30])
def test_the_level_before_the_step_is_kept_however_few_rows_show_it(rest):
    log = step_test(dead_time=0, rest=rest, noise=0.05)
    ends = surefoot.identify(log, **SIGNALS).simulate({"OP": [30] * 400 + [35] * 400})["PV"][[399, -1]]
    assert_allclose(ends, [70, 80], atol=0.5)


def test_intervals_hold_the_gains_of_random_plants_under_drift():
    verdicts = []
    for seed in range(30):
        rng = np.random.default_rng([7, seed])
        gain = rng.choice([-1, 1]) * rng.uniform(0.5, 5)
        log = step_test(
            gain, rng.uniform(3, 30, rng.integers(1, 3)), rng.integers(30), noise=0.2 * abs(gain), seed=seed
        )
        log["PV"] += 0.03 * gain * rng.normal(size=400).cumsum()
        found = found_in(log).gain
        assert 0.7 < found / gain < 1.4
        verdicts.append(holds(found, gain))
    assert sum(verdicts) >= 27


def spoilt(log, rows, value):
    log.loc[rows, "PV"] = value
    return log


@pytest.mark.parametrize(
    ("spoil", "note"),
    [
        (lambda log: log.assign(PV=log["PV"] + np.linspace(0, 60, 800)), "PV drifts by"),
        (lambda log: spoilt(log, range(300, 500), -9999), "200 readings lay far"),
        (lambda log: spoilt(log, range(0, 800, 7), 32767), "115 readings lay far"),
        (lambda log: spoilt(log, range(300, 420), 0), "120 readings lay far"),
        (lambda log: spoilt(log, range(205, 330), log["PV"][205]), "124 readings were frozen"),
        (lambda log: spoilt(log, range(645, 800), log["PV"][645]), "154 readings were frozen"),
        (lambda log: log.assign(PV=np.repeat(log["PV"][::4].to_numpy(), 4)), ""),
    ],
    ids=["drift", "a long code", "scattered codes", "zeros", "frozen", "frozen to the end", "repeated"],
)
def test_a_bad_sensor_does_not_bend_the_gain(spoil, note, monkeypatch):
    if not note:  # a sensor that holds its reading is more than a lag, which a note says
        monkeypatch.setattr(ladder.Ladder, "_leaves_room", lambda *_: False)
    model = surefoot.identify(spoil(many_steps()), **SIGNALS)
    assert model.process["PV", "OP"].gain == pytest.approx(2, rel=0.02)
    assert note in " ".join(model.fit.notes) and len(model.fit.notes) <= 1


def test_coarse_readings_at_rest_are_not_taken_for_frozen_ones():
    model = surefoot.identify(step_test(noise=0.08).round({"PV": 0}), **SIGNALS)
    assert "frozen" not in str(model.fit) and "fault" not in str(model.fit)


def test_a_gap_while_the_input_is_held_does_not_cut_the_step_in_two():
    log = step_test().assign(time=np.arange(400.0)).drop(range(25, 90))
    model = surefoot.identify(log, time="time", **SIGNALS)
    assert model.process["PV", "OP"].gain == pytest.approx(2, rel=0.03) and "stretches" not in str(model.fit)


def test_a_step_that_is_lost_in_the_drift_is_refused_with_an_experiment():
    log = step_test(gain=0.2)
    log["PV"] += np.random.default_rng(1).normal(0, 0.3, 400).cumsum()
    with pytest.raises(SettingError, match=r"its gain to PV may be anything from.*step OP by about"):
        surefoot.identify(log, **SIGNALS)


def test_a_loop_that_is_only_switched_on_is_refused():
    rng = np.random.default_rng(0)
    cooling = integral = 0.0
    rows = []
    for _ in range(600):
        reading = 30 - cooling + rng.normal(0, 0.01)
        integral += 0.02 * (reading - 24)
        rows.append((8 * (reading - 24) + integral, reading))
        cooling += (0.2 * rows[-1][0] - cooling) / 300
    with pytest.raises(SettingError, match="controller's inverse"):
        surefoot.identify(pd.DataFrame(rows, columns=["OP", "PV"]), **SIGNALS)


def test_the_held_out_rows_are_where_the_input_moves_and_foretell_another_run(tmp_path):
    log = many_steps()
    resting = pd.DataFrame({"OP": log["OP"].iloc[-1], "PV": log["PV"][-10:].mean() + np.zeros(500)})
    resting["PV"] += np.random.default_rng(1).normal(0, 0.5, 500)
    model = surefoot.identify(pd.concat([log, resting], ignore_index=True), **SIGNALS)
    begins, ends = model.fit.held_out
    assert np.ptp(log["OP"][int(begins) : int(ends)]) > 30
    other = many_steps(seed=1)
    errors = model.simulate({"OP": other["OP"][50:]}, past=other[:50])["PV"] - other["PV"][50:]
    assert model.fit.rmse["PV"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.4)
    assert model.fit.holding_rmse["PV"] > 20 * model.fit.rmse["PV"]
    assert len(model.fit._curves["time"]) == 1300 and "Held out" in model.fit.plot(tmp_path / "a.svg").read_text()


def test_a_task_s_plant_has_each_path_s_own_dead_time_and_one_level_for_an_integrator():
    def plant(a, b):
        level = response(a, 0.01, [4], 2, is_integrating=True) + response(b, -0.02, [6], 0, is_integrating=True)
        return {"heat": response(a, 3, [12, 5], 9) + response(b, 1, [8], 4), "level": level}

    rng = np.random.default_rng(3)
    a, b = (np.append(np.zeros(hold), rng.uniform(-1, 1, 900 // hold - 1).repeat(hold)) for hold in (45, 36))
    readings = {name: values + rng.normal(0, 0.004, 900) for name, values in plant(a, b).items()}
    bounds = dict.fromkeys("ab", (-2, 2))
    model = surefoot.identify(pd.DataFrame({"a": a, "b": b} | readings), inputs=bounds, outputs=list(readings), dt=1)
    moves = {"a": b[:120], "b": a[:120]}
    commands = {name: rest + moves[name] for name, rest in zip("ab", model._rest, strict=True)}
    for simulated in (model.simulate(commands), Plant.simulate(model, commands)):
        for name, truth in plant(**moves).items():
            assert_allclose(simulated[name] - simulated[name][0], truth, atol=0.03 * np.ptp(truth))


def test_a_disturbance_that_never_moved_has_no_effect():
    model = surefoot.identify(step_test().assign(wind=3.0), disturbances=["wind"], **SIGNALS)
    assert model.process["PV", "wind"].gain.interval == (0, 0) and holds(model.process["PV", "OP"].gain, 2)


def test_own_equations_see_a_step_under_the_first_stamp_and_report_the_edge_of_a_range():
    def heater(x, u, p):
        return {"PV": (70 + p["gain"] * (u["OP"] - 30) - x["PV"]) / 40}

    log = step_test(dead_time=0, rest=1).assign(time=np.append(0, np.arange(399.0)))
    plant = Plant(heater, dt=1, states={"PV": 70}, inputs={"OP": (0, 100)}, parameters={"gain": (0.5, 1.8)})
    notes = surefoot.identify(log, plant=plant, time="time").fit.notes
    assert any("gain ended on the edge of its range, at 1.8" in note for note in notes)
