"""The compiled model that an experiment on a simulator gives."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import surefoot
from surefoot import PID, Plant, Task
from surefoot._control.controllers.controller import guarded_law
from surefoot._control.identification.experiment import surrogate_task
from surefoot._control.simulation import simulate
from surefoot._control.tasks.rest_points import linear_plants, rest_points
from surefoot._control.tasks.task import is_compiled, problem_of
from surefoot.errors import SettingError

from support.plants import lag_fmu, tank

RADIANS = np.array([0.01, 0.1, 0.3, 1])


@pytest.fixture(scope="module")
def fmu(tmp_path_factory):
    return lag_fmu(tmp_path_factory.mktemp("fmu"))


@pytest.fixture(scope="module")
def tasks(fmu):
    parameters = {"gain": (0.6, 1.4), "rate": (0.5, 1)}
    plant = Plant.from_fmu(fmu, dt=0.25, inputs={"u": (-3, 3)}, parameters=parameters, noise={"y": 0.01}, delay=0.5)
    keywords = {"limits": {"y": (None, 1.5)}, "rate_limits": {"u": 4}, "criteria": {"overshoot": 0.2}}
    task = Task(plant, setpoints={"y": (0.2, 1)}, duration=25, **keywords)
    return task, surrogate_task(task, 0)


def responses_of(task, shares):
    """Give [point, frequency] at rest, with the parameters at these shares of their ranges."""
    problem = problem_of(task)
    middle = np.full((len(shares), problem.scenarios.dimensions), 0.5, np.float32)
    scenarios = problem.scenarios.at(problem.scenarios.with_parameters(middle, np.array(shares)))
    return linear_plants(problem, scenarios, rest_points(problem, scenarios, 0), 0).response(RADIANS)[..., 0, 0]


def cost_on(task, pid):
    """`evaluate` draws other episodes for a simulator than for a compiled plant, and this the same."""
    problem = problem_of(task)
    rng = np.random.default_rng(0)
    fitted = problem.scenarios.parameter_corners(8, rng)
    points = problem.scenarios.with_parameters(
        problem.scenarios.stratified(30, rng), fitted[np.arange(30) % len(fitted)]
    )
    scenarios = problem.scenarios.with_noise(points, rng)
    return simulate(problem.process, guarded_law(pid.bind(task)), scenarios).trace.cost.sum()


def test_it_is_the_same_task_on_a_compiled_plant(tasks):
    task, surrogate = tasks
    assert is_compiled(surrogate) and not is_compiled(task)
    own, other = map(problem_of, tasks)
    assert other.is_compiled and other.spec == own.spec
    assert other.description() == own.description() | {"dynamics": "surrogate"}


def test_it_has_the_fmus_response_at_the_middle_and_at_each_corner(tasks):
    shares = np.array([[0.5, 0.5], [0, 0], [0, 1], [1, 0], [1, 1]])
    gain = 0.6 + 0.8 * shares[:, :1]
    pole = np.exp(-0.25 * (0.5 + 0.5 * shares[:, 1:]))
    z = np.exp(1j * RADIANS)
    assert_allclose(responses_of(tasks[1], shares), gain * (1 - pole) / (z - pole) / z**2, rtol=0.01)


@pytest.mark.long
def test_at_the_fitted_parameters_a_controller_costs_the_same_on_both(tasks):
    own, other = (cost_on(task, PID("y", "u", 0.6, 0.4)) for task in tasks)
    assert other == pytest.approx(own, rel=0.01)


@pytest.mark.long
def test_an_unstable_fmu_is_run_under_a_loop(fmu):
    plant = Plant.from_fmu(fmu, dt=0.1, inputs={"u": (-3, 3)}, parameters={"rate": -0.5})
    surrogate = surrogate_task(Task(plant, setpoints={"y": (-1, 1)}, duration=12), 0)
    pole = np.exp(0.05)
    assert_allclose(responses_of(surrogate, [[0.5]])[0], (1 - pole) / (np.exp(1j * RADIANS) - pole), rtol=0.02)


@pytest.mark.long
def test_a_nonlinear_plant_with_a_measured_load_keeps_its_cost():
    plant = Plant(
        tank, dt=1, states={"level": 0.5}, inputs={"inflow": (0, 1)}, disturbances={"valve": (0.4, 0.6)}, delay=1.5,
        outputs=["level", "valve"],
    )  # fmt: skip
    task = Task(plant, setpoints={"level": (0.2, 0.9)}, duration=100)
    pid = PID("level", "inflow", 0.6, 0.08, bias=0.35)
    surrogate = surrogate_task(task, 0)
    for controller in (pid, dataclasses.replace(pid, feedforward={"valve": 0.7})):
        own, other = (cost_on(each, controller) for each in (task, surrogate))
        assert other == pytest.approx(own, rel=0.03)


@pytest.mark.long
def test_a_clock_and_a_constant_among_the_outputs_stay_at_their_starts():
    def rates(x, u, p):
        return {"y": u["u"] - x["y"], "clock": 1.0, "constant": 0.0}

    plant = Plant(rates, dt=0.25, states={"y": 0, "clock": 0, "constant": 3}, inputs={"u": (-2, 2)})
    surrogate = surrogate_task(Task(plant, setpoints={"y": (0, 1)}, duration=20), 0)
    response = surrogate.plant.simulate({"u": np.ones(400)})
    assert [response[name][-1] for name in plant.outputs] == pytest.approx([1, 0, 3], abs=0.005)


@pytest.mark.long
@pytest.mark.parametrize(
    ("rate", "message"),
    [
        (lambda x, u: 0.2 + 0.01 * jnp.tanh(u["u"]), "runs away, and no regulator"),
        (lambda x, u: 0 * u["u"], "No input moves y"),
    ],
    ids=["runaway", "dead"],
)
def test_a_plant_that_cannot_be_held_is_refused(rate, message):
    plant = Plant(lambda x, u, p: {"y": rate(x, u)}, dt=1, states={"y": 0}, inputs={"u": (-1, 1)})
    with pytest.raises(SettingError, match=message):
        surrogate_task(Task(plant, setpoints={"y": (0, 1)}, duration=60), 0)


def test_a_duration_of_a_few_ticks_is_refused(tasks):
    with pytest.raises(SettingError, match="at least 16 times dt, not 8"):
        surrogate_task(Task(tasks[0].plant, setpoints={"y": 1}, duration=2), 0)


@pytest.mark.long
def test_a_design_is_tuned_in_the_model_and_passes_on_the_fmu(tasks):
    task, _ = tasks
    design = surefoot.design(task, structure=["pid", "state-space"], progress=False)
    assert design.passed and not design.review._problem.is_compiled
    assert design.costs["state-space"] < 1.05 * design.costs["pid"]


@pytest.mark.long
def test_a_pid_that_is_tuned_on_an_fmu_keeps_its_margins(tasks):
    task, _ = tasks
    figures = surefoot.assess({"tuned": surefoot.tune_pid(task)}, task).cells[0].review.figures
    assert all(x >= 1.45 for key, x in figures.items() if key.startswith("gain_margin"))
    assert all(x >= 29 for key, x in figures.items() if key.startswith("phase_margin"))
