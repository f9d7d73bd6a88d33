"""`identify` on measured data.

    python benchmarks/identified.py data FOLDER
    python benchmarks/identified.py rows FOLDER

FOLDER has cascaded_tanks.csv, emps_train.mat and emps_test.mat, as published at nonlinearbenchmark.org.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
from plants import record

import surefoot

OWN_SEEDS = {"data": (21, 22, 23), "rows": (31,)}


def measured(folder):
    """The name, the logs to fit and to test, the input's bounds, dt, and the rows that set the state."""
    tanks = surefoot.read_log(folder / "cascaded_tanks.csv")
    yield "tanks", *(tanks[[f"u{x}", f"y{x}"]].set_axis(["u", "y"], axis=1) for x in ("Est", "Val")), (0, 10), 4, 50
    logs = (
        surefoot.read_log(folder / f"emps_{x}.mat", ["vir", "qm"]).set_axis(["u", "y"], axis=1)
        for x in ("train", "test")
    )
    yield "emps", *logs, (-10, 10), 0.001, 20


def on_data(folder, seeds):
    for name, log, test, bounds, dt, known in measured(folder):
        for seed in seeds:
            began = time.perf_counter()
            model = surefoot.identify(log, inputs={"u": bounds}, outputs=["y"], dt=dt, seed=seed)
            line = {
                "data": name,
                "seed": seed,
                "seconds": time.perf_counter() - began,
                "cores": len(os.sched_getaffinity(0)),
            }
            errors = model.simulate({"u": test["u"][known:]}, past=test[:known])["y"] - test["y"][known:]
            record("identified_data", line | {"rmse": np.sqrt(np.mean(errors**2))})


def on_more_rows(folder, seed):
    """The tanks' log once, and ten times over."""
    _, log, _, bounds, dt, _ = next(measured(folder))
    for copies in (1, 10):
        began = time.perf_counter()
        surefoot.identify([log] * copies, inputs={"u": bounds}, outputs=["y"], dt=dt, seed=seed)
        record("identified_rows", {"rows": copies * len(log), "seconds": time.perf_counter() - began})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["data", "rows"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int)
    given = parser.parse_args()
    seeds = given.seeds or OWN_SEEDS[given.mode]
    if given.mode == "data":
        on_data(given.folder, seeds)
    else:
        on_more_rows(given.folder, seeds[0])
