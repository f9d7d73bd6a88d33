"""An LQG controller with integral action, for a task's linearised plant."""

import contextlib
from collections.abc import Sequence

import numpy as np

from surefoot._control.controllers.linear_signals import error_of
from surefoot._control.controllers.spec import setpoint_of
from surefoot._control.controllers.state_space import StateSpace
from surefoot._control.ranges import Range
from surefoot._control.systems.realization import Realization
from surefoot._control.systems.reduction import balanced, reached, truncated
from surefoot._control.systems.servo import Model, Servo, Weights, servo, step_cost
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.rest_points import RestPoints, linear_plants, rest_points
from surefoot._core.arrays import take_rows
from surefoot.errors import SettingError

__all__ = ["Lqg", "Weights"]

# The plant is linearised at this many set points. One is taken in place of the middle if it grows this much faster.
_SETPOINTS_TRIED = 16
_MORE_UNSTABLE = 1.3
# A dead time of more ticks than this is approximated by so many states.
_DELAY_ORDER = 4
# No model with more states than this is designed for.
_MOST_ORDER = 30
# A model is of high enough order if its designs cost at most this many times as much as those of the whole one.
_TOLERATED = 1.1
# They are compared at these weights.
_COMPARED = (Weights(effort=1.0), Weights(effort=0.1))
# The order is chosen for a response of this share of an episode.
_HORIZON = 0.3
# A reading counts as at least this noisy, in spans.
_LEAST_NOISE = 1e-3
# The weight of the square of an output that has a limit and no set point, in spans.
_LIMITED = 1.0


class Lqg:
    """It linearises and reduces the plant once. Each design then takes milliseconds, and all have the same shapes.

    A design reads the errors, the other readings and the set points, in that order. A reading that no command moves is
    fed forward.

    Attributes:
        order: The number of the observer's states, beside which each input has an integrator.
        references: The range of each set point and each reading that no command moves, where it has one.
    """

    def __init__(self, problem: Problem, most_order: int = _MOST_ORDER) -> None:
        """Refuse a plant that no LQG holds with a `SettingError`. It must be compiled."""
        self._spec = spec = problem.spec
        rest, system = _design_point(problem)
        outputs = problem.process.outputs
        self._rest = {name: float(rest.readings[name]) for name in outputs}
        self._rest |= zip(spec.input_names, rest.command.tolist(), strict=True)
        is_moved = _is_moved(system, len(spec.inputs))
        others = [name for name in outputs if name not in spec.tracked]
        self._moved = [*spec.tracked, *(name for name in others if is_moved[outputs.index(name)])]
        self._unmoved = [name for name in others if name not in self._moved]
        whole = self._whole_model(problem, system)
        self._model = _reduced(whole, most_order, problem.ticks)
        self.order = len(self._model.system.a)
        ranges = {setpoint_of(name): problem.scenarios.setpoints[name] for name in spec.tracked}
        for name in self._unmoved:
            ranges[name] = problem.scenarios.disturbances.get(name, Range(*spec.output(name).bounds))
        self.references = {name: each for name, each in ranges.items() if each.span}

    def __call__(self, weights: Weights = Weights(), is_scheduled: bool = False) -> StateSpace:  # noqa: B008
        """Give a bound controller. If it `is_scheduled`, its gains have slopes of 0 by each of the `references`."""
        try:
            design = servo(self._model, weights)
        except np.linalg.LinAlgError:
            raise SettingError(f"The LQG's Riccati equations have no solution with {weights}.") from None
        return self._controller(design, self.references if is_scheduled else {})

    def _spans(self, outputs: Sequence[str]) -> np.ndarray:
        """An output that follows a profile is weighed by the size of its errors."""
        return np.array([dict(self._spec.followed).get(name, self._spec.output(name).span) for name in outputs])

    def _whole_model(self, problem: Problem, system: Realization) -> Model:
        """Put the signals in spans. The disturbances become what the unmoved readings show of them, and the rest."""
        spec = self._spec
        outputs = problem.process.outputs
        inputs = len(spec.inputs)
        spans = self._spans(outputs)[:, None]
        reaches = [each.span for each in spec.inputs] + [each.span for each in problem.scenarios.disturbances.values()]
        b = system.b * reaches
        c = system.c / spans
        d = system.d * reaches / spans
        shown = d[[outputs.index(name) for name in self._unmoved], inputs:]
        measured = np.linalg.pinv(shown)
        causes = np.hstack([measured, np.eye(len(measured)) - measured @ shown])
        b, d = (np.hstack([matrix[:, :inputs], matrix[:, inputs:] @ causes]) for matrix in (b, d))
        rows = [outputs.index(name) for name in self._moved]
        limited = [name for name, *_ in spec.limits]
        costs = [1.0 if name in spec.tracked else _LIMITED * (name in limited) for name in self._moved]
        noise = np.hypot(problem.scenarios.noise / spans[:, 0], _LEAST_NOISE)[rows]
        minimal = balanced(Realization(system.a, b, c[rows], d[rows]), _HORIZON * problem.ticks)
        return Model(minimal, inputs, len(self._unmoved), len(spec.tracked), np.array(costs), noise / noise.min())

    def _controller(self, design: Servo, schedule: dict[str, Range]) -> StateSpace:
        """Give the design in the plant's units, as a function of the errors in place of the tracked outputs."""
        spec = self._spec
        tracked = len(spec.tracked)
        outputs = [*self._moved, *self._unmoved]
        readings = [error_of(name, spec.reading_names) for name in spec.tracked]
        readings += [*outputs[tracked:], *map(setpoint_of, spec.tracked)]
        spans = self._spans([*outputs, *spec.tracked])
        signals = np.eye(len(readings))
        signals[:tracked] = signals[len(outputs) :] - signals[:tracked]
        signals /= spans
        reaches = np.array([each.span for each in spec.inputs])[:, None]
        a, b, c, d = design.law
        first = design.first @ signals
        first[len(a) :] *= reaches
        columns = len(a) + len(readings) + tracked
        return StateSpace(
            np.eye(len(a)) + a,
            b @ signals,
            reaches * c,
            reaches * d @ signals,
            tuple(readings),
            tuple(spec.input_names),
            dt=spec.dt,
            rest=self._rest,
            ki=reaches * design.ki / spans[:tracked] / spec.dt,
            b_applied=design.b_applied / reaches.T,
            first=first,
            schedule={name: tuple(each) for name, each in schedule.items()} or None,
            slopes=np.zeros((len(schedule), len(reaches), columns)) if schedule else None,
            spec=spec,
        )


