"""Tasks with no set point, weights and terminal costs, from the cost of a tick to a design."""

import functools
import importlib
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import surefoot
from surefoot import PID, Plant, Profile, Task
from surefoot._control.tasks.stake import Stake
from surefoot._control.tasks.task import problem_of
from surefoot._control.tuning.band_coordinates import BandCoordinates
from surefoot._control.tuning.lessons import with_lessons
from surefoot._control.tuning.pid_coordinates import PidCoordinates
from surefoot._control.tuning.trials import Pool, Sizes
from surefoot._design.rig.step_log import Steps
from surefoot._design.rig.trials import Trials
from surefoot.errors import SettingError

from support.exports import Script, in_c, in_python
from support.plants import lag_fmu

DT = 0.25
TICKS = 40
BAND = (1, 3)
PI = PID("y", "u", kp=1, ki=1, bias=2, setpoint=2)


def room(x, u, p):
    return {"y": u["u"] - x["y"]}


def bill(x, u, p):
    return p["scale"] * DT * u["u"] + p["charge"]


def worth(x, p):
    return -p["scale"] * x["y"] ** 2


def plant_of(scale=1.0, charge=0.0, **options):
    """The scale and the charge are parameters, so that tasks which differ in them share what is compiled."""
    parameters = {"scale": scale, "charge": charge}
    return Plant(room, dt=DT, states={"y": 2}, inputs={"u": (0, 4)}, parameters=parameters, **options)


@functools.cache
def heating(scale=1.0, charge=0.0):
    return Task(plant_of(scale, charge), limits={"y": BAND}, cost=bill, duration=TICKS * DT)


def held(command):
    return PID("y", "u", bias=command, setpoint=0)


def after_each_tick(command):
    return command + (2 - command) * np.exp(-DT * np.arange(1, TICKS + 1))


def cost_of(controller, task):
    return -surefoot.evaluate(controller, task, episodes=2).mean


def test_a_cost_has_its_weights_its_bill_and_its_terminal_cost():
    options = {"setpoints": {"y": 2.5}, "limits": {"y": BAND}, "move_cost": 0, "duration": TICKS * DT}
    task = Task(plant_of(0.1), weights={"y": 3}, cost=bill, terminal_cost=worth, **options)
    y = after_each_tick(1.5)
    assert cost_of(held(1.5), task) == pytest.approx(
        3 * (2.5 - y).sum() / 2 + 0.1 * TICKS * DT * 1.5 - 0.1 * y[-1] ** 2, rel=1e-3
    )
    described = problem_of(task).description()
    assert described["weights"] == {"y": 3} and described["has_terminal_cost"]


def test_the_whole_cost_follows_any_change_of_unit_and_a_broken_limit_never_pays():
    rng = np.random.default_rng(0)
    plain = np.array([cost_of(held(command), heating()) for command in (1.01, 0.95, 0)])
    assert plain[0] == pytest.approx(TICKS * DT * 1.01, rel=0.01) and (np.diff(plain) > 0).all()
    for scale in 10 ** rng.uniform(-6, 6, 3):
        charge = scale * rng.uniform(-30, 30)
        costs = [cost_of(held(command), heating(scale, charge)) for command in (1.01, 0.95, 0)]
        assert_allclose((np.array(costs) - TICKS * charge) / scale, plain, rtol=1e-3)


def test_a_penalty_keeps_costs_in_order():
    rng = np.random.default_rng(0)
    for usual, amount, share in zip(
        rng.normal(0, 100, 20), rng.uniform(0.1, 10, 20), rng.uniform(0, 50, 20), strict=True
    ):
        costs = np.sort(rng.normal(usual, 30, 50))
        penalised = Stake(usual, amount, 0).penalised(costs, share)
        assert (np.diff(penalised) > 0).all() and (penalised > costs).all()


