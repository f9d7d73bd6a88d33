"""`identify` on a second run of measured data and of an oscillator with a cubic spring, beside linear models.

    python benchmarks/models.py FOLDER [--data tanks emps buck oscillator] [--seeds 94 95 96]

FOLDER has cascaded_tanks.csv (Schoukens and Noël), and emps_train.mat and emps_test.mat (Janot, Gautier and Brunot), as
published at nonlinearbenchmark.org; and buck_id.csv and buck_valid.csv, from wilsonrljr/sysidentpy-data on GitHub.
"""

import argparse
import itertools
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.signal
from plants import record

import surefoot

ARX_ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)


class Runs(NamedTuple):
    """The logs to fit and to test have the columns u and y. The first `known` rows of the test set the state."""

    log: pd.DataFrame
    test: pd.DataFrame
    bounds: tuple[float, float]
    dt: float
    known: int = 50


def read(path, columns):
    return surefoot.read_log(path, columns).set_axis(["u", "y"], axis=1)


def tanks(folder, seed):
    return Runs(*(read(folder / "cascaded_tanks.csv", [f"u{x}", f"y{x}"]) for x in ("Est", "Val")), (0, 10), 4)


def emps(folder, seed):
    return Runs(*(read(folder / f"emps_{x}.mat", ["vir", "qm"]) for x in ("train", "test")), (-10, 10), 0.001, 20)


def buck(folder, seed):
    return Runs(*(read(folder / f"buck_{x}.csv", ["input", "y"]) for x in ("id", "valid")), (0, 5), 1e-5)


def oscillator(folder, seed):
    """It solves y'' + 0.1 y' + y + 0.3 y³ = u, for a multisine up to twice its own frequency, with 0.3% of noise."""
    rng = np.random.default_rng(seed)
    dt = 0.4
    substeps = 20

    def run(rows):
        rates = np.arange(0.02, 2, 2 * np.pi / (rows * dt))[:, None]
        force = np.cos(rates * dt * np.arange(rows) + rng.uniform(0, 2 * np.pi, rates.shape)).sum(0)
        force *= 0.2 / force.std()
        position = speed = 0.0
        positions = []
        for held in force:
            positions.append(position)
            for _ in range(substeps):
                speed += dt / substeps * (held - 0.1 * speed - position - 0.3 * position**3)
                position += dt / substeps * speed
        return pd.DataFrame({"u": force, "y": positions + 0.003 * np.std(positions) * rng.normal(size=rows)})

    return Runs(run(4000), run(2000), (-2, 2), dt)


def rmse(simulated, runs):
    return float(np.sqrt(np.mean((simulated - runs.test["y"].to_numpy()[runs.known :]) ** 2)))


def arx_error(runs, order):
    """Fit an ARX model with a constant by least squares, and give the error of its free simulation."""
    u, y = runs.log.to_numpy().T
    rows = np.arange(order, len(y))[:, None] - np.arange(1, order + 1)
    weights = np.linalg.lstsq(np.column_stack([y[rows], u[rows], np.ones(len(rows))]), y[order:])[0]
    a = np.append(1, -weights[:order])
    u, y = runs.test.to_numpy().T
    forcing = np.convolve(u, np.append(0, weights[order:-1]))[runs.known : len(u)] + weights[-1]
    with np.errstate(all="ignore"):
        simulated, _ = scipy.signal.lfilter([1], a, forcing, zi=scipy.signal.lfiltic([1], a, y[: runs.known][::-1]))
        return np.nan_to_num(rmse(simulated, runs), nan=np.inf)


def measure(runs, seed):
    """The best ARX model is chosen by its error on the test itself, which flatters it."""
    began = time.process_time()
    model = surefoot.identify(runs.log, inputs={"u": runs.bounds}, outputs=["y"], dt=runs.dt, seed=seed)
    seconds = time.process_time() - began
    error = rmse(model.simulate({"u": runs.test["u"][runs.known :]}, past=runs.test[: runs.known])["y"], runs)
    arx = min(arx_error(runs, order) for order in ARX_ORDERS if order <= runs.known)
    return {"kind": model.fit.kind, "rmse": error, "held_out": model.fit.rmse["y"], "arx": arx, "cpu_seconds": seconds}


DATA = {each.__name__: each for each in (tanks, emps, buck, oscillator)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", nargs="+", default=list(DATA), choices=list(DATA))
    parser.add_argument("--seeds", nargs="+", type=int, default=[94, 95, 96])
    given = parser.parse_args()
    for name, seed in itertools.product(given.data, given.seeds):
        record("models", {"data": name, "seed": seed} | measure(DATA[name](given.folder, seed), seed))
