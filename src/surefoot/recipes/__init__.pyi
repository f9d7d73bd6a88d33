# Written by tools/signatures.py. Change the code, then run `make reference`.

"""A recipe is a named algorithm: a short function from settings to an `Algorithm`."""

from collections.abc import Mapping, Sequence

from surefoot._learning.update.algorithm import Algorithm, Phase
from surefoot._settings.types import Function, Number, Scheduled, Whole
from surefoot.schedules import ByDimensions

__all__ = [
    "a2c",
    "cem",
    "cpo",
    "critic_phase",
    "npg",
    "ppo",
    "ppo_lagrangian",
    "ppo_lbfgs",
    "ppo_penalty",
    "ppo_replay",
    "retrace_q",
    "trpo",
    "trpo_diff",
    "trpo_lagrangian",
    "trpo_model",
    "trpo_paper",
    "trpo_q",
    "trpo_replay",
]

_BY_NAME: dict[str, Function]

def a2c(
    *,
    learning_rate: Scheduled = ...,
    max_grad_norm: Scheduled | None = ...,
    gamma: Scheduled | None = ...,
    gae_lambda: Scheduled = ...,
    entropy_weight: Scheduled | None = ...,
    value_fit: str = ...,
    critic_learning_rate: Scheduled = ...,
    critic_epochs: Whole = ...,
    critic_batch: Whole = ...,
    window: Whole = ...,
    critic_clip: Scheduled = ...,
    critic_max_kl: Scheduled = ...,
    critic_mix: Scheduled = ...,
    critic_iterations: Whole = ...,
    critic_l2: Scheduled | None = ...,
    extra_terms: Function | Sequence[Function] = ...,
) -> Algorithm:
    """Advantage actor-critic (Mnih et al. 2016) takes one gradient step on each short rollout.

    Args:
        learning_rate: The policy's step size.
        max_grad_norm: Gradients are clipped to this norm.
        gamma: The discount. With none, trpo uses 0.995, or with continuous actions up to 0.998 where few episodes
            terminate, trpo-q uses 0.99, or 0.996 with cost_limits, and trpo-diff 0.99, or 1 on whole episodes.
        gae_lambda: λ of the estimator: 0 trusts the critic, 1 trusts the rewards.
        entropy_weight: The entropy bonus's weight. Under trpo, none is 0.12 over the root of the number of continuous
            actions, and fades. Under trpo-q it is α in the reward's units, and none adapts it.
        value_fit: How the critic is fitted.
        critic_learning_rate: The critic's step size.
        critic_epochs: Passes over the batch for the critic.
        critic_batch: Rows in each of the critic's minibatches.
        window: With memory, the steps that a minibatch's gradient runs back through.
        critic_clip: ε of a constrained value fit.
        critic_max_kl: The critic's trust-region limit.
        critic_mix: The fraction of the new target in a mixed target.
        critic_iterations: The critic's L-BFGS iterations.
        critic_l2: An L2 penalty on the critic's weights. None is 0, or 1e-3 under lbfgs.
        extra_terms: Terms to add to the phase that trains the policy.

    Returns:
        The algorithm, for `train`, `Learner` or `update`.
    """

def cem(
    *,
    population: Whole = ...,
    elite_fraction: Number = ...,
    population_std: Number = ...,
    extra_std: Scheduled = ...,
    episode_steps: Whole = ...,
    extra_terms: Function | Sequence[Function] = ...,
) -> Algorithm:
    """The cross-entropy method searches for a small deterministic policy. It needs no gradient.

    Args:
        population: Parameter vectors in each generation.
        elite_fraction: The fraction of a generation that the next is fitted to.
        population_std: The first standard deviation of the parameters.
        extra_std: The standard deviation of extra noise on the parameters.
        episode_steps: The cap on a scored episode where the environment has no time limit.
        extra_terms: Terms to add to the phase that trains the policy.

    Returns:
        The algorithm, for `train`, `Learner` or `update`.
    """

def cpo(
    *,
    cost_integral: Scheduled = ...,
    cost_margin: Scheduled = ...,
    gamma: Scheduled | None = ...,
    gae_lambda: Scheduled = ...,
    entropy_weight: Scheduled | None = ...,
    cost_limits: Mapping[str, Number] | None,
    cost_per: str = ...,
    cost_gamma: Scheduled = ...,
    max_kl: Scheduled = ...,
    cg_steps: Whole = ...,
    damping: Scheduled = ...,
    fisher: str = ...,
    fisher_fraction: Number = ...,
    acceptance: str | Sequence[str] = ...,
    backtrack: Number = ...,
    search_trials: Whole = ...,
    value_fit: str = ...,
    critic_learning_rate: Scheduled = ...,
    critic_epochs: Whole = ...,
    critic_batch: Whole = ...,
    window: Whole = ...,
    critic_clip: Scheduled = ...,
    critic_max_kl: Scheduled = ...,
    critic_mix: Scheduled = ...,
    critic_iterations: Whole = ...,
    critic_l2: Scheduled | None = ...,
    extra_terms: Function | Sequence[Function] = ...,
) -> Algorithm:
    """Constrained policy optimisation (Achiam et al. 2017) keeps each TRPO step to the linearised `cost_limits`.

    Args:
        cost_integral: How fast a cost that stays off its aim changes the pressure on it.
        cost_margin: How far below a limit to aim, in standard deviations of the cost's estimate.
        gamma: The discount. With none, trpo uses 0.995, or with continuous actions up to 0.998 where few episodes
            terminate, trpo-q uses 0.99, or 0.996 with cost_limits, and trpo-diff 0.99, or 1 on whole episodes.
        gae_lambda: λ of the estimator: 0 trusts the critic, 1 trusts the rewards.
        entropy_weight: The entropy bonus's weight. Under trpo, none is 0.12 over the root of the number of continuous
            actions, and fades. Under trpo-q it is α in the reward's units, and none adapts it.
        cost_limits: A limit for each cost, by its key in `info`.
        cost_per: Whether the limits are on the sum over an episode, or on the mean per step.
        cost_gamma: The discount of the costs' critics. The limits themselves are not discounted.
        max_kl: The KL limit of one update.
        cg_steps: Conjugate-gradient steps.
        damping: Added to the diagonal of the Fisher matrix.
        fisher: How the Fisher-vector product is computed.
        fisher_fraction: The fraction of the batch that the Fisher product uses.
        acceptance: The tests that a step must pass in the line search.
        backtrack: The factor by which the line search shortens a step.
        search_trials: The most step lengths that the line search tries.
        value_fit: How the critic is fitted.
        critic_learning_rate: The critic's step size.
        critic_epochs: Passes over the batch for the critic.
        critic_batch: Rows in each of the critic's minibatches.
        window: With memory, the steps that a minibatch's gradient runs back through.
        critic_clip: ε of a constrained value fit.
        critic_max_kl: The critic's trust-region limit.
        critic_mix: The fraction of the new target in a mixed target.
        critic_iterations: The critic's L-BFGS iterations.
        critic_l2: An L2 penalty on the critic's weights. None is 0, or 1e-3 under lbfgs.
        extra_terms: Terms to add to the phase that trains the policy.

    Returns:
        The algorithm, for `train`, `Learner` or `update`.
    """

