import abc
from typing import Any, Self

import equinox as eqx
from jaxtyping import Array, PyTree

from surefoot._core.arrays import Number


class Distribution(eqx.Module):
    """A batch of distributions. Subclass it and write the five abstract methods to add your own.

    `kl` must be twice differentiable, since the Fisher matrix is its Hessian.
    """

    @abc.abstractmethod
    def sample(self, key: Array) -> Any:
        """One draw from each distribution of the batch, made with this JAX key."""

    @abc.abstractmethod
    def mode(self) -> Any:
        """The sample that a deterministic policy takes."""

    @abc.abstractmethod
    def log_prob(self, sample: PyTree) -> Array:
        """The log-probability, or the log-density, of each sample."""

    @abc.abstractmethod
    def entropy(self) -> Array:
        """The entropy of each distribution, in nats."""

    @abc.abstractmethod
    def kl(self, other: Self) -> Array:
        """KL(self ‖ other)."""

    @property
    def has_density(self) -> bool:
        """Whether `log_prob`, `entropy` and `kl` exist."""
        return True

    def to_action(self, sample: PyTree) -> Any:
        """The action that a sample stands for: an index, or −1 to 1 between the bounds of a Box."""
        return sample

    def from_action(self, action: PyTree) -> Any:
        """The sample that an action stands for. It undoes `to_action`."""
        return action

    def tempered(self, temperature: Number) -> "Distribution":
        """A flatter (above 1) or sharper (below 1) version. Unchanged where that has no meaning."""
        return self

    def mixed(self, epsilon: Number) -> "Distribution":
        """With probability `epsilon`, each discrete choice is uniform over its legal options."""
        return self

    def with_scale(self, scale: Number) -> "Distribution":
        """With the standard deviation of each Gaussian or deterministic continuous part set to `scale`."""
        return self
