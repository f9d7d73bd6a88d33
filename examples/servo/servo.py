"""A linear axis with friction and a current limit. It must follow moves that its planner knows 20 ms ahead.

The units are millimetres, seconds, amperes, newtons and kilograms.
"""

import jax.numpy as jnp

import surefoot

FORCE_CONSTANT = 40.0
VISCOUS_FRICTION = 0.03
CURRENT_LAG = 0.0008


def axis(x, u, p):
    dry_friction = p["coulomb"] * jnp.tanh(x["speed"] / 5)
    force = FORCE_CONSTANT * x["current"] - dry_friction - VISCOUS_FRICTION * x["speed"]
    return {
        "position": x["speed"],
        "speed": 1000 * force / p["mass"],
        "current": (u["demand"] - x["current"]) / CURRENT_LAG,
    }


def plant_from(position):
    return surefoot.Plant(
        axis,
        dt=0.001,
        states={"position": position, "speed": 0, "current": 0},
        inputs={"demand": (-8, 8)},
        parameters={"mass": (9, 11), "coulomb": (15, 25)},
        outputs=["position", "speed"],
        noise={"position": 0.0003, "speed": 0.3},
        delay=0.0005,
    )


def task_of(plant, setpoint):
    return surefoot.Task(plant, setpoints={"position": setpoint}, preview={"position": 0.02}, duration=0.6)


plant = plant_from((0, 100))
task = task_of(plant, surefoot.Moves((0, 100), speed=(300, 800), acceleration=(5e3, 15e3)))
