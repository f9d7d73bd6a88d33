from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from surefoot._core.arrays import Metrics, Scalar
from surefoot._core.component import Component, checked
from surefoot._settings.kinds import COUNT
from surefoot.optim._rule import Objective


class _Iterate(NamedTuple):
    flat: Array
    solver: Any
    steps: Array
    improving: Array


class LBFGS(Component):
    """A step rule: L-BFGS (Liu and Nocedal 1989) on the whole batch, from a fresh history in each update.

    It stops early when an iteration fails to lower the loss, so the loss never rises.

    Attributes:
        iterations: The most iterations in one update.
        history: How many past steps make up its model of the curvature.
    """

    iterations: int = checked(COUNT, 25, static=True)
    history: int = checked(COUNT, 10, static=True)

    def init(self, params: PyTree) -> None:
        """It keeps no state between updates."""
        return

    def step(self, objective: Objective, params: PyTree, state: None, key: Array) -> tuple[PyTree, None, Metrics]:
        """See `StepRule.step`."""
        # One flat vector compiles several times faster than a history of pytrees.
        start, unravel = ravel_pytree(params)

        def loss(flat: Array) -> Scalar:
            return objective.loss(unravel(flat))

        solver = optax.lbfgs(memory_size=self.history)
        value_and_gradient = optax.value_and_grad_from_state(loss)

        def iterate(it: _Iterate) -> _Iterate:
            value, gradient = value_and_gradient(it.flat, state=it.solver)
            change, after = solver.update(gradient, it.solver, it.flat, value=value, grad=gradient, value_fn=loss)
            improving = optax.tree.get(after, "value") < value
            return _Iterate(jnp.where(improving, it.flat + change, it.flat), after, it.steps + improving, improving)

        end = jax.lax.while_loop(
            lambda it: it.improving & (it.steps < self.iterations),
            iterate,
            _Iterate(start, solver.init(start), jnp.array(0), jnp.array(True)),
        )
        return unravel(end.flat), None, {"iterations": end.steps, "accepted": end.steps > 0}
