"""What a task learns of its plant from random commands: how far its signals move, and how finely to integrate it."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from surefoot._control.controllers.spec import Signal
from surefoot._control.plants.dynamics import Dynamics
from surefoot._control.plants.equations import Equations
from surefoot._control.plants.open_loop import OpenLoop, Response, Stimulus, steps_for
from surefoot._control.plants.plant import Plant
from surefoot._control.plants.substeps import REFINEMENT, fewest_substeps
from surefoot._control.ranges import Range, check_known
from surefoot._control.tasks.calibration_episodes import AT_CORNERS, GENTLE_REACHES, HARSH_REACHES, USUAL, draw_episodes
from surefoot._control.tasks.scenarios import Scenarios
from surefoot._core.arrays import take_rows
from surefoot.errors import SettingError, SimulatorError

# An episode has at most this many ticks.
_MOST_TICKS = 200
# In a longer task, a second run holds each command for up to this many times as long, to reach the later states.
_MOST_STRETCH = 50
# A plant that needs more steps to a tick is too stiff.
_MOST_SUBSTEPS = 128
# The steps to a tick of the runs that fewer are judged against. The first that is fine enough serves.
_REFERENCES = (16, 64, 256)
# A tick that ends an episode is repeated with at least this many steps.
_FINEST = 4096
# Nearly all ticks must err by less than this share of a state's spread, for each step.
_USUAL_ERROR = 1e-4
_NEARLY_ALL = 0.98
# The same holds at the corners, whose commands jump from bound to bound.
_USUAL_ERROR_AT_CORNERS = 1e-3
# No tick may err by this share of a state's spread.
_LARGEST_ERROR = 0.03
# A spread counts as at least this share of an extent. A quick state may have settled whenever a tick ends.
_LEAST_SPREAD = 0.01
# Quick states are also looked at after these shares of a tick.
_WITHIN_A_TICK = (1 / 4, 1 / 16, 1 / 64)
# These commands may use this share of the extents. A controller's may be harsher.
_SPARE = 0.4
# A tick that moves a state by this many extents is a runaway of the plant's own.
_RUNAWAY = 10
# Where an episode's roundings could add up to this share of a signal's span, the state keeps them.
_MOST_DRIFT = 3e-4
# A reading or a command must be resolved to this share of its span.
_COARSEST = 0.01
_TOO_STIFF = (
    "The plant is too stiff for its dt{where}: it cannot be integrated in {count:,} steps to each tick. Replace its "
    "quickest state by that state's steady value, choose a shorter dt, or give a linear plant to Plant.from_system."
)


class _Run(NamedTuple):
    """All the episodes, with arrays of [episode, tick, ...].

    Attributes:
        response: What the plant did.
        is_within: It flags the ticks until an episode strays from where a controller would hold the plant.
        substeps: The steps that each row took.
        stretch: The ticks that each row lasted.
    """

    response: Response
    is_within: np.ndarray
    substeps: int
    stretch: int

    @property
    def extents(self) -> np.ndarray:
        return np.ptp(self.response.state[self.is_within], axis=0)


class _Ends(NamedTuple):
    """Why episodes have ended, where that is not the plant's own runaway.

    Attributes:
        is_unsound: It flags those that ran away only because their steps were too long.
        is_undefined: It flags those whose first tick has no value even with the shortest steps.
    """

    is_unsound: np.ndarray
    is_undefined: np.ndarray


class _Reference(NamedTuple):
    """Finely integrated ticks, which those of fewer steps are judged against.

    Attributes:
        run: The run from whose states the ticks begin.
        next_state: The state after each tick.
        extents: How far each state moves, within a tick too.
        ends: Why the run's episodes have ended.
    """

    run: _Run
    next_state: np.ndarray
    extents: np.ndarray
    ends: _Ends

    @property
    def usual_extents(self) -> np.ndarray:
        """These leave out the corners, and what happens within a tick."""
        usual = np.ptp(self.run.response.state[USUAL][self.run.is_within[USUAL]], axis=0)
        return np.where(usual > 0, np.minimum(usual, self.extents), self.extents)


class Calibration:
    """A plant's response to random commands. It is made in double precision, and is the same every time.

    Attributes:
        names: The names of all the plant's signals.
    """

    def __init__(self, plant: Plant, scenarios: Scenarios, limits: Mapping[str, Range]) -> None:
        self._scenarios = scenarios
        self._limits = limits
        self._dynamics = plant._dynamics.starting_within(limits)
        self._dynamics.check_disturbances([name for name in scenarios.disturbances if name in plant._nominal])
        self._rows = min(scenarios.ticks, _MOST_TICKS) + 1
        with self._dynamics.precise() as dynamics:
            self._open_loop = OpenLoop.of(dynamics, plant._nominal)
            self._draw_episodes(plant, HARSH_REACHES)
            if isinstance(self._dynamics, Equations):
                self._dynamics, self._run = self._fitted_or_refused(plant, self._dynamics)
            else:
                self._run = self._played(1)
        self.names = list(self._run.response.signals)
        try:
            self._dynamics.raise_faults()
        except SimulatorError:  # random commands may well break a simulator that a controller would not
            if not np.isfinite(self._run.response.signals[plant.outputs[0]][:, 1]).any():
                raise

    def starts(self, name: str) -> Range:
        return _starts(self._run.response.signals[name])

    def first_values(self, name: str) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Give each episode's starts and parameters, and the first value of a signal in each."""
        return self._episodes.starts | self._episodes.parameters, self._run.response.signals[name][:, 0]

    def spread(self, name: str) -> float:
        """Give the spread of a signal, robustly, since some episodes may run away."""
        return float(_spread(self._run.response.signals[name][USUAL][self._run.is_within[USUAL]]))

    def visited(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Give the signals and the parameters at each tick before an episode strayed."""
        return take_rows((self._run.response.signals, self._stimuli.parameters), self._run.is_within)

    def dynamics_for(self, signals: Sequence[Signal]) -> Dynamics:
        """Give dynamics that are accurate in the program's precision, or refuse signals that it cannot resolve."""
        coarseness = [0.0]
        for signal in signals:
            resolution = _resolution(abs(signal.centre) + signal.span / 2)
            if resolution > _COARSEST * signal.span:
                raise SettingError(
                    f"{signal.name} moves by {signal.span:.3g} around {signal.centre:.9g}, where single precision "
                    f"resolves only {resolution:.3g}. Write it as its deviation from that offset."
                )
            if signal.name in self._scenarios.setpoints:
                coarseness.append(resolution / signal.span)
        if isinstance(self._dynamics, Equations):
            sizes = np.abs(self._run.response.state[self._run.is_within]).max(0)
            coarseness.extend(_resolution(sizes) / self._dynamics.extents)
        drift = self._scenarios.ticks * max(coarseness) / 2
        dynamics = self._dynamics.straight_through()
        return dynamics.compensated() if drift > _MOST_DRIFT else dynamics

    def _draw_episodes(self, plant: Plant, reaches: tuple[float, ...]) -> None:
        self._is_gentle = reaches == GENTLE_REACHES
        self._episodes, self._stimuli = draw_episodes(plant, self._open_loop, self._scenarios, self._rows, reaches)

    def _fitted_or_refused(self, plant: Plant, equations: Equations) -> tuple[Equations, _Run]:
        with contextlib.suppress(SimulatorError):
            return self._fitted(equations)
        self._draw_episodes(plant, GENTLE_REACHES)
        return self._fitted(equations)

    def _fitted(self, equations: Equations) -> tuple[Equations, _Run]:
        """Give the equations with the fewest steps that are accurate in every episode, and the run that shows it."""
        references_of = functools.cache(self._references)

        def references_for(count: int) -> list[_Reference]:
            fine_enough = [substeps for substeps in _REFERENCES if substeps >= REFINEMENT * count]
            return references_of(min(fine_enough, default=_REFERENCES[-1]))

        def failures(count: int) -> np.ndarray:
            return np.any([self._failures(reference, count) for reference in references_for(count)], 0)

        count = fewest_substeps(lambda count: not failures(count).any(), _MOST_SUBSTEPS)
        references = references_for(count or _MOST_SUBSTEPS)
        is_undefined = references[0].ends.is_undefined
        if is_undefined[USUAL].mean() > 0.5:
            raise SimulatorError(
                "The plant's states are NaN or infinite after one tick. Either its equations have no value at its "
                "start, or it is far too stiff for its dt."
            )
        if count is None:
            raise SimulatorError(_TOO_STIFF.format(where=self._where(failures(_MOST_SUBSTEPS)), count=_MOST_SUBSTEPS))
        if is_undefined[AT_CORNERS].any():
            where = self._where(is_undefined)
            raise SimulatorError(f"The plant's equations have no value, or are far too stiff for its dt{where}.")
        # The tighter the extents, the sooner a step that is too long is caught.
        tight = [reference._replace(extents=reference.usual_extents) for reference in references]
        if not any(self._failures(reference, count).any() for reference in tight):
            references = tight
        extents = np.max([reference.extents for reference in references], 0)
        return dataclasses.replace(equations, substeps=count, extents=_or_infinite(extents)), references[0].run

    def _references(self, substeps: int) -> list[_Reference]:
        first = self._reference(self._played(substeps), substeps)
        stretch = min(math.ceil(self._scenarios.ticks / _MOST_TICKS), _MOST_STRETCH)
        if stretch == 1 or first.ends.is_unsound.any():
            return [first]
        return [first, self._reference(self._played(stretch * substeps // 2, stretch), substeps)]

    def _reference(self, run: _Run, substeps: int) -> _Reference:
        states = run.response.state
        next_state = run.response.next_state if run.stretch == 1 else self._after(states, substeps)
        visited = [states[run.is_within]]
        for share in _WITHIN_A_TICK:
            within = self._after(states, math.ceil(share * substeps), share)
            visited.append(within[:, :-1][run.is_within[:, 1:]])
        values = np.concatenate(visited)
        extents = np.fmax.reduce(values) - np.fmin.reduce(values)
        # A state that stands still has only its rounding as an extent.
        extents[extents < 1e-12 * np.fmax.reduce(np.abs(values))] = 0
        return _Reference(run, next_state, extents, self._ends(run))

    def _played(self, substeps: int, stretch: int = 1) -> _Run:
        response = self._open_loop(self._episodes.starts, self._stimuli, steps_for(self._rows, substeps, stretch))
        signals = response.signals
        check_known("limits", self._limits, signals, "state or output")
        is_within: Any = np.isfinite(list(signals.values())).all(0)
        for name, (low, high) in self._limits.items():
            # A limit may be passed by a quarter of the way from the start.
            start = _starts(signals[name])
            is_within &= signals[name] >= min(low - abs(start.high - low) / 4, start.low)
            is_within &= signals[name] <= max(high + abs(high - start.low) / 4, start.high)
        # Harsher commands could drive a plant without limits to states that no controller would.
        harsher = AT_CORNERS if stretch == 1 else slice(None)
        for name, wanted in self._scenarios.setpoints.items():
            ends = [*_starts(signals[name]), *wanted]
            usual = Range(min(ends), max(ends))
            if usual.span or stretch > 1:
                is_within[harsher] &= np.abs(signals[name][harsher] - usual.middle) <= 1.5 * usual.span
        if stretch > 1 and self._is_gentle:
            is_within[USUAL] = False
        is_within[:, 0] = True
        return _Run(response, np.logical_and.accumulate(is_within, 1), substeps, stretch)

    def _after(
        self,
        states: np.ndarray,
        substeps: Any,
        ticks: float = 1.0,
        stimuli: Stimulus | None = None,
        extents: Any = None,
    ) -> np.ndarray:
        """Give the state that follows each of these. It is NaN where a step is too long for the `extents`."""
        stimuli = stimuli or self._stimuli
        stimuli = stimuli._replace(is_restart=np.ones_like(stimuli.is_restart), restarts=states)
        open_loop = self._open_loop if extents is None else self._open_loop.with_numbers(extents=extents)
        return open_loop(self._episodes.starts, stimuli, steps_for(self._rows, substeps, ticks)).next_state

    def _ends(self, run: _Run) -> _Ends:
        """Repeat the tick at which each episode strayed, with far shorter steps."""
        is_last = run.is_within[:, :-1] & ~run.is_within[:, 1:]
        has_ended = is_last.any(1)
        if run.stretch > 1 and self._is_gentle:
            has_ended[USUAL] = False
        if not has_ended.any():
            return _Ends(has_ended, has_ended)
        # Every row is the last tick, so that the same program serves. Only the first row takes any steps.
        last_ticks = np.repeat(is_last.argmax(1)[:, None], self._rows, 1)
        stimuli, ends = take_rows((self._stimuli, run.response), (np.arange(len(is_last))[:, None], last_ticks))
        substeps = max(_FINEST, REFINEMENT * run.substeps) * (np.arange(self._rows) == 0)
        finest = self._after(ends.state, substeps, run.stretch, stimuli)[:, 0]
        is_first = last_ticks[:, 0] == 0
        with np.errstate(all="ignore"):
            moved = np.abs(finest - ends.state[:, 0])
            error = np.abs(ends.next_state[:, 0] - finest)
        is_calm = is_first | (moved <= _RUNAWAY * run.extents).all(1)
        is_wrong = ~(error <= _RUNAWAY * np.maximum(moved, run.extents) + 1e-9 * np.abs(finest)).all(1)
        if run.substeps >= _REFERENCES[-1] and run.stretch == 1:
            # Steps this short leap only at a singular point, unless they overflow or fail from the start.
            is_wrong &= is_first | ~np.isfinite(ends.next_state[:, 0]).all(1)
        for name, (low, high) in self._limits.items():
            # What follows a broken limit is no matter.
            is_wrong &= (low <= ends.signals[name][:, 0]) & (ends.signals[name][:, 0] <= high)
        has_value = np.isfinite(finest).all(1)
        return _Ends(has_ended & has_value & is_calm & is_wrong, has_ended & is_first & ~has_value)

    def _failures(self, reference: _Reference, count: int) -> np.ndarray:
        """Flag the episodes that so many steps to a tick do not integrate accurately."""
        if reference.ends.is_unsound.any():
            return reference.ends.is_unsound
        run = reference.run
        states = run.response.state
        found = self._after(states, count, extents=_SPARE * _or_infinite(reference.extents))
        is_counted = run.is_within[:, 1:]
        has_failed = np.zeros(len(states), bool)
        for episodes, usual_error in ((USUAL, _USUAL_ERROR), (AT_CORNERS, _USUAL_ERROR_AT_CORNERS)):
            if not is_counted[episodes].any():
                continue
            so_far = slice(episodes.stop)
            spread = np.maximum(_spread(states[so_far][run.is_within[so_far]]), _LEAST_SPREAD * reference.extents)
            spread = _or_infinite(spread * (reference.extents > 0))
            with np.errstate(all="ignore"):
                errors = (np.abs(found - reference.next_state) / spread).max(2)[episodes, :-1]
            errors = np.where(is_counted[episodes], np.nan_to_num(errors, nan=1, posinf=1), 0)
            worst = errors.max(1)
            has_failed[episodes] = worst >= _LARGEST_ERROR
            if np.quantile(errors[is_counted[episodes]], _NEARLY_ALL) >= usual_error * count:
                has_failed[episodes] |= worst == worst.max()
        return has_failed

    def _where(self, has_failed: np.ndarray) -> str:
        """Name the values of the first corner that has failed, unless the usual episodes fail too."""
        if has_failed[USUAL].mean() > 0.5 or not has_failed[AT_CORNERS].any():
            return ""
        episode = AT_CORNERS.start + has_failed[AT_CORNERS].argmax()
        scenarios = self._scenarios
        drawn = take_rows(self._episodes.starts, episode) | take_rows(self._stimuli.parameters, (episode, 0))
        ranges = scenarios.starts | scenarios.parameters | scenarios.disturbances
        ends = []
        for name, each in ranges.items():
            if each.span:
                ends.append(f"{name}={each.low if drawn[name] < each.middle else each.high:g}")
        return f" where {', '.join(ends)}" if ends else ""


def _starts(values: np.ndarray) -> Range:
    return Range(float(values[USUAL, 0].min()), float(values[USUAL, 0].max()))


def _spread(values: np.ndarray) -> np.ndarray:
    low, high = np.quantile(values, [0.1, 0.9], axis=0)
    return np.where(high > low, high - low, np.ptp(values, axis=0))


def _or_infinite(scales: np.ndarray) -> np.ndarray:
    """A state that never moves sets no scale."""
    return np.where(scales > 0, scales, np.inf)


def _resolution(sizes: Any) -> Any:
    """Give the gap between two floats of these sizes, in the program's precision."""
    return np.ldexp(float(jnp.finfo(jnp.result_type(float)).eps), np.frexp(sizes)[1] - 1) * (sizes > 0)
