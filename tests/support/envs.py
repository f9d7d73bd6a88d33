"""Tiny environments whose right answers are known."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces


def box(low=-np.inf, high=np.inf, shape=(1,), dtype=np.float32):
    return spaces.Box(low, high, shape, dtype)


class Counter(gym.Env):
    """Observes `offset` plus the step in the episode, and pays 1 per step."""

    def __init__(self, length=3, truncates=False, offset=0.0, action_space=None):
        self.observation_space = box()
        self.action_space = action_space or spaces.Discrete(2)
        self.length = length
        self.truncates = truncates
        self.offset = offset
        self.total_steps = 0
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        self.total_steps += 1
        self.actions.append(action)
        ended = self.t >= self.length
        return self.observe(), 1.0, ended and not self.truncates, ended and self.truncates, {"t": self.t}

    def observe(self):
        return np.array([self.offset + self.t], np.float32)


class JaxCounter:
    """`Counter`, in JAX."""

    observation_space = box()
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, truncates=False):
        self.length = length
        self.truncates = truncates

    def reset(self, key):
        return jnp.zeros(1), 0

    def step(self, key, t, action):
        t = t + 1
        ended = t >= self.length
        return jnp.array([t]), t, 1.0, ended & (not self.truncates), ended & self.truncates, {"t": t}


class Bandit(gym.Env):
    """One step, paid by `reward(action)`."""

    def __init__(self, reward, action_space):
        self.observation_space = box()
        self.action_space = action_space
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), self.reward(action), True, False, {}


class Sampler(gym.Env):
    """Observes random members of any space, and insists on valid actions."""

    def __init__(self, observation_space, action_space):
        self.observation_space = observation_space
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation_space.sample(), self.np_random.normal(), self.np_random.random() < 0.3, False, {}


class Cue(gym.Env):
    """A cue of ±1 is shown at the start. The best choice is 0 or 1 by its sign, and the best push is cue / 2.

    With `delayed`, it is hidden at the second step, which is the one that pays; with `masked`, the
    tempting choice 2 is illegal. The best return is 1, or 2 with `mixed` actions.
    """

    def __init__(self, delayed=False, masked=False, nested=False, mixed=False):
        self.delayed = delayed
        self.masked = masked
        self.nested = nested
        self.mixed = mixed
        self.observation_space = spaces.Dict(cue=box(), clock=spaces.Discrete(3)) if nested else box()
        choice = spaces.Discrete(3)
        self.action_space = spaces.Dict(choice=choice, push=box(-1, 1)) if mixed else choice

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.choice([-1.0, 1.0])
        self.t = 0
        return self._observe()

    def step(self, action):
        choice = action["choice"] if self.mixed else action
        assert not (self.masked and choice == 2), "illegal action"
        self.t += 1
        reward = float(choice == (self.cue > 0))
        if self.mixed:
            reward += 1 - abs(action["push"][0] - self.cue / 2)
        obs, info = self._observe()
        return obs, reward * (self.t == 2), self.t == 2, False, info

    def _observe(self):
        cue = np.array([0 if self.delayed and self.t else self.cue], np.float32)
        info = {"action_mask": np.array([1, 1, 0], np.int8)} if self.masked else {}
        return ({"cue": cue, "clock": self.t} if self.nested else cue), info


class JaxTarget:
    """One step: the reward is minus the squared distance from the action to the observation."""

    observation_space = box(-1, 1)
    action_space = box(-2, 2)

    def reset(self, key):
        target = jax.random.uniform(key, (1,), minval=-1, maxval=1)
        return target, target

    def step(self, key, target, action):
        return target, target, -jnp.sum((action - target) ** 2), True, False, {"cost": jnp.abs(action[0])}


class Costly(Counter):
    """Ten steps. `costs` gives the entries of info for each."""

    def __init__(self, costs=lambda t: {"cost": 0.5}):
        super().__init__(10)
        self.costs = costs

    def step(self, action):
        *results, info = super().step(action)
        return *results, info | self.costs(self.t)


class Levitation(gym.Env):
    """A steel ball under a magnet, at 200 Hz. It is unstable: left alone, the ball is lost within 0.2 s."""

    observation_space = box(shape=(2,))
    action_space = box(0, 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.gap = 0.02 + self.np_random.uniform(-0.004, 0.004)
        self.speed = 0.0
        self.time = 0
        return np.float32([self.gap, self.speed]), {}

    def step(self, action):
        for _ in range(5):
            self.speed += 0.001 * 9.81 * (1 - (float(action[0]) * 0.02 / self.gap) ** 2)
            self.gap += 0.001 * self.speed
        self.time = self.time + 1
        error = 1000 * (self.gap - 0.02)
        lost = abs(error) > 10
        reward = -100.0 if lost else -0.01 * error**2 - 0.01 * (float(action[0]) - 1) ** 2
        return np.float32([self.gap, self.speed]), reward, lost, self.time == 100, {}


def levitation_pd(obs):
    return [1 + 65 * (obs[0] - 0.02) + 0.4 * obs[1]]
