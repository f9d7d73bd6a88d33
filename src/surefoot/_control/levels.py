"""Actuators that have only a few levels, such as off and on."""

from typing import Any

import numpy as np

from surefoot._control.namespace import namespace_of
from surefoot._core.gradients import with_slope_of

Levels = tuple[Any, ...]
"""It has the rising levels of each input, or `None` for one that takes any value."""

# A level is within a rate limit that it misses by this share, since the gap between two levels is rounded.
RATE_SLACK = 1e-4


def at_levels(levels: Levels | None, command: Any, last: Any = None, most_move: Any = None) -> Any:
    """Give each input's nearest level, of those within `most_move` of the last command. A slope passes through."""
    if levels is None:
        return command
    xp = namespace_of(command, *(each for each in (*levels, last) if each is not None))
    chosen = []
    for place, own in enumerate(levels):
        wanted = command[..., place, None]
        if own is None:
            chosen.append(wanted)
            continue
        goes_higher = wanted > (own[:-1] + own[1:]) / 2
        if most_move is not None:
            reach = (1 + RATE_SLACK) * most_move[place]
            goes_higher = (goes_higher & (own[1:] <= last[place] + reach)) | (own[:-1] < last[place] - reach)
        chosen.append(xp.where(goes_higher, own[1:], own[0]).max(-1, keepdims=True))
    rounded = xp.concatenate(chosen, -1).astype(command.dtype)
    return rounded if xp is np else with_slope_of(rounded, command)


def is_on(levels: Levels, commands: Any) -> Any:
    """Flag the commands, [..., input], that are not off. An input is off at its level nearest to 0, if it has any."""
    xp = namespace_of(commands)
    flags = []
    for place, own in enumerate(levels):
        off = 0.0 if own is None else own[abs(own).argmin()].astype(commands.dtype)
        flags.append(commands[..., place] != off)
    return xp.stack(flags, -1)


def widest_gaps(levels: Levels | None, inputs: int) -> np.ndarray:
    """Give the widest gap between two neighbouring levels of each input. It is 0 for one that takes any value."""
    return np.array([0.0 if own is None else np.diff(own).max() for own in levels or [None] * inputs])
