"""Twelve controllers with a planted defect each. `assess` must fail each one, and name its defect among the reasons.

    python benchmarks/planted.py [NUMBER ...]

Each is made from a PID that release 0.2.0 tuned, and a reason counts only if the controller without the defect does not
have it already.
"""

import dataclasses
import json
import math
import sys
from pathlib import Path

import numpy as np
from plants import EVALUATION_SEED, TASKS, record

import surefoot

TUNED = Path(__file__).parents[1] / "tests" / "fixtures" / "pinned-loops"


def scaled(pid, **factors):
    return dataclasses.replace(pid, **{name: factor * np.array(getattr(pid, name)) for name, factor in factors.items()})


class Tampered:
    """A PID, with something added to its first command."""

    def __init__(self, pid, added):
        self._pid = pid
        self._added = added

    def reset(self):
        self._memory = None
        self._tick = 0

    def __call__(self, obs):
        command, self._memory = self._pid.act(obs, self._memory)
        command[0] += self._added(self._tick, obs)
        self._tick += 1
        return command


def unbounded(pid):
    """It does not know where its actuator stops."""
    return Tampered(dataclasses.replace(pid, bounds=None), lambda tick, obs: 0)


def late(pid, ticks):
    commands = {}

    class Late(Tampered):
        def __call__(self, obs):
            commands[self._tick] = super().__call__(obs)
            return commands[max(self._tick - ticks, 1)]

    return Late(pid, lambda tick, obs: 0)


def calm(pid):
    """A tuned PID may have thin margins or break a limit. With half its gains, it is sound."""
    return scaled(pid, kp=0.5, ki=0.5, kd=0.5)


def same(pid):
    return pid


def eased(pid):
    """With four fifths of its gains, a PID with a gain margin of 1.45 has the 1.5 that is asked for."""
    return scaled(pid, kp=0.8, ki=0.8, kd=0.8)


# The plant, the defect, the figure that must be named, the controller without the defect, and how it is planted.
DEFECTS = [
    ("tank", "an offset", "offset", calm, lambda pid: scaled(pid, ki=0)),
    ("column", "an offset in one loop", "offset", eased, lambda pid: scaled(pid, ki=np.array([1, 0]))),
    ("motor", "a fast limit cycle", "ripple", calm, lambda pid: scaled(pid, kp=60)),
    ("four_tanks", "a slow limit cycle", "ripple", eased, lambda pid: scaled(pid, ki=5)),
    (
        "heater",
        "a cycle that begins after 25 durations",
        "ripple",
        calm,
        lambda pid: Tampered(pid, lambda tick, obs: 5 * math.sin(tick / 12) * (tick > 5000)),
    ),
    ("heater", "chatter", "chatter", calm, lambda pid: Tampered(pid, lambda tick, obs: 3 * (-1) ** tick)),
    ("tank", "wind-up", "windup", calm, unbounded),
    ("column", "a thin delay margin", "delay_margin", same, lambda pid: late(pid, 2)),
    ("four_tanks", "a thin gain margin", "gain_margin", eased, lambda pid: scaled(pid, kp=1.3, ki=1.3, kd=1.3)),
    (
        "heater",
        "a limit broken in one episode of 50",
        "broken_rate_bound",
        calm,
        lambda pid: Tampered(pid, lambda tick, obs: 100 * (obs["temperature_setpoint"] > 64.7)),
    ),
    ("tank", "a limit cycle in one corner only", "ripple", calm, lambda pid: scaled(pid, kp=2.4, ki=2.4, kd=2.4)),
    (
        "heater",
        "a limit broken in one corner only",
        "worst_case_excess",
        calm,
        lambda pid: scaled(pid, kp=2, ki=2.1, kd=2),
    ),
]


def failures(controller, task):
    [cell] = surefoot.assess({"it": controller}, task, seed=EVALUATION_SEED).cells
    return sorted({failure.key.partition("/")[0] for failure in cell.review.failures}), cell.review.figures


known = {}
for number in map(int, sys.argv[1:] or range(len(DEFECTS))):
    name, defect, figure, sound, plant = DEFECTS[number]
    task = TASKS[name]()
    pid = sound(surefoot.PID(**json.loads((TUNED / f"{name}.json").read_text())["keywords"]))
    if (name, sound) not in known:
        known[name, sound] = failures(pid, task)[0]
    before = known[name, sound]
    after, figures = failures(plant(pid), task)
    line = {"plant": name, "defect": defect, "is_found": figure in after and figure not in before}
    record("planted", line | {"before": before, "after": after, "broken_episodes": figures["broken_episodes"]})