def critic_phase(
    *,
    value_fit: str = ...,
    critic_learning_rate: Scheduled = ...,
    critic_epochs: Whole = ...,
    critic_batch: Whole = ...,
    window: Whole = ...,
    critic_clip: Scheduled = ...,
    critic_max_kl: Scheduled = ...,
    critic_mix: Scheduled = ...,
    critic_iterations: Whole = ...,
    critic_l2: Scheduled | None = ...,
) -> Phase:
    """Build the phase that fits a V critic, as every built-in recipe does.

    Args:
        value_fit: How the critic is fitted.
        critic_learning_rate: The critic's step size.
        critic_epochs: Passes over the batch for the critic.
        critic_batch: Rows in each of the critic's minibatches.
        window: With memory, the steps that a minibatch's gradient runs back through.
        critic_clip: ε of a constrained value fit.
        critic_max_kl: The critic's trust-region limit.
        critic_mix: The fraction of the new target in a mixed target.
        critic_iterations: The critic's L-BFGS iterations.
        critic_l2: An L2 penalty on the critic's weights. None is 0, or 1e-3 under lbfgs.

    Returns:
        The phase, to put in an `Algorithm`.
    """

def npg(
    *,
    gamma: Scheduled | None = ...,
    gae_lambda: Scheduled = ...,
    entropy_weight: Scheduled | None = ...,
    max_kl: Scheduled = ...,
    cg_steps: Whole = ...,
    damping: Scheduled = ...,
    fisher: str = ...,
    fisher_fraction: Number = ...,
    value_fit: str = ...,
    critic_learning_rate: Scheduled = ...,
    critic_epochs: Whole = ...,
    critic_batch: Whole = ...,
    window: Whole = ...,
    critic_clip: Scheduled = ...,
    critic_max_kl: Scheduled = ...,
    critic_mix: Scheduled = ...,
    critic_iterations: Whole = ...,
    critic_l2: Scheduled | None = ...,
    noise_correlation: Scheduled | None = ...,
    noise_hold: Scheduled | None = ...,
    extra_terms: Function | Sequence[Function] = ...,
) -> Algorithm:
    """The natural policy gradient (Kakade 2001) takes TRPO's step without its line search.

    So `max_kl` holds only in the quadratic model of the KL.

    Args:
        gamma: The discount. With none, trpo uses 0.995, or with continuous actions up to 0.998 where few episodes
            terminate, trpo-q uses 0.99, or 0.996 with cost_limits, and trpo-diff 0.99, or 1 on whole episodes.
        gae_lambda: λ of the estimator: 0 trusts the critic, 1 trusts the rewards.
        entropy_weight: The entropy bonus's weight. Under trpo, none is 0.12 over the root of the number of continuous
            actions, and fades. Under trpo-q it is α in the reward's units, and none adapts it.
        max_kl: The KL limit of one update.
        cg_steps: Conjugate-gradient steps.
        damping: Added to the diagonal of the Fisher matrix.
        fisher: How the Fisher-vector product is computed.
        fisher_fraction: The fraction of the batch that the Fisher product uses.
        value_fit: How the critic is fitted.
        critic_learning_rate: The critic's step size.
        critic_epochs: Passes over the batch for the critic.
        critic_batch: Rows in each of the critic's minibatches.
        window: With memory, the steps that a minibatch's gradient runs back through.
        critic_clip: ε of a constrained value fit.
        critic_max_kl: The critic's trust-region limit.
        critic_mix: The fraction of the new target in a mixed target.
        critic_iterations: The critic's L-BFGS iterations.
        critic_l2: An L2 penalty on the critic's weights. None is 0, or 1e-3 under lbfgs.
        noise_correlation: The correlation of the exploration noise between nearby steps; 0 is white noise. With none it
            starts high, and fades over the run and as episodes terminate.
        noise_hold: The steps over which that correlation lasts. With none, each episode draws 1 to 32; trpo-q opens
            with 32.
        extra_terms: Terms to add to the phase that trains the policy.

    Returns:
        The algorithm, for `train`, `Learner` or `update`.
    """

