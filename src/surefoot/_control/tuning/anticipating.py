"""Giving a tuned PID or an LQG the feedforward from a task's previews, from which a descent goes on."""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from surefoot._control.controllers.anticipation import GAINS, Term
from surefoot._control.controllers.controller import guarded_law
from surefoot._control.controllers.pid import PID
from surefoot._control.controllers.pid_loops import Loop
from surefoot._control.controllers.spec import ControllerSpec
from surefoot._control.controllers.state_space import StateSpace
from surefoot._control.controllers.state_space_law import StateSpaceLaw
from surefoot._control.tasks.problem import Problem
from surefoot._control.tuning.descent import Descent
from surefoot._control.tuning.inverse_model import command_terms, followed_previews, reading_terms, speed_factor
from surefoot._control.tuning.state_space_coordinates import rest_directions
from surefoot._control.tuning.trials import Pool
from surefoot._control.tuning.tunables import tunable_of, with_loops

# With no model to go by, a term first leads by the dead time and this many ticks.
_FIRST_LEAD_TICKS = 1.5
# A speed reading stands in for a derivative only if its noise then moves the command by less than this share.
_MOST_NOISE = 0.01


def can_anticipate(problem: Problem) -> bool:
    return bool(problem.spec.previews and problem.spec.tracked) and problem.is_compiled


def anticipating_pid(pool: Pool, pid: PID) -> Descent:
    """Give a descent that stands at the PID with feedforward. That starts from a fitted model, if it is any good."""
    problem = pool.problem
    loops = _with_speed_loops(problem, pid._loops())
    expected = _expected(problem, [str(loop.output) for loop in loops])
    fitted = first_terms(problem)
    starts = []
    for terms in (fitted, [term | {name: 0.0 for name in GAINS if name in term} for term in fitted]):
        fed = dataclasses.replace(with_loops(pid, _with_present_values(loops, terms)), preview=[*terms, *expected])
        starts.append(Descent(pool, tunable_of(fed, problem)))
    return min(starts, key=lambda descent: np.nan_to_num(descent.standing()[0], nan=np.inf))


def anticipating_state_space(problem: Problem, lqg: StateSpace, terms: Sequence[Term]) -> StateSpace:
    """Let the feedback see only how far the plant is from the motion that is expected, and add the feedforward."""
    regulator = _reading_the_unmeasured(_as_a_regulator(problem, lqg), problem.spec)
    return dataclasses.replace(regulator, preview=[*terms, *_expected(problem, lqg.readings)])


def first_terms(problem: Problem) -> list[Term]:
    """Give a term from each preview to each input. Those of a set point that has been followed invert the plant."""
    spec = problem.spec
    fitted = [] if problem.passage is None else followed_previews(spec)
    terms = []
    for place, name in enumerate(spec.input_names):
        if fitted and problem.passage is not None:
            terms += command_terms(spec, problem.passage, place)
        for preview in spec.previews:
            if preview not in fitted:
                gains = GAINS[:3] if preview in followed_previews(spec) else GAINS[:2]
                lead = spec.dt * min(spec.delay_ticks + _FIRST_LEAD_TICKS, preview.ticks - 0.5)
                shaping = {"lead": lead, "window": 2 * max(lead, spec.dt)}
                terms.append({"reading": preview.present, "to": name} | dict.fromkeys(gains, 0.0) | shaping)
    return terms


def _expected(problem: Problem, read: Sequence[str]) -> list[Term]:
    spec = problem.spec
    if problem.passage is None or not followed_previews(spec):
        return []
    others = [each.name for each in spec.outputs if each.name in read and each.name not in spec.tracked]
    return [term for name in others for term in reading_terms(spec, problem.passage, name)]


def _with_speed_loops(problem: Problem, loops: list[Loop]) -> list[Loop]:
    """Where an output's speed is measured, a loop on that takes the derivative's place, since it lags less."""
    spec = problem.spec
    if problem.passage is None:
        return loops
    followed = [each.name for each in followed_previews(spec)]
    noise = dict(zip(problem.process.outputs, problem.scenarios.noise.tolist(), strict=True))
    unread = [name for name in noise if name not in [*spec.tracked, *(loop.output for loop in loops)]]
    changed = list(loops)
    for place, loop in enumerate(loops):
        quiet = _MOST_NOISE * spec.inputs[spec.input_names.index(str(loop.input))].span
        for name in unread if loop.output in followed and loop.kd else ():
            factor = speed_factor(problem.passage, name, str(loop.output), spec.dt)
            if factor is not None and abs(loop.kd / factor) * noise[name] < quiet:
                changed[place] = dataclasses.replace(loop, kd=0.0, derivative_filter=None, derivative_weight=0.0)
                changed.append(Loop(name, loop.input, kp=loop.kd / factor, setpoint=0.0))
                break
    return changed


def _with_present_values(loops: list[Loop], terms: Sequence[Term]) -> list[Loop]:
    """A term has only the change that is coming. So the first loop of each input feeds the present value forward."""
    changed = []
    for place, loop in enumerate(loops):
        is_first = loop.input not in [each.input for each in loops[:place]]
        present = {term["reading"]: term["value"] for term in terms if term["to"] == loop.input and is_first}
        changed.append(dataclasses.replace(loop, feedforward=present or None))
    return changed


def _as_a_regulator(problem: Problem, lqg: StateSpace) -> StateSpace:
    """Count the states from where they would rest at the set points, so that a moving set point stirs none of them.

    That includes the integrators, which an LQG for steps lets carry a part of the command that the set points need.
    """
    law = cast(StateSpaceLaw, guarded_law(lqg).law)
    followed = [each.present for each in followed_previews(problem.spec)]
    is_followed = np.isin(lqg.readings, followed)
    of_x, of_signals, of_command = np.split(rest_directions(problem, law)[0] * is_followed, np.cumsum(law.b.shape))
    d = np.where(is_followed, of_command - law.d @ of_signals, law.d)
    of_integrals = d - law.d - law.c @ of_x
    first = law.first - np.vstack([of_x, of_integrals])
    return lqg._with_law(dataclasses.replace(law, b=law.b + law.a @ of_x, d=d, first=first))


def _reading_the_unmeasured(lqg: StateSpace, spec: ControllerSpec) -> StateSpace:
    """Add the present value of each disturbance that only its preview shows, with gains of 0."""
    matrices = lqg._matrices()
    columns = {name: len(lqg.readings) for name in ("b", "d", "first")} | {"slopes": len(lqg.a) + len(lqg.readings)}
    wider: dict[str, Any] = {}
    for name in columns.keys() & matrices.keys():
        wider[name] = np.insert(matrices[name], np.full(len(spec.unmeasured), columns[name]), 0, -1)
    centres = {each.name: each.centre for each in spec.unmeasured}
    return dataclasses.replace(lqg, readings=(*lqg.readings, *centres), rest=lqg._rest() | centres, **wider)
