"""This finds one output's gains, lags and dead times, says how well the log shows them, and what they leave."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from surefoot._control.identification.noise import Spectrum
from surefoot._control.identification.process import Estimate, OutputModel, StepResponse, Timing
from surefoot._control.identification.process_regression import (
    DEAD_TIME,
    QUICK_LAG,
    RATE,
    SHORTEST_LAG,
    Regression,
    orthonormal,
    spectrum_for,
)
from surefoot._control.identification.regressors import residual_rms
from surefoot._control.identification.stretches import Stretches

# The scan tries so many lags, and so many dead times up to a third of the longest stretch, in geometric series.
_LAGS_SCANNED = 9
_DEAD_TIMES_SCANNED = 30
# A fit and its spectrum are found in turn, so many times.
_ROUNDS = 2
# A further unknown must lower the whitened squares by this, which chance does about once in a hundred times.
_WORTH_AN_UNKNOWN = 6.0
# An effect must lower them by this, since the scan gives chance many tries. It is four standard errors.
_SIGNIFICANT = 16.0
# In standard errors. A 95% interval is wider than 1.96, since the spectrum and the form come from the same log.
_INTERVAL = 2.5
# A gain is determined if its interval reaches no farther than this factor to each side.
_WIDEST = 2.2
# In lags. A shorter log shows only a ramp, and any bend in that is as likely the fault of the model.
_LEAST_SETTLING = 0.5
# In rows. Fewer do not show whether the plant was at rest.
_LEAST_REST = 5
_ONE_LAG = (True, False, True)
_TWO_LAGS = (True, True, True)


class ProcessFit(NamedTuple):
    """One output's fit.

    Attributes:
        model: What was found.
        regression: The fit itself, from which another can start.
        drift: How far the output drifts over the log, or 0 if that is not clear.
        misfit: What the model and that drift leave beside white noise, as a share of the output's standard deviation.
        has_more: It flags each input that explains more of the residual than chance would.
        open_gains: The gains while every lag and dead time was free, which is what the log determines of them.
    """

    model: OutputModel
    regression: Regression
    drift: float
    misfit: float
    has_more: np.ndarray
    open_gains: list[Estimate]


def fit_process(log: Stretches, output: int, dt: float, is_closed_loop: bool) -> ProcessFit:
    """Fit one output. In a closed loop an unweighed scan may find the controller, so a weighed one is tried too."""
    white = spectrum_for(log, output, is_closed_loop)
    starts = [_scanned(log, output, white, is_at_rest) for is_at_rest in (True, False)]
    if is_closed_loop:
        starts.append(_scanned(log, output, white.as_random_walk(), is_at_rest=False))
    # A start that is free could be fitted to pass for a part of the first response, even where the log shows none.
    shows_rest = _shows_rest(log, output)
    if shows_rest:
        starts = [dataclasses.replace(start, is_at_rest=True) for start in starts]
    fit = min(map(_with_its_lags, starts), key=_deviance)
    fit = min(fit, _converged(dataclasses.replace(fit, has_ramp=not fit.has_ramp)), key=_deviance)
    if not shows_rest:
        fit = min(fit, _converged(dataclasses.replace(fit, is_at_rest=not fit.is_at_rest)), key=_deviance)
    fit = _with_its_lags(fit)
    sources = range(len(fit.unknowns))
    ramping = functools.reduce(_integrating_if_as_good, sources, fit)
    open_gains = [_response_of(ramping, source, dt).gain for source in sources]
    settled = _with_doubts_fixed(fit)
    fit = settled if ramping is fit else _with_doubts_fixed(ramping)
    # An output that settles after one input is taken to settle after all, unless that is clearly worse.
    is_mixed = fit.is_free[:, RATE].any() and settled.is_free.any()
    if is_mixed and settled.deviance < fit.deviance + _SIGNIFICANT:
        fit = settled

    model, rest = _model_of(fit, dt)
    drift = 0.0 if model.is_integrating else float(fit.solution.coefficients[-1])
    variance = np.var(rest - drift * fit.ramp[log.is_read[:, output]]) - fit.spectrum.power.min()
    misfit = float(np.sqrt(max(variance, 0)) / model.spread)
    has_more = np.array([_explains_more(fit, source) for source in sources])
    if has_more.any():
        model = model._replace(responses=[_widened(response, misfit) for response in model.responses])
    return ProcessFit(model, fit, drift, misfit, has_more, open_gains)


def refitted_to(log: Stretches, fit: ProcessFit, dt: float) -> OutputModel:
    """Fit a model of the same form to other readings of the same rows."""
    spectrum = spectrum_for(log, fit.regression.output, fit.regression.spectrum.is_closed_loop)
    regression = dataclasses.replace(fit.regression, log=log, spectrum=spectrum)
    return _model_of(_converged(regression.reweighed()), dt)[0]


def _shows_rest(log: Stretches, output: int) -> bool:
    """Tell whether the log begins with rows in which no input moves, and the output has no trend."""
    is_still = np.logical_and.accumulate((log.inputs == log.inputs[0]).all(1) & (log.age == np.arange(len(log.age))))
    rows = np.flatnonzero(is_still & log.is_read[:, output])
    if len(rows) < _LEAST_REST:
        return False
    readings = log.outputs[rows, output]
    scatter = residual_rms(rows[:, None], readings) ** 2
    return bool((readings.var() - scatter) * len(rows) <= _SIGNIFICANT * scatter)


def _scanned(log: Stretches, output: int, spectrum: Spectrum, is_at_rest: bool) -> Regression:
    """Find one lag and a dead time for each input in turn, over the whole plausible range. At rest is no drift."""
    count = log.inputs.shape[1]
    longest = log.age.max() + 1
    is_free = np.tile(_ONE_LAG, (count, 1))
    fit = Regression(log, output, spectrum, np.zeros((count, 3)), is_free, is_at_rest, not is_at_rest)
    fit.unknowns[:, RATE] = fit.unknown_of(10 / longest)
    rows = np.arange(len(log.age))
    for source in range(count):
        dead_times = np.unique([*np.geomspace(1, longest / 3, _DEAD_TIMES_SCANNED).astype(int) - 1, _echo(fit, source)])
        # The other inputs' timing is not known yet, so each stands in with lags of several lengths.
        timings = [np.array([fit.unknown_of(1 / lag), 0, 0]) for lag in np.geomspace(2, longest / 2, 3)]
        others = [fit.forced(other, each) for other in range(count) if other != source for each in timings]
        others += [fit.forced(other, fit.unknowns[other]) for other in range(source)]
        found = []
        for lag in np.geomspace(1, longest, _LAGS_SCANNED):
            trial = fit.changed(source, (fit.unknown_of(1 / lag), 0, 0), _ONE_LAG)
            delayed = trial.forced(source, trial.unknowns[source])[np.maximum(rows[:, None] - dead_times, 0)]
            basis, _ = orthonormal(trial.whitened(np.column_stack([fit.ramp, *others])))
            columns = trial.whitened(np.column_stack([log.outputs[:, output], delayed]))
            columns -= basis @ (basis.T @ columns)
            sizes = (columns**2).sum(0)
            squares = sizes[0] - (columns[:, 0] @ columns[:, 1:]) ** 2 / (sizes[1:] + 1e-100)
            found.append((squares.min(), trial.unknowns[source, RATE], 0, dead_times[squares.argmin()]))
        fit = fit.changed(source, min(found)[1:], _ONE_LAG)
    return fit


def _echo(fit: Regression, source: int) -> int:
    """Give the dead time at which the output's moves best echo an input's. A coarse scan can miss that."""
    log = fit.log
    input_moves, output_moves = np.diff([log.inputs[:, source], log.outputs[:, fit.output]]) * (log.age[1:] > 0)
    echoes = scipy.signal.correlate(output_moves, input_moves, method="fft")[len(input_moves) :]
    return int(np.abs(echoes[: log.age.max() // 3]).argmax())


def _converged(fit: Regression) -> Regression:
    for _ in range(_ROUNDS):
        fit = fit.optimised().reweighed()
    return fit


def _with_its_lags(fit: Regression) -> Regression:
    """Give each input a second lag, where that is worth it."""
    fit = _converged(fit)
    for source in np.flatnonzero(~fit.is_free[:, QUICK_LAG]).tolist():
        timing = fit.timing(fit.unknowns[source])
        quick_lag = min(timing.dead_time / 2 + SHORTEST_LAG, 0.5 / timing.rate)
        start = (fit.unknowns[source, RATE], quick_lag, max(timing.dead_time - quick_lag, 0))
        richer = fit.changed(source, start, _TWO_LAGS).optimised()
        is_a_lag = richer.unknowns[source, QUICK_LAG] > 2 * SHORTEST_LAG  # a shorter one only shapes the dead time
        if is_a_lag and richer.squares < fit.squares - _WORTH_AN_UNKNOWN:
            fit = _converged(_slowest_first(richer, source))
    for source in range(len(fit.unknowns)):
        fit = _slowest_first(fit, source)
    return fit


def _slowest_first(fit: Regression, source: int) -> Regression:
    rate, quick_lag, dead_time = fit.timing(fit.unknowns[source])
    if quick_lag * rate <= 1:
        return fit
    return fit.changed(source, (fit.unknown_of(1 / quick_lag), 1 / rate, dead_time), _TWO_LAGS)


def _deviance(fit: Regression) -> float:
    """Give what forms are compared by, which has a price on each lag and dead time, on a start and on a ramp."""
    return fit.deviance + _WORTH_AN_UNKNOWN * (fit.is_free.sum() + (not fit.is_at_rest) + fit.has_ramp)


def _integrating_if_as_good(fit: Regression, source: int) -> Regression:
    """Where the log does not show where a response ends, it may still show how fast it goes."""
    lags_in_log = fit.timing(fit.unknowns[source]).rate * fit.log.age.max()
    if lags_in_log > 1 and _response_of(fit, source, 1).is_determined:
        return fit
    ramping = (fit.unknown_of(0), *fit.unknowns[source, QUICK_LAG:])
    integrating = _converged(fit.changed(source, ramping, (False, *fit.is_free[source, QUICK_LAG:])))
    keeps_sign = integrating.solution.coefficients[source] * fit.solution.coefficients[source] > 0
    is_as_good = lags_in_log < _LEAST_SETTLING or _deviance(integrating) < _deviance(fit) + _WORTH_AN_UNKNOWN
    return integrating if keeps_sign and is_as_good and _response_of(integrating, source, 1).is_determined else fit


def _with_doubts_fixed(fit: Regression) -> Regression:
    """Fix the timing of each response that is not determined, the vaguest first, so that it blurs no other.

    That of an input with no clear effect would only be fitted to the noise, so it takes the clearest input's.
    """
    gains = [_response_of(fit, source, 1).gain for source in range(len(fit.unknowns))]
    slowest = fit.unknown_of(2 / fit.log.age.max())
    for source in np.argsort([abs(gain) / (gain.high - gain.low) for gain in gains]):
        if not _response_of(fit, source, 1).is_determined:
            significances = _significances(fit)
            own = fit.unknowns[source if significances[source] > _SIGNIFICANT else significances.argmax()]
            fit = _converged(fit.changed(source, (max(own[RATE], slowest), *own[QUICK_LAG:]), False))
    return fit


def _covariance(fit: Regression) -> np.ndarray:
    """It is that of the coefficients and then the free unknowns. What the log does not show has a huge variance."""
    sizes = np.linalg.norm(fit.jacobian, axis=0) + 1e-100
    _, values, vectors = np.linalg.svd(fit.jacobian / sizes, full_matrices=False)
    root = vectors.T / np.maximum(values, 1e-9) / sizes[:, None]
    return root @ root.T


def _significances(fit: Regression) -> np.ndarray:
    """Give the square of each gain over its standard error, where the lags and dead times are as found."""
    fixed = dataclasses.replace(fit, is_free=np.zeros_like(fit.is_free))
    return (fit.solution.coefficients**2 / _covariance(fixed).diagonal())[:-1]


def _response_of(fit: Regression, source: int, dt: float) -> StepResponse:
    """Give one input's response in the plant's units, with intervals from the fit's covariance."""
    rate, quick_lag, dead_time = fit.timing(fit.unknowns[source])
    is_integrating = bool(fit.unknowns[source, RATE] <= fit.unknown_of(0))
    covariance = _covariance(fit)
    first = len(fit.unknowns) + 1 + fit.is_free[:source].sum()

    def reach(of_coefficient: float = 0, of_unknowns: ArrayLike = 0) -> float:
        """Give half the interval of a quantity with these slopes."""
        slopes = np.zeros(len(covariance))
        slopes[source] = of_coefficient
        slopes[first : first + fit.is_free[source].sum()] = np.broadcast_to(of_unknowns, 3)[fit.is_free[source]]
        return _INTERVAL * np.sqrt(max(slopes @ covariance @ slopes, 0))

    scale = np.exp(fit.unknowns[source, RATE])
    factor = scale / (dt if is_integrating else rate)
    gain = fit.solution.coefficients[source] * factor
    gain_reach = reach(factor, (gain * (1 - scale / rate), 0, 0))

    # The dead time is no less certain than the whole response is long.
    whole = dead_time + quick_lag + (0 if is_integrating else 1 / rate) + SHORTEST_LAG
    of_slow = np.array([-scale / rate**2, 0, 0])
    of_quick = np.array([0, 1, 0])
    lags = [(1 / rate, reach(0, of_slow)), (quick_lag, reach(0, of_quick))][is_integrating : 1 + bool(quick_lag)]
    if len(lags) == 2:
        # Where two lags are alike, their difference acts only by its square, and its slope says too little.
        of_difference = np.sqrt(2 * abs(1 / rate - quick_lag) * reach(0, of_slow - of_quick))
        lags = [(lag, min(own, (of_difference + reach(0, of_slow + of_quick)) / 2)) for lag, own in lags]

    is_determined = bool(gain_reach < np.log(_WIDEST) * abs(gain) and _significances(fit)[source] > _SIGNIFICANT)
    late = min(reach(0, np.arange(3) == DEAD_TIME), whole)
    return StepResponse(
        gain=_by_a_factor(gain, gain_reach) if is_determined else Estimate(gain, gain - gain_reach, gain + gain_reach),
        lags=tuple(_by_a_factor(dt * lag, dt * min(half, lag)) for lag, half in lags),
        dead_time=Estimate(dt * round(dead_time, 6), dt * max(dead_time - late, 0), dt * (dead_time + late)),
        is_integrating=is_integrating,
        is_determined=is_determined,
    )


