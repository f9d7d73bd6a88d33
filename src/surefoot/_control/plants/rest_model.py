"""The linear model that `Plant.linearize` hands to python-control."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from surefoot._control.plants.dynamics import Dynamics, Rates
from surefoot._control.plants.equilibrium import Aim, Equilibria, equilibria
from surefoot._control.plants.linear_plants import LinearPlants
from surefoot._control.plants.slopes import Names, Slopes, Surroundings, linearizer
from surefoot._control.ranges import Range
from surefoot._control.systems.realization import Realization
from surefoot._control.systems.sampling import in_series, pade, passing, side_by_side
from surefoot.errors import SettingError

# A held signal's scale is its distance from its start, and at least this share of its size.
_LEAST_SPAN = 1e-2


class RestRequest(NamedTuple):
    """Where a plant is to be linearised.

    Attributes:
        surroundings: The one point's starts, parameters and dead times.
        names: The outputs, followed by any other states that are held.
        held: The value of each output or state that is held.
        fixed: The value of each input that is given.
        inputs: The bounds of each input.
        usual: The command that holds the plant's start.
    """

    surroundings: Surroundings
    names: Names
    held: Mapping[str, float]
    fixed: Mapping[str, float]
    inputs: Mapping[str, Range]
    usual: np.ndarray


def rest_of(dynamics: Dynamics, request: RestRequest) -> Equilibria:
    """Find the one rest point, or else say how near the search came."""
    low, high = np.array(list(request.inputs.values())).T
    usual = np.array([request.fixed.get(name, x) for name, x in zip(request.inputs, request.usual, strict=True)])
    tracked = np.array([request.names.outputs.index(name) for name in request.held], int)
    wanted = np.array([list(request.held.values())], float)
    is_fixed = np.array([name in request.fixed for name in request.inputs])
    with linearizer(dynamics, request.names, request.surroundings) as slopes_at:
        start = slopes_at(np.zeros((1, slopes_at.size)), usual[None]).start
        outputs = slopes_at(start, usual[None]).outputs[0, tracked]
        spans = np.fmax(np.abs(wanted[0] - outputs), _LEAST_SPAN * np.abs(wanted[0]))
        aim = Aim(tracked, wanted, np.where(spans > 0, spans, 1), low, high, usual, is_fixed=is_fixed)
        found = equilibria(slopes_at, aim)
    if found.is_reachable[0]:
        return found
    where = _listed({**request.held, **request.fixed}) or "its usual command"
    if not found.rests[0]:
        raise SettingError(
            f"The plant has no rest point at {where}: within its inputs' bounds, some state keeps moving."
        )
    nearest = dict(zip(request.held, found.slopes.outputs[0, tracked], strict=True))
    nearest |= zip(request.inputs, found.commands[0], strict=True)
    raise SettingError(f"The plant cannot rest at {where}. The nearest rest within its bounds has {_listed(nearest)}.")


def continuous_model(slopes: Slopes, rates: Rates, delay: np.ndarray, pade_order: int) -> Realization:
    """Give the model whose unit of time is a tick, from the slopes of `Dynamics.as_rates` and dead times in ticks.

    The states that only hold a command for the outputs become the direct feedthrough, and a clock is left out.
    """
    latches = rates.latches
    a, b, c, e, f = (x[0] for x in (slopes.a, slopes.b, slopes.c, slopes.e, slopes.f))
    is_own = ~np.isin(np.arange(len(a)), latches)
    if rates.has_clock:
        is_own[-1] = False
    d = c[:, latches] if len(latches) else np.zeros((len(c), b.shape[1]))
    plant = Realization(a[is_own][:, is_own], np.hstack([b, e])[is_own], c[:, is_own], np.hstack([d, f]))
    return in_series(side_by_side([*(pade(ticks, pade_order) for ticks in delay), passing(e.shape[1])]), plant)


def with_late_outputs(model: Realization, delay: Sequence[float], pade_order: int) -> Realization:
    """Give a continuous model with a dead time in ticks on each output. Its own states still come first."""
    whole = in_series(model, side_by_side([pade(ticks, pade_order) for ticks in delay]))
    order = np.roll(np.arange(len(whole.a)), len(model.a))
    return Realization(whole.a[np.ix_(order, order)], whole.b[order], whole.c[:, order], whole.d)


def sampled_model(slopes: Slopes, delay: np.ndarray) -> Realization:
    """Give the exact model of a plant that is itself sampled, without the states that act on nothing."""
    system = LinearPlants.of(slopes, delay[None]).system(0)
    acts = (np.eye(len(system.a)) + system.a).any(0) | system.c.any(0)
    return system.projected(np.eye(len(acts))[acts], np.eye(len(acts))[:, acts])


def _listed(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value:.6g}" for name, value in values.items())
