"""Policies under limits, on the motor and the crane of the examples. `classical.py` beside each tunes its rival.

python benchmarks/beside_clamps.py motor cpo 230 231 232
"""

import argparse
import importlib
import sys
from pathlib import Path

import numpy as np
from plants import record

import surefoot
from surefoot._core.jax_settings import own_this_process

COSTS = {"motor": "overload", "crane": "sway"}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", choices=COSTS)
    parser.add_argument("recipe")
    parser.add_argument("seeds", nargs="+", type=int)
    given = parser.parse_args()
    own_this_process()  # as the command line does
    sys.path.append(str(Path(__file__).parents[1] / "examples" / given.example))
    classical = importlib.import_module("classical")
    key = COSTS[given.example]
    for seed in given.seeds:
        env = f"{given.example}:{given.example.title()}-v0"
        run = surefoot.train(given.recipe, env, cost_limits={key: classical.LIMIT}, steps=300_000, seed=seed)
        act = run.last_policy.act_batch
        gained, cost = classical.score(lambda readings, act=act: act(np.column_stack(readings))[0][:, 0])
        sampled = np.mean([line[f"cost/{key}"] for line in run.metrics[-30:]])
        line = {"example": given.example, "recipe": given.recipe, "seed": seed}
        record("beside_clamps", line | {"return": gained, "cost": cost, "cost_while_sampling": sampled})
