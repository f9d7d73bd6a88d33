"""The space in which a PID is searched for, and what each of its points stands for."""

import dataclasses
from typing import Any, Self

import numpy as np

from surefoot._control.controllers.pid import PID
from surefoot._control.controllers.pid_law import PidLaw
from surefoot._control.controllers.spec import ControllerSpec
from surefoot._control.tasks.problem import Problem
from surefoot._control.tuning.controller_response import ControllerResponse
from surefoot._control.tuning.operating_points import OperatingPoints
from surefoot._control.tuning.pairings import Pairs

# Each loop has the logarithms of Kc, 1/Ti, Td and the filter's time, and its bias. A PI has no Td and no filter.
_OF_A_PID = ("gain", "reset_rate", "bias", "derivative_time", "filter_time")
_OF_A_PI = _OF_A_PID[:3]
# One unit of a coordinate is this factor, or this share of an input's range.
_FACTOR = 5.0
_BIAS_SHARE = 0.2
# At the origin a loop crosses over at this many radians a duration, and Ti and Td are these shares of the duration.
_CROSSOVER = 6.0
_INTEGRAL_TIME = 0.2
_DERIVATIVE_TIME = 0.02
# There the filter's time is this share of Td. It is never longer than this share, nor shorter than this one.
_FILTER = 0.2
_LONGEST_FILTER = 2.0
_SHORTEST_FILTER = 0.008
# Td is at most this share of the duration, beyond which it would only stand in for a larger Kc.
_LONGEST_DERIVATIVE = 0.5
# No other logarithm goes further from the origin than this.
_REACH = 6.0


