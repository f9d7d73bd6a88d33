"""The table of plants in the manual, from what `beside_pid.py` and `beside_mpc.py` recorded.

python benchmarks/plant_table.py
"""

import json
from pathlib import Path
from statistics import geometric_mean

import numpy as np

# An episode that costs this many times the PID's median has lost the plant, and would swamp every mean.
LOST = 100


def recorded(benchmark):
    return [json.loads(line) for line in Path(__file__).with_name("results").joinpath(f"{benchmark}.jsonl").open()]


def means(pid, *others):
    """Over the episodes that all of them played, and in which none lost the plant."""
    costs = np.array([each[: min(map(len, others))] for each in (pid, *others)])
    return costs[:, (costs < LOST * np.median(pid)).all(0)].mean(1)


runs = recorded("beside_pid")
mpc = {x["plant"]: x for x in recorded("beside_mpc")}
ratios = []
moves = []
print("| Plant | Cost over the PID's | Movement over the PID's | Broken episodes | Way to the MPC | Seconds |")
print("|---" * 6 + "|")
for plant in dict.fromkeys(run["plant"] for run in runs):
    own = [run for run in runs if run["plant"] == plant]
    pairs = [(run["pid"]["costs"], run["policy"]["costs"]) for run in own]
    ratios += [new / old for old, new in (means(*pair) for pair in pairs)]
    moves += [geometric_mean(run["policy"]["movement"] / run["pid"]["movement"] for run in own)]
    way = ""
    if plant in mpc:
        pid, ours, theirs = np.mean([means(*pair, mpc[plant]["costs"]) for pair in pairs], 0)
        way = f"{(pid - ours) / (pid - theirs):.0%} ({theirs / pid:.2f}; {mpc[plant]['broken']} broken)"
    broken = " and ".join(str(sum(run[name]["broken"] for run in own)) for name in ("pid", "policy"))
    by_seed = ", ".join(f"{x:.2f}" for x in ratios[-len(own) :])
    [seconds] = [x["seconds"] for x in own if x["cores"] == 2]
    print(
        f"| {plant.replace('_', ' ').capitalize()} | {by_seed} | {moves[-1]:.1f}× | {broken} | {way} | {seconds:.0f} |"
    )
print(f"| Geometric mean | {geometric_mean(ratios):.2f} | {geometric_mean(moves):.1f}× | | | |")
print("Offset and ripple:", *(f"{max(run['policy'][key] for run in runs):.3%}" for key in ("offset", "ripple")))
