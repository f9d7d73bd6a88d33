"""A `Learner` on a task, with a plant that is stepped by hand and is not the task's own."""

import functools
import math
import shutil
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import surefoot
from surefoot import PID, Learner, Plant, Status, Task
from surefoot._control.controllers.monitor import Envelope, envelope_of
from surefoot._control.controllers.retuning import Retuning
from surefoot._control.tasks.task import problem_of
from surefoot._design.deployment import law_on_task
from surefoot._design.rig import plant_model_learner
from surefoot._design.rig.authority import with_same_gain
from surefoot._design.rig.plant_model_learner import PlantModelLearner
from surefoot._design.rig.rehearsal import with_law
from surefoot._design.rig.retuner import Retuner, _longest_step
from surefoot._design.rig.soundness import Soundness
from surefoot._design.rig.step_log import Steps
from surefoot._design.rig.trials import Comparison, Trials
from surefoot.errors import IncompatibleError, OrderError, RunFolderError, SettingError, SpaceError

from support.plants import lag

SLOW = PID("y", "u", kp=0.3, ki=0.3, dt=0.25, bounds=(-2, 2))
HOLD = 25
RETUNE = PlantModelLearner._retune


@functools.cache
def task():
    """Its equations have the wrong sign, so nothing can be learnt from them."""
    plant = Plant(lag, dt=0.25, states={"y": 0}, inputs={"u": (-2, 2)}, parameters={"gain": -1})
    return Task(plant, setpoints={"y": (0.2, 1)}, duration=2 * HOLD * 0.25)


class Rig:
    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.y = 0.0
        self.tick = 0
        self.gain = 1.0
        self.rows = []
        self.readings = {"y": 0.0, "y_setpoint": 0.6}

    def write(self, command):
        self.rows.append(self.readings | {"u": float(command[0])})
        self.y = self.y + (1 - math.exp(-0.25)) * (self.gain * command[0] - self.y)
        self.tick = self.tick + 1
        wanted = self.readings["y_setpoint"] if self.tick % HOLD else self.rng.uniform(0.2, 1)
        self.readings = {"y": self.y + 0.002 * self.rng.normal(), "y_setpoint": wanted}
        return self.readings

    def drive(self, learner, steps):
        for _ in range(steps):
            learner.observe(self.write(learner.act(self.readings)))
        return self


def log_of(controller, seed=1, gain=1.0):
    rig = Rig(seed)
    memory = None
    rig.gain = gain
    for _ in range(20 * HOLD):
        command, memory = controller.act(rig.readings, memory)
        rig.write(command)
    return pd.DataFrame(rig.rows)


def error_of(controller):
    return log_of(controller, seed=2).eval("abs(y - y_setpoint)").mean()


def learner_of(**given):
    return Learner("trpo-model", task(), **{"base": SLOW, "background": False, "hidden": (8,)} | given)


@pytest.fixture
def contrary(monkeypatch):
    """In place of training, each new policy works against its base."""

    def train(self, steps):
        weights = self.policy.get_weights()
        rng = np.random.default_rng(0)
        changes = 3 * rng.normal(size=(6, len(weights))) * (weights == 0)
        worse = max((self.policy.with_weights(weights + x)._with(calibration=None) for x in changes), key=error_of)
        self.state = self.state._replace(model=worse._model)
        self._candidates.newest = self._candidates.kept._replace(number=len(steps.age), model=self.state.model)
        return {}

    monkeypatch.setattr(PlantModelLearner, "_train", train)


