"""Anti-windup for any sampled linear controller, by the conditioning of its slow states."""

import numpy as np
import scipy

from surefoot._control.systems.realization import Realization, reachable

# A pole that decays by less than this share in a tick integrates.
_LASTING = 1e-7
# Rounding splits a repeated pole by up to this distance.
_SPLIT = 1e-6
# A pole is slow if it is this many times nearer to z = 1 than the controller's slowest zero.
_SLOWER = 1.5
# A state counts as hidden from the commands below this share of the others' effect.
_HIDDEN = 1e-12
# The Riccati equation gets noise of this relative variance, so that it has a solution whatever the zeros are.
_REGULARIZATION = 1e-10


def conditioning_gain(controller: Realization) -> np.ndarray:
    """Give the gain, [state, command], by which the states follow what limits cut off the commands.

    Only the states that can wind up get one: the unstable and the integrating ones, and lags that are slower than every
    zero. While a command is limited, their poles move to the zeros of the controller with its other states settled, as
    in Hanus's conditioning. So a PID's integrator tracks with the time Ti, and its derivative's filter runs freely.
    """
    a, b, c, d = controller
    gain = np.zeros(c.T.shape)
    if not c.any():
        return gain
    zeros = np.linalg.eigvals(a - _gain_to_zeros(controller) @ c)
    poles = np.linalg.eigvals(a)
    slow = poles[(np.abs(1 + poles) > 1 - _LASTING) | (_SLOWER * np.abs(poles) < np.abs(zeros).min())]

    def is_slow(real: float, imaginary: float) -> bool:
        return bool((np.abs(slow - complex(real, imaginary)) <= _SPLIT).any())

    upper, basis, count = scipy.linalg.schur(a, sort=is_slow)
    if not count:
        return gain
    first, second = np.split(basis, [count], 1)
    of_slow = upper[:count, :count]
    of_quick = upper[count:, count:]
    coupling = np.zeros((count, len(of_quick)))
    if coupling.size:
        coupling = scipy.linalg.solve_sylvester(of_slow, -of_quick, -upper[:count, count:])
    settled = d - c @ (first @ coupling + second) @ np.linalg.solve(of_quick, second.T @ b)
    return first @ _gain_to_zeros(Realization(of_slow, (first.T - coupling @ second.T) @ b, c @ first, settled))


def _gain_to_zeros(system: Realization) -> np.ndarray:
    """Give the gain of a Kalman filter whose only noise is the system's input.

    It moves the poles to the zeros, and to their mirror images where those are unstable.
    """
    rate = np.linalg.norm(system.a, 2) or 1.0
    seen = reachable(system.a.T / rate, system.c.T, _HIDDEN)
    if not seen.size:
        return np.zeros(system.c.T.shape)
    a, b, c, d = system.projected(seen.T, seen)
    # The units of the readings and of the commands are taken out.
    of_readings = _sizes(np.vstack([c @ b, d]).T)
    of_commands = _sizes(np.hstack([c @ b, d]) / np.tile(of_readings, 2))[:, None]
    of_states = np.linalg.norm(c / of_commands)
    transition = np.eye(len(a)) + a
    b = of_states * b / of_readings
    c = c / of_commands / of_states
    d = d / of_commands / of_readings
    process = b @ b.T + _REGULARIZATION * ((b**2).sum() or 1) * np.eye(len(a))
    sensor = d @ d.T + _REGULARIZATION * np.eye(len(c))
    covariance = scipy.linalg.solve_discrete_are(transition.T, c.T, process, sensor, s=b @ d.T)
    gain = np.linalg.solve(sensor + c @ covariance @ c.T, c @ covariance @ transition.T + d @ b.T).T
    return seen @ gain / of_commands.T / of_states


def _sizes(rows: np.ndarray) -> np.ndarray:
    sizes = np.linalg.norm(rows, axis=1)
    return np.where(sizes > 0, sizes, 1)
