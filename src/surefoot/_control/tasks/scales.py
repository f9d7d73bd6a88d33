"""The scales that take the units out of a task. Each is a difference, so an offset such as 273 K drops out."""

import dataclasses
import math
from collections.abc import Mapping

from surefoot._control.controllers.spec import Signal
from surefoot._control.ranges import Range
from surefoot._control.tasks.calibration import Calibration
from surefoot.errors import SettingError

# A model's error stays within this many of its root mean square about 95% of the time.
_ERRORS_SPARED = 2


@dataclasses.dataclass(frozen=True)
class Scales:
    calibration: Calibration
    setpoints: Mapping[str, Range]
    limits: Mapping[str, Range]

    def __post_init__(self) -> None:
        for name, limit in self.limits.items():
            wanted = self.setpoints.get(name, limit)
            if wanted.low < limit.low or wanted.high > limit.high:
                raise SettingError(f"The set points of {name}, {tuple(wanted)}, pass its limits.")
        for name, limit in self.limits.items():
            starts = self.calibration.starts(name)
            if starts.low < limit.low or starts.high > limit.high:
                raise SettingError(f"{name} may start outside its limits, so no controller could keep them.")

    def signal(self, name: str) -> Signal:
        usual = self._usual(name)
        wanted = self.setpoints.get(name, Range(usual.middle, usual.middle))
        limited = self.span_of_limit(name) if name in self.limits else 0
        spread = self.calibration.spread(name)
        # With no set point to stay near, a signal may go wherever the commands take it.
        travel = usual.span if self.setpoints else max(usual.span, spread)
        return Signal(name, wanted.middle, _first_span(wanted.span, limited, travel, spread))

    def span_of_limit(self, name: str) -> float:
        limit = self.limits[name]
        distances = [abs(end - value) for end in limit for value in self._usual(name) if math.isfinite(end)]
        return _first_span(limit.span, max(distances), self.calibration.spread(name))

    def spare_excess(self, errors: Mapping[str, float]) -> float:
        """Give how far to stay inside the limits, in their spans, where the signals are known only to these errors.

        It is at most half of the room that the starts and the set points leave.
        """
        shares = [0.0]
        for name in self.limits.keys() & errors.keys():
            usual = self._usual(name)
            room = min(usual.low - self.limits[name].low, self.limits[name].high - usual.high)
            shares.append(min(_ERRORS_SPARED * errors[name], room / 2) / self.span_of_limit(name))
        return max(shares)

    def reach(self, name: str) -> float:
        """Give the largest error that the starts and the set points can cause, in spans."""
        return max(self._usual(name).span / self.signal(name).span, 1)

    def _usual(self, name: str) -> Range:
        """Give the range from the starts to the set points."""
        ends = [*self.calibration.starts(name), *self.setpoints.get(name, ())]
        return Range(min(ends), max(ends))


def _first_span(*spans: float) -> float:
    return next((span for span in spans if 0 < span < math.inf), 1.0)
