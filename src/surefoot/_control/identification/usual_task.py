"""What a task on a model asks for where the user has not said: it follows from the log and from the responses."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from surefoot._control.identification.fit import Fit
from surefoot._control.identification.process import StepResponse
from surefoot._control.plants.ensemble import load_of
from surefoot._control.ranges import Range
from surefoot.errors import SettingError

# A loop is taken to be at most this many times as quick as its slower lag, since a log shows little of what is quicker.
_MOST_SPEED_UP = 30
# The next three are in loop times. An episode is long enough for each of its four changes to settle.
_DURATION = 30
# Sampling adds half a tick of dead time, which is then at most a twelfth of the whole.
_LONGEST_TICK = 1 / 6
# The set points are within reach in this time, so their steps weigh no more than the loads, even on an integrator.
_TIME_TO_REACH = 3
# The next two are shares of an input's range in the log. Together they leave a tenth of it to spare.
_MOVE_FOR_SETPOINTS = 0.5
_MOVE_FOR_LOADS = 0.4
# The set points cover at most this share of their output's range in the log.
_WIDEST_SETPOINTS = 0.5
# A state-space model would have to be fitted again at another period, so it keeps its own up to so many ticks.
_MOST_TICKS = 1000
# A period is the log's own times one of these and a power of 10.
_ROUND_NUMBERS = (1, 2, 3, 5)
# Two draws of Gaussian noise differ by this many standard deviations, in the median.
_MEDIAN_CHANGE = 0.954


class UsualTask(NamedTuple):
    """Its keywords are worked out on request, since a model may show too little for some of them."""

    fit: Fit
    inputs: Mapping[str, Range]
    dt: float

    def duration(self) -> float:
        if not self._responses:
            raise SettingError("This model has no lags from which the time of a response could follow. Give duration.")
        return float(f"{_DURATION * max(self._loop_times):.2g}")

    def period(self, duration: object = None) -> float:
        """Give the longest round multiple of the log's own that hardly slows the quickest loop."""
        if not self._responses:
            return self.dt
        is_bearable = duration is not None or self.duration() <= _MOST_TICKS * self.dt
        if self.fit.kind != "process" and is_bearable:
            return self.dt
        most = max(_LONGEST_TICK * min(self._loop_times) / self.dt, 1)
        power = 10 ** math.floor(math.log10(most))
        stride = max(number * power for number in _ROUND_NUMBERS if number * power <= most)
        return float(f"{stride * self.dt:.12g}")

    def setpoints(self) -> dict[str, Range]:
        """They lie around the middle of each output's range in the log."""
        outputs = list(self.fit.rmse)
        if len(outputs) > len(self.inputs):
            raise SettingError(f"The model has more outputs than inputs. Give setpoints for some of {outputs}.")
        setpoints = {}
        for output in outputs:
            logged = Range(*self.fit.ranges[output])
            reaches = [self._reach(name, each) for (own, name), each in self._responses.items() if own == output]
            span = min(max(reaches, default=math.inf), _WIDEST_SETPOINTS * logged.span)
            ends = logged.middle + np.array([-0.5, 0.5]) * span
            setpoints[output] = Range(*ends.round(2 - math.floor(math.log10(span))).tolist())
        return setpoints

    def loads(self) -> dict[str, Range]:
        """A log seldom shows a load, yet rejecting one is most of a loop's work."""
        reaches = {name: _MOVE_FOR_LOADS * self._move(name) / 2 for name in self.inputs}
        return {load_of(name): Range(-reach, reach) for name, reach in reaches.items()}

    @property
    def _responses(self) -> dict[tuple[str, str], StepResponse]:
        """These are the responses to the commands that the log has determined."""
        return {pair: each for pair, each in self.fit.process.items() if pair[1] in self.inputs and each.is_determined}

    @property
    def _loop_times(self) -> list[float]:
        return [self._loop_time(response) for response in self._responses.values()]

    def _loop_time(self, response: StepResponse) -> float:
        """Give the time that bounds the speed of a loop: the dead time, and any lag beside the slowest."""
        slow_lag, quick_lag = _lags_of(response)
        logged_time = float(np.ptp(self.fit._curves["time"]))
        return max(response.dead_time + quick_lag, min(slow_lag, logged_time) / _MOST_SPEED_UP, self.dt)

    def _reach(self, name: str, response: StepResponse) -> float:
        """Give how far the set points' share of an input moves an output in the time that it has."""
        time = _TIME_TO_REACH * self._loop_time(response)
        slow_lag, _ = _lags_of(response)
        progress = time if response.is_integrating else -math.expm1(-time / slow_lag)
        return abs(response.gain) * _MOVE_FOR_SETPOINTS * self._move(name) * progress

    def _move(self, name: str) -> float:
        return Range(*self.fit.ranges[name]).span


def noise_between(fit: Fit, rows: int) -> dict[str, float]:
    """Give the noise of readings that are so many rows apart. A filtered or repeated one is calmer from row to row."""
    residuals = fit._curves["logged"] - np.median(fit._curves["simulated"], 0)
    noise = dict(fit.noise)
    for name, changes in zip(fit.rmse, (residuals[rows:] - residuals[:-rows]).T, strict=True):
        changes = changes[np.isfinite(changes)]
        if len(changes):
            noise[name] = max(noise[name], float(np.median(np.abs(changes)) / _MEDIAN_CHANGE))
    return noise


def _lags_of(response: StepResponse) -> tuple[float, float]:
    """Give the slower lag, which is infinite for an integrator, and the quicker, which may be 0."""
    lags = [math.inf] * response.is_integrating + [*response.lags, 0.0]
    return lags[0], lags[1]
