"""Systems between continuous and sampled time, and dead times as systems of low order."""

import math

import numpy as np
import scipy

from surefoot._control.systems.realization import Realization


def tustin(continuous: Realization) -> Realization:
    """Sample a system at its unit of time by the trapezoidal rule, which keeps its stability and its steady gain."""
    a, b, c, d = continuous
    inverse = np.linalg.inv(np.eye(len(a)) - a / 2)
    return Realization(inverse @ a, inverse @ b, c @ inverse, d + c @ inverse @ b / 2)


def pade(delay: float, order: int) -> Realization:
    """Give Padé's continuous approximation of a dead time, which passes all frequencies. Its states are of one size."""
    if not (delay and order):
        return passing(1)
    # Its continued fraction gives a chain of states, with far better conditioning than the polynomials have.
    odd = 2 * np.arange(order) + 1.0
    coupling = 1 / np.sqrt(odd[:-1] * odd[1:])
    first = np.eye(order, 1)
    a = np.linalg.inv(np.diag(coupling, 1) - np.diag(coupling, -1) - first @ first.T)
    b = math.sqrt(2) * a @ first
    c = math.sqrt(2) * first.T @ a
    return Realization(2 * a / delay, 2 * b / delay, c, 1 + 2 * first.T @ a @ first)


def shift(ticks: int) -> Realization:
    """Give a sampled dead time of whole ticks, with a state for each."""
    if not ticks:
        return passing(1)
    return Realization(np.eye(ticks, k=-1) - np.eye(ticks), np.eye(ticks, 1), np.eye(ticks)[-1:], np.zeros((1, 1)))


def passing(count: int) -> Realization:
    """Give the system that passes so many signals on as they are."""
    return Realization(np.zeros((0, 0)), np.zeros((0, count)), np.zeros((count, 0)), np.eye(count))


def side_by_side(systems: list[Realization]) -> Realization:
    return Realization(*(scipy.linalg.block_diag(*blocks) for blocks in zip(*systems, strict=True)))


def in_series(first: Realization, second: Realization) -> Realization:
    """Feed the first system's outputs to the second. The second's states come first."""
    a = np.block([[second.a, second.b @ first.c], [np.zeros((len(first.a), len(second.a))), first.a]])
    b = np.vstack([second.b @ first.d, first.b])
    return Realization(a, b, np.hstack([second.c, second.d @ first.c]), second.d @ first.d)
