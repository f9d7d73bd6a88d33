"""Measure Surefoot's speed beside its peers, at equal settings. Run it on an otherwise idle machine.

    python benchmarks/speed.py

Each peer is installed from PyPI into a virtual environment of its own, under benchmarks/.peers.
The libraries take turns, and each figure is the median over the rounds. Ratios are taken within a round,
since a shared machine's speed drifts.
"""

import argparse
import sys

import numpy as np
from peers import PEERS, python_of, result_of

# A library, an algorithm, an environment and the number of updates to time.
SB3_CHEETAH = ("sb3", "trpo", "HalfCheetah-v5", 10)
CHEETAH = ("surefoot", "trpo", "HalfCheetah-v5", 20)
MEASURES = [
    ("One update on HalfCheetah's shapes", "updates/s", CHEETAH, SB3_CHEETAH),
    ("Training on HalfCheetah-v5", "steps/s", CHEETAH, SB3_CHEETAH),
    ("Training on envpool/HalfCheetah-v5", "steps/s", ("surefoot", "trpo", "envpool/HalfCheetah-v5", 30), SB3_CHEETAH),
    (
        "Training on gymnax/CartPole-v1, against CartPole-v1",
        "steps/s",
        ("surefoot", "trpo", "gymnax/CartPole-v1", 100),
        ("sb3", "trpo", "CartPole-v1", 10),
    ),
    (
        "ppo on gymnax/CartPole-v1, against Rejax",
        "steps/s",
        ("surefoot", "ppo", "gymnax/CartPole-v1", 100),
        ("rejax", "ppo", "CartPole-v1", 100),
    ),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    results = {run: [] for *_, ours, theirs in MEASURES for run in (ours, theirs)}
    for library in PEERS:
        python_of(library)
    for _ in range(rounds):
        for run, figures in results.items():
            figures.append(result_of(run[0], "contestants.py", *run))
            print(*run, figures[-1], file=sys.stderr)
    print("| Measure | Unit | Surefoot | Peer | Ratio | Range |\n|---|---|---|---|---|---|")
    for title, unit, *runs in MEASURES:
        rates = np.array([[figures[unit] for figures in results[run]] for run in runs])
        (ours, theirs), (least, ratio, most) = np.median(rates, 1), np.quantile(rates[0] / rates[1], [0, 0.5, 1])
        print(f"| {title} | {unit} | {ours:,.1f} | {theirs:,.1f} | {ratio:.2f}× | {least:.2f} to {most:.2f} |")


if __name__ == "__main__":
    main()
