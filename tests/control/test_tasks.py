"""A task's cost and scaling, and the PID on it."""

import control
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import differential_evolution

import surefoot
from surefoot import PID, Plant, Task
from surefoot.errors import SettingError, SpaceError

from support.plants import LAG_PID, lag, lag_task


def test_the_cost_is_its_formula():
    plant = Plant(lag, dt=0.25, states={"y": 0}, inputs={"u": (-2, 2)}, parameters={"gain": 1})
    task = Task(
        plant,
        setpoints={"y": (0.9, 1)},
        limits={"y": (-1, 1)},
        disturbances={"gain": (1, 2)},
        duration=5,
        move_cost=0.3,
        cost=lambda x, u, p: 0.1 * u["u"] ** 2,
    )
    [episode] = surefoot.evaluate(PID("y", "u", 1, 9), task, episodes=1, record=True, info_keys=["broken"]).episodes
    y = np.append(episode.obs["y"][1:], episode.final_obs["y"])
    u = episode.action[:, 0]
    wanted = episode.obs["y_setpoint"]
    cost = abs(wanted - y) / 0.1 + 0.3 * abs(np.diff(u, prepend=0)) / 4 + 100 * np.maximum(y - 1, 0) / 2 + 0.1 * u**2
    assert_allclose(-episode.reward, cost, rtol=1e-4, atol=1e-5)
    assert np.array_equal(episode.info["broken"], y > 1) and (y > 1).any()
    gains = (y - episode.obs["y"] * np.exp(-0.25)) / (1 - np.exp(-0.25)) / u
    assert len(set(wanted)) == 2 and len(u) == 20 and (abs(np.diff(gains)) > 0.005).sum() == 2


def test_losing_the_plant_never_pays():
    plant = Plant(lambda x, u, p: {"y": 5 * x["y"] + u["u"]}, dt=0.1, states={"y": 0}, inputs={"u": (-1, 1)})
    task = Task(plant, setpoints={"y": (-0.1, 0.1)}, duration=30)
    soon, late = (surefoot.evaluate(PID("y", "u", bias=x), task, episodes=1, info_keys=["broken"]) for x in (1, 1e-4))
    assert -np.inf < soon.mean < late.mean and soon.lengths[0] == 300 and soon.info["broken"][0] > 280


def in_units(gain, offset):
    """One plant, whose output and input are `gain` times the plain ones, plus `offset`."""

    def own(*values):
        return tuple(offset + gain * value for value in values)

    def equations(x, u, p):
        return {"y": p["a"] * (u["u"] - offset) - gain * jnp.sin((x["y"] - offset) / gain), "z": x["y"] - x["z"]}

    states = {"y": own(0.1, 0.2), "z": offset}
    plant = Plant(equations, dt=0.3, states=states, inputs={"u": own(-1, 2)}, parameters={"a": (1, 2)}, delay=0.45)
    return Task(plant, setpoints={"y": own(0.5)[0]}, limits={"z": (None, *own(0.55))}, duration=6)


def test_units_do_not_matter():
    plain = in_units(1, 0)
    pascals = in_units(1e5, 273.0)
    pids = PID("y", "u", 0.5, 0.4, 0.1), PID("y", "u", 0.5, 0.4, 0.1, bias=273)
    runs = [
        surefoot.train("trpo-diff", task, base=pid, steps=960) for task, pid in zip((plain, pascals), pids, strict=True)
    ]
    for key in ("episode/return", "base/return", "base/gain"):
        assert runs[1].metrics[-1][key] == pytest.approx(runs[0].metrics[-1][key], rel=0.01)
    assert runs[0].metrics[-1]["base/gain"] > 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"setpoints": {"z": 1}}, "no output"),
        ({"setpoints": {}}, "at least one"),
        ({"limits": {"u": (0, 1)}}, "no state or output"),
        ({"limits": {"y": (None, 0.5)}}, "pass its limits"),
        ({"limits": {"y": (0.1, 2)}}, "start outside its limits"),
        ({"duration": 1e12}, "duration must be"),
        ({"cost": lambda x, u, p: u["v"]}, "cost reads 'v'"),
    ],
)
def test_a_mistake_in_a_task_is_named(changes, message):
    plant = Plant.from_system(control.tf(1, [1, 1]), dt=0.1, inputs={"u": (0, 2)}, outputs=["y"])
    with pytest.raises(SettingError, match=message):
        Task(plant, **{"setpoints": {"y": (0.2, 1)}, "duration": 1} | changes)


