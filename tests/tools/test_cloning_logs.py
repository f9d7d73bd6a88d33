"""Real logs give a right clone or a refusal."""

import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import surefoot
from surefoot._cli.main import main
from surefoot._core.episode import steps_of
from surefoot._core.spaces import ActionLayout, ObservationLayout
from surefoot._data.datasets import read_episodes
from surefoot._data.log import Log
from surefoot.errors import SettingError, SpaceError

from support.build import SMALL, quick_train
from support.driving import drive, small_learner
from support.envs import Counter, box

SMALL_CLONE = {"gradient_steps": 1000, **SMALL}
QUICK = {"gradient_steps": 1000, "hidden": [16, 16], "critic_hidden": [16]}
LAYOUTS = ObservationLayout(box()), ActionLayout(box(-100, 100))
READINGS = np.random.default_rng(0).uniform(58, 62, (500, 2))
VALVE = 50 + 10 * (READINGS[:, :1] - READINGS[:, 1:])
TREND = pd.DataFrame({"SP": READINGS[:, 0], "PV, °C": READINGS[:, 1], "OP=%": VALVE[:, 0], "cost": -VALVE[:, 0]})
NAMES = {"observations": ["SP", "PV, °C"], "actions": {"OP=%": (0, 100)}}


def cloned(obs, action, bounds=(0, 100), **settings):
    own = {"observation_space": box(shape=obs.shape[1:]), "action_space": box(*bounds)}
    return surefoot.clone((obs, action), **own, **QUICK | settings)


def error_of(made, obs, action):
    return np.sqrt(np.mean((made.policy.act_batch(obs)[0] - action) ** 2))


def test_a_log_is_cloned_by_its_own_headings_with_no_environment(tmp_path, capsys):
    TREND.mask(np.arange(2000).reshape(500, 4) == 41).to_csv(tmp_path / "trend.txt", sep=";", decimal=",", na_rep="Bad")
    words = ["clone", str(tmp_path / "trend.txt"), "--out", str(tmp_path / "run"), "--gradient-steps", "1000"]
    words += ["--hidden", "16", "16", "--critic-hidden", "16"]
    assert main(words) == 2 and "--observations SP PV --actions" in capsys.readouterr().err
    assert main([*words, "--observations", "SP", "PV, °C", "--actions", "OP=%=0,100", "--decimal", ","]) == 0
    assert "1 of 500 rows have a dropout, most in PV, °C" in capsys.readouterr().err
    policy = surefoot.load(tmp_path / "run")
    assert policy.act({"PV, °C": 60, "SP": 61})[0] == policy.act([61, 60])[0] == pytest.approx(60, abs=0.5)
    assert policy.action_space == box(0, 100)


def test_replay_reads_a_log_by_the_clone_s_columns_or_by_those_it_is_given():
    start = surefoot.clone(TREND, **NAMES, **SMALL_CLONE)
    env = Counter(action_space=box(0, 100))
    env.observation_space, env.observe = box(shape=(2,)), lambda: np.float32([60, 60])
    named = {"log": TREND, "observations": NAMES["observations"], "actions": ["OP=%"], "reward": "cost"}
    for data in (named, TREND.rename(columns={"cost": "reward"})):
        with small_learner("trpo-q", env, updates=1, init=start, replay_data=data) as learner:
            drive(learner, env)
        assert learner.metrics[0]["replay/size"] == 499 + 8


def test_a_clone_waits_for_critics_that_have_seen_other_actions_than_its_log_s(tmp_path):
    env = Counter(action_space=box(0, 100))
    log = surefoot.evaluate(lambda obs: 50 + obs / 10, env, episodes=100, record=True)
    start = surefoot.clone(log, **SMALL_CLONE)
    with small_learner("trpo-q", env, updates=32, init=start, replay_data=log, out=tmp_path) as learner:
        drive(learner, env, steps=16)
    with surefoot.Learner.resume(tmp_path) as learner:
        drive(learner, env, steps=24)
    assert [bool(line["policy/accepted"]) for line in learner.metrics] == [False] * 3 + [True] * 2
    assert start.settings["initial_std"] < 0.01 and learner.policy._settings.initial_std == 0.05


def test_actions_outside_their_bounds_are_refused():
    with pytest.raises(SpaceError, match=r"is 100\.5 at step 7, outside its bounds of 0 to 100"):
        cloned(READINGS, np.where(np.arange(500)[:, None] == 7, 100.5, VALVE))


@pytest.mark.parametrize(
    ("offset", "gain", "bounds"),
    [(1e5, 1000, (-np.inf, np.inf)), (101_325, 2, (0, 1e6)), (0, 1e-7, (-np.inf, np.inf)), (0, 3000, (0, np.inf))],
)
def test_actions_of_any_size_are_cloned_and_the_reported_error_is_the_true_one(offset, gain, bounds):
    action = offset + gain * VALVE
    made = cloned(READINGS, action, bounds)
    true = error_of(made, READINGS, action)
    assert true < 0.02 * action.std() and made.error == pytest.approx(true, rel=0.5)


@pytest.mark.parametrize(("codes", "rows"), [([-9999], [7]), ([0, 32767], np.s_[::20])])
def test_fault_codes_do_not_blunt_the_sound_readings(codes, rows):
    logged = READINGS.copy()
    logged[rows, 0] = np.resize(codes, len(logged[rows]))
    is_sound = logged[:, 0] == READINGS[:, 0]
    assert error_of(cloned(logged, VALVE), READINGS[is_sound], VALVE[is_sound]) < 0.03 * VALVE.std()


