"""The office of `examples/building`: its bill under a design, beside a PI, a rule for preheating and an MPC."""

import functools
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.optimize

import surefoot

sys.path.append(str(Path(__file__).parents[1] / "examples" / "building"))
import building

DT = building.DT
FLOOR = 20.0
CEILING = 24.0
MOST_POWER = 4.0
# Every controller is scored on these days, which no design has seen.
DAYS_SEED = 4242
EPISODES = 40
# The MPC plans this many ticks ahead. Beyond the forecast, it expects the lowest price in it and the last weather.
HORIZON = 36
# It aims this many kelvin inside the band. The first of these that keeps the band on those days is taken.
BACKOFFS = (0.15, 0.2, 0.25)
# A kelvin outside its aim costs it this many euros a tick.
SLACK_PRICE = 10.0

PI = surefoot.PID("air", "power", kp=0.8, ki=0.6, bias=1, setpoint=20.3)


class Preheating(surefoot.Controller):
    """The same PI, with a set point of 23 in the four hours before the price rises by half."""

    def init(self, command):
        return jnp.ones(())

    def propose(self, integral, readings):
        will_rise = readings["price_preview"][: round(4 / DT)].max() > 1.5 * readings["price"]
        error = jnp.where(will_rise, 23, 20.3) - readings["air"]
        integral = jnp.clip(integral + 0.6 * DT * error, 0, MOST_POWER)
        return (integral + 0.8 * error)[None], integral


class Mpc:
    """It solves a linear programme at each tick, with the plant's own equations at the middle of their ranges.

    A Kalman filter estimates the walls and the heat that is not accounted for.
    """

    def __init__(self, backoff):
        self.backoff = backoff

        def rates(states, heat, outside):
            given = {"outside": outside, "occupants": states[2] + heat, "leakage": 0.2}
            changes = building.office({"air": states[0], "walls": states[1]}, {"power": 0.0}, given)
            return jnp.array([changes["air"], changes["walls"], 0.0])

        slopes = np.column_stack(jax.jacfwd(rates, (0, 1, 2))(jnp.zeros(3), 0.0, 0.0))
        sampled = scipy.linalg.expm(DT * np.vstack([slopes, np.zeros((2, 5))]))
        self.a = sampled[:3, :3]
        self.b = sampled[:3, 3:]
        reads = np.eye(3)[:1]
        covariance = scipy.linalg.solve_discrete_are(self.a.T, reads.T, np.diag([1e-5, 1e-5, 0.1**2]), 0.03**2)
        self.correction = covariance[:, 0] / (covariance[0, 0] + 0.03**2)
        powers = np.array([np.linalg.matrix_power(self.a, tick)[0] for tick in range(HORIZON + 1)])
        self.of_states = powers[1:]
        self.of_heat, self.of_outside = (scipy.linalg.toeplitz(x, np.zeros(HORIZON)) for x in (powers[:-1] @ self.b).T)

    def reset(self):
        self.states = None

    def __call__(self, obs):
        if self.states is None:
            self.states = np.array([obs["air"], 20.5, 0.3])
        self.states = self.states + self.correction * (obs["air"] - self.states[0])
        prices = forecast(obs, "price", beyond="minimum")
        outside = forecast(obs, "outside", beyond="edge")
        efficiency = 3 + 0.08 * outside
        free = self.of_states @ self.states + self.of_outside @ outside
        of_power = self.of_heat * efficiency
        slack = -np.eye(HORIZON)
        plan = scipy.optimize.linprog(
            np.append(DT * prices, np.full(HORIZON, SLACK_PRICE)),
            A_ub=np.block([[-of_power, slack], [of_power, slack]]),
            b_ub=np.append(free - FLOOR - self.backoff, CEILING - self.backoff - free),
            bounds=[(0, MOST_POWER)] * HORIZON + [(0, None)] * HORIZON,
        )
        self.states = self.a @ self.states + self.b @ [efficiency[0] * plan.x[0], outside[0]]
        return plan.x[:1]


def forecast(obs, name, beyond):
    known = np.append(obs[name], obs[f"{name}_preview"])
    return np.pad(known, (0, HORIZON - len(known)), beyond)


def scores(controller, task):
    """Give the mean bill and starts of an episode, and the number of episodes that left the band."""
    played = surefoot.evaluate(controller, task, episodes=EPISODES, seed=DAYS_SEED, record=True, info_keys=["broken"])
    power = np.array([episode.action[:, 0] for episode in played.episodes])
    prices = np.array([episode.obs["price"] for episode in played.episodes])
    return {
        "bill": DT * (prices * power).sum(1).mean(),
        "starts": (np.diff(1 * (power > 0)) > 0).sum(1).mean(),
        "broken": int((played.info["broken"] > 0).sum()),
    }


def best_mpc(task):
    for backoff in BACKOFFS:
        found = scores(Mpc(backoff), task) | {"backoff": backoff}
        if not found["broken"]:
            break
    return found


@functools.cache
def baselines():
    task = building.task
    return {"pi": scores(PI, task), "preheating": scores(Preheating(), task), "mpc": best_mpc(task)}


def designed(task, seed):
    design = surefoot.design(task, seed=seed, progress=False)
    rungs = {}
    for name, controller in design.controllers.items():
        rungs[name] = scores(controller, task) | {"passed": design.reviews[name].passed}
    return {"chosen": design.structure} | rungs


def measure(seed):
    return designed(building.task, seed) | baselines()
