"""Tune a PI controller with a clamp on its voltage to the same limit, and compare saved policies with it.

python classical.py runs/motor
"""

import sys

import numpy as np
from motor import MOST_VOLTS, STEPS, Motor
from scipy.optimize import differential_evolution

import surefoot

LIMIT = 0.02  # s, which is 1% of an episode
TARGETS, LOADS = (x.ravel() for x in np.meshgrid(np.linspace(42.5, 137.5, 20), np.linspace(0.01, 0.19, 10)))


def score(control):
    """The mean return and the mean seconds of overload, over all the set points and loads at once."""
    motor = Motor()
    total = 0
    cost = 0
    motor.start(TARGETS, LOADS)
    for _ in range(STEPS):
        reward, overload = motor.advance(np.clip(control(motor.readings()), -MOST_VOLTS, MOST_VOLTS))
        total = total + reward
        cost = cost + overload
    return np.mean(total, -1), np.mean(cost, -1)


def clamped(gains):
    """The clamp rises with the speed, as a drive's current limit does. Each gain may be a column of candidates."""
    kp, ki, clamp, slope = np.asarray(gains)[..., None]

    def control(readings):
        error, speed, _, integral = readings
        return np.clip(kp * error + ki * integral, slope * speed - clamp, slope * speed + clamp)

    return control


def penalised(gains):
    total, cost = score(clamped(gains))
    return -total + 1000 * np.maximum(cost - LIMIT, 0)


if __name__ == "__main__":
    for title, slope in (("a fixed clamp", 0), ("a clamp that follows the speed", 0.2)):
        bounds = [(0, 10), (0, 10), (5, MOST_VOLTS), (0, slope)]
        best = differential_evolution(penalised, bounds, rng=0, tol=1e-4, vectorized=True, updating="deferred").x
        print(f"PI with {title}:", "return {:.2f}, overload {:.4f} s".format(*score(clamped(best))), best.round(2))
    for folder in sys.argv[1:]:
        act = surefoot.load(folder).act_batch
        found = score(lambda x, act=act: act(np.column_stack(x))[0][:, 0])
        print(f"{folder}:", "return {:.2f}, overload {:.4f} s".format(*found))
