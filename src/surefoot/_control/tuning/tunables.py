"""Which numbers of each kind of controller are tuned, and on what scale."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from surefoot._control.controllers.anticipation import Term
from surefoot._control.controllers.controller import Controller, bound_to, guarded_law, unbound
from surefoot._control.controllers.law import Law
from surefoot._control.controllers.own_law import OwnLaw
from surefoot._control.controllers.pid import PID
from surefoot._control.controllers.pid_law import PidLaw
from surefoot._control.controllers.pid_loops import GAINS, GainSchedule, Loop, lists_of
from surefoot._control.controllers.spec import ControllerSpec, setpoint_of
from surefoot._control.controllers.state_space import StateSpace
from surefoot._control.namespace import namespace_of
from surefoot._control.plain_module import PlainModule
from surefoot._control.tasks.problem import Problem
from surefoot._control.tuning.anticipation_coordinates import AnticipationCoordinates, tuned_terms
from surefoot._control.tuning.state_space_coordinates import StateSpaceCoordinates
from surefoot.errors import SettingError

# A unit moves a number by this share of its own size, and by this share of the usual size in its array.
_OF_ITS_OWN = 0.7
_OF_ITS_ARRAY = 0.3
# It moves a bias by this share of its input's range.
_BIAS_SHARE = 0.2
# Where the task has no set point, it moves a PID's own by this share of its output's span.
_SETPOINT_SHARE = 0.1
# The quasi-Newton steps take time in the cube of this.
_MOST_NUMBERS = 1000
_BREAKPOINTS = 3


class Coordinates(Protocol):
    """A pytree that makes a law of a vector of numbers of about 1. The origin is the controller that was given."""

    @property
    def size(self) -> int: ...

    def law(self, vector: Any) -> Law:
        """This can be traced, and it also takes NumPy's arrays."""


class Tunable(NamedTuple):
    coordinates: Coordinates
    controller: Callable[[Any], Controller]
    """It makes the bound controller of a law."""
    parameters: int
    """This many numbers can change."""


class _EachByItself(PlainModule):
    """Each number v of some arrays becomes v·exp(factor·x) + step·x, for a coordinate x of its own.

    Attributes:
        origin: The law to start from.
        steps: How far a unit moves each number.
        factors: By what logarithm a unit multiplies each number, which then keeps its sign.
        places: Where the arrays are among the law's leaves.
    """

    origin: Law
    steps: Any
    factors: Any
    places: tuple[int, ...] = eqx.field(static=True)

    @property
    def size(self) -> int:
        return len(self.steps)

    def law(self, vector: Any) -> Law:
        xp = namespace_of(vector, self.steps)
        leaves, structure = jax.tree.flatten(self.origin)
        arrays = [leaves[place] for place in self.places]
        values = xp.concatenate([array.ravel() for array in arrays]) * xp.exp(self.factors * vector)
        parts = xp.split(values + self.steps * vector, np.cumsum([array.size for array in arrays])[:-1])
        for place, part in zip(self.places, parts, strict=True):
            leaves[place] = part.reshape(leaves[place].shape)
        return jax.tree.unflatten(structure, leaves)


def tunable_of(controller: Controller, problem: Problem) -> Tunable:
    spec = problem.spec
    bound = bound_to(controller, spec)
    law = guarded_law(bound).law
    name = type(unbound(controller)).__name__
    if isinstance(bound, PID):
        scales = _pid_scales(bound, cast(PidLaw, law), spec, np.array([each.span for each in spec.inputs]))
        tunable = _by_itself(law, partial(_pid_arrays, spec), scales, partial(_pid_of, bound))
    elif isinstance(bound, StateSpace):
        coordinates = StateSpaceCoordinates.of(problem, bound)
        tunable = Tunable(coordinates, bound._with_law, sum(map(np.count_nonzero, coordinates.units.values())))
    elif arrays := _own_arrays(cast(OwnLaw, law)):
        scales = [(_steps(np.asarray(array)), 0) for array in arrays]
        tunable = _by_itself(law, _own_arrays, scales, partial(_own_controller, cast(OwnLaw, law), spec))
    else:
        raise SettingError(f"{name} has nothing to tune. Make each of its gains a float array, such as jnp.array(2.0).")
    if isinstance(bound, PID | StateSpace) and bound._terms():
        tunable = _with_anticipation(tunable, law, bound._terms(), spec)
    if tunable.coordinates.size > _MOST_NUMBERS:
        raise SettingError(
            f"{name} has {tunable.coordinates.size:,} numbers, and at most {_MOST_NUMBERS:,} can be tuned."
        )
    return tunable


