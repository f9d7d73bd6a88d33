"""The defaults that differ between discrete and continuous actions. None is looked up by how many there are.

All exploration fades, so that a run ends on an unbiased gradient.
"""

from surefoot._settings.kinds import Real
from surefoot.schedules import ByDimensions

_NUMBER = Real(scheduled=True, infinite=True)


def _by_kind(discrete: float | str, continuous: float | str) -> ByDimensions:
    return _NUMBER.convert(ByDimensions(((0, discrete), (1, continuous))))  # type: ignore[arg-type]


_DISCRETE_ENTROPY = "piecewise:0=0.1,0.6=0"
ENTROPY_WEIGHT = _by_kind(_DISCRETE_ENTROPY, "piecewise:0.2=0.04,0.85=0")
DILUTED_ENTROPY, DILUTION = _by_kind(_DISCRETE_ENTROPY, "piecewise:0.2=0.1,0.85=0"), _by_kind(0, 0.5)
PPO_ENTROPY_WEIGHT = _by_kind(0, "piecewise:0.2=0.01,0.85=0")
# What is deployed is the mode, so a policy that keeps its limits in training must end up close to that.
NARROWING_ENTROPY = _by_kind(_DISCRETE_ENTROPY, "piecewise:0=0.02,0.4=0,0.8=-0.02")

NOISE_CORRELATION = _by_kind(0, "piecewise:0.5=0.9,0.85=0")
NOISE_CAUTION = _by_kind(0, 1)
# Slow noise that went on for longer would fill a replay with a plant that it has thrown over.
OPENING = _by_kind("inf", 1024)
PACING = _by_kind(0, 1)
# A continuous action moves a plant by little in one step, and its reward may come a whole stroke later.
GAMMA = _by_kind(0.995, 0.996)
# A far horizon keeps a swimmer from gliding after one stroke, but makes a plant that can fall stand still.
FAR_GAMMA, TERMINATING_GAMMA = _by_kind(0.995, 0.998), _by_kind(1, 0.995)
# With a nearer horizon a walker settles for one lunge, and with a farther one for standing still.
Q_GAMMA = _by_kind(0.99, 0.995)
# More of it hides from a walker what a second step would bring.
PESSIMISM = _by_kind(0.5, 0.25)
GAE_LAMBDA = _by_kind(0.85, 0.9)
DAMPING = _by_kind(0.4, 0.2)
INITIAL_STD = 0.7
