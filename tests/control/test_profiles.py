"""Set points and disturbances over time, and their preview."""

import json

import jax
import numpy as np
import pandas as pd
import pytest

import surefoot
from surefoot import Moves, Profile
from surefoot._control.tasks.courses import Draws
from surefoot._control.tasks.signals import Signals
from surefoot._control.tasks.task import problem_of
from surefoot._learning.runs.records import to_record
from surefoot.errors import SettingError, SpaceError

LAG = surefoot.Plant(
    lambda x, u, p: {"y": u["u"] + p["load"] - x["y"]},
    dt=0.1,
    states={"y": (0, 0.2)},
    inputs={"u": (-4, 4)},
    disturbances={"load": 0},
)
MOVES = Moves((0, 1), speed=(0.3, 0.8), acceleration=(0.5, 1.5))
TARIFFS = [Profile([0, 3], [1, 2], steps=True), Profile([0, 5, 7], [3, 1, 4], steps=True)]
PI = surefoot.PID("y", "u", kp=3, ki=3)


@pytest.fixture(scope="module")
def task():
    return surefoot.Task(
        LAG,
        setpoints={"y": MOVES},
        disturbances={"price": TARIFFS, "load": Profile([0, 10], [0, (-0.5, 0.5)])},
        preview={"y": 0.5, "price": 0.3},
        duration=10,
        cost=lambda x, u, p: 1e-4 * p["price"] * u["u"],
    )


def drawn(given, dt, ticks, count=50):
    course = Signals.read({"y": given}, None, None, dt, ticks).courses["y"]
    rng = np.random.default_rng(0)
    return course.values(Draws(rng.random((count, course.dimensions)), rng.random(count), {}))


def test_a_profile_joins_its_knots_by_lines_or_by_steps():
    rng = np.random.default_rng(0)
    for count in (1, 2, 3, 8, 9, 200):
        times = np.sort(rng.uniform(-2, 12, count))
        values = rng.normal(size=count)
        at = 0.1 * np.arange(101)
        np.testing.assert_allclose(drawn(Profile(times, values), 0.1, 100)[0], np.interp(at, times, values), atol=1e-4)
        held = values[np.maximum(np.searchsorted(times, at, "right") - 1, 0)]
        np.testing.assert_array_equal(drawn(Profile(times, values, steps=True), 0.1, 100)[0], held)
    # 0.07 / 0.01 is a little over 7.
    assert drawn(Profile([0, 0.07, 0.07], [0, 0, 1]), 0.01, 9)[0].tolist() == [0] * 7 + [1] * 3


def test_each_range_of_a_profile_is_drawn_and_none_repeats_a_value():
    values = drawn(Profile([0, (20, 30), 90, 120], [25, (65, 75), None, 40]), 1, 120, count=500)
    assert (values[:, 0] == 25).all() and (values[:, -1] == 40).all()
    assert not np.ptp(values[:, 30:91], axis=1).any()
    np.testing.assert_allclose([values[:, 60].min(), values[:, 60].max()], [65, 75], atol=0.2)
    assert set((values == values[:, 60:61]).argmax(1)) == set(range(21, 31))


def test_a_profile_s_range_is_that_of_the_knots_that_an_episode_reaches():
    days = Profile([-5, -1, 3, 20], [9, 1, 2, 7], steps=True)
    assert Signals.read({"y": days}, None, None, 1, 10).setpoints["y"] == (1, 2)


def test_a_list_is_drawn_from():
    days = np.random.default_rng(0).normal(size=(7, 5))
    values = drawn([Profile(range(5), day) for day in days], 1, 4, count=200)
    np.testing.assert_allclose(np.unique(values, axis=0), np.unique(days, axis=0))


def test_the_columns_of_a_log_stay_in_step_and_skip_their_gaps():
    log = pd.DataFrame({"time": np.arange(1e6), "a": np.arange(1e6), "b": -np.arange(1e6)})
    log.loc[1::2, "a"] = np.nan
    stretches = {name: Profile(log["time"], log[name], start=(0, 9e5)) for name in "ab"}
    courses = Signals.read(None, stretches, None, 1, 20).courses
    a, b = (courses[name].values(Draws(np.zeros((3, 1)), np.array([0, 0.5, 1]), {})) for name in "ab")
    np.testing.assert_array_equal(a, np.array([[0], [4.5e5], [9e5]]) + np.arange(21))
    np.testing.assert_array_equal(b, -a)
    assert len(json.dumps(courses["a"].record())) < 200
    assert repr(stretches["a"]) != repr(Profile(log["time"], 2 * log["a"], start=(0, 9e5)))


