"""Sensors with a resolution, and actuators with a dead band or a few levels."""

import functools
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import surefoot
from surefoot import PID, Plant, Task
from surefoot._control.controllers.deployment import deployment_of
from surefoot._control.controllers.guard import Guard
from surefoot._control.plants.hardware import Hardware
from surefoot._control.tasks.task import problem_of
from surefoot._control.tuning.hunting import hunting_shortfalls
from surefoot.errors import SettingError

from support.exports import Script, bound, in_c, in_onnx, in_python, in_structured_text
from support.plants import lag_fmu_3

LEVELS = np.array([-1, 0.1, 0.7, 2])


def lags(x, u, p):
    return {"y": (u["a"] + u["b"] - x["y"]) / 4}


def plant_with(**hardware):
    return Plant(lags, dt=1, states={"y": 0}, inputs={"a": (-1, 2), "b": (-1, 1)}, **hardware)


def by_hand(commands, delay):
    """The levels are on a, and a dead band of 0.2 is on b. The plant starts at rest under 0.1 and its opposite."""
    y = 0
    b = plant_with()._rest[1]
    line = [0.1 + b] * delay
    outputs = []
    for wanted_a, wanted_b in commands:
        outputs.append(y)
        if abs(wanted_b - b) > 0.2:
            b = wanted_b - 0.2 * np.sign(wanted_b - b)
        line.append(LEVELS[np.abs(LEVELS - wanted_a).argmin()] + b)
        y += (1 - np.exp(-1 / 4)) * (line.pop(0) - y)
    return np.array(outputs)


@pytest.mark.parametrize("delay", [pytest.param(2, marks=pytest.mark.long), 19])
def test_the_open_loop_and_the_closed_one_are_exact(delay):
    plant = plant_with(delay=delay, resolution={"y": 0.05}, deadband={"b": 0.2}, levels={"a": LEVELS})
    commands = np.random.default_rng(delay).uniform(-1, [2, 1], (60, 2))
    played = plant.simulate({"a": commands[:, 0], "b": commands[:, 1]})["y"]
    assert_allclose(played, 0.05 * np.round(by_hand(commands, delay) / 0.05), atol=1e-9)

    task = Task(plant, setpoints={"y": (0, 1)}, duration=60)
    pid = PID(["y", "y"], ["a", "b"], kp=[1.5, 1.0], ki=[0.05, 0.0])
    [episode] = surefoot.evaluate(pid, task, episodes=1, record=True).episodes
    assert len(np.unique(episode.action[:, 0])) > 1
    assert_allclose(np.abs(episode.action[:, :1] - LEVELS).min(1), 0, atol=1e-6)
    readings = np.ravel(episode.obs["y"])[:60]
    assert_allclose(readings / 0.05, np.round(readings / 0.05), atol=1e-4)
    assert np.abs(readings - by_hand(episode.action, delay)).max() < 0.025 + 1e-3


