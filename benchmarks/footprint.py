"""Where the time and the memory go. Run it on an otherwise idle Linux machine.

python benchmarks/footprint.py
"""

import concurrent.futures
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import surefoot
from surefoot._core.jax_settings import own_this_process
from surefoot._rollout.worker_pool import WorkerPool

STEPS = 1_000_000


def megabytes(kind, process="self"):
    """`VmRSS` is resident memory, and `VmHWM` its peak."""
    return int(re.search(rf"{kind}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) * 1024 / 1e6


def note_envpool_threads(folder):
    """From now on, this process lists the threads that EnvPool starts in a file of its own."""
    import envpool

    make = envpool.make_gymnasium

    def make_and_note(*arguments, **keywords):
        before = psutil.Process().threads()
        pool = make(*arguments, **keywords)
        started = {x.id for x in psutil.Process().threads()} - {x.id for x in before}
        (Path(folder) / str(os.getpid())).write_text(" ".join(map(str, started)))
        return pool

    envpool.make_gymnasium = make_and_note


def seconds_in_envpool(listing):
    """The processor time of the threads that a worker listed. On one core, only one of them steps the simulator."""
    threads, listed = psutil.Process(int(listing.name)).threads(), listing.read_text().split()
    return sum(x.user_time + x.system_time for x in threads if str(x.id) in listed)


def simulator_share(folder):
    """Of a default run that compiles everything. It needs two cores or more, so that the run has workers."""
    start, memory, inside = WorkerPool._start, [], []

    def start_watched(pool):
        worker = start(pool)
        worker.submit(note_envpool_threads, folder).result()
        return worker

    def note(report):
        processes = [os.getpid(), *(int(path.name) for path in Path(folder).iterdir())]
        memory.append([[megabytes(kind, process) for kind in ("VmRSS", "VmHWM")] for process in processes])
        if report["step"] >= STEPS:
            inside.extend(map(seconds_in_envpool, Path(folder).iterdir()))

    WorkerPool._start = start_watched
    run = surefoot.train("trpo", "envpool/Hopper-v5", steps=STEPS, callback=note, compile_cache=False)
    seconds = run.metrics[-1]["seconds"]
    share = statistics.mean(inside) / seconds
    print(f"envpool/Hopper-v5, 1M steps: {seconds:.0f} s, of which a worker is {share:.0%} in the simulator")
    for index, ((early, _), (late, peak)) in enumerate(zip(memory[len(memory) // 10], memory[-1], strict=True)):
        name = "worker" if index else "learner"
        print(f"  {name}: {early:.0f} MB at 100k steps, {late:.0f} MB at 1M, peak {peak:.0f} MB")


def batch_cost(num_envs):
    settings = {"num_envs": num_envs, "rollout_steps": 128, "workers": 1, "compile_cache": False}
    run = surefoot.train("trpo", "envpool/HalfCheetah-v5", steps=12 * 128 * num_envs, **settings)
    collect, update = (
        statistics.median(line[key] for line in run.metrics[2:]) for key in ("time/collect", "time/update")
    )
    return f"{num_envs} × 128 steps: collect {collect:.3f} s, update {update:.3f} s, peak {megabytes('VmHWM'):.0f} MB"


def start_up(folder):
    command = [sys.executable, "-m", "surefoot", "train", "trpo", "CartPole-v1", "--steps", "1"]
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, env=os.environ | {"SUREFOOT_CACHE": folder}, check=True, capture_output=True)
    return f"A whole command of one update: {time.perf_counter() - began:.1f} s"


def seeds(count):
    lines = surefoot.train_seeds("trpo", "gymnax/CartPole-v1", seeds=range(count), steps=50_000)[0].metrics
    rate = count * (lines[-1]["step"] - lines[2]["step"]) / (lines[-1]["seconds"] - lines[2]["seconds"])
    return f"gymnax/CartPole-v1, {count} seed(s) together: {rate:,.0f} steps/s in all"


def in_a_fresh_process(function, *arguments):
    """Set up as the command line's own is."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), own_this_process) as pool:
        print(pool.submit(function, *arguments).result(), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty_cache:
        for _ in range(2):
            print(start_up(empty_cache), flush=True)
    for measure, values in [(batch_cost, (16, 160)), (seeds, (1, 8))]:
        for value in values:
            in_a_fresh_process(measure, value)
    own_this_process()
    with tempfile.TemporaryDirectory() as timings:
        simulator_share(timings)
