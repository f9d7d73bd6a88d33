"""The axis of `examples/servo`: its peak following error under a design, and under a cascade with feedforward."""

import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from following import beside_a_baseline, errors_of

import surefoot

sys.path.append(str(Path(__file__).parents[1] / "examples" / "servo"))
import servo

DT = servo.plant.dt
# The speed loop crosses over at 400 rad/s and has its integrator at 80 rad/s. The position loop has 100 1/s.
SPEED_GAIN = 0.1
RESET_RATE = 80
POSITION_GAIN = 100


class Cascade(surefoot.Controller):
    """A P-PI cascade. It feeds forward the present speed and acceleration, and both frictions, all at their means."""

    def init(self, command):
        return {"integral": jnp.zeros(()), "change": jnp.zeros(())}

    def propose(self, state, readings):
        change = readings["position_preview"][0] - readings["position_setpoint"]
        speed = (change + state["change"]) / (2 * DT)
        acceleration = (change - state["change"]) / DT**2
        error = readings["position_setpoint"] - readings["position"]
        integral = jnp.clip(state["integral"] + SPEED_GAIN * RESET_RATE * POSITION_GAIN * DT * error, -8, 8)
        feedback = SPEED_GAIN * ((POSITION_GAIN + RESET_RATE) * error + speed - readings["speed"]) + integral
        force = 10 * acceleration / 1000 + 20 * jnp.tanh(speed / 5) + servo.VISCOUS_FRICTION * speed
        return (feedback + force / servo.FORCE_CONSTANT)[None], {"integral": integral, "change": change}


def cycloids():
    """This shape is in no design's task. It goes out by 80 mm in 0.2 s and comes back, on an axis that starts at 0."""
    times = DT * np.arange(601)

    def stroke(begins):
        share = np.clip((times - begins) / 0.2, 0, 1)
        return 80 * (share - np.sin(2 * np.pi * share) / (2 * np.pi))

    return servo.task_of(servo.plant_from(0), surefoot.Profile(times, stroke(0.05) - stroke(0.35)))


def peak_error(controller, task):
    return errors_of(controller, task, "position").max()


def measure(seed):
    trials = {}
    for shape in ("trapezoid", "s-curve"):
        moves = surefoot.Moves((0, 100), speed=(300, 800), acceleration=(5e3, 15e3), shape=shape)
        trials[shape] = servo.task_of(servo.plant, moves)
    return beside_a_baseline(servo.task, seed, Cascade(), trials | {"cycloid": cycloids()}, peak_error)
