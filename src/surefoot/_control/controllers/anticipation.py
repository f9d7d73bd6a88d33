"""Feedforward from a preview: gains on the value, the speed and the acceleration that a signal will soon have."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import equinox as eqx
import numpy as np

from surefoot._control.controllers.spec import ControllerSpec, preview_of, setpoint_of
from surefoot._control.namespace import namespace_of
from surefoot._control.plain_module import PlainModule
from surefoot._settings.kinds import Real, Text
from surefoot.errors import SettingError
from surefoot.errors._hints import brief, nearest

Term: TypeAlias = dict[str, Any]
"""One entry of a controller's `preview`, with only the keys that were given."""

GAINS = ("value", "speed", "acceleration", "friction")
SHAPING = ("friction_speed", "lead", "window")
_NAMES = ("reading", "to")


def read_terms(title: str, given: object) -> list[Term]:
    """Check a controller's `preview`, which is one dict or a list of them."""
    listed = [] if given is None else given if isinstance(given, list | tuple) else [given]
    terms = []
    for term in listed:
        if not (isinstance(term, Mapping) and all(name in term for name in _NAMES)):
            raise SettingError(
                f"{title}'s preview must be dicts that name a reading and what it goes to, such as "
                f"{{'reading': 'x_setpoint', 'to': 'force', 'acceleration': 2.5}}, not {brief(term)}."
            )
        kinds = dict.fromkeys(_NAMES, Text()) | dict.fromkeys(GAINS, Real()) | dict.fromkeys(SHAPING, Real(least=0))
        for name in term:
            if name not in kinds:
                raise SettingError(f"{title}'s preview takes no {name!r}.{nearest(name, kinds)}")
        terms.append({x: kind.read(f"{title}'s preview's {x}", term[x]) for x, kind in kinds.items() if x in term})
    return terms


class Outlook(NamedTuple):
    """This is how far a signal has changed some ticks from now, and its differences from tick to tick there."""

    change: Any
    speed: Any
    acceleration: Any

    @classmethod
    def of(cls, present: Any, coming: Any, lead: Any, window: Any) -> Self:
        """Lay a parabola through three values that are half a window apart. Leads and windows are in ticks.

        Near either end of the preview the three move inwards, and the parabola reaches out to the lead.
        """
        xp = namespace_of(present, coming, lead)
        ticks = len(coming)
        changes = xp.concatenate([xp.zeros(1, coming.dtype), coming - present])
        half = xp.minimum(xp.maximum(window / 2, 1), ticks / 2)
        lead = xp.clip(lead, 0, ticks)
        middle = xp.clip(lead, half, ticks - half)
        places = xp.stack([lead, middle - half, middle, middle + half])
        whole = xp.clip(xp.floor(places), 0, ticks - 1)
        shares = places - whole
        earlier = changes[whole.astype(int)]
        change, behind, centre, ahead = earlier + shares * (changes[whole.astype(int) + 1] - earlier)
        # Between two ticks, a line passes a parabola by this much. Allowing for that makes the acceleration exact.
        _, of_behind, of_centre, of_ahead = shares * (1 - shares) / 2
        spread = xp.maximum(half**2 + of_behind - 2 * of_centre + of_ahead, 0.5)
        acceleration = ((ahead - centre) - (centre - behind)) / spread
        offset = lead - middle - (of_ahead - of_behind) / (2 * half)
        return cls(change, (ahead - behind) / (2 * half) + offset * acceleration, acceleration)


class Anticipation(PlainModule):
    """The terms of a controller's `preview`. They have no state, and are 0 while nothing is about to change.

    Attributes:
        settings: For each of `GAINS` and `SHAPING`, an array with an entry for each term.
        dt: The time between two ticks.
        presents: The key of each term's signal at the present tick.
        targets: The place of the input that each term is added to, or the key of the reading that it is taken from.
        inputs: The number of inputs.
    """

    settings: dict[str, Any]
    dt: Any
    presents: tuple[str, ...] = eqx.field(static=True)
    targets: tuple[int | str, ...] = eqx.field(static=True)
    inputs: int = eqx.field(static=True)

    @classmethod
    def of(
        cls, terms: Sequence[Term], inputs: Sequence[Any], read: Sequence[Any], dt: float, spec: ControllerSpec | None
    ) -> Self | None:
        """`read` has the keys of what the controller's feedback reads."""
        for term in terms:
            if term["to"] not in [*inputs, *read]:
                raise SettingError(
                    f"A preview goes to {term['to']!r}, which the controller neither sets nor reads."
                    f"{nearest(term['to'], map(str, [*inputs, *read]))}"
                )
            if spec is not None:
                _check_shown(term, spec)
        if not terms:
            return None
        settings = {name: np.array([term.get(name, 0.0) for term in terms]) for name in (*GAINS, *SHAPING)}
        targets = tuple(inputs.index(term["to"]) if term["to"] in inputs else term["to"] for term in terms)
        return cls(settings, np.array(dt, float), tuple(term["reading"] for term in terms), targets, len(inputs))

    @property
    def keys(self) -> list[str]:
        return [key for present in dict.fromkeys(self.presents) for key in (present, _coming_of(present))]

    def __call__(self, readings: Mapping[Any, Any]) -> tuple[dict[Any, Any], Any]:
        """Give the readings less what is expected of them, and what is added to each command."""
        added: list[Any] = [0.0] * self.inputs
        rest = dict(readings)
        for present in dict.fromkeys(self.presents):
            terms = np.flatnonzero([each == present for each in self.presents])
            values = self._values(terms, readings[present], readings[_coming_of(present)])
            for term, value in zip(terms, values, strict=True):
                target = self.targets[term]
                if isinstance(target, int):
                    added[target] += value
                else:
                    rest[target] = rest[target] - value
        return rest, namespace_of(*added).stack(added)

    def identity(self) -> object:
        return {name: np.asarray(x, np.float32) for name, x in self.settings.items()}, self.presents, self.targets

    def _values(self, terms: np.ndarray, present: Any, coming: Any) -> Any:
        own = {name: values[terms] for name, values in self.settings.items()}
        outlook = Outlook.of(present, coming, own["lead"] / self.dt, own["window"] / self.dt)
        xp = namespace_of(outlook.speed)
        speed = outlook.speed / self.dt
        is_gradual = own["friction_speed"] > 0
        gradual = xp.tanh(speed / xp.where(is_gradual, own["friction_speed"], 1))
        direction = xp.where(is_gradual, gradual, xp.sign(speed))
        linear = own["value"] * outlook.change + own["speed"] * speed
        return linear + own["acceleration"] / self.dt**2 * outlook.acceleration + own["friction"] * direction


def _coming_of(present: str) -> str:
    return preview_of(present.removesuffix(setpoint_of("")))


def _check_shown(term: Term, spec: ControllerSpec) -> None:
    shown = {each.present: each.ticks * spec.dt for each in spec.previews}
    name = term["reading"]
    if name not in shown:
        raise SettingError(f"The controller looks ahead at {name!r}, but the task previews {list(shown) or 'nothing'}.")
    if term.get("lead", 0) > shown[name] + spec.dt / 2:
        raise SettingError(f"A lead of {term['lead']:g} is longer than the preview of {name!r}, {shown[name]:g}.")
