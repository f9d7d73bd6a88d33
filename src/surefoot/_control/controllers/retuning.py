"""A retuning is a change of a PID's gains, which can fade out as a correction does."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from surefoot._control.controllers.law import Law
from surefoot._control.controllers.pid import PID
from surefoot._control.controllers.pid_law import PidLaw
from surefoot._control.controllers.pid_loops import lists_of


class Retuning(NamedTuple):
    """Each array has what is added to that setting of each loop. Saved files name the arrays by these fields."""

    kp: Any
    ki: Any
    kd: Any
    derivative_filter: Any

    @classmethod
    def none_of(cls, law: Law | None) -> Self | None:
        """Give one that changes nothing. Only a PID with fixed gains and no cascade can have one."""
        if not isinstance(law, PidLaw) or law.breakpoints is not None or law.outer:
            return None
        return cls.between(law, law)

    @classmethod
    def between(cls, old: PidLaw, new: PidLaw) -> Self:
        return cls(*(np.asarray(getattr(new, name) - getattr(old, name), np.float32) for name in cls._fields))

    @property
    def changes_nothing(self) -> bool:
        return not np.any(self)

    def law(self, base: Any, share: Any = 1.0) -> PidLaw:
        """Give the base's law with this share of the changes."""
        gains = {name: getattr(base, name) + share * change for name, change in self._asdict().items()}
        return dataclasses.replace(base, **gains)

    def pid(self, base: PID, dt: float) -> PID:
        """Give the base with all of the changes."""
        loops = []
        for loop, kp, ki, kd, filter_time in zip(base._loops(), *np.array(self).tolist(), strict=True):
            gains = {"kp": loop.kp + kp, "ki": loop.ki + ki, "kd": loop.kd + kd}
            loops.append(dataclasses.replace(loop, **gains, derivative_filter=loop.filter_time(dt) + filter_time))
        keywords: dict[str, Any] = {name: each if len(loops) > 1 else each[0] for name, each in lists_of(loops).items()}
        return dataclasses.replace(base, **keywords)
