"""Eight plants from their textbook equations, each with its task. `beside_pid.py` measures on them."""

import json
from pathlib import Path

import jax.numpy as jnp

from surefoot import Plant, Task

SEEDS = (11, 12, 13)
EVALUATION_SEED = 1000
EPISODES = 200


def first_run(runs, name):
    """Give the folder of a plant's lowest seed, among those that `beside_pid.py` saved in `runs`."""
    return min(Path(runs).glob(f"{name}-*")).absolute()


def record(benchmark, line):
    text = json.dumps(line, default=float)
    print(text, flush=True)
    with Path(__file__).with_name("results").joinpath(f"{benchmark}.jsonl").open("a") as file:
        print(text, file=file)


def tank():
    """A conical tank. From the lowest set point to the highest, its gain falls elevenfold."""

    def equations(x, u, p):
        return {"level": (u["inflow"] - p["valve"] * jnp.sqrt(x["level"]) - p["leak"]) / (0.5 + 12 * x["level"] ** 2)}

    plant = Plant(
        equations,
        dt=1.0,
        states={"level": (0.3, 0.7)},
        inputs={"inflow": (0, 1)},
        parameters={"valve": (0.4, 0.6)},
        disturbances={"leak": (0, 0.05)},
        noise={"level": 0.002},
        delay=(1.5, 2.5),
    )
    return Task(
        plant, setpoints={"level": (0.2, 0.9)}, limits={"level": (0, 1)}, duration=120, safe_command={"inflow": 0}
    )


def motor():
    """A DC motor under load. Full voltage from rest would draw twice the current that is allowed."""

    def equations(x, u, p):
        return {
            "current": (u["volts"] - p["resistance"] * x["current"] - 0.1 * x["speed"]) / 0.03,
            "speed": (0.1 * x["current"] - 0.0005 * x["speed"] - p["load"]) / p["inertia"],
        }

    plant = Plant(
        equations,
        dt=0.02,
        states={"current": 0, "speed": 0},
        inputs={"volts": (-24, 24)},
        parameters={"resistance": (1.3, 1.7), "inertia": (0.0015, 0.0025)},
        disturbances={"load": (0, 0.2)},
        noise={"current": 0.05, "speed": 0.2},
        delay=0.02,
    )
    return Task(
        plant, setpoints={"speed": (40, 140)}, limits={"current": (-8, 8)}, duration=3, safe_command={"volts": 0}
    )


def reactor():
    """The cooled stirred tank of Seborg, Edgar and Mellichamp, in minutes. Left alone it is unstable around 350 K."""

    def equations(x, u, p):
        rate = p["activity"] * 7.2e10 * jnp.exp(-8750 / x["temperature"]) * x["concentration"]
        cooling = p["transfer"] / 23_900 * (u["coolant"] - x["temperature"])
        return {
            "concentration": 1 - x["concentration"] - rate,
            "temperature": p["feed"] - x["temperature"] + 5e4 / 239 * rate + cooling,
        }

    plant = Plant(
        equations,
        dt=0.05,
        states={"concentration": (0.7, 0.8), "temperature": (330, 340)},
        inputs={"coolant": (250, 350)},
        parameters={"activity": (0.9, 1.1), "transfer": (4.5e4, 5.5e4)},
        disturbances={"feed": (347, 353)},
        outputs=["temperature"],
        noise={"temperature": 0.1},
        delay=(0.025, 0.05),
    )
    return Task(
        plant,
        setpoints={"temperature": (330, 360)},
        limits={"temperature": (300, 375)},
        duration=7.5,
        safe_command={"coolant": 250},
    )


def four_tanks():
    """Johansson's quadruple tank, in centimetres. Most of each pump's flow takes the long way: a zero is unstable."""

    def equations(x, u, p):
        out = {name: area * jnp.sqrt(2 * 981 * x[name]) for name, area in zip(x_names, outlets, strict=True)}
        left = p["left_gain"] * u["left_pump"]
        right = p["right_gain"] * u["right_pump"]
        return {
            "left": (out["upper_left"] - out["left"] + p["left_share"] * left) / 28,
            "right": (out["upper_right"] - out["right"] + p["right_share"] * right) / 32,
            "upper_left": ((1 - p["right_share"]) * right - out["upper_left"]) / 28,
            "upper_right": ((1 - p["left_share"]) * left - out["upper_right"]) / 32,
        }

    x_names = ("left", "right", "upper_left", "upper_right")
    outlets = (0.071, 0.057, 0.071, 0.057)
    plant = Plant(
        equations,
        dt=10,
        states={"left": 12.6, "right": 13.0, "upper_left": 4.8, "upper_right": 4.9},
        inputs={"left_pump": (0, 10), "right_pump": (0, 10)},
        parameters={
            "left_gain": (3.0, 3.3),
            "right_gain": (3.15, 3.45),
            "left_share": (0.41, 0.45),
            "right_share": (0.32, 0.36),
        },
        outputs=["left", "right"],
        noise={"left": 0.02, "right": 0.02},
        delay=5,
    )
    limits = dict.fromkeys(x_names, (None, 20))
    return Task(
        plant,
        setpoints={"left": (11.5, 14), "right": (11.5, 14)},
        limits=limits,
        duration=2000,
        safe_command=dict.fromkeys(plant.inputs, 0),
    )