def commands_of(pid, readings, setpoint=1.0):
    memory = None
    commands = []
    for reading in readings:
        action, memory = pid.act({"y": reading, "y_setpoint": setpoint}, memory)
        commands.append(action[0])
    return np.array(commands)


def test_a_pid_is_its_transfer_function():
    readings = np.append(0, np.random.default_rng(0).normal(size=30))
    z = control.tf([1, 0], [1], 0.1)
    s = (1 - 1 / z) / 0.1
    on_error = 2 + 3 / s
    on_reading = 0.5 * s / (0.2 * s + 1)
    wanted = control.forced_response(on_error, inputs=1 - readings).outputs
    wanted += 7 - control.forced_response(on_reading, inputs=readings).outputs
    assert_allclose(
        commands_of(PID("y", "u", 2, 3, 0.5, 7, derivative_filter=0.2, dt=0.1), readings), wanted, atol=1e-5
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_a_pid_does_not_wind_up(sign):
    commands = commands_of(PID("y", "u", sign * 0.5, sign * 0.1, dt=1, bounds=(-1, 1)), [0] * 500 + [1.1])
    assert commands[-2:] == pytest.approx(sign * np.array([1, 0.5 - 0.05 - 0.01]))


def test_a_pid_acts_by_itself_as_it_does_on_a_task():
    pid = PID("y", "u", 4, 6, 0.2)
    with pytest.raises(SettingError, match="needs dt"):
        commands_of(pid, [0])
    [episode] = surefoot.evaluate([pid], lag_task(), episodes=1, record=True).episodes
    assert episode.action.max() == 2
    assert_allclose(
        commands_of(pid.bind(lag_task()), episode.obs["y"][:9], episode.obs["y_setpoint"][0]),
        episode.action[:9, 0],
        atol=1e-5,
    )
    with pytest.raises(SpaceError, match="needs one number"):
        commands_of(pid.bind(lag_task()), ["high"])
    with pytest.raises(SettingError, match=r"dt=1 and the plant 0\.25"):
        surefoot.evaluate(PID("y", "u", dt=1), lag_task())


def test_the_tuned_pid_is_as_good_as_a_global_search_in_numpy():
    plant = Plant.from_system(control.tf(-3, [2, 1]), dt=0.5, inputs={"u": (-1, 1)}, outputs=["y"], delay=1)
    task = Task(plant, setpoints={"y": 1}, duration=20)

    def cost(gains):
        kp, ki, kd, smoothing, bias = gains
        y = integral = rate = total = last = 0 * kp
        line = [y, y]
        for _ in range(40):
            rate = (smoothing * rate + y - last) / (smoothing + 0.5)
            last = y
            integral = integral + ki * 0.5 * (1 - y)
            line.append(np.clip(bias + kp * (1 - y) + integral - kd * rate, -1, 1))
            y = y + (1 - np.exp(-0.25)) * (-3 * line[-3] - y)
            total = total + abs(1 - y) + 0.2 * abs(line[-1] - line[-2]) / 2
        return total

    bounds = [(-2, 0)] * 3 + [(0.025, 15), (-1, 1)]
    best = differential_evolution(cost, bounds, popsize=40, rng=0, tol=1e-4, vectorized=True, updating="deferred").fun
    assert -surefoot.evaluate(surefoot.tune_pid(task), task, episodes=1).mean == pytest.approx(best, rel=0.03)


def test_the_tuner_finds_which_input_drives_which_output():
    system = control.ss(-np.eye(2), [[0.1, 1], [-2, 0.1]], np.eye(2), 0)
    plant = Plant.from_system(system, dt=0.5, inputs={"p": (-1, 1), "q": (-1, 1)}, outputs=["v", "w"])
    pid = surefoot.tune_pid(Task(plant, setpoints={"v": (0, 0.5), "w": (0, 0.5)}, duration=8))
    assert (pid.output, pid.input) == (["w", "v"], ["p", "q"]) and pid.ki[0] < 0 < pid.ki[1]
    assert PID(**pid._record())._loops() == pid._loops() != LAG_PID._loops()
