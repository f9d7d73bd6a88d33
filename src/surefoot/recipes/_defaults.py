"""The defaults that depend on the number of continuous actions.

White noise in a few actions hardly moves a plant, so there the noise is slow, wide and kept up for longer. With many
actions that upsets a gait before it is learnt. All of it fades, so that a run ends on an unbiased gradient.
"""

from surefoot._settings.kinds import WEIGHT
from surefoot.schedules import ByDimensions


def _by_dimensions(discrete: object, few: object, some: object, many: object) -> ByDimensions:
    return WEIGHT.convert(f"dimensions:0={discrete};1={few};3={some};6={many}")


_DISCRETE_ENTROPY = "piecewise:0=0.1,0.6=0"
ENTROPY_WEIGHT = _by_dimensions(
    _DISCRETE_ENTROPY, "piecewise:0.5=0.1,0.9=0", "piecewise:0=0.05,0.6=0.03,0.9=0", "piecewise:0=0.02,0.6=0"
)
NOISE_CORRELATION = _by_dimensions(0, "piecewise:0.5=0.8,0.85=0", "piecewise:0.5=0.5,0.85=0", 0)
NOISE_HOLD = WEIGHT.convert("dimensions:0=24;2=8;6=3")
DAMPING = _by_dimensions(0.4, 0.1, 0.1, 0.4)
INITIAL_STD = WEIGHT.convert("dimensions:0=0.8;6=0.5;9=0.7;14=1")
# What is deployed is the mode, so a policy that keeps its limits in training must end up close to that.
NARROWING_ENTROPY = WEIGHT.convert(f"dimensions:0={_DISCRETE_ENTROPY};1=piecewise:0=0.02,0.4=0,0.8=-0.02")
_HELD_AT_FIRST = "piecewise:0.12=1,0.3=0.5,0.6=0"
Q_NOISE_CORRELATION = _by_dimensions(_HELD_AT_FIRST, _HELD_AT_FIRST, "piecewise:0.3=0.5,0.6=0", 0)
Q_NOISE_HOLD = WEIGHT.convert("dimensions:0=32;3=8")
# The more actions there are, the more easily a policy finds where its critics err upwards.
PESSIMISM = WEIGHT.convert("dimensions:0=0.5;7=0.75")

# What `entropy_weight=None` means, in every release.
FIRST_ENTROPY_WEIGHT = WEIGHT.convert(f"dimensions:0={_DISCRETE_ENTROPY};1=piecewise:0=0.02,0.6=0")
OF_RELEASE_1 = {ENTROPY_WEIGHT: FIRST_ENTROPY_WEIGHT, NOISE_CORRELATION: 0.0, DAMPING: 0.4, INITIAL_STD: None}