def scheduled(pid: PID, problem: Problem) -> PID:
    """Give a PID that acts as this one does, with tables of gains, and feedforward of all that it does not read."""
    spec = problem.spec
    setpoints = problem.scenarios.setpoints
    loads = {name: each for name, each in problem.scenarios.disturbances.items() if name in spec.reading_names}
    loops = pid._loops()
    enlarged = []
    for place, loop in enumerate(loops):
        alike = [each for each in loops if each.input == loop.input]
        unread = [each.name for each in spec.outputs if each.name not in [other.output for other in alike]]
        integrates = any(each.ki for each in alike)
        moving = [setpoint_of(name) for name in unread if integrates and name in setpoints and setpoints[name].span]
        is_first = loop.input not in [each.input for each in loops[:place]]
        ranges = {name: each for name, each in setpoints.items() if name == loop.output} | loads
        varied = [name for name, each in ranges.items() if each.span]
        schedule = None
        if varied:
            breakpoints = tuple(np.linspace(*ranges[varied[0]], _BREAKPOINTS).tolist())
            schedule = GainSchedule(varied[0], breakpoints, {x: (getattr(loop, x),) * _BREAKPOINTS for x in GAINS})
        fed = dict.fromkeys([*unread, *moving] * is_first, 0.0)
        changes: dict[str, Any] = {"feedforward": (fed | (loop.feedforward or {})) or None}
        changes |= {"schedule": schedule} | dict.fromkeys(GAINS * bool(schedule), 0.0)
        if integrates and loop.output in varied and loop.output not in problem.scenarios.followed:
            # A weight of exactly 1 counts as none.
            changes["setpoint_weight"] = 0.99
        enlarged.append(dataclasses.replace(loop, **changes))
    return with_loops(pid, enlarged)


def _with_anticipation(feedback: Tunable, law: Any, terms: list[Term], spec: ControllerSpec) -> Tunable:
    coordinates = AnticipationCoordinates.of(feedback.coordinates, law.anticipation, terms, spec)

    def controller(tuned: Any) -> Controller:
        plain = cast(PID | StateSpace, feedback.controller(tuned))
        return dataclasses.replace(plain, preview=tuned_terms(terms, tuned.anticipation, spec))

    return Tunable(coordinates, controller, feedback.parameters + len(coordinates.places))


def _by_itself(
    law: Law, arrays: Callable[[Any], list[Any]], scales: list[tuple[Any, Any]], controller: Callable[[Any], Controller]
) -> Tunable:
    """`scales` has the steps and the factors of each array."""
    shapes = [array.shape for array in arrays(law)]
    # One array may be several leaves, so each leaf is first made an object of its own.
    law = jax.tree.map(np.array, law)
    identities = list(map(id, jax.tree.leaves(law)))
    places = tuple(identities.index(id(array)) for array in arrays(law))
    steps, factors = (
        np.concatenate([x.ravel() for x in map(np.broadcast_to, each, shapes)], dtype=float)
        for each in zip(*scales, strict=True)
    )
    return Tunable(_EachByItself(law, steps, factors, places), controller, int(((steps != 0) | (factors != 0)).sum()))


def _pid_arrays(spec: ControllerSpec, law: PidLaw) -> list[Any]:
    own = [law.kp, law.ki, law.kd, law.derivative_filter, law.bias, law.setpoint_weight, law.feedforward]
    own += [law.hysteresis, None if spec.tracked else law.setpoint]
    return [x for x in own if x is not None] + [x for outer in law.outer.values() for x in _pid_arrays(spec, outer)]


