"""The offset, the ripple and the chatter that real sensors and actuators force on any controller.

An input that cannot rest where it should cycles across a gap: that between two levels, or its dead band. The size of
such a cycle follows from the plant's frequency response, as in the describing function of a relay.
"""

import copy
import dataclasses
from typing import NamedTuple

import numpy as np

from surefoot._control.controllers.spec import ControllerSpec
from surefoot._control.levels import widest_gaps
from surefoot._control.plants.hardware import IDEAL
from surefoot._control.plants.plant import Plant
from surefoot._control.tasks.figures import OF_MARGINS
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.rest_points import linear_plants, rest_points
from surefoot._core.jax_settings import compile_cache

_POINTS = 16
_FREQUENCIES = 400
# A pole is unstable if it grows by a factor of e within this many durations.
_SLOWEST_DURATIONS = 100
# Feedback cycles where the plant and the controller lag by half a turn. A controller may have this part of that.
_CONTROLLER_LAG = np.radians(30)
# A cycle's peak to peak is at most this many times its gap times the plant's gain. A sine would have 4/π.
_PEAK_TO_PEAK = 2.0
# A real controller may switch this many times as often as the best cycle does.
_MORE_SWITCHES = 2.0
# A cycle may take up this share of a limit's span.
_OF_A_LIMIT = 0.5
# A plant comes to rest by itself if it has this share of its steady gain at one radian in a duration.
_SETTLED_GAIN = 0.7
# A simulator's input steps by this share of its range, and its response is followed for at most this many ticks.
_STEP_SHARE = 0.1
_MOST_SIMULATED_TICKS = 2000


class _Responses(NamedTuple):
    """A plant's responses just outside the unit circle, so that an integrator has one at the frequency 0.

    Attributes:
        frequencies: They rise from 0 to π, in radians a tick.
        slow: The place among them of one radian in a duration.
        values: They are [point, frequency, signal, input].
        unstable_poles: How many each point has.
    """

    frequencies: np.ndarray
    slow: int
    values: np.ndarray
    unstable_poles: np.ndarray


def allowing_for_hardware(problem: Problem, plant: Plant) -> Problem:
    """Widen a problem's default criteria by what is unavoidable."""
    if problem.process.is_ideal:
        return problem
    unavoidable = _of_actuators(problem, plant)
    for name, step in problem.process.hardware.resolution.items():
        if name in problem.spec.tracked:
            # Within one step, no reading tells where the output is.
            unavoidable[f"offset/{name}"] = unavoidable.get(f"offset/{name}", 0) + float(step) / 2
            unavoidable[f"ripple/{name}"] = unavoidable.get(f"ripple/{name}", 0) + float(step)
    switches = on_off_inputs(problem.spec)
    criteria = []
    for each in problem.criteria:
        if not (each.kind in OF_MARGINS and each.signal in switches):
            criteria.append(each._replace(bound=each.bound + unavoidable.get(each.key, 0)))
    return dataclasses.replace(problem, criteria=tuple(criteria), unavoidable=unavoidable)


def on_off_inputs(spec: ControllerSpec) -> list[str]:
    """Name the inputs with two levels. Such a one is a relay, which does the same whatever the controller's gain."""
    levels = zip(spec.input_names, spec.guard.levels or (), strict=False)
    return [name for name, own in levels if own is not None and len(own) == 2]


def _of_actuators(problem: Problem, plant: Plant) -> dict[str, float]:
    spec = problem.spec
    cost = problem.process.cost
    bounds = {each.key: each.bound for each in problem.criteria}
    gaps = widest_gaps(spec.guard.levels, len(spec.inputs))
    deadband = problem.process.hardware.deadband
    bands = np.zeros(len(gaps)) if deadband is None else 2 * deadband
    limited = {name: _OF_A_LIMIT * span for name, span in zip(cost.limited, cost.limit_spans, strict=True)}
    watched = [name for name in (*spec.tracked, *limited) if problem.is_compiled or name in plant.outputs]
    watched = list(dict.fromkeys(watched))
    if not (watched and (gaps + bands).any()):
        return {}
    responses = _responses(problem, plant, watched)
    of_ripples = np.array([bounds.get(f"ripple/{name}", np.inf) for name in watched])
    of_limits = np.array([limited.get(name, np.inf) for name in watched])
    steps = np.array([problem.process.hardware.resolution.get(name, 0) for name in watched])
    ripples = np.zeros((len(responses.values), len(watched)))
    unavoidable = {}
    for place in np.flatnonzero(gaps + bands).tolist():
        key = f"chatter/{spec.input_names[place]}"
        chatters = []
        for point in range(len(ripples)):
            cycles = _Cycles.of(responses, point, place, np.minimum(of_ripples, of_limits))
            if gaps[place] or not cycles.rests_by_itself:
                gap = gaps[place] or bands[place]
                ripple, chatter = cycles.best(gap, of_ripples, of_limits, bounds.get(key, np.inf))
            else:
                ripple = cycles.hunting(bands[place], steps)
                chatter = 0.0
            ripples[point] += ripple
            chatters.append(chatter)
        unavoidable[key] = _MORE_SWITCHES * max(chatters)
    for name, ripple in zip(spec.tracked, ripples.max(0), strict=False):
        unavoidable[f"ripple/{name}"] = ripple
        # A relay's set point lies anywhere within its cycle. A dead band leaves an integrator free to centre it.
        unavoidable[f"offset/{name}"] = ripple / 2 * gaps.any()
    return {key: float(amount) for key, amount in unavoidable.items() if amount > 0}


