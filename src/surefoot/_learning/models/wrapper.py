"""What may stand around a policy's network."""

import abc
from typing import Any, Self

import equinox as eqx
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, ArrayLike, PyTree

from surefoot._core.arrays import map_rows
from surefoot._core.batch import Batch
from surefoot._core.spaces import ActionLayout, ObservationLayout
from surefoot._core.spaces.one_box import box_of
from surefoot._core.status import Status
from surefoot.errors import IncompatibleError

WRAPPER = "harness"
"""This is its key in an actor's memory, and in saved files."""


class Wrapper(eqx.Module):
    """It makes the network's input of an observation, and the environment's action of the network's.

    Learning sees only the network's side of it, so every algorithm can train inside one.

    Attributes:
        observations: The layout of the environment's observations.
        actions: The layout of the environment's actions.
        description: What the environment said of itself, if the wrapper makes features by that.
    """

    observations: ObservationLayout = eqx.field(static=True)
    actions: ActionLayout = eqx.field(static=True)
    description: Any = eqx.field(static=True)

    @abc.abstractmethod
    def layouts_for_learning(self) -> tuple[ObservationLayout, ActionLayout]:
        """Give the layouts of the network's input and action."""

    @abc.abstractmethod
    def initial_memory(self) -> PyTree: ...

    @abc.abstractmethod
    def features(self, memory: PyTree, obs: PyTree) -> PyTree:
        """Give the network's input."""

    @abc.abstractmethod
    def command(self, memory: PyTree, obs: PyTree, action: Array) -> tuple[Array, PyTree]:
        """Give the unit action to apply, from the network's action, and the next memory."""

    @property
    def makes_features(self) -> bool:
        """It is false where the network sees the observation as it is."""
        return self.description is not None

    @property
    def least_spread(self) -> ArrayLike:
        """A normaliser that is set once and for all takes each feature to vary by at least this much."""
        return 0.0

    def remembered(self) -> np.ndarray | None:
        """Mark the features that depend on its memory, for a critic whose gradient is followed to leave out."""
        return None

    @property
    @abc.abstractmethod
    def neutral(self) -> tuple[bool, ...] | None:
        """Where the features that are marked false are all 0, the network's action must be 0 too."""

    @property
    @abc.abstractmethod
    def weight_scale(self) -> float:
        """A new network's weights are scaled by this."""

    @property
    @abc.abstractmethod
    def is_compiled(self) -> bool:
        """It is false where the wrapper calls out to Python, which gives no gradient."""

    def deployed(self, calibration: Any) -> Self:
        """Give it as it leaves training. With a description it then has a guard, which takes bad observations."""
        return self

    def is_holding(self, memory: PyTree) -> Any:
        """Say whether the guard refused the last observation. The network's memory then stands still too."""
        return False

    def status(self, memory: PyTree) -> Status:
        """Give what the guard says of the last step."""
        return Status.OK

    def take_over(self, command: Any) -> PyTree:
        """Give the memory with which the guard goes on from this action of the environment's."""
        raise IncompatibleError("Only a guard can take over a command.")

    def check_fit(self, description: Any) -> None:
        """Refuse an environment that describes itself so, if the wrapper cannot serve it."""
        return

    @abc.abstractmethod
    def with_authority(self, authority: ArrayLike) -> Self:
        """Give it with another bound on what the network may add to its base."""

    def base_in_use(self, base: Any) -> Any:
        """Give the base as it acts in here, from the one that the wrapper was made with."""
        return base

    def record(self) -> Any:
        """Give its description as JSON."""
        return None

    @abc.abstractmethod
    def saved(self) -> dict[str, PyTree]:
        """Give its arrays, under the names that files give them."""

    @abc.abstractmethod
    def restored(self, saved: dict[str, PyTree]) -> Self: ...

    def as_learnt(self, rollout: Batch) -> Batch:
        """Put features in place of observations. A collector has left the features, and the memory after each step."""
        memory = {part: each for part, each in rollout.memory.items() if part != WRAPPER}
        if not self.makes_features:
            return rollout.replace(memory=memory)
        features, after = rollout.memory[WRAPPER]
        return rollout.replace(obs=features, next_obs=map_rows(self.features, after, rollout.next_obs), memory=memory)


def correction_layout(actions: ActionLayout) -> ActionLayout:
    """Give the layout of a correction to these actions, which runs from −1 to 1."""
    return ActionLayout(spaces.Box(-1, 1, box_of(actions).unit_shape))
