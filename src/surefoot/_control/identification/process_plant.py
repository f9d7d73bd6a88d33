"""Gains, lags and dead times become a plant, whose parameters have their intervals as ranges."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from surefoot._control.identification.fit import Fit
from surefoot._control.identification.process import OutputModel, StepResponse
from surefoot._control.plants.lags import Lags, Path
from surefoot._control.ranges import Range

# In standard deviations. It keeps the rest point within the log where the gains leave it open.
_RIDGE = 0.02


class ProcessParts(NamedTuple):
    dynamics: Lags
    parameters: dict[str, Range]
    delays: dict[str, Range]


def parts_of(models: Sequence[OutputModel], dt: float, inputs: Mapping[str, Range], fit: Fit) -> ProcessParts:
    """A command's shortest dead time is left to the plant, so that a controller knows of it."""
    delays = {}
    shortest = {}
    for name in inputs:
        known = [each for (_, source), each in fit.process.items() if source == name and each.is_determined]
        shortest[name] = min(each.dead_time for each in known)
        delays[name] = Range(*shortest[name].interval)

    paths = []
    parameters: dict[str, Range] = {}
    for (output, source), response in fit.process.items():
        path, own = _path_of(output, source, response, shortest.get(source), dt)
        paths.append(path)
        parameters |= own

    outputs = tuple(fit.rmse)
    measured = tuple(name for name in fit.ranges if name not in (*inputs, *outputs))
    dynamics = Lags(
        dt=np.array(dt),
        ends=np.array([-1.0, 1.0]),
        paths=tuple(paths),
        commands=tuple(inputs),
        disturbances=measured,
        outputs=outputs,
        **_rest_and_sweep(models, dt, inputs, fit),
    )
    return ProcessParts(dynamics, parameters, delays)


def _path_of(
    output: str, source: str, response: StepResponse, shared: float | None, dt: float
) -> tuple[Path, dict[str, Range]]:
    """Give a path and its parameters. `shared` is the part of its dead time that belongs to the input."""
    prefix = f"{output}/{source}"
    lags = {f"{prefix}/lag_{number}": Range(*lag.interval) for number, lag in enumerate(response.lags, 1)}
    further = Range(*np.maximum(np.subtract(response.dead_time.interval, shared or 0), 0).tolist())
    line_ticks = 0 if response.dead_time == shared else math.ceil(further.high / dt)
    path = Path(
        output, source, f"{prefix}/gain", tuple(lags), f"{prefix}/dead_time", line_ticks, response.is_integrating
    )
    parameters = {path.gain: Range(*response.gain.interval)} | lags
    return path, parameters | ({path.dead_time: further} if line_ticks else {})


def _rest_and_sweep(models: Sequence[OutputModel], dt: float, inputs: Mapping[str, Range], fit: Fit) -> dict[str, Any]:
    """Give `rest` to `output_sweep` of `Lags`. The line of starts follows the outputs' main direction in the log."""
    logged = fit._curves["inputs"]
    spreads = np.array([model.spread for model in models])
    biases = np.array([model.bias for model in models])
    gains = np.array([model.steady_gains(dt) for model in models])
    is_integrating = np.array([model.is_integrating for model in models])
    count = len(inputs)
    low, high = np.array(list(inputs.values())).T

    def moves_for(changes: np.ndarray) -> np.ndarray:
        """Give the moves of the inputs that best make these changes. An integrator's adds up over the log."""
        weights = np.where(is_integrating, len(logged), 1) / spreads
        scaled = weights[:, None] * gains[:, :count] * logged.std(0)[:count]
        moves = np.linalg.solve(scaled.T @ scaled + _RIDGE**2 * np.eye(count), scaled.T @ (weights * changes))
        return np.pad(moves, (0, logged.shape[1] - count)) * logged.std(0)

    ranges = np.array([fit.ranges[name] for name in fit.rmse])
    middles = ranges.mean(1)
    rest = np.append(logged.mean(0)[:count], (logged.min(0) + logged.max(0))[count:] / 2)
    rest += moves_for(np.where(is_integrating, 0, middles) - biases - gains @ rest)
    rest[:count] = np.clip(rest[:count], low, high)
    steady = biases + gains @ rest

    shares = np.nan_to_num((fit._curves["logged"] - np.nanmean(fit._curves["logged"], 0)) / np.ptp(ranges, axis=1))
    direction = np.linalg.eigh(shares.T @ shares)[1][:, -1]
    sweep = direction / direction[np.abs(direction).argmax()] * np.ptp(ranges, axis=1) / 2
    input_sweep = moves_for(np.where(is_integrating, 0, sweep))
    room = np.minimum(rest[:count] - low, high - rest[:count])
    input_sweep *= min(1, (room / (np.abs(input_sweep[:count]) + 1e-100)).min())
    return {
        "rest": rest,
        "levels": np.where(is_integrating, middles, steady),
        "creep": steady * is_integrating,
        "input_sweep": input_sweep,
        "output_sweep": np.where(is_integrating, sweep, gains @ input_sweep),
    }
