"""The time and memory of read_log beside pandas, which is told the format. Run it on an idle machine.

python benchmarks/logs.py
"""

import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import surefoot

ROUNDS = 3
SIZES = (250_000, 1_000_000)
FORMATS = {
    "ISO times, commas": ("%Y-%m-%d %H:%M:%S", {}),
    "Day first, semicolons, decimal commas": ("%d.%m.%Y %H:%M:%S", {"sep": ";", "decimal": ","}),
}


def write(path, rows, stamp, dialect):
    """Six signals, of which one is a switch and one has dropouts."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(50, 10, (rows, 5)).round(3), columns=["SP", "PV", "OP", "Flow", "Temperature"])
    frame.insert(0, "When", pd.date_range("2026-05-13", periods=rows, freq="s").strftime(stamp))
    frame["Pump"] = rng.choice(["ON", "OFF"], rows)
    frame.loc[rng.random(rows) < 0.001, "PV"] = np.nan
    frame.to_csv(path, index=False, na_rep="Bad", **dialect)


def with_pandas(path, stamp, dialect):
    frame = pd.read_csv(path, na_values=["Bad"], true_values=["ON"], false_values=["OFF"], **dialect)
    when = pd.to_datetime(frame.pop("When"), format=stamp)
    return frame.astype(float).assign(time=(when - when[0]).dt.total_seconds())


def measure(reader, path, name):
    """In a process of its own. A small file is read first, so that imports are left out."""
    read = surefoot.read_log if reader == "surefoot" else lambda file: with_pandas(file, *FORMATS[name])
    read(f"{path}.small")
    process = psutil.Process()
    done = threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    start = time.perf_counter()
    frame = read(path)
    seconds = time.perf_counter() - start
    done.set()
    print(seconds, (max(sizes) - sizes[0]) / 1e6, np.nansum(frame.to_numpy()))


def run(*arguments):
    return np.array(subprocess.check_output([sys.executable, __file__, *arguments]).split(), float)


def main(path):
    for name, spelling in FORMATS.items():
        write(f"{path}.small", 100, *spelling)
        for rows in SIZES:
            write(path, rows, *spelling)
            rounds = np.array([[run(reader, path, name) for reader in ("surefoot", "pandas")] for _ in range(ROUNDS)])
            (seconds, memory, _), (time_ratio, memory_ratio, total) = np.median(
                [rounds[:, 0], rounds[:, 0] / rounds[:, 1]], 1
            )
            assert np.isclose(total, 1), "The two read different values."
            print(
                f"| {name} | {rows:,} | {seconds:.2f} s | {time_ratio:.2f}× | {memory:.0f} MB | {memory_ratio:.2f}× |"
            )


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as folder:
            main(str(Path(folder, "log.csv")))
