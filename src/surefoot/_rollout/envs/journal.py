"""An episode in progress, as what it takes to play it again. This is how a simulator is saved without pickle."""

import dataclasses
from typing import Any

import jax
import numpy as np

from surefoot._core.arrays import stack, take_rows

LONGEST_RERUN = 100_000


@dataclasses.dataclass
class Journal:
    seed: int | None
    """Given to the reset that began the episode."""
    random_state: Any
    """Of the environment's generator, just before that reset."""
    actions: list[Any] | None = dataclasses.field(default_factory=list)
    """Each step's unit actions for all environments; `None` once there are too many."""
    reward: float = 0.0

    def add(self, actions: Any, reward: float) -> None:
        self.reward += reward
        if self.actions is not None and len(self.actions) < LONGEST_RERUN:
            self.actions.append(actions)
        else:
            self.actions = None

    def record(self, index: int) -> dict[str, Any]:
        """For the environment in row `index` of the actions."""
        record = {"seed": self.seed, "random_state": self.random_state, "reward": self.reward, "length": None}
        if self.actions is None:
            return record
        parts = jax.tree.leaves(stack(take_rows(self.actions, index))) if self.actions else []
        return record | {"length": len(self.actions), "actions": parts}


def random_state_of(env: Any) -> Any:
    generator = _generator(env)
    return None if generator is None else generator.bit_generator.state


def set_random_state(env: Any, state: Any) -> None:
    if state is not None and (generator := _generator(env)) is not None:
        generator.bit_generator.state = state


def _generator(env: Any) -> np.random.Generator | None:
    generator = getattr(getattr(env, "unwrapped", env), "np_random", None)
    return generator if isinstance(generator, np.random.Generator) else None