def ppo(
    *,
    clip: Scheduled | None = ...,
    gamma: Scheduled | None = ...,
    gae_lambda: Scheduled = ...,
    entropy_weight: Scheduled | None = ...,
    learning_rate: Scheduled = ...,
    epochs: Whole = ...,
    minibatch: Whole = ...,
    max_grad_norm: Scheduled | None = ...,
    window: Whole = ...,
    value_fit: str = ...,
    critic_learning_rate: Scheduled = ...,
    critic_epochs: Whole = ...,
    critic_batch: Whole = ...,
    critic_clip: Scheduled = ...,
    critic_max_kl: Scheduled = ...,
    critic_mix: Scheduled = ...,
    critic_iterations: Whole = ...,
    critic_l2: Scheduled | None = ...,
    noise_correlation: Scheduled | None = ...,
    noise_hold: Scheduled | None = ...,
    extra_terms: Function | Sequence[Function] = ...,
) -> Algorithm:
    """Proximal policy optimisation (Schulman et al. 2017) maximises the clipped surrogate.

    Adam maximises ⟨min(kA, clip(k, 1 ± ε)·A)⟩ on minibatches, where k = π/π₀. Nothing limits the KL of an update.

    Args:
        clip: ε of the clipped surrogate.
        gamma: The discount. With none, trpo uses 0.995, or with continuous actions up to 0.998 where few episodes
            terminate, trpo-q uses 0.99, or 0.996 with cost_limits, and trpo-diff 0.99, or 1 on whole episodes.
        gae_lambda: λ of the estimator: 0 trusts the critic, 1 trusts the rewards.
        entropy_weight: The entropy bonus's weight. Under trpo, none is 0.12 over the root of the number of continuous
            actions, and fades. Under trpo-q it is α in the reward's units, and none adapts it.
        learning_rate: The policy's step size.
        epochs: Passes over the batch for the policy.
        minibatch: Rows in each of the policy's minibatches.
        max_grad_norm: Gradients are clipped to this norm.
        window: With memory, the steps that a minibatch's gradient runs back through.
        value_fit: How the critic is fitted.
        critic_learning_rate: The critic's step size.
        critic_epochs: Passes over the batch for the critic.
        critic_batch: Rows in each of the critic's minibatches.
        critic_clip: ε of a constrained value fit.
        critic_max_kl: The critic's trust-region limit.
        critic_mix: The fraction of the new target in a mixed target.
        critic_iterations: The critic's L-BFGS iterations.
        critic_l2: An L2 penalty on the critic's weights. None is 0, or 1e-3 under lbfgs.
        noise_correlation: The correlation of the exploration noise between nearby steps; 0 is white noise. With none it
            starts high, and fades over the run and as episodes terminate.
        noise_hold: The steps over which that correlation lasts. With none, each episode draws 1 to 32; trpo-q opens
            with 32.
        extra_terms: Terms to add to the phase that trains the policy.

    Returns:
        The algorithm, for `train`, `Learner` or `update`.
    """

def ppo_lagrangian(
    *,
    clip: Scheduled | None = ...,
    gamma: Scheduled | None = ...,
    gae_lambda: Scheduled = ...,
    entropy_weight: Scheduled | None = ...,
    cost_limits: Mapping[str, Number] | None,
    cost_per: str = ...,
    cost_gamma: Scheduled = ...,
    cost_integral: Scheduled = ...,
    cost_margin: Scheduled = ...,
    learning_rate: Scheduled = ...,
    epochs: Whole = ...,
    minibatch: Whole = ...,
    max_grad_norm: Scheduled | None = ...,
    window: Whole = ...,
    value_fit: str = ...,
    critic_learning_rate: Scheduled = ...,
    critic_epochs: Whole = ...,
    critic_batch: Whole = ...,
    critic_clip: Scheduled = ...,
    critic_max_kl: Scheduled = ...,
    critic_mix: Scheduled = ...,
    critic_iterations: Whole = ...,
    critic_l2: Scheduled | None = ...,
    extra_terms: Function | Sequence[Function] = ...,
) -> Algorithm:
    """Clipped PPO maximises the reward less the costs, whose multipliers are steered to `cost_limits`.

    Args:
        clip: ε of the clipped surrogate.
        gamma: The discount. With none, trpo uses 0.995, or with continuous actions up to 0.998 where few episodes
            terminate, trpo-q uses 0.99, or 0.996 with cost_limits, and trpo-diff 0.99, or 1 on whole episodes.
        gae_lambda: λ of the estimator: 0 trusts the critic, 1 trusts the rewards.
        entropy_weight: The entropy bonus's weight. Under trpo, none is 0.12 over the root of the number of continuous
            actions, and fades. Under trpo-q it is α in the reward's units, and none adapts it.
        cost_limits: A limit for each cost, by its key in `info`.
        cost_per: Whether the limits are on the sum over an episode, or on the mean per step.
        cost_gamma: The discount of the costs' critics. The limits themselves are not discounted.
        cost_integral: How fast a cost that stays off its aim changes the pressure on it.
        cost_margin: How far below a limit to aim, in standard deviations of the cost's estimate.
        learning_rate: The policy's step size.
        epochs: Passes over the batch for the policy.
        minibatch: Rows in each of the policy's minibatches.
        max_grad_norm: Gradients are clipped to this norm.
        window: With memory, the steps that a minibatch's gradient runs back through.
        value_fit: How the critic is fitted.
        critic_learning_rate: The critic's step size.
        critic_epochs: Passes over the batch for the critic.
        critic_batch: Rows in each of the critic's minibatches.
        critic_clip: ε of a constrained value fit.
        critic_max_kl: The critic's trust-region limit.
        critic_mix: The fraction of the new target in a mixed target.
        critic_iterations: The critic's L-BFGS iterations.
        critic_l2: An L2 penalty on the critic's weights. None is 0, or 1e-3 under lbfgs.
        extra_terms: Terms to add to the phase that trains the policy.

    Returns:
        The algorithm, for `train`, `Learner` or `update`.
    """

def ppo_lbfgs(
    *,
    iterations: Whole = ...,
    holdout: Number = ...,
    gamma: Scheduled | None = ...,
    gae_lambda: Scheduled = ...,
    entropy_weight: Scheduled | None = ...,
    target_kl: Scheduled = ...,
    kl_cutoff: Scheduled = ...,
    reverse_kl: bool = ...,
    value_fit: str = ...,
    critic_learning_rate: Scheduled = ...,
    critic_epochs: Whole = ...,
    critic_batch: Whole = ...,
    window: Whole = ...,
    critic_clip: Scheduled = ...,
    critic_max_kl: Scheduled = ...,
    critic_mix: Scheduled = ...,
    critic_iterations: Whole = ...,
    critic_l2: Scheduled | None = ...,
    extra_terms: Function | Sequence[Function] = ...,
) -> Algorithm:
    """PPO with an adaptive KL penalty takes L-BFGS steps on the whole batch.

    Args:
        iterations: The policy's L-BFGS iterations.
        holdout: The fraction of the batch kept from the policy and only measured.
        gamma: The discount. With none, trpo uses 0.995, or with continuous actions up to 0.998 where few episodes
            terminate, trpo-q uses 0.99, or 0.996 with cost_limits, and trpo-diff 0.99, or 1 on whole episodes.
        gae_lambda: λ of the estimator: 0 trusts the critic, 1 trusts the rewards.
        entropy_weight: The entropy bonus's weight. Under trpo, none is 0.12 over the root of the number of continuous
            actions, and fades. Under trpo-q it is α in the reward's units, and none adapts it.
        target_kl: The KL per update that the adaptive penalty aims for.
        kl_cutoff: The weight of the penalty on KL beyond twice the target.
        reverse_kl: Penalise KL(new ‖ old) instead of KL(old ‖ new).
        value_fit: How the critic is fitted.
        critic_learning_rate: The critic's step size.
        critic_epochs: Passes over the batch for the critic.
        critic_batch: Rows in each of the critic's minibatches.
        window: With memory, the steps that a minibatch's gradient runs back through.
        critic_clip: ε of a constrained value fit.
        critic_max_kl: The critic's trust-region limit.
        critic_mix: The fraction of the new target in a mixed target.
        critic_iterations: The critic's L-BFGS iterations.
        critic_l2: An L2 penalty on the critic's weights. None is 0, or 1e-3 under lbfgs.
        extra_terms: Terms to add to the phase that trains the policy.

    Returns:
        The algorithm, for `train`, `Learner` or `update`.
    """

