"""Feedforward from a preview: its arithmetic, its exports, and how it is tuned."""

import dataclasses
import json

import fmpy
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot
from surefoot._control.controllers.controller import guarded_law
from surefoot._control.controllers.deployment import deployment_of
from surefoot._control.controllers.pid import as_pid
from surefoot._control.tasks.task import problem_of
from surefoot._control.tuning.anticipating import _reading_the_unmeasured, first_terms
from surefoot._control.tuning.inverse_model import speed_factor
from surefoot._control.tuning.operating_points import OperatingPoints
from surefoot._control.tuning.passages import with_passage
from surefoot._control.tuning.tunables import tunable_of
from surefoot.errors import SettingError

from support import exports

DT = 0.01
MASS = 2.0
FRICTION = 0.5
MOVES = surefoot.Moves((0, 1), speed=(0.5, 1), acceleration=(1, 3))
TERM = {"reading": "x_setpoint", "to": "force", "acceleration": MASS, "friction": FRICTION, "friction_speed": 0.02}
SPEED = {"reading": "x_setpoint", "to": "v", "speed": 1.0}
PLAIN = surefoot.PID("x", "force", kp=400, ki=2000, kd=40, derivative_filter=0, derivative_weight=1)
CASCADE = surefoot.PID(
    ["x", "v"], "force", kp=[400, 40], ki=[2000, 0], setpoint=[None, 0], preview=[TERM | {"lead": 0.015}, SPEED]
)


def slide(x, u, p):
    return {"x": x["v"], "v": (u["force"] - FRICTION * jnp.tanh(x["v"] / 0.02)) / MASS}


def task_of(**keywords):
    plant = surefoot.Plant(slide, dt=DT, states={"x": (0, 1), "v": 0}, inputs={"force": (-20, 20)}, delay=DT)
    return surefoot.Task(plant, **{"setpoints": {"x": MOVES}, "preview": {"x": 6 * DT}, "duration": 3} | keywords)


@pytest.fixture(scope="module")
def task():
    return task_of()


def peak_error(controller, task):
    episodes = surefoot.evaluate(controller, task, episodes=20, record=True).episodes
    return max(np.abs(episode.obs["x_setpoint"] - episode.obs["x"]).max() for episode in episodes)


def test_the_terms_are_exact_on_a_parabola():
    rng = np.random.default_rng(0)
    for _ in range(100):
        ticks = rng.integers(2, 12)
        parabola = np.polynomial.Polynomial(rng.normal(size=3))
        values = parabola(0.5 * np.arange(ticks + 1))
        gains = dict(zip(("value", "speed", "acceleration", "friction"), rng.normal(size=4), strict=True))
        shaping = {"lead": rng.uniform(0, ticks / 2), "window": rng.uniform(0, 8), "friction_speed": rng.integers(2)}
        pid = surefoot.PID("x", "u", dt=0.5, preview={"reading": "load", "to": "u"} | gains | shaping)
        command, _ = pid.act({"x": 0, "x_setpoint": 0, "load": values[0], "load_preview": values[1:]})
        speed = parabola.deriv()(shaping["lead"])
        change = np.interp(shaping["lead"], 0.5 * np.arange(ticks + 1), values) - values[0]
        direction = np.tanh(speed) if shaping["friction_speed"] else np.sign(speed)
        assert command[0] == pytest.approx(np.dot([*gains.values()], [change, speed, parabola.deriv(2)(0), direction]))


def test_a_derivative_weight_of_one_differentiates_the_error():
    pid = surefoot.PID("x", "u", kd=2, derivative_filter=0, derivative_weight=1, dt=0.5)
    first, memory = pid.act({"x": 1, "x_setpoint": 5})
    assert first == 0 and pid.act({"x": 2, "x_setpoint": 9}, memory)[0] == 2 * (7 - 4) / 0.5


