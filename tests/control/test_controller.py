"""A controller of the user's own, and the binding of any controller to a task."""

import ctypes
import functools
import math
import pickle
import subprocess

import control
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import surefoot
from surefoot import PID, Controller, Plant, Status, Task
from surefoot._design.deployment import controller_digest
from surefoot.errors import SettingError, SpaceError

from support.build import quick_train
from support.envs import Counter, box

DT = 0.25
SYSTEM = control.ss([[0, 1], [-1, -1.5]], [[0], [1]], [[1, 0]], 0)
SAMPLED = control.c2d(SYSTEM, DT)


class Observer(Controller):
    """State feedback with integral action, on the estimate of a predicting observer."""

    a: jax.Array
    b: jax.Array
    observer_gain: jax.Array
    feedback: jax.Array
    ki: jax.Array

    def init(self, command):
        return {"estimate": jnp.zeros(2), "integral": command[0]}

    def propose(self, state, readings):
        integral = state["integral"] + self.ki * (readings["y_setpoint"] - readings["y"])
        predicted = self.a @ state["estimate"] + self.observer_gain * (readings["y"] - state["estimate"][0])
        command = integral - self.feedback @ state["estimate"]
        return command[None], (predicted, integral, command)

    def track(self, state, applied):
        predicted, integral, command = state
        return {"estimate": predicted + self.b @ applied, "integral": integral + 0.1 * (applied[0] - command)}


def observer(feedback=(1.0, 0.5), ki=0.15):
    gain = control.place(SAMPLED.A.T, SAMPLED.C.T, [0.4, 0.5])[0]
    return Observer(*map(jnp.asarray, (SAMPLED.A, SAMPLED.B, gain, feedback, ki)))


@functools.cache
def task(safe=0.5, bound=9):
    plant = Plant.from_system(SYSTEM, dt=DT, inputs={"u": (-bound, bound)}, outputs=["y"])
    return Task(plant, setpoints={"y": (0, 1)}, duration=15, safe_command={"u": safe})


def by_hand(law, setpoints, bound):
    """The whole loop in NumPy, with the command clipped."""
    a, b, gain, feedback, ki = map(np.asarray, jax.tree.leaves(law))
    state = np.zeros(2)
    estimate = np.zeros(2)
    integral = 0.0
    commands = []
    for setpoint in setpoints:
        integral += ki * (setpoint - state[0])
        wanted = integral - feedback @ estimate
        commands.append(np.clip(wanted, -bound, bound))
        integral += 0.1 * (commands[-1] - wanted)
        estimate = a @ estimate + gain * (state[0] - estimate[0]) + b[:, 0] * commands[-1]
        state = SAMPLED.A @ state + SAMPLED.B[:, 0] * commands[-1]
    return np.array(commands)


def test_random_observers_do_on_a_task_what_they_do_by_hand():
    rng = np.random.default_rng(0)
    saturated = 0
    for seed in range(8):
        law = observer(rng.uniform(0, 2, 2), rng.uniform(0.05, 0.5))
        [episode] = surefoot.evaluate(law, task(bound=0.8), episodes=1, seed=seed, record=True).episodes
        wanted = by_hand(law, episode.obs["y_setpoint"], 0.8)
        assert_allclose(episode.action[:, 0], wanted, atol=1e-4)
        saturated += wanted.max() == 0.8
    assert 0 < saturated < 8


def test_an_observer_has_the_margins_of_python_control():
    a, b, gain, feedback, ki = map(np.asarray, jax.tree.leaves(observer()))
    closed = a - np.outer(gain, [1, 0]) - b @ feedback[None]
    whole = np.block([[closed, b], [np.zeros((1, 2)), np.ones((1, 1))]])
    law = control.ss(whole, np.append(gain - ki * b[:, 0], -ki)[:, None], np.append(-feedback, 1)[None], -ki, DT)
    frequencies = np.geomspace(1e-3, np.pi / DT * 0.9999, 3000)
    response = (-law * SAMPLED)(np.exp(1j * DT * frequencies))
    gain_margin, phase_margin, *_ = control.stability_margins(control.frd(response, frequencies))
    [row] = surefoot.assess({"observer": observer()}, task()).table
    assert [row["gain_margin/u"], row["phase_margin/u"]] == pytest.approx([gain_margin, phase_margin], rel=3e-3)
    assert row["passed"]


