"""Run the learning benchmarks and print their tables.

    python benchmarks/learning.py control replay

Each finished run is appended to the results file and is not run again, so an interrupted benchmark goes
on where it stopped. Delete the file to measure afresh.
"""

import argparse
import json
from fnmatch import fnmatch
from pathlib import Path

import gymnasium
import numpy as np
from suites import SUITES

import surefoot

# Defaults are tuned on seeds below this one.
FIRST_SEED = 100
CURVE_POINTS = 20


class LegalOnly(gymnasium.Wrapper):
    """Stops the benchmark at an action that `info["action_mask"]` forbade."""

    def reset(self, **arguments):
        obs, self.info = self.env.reset(**arguments)
        return obs, self.info

    def step(self, action):
        if not self.info["action_mask"][action]:
            raise RuntimeError(f"action {action} is illegal")
        *results, self.info = self.env.step(action)
        return *results, self.info


def learning_curve(metrics, steps):
    """The mean training return in equal stretches of the run. One in which no episode ended repeats the last."""
    totals, counts = np.zeros((2, CURVE_POINTS))
    for line in metrics:
        stretch = min((line["step"] - 1) * CURVE_POINTS // steps, CURVE_POINTS - 1)
        totals[stretch] += line["episode/count"] * (line["episode/return"] or 0)
        counts[stretch] += line["episode/count"]
    curve = []
    for total, count in zip(totals, counts, strict=True):
        curve.append(total / count if count else curve[-1] if curve else totals[counts > 0][0] / counts[counts > 0][0])
    return curve


def measure(case, seed):
    wrappers = [LegalOnly] if case.env == "Taxi-v4" else []
    run = surefoot.train(case.algorithm, case.env, steps=case.steps, seed=seed, wrappers=wrappers, **case.settings)
    env = case.evaluate_on or case.env
    evaluation = surefoot.evaluate(run.policy, env, episodes=case.episodes, seed=seed, wrappers=wrappers)
    limited = [line for line in run.metrics if line["policy/max_kl"] is not None]
    return {
        "case": case.name,
        "seed": seed,
        "return": round(evaluation.mean, 2),
        "seconds": round(run.metrics[-1]["seconds"]),
        "updates_over_limit": sum(line["policy/kl"] > line["policy/max_kl"] for line in limited) if limited else None,
        "curve": [round(point, 2) for point in learning_curve(run.metrics, case.steps)],
    }


def recorded(path, case):
    lines = map(json.loads, path.read_text().splitlines()) if path.exists() else []
    return {line["seed"]: line for line in lines if line["case"] == case.name}


def print_table(cases, path):
    print("| Algorithm | Trained on | Steps | Mean return | By seed | Area under curve |\n|---|---|---|---|---|---|")
    for case in cases:
        if results := [result for _, result in sorted(recorded(path, case).items())]:
            returns, area = [result["return"] for result in results], np.mean([result["curve"] for result in results])
            title = " ".join([case.algorithm, *(f"--{name} {value}" for name, value in case.settings.items())])
            by_seed = ", ".join(f"{value:.4g}" for value in returns)
            print(f"| `{title}` | {case.env} | {case.steps:,} | {np.mean(returns):.4g} | {by_seed} | {area:.4g} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--only", default="*", help="Run only the cases whose name fits this, such as 'trpo *'.")
    parser.add_argument("--table", action="store_true", help="Run nothing; print what is recorded.")
    parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results" / "learning.jsonl")
    arguments = parser.parse_args()
    arguments.results.parent.mkdir(parents=True, exist_ok=True)
    for suite in arguments.suites:
        cases = [case for case in SUITES[suite] if fnmatch(case.name, arguments.only)]
        for case in [] if arguments.table else cases:
            for seed in range(FIRST_SEED, FIRST_SEED + case.seeds):
                if seed not in recorded(arguments.results, case):
                    line = json.dumps(measure(case, seed))
                    with arguments.results.open("a") as file:
                        print(line, file=file)
        print_table(cases, arguments.results)


if __name__ == "__main__":
    main()