def _design_point(problem: Problem) -> tuple[RestPoints, Realization]:
    """Take the middle of the ranges, or else the set points at which the plant is clearly the most unstable."""
    scenarios = problem.scenarios
    middle = scenarios.without_courses(np.full((_SETPOINTS_TRIED, scenarios.dimensions), 0.5, np.float32))
    points = scenarios.stratified(_SETPOINTS_TRIED, np.random.default_rng(0))
    points[0] = 0.5
    tried = middle._replace(setpoints=scenarios.without_courses(points).setpoints)
    rest = rest_points(problem, tried, 0)
    plants = linear_plants(problem, tried, rest, 0)
    growth = np.where(rest.is_reachable, np.abs(plants.poles).max(1) - 1, 0)
    is_worse = growth.max() > max(_MORE_UNSTABLE * growth[0], 1 / problem.ticks)
    # A middle that cannot be reached has a command at a bound, which may have no slope.
    chosen = int(growth.argmax() if is_worse else rest.is_reachable.argmax())
    passage = problem.passage
    if passage is None:
        return take_rows(rest, chosen), plants.system(chosen, _DELAY_ORDER)
    # Along a profile, the plant is taken at the moment at which it is least damped.
    moving = linear_plants(problem, passage.scenarios, passage.moments, problem.ticks)
    return take_rows(rest, chosen), moving.system(int(np.abs(moving.poles).sum(1).argmax()), _DELAY_ORDER)


def _is_moved(system: Realization, inputs: int) -> np.ndarray:
    """Flag the outputs to which some path leads from a command."""
    is_reached = reached(system.a, np.asarray(system.b[:, :inputs].any(1)))
    return np.asarray(system.c[:, is_reached].any(1))


def _reduced(whole: Model, most_order: int, ticks: int) -> Model:
    """Give the model of lowest order whose designs do nearly as well on the whole one as those of any other order."""

    def of_order(order: int) -> Model:
        return whole._replace(system=truncated(whole.system, order))

    def costs_of(model: Model) -> np.ndarray:
        costs = np.full(len(_COMPARED), np.inf)
        for index, weights in enumerate(_COMPARED):
            with contextlib.suppress(np.linalg.LinAlgError):
                costs[index] = step_cost(whole, servo(model, weights), weights, ticks)
        return costs

    highest = min(len(whole.system.a), most_order)
    best = costs_of(of_order(highest)) if whole.system.b[:, : whole.inputs].any() else np.array(np.inf)
    if np.isinf(best).all():
        raise SettingError(
            f"No LQG of order {most_order} or less holds the linearised plant. Either the inputs do "
            "not move the outputs there, or it has an unstable mode that no input moves or no reading shows."
        )
    for order in range(1, highest):
        if (costs_of(of_order(order)) <= best + (_TOLERATED - 1) * np.abs(best)).all():
            return of_order(order)
    return of_order(highest)