def ppo_penalty(
    *,
    holdout: Number = ...,
    gamma: Scheduled | None = ...,
    gae_lambda: Scheduled = ...,
    entropy_weight: Scheduled | None = ...,
    target_kl: Scheduled = ...,
    kl_cutoff: Scheduled = ...,
    reverse_kl: bool = ...,
    learning_rate: Scheduled = ...,
    epochs: Whole = ...,
    minibatch: Whole = ...,
    max_grad_norm: Scheduled | None = ...,
    window: Whole = ...,
    value_fit: str = ...,
    critic_learning_rate: Scheduled = ...,
    critic_epochs: Whole = ...,
    critic_batch: Whole = ...,
    critic_clip: Scheduled = ...,
    critic_max_kl: Scheduled = ...,
    critic_mix: Scheduled = ...,
    critic_iterations: Whole = ...,
    critic_l2: Scheduled | None = ...,
    extra_terms: Function | Sequence[Function] = ...,
) -> Algorithm:
    """PPO with an adaptive KL penalty takes Adam's steps on minibatches.

    Args:
        holdout: The fraction of the batch kept from the policy and only measured.
        gamma: The discount. With none, trpo uses 0.995, or with continuous actions up to 0.998 where few episodes
            terminate, trpo-q uses 0.99, or 0.996 with cost_limits, and trpo-diff 0.99, or 1 on whole episodes.
        gae_lambda: λ of the estimator: 0 trusts the critic, 1 trusts the rewards.
        entropy_weight: The entropy bonus's weight. Under trpo, none is 0.12 over the root of the number of continuous
            actions, and fades. Under trpo-q it is α in the reward's units, and none adapts it.
        target_kl: The KL per update that the adaptive penalty aims for.
        kl_cutoff: The weight of the penalty on KL beyond twice the target.
        reverse_kl: Penalise KL(new ‖ old) instead of KL(old ‖ new).
        learning_rate: The policy's step size.
        epochs: Passes over the batch for the policy.
        minibatch: Rows in each of the policy's minibatches.
        max_grad_norm: Gradients are clipped to this norm.
        window: With memory, the steps that a minibatch's gradient runs back through.
        value_fit: How the critic is fitted.
        critic_learning_rate: The critic's step size.
        critic_epochs: Passes over the batch for the critic.
        critic_batch: Rows in each of the critic's minibatches.
        critic_clip: ε of a constrained value fit.
        critic_max_kl: The critic's trust-region limit.
        critic_mix: The fraction of the new target in a mixed target.
        critic_iterations: The critic's L-BFGS iterations.
        critic_l2: An L2 penalty on the critic's weights. None is 0, or 1e-3 under lbfgs.
        extra_terms: Terms to add to the phase that trains the policy.

    Returns:
        The algorithm, for `train`, `Learner` or `update`.
    """

def ppo_replay(
    *,
    clip: Scheduled | None = ...,
    importance_clip: Scheduled = ...,
    trace_clip: Scheduled = ...,
    gamma: Scheduled | None = ...,
    gae_lambda: Scheduled = ...,
    entropy_weight: Scheduled | None = ...,
    learning_rate: Scheduled = ...,
    epochs: Whole = ...,
    minibatch: Whole = ...,
    max_grad_norm: Scheduled | None = ...,
    window: Whole = ...,
    critic_replay: bool = ...,
    value_fit: str = ...,
    critic_learning_rate: Scheduled = ...,
    critic_epochs: Whole = ...,
    critic_batch: Whole = ...,
    critic_clip: Scheduled = ...,
    critic_max_kl: Scheduled = ...,
    critic_mix: Scheduled = ...,
    critic_iterations: Whole = ...,
    critic_l2: Scheduled | None = ...,
    replay_capacity: Whole | None = ...,
    replay_ratio: Number | None = ...,
    sequence_length: Whole | None = ...,
    replay_start: Whole | None = ...,
    priority_alpha: Number = ...,
    priority_beta: Scheduled = ...,
    explore_temperature: Scheduled | None = ...,
    explore_epsilon: Scheduled | None = ...,
    explore_scale: Scheduled | None = ...,
    noise_correlation: Scheduled | None = ...,
    noise_hold: Scheduled | None = ...,
    extra_terms: Function | Sequence[Function] = ...,
) -> Algorithm:
    """Clipped PPO learns from recent rollouts, corrected by V-trace. The clip is centred on the pre-update policy.

    Args:
        clip: ε of the clipped surrogate.
        importance_clip: Where the policy term truncates importance weights; inf never does.
        trace_clip: Where the estimator truncates importance weights; inf never does.
        gamma: The discount. With none, trpo uses 0.995, or with continuous actions up to 0.998 where few episodes
            terminate, trpo-q uses 0.99, or 0.996 with cost_limits, and trpo-diff 0.99, or 1 on whole episodes.
        gae_lambda: λ of the estimator: 0 trusts the critic, 1 trusts the rewards.
        entropy_weight: The entropy bonus's weight. Under trpo, none is 0.12 over the root of the number of continuous
            actions, and fades. Under trpo-q it is α in the reward's units, and none adapts it.
        learning_rate: The policy's step size.
        epochs: Passes over the batch for the policy.
        minibatch: Rows in each of the policy's minibatches.
        max_grad_norm: Gradients are clipped to this norm.
        window: With memory, the steps that a minibatch's gradient runs back through.
        critic_replay: Fit the critic on replayed steps too, and not on the newest rollout alone.
        value_fit: How the critic is fitted.
        critic_learning_rate: The critic's step size.
        critic_epochs: Passes over the batch for the critic.
        critic_batch: Rows in each of the critic's minibatches.
        critic_clip: ε of a constrained value fit.
        critic_max_kl: The critic's trust-region limit.
        critic_mix: The fraction of the new target in a mixed target.
        critic_iterations: The critic's L-BFGS iterations.
        critic_l2: An L2 penalty on the critic's weights. None is 0, or 1e-3 under lbfgs.
        replay_capacity: Steps that replay holds. None: what one update uses; under trpo-q the run, up to a million.
        replay_ratio: Replayed steps per new step in each update. Under trpo-q, none is 128, and less beyond 150,000
            steps.
        sequence_length: Steps in a replayed sequence; none is a whole rollout.
        replay_start: Steps that replay must hold before it is sampled. Under trpo-q the policy stays still until then,
            and none is an eighth of the run, up to 5,000.
        priority_alpha: α of rank-based priorities; 0 is uniform replay.
        priority_beta: β of the replay weights; 1 undoes the bias of priorities.
        explore_temperature: The behaviour policy's temperature.
        explore_epsilon: The behaviour policy's fraction of uniform discrete choices.
        explore_scale: A fixed Gaussian standard deviation for the behaviour policy.
        noise_correlation: The correlation of the exploration noise between nearby steps; 0 is white noise. With none it
            starts high, and fades over the run and as episodes terminate.
        noise_hold: The steps over which that correlation lasts. With none, each episode draws 1 to 32; trpo-q opens
            with 32.
        extra_terms: Terms to add to the phase that trains the policy.

    Returns:
        The algorithm, for `train`, `Learner` or `update`.
    """

