"""States that are arrays, and equations that take the time."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import surefoot
from surefoot import PID, Plant, Task
from surefoot._control.tasks.rest_points import rest_points
from surefoot._control.tasks.task import problem_of
from surefoot.errors import SettingError

from support.plants import readings_of

CELLS = 5
CONDUCTION = (np.eye(CELLS, k=1) + np.eye(CELLS, k=-1) - 2.2 * np.eye(CELLS)) / 4


def rod(x, u, p):
    return {"T": CONDUCTION @ x["T"] + jnp.eye(CELLS)[0] * x["heater"], "heater": u["power"] - x["heater"]}


def rod_plant(**changes):
    start = np.linspace(0, 1, CELLS)
    return Plant(rod, **{"dt": 0.5, "states": {"T": start, "heater": 0}, "inputs": {"power": (0, 2)}} | changes)


def test_an_array_follows_its_matrix():
    a = scipy.linalg.block_diag(CONDUCTION, -1.0, 0.0)
    a[0, CELLS] = a[CELLS, -1] = 1
    plant = rod_plant(outputs=lambda x, p: {"ends": x["T"][:: CELLS - 1], "mean": x["T"].mean()})
    assert plant.outputs == ["ends[0]", "ends[1]", "mean"]
    states = np.array([scipy.linalg.expm(a * k / 2) @ [*np.linspace(0, 1, CELLS), 0, 1.5] for k in range(20)])
    played = plant.simulate({"power": [1.5] * 20})
    assert_allclose(played["ends[1]"], states[:, CELLS - 1], atol=1e-6)
    assert_allclose(played["mean"], states[:, :CELLS].mean(1), atol=1e-6)
    model = plant.linearize(mean=1)
    assert model.state_labels == [*(f"T[{k}]" for k in range(CELLS)), "heater"]
    assert_allclose(model.A, a[:-1, :-1], atol=1e-6)


def test_an_array_s_name_stands_for_its_cells_and_a_cost_gets_it_whole():
    plant = rod_plant(outputs=["T"], noise={"T": 0.1, "T[1]": 0}, states={"T": (0, np.ones(CELLS)), "heater": 0})
    assert plant._noise.tolist() == [0.1, 0, 0.1, 0.1, 0.1]
    task = Task(
        plant, setpoints={"T[2]": 1}, limits={"T": (None, 1.5)}, duration=10, cost=lambda x, u, p: 1e4 * x["T"].max()
    )
    [episode] = surefoot.evaluate(
        PID("T[1]", "power", kp=0, bias=2, setpoint=0), task, episodes=1, record=True
    ).episodes
    true = readings_of(task, np.full((20, 1), 2))
    assert true["T[0]"].max() > 1.5 and [name for name, *_ in problem_of(task).spec.limits] == plant.outputs
    assert -episode.reward[-1] == pytest.approx(1e4 * episode.obs["T[0]"][-1], rel=0.12)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"states": {"T": np.zeros(CELLS), "heater": np.zeros(CELLS), "T[1]": 0}}, "twice"),
        ({"states": {"T": np.full(CELLS, np.nan), "heater": 0}}, "must be finite"),
        ({"states": {"T": np.zeros(0), "heater": 0}}, "0 cells"),
        ({"states": {"T": np.zeros(3), "heater": 0}}, "The plant's function raised"),
        ({"outputs": ["T[5]"]}, "no state"),
        ({"noise": {"T": np.ones(2)}}, "has the shape"),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(SettingError, match=message):
        rod_plant(**changes)


def test_a_rate_must_have_its_state_s_shape():
    with pytest.raises(SettingError, match=r"the shape \(3,\) for T"):
        Plant(lambda x, u, p: {"T": jnp.diff(x["T"])}, dt=1, states={"T": np.ones(3)}, inputs={"u": (0, 1)})


def forced(x, u, p, t):
    return {"y": u["u"] - x["y"] + jnp.sin(4 * t), "bill": jnp.where(t >= 2.1, 3.0, 1.0)}


def test_the_time_is_exact_within_a_tick_and_at_a_switch():
    def outputs(x, p, t):
        return x | {"t": t}

    plant = Plant(forced, dt=0.3, states={"y": 0, "bill": 0}, inputs={"u": (-1, 1)}, outputs=outputs)
    t = 0.3 * np.arange(40)
    y = (np.sin(4 * t) - 4 * np.cos(4 * t) + 4 * np.exp(-t)) / 17
    exact = {"t": t, "y": y, "bill": t + 2 * np.maximum(t - 2.1, 0)}
    task = Task(plant, setpoints={"y": 0}, duration=12)
    for played, tolerance in ((plant.simulate({"u": 0 * t}), 1e-6), (readings_of(task, np.zeros((40, 1))), 1e-4)):
        for name, values in exact.items():
            assert_allclose(played[name], values, atol=tolerance)


def test_an_argument_with_a_default_is_not_the_time():
    plant = Plant(lambda x, u, p, rate=2.0: {"y": rate}, dt=1, states={"y": 0}, inputs={"u": (0, 1)})
    assert plant.simulate({"u": [0, 0]})["y"][1] == pytest.approx(2)


@pytest.mark.long
def test_the_time_is_frozen_for_a_linear_model_and_runs_in_a_review():
    def fouling(x, u, p, t):
        return {"y": u["u"] * (1 + t / 10) - x["y"]}

    plant = Plant(fouling, dt=0.25, states={"y": 0}, inputs={"u": (-2, 2)}, delay=0.5)
    model = plant.linearize(y=1, t=10, pade_order=0)
    assert plant.outputs == model.state_labels == ["y"] and pytest.approx(2) == model.B
    task = Task(plant, setpoints={"y": (0.2, 1)}, duration=20)
    problem = problem_of(task)
    rest = rest_points(problem, problem.scenarios.at(np.ones((1, problem.scenarios.dimensions))), 80)
    assert rest.is_reachable.all() and rest.command == pytest.approx(1 / 3, rel=0.01)
    [cell] = surefoot.assess({"pi": PID("y", "u", kp=0.3, ki=0.3)}, task).cells
    # At the end of an episode the loop is 0.9·exp(−0.625·s)/s, which has a gain margin of 2.8.
    assert cell.review.figures["gain_margin/u"] == pytest.approx(2.7, rel=0.15)
