"""Rest points and the linear models there, against closed forms, python-control and simulation."""

import control
import jax.numpy as jnp
import numpy as np
import pytest

from surefoot import Plant, Task
from surefoot._control.tasks.rest_points import linear_plants, rest_points
from surefoot._control.tasks.task import problem_of

from support.plants import tank

RADIANS = np.geomspace(1e-3, np.pi, 12)


def at_rest(task, count=20):
    problem = problem_of(task)
    scenarios = problem.scenarios.at(problem.scenarios.steps(count, np.random.default_rng(0)))
    rest = rest_points(problem, scenarios, problem.ticks)
    return scenarios, rest, linear_plants(problem, scenarios, rest, problem.ticks)


def test_a_tank_that_starts_empty_rests_where_its_pump_can_hold_it():
    plant = Plant(tank, dt=1, states={"level": 0}, inputs={"inflow": (0, 0.5)}, parameters={"valve": (0.4, 0.6)})
    scenarios, rest, linear = at_rest(Task(plant, setpoints={"level": (0.1, 1)}, duration=40))
    valve = scenarios.parameters["valve"]
    needed = valve * np.sqrt(rest.readings["level_setpoint"])
    assert 0 < rest.is_reachable.sum() < 20
    np.testing.assert_array_equal(rest.is_reachable, needed < 0.5)
    np.testing.assert_array_equal(rest.is_saturated, needed > 0.5)
    inflow = np.minimum(needed, 0.5)
    np.testing.assert_allclose(rest.command[:, 0], inflow, rtol=1e-5)
    np.testing.assert_allclose(rest.readings["level"], (inflow / valve) ** 2, rtol=1e-5)
    np.testing.assert_allclose(linear.poles[:, 0], np.exp(-(valve**2) / inflow / 6), rtol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_random_linear_plants_in_any_units_have_their_own_gain_and_response(seed):
    rng = np.random.default_rng(seed)
    unit = 10.0 ** (4 * seed - 6)
    a = rng.normal(size=(4, 4)) - np.eye(4)
    system = control.ss(a, rng.normal(size=(4, 2)), unit * rng.normal(size=(3, 4)), 0)
    inputs = {"u": (-1e3, 1e3), "v": (-1e3, 1e3)}
    plant = Plant.from_system(system, dt=0.1, inputs=inputs, outputs=["x", "y", "z"], delay={"u": 0.2, "v": 0.025})
    _, rest, linear = at_rest(Task(plant, setpoints={"x": (unit, 2 * unit)}, duration=1))
    # Of all the commands that would do, the one nearest to 0 is taken.
    gain = control.dcgain(system)
    assert rest.is_reachable.all()
    np.testing.assert_allclose(rest.command, rest.readings["x_setpoint"][:, None] * np.linalg.pinv(gain[:1]).T, 1e-3)
    np.testing.assert_allclose(rest.readings["z"], rest.command @ gain[2], rtol=1e-4)
    z = np.exp(1j * RADIANS)
    whole = control.c2d(system, 0.1)
    newer = control.c2d(system, 0.075).B[:, 1:]
    of_v = control.ss(whole.A, np.hstack([newer, whole.B[:, 1:] - newer]), whole.C, 0, 0.1)(z)
    expected = np.stack([whole(z)[:, 0] / z**2, of_v[:, 0] + of_v[:, 1] / z], 1).transpose(2, 0, 1)
    np.testing.assert_allclose(linear.response(RADIANS)[3], expected, rtol=1e-6)


def test_an_unstable_plant_at_a_large_offset_rests_while_a_state_that_acts_on_nothing_drifts():
    def equations(x, u, p):
        above = x["pressure"] - 101_325
        return {"pressure": jnp.sinh(above / 10) + u["valve"] ** 3 + p["load"], "total": 20 + above}

    plant = Plant(
        equations,
        dt=0.1,
        states={"pressure": 101_325, "total": 0},
        inputs={"valve": (-2, 2)},
        disturbances={"load": (-1, 1)},
        outputs=["pressure", "load"],
    )
    _, rest, linear = at_rest(Task(plant, setpoints={"pressure": (101_326, 101_335)}, duration=3))
    above = rest.readings["pressure_setpoint"] - 101_325
    assert rest.is_reachable.all()
    np.testing.assert_allclose(rest.command[:, 0] ** 3, -np.sinh(above / 10) - rest.readings["load"], atol=1e-5)
    np.testing.assert_allclose(np.abs(linear.poles).max(1), np.exp(np.cosh(above / 10) / 100), rtol=1e-6)


def test_a_plant_that_follows_a_clock_never_rests():
    def equations(x, u, p):
        return {"y": u["u"] - x["y"] + 0.1 * x["clock"], "clock": 1.0}

    plant = Plant(equations, dt=0.5, states={"y": 0, "clock": 0}, inputs={"u": (-2, 2)})
    _, rest, linear = at_rest(Task(plant, setpoints={"y": (0, 1)}, duration=5))
    assert not (rest.is_reachable | rest.is_saturated).any()
    np.testing.assert_allclose(rest.readings["clock"], 5)
    np.testing.assert_allclose(rest.command[:, 0], rest.readings["y_setpoint"] - 0.5, atol=0.03)
    assert np.isfinite(linear.response(RADIANS)).all()