def retrace_q(
    *,
    explore_epsilon: Scheduled | None = ...,
    evaluation_epsilon: Scheduled = ...,
    dueling: bool = ...,
    double_q: bool = ...,
    target_rate: Scheduled = ...,
    target_period: Whole = ...,
    trace_clip: Scheduled = ...,
    gamma: Scheduled | None = ...,
    gae_lambda: Scheduled = ...,
    learning_rate: Scheduled = ...,
    epochs: Whole = ...,
    minibatch: Whole = ...,
    max_grad_norm: Scheduled | None = ...,
    window: Whole = ...,
    replay_capacity: Whole | None = ...,
    replay_ratio: Number | None = ...,
    sequence_length: Whole | None = ...,
    replay_start: Whole | None = ...,
    priority_alpha: Number = ...,
    priority_beta: Scheduled = ...,
    extra_terms: Function | Sequence[Function] = ...,
) -> Algorithm:
    """An ε-greedy policy learns Q from Retrace targets (Munos et al. 2016). It needs Discrete actions.

    Args:
        explore_epsilon: The behaviour policy's fraction of uniform discrete choices.
        evaluation_epsilon: The saved policy's fraction of uniform choices when it samples.
        dueling: Split Q into a state value and advantages.
        double_q: Choose the next action with the live network and value it with the target.
        target_rate: How far the target network moves; 1 is a copy.
        target_period: Updates between moves of the target network.
        trace_clip: Where the estimator truncates importance weights; inf never does.
        gamma: The discount. With none, trpo uses 0.995, or with continuous actions up to 0.998 where few episodes
            terminate, trpo-q uses 0.99, or 0.996 with cost_limits, and trpo-diff 0.99, or 1 on whole episodes.
        gae_lambda: λ of the estimator: 0 trusts the critic, 1 trusts the rewards.
        learning_rate: The policy's step size.
        epochs: Passes over the batch for the policy.
        minibatch: Rows in each of the policy's minibatches.
        max_grad_norm: Gradients are clipped to this norm.
        window: With memory, the steps that a minibatch's gradient runs back through.
        replay_capacity: Steps that replay holds. None: what one update uses; under trpo-q the run, up to a million.
        replay_ratio: Replayed steps per new step in each update. Under trpo-q, none is 128, and less beyond 150,000
            steps.
        sequence_length: Steps in a replayed sequence; none is a whole rollout.
        replay_start: Steps that replay must hold before it is sampled. Under trpo-q the policy stays still until then,
            and none is an eighth of the run, up to 5,000.
        priority_alpha: α of rank-based priorities; 0 is uniform replay.
        priority_beta: β of the replay weights; 1 undoes the bias of priorities.
        extra_terms: Terms to add to the phase that trains the policy.

    Returns:
        The algorithm, for `train`, `Learner` or `update`.
    """

