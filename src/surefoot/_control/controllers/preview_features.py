"""What a network is shown of a preview. All of it is 0 while nothing is about to change."""

from collections.abc import Mapping
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.controllers.spec import ControllerSpec, Preview
from surefoot._control.plain_module import PlainModule

# A preview is shown as the means of at most this many stretches.
_MOST_STRETCHES = 12
# A set point that is followed also shows its acceleration, at up to this many ticks that lie ever further apart.
_MOST_ACCELERATIONS = 8
# Its direction shows in full from this share of its top speed.
_DIRECTION_SPEED = 0.02


class PreviewFeatures(PlainModule):
    """They are linear in the coming changes of one signal, but for its direction.

    Attributes:
        weights: They are [feature, coming tick].
        present: The name of the reading from which the changes count.
        coming: The name of the preview.
        has_direction: If it is true, the last feature is a speed of which only the sign matters.
    """

    weights: Any
    present: str = eqx.field(static=True)
    coming: str = eqx.field(static=True)
    has_direction: bool = eqx.field(static=True)

    @classmethod
    def of(cls, preview: Preview, spec: ControllerSpec) -> Self:
        values = np.eye(preview.ticks + 1)
        rows = []
        for ticks in np.array_split(np.arange(1, preview.ticks + 1), min(preview.ticks, _MOST_STRETCHES)):
            rows.append(values[ticks].mean(0) / min(preview.speed * ticks.mean(), preview.span))
        is_followed = preview.name in dict(spec.followed)
        if is_followed:
            accelerations = np.diff(values, 2, axis=0) / preview.acceleration
            if len(accelerations):
                places = np.geomspace(1, len(accelerations), _MOST_ACCELERATIONS).round().astype(int) - 1
                rows += list(accelerations[np.unique(places)])
            speeds = np.diff(values, axis=0) / preview.speed
            rows.append(speeds[min(spec.delay_ticks, preview.ticks - 1)] / _DIRECTION_SPEED)
        return cls(np.array(rows, np.float32)[:, 1:], preview.present, preview.coming, is_followed)

    def __call__(self, readings: Mapping[str, Array]) -> Array:
        features = jnp.matmul(self.weights, readings[self.coming] - readings[self.present], precision="highest")
        return jnp.append(features[:-1], jnp.tanh(features[-1])) if self.has_direction else features
