"""A plant that was found from a log, and its file."""

import copy
import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from surefoot._control.identification.ensembles import ensemble_forecast
from surefoot._control.identification.fit import Fit
from surefoot._control.identification.logged_bounds import around, note_on
from surefoot._control.identification.own_equations import DELAY
from surefoot._control.identification.process import OutputModel, Responses, StepResponse, forecast_of
from surefoot._control.identification.process_plant import parts_of
from surefoot._control.identification.stretches import Stretches
from surefoot._control.identification.usual_task import UsualTask, noise_between
from surefoot._control.plants.dead_time import DeadTime
from surefoot._control.plants.dynamics import Dynamics
from surefoot._control.plants.ensemble import MEMBER, MOMENT, Ensemble, Learnt, Units, Visited, gain_of, load_of
from surefoot._control.plants.lags import Lags
from surefoot._control.plants.plant import Plant, series_of
from surefoot._control.plants.predictor import Past, Predictor, Weights
from surefoot._control.ranges import Range
from surefoot._control.tasks.criteria import MARGINS_IN_A_MODEL
from surefoot._control.tasks.task import Task
from surefoot._files.outputs import arrays_path, make_folder_of
from surefoot._files.storage import MODEL_FORMAT, read_arrays, write_arrays
from surefoot._settings.kinds import Keywords, Real
from surefoot.errors import RunFolderError, SettingError

# A state-space model's gains may be wrong by the share that its error has of holding the last reading, within these.
_GAIN_REACH = (0.1, 0.3)
# In ticks. Its dead times are found to the nearest one.
_DEAD_TIME_REACH = 0.5
# A model of format 1 has this share on its gains, and none on its dead times.
_FIRST_GAIN_REACH = 0.15
# Each input has a load of up to this many of its standard deviations, so that a controller must reject one.
_LOAD = 0.2
# These fields of `Learnt` are saved as one array for each of their own fields.
_PARTS = {
    "predictor": Predictor,
    "members": Weights,
    "starts": Past,
    "inputs": Units,
    "outputs": Units,
    "visited": Visited,
}


