"""Dead times of outputs, and of each path of a linear system."""

import control
import numpy as np
import pytest
from numpy.testing import assert_allclose

import surefoot
from surefoot import PID, Plant, Task
from surefoot._control.tasks.task import problem_of
from surefoot._control.tuning.operating_points import OperatingPoints
from surefoot.errors import SettingError

from support.plants import lag_fmu_3

GAINS = np.array([[12.8, -18.9, 3.8], [6.6, -19.4, 4.9]])
LAGS = np.array([[16.7, 21, 14.9], [10.9, 14.4, 13.2]])
INPUTS = {"reflux": (-1, 1), "steam": (-1, 1)}
OUTPUTS = ["top", "bottom"]


def lag_response(commands, lag, delay, dt=1.0):
    """Add up the steps of the commands, each through a lag of gain 1 and a dead time."""
    times = dt * np.arange(len(commands))
    since = np.maximum(times[:, None] - times - delay, 0)
    return (1 - np.exp(-since / lag)) @ np.diff(commands, prepend=0)


def column(delay, **more):
    """It is Wood and Berry's, with the feed as a disturbance."""
    system = control.tf(GAINS[..., None].tolist(), np.stack([LAGS, np.ones_like(LAGS)], -1).tolist())
    return Plant.from_system(
        system, dt=1, inputs=INPUTS, outputs=OUTPUTS, disturbances={"feed": 0}, delay=delay, **more
    )


def lag(kind, delay):
    given = {"dt": 1, "inputs": {"u": (-2, 2)}, "delay": delay}
    if kind == "system":
        return Plant.from_system(control.tf(1, [3, 1]), outputs=["y"], **given)
    return Plant(lambda x, u, p: {"y": (u["u"] - x["y"]) / 3}, states={"y": 0}, **given)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.long), pytest.param(2, marks=pytest.mark.long)])
def test_each_path_has_its_own_dead_time(seed):
    rng = np.random.default_rng(seed)
    delays = rng.uniform(0, 9, (2, 3)).round(2) * (rng.random((2, 3)) < 0.85)
    signals = rng.uniform(-1, 1, (3, 40))
    played = column(delays).simulate(dict(zip([*INPUTS, "feed"], signals, strict=True)))
    for row, name in enumerate(OUTPUTS):
        exact = sum(GAINS[row, k] * lag_response(signals[k], LAGS[row, k], delays[row, k]) for k in range(3))
        assert_allclose(played[name], exact, atol=1e-6)


def test_paths_may_be_named_in_three_ways():
    by_pairs = {("top", "reflux"): 1, ("bottom", "reflux"): (6, 8), "steam": 3}
    nested = {"top": {"reflux": 1, "steam": 3}, "bottom": {"reflux": (6, 8), "steam": 3}}
    plants = [column(delay) for delay in (by_pairs, nested, [[1, 3, 0], [(6, 8), 3, 0]])]
    assert len({plant._dynamics.paths for plant in plants}) == 1
    assert plants[0]._parameters == {"the dead time from reflux to bottom": (6, 8)}
    assert plants[0]._dead_time.around_loops == [(8, 8), (3, 3)]


@pytest.mark.parametrize("kind", ["system", "equations"])
def test_an_output_is_read_late_within_a_tick(kind):
    commands = np.random.default_rng(0).uniform(-1, 1, 30)
    for of_input, of_output in [(0.6, 2.3)] if kind == "equations" else [(0.6, 2.3), (1.2, 0.5), (0, 2)]:
        played = lag(kind, {"u": of_input, "y": of_output}).simulate({"u": commands})["y"]
        assert_allclose(played, lag_response(commands, 3, of_input + of_output), atol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["system", "equations"])
def test_an_output_s_dead_time_has_the_margins_of_an_input_s(kind):
    def review_of(delay):
        task = Task(lag(kind, delay), setpoints={"y": (0, 1)}, limits={"y": (None, 1.5)}, duration=40)
        return surefoot.assess({"pi": PID("y", "u", kp=0.5, ki=0.15)}, task).cells[0].review

    late = review_of({"y": (1, 2.5)})
    usual = review_of((1, 2.5))
    assert late._problem.criteria == usual._problem.criteria and late.passed
    for key, share in (("gain_margin/u", 1e-3), ("phase_margin/u", 1e-3), ("delay_margin/u", 0.01)):
        assert late.figures[key] == pytest.approx(usual.figures[key], rel=share)
    # The true output answers before its sensor shows it.
    assert late.figures["iae/y"] < usual.figures["iae/y"]


