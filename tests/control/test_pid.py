"""The classical PID: set-point weight, feedforward, scheduled gains, cascades and the standard form."""

import dataclasses
import json
import math

import control
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import surefoot
from surefoot import PID
from surefoot._control.controllers.controller import guarded_law
from surefoot._control.controllers.deployment import deployment_of
from surefoot.errors import SettingError

from support.exports import Script, bound, in_c, in_onnx, in_python

DT = 0.1
PRESSURE = 101_325.0
TABLE = {"y": [0.0, 0.5, 2.0], "kp": [1.0, 3.0, 2.0], "ki": [0.5, 1.0, 0.2], "kd": [0.1, 0.0, 0.3]}
OUTER = PID("y", "x_setpoint", 2, 1, bounds=(-3, 3))
CLASSICAL = {
    "weight": PID("y", "u", 1, 0.5, setpoint_weight=0.5),
    "feedforward": PID("y", "u", 1, 0.5, feedforward={"x": -1.2, "y_setpoint": 0.3}),
    "schedule": PID("y", "u", schedule=TABLE),
    "cascade": PID("x", "u", 1, 0.5, setpoint=OUTER),
}


def commands_of(pid, memory=None, **signals):
    commands = []
    for row in zip(*np.broadcast_arrays(*signals.values()), strict=True):
        command, memory = pid.act(dict(zip(signals, row, strict=True)), memory)
        commands.append(command)
    return np.squeeze(commands)


@pytest.mark.parametrize("seed", range(20))
def test_weight_and_feedforward_are_the_transfer_functions_of_the_textbook(seed):
    rng = np.random.default_rng(seed)
    kp, ki, kd, weight, lag, of_load, of_setpoint = rng.uniform(0.1, 2, 7)
    ki *= seed % 4 > 0
    y, wanted, load = np.pad(rng.normal(size=(3, 50)), [(0, 0), (1, 0)])
    feedforward = {"load": -of_load, "y_setpoint": of_setpoint}
    pid = PID("y", "u", kp, ki, kd, derivative_filter=lag, setpoint_weight=weight, feedforward=feedforward, dt=DT)
    z = control.tf([1, 0], [1], DT)
    s = (z - 1) / (DT * z)
    from_setpoint = control.forced_response(weight * kp + of_setpoint + ki / s, U=wanted).outputs
    from_reading = control.forced_response(kp + ki / s + kd * s / (lag * s + 1), U=y).outputs
    found = commands_of(pid, y=y, y_setpoint=wanted, load=load)
    assert_allclose(found, from_setpoint - from_reading - of_load * load, atol=1e-9)


def test_each_loop_has_its_own_weight_feedforward_and_table():
    loops = [
        PID("y", "u", 1, 0.5, setpoint_weight=0.2, feedforward={"x_setpoint": 2}, dt=DT),
        PID("x", "v", schedule=TABLE, feedforward={"load": -1}, dt=DT),
        PID("x", "w", ki=0.3, kd=0.1, schedule={"x_setpoint": [-1, 1], "kp": [1, 2]}, dt=DT),
    ]
    names = ["y", "y_setpoint", "x", "x_setpoint", "load"]
    signals = dict(zip(names, np.pad(np.random.default_rng(0).normal(size=(5, 40)), [(0, 0), (1, 0)]), strict=True))
    alone = np.transpose([commands_of(loop, **signals) for loop in loops])
    lists = {name: [getattr(loop, name) for loop in loops] for name in [*loops[0]._record(), "schedule"]}
    together = PID(**lists | {"dt": DT, "bounds": None})
    assert_allclose(commands_of(together, **signals), alone, atol=1e-12)


def test_with_no_integrator_the_formula_holds_from_the_first_tick():
    pid = PID("y", "u", 2, bias=50, setpoint_weight=0.5, feedforward={"inlet": -1.2}, dt=DT)
    assert_allclose(commands_of(pid, y=[3, 4], y_setpoint=5, inlet=[20, 10]), [50 - 1 - 24, 50 - 3 - 12])


