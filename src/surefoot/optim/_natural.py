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
    """One natural-gradient step of divergence `max_kl`: TRPO with a search, NPG with `search=None`.

    The Fisher product (`gauss-newton` or `kl-hessian`) uses a random `fisher_fraction` of the data.
    The gradient and the search always use all of it.
    """

    max_kl: Scheduled = checked(POSITIVE, 0.01)
    cg_steps: int = checked(COUNT, 10, static=True)
    damping: Scheduled = checked(NOT_NEGATIVE, 0.1)
    fisher: str = checked(FISHER_PRODUCTS, "gauss-newton", static=True)
    fisher_fraction: float = checked(PORTION, 1.0, static=True)
    search: LineSearch | None = DEFAULT_SEARCH
    limits_kl = True

    def init(self, params: PyTree) -> None:
        return None

    def step(self, objective: Objective, params: PyTree, state: None, key: Array) -> tuple[PyTree, None, Metrics]:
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
