"""Run the learning benchmarks, one run on each core (Linux), and print their tables.

    python benchmarks/learning.py control replay

Each finished run is appended to the results file and is not run again, so an interrupted benchmark goes
on where it stopped. Name a new file with --results to measure afresh.
"""

import argparse
import json
import os
import queue
import time
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
from peers import python_of, result_of
from suites import SUITES


def recorded(path, case):
    lines = map(json.loads, path.read_text().splitlines()) if path.exists() else []
    found = {line["seed"]: line for line in lines if line["case"] == case.name}
    return [found[seed] for seed in case.seeds if seed in found]


def run_missing(cases, path):
    # Two suites may share a case.
    wanted = {(case.name, seed): case for case in cases for seed in case.seeds}
    done = {(case.name, line["seed"]) for case in cases for line in recorded(path, case)}
    missing = [(case, seed) for (name, seed), case in wanted.items() if (name, seed) not in done]
    for library in {case.library for case, _ in missing}:
        python_of(library)
    path.parent.mkdir(parents=True, exist_ok=True)
    cores = queue.SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def run(case, seed):
        result = result_of(case.library, "one_run.py", case.name, seed, time.time())
        with path.open("a") as file:
            file.write(json.dumps(result, separators=(",", ":")) + "\n")

    # A process keeps to the core of the thread that starts it.
    with ThreadPoolExecutor(cores.qsize(), initializer=lambda: os.sched_setaffinity(0, [cores.get()])) as pool:
        list(pool.map(lambda job: run(*job), sorted(missing, key=lambda job: job[1])))


def print_table(cases, path):
    if all(case.env.startswith("velocity/") for case in cases):
        print_costs(cases, path)
        return
    print("| Algorithm | Trained on | Steps | Mean return | By seed | Area under curve |\n|---|---|---|---|---|---|")
    for case in cases:
        if results := recorded(path, case):
            returns = [result["return"] for result in results]
            area = np.mean([result["curve"] for result in results])
            title = " ".join([case.algorithm, *(f"--{name} {value}" for name, value in case.settings.items())])
            by_seed = ", ".join(f"{value:.4g}" for value in returns)
            task = case.env + (f" with {case.dead} dead" if case.dead else "")
            task += f" at a price of {case.price}" if case.price else ""
            print(f"| `{title}` | {task} | {case.steps:,} | {np.mean(returns):.4g} | {by_seed} | {area:.4g} |")


def print_costs(cases, path):
    print(
        "| Algorithm | Task | Mean return | Mean cost | By seed | Cost run up in training |\n|---|---|---|---|---|---|"
    )
    for case in cases:
        if results := recorded(path, case):
            gained, cost, spent = (np.mean([x[key] for x in results]) for key in ("return", "cost", "training_cost"))
            by_seed = ", ".join(f"{x['return']:.0f} ({x['cost']:.1f})" for x in results)
            task = case.env.removeprefix("velocity/")
            print(f"| `{case.algorithm}` | {task} | {gained:.0f} | {cost:.1f} | {by_seed} | {spent:,.0f} |")


def parser_with(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--table", action="store_true", help="Run nothing; use what is recorded.")
    parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results" / "learning.jsonl")
    return parser


def main():
    parser = parser_with(__doc__)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--only", default="*", help="Run only the cases whose name fits this, such as 'trpo *'.")
    arguments = parser.parse_args()
    suites = [[case for case in SUITES[suite] if fnmatch(case.name, arguments.only)] for suite in arguments.suites]
    if not arguments.table:
        run_missing([case for cases in suites for case in cases], arguments.results)
    for cases in suites:
        print_table(cases, arguments.results)


if __name__ == "__main__":
    main()
