"""An EnvPool task with further actuators that do nothing, or with a small price on effort. No default should care."""

import gymnasium
import numpy as np


class Altered:
    def __init__(self, task, dead, price, count, seed):
        import envpool

        self.pool = envpool.make_gymnasium(task, num_envs=count, num_threads=1, seed=1000 * seed)
        own = self.pool.action_space
        low, high = (np.append(x, np.full(dead, end, x.dtype)) for x, end in ((own.low, -1), (own.high, 1)))
        self.live = len(own.low)
        self.price = price
        self.action_space = gymnasium.spaces.Box(low, high, dtype=own.dtype)
        self.single_action_space = self.action_space

    def __getattr__(self, name):
        return getattr(self.pool, name)

    def step(self, actions, *others):
        obs, reward, *rest = self.pool.step(np.ascontiguousarray(actions[:, : self.live]), *others)
        return obs, reward - self.price * np.square(actions).sum(1), *rest