@pytest.mark.parametrize("seed", range(10))
def test_scheduled_gains_follow_the_velocity_form(seed):
    rng = np.random.default_rng(seed)
    points = np.sort(rng.uniform(-1, 1, rng.integers(2, 7)))
    kp, ki = rng.uniform(0.1, 2, (2, len(points)))
    y, wanted, speed = rng.normal(size=(3, 60))
    pid = PID("y", "u", schedule={"speed": points, "kp": kp, "ki": ki}, setpoint_weight=0.7, dt=DT)
    gains = np.interp(speed, points, kp)
    command = 0
    commands = []
    for now in range(len(y)):
        last = max(now - 1, 0)
        command += 0.7 * gains[now] * (wanted[now] - (wanted[last] if now else y[0]))
        command -= (gains[now] + gains[last]) / 2 * (y[now] - y[last])
        command += np.interp(speed[now], points, ki) * DT * (wanted[now] - y[now])
        commands.append(command)
    assert_allclose(commands_of(pid, y=y, y_setpoint=wanted, speed=speed), commands, atol=1e-9)


def test_a_change_of_gains_gives_no_bump_and_noise_no_drift():
    pid = PID("y", "u", ki=1e-9, schedule={"speed": [0, 1], "kp": [1, 9]}, dt=DT)
    assert_allclose(commands_of(pid, y=0, y_setpoint=1, speed=[0, 0, 5, 0.3, -2]), 1, atol=1e-6)
    on_itself = PID("y", "u", ki=1e-9, schedule={"y": [-1, 1], "kp": [1, 9]}, dt=DT)
    noise = np.pad(np.random.default_rng(0).normal(0, 0.1, 500), 1)
    assert abs(commands_of(on_itself, y=noise, y_setpoint=0)[-1]) < 1e-6


def test_a_fault_code_does_not_wind_up_a_scheduled_loop():
    pid = PID("y", "u", ki=0.1, schedule={"y": [0, 1], "kp": [1, 9]}, dt=DT, bounds=(-5, 5))
    commands = commands_of(pid, y=[0.5, -9999, 0.52, 0.5, 0.5], y_setpoint=0.5)
    assert abs(commands[-1]) < 1


def test_a_scheduled_derivative_has_the_gain_of_the_table():
    pid = PID("y", "u", schedule={"speed": [0, 1], "kd": [1, 3]}, derivative_filter=0, dt=DT)
    assert_allclose(commands_of(pid, y=[0, 1, 2, 3], y_setpoint=0, speed=[0, -1, 0.5, 7]), [0, -10, -20, -30])


def test_within_its_bounds_a_cascade_is_one_pid_after_another():
    y, x, wanted = np.random.default_rng(0).normal(0, 0.2, (3, 50))
    inner_setpoint = commands_of(dataclasses.replace(OUTER, dt=DT), y=y, y_setpoint=wanted)
    chained = commands_of(PID("x", "u", 1, 0.5, dt=DT), x=x, x_setpoint=inner_setpoint)
    cascade = dataclasses.replace(CLASSICAL["cascade"], dt=DT)
    assert_allclose(commands_of(cascade, y=y, x=x, y_setpoint=wanted), chained)
    follower = PID("x", "u", 1, setpoint=OUTER, dt=DT)
    assert_allclose(commands_of(follower, y=[-9, 9], x=0, y_setpoint=0), [3, -3])


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("weight", [1, 0])
def test_the_outer_loop_does_not_wind_up_while_the_inner_is_saturated(sign, weight):
    outer = PID("y", "x_setpoint", 0.1, 0.2)
    pid = PID("x", "u", sign * 2, sign * 4, setpoint=outer, setpoint_weight=weight, dt=DT, bounds=(-1, 1))
    x = y = 0
    memory = None
    commands = []
    for wanted in [3] * 2000 + [0.5] * 100:
        [command], memory = pid.act({"x": x, "y": y, "y_setpoint": wanted}, memory)
        x += DT * (sign * command - x)
        y += DT * (x - y)
        commands.append(sign * command)
    assert commands[1999] == pytest.approx(1, abs=0.01)
    assert commands[2030] < 0.8


