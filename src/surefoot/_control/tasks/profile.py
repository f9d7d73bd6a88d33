"""The public `Profile`, and the course of one or of a list of them."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from surefoot._control.namespace import namespace_of
from surefoot._control.ranges import Range, Value, read_range
from surefoot._control.tasks.courses import Course, Draws
from surefoot._files.digests import digest
from surefoot._settings.kinds import Flag
from surefoot.errors import SettingError
from surefoot.errors._hints import brief

# Up to this many knots are written out in a description. More are given as a digest.
_MOST_SHOWN = 50
_DIGEST_LENGTH = 16
# A time in ticks is rounded to this many decimals, so that dividing by dt makes no step a tick late.
_DECIMALS = 6
# Single precision counts no more ticks than this.
_MOST_TICKS = 2**24


class Profile:
    """A set point or a disturbance over time, as knots that lines join. Beyond the knots, the nearest one holds.

    A `Task` takes it in place of a range, or a list of them to draw from. Two knots at one time make a step.

    Args:
        times: The time of each knot, in the unit of the plant's `dt`. A `(low, high)` is drawn for each episode.
        values: The value of each knot. A `(low, high)` is drawn for each episode, and `None` repeats the value before.
            A knot with a NaN is left out, so two columns of a log can be given as they are.
        steps: If it is true, each value holds until the next knot, as a tariff does.
        start: The profile's time at which an episode begins. With a `(low, high)`, each episode plays another stretch
            of a long recording. A task's profiles share that draw, so the columns of one log stay in step.

    Example:
        ```python
        import surefoot

        recipe = surefoot.Profile([0, (20, 30), 90, 120], [25, (65, 75), None, 40])
        tariff = surefoot.Profile([0, 16, 20], [0.15, 0.45, 0.15], steps=True)
        ```
    """

    def __init__(
        self, times: Sequence[Value], values: Sequence[Value | None], *, steps: bool = False, start: Value = 0.0
    ) -> None:
        time_ends, _ = _read_knots("times", times)
        value_ends, is_repeat = _read_knots("values", values)
        if len(time_ends) != len(value_ends):
            raise SettingError(f"A Profile has {len(time_ends)} times and {len(value_ends)} values. Give one for each.")
        is_kept = ~np.isnan(time_ends[:, 0]) & (is_repeat | ~np.isnan(value_ends[:, 0]))
        self._times = time_ends[is_kept]
        self._values = value_ends[is_kept]
        self._is_repeat = is_repeat[is_kept]
        self._has_steps = Flag().read("Profile's steps", steps)
        self._start = read_range("Profile's start", start)
        if not is_kept.any() or self._is_repeat[0]:
            raise SettingError("A Profile needs a first knot with a time and a value.")
        overlaps = np.flatnonzero(self._times[1:, 0] < self._times[:-1, 1])
        if len(overlaps):
            earlier, later = _as_given(self._times[overlaps[0] :][:2])
            raise SettingError(f"A Profile's times must not fall or overlap, but {later} follows {earlier}.")

    def __repr__(self) -> str:
        return f"Profile({', '.join(f'{name}={value!r}' for name, value in self._summary().items())})"

    def _record(self) -> dict[str, Any]:
        """Give its keywords as JSON, which a task takes in its place."""
        return {"times": _as_given(self._times), "values": _as_given(self._values)} | self._options()

    def _summary(self) -> dict[str, Any]:
        if len(self._times) <= _MOST_SHOWN:
            return self._record()
        return {
            "knots": len(self._times),
            "digest": digest([self._times, self._values], _DIGEST_LENGTH),
        } | self._options()

    def _options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"steps": True} if self._has_steps else {}
        return options | ({"start": list(self._start)} if any(self._start) else {})


class _Uncertain(NamedTuple):
    """A number for each knot, which lies `span` times the draw at `place` above `low`."""

    low: np.ndarray
    span: np.ndarray
    place: np.ndarray

    @classmethod
    def of(cls, ends: np.ndarray, first_place: int) -> Self:
        span = ends[:, 1] - ends[:, 0]
        return cls(ends[:, 0], span, np.where(span > 0, first_place + np.cumsum(span > 0) - 1, 0))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def taken(self, knots: np.ndarray) -> Self:
        return type(self)(*(each[knots] for each in self))

    def at(self, knots: Any, draws: Any) -> Any:
        xp = namespace_of(draws)
        low = xp.asarray(self.low)[knots]
        if not self.span.any():
            return low
        return low + xp.asarray(self.span)[knots] * xp.take_along_axis(draws, xp.asarray(self.place)[knots], -1)


class _Knots(NamedTuple):
    """The knots of one profile that an episode can reach. Their ticks count from its earliest start."""

    ticks: _Uncertain
    values: _Uncertain
    dimensions: int

    @classmethod
    def of(cls, profile: Profile, dt: float, length: int) -> Self:
        ticks = np.round((profile._times - profile._start.low) / dt, _DECIMALS)
        first = max(int(np.searchsorted(ticks[:, 1], 0, "right")) - 1, 0)
        beyond = int(np.searchsorted(ticks[:, 0], profile._start.span / dt + length))
        # A line leads towards the first knot beyond, and a step does not.
        reached = np.arange(first, np.clip(beyond + (not profile._has_steps), first + 1, len(ticks)))
        own_knots = np.maximum.accumulate(np.where(profile._is_repeat, 0, np.arange(len(ticks))))
        sources, of_knots = np.unique(own_knots[reached], return_inverse=True)
        # The first draw chooses among a list of profiles.
        times = _Uncertain.of(ticks[reached], first_place=1)
        drawn_times = int(np.count_nonzero(times.span))
        values = _Uncertain.of(profile._values[sources], first_place=1 + drawn_times)
        return cls(times, values.taken(of_knots), 1 + drawn_times + int(np.count_nonzero(values.span)))


@dataclasses.dataclass(frozen=True)
class _Members:
    """For each profile of a list: its first and last knot among all, its latest start in ticks, and if it steps."""

    first: np.ndarray
    last: np.ndarray
    latest_start: np.ndarray
    has_steps: np.ndarray


class ProfileCourse(Course):
    """The knots of all its profiles lie in one table, so a long recording or a long list is hardly dearer."""

    def __init__(self, profiles: Sequence[Profile], dt: float, ticks: int, length: int) -> None:
        self._profiles = profiles
        knots = [_Knots.of(profile, dt, length) for profile in profiles]
        self._ticks = _Uncertain.joined([each.ticks for each in knots])
        self._values = _Uncertain.joined([each.values for each in knots])
        counts = np.array([len(each.ticks.low) for each in knots])
        self._members = _Members(
            first=np.cumsum(counts) - counts,
            last=np.cumsum(counts) - 1,
            latest_start=np.array([round(profile._start.span / dt) for profile in profiles], float),
            has_steps=np.array([profile._has_steps for profile in profiles]),
        )
        if self._members.latest_start.max() + length > _MOST_TICKS:
            raise SettingError(
                f"A Profile's range of starts must cover under {_MOST_TICKS:,} ticks. Make a list of parts."
            )
        self._halvings = int(counts.max() - 1).bit_length()
        self.ticks = ticks
        self.length = length
        self.dimensions = int(max(each.dimensions for each in knots))
        self.range = Range(float(self._values.low.min()), float((self._values.low + self._values.span).max()))

    @property
    def fixed_count(self) -> int | None:
        return None if self.dimensions > 1 or self._members.latest_start.any() else len(self._profiles)

    def record(self) -> Any:
        summaries = [profile._summary() for profile in self._profiles]
        if len(self._ticks.low) > _MOST_SHOWN * _MOST_SHOWN:
            return {"profiles": len(summaries), "digest": digest(summaries, _DIGEST_LENGTH)}
        return summaries

    def values(self, draws: Draws) -> Any:
        xp = namespace_of(draws.own)
        count = len(self._profiles)
        member = xp.minimum((count * draws.own[..., :1]).astype(int), count - 1)
        first, last, latest_start, has_steps = (xp.asarray(each)[member] for each in vars(self._members).values())
        ticks = xp.round(draws.start[..., None] * latest_start) + np.arange(self.length)
        before = self._last_passed(ticks, first, last, draws.own)
        after = xp.minimum(before + 1, last)
        begins, ends = (self._ticks.at(knots, draws.own) for knots in (before, after))
        share = xp.clip((ticks - begins) / xp.where(ends > begins, ends - begins, np.inf), 0, 1)
        old, new = (self._values.at(knots, draws.own) for knots in (before, after))
        return xp.where(has_steps, old, old + share * (new - old))

    def _last_passed(self, ticks: Any, first: Any, last: Any, draws: Any) -> Any:
        """Find by bisection the last knot that each tick has reached, or else the first."""
        xp = namespace_of(draws)
        found = xp.broadcast_to(first, ticks.shape)
        for power in reversed(range(self._halvings)):
            further = xp.minimum(found + 2**power, last)
            found = xp.where(self._ticks.at(further, draws) <= ticks, further, found)
        return found


def _read_knots(name: str, given: Any) -> tuple[np.ndarray, np.ndarray]:
    """Give each knot's low and high end, which are NaN where it has no number, and flag each `None`."""
    title = f"Profile's {name}"
    if getattr(getattr(given, "dtype", None), "kind", "") in ("M", "m"):
        raise SettingError(f"{title} must be numbers in the unit of the plant's dt, and not dates or durations.")
    if not (isinstance(given, list | tuple | range) or getattr(given, "ndim", 0) in (1, 2)):
        raise SettingError(f"{title} must be a list or a column, not {brief(given)}.")
    is_numeric = getattr(getattr(given, "dtype", None), "kind", "") in ("f", "i", "u") and given.ndim == 1
    if is_numeric or all(isinstance(each, int | float) for each in given):
        ends = np.repeat(np.asarray(given, float)[:, None], 2, 1)
        if np.isinf(ends).any():
            raise SettingError(f"{title} must be finite.")
        return ends, np.zeros(len(ends), bool)
    is_missing = [each is None or (isinstance(each, float) and np.isnan(each)) for each in given]
    rows = [
        (np.nan, np.nan) if missing else read_range(f"{title}[{place}]", each)
        for place, (each, missing) in enumerate(zip(given, is_missing, strict=True))
    ]
    is_none = np.array([each is None for each in given])
    if name == "times" and is_none.any():
        raise SettingError(f"{title} must be numbers or ranges, not None.")
    return np.array(rows, float), is_none


def _as_given(ends: np.ndarray) -> list[Any]:
    return [None if np.isnan(low) else low if low == high else [low, high] for low, high in ends.tolist()]