def commands_of(controller, readings, memory=None):
    commands = []
    for reading in readings:
        command, memory = controller.act({"y": reading, "y_setpoint": 0.7}, memory)
        commands.append(command[0])
    return np.array(commands), controller.status(memory)


def test_an_observer_is_a_base_that_trains_is_saved_and_exports(tmp_path):
    run = surefoot.train("trpo-diff", task(), base=observer(), steps=25 * 16 * 60, out=tmp_path / "run")
    assert run.metrics[-1]["base/beaten"]
    readings = [0, 0.1, 0.2, math.nan, 0.4, 0.5]
    wanted, _ = commands_of(run.policy, readings)
    with pytest.raises(SettingError, match="pass base= again"):
        surefoot.load(tmp_path / "run")
    loaded = surefoot.load(tmp_path / "run", base=observer(feedback=(0.0, 0.0)))
    assert np.array_equal(commands_of(loaded, readings)[0], wanted), "the file has the arrays"
    assert controller_digest(loaded) == controller_digest(run.policy)
    for name, controller in {"policy": loaded, "base": observer().bind(task())}.items():
        source = surefoot.export(controller, tmp_path / f"{name}.c")
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", source.with_suffix(".so"), "-lm"], check=True)
        act = getattr(ctypes.CDLL(str(source.with_suffix(".so"))), f"{name}_act")
        state = np.zeros(1000, np.float32)
        command = np.zeros(1, np.float32)
        for reading, expected in zip(readings, commands_of(controller, readings)[0], strict=True):
            act(np.float32([reading, 0.7]).ctypes, state.ctypes, command.ctypes)
            assert command[0] == pytest.approx(expected, abs=1e-4)
    with pytest.raises(SettingError, match=r"bind\(task\)"):
        surefoot.export(observer(), tmp_path / "unbound.c")


@pytest.mark.parametrize("controller", [observer(), PID("y", "u", 1, 1, dt=DT, bounds=(-9, 9))], ids=["own", "pid"])
def test_a_controller_remembers_no_task_and_has_the_guard_of_the_one_that_it_is_bound_to(controller):
    lost = [0.1] + [math.nan] * 12
    for each in (task(safe=0.5), task(safe=-2)):
        surefoot.evaluate(controller, each, episodes=1)
    commands, status = commands_of(controller, lost)
    assert (commands[:11] == commands[0]).all() and commands[-1] == 0 and status == Status.SAFE_COMMAND
    first = controller.bind(task(safe=0.5))
    second = pickle.loads(pickle.dumps(first.bind(task(safe=-2))))
    assert [commands_of(each, lost)[0][-1] for each in (first, second)] == [0.5, -2]
    assert controller_digest(first) != controller_digest(second) == controller_digest(controller.bind(task(safe=-2)))
    assert commands_of(second, [0.3], second.take_over({"u": 4}))[0] == pytest.approx(4)


def test_a_review_is_of_the_controller_behind_that_task_s_guard_and_says_so(tmp_path):
    pid = PID("y", "u", 1, 1).bind(task(safe=0.5))
    review = surefoot.assess({"pid": pid}, task(safe=-2)).cells[0].review
    assert "safe command" in review.notes[-1] and "bind(task)" in review.notes[-1]
    old, new = (surefoot.export(x, tmp_path / "a.c").with_suffix(".h").read_text() for x in (pid, pid.bind(task(-2))))
    assert review.digest not in old and review.digest in new and "safe at -2" in new


GAINS = {"plant": 1.0, "law": np.array([1.0])}


class ReadsAGlobal(Controller):
    def init(self, command):
        return 0

    def propose(self, state, readings):
        return GAINS["law"] * (readings["y_setpoint"] - readings["y"]), state


