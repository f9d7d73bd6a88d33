"""Above the first rung, each kind of model must be clearly better than the simpler ones on the held-out rows."""

import functools
import math

import numpy as np

from surefoot._control.identification.ensembles import LINEAR, SECOND_ORDER, Family, MemberDesign
from surefoot._control.identification.validation import Forecast, Validation
from surefoot._control.plants.predictor import Weights

PROCESS = "process"
# As a share of an output's standard deviation. No richer model is fitted to gain less than this.
NEGLIGIBLE = 0.03
# A model is clearly better than another if its error is under this share of the other's. That is the geometric mean
# of the shares on the held-out rows, where a drift may favour either, and on the whole log, where overfitting pays.
_CLEARLY_BETTER = 0.8
# On the held-out rows alone it may be a little worse, since one quarter may show nothing that the simpler one lacks.
_HELD_OUT = 1.1
# In a closed loop it must win there too, since the commands tell of the loads, and a model can learn those by heart.
_HELD_OUT_UNDER_FEEDBACK = 0.9
# Where nothing could be held out, a richer model gains by fitting the drift too, so it must reach this share.
_BETTER_IN_SAMPLE = 0.5
# A member of an ensemble may have this many times the best one's error. Many middling ones err less than the best few.
_MOST_MEMBER_ERROR = 2.0
# These are places in the list of windows.
_SHORTEST = 0
_LONGEST = -1


class Climb:
    """It chooses among one log's models. A choice is a list of names, of which several make an ensemble."""

    has_learnt_habits = False
    """It is true if the networks that were chosen saw the signals of a closed loop move."""

    def __init__(
        self, family: Family, validation: Validation, process: Forecast, signs: np.ndarray, is_closed_loop: bool
    ) -> None:
        """`process` is the first rung's forecast, and `signs` has each [output, input] whose sign it knows, or 0."""
        self._family = family
        self._validation = validation
        self._process = process
        self._is_closed_loop = is_closed_loop
        self._members = dict(family.linear)
        # Feedback lives on the quick response, which a model of too low an order gives up for the slow one.
        self._linear = SECOND_ORDER if self._is_clearly_better([SECOND_ORDER], [LINEAR]) else LINEAR
        self._signs = np.where(signs != 0, signs, family.signs(self._members[self._linear].finished)[0])

    @property
    def tried(self) -> dict[str, Forecast]:
        return {name: self._forecast([name]) for name in (PROCESS, *self._members)}

    def members(self, has_process: bool) -> dict[str, Weights]:
        """Give the members of the best choice, fitted to all rows. There are none if that is the first rung."""
        best = [PROCESS]
        if self._is_sound(self._linear) and (not has_process or self._is_clearly_better([self._linear], best)):
            best = [self._linear]
        errors = self._validation.errors(self._forecast(best), self._family.windows[_LONGEST])
        if self._validation.held_out and (errors > NEGLIGIBLE * self._validation.log.outputs.std(0)).any():
            best = self._with_networks(best)
        return {name: self._members[name].finished for name in best if name != PROCESS}

    def _with_networks(self, best: list[str]) -> list[str]:
        """Give the first ensemble that is clearly better than `best`, or else that.

        Under feedback, a network that sees the signals move also learns the loads and the controller's habits. It
        then fits the log more closely, and may run away under another controller. So the levels are tried first.
        """
        is_under_feedback = self._is_closed_loop and self._linear == LINEAR
        if is_under_feedback:
            of_levels = self._ensemble(self._family.designs_of_levels())
            if of_levels and self._is_clearly_better(of_levels, best):
                return of_levels
        richest = self._ensemble(self._family.designs(self._linear))
        if not richest or not self._is_clearly_better(richest, best):
            return best
        self.has_learnt_habits = is_under_feedback
        return richest

    def _ensemble(self, designs: list[MemberDesign]) -> list[str]:
        """Fit the networks, and give those that are sound, and fit the whole log nearly as well as the best."""
        first = len(self._members) - len(self._family.linear) + 1
        nonlinear = {f"network {number}": each for number, each in enumerate(self._family.networks(designs), first)}
        self._members |= nonlinear
        errors = {}
        for name in filter(self._is_sound, nonlinear):
            errors[name] = self._error(self._family.forecast([nonlinear[name].finished]), _LONGEST, is_whole=True)
        return [name for name, error in errors.items() if error <= _MOST_MEMBER_ERROR * min(errors.values())]

    def _is_sound(self, name: str) -> bool:
        """A model is sound if no gain has the wrong sign, and it runs away only where the linear one does."""
        family = self._family
        weights = self._members[name].finished
        if (family.signs(weights) * self._signs < 0).any():
            return False
        return not family.runs_away(weights) or family.runs_away(self._members[self._linear].finished)

    def _is_clearly_better(self, names: list[str], rivals: list[str]) -> bool:
        @functools.cache
        def ratio(stage: int, is_whole: bool) -> float:
            own, rival = (self._error(self._forecast(each), stage, is_whole) for each in (names, rivals))
            return own / rival

        def mean_ratio(stage: int) -> float:
            return math.sqrt(ratio(stage, is_whole=False) * ratio(stage, is_whole=True))

        # Under feedback, a model can gain over a long window by guessing the loads from the commands.
        deciding = _SHORTEST if self._is_closed_loop else _LONGEST
        share = _CLEARLY_BETTER if self._validation.held_out else _BETTER_IN_SAMPLE
        overall = math.sqrt(mean_ratio(deciding) * mean_ratio(_LONGEST))
        holds_up = ratio(deciding, is_whole=False) < (_HELD_OUT_UNDER_FEEDBACK if self._is_closed_loop else _HELD_OUT)
        return holds_up and max(mean_ratio(deciding), overall) < share

    def _error(self, forecast: Forecast, stage: int, is_whole: bool) -> float:
        """Give the geometric mean of the outputs' errors, over one of the windows."""
        errors = self._validation.errors(forecast, self._family.windows[stage], is_whole)
        return float(np.exp(np.log(np.nan_to_num(errors, nan=np.inf) + 1e-100).mean()))

    def _forecast(self, names: list[str]) -> Forecast:
        if names == [PROCESS]:
            return self._process
        return self._family.forecast([self._members[name].early for name in names])
