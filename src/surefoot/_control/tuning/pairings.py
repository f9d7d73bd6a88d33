"""Which input each output of a PID drives, and in which direction."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from surefoot._control.controllers.spec import ControllerSpec
from surefoot._control.ranges import check_known
from surefoot._control.tasks.bands import moved_outputs, regulated_outputs
from surefoot._control.tasks.problem import Problem
from surefoot._control.tuning.operating_points import OperatingPoints
from surefoot.errors import SettingError
from surefoot.errors._hints import brief

_MOST_LOOPS_PAIRED = 4
# With the plant's response to go by, this many pairings are tried, and this many choices of the loops' signs.
_PAIRINGS_TRIED = 2
_SIGNS_TRIED = 4
_SIGNS_TRIED_BLINDLY = 16
# With no set point, a lone input is tried on this many of the outputs, and first on those with limits.
_OUTPUTS_TRIED = 3
# A pairing whose relative gains are this much further from 1 than the best one's is not tried.
_CLEARLY_WORSE = 3.0

Pairs = list[tuple[str, str]]


def pairings(problem: Problem, points: OperatingPoints | None) -> list[Pairs]:
    """Give the pairings that are worth a search."""
    spec = problem.spec
    if not spec.tracked:
        return _within_bands(problem, points)
    outputs = list(spec.tracked)
    inputs = spec.input_names
    count = max(len(outputs), len(inputs))
    has_choice = min(len(outputs), len(inputs)) > 1
    if has_choice and count > _MOST_LOOPS_PAIRED:
        raise SettingError(
            f"There are too many ways to pair {count} loops. Say which input each output drives in loops."
        )
    ways = {}
    for order in itertools.permutations(range(count)) if has_choice else [range(count)]:
        way = tuple(sorted((place % len(inputs), index % len(outputs)) for index, place in enumerate(order)))
        ways[way] = [(outputs[row], inputs[column]) for column, row in way]
    if points is None or len(ways) == 1:
        return list(ways.values())
    gains = _steady_gains(spec, points, outputs)
    relative_gains = gains * np.linalg.pinv(gains).T
    distances = {way: sum(_from_one(relative_gains[row, column]) for column, row in way) for way in ways}
    nearest = sorted(ways, key=distances.__getitem__)[:_PAIRINGS_TRIED]
    return [ways[way] for way in nearest if distances[way] <= distances[nearest[0]] + _CLEARLY_WORSE]


def signs_to_try(spec: ControllerSpec, pairs: Pairs, points: OperatingPoints | None) -> np.ndarray:
    """Give rows with a sign for each loop. The first has those of the plant's steady gains."""
    flips = sorted(itertools.product((1, -1), repeat=len(pairs)), key=sum, reverse=True)
    if points is None:
        return np.array(flips[:_SIGNS_TRIED_BLINDLY])
    gains = _steady_gains(spec, points, [output for output, _ in pairs])
    paired = gains[np.arange(len(pairs)), [spec.input_names.index(name) for _, name in pairs]]
    likely = np.where(paired * (-1) ** points.unstable_poles[0] < 0, -1, 1)
    return likely * np.array(flips[:_SIGNS_TRIED])


def read_pairs(spec: ControllerSpec, loops: Any) -> Pairs:
    pairs = [tuple(pair) for pair in (loops.items() if isinstance(loops, Mapping) else loops)]
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise SettingError(f"loops must be pairs of an output and an input, not {brief(loops)}.")
    check_known("loops", [pair[0] for pair in pairs], [each.name for each in spec.outputs], "output")
    check_known("loops", [pair[1] for pair in pairs], spec.input_names, "input")
    return pairs


def _within_bands(problem: Problem, points: OperatingPoints | None) -> list[Pairs]:
    """Each input holds one output, and as far as they go round another one. The strongest links come first."""
    spec = problem.spec
    outputs = [each.name for each in regulated_outputs(problem)]
    inputs = spec.input_names
    if len(inputs) == 1:
        others = [each.name for each in moved_outputs(problem) if each.name not in outputs]
        ranked = [*_by_strength(spec, points, outputs), *_by_strength(spec, points, others)] or outputs
        return [[(output, inputs[0])] for output in ranked[:_OUTPUTS_TRIED]]
    strengths = _strengths(spec, points, outputs)
    held = strengths.argmax(0)
    rows, columns = scipy.optimize.linear_sum_assignment(np.log(np.maximum(strengths, 1e-30)), maximize=True)
    held[columns] = np.where(strengths[rows, columns] > 0, rows, held[columns])
    return [[(outputs[row], name) for row, name in zip(held, inputs, strict=True)]]


def _by_strength(spec: ControllerSpec, points: OperatingPoints | None, outputs: list[str]) -> list[str]:
    """Rank the outputs that a lone input moves."""
    strengths = _strengths(spec, points, outputs)[:, 0]
    return [outputs[row] for row in np.argsort(-strengths, stable=True) if strengths[row]]


def _strengths(spec: ControllerSpec, points: OperatingPoints | None, outputs: list[str]) -> np.ndarray:
    """They are [output, input]. Without the plant's response, the order in which they were given decides."""
    if points is None:
        return 1 / (1 + np.abs(np.arange(len(outputs))[:, None] - np.arange(len(spec.inputs))))
    return np.abs(_steady_gains(spec, points, outputs))


def _steady_gains(spec: ControllerSpec, points: OperatingPoints, outputs: list[str]) -> np.ndarray:
    """They are those of the first point, in spans, as [output, input]."""
    names = [each.name for each in spec.outputs]
    gains = points.response[[names.index(name) for name in outputs], :, 0, 0].real.astype(float)
    return gains * [each.span for each in spec.inputs] / np.array([spec.output(name).span for name in outputs])[:, None]


def _from_one(relative_gain: float) -> float:
    """A relative gain that is not positive counts as very small, since its loop turns round as the others close."""
    return abs(np.log(max(relative_gain, 1e-2)))
