"""Processor time per step on HalfCheetah-v5: trpo-q beside the SAC of Stable-Baselines3 and of SBX, with defaults.

    python benchmarks/beside_sac.py

Each is kept to one core (Linux). Start-up and compilation are left out.
"""

import importlib
import json
import os
import sys
import time

import numpy as np
from peers import result_of

ROUNDS = 3
ENV = "HalfCheetah-v5"
PEERS = {"sb3": "stable_baselines3", "sbx": "sbx"}


def surefoot():
    import surefoot
    from surefoot._core.jax_settings import own_this_process

    own_this_process()  # as the command line does
    marks = []

    def mark(report):
        marks.append((time.process_time(), report["step"]))

    surefoot.train("trpo-q", ENV, steps=5000, callback=mark)
    (then, first) = marks[len(marks) // 4]
    (now, last) = marks[-1]
    return (now - then) / (last - first)


def sac(library):
    model = importlib.import_module(PEERS[library]).SAC("MlpPolicy", ENV, seed=0).learn(200)
    then = time.process_time()
    model.learn(600, reset_num_timesteps=False)
    return (time.process_time() - then) / 600


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(1000 * (sac(sys.argv[1]) if sys.argv[1] in PEERS else surefoot())))
    else:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        ours, *peers = np.transpose(
            [[result_of(x, "beside_sac.py", x) for x in ("surefoot", *PEERS)] for _ in range(ROUNDS)]
        )
        print(f"trpo-q {np.median(ours):.2f} ms")
        for name, theirs in zip(PEERS, peers, strict=True):
            least, ratio, most = np.quantile(theirs / ours, [0, 0.5, 1])
            print(f"{name}'s SAC {np.median(theirs):.2f} ms: {ratio:.2f}× as long ({least:.2f} to {most:.2f})")