@dataclasses.dataclass(frozen=True)
class PidCoordinates:
    """A candidate has the coordinates of each loop in turn. One of minus infinity drops that term.

    Attributes:
        spec: What a controller knows of the task.
        pairs: The output and the input of each loop.
        names: The names of a loop's coordinates.
        unit_gains: The gain of each loop at the origin.
        signs: The sign of each loop's gains.
        duration: The length of an episode.
        must_integrate: Whether the first loop on each input keeps a Ti of at most the duration.
    """

    spec: ControllerSpec
    pairs: Pairs
    names: tuple[str, ...]
    unit_gains: np.ndarray
    signs: np.ndarray
    duration: float
    must_integrate: bool = False

    @classmethod
    def of(
        cls, problem: Problem, pairs: Pairs, signs: np.ndarray, points: OperatingPoints | None, has_derivative: bool
    ) -> Self:
        spec = problem.spec
        outputs = [problem.process.outputs.index(output) for output, _ in pairs]
        inputs = [spec.input_names.index(name) for _, name in pairs]
        unit_gains = np.array([each.span for each in spec.inputs])[inputs] / [spec.outputs[x].span for x in outputs]
        if points is not None:
            # A median of three frequencies is not misled by a resonance or a notch at one of them.
            near = np.minimum(_CROSSOVER / problem.ticks * np.array([0.6, 1, 1.6]), 2)
            responses = points.response[outputs, inputs, 0][:, np.searchsorted(points.frequencies, near)]
            plant_gains = np.median(np.abs(responses), 1).astype(float)
            unit_gains = np.where(plant_gains > 0, 1 / np.maximum(plant_gains, 1e-30), unit_gains)
        names = _OF_A_PID if has_derivative else _OF_A_PI
        # The loads of a model from a log are a guess, so an offset that is small under them proves nothing.
        must_integrate = bool(problem.logged and spec.tracked)
        return cls(spec, pairs, names, unit_gains, signs, spec.dt * problem.ticks, must_integrate)

    @property
    def size(self) -> int:
        return len(self.pairs) * len(self.names)

    @property
    def optional_places(self) -> np.ndarray:
        """These are the coordinates of the terms that a loop can do without."""
        is_optional = np.isin(self.names * len(self.pairs), ("reset_rate", "derivative_time"))
        return np.flatnonzero(is_optional & ~self._is_needed_reset)

    def clipped(self, candidates: np.ndarray) -> np.ndarray:
        filters = np.log(np.array([_SHORTEST_FILTER, _LONGEST_FILTER]) / _FILTER) / np.log(_FACTOR)
        ends: dict[str, Any] = {"bias": (-0.5 / _BIAS_SHARE, 0.5 / _BIAS_SHARE), "filter_time": filters}
        ends["derivative_time"] = -_REACH, np.log(_LONGEST_DERIVATIVE / _DERIVATIVE_TIME) / np.log(_FACTOR)
        low, high = np.array([ends.get(name, (-_REACH, _REACH)) for name in self.names] * len(self.pairs)).T
        low = np.where(self._is_needed_reset, np.log(_INTEGRAL_TIME) / np.log(_FACTOR), low)
        return np.where(np.isfinite(candidates), candidates.clip(low, high), candidates)

    def blank(self) -> PID:
        return self.pid(np.zeros(self.size))

    def pid(self, candidate: np.ndarray) -> PID:
        spec = self.spec
        columns: dict[str, Any] = {"output": [output for output, _ in self.pairs]}
        columns["input"] = [name for _, name in self.pairs]
        columns |= {name: values[0].tolist() for name, values in self._settings(candidate[None]).items()}
        setpoints = [None if name in spec.tracked else spec.output(name).centre for name in columns["output"]]
        if any(setpoint is not None for setpoint in setpoints):
            columns["setpoint"] = setpoints
        if spec.followed:
            columns["derivative_weight"] = [float(name in dict(spec.followed)) for name in columns["output"]]
        of_loops = {name: values if len(values) > 1 else values[0] for name, values in columns.items()}
        return PID(**of_loops, dt=spec.dt, bounds={each.name: each.bounds for each in spec.inputs}, spec=spec)

    def gains(self, candidates: np.ndarray, law: PidLaw) -> dict[str, np.ndarray]:
        """Give the fields of the law that differ among the candidates."""
        gains = self._settings(candidates)
        is_set = np.isin(np.arange(len(law.bias)), law.inputs)
        gains["bias"] = np.where(is_set, gains["bias"] @ np.eye(len(law.bias))[list(law.inputs)], law.bias)
        return {name: values.astype(np.float32) for name, values in gains.items()}

    def response(self, gains: dict[str, np.ndarray], law: PidLaw, points: OperatingPoints) -> ControllerResponse:
        """Give a PID's textbook response for each candidate, which is far quicker than to differentiate each."""
        spec = self.spec
        backward_difference = (points.contour_less_one / (points.contour_less_one + 1)).astype(np.complex64)
        kp, ki, kd, filter_time = (gains[name][..., None] for name in ("kp", "ki", "kd", "derivative_filter"))
        dt = np.float32(spec.dt)
        of_loops = kp + ki * dt / backward_difference + kd / (filter_time + dt / backward_difference)
        to_readings: Any = np.zeros(
            (len(spec.inputs), len(spec.outputs), len(kp), 1, len(points.frequencies)), np.complex64
        )
        gap = points.command.T[:, None] - gains["bias"].T[:, :, None]
        names = [each.name for each in spec.outputs]
        for loop, (output, key, place) in enumerate(
            zip(map(str, law.outputs), law.setpoint_keys, law.inputs, strict=True)
        ):
            to_readings[place, names.index(output), :, 0] -= of_loops[:, loop]
            if key is None:
                gap[place] -= kp[:, loop] * (law.setpoint[loop] - points.readings[output])
        return ControllerResponse(to_readings, None, 0, gap)

    @property
    def _is_first(self) -> list[bool]:
        """This flags the first loop on each input."""
        inputs = [name for _, name in self.pairs]
        return [name not in inputs[:index] for index, name in enumerate(inputs)]

    @property
    def _is_needed_reset(self) -> np.ndarray:
        return np.outer(self._is_first, np.equal(self.names, "reset_rate")).ravel() & self.must_integrate

    def _settings(self, candidates: np.ndarray) -> dict[str, np.ndarray]:
        """Give each setting in the plant's units, as [candidate, loop]."""
        spec = self.spec
        columns = np.moveaxis(self.clipped(candidates).reshape(len(candidates), -1, len(self.names)), 2, 0)
        searched = {"derivative_time": -np.inf, "filter_time": 0.0} | dict(zip(self.names, columns, strict=True))
        kp = self.signs * self.unit_gains * _FACTOR ** searched["gain"]
        derivative_time = _DERIVATIVE_TIME * self.duration * _FACTOR ** searched["derivative_time"] + 0 * kp
        inputs = [name for _, name in self.pairs]
        driven = [spec.inputs[spec.input_names.index(name)] for name in inputs]
        centres, spans = np.array([(each.centre, each.span) for each in driven]).T
        bias = centres + _BIAS_SHARE * searched["bias"] * spans
        return {
            "kp": kp,
            "ki": kp * _FACTOR ** searched["reset_rate"] / (_INTEGRAL_TIME * self.duration) + 0.0,
            "kd": kp * derivative_time + 0.0,
            "derivative_filter": _FILTER * derivative_time * _FACTOR ** searched["filter_time"],
            # Where loops share an input, the first has its bias.
            "bias": self._is_first * bias,
        }
