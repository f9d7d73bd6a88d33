import enum
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from surefoot._core.arrays import Number, Scalar, all_finite, select
from surefoot._core.component import Component, checked
from surefoot._settings.kinds import ACCEPTANCE_TEST, COUNT, SHRINK, Many, Real
from surefoot.errors import SettingError

# A step scaled to the limit meets it with equality, up to rounding.
_QUADRATIC_TOLERANCE = 1e-4


class Rejection(enum.IntEnum):
    """Why a step was not taken. After a search, it is the reason that the last trial failed."""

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
    """How a step is shortened until it is acceptable. A trial that is not finite always fails.

    The test `measured-kl` needs the loss to fall and the measured divergence to be within the limit. It is the only one
    that guarantees the limit. `improvement-ratio` needs the loss to fall by more than `min_ratio` of what its gradient
    predicts. `quadratic-kl` needs the quadratic model of the divergence to be within the limit.

    Attributes:
        tests: The names of those that a trial must pass.
        shrink: Trial j, counting from 0, takes `shrink`ʲ of the step.
        trials: The most trials. If all fail, no step is taken.
        min_ratio: For `improvement-ratio`.
    """

    tests: tuple[str, ...] = checked(Many(ACCEPTANCE_TEST), ("measured-kl",), static=True)
    shrink: Number = checked(SHRINK, 0.8)
    trials: int = checked(COUNT, 10, static=True)
    min_ratio: Number = checked(Real(least=0), 0.1)


class SearchResult(NamedTuple):
    """The result of `line_search`. After a rejection it describes the start, whose params it holds exactly.

    Attributes:
        params: Of the trial that was accepted.
        accepted: Whether a step was taken.
        fraction: The fraction of the step that was taken.
        loss: The loss there.
        kl: The measured divergence of the step taken.
        trials: How many were made.
        rejection: Why no step was taken, as a `Rejection`.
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
        evaluate: From trial parameters to their loss and their divergence from `params`.
        params: Any pytree of arrays.
        step: The full step s, with the structure of `params`.
        max_kl: The size of the trust region.
        loss: The loss at `params`, if it is known already.
        expected_gain: −gᵀs, which the test `improvement-ratio` needs.
        quadratic_kl: ½sᵀHs, which the test `quadratic-kl` needs.
        search: By default, `LineSearch()`.
        allows: A further test, from trial parameters to a boolean.
        needs_gain: If false, the loss may rise.

    Returns:
        The parameters that it ended at, and how it got there.
    """
    search = LineSearch() if search is None else search
    for test, name, given in [
        ("improvement-ratio", "expected_gain", expected_gain),
        ("quadratic-kl", "quadratic_kl", quadratic_kl),
    ]:
        if test in search.tests and given is None:
            raise SettingError(f"The acceptance test {test!r} needs the argument {name}.")
    start_loss = jnp.asarray(evaluate(params)[0] if loss is None else loss, float)

    def moved(fraction: Scalar) -> PyTree:
        return optax.apply_updates(params, jax.tree.map(lambda leaf: fraction * leaf, step))

    def judge(fraction: Scalar, trial: PyTree, trial_loss: Scalar, kl: Scalar) -> Array:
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
            passed[Rejection.CONSTRAINT_BROKEN] = allows(trial)
        return first_failure(passed)

    def attempt(last: SearchResult) -> SearchResult:
        fraction = jnp.asarray(search.shrink, float) ** last.trials
        trial = moved(fraction)
        trial_loss, kl = (jnp.asarray(value, float) for value in evaluate(trial))
        rejection = judge(fraction, trial, trial_loss, kl)
        accepted = rejection == Rejection.NONE.value
        return SearchResult(trial, accepted, fraction, trial_loss, kl, last.trials + 1, rejection)

    zero, count = jnp.zeros((), float), jnp.zeros((), int)
    start = SearchResult(params, jnp.array(False), zero, start_loss, zero, count, count)
    end = jax.lax.while_loop(lambda last: ~last.accepted & (last.trials < search.trials), attempt, start)
    return select(end.accepted, end, start._replace(trials=end.trials, rejection=end.rejection))


def first_failure(passed: dict[Rejection, Array]) -> Array:
    """The first reason whose check did not pass, or `Rejection.NONE`."""
    failed = [jnp.logical_not(check) for check in passed.values()]
    return jnp.select(failed, [reason.value for reason in passed], Rejection.NONE.value).astype(int)
