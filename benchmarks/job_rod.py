"""A rod of 20 cells with four heaters, and a sensor beside each. The figure is the time that its design takes.

Run it with `SUREFOOT_CACHE` set to an empty folder, so that nothing has been compiled.
"""

import time

import jax.numpy as jnp
import numpy as np

import surefoot

CELLS = 20
HEATED = np.array([2, 7, 12, 17])
HEATERS = [f"heater{index}" for index in range(len(HEATED))]
SENSORS = [f"T[{cell + 1}]" for cell in HEATED]


def rod(x, u, p):
    flows = jnp.pad(p["conduction"] * jnp.diff(x["T"]), 1)
    heat = jnp.zeros(CELLS).at[HEATED].set(jnp.array([u[name] for name in HEATERS]))
    return {"T": jnp.diff(flows) - 0.02 * (x["T"] - p["ambient"]) + 0.08 * heat}


def task():
    plant = surefoot.Plant(
        rod,
        dt=1,
        states={"T": np.full(CELLS, 25.0)},
        inputs=dict.fromkeys(HEATERS, (0, 100)),
        parameters={"conduction": (0.3, 0.5)},
        disturbances={"ambient": (20, 30)},
        outputs=SENSORS,
        noise=dict.fromkeys(SENSORS, 0.05),
    )
    return surefoot.Task(
        plant,
        setpoints=dict.fromkeys(SENSORS, (45, 55)),
        limits={"T": (None, 80)},
        duration=200,
        safe_command=dict.fromkeys(HEATERS, 0),
    )


def measure(seed):
    began = time.monotonic()
    design = surefoot.design(task(), seed=seed)
    return {"passed": design.passed, "costs": design.costs, "wall_seconds": round(time.monotonic() - began)}
