"""What a controller must meet on a task."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array

from surefoot._control.controllers.spec import ControllerSpec
from surefoot._control.tasks.cost import LOST_AT
from surefoot._control.tasks.figures import KINDS, figure_keys, kind_of, signal_of, why_meaningless
from surefoot._control.tasks.scenarios import Scenarios
from surefoot._settings.kinds import Keywords, Optional, Real
from surefoot.errors import SettingError
from surefoot.errors._hints import nearest

# These default bounds are shares of the set points' span.
_OFFSET = 0.01
_RIPPLE = 0.01
# This one is a share of an input's range.
_CHATTER = 0.03
# This one is a share of the duration.
_WINDUP = 0.1
# The delay margin must be at least 0.1 × (longest dead time + dt/2).
_DELAY_MARGIN = 0.1
# These are the least that textbooks allow. They must hold at the worst point of the ranges.
_GAIN_MARGIN = 1.5
_PHASE_MARGIN = 30.0
# A model's ranges cover what its log left open, and not what its form leaves out. So a PID is tuned in one to these.
MARGINS_IN_A_MODEL = {"gain_margin": 2.0, "phase_margin": 45.0}
# Of 100 operating points, this many may be left out as unreachable.
_UNREACHABLE_POINTS = 50
_BROKEN_RATE = 0.01
_GUARD_SHARE = 1e-3
# A tick begins to count as near a limit this far inside it, and this sharply, in the limit's span.
_LIMIT_MARGIN = 0.02
_LIMIT_SOFTNESS = 0.005

Penalty: TypeAlias = Callable[[Mapping[str, Array]], Array]
"""From figures of each tick, [tick, episode], it gives a smooth measure for each episode that training can lower."""


class Criterion(NamedTuple):
    """A bound on one figure of the review. It belongs to the task, so all that judge a controller read the same one."""

    key: str
    bound: float
    penalty: Penalty | None = None

    @property
    def kind(self) -> str:
        return kind_of(self.key)

    @property
    def signal(self) -> str:
        """This is the name of its output or input. It is empty for a figure of the whole loop."""
        return signal_of(self.key)

    @property
    def is_least(self) -> bool:
        return KINDS[self.kind].is_least

    def is_met(self, value: float | None) -> bool:
        return value is not None and (value >= self.bound if self.is_least else value <= self.bound)

    def reason(self, value: float | None) -> str:
        if value is None:
            return f"{self.key} could not be measured, and must be {self}."
        digits = 3 if f"{value:.3g}" != f"{self.bound:.3g}" else 9
        sentence = f"{self.key} is {value:.{digits}g}, and must be {self}."
        if self.key == "lost_sensor_excess" and value > max(self.bound, 0):
            return f"{sentence} When the sensors are lost, the safe command breaks a limit."
        return sentence

    def __str__(self) -> str:
        return f"at {'least' if self.is_least else 'most'} {self.bound:.3g}"


def default_criteria(
    spec: ControllerSpec, scenarios: Scenarios, has_safe_command: bool, spare_excess: float
) -> tuple[Criterion, ...]:
    criteria = []
    for output in spec.tracked_outputs:
        criteria.append(Criterion(f"offset/{output.name}", _OFFSET * output.span))
        criteria.append(Criterion(f"ripple/{output.name}", _RIPPLE * output.span))
    for each, delay in zip(spec.inputs, scenarios.dead_time.around_loops, strict=True):
        criteria.append(Criterion(f"chatter/{each.name}", _CHATTER * each.span))
        if spec.tracked:
            criteria.append(Criterion(f"windup/{each.name}", spec.dt * math.ceil(_WINDUP * scenarios.ticks)))
        criteria.append(Criterion(f"gain_margin/{each.name}", _GAIN_MARGIN))
        criteria.append(Criterion(f"phase_margin/{each.name}", _PHASE_MARGIN))
        criteria.append(Criterion(f"delay_margin/{each.name}", _DELAY_MARGIN * spec.dt * (delay.high + 0.5)))
    # Without limits, an episode is broken only if the plant is lost.
    criteria.append(Criterion("broken_rate_bound", _BROKEN_RATE) if spec.limits else Criterion("broken_episodes", 0))
    criteria.append(Criterion("worst_case_excess", 0 - spare_excess, limit_penalty))
    criteria.append(Criterion("guard_share", _GUARD_SHARE))
    if spec.tracked:
        criteria.append(Criterion("unreachable_points", _UNREACHABLE_POINTS))
    criteria.append(Criterion("base_unstable_points", 0))
    # Where the user has chosen the safe command, there may be no better one. Nor does a steady command keep a band.
    if spec.tracked and spec.limits and not has_safe_command:
        criteria.append(Criterion("lost_sensor_excess", 0))
    return tuple(criteria)


def with_bounds(
    criteria: Sequence[Criterion], spec: ControllerSpec, scenarios: Scenarios, given: object
) -> tuple[Criterion, ...]:
    """Put the user's bounds beside these criteria, or in their place. A bound of `None` drops a criterion.

    A bare kind holds for each signal for which it has a meaning, and a whole key overrules it.
    """
    keys = figure_keys(spec)
    named = {kind: [key for key in keys if kind_of(key) == kind] for kind in KINDS} | {key: [key] for key in keys}
    own = Keywords().read("criteria", {} if given is None else given)
    by_key = {criterion.key: criterion for criterion in criteria}
    for name in sorted(own, key=lambda name: name not in KINDS):
        if name not in named:
            raise SettingError(f"criteria names {name!r}, which assess does not measure.{nearest(name, named)}")
        bound = Optional(Real()).read(f"criteria[{name!r}]", own[name])
        for key in named[name]:
            obstacle = why_meaningless(key, spec, scenarios)
            if bound is None:
                by_key.pop(key, None)
            elif obstacle is None:
                by_key[key] = by_key.get(key, Criterion(key, bound))._replace(bound=bound)
            elif name not in KINDS:
                raise SettingError(f"criteria names {name!r}, which has no meaning here: {obstacle}.")
    return tuple(by_key.values())


def blamed_excess(excess: Array) -> Array:
    """A plant may start at a limit, and the controller is not blamed for that until the plant has left it."""
    has_left = jax.lax.cummin(jax.lax.stop_gradient(excess)) < -_LIMIT_MARGIN
    return jnp.where(has_left | (excess > 0), excess, -1)


def limit_penalty(ticks: Mapping[str, Any]) -> Array:
    """Measure how near each episode comes to breaking a limit."""

    def nearness(excess: Array) -> Array:
        return jnp.log1p(jax.nn.softplus((excess + _LIMIT_MARGIN) / _LIMIT_SOFTNESS).sum(0))

    # Under the logarithm, the flat excess of a lost plant would drown the slope of the ticks that led to the loss.
    sloped = nearness(jnp.where(ticks["excess"] < LOST_AT, ticks["excess"], -1))
    return sloped + jax.lax.stop_gradient(nearness(ticks["excess"]) - sloped)
