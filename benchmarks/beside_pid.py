"""`trpo-diff` with its defaults, beside the tuned PID that it corrects, on the eight plants.

    python benchmarks/beside_pid.py RUNS [--plants tank motor] [--seeds 11 12 13]

Each run is a new process with an empty cache, and stays in RUNS for the other benchmarks of plants.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from plants import EPISODES, EVALUATION_SEED, SEEDS, TASKS, record

import surefoot
from surefoot._control.review.experiments import ClosedLoop
from surefoot._control.tasks.task import problem_of
from surefoot._design.deployment import law_on_task
from surefoot._design.playing import numbered_scenarios

HOLD_EPISODES = 40
HOLD_LENGTHS = 12
TRAINING = """
import sys, plants, surefoot
name, seed, out = sys.argv[1], int(sys.argv[2]), sys.argv[3]
task = plants.TASKS[name]()
surefoot.train("trpo-diff", task, base=surefoot.tune_pid(task, seed=seed), seed=seed, out=out)
"""


def seconds_to_train(name, seed, out):
    with tempfile.TemporaryDirectory() as cache:
        began = time.perf_counter()
        command = [sys.executable, "-c", TRAINING, name, str(seed), out.absolute()]
        subprocess.run(command, check=True, cwd=Path(__file__).parent, env=os.environ | {"SUREFOOT_CACHE": cache})
        return time.perf_counter() - began


def scores(controller, task):
    wanted = {"episodes": EPISODES, "num_envs": EPISODES, "seed": EVALUATION_SEED, "info_keys": ["broken"]}
    result = surefoot.evaluate(controller, task, record=True, **wanted)
    span = task.action_space.high - task.action_space.low
    return {
        "costs": (-result.returns).round(2).tolist(),
        "broken": int((result.info["broken"] > 0).sum()),
        "movement": np.mean([np.abs(np.diff(each.action, axis=0) / span).sum() for each in result.episodes]),
    } | after_a_hold(controller, task)


def after_a_hold(controller, task):
    """The worst offset and ripple, in spans, once the last set point has stood for eleven more episodes."""
    problem = problem_of(task)
    loop = ClosedLoop(problem, law_on_task(controller, problem.spec), EVALUATION_SEED + 1)
    scenarios = numbered_scenarios(problem, loop.seed, HOLD_EPISODES)
    trace = loop.play(loop.ready(scenarios._replace(noise=0 * scenarios.noise)), HOLD_LENGTHS).trace
    errors = np.vstack(
        [trace.error(each.name)[:, -problem.ticks :] / each.span for each in problem.spec.tracked_outputs]
    )
    return {"offset": np.abs(errors.mean(1)).max(), "ripple": np.ptp(errors, axis=1).max()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--plants", nargs="+", default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    arguments = parser.parse_args()
    for name in arguments.plants:
        seconds = {seed: seconds_to_train(name, seed, arguments.runs / f"{name}-{seed}") for seed in arguments.seeds}
        task = TASKS[name]()
        for seed in arguments.seeds:
            policy = surefoot.load(arguments.runs / f"{name}-{seed}")
            line = {"plant": name, "seed": seed, "seconds": seconds[seed], "cores": len(os.sched_getaffinity(0))}
            record("beside_pid", line | {"pid": scores(policy._base, task), "policy": scores(policy, task)})


if __name__ == "__main__":
    main()
