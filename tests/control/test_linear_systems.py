"""Random linear systems, in every form, unit, offset and sample time, give python-control's response in a task."""

from typing import NamedTuple

import control
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.signal
from numpy.testing import assert_allclose

import surefoot
from surefoot import Plant, Task
from surefoot.errors import SettingError

from support.plants import readings_of

FORMS = ("ss", "tf", "zpk", "discrete ss", "discrete tf", "companion", "interconnection", "nlsys", "equations")
# As (states, inputs, outputs). There are few, so that draws share compiled code.
SIZES = ((1, 1, 1), (4, 1, 1), (3, 2, 2))
TICKS = 120
# python-control's response is computed at so many samples to a tick, and a dead time is a whole number of them.
SAMPLES = 2


class Draw(NamedTuple):
    system: control.StateSpace
    dt: float
    input_units: np.ndarray
    delay_samples: int
    commands: np.ndarray


def random_poles(rng, count):
    """In ticks: lags, repeated lags and oscillations, of which the first may integrate or be unstable."""
    pace = 10 ** rng.uniform(-1.5, 0)
    poles = [[-pace, 0.0, 0.02][rng.choice(3, p=[0.6, 0.2, 0.2])]]
    while len(poles) < count:
        rate = pace * 10 ** rng.uniform(-0.3, 0.7) if rng.random() < 0.7 else pace
        if count - len(poles) > 1 and rng.random() < 0.4:
            pole = -rate * np.exp(1j * rng.uniform(0.2, 1.3))
            poles += [pole, pole.conjugate()]
        else:
            poles.append(-rate)
    return np.array(poles), pace