@pytest.mark.parametrize("shape", ["trapezoid", "s-curve"])
def test_moves_keep_their_bounds_and_end_at_rest(shape):
    values = drawn(Moves((0, 100), speed=(300, 800), acceleration=(5e3, 15e3), shape=shape), 1e-3, 1000, count=300)
    speed, acceleration, jerk = (np.abs(np.diff(values, order)) / 1e-3**order for order in (1, 2, 3))
    assert 0 <= values.min() < 1 and 99 < values.max() <= 100
    assert 780 < speed.max() <= 800 and 14.5e3 < acceleration.max() <= 15e3 + 1
    assert not speed[:, :20].any() and speed[:, -1].max() < 10
    assert (np.median(jerk.max(1)) > 5e6) == (shape == "trapezoid")


def test_a_move_takes_the_textbook_time():
    values = drawn(Moves((0, 100), speed=200, acceleration=1e4, dwell=0.4, shape="trapezoid"), 1e-3, 800)
    distances = np.abs(values[:, -1] - values[:, 0])
    is_whole = (distances > 4) & (distances < 70)
    times = 1e-3 * np.count_nonzero(np.diff(values), axis=1)
    np.testing.assert_allclose(times[is_whole], distances[is_whole] / 200 + 0.02, atol=2e-3)


@pytest.mark.parametrize("start", [0.2, (0.1, 0.4)])
def test_moves_begin_where_an_output_that_is_no_state_starts(start):
    geared = surefoot.Plant(
        lambda x, u, p: {"shaft": u["u"]},
        dt=0.1,
        states={"shaft": start},
        inputs={"u": (-1, 1)},
        outputs=lambda x, p: {"y": 2 * x["shaft"] + 0.1},
    )
    scenarios = problem_of(surefoot.Task(geared, setpoints={"y": MOVES}, duration=10)).scenarios
    episodes = scenarios.at(scenarios.stratified(10, np.random.default_rng(0)))
    np.testing.assert_allclose(episodes.setpoints["y"].values[:, 0], 2 * episodes.starts["shaft"] + 0.1, atol=1e-6)


def test_a_preview_shows_what_then_comes(task):
    assert task.observation_space["y_preview"].shape == (5,)
    episodes = surefoot.evaluate(PI, task, episodes=8, record=True).episodes
    for episode in episodes:
        obs = episode.obs
        assert obs["y_setpoint"][0] == pytest.approx(obs["y"][0], abs=1e-6)
        for name, present, ticks in (("y", "y_setpoint", 5), ("price", "price", 3)):
            later = np.lib.stride_tricks.sliding_window_view(obs[present][1:], ticks)
            np.testing.assert_array_equal(obs[f"{name}_preview"][: len(later)], later)
    assert {episode.obs["price"][0] for episode in episodes} == {1, 3}


def test_a_tick_costs_the_error_from_where_the_set_point_has_come_to(task):
    episode = surefoot.evaluate(PI, task, episodes=1, record=True).episodes[0]
    obs = episode.obs
    command = episode.action[:, 0]
    move_cost = problem_of(task).description()["move_cost"]
    assert move_cost == pytest.approx(0.2 * 2 * 0.08, rel=0.05)
    ticks = np.arange(1, 99)
    errors = np.abs(obs["y_setpoint"] - obs["y"])[ticks + 1]
    costs = errors + move_cost * np.abs(np.diff(command))[ticks - 1] / 8 + 1e-4 * obs["price"][ticks] * command[ticks]
    np.testing.assert_allclose(-episode.reward[ticks], costs, atol=1e-6)


