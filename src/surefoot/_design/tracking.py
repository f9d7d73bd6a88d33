"""The wrapper that gives a policy in any environment the features that it would have on a task."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, ArrayLike, PyTree

from surefoot._control.controllers.features import WEIGHT_SCALE, Features
from surefoot._control.controllers.spec import Scaling, setpoint_of
from surefoot._core.effort import Effort, jit
from surefoot._core.spaces import ActionLayout, ObservationLayout
from surefoot._core.spaces.entries import Entry
from surefoot._learning.models.wrapper import Wrapper

# A feature counts as varying by this many spans. Those of the commands stand still under a blank policy.
_LEAST_SPREAD = 0.15
# An error is also shown on a scale that is even below this many spans and logarithmic above, so each halving counts.
_FINE_ERROR = 0.003


class TrackingWrapper(Wrapper):
    """The network sees the whole observation, and then a task's features of the outputs that follow set points.

    Attributes:
        pairs: The names in the observation of each output and its set point.
        filters: The features, which take the unit actions as their commands.
        inner: The wrapper of a base that the network corrects, if any.
    """

    pairs: tuple[tuple[int | str, int | str], ...] = eqx.field(static=True)
    filters: Features
    inner: Wrapper | None

    def layouts_for_learning(self) -> tuple[ObservationLayout, ActionLayout]:
        features = jax.eval_shape(self.features, self.initial_memory(), self.observations.blank(()))
        actions = self.actions if self.inner is None else self.inner.layouts_for_learning()[1]
        return ObservationLayout(spaces.Box(-np.inf, np.inf, features.shape)), actions

    def initial_memory(self) -> PyTree:
        filters = self.filters.init(np.zeros(len(self.filters.inputs.names), np.float32))
        return {"filters": filters, "inner": self.inner and self.inner.initial_memory()}

    def features(self, memory: PyTree, obs: PyTree) -> PyTree:
        observed = [leaf.features(leaf.pick(obs)) for leaf in self.observations.leaves]
        readings = self._readings(obs)
        tracked = self.filters.tracked
        errors = (tracked.setpoints(readings) - tracked.values(readings)) / tracked.spans
        fine_errors = jnp.arcsinh(errors / _FINE_ERROR)
        return jnp.concatenate([*observed, self.filters(memory["filters"], readings), fine_errors])

    def command(self, memory: PyTree, obs: PyTree, action: Array) -> tuple[Array, PyTree]:
        inner_memory = None
        if self.inner is not None:
            action, inner_memory = self.inner.command(memory["inner"], obs, action)
        filters = self.filters.step(memory["filters"], self._readings(obs), self.actions.features(action))
        return action, {"filters": filters, "inner": inner_memory}

    @property
    def makes_features(self) -> bool:
        return True

    @property
    def least_spread(self) -> ArrayLike:
        """The observation itself is in the environment's units, so only what follows it has a floor."""
        [count] = cast(spaces.Box, self.layouts_for_learning()[0].space).shape
        observed = sum(math.prod(leaf.feature_shape) for leaf in self.observations.leaves)
        return np.where(np.arange(count) < observed, 0, _LEAST_SPREAD).astype(np.float32)

    def remembered(self) -> np.ndarray:
        """A NaN in the memory reaches just the features that depend on it."""
        unknown = jax.tree.map(lambda x: np.full_like(x, np.nan), self.initial_memory()["filters"])
        obs = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self.observations.blank(()))
        features = jit(lambda memory: self.features(memory, obs), Effort.LEAST)
        return np.isnan(features({"filters": unknown}))

    @property
    def neutral(self) -> None:
        return None

    @property
    def weight_scale(self) -> float:
        return WEIGHT_SCALE

    @property
    def is_compiled(self) -> bool:
        return self.inner is None or self.inner.is_compiled

    def with_authority(self, authority: ArrayLike) -> Self:
        return dataclasses.replace(self, inner=cast(Wrapper, self.inner).with_authority(authority))

    def saved(self) -> dict[str, PyTree]:
        return {} if self.inner is None else self.inner.saved()

    def restored(self, saved: dict[str, PyTree]) -> Self:
        return dataclasses.replace(self, inner=self.inner and self.inner.restored(saved))

    def _readings(self, obs: PyTree) -> dict[str, Array]:
        readings = {}
        for name, (output, setpoint) in zip(self.filters.tracked.names, self.pairs, strict=True):
            readings[name] = Entry.of(self.observations, output).value_in(obs)
            readings[setpoint_of(name)] = Entry.of(self.observations, setpoint).value_in(obs)
        return readings


def with_tracking(
    inner: Wrapper | None, tracking: Sequence[Sequence[Any]], observations: ObservationLayout, actions: ActionLayout
) -> Wrapper | None:
    """Put the features around a wrapper, or in place of none. `tracking` has outputs, set points and spans."""
    if not tracking:
        return inner
    outputs = _scaling("output", [span for _, _, span in tracking])
    # Unit actions run from −1 to 1, which is a span of 2.
    inputs = _scaling("input", [2.0] * sum(leaf.feature_size for leaf in actions.leaves))
    filters = Features(outputs=outputs, tracked=outputs, inputs=inputs, delay_ticks=0, integrates=True)
    pairs = tuple((output, setpoint) for output, setpoint, _ in tracking)
    return TrackingWrapper(observations, actions, None, pairs, filters, inner)


def _scaling(stem: str, spans: Sequence[float]) -> Scaling:
    names = tuple(f"{stem}{index}" for index in range(len(spans)))
    return Scaling(names, np.zeros(len(spans), np.float32), np.array(spans, np.float32))
