"""A heater and its sensor, in seconds, per cent and degrees."""

from surefoot import Plant, Task


def equations(x, u, p):
    return {
        "element": (p["room"] + p["gain"] * u["power"] - x["element"]) / 60,
        "temperature": (x["element"] - x["temperature"]) / 15,
    }


plant = Plant(
    equations,
    dt=4,
    states={"element": 40, "temperature": 40},
    inputs={"power": (0, 100)},
    parameters={"gain": (0.7, 0.9)},
    disturbances={"room": (18, 24)},
    outputs=["temperature"],
    noise={"temperature": 0.05},
    delay=(6, 10),
)
task = Task(
    plant,
    setpoints={"temperature": (35, 65)},
    limits={"temperature": (None, 72)},
    duration=400,
    safe_command={"power": 0},
)
