"""`identify` takes a log through its checks and a fit, to a model with its report."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from surefoot._control.identification.excitation import Excitation
from surefoot._control.identification.fit import Fit
from surefoot._control.identification.identified_plant import IdentifiedPlant
from surefoot._control.identification.ladder import Ladder, Rung
from surefoot._control.identification.logged_bounds import bounds_by_column, with_logged_ranges
from surefoot._control.identification.own_equations import DELAY, fit_parameters
from surefoot._control.identification.regressors import time_scale
from surefoot._control.identification.stretches import Stretches, frames_of, sample_times, stretches_of
from surefoot._control.identification.validation import Validation
from surefoot._control.plants.plant import Plant
from surefoot._control.ranges import Range, check_known, read_ranges
from surefoot._core.jax_settings import compile_cache
from surefoot._data.read_log import headings_in
from surefoot._settings.kinds import Integer, Optional, Real
from surefoot.errors import SettingError
from surefoot.errors._hints import brief

# The log may pass an input's bounds by this share of its range, as a noisy measurement of the input would.
_BEYOND_BOUNDS = 0.02
# An input that was only named has these bounds until the log is read.
_STAND_IN_BOUNDS = (0, 1)
# A model is useless if its error is this share of the output's standard deviation, or of holding the last reading.
_USELESS = 0.9
# For Gaussian noise, this factor turns the median absolute value into the standard deviation.
_MEDIAN_TO_STD = 1.483


class Signals(NamedTuple):
    """These name the columns of a log by their roles."""

    inputs: dict[str, Range]
    outputs: list[str]
    disturbances: list[str]
    """Only the disturbances that are measured are named."""

    @property
    def driven(self) -> list[str]:
        """A model is driven by the inputs and then the disturbances."""
        return [*self.inputs, *self.disturbances]


def identify(
    log: Any,
    *,
    inputs: Mapping[str, Sequence[float] | None] | Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    disturbances: Sequence[str] = (),
    time: str | Sequence[str] | None = None,
    dt: float | None = None,
    plant: Plant | None = None,
    seed: int = 0,
) -> IdentifiedPlant:
    """Find a plant from its log, taken in open or in closed loop.

    The model is the simplest that is not clearly worse, of three: a gain with lags and a dead time, a linear
    state-space model, and one with networks. One step is enough for the first. With `plant`, it is your own equations
    with their parameters fitted. A log that cannot tell how the plant responds is refused, with an experiment to make.

    Args:
        log: A path, a list of paths or a frame, as `read_log` takes it. Files that each hold every signal are runs of
            their own. It may have up to 200,000 rows of `dt`.
        inputs: The `(low, high)` of each actuator, by its column. One that is only named is kept to its range in the
            log, which on an integrating plant is widened to both sides of the command that holds it.
        outputs: The columns of the readings.
        disturbances: The columns of what moves the plant and is measured, but cannot be set.
        time: The column of the times, or those of a date and a clock.
        dt: The time between two rows, if the log has no times. Otherwise, a whole multiple of that to take as a tick.
        plant: Equations, whose names are those of the columns. Each parameter and dead time that is a range is fitted
            within it. It also gives `inputs`, `outputs` and `dt`.
        seed: The seed of the networks' first weights.

    Returns:
        The model. Its `process` has the gains, lags and dead times, and its `fit` says how good it is.

    Example:
        ```python
        import numpy as np
        import pandas as pd
        import surefoot

        valve, level = np.random.default_rng(0).uniform(0, 1, 30).repeat(10), [0.5]
        for opening in valve[:-1]:
            level.append(0.8 * level[-1] + 0.2 * opening)
        log = pd.DataFrame({"OP": valve, "PV": level})
        model = surefoot.identify(log, inputs={"OP": (0, 1)}, outputs=["PV"], dt=1)
        assert round(model.process["PV", "OP"].gain, 2) == 1
        ```
    """
    given = bounds_by_column(inputs)
    unbounded = [name for name, bounds in given.items() if bounds is None]
    signals = signals_of(given | dict.fromkeys(unbounded, _STAND_IN_BOUNDS), outputs, disturbances, plant)
    if dt is None and plant is not None:
        dt = plant.dt
    dt = Optional(Real(above=0)).read("dt", dt)
    if plant is not None and dt != plant.dt:
        raise SettingError(f"dt is {dt:g}, but the plant's is {plant.dt:g}. Leave it out.")
    rows, notes, dt = read_stretches(log, signals, time, dt)
    unbounded = unbounded if plant is None else []
    signals = signals._replace(inputs=with_logged_ranges(signals.inputs, unbounded, rows))
    with compile_cache(True):
        model = model_of(rows, signals, dt, Integer(0).read("seed", seed), notes, plant)
    return model._with_bounds_found(unbounded)


def read_stretches(log: object, signals: Signals, time: object, dt: float | None) -> tuple[Stretches, list[str], float]:
    """Read a log, and give its stretches, the notes on what was mended, and the model's sample time."""
    frames = frames_of(log, [*signals.driven, *signals.outputs], headings_in(time, "time"))
    log_dt, model_dt = sample_times(frames, dt)
    stretches, notes = stretches_of(frames, signals.driven, signals.outputs, log_dt, model_dt)
    return stretches, notes, model_dt


