"""The tuner, training, the hand-over, `evaluate`, the review and the C all play one loop."""

import contextlib
import ctypes
import subprocess

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import surefoot
from surefoot import PID, Plant, Task
from surefoot._control.controllers.controller import guarded_law
from surefoot._control.review.experiments import ClosedLoop
from surefoot._control.review.review import review
from surefoot._control.tasks.scenarios import Knots
from surefoot._control.tasks.task import pinned_to, problem_of
from surefoot._control.tuning.pid_search import lane_figures
from surefoot._control.tuning.requirements import Requirements
from surefoot._core.arrays import take_rows
from surefoot._design.deployment import law_on_task
from surefoot._design.hand_over import compared_on_task
from surefoot._design.task_training import TaskEpisodes, training_scenarios

DT = 0.25
TICKS = 24
MOST_MOVE = 0.5
KP = 4.0
KI = 1.5


def lag(x, u, p):
    return {"y": p["gain"] * u["u"] - x["y"] - p["load"]}


def task_of(shift=0.0):
    plant = Plant(
        lag,
        dt=DT,
        states={"y": (0, 0.2 + shift)},
        inputs={"u": (-1, 1.5 + shift)},
        parameters={"gain": (0.8 - shift, 1.2)},
        disturbances={"load": (0, 0.2 + shift)},
        noise={"y": 0.002 + shift / 100},
        delay=(0.1, 0.2 + shift),
    )
    limits = {"y": (None, 1.5 + shift)}
    rates = {"u": MOST_MOVE / DT + shift}
    return Task(plant, setpoints={"y": (0.2, 1 + shift)}, limits=limits, rate_limits=rates, duration=TICKS * DT)


@pytest.fixture(scope="module")
def policy():
    return surefoot.train("trpo-diff", task_of(), base=PID("y", "u", KP, KI), steps=10 * 16 * TICKS).last_policy


def by_hand(scenario, rest, act):
    """The plant's exact response, with the dead time ending within a tick."""
    y = float(scenario.starts["y"])
    last = rest
    rows = []
    for tick in range(TICKS):
        setpoint, load = (np.interp(tick + 0.5, *x) for x in (scenario.setpoints["y"], scenario.disturbances["load"]))
        command = act(y, setpoint, last)
        for held, share in ((last, scenario.delay[0]), (command, 1 - scenario.delay[0])):
            y += (1 - np.exp(-share * DT)) * (scenario.parameters["gain"] * held - load - y)
        rows.append((command, abs(setpoint - y) / 0.8 + 0.2 * abs(command - last) / 2.5))
        last = command
    return np.array(rows).T


def in_c(controller, path):
    source = surefoot.export(controller, path / "loop.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", path / "loop.so", "-lm"], check=True)
    library = ctypes.CDLL(str(path / "loop.so"))

    def start():
        state = np.zeros(1000, np.float32)
        command = np.zeros(1, np.float32)

        def act(y, setpoint, last):
            library.loop_act(np.float32([y, setpoint]).ctypes, state.ctypes, command.ctypes)
            return float(command[0])

        return act

    return start


def textbook_pi():
    integral = 0.0

    def act(y, setpoint, last):
        nonlocal integral
        low = max(last - MOST_MOVE, -1)
        high = min(last + MOST_MOVE, 1.5)
        held = KP * (setpoint - y) + integral
        increment = KI * DT * (setpoint - y)
        integral += np.clip(increment, min(low - held, 0), max(high - held, 0))
        return np.clip(held + increment, low, high)

    return act