class IdentifiedPlant(Plant):
    """A plant that `identify` found from a log. A `Task` takes it like any other.

    What the log leaves open is the ranges of its parameters and dead times, so a design holds across them.

    Attributes:
        fit: How good it is.
    """

    fit: Fit
    _process_models: Sequence[OutputModel] = ()

    @property
    def process(self) -> dict[tuple[str, str], StepResponse]:
        """The `StepResponse` of each output to each input, as in `model.process["PV", "OP"].gain`.

        Beside a state-space model they are a summary, which leaves out each output that lags cannot describe.
        """
        return Responses(self.fit.process)

    @property
    def _is_rough(self) -> bool:
        return self.fit.is_rough

    def task(self, *, period: float | None = None, **keywords: Any) -> Task:
        """Make a task on the model, in which what is not given follows from the log and from `process`.

        Its set points lie around the middle of the log, and each input meets loads of a fifth of its logged range. It
        asks for a gain margin of 2 and a phase margin of 45°, at the worst point of the model's ranges.

        Args:
            period: The time between two ticks of the controller. By default it is a round multiple of the log's, and
                at most a sixth of the dead time and the second lag. A state-space model holds only for its own `dt`.
            **keywords: Any of `Task`'s. `disturbances` and `criteria` go beside the usual ones, or in their place.

        Returns:
            The task. Its `plant` is the model at that period.
        """
        usual = UsualTask(self.fit, self.inputs, self.dt)
        keywords = {name: value for name, value in keywords.items() if value is not None}
        if period is None:
            period = usual.period(keywords.get("duration"))
        plant = self._at_period(Real(above=0).read("period", period))
        if "duration" not in keywords:
            keywords["duration"] = usual.duration()
        if "setpoints" not in keywords:
            keywords["setpoints"] = usual.setpoints()
            # A start from afar would outweigh the rest of its episode.
            plant._dynamics = plant._dynamics.starting_within(keywords["setpoints"])
        loads = {name: each for name, each in usual.loads().items() if name in plant._disturbances}
        for name, defaults in (("disturbances", loads), ("criteria", MARGINS_IN_A_MODEL)):
            keywords[name] = defaults | Keywords().read(name, keywords.get(name, {}))
        return Task(plant, **keywords)

    def _at_period(self, period: float) -> "IdentifiedPlant":
        if math.isclose(period, self.dt):
            return copy.copy(self)
        if not self._process_models:
            raise SettingError(f"This model holds only for a period of {self.dt:g}. Identify it with dt={period:g}.")
        models = [each.for_longer_rows(period / self.dt) for each in self._process_models]
        fit = dataclasses.replace(self.fit, noise=noise_between(self.fit, max(round(period / self.dt), 1)))
        return self._of_process(models, period, self.inputs, fit)

    def _with_bounds_found(self, names: Sequence[str]) -> "IdentifiedPlant":
        """Finish the bounds that were taken from the log, and say so in the fit."""
        plant = self
        if names and any(each.is_integrating for each in self._process_models):
            balance = dict(zip(self.inputs, self._rest.tolist(), strict=True))
            widened = {name: around(self.inputs[name], balance[name]) for name in names}
            plant = self._of_process(self._process_models, self.dt, self.inputs | widened, self.fit)
        notes = [*self.fit.notes, *(note_on(name, plant.inputs[name]) for name in names)]
        return plant._with_fit(dataclasses.replace(self.fit, notes=notes))

    @classmethod
    def _of_process(
        cls, models: Sequence[OutputModel], dt: float, inputs: Mapping[str, Range], fit: Fit
    ) -> "IdentifiedPlant":
        dynamics, parameters, delays = parts_of(models, dt, inputs, fit)
        stds = fit._curves["inputs"].std(0)
        plant = cls._of(dynamics, dt, inputs, fit, parameters, delays, stds, dynamics.rest)
        plant._starts = {MOMENT: Range(0, 1)}
        plant._process_models = models
        return plant

    @classmethod
    def _of_ensemble(cls, learnt: Learnt, dt: float, inputs: Mapping[str, Range], fit: Fit) -> "IdentifiedPlant":
        measured = [name for name in fit.ranges if name not in (*inputs, *fit.rmse)]
        dynamics = Ensemble(learnt, tuple(inputs), tuple(measured), tuple(fit.rmse))
        gain_reach = _FIRST_GAIN_REACH
        delay_reach = 0.0
        if fit.holding_rmse:
            shares = [error / fit.holding_rmse[name] for name, error in fit.window_rmse.items()]
            gain_reach = float(np.clip(np.mean(shares), *_GAIN_REACH))
            delay_reach = _DEAD_TIME_REACH
        parameters = {MEMBER: Range(0, len(learnt.members.linear))}
        parameters |= {gain_of(name): Range(1 - gain_reach, 1 + gain_reach) for name in inputs}
        delays = {}
        for name, ticks in zip(inputs, dynamics.shortest_delays, strict=False):
            delays[name] = Range(dt * max(ticks - delay_reach, 0), dt * (ticks + delay_reach))
        plant = cls._of(dynamics, dt, inputs, fit, parameters, delays, learnt.inputs.stds, learnt.rest)
        plant._starts = {MOMENT: Range(0, len(learnt.starts.outputs))}
        return plant

    @classmethod
    def _of(
        cls,
        dynamics: Dynamics,
        dt: float,
        inputs: Mapping[str, Range],
        fit: Fit,
        parameters: Mapping[str, Range],
        delays: Mapping[str, Range],
        input_stds: np.ndarray,
        rest: np.ndarray,
    ) -> "IdentifiedPlant":
        plant = cls.__new__(cls)
        measured = {name: each for name, each in fit.ranges.items() if name not in (*inputs, *fit.rmse)}
        loads = {load_of(name): (-most, most) for name, most in zip(inputs, _LOAD * input_stds, strict=False)}
        for name in (*parameters, *loads):
            if name in fit.ranges:
                raise SettingError(f"A model needs the name {name!r} for itself. Rename that column.")
        plant._declare(dt, inputs, parameters, loads | measured, delays)
        plant._finish(dynamics, [*fit.rmse, *measured], fit.noise, rest[: len(inputs)])
        return plant._with_fit(fit)

    @classmethod
    def _of_equations(cls, own: Plant, fit: Fit) -> "IdentifiedPlant":
        plant = cls.__new__(cls)
        found = {name: Range(*each) for name, each in fit.parameters.items()}
        vars(plant).update(vars(own))
        plant._parameters = {name: found.get(name, each) for name, each in own._parameters.items()}
        delays = {name: found.get(f"{DELAY}/{name}") for name in own.inputs}
        delay = next(iter(delays.values())) if own._dead_time.is_shared else delays
        plant._dead_time = DeadTime.read(delay, own.inputs, own.dt)
        return plant._with_fit(fit)

    def _with_fit(self, fit: Fit) -> "IdentifiedPlant":
        self.fit = fit
        self._logged = {name: Range(*each) for name, each in fit.ranges.items()}
        self._held_out_errors = fit.window_rmse
        return self

    def simulate(
        self, inputs: Mapping[str, Any], *, parameters: Mapping[str, float] | None = None, past: Any = None
    ) -> dict[str, Any]:
        """Give the response to given inputs. That of an ensemble is the median of its members'.

        Args:
            inputs: A value for each tick, of every input and of any disturbance.
            parameters: As for any plant. A state-space model has none.
            past: The rows just before, one for each tick, with every input and output: a frame, or a dict of arrays.
                They set the state. Without them, a model starts at rest near the middle of its log.

        Returns:
            An array for each output. Row k is the reading before input k acts.
        """
        if not isinstance(self._dynamics, Ensemble | Lags):
            if past is None:
                return super().simulate(inputs, parameters=parameters)
            return self._after(past, inputs, parameters)
        if not parameters:
            return self._forecast(self._dynamics, inputs, past)
        if isinstance(self._dynamics, Ensemble):
            raise SettingError("An ensemble has no parameters of its own to set.")
        if past is not None:
            raise SettingError(
                "A past sets the state of the model as it was fitted. Give past or parameters, not both."
            )
        return super().simulate(inputs, parameters=parameters)

    def _forecast(self, dynamics: Ensemble | Lags, inputs: Mapping[str, Any], past: Any) -> dict[str, Any]:
        names = [*dynamics.commands, *dynamics.disturbances]
        series = series_of(inputs, self.inputs, dynamics.disturbances)
        series |= {name: np.clip(series[name], *bounds) for name, bounds in self.inputs.items()}
        count = len(series[names[0]])
        before = np.array([dynamics.calm]) if past is None else _columns(past, [*names, *dynamics.outputs])
        past_inputs, past_outputs = np.split(before, [len(names)], 1)
        # A disturbance that is not given stays at its last value.
        held = {name: np.full(count, value) for name, value in zip(names, past_inputs[-1], strict=True)}
        coming = held | series
        driven = np.vstack([past_inputs, np.column_stack(list(coming.values()))])
        outputs = np.pad(past_outputs, [(0, count), (0, 0)], "edge")
        log = Stretches(driven, outputs, np.isfinite(outputs), np.arange(len(outputs)))
        window = slice(len(before), len(outputs))
        if isinstance(dynamics, Lags):
            simulated = forecast_of(self._process_models, log, self.dt, [window])
        else:
            simulated = ensemble_forecast(dynamics.learnt, log, window)
        measured = {name: coming[name] for name in dynamics.disturbances}
        return dict(zip(dynamics.outputs, simulated[window].T, strict=True)) | measured

    def _after(self, past: Any, inputs: Mapping[str, Any], parameters: Mapping[str, float] | None) -> dict[str, Any]:
        """The equations run through the past, from its first readings."""
        series = series_of(inputs, self.inputs, self._disturbances)
        states = [x for x in self.fit.rmse if x in self._starts]
        before = _columns(past, [*series, *states])
        whole = {name: np.append(x, values) for (name, values), x in zip(series.items(), before.T, strict=False)}
        starts = dict(zip(states, before[0, len(series) :], strict=True))
        response = super().simulate(whole, parameters=starts | dict(parameters or {}))
        return {name: x[len(before) :] for name, x in response.items()}

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write it as one file, which `load_model` reads, and which the command line takes as a plant.

        Args:
            path: A file that ends in `.safetensors`. If one is there, it is replaced only if it is a saved model.

        Returns:
            Its path.
        """
        path = arrays_path(path, "model")
        make_folder_of(path)
        arrays = {f"curves/{name}": curve for name, curve in self.fit._curves.items()}
        record = vars(self.fit).copy()
        del record["_curves"]
        record["process"] = [[*pair, response._as_record()] for pair, response in self.process.items()]
        if self._process_models:
            arrays["process"] = np.array([model[1:] for model in self._process_models])
        if isinstance(self._dynamics, Ensemble):
            for name, part in self._dynamics.learnt._asdict().items():
                if part is None:
                    continue
                if name in _PARTS:
                    arrays |= {f"{name}/{field}": array for field, array in part._asdict().items()}
                else:
                    arrays[name] = part
        write_arrays(path, arrays, {"format": MODEL_FORMAT, "model": record, "dt": self.dt, "inputs": self.inputs})
        return path


def load_model(path: str | os.PathLike[str], *, plant: Plant | None = None) -> IdentifiedPlant:
    """Read a model that `save` wrote. This imports no code.

    Args:
        path: Its file.
        plant: The equations that it was fitted with, if it was.

    Returns:
        The model.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise RunFolderError(f"There is no model at {path}. Make one with identify.")
    arrays, record = read_arrays(path, "model")

    def under(title: str) -> dict[str, np.ndarray]:
        return {name.partition("/")[2]: x for name, x in arrays.items() if name.startswith(f"{title}/")}

    fields = dict(record["model"])
    for key in ("parameters", "ranges"):
        fields[key] = {name: tuple(ends) for name, ends in fields[key].items()}
    fields["process"] = {(*pair,): StepResponse._of_record(each) for *pair, each in fields.get("process", ())}
    fields["held_out"] = fields.get("held_out") and tuple(fields["held_out"])
    if "taps" not in arrays:
        fields.setdefault("kind", "equations")
    fit = Fit(**fields, _curves=under("curves"))
    inputs = {name: Range(*x) for name, x in record["inputs"].items()}
    if "process" in arrays:
        models = []
        for name, numbers in zip(fit.rmse, arrays["process"].tolist(), strict=True):
            models.append(OutputModel([each for (output, _), each in fit.process.items() if output == name], *numbers))
        return IdentifiedPlant._of_process(models, record["dt"], inputs, fit)
    if "taps" in arrays:
        parts = {name: kind(**under(name)) for name, kind in _PARTS.items() if under(name)}
        learnt = Learnt(**parts, rest=arrays["rest"], taps=arrays["taps"])
        return IdentifiedPlant._of_ensemble(learnt, record["dt"], inputs, fit)
    if not isinstance(plant, Plant) or list(plant.inputs) != list(record["inputs"]):
        raise SettingError(f"{path} holds the parameters of your own equations, so pass that Plant again as plant=.")
    return IdentifiedPlant._of_equations(plant, fit)


def _columns(past: Any, names: list[str]) -> np.ndarray:
    """Give the named columns of the past. A dropout keeps the value before it."""
    try:
        columns = np.column_stack([np.atleast_1d(np.asarray(past[name], float)) for name in names])
    except (LookupError, TypeError, ValueError):
        raise SettingError(f"past must be a frame or a dict with as many rows of each of {names}.") from None
    if not np.isfinite(columns).any(0).all():
        raise SettingError(f"past must have at least one reading of each of {names}.")
    known = np.where(np.isfinite(columns), np.arange(len(columns))[:, None], np.isfinite(columns).argmax(0))
    return np.take_along_axis(columns, np.maximum.accumulate(known), 0)
