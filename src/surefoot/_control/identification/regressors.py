"""Least squares give a log's time scale, its dead times, and the state at every row."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from surefoot._control.identification.stretches import Stretches
from surefoot._control.plants.predictor import Past, features

# Each signal has running means over this many times, from one row to the log's time scale.
SCALES = 4
# In rows. A shorter time scale would make those running means nearly alike.
_LEAST_SCALE = 4.0
# The time scale is the lag at which an output's autocorrelation has fallen to this share.
_CORRELATED = 0.7
# A log is taken to hold at least this many time scales, since a drift would otherwise pass for a slow plant.
_LEAST_SCALES_IN_A_LOG = 20
# At most this many dead times are tried for each input, in a geometric series.
_DELAYS_TRIED = 40
# In rows. The model carries each command for as long as its dead time.
_MOST_DELAY = 1000
# The search for dead times also regresses on the readings of up to this many rows before.
_LAGS = 8
# Running means can stand in for a dead time that is too short, so the longest is taken whose error is within this
# factor of the least.
_AS_GOOD = 1.002


class Tap(NamedTuple):
    """A tap is one input after one dead time, which is in rows."""

    input: int
    delay: int


def time_scale(log: Stretches) -> float:
    """Give the number of rows over which the slowest output stays much the same."""
    centred = log.outputs - log.outputs.mean(0)
    scales = [_LEAST_SCALE]
    for output in centred.T:
        autocorrelation = scipy.signal.correlate(output, output)[len(output) :]
        has_fallen = autocorrelation < _CORRELATED * autocorrelation[0]
        scales.append(int(np.argmax(has_fallen)) + 1)
    longest_allowed = max(len(centred) / _LEAST_SCALES_IN_A_LOG, _LEAST_SCALE)
    return float(min(max(scales), longest_allowed))


def rates_for(scale: float) -> np.ndarray:
    """Give the share of the way that each running mean moves in one row, with the axes [time scale, 1]."""
    return 1 / np.geomspace(1, scale, SCALES)[:, None]


def tapped(log: Stretches, taps: Sequence[Tap]) -> np.ndarray:
    """Give the delayed inputs [row, tap]. Before its stretch began, an input is taken to have stood still."""
    rows = np.arange(len(log.age))
    return np.column_stack([log.inputs[rows - np.minimum(tap.delay, log.age), tap.input] for tap in taps])


def pasts_of(log: Stretches, delayed_inputs: np.ndarray, rates: np.ndarray) -> Past:
    """Give the predictor's state at every row."""
    return Past(
        outputs=log.outputs,
        output_leads=log.outputs[:, None] - running_means(log, log.outputs, rates),
        tap_means=running_means(log, delayed_inputs, rates),
    )


def running_means(log: Stretches, signals: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Give the exponential means of the rows before each one in its stretch, as [row, time scale, signal]."""
    means = np.empty((len(signals), len(rates), signals.shape[1]))
    for rows in log.pieces():
        first = signals[rows][0]
        for place, [rate] in enumerate(rates):
            means[rows, place] = first + scipy.signal.lfilter([0, rate], [1, rate - 1], signals[rows] - first, 0)
    return means


def moves_of(log: Stretches, skipped: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Give the rows from which every output's next move is known, and those moves.

    The first `skipped` rows of each stretch are left out.
    """
    is_read = np.asarray(log.is_read.all(1))
    rows = np.flatnonzero((log.age[1:] > skipped) & is_read[1:] & is_read[:-1])
    return rows, log.outputs[rows + 1] - log.outputs[rows]


def residual_rms(regressors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return residuals(regressors, targets).std(0)


def residuals(regressors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Give what a linear regression with a constant leaves of each target."""
    centred = regressors - regressors.mean(0)
    standardised = centred / np.maximum(centred.std(0), 1e-12)
    targets = targets - targets.mean(0)
    coefficients, *_ = np.linalg.lstsq(standardised.T @ standardised, standardised.T @ targets, rcond=1e-13)
    return targets - standardised @ coefficients


def find_taps(log: Stretches, scale: float) -> list[Tap]:
    """Find the dead time from each input to each output that predicts best, one input at a time."""
    usual_stretch = np.median([rows.stop - rows.start for rows in log.pieces()])
    longest = int(min(2 * scale, _MOST_DELAY, usual_stretch / 8))
    candidates = np.unique(np.geomspace(1, longest + 1, _DELAYS_TRIED).round().astype(int) - 1)
    rates = rates_for(scale)
    rows, moves = moves_of(log, skipped=max(longest, _LAGS))
    # In a closed loop, recent commands would otherwise win by what they tell of the readings' noise.
    earlier_readings = np.hstack([log.outputs[rows - lag] for lag in range(2, _LAGS + 1)])

    def prediction_error(taps: list[Tap], output: int) -> float:
        delayed_inputs = tapped(log, taps)
        regressors = features(pasts_of(log, delayed_inputs, rates), delayed_inputs, np)[rows]
        return float(residual_rms(np.hstack([regressors, earlier_readings]), moves[:, output]))

    def best_tap(taps: list[Tap], place: int, output: int) -> Tap:
        trials = [[*taps[:place], Tap(place, delay), *taps[place + 1 :]] for delay in candidates]
        errors = np.array([prediction_error(trial, output) for trial in trials])
        is_as_good = errors <= _AS_GOOD * errors.min()
        # If even the longest dead time is as good, the input has no effect on this output.
        return Tap(place, 0 if is_as_good[-1] else int(candidates[is_as_good].max()))

    input_count = log.inputs.shape[1]
    sweeps = min(input_count, 2)  # one input's dead time can hide another's
    found: set[Tap] = set()
    for output in range(log.outputs.shape[1]):
        taps = [Tap(place, 0) for place in range(input_count)]
        for _ in range(sweeps):
            for place in range(input_count):
                taps[place] = best_tap(taps, place, output)
        found.update(taps)
    return sorted(found)
