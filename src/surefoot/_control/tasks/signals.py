"""A task's set points, disturbances and preview as the user gave them, and what a controller is told of them."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from surefoot._control.controllers.spec import ControllerSpec, Preview, preview_of
from surefoot._control.ranges import Range, Value, read_range
from surefoot._control.tasks.calibration import Calibration
from surefoot._control.tasks.courses import Course, Pace
from surefoot._control.tasks.moves import Moves, MovesCourse, Origin
from surefoot._control.tasks.profile import Profile, ProfileCourse
from surefoot._control.tasks.scenarios import Scenarios
from surefoot._settings.kinds import Keywords, Real
from surefoot.errors import SettingError
from surefoot.errors._hints import brief, nearest

OverTime: TypeAlias = Value | Profile | Moves | list[Profile] | Mapping[str, Any]
"""A set point or a disturbance. A dict has the keywords of a `Profile` or of `Moves`, as a config file gives them."""

_MOST_PREVIEW_TICKS = 2_000
# The error of an output that follows a profile is large if its set point travels as far in this many ticks.
_TICKS_OF_AN_ERROR = 2
# But no error is large that is under this share of the span.
_LEAST_ERROR = 0.01


class Signals(NamedTuple):
    """The range of each set point and each disturbance, the courses that some take, and the ticks of each preview."""

    setpoints: dict[str, Range]
    disturbances: dict[str, Range]
    courses: dict[str, Course]
    previews: dict[str, int]

    @classmethod
    def read(cls, setpoints: object, disturbances: object, preview: object, dt: float, ticks: int) -> Self:
        ahead = Real(least=dt / 2, most=_MOST_PREVIEW_TICKS * dt)
        previews = {}
        for name, time in _named("preview", preview).items():
            previews[name] = max(round(ahead.read(f"preview[{name!r}]", time) / dt), 1)
        courses: dict[str, Course] = {}

        def ranges_of(title: str, given: object) -> dict[str, Range]:
            ranges = {}
            for name, value in _named(title, given).items():
                course = _course_of(f"{title}[{name!r}]", value, dt, ticks, ticks + 1 + previews.get(name, 0))
                if course is not None:
                    courses[name] = course
                ranges[name] = read_range(f"{title}[{name!r}]", value) if course is None else course.range
            return ranges

        signals = cls(ranges_of("setpoints", setpoints), ranges_of("disturbances", disturbances), courses, previews)
        for name in (*courses, *previews):
            if name in signals.setpoints and name in signals.disturbances:
                raise SettingError(f"{name} has a set point and is a disturbance, so no command could make it follow.")
        return signals


def with_origins(scenarios: Scenarios, calibration: Calibration) -> Scenarios:
    """Let the moves of each set point begin where its output starts."""
    courses = dict(scenarios.courses)
    for name, course in scenarios.courses.items():
        if isinstance(course, MovesCourse) and name in scenarios.setpoints:
            initial, starts = calibration.first_values(name)
            ranges = scenarios.starts | scenarios.parameters
            causes = [name] if name in ranges else list(ranges)
            varied = {cause: initial[cause] for cause in causes if ranges[cause].span}
            courses[name] = course.from_origin(_fitted_origin(varied, starts))
    return dataclasses.replace(scenarios, courses=courses)


def with_signals(spec: ControllerSpec, scenarios: Scenarios, previews: Mapping[str, int]) -> ControllerSpec:
    """Add the previews to a spec, and the size of a large error of each output that follows a smooth course."""
    ranges = scenarios.disturbances | scenarios.setpoints
    described = []
    for name, ticks in previews.items():
        if name not in ranges:
            raise SettingError(f"preview names {name!r}, which is no set point or disturbance.{nearest(name, ranges)}")
        if preview_of(name) in [*spec.reading_names, *previews]:
            raise SettingError(f"The reading {preview_of(name)!r} has the name that the preview of {name!r} needs.")
        span = ranges[name].span or 1.0
        pace = scenarios.courses[name].pace if name in scenarios.courses else Pace(span, span)
        speed = pace.speed or span
        acceleration = pace.acceleration or span
        described.append(Preview(name, ranges[name].middle, span, ticks, name in spec.tracked, speed, acceleration))
    followed = []
    for name in scenarios.followed:
        span = spec.output(name).span
        travel = _TICKS_OF_AN_ERROR * scenarios.courses[name].pace.speed
        followed.append((name, max(travel, _LEAST_ERROR * span)))
    return dataclasses.replace(spec, previews=tuple(described), followed=tuple(followed))


def _named(title: str, given: object) -> dict[str, Any]:
    return Keywords().read(title, {} if given is None else given)


def _course_of(title: str, given: object, dt: float, ticks: int, length: int) -> Course | None:
    """Give `None` for what may be a number or a range."""
    listed = [_made(title, each) for each in (given if isinstance(given, list | tuple) else [given])]
    if not any(isinstance(each, Profile | Moves) for each in listed):
        return None
    if len(listed) == 1 and isinstance(listed[0], Moves):
        return MovesCourse(listed[0], dt, ticks, length)
    if not all(isinstance(each, Profile) for each in listed):
        raise SettingError(f"{title} is a list to draw from, so it must hold only profiles, unlike {brief(given)}.")
    return ProfileCourse(listed, dt, ticks, length)


def _made(title: str, given: Any) -> Any:
    if not isinstance(given, Mapping):
        return given
    try:
        return Moves(**given) if "positions" in given else Profile(**given)
    except TypeError as error:
        raise SettingError(f"{title} must have the keywords of a Profile or of Moves: {error}.") from None


def _fitted_origin(causes: Mapping[str, np.ndarray], starts: np.ndarray) -> Origin:
    """An output that is a state, or is linear in the states, is fitted exactly."""
    table = np.array([*causes.values()]).reshape(len(causes), len(starts)).T
    spreads = table.std(0)
    weights = np.linalg.lstsq((table - table.mean(0)) / spreads, starts - starts.mean())[0] / spreads
    return Origin(float(starts.mean() - table.mean(0) @ weights), dict(zip(causes, weights.tolist(), strict=True)))
