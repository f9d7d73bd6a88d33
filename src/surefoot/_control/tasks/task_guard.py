"""The guard that a task's keywords ask for."""

import numpy as np

from surefoot._control.controllers.guard import Guard
from surefoot._control.levels import RATE_SLACK, at_levels
from surefoot._control.plants.plant import Plant
from surefoot._control.ranges import check_known
from surefoot._settings.kinds import Integer, Keywords, Real
from surefoot.errors import SettingError
from surefoot.errors._hints import brief


def guard_of(plant: Plant, rate_limits: object, safe_command: object, hold_ticks: object) -> Guard:
    rates = Keywords().read("rate_limits", rate_limits or {})
    safe = Keywords().read("safe_command", safe_command or {})
    check_known("rate_limits", rates, plant.inputs, "input")
    check_known("safe_command", safe, plant.inputs, "input")
    moves = {name: plant.dt * Real(above=0).read(f"rate_limits[{name!r}]", x) for name, x in rates.items()}
    rest = dict(zip(plant.inputs, at_levels(plant._levels, plant._rest).tolist(), strict=True))
    within = {name: Real(least=each.low, most=each.high) for name, each in plant.inputs.items()}
    safe = {name: within[name].read(f"safe_command[{name!r}]", x) for name, x in safe.items()}
    for name, levels in zip(plant.inputs, plant._levels or (), strict=False):
        if levels is not None:
            _check_levels(name, levels, safe.get(name), moves.get(name))
    return Guard.of(
        low=[each.low for each in plant.inputs.values()],
        high=[each.high for each in plant.inputs.values()],
        rest=list(rest.values()),
        safe=list((rest | safe).values()),
        most_moves=[moves.get(name) for name in plant.inputs],
        hold_ticks=Integer(0, 10**6).read("hold_ticks", hold_ticks),
        levels=plant._levels,
    )


def _check_levels(name: str, levels: np.ndarray, safe: float | None, most_move: float | None) -> None:
    if safe is not None and np.float32(safe) not in levels.astype(np.float32):
        raise SettingError(f"safe_command[{name!r}] must be one of its levels, {brief(levels.tolist())}, not {safe:g}.")
    gap = np.diff(levels).max()
    if most_move is not None and (1 + RATE_SLACK / 2) * most_move < gap:
        raise SettingError(
            f"rate_limits[{name!r}] lets it move {most_move:g} in a tick, so it could never cross the gap of {gap:g} "
            "between two of its levels. Write an actuator that travels slowly as a state of the plant."
        )
