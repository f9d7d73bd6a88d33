"""`identify` on measured data, and controllers that are trained on a model of a PID's log.

    python benchmarks/identified.py data FOLDER
    python benchmarks/identified.py plants [PLANT ...]

FOLDER has cascaded_tanks.csv, emps_train.mat and emps_test.mat, as published at nonlinearbenchmark.org.
"""

import copy
import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from plants import EPISODES, EVALUATION_SEED, SEEDS, TASKS, record

import surefoot


def measured(folder):
    """The name, the logs to fit and to test, the input's bounds, dt, and the rows that set the state."""
    tanks = surefoot.read_log(folder / "cascaded_tanks.csv")
    yield "tanks", *(tanks[[f"u{x}", f"y{x}"]].set_axis(["u", "y"], axis=1) for x in ("Est", "Val")), (0, 10), 4, 50
    logs = (
        surefoot.read_log(folder / f"emps_{x}.mat", ["vir", "qm"]).set_axis(["u", "y"], axis=1)
        for x in ("train", "test")
    )
    yield "emps", *logs, (-10, 10), 0.001, 20


def on_data(folder):
    for name, log, test, bounds, dt, known in measured(folder):
        for seed in SEEDS:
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


def nominal(task):
    """One plant, as a log is of: the middle of its parameters and of its dead time."""
    plant = copy.copy(task.plant)
    plant._parameters = {name: type(each)(each.middle, each.middle) for name, each in plant._parameters.items()}
    ranges = tuple(type(each)(each.middle, each.middle) for each in plant._dead_time.ranges)
    plant._dead_time = type(plant._dead_time)(ranges, plant._dead_time.is_shared)
    return surefoot.Task(plant, **task._keywords)


def on_plant(name, seed):
    """Ten episodes have twenty changes of set point. The PID is tuned for the plant's full ranges."""
    task = nominal(whole := TASKS[name]())
    pid, plant = surefoot.tune_pid(whole, seed=seed), task.plant
    episodes = surefoot.evaluate(pid, task, episodes=10, seed=seed, record=True).episodes
    logs = [pd.DataFrame(each.obs | dict(zip(plant.inputs, each.action.T, strict=True))) for each in episodes]
    line = {"plant": name, "seed": seed}
    try:
        model = surefoot.identify(logs, inputs=plant.inputs, outputs=plant.outputs, dt=plant.dt, seed=seed)
        limits = {key: x for key, x in (task._keywords["limits"] or {}).items() if key in plant.outputs}
        wanted = {key: np.clip(x, *model.fit.ranges[key]) for key, x in task._keywords["setpoints"].items()}
        imagined = surefoot.Task(model, **task._keywords | {"limits": limits, "setpoints": wanted})
        run = surefoot.train("trpo-diff", imagined, base=pid, seed=seed)
    except surefoot.SurefootError as error:
        return line | {"refused": str(error)}
    old, new = (
        surefoot.evaluate(x, task, episodes=EPISODES, num_envs=EPISODES, seed=EVALUATION_SEED)
        for x in (pid, run.policy)
    )
    promised = 1 + run.metrics[-1]["base/gain"] / run.metrics[-1]["base/return"]
    return line | {
        "over_pid": new.mean / old.mean,
        "promised": promised,
        "members": [name for name, x in model.fit.members.items() if x["used"]],
    }


if sys.argv[1] == "data":
    on_data(Path(sys.argv[2]))
else:
    for name in sys.argv[2:] or TASKS:
        record("identified_plants", on_plant(name, SEEDS[0]))
