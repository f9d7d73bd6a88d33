"""A trust-region step through the environment."""

from dataclasses import replace

from surefoot._core.arrays import Scheduled
from surefoot._learning.models.exploration import Exploration
from surefoot._learning.update.algorithm import Algorithm, Phase
from surefoot._learning.update.pathwise import Pathwise, Windowed
from surefoot.estimators import GAE
from surefoot.optim import LineSearch, MomentumStep
from surefoot.recipes._recipe import recipe
from surefoot.recipes._shared import critic_phase
from surefoot.terms._pathwise import EpisodeCost, KeptCriteria, PricedLimits
from surefoot.terms._windowed import BlendedGradient

_DEFAULTS = {
    "num_envs": 16,
    # The late rows of a window count for less. With a prime length, they fall on other steps in each episode.
    "rollout_steps": 61,
    "stagger": True,
    "hidden": (32, 32),
    "distribution": "auto",
    "initial_std": 0.1,
    "critic_hidden": (64, 64),
    # The critic's gradient is followed, so it should be continuous.
    "critic_activation": "elu",
    "critic_layer_norm": False,
}
# Windows have this discount unless one is given, and whole episodes have none.
_WINDOW_GAMMA = 0.99


@recipe()
def trpo_diff(
    max_kl: Scheduled = "exponential:0.04,0.0005",
    cg_steps: int = 10,
    damping: Scheduled = 30.0,
    gamma: Scheduled = None,
    whole_episodes: bool = False,
    explore_scale: Scheduled = "exponential:0.1,0.003",
    critic_learning_rate: Scheduled = "linear:2e-3,2e-4",
) -> Algorithm:
    """TRPO's step on the exact gradient through a differentiable JAX environment.

    The gradient runs back through windows of `rollout_steps` steps that end in a critic's value, and where it explodes
    the likelihood ratio's takes over. On a task, each update plays whole episodes with the deterministic policy,
    and a step must lower their cost and keep the task's criteria. Either way, it keeps the KL limit.
    """
    rule = MomentumStep(max_kl, cg_steps, damping, search=LineSearch(shrink=0.4, trials=2))
    # Here a trial plays nothing again, so the search can be finer.
    window_rule = replace(rule, search=LineSearch(shrink=0.7, trials=4))
    critic = critic_phase(critic_learning_rate=critic_learning_rate, critic_epochs=2)
    windowed = Windowed(
        [Phase("policy", [BlendedGradient()], window_rule), critic],
        _WINDOW_GAMMA if gamma is None else gamma,
        GAE(),
        standardize_advantages=False,
        exploration=Exploration(scale=explore_scale),
        defaults=_DEFAULTS,
    )
    cost = EpisodeCost(None if gamma == 1 else gamma)
    return Pathwise(
        [Phase("policy", [cost, PricedLimits(), KeptCriteria()], rule)],
        1.0 if gamma is None else gamma,
        defaults=_DEFAULTS,
        windowed=windowed,
        whole_episodes=whole_episodes,
    )
