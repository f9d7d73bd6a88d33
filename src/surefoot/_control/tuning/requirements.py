"""A task's criteria as constraints: how far a controller falls short of each, in a form that a search can lower."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.controllers.spec import Scaling, setpoint_of
from surefoot._control.levels import is_on
from surefoot._control.namespace import namespace_of
from surefoot._control.plain_module import PlainModule
from surefoot._control.review import measures
from surefoot._control.simulation import Trace
from surefoot._control.tasks.cost import LOST_AT
from surefoot._control.tasks.criteria import Criterion, blamed_excess
from surefoot._control.tasks.figures import OF_LOADS, OF_MARGINS, OF_STEPS
from surefoot._control.tasks.problem import Problem
from surefoot._control.tuning.hunting import bands_in_ripples

KINDS = (
    "margins",
    "disk_of_all",
    "excess",
    "offset",
    "ripple",
    *OF_MARGINS,
    *OF_STEPS,
    *OF_LOADS,
    "iae",
    "following_error",
    "chatter",
    "movement",
    "starts",
)
"""A shortfall is of one of these. The gain, phase and delay margins are one."""
OF_MEANS = ("iae", "following_error", "chatter", "movement", "starts")
"""These are of all the episodes together. All but the following error are their means."""
_OF_OUTPUTS = ("iae", "following_error", "offset", *OF_STEPS, *OF_LOADS)
_OF_INPUTS = ("chatter", "movement", "starts", *OF_MARGINS)
OF_EXCESS = ("worst_case_excess", "broken_episodes", "broken_rate_bound", "time_outside")
# A review makes draws of its own, so tuning aims inside each bound by this share, and a mean's by this larger one.
_SPARE = 0.015
_SPARE_OF_A_MEAN = 0.04
# It aims this far inside each limit, and this much excess counts as a whole bound's, both in the limit's span.
_SPARE_EXCESS = 0.005
_WHOLE_EXCESS = 0.25
# With no set point, the cheapest controller presses on a limit in every episode, so it aims this far inside.
_SPARE_EXCESS_IN_A_BAND = 0.012
# An episode whose shortfall is below this is far from its limits.
_FAR_INSIDE = -0.7
# An overshoot is compared with its bound after this is added to both, since that bound may be 0.
_LEAST_OVERSHOOT = 0.01
# A penalty begins this far inside a bound. It is quadratic up to this much, and linear beyond.
_PENALTY_REACH = 0.02
_QUADRATIC_UP_TO = 0.15

Group = dict[str, Any]
"""It has an array [signal, ..., trial] for each kind of figure."""


class Shortfalls(NamedTuple):
    """How far a controller is from each criterion, as a share of its bound. Below 0 it is met.

    Attributes:
        of_means: They are of the mean episode, which is their one trial.
        of_episodes: They are of each episode.
        of_points: They are of each operating point.
        of_experiments: They are of each step of the set points or the loads, from rest.
    """

    of_means: Group
    of_episodes: Group
    of_points: Group
    of_experiments: Group

    def by_kind(self) -> Group:
        return self.of_means | self.of_episodes | self.of_points | self.of_experiments

    def worst(self) -> Any:
        each = [values.max(-1).max(0) for values in self.by_kind().values()]
        return functools.reduce(namespace_of(*each).maximum, each, -1.0)

    def violations(self) -> Group:
        """These are exact penalties, one for each kind."""
        return {kind: np.maximum(values, 0).max(-1).sum(0) for kind, values in self.by_kind().items()}

    def penalties(self, reach: float = _PENALTY_REACH) -> Group:
        """These are smooth penalties, which begin `reach` inside each bound."""
        penalties = {}
        for kind, values in self.by_kind().items():
            squares = (jnp.maximum(values + reach, 0) ** 2).sum(-1)
            beyond = jnp.sqrt(jnp.maximum(squares, _QUADRATIC_UP_TO**2)) - _QUADRATIC_UP_TO
            penalties[kind] = (jnp.minimum(squares, _QUADRATIC_UP_TO**2) / 2 + _QUADRATIC_UP_TO * beyond).sum()
        return penalties


class Requirements(PlainModule):
    """The bounds of the criteria that tuning can act on. Their numbers are arguments of compiled code.

    Attributes:
        bounds: For each kind that has a criterion, the bound of each signal. It is NaN for one that has none.
        tracked: The outputs that have a set point.
        places: Where those are among all the outputs.
        dt: The time between two ticks.
        levels: The levels of each input, if any has them.
        is_following: Whether an output follows a smooth profile.
        bands: What `bands_in_ripples` gives.
    """

    bounds: dict[str, Any]
    tracked: Scaling
    dt: Any
    places: tuple[int, ...] = eqx.field(static=True)
    levels: Any = None
    is_following: bool = eqx.field(static=True, default=False)
    bands: Any = None

    @classmethod
    def of(cls, problem: Problem) -> Self:
        spec = problem.spec
        bounds: dict[str, Any] = {}
        for criterion in problem.criteria:
            names = list(spec.tracked) if criterion.kind in _OF_OUTPUTS else spec.input_names
            if criterion.kind in OF_EXCESS:
                bound = criterion.bound if criterion.kind == "worst_case_excess" else 0
                if criterion.kind == "worst_case_excess" or "excess" not in bounds:
                    spare = _SPARE_EXCESS if spec.tracked else _SPARE_EXCESS_IN_A_BAND
                    bounds["excess"] = np.array([bound - spare], np.float32)
            elif criterion.key == "disk_margin":
                bounds["disk_of_all"] = np.array([_inside(criterion)], np.float32)
            elif criterion.kind in (*_OF_OUTPUTS, *_OF_INPUTS):
                of_signals = bounds.setdefault(criterion.kind, np.full(len(names), np.nan, np.float32))
                of_signals[names.index(criterion.signal)] = _inside(criterion)
        places = tuple(problem.process.outputs.index(name) for name in spec.tracked)
        dt = np.array(spec.dt, np.float32)
        return cls(
            bounds,
            Scaling.of(spec.tracked_outputs),
            dt,
            places,
            spec.guard.levels,
            bool(spec.followed),
            bands=bands_in_ripples(problem),
        )

    @property
    def has_margins(self) -> bool:
        return self.has_any((*OF_MARGINS, "disk_of_all"))

    @property
    def gain_margins(self) -> Any:
        """These are the gain margins that are asked of the inputs. One with no criterion has 1."""
        bounds = self.bounds.get("gain_margin", 1.0)
        return namespace_of(bounds).fmax(bounds, 1)

    def has_any(self, kinds: tuple[str, ...]) -> bool:
        return not self.bounds.keys().isdisjoint(kinds)

    def without(self, *kinds: str) -> Self:
        return dataclasses.replace(self, bounds={kind: x for kind, x in self.bounds.items() if kind not in kinds})

    def episode_figures(self, trace: Trace) -> Group:
        """Measure one noisy episode. Each figure has an entry for each of its signals."""
        figures = {"cost": trace.cost.sum()[None], "excess": jnp.full(1, -1.0), "is_lost": trace.excess[-1:] >= LOST_AT}
        if "excess" in self.bounds:
            figures["excess"] = blamed_excess(trace.excess).max()[None]
        if "iae" in self.bounds:
            figures["iae"] = self.dt * jnp.abs(self._errors(trace)).sum(-1)
        if "following_error" in self.bounds:
            figures["following_error"] = measures.peak_error(self._errors(trace))
        if "chatter" in self.bounds:
            figures["chatter"] = measures.chatter(trace.command.T)
        if "movement" in self.bounds:
            figures["movement"] = measures.movement(trace.command.T)
        if "starts" in self.bounds:
            figures["starts"] = measures.starts(is_on(self.levels, trace.command).T).astype(float)
        return figures

    def of_episodes(self, figures: Group, weights: Any) -> tuple[Any, Group, Group]:
        """Give the mean cost and the shortfalls, from figures that are [signal, ..., episode]."""
        xp = namespace_of(figures["cost"])

        def bound(kind: str) -> Any:
            return self.bounds[kind].reshape(-1, *[1] * (figures[kind].ndim - 1))

        def mean(kind: str) -> Any:
            if kind == "following_error":
                return figures[kind].max(-1, keepdims=True)
            return (figures[kind] * weights).sum(-1, keepdims=True)

        of_means = {kind: _beyond(mean(kind), bound(kind)) for kind in OF_MEANS if kind in self.bounds}
        excess = figures["excess"] - (bound("excess") if "excess" in self.bounds else 0)
        # Of episodes that are far from any limit, the dearer counts as the harder.
        dearness = _FAR_INSIDE + xp.arcsinh(figures["cost"]) / 100
        return mean("cost")[0, ..., 0], of_means, {"excess": xp.maximum(xp.arcsinh(excess / _WHOLE_EXCESS), dearness)}

    def of_experiment(self, trace: Trace, steps: Array, is_load: Array) -> Group:
        """Give the shortfalls of one response from the tick of its change. `steps` are those of the set points."""
        errors = self._errors(trace)
        is_step = (steps != 0) & ~is_load
        steps = jnp.where(is_step, steps, 1)
        bounds = self.bounds
        found = {}
        if "overshoot" in bounds:
            overshoot = measures.overshoot(errors, steps)
            found["overshoot"] = _beyond(overshoot + _LEAST_OVERSHOOT, bounds["overshoot"] + _LEAST_OVERSHOOT)
        if "peak_error" in bounds:
            found["peak_error"] = _beyond(measures.peak_error(errors), bounds["peak_error"])
        bands = {
            "settling_time": measures.SETTLED_BAND * jnp.abs(steps),
            "recovery_time": measures.recovery_band(errors, self.tracked.spans),
        }
        for kind in bands.keys() & bounds.keys():
            ticks = bounds[kind] / self.dt
            band = jnp.where(jnp.isnan(ticks), jnp.nan, (1 - 2 * _SPARE) * jax.lax.stop_gradient(bands[kind]))
            found[kind] = _beyond(measures.largest_after(errors, ticks[:, None]), band)
        return {kind: jnp.where(is_load if kind in OF_LOADS else is_step, x, -1) for kind, x in found.items()}

    def _errors(self, trace: Trace) -> Array:
        signals: Mapping[str, Array] = trace.signals
        return jnp.stack([signals[setpoint_of(name)] - signals[name] for name in self.tracked.names])


def _inside(criterion: Criterion) -> float:
    spare = _SPARE_OF_A_MEAN if criterion.kind in OF_MEANS else _SPARE
    return criterion.bound * (1 + spare if criterion.is_least else 1 - spare)


def _beyond(value: Any, bound: Any) -> Any:
    """It grows as a logarithm, so that one figure that is far out does not swamp the rest. With no bound it is −1."""
    xp = namespace_of(value, bound)
    has_bound = ~xp.isnan(bound)
    ratio = value / xp.where(has_bound, xp.maximum(bound, 1e-30), 1)
    return xp.where(has_bound, xp.log2(1 + ratio) - 1, -1)