@pytest.mark.parametrize("when", [51, 3500], ids=["learnt from", "among the held out"])
def test_an_alarm_that_sounded_once_is_obeyed(when):
    obs = np.column_stack([np.random.default_rng(0).uniform(-1, 1, 40_000), np.arange(40_000) == when])
    policy = cloned(obs, np.where(obs[:, 1:], 0, 50 + 30 * obs[:, :1])).policy
    assert policy.act([0.5, 0])[0] == pytest.approx(65, abs=1) and policy.act(obs[when])[0] < 5


def test_a_set_point_that_never_varied_is_named():
    with pytest.warns(UserWarning, match="SP never varied"):
        assert surefoot.clone(TREND.assign(**{"SP": 60, "OP=%": TREND["PV, °C"]}), **NAMES, **QUICK).ignored == ["SP"]


def test_a_long_episode_is_played_to_its_end_or_its_length_is_asked_for():
    def rule(obs):
        return [20 + 60 * (obs[0] > 1100)]

    settings = {"steps": 1300, "rounds": 1, "initial_std": 0.1, **QUICK}
    made = surefoot.clone(rule, Counter(1300, action_space=box(0, 100)), **settings)
    assert made.policy.act([1250])[0] == pytest.approx(80, abs=3)
    with pytest.raises(SettingError, match="time limit"):
        surefoot.clone(rule, Counter(5000, action_space=box(0, 100)), **settings)


def test_a_clone_with_shared_layers_has_a_critic():
    episodes = [surefoot.Episode(x, x / 2, 3 * x[0], terminated=True) for x in np.linspace([[-1]], [[1]], 100)]
    made = surefoot.clone(episodes, observation_space=box(), action_space=box(-1, 1), shared_hidden=[16], **QUICK)
    assert made.policy.value([0.8]) == pytest.approx(2.4, abs=0.4)


def shapes(source):
    return [(len(episode.action), episode.terminated) for episode in read_episodes(source, *LAYOUTS)]


@pytest.mark.parametrize(
    ("columns", "wanted"),
    [
        ({"done": [0, 1, 0, 0]}, [(2, True), (2, False)]),
        ({"Terminal": [0, 0, 0, 1], "timeouts": [1, 0, 0, 0]}, [(1, False), (3, True)]),
        ({"done": [1, 0, 0, 1], "truncated": [1, 0, 0, 0]}, [(1, False), (3, True)]),
        ({"episode": ["run-b", "run-b", "run-b", "run-a"]}, [(3, False), (1, False)]),
        ({"step": [0, 0.02, 0.04, 0.5]}, [(3, False), (1, False)]),
    ],
)
def test_the_ends_of_episodes_under_their_usual_names(columns, wanted, tmp_path):
    table = pd.DataFrame({"obs/0": range(4), "action/0": range(4), **columns})
    pd.concat([table, *[pd.Series("x", range(4), name="note")] * 2], axis=1).to_csv(tmp_path / "log.tsv", sep="\t")
    table.set_index(list(columns)).to_parquet(tmp_path / "log.parquet")
    assert shapes(tmp_path / "log.tsv") == shapes(tmp_path / "log.parquet") == wanted


def test_a_gap_in_time_or_a_dropout_ends_an_episode():
    stamps = pd.to_datetime([0, 1, 2, 16, 17, 18, 19, 20], unit="s")
    frame = pd.DataFrame({"when": stamps, "pv": [1, 2, 3, 4, 5, np.nan, 7, 8], "op": 0})
    with pytest.warns(UserWarning, match="1 of 8 rows"):
        assert shapes(Log(frame, ["pv"], ["op"])) == [(3, False), (2, False), (2, False)]
    with pytest.raises(SettingError, match="hold="):
        shapes(Log(frame.assign(pv=[1, *[np.nan] * 7]), ["pv"], ["op"]))


@pytest.mark.filterwarnings("ignore")
def test_minari_s_ends_masks_and_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    ends = {"terminations": [False, True, False], "truncations": [False] * 3}
    steps = EpisodeBuffer(
        observations=np.zeros((4, 1), np.float32), actions=np.zeros((3, 1), np.float32), rewards=[1.0] * 3, **ends
    )
    minari.create_dataset_from_buffers("own/a-v0", [steps], observation_space=box(), action_space=box(-100, 100))
    assert shapes("minari/own/a-v0") == [(2, True), (1, False)]
    next(tmp_path.rglob("*.hdf5")).write_bytes(b"damaged")
    with pytest.raises(SettingError, match="Minari cannot read"):
        shapes("minari/own/a-v0")
    forbidden = [surefoot.Episode([[0]], [1], mask=[[1, 0]])]
    layouts = (LAYOUTS[0], ActionLayout(spaces.Discrete(2)))
    with pytest.raises(SpaceError, match="forbids"):
        steps_of(forbidden, *layouts)
    assert steps_of(forbidden, *layouts, obeys_masks=False).mask.all()


def test_an_extended_run_keeps_its_recorded_data_and_its_shortest_episodes(tmp_path):
    def env():
        return Counter(1, action_space=box(-1, 1))

    data = surefoot.evaluate(lambda obs: [0.5], env, episodes=100, record=True)
    quick_train("trpo-q", env, replay_data=data, replay_ratio=1, replay_batch=16, out=tmp_path)
    assert surefoot.resume(tmp_path, env=env, steps=96, restore_episodes=True).metrics[-1]["replay/size"] == 196
