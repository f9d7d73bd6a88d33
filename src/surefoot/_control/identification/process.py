"""The simplest model of a plant has a gain, lags and a dead time from each input to each output."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from surefoot._control.identification.stretches import Stretches
from surefoot._display.text import aligned, as_text

# In rows. A forecast takes its state from at least so many readings, which averages their noise.
_LEAST_MEMORY = 10
# It looks back over this many times the output's slowest response, since older readings show only the drift.
_MEMORY_IN_RESPONSES = 2
# In lags. A transient is cut off here, since numbers near the underflow are slow.
_DIED_AWAY = 50
# In standard deviations of the output. An unknown start may be as large as the output's range.
_START_SIZE = 3


class Estimate(float):
    """A number that was fitted to a log, with its 95% interval.

    Attributes:
        low: The interval's lower end.
        high: Its upper end.
    """

    low: float
    high: float

    def __new__(cls, value: float, low: float, high: float) -> Self:
        estimate = super().__new__(cls, value)
        estimate.low = float(low)
        estimate.high = float(high)
        return estimate

    def __getnewargs__(self) -> tuple[float, float, float]:  # type: ignore[override]
        return float(self), self.low, self.high

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval is `(low, high)`."""
        return self.low, self.high


@dataclasses.dataclass(frozen=True)
class StepResponse:
    """How one output answers one input. Each number is an `Estimate`, in the log's own units.

    Attributes:
        gain: How far the output moves in the end, for one unit of the input. If it integrates, this is how fast.
        lags: The time constants, the slowest first. There are at most two, or one beside an integrator.
        dead_time: The time before the output begins to move.
        is_integrating: It is true where the log shows the output to ramp, and not to settle.
        is_determined: It is false where the log does not tell the gain well from 0. Its lags and dead time are guesses.
    """

    gain: Estimate
    lags: tuple[Estimate, ...]
    dead_time: Estimate
    is_integrating: bool
    is_determined: bool

    def _as_record(self) -> dict[str, Any]:
        numbers = [estimate.__getnewargs__() for estimate in (self.gain, self.dead_time, *self.lags)]
        return {"numbers": numbers, "is_integrating": self.is_integrating, "is_determined": self.is_determined}

    @classmethod
    def _of_record(cls, record: Mapping[str, Any]) -> Self:
        gain, dead_time, *lags = (Estimate(*numbers) for numbers in record["numbers"])
        return cls(gain, tuple(lags), dead_time, record["is_integrating"], record["is_determined"])


class Responses(dict[tuple[str, str], StepResponse]):
    """These are a model's responses by `[output, input]`, which say why one is missing."""

    def __missing__(self, pair: object) -> StepResponse:
        raise KeyError(
            f"The model has no gain and lags for {pair!r}, but for {list(self)}. Own equations have none, and nor has "
            "an output that lags cannot describe. Use linearize for those."
        )


def table_of(process: Mapping[tuple[str, str], StepResponse]) -> str:
    """Give a row for each pair of an output and an input."""

    def shown(estimate: Estimate) -> str:
        return f"{estimate:.4g} ({estimate.low:.4g} to {estimate.high:.4g})"

    rows = [["With 95% intervals", "Gain", "Lags", "Dead time"]]
    for (output, source), response in process.items():
        gain = shown(response.gain) + (", integrating" if response.is_integrating else "")
        timing = [", ".join(map(shown, response.lags)) or "none", shown(response.dead_time)]
        rows.append([as_text(f"{source} to {output}"), gain, *(timing if response.is_determined else ["unknown"] * 2)])
    return aligned(rows)


