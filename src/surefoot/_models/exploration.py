"""The behaviour policy μ: the policy being trained, with other exploration."""

from surefoot._core.arrays import Scheduled
from surefoot._core.component import Component, checked
from surefoot._settings.kinds import FRACTION, POSITIVE, SIZE, Optional
from surefoot.distributions import Distribution


class Exploration(Component):
    """How the policy that acts differs from the one that is trained. What is `None` is left as it is."""

    temperature: Scheduled = checked(Optional(POSITIVE), None)
    epsilon: Scheduled = checked(Optional(FRACTION), None)
    """The fraction of uniform choices among the legal discrete actions."""
    scale: Scheduled = checked(Optional(POSITIVE), None)
    """A fixed Gaussian standard deviation, where the bounds are ±1."""
    start_hold: int = checked(SIZE, 1, static=True)
    """Until a fresh policy first moves, each draw of its noise is held for this many steps, and so reaches further."""

    def __call__(self, policy: Distribution) -> Distribution:
        if self.scale is not None:
            policy = policy.with_scale(self.scale)
        if self.temperature is not None:
            policy = policy.tempered(self.temperature)
        return policy if self.epsilon is None else policy.mixed(self.epsilon)
