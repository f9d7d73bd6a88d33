"""`trpo-diff` with its defaults and `tracking`, beside the PID and the MPC whose returns TargetGym publishes.

    python benchmarks/target_gym_tasks.py [--tasks cstr hvac] [--seeds 311 312 313]

It needs `target-gym==0.6.1`, whose pins want an environment of its own. Each run is a new process, and goes on after an
interruption. A task's first run has an empty cache, and only its time counts. With no run left to make, it prints the
table.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

RESULTS = Path(__file__).with_name("results") / "target_gym.jsonl"
SEEDS = (311, 312, 313)
# The baselines were measured on the episodes of the seeds below this.
EPISODES = 10
TASKS = """first_order cstr four_tank ph_neutralization distillation boiler_drum hvac wind_turbine battery glass_furnace
cement_kiln reactor plane plane_sine plane_energy plane3d_heading plane3d_circle plane3d_racetrack plane3d_figure8
patrol""".split()  # noqa: SIM905
# `trpo` takes about as many steps as `trpo-diff` does by default.
TRPO_STEPS = 1_000_000


def returns_of(policy, env, params):
    """Play the episodes as TargetGym's `runners.rollout` does, with one key throughout, but in compiled code."""
    import jax
    import jax.numpy as jnp

    def episode(key):
        def step(carry, _):
            obs, state, memory, has_terminated = carry
            action, memory = policy.apply(obs, memory)
            obs, state, reward, terminated, _ = env.step_env(key, state, action, params)
            return (obs, state, memory, has_terminated | terminated), jnp.where(has_terminated, 0, reward)

        start = *env.reset_env(key, params), policy.initial_memory(), False
        _, rewards = jax.lax.scan(step, start, length=int(params.max_steps_in_episode))
        return rewards.sum()

    keys = jnp.stack([jax.random.PRNGKey(seed) for seed in range(EPISODES)])
    return np.asarray(jax.jit(jax.vmap(episode))(keys), float)


def run(name, seed, is_cold):
    """Train and score one policy. The time is this process's, but for the import of TargetGym."""
    import jax  # noqa: F401

    before_import = time.process_time()
    import target_gym
    from target_gym.registry import REGISTRY

    import_seconds = time.process_time() - before_import
    import surefoot

    env = REGISTRY[name].make_env()
    params = REGISTRY[name].make_test_params()
    pairs = np.column_stack([env.obs_value_index, env.obs_target_index]).tolist()
    line = {"task": name, "seed": seed, "recipe": "trpo-diff"}
    try:
        trained = surefoot.train("trpo-diff", (env, params), tracking=pairs, seed=seed)
    except surefoot.errors.IncompatibleError as refusal:
        line |= {"recipe": "trpo", "refusal": str(refusal)}
        trained = surefoot.train("trpo", (env, params), tracking=pairs, seed=seed, steps=TRPO_STEPS)
    line |= {"seconds": round(time.process_time() - import_seconds, 1), "cold": is_cold}
    line["kept_kl"] = all(each["policy/kl"] <= each["policy/max_kl"] for each in trained.metrics)
    baselines = json.loads((Path(target_gym.__file__).parent / "data" / "baseline_returns.json").read_text())[name]
    line |= {kind: round(np.mean(baselines[f"{kind}_returns"]), 2) for kind in ("pid", "mpc")}
    line["returns"] = returns_of(trained.policy, env, params).round(2).tolist()
    with RESULTS.open("a") as file:
        print(json.dumps(line), file=file)


def recorded():
    return [json.loads(line) for line in RESULTS.read_text().splitlines()] if RESULTS.exists() else []


def print_table():
    print("| Task | PID | MPC | Surefoot | By seed | Share of the way | Seconds |\n|---|---|---|---|---|---|---|")
    shares = []
    seconds = []
    for name in TASKS:
        lines = sorted((line for line in recorded() if line["task"] == name), key=lambda line: line["seed"])
        if not lines:
            continue
        pid = lines[0]["pid"]
        mpc = lines[0]["mpc"]
        means = [np.mean(line["returns"]) for line in lines]
        shares.append((np.mean(means) - pid) / (mpc - pid))
        seconds.append(np.mean([line["seconds"] for line in lines if line["cold"]]))
        label = f"`{name}`" + (", by `trpo`" if lines[0]["recipe"] == "trpo" else "")
        by_seed = ", ".join(f"{mean:.1f}" for mean in means)
        cells = f"{pid:.1f} | {mpc:.1f} | {np.mean(means):.1f} | {by_seed} | {shares[-1]:.0%} | {seconds[-1]:.0f}"
        print(f"| {label} | {cells} |")
    print(f"\nAbove the PID on {np.greater(shares, 0).sum()} of {len(shares)}.")
    print(f"The median share is {np.median(shares):.0%}, and the median time {np.median(seconds):.0f} s.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=TASKS, choices=TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--caches", type=Path, help="a folder in which to keep each task's compiled code")
    parser.add_argument("--here", action="store_true", help="make one run, in this process")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        caches = arguments.caches or Path(temporary)
        if arguments.here:
            cache = caches / arguments.tasks[0]
            os.environ["SUREFOOT_CACHE"] = str(cache)
            run(arguments.tasks[0], arguments.seeds[0], is_cold=not cache.exists())
            return
        for seed in arguments.seeds:
            for name in arguments.tasks:
                if not any(line["task"] == name and line["seed"] == seed for line in recorded()):
                    flags = ["--here", "--tasks", name, "--seeds", str(seed), "--caches", caches]
                    subprocess.run([sys.executable, __file__, *flags], check=False)
    print_table()


if __name__ == "__main__":
    main()
