from dataclasses import replace
from functools import partial

import optax

from surefoot._core.arrays import Number, Scheduled
from surefoot._learning.models.exploration import Exploration
from surefoot._learning.update.algorithm import Algorithm, Phase
from surefoot._learning.update.cross_entropy import CrossEntropy
from surefoot.estimators import GAE, MonteCarlo
from surefoot.optim import LBFGS, LineSearch, Minibatch, NaturalStep
from surefoot.recipes._defaults import (
    DILUTED_ENTROPY,
    DILUTION,
    ENTROPY_WEIGHT,
    FAR_GAMMA,
    FIRM_DAMPING,
    GAE_LAMBDA,
    GAMMA,
    INITIAL_STD,
    PACING,
    PATIENCE,
    PPO_ENTROPY_WEIGHT,
    SLOW_SHARE,
    TERMINATING_GAMMA,
)
from surefoot.recipes._recipe import recipe
from surefoot.recipes._shared import (
    NATURAL_DEFAULTS,
    adam_steps,
    critic_phase,
    kl_penalty,
    line_search,
    natural_step,
    slow_noise,
)
from surefoot.terms import Entropy, KLPenalty, Surrogate

# A batch from more episodes shows the critic and the Fisher matrix more of the states.
_BROAD_BATCH = {"num_envs": 16, "rollout_steps": 64}


@recipe(step=partial(natural_step, damping=FIRM_DAMPING), search=line_search, critic=critic_phase, noise=slow_noise)
def trpo(
    step: NaturalStep,
    search: LineSearch,
    critic: Phase,
    noise: Exploration,
    gamma: Scheduled = None,
    gae_lambda: Scheduled = 0.85,
    entropy_weight: Scheduled = None,
    pacing: Scheduled = PACING,
    patience: Scheduled = PATIENCE,
) -> Algorithm:
    """Trust-region policy optimisation (Schulman et al. 2015) keeps each update within a KL limit.

    Each update maximises the surrogate ⟨A·π/π₀⟩ by one natural-gradient step, which a line search shortens until the
    measured mean KL(π₀ ‖ π) is within `max_kl`. Then a V critic is fitted.
    """
    bonus = Entropy(DILUTED_ENTROPY, dilution=DILUTION) if entropy_weight is None else Entropy(entropy_weight)
    policy = Phase("policy", [Surrogate(), bonus], replace(step, search=search))
    return Algorithm(
        [policy, critic],
        FAR_GAMMA if gamma is None else gamma,
        GAE(gae_lambda),
        exploration=replace(noise, slow_share=SLOW_SHARE),
        defaults=NATURAL_DEFAULTS | _BROAD_BATCH,
        pacing=pacing,
        patience=patience,
        terminating_gamma=TERMINATING_GAMMA if gamma is None else 1.0,
    )


_PAPER_DEFAULTS = {
    "num_envs": 8,
    "rollout_steps": 500,
    "hidden": (30,),
    "initial_std": 1.0,
    "normalize_observations": False,
    "normalize_rewards": False,
    "noise_smoothing": 1,
}


@recipe(step=partial(natural_step, max_kl=0.01, damping=0.0, fisher_fraction=0.1), search=line_search)
def trpo_paper(step: NaturalStep, search: LineSearch, gamma: Scheduled = 0.99) -> Algorithm:
    """Single-path TRPO as Schulman et al. (2015) describe it, with nothing added.

    It maximises ⟨Q·π/π₀⟩, where Q is the discounted sum of the rewards that followed. There is no critic, baseline,
    entropy bonus, damping, normaliser or schedule.
    """
    policy = Phase("policy", [Surrogate()], replace(step, search=search))
    returns = MonteCarlo(baseline=False, corrected=False)
    return Algorithm([policy], gamma, returns, standardize_advantages=False, defaults=_PAPER_DEFAULTS)


@recipe(step=natural_step, critic=critic_phase, noise=slow_noise)
def npg(
    step: NaturalStep,
    critic: Phase,
    noise: Exploration,
    gamma: Scheduled = GAMMA,
    gae_lambda: Scheduled = GAE_LAMBDA,
    entropy_weight: Scheduled = ENTROPY_WEIGHT,
) -> Algorithm:
    """The natural policy gradient (Kakade 2001) takes TRPO's step without its line search.

    So `max_kl` holds only in the quadratic model of the KL.
    """
    policy = Phase("policy", [Surrogate(), Entropy(entropy_weight)], step)
    return Algorithm([policy, critic], gamma, GAE(gae_lambda), exploration=noise, defaults=NATURAL_DEFAULTS)


