"""Measure Surefoot's speed beside its peers, at equal settings. Run it on an otherwise idle machine.

    python benchmarks/speed.py

Each peer is installed from PyPI into a virtual environment of its own, under benchmarks/.peers.
The libraries take turns, and each figure is the median over the rounds.
"""

import argparse
import json
import statistics
import subprocess
import sys
import venv
from pathlib import Path

HERE = Path(__file__).parent
PEERS = {
    "sb3": ["torch==2.13.0", "sb3-contrib==2.9.0", "gymnasium[mujoco]"],
    "rejax": ["rejax==0.1.3", "gymnax<1", "jax==0.10.2"],
}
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


def python_of(library):
    if library == "surefoot":
        return sys.executable
    home = HERE / ".peers" / library
    python, stamp = home / "bin" / "python", home / "installed.txt"
    if not stamp.exists() or stamp.read_text().split() != PEERS[library]:
        venv.create(home, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *PEERS[library]], check=True)
        stamp.write_text(" ".join(PEERS[library]))
    return python


def measure(library, *arguments):
    command = [python_of(library), HERE / "contestants.py", library, *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(finished.stderr)
    return json.loads(finished.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    results = {run: [] for *_, ours, theirs in MEASURES for run in (ours, theirs)}
    for library in PEERS:
        python_of(library)
    for _ in range(rounds):
        for run, figures in results.items():
            figures.append(measure(*run))
            print(*run, figures[-1], file=sys.stderr)
    print("| Measure | Unit | Surefoot | Peer | Ratio |\n|---|---|---|---|---|")
    for title, unit, *runs in MEASURES:
        ours, theirs = (statistics.median(figures[unit] for figures in results[run]) for run in runs)
        print(f"| {title} | {unit} | {ours:,.1f} | {theirs:,.1f} | {ours / theirs:.1f}× |")


if __name__ == "__main__":
    main()
