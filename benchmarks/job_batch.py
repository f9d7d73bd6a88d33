"""The reactor of `examples/batch`: its integrated error under a design, and under a PI with feedforward."""

import sys
from pathlib import Path

import jax.numpy as jnp
from following import beside_a_baseline, errors_of

import surefoot

sys.path.append(str(Path(__file__).parents[1] / "examples" / "batch"))
import batch

DT = batch.plant.dt
# No design's task has a recipe with two soaks.
TWO_SOAKS = surefoot.Profile([0, (15, 20), 35, (50, 55), (85, 95), 120], [25, (45, 50), None, (65, 70), None, (40, 50)])


class PiWithFeedforward(surefoot.Controller):
    """It sends the recipe to the jacket, with the recipe's slope of two to three minutes from now."""

    def init(self, command):
        return jnp.zeros(())

    def propose(self, integral, readings):
        error = readings["T_setpoint"] - readings["T"]
        integral = integral + 0.3 * DT * error
        slope = readings["T_preview"][5] - readings["T_preview"][3]
        return (3 * error + integral + readings["T_setpoint"] + 9.5 * slope)[None], integral


def integrated_error(controller, task):
    return DT * errors_of(controller, task, "T").sum(1).mean()


def measure(seed):
    trials = {"recipes": batch.task, "two soaks": batch.task_of(TWO_SOAKS)}
    return beside_a_baseline(batch.task, seed, PiWithFeedforward(), trials, integrated_error)
