"""A water tank with a leak. The pump should hold the level at a target that changes with each episode."""

import gymnasium as gym
import numpy as np


class Tank(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    observation_space = gym.spaces.Box(0, 1, (2,))  # the level and the target
    action_space = gym.spaces.Box(0, 1, (1,))  # the pump's power

    def __init__(self, leak=0.05, render_mode=None):
        self.leak = leak
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.target = self.np_random.uniform(0.1, 0.9, 2)
        return np.float32([self.level, self.target]), {}

    def step(self, action):
        flow = 0.1 * action[0] - self.leak * np.sqrt(self.level) + self.np_random.normal(0, 0.002)
        self.level = np.clip(self.level + flow, 0, 1)
        return np.float32([self.level, self.target]), -abs(self.level - self.target), False, False, {}

    def render(self):
        picture = np.full((200, 120, 3), 255, np.uint8)
        picture[int(199 * (1 - self.level)) :] = (70, 130, 220)
        picture[int(199 * (1 - self.target))] = (200, 0, 0)
        return picture


gym.register("Tank-v0", Tank, max_episode_steps=100)
