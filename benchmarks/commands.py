"""Time the commands that have no benchmark of their own, on a small and a large input.

    python benchmarks/commands.py

Each runs in a new process with an empty cache, in a new process again, and then as a repeated call from Python.
The times are the processor's.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import scipy
from plants import record

PREPARATION = [
    "train trpo Pendulum-v1 --steps 4k --out small",
    "train trpo Humanoid-v5 --steps 1 --hidden 256 256 --out large",
]
COMMANDS = {
    "eval": ["eval small", "eval large --episodes 200"],
    "export to C": ["export small --out small.c", "export large --out large.c"],
    "export to ONNX": ["export small --out small.onnx", "export large --out large.onnx"],
    "compare": ["compare small --out small.html", "compare many --out many.html"],
    "identify": [
        f"identify {size}.csv --inputs OP --outputs PV --dt 1 --out {size}.safetensors" for size in ("1k", "100k")
    ],
    "clone": [f"clone {size}.csv --observations PV --actions OP=0,100" for size in ("1k", "100k")],
}
PROGRAM = """
import sys, time
from surefoot._cli.main import main

for _ in range(2):
    assert main(sys.argv[1:]) == 0
    print("seconds", time.process_time())
"""


def prepare():
    for line in PREPARATION:
        subprocess.run([sys.executable, "-m", "surefoot", *shlex.split(line)], check=True, capture_output=True)
    for number in range(20):
        metrics = Path(shutil.copytree("small", f"many/{number}")) / "metrics.jsonl"
        line = pd.read_json(metrics, lines=True).tail(1)
        lines = pd.concat([line] * 1000, ignore_index=True)
        lines.assign(step=1024 * (lines.index + 1), update=lines.index + 1).to_json(
            metrics, orient="records", lines=True
        )
    rng = np.random.default_rng(0)
    for name, rows in {"1k": 1000, "100k": 100_000}.items():
        op = rng.uniform(20, 80, rows // 100).repeat(100)
        pv = 25 + scipy.signal.lfilter([0, 0, 0, 0.04], [1, -0.95], op - op[0]) + rng.normal(0, 0.1, rows)
        pd.DataFrame({"OP": op, "PV": pv}).to_csv(f"{name}.csv", index=False)


def seconds_of(line, cache):
    """Give the time to the end of a first call, and that of a second in the same process."""
    command = [sys.executable, "-c", PROGRAM, *shlex.split(line)]
    printed = subprocess.run(command, env=os.environ | {"SUREFOOT_CACHE": cache}, capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    first, both = (float(row.split()[1]) for row in printed.stdout.splitlines() if row.startswith("seconds "))
    return first, both - first


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        prepare()
        for name, lines in COMMANDS.items():
            for size, line in zip(("small", "large"), lines, strict=True):
                cache = tempfile.mkdtemp(dir=folder)
                cold, _ = seconds_of(line, cache)
                warm, repeated = seconds_of(line, cache)
                record("commands", {"command": name, "size": size, "cold": cold, "warm": warm, "repeated": repeated})