def _widened(response: StepResponse, misfit: float) -> StepResponse:
    """The covariance holds only if the model's form is right. Where it is not, a gain may be off by the misfit."""
    if not response.is_determined:
        return response
    gain = response.gain
    least = _by_a_factor(gain, min(misfit, 1) * gain)
    return dataclasses.replace(response, gain=Estimate(gain, min(gain.low, least.low), max(gain.high, least.high)))


def _by_a_factor(value: float, reach: float) -> Estimate:
    """A gain or a lag that a log leaves open is more likely far above its estimate than far below."""
    return Estimate(value, *sorted(value * np.exp(np.array([-reach, reach]) / value)))


def _model_of(fit: Regression, dt: float) -> tuple[OutputModel, np.ndarray]:
    """Give the model, whose bias is the log's mean one, and what it leaves of each reading."""
    responses = []
    for source, flag in enumerate(map(any, fit.is_free)):
        response = _response_of(fit, source, dt)
        gain = response.gain
        # A disturbance that never moved is left without effect.
        reach = max(abs(gain), (gain.high - gain.low) / 2) if np.ptp(fit.log.inputs[:, source]) else 0
        doubtful = Estimate(gain, gain - reach, gain + reach)
        responses.append(dataclasses.replace(response, gain=gain if flag else doubtful, is_determined=flag))
    log = fit.log
    model = OutputModel(responses, 0.0, 0.0, float(log.outputs[:, fit.output].std()))
    cause = log.age if model.is_integrating else np.ones(len(log.age))
    bias, rest = fit.unexplained(model.response(log, dt), cause)
    return model._replace(bias=bias, error=float(np.sqrt(np.mean(rest**2)) + 1e-6 * model.spread)), rest


def _explains_more(fit: Regression, source: int) -> bool:
    """Tell whether the residual follows other responses to an input, straight or curved."""
    log = fit.log
    timing = fit.timing(fit.unknowns[source])
    signal = log.inputs[:, source] - log.inputs[0, source]
    lags = np.geomspace(0.5, log.age.max() / 8, 6)
    straight = [Timing(1 / lag, 0, late).forced(signal, log.age) for lag in lags for late in (0, timing.dead_time + 1)]
    level = fit.forced(source, fit.unknowns[source])
    curves = [signal**2, signal**3, signal * level, level**2, level**3]
    curved = [timing.forced(curve, log.age) for curve in curves]
    further = np.column_stack([*straight, *curved])
    # The spectrum has taken up whatever the model missed, so it is fitted again to what these leave.
    for _ in range(_ROUNDS):
        fit = fit.reweighed(further)
    known, _ = orthonormal(fit.jacobian)
    basis, _ = orthonormal(np.hstack([known, fit.whitened(further)]))
    residual = fit.solution.residual
    explained = ((basis.T @ residual) ** 2).sum() - ((known.T @ residual) ** 2).sum()
    return bool(explained > 2 * (basis.shape[1] - known.shape[1]) + _SIGNIFICANT)