def trpo(
    *,
    gamma: Scheduled | None = ...,
    gae_lambda: Scheduled = ...,
    entropy_weight: Scheduled | None = ...,
    pacing: Scheduled = ...,
    patience: Scheduled | None = ...,
    max_kl: Scheduled = ...,
    cg_steps: Whole = ...,
    damping: Scheduled = ...,
    fisher: str = ...,
    fisher_fraction: Number = ...,
    acceptance: str | Sequence[str] = ...,
    backtrack: Number = ...,
    search_trials: Whole = ...,
    value_fit: str = ...,
    critic_learning_rate: Scheduled = ...,
    critic_epochs: Whole = ...,
    critic_batch: Whole = ...,
    window: Whole = ...,
    critic_clip: Scheduled = ...,
    critic_max_kl: Scheduled = ...,
    critic_mix: Scheduled = ...,
    critic_iterations: Whole = ...,
    critic_l2: Scheduled | None = ...,
    noise_correlation: Scheduled | None = ...,
    noise_hold: Scheduled | None = ...,
    extra_terms: Function | Sequence[Function] = ...,
) -> Algorithm:
    """Trust-region policy optimisation (Schulman et al. 2015) keeps each update within a KL limit.

    Each update maximises the surrogate ⟨A·π/π₀⟩ by one natural-gradient step, which a line search shortens until the
    measured mean KL(π₀ ‖ π) is within `max_kl`. Then a V critic is fitted.

    Args:
        gamma: The discount. With none, trpo uses 0.995, or with continuous actions up to 0.998 where few episodes
            terminate, trpo-q uses 0.99, or 0.996 with cost_limits, and trpo-diff 0.99, or 1 on whole episodes.
        gae_lambda: λ of the estimator: 0 trusts the critic, 1 trusts the rewards.
        entropy_weight: The entropy bonus's weight. Under trpo, none is 0.12 over the root of the number of continuous
            actions, and fades. Under trpo-q it is α in the reward's units, and none adapts it.
        pacing: With 1, a batch whose advantages vary less than usual takes a shorter step. With 0, none does.
        patience: With 1, rewards that only price effort are overlooked, so that the search for a sparse reward goes on.
        max_kl: The KL limit of one update.
        cg_steps: Conjugate-gradient steps.
        damping: Added to the diagonal of the Fisher matrix.
        fisher: How the Fisher-vector product is computed.
        fisher_fraction: The fraction of the batch that the Fisher product uses.
        acceptance: The tests that a step must pass in the line search.
        backtrack: The factor by which the line search shortens a step.
        search_trials: The most step lengths that the line search tries.
        value_fit: How the critic is fitted.
        critic_learning_rate: The critic's step size.
        critic_epochs: Passes over the batch for the critic.
        critic_batch: Rows in each of the critic's minibatches.
        window: With memory, the steps that a minibatch's gradient runs back through.
        critic_clip: ε of a constrained value fit.
        critic_max_kl: The critic's trust-region limit.
        critic_mix: The fraction of the new target in a mixed target.
        critic_iterations: The critic's L-BFGS iterations.
        critic_l2: An L2 penalty on the critic's weights. None is 0, or 1e-3 under lbfgs.
        noise_correlation: The correlation of the exploration noise between nearby steps; 0 is white noise. With none it
            starts high, and fades over the run and as episodes terminate.
        noise_hold: The steps over which that correlation lasts. With none, each episode draws 1 to 32; trpo-q opens
            with 32.
        extra_terms: Terms to add to the phase that trains the policy.

    Returns:
        The algorithm, for `train`, `Learner` or `update`.
    """

def trpo_diff(
    *,
    max_kl: Scheduled = ...,
    cg_steps: Whole = ...,
    damping: Scheduled = ...,
    gamma: Scheduled | None = ...,
    whole_episodes: bool = ...,
    explore_scale: Scheduled | None = ...,
    critic_learning_rate: Scheduled = ...,
    extra_terms: Function | Sequence[Function] = ...,
) -> Algorithm:
    """TRPO's step on the exact gradient through a differentiable JAX environment.

    The gradient runs back through windows of `rollout_steps` steps that end in a critic's value, and where it explodes
    the likelihood ratio's takes over. On a task, each update plays whole episodes with the deterministic policy,
    and a step must lower their cost and keep the task's criteria. Either way, it keeps the KL limit.

    Args:
        max_kl: The KL limit of one update.
        cg_steps: Conjugate-gradient steps.
        damping: Added to the diagonal of the Fisher matrix.
        gamma: The discount. With none, trpo uses 0.995, or with continuous actions up to 0.998 where few episodes
            terminate, trpo-q uses 0.99, or 0.996 with cost_limits, and trpo-diff 0.99, or 1 on whole episodes.
        whole_episodes: Differentiate whole episodes with no critic or noise, as on a task.
        explore_scale: A fixed Gaussian standard deviation for the behaviour policy.
        critic_learning_rate: The critic's step size.
        extra_terms: Terms to add to the phase that trains the policy.

    Returns:
        The algorithm, for `train`, `Learner` or `update`.
    """

def trpo_lagrangian(
    *,
    gamma: Scheduled | None = ...,
    gae_lambda: Scheduled = ...,
    entropy_weight: Scheduled | None = ...,
    cost_limits: Mapping[str, Number] | None,
    cost_per: str = ...,
    cost_gamma: Scheduled = ...,
    cost_integral: Scheduled = ...,
    cost_margin: Scheduled = ...,
    max_kl: Scheduled = ...,
    cg_steps: Whole = ...,
    damping: Scheduled = ...,
    fisher: str = ...,
    fisher_fraction: Number = ...,
    acceptance: str | Sequence[str] = ...,
    backtrack: Number = ...,
    search_trials: Whole = ...,
    value_fit: str = ...,
    critic_learning_rate: Scheduled = ...,
    critic_epochs: Whole = ...,
    critic_batch: Whole = ...,
    window: Whole = ...,
    critic_clip: Scheduled = ...,
    critic_max_kl: Scheduled = ...,
    critic_mix: Scheduled = ...,
    critic_iterations: Whole = ...,
    critic_l2: Scheduled | None = ...,
    extra_terms: Function | Sequence[Function] = ...,
) -> Algorithm:
    """TRPO maximises the reward less the costs, whose multipliers are steered to `cost_limits` (Stooke et al. 2020).

    Args:
        gamma: The discount. With none, trpo uses 0.995, or with continuous actions up to 0.998 where few episodes
            terminate, trpo-q uses 0.99, or 0.996 with cost_limits, and trpo-diff 0.99, or 1 on whole episodes.
        gae_lambda: λ of the estimator: 0 trusts the critic, 1 trusts the rewards.
        entropy_weight: The entropy bonus's weight. Under trpo, none is 0.12 over the root of the number of continuous
            actions, and fades. Under trpo-q it is α in the reward's units, and none adapts it.
        cost_limits: A limit for each cost, by its key in `info`.
        cost_per: Whether the limits are on the sum over an episode, or on the mean per step.
        cost_gamma: The discount of the costs' critics. The limits themselves are not discounted.
        cost_integral: How fast a cost that stays off its aim changes the pressure on it.
        cost_margin: How far below a limit to aim, in standard deviations of the cost's estimate.
        max_kl: The KL limit of one update.
        cg_steps: Conjugate-gradient steps.
        damping: Added to the diagonal of the Fisher matrix.
        fisher: How the Fisher-vector product is computed.
        fisher_fraction: The fraction of the batch that the Fisher product uses.
        acceptance: The tests that a step must pass in the line search.
        backtrack: The factor by which the line search shortens a step.
        search_trials: The most step lengths that the line search tries.
        value_fit: How the critic is fitted.
        critic_learning_rate: The critic's step size.
        critic_epochs: Passes over the batch for the critic.
        critic_batch: Rows in each of the critic's minibatches.
        window: With memory, the steps that a minibatch's gradient runs back through.
        critic_clip: ε of a constrained value fit.
        critic_max_kl: The critic's trust-region limit.
        critic_mix: The fraction of the new target in a mixed target.
        critic_iterations: The critic's L-BFGS iterations.
        critic_l2: An L2 penalty on the critic's weights. None is 0, or 1e-3 under lbfgs.
        extra_terms: Terms to add to the phase that trains the policy.

    Returns:
        The algorithm, for `train`, `Learner` or `update`.
    """

