"""This module shortens a step until it passes its acceptance tests."""

import enum
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from surefoot._core.arrays import Number, Scalar, all_finite, select
from surefoot._core.component import Component, checked
from surefoot._settings.kinds import ACCEPTANCE_TEST, COUNT, SHRINK, Many, Real
from surefoot.errors import SettingError

# A step scaled to the limit meets it with equality, up to rounding.
_QUADRATIC_TOLERANCE = 1e-4


class Rejection(enum.IntEnum):
    """A rejection says why a step was not taken. After a search, it is the reason that the last trial failed."""

    NONE = 0
    NOT_FINITE = 1
    KL_TOO_LARGE = 2
    NO_IMPROVEMENT = 3
    LOW_IMPROVEMENT_RATIO = 4
    QUADRATIC_KL_TOO_LARGE = 5
    ZERO_GRADIENT = 6
    CURVATURE_NOT_POSITIVE = 7
    CONSTRAINT_BROKEN = 8


class LineSearch(Component):
    """A line search shortens a step until it is acceptable. A trial that is not finite always fails.

    The test `measured-kl` needs the loss to fall and the measured divergence to be within the limit. It is the only one
    that guarantees the limit. `improvement-ratio` needs the loss to fall by more than `min_ratio` of what its gradient
    predicts. `quadratic-kl` needs the quadratic model of the divergence to be within the limit.

    Attributes:
        tests: A trial must pass the tests that have these names.
        shrink: Trial j, counting from 0, takes `shrink`ʲ of the step.
        trials: The search makes at most so many trials. If all fail, no step is taken.
        min_ratio: Under `improvement-ratio`, the loss must fall by more than this share of the prediction.
    """

    tests: tuple[str, ...] = checked(Many(ACCEPTANCE_TEST), ("measured-kl",), static=True)
    shrink: Number = checked(SHRINK, 0.8)
    trials: int = checked(COUNT, 10, static=True)
    min_ratio: Number = checked(Real(least=0), 0.1)


class SearchResult(NamedTuple):
    """`line_search` returns this. After a rejection it describes the start, whose params it holds exactly.

    Attributes:
        params: These are the parameters of the trial that was accepted.
        accepted: This is true if a step was taken.
        fraction: This fraction of the step was taken.
        loss: This is the loss at `params`.
        kl: This is the measured divergence of the step taken.
        trials: The search made so many trials.
        rejection: This `Rejection` says why no step was taken.
    """

    params: PyTree
    accepted: Array
    fraction: Scalar
    loss: Scalar
    kl: Scalar
    trials: Array
    rejection: Array


def line_search(
    evaluate: Callable[[PyTree], tuple[Scalar, Scalar]],
    params: PyTree,
    step: PyTree,
    *,
    max_kl: Number,
    loss: Number | None = None,
    expected_gain: Number | None = None,
    quadratic_kl: Number | None = None,
    search: LineSearch | None = None,
    allows: Callable[[PyTree], Array] | None = None,
    needs_gain: bool | Array = True,
) -> SearchResult:
    """Backtrack from `params + step` to the first trial that passes the search's tests.

    Args:
        evaluate: A function from trial parameters to their loss and their divergence from `params`.
        params: Any pytree of arrays.
        step: The full step s, with the structure of `params`.
        max_kl: The size of the trust region.
        loss: The loss at `params`, if it is known already.
        expected_gain: −gᵀs, which the test `improvement-ratio` needs.
        quadratic_kl: ½sᵀHs, which the test `quadratic-kl` needs.
        search: The tests and the pace of the search. The default is `LineSearch()`.
        allows: A further test, from trial parameters to a boolean.
        needs_gain: If false, the loss may rise.

    Returns:
        The parameters that it ended at, and how it got there.
    """
    search = LineSearch() if search is None else search
    if "improvement-ratio" in search.tests and expected_gain is None:
        raise SettingError("The acceptance test 'improvement-ratio' needs the argument expected_gain.")
    if "quadratic-kl" in search.tests and quadratic_kl is None:
        raise SettingError("The acceptance test 'quadratic-kl' needs the argument quadratic_kl.")
    if loss is None:
        loss, _ = evaluate(params)
    start_loss = jnp.asarray(loss, float)
    origin, unravel = ravel_pytree(params)
    direction, _ = ravel_pytree(step)

    def rejection_of(fraction: Scalar, trial: Array, trial_loss: Scalar, kl: Scalar) -> Array:
        gain = jnp.where(needs_gain, start_loss - trial_loss, jnp.inf)
        passed = {Rejection.NOT_FINITE: all_finite((trial, trial_loss, kl))}
        if "measured-kl" in search.tests:
            passed[Rejection.KL_TOO_LARGE] = kl <= max_kl
            passed[Rejection.NO_IMPROVEMENT] = gain > 0
        if "improvement-ratio" in search.tests and expected_gain is not None:
            enough = gain > search.min_ratio * fraction * expected_gain
            passed[Rejection.LOW_IMPROVEMENT_RATIO] = enough & (gain > 0)
        if "quadratic-kl" in search.tests and quadratic_kl is not None:
            within = fraction**2 * quadratic_kl <= max_kl * (1 + _QUADRATIC_TOLERANCE)
            passed[Rejection.QUADRATIC_KL_TOO_LARGE] = within
        if allows is not None:
            passed[Rejection.CONSTRAINT_BROKEN] = allows(unravel(trial))
        return first_failure(passed)

    def attempt(last: SearchResult) -> SearchResult:
        fraction = jnp.asarray(search.shrink, float) ** last.trials
        trial = (origin + fraction * direction).astype(origin.dtype)
        trial_loss, kl = (jnp.asarray(value, float) for value in evaluate(unravel(trial)))
        rejection = rejection_of(fraction, trial, trial_loss, kl)
        accepted = rejection == Rejection.NONE.value
        return SearchResult(trial, accepted, fraction, trial_loss, kl, last.trials + 1, rejection)

    def unfinished(last: SearchResult) -> Array:
        return ~last.accepted & (last.trials < search.trials)

    start = SearchResult(
        params=origin,
        accepted=jnp.array(False),
        fraction=jnp.zeros((), float),
        loss=start_loss,
        kl=jnp.zeros((), float),
        trials=jnp.zeros((), int),
        rejection=jnp.zeros((), int),
    )
    end = jax.lax.while_loop(unfinished, attempt, start)
    found = select(end.accepted, end, start._replace(trials=end.trials, rejection=end.rejection))
    return found._replace(params=unravel(found.params))


def first_failure(passed: dict[Rejection, Array]) -> Array:
    """Return the first reason whose check did not pass, or `Rejection.NONE`."""
    failed = [jnp.logical_not(check) for check in passed.values()]
    return jnp.select(failed, [reason.value for reason in passed], Rejection.NONE.value).astype(int)