class _Cycles(NamedTuple):
    """The cycles of one input at one point, up to the quickest that feedback can keep up.

    Attributes:
        frequencies: That of each, in radians a tick.
        ripples: The peak to peak of each signal for a gap of 1, [cycle, signal].
        gains: The plant's gain to each signal, [cycle, signal]. The first is the steady one.
        signal: The place of the one that the loop is closed on.
        rests_by_itself: It is true where the plant comes to rest wherever the actuator stops.
    """

    frequencies: np.ndarray
    ripples: np.ndarray
    gains: np.ndarray
    signal: int
    rests_by_itself: bool

    @classmethod
    def of(cls, responses: _Responses, point: int, place: int, scales: np.ndarray) -> "_Cycles":
        """The loop is taken to be closed on the signal that the input moves most, in `scales`."""
        slow = responses.slow
        values = np.nan_to_num(responses.values[point, :, :, place])
        gains = np.abs(values)
        signal = (gains[slow] / scales).argmax()
        phases = np.unwrap(np.angle(values[:, signal]))
        lags = np.pi * responses.unstable_poles[point] + phases[0] - phases
        # A plant that always lags by more needs a controller with a lead.
        most_lag = max(np.pi - _CONTROLLER_LAG, lags[slow:].min() + _CONTROLLER_LAG)
        count = np.flatnonzero(lags <= most_lag).max() + 1
        ripples = np.minimum(_PEAK_TO_PEAK * gains, gains.max(0))
        rests = not responses.unstable_poles[point] and gains[slow, signal] >= _SETTLED_GAIN * gains[0, signal]
        return cls(responses.frequencies[:count], ripples[:count], gains[:count], int(signal), bool(rests))

    def best(
        self, gap: float, of_ripples: np.ndarray, of_limits: np.ndarray, of_chatter: float
    ) -> tuple[np.ndarray, float]:
        """Give the ripples and the chatter of the cycle that keeps the limits, and asks least of the other bounds."""
        ripples = gap * self.ripples
        chatters = gap * self.frequencies / np.pi
        shares = np.maximum((ripples / of_ripples).max(1), chatters / of_chatter)
        keeps_limits = (ripples <= of_limits).all(1)
        best = np.where(keeps_limits, shares, np.inf).argmin() if keeps_limits.any() else -1
        return ripples[best], chatters[best]

    def hunting(self, band: float, steps: np.ndarray) -> np.ndarray:
        """Give the ripples where the plant could rest within a dead band, if its readings had no `steps`.

        One step of a reading moves the actuator by the controller's gain, and the band keeps the next from taking that
        back. That gain is at most the inverse of the plant's in the quickest cycle, and the hunt goes to both sides.
        """
        gain = self.gains[-1, self.signal]
        move = steps[self.signal] / gain if gain else 0
        return np.minimum(2 * move * self.gains[0], band * self.ripples[-1])


def _responses(problem: Problem, plant: Plant, signals: list[str]) -> _Responses:
    growth = 1 / (_SLOWEST_DURATIONS * problem.ticks)
    frequencies = np.append(0, np.geomspace(growth / 10, np.pi, _FREQUENCIES))
    slow = int(np.searchsorted(frequencies, 1 / problem.ticks))
    contour = frequencies - 1j * growth
    if not problem.is_compiled:
        return _Responses(frequencies, slow, _of_steps(plant, signals, problem.ticks, contour)[None], np.zeros(1))
    problem = problem.as_it_stands()
    outputs = tuple(dict.fromkeys([*problem.process.outputs, *signals]))
    problem = dataclasses.replace(problem, process=dataclasses.replace(problem.process, outputs=outputs))
    scenarios = problem.scenarios.without_courses(problem.scenarios.steps(_POINTS, np.random.default_rng(0)))
    with compile_cache(True):
        rest = rest_points(problem, scenarios, problem.ticks)
        plants = linear_plants(problem, scenarios, rest, problem.ticks)
    values = plants.response(contour)[:, :, list(map(outputs.index, signals))]
    unstable_poles = (np.abs(plants.poles) > np.exp(growth)).sum(1)
    rows = rest.is_reachable | ~rest.is_reachable.any()
    return _Responses(frequencies, slow, values[rows], unstable_poles[rows])


def _of_steps(plant: Plant, outputs: list[str], ticks: int, contour: np.ndarray) -> np.ndarray:
    """A simulator has no slopes, so give the transforms of its responses to steps, as [frequency, output, input]."""
    ideal = copy.copy(plant)
    ideal._hardware = IDEAL
    ideal._levels = None
    ticks = np.clip(ticks, 2, _MOST_SIMULATED_TICKS)

    def response(command: np.ndarray) -> np.ndarray:
        played = ideal.simulate(dict(zip(plant.inputs, np.tile(command, (ticks, 1)).T, strict=True)))
        return np.column_stack([played[name] for name in outputs])

    low, high = np.array(list(plant.inputs.values())).T
    steps = np.where(plant._rest < (low + high) / 2, 1, -1) * _STEP_SHARE * (high - low)
    usual = response(plant._rest)
    moved = np.stack([response(plant._rest + step) - usual for step in np.diag(steps)], -1) / steps
    weights = np.exp(-1j * contour[:, None] * np.arange(ticks))
    # After its end, a response is taken to go on at its last rate.
    weights[:, -1] /= -np.expm1(-1j * contour)
    return np.tensordot(weights, np.diff(moved, axis=0, prepend=0), 1)
