"""The margins of a loop whose plant keeps changing, as in a batch: it is linearised at moments along its episode."""

from functools import partial

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from surefoot._control.controllers.law import Law
from surefoot._control.linearization import LinearLoop, linearize
from surefoot._control.review.experiments import ClosedLoop
from surefoot._control.review.holds import Holds
from surefoot._control.review.margins.linear import linearized, margins_of_open_loop, open_loops
from surefoot._control.review.margins.margins import Margins
from surefoot._control.review.margins.open_loop import OpenLoop
from surefoot._control.simulation import LoopState, play, start
from surefoot._control.systems.reduction import reached
from surefoot._control.tasks.faults import Fault
from surefoot._control.tasks.process import Process
from surefoot._control.tasks.scenarios import Scenario
from surefoot._core.arrays import concatenate, stack, take_rows
from surefoot._core.effort import Effort, jit

# An episode is linearised at this many moments. All are looked at for so many points, and the worst for the others.
_MOMENTS = 24
_FIRST_POINTS = 3
# A state is slow if it would, by itself, move by fewer than this many e-folds in a duration.
_SLOW = 10
# A state still moves if a duration changes it by this share.
_MOVING = 1e-3
# A start is apart from the states at rest if it lies outside their range by this share of that range.
_APART = 0.25
# A plant is another if one of its slopes differs by this share.
_DIFFERENT = 0.1
# A batch's own progress, such as a culture's growth, is no instability up to this many e-folds in a duration.
PROGRESS = 5


def keeps_changing(loop: ClosedLoop, holds: Holds, at_rest: LinearLoop) -> bool:
    """Say whether the plant that an episode meets is another than the one at the end of a hold."""
    if loop.problem.scenarios.followed:
        return True
    return bool(holds.is_batch.any()) or _has_a_clock(loop, at_rest) or _starts_as_another(loop, holds, at_rest)


def margins_along(loop: ClosedLoop, points: np.ndarray) -> Margins:
    """Give the least margins along each point's episode, under steady set points unless some follow a profile."""
    stride = max(loop.problem.ticks // _MOMENTS, 2)
    moments = np.arange(stride, max(loop.problem.ticks, stride) + 1, stride)
    process = loop.problem.process
    scenarios = loop.scenarios(points, has_noise=False, step_at=None if loop.problem.scenarios.followed else 0)
    scenarios = scenarios._replace(noise=np.zeros((len(points), stride + 1, len(process.outputs)), np.float32))
    scenarios = scenarios._replace(fault=Fault())
    state = _started(process, loop.law, scenarios)
    passed = []
    for moment in moments:
        state = _played(process, loop.law, scenarios, state, np.int32(moment - stride))
        passed.append(jax.device_get(state._replace(process=state.process._replace(line=state.process.line[:, :0]))))
    states = stack(passed)
    least = Margins.unmeasured(len(points), len(loop.problem.spec.inputs))

    def look(at: np.ndarray, rows: np.ndarray) -> Margins:
        """Take in each of these moments at each of these points."""
        at, rows = (each.ravel() for each in np.meshgrid(at, rows))
        systems = linearize(process, loop.law, take_rows(scenarios, rows), take_rows(states, (at, rows)), moments[at])
        found = concatenate([_of_a_moment(loop, each) for each in open_loops(systems)], 0)
        for index, row in enumerate(rows):
            least.lower(np.array([row]), take_rows(found, [index]))
        return found

    everywhen = np.arange(len(moments))
    first = look(everywhen, np.arange(min(_FIRST_POINTS, len(points))))
    look(np.unique(_worst_rows(first) % len(moments)), np.arange(len(points)))
    look(everywhen, _worst_rows(least))
    return least


def _worst_rows(margins: Margins) -> np.ndarray:
    figures = np.nan_to_num([margins.gain, margins.phase], nan=np.inf)
    return np.unique(figures.min(2).argmin(1))


def _of_a_moment(loop: ClosedLoop, opened: OpenLoop | None) -> Margins:
    spec = loop.problem.spec
    unmeasured = Margins.unmeasured(1, len(spec.inputs))
    if opened is None or not opened.is_closed.any():
        return unmeasured
    margins = margins_of_open_loop(opened, loop.problem.ticks, spec.dt)
    if not margins.gain.any():
        margins = margins_of_open_loop(opened, loop.problem.ticks, spec.dt, PROGRESS)
    # An actuator that is at a bound for a moment may leave the plant unstable for that moment.
    return margins if margins.gain.any() or opened.is_closed.all() else unmeasured


def _has_a_clock(loop: ClosedLoop, at_rest: LinearLoop) -> bool:
    """A clock is a state that keeps moving, and that no input moves."""
    system = take_rows(at_rest, 0)
    is_free = ~reached(system.a, system.b.any((0, 2))) & (system.a.diagonal() != 0)
    moves = loop.problem.ticks * np.abs(system.change) > _MOVING * np.abs(system.state)
    return bool((is_free & moves)[system.of_the_plant].any())


def _starts_as_another(loop: ClosedLoop, holds: Holds, at_rest: LinearLoop) -> bool:
    """Put back the start of each slow state that no set point holds, and see whether the plant's slopes change."""
    plant = at_rest.of_the_plant
    rest = at_rest.state[:, plant]
    rates = at_rest.a[:, plant, plant] - np.eye(rest.shape[1])
    is_slow = loop.problem.ticks * np.abs(np.diagonal(rates, 0, 1, 2)) < _SLOW
    outside = np.maximum(rest.min(0) - at_rest.plant_start, at_rest.plant_start - rest.max(0))
    is_tracked = np.isin(loop.problem.process.outputs, loop.problem.spec.tracked)
    is_held = at_rest.reads[:, is_tracked, plant].any(1)
    is_apart = is_slow & ~is_held & (outside > _APART * np.ptp(rest, 0))
    if not is_apart.any():
        return False
    unravel = ravel_pytree(take_rows(holds.ends.process.plant, 0))[1]
    restarted = jax.vmap(unravel)(np.where(is_apart, at_rest.plant_start, rest))
    early = linearized(loop, holds, holds.ends._replace(process=holds.ends.process._replace(plant=restarted)))
    pairs = ((early.a[:, plant, plant] - np.eye(rest.shape[1]), rates), (early.b[:, :, plant], at_rest.b[:, :, plant]))
    for then, now in pairs:
        # A slope is weighed against the largest that the same cause has, so that rounding in a small one is no change.
        if (np.abs(then - now) > _DIFFERENT * np.abs([then, now]).max((0, -2))[..., None, :]).any():
            return True
    return False


@partial(jit, effort=Effort.LEAST)
@partial(jax.vmap, in_axes=(None, None, 0))
def _started(process: Process, law: Law, scenario: Scenario) -> LoopState:
    return start(process, law, scenario, 0)


@partial(jit, effort=Effort.LEAST)
@partial(jax.vmap, in_axes=(None, None, 0, 0, None))
def _played(process: Process, law: Law, scenario: Scenario, state: LoopState, first_tick: Array) -> LoopState:
    return play(process, lambda _: law, scenario, state, first_tick)[0]
