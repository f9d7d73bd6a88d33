"""The plant's rest points and its frequency response at each. Neither depends on the controller."""

import dataclasses
from typing import Any, Self

import equinox as eqx
import numpy as np

from surefoot._control.namespace import namespace_of
from surefoot._control.plain_module import PlainModule
from surefoot._control.review.margins.trajectory import PROGRESS
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.rest_points import RestPoints, linear_plants, rest_points
from surefoot._control.tasks.scenarios import Scenario
from surefoot._core.arrays import concatenate, take_rows

# A pole is unstable if it grows by a factor of e within this many durations. The contour of the Nyquist criterion lies
# that far outside the unit circle, so it passes through no integrator.
_SLOWEST_DURATIONS = 100
# Two neighbouring frequencies differ by this share, and by at most this share of their distance from a pole.
_SPACING = 0.08
_SPACING_AT_A_POLE = 0.6
# Below this many radians a duration, a loop does so little that the frequencies may be this much further apart.
_SLOW_RADIANS = 0.3
_SLOW_SPACING = 5
# The number of frequencies is a multiple of the first of these, so that a small change of a task compiles nothing.
_FREQUENCY_BLOCK = 32
_MOST_FREQUENCIES = 512
_FINE_FREQUENCIES = 4000


class OperatingPoints(PlainModule):
    """A plant at its rest points, on the contour z = exp(growth + j·frequency).

    Attributes:
        frequencies: They run from 0 to π, in radians a tick.
        growth: The logarithm of the contour's radius.
        response: From each input to each output, as [output, input, point, frequency].
        unstable_poles: How many poles lie outside the contour at each point.
        readings: What a controller is shown at each point.
        command: The command that holds each point.
        shows_offsets: It is false where the contour passes outside a batch's own progress, far from any steady state.
    """

    frequencies: Any
    growth: Any
    response: Any
    unstable_poles: Any
    readings: dict[str, Any]
    command: Any
    shows_offsets: bool = eqx.field(static=True, default=True)

    @classmethod
    def of(cls, problem: Problem, points: np.ndarray) -> Self | None:
        """Those at which the plant can rest take the others' places. Give `None` if it rests at none.

        Along a profile, every other point is a moment of the problem's passage.
        """
        scenarios = problem.scenarios.without_courses(points)
        rest = rest_points(problem, scenarios, problem.ticks)
        is_free = ~problem.spec.guard.is_at_bound(rest.command).all(1)
        # A batch may rest only with its feed shut, but its loop is closed on the way there.
        usable = np.flatnonzero(rest.is_reachable & (is_free | bool(problem.spec.batch_ticks)))
        command = rest.command
        passage = problem.passage
        if passage is not None:
            scenarios, rest, command = concatenate([(scenarios, rest, command), passage.at_moments], 0)
            moments = np.arange(len(points), len(rest.command))
            usable = np.column_stack([np.resize(usable, len(moments)), moments]).ravel() if len(usable) else moments
        if not len(usable):
            return None
        return cls.at(problem, *take_rows((scenarios, rest, command), np.resize(usable, len(points))))

    @classmethod
    def at(cls, problem: Problem, scenarios: Scenario, rest: RestPoints, command: np.ndarray) -> Self:
        """Linearise the plant at each of these. `command` is the one at which a controller is to be taken."""
        plants = linear_plants(problem, scenarios, rest, problem.ticks)
        poles = np.asarray(plants.poles)
        progresses = problem.passage is not None and problem.passage.progresses
        growth = PROGRESS / problem.ticks if progresses else 1 / (_SLOWEST_DURATIONS * problem.ticks)
        frequencies = _frequencies(poles.ravel(), growth, problem.ticks)
        return cls(
            frequencies=frequencies.astype(np.float32),
            growth=np.array(growth, np.float32),
            response=plants.response(frequencies - 1j * growth).transpose(2, 3, 0, 1).astype(np.complex64),
            unstable_poles=(np.abs(poles) > np.exp(growth)).sum(1).astype(np.float32),
            readings={name: np.asarray(values, np.float32) for name, values in rest.readings.items()},
            command=np.asarray(command, np.float32),
            shows_offsets=not progresses,
        )

    @property
    def contour_less_one(self) -> Any:
        """This is z − 1, which keeps its digits at low frequencies."""
        return _expm1(self.growth, self.frequencies)

    def taken(self, rows: np.ndarray) -> Self:
        of_points = take_rows((self.unstable_poles, self.readings, self.command), rows)
        unstable_poles, readings, command = of_points
        response = self.response[:, :, rows]
        return dataclasses.replace(
            self, response=response, unstable_poles=unstable_poles, readings=readings, command=command
        )


def _expm1(real: Any, imaginary: Any) -> Any:
    xp = namespace_of(real, imaginary)
    return xp.expm1(real) * xp.cos(imaginary) - 2 * xp.sin(imaginary / 2) ** 2 + 1j * xp.exp(real) * xp.sin(imaginary)


def _frequencies(poles: np.ndarray, growth: float, ticks: int) -> np.ndarray:
    """Give frequencies in even ratios, and more of them wherever a lightly damped pole is near."""
    fine = np.append(0, np.geomspace(growth / 10, np.pi, _FINE_FREQUENCIES))
    spacing = _SPACING * np.hypot(fine, growth) * np.where(fine < _SLOW_RADIANS / ticks, _SLOW_SPACING, 1)
    ringing = poles[poles.imag > 0]
    distances = np.abs(np.exp(growth + 1j * fine)[:, None] - ringing).min(1, initial=np.inf)
    spacing = np.minimum(spacing, _SPACING_AT_A_POLE * distances)
    steps_so_far = np.append(0, np.cumsum(np.diff(fine) / np.maximum(spacing[1:], np.diff(fine))))
    count = min(_FREQUENCY_BLOCK * int(np.ceil(steps_so_far[-1] / _FREQUENCY_BLOCK)), _MOST_FREQUENCIES)
    return np.interp(np.linspace(0, steps_so_far[-1], count), steps_so_far, fine)
