"""Where the time and the memory go. Run it on an otherwise idle Linux machine.

python benchmarks/footprint.py
"""

import concurrent.futures
import multiprocessing
import os
import resource
import statistics
import tempfile
import time

import psutil

import surefoot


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


def start_up(cache):
    os.environ["SUREFOOT_CACHE"] = cache
    began = time.perf_counter()
    surefoot.train("trpo", "CartPole-v1", steps=1)
    return f"Imports and the first update: {time.perf_counter() - began:.1f} s"


def seeds(count):
    lines = surefoot.train_seeds("trpo", "gymnax/CartPole-v1", seeds=range(count), steps=50_000)[0].metrics
    rate = count * (lines[-1]["step"] - lines[2]["step"]) / (lines[-1]["seconds"] - lines[2]["seconds"])
    return f"gymnax/CartPole-v1, {count} seed(s) together: {rate:,.0f} steps/s in all"


def in_a_fresh_process(function, *arguments):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(pool.submit(function, *arguments).result(), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty_cache:
        for _ in range(2):
            in_a_fresh_process(start_up, empty_cache)
    for measure, values in [(batch_cost, (16, 160)), (seeds, (1, 8))]:
        for value in values:
            in_a_fresh_process(measure, value)
    in_a_fresh_process(simulator_share)
