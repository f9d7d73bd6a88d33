"""How soon Stable-Baselines3's PPO and SAC match the tuned PID, beside the time that Surefoot takes to find that PID.

    python benchmarks/time_to_pid.py [PLANT ...]

Surefoot's time is that of a new process with an empty cache. Each peer gets 20 times as long, not counting its start or
its evaluations. It has its own defaults, the compiled plant, and the scaled features that Surefoot's network sees.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import peers

from surefoot._control.tasks.task import problem_of

peers.run_under("sb3")

import jax  # noqa: E402
import numpy as np  # noqa: E402
import stable_baselines3 as sb3  # noqa: E402
import torch  # noqa: E402
from plants import EPISODES, EVALUATION_SEED, SEEDS, TASKS, record  # noqa: E402
from stable_baselines3.common.vec_env import VecEnv, VecNormalize  # noqa: E402

import surefoot  # noqa: E402
from surefoot._core.spaces import ActionLayout, ObservationLayout  # noqa: E402
from surefoot._design.correction import wrapper_of  # noqa: E402

ALLOWANCE = 20
EVALUATIONS = 10
TUNING = (
    "import json, sys, plants, surefoot; print(json.dumps(surefoot.tune_pid(plants.TASKS[sys.argv[1]]())._record()))"
)


class Plants(VecEnv):
    render_mode = None

    def __init__(self, task, count, seed):
        layouts = ObservationLayout(task.observation_space), ActionLayout(task.action_space)
        wrapper = wrapper_of(None, 1, *layouts, problem_of(task).spec)
        low = task.action_space.low
        high = task.action_space.high

        def begin(key):
            (obs, state) = task.reset(key)
            memory = wrapper.initial_memory()
            return (obs, state, memory), wrapper.features(memory, obs)

        def advance(key, carry, action):
            unit, memory = wrapper.command(carry[2], carry[0], action)
            obs, state, reward, *_ = task.step(key, carry[1], low + (unit + 1) / 2 * (high - low))
            return (obs, state, memory), wrapper.features(memory, obs), reward

        self._begin = jax.jit(jax.vmap(begin))
        self._advance = jax.jit(jax.vmap(advance))
        self.ticks = task.max_episode_steps
        self._seed = seed
        self._rng = np.random.default_rng(seed)
        super().__init__(count, *(layout.space for layout in wrapper.layouts_for_learning()))

    def _keys(self):
        return self._rng.integers(2**32, size=(self.num_envs, 2), dtype=np.uint32)

    def reset(self):
        (self._carry, features) = self._begin(self._keys())
        self._tick = 0
        return np.array(features)

    def step_async(self, actions):
        self._carry, *self._result = self._advance(self._keys(), self._carry, actions)

    def step_wait(self):
        (features, rewards) = map(np.array, self._result)
        self._tick = self._tick + 1
        if self._tick < self.ticks:
            return features, rewards, np.zeros(self.num_envs, bool), [{} for _ in features]
        infos = [{"terminal_observation": last, "TimeLimit.truncated": True} for last in features]
        return self.reset(), rewards, np.ones(self.num_envs, bool), infos

    def cost_of(self, model):
        self._rng = np.random.default_rng(self._seed)
        total = 0
        features = self.reset()
        for _ in range(self.ticks):
            features, rewards, *_ = self.step(model.predict(features, deterministic=True)[0])
            total -= rewards.mean()
        return total

    def get_attr(self, name, indices=None):
        return [getattr(self, name)] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = None


def tuned(name):
    with tempfile.TemporaryDirectory() as cache:
        began = time.perf_counter()
        variables = os.environ | {"SUREFOOT_CACHE": cache}
        printed = subprocess.check_output(
            [sys.executable, "-c", TUNING, name], cwd=Path(__file__).parent, env=variables
        )
        return surefoot.PID(**json.loads(printed)), time.perf_counter() - began


def race(model, judge, wanted, allowed):
    """The seconds that it took to reach the wanted cost, or `None`; and its least cost."""
    spent = 0.0
    least = np.inf
    while spent < allowed and least > wanted:
        began = time.perf_counter()
        while time.perf_counter() - began < allowed / EVALUATIONS:
            model.learn(50, reset_num_timesteps=False)
        spent += time.perf_counter() - began
        least = min(least, judge.cost_of(model))
    return {"seconds": spent if least <= wanted else None, "over_pid": least / wanted, "steps": model.num_timesteps}


torch.set_num_threads(len(os.sched_getaffinity(0)))
for name in sys.argv[1:] or TASKS:
    (pid, ours) = tuned(name)
    task = TASKS[name]()
    seed = SEEDS[0]
    wanted = -surefoot.evaluate(pid, task, episodes=EPISODES, num_envs=EPISODES, seed=EVALUATION_SEED).mean
    judge = Plants(task, EPISODES, EVALUATION_SEED)
    line = {"plant": name, "surefoot": ours}
    allowed = ALLOWANCE * ours
    for peer, count, own in ((sb3.PPO, 16, {"n_steps": 128}), (sb3.SAC, 1, {})):
        model = peer("MlpPolicy", VecNormalize(Plants(task, count, seed), norm_obs=False), seed=seed, **own)
        line[peer.__name__] = race(model, judge, wanted, allowed)
        allowed = line[peer.__name__]["seconds"] or allowed  # only the quicker one counts
    record("time_to_pid", line)