def test_a_linear_model_has_an_output_s_dead_time():
    model = lag("system", {"y": 1.5}).linearize()
    assert model.delay == {"u": 0, "y": 1.5} and model(0.7j) == pytest.approx(np.exp(-1.05j) / (1 + 2.1j), rel=1e-4)


@pytest.mark.long
def test_the_margins_of_paths_are_those_of_their_transfer_matrix():
    delays = np.array([[1, 3], [7, 3]])
    task = Task(column([[1, 3, 8], [7, 3, 3]]), setpoints=dict.fromkeys(OUTPUTS, (0, 1)), duration=100)
    kp = np.array([0.375, -0.075])
    ki = kp / [8.29, 23.6]

    def plant_at(z):
        poles = np.exp(-1 / LAGS[:, :2])
        z = z[:, None, None]
        return GAINS[:, :2] * (1 - poles) / (z - poles) * z**-delays

    points = OperatingPoints.of(problem_of(task), np.full((1, problem_of(task).scenarios.dimensions), 0.5))
    on_contour = plant_at(np.exp(points.growth + 1j * points.frequencies.astype(float)))
    assert_allclose(points.response[:, :, 0].transpose(2, 0, 1), on_contour, rtol=1e-3, atol=1e-5)

    z = np.exp(1j * np.geomspace(1e-3, np.pi, 20_000))
    opened = (kp + ki * (z / (z - 1))[:, None])[..., None] * plant_at(z)
    peaks = np.abs(np.diagonal(np.linalg.inv(np.eye(2) + opened), 0, 1, 2)).max(0)
    [cell] = surefoot.assess({"blt": PID(OUTPUTS, list(INPUTS), kp=kp.tolist(), ki=ki.tolist())}, task).cells
    assert [cell.review.figures[f"sensitivity_peak/{name}"] for name in INPUTS] == pytest.approx(peaks, rel=5e-3)


@pytest.mark.long
def test_an_fmu_s_output_is_read_late_and_can_be_tuned_on(tmp_path):
    given = {"dt": 0.25, "inputs": {"u": (-2, 2)}, "parameters": {"gain": 1.5}}
    path = lag_fmu_3(tmp_path, end=1e9)
    plants = [Plant.from_fmu(path, delay={name: 0.5}, **given) for name in "uy"]
    assert_allclose(*(plant.simulate({"u": np.sin(np.arange(20))})["y"] for plant in plants), atol=1e-6)
    late = Plant.from_fmu(path, delay={"y": (0.3, 0.6)}, **given)
    assert surefoot.design(Task(late, setpoints={"y": (0, 1)}, duration=10), structure="pi").passed


@pytest.mark.parametrize(
    ("delay", "message"),
    [
        ({("reflux", "top"): 1}, r"as \(output, input\)"),
        ({("top", "refux"): 1}, "reflux"),
        ([[1, 2], [3, 4]], "an entry for each"),
        ({("top", "steam"): -1}, "between 0 and"),
        ({("top", "steam"): 900}, "longer dt"),
        ({"tip": 1}, "no input or output"),
    ],
)
def test_a_mistake_is_named(delay, message):
    with pytest.raises(SettingError, match=message):
        column(delay)


def test_what_cannot_be_exact_is_refused():
    unstable = control.tf([[[1]], [[2]]], [[[1, -1]], [[1, -1]]])
    given = {"dt": 0.1, "inputs": {"u": (-1, 1)}}
    with pytest.raises(SettingError, match="share an unstable pole"):
        Plant.from_system(unstable, outputs=["a", "b"], delay=[[0.1], [0.2]], **given)
    Plant.from_system(unstable, outputs=["a", "b"], delay=[[0.2], [0.2]], **given)
    with pytest.raises(SettingError, match="whole multiple"):
        Plant.from_system(control.tf(1, [1, -0.5], 0.1), outputs=["y"], delay={"y": 0.15}, **given)
    with pytest.raises(SettingError, match=r"Only Plant\.from_system"):
        lag("equations", {("y", "u"): 1})
