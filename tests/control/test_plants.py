"""A plant's simulation, against SciPy's and python-control's."""

import math

import control
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import surefoot
from surefoot import Plant, Task
from surefoot.errors import SettingError, SimulatorError

from support.plants import lag, tank

COMMANDS = np.random.default_rng(0).uniform(0, 1, (30, 2))
LAG = {"dt": 0.1, "states": {"y": 0}, "inputs": {"u": (-2, 2)}, "parameters": {"gain": 1}}


def played(plant, commands):
    """The readings of a task, which runs in single precision with the substeps that it has chosen."""
    task = Task(plant, setpoints={plant.outputs[0]: (0, 1)}, duration=len(commands) * plant.dt)
    key = jax.random.key(0)
    first, state = task.reset(key)
    readings = jax.lax.scan(lambda state, action: task.step(key, state, action)[1::-1], state, jnp.array(commands))[1]
    return {name: np.append(first[name], readings[name][:-1]) for name in plant.outputs}


def test_equations_with_a_dead_time_of_part_of_a_tick_agree_with_scipy():
    plant = Plant(tank, dt=1, states={"level": 0.64}, inputs={"inflow": (0, 1)}, parameters={"valve": 0.5}, delay=2.25)
    levels = [0.64]

    def slope(time, level, inflow):
        return (inflow - 0.5 * np.sqrt(level)) / 3

    for quarter in range(4 * 29):
        inflow = 0.4 if quarter < 9 else COMMANDS[(quarter - 9) // 4, 0]  # 0.4 holds the start still
        levels.append(solve_ivp(slope, (0, 0.25), levels[-1:], args=[inflow], rtol=1e-11, atol=1e-12).y[0, -1])
    assert_allclose(plant.simulate({"inflow": COMMANDS[:, 0]})["level"], levels[::4], atol=1e-7)
    assert_allclose(played(plant, COMMANDS[:, :1])["level"], levels[::4], atol=1e-4)


def test_a_tank_runs_dry_and_fills_again():
    plant = Plant(tank, dt=1, states={"level": 0.25}, inputs={"inflow": (0, 1)}, parameters={"valve": 0.5})
    inflow = np.repeat([0, 0.25], [10, 90])
    for level in (plant.simulate({"inflow": inflow})["level"], played(plant, inflow[:, None])["level"]):
        assert_allclose(level[:11], np.maximum(0.5 - np.arange(11) / 12, 0) ** 2, atol=1e-3)
        assert level[-1] == pytest.approx(0.25, abs=1e-3)


@pytest.mark.parametrize("lag_time", [1e-3, 1e-5, 1e-9])
def test_a_stiff_plant_is_integrated_rightly_or_refused(lag_time):
    def stiff(x, u, p):
        return {"quick": (u["u"] - x["quick"]) / lag_time, "y": x["quick"] - x["y"]}

    plant = Plant(stiff, dt=0.1, states={"quick": 0, "y": 0}, inputs={"u": (0, 1)}, outputs="y")
    exact = Plant.from_system(control.tf(1, [lag_time, 1 + lag_time, 1]), dt=0.1, inputs={"u": (0, 1)}, outputs=["y"])
    wanted = exact.simulate({"u": np.ones(20)})["y"]
    assert_allclose(wanted[1:], 1 - np.exp(-0.1 * np.arange(1, 20)) / (1 - lag_time), atol=1e-6)
    if lag_time > 1e-4:
        assert_allclose(played(plant, np.ones((20, 1)))["y"], wanted, atol=1e-4)
        return
    with pytest.raises(SimulatorError, match="stiff"):
        played(plant, np.ones((20, 1)))
    if lag_time < 1e-6:
        with pytest.raises(SimulatorError, match="stiff"):
            plant.simulate({"u": np.ones(20)})


@pytest.mark.parametrize("form", ["continuous", "discrete", "nonlinear"])
def test_a_system_of_two_inputs_and_outputs_agrees_with_python_control(form):
    a, b, c = np.array([[-1, 2], [-3, -0.5]]), np.array([[1, 0.5], [0, 2]]), np.array([[1, 0], [1, 1]])
    labels = {"inputs": ["p", "q"], "outputs": ["v", "w"]}
    system = control.ss(a, b, c, 0, **labels)
    fine = control.c2d(system, 0.05)
    delayed = np.column_stack([np.pad(COMMANDS[:, i].repeat(4), (ticks, 0))[:120] for i, ticks in enumerate((6, 1))])
    wanted = control.forced_response(fine, inputs=delayed.T).outputs[:, ::4]
    if form == "nonlinear":
        system = control.nlsys(lambda t, x, u, _: a @ x + b @ u, lambda t, x, u, _: c @ x, states=2, **labels)
    given = {"inputs": {"q": (-1, 1), "p": (-1, 1)}, "outputs": ["w", "v"], "delay": {"p": 0.3, "q": 0.05}}
    plant = Plant.from_system(fine if form == "discrete" else system, dt=0.2, **given)
    for found in (plant.simulate(dict(zip("pq", COMMANDS.T, strict=True))), played(plant, COMMANDS[:, ::-1])):
        assert_allclose([found["v"], found["w"]], wanted, atol=3e-4)


def test_a_transfer_matrix_with_a_disturbance_and_a_feedthrough():
    system = control.tf([[[2], [1, 0]]], [[[3, 1], [1, 1]]])
    plant = Plant.from_system(system, dt=0.5, inputs={"u": (0, 1)}, disturbances={"load": (0, 1)}, outputs=["y"])
    time = 0.5 * np.arange(9)
    assert_allclose(plant.simulate({"u": np.ones(9), "load": 3})["y"], 2 - 2 * np.exp(-time / 3) + 3 * np.exp(-time))


@pytest.mark.parametrize(
    ("dynamics", "changes", "message"),
    [
        (lambda x, u, p: {"y": math.sqrt(x["y"])}, {}, "jax.numpy"),
        (lambda x, u, p: {"y": 1 if x["y"] > 0 else 0}, {}, "jnp.where"),
        (lambda x, u, p: {"y": p["gian"]}, {}, "Did you mean 'gain'"),
        (lambda x, u, p: {"z": 0}, {}, r"gives \['z'\], but its states are \['y'\]"),
        (lambda x, u, p: [0], {}, "must give a dict"),
        (lag, {"inputs": {"u": 1}}, r"a \(low, high\) for each"),
        (lag, {"parameters": {"gain": (2, 1)}}, "low end first"),
        (lag, {"noise": {"z": 1}}, "no output"),
        (lag, {"outputs": ["u"]}, "no state or disturbance"),
        (lag, {"delay": 1e9}, "delay must be between"),
    ],
)
def test_a_mistake_in_a_plant_is_named(dynamics, changes, message):
    with pytest.raises(SettingError, match=message):
        Plant(dynamics, **LAG | changes)


@pytest.mark.parametrize(("changes", "message"), [({"dt": 0.25}, "whole multiple"), ({"delay": 0.15}, "delay must be")])
def test_a_discrete_system_keeps_its_own_clock(changes, message):
    with pytest.raises(SettingError, match=message):
        Plant.from_system(control.tf(1, [1, -0.5], 0.1), **{"dt": 0.2, "inputs": {"u": (0, 1)}} | changes)


def test_equations_may_hold_arrays_and_serve_one_task_after_another():
    """JAX remembers the precision of such an array, and a plant is traced in both."""
    a, openings, flows = np.array([[-1.0, 0], [1, -1]]), np.array([0.0, 1, 2]), np.array([0.0, 0.5, 2])

    def valve(x, u, p):
        rates = a @ jnp.array([x["a"], x["b"]]) + flows[:2][::-1] * 2 * jnp.interp(u["u"], openings, flows)
        return {"a": (openings * rates[0])[1], "b": rates[1]}

    plant = Plant(valve, dt=0.25, states={"a": 0, "b": 0}, inputs={"u": (0, 2)})
    for duration in (5, 6):
        task = surefoot.Task(plant, setpoints={"b": 0.5}, duration=duration)
        [episode] = surefoot.evaluate(surefoot.PID("b", "u", bias=1), task, episodes=1, record=True).episodes
        exact = 0.5 * (1 - 3 * np.exp(-2))
        assert_allclose([episode.obs["b"][8], plant.simulate({"u": [1] * 9})["b"][8]], exact, atol=1e-4)