def heater():
    """A heater and its sensor, with a dead time that is a third of the slower lag."""

    def equations(x, u, p):
        return {
            "element": (p["room"] + p["gain"] * u["power"] - x["element"]) / p["lag"],
            "temperature": (x["element"] - x["temperature"]) / 15,
        }

    plant = Plant(
        equations,
        dt=4,
        states={"element": 40, "temperature": 40},
        inputs={"power": (0, 100)},
        parameters={"gain": (0.7, 0.9), "lag": (100, 140)},
        disturbances={"room": (18, 24)},
        outputs=["temperature"],
        noise={"temperature": 0.05},
        delay=(36, 44),
    )
    return Task(
        plant,
        setpoints={"temperature": (35, 65)},
        limits={"temperature": (None, 72)},
        duration=800,
        safe_command={"power": 0},
    )


def crane():
    """A trolley with a load on a rope. The load's position is to be held, and the rope near the vertical."""

    def equations(x, u, p):
        push = p["gain"] * u["acceleration"] - 0.1 * x["speed"]
        swing = -(9.81 * jnp.sin(x["angle"]) + push * jnp.cos(x["angle"])) / p["rope"] - 0.02 * x["swing"]
        return {"position": x["speed"], "speed": push, "angle": x["swing"], "swing": swing}

    plant = Plant(
        equations,
        dt=0.1,
        states={"position": (0, 4), "speed": 0, "angle": 0, "swing": 0},
        inputs={"acceleration": (-2, 2)},
        parameters={"rope": (1.5, 2.5), "gain": (0.9, 1.1)},
        outputs=["position", "angle"],
        noise={"position": 0.002, "angle": 0.0005},
        delay=(0.05, 0.1),
    )
    return Task(
        plant,
        setpoints={"position": (0, 4), "angle": 0},
        limits={"angle": (-0.15, 0.15)},
        duration=16,
        safe_command={"acceleration": 0},
    )


def levitator():
    """A steel ball under an electromagnet, in millimetres. Left alone it falls or sticks within 0.1 s."""

    def equations(x, u, p):
        return {
            "gap": x["speed"],
            "speed": 9810 * (1 - p["pull"] * (20 * x["current"] / x["gap"]) ** 2),
            "current": (u["demand"] - x["current"]) / 0.003,
        }

    plant = Plant(
        equations,
        dt=0.004,
        states={"gap": (19, 21), "speed": 0, "current": 1},
        inputs={"demand": (0, 2)},
        parameters={"pull": (0.9, 1.1)},
        outputs=["gap"],
        noise={"gap": 0.005},
        delay=(0.001, 0.003),
    )
    return Task(plant, setpoints={"gap": (16, 24)}, limits={"gap": (10, 30)}, duration=0.6, safe_command={"demand": 0})


# Wood and Berry's column, in minutes: the gain, the lag and the dead time from each input to each output.
COLUMN = [[(12.8, 16.7, 1), (-18.9, 21.0, 3), (3.8, 14.9, 8)], [(6.6, 10.9, 7), (-19.4, 14.4, 3), (4.9, 13.2, 3)]]


def column_system():
    """The dead time that all paths from an input share is left out, and the rest is a Padé approximation."""
    import control

    def path(gain, lag, delay):
        return control.tf(gain, [lag, 1]) * control.tf(*control.pade(delay, 2))

    shared = (1, 3, 0)
    return control.combine_tf([[path(*x[:2], x[2] - d) for x, d in zip(row, shared, strict=True)] for row in COLUMN])


def column():
    plant = Plant.from_system(
        column_system(),
        dt=1.0,
        inputs={"reflux": (-0.5, 0.5), "steam": (-0.5, 0.5)},
        outputs=["top", "bottom"],
        disturbances={"feed": (-0.1, 0.1)},
        noise={"top": 0.005, "bottom": 0.005},
        delay={"reflux": (0.8, 1.2), "steam": (2.5, 3.5)},
    )
    return Task(plant, setpoints={"top": (-1, 1), "bottom": (-1, 1)}, duration=160)


TASKS = {task.__name__: task for task in (tank, motor, reactor, four_tanks, heater, crane, levitator, column)}
STABLE = [name for name in TASKS if name not in ("reactor", "levitator")]
