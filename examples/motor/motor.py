"""A DC motor that must follow a speed set point at 50 Hz, with its current under 8 A; and the PI loop that it has."""

import gymnasium
import numpy as np

TICK, STEPS = 0.02, 100  # s
MOST_VOLTS = 24.0
MOST_AMPS = 8.0
INDUCTANCE, CONSTANT, FRICTION = 0.02, 0.1, 2e-4  # H, V·s, N·m·s


class Motor(gymnasium.Env):
    """It observes the speed's error and the speed (rad/s), the current (A), and the error's integral (rad)."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gymnasium.spaces.Box(-MOST_VOLTS, MOST_VOLTS, (1,))

    def __init__(self, inertia=0.002, resistance=1.5):
        self.inertia, self.resistance = inertia, resistance  # kg·m², Ω

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start(*self.np_random.uniform([40, 0], [140, 0.2]))
        return np.array(self.readings(), np.float32), {}

    def step(self, action):
        reward, overload = self.advance(action[0])
        info = {"overload": float(overload), "current": self.current}
        return np.array(self.readings(), np.float32), float(reward), False, False, info

    def start(self, target, load):
        """In rad/s and N·m. Arrays make many motors at once."""
        self.target = target
        self.load = load
        self.speed = self.current = self.integral = 0 * load

    def advance(self, volts):
        """One tick's reward, and its seconds of overload."""
        for _ in range(10):
            drop = volts - self.resistance * self.current - CONSTANT * self.speed
            self.current = self.current + TICK / 10 * drop / INDUCTANCE
            torque = CONSTANT * self.current - FRICTION * self.speed - self.load
            self.speed = self.speed + TICK / 10 * torque / self.inertia
        error = self.target - self.speed
        self.integral = self.integral + TICK * error
        return -abs(error) * TICK, TICK * (abs(self.current) > MOST_AMPS)

    def readings(self):
        return [self.target - self.speed, self.speed, self.current, self.integral]


def pi(obs):
    """Its gains keep the current just under the limit at the highest set point."""
    return [0.07 * obs[0] + 0.35 * obs[3]]


gymnasium.register("Motor-v0", Motor, max_episode_steps=STEPS)