def test_a_slope_passes_through_each():
    hardware = Hardware({"y": np.array(0.5)}, np.array([1.0]))
    guard = Guard.of([0], [4], [0], [0], levels=[[0, 4]])

    def through(x):
        within = hardware.moved(jnp.ones((1, 1)), x)
        beyond = hardware.moved(-jnp.ones((1, 1)), x)
        return jnp.concatenate([hardware.rounded("y", x), guard.at_levels(x, x), within, beyond])

    values, slopes = jax.jit(lambda x: jax.jvp(through, (x,), (jnp.ones(1),)))(jnp.array([1.3]))
    assert_allclose(values, [1.5, 0, 1, 0.3], atol=1e-6)
    assert_allclose(slopes, [1, 1, 0.1, 1], atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_a_command_goes_to_the_nearest_level_that_its_rate_limit_allows(seed):
    rng = np.random.default_rng(seed)
    levels = np.sort(rng.uniform(-5, 5, 6))
    most_move = np.diff(levels).max() * rng.uniform(1, 1.8)
    guard = Guard.of(levels[:1], levels[-1:], levels[:1], levels[:1], [most_move], levels=[levels])
    for last, wanted in zip(rng.choice(levels, (50, 1)), rng.uniform(-6, 6, (50, 1)), strict=True):
        allowed = levels[np.abs(levels - last) <= most_move]
        assert guard.at_levels(guard.limited(wanted, last), last) == allowed[np.abs(allowed - wanted).argmin()]


def test_an_integrator_comes_to_the_next_level_and_stops_at_a_bound():
    pid = bound(PID("y", "u", kp=0.01, ki=1.0), reach=2, levels=[[-2, 0, 2]])
    errors = np.repeat([0.9, -0.9], 100)
    commands = in_python(pid, ["y", "y_setpoint"], Script(np.column_stack([-errors, 0 * errors]), {}))[:, 0]
    # Each tick adds 0.09, from 0 up to the threshold of 1, and later from the bound of 2 down to it.
    assert np.flatnonzero(np.diff(commands))[:2].tolist() == [10, 109]


@pytest.mark.skipif(not shutil.which("cc"), reason="There is no C compiler")
def test_an_export_gives_only_its_levels(tmp_path):
    def with_levels(levels):
        loops = PID(["y", "y"], ["a", "b"], kp=[1.0, 0.5], ki=[2.0, 1.0])
        return bound(loops, inputs=("a", "b"), reach=2, most_moves=[2.1, None], hold_ticks=2, levels=[levels, None])

    levels = [-2, 0, 0.3, 2]
    pid = with_levels(levels)
    readings = np.random.default_rng(0).normal(0, 1.5, (80, 2)).astype(np.float32)
    readings[30:40] = np.nan
    script = Script(readings, {60: [1.2, 0.4]})
    wanted = in_python(pid, ["y", "y_setpoint"], script)
    assert set(np.float32(wanted[:, 0])) == set(np.float32(levels)) and wanted[39, 0] == 0
    for played in (
        in_c(surefoot.export(pid, tmp_path / "loop.c"), 2, script),
        in_structured_text(surefoot.export(pid, tmp_path / "loop.st"), 2, script),
        in_onnx(surefoot.export(pid, tmp_path / "loop.onnx"), script),
    ):
        assert (np.float32(played[:, 0]) == np.float32(wanted[:, 0])).all()
        assert_allclose(played[:, 1:], wanted[:, 1:], atol=1e-4)
    assert deployment_of(pid).digest != deployment_of(with_levels([-2, 0, 0.4, 2])).digest


@functools.cache
def room():
    def rates(x, u, p):
        return {"T": (60 * u["heat"] + 10 - x["T"]) / 100}

    plant = Plant(rates, dt=1, states={"T": 30}, inputs={"heat": (0, 1)}, delay=5, levels={"heat": [0, 1]})
    return Task(plant, setpoints={"T": (25, 55)}, duration=100)


class Thermostat(surefoot.Controller):
    hysteresis: jax.Array

    def init(self, command):
        return command

    def propose(self, state, readings):
        error = readings["T_setpoint"] - readings["T"]
        command = jnp.where(jnp.abs(error) > self.hysteresis / 2, 1.0 * (error > 0), state)
        return command, command


def test_the_allowance_for_levels_is_of_the_size_of_a_relay_s_cycle():
    unavoidable = problem_of(room()).unavoidable
    # With half duty, an ideal relay's cycle has a peak to peak of K·L/τ, and a period of 4·L.
    assert 1 < unavoidable["ripple/T"] / (60 * 5.5 / 100) < 2.1
    assert 1 < unavoidable["chatter/heat"] / (2 / 22) < 2


@pytest.mark.long
def test_a_review_passes_a_tight_cycle_and_fails_a_wide_one():
    controllers = {"pi": PID("T", "heat", kp=0.1, ki=0.003)}
    controllers |= {"tight": Thermostat(jnp.array(1.0)), "wide": Thermostat(jnp.array(8.0))}
    reviews = {cell.controller: cell.review for cell in surefoot.assess(controllers, room()).cells}
    assert reviews["pi"].passed and reviews["tight"].passed
    assert [failure.key for failure in reviews["wide"].failures] == ["ripple/T"]


@pytest.mark.long
def test_a_dead_band_is_an_excuse_only_where_the_plant_does_not_rest_by_itself():
    def unavoidable(leak):
        def rates(x, u, p):
            return {"y": u["u"] - leak * x["y"]}

        plant = Plant(rates, dt=0.1, states={"y": 0}, inputs={"u": (-1, 1)}, delay=0.3, deadband={"u": 0.05})
        return problem_of(Task(plant, setpoints={"y": (0, 0.5)}, duration=10)).unavoidable

    assert not unavoidable(leak=1)
    assert unavoidable(leak=0).keys() == {"ripple/y", "chatter/u"}


@pytest.mark.long
def test_an_fmu_has_the_hardware_and_the_allowances_that_its_equations_have(tmp_path):
    given = {"dt": 0.25, "inputs": {"u": (-2, 2)}, "parameters": {"gain": 1.5}, "delay": 0.5}
    given |= {"levels": {"u": [-2, 0, 2]}, "resolution": {"y": 0.01}, "deadband": {"u": 0.1}}
    written = Plant(lambda x, u, p: {"y": p["gain"] * u["u"] - x["y"]}, states={"y": 0}, **given)
    plants = Plant.from_fmu(lag_fmu_3(tmp_path), **given), written
    assert_allclose(*(plant.simulate({"u": 2 * np.sin(np.arange(20))})["y"] for plant in plants), atol=1e-6)
    ours, theirs = (problem_of(Task(plant, setpoints={"y": (0, 1)}, duration=10)).unavoidable for plant in plants)
    assert ours == pytest.approx(theirs, rel=0.05)


@pytest.mark.parametrize(
    ("hardware", "message"),
    [
        ({"levels": {"a": [1]}}, "must list from 2"),
        ({"levels": {"a": 3}}, "must list from 2"),
        ({"levels": {"a": [0, 3]}}, "within that input's bounds"),
        ({"levels": {"y": [0, 1]}}, "no input"),
        ({"resolution": {"a": 0.1}}, "no output"),
        ({"resolution": {"y": -1}}, "resolution"),
        ({"deadband": {"b": 2}}, "input's own unit"),
    ],
)
def test_a_mistake_is_named(hardware, message):
    with pytest.raises(SettingError, match=message):
        plant_with(**hardware)


def test_a_guard_must_fit_the_levels():
    plant = plant_with(levels={"a": [0, 1]})
    assert plant.inputs["a"] == (0, 1)
    with pytest.raises(SettingError, match="one of its levels"):
        Task(plant, setpoints={"y": 1}, duration=9, safe_command={"a": 0.5})
    with pytest.raises(SettingError, match="could never cross"):
        Task(plant, setpoints={"y": 1}, duration=9, rate_limits={"a": 0.5})


@pytest.mark.parametrize(("kp", "ki"), [(3, 0.1), (1, 0.2), (0.5, 0.15)])
def test_tuning_foresees_the_hunting_behind_a_dead_band(kp, ki):
    pole = np.exp(-1 / 50)
    y = integral = position = 0
    outputs = []
    line = [0] * 3
    for _ in range(6000):
        integral += ki * (20 - y)
        position = np.clip(position, *(kp * (20 - y) + integral + np.array([-1, 1])))
        line.append(position)
        y = pole * y + (1 - pole) * line.pop(0)
        outputs.append(y)
    ripple = np.ptp(outputs[-1000:])

    z = np.exp(1j * np.geomspace(1e-4, np.pi, 400))
    plant = (1 - pole) / (z - pole) / z**3
    sensitivity = 1 / (1 + (kp + ki * z / (z - 1)) * plant)

    def is_foreseen(bound):
        return hunting_shortfalls(sensitivity[None], np.abs(plant)[None, None], np.array([[1 / bound]])) > 0

    assert is_foreseen(max(0.8 * ripple, 0.05)) == (ki > 0.1) == (ripple > 0.05)
    assert ki == 0.1 or not is_foreseen(3 * ripple)