def test_an_environment_draws_the_courses_that_a_simulation_does(task):
    scenarios = problem_of(task).scenarios
    points = scenarios.stratified(8, np.random.default_rng(0))
    points[:2] = points[:2].round()

    def signals(points):
        return [scenarios.at(points, step_at=tick)[3:5] for tick in (None, 30)]

    traced = jax.jit(jax.vmap(signals))(points)
    for found, wanted in zip(jax.tree.leaves(traced), jax.tree.leaves(signals(points)), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_a_hold_takes_a_smooth_course_s_own_way_and_steps_across_one_that_jumps(task):
    scenarios = problem_of(task).scenarios
    points = scenarios.steps(20, np.random.default_rng(0))
    ticks = np.tile(np.arange(400), (20, 1))
    setpoints = scenarios.at(points, step_at=200).setpoints["y"].on_the_host(ticks)
    assert not np.diff(setpoints[:, :200]).any() and np.abs(np.diff(setpoints)).max() <= 0.08 + 1e-6
    assert {0, 1} <= set(setpoints[:, -1])
    prices = scenarios.at(scenarios.as_loads(points), step_at=200).disturbances["price"].on_the_host(ticks)
    assert (np.diff(prices).nonzero()[1] == 199).all() and np.abs(np.diff(prices)).max() == 3


def test_a_review_gives_the_following_error_and_no_figures_of_steps(task):
    review = surefoot.assess({"pi": PI}, task).cells[0].review
    episodes = surefoot.evaluate(PI, task, episodes=100, record=True).episodes
    peak = max(np.abs(episode.obs["y_setpoint"] - episode.obs["y"]).max() for episode in episodes)
    assert review.figures["following_error/y"] == pytest.approx(peak, rel=0.25)
    assert review.passed and review.figures["overshoot/y"] is None
    assert any("price has 2 fixed profiles" in note for note in review.notes)


def test_a_record_makes_the_same_courses_again():
    given = {"a": MOVES, "b": TARIFFS, "c": Profile([0, (1, 2), 3], [(0, 1), 2, None], start=(0, 1))}
    for name, recorded in json.loads(json.dumps(to_record(given), allow_nan=False)).items():
        np.testing.assert_array_equal(drawn(recorded, 0.1, 100), drawn(given[name], 0.1, 100))


def test_a_config_file_gives_profiles_and_a_preview(tmp_path):
    (tmp_path / "config.yaml").write_text(
        """
        task:
          setpoints: {y: {times: [0, [2, 3], 9], values: [0.1, [0.5, 1], null]}}
          disturbances: {load: {positions: [-1, 1], speed: 1, acceleration: 5e0}}
          preview: {y: 0.5}
          duration: 10
        """
    )
    keywords = surefoot.read_config(tmp_path / "config.yaml")["env_kwargs"]
    description = problem_of(surefoot.Task(LAG, **keywords)).description()
    assert description["preview"] == {"y": 0.5} and description["disturbances"] == {"load": [-1, 1]}
    assert description["courses"]["y"] == [{"times": [0, [2, 3], 9], "values": [0.1, [0.5, 1], None]}]


def test_a_controller_holds_its_command_through_a_bad_preview(task):
    class Ahead(surefoot.Controller):
        def init(self, command):
            return {}

        def propose(self, state, readings):
            return readings["y_preview"][-1:], state

    obs = {"y": 0, "y_setpoint": 0, "price": 1, "y_preview": [1, 1, 1, 1, 2], "price_preview": [1, 1, 1]}
    for controller in (Ahead(), Ahead().bind(task)):
        command, memory = controller.act(obs)
        assert command == 2
        command, memory = controller.act(obs | {"y_preview": [1, np.nan, 1, 1, 3]}, memory)
        assert command == 2 and controller.status(memory) == surefoot.Status.BAD_OBSERVATION
    with pytest.raises(SpaceError, match="5 for 'y_preview'"):
        controller.act(obs | {"y_preview": [1, 2]})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Profile([0, 1], [1]), "2 times and 1 values"),
        (lambda: Profile([], []), "first knot"),
        (lambda: Profile([0, 1], [None, 1]), "first knot"),
        (lambda: Profile([0, (1, 3), 2], [1, 2, 3]), "overlap"),
        (lambda: Profile([0, 1], [1, np.inf]), "finite"),
        (lambda: Profile([0, 1], [1, "high"]), r"values\[1\]"),
        (lambda: Profile(pd.date_range("2026", periods=2), [1, 2]), "not dates"),
        (lambda: Moves(1, speed=1, acceleration=1), "to move within"),
        (lambda: Moves((0, 1), speed=(0, 1), acceleration=1), "above 0"),
        (lambda: drawn([TARIFFS[0], 3], 1, 5), "only profiles"),
        (lambda: drawn({"time": [0]}, 1, 5), "keywords of a Profile"),
        (lambda: surefoot.Task(LAG, setpoints={"y": 1}, duration=10, preview={"y": 0}), "preview"),
        (lambda: surefoot.Task(LAG, setpoints={"y": 1}, duration=10, preview={"u": 1}), "no set point or dist"),
        (lambda: surefoot.Task(LAG, setpoints={"y": 1}, duration=10, disturbances={"laod": TARIFFS}), "load"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(SettingError, match=message):
        make()
