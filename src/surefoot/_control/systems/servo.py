"""The matrices of an LQG servo: a regulator with integral action, on the estimate of a Kalman filter.

All signals are in spans, and all times in ticks.
"""

from typing import NamedTuple

import numpy as np
import scipy

from surefoot._control.systems.realization import Realization

# The design lets every mode decay by this share in a tick, so that one which no command reaches does not stop it.
_LEAK = 1e-7
# A combination of the errors is integrated if its steady gain is at least this share of the largest.
_STEERABLE = 1e-6
# By default an integral time is this many times the cost, in ticks, of a step under the regulator without integrators.
_INTEGRAL_TIME = 1.5
# The filter follows each reading at this share of the loop's speed, whatever the model says.
_LEAST_TRUST = 0.1


class Weights(NamedTuple):
    """The levers of the design. The first two are worth searching over a factor of 30 either way, and the third of 5.

    Attributes:
        effort: The cost of a command that is off by its whole range, beside an error of a span. More is gentler.
        observer: How much quicker the filter is than the regulator. More recovers its margins, and passes more noise.
        integral: How much quicker the integrators are than usual.
        setpoint: The share of a set point's step that is fed forward at once, from 0 to 1. The integrators do the rest.
            It leaves the margins as they are, and less keeps a step from throwing a nonlinear plant out of reach.
    """

    effort: float = 1.0
    observer: float = 3.0
    integral: float = 1.0
    setpoint: float = 1.0


class Model(NamedTuple):
    """A plant, and what the design is told of its signals.

    Attributes:
        system: Its inputs are the commands, the measured disturbances and the others. Its outputs are the readings
            that the commands move, with the tracked ones first.
        inputs: The number of commands.
        measured: The number of measured disturbances.
        tracked: The number of outputs that have a set point.
        costs: The weight of each output's square.
        noise: The standard deviation of each output's readings, beside that of the others.
    """

    system: Realization
    inputs: int
    measured: int
    tracked: int
    costs: np.ndarray
    noise: np.ndarray


class Servo(NamedTuple):
    """A controller of the outputs, the measured disturbances and the set points, in that order.

    Attributes:
        law: From those signals to the command, without the integrators. Its states are the filter's prediction.
        b_applied: How the applied command moves those states.
        ki: How the errors move the command in each tick, the present one included.
        first: The states and the integrators for a start at given signals.
    """

    law: Realization
    b_applied: np.ndarray
    ki: np.ndarray
    first: np.ndarray


class _Targets(NamedTuple):
    """The rest of the model, as matrices that multiply the measured disturbances and then the set points."""

    states: np.ndarray
    commands: np.ndarray
    integrated: np.ndarray
    """These are the combinations of the errors that the commands can hold at 0, as [combination, error]."""


def servo(model: Model, weights: Weights) -> Servo:
    """Design it. This raises `LinAlgError` where the commands cannot hold the model, or the readings cannot show it."""
    a, b, c, d = model.system
    size = len(a)
    b_commands, b_measured, _ = np.split(b, [model.inputs, model.inputs + model.measured], 1)
    d_measured = d[:, model.inputs :][:, : model.measured]
    targets = _targets(model)
    state_cost = c.T @ (model.costs[:, None] * c)
    command_cost = weights.effort**2 * np.eye(model.inputs)

    # What a step costs without integrators is about the time that it takes.
    _, cost_to_go = _regulator(a, b_commands, state_cost, command_cost)
    steps = targets.states[:, model.measured :] @ targets.integrated.T
    times = 1 + np.diag(steps.T @ cost_to_go @ steps)
    rates = weights.integral / (_INTEGRAL_TIME * times)
    integrated = rates[:, None] * targets.integrated
    count = len(integrated)
    augmented = np.block([[a, np.zeros((size, count))], [integrated @ c[: model.tracked], np.zeros((count, count))]])
    state_cost = scipy.linalg.block_diag(state_cost, np.eye(count))
    gain, cost_to_go = _regulator(augmented, np.pad(b_commands, ((0, count), (0, 0))), state_cost, command_cost)
    of_states, of_integrals = np.split(gain, [size], 1)
    # The integrators end a step where that costs least. Sent back to 0, they would cause an overshoot.
    offset = of_integrals @ np.linalg.solve(cost_to_go[size:, size:], cost_to_go[size:, :size])
    feedforward = targets.commands + (of_states - offset) @ targets.states
    withheld = (1 - weights.setpoint) * feedforward[:, model.measured :]
    feedforward[:, model.measured :] -= withheld
    ki = of_integrals @ integrated

    of_outputs, of_measured, of_setpoints = np.split(
        np.eye(len(c) + model.measured + model.tracked), [len(c), len(c) + model.measured]
    )
    references = np.vstack([of_measured, of_setpoints])
    explained = of_outputs - d_measured @ of_measured
    errors = of_setpoints - of_outputs[: model.tracked]
    correction = _filter_gain(model, weights, 1 / times.max(initial=1))
    kept = np.eye(size) - correction @ c
    estimated = correction @ explained
    law = Realization(
        a=a @ kept - correction @ c,
        b=estimated + a @ estimated + b_measured @ of_measured,
        c=-of_states @ kept,
        d=feedforward @ references - of_states @ estimated - ki @ errors,
    )
    # An episode is taken to begin at the rest of its first outputs, but for what the other readings show.
    at_rest = targets.states @ np.vstack([of_measured, of_outputs[: model.tracked]])
    first = at_rest + _inverse(c) @ (explained - c @ at_rest)
    first_integrals = offset @ first + withheld @ of_outputs[: model.tracked]
    return Servo(law, b_commands, ki, np.vstack([first, first_integrals]))