@pytest.mark.parametrize("kind", ["pid", "policy"])
def test_random_scenarios_give_one_trace_everywhere(kind, policy, tmp_path):
    whole = task_of()
    policy = policy._with(calibration=None)
    if kind == "pid":
        policy = policy._with(model=policy._model.with_authority(0))
    controller = policy._base if kind == "pid" else policy
    start_c = in_c(controller, tmp_path)
    is_limited = False
    traces = jax.jit(TaskEpisodes.traces)
    for point in np.random.default_rng(0).random((3, problem_of(whole).scenarios.dimensions), np.float32):
        task = pinned_to(whole, point)
        problem = problem_of(task)
        [rest] = problem.spec.guard.rest
        scenario = problem.scenarios.at(point)
        commands, costs = by_hand(scenario, rest, start_c())
        is_limited |= np.isclose(np.abs(np.diff(commands)), MOST_MOVE).any()
        found = {}

        [episode] = surefoot.evaluate(controller, task, episodes=1, record=True).episodes
        found["evaluate"] = episode.action[:, 0], -episode.reward

        loop = ClosedLoop(problem, law_on_task(controller, problem.spec), 0)
        trace = take_rows(review(task, loop, 1, "")[1].trace, 0)
        found["review"] = trace.command[:, 0], trace.cost

        trace = take_rows(compared_on_task(policy, problem, 2, 0)[2], 0)
        found["hand-over"] = trace.command[:, 0], trace.cost

        drawn = training_scenarios(problem, np.ones((1, 2), np.uint32))
        fault = drawn.fault.__class__(np.ones((1, 1)), np.zeros((1, 1)), np.zeros(1), np.zeros((1, 1), bool))
        episodes = TaskEpisodes(problem.process, policy._model.wrapper.law, (), TICKS)
        trace = traces(episodes, policy._model, drawn._replace(fault=fault), np.zeros((TICKS, 1, 1)))
        found["training"] = trace.command[:, 0, 0], trace.cost[:, 0]

        if kind == "pid":
            found["textbook"] = by_hand(scenario, rest, textbook_pi())
            one = problem.scenarios.with_noise(point[None], np.random.default_rng(0))
            fixed = problem.process, guarded_law(controller).law, Requirements.of(problem)
            [[tuned]] = lane_figures(*fixed, np.zeros(1, np.int32), {}, one)["cost"]
            assert tuned == pytest.approx(costs.sum(), rel=1e-3)
        for name, each in found.items():
            assert_allclose(each, [commands, costs], atol=1e-3, err_msg=name)
    assert is_limited


def test_a_task_as_an_environment_has_the_same_noisy_episodes(policy):
    options = {"episodes": 3, "seed": 4, "record": True, "info_keys": ["excess"]}
    for controller in (policy, policy._base):
        simulated = surefoot.evaluate(controller, task_of(), **options)
        stepped = surefoot.evaluate(controller, task_of(), wrappers=[lambda env: env], **options)
        for ours, theirs in zip(simulated.episodes, stepped.episodes, strict=True):
            jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-4), vars(ours), vars(theirs))


@contextlib.contextmanager
def programs_compiled():
    names = []

    def note(event, duration, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def test_other_ranges_set_points_and_limits_compile_nothing_again():
    def whole_path(shift):
        task = task_of(shift)
        pid = surefoot.tune_pid(task)
        run = surefoot.train("trpo-diff", task, base=pid, steps=2 * 16 * TICKS)
        return surefoot.assess({"pid": pid, "policy": run.last_policy}, task).table[0]["mean"]

    first = whole_path(0.0)
    with programs_compiled() as names:
        assert whole_path(0.02) != first
    assert names == []


def test_knots_are_joined_by_lines_and_two_at_one_time_make_a_step():
    rng = np.random.default_rng(0)
    at = jax.jit(jax.vmap(Knots.at, (None, 0)))
    for _ in range(20):
        knots = Knots(np.sort(rng.integers(0, 12, 5)).astype(float), rng.normal(size=5))
        ticks = np.arange(-2, 15)
        assert_allclose(at(knots, ticks), np.interp(ticks + 1e-9, *knots), atol=1e-5)


def test_a_task_owns_its_criteria_and_assess_adds_to_them():
    task = Task(task_of().plant, setpoints={"y": (0.2, 1)}, duration=6, criteria={"gain_margin": 99, "iae": 0})
    pid = PID("y", "u", 1, 1)

    def unmet(**options):
        return [x.split()[0] for x in surefoot.assess({"a": pid}, task, **options).cells[0].review.reasons]

    assert unmet() == ["gain_margin/u", "iae/y"] and unmet(criteria={"gain_margin": 1.1}) == ["iae/y"]
    with pytest.raises(surefoot.errors.SettingError, match="Did you mean 'overshoot'"):
        Task(task.plant, setpoints={"y": 1}, duration=6, criteria={"overshot": 1})