def test_a_global_that_changes_changes_the_result_and_the_digest(monkeypatch):
    plant = Plant(lambda x, u, p: {"y": GAINS["plant"] * u["u"] - x["y"]}, dt=1, states={"y": 0}, inputs={"u": (-9, 9)})
    own = Task(plant, setpoints={"y": 1}, duration=40)
    digests = set()
    for plant_gain, gain in [(1.0, 1.0), (0.5, 1.0), (0.5, 0.5)]:
        monkeypatch.setitem(GAINS, "plant", plant_gain)
        monkeypatch.setitem(GAINS, "law", np.array([gain]))
        [episode] = surefoot.evaluate(ReadsAGlobal(), own, episodes=1, record=True).episodes
        assert episode.final_obs["y"] == pytest.approx(plant_gain * gain / (1 + plant_gain * gain), rel=1e-3)
        digests.add(controller_digest(ReadsAGlobal().bind(own)))
    assert len(digests) == 2


class Accumulator(Controller):
    def init(self, command):
        return 0

    def propose(self, state, readings):
        return 20 + state + 0 * readings, state + 5 * readings[0]


def test_a_controller_serves_on_any_environment():
    def rig():
        return Counter(5, action_space=box(0, 100))

    policy = quick_train("a2c", rig, base=Accumulator(), learning_rate=0).last_policy
    for controller in (Accumulator(), policy):
        [episode] = surefoot.evaluate(controller, rig, episodes=1, record=True).episodes
        assert episode.action[:, 0] == pytest.approx([20, 20, 25, 35, 50], abs=1e-4)


def with_methods(init=lambda self, command: 0.0, propose=None):
    return type("Mine", (Controller,), {"init": init, "propose": propose})()


@pytest.mark.parametrize(
    ("propose", "message"),
    [
        (lambda self, state, readings: (readings["z"], state), "Mine reads 'z'"),
        (lambda self, state, readings: (jnp.zeros(2), state), "one command for each of 1 inputs"),
        (lambda self, state, readings: (readings["y"], (state, state)), "state must keep its form"),
        (lambda self, state, readings: (max(readings["y"], 0), state), "written with jax.numpy"),
    ],
)
def test_a_mistake_in_a_controller_is_named(propose, message):
    with pytest.raises(SettingError, match=message):
        surefoot.evaluate(with_methods(propose=propose), task())


def test_an_unbound_controller_finds_its_inputs_and_names_a_bad_reading():
    pair = with_methods(lambda self, command: command, lambda self, state, readings: (jnp.eye(2) @ state + 1, state))
    assert pair.act({"y": 0})[0].tolist() == [1, 1]
    assert pair.act({"y": 0}, pair.take_over([3, 4]))[0].tolist() == [3, 4]
    with pytest.raises(SpaceError, match="needs one number"):
        observer().bind(task()).act({"y": 1})


def test_a_pid_inside_a_controller_is_that_pid():
    class Wrapping(Controller):
        pid: PID

        def init(self, command):
            return self.pid.init(command)

        def propose(self, state, readings):
            return self.pid.propose(state, readings)

        def track(self, state, applied):
            return self.pid.track(state, applied)

    pid = PID("y", "u", 3, 4, 0.5, dt=DT)
    own, wrapped = (surefoot.evaluate(each, task(bound=0.8)).returns for each in (pid, Wrapping(pid)))
    assert_allclose(wrapped, own, rtol=1e-4)


def test_a_pid_s_integrator_loses_no_small_increment_in_single_precision():
    law = PID("y", "u", ki=1e-3, dt=1e-3)

    def tick(state, _):
        command, pending = law.propose(state, {"y": jnp.zeros(()), "y_setpoint": jnp.ones(())})
        return law.track(pending, command), None

    end, _ = jax.lax.scan(tick, jax.tree.map(jnp.asarray, law.init(jnp.array([50.0]))), length=20_000)
    assert end["integral"][0] == pytest.approx(50.02, abs=1e-5)
