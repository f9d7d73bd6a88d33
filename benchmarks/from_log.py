"""Controllers for the eight plants from their PIDs' logs: by `design` in a model, and by a `Learner` on the plant.

    python benchmarks/from_log.py design|pid|correction|rig|short [--plants tank motor] [--seeds 195 196 197]
    python benchmarks/from_log.py table

The PIDs are those that release 0.2.0 tuned, with no margins. `design` tries the usual structures, and `pid` that one
alone. `correction` trains `trpo-diff` in the model, on top of the logged PID. Under `rig` the `Learner` gets the log
too. Under `short` it gets none, and a PID with a quarter of the gains. Each plant and seed has a process of its own,
and those that are already in the results are left out.
"""

import argparse
import copy
import dataclasses
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from plants import EPISODES, EVALUATION_SEED, TASKS, record

import surefoot
from surefoot._control.tasks.task import keywords_of

SEEDS = (195, 196, 197)
LOGGED_EPISODES = 10
DETUNING = 4
TUNED = Path(__file__).parents[1] / "tests" / "fixtures" / "pinned-loops"
RESULTS = Path(__file__).with_name("results") / "from_log.jsonl"


def nominal(task):
    """Give one plant, as a log is of: the middle of its parameters and of its dead time."""
    plant = copy.copy(task.plant)
    plant._parameters = {name: type(each)(each.middle, each.middle) for name, each in plant._parameters.items()}
    ranges = tuple(type(each)(each.middle, each.middle) for each in plant._dead_time.ranges)
    plant._dead_time = type(plant._dead_time)(ranges, plant._dead_time.is_shared)
    keywords = keywords_of(task)
    limits = {name: x for name, x in (keywords["limits"] or {}).items() if name in plant.outputs}
    return surefoot.Task(plant, **keywords | {"limits": limits})


def log_of(pid, task, seed):
    """Ten episodes have twenty changes of set point."""
    episodes = surefoot.evaluate(pid, task, episodes=LOGGED_EPISODES, seed=seed, record=True).episodes
    return [pd.DataFrame(each.obs | dict(zip(task.plant.inputs, each.action.T, strict=True))) for each in episodes]


def cost_of(controller, task):
    return -surefoot.evaluate(controller, task, episodes=EPISODES, num_envs=EPISODES, seed=EVALUATION_SEED).mean


def task_in_a_model(task, pid, seed):
    plant = task.plant
    log = log_of(pid, task, seed)
    model = surefoot.identify(log, inputs=plant.inputs, outputs=plant.outputs, dt=plant.dt, seed=seed)
    keywords = keywords_of(task)
    setpoints = {name: np.clip(each, *model.fit.ranges[name]) for name, each in keywords["setpoints"].items()}
    return surefoot.Task(model, **keywords | {"setpoints": setpoints})


def corrected(task, pid, seed):
    in_model = task_in_a_model(task, pid, seed)
    policy = surefoot.train("trpo-diff", in_model, base=pid, seed=seed).policy
    return {
        "model": in_model.plant.fit.kind,
        "promised": cost_of(policy, in_model) / cost_of(pid, in_model),
        "over_pid": cost_of(policy, task) / cost_of(pid, task),
    }


def designed(task, pid, seed, structure):
    in_model = task_in_a_model(task, pid, seed)
    design = surefoot.design(in_model, structure=structure, seed=seed, progress=False)
    line = {"model": in_model.plant.fit.kind, "structure": design.structure}
    if not design.passed:
        return line | {"reasons": design.review.reasons}
    [cell] = surefoot.assess({"design": design.controller}, task, seed=seed, workers=1).cells
    line["promised"] = cost_of(design.controller, in_model) / cost_of(pid, in_model)
    line["over_pid"] = cost_of(design.controller, task) / cost_of(pid, task)
    return line | {"passed": cell.review.passed, "reasons": cell.review.reasons}


def on_rig(task, pid, seed, log):
    """The rig's clock stops during an update, as if its ticks were long. The PID then plays the same episodes."""
    reset = jax.jit(task.reset)
    step = jax.jit(task.step)

    def cost_with(act, observe):
        rng = np.random.default_rng(seed)
        total = 0
        for _ in range(LOGGED_EPISODES):
            keys = rng.integers(2**32, size=(1 + task.max_episode_steps, 2), dtype=np.uint32)
            obs, state = reset(keys[0])
            for tick, key in enumerate(keys[1:], 1):
                obs, state, reward, *_ = step(key, state, np.float32(act(obs, is_first=tick == 1)))
                observe(obs, truncated=tick == task.max_episode_steps)
                total -= float(reward)
        return total

    def by_pid(obs, is_first):
        command, kept["memory"] = pid.act(obs, None if is_first else kept["memory"])
        return command

    kept = {}
    with surefoot.Learner("trpo-model", task, base=pid, replay_data=log, seed=seed, background=False) as learner:
        spent = cost_with(lambda obs, is_first: learner.act(obs), learner.observe)
    return {
        "over_pid": cost_of(learner.policy, task) / cost_of(pid, task),
        "retuned_over_pid": cost_of(learner.policy.base, task) / cost_of(pid, task),
        "while_learning": spent / cost_with(by_pid, lambda obs, truncated: None),
        "trials": [(x["model/rung"], x["model/over_base"], x["model/rolled_back"]) for x in learner.metrics],
    }


def measure(way, name, seed):
    task = nominal(TASKS[name]())
    pid = surefoot.PID(**json.loads((TUNED / f"{name}.json").read_text())["keywords"])
    try:
        if way == "rig":
            line = on_rig(task, pid, seed, log_of(pid, task, seed))
        elif way == "correction":
            line = corrected(task, pid, seed)
        elif way == "short":
            gains = {name: np.divide(getattr(pid, name), DETUNING) for name in ("kp", "ki", "kd")}
            line = on_rig(task, dataclasses.replace(pid, **gains), seed, None)
        else:
            line = designed(task, pid, seed, "pid" if way == "pid" else None)
    except surefoot.SurefootError as error:
        line = {"refused": str(error)}
    record("from_log", {"way": way, "plant": name, "seed": seed} | line | {"processor_seconds": sum(os.times()[:4])})


def results():
    return [json.loads(line) for line in RESULTS.read_text().splitlines()] if RESULTS.exists() else []


def print_tables():
    """Where nothing passed in the model, or that promised no gain, the logged PID stays, and counts as 1."""
    columns = ["way", "plant", "seed", "model", "structure", "promised", "over_pid", "passed"]
    for way, rows in pd.DataFrame(results(), columns=columns).groupby("way"):
        kept = rows["over_pid"].mask(rows["promised"] >= 1).fillna(1)
        print(f"\n{rows.to_string(index=False, float_format='%.2f')}")
        print(f"{way}: geometric mean {np.exp(np.log(kept).mean()):.2f}, worst {kept.max():.2f} of {len(rows)}")
        print(f"{rows['passed'].count()} passed in the model, and {rows['passed'].sum()} of those on the plant")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("way", choices=["design", "pid", "correction", "rig", "short", "table"])
    parser.add_argument("--plants", nargs="+", default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    given = parser.parse_args()
    if given.way == "table":
        print_tables()
        return
    done = {(line["seed"], line["plant"]) for line in results() if line["way"] == given.way}
    wanted = list(itertools.product(given.seeds, given.plants))
    for seed, name in (each for each in wanted if each not in done):
        if len(wanted) == 1:
            measure(given.way, name, seed)
        else:
            subprocess.run([sys.executable, __file__, given.way, "--plants", name, "--seeds", str(seed)], check=True)


if __name__ == "__main__":
    main()
