"""Measure Surefoot's speed beside its peers, at equal settings. Run it on an otherwise idle machine.

    python benchmarks/speed.py

Each peer is installed from PyPI into a virtual environment of its own, under benchmarks/.peers.
The libraries take turns, and each figure is the median over the rounds. Ratios are taken within a round,
since a shared machine's speed drifts.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
from peers import python_of, result_of

# A library, an algorithm, an environment and the number of updates to time.
SB3_CHEETAH = ("sb3", "trpo", "HalfCheetah-v5", 10)
CHEETAH = ("surefoot", "trpo", "HalfCheetah-v5", 20)
REJAX = ("rejax", "ppo", "CartPole-v1", 100)
LONGER_COMMANDS = ("surefoot", "command", "cold", 100_000), ("sb3", "command", "warm", 100_000)
MEASURES = [
    ("One update on HalfCheetah's shapes", "updates/s", CHEETAH, SB3_CHEETAH),
    ("The same with ReLU and layer norm", "updates/s", (*CHEETAH, "default"), SB3_CHEETAH),
    ("Training on HalfCheetah-v5", "steps/s", CHEETAH, SB3_CHEETAH),
    ("Training on envpool/HalfCheetah-v5", "steps/s", ("surefoot", "trpo", "envpool/HalfCheetah-v5", 30), SB3_CHEETAH),
    ("A command of one update", "commands/min", ("surefoot", "command"), ("sb3", "command")),
    ("The same with an empty cache", "commands/min", ("surefoot", "command", "cold"), ("sb3", "command")),
    ("A command of 100,000 steps with an empty cache", "commands/min", *LONGER_COMMANDS),
    (
        "Training on gymnax/CartPole-v1, against CartPole-v1",
        "steps/s",
        ("surefoot", "trpo", "gymnax/CartPole-v1", 250),
        ("sb3", "trpo", "CartPole-v1", 10),
    ),
    (
        "ppo on gymnax/CartPole-v1, against Rejax",
        "steps/s",
        ("surefoot", "ppo", "gymnax/CartPole-v1", 250),
        REJAX,
    ),
    ("The same in a short run", "steps/s", ("surefoot", "ppo", "gymnax/CartPole-v1", 100), REJAX),
]


def time_command(library, cache="warm", steps=1):
    """From launch to exit: training on CartPole with the library's defaults, and saving the result."""
    ours = ["-m", "surefoot", "train", "trpo", "CartPole-v1", "--steps", str(steps)]
    theirs = ["-c", f"import sb3_contrib; sb3_contrib.TRPO('MlpPolicy', 'CartPole-v1').learn({steps}).save('policy')"]
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        subprocess.run(
            [python_of(library), *(ours if library == "surefoot" else theirs)],
            cwd=folder,
            env=os.environ | ({"SUREFOOT_CACHE": f"{folder}/cache"} if cache == "cold" else {}),
            check=True,
            capture_output=True,
        )
        return {"commands/min": 60 / (time.perf_counter() - began)}


def measure(run):
    library, kind, *others = run
    return time_command(library, *others) if kind == "command" else result_of(library, "contestants.py", *run)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    results = {run: [] for *_, ours, theirs in MEASURES for run in (ours, theirs)}
    for library, *_ in results:
        python_of(library)
    for library in ("surefoot", "sb3"):
        time_command(library)  # to fill the caches of compiled code
    for _ in range(rounds):
        for run, figures in results.items():
            figures.append(measure(run))
            print(*run, figures[-1], file=sys.stderr)
    print("| Measure | Unit | Surefoot | Peer | Ratio | Range |\n|---|---|---|---|---|---|")
    for title, unit, *runs in MEASURES:
        rates = np.array([[figures[unit] for figures in results[run]] for run in runs])
        (ours, theirs) = np.median(rates, 1)
        (least, ratio, most) = np.quantile(rates[0] / rates[1], [0, 0.5, 1])
        print(f"| {title} | {unit} | {ours:,.1f} | {theirs:,.1f} | {ratio:.2f}× | {least:.2f} to {most:.2f} |")


if __name__ == "__main__":
    main()
