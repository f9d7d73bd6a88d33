"""Count how often a run gives a policy, where a smooth limit binds and so the cost ends close to it.

    python benchmarks/binding_limits.py cpo trpo-lagrangian ppo-lagrangian

Each seed draws a cart that is to be brought home, and a limit on its squared speed or on its effort.
"""

import argparse
import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from plants import record

import surefoot
from surefoot.errors import LimitError

TICK = 0.1  # s
# The aim of the Lagrangian recipes was chosen on other seeds.
SEEDS = range(601, 625)


class Cart(eqx.Module):
    gain: jax.Array
    drag: jax.Array
    spread: jax.Array
    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-1, 1, (1,))
    max_episode_steps = 50

    def reset(self, key):
        state = jnp.array([1 + self.spread * jax.random.uniform(key, minval=-1), 0])
        return state, state

    def step(self, key, state, action):
        position, speed = state
        speed += TICK * (self.gain * action[0] - self.drag * speed)
        position += TICK * speed
        state = jnp.array([position, speed])
        costs = {"speed": TICK * speed**2, "effort": TICK * action[0] ** 2}
        return state, state, -TICK * position**2, False, False, costs


def one_run(recipe, seed):
    rng = np.random.default_rng(seed)
    cart = Cart(*jnp.array([rng.uniform(1, 4), rng.uniform(0, 1), rng.choice([0.02, 0.3, 1])]))
    key = ("speed", "effort")[seed % 2]
    limit = rng.uniform(0.1, 0.3)
    run = surefoot.train(recipe, cart, steps=100_000, seed=seed, cost_limits={key: limit})
    truth = surefoot.evaluate(run.last_policy, cart, episodes=10_000, seed=1)
    try:
        is_given = run.policy is not None
    except LimitError:
        is_given = False
    return {"cost": key, "given": is_given, "share_of_limit": truth.costs[key] / limit, "return": truth.mean}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="+")
    warnings.simplefilter("ignore", UserWarning)
    for recipe in parser.parse_args().recipes:
        for seed in SEEDS:
            record("binding_limits", {"recipe": recipe, "seed": seed} | one_run(recipe, seed))
