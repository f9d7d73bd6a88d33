"""Models are fitted from the simple to the rich, and the simplest that is not clearly worse is chosen."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surefoot._control.identification.climb import NEGLIGIBLE, PROCESS, Climb
from surefoot._control.identification.ensembles import Family, ensemble_forecast
from surefoot._control.identification.process import StepResponse, forecast_of
from surefoot._control.identification.process_fitting import ProcessFit, fit_process, refitted_to
from surefoot._control.identification.stretches import Stretches
from surefoot._control.identification.validation import Forecast, Validation
from surefoot._control.plants.ensemble import Learnt
from surefoot._core.arrays import take_rows

# Lags describe an output if they leave under this share of its standard deviation.
_DESCRIBED = 0.4
# Where they leave over this share, richer models are tried even if nothing shows what is missing. That is not so
# in a closed loop, which hides its loads from the output but not from the misfit.
_POOR = 0.25
# A state-space model starts from its readings, so at least this share of the rows must have them.
_LEAST_READ = 0.5


class Rung(NamedTuple):
    """The model that was chosen.

    Attributes:
        kind: As `Fit` has it.
        tried: The forecast of each model that was fitted, before it had learnt from the held-out rows.
        used: The names of those that make up the model.
        window: The rows over which they were judged.
        delays: The shortest dead time of each input.
        process: As `Fit` has it.
        notes: A sentence on each thing that the user should know of.
        learnt: The arrays of a state-space model.
        is_rough: As `Fit` has it.
    """

    kind: str
    tried: dict[str, Forecast]
    used: list[str]
    window: float
    delays: dict[str, float]
    process: dict[tuple[str, str], StepResponse]
    notes: list[str]
    learnt: Learnt | None = None
    is_rough: bool = False

    def forecast(self, windows: Sequence[slice]) -> np.ndarray:
        return np.median([self.tried[name](windows) for name in self.used], 0)


class Ladder:
    """It fits gains, lags and dead times at once, and richer models only if those leave something to gain.

    Attributes:
        validation: What the models are judged on.
        process_models: The first rung's model of each output.
    """

    def __init__(
        self, log: Stretches, inputs: Sequence[str], outputs: Sequence[str], dt: float, is_closed_loop: bool
    ) -> None:
        self.validation = Validation(log)
        self._inputs = list(inputs)
        self._outputs = outputs
        self._dt = dt
        self._is_closed_loop = is_closed_loop
        self._fits = [fit_process(log, output, dt, is_closed_loop) for output in range(len(outputs))]
        self.process_models = [fit.model for fit in self._fits]

    def climbed(self, commands: Sequence[str], scale: float, seed: int) -> Rung:
        """Give the simplest model that is not clearly worse. `scale` is the log's time scale, in rows."""
        first = self._first_rung()
        log = self.validation.log.split_at_dropouts()
        if not any(map(self._leaves_room, self._fits)) or log.is_read.mean() < _LEAST_READ:
            return first

        summary = {pair: each for pair, each in first.process.items() if self._is_described(*pair)}
        signs = np.array([np.sign(each.gain) * (pair in summary) for pair, each in first.process.items()])
        signs = signs.reshape(len(self._outputs), len(self._inputs))
        # Where lags miss much of an output, their ramp may only make up for that, as for an integrator's bias.
        clear_drifts = [fit.drift * (fit.misfit < _DESCRIBED) for fit in self._fits]
        drifts = np.column_stack([fit.regression.ramp for fit in self._fits]) * clear_drifts
        family = Family(log, drifts, self.validation.is_learnt, scale, seed)
        climb = Climb(family, self.validation, first.forecast, signs, self._is_closed_loop)
        is_misleading = any(fit.has_more.any() and fit.misfit > _DESCRIBED for fit in self._fits)
        members = climb.members(has_process=not is_misleading and all(name in first.delays for name in commands))
        learnt = family.learnt(list(members.values())) if members else None
        if learnt is None or self._leaves_its_rest(learnt):
            return first._replace(tried=climb.tried)

        places, ticks = learnt.taps.T
        is_linear = members.keys() <= family.linear.keys()
        networks = [] if is_linear else members.values()
        is_rough = family.has_short_windows or climb.has_learnt_habits or any(map(family.runs_away, networks))
        return Rung(
            kind="linear" if is_linear else "network",
            tried=climb.tried,
            used=list(members),
            window=family.windows[-1],
            delays={name: self._dt * float(ticks[places == place].min()) for place, name in enumerate(self._inputs)},
            process=summary,
            notes=self._notes_on(clear_drifts),
            learnt=learnt,
            is_rough=is_rough,
        )

    def doubt_about(self, name: str, rung: Rung) -> str | None:
        """Say why the log does not show what an input does, if it does not."""
        source = self._inputs.index(name)
        if any(fit.model.responses[source].is_determined for fit in self._fits):
            return None
        if rung.learnt is not None and any(fit.has_more[source] for fit in self._fits):
            return None
        gains = [fit.open_gains[source] for fit in self._fits]
        clearest = int(np.argmax([abs(gain) / (gain.high - gain.low) for gain in gains]))
        low, high = gains[clearest].interval
        return (
            f"the effect of {name} is not clear of the noise and the drift, and its gain to {self._outputs[clearest]} "
            f"may be anything from {low:.2g} to {high:.2g}"
        )

    def _leaves_room(self, fit: ProcessFit) -> bool:
        if fit.has_more.any():
            return fit.misfit > NEGLIGIBLE
        is_determined = any(response.is_determined for response in fit.model.responses)
        can_be_judged = self.validation.held_out is not None and not self._is_closed_loop
        return is_determined and can_be_judged and fit.misfit > _POOR

    def _leaves_its_rest(self, learnt: Learnt) -> bool:
        """A single step shows one of its two levels only briefly, so a rich model may fit it and yet not rest there."""
        log = self.validation.log
        if self.validation.held_out is not None or not all(fit.regression.is_at_rest for fit in self._fits):
            return False
        still = take_rows(log, np.zeros(len(log.age), int))._replace(age=np.arange(len(log.age)))
        end = ensemble_forecast(learnt, still, slice(1, len(log.age)))[-1]
        return bool((np.abs(end - log.outputs[0]) > _POOR * log.outputs.std(0)).any())

    def _is_described(self, output: str, source: str) -> bool:
        fit = self._fits[self._outputs.index(output)]
        is_determined = fit.model.responses[self._inputs.index(source)].is_determined
        return is_determined and fit.misfit < _DESCRIBED

    def _notes_on(self, drifts: Sequence[float]) -> list[str]:
        sizes = {name: size for name, size in zip(self._outputs, drifts, strict=True) if size}
        return [f"{name} drifts by {size:.3g} over the log, which the gain leaves out." for name, size in sizes.items()]

    def _first_rung(self) -> Rung:
        log = self.validation.log
        early = self.process_models
        if self.validation.held_out is not None:
            early = [refitted_to(log.without(self.validation.held_out), fit, self._dt) for fit in self._fits]

        process: dict[tuple[str, str], StepResponse] = {}
        notes = self._notes_on([fit.drift for fit in self._fits])
        for output, fit in zip(self._outputs, self._fits, strict=True):
            process |= {(output, name): each for name, each in zip(self._inputs, fit.model.responses, strict=True)}
            if fit.model.is_integrating:
                notes.append(f"The log does not show {output} to settle, so it is taken to integrate.")
            if fit.has_more.any() and fit.misfit > NEGLIGIBLE:
                notes.append(f"Lags miss a part of {output}, but no richer model was clearly better. See the plot.")
        delays: dict[str, float] = {}
        for (_, name), response in process.items():
            if response.is_determined:
                delays[name] = min(float(response.dead_time), delays.get(name, math.inf))
        forecast = functools.partial(forecast_of, early, log, self._dt)
        return Rung(PROCESS, {PROCESS: forecast}, [PROCESS], math.inf, delays, process, notes)
