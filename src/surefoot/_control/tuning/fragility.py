"""How badly a loop does with its gain at the required margin, of which its margin at rest says nothing.

A loop that only just has its margin rings there, and one that leans on its actuators' bounds may run away well before.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from surefoot._control.controllers.guard import Guard
from surefoot._control.tasks.faults import Fault
from surefoot._control.tasks.scenarios import Scenario
from surefoot._control.tasks.stake import Stake
from surefoot._control.tuning.requirements import Group, Requirements
from surefoot._core.arrays import take_rows
from surefoot._core.gradients import with_finite_gradients

# The gain is multiplied by the required margin, but by at most this.
_MOST_GAIN = 2.0
# So many of the usual episodes are played again with more gain, and so many of the hardest with more and with less.
_USUAL_TWINS = 20
_HARD_TWINS = 6
# The usual ones' cost and movement may grow by this share, give or take this. More has this weight, in costs.
_FREE_GROWTH = 0.33
_SOFTNESS = 0.03
_GROWTH_WEIGHT = 0.6
# If all the hardest ones ran away, that would have this weight.
_RUNAWAY_WEIGHT = 3.0


class Amplified(Fault):
    """The plant feels each command's distance from its rest so many times over."""

    gain: Any

    def actuated(self, state: PyTree, tick: Array, command: Array, last: Array, guard: Guard) -> tuple[Array, PyTree]:
        # A plant that overflows has no slope at that tick, which must not spoil the others'.
        return with_finite_gradients(command + (self.gain - 1) * (command - guard.rest)), state


def at_the_margin(episodes: Scenario, requirements: Requirements, first_hard: int) -> Scenario:
    """Give the episodes as they are, and after them the twins."""
    count = len(episodes.noise)
    hardest = first_hard + np.arange(_HARD_TWINS)
    rows = np.concatenate([np.arange(count), np.arange(_USUAL_TWINS), hardest, hardest])
    powers = np.repeat([0.0, 1.0, -1.0], [count, _USUAL_TWINS + _HARD_TWINS, _HARD_TWINS])
    gains = jnp.minimum(requirements.gain_margins, _MOST_GAIN) ** powers[:, None]
    return take_rows(episodes, rows)._replace(fault=Amplified(gains))


def fragility_of(figures: Group, count: int, stake: Stake, is_following: bool) -> tuple[Array, Array]:
    """Give it as a share of the cost, and the share of the hardest twins that ran away. They follow `count` others.

    Along a profile, more gain spoils the feedforward and multiplies the cost of even the calmest loop. There only the
    movement counts.
    """
    runaways = figures["is_lost"][:, count + _USUAL_TWINS :].mean()
    fragility = _RUNAWAY_WEIGHT * runaways
    sizes: dict[str, Any] = {"travel": abs} if is_following else {"cost": stake.size_of, "travel": abs}
    for kind, size_of in sizes.items():
        values = figures[kind].sum(0)
        usual = values[:_USUAL_TWINS].mean()
        growth = (values[count : count + _USUAL_TWINS].mean() - usual) / (size_of(usual) + 1e-12)
        fragility += _GROWTH_WEIGHT * jnp.log1p(_SOFTNESS * jax.nn.softplus((growth - _FREE_GROWTH) / _SOFTNESS))
    return fragility, runaways
