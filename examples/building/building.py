"""An office with a heat pump. It must stay between 20 and 24 °C at the least bill, so there is no set point.

The units are hours, kilowatts, degrees Celsius and euros. Each day has a tariff and weather of its own.
"""

import surefoot

DT = 0.25


def office(x, u, p):
    heat = (3 + 0.08 * p["outside"]) * u["power"] + p["occupants"]
    to_walls = 1.2 * (x["air"] - x["walls"])
    to_outside = p["leakage"] * (x["air"] - p["outside"])
    return {"air": (heat - to_walls - to_outside) / 1.5, "walls": to_walls / 15}


def bill(x, u, p):
    return DT * p["price"] * u["power"]


def plant_with(levels=None):
    return surefoot.Plant(
        office,
        dt=DT,
        states={"air": (20.5, 21.5), "walls": 20.5},
        inputs={"power": (0, 4)},
        parameters={"leakage": (0.18, 0.22)},
        disturbances={"outside": (-4, 12), "occupants": (0, 0.6)},
        outputs=["air"],
        noise={"air": 0.03},
        levels=levels,
    )


# Each evening has a few dear hours. A range is drawn anew for each episode.
CHEAP = (0.12, 0.18)
DEAR = (0.3, 0.6)
tariff = surefoot.Profile([0, (15, 17), (19, 21), (39, 41), (43, 45)], [CHEAP, DEAR, CHEAP, DEAR, CHEAP], steps=True)
NIGHT = (-4, 4)
AFTERNOON = (4, 12)
weather = surefoot.Profile([-9, 3, 15, 27, 39, 51, 63], [AFTERNOON, NIGHT] * 3 + [AFTERNOON])


def task_of(plant, criteria=None):
    return surefoot.Task(
        plant,
        limits={"air": (20, 24)},
        cost=bill,
        disturbances={"price": tariff, "outside": weather},
        preview={"price": 6, "outside": 6},
        duration=48,
        criteria=criteria,
    )


plant = plant_with()
task = task_of(plant)
