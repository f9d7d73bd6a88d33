"""How much a policy may add to its base's command on a real plant. The `authority` setting is the ceiling."""

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from surefoot._design.rig.candidates import Candidates, Rung
from surefoot._learning.models.exploration import Exploration
from surefoot._learning.models.model import Model

# The first policy has this share of the ceiling, which by default is a tenth of each input's range.
FIRST_SHARE = 0.2
# A trial that passes multiplies the authority by this. It takes three of a default run's four to reach the ceiling.
_GROWTH = 2.0
# A retuning may double or halve a gain once for this much of the ceiling, which by default makes a factor of 4.
_AUTHORITY_A_DOUBLING = 0.25


def authority_of(model: Model) -> float:
    """Give the shortest decimal that stands for the model's float32."""
    return float(str(model.saved()["authority"]))


def next_authority(candidates: Candidates, last_tried: int, ceiling: float) -> float:
    """Give the authority of the next policy. `last_tried` is the number of the newest one that has run on the plant.

    After a roll-back, it is that of the policy which is kept, since that much has passed a trial.
    """
    kept = candidates.kept
    if candidates.rung_of(kept.number) < Rung.CORRECTION:
        return FIRST_SHARE * ceiling
    has_passed = last_tried == kept.number
    growth = _GROWTH if has_passed else 1.0
    return min(growth * authority_of(kept.model), ceiling)


def most_factor(candidates: Candidates, ceiling: float) -> float:
    """Give the factor by which the next retuning may move a gain. Each one that has failed takes its square root."""
    doublings = ceiling / _AUTHORITY_A_DOUBLING / 2**candidates.failed_retunings
    return float(2**doublings)


def with_same_gain(model: Model, authority: float) -> Model:
    """Give the model another authority, and scale its last layer so that small corrections stay as they were.

    Otherwise twice the authority would be twice the gain, and training could begin in a loop that oscillates. A
    network of the user's has no last layer that is known, so there it is training that takes the gain back.
    """
    ratio = np.float32(authority_of(model) / authority)
    model = model.with_authority(authority)
    last_layer = model.networks["policy"].last_layer
    if last_layer is None:
        return model

    def is_last(node: object) -> bool:
        return node is last_layer

    def scaled(node: PyTree) -> PyTree:
        return jax.tree.map(lambda weights: ratio * weights, node) if is_last(node) else node

    return jax.tree.map(scaled, model, is_leaf=is_last)


def with_same_noise(exploration: Exploration, model: Model, ceiling: float) -> Exploration:
    """Widen the noise of a policy with less authority, so that it moves the command as far as at the ceiling.

    The plant's model is identified from that noise. It is part of the correction, so the authority still bounds it.
    """
    widening = ceiling / authority_of(model)
    return eqx.tree_at(lambda each: each.scale, exploration, np.asarray(widening * exploration.scale, np.float32))