@pytest.mark.parametrize(("scale", "charge"), [(1e-5, 0), (1e5, -1e5 * DT), (1, 50)], ids=["small", "even", "fixed"])
def test_a_tuned_pid_rests_just_inside_the_cheap_end_of_its_band(scale, charge):
    task = heating(scale, charge)
    played = surefoot.evaluate(surefoot.tune_pid(task), task, episodes=1, record=True)
    y = played.episodes[0].obs["y"]
    assert y.min() > 1 and y[TICKS // 4 :].mean() < 1.05


def test_a_review_has_the_bill_and_the_time_outside_and_no_errors(tmp_path):
    study = surefoot.assess({"pi": PI, "cold": held(0.5)}, heating(), out=tmp_path / "review.html")
    sound, cold = (cell.review for cell in study.cells)
    assert sound.passed and sound.figures["bill"] == pytest.approx(TICKS * DT * 2, rel=1e-4)
    # The loop's gain at half the sampling rate is (kp + ki·dt/2)·tanh(dt/2).
    assert sound.figures["gain_margin/u"] == pytest.approx(1 / ((1 + DT / 2) * np.tanh(DT / 2)), rel=0.01)
    assert not any(word in str(sound) for word in ("offset", "overshoot", "iae", "windup", "unreachable"))
    assert cold.figures["time_outside/y"] == DT * (after_each_tick(0.5)[:-1] < 1).sum() and not cold.passed
    assert "Control of y" in (tmp_path / "review.html").read_text()


def test_several_outputs_each_have_a_band_of_their_own(tmp_path):
    def rooms(x, u, p):
        return {"y": u["u"] - x["y"], "z": u["v"] - x["z"]}

    plant = Plant(rooms, dt=DT, states={"y": 2, "z": 2}, inputs={"u": (0, 4), "v": (0, 4)})
    task = Task(plant, limits={"y": BAND, "z": BAND}, cost=lambda x, u, p: u["u"] + u["v"], duration=TICKS * DT)
    sound = PID(["y", "z"], ["u", "v"], kp=1, ki=1, bias=2, setpoint=2)
    cold = PID(["y", "z"], ["u", "v"], kp=[1, 0], ki=[1, 0], bias=[2, 0.5], setpoint=2)
    study = surefoot.assess({"sound": sound, "cold": cold}, task, out=tmp_path / "review.html")
    sound, cold = (cell.review for cell in study.cells)
    assert sound.passed and sound.figures["bill"] == pytest.approx(4 * TICKS, rel=1e-4)
    assert cold.figures["time_outside/y"] == 0 and not cold.passed
    assert cold.figures["time_outside/z"] == DT * (after_each_tick(0.5)[:-1] < 1).sum()


def test_a_hold_that_failed_is_tuned_on_as_a_hold():
    def draughty(x, u, p):
        return {"y": u["u"] - x["y"] - p["draught"]}

    plant = Plant(draughty, dt=DT, states={"y": 2}, inputs={"u": (0, 4)}, disturbances={"draught": (0, 1.5)})
    # An episode has small steps of the load, and a hold has one across its range.
    stairs = Profile([0, 2, 4, 6], [0, 0.5, 1, 1.5], steps=True)
    task = Task(plant, limits={"y": (1.65, 3)}, disturbances={"draught": stairs}, duration=TICKS * DT)
    review = surefoot.assess({"pi": PI}, task).cells[0].review
    assert [each.key for each in review.failures] == ["worst_case_excess"] and not review.figures["broken_episodes"]

    pool = Pool(with_lessons(problem_of(task), review), np.random.default_rng(0))
    _, load = pool.trials(Sizes(1, 1, 1, 0)).episodes.disturbances["draught"].on_the_host(np.tile(range(TICKS), (2, 1)))
    assert load[-1] == 1.5 and set(load) <= {0, 1.5}


def test_a_correction_moves_the_operating_point_of_a_base_that_integrates(tmp_path):
    run = surefoot.train("trpo-diff", heating(1e-3, -5e-3), base=PI, steps=60 * 16 * TICKS, out=tmp_path)
    y = surefoot.evaluate(surefoot.load(tmp_path), heating(), episodes=1, record=True).episodes[0].obs["y"]
    assert run.metrics[-1]["base/beaten"] and y.min() > 1 and y[-1] < 1.15


@pytest.mark.skipif(not shutil.which("cc"), reason="There is no C compiler")
def test_a_pid_with_a_hysteresis_is_a_thermostat_in_python_and_in_c(tmp_path):
    task = Task(plant_of(levels={"u": [0, 4]}), limits={"y": BAND}, duration=TICKS * DT)
    thermostat = PID("y", "u", kp=1, bias=2, setpoint=2, hysteresis=0.5).bind(task)
    readings = np.append(1, np.random.default_rng(0).uniform(1.5, 2.5, 100)).astype(np.float32)
    wanted = []
    for y in readings:
        wanted.append(4 if y < 1.75 else 0 if y > 2.25 else wanted[-1])
    script = Script(readings[:, None], {})
    surefoot.save(thermostat, tmp_path / "thermostat.safetensors")
    assert in_python(surefoot.load(tmp_path / "thermostat.safetensors"), ["y"], script)[:, 0].tolist() == wanted
    assert in_c(surefoot.export(thermostat, tmp_path / "relay.c"), 1, script)[:, 0].tolist() == wanted


def test_a_trial_on_a_rig_compares_costs_of_either_sign():
    commands = np.repeat(np.float32([2.0, 2.1, 1.9, 1.2, 1.3, 1.1]), TICKS)[:, None]
    task = Task(plant_of(), limits={"y": BAND}, cost=lambda x, u, p: u["u"] - 1.6, duration=TICKS * DT)
    steps = Steps({"y": commands[:, 0]}, commands, np.arange(6 * TICKS) % TICKS, np.repeat([0, 1], 3 * TICKS))
    trials = Trials(problem_of(task), steps)
    assert trials.compared(1, 0).ratio < 1 and trials.compared(0, 1).is_worse


def test_a_config_file_names_its_costs(tmp_path):
    (tmp_path / "task.yaml").write_text(f"task: {{cost: '{__name__}:bill', terminal_cost: '{__name__}:worth'}}")
    assert surefoot.read_config(tmp_path / "task.yaml")["env_kwargs"] == {"cost": bill, "terminal_cost": worth}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weights": {"y": 2}}, "weights names 'y', which has no set point"),
        ({"weights": {"y": -1}, "setpoints": {"y": 2}}, r"weights\['y'\] must be"),
        ({"terminal_cost": lambda x, p: x["z"]}, "terminal_cost reads 'z'"),
        ({"terminal_cost": lambda x, p: jnp.ones(2)}, "terminal_cost must give one number"),
        ({"cost": 3}, "cost must be a function"),
        ({"criteria": {"windup/u": 1}}, "the task has no set point"),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(SettingError, match=message):
        Task(plant_of(), limits={"y": BAND}, duration=TICKS * DT, **changes)


@pytest.mark.parametrize("levels", [None, {"u": [0, 4]}])
def test_a_schedule_starts_at_the_pid_s_own_set_point_with_or_without_an_integrator(levels):
    signals = {"disturbances": {"charge": (0, 1)}, "preview": {"charge": 1}}
    problem = problem_of(Task(plant_of(levels=levels), limits={"y": BAND}, cost=bill, duration=TICKS * DT, **signals))
    plain = BandCoordinates.of(PidCoordinates.of(problem, [("y", "u")], np.ones(1), None, has_derivative=True))
    scheduled = plain.with_a_schedule(problem, None, np.zeros(plain.size))
    readings = {"y": 1.9, "charge": 0.3, "charge_preview": np.linspace(0, 1, 4)}
    assert_allclose(scheduled.blank().act(readings)[0], plain.blank().act(readings)[0], rtol=1e-6)


@pytest.mark.long
def test_a_thermostat_is_tuned_to_its_starts():
    plant = Plant(
        lambda x, u, p: {"y": (u["u"] - x["y"]) / 4}, dt=DT, states={"y": 2}, inputs={"u": (0, 4)}, levels={"u": [0, 4]}
    )
    task = Task(plant, limits={"y": BAND}, cost=lambda x, u, p: u["u"], duration=50, criteria={"starts": 10})
    design = surefoot.design(task, structure="pid")
    commands = surefoot.evaluate(design.controller, task, episodes=1, record=True).episodes[0].action[:, 0]
    assert design.review.figures["starts/u"] == (np.diff(commands) > 0).sum() in (8, 9, 10)


@pytest.mark.long
def test_a_batch_is_driven_late_where_only_its_end_is_worth_anything():
    """The best command of each tick is in proportion to what is left of it at the end."""
    plant = Plant(room, dt=DT, states={"y": 0}, inputs={"u": (0, 4)})
    options = {"cost": lambda x, u, p: DT * u["u"] ** 2, "terminal_cost": lambda x, p: -5 * x["y"]}
    task = Task(plant, duration=TICKS * DT, **options)
    left = -np.diff(np.exp(-DT * np.arange(TICKS + 1)))
    best = -((5 * left) ** 2).sum() / (4 * DT)
    design = surefoot.design(task, structure=["pid", "network"])
    assert design.structure == "network" and best < design.costs["network"] < 0.65 * best < design.costs["pid"]


def fed_batch():
    def culture(x, u, p):
        growth = p["rate"] * x["sugar"] / (0.5 + x["sugar"] + x["sugar"] ** 2 / 20)
        dilution = u["feed"] / x["volume"]
        sugar = dilution * (200 - x["sugar"]) - 2 * growth * x["cells"]
        return {"cells": (growth - dilution) * x["cells"], "sugar": sugar, "volume": u["feed"]}

    states = {"cells": (0.9, 1.1), "sugar": 2, "volume": 1}
    plant = Plant(culture, dt=0.1, states=states, inputs={"feed": (0, 0.1)}, parameters={"rate": (0.35, 0.45)})
    limits = {"volume": (None, 1.5), "sugar": (None, 15)}
    return Task(plant, limits=limits, terminal_cost=lambda x, p: -x["cells"] * x["volume"], duration=12)


def test_a_fed_batch_keeps_its_margins_along_the_way():
    """Its only rest has no cells, and tuning on that gave a phase margin of 1°."""
    design = surefoot.design(fed_batch(), structure="pid")
    # The sugar that is there at the start would only double the cells.
    assert design.passed and design.costs["pid"] < -25


@pytest.mark.long
def test_a_store_buys_cheap_and_sells_dear_at_a_negative_cost():
    plant = Plant(lambda x, u, p: {"charge": u["power"]}, dt=DT, states={"charge": (1, 2)}, inputs={"power": (-2, 2)})
    tariff = Profile([0, (5, 7), (11, 13), (17, 19)], [(10, 20), (40, 60), (10, 20), (40, 60)], steps=True)
    options = {"disturbances": {"price": tariff}, "preview": {"price": 4}, "duration": 24}
    task = Task(plant, limits={"charge": (0, 5)}, cost=lambda x, u, p: DT * p["price"] * u["power"], **options)
    design = surefoot.design(task)
    # It can at best buy 3.5 and then 5 at 15, and sell 5 twice at 50.
    assert design.passed and -373 < design.costs[design.structure] < -300


@pytest.mark.long
@pytest.mark.parametrize("structure", ["scheduled-pid", "network"])
def test_the_example_s_office_is_preheated(structure, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "building")
    design = surefoot.design(importlib.import_module("building").task, structure=["pid", structure])
    assert all(review.passed for review in design.reviews.values())
    assert design.costs[structure] < 0.97 * design.costs["pid"]


@pytest.mark.long
@pytest.mark.parametrize("recipe", ["trpo", "ppo", "trpo-model"])
def test_other_recipes_lower_a_bill_too(recipe):
    task = Task(plant_of(), limits={"y": BAND}, cost=lambda x, u, p: 1e4 * u["u"], duration=TICKS * DT)
    run = surefoot.train(recipe, task, base=PI, steps=3_000 if recipe == "trpo-model" else 60_000)
    assert cost_of(run.policy, task) < 0.9 * cost_of(PI, task)


@pytest.mark.long
def test_a_band_is_kept_on_an_fmu(tmp_path):
    plant = Plant.from_fmu(lag_fmu(tmp_path), dt=DT, inputs={"u": (-3, 3)}, parameters={"gain": (0.8, 1.2)})
    task = Task(plant, limits={"y": (-1, 1)}, cost=lambda x, u, p: -x["y"], duration=TICKS * DT)
    design = surefoot.design(task, structure="pid")
    assert design.passed and design.costs["pid"] < -0.8 * TICKS
