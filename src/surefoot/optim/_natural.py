import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PyTree

from surefoot._core.arrays import Metrics, Scalar, Scheduled
from surefoot._core.component import Component, checked
from surefoot._settings.kinds import COUNT, FISHER_PRODUCTS, NOT_NEGATIVE, PORTION, POSITIVE
from surefoot.optim._fisher import gauss_newton_product, kl_hessian_product
from surefoot.optim._line_search import LineSearch
from surefoot.optim._rule import Objective, shuffle
from surefoot.optim._trust_region import DEFAULT_SEARCH, trust_region_step


class NaturalStep(Component):
    """A step rule: one `trust_region_step`. With a search that is TRPO, and without one, natural policy gradient.

    Attributes:
        max_kl: The limit on the mean KL of a step. It may be a schedule.
        cg_steps: The most conjugate-gradient steps.
        damping: Added to the diagonal of the Fisher matrix.
        fisher: How the Fisher product is made: `gauss-newton` or `kl-hessian`. They agree, and the first is quicker.
        fisher_fraction: The random share of the data that the product uses. The gradient and the search use all of it.
        search: How to backtrack. With `None`, the limit holds only in the quadratic model.
    """

    max_kl: Scheduled = checked(POSITIVE, 0.01)
    cg_steps: int = checked(COUNT, 10, static=True)
    damping: Scheduled = checked(NOT_NEGATIVE, 0.1)
    fisher: str = checked(FISHER_PRODUCTS, "gauss-newton", static=True)
    fisher_fraction: float = checked(PORTION, 1.0, static=True)
    search: LineSearch | None = DEFAULT_SEARCH
    limits_kl = True

    def init(self, params: PyTree) -> None:
        """It keeps no state between updates."""
        return

    def step(self, objective: Objective, params: PyTree, state: None, key: Array) -> tuple[PyTree, None, Metrics]:
        """See `StepRule.step`."""
        return self._take(trust_region_step, objective, params, key)

    def _take(
        self, step: Callable[..., NamedTuple], objective: Objective, params: PyTree, key: Array
    ) -> tuple[PyTree, None, Metrics]:
        sample = self._fisher_sample(objective, key)
        if self.fisher == "gauss-newton":
            product = gauss_newton_product(sample.outputs, sample.divergence, params)
        else:
            product = kl_hessian_product(
                lambda old, new: sample.divergence(sample.outputs(old), sample.outputs(new)), params
            )
        old_outputs = objective.outputs(params)

        def divergence(_: PyTree, trial: PyTree) -> Scalar:
            return objective.divergence(old_outputs, objective.outputs(trial))

        metrics = step(
            objective.loss,
            divergence,
            params,
            max_kl=self.max_kl,
            cg_steps=self.cg_steps,
            damping=self.damping,
            fisher_product=product,
            search=self.search,
        )._asdict()
        del metrics["full_step"]
        return metrics.pop("params"), None, {**metrics, "max_kl": jnp.asarray(self.max_kl)}

    def _fisher_sample(self, objective: Objective, key: Array) -> Objective:
        if self.fisher_fraction == 1:
            return objective
        objective = objective.windowed()
        real = objective.real
        pieces = shuffle(real, key)[: math.ceil(self.fisher_fraction * len(real))]
        return objective.take(pieces, jnp.arange(len(pieces)) < self.fisher_fraction * real.sum())
