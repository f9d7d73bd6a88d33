"""A trust-region step that keeps to constraints."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree

from surefoot._core.arrays import Metrics, Number, Scalar, all_finite
from surefoot.errors import SettingError
from surefoot.optim._ball import minimize_in_ball
from surefoot.optim._conjugate_gradient import conjugate_gradient
from surefoot.optim._fisher import kl_hessian_product
from surefoot.optim._line_search import LineSearch, Rejection, first_failure, line_search
from surefoot.optim._natural import NaturalStep
from surefoot.optim._rule import Objective
from surefoot.optim._trust_region import DEFAULT_SEARCH, FULL_STEP

# The small problem is solved once for each subset of them.
MOST_CONSTRAINTS = 10


class ConstrainedResult(NamedTuple):
    """The result of `constrained_step`. After a rejection, `params` are exactly those given.

    Attributes:
        params: After the step.
        full_step: The solution of the local problem, before the search shortened it.
        accepted: Whether a step was taken.
        rejection: A `Rejection`.
        recovery: Whether no point of the trust region kept the constraints, so that the step only moved towards them.
        loss_before: The loss at the start.
        loss: The loss after the step.
        kl: The measured divergence of the step taken.
        expected_gain: The fall in the loss that the gradient predicts for the full step.
        gradient_norm: The norm of the loss's gradient.
        step_norm: The norm of the step taken.
        step_fraction: The fraction of the full step that was taken.
    """

    params: PyTree
    full_step: PyTree
    accepted: Array
    rejection: Array
    recovery: Array
    loss_before: Scalar
    loss: Scalar
    kl: Scalar
    expected_gain: Scalar
    gradient_norm: Scalar
    step_norm: Scalar
    step_fraction: Scalar


def constrained_step(
    loss: Callable[[PyTree], Scalar],
    constraints: Callable[[PyTree], Float[Array, " m"]],
    divergence: Callable[[PyTree, PyTree], Scalar],
    params: PyTree,
    *,
    max_kl: Number = 0.01,
    cg_steps: int = 10,
    damping: Number = 0.1,
    fisher_product: Callable[[PyTree], PyTree] | None = None,
    search: LineSearch | None = DEFAULT_SEARCH,
) -> ConstrainedResult:
    """Lower a loss by one step that stays in a trust region and keeps `constraints(params) ≤ 0`.

    This is the step of constrained policy optimisation (Achiam et al. 2017), for any number m of constraints. With g
    the loss's gradient, c and B the constraints' values and Jacobian, and H the damped Fisher matrix, it minimises gᵀx
    subject to c + Bx ≤ 0 and ½xᵀHx ≤ `max_kl`. That takes m + 1 solves, in whose span the problem is solved exactly.
    If it has no solution, the step recovers: it moves as far towards the broken constraints as the region allows.

    The search then needs every constraint to hold, or to be no worse than it was. It needs the loss to fall only if
    all of them held at the start.

    Args:
        loss: A scalar function of the parameters.
        constraints: A function that gives one value, or a vector of at most 10. Their units do not matter.
        divergence: `divergence(old, new)`, which is kept within `max_kl`.
        params: Any pytree of arrays.
        max_kl: The size of the trust region.
        cg_steps: Conjugate-gradient steps in each solve.
        damping: Added to the diagonal of the Fisher matrix.
        fisher_product: v ↦ Fv. By default it is the Hessian of the divergence.
        search: How to backtrack. With `None`, the full step is taken if it is finite.

    Returns:
        The new parameters, and what became of the step.
    """
    params = jax.tree.map(jnp.asarray, params)
    start, unravel = ravel_pytree(params)
    fisher = fisher_product or kl_hessian_product(divergence, params)

    def measure(vector: Array) -> tuple[Array, Array]:
        values = jnp.append(loss(unravel(vector)), constraints(unravel(vector)))
        return values, values

    def product(vector: Array) -> Array:
        return ravel_pytree(fisher(unravel(vector)))[0] + damping * vector

    gradients, values = jax.jacrev(measure, has_aux=True)(start)
    if len(values) > MOST_CONSTRAINTS + 1:
        raise SettingError(f"A step can keep at most {MOST_CONSTRAINTS} constraints, not {len(values) - 1}.")
    with jax.default_matmul_precision("highest"):
        basis = _whitened_span(product, gradients, cg_steps) * jnp.sqrt(2 * max_kl)
        slopes = gradients @ basis.T
        solution = minimize_in_ball(slopes[0], slopes[1:], values[1:])
        step = (solution.point @ basis).astype(start.dtype)
    obstacle = first_failure(
        {Rejection.NOT_FINITE: all_finite((values, gradients, step)), Rejection.ZERO_GRADIENT: (step != 0).any()}
    )
    blocked = obstacle != Rejection.NONE.value
    step = jnp.where(blocked, 0, step)

    def is_no_worse(trial: PyTree) -> Array:
        return jnp.all(jnp.ravel(constraints(trial)) <= jnp.maximum(values[1:], 0))

    found = line_search(
        lambda trial: (jnp.where(blocked, jnp.nan, loss(trial)), divergence(params, trial)),
        params,
        unravel(step),
        max_kl=max_kl,
        loss=values[0],
        expected_gain=(expected_gain := -slopes[0] @ solution.point),
        quadratic_kl=max_kl * (solution.point**2).sum(),
        search=search or FULL_STEP,
        allows=None if search is None else is_no_worse,
        needs_gain=(values[1:] <= 0).all(),
    )
    return ConstrainedResult(
        params=found.params,
        full_step=unravel(step),
        accepted=found.accepted,
        rejection=jnp.where(blocked, obstacle, found.rejection),
        recovery=~solution.feasible,
        loss_before=values[0],
        loss=found.loss,
        kl=found.kl,
        expected_gain=expected_gain,
        gradient_norm=jnp.linalg.norm(gradients[0]),
        step_norm=found.fraction * jnp.linalg.norm(step),
        step_fraction=found.fraction,
    )


def _whitened_span(product: Callable[[Array], Array], gradients: Array, cg_steps: int) -> Array:
    """Rows that span H⁻¹g for each gradient, and are orthonormal under H or else 0. The solves need not be exact."""
    largest = jnp.abs(gradients).max(1, keepdims=True)
    scaled = gradients / jnp.where(largest > 0, largest, 1)
    solved = jax.vmap(lambda gradient: conjugate_gradient(product, gradient, cg_steps))(scaled)
    rows = solved.solution * jnp.where(solved.curvature > 0, solved.curvature**-0.5, 0)[:, None]
    sizes, axes = jnp.linalg.eigh(rows @ jax.vmap(product)(rows).T)
    return jnp.where(sizes > 100 * jnp.finfo(sizes.dtype).eps, sizes**-0.5, 0)[:, None] * (axes.T @ rows)


class _HasConstraints(Protocol):
    def constraints(self, params: PyTree) -> Float[Array, " m"]: ...


class ConstrainedStep(NaturalStep):
    """`constrained_step` as a step rule: `NaturalStep`, with its settings, under the constraints of a phase's terms.

    The objective must have a method `constraints(params)`, as a phase's has. `terms.CostConstraint` gives it one.
    """

    keeps_constraints = True

    def step(self, objective: Objective, params: PyTree, state: None, key: Array) -> tuple[PyTree, None, Metrics]:
        """See `StepRule.step`."""
        constraints = cast(_HasConstraints, objective).constraints
        return self._take(
            lambda loss, *rest, **more: constrained_step(loss, constraints, *rest, **more), objective, params, key
        )
