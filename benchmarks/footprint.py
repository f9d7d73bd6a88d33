"""Where the time and the memory go. Run it on an otherwise idle Linux machine.

python benchmarks/footprint.py
"""

import concurrent.futures
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import psutil

import surefoot
from surefoot._jax_settings import own_this_process


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def simulator_share():
    import envpool

    inside, make, memory = [0.0], envpool.make_gymnasium, []

    class Timed:
        def __init__(self, *arguments, **keywords):
            self.pool = make(*arguments, **keywords)

        def __getattr__(self, name):
            return getattr(self.pool, name)

        def timed(self, call, arguments):
            began = time.perf_counter()
            answer = call(*arguments)
            inside[0] += time.perf_counter() - began
            return answer

        def step(self, *arguments):
            return self.timed(self.pool.step, arguments)

        def reset(self, *arguments):
            return self.timed(self.pool.reset, arguments)

    envpool.make_gymnasium, process = Timed, psutil.Process()
    run = surefoot.train(
        "trpo", "envpool/Hopper-v5", steps=1_000_000, callback=lambda _: memory.append(process.memory_info().rss / 1e6)
    )
    seconds = run.metrics[-1]["seconds"]
    return (
        f"envpool/Hopper-v5, 1M steps: {seconds:.0f} s, {inside[0] / seconds:.0%} of it in the simulator. Resident "
        f"memory {memory[len(memory) // 10]:.0f} MB at 100k steps, {memory[-1]:.0f} MB at 1M, "
        f"peak {peak_megabytes():.0f} MB"
    )


def batch_cost(num_envs):
    run = surefoot.train(
        "trpo", "envpool/HalfCheetah-v5", steps=8 * 128 * num_envs, num_envs=num_envs, rollout_steps=128
    )
    collect, update = (
        statistics.median(line[key] for line in run.metrics[2:]) for key in ("time/collect", "time/update")
    )
    return f"{num_envs} × 128 steps: collect {collect:.3f} s, update {update:.3f} s, peak {peak_megabytes():.0f} MB"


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
    in_a_fresh_process(simulator_share)
