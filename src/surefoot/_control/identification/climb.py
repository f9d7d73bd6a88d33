"""Above the first rung, each kind of model must be clearly better than the simpler ones on the held-out rows."""

import numpy as np

from surefoot._control.identification.ensembles import Family
from surefoot._control.identification.validation import Forecast, Validation
from surefoot._control.plants.predictor import Weights

PROCESS = "process"
# As a share of an output's standard deviation. No richer model is fitted to gain less than this.
NEGLIGIBLE = 0.03
# A model is clearly better than a simpler one if its held-out error is under this share of the simpler one's.
_CLEARLY_BETTER = 0.8
# Where nothing could be held out, a richer model gains by fitting the drift too, so it must reach this share.
_CLEARLY_BETTER_IN_SAMPLE = 0.5
# A member of an ensemble may have this many times the best one's error. Many middling ones err less than the best few.
_MOST_MEMBER_ERROR = 2.0
# These are places in the list of windows.
_SHORTEST = 0
_LONGEST = -1


class Climb:
    """It chooses among one log's models. A choice is a list of names, of which several make an ensemble."""

    def __init__(
        self, family: Family, validation: Validation, process: Forecast, signs: np.ndarray, is_closed_loop: bool
    ) -> None:
        """`process` is the first rung's forecast, and `signs` has each [output, input] whose sign it knows, or 0."""
        self._family = family
        self._validation = validation
        self._process = process
        self._is_closed_loop = is_closed_loop
        self._weights = dict(family.linear)
        simpler, richer = family.linear
        self._base = richer if self._is_clearly_better([richer], [simpler]) else simpler
        self._linear = family.finished(self._weights[self._base], self._base)
        self._signs = np.where(signs != 0, signs, family.signs(self._linear)[0])

    @property
    def tried(self) -> dict[str, Forecast]:
        return {name: self._forecast([name]) for name in (PROCESS, *self._weights)}

    def members(self, has_process: bool) -> dict[str, Weights]:
        """Give the members of the best choice, fitted to all rows. There are none if that is the first rung."""
        best = {}
        if self._is_sound(self._linear) and (not has_process or self._is_clearly_better([self._base], [PROCESS])):
            best = {self._base: self._linear}
        rivals = list(best) or [PROCESS]
        errors = self._validation.errors(self._forecast(rivals), self._family.windows[_LONGEST])
        if self._validation.held_out is None or (errors < NEGLIGIBLE * self._validation.log.outputs.std(0)).all():
            return best

        nonlinear = self._family.nonlinear(self._base)
        self._weights |= nonlinear
        scores = {name: self._error([name], _LONGEST) for name in nonlinear}
        names = [name for name, score in scores.items() if score <= _MOST_MEMBER_ERROR * min(scores.values())]
        if not self._is_clearly_better(names, rivals):
            return best
        finished = {name: self._family.finished(nonlinear[name], self._base) for name in names}
        sound = {name: weights for name, weights in finished.items() if self._is_sound(weights)}
        return sound if sound and self._is_clearly_better(list(sound), rivals) else best

    def _is_sound(self, weights: Weights) -> bool:
        """A model is sound if no gain has the wrong sign, and it runs away only where the linear one does."""
        if (self._family.signs(weights) * self._signs < 0).any():
            return False
        return self._family.runs_away(self._linear) or not self._family.runs_away(weights)

    def _is_clearly_better(self, names: list[str], rivals: list[str]) -> bool:
        """Under feedback, a model can gain over a long window by guessing the loads from the commands."""
        if self._is_closed_loop and self._error(names, _SHORTEST) > self._error(rivals, _SHORTEST):
            return False
        share = _CLEARLY_BETTER if self._validation.held_out else _CLEARLY_BETTER_IN_SAMPLE
        return self._error(names, _LONGEST) < share * self._error(rivals, _LONGEST)

    def _error(self, names: list[str], stage: int) -> float:
        """Give the geometric mean of the outputs' errors, over one of the windows."""
        errors = self._validation.errors(self._forecast(names), self._family.windows[stage])
        return float(np.exp(np.log(np.nan_to_num(errors, nan=np.inf) + 1e-100).mean()))

    def _forecast(self, names: list[str]) -> Forecast:
        return self._process if names == [PROCESS] else self._family.forecast([self._weights[name] for name in names])
