"""The same office with a heat pump that is on or off: its bill and its starts under a design and a thermostat."""

from job_building import MOST_POWER, building, designed, scores

import surefoot

# It switches on below 20.85 and off above 21.85. At 0.05 K lower, it fails its review on a cold night.
THERMOSTAT = surefoot.PID("air", "power", kp=1, bias=2, setpoint=21.35, hysteresis=1)


def measure(seed):
    """The design may start as often as the thermostat does in its review, which is on other days than the scores."""
    plant = building.plant_with(levels={"power": [0, MOST_POWER]})
    review = surefoot.assess({"thermostat": THERMOSTAT}, building.task_of(plant)).cells[0].review
    task = building.task_of(plant, criteria={"starts": review.figures["starts/power"]})
    return designed(task, seed) | {"thermostat": scores(THERMOSTAT, task) | {"passed": review.passed}}
