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

from support.grids import further
from support.plants import lag, readings_of, tank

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
    a = np.array([[-1, 2], [-3, -0.5]])
    b = np.array([[1, 0.5], [0, 2]])
    c = np.array([[1, 0], [1, 1]])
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
    a = np.array([[-1.0, 0], [1, -1]])
    openings = np.array([0.0, 1, 2])
    flows = np.array([0.0, 0.5, 2])

    def valve(x, u, p):
        rates = a @ jnp.array([x["a"], x["b"]]) + flows[:2][::-1] * 2 * jnp.interp(u["u"], openings, flows)
        return {"a": (openings * rates[0])[1], "b": rates[1]}

    plant = Plant(valve, dt=0.25, states={"a": 0, "b": 0}, inputs={"u": (0, 2)})
    for duration in (5, 6):
        task = surefoot.Task(plant, setpoints={"b": 0.5}, duration=duration)
        [episode] = surefoot.evaluate(surefoot.PID("b", "u", bias=1), task, episodes=1, record=True).episodes
        exact = 0.5 * (1 - 3 * np.exp(-2))
        assert_allclose([episode.obs["b"][8], plant.simulate({"u": [1] * 9})["b"][8]], exact, atol=1e-4)


def test_arrays_in_equations_leave_the_compiled_code_of_the_user_alone():
    matrix = np.array([[-1.0, 0], [1, -1]])
    traces = []

    @jax.jit
    def own(x):
        traces.append(x)
        return jnp.linalg.solve(matrix, x)

    def chain(x, u, p):
        state = jax.lax.cond(u["u"] > 9, jnp.zeros_like, jax.nn.relu, jnp.array([x["a"], x["b"]]))
        rates = matrix @ state - jnp.linalg.solve(matrix, jnp.array([1.0, -1])) * u["u"]
        return {"a": rates[0], "b": rates[1]}

    own(jnp.ones(2))
    plant = Plant(chain, dt=0.25, states={"a": 0, "b": 0}, inputs={"u": (0, 2)})
    assert plant.simulate({"u": [1] * 9})["b"][8] == pytest.approx(1 - 3 * np.exp(-2), abs=1e-6)
    assert_allclose(own(jnp.ones(2)), [-1, -2])
    assert len(traces) == 1


def test_other_numbers_compile_nothing_and_a_changed_global_is_noticed(caplog):
    captured = {"area": 3.0}

    def own_tank(x, u, p):
        return {"level": (u["inflow"] - p["valve"] * jnp.sqrt(x["level"])) / captured["area"]}

    def rise(shift):
        ranges = {"states": {"level": (0, shift)}, "inputs": {"inflow": (0, 1 + shift)}, "delay": (0.5, 0.6 + shift)}
        plant = Plant(own_tank, dt=1, parameters={"valve": (0.4, 0.5 + shift)}, **ranges)
        Task(plant, setpoints={"level": (0.2, 0.8 + shift)}, limits={"level": (0, 2 + shift)}, duration=30)
        return plant.simulate({"inflow": [1] * 4}, parameters={"valve": 0, "level": 0})["level"]

    rise(0.1)
    with jax.log_compiles():
        assert np.diff(rise(0.2))[-1] == pytest.approx(1 / 3)
    assert not [message for message in caplog.messages if "XLA compilation" in message]
    captured["area"] = 4.0
    assert np.diff(rise(0.2))[-1] == pytest.approx(1 / 4)


def pressure(x, u, p):
    return {"p": (u["fan"] - (x["p"] - p["zero"])) / 10}


def gauge(x, p):
    return {"gauge": x["p"] - p["zero"]}


@pytest.mark.parametrize(("zero", "outputs"), [(101_325, None), (2**27, gauge)])
def test_a_slow_plant_moves_beside_a_large_offset(zero, outputs):
    given = {"states": {"p": zero}, "inputs": {"fan": (-20, 20)}, "parameters": {"zero": zero}, "outputs": outputs}
    plant = Plant(pressure, dt=0.01, **given)
    [name] = plant.outputs
    offset = 0 if outputs else zero
    task = Task(plant, setpoints={name: (offset - 10, offset + 10)}, duration=60)
    found = readings_of(task, np.full((6000, 1), 3))[name]
    resolution = np.spacing(np.float32(offset + 10))
    assert_allclose(found - offset, 3 - 3 * np.exp(-np.arange(6000) / 1000), atol=1e-5 + resolution)


@pytest.mark.long
def test_a_run_whose_plant_has_since_begun_to_keep_its_rounding_resumes_with_new_episodes(tmp_path):
    def task_at(zero):
        plant = Plant(pressure, dt=1, states={"p": zero}, inputs={"fan": (-20, 20)}, parameters={"zero": zero})
        return Task(plant, setpoints={"p": (zero - 10, zero + 10)}, duration=60)

    surefoot.train("a2c", task_at(0), steps=16, num_envs=2, rollout_steps=8, out=tmp_path)
    with pytest.warns(UserWarning) as said:
        run = surefoot.resume(tmp_path, env=task_at(101_325), steps=32)
    assert len(run.metrics) == 2 and any("new episodes" in str(each.message) for each in said)


def test_a_reading_that_single_precision_cannot_resolve_is_refused():
    plant = Plant(pressure, dt=1, states={"p": 1e8}, inputs={"fan": (-20, 20)}, parameters={"zero": 1e8})
    with pytest.raises(SettingError, match=r"p moves by 20 around 100000000.*deviation"):
        Task(plant, setpoints={"p": (1e8 - 10, 1e8 + 10)}, duration=60)