@recipe(steps=adam_steps, critic=critic_phase, noise=slow_noise)
def ppo(
    steps: Minibatch,
    critic: Phase,
    noise: Exploration,
    clip: Scheduled = 0.2,
    gamma: Scheduled = 0.99,
    gae_lambda: Scheduled = 0.95,
    entropy_weight: Scheduled = PPO_ENTROPY_WEIGHT,
) -> Algorithm:
    """Proximal policy optimisation (Schulman et al. 2017) maximises the clipped surrogate.

    Adam maximises ⟨min(kA, clip(k, 1 ± ε)·A)⟩ on minibatches, where k = π/π₀. Nothing limits the KL of an update.
    """
    policy = Phase("policy", [Surrogate(clip=clip), Entropy(entropy_weight)], steps)
    defaults = {"stagger": True, "initial_std": INITIAL_STD}
    return Algorithm([policy, critic], gamma, GAE(gae_lambda), exploration=noise, defaults=defaults)


@recipe(penalty=kl_penalty, steps=partial(adam_steps, learning_rate=1e-3, max_grad_norm=None), critic=critic_phase)
def ppo_penalty(
    penalty: KLPenalty,
    steps: Minibatch,
    critic: Phase,
    holdout: float = 0.0,
    gamma: Scheduled = 0.99,
    gae_lambda: Scheduled = 0.9,
    entropy_weight: Scheduled = 0.0,
) -> Algorithm:
    """PPO with an adaptive KL penalty takes Adam's steps on minibatches."""
    policy = Phase("policy", [Surrogate(), penalty, Entropy(entropy_weight)], steps, holdout)
    return Algorithm([policy, critic], gamma, GAE(gae_lambda))


@recipe(penalty=kl_penalty, critic=critic_phase)
def ppo_lbfgs(
    penalty: KLPenalty,
    critic: Phase,
    iterations: int = LBFGS.iterations,
    holdout: float = 0.0,
    gamma: Scheduled = 0.99,
    gae_lambda: Scheduled = 0.9,
    entropy_weight: Scheduled = 0.0,
) -> Algorithm:
    """PPO with an adaptive KL penalty takes L-BFGS steps on the whole batch."""
    policy = Phase("policy", [Surrogate(), penalty, Entropy(entropy_weight)], LBFGS(iterations), holdout)
    return Algorithm([policy, critic], gamma, GAE(gae_lambda))


@recipe(critic=partial(critic_phase, critic_epochs=2, critic_batch=128))
def a2c(
    critic: Phase,
    learning_rate: Scheduled = "linear:1e-3,0",
    max_grad_norm: Scheduled = 0.5,
    gamma: Scheduled = 0.99,
    gae_lambda: Scheduled = 0.9,
    entropy_weight: Scheduled = 0.0,
) -> Algorithm:
    """Advantage actor-critic (Mnih et al. 2016) takes one gradient step on each short rollout."""
    step = Minibatch(optax.adam, learning_rate, epochs=1, size=None, max_grad_norm=max_grad_norm)
    policy = Phase("policy", [Surrogate(), Entropy(entropy_weight)], step)
    return Algorithm([policy, critic], gamma, GAE(gae_lambda), defaults={"num_envs": 16, "rollout_steps": 16})


@recipe()
def cem(
    population: int = CrossEntropy.size,
    elite_fraction: float = CrossEntropy.elite_fraction,
    population_std: Number = CrossEntropy.initial_std,
    extra_std: Scheduled = CrossEntropy.extra_std,
    episode_steps: int = CrossEntropy.episode_steps,
) -> Algorithm:
    """The cross-entropy method searches for a small deterministic policy. It needs no gradient."""
    search = CrossEntropy(population, elite_fraction, population_std, extra_std, episode_steps)
    defaults = {
        "hidden": (16,),
        "activation": "relu",
        "distribution": "deterministic",
        "num_envs": min(population, 100),
    }
    return Algorithm(population=search, gamma=1.0, defaults=defaults)
