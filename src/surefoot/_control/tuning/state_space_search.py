"""A state-space law that starts from the best of some LQG designs."""

import contextlib
import itertools

import numpy as np

from surefoot._control.lqg import Lqg, Weights
from surefoot._control.tuning.anticipating import anticipating_state_space, first_terms
from surefoot._control.tuning.descent import Descent
from surefoot._control.tuning.trials import Pool
from surefoot._control.tuning.tunables import tunable_of
from surefoot.errors import SettingError

# The weights are first tried on this grid, and then moved one at a time by each of these factors.
_EFFORTS = (0.01, 0.1, 1.0, 10.0)
_OBSERVERS = (1.0, 10.0)
_SETPOINT_WEIGHTS = (1.0, 0.5)
_FACTORS = (3.0, 1.7)
# Missing a criterion by its whole bound multiplies the cost by 1 and this.
_WEIGHT = 2.0


def from_lqg(pool: Pool) -> Descent:
    """Give a descent that stands at the LQG with the best merit."""
    lqg = Lqg(pool.problem)
    terms = first_terms(pool.problem)
    merits: dict[Weights, float] = {}

    def descent_from(weights: Weights) -> Descent:
        controller = lqg(weights, is_scheduled=True)
        if terms:
            controller = anticipating_state_space(pool.problem, controller, terms)
        return Descent(pool, tunable_of(controller, pool.problem))

    def best_with(others: list[Weights]) -> Weights:
        for weights in others:
            merits[weights] = np.inf
            with contextlib.suppress(SettingError):
                cost, violation = descent_from(weights).standing()
                merits[weights] = np.nan_to_num(pool.stake.penalised(cost, _WEIGHT * violation), nan=np.inf)
        return min(merits, key=merits.__getitem__)

    grid = itertools.product(_EFFORTS, _OBSERVERS, _SETPOINT_WEIGHTS)
    best = best_with([Weights(effort, observer, setpoint=weight) for effort, observer, weight in grid])
    for factor, name in itertools.product(_FACTORS, ("effort", "observer", "integral")):
        best = best_with([best._replace(**{name: getattr(best, name) * factor**sign}) for sign in (1, -1)])
    return descent_from(best)