class Timing(NamedTuple):
    """This is a response without its gain, in rows. The slower lag is given by its rate, which is 0 to integrate."""

    rate: float
    quick_lag: float
    dead_time: float

    @classmethod
    def of(cls, response: StepResponse, dt: float) -> Self:
        lags = [np.inf] * response.is_integrating + [lag / dt for lag in response.lags] + [0.0]
        return cls(1 / lags[0], lags[1], response.dead_time / dt)

    def forced(self, signal: np.ndarray, age: np.ndarray) -> np.ndarray:
        """Give the response to a signal, from rest at 0, whose first slope is 1 where there is no quick lag.

        Each stage is driven by the mean of the one before over a row, as in the plant that a task simulates. Before its
        stretch began, the signal is taken to have stood still.
        """
        rows = np.arange(len(signal))
        drive = np.interp(rows - np.minimum(self.dead_time, age), rows, signal)
        if self.quick_lag:
            kept = np.exp(-1 / self.quick_lag)
            state = scipy.signal.lfilter([0, 1 - kept], [1, -kept], drive)
            drive = drive + self.quick_lag * (1 - kept) * (state - drive)
        move = -np.expm1(-self.rate) / self.rate if self.rate else 1.0
        return scipy.signal.lfilter([0, move], [1, -np.exp(-self.rate)], drive)

    def transients(self, age: np.ndarray) -> np.ndarray:
        """Give, as [row, 4], the ways in which an unknown start dies away: by each lag, at once and delayed."""
        times = np.column_stack([age, np.maximum(age - self.dead_time, 0)])
        slow = np.exp(-np.minimum(times * self.rate, _DIED_AWAY))
        quick = np.exp(-np.minimum(times / self.quick_lag, _DIED_AWAY)) if self.quick_lag else 0 * times
        return np.hstack([slow, quick])


class OutputModel(NamedTuple):
    """One output is its bias and the sum of its responses to the inputs.

    Attributes:
        responses: There is one for each input.
        bias: The output's level while all inputs are 0. If it integrates, this is its change in a row.
        error: The root mean square of what the model leaves of the log.
        spread: The output's standard deviation in the log.
    """

    responses: Sequence[StepResponse]
    bias: float
    error: float
    spread: float

    @property
    def is_integrating(self) -> bool:
        return any(response.is_integrating for response in self.responses)

    def for_longer_rows(self, factor: float) -> Self:
        """Give the same model for rows that are so many times as far apart."""
        return self._replace(bias=factor * self.bias) if self.is_integrating else self

    def steady_gains(self, dt: float) -> np.ndarray:
        """Give the effect of each input on what `bias` is: the level, or the change in a row."""
        if self.is_integrating:
            return np.array([dt * response.gain * response.is_integrating for response in self.responses])
        return np.array([response.gain for response in self.responses])

    def response(self, log: Stretches, dt: float) -> np.ndarray:
        """Simulate the whole log, from rest under its first inputs."""
        first = log.inputs[0]
        steady = self.bias + self.steady_gains(dt) @ first
        total = steady * (log.age if self.is_integrating else np.ones(len(log.age)))
        for response, signal in zip(self.responses, (log.inputs - first).T, strict=True):
            timing = Timing.of(response, dt)
            total += response.gain * (timing.rate or dt) * timing.forced(signal, log.age)
        return total

    def forecast(self, log: Stretches, output: int, windows: Sequence[slice], dt: float) -> np.ndarray:
        """Simulate each window of rows, from the state and the drift that the readings before it show."""
        simulated = self.response(log, dt)
        unexplained = log.outputs[:, output] - simulated
        timings = [Timing.of(response, dt) for response in self.responses]
        slowest = max(sum(response.lags) + response.dead_time for response in self.responses) / dt
        memory = max(round(_MEMORY_IN_RESPONSES * slowest), _LEAST_MEMORY)
        for window in windows:
            known = min(memory, log.age[window.start])
            past = slice(window.start - known, window.start)
            if self.is_integrating:
                simulated[window] += unexplained[past][-_LEAST_MEMORY:].mean()
                continue
            # Each cause is scaled by its likely size, so that ridge regression weighs it against the error.
            age = np.arange(window.stop - past.start)
            # Long after a start, only the slow lag's state is still in doubt.
            kinds = slice(None if known == log.age[window.start] else 1)
            states = [_START_SIZE * self.spread * timing.transients(age)[:, kinds] for timing in timings]
            causes = np.column_stack([np.full(len(age), self.error), *states])
            is_read = log.is_read[past, output]
            seen = causes[:known][is_read]
            curvature = seen.T @ seen + self.error**2 * np.eye(seen.shape[1])
            explained = causes @ np.linalg.solve(curvature, seen.T @ unexplained[past][is_read])
            # What the last few readings still differ by is a load, which is taken to pass as a response does.
            load = (unexplained[past] - explained[:known])[-_LEAST_MEMORY // 2 :].mean()
            simulated[window] += explained[known:] + load * np.exp(-age[:-known] / slowest)
        return simulated


def forecast_of(models: Sequence[OutputModel], log: Stretches, dt: float, windows: Sequence[slice]) -> np.ndarray:
    """Simulate every output in these windows, as [row, output]."""
    return np.column_stack([model.forecast(log, output, windows, dt) for output, model in enumerate(models)])