@pytest.mark.parametrize("is_take_over", [False, True])
def test_a_start_far_from_zero_gives_no_kick_and_its_exports_lose_no_digits(is_take_over, tmp_path):
    bias = 0 if is_take_over else PRESSURE
    outer = PID("y", "x_setpoint", ki=1, bias=bias, setpoint_weight=0.5, schedule={"x": [0, 2e5], "kp": [1, 3]})
    table = {"y_setpoint": [PRESSURE - 5, PRESSURE + 5], "kp": [1, 3]}
    feedforward = {"load": -1.2, "y_setpoint": 0.7}
    inner = PID("x", "u", 0, 0.5, 0, 4, setpoint=outer, setpoint_weight=0.3, feedforward=feedforward, schedule=table)
    pid = bound(inner, ("y", "x", "load"))
    readings = np.full((30, 4), PRESSURE, np.float32)
    readings[10:, 2] += 1 / 128  # the least that a float can show here
    script = Script(readings, {0: [7]} if is_take_over else {})
    wanted = (7 if is_take_over else 4) - 1.2 / 128 * (np.arange(30) >= 10)
    assert_allclose(in_python(pid, ["y", "x", "load", "y_setpoint"], script)[:, 0], wanted, atol=1e-6)
    source = surefoot.export(pid, tmp_path / "loop.c")
    assert_allclose(in_c(source, 1, script, ("-O2", "-ffast-math"))[:, 0], wanted, atol=1e-6)
    assert_allclose(in_onnx(surefoot.export(pid, tmp_path / "loop.onnx"), script)[:, 0], wanted, atol=1e-6)


def test_feedforward_counts_what_changed_while_the_readings_were_bad():
    pid = PID("y", "u", 1, 1, feedforward={"load": 2}, dt=DT)
    load = [5] + [math.nan] * 20 + [6] * 200
    assert commands_of(pid, y=0, y_setpoint=0, load=load)[-1] == pytest.approx(2)


@pytest.mark.parametrize("name", CLASSICAL)
def test_its_file_its_record_and_its_repr_make_it_again(name, tmp_path):
    pid = bound(CLASSICAL[name], ("y", "x"))
    from_record = PID(**json.loads(json.dumps(pid._record(), sort_keys=True)))
    pasted = eval(repr(pid))
    loaded = surefoot.load(surefoot.save(pid, tmp_path / "pid.safetensors"))
    digests = {deployment_of(bound(each, ("y", "x"))).digest for each in (pid, from_record, pasted, loaded)}
    assert len(digests) == 1


@pytest.mark.filterwarnings("ignore:.*The run's policy is the base alone")
def test_from_a_config_file_it_is_a_base_that_is_saved_with_the_policy(tmp_path):
    (tmp_path / "a.yaml").write_text("""
algorithm: a2c
plant: support.plants:LAG
task: {setpoints: {y: [0, 1]}, duration: 2}
steps: 1
authority: 1e-6
base:
  output: y
  input: u
  setpoint_weight: 0.5
  feedforward: {y_setpoint: 0.25}
  schedule: {y: [0, 1], kp: [1, 3]}
  setpoint: {output: y, input: inner, kp: 4, bounds: [0, 1]}
""")
    surefoot.train(**surefoot.read_config(tmp_path / "a.yaml"), out=tmp_path / "run")
    command, _ = surefoot.load(tmp_path / "run").act({"y": 0.25, "y_setpoint": 0.75})
    assert command[0] == pytest.approx(1.5 * (0.5 * 1 - 0.25) + 0.25 * 0.75, abs=1e-4)


def test_a_plain_pid_has_a_short_repr_and_nothing_new_in_its_record_or_its_state():
    pid = bound(PID("y", "u", 2, 0.5, setpoint_weight=1, feedforward={}, bounds=(0, None)))
    assert repr(pid) == "PID('y', 'u', kp=2.0, ki=0.5, bounds=(0.0, None))"
    assert not {"setpoint_weight", "feedforward", "schedule"} & set(pid._record())
    assert set(pid.init(np.zeros(1))) == {"integral", "rounding", "reading", "rate", "has_begun"}


def test_readings_may_go_by_index_in_a_record():
    pid = PID(0, 0, ki=1, setpoint=1, feedforward={2: 3}, schedule={"1": [0, 1], "kp": [1, 2]}, dt=DT)
    assert PID(**json.loads(json.dumps(pid._record())))._loops() == pid._loops()


def test_the_digest_covers_every_setting():
    settings = [
        {},
        {"setpoint_weight": 0.5},
        {"feedforward": {"x": 0.5}},
        {"feedforward": {"y": 0.5}},
        {"feedforward": {"y": 0.6}},
        {"schedule": {"x": [0, 1], "kd": [1, 2]}},
        {"schedule": {"y": [0, 1], "kd": [1, 2]}},
        {"schedule": {"y": [0, 2], "kd": [1, 2]}},
        {"schedule": {"y": [0, 2], "kd": [1, 3]}},
        {"setpoint": PID("x", "y_setpoint", 1, setpoint=0)},
        {"setpoint": PID("y", "y_setpoint", 1, setpoint=0)},
        {"setpoint": PID("y", "y_setpoint", 2, setpoint=0)},
        {"setpoint": PID("y", "y_setpoint", 2, setpoint=0, bounds=(0, 1))},
    ]
    digests = {deployment_of(bound(PID("y", "u", 1, 1, **each), ("y", "x"))).digest for each in settings}
    assert len(digests) == len(settings)