def test_an_observer_hears_only_the_feedback():
    matrices = ([[0.5]], [[1.0]], [[2.0]], [[3.0]], "x_error", "u")
    plain = surefoot.StateSpace(*matrices, b_applied=[[0.1]], dt=1)
    ahead = dataclasses.replace(plain, preview={"reading": "x_setpoint", "to": "u", "value": 4, "lead": 1})
    readings = {"x": 0, "x_setpoint": 1, "x_preview": [3]}
    memories = [None, None]
    for _ in range(3):
        commands, memories = zip(*map(surefoot.Controller.act, (plain, ahead), [readings] * 2, memories), strict=True)
        assert commands[1] == pytest.approx(commands[0] + 8)


def test_feedforward_of_the_true_plant_leaves_little_to_the_feedback(task):
    assert peak_error(CASCADE, task) < 0.05 * peak_error(PLAIN, task)


def test_a_passage_shows_the_inverse_model_and_the_plant_in_motion(task):
    at_rest = problem_of(task)
    problem = with_passage(at_rest, guarded_law(PLAIN.bind(task)).law)
    [term] = first_terms(problem)
    assert term["acceleration"] == pytest.approx(MASS, rel=0.1) and term["friction"] == pytest.approx(FRICTION, rel=0.2)
    assert term["lead"] == pytest.approx(1.5 * DT, abs=0.4 * DT)
    assert speed_factor(problem.passage, "v", "x", DT) == pytest.approx(1, rel=0.01)
    steps = problem.scenarios.steps(96, np.random.default_rng(0))
    gains = []
    for each in (at_rest, problem):
        points = OperatingPoints.of(each, steps)
        place = np.searchsorted(points.frequencies, DT)
        # A free mass has a gain of 1 here.
        gains.append(np.abs(points.response[0, 0, :, place]).max() * MASS * (points.frequencies[place] / DT) ** 2)
    assert gains[0] < 0.1 and gains[1] == pytest.approx(1, rel=0.02)


def test_each_number_that_goes_to_an_input_is_tuned(task):
    tunable = tunable_of(CASCADE, problem_of(task))
    tuned = tunable.controller(tunable.coordinates.law(np.ones(tunable.coordinates.size)))
    term, expected = tuned.preview
    assert expected == SPEED and term.keys() == CASCADE.preview[0].keys()
    assert all(term[name] > CASCADE.preview[0][name] for name in ("acceleration", "friction", "friction_speed", "lead"))


def test_a_state_space_law_comes_to_read_a_load_that_only_its_preview_shows(task):
    spec = problem_of(task).spec
    load = dataclasses.replace(spec.previews[0], name="load", centre=3.0, is_setpoint=False)
    plain = surefoot.StateSpace([[0.5]], [[1]], [[2]], [[3]], "x_error", "force", first=[[4]])
    assert _reading_the_unmeasured(plain, spec).b == plain.b
    wider = _reading_the_unmeasured(plain, dataclasses.replace(spec, previews=(load,)))
    assert (wider.readings, wider.d, wider.first, wider.rest) == (
        ("x_error", "load"),
        ((3, 0),),
        ((4, 0),),
        {"load": 3},
    )


def test_the_terms_are_saved_shown_and_in_the_digest(task):
    assert repr(as_pid(json.loads(json.dumps(CASCADE._record())))) == repr(CASCADE)
    assert "acceleration 2" in str(CASCADE.standard_form())
    spec = problem_of(task).spec
    longer = dataclasses.replace(spec, previews=(dataclasses.replace(spec.previews[0], ticks=7),))
    others = [dataclasses.replace(CASCADE, preview=terms) for terms in ([TERM, SPEED], [TERM], None)]
    controllers = [CASCADE._bound(longer), *(each.bind(task) for each in (CASCADE, *others))]
    assert len({deployment_of(each).digest for each in controllers}) == len(controllers)