def test_a_log_and_a_trial_give_a_better_controller_and_act_never_waits(tmp_path, monkeypatch):
    rig = Rig()
    log = log_of(SLOW)
    settings = {"steps": 500, "authority": 1}
    with learner_of(replay_data=log, background=True, out=tmp_path, **settings) as learner:
        held = threading.Event()
        entered = threading.Event()
        monkeypatch.setattr(PlantModelLearner, "_train", lambda *_: entered.set() or (held.wait(60) and {}))
        for steps in (50, 50, 50):
            rig.drive(learner, steps)
            learner._caller._background.check(wait=True)
        assert rig.drive(learner, 50) and entered.wait(60)
        rig.drive(learner, 300)
        assert learner.finished and len(learner._caller._driver.history) == 3
        held.set()
    assert [line["model/policy"] > 0 for line in learner.metrics[:4]] == [False, False, True, True]
    assert error_of(learner.policy) < 0.6 * error_of(SLOW) and learner.metrics[3]["model/over_base"] < 0.8
    assert error_of(surefoot.load(tmp_path)) == error_of(learner.policy)
    pid = surefoot.load(tmp_path).base
    assert learner.metrics[3]["model/rung"] == 1 and pid.kp > 2 * SLOW.kp and error_of(pid) < 0.6 * error_of(SLOW)
    assert_allclose(surefoot.read_log(tmp_path / "steps.csv")[["y", "y_setpoint", "u"]], pd.DataFrame(rig.rows), 1e-6)


def test_in_the_background_the_learning_is_done_in_another_process(monkeypatch):
    """A PID with a schedule is not retuned, so the run begins with a correction."""
    monkeypatch.setattr(PlantModelLearner, "_train_here", None)
    scheduled = PID("y", "u", ki=0.3, schedule={"y": [0, 1], "kp": [0.3, 0.3]})
    with (
        pytest.warns(UserWarning, match="No correction"),
        learner_of(base=scheduled, steps=500, model_updates=12, background=True) as learner,
    ):
        Rig().drive(learner, 100)
    assert learner.metrics[-1]["policy/kl"] > 0 and error_of(learner.last_policy) < 0.98 * error_of(SLOW)


def test_a_worse_policy_is_rolled_back_and_the_base_is_handed_over(contrary):
    with pytest.warns(UserWarning, match="No correction has passed"), learner_of(steps=1000, authority=0.2) as learner:
        rig = Rig().drive(learner, 1000)
    trials = [(line["model/policy"] > 0, line["model/rolled_back"]) for line in learner.metrics]
    assert trials[:4] == [(False, False), (False, False), (True, True), (False, False)]
    assert_allclose(log_of(learner.policy), log_of(SLOW), atol=1e-4)
    assert len(rig.rows) == 1000


def test_a_policy_that_beat_the_base_is_not_given_up_for_one_that_seems_not_to(contrary, monkeypatch):
    monkeypatch.setattr(Trials, "compared", lambda _, new, old: Comparison(0.8 if new == 200 else 1.2, False))
    with learner_of(steps=1000, authority=0.2) as learner:
        Rig().drive(learner, 700)
    trials = [(line["model/policy"], line["model/rolled_back"]) for line in learner.metrics[2:]]
    assert trials == [(200, False), (200, False), (400, False), (400, True), (200, False)]


def test_a_policy_that_loses_to_the_base_in_the_model_gets_no_trial(contrary, monkeypatch):
    spoil = PlantModelLearner._train
    monkeypatch.setattr(PlantModelLearner, "_retune", lambda *_: False)
    monkeypatch.setattr(PlantModelLearner, "_improve", lambda self, *_: spoil_in_place(self))
    monkeypatch.setattr(PlantModelLearner, "_train", PlantModelLearner._train_here)

    def spoil_in_place(learner):
        learner._inner_updates += 1
        return spoil(learner, learner.log.steps())

    with pytest.warns(UserWarning) as said, learner_of(steps=1000, authority=0.2) as learner:
        Rig().drive(learner, 250)
    assert "no better than the base in the model" in str(said[0].message)
    assert not learner._caller._learner.log.steps().policy.any()


