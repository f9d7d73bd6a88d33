"""`trpo-diff` with its defaults on gymnax's Pendulum, whose gradient gymnax cuts unless it is asked not to.

    python benchmarks/pendulum_diff.py

Run it with `SUREFOOT_CACHE` set to an empty folder. The first seed's time is then a cold one.
"""

import time

from plants import record

import surefoot

SEEDS = (311, 312, 313)
EPISODES = 200

for seed in SEEDS:
    began = time.process_time()
    run = surefoot.train("trpo-diff", "gymnax/Pendulum-v1", seed=seed)
    seconds = round(time.process_time() - began, 1)
    score = surefoot.evaluate(run.policy, "gymnax/Pendulum-v1", episodes=EPISODES, seed=seed).mean
    record("pendulum_diff", {"seed": seed, "return": score, "processor_seconds": seconds})