def trpo_model(
    *,
    model_updates: Whole = ...,
    max_kl: Scheduled = ...,
    gamma: Scheduled | None = ...,
    entropy_weight: Scheduled | None = ...,
    explore_scale: Scheduled | None = ...,
    extra_terms: Function | Sequence[Function] = ...,
) -> Algorithm:
    """TRPO inside an ensemble of models, which is fitted again as real steps come (Kurutach et al. 2018).

    Where the model is that of `identify`, the steps are those of `trpo-diff`. Elsewhere it also learns the reward and
    the ends of episodes, and the steps are those of `trpo`.

    Args:
        model_updates: Updates inside the model, over the whole run. Time goes with their number.
        max_kl: The KL limit of one update.
        gamma: The discount. With none, trpo uses 0.995, or with continuous actions up to 0.998 where few episodes
            terminate, trpo-q uses 0.99, or 0.996 with cost_limits, and trpo-diff 0.99, or 1 on whole episodes.
        entropy_weight: The entropy bonus's weight. Under trpo, none is 0.12 over the root of the number of continuous
            actions, and fades. Under trpo-q it is α in the reward's units, and none adapts it.
        explore_scale: A fixed Gaussian standard deviation for the behaviour policy.
        extra_terms: Terms to add to the phase that trains the policy.

    Returns:
        The algorithm, for `train`, `Learner` or `update`.
    """

def trpo_paper(
    *,
    gamma: Scheduled | None = ...,
    max_kl: Scheduled = ...,
    cg_steps: Whole = ...,
    damping: Scheduled = ...,
    fisher: str = ...,
    fisher_fraction: Number = ...,
    acceptance: str | Sequence[str] = ...,
    backtrack: Number = ...,
    search_trials: Whole = ...,
    extra_terms: Function | Sequence[Function] = ...,
) -> Algorithm:
    """Single-path TRPO as Schulman et al. (2015) describe it, with nothing added.

    It maximises ⟨Q·π/π₀⟩, where Q is the discounted sum of the rewards that followed. There is no critic, baseline,
    entropy bonus, damping, normaliser or schedule.

    Args:
        gamma: The discount. With none, trpo uses 0.995, or with continuous actions up to 0.998 where few episodes
            terminate, trpo-q uses 0.99, or 0.996 with cost_limits, and trpo-diff 0.99, or 1 on whole episodes.
        max_kl: The KL limit of one update.
        cg_steps: Conjugate-gradient steps.
        damping: Added to the diagonal of the Fisher matrix.
        fisher: How the Fisher-vector product is computed.
        fisher_fraction: The fraction of the batch that the Fisher product uses.
        acceptance: The tests that a step must pass in the line search.
        backtrack: The factor by which the line search shortens a step.
        search_trials: The most step lengths that the line search tries.
        extra_terms: Terms to add to the phase that trains the policy.

    Returns:
        The algorithm, for `train`, `Learner` or `update`.
    """

def trpo_q(
    *,
    gamma: Scheduled | None = ...,
    target_entropy: Number | None = ...,
    entropy_weight: Scheduled | None = ...,
    critic_learning_rate: Scheduled = ...,
    critic_weight_decay: Scheduled = ...,
    critic_batch: Whole = ...,
    max_kl: Scheduled = ...,
    cg_steps: Whole = ...,
    damping: Scheduled = ...,
    fisher: str = ...,
    fisher_fraction: Number = ...,
    acceptance: str | Sequence[str] = ...,
    backtrack: Number = ...,
    search_trials: Whole = ...,
    replay_capacity: Whole | None = ...,
    replay_ratio: Number | None = ...,
    replay_batch: Whole = ...,
    n_step: Whole | ByDimensions = ...,
    replay_start: Whole | None = ...,
    replay_recency: Number = ...,
    critic_count: Whole = ...,
    pessimism: Number | ByDimensions = ...,
    critic_bins: Whole | None = ...,
    target_rate: Scheduled = ...,
    cost_limits: Mapping[str, Number] | None = ...,
    cost_per: str = ...,
    cost_integral: Scheduled = ...,
    cost_margin: Scheduled = ...,
    noise_correlation: Scheduled | None = ...,
    noise_hold: Scheduled | None = ...,
    extra_terms: Function | Sequence[Function] = ...,
) -> Algorithm:
    """TRPO's step climbs soft Q critics that learn from every step so far. It needs few samples, and more computing.

    Args:
        gamma: The discount. With none, trpo uses 0.995, or with continuous actions up to 0.998 where few episodes
            terminate, trpo-q uses 0.99, or 0.996 with cost_limits, and trpo-diff 0.99, or 1 on whole episodes.
        target_entropy: The entropy that α is steered to. None: −0.5 per dimension, or 0.4·ln n for n choices.
        entropy_weight: The entropy bonus's weight. Under trpo, none is 0.12 over the root of the number of continuous
            actions, and fades. Under trpo-q it is α in the reward's units, and none adapts it.
        critic_learning_rate: The critic's step size.
        critic_weight_decay: AdamW's decay of the critics' weights.
        critic_batch: Rows in each of the critic's minibatches.
        max_kl: The KL limit of one update.
        cg_steps: Conjugate-gradient steps.
        damping: Added to the diagonal of the Fisher matrix.
        fisher: How the Fisher-vector product is computed.
        fisher_fraction: The fraction of the batch that the Fisher product uses.
        acceptance: The tests that a step must pass in the line search.
        backtrack: The factor by which the line search shortens a step.
        search_trials: The most step lengths that the line search tries.
        replay_capacity: Steps that replay holds. None: what one update uses; under trpo-q the run, up to a million.
        replay_ratio: Replayed steps per new step in each update. Under trpo-q, none is 128, and less beyond 150,000
            steps.
        replay_batch: Stored steps in each draw: for the critics' targets, and for the policy's step.
        n_step: Rewards that a target sums before it bootstraps.
        replay_start: Steps that replay must hold before it is sampled. Under trpo-q the policy stays still until then,
            and none is an eighth of the run, up to 5,000.
        replay_recency: How far draws favour recent steps: 1 is uniform, and 2 takes half from the newest quarter.
        critic_count: Networks that each predict Q.
        pessimism: Where Q lies between those networks' mean (0) and minimum (1).
        critic_bins: Bins of the Q critic's histogram; none predicts one number.
        target_rate: How far the target network moves; 1 is a copy.
        cost_limits: A limit for each cost, by its key in `info`.
        cost_per: Whether the limits are on the sum over an episode, or on the mean per step.
        cost_integral: How fast a cost that stays off its aim changes the pressure on it.
        cost_margin: How far below a limit to aim, in standard deviations of the cost's estimate.
        noise_correlation: The correlation of the exploration noise between nearby steps; 0 is white noise. With none it
            starts high, and fades over the run and as episodes terminate.
        noise_hold: The steps over which that correlation lasts. With none, each episode draws 1 to 32; trpo-q opens
            with 32.
        extra_terms: Terms to add to the phase that trains the policy.

    Returns:
        The algorithm, for `train`, `Learner` or `update`.
    """

