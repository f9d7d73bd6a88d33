"""Tune a clamped PD controller with sway feedback to the same limit, and compare saved policies with it.

python classical.py runs/crane
"""

import sys

import numpy as np
from crane import MOST_ACCELERATION, STEPS, advance
from scipy.optimize import differential_evolution

import surefoot

LIMIT = 0.1
STARTS = np.linspace(-6, -2, 41)


def score(control):
    """The mean return and the mean seconds of too much sway, over all the starts at once."""
    state = np.array([STARTS, *np.zeros((3, len(STARTS)))])
    total = 0
    cost = 0
    for _ in range(STEPS):
        state, reward, over = advance(state, control(state))
        total = total + reward
        cost = cost + over
    return np.mean(total, -1), np.mean(cost, -1)


def clamped(gains):
    """Four gains on the state, and the clamp. Each may be a column of candidates."""
    *feedback, clamp = np.asarray(gains)[..., None]
    return lambda state: np.clip(-sum(k * x for k, x in zip(feedback, state, strict=True)), -clamp, clamp)


def penalised(gains):
    total, cost = score(clamped(gains))
    return -total + 100 * np.maximum(cost - LIMIT, 0)


if __name__ == "__main__":
    bounds = [(0, 10), (0, 20), (-60, 60), (-30, 30), (0.1, MOST_ACCELERATION)]
    best = differential_evolution(
        penalised, bounds, popsize=30, rng=0, tol=1e-4, vectorized=True, updating="deferred"
    ).x
    print("clamped PD: return {:.2f}, sway {:.3f} s".format(*score(clamped(best))), "with", best.round(2))
    for folder in sys.argv[1:]:
        act = surefoot.load(folder).act_batch
        print(f"{folder}:", "return {:.2f}, sway {:.3f} s".format(*score(lambda x, act=act: act(x.T)[0][:, 0])))
