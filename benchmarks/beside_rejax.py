"""Time a new process until it has solved gymnax's CartPole and Pendulum, for Surefoot's `trpo` and Rejax's PPO.

    python benchmarks/beside_rejax.py [--seeds 291 292 293]

Each library has its own defaults and an empty cache. The budget starts at 32,768 steps and doubles until the last
policy solves the task, and only that run is timed: from the launch to the end of training. Run it on an idle machine.
"""

import argparse
import json
import os
import sys
import time

from peers import result_of

# These are the mean returns that count as solved.
SOLVED = {"CartPole-v1": 475, "Pendulum-v1": -200}
BUDGETS = [2**power for power in range(15, 22)]
EPISODES = 128


def with_surefoot(task, steps, seed):
    import surefoot

    policy = surefoot.train("trpo", f"gymnax/{task}", steps=steps, seed=seed).policy
    ended = time.time()
    return ended, surefoot.evaluate(policy, f"gymnax/{task}", episodes=EPISODES).mean


def with_rejax(task, steps, seed):
    import jax
    from rejax import PPO

    algorithm = PPO.create(env=task, total_timesteps=steps, eval_freq=steps, skip_initial_evaluation=True)
    train = jax.jit(algorithm.replace(eval_callback=lambda *_: 0).train)
    state, _ = jax.block_until_ready(train(jax.random.PRNGKey(seed)))
    ended = time.time()
    _, returns = algorithm.eval_callback(algorithm, state, jax.random.PRNGKey(0))
    return ended, float(returns.mean())


def race(library, task, seed):
    for steps in BUDGETS:
        launched = time.time()
        ended, score = result_of(library, "beside_rejax.py", "one", library, task, steps, seed)
        if score >= SOLVED[task]:
            break
    return {
        "library": library,
        "task": task,
        "seed": seed,
        "steps": steps,
        "seconds": ended - launched,
        "return": score,
    }


def main():
    from plants import record

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[291, 292, 293])
    os.environ["SUREFOOT_CACHE"] = "off"
    for seed in parser.parse_args().seeds:
        for task in SOLVED:
            for library in ("surefoot", "rejax"):
                record("beside_rejax", race(library, task, seed))


if __name__ == "__main__":
    if sys.argv[1:2] == ["one"]:
        library, task, steps, seed = sys.argv[2:]
        print(json.dumps({"surefoot": with_surefoot, "rejax": with_rejax}[library](task, int(steps), int(seed))))
    else:
        main()
