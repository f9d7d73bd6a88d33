"""Processor time per step on HalfCheetah-v5: trpo-q beside Stable-Baselines3's SAC, each with its defaults.

    python benchmarks/beside_sac.py

Each is kept to one core (Linux). Start-up and compilation are left out.
"""

import json
import os
import sys
import time

import numpy as np
from peers import result_of

ROUNDS, ENV = 3, "HalfCheetah-v5"


def surefoot():
    import surefoot
    from surefoot._core.jax_settings import own_this_process

    own_this_process()  # as the command line does
    marks = []

    def mark(report):
        marks.append((time.process_time(), report["step"]))

    surefoot.train("trpo-q", ENV, steps=5000, callback=mark)
    (then, first), (now, last) = marks[len(marks) // 4], marks[-1]
    return (now - then) / (last - first)


def sb3():
    from stable_baselines3 import SAC

    model, then = SAC("MlpPolicy", ENV, seed=0).learn(200), time.process_time()
    model.learn(600, reset_num_timesteps=False)
    return (time.process_time() - then) / 600


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(1000 * {"surefoot": surefoot, "sb3": sb3}[sys.argv[1]]()))
    else:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        times = np.array([[result_of(x, "beside_sac.py", x) for x in ("surefoot", "sb3")] for _ in range(ROUNDS)])
        (ours, theirs), (least, ratio, most) = np.median(times, 0), np.quantile(times[:, 1] / times[:, 0], [0, 0.5, 1])
        print(f"trpo-q {ours:.2f} ms, SAC {theirs:.2f} ms: {ratio:.2f}× less ({least:.2f} to {most:.2f})")