def model_of(
    rows: Stretches,
    signals: Signals,
    dt: float,
    seed: int,
    notes: Sequence[str] = (),
    plant: Plant | None = None,
    is_closed_loop: bool = False,
) -> IdentifiedPlant:
    """Climb the ladder, or fit the parameters of `plant`. Unless the loop is known to be closed, the log tells."""
    check_bounds(rows, signals.inputs)
    scale = time_scale(rows)
    excitation = Excitation(rows, signals.inputs, signals.outputs, dt, scale, notes)
    excitation.check()

    if plant is not None:
        validation = Validation(rows)
        fit = _fit_equations(plant, validation, signals, notes)
        _check_predicts(fit, validation, dt, excitation, signals)
        return IdentifiedPlant._of_equations(plant, fit)

    ladder = Ladder(rows, signals.driven, signals.outputs, dt, is_closed_loop or excitation.is_closed_loop)
    rung = ladder.climbed(list(signals.inputs), scale, seed)
    for name, logged in zip(signals.inputs, rows.inputs.T, strict=False):
        cause = ladder.doubt_about(name, rung)
        if cause is not None:
            raise excitation.refusal(cause, [name], least_step=np.ptp(logged))
    fit = _report(rung, ladder.validation, signals, dt, notes)
    pair = (*signals.outputs, *signals.inputs)
    if pair in fit.process:  # it is a single loop
        excitation.check_sign(fit.process[pair].gain)
    if rung.learnt is None:
        return IdentifiedPlant._of_process(ladder.process_models, dt, signals.inputs, fit)
    _check_predicts(fit, ladder.validation, dt, excitation, signals)
    return IdentifiedPlant._of_ensemble(rung.learnt, dt, signals.inputs, fit)


def signals_of(inputs: object, outputs: object, disturbances: object, plant: object) -> Signals:
    """Check the roles that the user has given to the columns. A plant supplies those that are left out."""
    signals = Signals(
        inputs=read_ranges("inputs", inputs),
        outputs=headings_in(outputs, "outputs"),
        disturbances=headings_in(disturbances, "disturbances"),
    )
    if isinstance(plant, Plant):
        signals = _completed_by(plant, signals)
    elif plant is not None:
        raise SettingError(f"plant must be a Plant, not {brief(plant)}.")

    has_inputs = signals.inputs and all(bounds.span for bounds in signals.inputs.values())
    if not signals.outputs or not has_inputs:
        raise SettingError('identify needs outputs, and inputs with their bounds, as in inputs={"OP": (0, 100)}.')
    names = [*signals.driven, *signals.outputs]
    if len(set(names)) < len(names):
        raise SettingError("A column can be only one of an input, an output and a disturbance.")
    return signals


def _completed_by(plant: Plant, given: Signals) -> Signals:
    """A disturbance that is among the plant's outputs is measured, so it drives the model and is not predicted."""
    check_known("inputs", given.inputs, plant.inputs, "input")
    check_known("outputs", given.outputs, plant.outputs, "output")
    check_known("disturbances", given.disturbances, plant._disturbances, "disturbance")
    measured = [name for name in plant.outputs if name in plant._disturbances]
    disturbances = list(dict.fromkeys([*given.disturbances, *measured]))
    outputs = [name for name in given.outputs or plant.outputs if name not in disturbances]
    return Signals(plant.inputs, outputs, disturbances)