def draw(rng, size):
    states, inputs, outputs = size
    poles, pace = random_poles(rng, states)
    blocks = [[[p.real, p.imag], [-p.imag, p.real]] if p.imag else [[p.real]] for p in poles if p.imag >= 0]
    a = scipy.linalg.block_diag(*blocks) + pace * np.triu(rng.normal(size=(states, states)), 2)
    for row in range(states - 1):
        a[row, row + 1] = a[row, row + 1] or pace
    rotation = np.linalg.qr(rng.normal(size=(states, states)))[0]
    dt = 10 ** rng.uniform(-5, 4)
    input_units = 10 ** rng.uniform(-3, 3, inputs)
    output_units = 10 ** rng.uniform(-3, 3, (outputs, 1))
    b = pace * rng.normal(size=(states, inputs))
    c = rng.normal(size=(outputs, states))
    d = rng.normal(size=(outputs, inputs)) * (rng.random() < 0.4)
    if inputs == 1 and rng.random() < 0.5:  # with no zeros, the response is as smooth as it can be
        b[:-1] = 0
        c[:, 1:] = 0
    b = rotation @ b / input_units
    system = control.ss(
        rotation @ a @ rotation.T / dt, b / dt, output_units * c @ rotation.T, output_units * d / input_units
    )
    commands = input_units * rng.uniform(-1, 1, (6, inputs)).repeat(TICKS // 6, 0)
    return Draw(system, dt, input_units, int(rng.choice([3, 4])), commands)


def transfer_function(system):
    """Its coefficients are found with the tick as the unit of time, where they are all of one size."""
    pace = np.abs(system.A).max() if not system.dt else 1
    shift = np.eye(system.nstates) * bool(system.dt)
    a = (system.A - shift) / (pace or 1)
    powers = (pace or 1) ** np.arange(system.nstates + 1.0)
    denominator = np.poly(a)

    def polynomial(coefficients):
        return np.poly1d(coefficients * powers)(np.poly1d([1, -bool(system.dt)])).coeffs

    def numerator(row, column):
        markov = [
            system.C[row] @ np.linalg.matrix_power(a, k) @ system.B[:, column] / (pace or 1) for k in range(len(a))
        ]
        return polynomial(np.convolve(denominator, [system.D[row, column], *markov])[: len(a) + 1])

    numerators = [[numerator(row, column) for column in range(system.ninputs)] for row in range(system.noutputs)]
    return control.tf(numerators, [[polynomial(denominator)] * system.ninputs] * system.noutputs, system.dt)


def in_form(form, system, dt):
    sampled = control.c2d(system, dt / SAMPLES)
    if form in ("tf", "discrete tf"):
        return transfer_function(system if form == "tf" else sampled)
    if form == "zpk":
        function = transfer_function(system)
        [[numerator]] = function.num
        [[denominator]] = function.den
        return control.zpk(np.roots(numerator), np.roots(denominator), numerator[0] / denominator[0])
    if form == "companion":
        function = transfer_function(sampled)
        return control.ss(
            control.ss(*scipy.signal.tf2ss(1e20 * function.num[0][0], function.den[0][0]), sampled.dt) * 1e-20
        )
    if form == "interconnection":
        through = control.nlsys(None, lambda t, x, u, p: u, inputs=system.ninputs, outputs=system.ninputs)
        return system * through
    if form == "nlsys":
        a, b, c, d = control.ssdata(system)
        sizes = {"states": system.nstates, "inputs": system.ninputs, "outputs": system.noutputs}
        return control.nlsys(lambda t, x, u, p: a @ x + b @ u, lambda t, x, u, p: c @ x + d @ u, **sizes)
    return sampled if form == "discrete ss" else system


def as_equations(system, offsets, output_offsets, given):
    """The offsets are parameters, and the equations take them off before anything else."""
    names = [f"x{index}" for index in range(system.nstates)]

    def deviations(x, p):
        return jnp.stack([x[name] - p[f"{name} offset"] for name in names])

    def derivatives(x, u, p):
        rates = system.A @ deviations(x, p) + system.B @ jnp.stack(list(u.values()))
        return dict(zip(names, rates, strict=True))

    def outputs(x, p):
        return dict(zip(given["outputs"], system.C @ deviations(x, p) + output_offsets, strict=True))

    parameters = {f"{name} offset": offset for name, offset in zip(names, offsets, strict=True)}
    starts = dict(zip(names, offsets, strict=True))
    return Plant(derivatives, states=starts, parameters=parameters, **given | {"outputs": outputs})


def response_of_python_control(system, dt, commands, delay_samples, is_discrete):
    fine = np.pad(commands.repeat(SAMPLES, 0), [(delay_samples, 0), (0, 0)])[: SAMPLES * len(commands)]
    sampled = control.c2d(system, dt / SAMPLES)
    without_d = control.ss(sampled.A, sampled.B, sampled.C, 0, 1)
    outputs = control.forced_response(without_d, inputs=fine.T, squeeze=False).outputs.T
    # A continuous plant is read just before a command arrives.
    acting = fine if is_discrete else np.pad(fine, [(1, 0), (0, 0)])[:-1]
    return (outputs + acting @ system.D.T)[::SAMPLES]


def check_draw(seed):
    rng = np.random.default_rng(seed)
    form = FORMS[seed % len(FORMS)]
    system, dt, input_units, delay_samples, commands = draw(
        rng, SIZES[rng.integers(2 if form in ("zpk", "companion") else 3)]
    )
    if form == "equations":
        system = control.ss(system.A, system.B, system.C, 0)
    wanted = response_of_python_control(system, dt, commands, delay_samples, "discrete" in form or form == "companion")
    spans = np.ptp(wanted, axis=0)
    inputs = {f"in{index}": (-unit, unit) for index, unit in enumerate(input_units)}
    outputs = [f"out{index}" for index in range(system.noutputs)]
    given = {"dt": dt, "inputs": inputs, "outputs": outputs, "delay": delay_samples * dt / SAMPLES}
    if form == "equations":
        output_offsets = spans * 10 ** rng.uniform(0, 3, len(spans))
        wanted = wanted + output_offsets
        plant = as_equations(system, np.round(10 ** rng.uniform(0, 6, system.nstates)), output_offsets, given)
    else:
        plant = Plant.from_system(in_form(form, system, dt), **given)
    setpoints = {name: (values.min(), values.max()) for name, values in zip(outputs, wanted.T, strict=True)}
    in_a_task = readings_of(Task(plant, setpoints=setpoints, duration=TICKS * dt), commands)
    simulated = plant.simulate(dict(zip(inputs, commands.T, strict=True)))
    is_integrated = form in ("interconnection", "nlsys", "equations")
    for found, tolerance in ((simulated, 2e-4), (in_a_task, 5e-3 if is_integrated else 3e-4)):
        errors = (np.column_stack([found[name] for name in outputs]) - wanted) / spans
        assert np.abs(errors).max() < tolerance, form


@pytest.mark.parametrize("seed", range(len(FORMS)))
def test_a_random_system_gives_the_response_of_python_control(seed):
    check_draw(seed)


@pytest.mark.long
@pytest.mark.parametrize("first", range(100, 600, 25))
def test_500_random_systems_do(first):
    for seed in range(first, first + 25):
        check_draw(seed)
    jax.clear_caches()


def step_response(system, dt, ticks, **given):
    plant = Plant.from_system(system, dt=dt, inputs={"u": (0, 2)}, outputs=["y"], **given)
    return readings_of(Task(plant, setpoints={"y": (0, 2)}, duration=ticks * dt), np.ones((ticks, 1)))["y"]


@pytest.mark.parametrize("as_states", [False, True])
def test_a_finely_sampled_lag_of_high_order_keeps_its_gain(as_states):
    system = control.c2d(control.tf(1, np.poly([-1] * 4)), 0.02)
    time = 0.02 * np.arange(1500)
    wanted = 1 - np.exp(-time) * (1 + time + time**2 / 2 + time**3 / 6)
    assert_allclose(step_response(control.ss(system) if as_states else system, 0.02, 1500), wanted, atol=1e-4)


def test_a_very_slow_lag_reaches_its_end():
    assert step_response(control.tf(1, [3e4, 1]), 1, 300_000)[-1] == pytest.approx(1 - np.exp(-10), abs=1e-5)


@pytest.mark.parametrize("unit", [1e-9, 600, 1e7])
def test_the_unit_of_time_changes_nothing(unit):
    wanted = control.step_response(control.tf([-10, 1], np.poly([-1 / 6] * 5) * 6**5), np.arange(60)).outputs
    system = control.tf([-10 * unit, 1], np.poly([-1 / 6 / unit] * 5) * (6 * unit) ** 5)
    assert_allclose(step_response(system, unit, 60), wanted, atol=1e-5)


@pytest.mark.parametrize("is_discrete", [False, True])
@pytest.mark.parametrize("shared", [[1, -1], [1, 0], [1, 0, 0], [1, -0.2, 1]])
def test_a_pole_that_two_inputs_share_is_one_state(shared, is_discrete):
    entries = [control.tf(1, shared) * control.tf(1, [0.02, 1]), control.tf(1e4, shared) * control.tf(1, [0.5, 1])]
    if is_discrete:
        entries = [control.c2d(entry, 0.05) for entry in entries]
    system = control.combine_tf([entries])
    plant = Plant.from_system(system, dt=0.05, inputs={"u": (-9, 9)}, disturbances={"d": 3e-5}, outputs=["y"])
    assert len(plant._dynamics.a) == len(shared) + 1
    time = 0.05 * np.arange(40)
    wanted = sum(
        size * control.step_response(entry, time).outputs for size, entry in zip((1, 3e-5), entries, strict=True)
    )
    assert_allclose(plant.simulate({"u": np.ones(40)})["y"], wanted, atol=1e-6)


def test_a_shared_unstable_pole_is_held():
    system = control.tf([[[1], [1]]], [[[1, -1], [1, -1]]])
    plant = Plant.from_system(system, dt=0.05, inputs={"u": (-5, 5)}, disturbances={"d": 0.3}, outputs=["y"])
    task = Task(plant, setpoints={"y": 0.5}, limits={"y": (-2, 2)}, duration=30)
    [episode] = surefoot.evaluate(surefoot.PID("y", "u", kp=4, ki=2), task, episodes=1, record=True).episodes
    assert_allclose(episode.obs["y"][-200:], 0.5, atol=1e-4)


def test_a_gain_has_no_states():
    assert_allclose(step_response(control.tf(3, 2), 1, 5, delay=1.5), [0, 0, 1.5, 1.5, 1.5])


@pytest.mark.parametrize(
    ("system", "message"),
    [
        (control.tf([1, 0], [1, -0.5], 0.001), "direct feedthrough from u"),
        (control.c2d(control.tf(1, np.poly([-1] * 7)), 0.001), "ill-conditioned"),
        (control.tf([1, 0, 0], [1, 1]), "improper"),
        (control.ss(np.nan, 1, 1, 0), "real and finite"),
    ],
)
def test_a_system_that_cannot_be_simulated_is_refused(system, message):
    with pytest.raises(SettingError, match=message):
        Plant.from_system(system, dt=0.001, inputs={"u": (0, 1)})


@pytest.mark.parametrize("names", [("Cooler", "Heater"), ("cool", "heat"), ("u", "heater_power"), ("cooler", "fan")])
def test_a_name_that_resembles_another_signal_is_not_taken_in_order(names):
    system = control.ss(-1, [[1, -1]], 1, 0, inputs=["heater", "cooler"])
    with pytest.raises(SettingError, match="Did you mean"):
        Plant.from_system(system, dt=1, inputs=dict.fromkeys(names, (0, 1)))
    plant = Plant.from_system(system, dt=1, inputs=dict.fromkeys(names[::-1], (0, 1)), outputs=["y"])
    assert plant.simulate({names[1]: np.ones(30), names[0]: 0})["y"][-1] == pytest.approx(1)