def step_cost(model: Model, design: Servo, weights: Weights, ticks: int) -> float:
    """Give the quadratic cost of a step of each set point and each disturbance in turn. It is infinite if unstable."""
    a, b, c, d = model.system
    inputs = model.inputs
    law = design.law
    sizes = [len(a), len(law.a), inputs, b.shape[1] - inputs, model.tracked]
    plant, estimate, integral, loads, setpoints = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1])
    outputs = c @ plant + d[:, inputs:] @ loads
    signals = np.vstack([outputs, loads[: model.measured], setpoints])
    errors = setpoints - outputs[: model.tracked]
    command = law.c @ estimate + law.d @ signals + integral + design.ki @ errors
    changes = [
        a @ plant + b @ np.vstack([command, loads]),
        law.a @ estimate + law.b @ signals + design.b_applied @ command,
        design.ki @ errors,
        0 * loads,
        0 * setpoints,
    ]
    transition = np.eye(sum(sizes)) + np.vstack(changes)
    if np.abs(np.linalg.eigvals(transition)).max() > 1 + 0.01 / ticks:
        return np.inf
    cost = errors.T @ errors + weights.effort**2 * command.T @ command
    for _ in range(int(ticks).bit_length()):
        cost += transition.T @ cost @ transition
        transition = transition @ transition
    steps = np.vstack([loads, setpoints])
    final = weights.effort * command @ transition @ steps.T
    # What it costs to hold the new rest is no part of the step.
    return float(np.trace(steps @ cost @ steps.T) - 2 ** int(ticks).bit_length() * (final**2).sum())


def _targets(model: Model) -> _Targets:
    a, b, c, d = model.system
    size = len(a)
    measured = slice(model.inputs, model.inputs + model.measured)
    change = np.hstack([a, b[:, : model.inputs]])
    rests = np.linalg.svd(change)[2][size:].T
    under_loads = -np.linalg.pinv(change) @ b[:, measured]
    tracked = np.pad(c[: model.tracked], ((0, 0), (0, model.inputs)))
    directions, gains, _ = np.linalg.svd(tracked @ rests, full_matrices=False)
    integrated = directions[:, gains > _STEERABLE * max(gains.max(initial=0), np.abs(tracked).max(initial=0))].T
    if len(integrated) == model.tracked:
        integrated = np.eye(model.tracked)
    steering = integrated @ tracked @ rests
    errors = np.hstack([-tracked @ under_loads - d[: model.tracked, measured], np.eye(model.tracked)])
    targets = np.pad(under_loads, ((0, 0), (0, model.tracked))) + rests @ np.linalg.pinv(steering) @ integrated @ errors
    # Where there are commands to spare, the least that will do are taken.
    spare = rests @ scipy.linalg.null_space(steering) if steering.size else rests
    targets -= spare @ np.linalg.pinv(spare[size:]) @ targets[size:]
    return _Targets(targets[:size], targets[size:], integrated)


def _filter_gain(model: Model, weights: Weights, rate: float) -> np.ndarray:
    """Give the gain from the surprise in the readings to the present state.

    The noise is at the commands, which recovers the regulator's margins, and at the unmeasured disturbances.
    """
    a, b, c, _ = model.system
    noisy = np.delete(b, np.s_[model.inputs : model.inputs + model.measured], 1) / weights.effort
    noisy = weights.observer * np.hstack([noisy, _LEAST_TRUST * rate * _inverse(c) * model.noise])
    sensor = np.diag(model.noise**2)
    _, covariance = _regulator(a.T, c.T, noisy @ noisy.T, sensor)
    return np.linalg.solve(c @ covariance @ c.T + sensor, c @ covariance).T


def _inverse(c: np.ndarray) -> np.ndarray:
    """Give the least state that shows as given outputs. Outputs that nearly repeat each other count as one."""
    return np.linalg.pinv(c, rcond=1e-3)


def _regulator(
    a: np.ndarray, b: np.ndarray, state_cost: np.ndarray, command_cost: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give the gain of the linear-quadratic regulator, and its cost to go. `a` is the change in a tick."""
    transition = (1 - _LEAK) * (np.eye(len(a)) + a)
    try:
        cost_to_go = scipy.linalg.solve_discrete_are(transition, b, (state_cost + state_cost.T) / 2, command_cost)
    except ValueError as error:
        raise np.linalg.LinAlgError(str(error)) from None
    return np.linalg.solve(command_cost + b.T @ cost_to_go @ b, b.T @ cost_to_go @ transition), cost_to_go