def _pid_scales(pid: PID, law: PidLaw, spec: ControllerSpec, spans: np.ndarray) -> list[tuple[Any, Any]]:
    """Give the steps and the factors of each of `_pid_arrays`. No gain changes its sign, and one of 0 stays so."""
    loops = pid._loops()
    scales: list[tuple[Any, Any]] = [(0, _is_given(getattr(law, name), loops)) for name in GAINS]
    scales.append((0, np.abs(law.kd).reshape(len(loops), -1).any(1)))
    scales.append((_BIAS_SHARE * spans * np.isin(np.arange(len(spans)), law.inputs), 0))
    if law.setpoint_weight is not None:
        scales.append((0, (law.setpoint_weight != 1) & (law.setpoint_weight != 0)))
    if law.feedforward is not None:
        span_of = {key: each.span for key, each in spec.scalars.items()}
        is_fed = np.array([[key in (loop.feedforward or {}) for key in law.feedforward_keys] for loop in loops])
        kp = np.abs(law.kp).reshape(len(loops), -1).max(1)
        reach = np.minimum(kp * [span_of[str(loop.output)] for loop in loops], spans[list(law.inputs)])
        usual = reach[:, None] / [span_of[str(key)] for key in law.feedforward_keys]
        scales.append((is_fed * (_OF_ITS_OWN * np.abs(law.feedforward) + usual), 0))
    if law.hysteresis is not None:
        scales.append((0, law.hysteresis != 0))
    if not spec.tracked:
        is_felt = [isinstance(x.setpoint, float) and any([*x.gain_at_breakpoints("kp"), x.ki]) for x in loops]
        scales.append((_SETPOINT_SHARE * np.array([spec.output(str(x.output)).span for x in loops]) * is_felt, 0))
    for place, outer in law.outer.items():
        inner_span = np.array([spec.output(str(loops[place].output)).span])
        scales += _pid_scales(cast(PID, loops[place].setpoint), outer, spec, inner_span)
    return scales


def _is_given(gains: np.ndarray, loops: list[Loop]) -> np.ndarray:
    """A table that is shorter than the others is continued with entries that are never read."""
    if gains.ndim == 1:
        return gains != 0
    return (gains != 0) & (
        np.arange(gains.shape[1]) < np.array([len(x.gain_at_breakpoints("kp")) for x in loops])[:, None]
    )


def _pid_of(pid: PID, law: PidLaw) -> PID:
    loops = []
    for place, loop in enumerate(pid._loops()):
        changes: dict[str, Any] = {"derivative_filter": float(law.derivative_filter[place])}
        gains = {name: np.ravel(getattr(law, name)[place]).tolist() for name in GAINS}
        if loop.schedule is None:
            changes |= {name: values[0] for name, values in gains.items()}
        else:
            tables = {name: tuple(values[: len(loop.schedule.breakpoints)]) for name, values in gains.items()}
            changes |= dict.fromkeys(GAINS, 0.0)
            changes["schedule"] = loop.schedule._replace(gains={name: x for name, x in tables.items() if any(x)})
        is_first = law.inputs[place] not in law.inputs[:place]
        changes["bias"] = float(law.bias[law.inputs[place]]) if is_first else 0.0
        if law.setpoint_weight is not None:
            changes["setpoint_weight"] = float(law.setpoint_weight[place])
        if loop.feedforward:
            fed = dict(zip(law.feedforward_keys, law.feedforward[place].tolist(), strict=True))
            changes["feedforward"] = {key: fed[key] for key in loop.feedforward}
        if law.hysteresis is not None:
            changes["hysteresis"] = float(law.hysteresis[place])
        if isinstance(loop.setpoint, float):
            changes["setpoint"] = float(law.setpoint[place])
        if place in law.outer:
            changes["setpoint"] = _pid_of(cast(PID, loop.setpoint), law.outer[place])
        loops.append(dataclasses.replace(loop, **changes))
    return with_loops(pid, loops)


def with_loops(pid: PID, loops: list[Loop]) -> PID:
    keywords: dict[str, Any] = {
        name: values if len(values) > 1 else values[0] for name, values in lists_of(loops).items()
    }
    return dataclasses.replace(pid, **keywords)


def _own_arrays(law: OwnLaw) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(law.arrays) if eqx.is_inexact_array(leaf)]


def _own_controller(given: OwnLaw, spec: ControllerSpec, tuned: OwnLaw) -> Controller:
    typed = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), tuned.arrays, given.arrays)
    return bound_to(eqx.combine(typed, tuned.others), spec)


def _steps(array: np.ndarray) -> np.ndarray:
    usual = np.sqrt(np.mean(array**2)) if array.any() else 1.0
    return _OF_ITS_OWN * np.abs(array) + _OF_ITS_ARRAY * usual
