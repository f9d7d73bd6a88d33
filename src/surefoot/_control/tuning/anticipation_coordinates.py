"""The space in which a controller's feedforward from a preview is tuned, beside that of its feedback."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import numpy as np

from surefoot._control.controllers.anticipation import GAINS, SHAPING, Anticipation, Term
from surefoot._control.controllers.spec import ControllerSpec
from surefoot._control.namespace import namespace_of
from surefoot._control.plain_module import PlainModule

if TYPE_CHECKING:
    from surefoot._control.tuning.tunables import Coordinates

# A unit of a gain adds at most this share of an input's range, and one of a lead is this share of the preview.
_SHARE = 0.2
# Along a smooth profile the errors are small, and so is a unit.
_SHARE_IF_FOLLOWED = 0.05
# A unit multiplies a window or a friction's speed by the exponential of this.
_LOG_FACTOR = 0.7
_SCALED = ("friction_speed", "window")
_SETTINGS = (*GAINS, *SHAPING)


class AnticipationCoordinates(PlainModule):
    """Each number that a term to an input names is tuned. What is expected of a reading is a fact, and stays.

    Attributes:
        feedback: The coordinates of all else, which come first.
        origin: The terms to start from.
        units: The step or the logarithm of a factor for each number that is tuned.
        places: Where those are among the settings, flattened from [setting, term].
    """

    feedback: "Coordinates"
    origin: Anticipation
    units: Any
    places: tuple[int, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, feedback: "Coordinates", origin: Anticipation, terms: Sequence[Term], spec: ControllerSpec) -> Self:
        units = np.array([_units(term, spec) for term in terms]).T.ravel()
        return cls(feedback, origin, units[units > 0], tuple(np.flatnonzero(units).tolist()))

    @property
    def size(self) -> int:
        return self.feedback.size + len(self.places)

    def law(self, vector: Any) -> Any:
        xp = namespace_of(vector, self.units)
        spreading = np.eye(len(_SETTINGS) * len(self.origin.presents), dtype=np.float32)[:, self.places]
        moves = (spreading * (self.units * vector[self.feedback.size :])).sum(1).reshape(len(_SETTINGS), -1)
        settings = {}
        for name, move in zip(_SETTINGS, moves, strict=True):
            given = self.origin.settings[name]
            settings[name] = given * xp.exp(move) if name in _SCALED else given + move
        law: Any = self.feedback.law(vector[: self.feedback.size])
        return dataclasses.replace(law, anticipation=dataclasses.replace(self.origin, settings=settings))


def tuned_terms(terms: Sequence[Term], tuned: Anticipation, spec: ControllerSpec) -> list[Term]:
    """Give the terms with the numbers of a law. A lead beyond either end of its preview acts as at that end."""
    longest = {each.present: each.ticks * spec.dt for each in spec.previews}
    changed = []
    for place, term in enumerate(terms):
        own = {name: float(values[place]) for name, values in tuned.settings.items()}
        own["lead"] = min(max(own["lead"], 0.0), longest[term["reading"]])
        changed.append({name: own.get(name, value) for name, value in term.items()})
    return changed


def _units(term: Term, spec: ControllerSpec) -> list[float]:
    if term["to"] not in spec.input_names:
        return [0.0] * len(_SETTINGS)
    preview = next(each for each in spec.previews if each.present == term["reading"])
    share = _SHARE_IF_FOLLOWED if preview.name in dict(spec.followed) else _SHARE
    reach = share * spec.inputs[spec.input_names.index(term["to"])].span
    lead_ticks = max(term.get("lead", 0) / spec.dt, 1)
    units = {
        "value": reach / min(preview.speed * lead_ticks, preview.span),
        "speed": reach * spec.dt / preview.speed,
        "acceleration": reach * spec.dt**2 / preview.acceleration,
        "friction": reach,
        "lead": spec.dt * max(share * preview.ticks, 1),
    }
    units |= {name: _LOG_FACTOR * bool(term.get(name)) for name in _SCALED}
    return [units[name] * (name in term) for name in _SETTINGS]