def test_every_new_number_has_the_gradient_that_differences_give():
    pid = PID("x", "u", setpoint=OUTER, setpoint_weight=0.5, feedforward={"y_setpoint": 0.3}, schedule=TABLE)
    law = guarded_law(bound(pid, ("y", "x"))).law
    rows = dict(zip(("y", "x", "y_setpoint"), np.random.default_rng(0).uniform(0.1, 1, (3, 8)), strict=True))
    names = ("kp", "ki", "kd", "setpoint_weight", "feedforward", "breakpoints")

    def effort(fields, play):
        tuned = dataclasses.replace(law, **fields)

        def tick(state, readings):
            command, pending = tuned.propose(state, readings)
            return tuned.track(pending, command, 0.0), command

        return (play(tick, tuned.start(np.zeros(1)), rows)[1] ** 2).sum()

    def on_the_host(tick, state, rows):
        commands = []
        for values in zip(*rows.values(), strict=True):
            state, command = tick(state, dict(zip(rows, values, strict=True)))
            commands.append(command)
        return state, np.array(commands)

    fields = {name: getattr(law, name) for name in names}
    gradients = jax.jit(jax.grad(effort), static_argnums=1)(jax.tree.map(jnp.asarray, fields), jax.lax.scan)
    for name in names:
        ends = [effort(fields | {name: fields[name] + step}, on_the_host) for step in (-1e-6, 1e-6)]
        assert gradients[name].sum() == pytest.approx((ends[1] - ends[0]) / 2e-6, rel=2e-3), name


def test_the_standard_form():
    assert tuple(PID("y", "u", -2, -0.5, -3).standard_form()) == (-2, 4, 1.5)
    assert PID("y", "u", 2).standard_form().Ti == math.inf
    assert "no standard form, since kp is 0: ki = 3" in str(PID("y", "u", ki=3).standard_form())
    table = {"y": [0, 1], "kp": [1, 4]}
    form = PID("x", "u", ki=0.5, schedule=table, setpoint=OUTER, setpoint_weight=0.8).standard_form()
    assert form.Ti == (2, 8, 2)
    assert str(form).splitlines() == [
        "Loop              Kc  Ti  Td",
        "x -> u, at y = 0   1   2   0",
        "x -> u, at y = 1   4   8   0",
        "y -> x_setpoint    2   2   0",
        "x -> u also has a set-point weight of 0.8, a set point between -3 and 3.",
    ]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"setpoint_weight": -1}, "setpoint_weight must be a number that is at least 0"),
        ({"feedforward": 2}, "a dict of gains by reading"),
        ({"feedforward": {"x": math.nan}}, "feedforward of x must be a number"),
        ({"feedforward": {"x_setpoint": 1}}, "'x_setpoint', which is no output or set point"),
        ({"schedule": {"kp": [1, 2]}}, "a column for one reading"),
        ({"schedule": {"y": [0, 1]}}, "a column for one reading"),
        ({"schedule": {"y": [0, 1], "Kp": [1, 2]}}, "a column for one reading"),
        ({"schedule": {"y": [1, 0], "kp": [1, 2]}}, "which rise"),
        ({"schedule": {"y": [1e9, 1e9 + 1], "kp": [1, 2]}}, "first seven digits"),
        ({"schedule": {"y": [0, 1], "kp": [1, 2, 3]}}, "2 breakpoints, but 3 of kp"),
        ({"schedule": {"y": [0, 1], "kp": [1, 2]}, "kp": 1}, "both by itself and in its schedule"),
        ({"schedule": {"z": [0, 1], "kp": [1, 2]}}, "'z', which is no output or set point"),
        ({"setpoint": PID(["y", "y"], ["a", "b"])}, "must have one input"),
        ({"setpoint": PID("y", "y_setpoint", dt=2), "dt": 1}, "share one dt"),
        ({"setpoint": PID("x", "y_setpoint")}, "no set point for 'x'"),
    ],
)
def test_mistakes_are_named(keywords, message):
    with pytest.raises(SettingError, match=message):
        bound(PID("y", "u", **keywords), ("y", "x"))