def trpo_replay(
    *,
    importance_clip: Scheduled = ...,
    trace_clip: Scheduled = ...,
    gamma: Scheduled | None = ...,
    gae_lambda: Scheduled = ...,
    entropy_weight: Scheduled | None = ...,
    max_kl: Scheduled = ...,
    cg_steps: Whole = ...,
    damping: Scheduled = ...,
    fisher: str = ...,
    fisher_fraction: Number = ...,
    acceptance: str | Sequence[str] = ...,
    backtrack: Number = ...,
    search_trials: Whole = ...,
    critic_replay: bool = ...,
    value_fit: str = ...,
    critic_learning_rate: Scheduled = ...,
    critic_epochs: Whole = ...,
    critic_batch: Whole = ...,
    window: Whole = ...,
    critic_clip: Scheduled = ...,
    critic_max_kl: Scheduled = ...,
    critic_mix: Scheduled = ...,
    critic_iterations: Whole = ...,
    critic_l2: Scheduled | None = ...,
    replay_capacity: Whole | None = ...,
    replay_ratio: Number | None = ...,
    sequence_length: Whole | None = ...,
    replay_start: Whole | None = ...,
    priority_alpha: Number = ...,
    priority_beta: Scheduled = ...,
    explore_temperature: Scheduled | None = ...,
    explore_epsilon: Scheduled | None = ...,
    explore_scale: Scheduled | None = ...,
    noise_correlation: Scheduled | None = ...,
    noise_hold: Scheduled | None = ...,
    extra_terms: Function | Sequence[Function] = ...,
) -> Algorithm:
    """TRPO learns from recent rollouts, corrected by V-trace. The KL limit is measured from the pre-update policy.

    Args:
        importance_clip: Where the policy term truncates importance weights; inf never does.
        trace_clip: Where the estimator truncates importance weights; inf never does.
        gamma: The discount. With none, trpo uses 0.995, or with continuous actions up to 0.998 where few episodes
            terminate, trpo-q uses 0.99, or 0.996 with cost_limits, and trpo-diff 0.99, or 1 on whole episodes.
        gae_lambda: λ of the estimator: 0 trusts the critic, 1 trusts the rewards.
        entropy_weight: The entropy bonus's weight. Under trpo, none is 0.12 over the root of the number of continuous
            actions, and fades. Under trpo-q it is α in the reward's units, and none adapts it.
        max_kl: The KL limit of one update.
        cg_steps: Conjugate-gradient steps.
        damping: Added to the diagonal of the Fisher matrix.
        fisher: How the Fisher-vector product is computed.
        fisher_fraction: The fraction of the batch that the Fisher product uses.
        acceptance: The tests that a step must pass in the line search.
        backtrack: The factor by which the line search shortens a step.
        search_trials: The most step lengths that the line search tries.
        critic_replay: Fit the critic on replayed steps too, and not on the newest rollout alone.
        value_fit: How the critic is fitted.
        critic_learning_rate: The critic's step size.
        critic_epochs: Passes over the batch for the critic.
        critic_batch: Rows in each of the critic's minibatches.
        window: With memory, the steps that a minibatch's gradient runs back through.
        critic_clip: ε of a constrained value fit.
        critic_max_kl: The critic's trust-region limit.
        critic_mix: The fraction of the new target in a mixed target.
        critic_iterations: The critic's L-BFGS iterations.
        critic_l2: An L2 penalty on the critic's weights. None is 0, or 1e-3 under lbfgs.
        replay_capacity: Steps that replay holds. None: what one update uses; under trpo-q the run, up to a million.
        replay_ratio: Replayed steps per new step in each update. Under trpo-q, none is 128, and less beyond 150,000
            steps.
        sequence_length: Steps in a replayed sequence; none is a whole rollout.
        replay_start: Steps that replay must hold before it is sampled. Under trpo-q the policy stays still until then,
            and none is an eighth of the run, up to 5,000.
        priority_alpha: α of rank-based priorities; 0 is uniform replay.
        priority_beta: β of the replay weights; 1 undoes the bias of priorities.
        explore_temperature: The behaviour policy's temperature.
        explore_epsilon: The behaviour policy's fraction of uniform discrete choices.
        explore_scale: A fixed Gaussian standard deviation for the behaviour policy.
        noise_correlation: The correlation of the exploration noise between nearby steps; 0 is white noise. With none it
            starts high, and fades over the run and as episodes terminate.
        noise_hold: The steps over which that correlation lasts. With none, each episode draws 1 to 32; trpo-q opens
            with 32.
        extra_terms: Terms to add to the phase that trains the policy.

    Returns:
        The algorithm, for `train`, `Learner` or `update`.
    """