@pytest.fixture
def saturating(monkeypatch):
    """In place of training, each new policy adds all that it may. The third fails its trial, and the others pass."""
    trained_with = []
    problem = problem_of(task())
    fitted = SimpleNamespace(fit=SimpleNamespace(std={"y": 1}, window_rmse={"y": 0}))

    def improve(self, *_):
        trained_with.append(self.policy._authority)
        weights = 100 * np.random.default_rng(0).normal(size=len(self.policy.get_weights()))
        self.state = self.state._replace(model=self.policy.with_weights(weights)._model)
        self._inner_updates += 1
        return {}

    monkeypatch.setattr(PlantModelLearner, "_train", PlantModelLearner._train_here)
    monkeypatch.setattr(PlantModelLearner, "_improve", improve)
    monkeypatch.setattr(PlantModelLearner, "_stretches", lambda *_: None)
    monkeypatch.setattr(plant_model_learner, "model_of", lambda *_, **__: fitted)
    monkeypatch.setattr(plant_model_learner, "in_model", lambda task, *_, **__: task)
    monkeypatch.setattr(PlantModelLearner, "_retune", lambda *_: False)
    monkeypatch.setattr(plant_model_learner, "deserves_trial", lambda *_: True)
    monkeypatch.setattr(
        plant_model_learner, "rehearsed_envelope", lambda *_: Envelope.unbounded(problem.spec, problem.ticks)
    )
    monkeypatch.setattr(Trials, "compared", lambda _, new, old: Comparison(0.8, new == 3))
    return trained_with


def test_authority_starts_small_grows_as_trials_pass_and_falls_back_after_one_that_fails(saturating, tmp_path):
    """The base always commands 0, so a command is all correction. The input's range is 4."""
    settings = {"base": PID("y", "u", kp=1e-9), "authority": 0.25, "steps": 250, "rollout_steps": 50}
    with learner_of(out=tmp_path, **settings) as learner:
        rig = Rig().drive(learner, 130)
    with Learner.resume(tmp_path, task=task(), steps=400) as learner:
        rig.drive(learner, 270)
    assert saturating == [0.05, 0.1, 0.2, 0.1, 0.2, 0.25]
    expected = [0.05, 0.1, 0.2, 0.1, 0.1, 0.2, 0.25]  # the second policy runs again after the third
    largest = np.abs([row["u"] for row in rig.rows]).reshape(-1, 50).max(1) / 4
    assert [line["model/authority"] for line in learner.metrics[1:]] == expected
    assert largest[0] < 0.05 and largest[1:] == pytest.approx(expected, rel=1e-3)
    for policy in (learner.policy, surefoot.load(tmp_path)):
        assert log_of(policy)["u"].abs().max() / 4 == pytest.approx(0.25, rel=1e-3)


def test_what_is_handed_over_after_a_roll_back_has_the_authority_of_its_own_trial(saturating, tmp_path):
    with learner_of(base=PID("y", "u", kp=1e-9), steps=250, rollout_steps=50, out=tmp_path) as learner:
        Rig().drive(learner, 200)
    assert [line["model/rolled_back"] for line in learner.metrics] == [False, False, False, True]
    for policy in (learner.policy, surefoot.load(tmp_path)):
        assert log_of(policy)["u"].abs().max() / 4 == pytest.approx(0.2, rel=1e-3)


@pytest.mark.filterwarnings("ignore:No correction")
@pytest.mark.parametrize("memory", [None, "gru"])
def test_more_authority_leaves_a_small_correction_as_it_was(memory):
    with learner_of(memory=memory) as learner:
        blank = learner.last_policy._with(calibration=None)
    weights = blank.get_weights()
    rng = np.random.default_rng(0)
    policy = blank.with_weights(weights + 0.05 * rng.normal(size=len(weights)) * (weights == 0))
    base = log_of(blank)["u"]
    before = log_of(policy)["u"]
    for authority in rng.uniform(0.15, 1, 3):
        after = log_of(policy._with(model=with_same_gain(policy._model, authority)))["u"]
        assert (after - before).abs().max() < 0.05 * (before - base).abs().max()


def bolder(factor):
    """This changes the gains of `SLOW` by the factor."""
    return Retuning(*np.float32([[0.3 * (factor - 1)], [0.3 * (factor - 1)], [0], [0]]))