def check_bounds(log: Stretches, bounds: Mapping[str, Range]) -> None:
    """Refuse a log in which an input leaves its bounds."""
    for (name, allowed), values in zip(bounds.items(), log.inputs.T, strict=False):
        if np.abs(values - allowed.middle).max() > (0.5 + _BEYOND_BOUNDS) * allowed.span:
            raise SettingError(
                f"In the log, {name} runs from {values.min():g} to {values.max():g}, past its bounds {tuple(allowed)}. "
                "Give the true bounds, or blank out a fault code."
            )


def _fit_equations(plant: Plant, validation: Validation, signals: Signals, notes: Sequence[str]) -> Fit:
    found = fit_parameters(plant, validation, signals.disturbances, signals.outputs)
    prefix = f"{DELAY}/"
    delays = {name: each.middle for name, each in found.intervals.items() if name.startswith(prefix)}
    rung = Rung(
        kind="equations",
        tried={"equations": lambda windows: found.simulated},
        used=["equations"],
        window=math.inf,
        delays={name.removeprefix(prefix): dead_time for name, dead_time in delays.items()},
        process={},
        notes=found.notes,
    )
    fit = _report(rung, validation, signals, plant.dt, notes)
    intervals = {name: (each.low, each.high) for name, each in found.intervals.items()}
    return dataclasses.replace(fit, parameters=intervals)


def _check_predicts(fit: Fit, validation: Validation, dt: float, excitation: Excitation, signals: Signals) -> None:
    """An output may hardly move in the held-out rows, so holding its last reading is judged on the whole log too."""
    of_whole_log = validation.errors(validation.holding, round(fit.window / dt), is_whole=True)
    for name, holding in zip(signals.outputs, of_whole_log, strict=True):
        if fit.window_rmse[name] < _USELESS * min(fit.std[name], max(fit.holding_rmse[name], holding)):
            return
    raise excitation.refusal("no model predicts it better than its mean or its last reading do", list(signals.inputs))


def _report(rung: Rung, validation: Validation, signals: Signals, dt: float, notes: Sequence[str]) -> Fit:
    log = validation.log

    def by_output(values: np.ndarray) -> dict[str, float]:
        finite = np.nan_to_num(values, nan=np.finfo(float).max)
        return dict(zip(signals.outputs, finite.tolist(), strict=True))

    members = {}
    for name, forecast in rung.tried.items():
        members[name] = {"rmse": by_output(validation.errors(forecast, rung.window)), "used": name in rung.used}
    held_out = validation.held_out
    if held_out is None:
        notes = [*notes, "The inputs move at one place alone, so no part of the log could be held out."]
    drawn = validation.windows(rung.window, is_whole=True)
    is_drawn = validation.flags_of(drawn)[:, None]

    return Fit(
        rmse=by_output(validation.errors(rung.forecast)),
        window=dt * max(window.stop - window.start for window in validation.windows(rung.window)),
        window_rmse=by_output(validation.errors(rung.forecast, rung.window)),
        std=by_output(log.outputs.std(0)),
        members=members,
        parameters={},
        delay=rung.delays,
        noise=by_output(np.array([_noise_std(log, output) for output in range(len(signals.outputs))])),
        ranges=_ranges_in(log, signals),
        notes=[*notes, *rung.notes],
        kind=rung.kind,
        process=rung.process,
        holding_rmse=by_output(validation.errors(validation.holding, rung.window)),
        held_out=held_out and (dt * held_out.start, dt * held_out.stop),
        is_rough=rung.is_rough,
        _curves={
            "time": dt * np.arange(len(log.age)),
            "inputs": log.inputs,
            "simulated": np.where(is_drawn, [rung.tried[name](drawn) for name in rung.used], np.nan),
            "logged": np.where(log.is_read, log.outputs, np.nan),
        },
    )


def _noise_std(log: Stretches, output: int) -> float:
    """A third difference of white noise has 20 times its variance, and the median is blind to the plant's own moves.

    A sensor that is read more often than it measures repeats itself, so only every so many readings count.
    """
    readings = log.outputs[log.is_read[:, output], output]
    runs = np.diff(np.flatnonzero(np.diff(readings, prepend=np.nan, append=np.nan)))
    stride = min(int(np.median(runs)), len(readings) // 10)
    return float(_MEDIAN_TO_STD * np.median(np.abs(np.diff(readings[::stride], 3))) / np.sqrt(20))


def _ranges_in(log: Stretches, signals: Signals) -> dict[str, tuple[float, float]]:
    names = [*signals.driven, *signals.outputs]
    columns = np.hstack([log.inputs, log.outputs]).T
    return {name: (float(column.min()), float(column.max())) for name, column in zip(names, columns, strict=True)}