def test_every_export_reads_the_preview_and_guards_it(task, tmp_path):
    controller = CASCADE.bind(task)
    spec = problem_of(task).spec
    obs = surefoot.evaluate(controller, task, episodes=1, record=True).episodes[0].obs
    rows = np.column_stack([obs[name] for name in spec.reading_names]).astype(np.float32)[:120]
    rows[100, -1] = np.nan
    flat = exports.Script(rows, {})
    by_name = exports.Script([list(spec.unflattened(row).values()) for row in rows], {})
    wanted = exports.in_python(controller, spec.reading_names, by_name)
    assert np.flatnonzero(wanted[:, 1]).tolist() == [100] and np.ptp(wanted[:, 0]) > 2
    paths = {suffix: surefoot.export(controller, tmp_path / f"slide.{suffix}") for suffix in ("c", "st", "fmu", "onnx")}
    assert "float x_preview[6];" in paths["c"].with_suffix(".h").read_text()
    for found in (
        exports.in_c(paths["c"], 1, flat),
        exports.in_structured_text(paths["st"], 1, by_name),
        exports.in_fmu(fmpy.extract(paths["fmu"], tmp_path / "fmu"), DT, flat),
        exports.in_onnx(paths["onnx"], by_name),
    ):
        np.testing.assert_allclose(found, wanted, atol=0.01)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ({"to": "force"}, "name a reading"),
        (TERM | {"accel": 1}, "acceleration"),
        (TERM | {"lead": -1}, "lead"),
        (TERM | {"lead": 1}, "longer than the preview"),
        (TERM | {"reading": "x"}, "x_setpoint"),
        (TERM | {"to": "forse"}, "neither sets nor reads"),
    ],
)
def test_mistakes_are_named(task, term, message):
    with pytest.raises(SettingError, match=message):
        dataclasses.replace(PLAIN, preview=term).bind(task)


@pytest.mark.long
def test_a_design_follows_within_its_criterion_and_finds_the_plant():
    task = task_of(criteria={"following_error": 5e-4})
    design = surefoot.design(task, structure=["pid", "state-space"], progress=False)
    assert all(review.passed for review in design.reviews.values())
    assert design.review.figures["overshoot/x"] is None
    assert design.controllers["pid"].output == ["x", "v"]
    assert design.controllers["pid"].preview[0]["acceleration"] == pytest.approx(MASS, rel=0.1)


@pytest.mark.long
@pytest.mark.parametrize("recipe", ["trpo-diff", "ppo", "trpo-model"])
def test_a_policy_trains_on_a_preview_and_is_saved_and_exported(task, recipe, tmp_path):
    settings = {"model_updates": 1, "steps": 1200} if recipe == "trpo-model" else {"steps": 1}
    run = surefoot.train(recipe, task, base=CASCADE, hidden=(8,), out=tmp_path / "run", progress=False, **settings)
    assert json.loads((tmp_path / "run" / "run.json").read_text())["task"]["preview"] == {"x": pytest.approx(6 * DT)}
    obs = {"x": 0.5, "v": 0, "x_setpoint": 0.5, "x_preview": 0.5 + 1e-4 * np.arange(1, 7) ** 2}
    loaded = surefoot.load(tmp_path / "run", last=True)
    assert loaded.act(obs)[0] == pytest.approx(run.last_policy.act(obs)[0], abs=1e-4)
    surefoot.export(loaded, tmp_path / "policy.c")


@pytest.mark.long
def test_a_fed_batch_that_never_rests_passes_along_its_profile():
    def culture(x, u, p):
        growth = p["rate"] * x["sugar"] / (0.5 + x["sugar"])
        dilution = u["feed"] / x["volume"]
        sugar = dilution * (100 - x["sugar"]) - 2 * growth * x["cells"]
        return {"cells": (growth - dilution) * x["cells"], "sugar": sugar, "volume": u["feed"]}

    plant = surefoot.Plant(
        culture,
        dt=0.05,
        states={"cells": (0.9, 1.1), "sugar": 1, "volume": 10},
        inputs={"feed": (0, 2)},
        parameters={"rate": (0.25, 0.3)},
        outputs=["sugar"],
        noise={"sugar": 0.005},
    )
    recipe = surefoot.Profile([0, (2, 4), 10], [1, (1.5, 2), (0.8, 1.2)])
    task = surefoot.Task(plant, setpoints={"sugar": recipe}, preview={"sugar": 0.5}, duration=10)
    design = surefoot.design(task, structure="pid", progress=False)
    assert design.passed and design.controller.preview
    assert any("never comes to rest" in note for note in design.review.notes)
