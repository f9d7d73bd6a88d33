"""A DC motor that must follow a speed set point at 50 Hz, with its current under 8 A; and the PI loop that it has."""

import gymnasium
import numpy as np

TICK, STEPS = 0.02, 100  # s
MOST_VOLTS, MOST_AMPS = 24.0, 8.0
INDUCTANCE, CONSTANT, FRICTION = 0.02, 0.1, 2e-4  # H, V·s, N·m·s


class Motor(gymnasium.Env):
    """It observes the speed's error and the speed (rad/s), the current (A), and the error's integral (rad)."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gymnasium.spaces.Box(-MOST_VOLTS, MOST_VOLTS, (1,))

    def __init__(self, inertia=0.002, resistance=1.5):
        self.inertia, self.resistance = inertia, resistance  # kg·m², Ω

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target, self.load = self.np_random.uniform([40, 0], [140, 0.2])  # rad/s, N·m
        self.speed = self.current = self.integral = 0.0
        return self.observe(), {}

    def step(self, action):
        for _ in range(10):
            self.current += (
                TICK / 10 * (action[0] - self.resistance * self.current - CONSTANT * self.speed) / INDUCTANCE
            )
            self.speed += TICK / 10 * (CONSTANT * self.current - FRICTION * self.speed - self.load) / self.inertia
        error = self.target - self.speed
        self.integral += TICK * error
        info = {"overload": TICK * float(abs(self.current) > MOST_AMPS), "current": self.current}
        return self.observe(), -abs(float(error)) * TICK, False, False, info

    def observe(self):
        return np.array([self.target - self.speed, self.speed, self.current, self.integral], np.float32)


def pi(obs):
    """Its gains keep the current just under the limit at the highest set point."""
    return [0.07 * obs[0] + 0.35 * obs[3]]


gymnasium.register("Motor-v0", Motor, max_episode_steps=STEPS)
