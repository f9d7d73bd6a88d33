"""These defaults differ between discrete and continuous actions. None is looked up by how many there are.

All exploration fades, so that a run ends on an unbiased gradient.
"""

from surefoot._settings.kinds import Real
from surefoot.schedules import ByDimensions

_NUMBER = Real(scheduled=True, infinite=True)


def _by_kind(discrete: float | str, continuous: float | str) -> ByDimensions:
    return _NUMBER.convert(ByDimensions(((0, discrete), (1, continuous))))  # type: ignore[arg-type]


# A discrete policy's entropy bonus has faded by 60% of the run, which leaves time to settle.
_DISCRETE_ENTROPY = "piecewise:0=0.1,0.6=0"
# A continuous policy keeps its whole bonus for the first fifth of the run, and has none after 85%.
ENTROPY_WEIGHT = _by_kind(_DISCRETE_ENTROPY, "piecewise:0.2=0.04,0.85=0")
# This weight is larger, since `DILUTION` divides it.
DILUTED_ENTROPY = _by_kind(_DISCRETE_ENTROPY, "piecewise:0.2=0.12,0.85=0")
# Dividing by the square root of the number of actions keeps the bonus in step with the surrogate's gradient.
DILUTION = _by_kind(0, 0.5)
# PPO has a smaller bonus, and none for discrete actions.
PPO_ENTROPY_WEIGHT = _by_kind(0, "piecewise:0.2=0.01,0.85=0")
# What is deployed is the mode, so a policy that keeps its limits in training must end up close to that.
NARROWING_ENTROPY = _by_kind(_DISCRETE_ENTROPY, "piecewise:0=0.02,0.4=0,0.8=-0.02")

# Correlated noise explores further, but biases the gradient, so it is gone by 85% of the run.
NOISE_CORRELATION = _by_kind(0, "piecewise:0.5=0.9,0.85=0")
# The correlation shrinks as episodes terminate, since slow noise upsets an agent that can fall.
NOISE_CAUTION = _by_kind(0, 1)
# With fewer slow episodes a swimmer may never find its stroke, and with more a runner learns a worse gait.
SLOW_SHARE = _by_kind(5 / 16, 0.5)
# Slow noise that went on for more steps would fill a replay with states in which the agent has fallen over.
OPENING = _by_kind("inf", 1024)
# Wider noise would fill a replay with falls, and teach the critics that every move is bad. Choices have no such noise.
BEARABLE_STD = _by_kind(1, 0.3)
# A continuous policy takes a shorter step after a batch whose advantages hardly varied.
PACING = _by_kind(0, 1)
# A price on effort alone is overlooked until the slow noise fades. The rest of the run learns to save effort.
PATIENCE = _by_kind(0, "piecewise:0.7=1,0.85=0")
# A continuous action changes the state by little in one step, and its reward may come a whole stroke later.
GAMMA = _by_kind(0.995, 0.996)
# A far horizon keeps a swimmer from gliding after one stroke.
FAR_GAMMA = _by_kind(0.995, 0.998)
# It would make an agent that can fall stand still, so the horizon is nearer where episodes terminate.
TERMINATING_GAMMA = _by_kind(1, 0.995)
# With a nearer horizon a walker settles for one lunge, and with a farther one for standing still.
Q_GAMMA = _by_kind(0.99, 0.995)
# More pessimism hides from a walker what a second step would bring.
PESSIMISM = _by_kind(0.5, 0.25)
# GAE's λ trades the critic's bias against the variance of the rewards.
GAE_LAMBDA = _by_kind(0.85, 0.9)
# This multiple of the identity is added to the Fisher matrix, to keep it well conditioned.
DAMPING = _by_kind(0.4, 0.2)
# More damping keeps a step from following the noise in many inputs, but with much more the policy narrows too soon.
FIRM_DAMPING = _by_kind(0.4, 0.3)
# A continuous policy starts with this standard deviation, in units where its bounds are ±1.
INITIAL_STD = 0.7
