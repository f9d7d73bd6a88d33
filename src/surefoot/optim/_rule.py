"""The contract between a step rule and what it minimises."""

from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PyTree

from surefoot._core.arrays import Metrics, Scalar


class Objective(Protocol):
    """A loss over data that is made of pieces: single rows, or stretches of time where there is memory."""

    def loss(self, params: PyTree) -> Scalar:
        """The sum of the phase's terms at these parameters."""

    def outputs(self, params: PyTree) -> PyTree:
        """What the parameters predict on the data, such as distributions."""

    def divergence(self, old_outputs: PyTree, new_outputs: PyTree) -> Scalar:
        """The mean distance that a trust region limits."""

    def windowed(self, length: int | None = None) -> Self:
        """The same data cut into its smallest independent pieces, and further to at most `length` rows.

        Call this before `real`, `piece_rows` and `take`.
        """

    @property
    def real(self) -> Bool[Array, " piece"]:
        """Which pieces hold any data that counts."""

    @property
    def piece_rows(self) -> int:
        """The number of rows in each piece."""

    def take(self, pieces: Int[Array, " chosen"], keep: Bool[Array, " chosen"]) -> Self:
        """The objective on some pieces. Those not in `keep` only fill the shape."""


class StepRule(Protocol):
    """A way to lower an objective. Both methods run inside the compiled update.

    A rule that keeps each step's divergence within its attribute `max_kl` declares so with `limits_kl = True`. Nothing
    else in an update may then move the policy past that limit.
    """

    def init(self, params: PyTree) -> Any:
        """The state that is kept between updates; `None` if there is none."""

    def step(self, objective: Objective, params: PyTree, state: PyTree, key: Array) -> tuple[PyTree, Any, Metrics]:
        """Make one update.

        Args:
            objective: What to lower.
            params: Where to start.
            state: As `init` or the last step left it.
            key: For the rule's random draws.

        Returns:
            The new parameters, the new state, and a dict of scalar diagnostics.
        """


def shuffle(real: Bool[Array, " piece"], key: Array) -> Int[Array, " piece"]:
    """A random order with the real pieces first. Padding after them does not change it."""
    draws = jax.random.bits(key, real.shape, jnp.uint32)
    # Sorting one word that ends in the index is several times faster than sorting pairs.
    index_bits = max(len(real) - 1, 1).bit_length()
    if index_bits <= 16:
        ranks = jnp.where(real, draws >> 17, 1 << 15)
        return (jnp.sort(ranks << 16 | jnp.arange(len(real), dtype=jnp.uint32), stable=False) & 0xFFFF).astype(int)
    return jnp.argsort(jnp.where(real, draws >> 1, jnp.uint32(1 << 31)))
