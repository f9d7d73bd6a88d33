"""A jacketed batch reactor, in which A turns into B with much heat, and B slowly spoils. It must follow a recipe.

The units are minutes and degrees Celsius. Each batch has a recipe of its own.
"""

import jax.numpy as jnp

import surefoot


def quickening(temperature, activation):
    """Give a reaction's rate beside its rate at 70 °C."""
    return jnp.exp(activation * (1 / 343.15 - 1 / (temperature + 273.15)))


def reactor(x, u, p):
    forming = p["rate"] * quickening(x["T"], 6000) * x["A"]
    spoiling = 0.003 * quickening(x["T"], 9000) * x["B"]
    return {
        "A": -forming,
        "B": forming - spoiling,
        "T": 60 * forming + p["transfer"] * (x["jacket"] - x["T"]),
        "jacket": (u["supply"] - x["jacket"]) / 2,
    }


plant = surefoot.Plant(
    reactor,
    dt=0.5,
    states={"A": (0.95, 1.05), "B": 0, "T": (23, 27), "jacket": 25},
    inputs={"supply": (5, 110)},
    parameters={"rate": (0.035, 0.045), "transfer": (0.09, 0.12)},
    outputs=["T"],
    noise={"T": 0.05},
    delay=0.5,
)


def task_of(recipe):
    return surefoot.Task(
        plant,
        setpoints={"T": recipe},
        preview={"T": 10},
        limits={"T": (None, 75)},
        safe_command={"supply": 5},
        duration=120,
    )


# It heats, soaks at one temperature, and cools.
task = task_of(surefoot.Profile([0, (25, 35), (80, 90), 120], [25, (62, 72), None, (35, 45)]))
