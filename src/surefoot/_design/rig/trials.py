"""Which of two policies did better on a real plant, where no two stretches ask the same of them.

The steps are cut at each change of set point. A regression then takes out of each piece's cost what its size,
direction, level and length explain, and what is left tells the policies apart.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import scipy
from jaxtyping import Array

from surefoot._control.controllers.spec import Scaling, setpoint_of
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.process import Process
from surefoot._core.arrays import take_rows
from surefoot._design.rig.step_log import Steps

# A change of set point of this many spans begins a piece, and a piece with none counts as asking for this many.
_JUMP = 0.02
_LEAST_DEMAND = 0.1
# A piece lasts between these shares of the task's duration.
_SHORTEST = 1 / 8
_LONGEST = 2 / 3
_NEARLY_WHOLE = 0.9
_RIDGE = 0.3
_CONFIDENCE = 0.9
_LEAST_PIECES = 2
# A few pieces may agree by chance. No comparison is taken to be sharper than this, as a logarithm.
_LEAST_DOUBT = 0.05
_CHUNK = 1024


class Comparison(NamedTuple):
    ratio: float
    """This is the new policy's cost over the old one's."""
    is_worse: bool
    """It is worse beyond doubt, or breaks a limit clearly more often."""


class _Piece(NamedTuple):
    rows: np.ndarray
    cost: float
    causes: Sequence[float]


class Trials:
    def __init__(self, problem: Problem, steps: Steps) -> None:
        self.costs, excesses = step_scores(problem, steps)
        """Each step has one. It is NaN after a bad reading."""
        begins = (steps.age == 0) | (np.diff(steps.policy, prepend=-1) != 0)
        pieces_of = _of_own_costs if problem.process.cost.stake.amount else _of_setpoints
        self._pieces = []
        for rows, cost, causes in pieces_of(problem, steps, self.costs, begins):
            self._pieces.append((steps.policy[rows[0]], cost, (excesses[rows] > 0).any(), *causes))

    def compared(self, new: int, old: int) -> Comparison | None:
        """Give `None` while either has had too little of the plant."""
        pieces = np.array([piece for piece in self._pieces if piece[0] in (new, old)], float)
        if not len(pieces) or min((pieces[:, 0] == each).sum() for each in (new, old)) < _LEAST_PIECES:
            return None
        is_new = pieces[:, 0] == new
        costs = pieces[:, 1]
        is_broken = pieces[:, 2]
        causes = pieces[:, 3:]
        given = np.column_stack([is_new, np.ones(len(costs)), causes])
        solve = np.linalg.solve(given.T @ given + np.diag([0, 0, *[_RIDGE] * causes.shape[1]]), given.T)
        freedom = max(len(costs) - np.trace(given @ solve), 1)
        spread = np.sqrt(((costs - given @ solve @ costs) ** 2).sum() / freedom)
        doubt = max(scipy.special.stdtrit(freedom, _CONFIDENCE) * spread * np.linalg.norm(solve[0]), _LEAST_DOUBT)
        breaks_more = is_broken[is_new].mean() > 2 * is_broken[~is_new].mean()
        return Comparison(float(np.exp(solve[0] @ costs)), bool(solve[0] @ costs > doubt or breaks_more))


def _of_setpoints(problem: Problem, steps: Steps, costs: np.ndarray, begins: np.ndarray) -> Iterator[_Piece]:
    tracked = Scaling.of(problem.spec.tracked_outputs)
    readings = tracked.scaled(tracked.values(steps.obs))
    setpoints = tracked.scaled(tracked.setpoints(steps.obs))
    changes = np.abs(np.diff(setpoints, axis=0, prepend=setpoints[:1])).sum(1)
    for rows in _pieces(begins | (changes > _JUMP), np.isfinite(costs), problem.ticks):
        errors = setpoints[rows[0]] - readings[rows[0]]
        demand = np.log(_LEAST_DEMAND + np.abs(errors).sum() + np.nansum(changes[rows[1:]]))
        cost = np.log(max(costs[rows].sum(), 1e-30)) - demand
        yield _Piece(rows, cost, (demand, np.log(len(rows)), *errors, *setpoints[rows[0]]))


def _of_own_costs(problem: Problem, steps: Steps, costs: np.ndarray, begins: np.ndarray) -> Iterator[_Piece]:
    """A cost of either sign has no logarithm, so it counts as a share of its size. The measured loads explain it.

    A piece is a whole episode, since a controller may pay early on for what it saves later.
    """
    loads = [each for each in problem.spec.scalars.values() if each.name in problem.scenarios.disturbances]
    is_read = np.isfinite(costs)
    size = problem.process.cost.stake.size_of(problem.ticks * costs[is_read].sum() / max(is_read.sum(), 1))
    for rows in _pieces(begins, is_read, problem.ticks, shortest=_NEARLY_WHOLE, longest=1):
        levels = [(np.nanmean(steps.obs[each.name][rows]) - each.centre) / each.span for each in loads]
        yield _Piece(rows, problem.ticks * costs[rows].mean() / size, levels)


def step_scores(problem: Problem, steps: Steps) -> np.ndarray:
    """Give each step's cost, and its largest excess over a limit. Chunks of one size are compiled only once."""
    count = len(steps.age)
    last = np.where(steps.age[:, None] > 0, np.roll(steps.commands, 1, 0), steps.commands)
    measured = {name: steps.obs[name] for name in problem.scenarios.disturbances if name in steps.obs}
    room = _CHUNK * (count // _CHUNK + 1)
    padded = jax.tree.map(
        lambda x: np.resize(x, (room, *x.shape[1:])), (steps.obs, measured, steps.commands, last, steps.age)
    )
    chunks = (take_rows(padded, np.s_[first : first + _CHUNK]) for first in range(0, room, _CHUNK))
    return np.hstack([np.asarray(_scores(problem.process, *chunk)) for chunk in chunks])[:, :count]


def _pieces(
    begins: np.ndarray, is_read: np.ndarray, duration: int, shortest: float = _SHORTEST, longest: float = _LONGEST
) -> list[np.ndarray]:
    whole = itertools.starmap(np.arange, itertools.pairwise([*np.flatnonzero(begins), len(begins)]))
    parts = (part for rows in whole for part in np.array_split(rows, np.ceil(len(rows) / (longest * duration))))
    return [read for part in parts if len(read := part[is_read[part]]) >= max(shortest * duration, 1)]


@jax.jit
@partial(jax.vmap, in_axes=(None, 0, 0, 0, 0, 0))
def _scores(
    process: Process, readings: dict[str, Array], measured: dict[str, Array], command: Array, last: Array, age: Array
) -> tuple[Array, Array]:
    setpoints = {name: readings[setpoint_of(name)] for name in process.cost.tracked.names}
    score = process.cost(readings, setpoints, measured, command, last, age)
    return score.cost, score.excess
