"""The defaults that depend on the number of continuous actions.

White noise in a few actions hardly moves a plant, so there the noise is slow, wide and kept up for longer. With more
actions it upsets a gait before that is learnt, so it comes later or not at all. All of it fades, so that a run ends on
an unbiased gradient.
"""

from surefoot._settings.kinds import WEIGHT
from surefoot.schedules import ByDimensions


def _from_dimensions(cases: dict[int, float | str]) -> ByDimensions:
    return WEIGHT.convert(ByDimensions(tuple(cases.items())))  # type: ignore[arg-type]


_DISCRETE_ENTROPY, _LIGHT_ENTROPY = "piecewise:0=0.1,0.6=0", "piecewise:0=0.02,0.6=0"
ENTROPY_WEIGHT = _from_dimensions(
    {
        0: _DISCRETE_ENTROPY,
        1: "piecewise:0.5=0.1,0.9=0",
        2: "piecewise:0.3=0.1,0.8=0",
        3: "piecewise:0=0.05,0.6=0.03,0.9=0",
        6: "piecewise:0=0.025,0.8=0",
        8: _LIGHT_ENTROPY,
    }
)
NOISE_CORRELATION = _from_dimensions(
    {
        0: 0,
        1: "piecewise:0.35=0.8,0.7=0",
        2: "piecewise:0.65=0.8,0.95=0",
        3: "piecewise:0.5=0.5,0.85=0",
        6: "piecewise:0.03=0,0.1=0.7,0.45=0.7,0.85=0",
        8: 0,
    }
)
NOISE_HOLD = _from_dimensions({0: 8, 1: "piecewise:0.03=24,0.1=8", 2: 8, 6: 4})
# Two actions can drive a stroke whose reward comes late, and have little enough noise in the gradient to wait for it.
GAMMA = _from_dimensions({0: 0.995, 2: 0.998, 3: 0.995})
GAE_LAMBDA = _from_dimensions({0: 0.85, 2: 0.9, 3: 0.85})
DAMPING = _from_dimensions({0: 0.4, 1: 0.1, 8: 0.4})
INITIAL_STD = _from_dimensions({0: 0.8, 6: 0.5, 9: 0.7, 14: 1})

PPO_ENTROPY_WEIGHT = _from_dimensions({0: 0, 1: "piecewise:0.5=0.02,0.9=0", 3: 0})
PPO_INITIAL_STD = _from_dimensions({0: 0.8, 3: 0.6})

# What is deployed is the mode, so a policy that keeps its limits in training must end up close to that.
NARROWING_ENTROPY = _from_dimensions({0: _DISCRETE_ENTROPY, 1: "piecewise:0=0.02,0.4=0,0.8=-0.02"})

Q_NOISE_CORRELATION = _from_dimensions({0: "piecewise:0.12=1,0.3=0.5,0.6=0", 3: 0})
# Pessimism keeps a policy from leaving a poor gait. But with many actions, it soon finds where its critics err upwards.
PESSIMISM = _from_dimensions({0: 0.5, 6: 0.15, 7: 0.75})
# A body with few joints cannot catch itself, so it must see a fall coming from further off.
Q_GAMMA = _from_dimensions({0: 0.99, 3: 0.995, 6: 0.99})
# Sums of rewards bring a distant end into view, such as a landing, which a policy would otherwise put off for ever.
# But a sum over old actions is biased, and it has not been measured with more than six of them.
Q_N_STEP = ByDimensions(((0, 3), (7, 1)))
