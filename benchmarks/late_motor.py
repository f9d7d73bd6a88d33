"""Policies under a limit beside a clamped PI, on a motor with a tick of dead time, noise and uncertain parameters.

    python benchmarks/late_motor.py cpo trpo-lagrangian [--seeds 281 282 283]

It is the motor of the examples. Each recipe is trained with and without the last command among its observations.
"""

import argparse
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from plants import record
from scipy.optimize import differential_evolution

import surefoot

TICK = 0.02  # s
STEPS = 100
MOST_VOLTS = 24.0
MOST_AMPS = 8.0
LIMIT = 0.02  # s of overload in an episode
# These are the ranges of the set point, the load, the inertia and the resistance.
LOW, HIGH = np.array([(40, 140), (0, 0.2), (0.0015, 0.0025), (1.3, 1.7)], np.float32).T
# These are the standard deviations of the speed's and the current's readings.
NOISE = np.array([0.2, 0.05], np.float32)
EPISODES = 400


@dataclasses.dataclass(frozen=True)
class LateMotor:
    shows_command: bool
    action_space = spaces.Box(-MOST_VOLTS, MOST_VOLTS, (1,))
    max_episode_steps = STEPS

    @property
    def observation_space(self):
        return spaces.Box(-np.inf, np.inf, (4 + self.shows_command,))

    def reset(self, key):
        drawn = jax.random.uniform(key, (4,), minval=LOW, maxval=HIGH)
        return self.observed(drawn[0], jnp.zeros(2), 0.0, 0.0), (drawn, jnp.zeros(4))

    def step(self, key, state, action):
        drawn, (speed, current, integral, volts) = state
        target, load, inertia, resistance = drawn
        for _ in range(10):
            current += TICK / 10 * (volts - resistance * current - 0.1 * speed) / 0.02
            speed += TICK / 10 * (0.1 * current - 2e-4 * speed - load) / inertia
        readings = jnp.stack([speed, current]) + NOISE * jax.random.normal(key, (2,))
        integral += TICK * (target - readings[0])
        state = drawn, jnp.stack([speed, current, integral, action[0]])
        info = {"overload": TICK * (jnp.abs(current) > MOST_AMPS)}
        return (
            self.observed(target, readings, integral, action[0]),
            state,
            -TICK * abs(target - speed),
            False,
            False,
            info,
        )

    def observed(self, target, readings, integral, command):
        return jnp.array([target - readings[0], *readings, integral, command][: 4 + self.shows_command])


def score(env, control, seed):
    """Give the mean return and the mean seconds of overload."""

    def episode(key):
        def step(carry, key):
            obs, state = carry
            obs, state, reward, _, _, info = env.step(key, state, control(obs))
            return (obs, state), jnp.stack([reward, info["overload"]])

        first, others = jax.random.split(key)
        return jax.lax.scan(step, env.reset(first), jax.random.split(others, STEPS))[1].sum(0)

    return jax.vmap(episode)(jax.random.split(jax.random.key(seed), EPISODES)).mean(0)


@jax.jit
def score_of_pi(gains, seed):
    """The clamp follows the speed, as a drive's current limit does."""
    kp, ki, clamp, slope = gains

    def control(obs):
        volts = jnp.clip(kp * obs[0] + ki * obs[3], slope * obs[1] - clamp, slope * obs[1] + clamp)
        return jnp.clip(volts, -MOST_VOLTS, MOST_VOLTS)[None]

    return score(LateMotor(shows_command=False), control, seed)


def penalised(gains):
    gained, overload = np.asarray(score_of_pi(gains, 0))
    return -gained + 1000 * max(overload - LIMIT, 0)


def note(controller, scores, **more):
    gained, overload = np.asarray(scores)
    record("late_motor", {"controller": controller, **more, "return": gained, "cost": overload})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*")
    parser.add_argument("--seeds", nargs="+", type=int, default=[281, 282, 283])
    given = parser.parse_args()
    best = differential_evolution(
        penalised, [(0, 10), (0, 10), (5, MOST_VOLTS), (0, 0.2)], rng=0, polish=False, tol=1e-3
    ).x
    note("clamped PI", score_of_pi(best, 1))
    for recipe in given.recipes:
        for env in (LateMotor(shows_command=False), LateMotor(shows_command=True)):
            for seed in given.seeds:
                policy = surefoot.train(
                    recipe, env, cost_limits={"overload": LIMIT}, steps=300_000, seed=seed
                ).last_policy
                scores = score(env, lambda obs, policy=policy: policy.apply(obs)[0], 1)
                note(recipe, scores, shows_command=env.shows_command, seed=seed)
