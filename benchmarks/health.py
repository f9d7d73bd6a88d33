"""Draw the figures of docs/health.md, and print some numbers of their runs.

python benchmarks/health.py
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import surefoot

ROOT = Path(__file__).parents[1]
LANDER = {"algorithm": "trpo", "env": "envpool/LunarLanderContinuous-v3", "steps": 300_000}
FIGURES = {
    "health": [LANDER, LANDER | {"critic_learning_rate": 0}],
    "health-costs": [{"algorithm": "cpo", "env": "crane:Crane-v0", "steps": 300_000, "cost_limits": {"sway": 0.1}}],
}
KEYS = ("policy/kl", "policy/max_kl", "policy/step_fraction", "policy/entropy", "value/explained_variance")


def summarize(run):
    for key in (*KEYS, "policy/accepted", "action/stuck", "episode/return"):
        tenths = np.array_split(np.array([line[key] for line in run.metrics], float), 10)
        print(f"  {key}, by tenths of the run:", *(f"{np.nanmean(tenth):.3g}" for tenth in tenths))


if __name__ == "__main__":
    sys.path.append(str(ROOT / "examples" / "crane"))
    for name, runs in FIGURES.items():
        with tempfile.TemporaryDirectory() as folder:
            for index, arguments in enumerate(runs):
                print(arguments)
                summarize(surefoot.train(**arguments, workers=1, out=Path(folder, str(index))))
            figure = ROOT / "docs" / f"{name}.png"
            figure.unlink(missing_ok=True)
            surefoot.plot(folder, figure)
