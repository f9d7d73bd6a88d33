"""An environment in pure JAX: move a point to the origin. Whole rollouts of it are compiled."""

import jax
import jax.numpy as jnp
from gymnasium.spaces import Box

import surefoot


class Reach:
    observation_space = Box(-jnp.inf, jnp.inf, (2,))
    action_space = Box(-1, 1, (2,))
    max_episode_steps = 20

    def reset(self, key):
        position = jax.random.uniform(key, (2,), minval=-1, maxval=1)
        return position, position  # the observation, and the state

    def step(self, key, position, action):
        position = position + 0.2 * action
        reward = -jnp.linalg.norm(position)
        terminated = False
        truncated = False
        return position, position, reward, terminated, truncated, {"cost": jnp.sum(action**2)}


if __name__ == "__main__":
    run = surefoot.train("trpo", Reach(), steps=20_000, gamma=0.9, critic_hidden=[32])
    print({"episode/return": surefoot.evaluate(run.policy, Reach()).mean})
