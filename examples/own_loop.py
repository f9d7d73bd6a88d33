"""Learn in a loop of your own, as on a rig: hold a DC motor at 100 rad/s, with up to 24 V, at 50 Hz."""

import numpy as np
from gymnasium.spaces import Box

import surefoot


def motor(speed, volts):
    """The speed after 20 ms. On a rig, this is where you write the voltage, wait for the tick and read the sensor."""
    return speed + 0.02 * (100 * volts - 10 * speed)


speeds = Box(-np.inf, np.inf, (1,))
volts = Box(0, 24, (1,))
with surefoot.Learner("trpo", speeds, volts, steps=6000, rollout_steps=200, gamma=0.8) as learner:
    speed = np.zeros(1)
    ticks = 0
    while not learner.finished:
        speed = motor(speed, learner.act(speed))
        ticks = ticks + 1
        learner.observe(speed, -abs(speed[0] - 100), False, ticks == 50)
        if ticks == 50:
            speed, ticks = np.zeros(1), 0  # the next act begins an episode

for _ in range(50):
    speed = motor(speed, learner.policy.act(speed)[0])
print({"speed": float(speed[0]), "policy/kl": max(line["policy/kl"] for line in learner.metrics)})
