"""The default `assess` of each plant's tuned PID and policy, in a new process with an empty cache.

    python benchmarks/reviews.py RUNS [PLANT ...]

RUNS is the folder that `beside_pid.py` filled. The faults' costs show what the guard is worth.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from plants import TASKS, first_run, record

ASSESSING = """
import json, sys, plants, surefoot
policy = surefoot.load(sys.argv[2])
task = plants.TASKS[sys.argv[1]]()
study = surefoot.assess({"pid": policy._base, "policy": policy}, task, seed=plants.EVALUATION_SEED)
print(json.dumps({x.controller: x.review.figures | {"reasons": x.review.reasons} for x in study.cells}))
"""

for name in sys.argv[2:] or TASKS:
    command = [sys.executable, "-c", ASSESSING, name, first_run(sys.argv[1], name)]
    with tempfile.TemporaryDirectory() as cache:
        began = time.perf_counter()
        variables = os.environ | {"SUREFOOT_CACHE": cache}
        found = json.loads(subprocess.check_output(command, cwd=Path(__file__).parent, env=variables))
    line = {"plant": name, "seconds": time.perf_counter() - began, "cores": len(os.sched_getaffinity(0))}
    record("reviews", line | found)
