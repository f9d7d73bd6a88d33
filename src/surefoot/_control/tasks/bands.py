"""Without a set point, a controller regulates its outputs to levels of its own choice, within their bands."""

import dataclasses
from typing import cast

import numpy as np

from surefoot._control.controllers.spec import ControllerSpec, Scaling, Signal
from surefoot._control.ranges import Range
from surefoot._control.tasks.cost import LOST_AT
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.stake import Stake

# An output with no limits has a band of this many of its spans, around its start.
_FREE_SPANS = 3.0
# A level that is held keeps this share of its band from either end.
_CLEARANCE = 0.05


def band_of(spec: ControllerSpec, name: str) -> Range:
    """Give an output's limits. An open end lies a span from the other, which reaches at least as far as the start."""
    output = spec.output(name)
    for limited, low, high in spec.limits:
        if limited == name:
            start = cast(float, high) - output.span if low is None else low
            return Range(start, start + output.span)
    reach = _FREE_SPANS * output.span / 2
    return Range(output.centre - reach, output.centre + reach)


def regulated_outputs(problem: Problem) -> list[Signal]:
    """These are the outputs with a set point, or else those with limits, or else all that are no disturbance."""
    spec = problem.spec
    limited = [each for each in spec.outputs if each.name in problem.process.cost.limited]
    return spec.tracked_outputs or limited or moved_outputs(problem) or list(spec.outputs)


def moved_outputs(problem: Problem) -> list[Signal]:
    """These are the outputs that are no parameter or disturbance."""
    given = {*problem.scenarios.parameters, *problem.scenarios.disturbances}
    return [each for each in problem.spec.outputs if each.name not in given]


def with_setpoints(problem: Problem) -> Problem:
    """Give the problem of holding as many outputs as there are inputs, anywhere in their bands.

    That has the rest points and the experiments which a task with no set point lacks. Any other task is left as it is.
    """
    spec = problem.spec
    if spec.tracked:
        return problem
    held = regulated_outputs(problem)[: len(spec.inputs)]
    bands = {each.name: band_of(spec, each.name) for each in held}
    setpoints = {name: Range(band.at(_CLEARANCE), band.at(1 - _CLEARANCE)) for name, band in bands.items()}
    cost = dataclasses.replace(
        problem.process.cost,
        tracked=Scaling.of(held),
        farthest=np.full(len(held), LOST_AT),
        own=None,
        terminal=None,
        stake=Stake.none(),
        unit=np.ones(()),
    )
    return dataclasses.replace(
        problem,
        process=dataclasses.replace(problem.process, cost=cost),
        scenarios=dataclasses.replace(problem.scenarios, setpoints=setpoints),
        spec=dataclasses.replace(spec, tracked=tuple(setpoints)),
        hard_points=(),
    )
