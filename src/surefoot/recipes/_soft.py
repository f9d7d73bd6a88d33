"""This recipe takes a trust-region step up a learned Q."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import optax

from surefoot._core.arrays import Scheduled
from surefoot._learning.models.exploration import Exploration
from surefoot._learning.update.algorithm import Algorithm, Phase
from surefoot._learning.update.cost_penalty import CostPenalty
from surefoot._learning.update.step_replay import StepReplay
from surefoot.estimators import MaxEntropy, OneStep, QCritic
from surefoot.optim import LineSearch, Minibatch, NaturalStep
from surefoot.recipes._defaults import BEARABLE_STD, OPENING, PESSIMISM, Q_GAMMA
from surefoot.recipes._recipe import recipe
from surefoot.recipes._shared import NATURAL_DEFAULTS, line_search, natural_step, slow_noise
from surefoot.schedules import ByDimensions
from surefoot.terms import QLoss, SoftValue

_DEFAULTS = NATURAL_DEFAULTS | {
    "num_envs": 4,
    "rollout_steps": 16,
    "distribution": "state-auto",
    "initial_std": 0.8,
    "checkpoint_every": None,
    "stagger": False,
}
# What is deployed is the mode, so a policy that keeps its limits in training must end up close to that.
_NARROWING = "piecewise:0.4=0,0.8=1.5"
# Under limits, a short horizon makes it pay to rush, and to end the episode once the budget is spent.
_GAMMA_UNDER_LIMITS = 0.996
# Slow noise is first held for this many steps, unless `noise_hold` is given.
_FIRST_HOLD = 32
# The noise's correlation fades early, so that most of the replay is filled by ordinary steps.
_FADING = "piecewise:0.12=1,0.3=0.5,0.6=0"


def _step_replay(
    replay_capacity: int | None = None,
    replay_ratio: float | None = None,
    replay_batch: int = StepReplay.batch,
    n_step: int | ByDimensions = 3,
    replay_start: int | None = None,
    replay_recency: float = StepReplay.recency,
) -> StepReplay:
    return StepReplay(replay_capacity, replay_ratio, replay_batch, n_step, replay_start, replay_recency)


def _q_critic(
    critic_count: int = 2, pessimism: Scheduled = PESSIMISM, critic_bins: int | None = 48, target_rate: Scheduled = 0.15
) -> QCritic:
    return QCritic(target_rate=target_rate, samples=1, count=critic_count, pessimism=pessimism, bins=critic_bins)


def _early_noise(
    noise_correlation: Scheduled = None, noise_hold: Scheduled = None, cost_limits: Mapping[str, float] | None = None
) -> Exploration:
    """A Q critic learns from any noise without bias, so it can be slower than that of `trpo`, and narrower.

    An environment that has cost limits is not pushed one way for so long, unless that is asked for.
    """
    if noise_correlation is None and cost_limits is not None:
        return slow_noise(0.0, noise_hold or _FIRST_HOLD)
    noise = slow_noise(noise_correlation, noise_hold or _FIRST_HOLD)
    if noise_correlation is not None:
        return noise
    opening = OPENING if noise_hold is None else None
    return replace(noise, noise_correlation=_FADING, opening=opening, bearable_std=BEARABLE_STD)


def _penalty(
    cost_limits: Mapping[str, float] | None = None,
    cost_per: str = CostPenalty.per,
    cost_integral: Scheduled = CostPenalty.integral,
    cost_margin: Scheduled = CostPenalty.margin,
) -> CostPenalty | None:
    if cost_limits is None:
        return None
    return CostPenalty(cost_limits, cost_per, integral=cost_integral, margin=cost_margin)


@recipe(
    step=partial(natural_step, max_kl="piecewise:0.75=0.1,0.9=0.01,1=0.001", damping=0.03),
    search=line_search,
    replay=_step_replay,
    q_critic=_q_critic,
    penalty=_penalty,
    noise=_early_noise,
)
def trpo_q(
    step: NaturalStep,
    search: LineSearch,
    replay: StepReplay,
    q_critic: QCritic,
    penalty: CostPenalty | None,
    noise: Exploration,
    gamma: Scheduled = None,
    target_entropy: float | None = None,
    entropy_weight: Scheduled = None,
    critic_learning_rate: Scheduled = "piecewise:0=1e-3,0.75=6e-4,1=5e-5",
    critic_weight_decay: Scheduled = 0.1,
    critic_batch: int = 256,
) -> Algorithm:
    """TRPO's step climbs soft Q critics that learn from every step so far. It needs few samples, and more computing."""
    policy = Phase("policy", [SoftValue()], replace(step, search=search))
    adam = Minibatch(optax.adamw, critic_learning_rate, epochs=1, size=critic_batch, weight_decay=critic_weight_decay)
    critics = Phase("q", [QLoss()], adam)
    narrows = penalty is not None and target_entropy is None
    usual_gamma = Q_GAMMA if penalty is None else _GAMMA_UNDER_LIMITS
    return Algorithm(
        [policy, critics],
        usual_gamma if gamma is None else gamma,
        OneStep(),
        q_critic=q_critic,
        exploration=noise,
        replay=replay,
        max_entropy=MaxEntropy(target_entropy, entropy_weight, narrowing=_NARROWING if narrows else 0.0),
        cost_penalty=penalty,
        defaults=_DEFAULTS,
    )