@pytest.mark.filterwarnings("ignore:No correction")
def test_a_retuning_acts_as_its_pid_and_fades_to_the_base_s_gains_in_trouble(tmp_path):
    with learner_of() as learner:
        blank = learner.last_policy
    policy = blank._with(model=with_law(blank._model, retuning=bolder(5)), calibration=None)
    textbook = PID("y", "u", kp=1.5, ki=1.5, dt=0.25, bounds=(-2, 2))
    assert_allclose(log_of(policy), log_of(textbook), atol=1e-4)
    assert_allclose(list(policy.base.standard_form()), [1.5, 1, 0], 1e-6)
    alone = policy._with(model=policy._model.with_authority(0))
    assert_allclose(log_of(alone), log_of(SLOW), atol=1e-4)
    assert alone.base.kp == SLOW.kp

    calm = log_of(policy)
    readings = {name: calm[name].to_numpy()[None] for name in ("y", "y_setpoint")}
    guarded = policy._with(
        calibration=envelope_of(task()._problem.spec, 2 * HOLD, readings, calm[["u"]].to_numpy()[None])
    )
    # With eight times the gain, the retuned loop is unstable, and the base's is not.
    swings = [log_of(each, gain=8)["u"].diff().abs().median() for each in (policy, guarded)]
    assert swings[0] > 1 and swings[1] < 0.1
    assert "END_FUNCTION_BLOCK" in surefoot.export(guarded, tmp_path / "loop.st").read_text()


def test_a_retuning_that_fails_its_trial_is_rolled_back_and_the_next_is_smaller(saturating, monkeypatch, tmp_path):
    """The first and the third pass. The model shows no fourth, so corrections follow, with the least authority."""
    asked = []

    def retuning(self, kept, most_factor):
        asked.append((float(kept.kp[0]), most_factor))
        return bolder(1 + len(asked)) if len(asked) < 4 else None

    monkeypatch.setattr(PlantModelLearner, "_retune", RETUNE)
    monkeypatch.setattr(Retuner, "retuning", retuning)
    monkeypatch.setattr(Trials, "compared", lambda _, new, old: Comparison(0.8, new == 2))
    with learner_of(steps=250, rollout_steps=50, out=tmp_path) as learner:
        rig = Rig().drive(learner, 170)
    with Learner.resume(tmp_path, task=task(), steps=400) as learner:
        rig.drive(learner, 230)
    assert_allclose(asked, [(0, 4), (0.3, 4), (0.3, 2), (0.9, 4)], 1e-6)
    assert [line["model/rung"] for line in learner.metrics] == [0, 1, 1, 1, 1, 2, 2, 2]
    assert saturating[:2] == [0.1, 0.2] and learner.policy.base.kp == pytest.approx(1.2)


def test_no_gain_moves_by_more_than_the_factor_or_changes_its_sign():
    rng = np.random.default_rng(0)
    for old, new in rng.normal(size=(50, 2, 3)) * (rng.random((50, 2, 3)) < 0.8):
        share = _longest_step(old, new, 3)
        sizes = np.abs(np.log((old + share * (new - old))[old != 0] / old[old != 0]))
        assert (sizes <= np.log(3) + 1e-9).all() and (share == 1 or sizes.max() == pytest.approx(np.log(3)))


def test_only_gains_that_keep_their_margin_in_the_model_are_sound():
    """The loop's pole is at a − (1 − a)·kp with a = exp(−1/4), so it is unstable from a kp of 8."""
    plant = Plant(lag, dt=0.25, states={"y": 0}, inputs={"u": (-2, 2)}, parameters={"gain": 1})
    problem = problem_of(Task(plant, setpoints={"y": (0.2, 1)}, duration=2 * HOLD * 0.25))
    laws = [law_on_task(PID("y", "u", kp=kp, ki=0.3), problem.spec) for kp in (0.3, 3, 7, 10)]
    assert [Soundness(problem, laws[0], 0).holds_for(law) for law in laws[1:]] == [True, False, False]
    assert not Soundness(problem, laws[-1], 0).holds_for(laws[-1]), "even where the base is no better"


def test_a_policy_that_came_too_late_for_its_trial_neither_acts_nor_is_handed_over(contrary):
    with pytest.warns(UserWarning, match="Resume the run"), learner_of(steps=2 * HOLD) as learner:
        Rig().drive(learner, 3 * HOLD)
    assert not learner._caller._learner.log.steps().policy.any()
    assert error_of(learner.policy) == pytest.approx(error_of(SLOW), rel=1e-3) != error_of(learner.last_policy)


