"""An ensemble from a log: fitted to its first three quarters, judged on the last, and then finished on all of it."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from surefoot._control.plants.ensemble import Learnt, Units
from surefoot._control.plants.predictor import Past, Weights, features
from surefoot._core.arrays import stack, take_rows
from surefoot._identification.fit import rms
from surefoot._identification.fitting import Fitter, Rows, first_guess, rows_of, with_network
from surefoot._identification.regressors import find_taps
from surefoot._identification.stretches import Stretches
from surefoot._remote.resources import usable_cores

_UNITS, _STARTS = 4, 8
# A short log leaves more open, and its members are cheap.
_NETWORKS, _NETWORKS_OF_A_SHORT_LOG, _SHORT_LOG = 4, 8, 5000
# In a closed loop, a network can gain by guessing disturbances from commands. So it must clearly beat the linear member
# over the shortest window. Over the longest, a member may have this many times the best one's error.
_CLEARLY_BETTER, _WORST_USED = 0.8, 2.0


class Judged(NamedTuple):
    """Of the held-out rows, in the plant's units. Arrays are [member, row, output], and the linear member is first."""

    free: np.ndarray
    windowed: np.ndarray
    counted: np.ndarray
    window: float
    is_used: np.ndarray


def fit_ensemble(log: Stretches, scale: float, is_closed_loop: bool, seed: int) -> tuple[Learnt, Judged]:
    inputs, outputs = (Units(x.mean(0), np.where(np.ptp(x, axis=0) > 0, x.std(0), 1)) for x in log[:2])
    standard = log._replace(inputs=inputs.standard(log.inputs), outputs=outputs.standard(log.outputs))
    taps, early, late = find_taps(standard, scale), slice(0, log.held_out_from), slice(log.held_out_from, None)
    predictor, guess = first_guess(standard, taps, scale)
    rows = rows_of(standard, taps, predictor.rates)
    fitter = Fitter(predictor, rows, scale, max(tap.delay for tap in taps) + 2)
    plain = with_network(Weights(guess, None, None), 0, np.random.default_rng(seed))
    linear, windows = fitter.windows(plain, early)
    start = fitter.fitted(plain, windows[0], early)

    def network(index: int) -> Weights:
        """A log has few separate events, so each network sees only the levels and one time scale."""
        rng, scales = np.random.default_rng([seed, index]), np.eye(len(predictor.rates))[index % len(predictor.rates)]
        levels, driven = np.ones(log.outputs.shape[1]), np.ones(len(taps))
        seen = features(Past(levels, np.outer(scales, levels), np.outer(1 - scales, driven)), driven, np) > 0
        weights = with_network(start, _UNITS, rng, seen)
        for window in windows:
            weights = fitter.fitted(weights, window, early, rng.random(), linear)
        return weights

    def finished(weights: Weights) -> Weights:
        weights = fitter.fitted(weights, windows[-1], slice(0, None), like=linear)
        return weights if weights.outer.size else with_network(weights, _UNITS, np.random.default_rng(seed))

    with ThreadPoolExecutor(usable_cores()) as pool:
        count = _NETWORKS_OF_A_SHORT_LOG if len(log.age) < _SHORT_LOG else _NETWORKS
        members = [linear, *pool.map(network, range(count))]
        free, windowed = (
            np.array([fitter.outputs(x, window, late) for x in members]) for window in (len(log.age), windows[-1])
        )
        counted = fitter.counted(windows[-1], late)
        errors = np.linalg.norm(rms(windowed - standard.outputs[late], counted), axis=1)
        quick = np.array([np.linalg.norm(fitter.errors(x, windows[0], late)) for x in members])
        is_used = (quick < _CLEARLY_BETTER * quick[0]) | (np.arange(len(quick)) == 0) | (not is_closed_loop)
        is_used &= errors <= _WORST_USED * errors[is_used].min()
        used = list(pool.map(finished, [x for x, is_good in zip(members, is_used, strict=True) if is_good]))
    starts = _calm_rows(rows, predictor.rates)
    rest = log.inputs[starts].mean(0)
    learnt = Learnt(predictor, stack(used), take_rows(rows.pasts, starts), inputs, outputs, rest, np.array(taps))
    free, windowed = (outputs.means + outputs.stds * x for x in (free, windowed))
    return learnt, Judged(free, windowed, counted, windows[-1], is_used)


def _calm_rows(rows: Rows, rates: np.ndarray) -> np.ndarray:
    """Near the middle of the log's range, where nothing moves."""
    leads = np.concatenate([rows.pasts.output_leads, rows.taps[:, None] - rows.pasts.tap_means], 2)
    moves = np.abs(leads * np.sqrt(rates / rates.min())).sum((1, 2))
    distances = np.abs(rows.pasts.outputs).sum(1) + np.abs(rows.taps).sum(1)
    calmest = np.argmin(np.where(rows.age > np.median(rows.age) / 4, moves + 0.3 * distances, np.inf))
    return np.argsort(moves + np.abs(rows.taps - rows.taps[calmest]).sum(1))[:_STARTS]
