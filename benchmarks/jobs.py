"""Designs for the jobs that engineers really have, beside their classical baselines.

A job is a file `job_NAME.py` here, whose `measure(seed)` gives a dict of figures, or a list of them. Each is printed,
and added to `results/jobs.jsonl`.
"""

import argparse
import importlib
import json
import time
from pathlib import Path

HERE = Path(__file__).parent
JOBS = sorted(path.stem.removeprefix("job_") for path in HERE.glob("job_*.py"))
SEEDS = (211, 212, 213)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--out", type=Path, default=HERE / "results" / "jobs.jsonl")
    arguments = parser.parse_args()
    for job in arguments.jobs:
        for seed in arguments.seeds:
            began = time.process_time()
            found = importlib.import_module(f"job_{job}").measure(seed)
            seconds = round(time.process_time() - began)
            for figures in found if isinstance(found, list) else [found]:
                line = json.dumps({"job": job, "seed": seed, "processor_seconds": seconds} | figures, default=float)
                print(line, flush=True)
                with arguments.out.open("a") as file:
                    print(line, file=file)


if __name__ == "__main__":
    main()