def test_a_state_that_has_settled_whenever_a_tick_ends_is_not_too_stiff():
    def motor(x, u, p):
        return {"current": (u["volts"] - x["current"] - 0.1 * x["speed"]) / 0.001, "speed": 1000 * x["current"]}

    given = {"dt": 0.05, "inputs": {"volts": (-24, 24)}, "outputs": ["speed"]}
    commands = 48 * np.round(COMMANDS[:, :1]) - 24
    exact = Plant.from_system(control.tf(1e6, [1, 1000, 1e5]), **given).simulate({"volts": commands[:, 0]})
    task = Task(Plant(motor, states={"current": 0, "speed": 0}, **given), setpoints={"speed": (0, 200)}, duration=2)
    assert_allclose(readings_of(task, commands)["speed"], exact["speed"], atol=0.1)


def sensed_lag(x, u, p):
    sensor = p["a"] * p["b"] * p["c"]
    return {"tank": (u["u"] - x["tank"]) / 20, "y": (x["tank"] - x["y"]) / sensor}


def sensor_task(**ranges):
    others = dict.fromkeys("defgh", (0, 1))
    plant = Plant(sensed_lag, dt=1, states={"tank": 0, "y": 0}, inputs={"u": (0, 1)}, parameters=ranges | others)
    return Task(plant, setpoints={"y": (0.3, 0.7)}, duration=60)


@pytest.mark.parametrize("ranges", [{"a": (0.02, 2), "b": 1, "c": 1}, dict.fromkeys("abc", (0.25, 3))])
def test_the_stiffest_corner_is_integrated_rightly(ranges):
    sensor = np.prod([np.min(each) for each in ranges.values()])
    wanted = control.step_response(control.tf(1, [20, 1]) * control.tf(1, [sensor, 1]), np.arange(60)).outputs
    assert_allclose(readings_of(sensor_task(**ranges), np.ones((60, 1)), point=0)["y"], wanted, atol=1e-3)


@pytest.mark.parametrize("least", [1e-3, 1e-7, 0])
def test_a_corner_that_is_too_stiff_is_named(least):
    with pytest.raises(SimulatorError, match=f"too stiff for its dt where a={least:g}"):
        sensor_task(a=(least, 2), b=1, c=1)


@pytest.mark.parametrize("duration", [120, further(1000)])
def test_a_singular_point_that_only_a_command_at_its_bound_reaches_is_no_reason_to_refuse(duration):
    def cone(x, u, p):
        return {"level": (u["inflow"] - 0.5 * jnp.sqrt(x["level"])) / (12 * x["level"] ** 2)}

    plant = Plant(cone, dt=1, states={"level": (0.3, 0.7)}, inputs={"inflow": (0, 1)})
    task = Task(plant, setpoints={"level": (0.2, 0.9)}, limits={"level": (0.1, 1)}, duration=duration)
    inflow = 0.25 + 0.2 * COMMANDS[:, :1]
    assert_allclose(readings_of(task, inflow)["level"], plant.simulate({"inflow": inflow[:, 0]})["level"], atol=1e-4)


@pytest.mark.long
def test_a_stiffness_that_only_a_long_episode_reaches_is_integrated_rightly():
    def warming(x, u, p):
        return {"heat": u["u"] / 1000, "y": (x["heat"] - x["y"]) * (0.1 + 20 * x["heat"] ** 4)}

    plant = Plant(warming, dt=1, states={"heat": 0, "y": 0}, inputs={"u": (0, 1)})
    found = readings_of(Task(plant, setpoints={"y": (0.5, 1)}, duration=2000), np.ones((1000, 1)))
    assert_allclose(found["y"], plant.simulate({"u": np.ones(1000)})["y"], atol=1e-4)


def check_against_python_control(system, parameters=None, atol=2e-3):
    """Under a constant input, python-control's linear interpolation of it is exact."""
    plant = Plant.from_system(system, dt=0.25, inputs={"u": (0, 2)}, outputs=["y"], parameters=parameters)
    accurate = {"max_step": 0.05}
    response = control.input_output_response(system, np.arange(30) / 4, 1, params=parameters, solve_ivp_kwargs=accurate)
    in_a_task = readings_of(Task(plant, setpoints={"y": (0, 2)}, duration=7.5), np.ones((30, 1)))
    for found in (plant.simulate({"u": np.ones(30)}), in_a_task):
        assert_allclose(found["y"][1:], np.ravel(response.outputs)[1:], atol=atol)


def test_a_nonlinear_system_is_given_the_time_and_may_feed_its_input_through():
    def rates(t, x, u, p):
        return [(p.get("gain", 1) + jnp.sin(t)) * u[0] - x[0]]

    system = control.nlsys(rates, lambda t, x, u, p: x[0] + u[0] ** 2 / 2 + t / 9, states=1, inputs=1, outputs=1)
    check_against_python_control(system, {"gain": 1.5})
    with pytest.raises(SettingError, match="'gian', which the system neither has nor reads"):
        Plant.from_system(system, dt=1, inputs={"u": (0, 1)}, parameters={"gian": (1, 2)})
    with pytest.raises(SettingError, match="'z', which is no state"):
        Plant.from_system(system, dt=1, inputs={"u": (0, 1)}, states={"z": 1})


def test_a_nested_interconnection_with_feedback_agrees_with_python_control():
    valve = control.nlsys(None, lambda t, x, u, p: jnp.minimum(u, p["most"]), inputs=1, outputs=1, params={"most": 9})
    lead = control.ss(control.tf([1, 2], [1, 1]))
    lag = control.ss(control.tf(2, [1, 0.5]))
    check_against_python_control(control.feedback(lag * (valve * lead), 0.5), {"most": 0.7})
    with pytest.raises(SettingError, match="interconnection has an algebraic loop"):
        Plant.from_system(control.feedback(valve * lead), dt=1, inputs={"u": (0, 1)})
