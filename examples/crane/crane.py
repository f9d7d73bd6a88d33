"""A gantry crane. Bring the load over its target soon, and keep the rope within 5° of the vertical."""

import gymnasium
import numpy as np

ROPE, GRAVITY, TICK = 2.0, 9.81, 0.1  # m, m/s², s
MOST_SWAY, MOST_ACCELERATION, STEPS = np.radians(5), 2.0, 80  # rad, m/s²


def advance(state, acceleration):
    """The trolley's distance past the target (m) and its speed, and the rope's angle (rad) and its rate."""
    position, speed, angle, rate = state
    for _ in range(4):
        speed = speed + TICK / 4 * acceleration
        rate = rate - TICK / 4 * (GRAVITY * np.sin(angle) + acceleration * np.cos(angle)) / ROPE
        position = position + TICK / 4 * speed
        angle = angle + TICK / 4 * rate
    reward = -abs(position + ROPE * np.sin(angle)) * TICK  # the load's distance, in metre-seconds
    return np.array([position, speed, angle, rate]), reward, TICK * (abs(angle) > MOST_SWAY)


class Crane(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gymnasium.spaces.Box(-MOST_ACCELERATION, MOST_ACCELERATION, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([self.np_random.uniform(-6, -2), 0, 0, 0])
        return self.state, {}

    def step(self, action):
        self.state, reward, seconds_over = advance(self.state, float(action[0]))
        return self.state, reward, False, False, {"sway": seconds_over}


gymnasium.register("Crane-v0", Crane, max_episode_steps=STEPS)