def test_exploration_is_small_and_smooth_and_the_guard_is_on():
    with pytest.warns(UserWarning, match="No correction"), learner_of(steps=10_000) as learner:
        still = {"y": 0.5, "y_setpoint": 0.5}
        commands = []
        learner.take_over({"u": 0.7})
        for _ in range(400):
            commands.append(learner.act(still)[0])
            learner.observe(still)
        assert commands[0] == pytest.approx(0.7) and 0.002 * 4 < np.std(commands[50:]) < 0.02 * 4
        assert np.diff(commands).std() < 0.7 * np.std(commands[50:]) and learner.status == Status.OK
        assert learner.act(still | {"y": math.nan})[0] == commands[-1] and learner.status == Status.BAD_OBSERVATION
        with pytest.raises(OrderError, match="twice"):
            learner.act(still)
        with pytest.raises(SpaceError, match="applied needs a finite number"):
            learner.observe(still, applied=[math.nan])
        learner.observe(still | {"y": math.nan}, applied={"u": -1})
        assert learner.act(still)[0] == pytest.approx(-1) and learner._caller._learner.log.steps().commands[-1] == -1
        learner.observe(still)
        Rig().drive(learner, 600)


@pytest.mark.filterwarnings("ignore:No correction")
def test_a_kill_loses_no_step(tmp_path, contrary):
    with learner_of(steps=1000, out=tmp_path / "run") as learner:
        rig = Rig().drive(learner, 237)
        shutil.copytree(tmp_path / "run", tmp_path / "killed")
    with (tmp_path / "killed" / "steps.csv").open("a") as file:
        file.write("0.51,0.")
    with pytest.raises(SettingError, match="Pass task="):
        Learner.resume(tmp_path / "killed")
    with Learner.resume(tmp_path / "killed", task=task()) as learner:
        rig.drive(learner, 63)
    kept = surefoot.read_log(tmp_path / "killed" / "steps.csv")
    assert_allclose(kept[["y", "y_setpoint", "u"]], pd.DataFrame(rig.rows), 1e-6)
    assert [line["step"] for line in learner.metrics] == [100, 200, 300] and kept["age"][237] == 0
    assert kept["policy"][199:238].tolist() == [0] + [200] * 38


def test_what_a_rig_cannot_take_is_refused(tmp_path):
    (tmp_path / "steps.csv").write_text("mine")
    with pytest.raises(RunFolderError, match="would replace"):
        learner_of(out=tmp_path)
    with pytest.raises(IncompatibleError, match="under trpo-model"):
        Learner("trpo", task(), base=SLOW)
    with pytest.raises(SettingError, match="no column 'u'"):
        learner_of(replay_data=log_of(SLOW).drop(columns="u"))
    assert (tmp_path / "steps.csv").read_text() == "mine"


@pytest.mark.parametrize(("ratio", "is_worse"), [(0.7, False), (1.0, False), (1.4, True)])
def test_a_trial_tells_the_policy_from_the_size_of_its_steps(ratio, is_worse):
    """The new policy meets steps four times as large, and its error dies away `ratio` times as slowly."""
    sizes = np.append(np.geomspace(0.1, 0.3, 6), np.geomspace(0.4, 1.2, 6))
    policy = np.repeat([0, 1], 6)
    changes = sizes * np.resize([1, -1], 12)
    decays = 1 - 0.25 / np.where(policy, ratio, 1)
    wanted = 0.6 + changes / 2
    errors = (changes[:, None] * decays[:, None] ** np.arange(HOLD)).ravel()
    obs = {"y": np.float32(wanted.repeat(HOLD) - errors), "y_setpoint": np.float32(wanted.repeat(HOLD))}
    steps = Steps(obs, np.zeros((12 * HOLD, 1), np.float32), np.arange(12 * HOLD), policy.repeat(HOLD))
    found = Trials(problem_of(task()), steps).compared(1, 0)
    assert found.ratio == pytest.approx(ratio, rel=0.1) and found.is_worse == is_worse
    assert Trials(problem_of(task()), steps).compared(2, 0) is None
