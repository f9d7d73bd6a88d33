"""How much sooner Surefoot reaches the best training return of sb3-contrib's TRPO. Run it on an idle machine.

    python benchmarks/race.py

It makes the runs that the results file lacks, prints the table, and draws docs/race.svg. Times compare only
within one machine. To measure on yours, name a new file with --results. It takes about half an hour.
"""

import statistics
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from learning import parser_with, recorded, run_missing
from suites import RACES

NAMES, COLOURS = ("Surefoot", "sb3-contrib"), ("#0072b2", "#d55e00")


def curves_of(results):
    """The seeds' mean time at each of the same step counts, and each seed's return there."""
    seconds, returns = np.array([result["timeline"] for result in results]).transpose(2, 0, 1)
    return seconds.mean(0), returns


def first_reach(seconds, curves, target):
    reached = curves.mean(0) >= target
    return seconds[reached.argmax()] if reached.any() else None


def draw(axes, task, both, target, times):
    for (seconds, curves), name, colour, time in zip(both, NAMES, COLOURS, times, strict=True):
        axes.fill_between(seconds, curves.min(0), curves.max(0), color=colour, alpha=0.15, linewidth=0)
        axes.plot(seconds, curves.mean(0), color=colour, label=name)
        if time is not None:
            axes.plot(time, target, "o", color=colour, markeredgecolor="white")
    axes.axhline(target, color="grey", linestyle=":", linewidth=1)
    axes.set(title=f"{task}-v5", xlabel="Seconds on one core, start-up included", xlim=0)
    axes.spines[["top", "right"]].set_visible(False)


def main():
    parser = parser_with(__doc__)
    parser.add_argument("--figure", type=Path, default=Path(__file__).parents[1] / "docs" / "race.svg")
    arguments = parser.parse_args()
    if not arguments.table:
        run_missing([case for pair in RACES.values() for case in pair], arguments.results)
    figure, panels = plt.subplots(1, len(RACES), figsize=(11, 3.2), layout="constrained")
    ratios = []
    print(
        "| Task | Peer's best training return | Peer reaches it | Surefoot reaches it | Sooner by |",
        "|---" * 5 + "|",
        sep="\n",
    )
    for axes, (task, pair) in zip(panels, RACES.items(), strict=True):
        both = [curves_of(recorded(arguments.results, case)) for case in pair]
        target = both[1][1].mean(0).max()
        ours, theirs = times = [first_reach(*curves, target) for curves in both]
        ratios.append(1 if ours is None else theirs / ours)
        ours = "never" if ours is None else f"{ours:.0f} s"
        print(f"| {task} | {target:.0f} | {theirs:.0f} s | {ours} | {ratios[-1]:.1f}× |")
        draw(axes, task, both, target, times)
    print(f"| Geometric mean | | | | {statistics.geometric_mean(ratios):.1f}× |")
    panels[0].set_ylabel("Training return")
    panels[0].legend(frameon=False, loc="lower right")
    with plt.rc_context({"svg.hashsalt": "race"}):  # so that the same results give the same file
        figure.savefig(arguments.figure, metadata={"Date": None})


if __name__ == "__main__":
    main()
