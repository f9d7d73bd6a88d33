"""The share of trpo-q's time that checkpoints take, once a million observations of Humanoid's size fill its replay.

    python benchmarks/checkpoints.py

Tiny networks fill the replay quickly. After that each update waits five seconds, as it would for a slow plant.
"""

import resource
import tempfile
import time
from pathlib import Path

import gymnasium
import jax

import surefoot
from surefoot._learning.listeners.folder_writer import FolderWriter

FULL = 1_000_000
INTERVALS = 2
QUICK = {"num_envs": 64, "rollout_steps": 64, "replay_ratio": 0.01, "hidden": [], "critic_hidden": [8], "cg_steps": 1}


class Noise:
    observation_space = gymnasium.spaces.Box(-1, 1, (348,))
    action_space = gymnasium.spaces.Box(-1, 1, (17,))
    max_episode_steps = 1000

    def reset(self, key):
        return jax.random.uniform(key, (348,)), 0

    def step(self, key, state, action):
        return *self.reset(key), action[0], False, False, {}


def main():
    saves = []
    save = FolderWriter._save

    def timed(writer):
        began = time.perf_counter()
        save(writer)
        if writer._learner.step > FULL:
            saves.append((began, time.perf_counter() - began))

    def wait(report):
        time.sleep(5 * (report["step"] > FULL))
        return len(saves) > INTERVALS

    FolderWriter._save = timed
    with tempfile.TemporaryDirectory() as folder:
        surefoot.train("trpo-q", Noise(), steps=100 * FULL, out=folder, callback=wait, **QUICK)
        size = Path(folder, "checkpoint.safetensors").stat().st_size
    spent = sum(seconds for _, seconds in saves[:INTERVALS])
    whole = saves[INTERVALS][0] - saves[0][0]
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{spent / whole:.1%} of {whole:.0f} s; {size / 1e9:.2f} GB each; at most {peak / 1e9:.2f} GB of memory")


if __name__ == "__main__":
    main()
