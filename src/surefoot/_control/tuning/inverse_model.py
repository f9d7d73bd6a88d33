"""The commands and the readings that go with a motion of the outputs, fitted to a passage by least squares.

The cause here is the outputs' own motion, so it does not matter how well they followed their set points.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surefoot._control.controllers.anticipation import GAINS, Term
from surefoot._control.controllers.spec import ControllerSpec, Preview
from surefoot._control.tasks.passage import Passage

# So many leads are tried, and these speeds from which friction is whole, as shares of the top speed.
_LEADS = 14
_FRICTION_SPEEDS = (0.005, 0.03)
_MOST_ROWS = 20_000
# A reading goes with the motion if that explains this share of what the outputs' values leave of it.
_EXPLAINED = 0.9
# It is an output's speed if that explains this share by itself.
_IS_SPEED = 0.999


class _Fit(NamedTuple):
    gains: np.ndarray
    """They are [signal, cause], with causes in the order of `GAINS`."""
    left: float
    """This is the sum of the squares that are not explained."""


def followed_previews(spec: ControllerSpec) -> list[Preview]:
    return [each for each in spec.previews if each.name in dict(spec.followed)]


def command_terms(spec: ControllerSpec, passage: Passage, place: int) -> list[Term]:
    """Give the terms of one input, for each set point that is followed and previewed."""
    previews = followed_previews(spec)
    longest = max(_horizon(spec, passage) - 1, 1)
    fits = {}
    for lead, share in itertools.product(np.unique(np.geomspace(1, longest, _LEADS).round(1)), _FRICTION_SPEEDS):
        fits[float(lead), share] = _fitted(spec, passage, passage.commands[..., place], lead, share, GAINS)
    lead, share = min(fits, key=lambda key: fits[key].left)
    terms = []
    for preview, gains in zip(previews, fits[lead, share].gains.tolist(), strict=True):
        shaping = {"friction_speed": share * preview.speed / spec.dt, "lead": lead * spec.dt, "window": 2.5 * spec.dt}
        names = {"reading": preview.present, "to": spec.input_names[place]}
        terms.append(names | dict(zip(GAINS, gains, strict=True)) | shaping)
    return terms


def reading_terms(spec: ControllerSpec, passage: Passage, name: str) -> list[Term]:
    """Give what the motion adds to an output that has no set point. There are no terms unless that is clear."""
    at_rest, by_speed, whole = (_fitted(spec, passage, passage.signals[name], 0, 1, GAINS[:x]) for x in (1, 2, 3))
    if not whole.left < (1 - _EXPLAINED) * at_rest.left:
        return []
    best = by_speed if by_speed.left < (1 - _IS_SPEED) * at_rest.left else whole
    terms = []
    for preview, gains in zip(followed_previews(spec), best.gains.tolist(), strict=True):
        terms.append({"reading": preview.present, "to": name} | dict(zip(GAINS[1:], gains[1:], strict=False)))
    return terms


def speed_factor(passage: Passage, reading: str, output: str, dt: float) -> float | None:
    """If a reading is the speed of an output, give its value at a speed of 1."""
    speed = np.gradient(passage.signals[output].astype(float), dt, axis=1).ravel()
    values = passage.signals[reading].astype(float).ravel()
    product = speed @ values
    return float(product / (speed @ speed)) if product**2 > _IS_SPEED * (speed @ speed) * (values @ values) else None


def _horizon(spec: ControllerSpec, passage: Passage) -> int:
    """No lead is longer than this many ticks, which leaves most of each episode to fit."""
    return min(passage.commands.shape[1] // 4, *(each.ticks for each in followed_previews(spec)))


def _fitted(
    spec: ControllerSpec, passage: Passage, effect: np.ndarray, lead: float, friction_share: float, kinds: Sequence[str]
) -> _Fit:
    """Fit an effect, [episode, tick], to the motion so many ticks later. Each episode has an offset of its own."""
    previews = followed_previews(spec)
    count, ticks = effect.shape
    now = np.arange(1, max(ticks - 2 - _horizon(spec, passage), 2), 1 + count * ticks // _MOST_ROWS)
    columns = []
    for preview in previews:
        values = passage.signals[preview.name].astype(float)
        behind, centre, ahead = (
            np.array([np.interp(now + lead + shift, np.arange(ticks), row) for row in values]) for shift in (-1, 0, 1)
        )
        speed = (ahead - behind) / 2
        direction = np.tanh(speed / (friction_share * preview.speed))
        columns += [centre, speed / spec.dt, (ahead - 2 * centre + behind) / spec.dt**2, direction][: len(kinds)]
    table = np.stack([*columns, effect[:, now]], -1)
    table = (table - table.mean(1, keepdims=True)).reshape(-1, table.shape[-1])
    sizes = np.linalg.norm(table[:, :-1], axis=0)
    sizes[sizes == 0] = 1
    gains = np.linalg.lstsq(table[:, :-1] / sizes, table[:, -1])[0] / sizes
    return _Fit(gains.reshape(len(previews), -1), float(((table[:, :-1] @ gains - table[:, -1]) ** 2).sum()))
