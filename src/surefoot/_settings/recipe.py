"""The arguments of the built-in recipes. Their defaults are in each recipe's signature."""

from surefoot._settings.kinds import Choice, Flag, Integer, Many, Optional, Real
from surefoot._settings.setting import Setting

ACCEPTANCE_TEST = Choice("measured-kl", "improvement-ratio", "quadratic-kl")
FISHER_PRODUCTS = Choice("gauss-newton", "kl-hessian")
POSITIVE = Real(above=0, scheduled=True)
NOT_NEGATIVE = Real(least=0, scheduled=True)
FRACTION = Real(least=0, most=1, scheduled=True)
RATIO_CLIP = Real(above=0, scheduled=True, infinite=True)

_BANDED_FITS = ("direct", "sampled", "analytic")
_MINIBATCH_FITS = ("squared", "huber", *_BANDED_FITS)
_BY_MINIBATCH = ("value_fit", _MINIBATCH_FITS)

RECIPE_SETTINGS = {
    "gamma": Setting(FRACTION, "The discount."),
    "gae_lambda": Setting(FRACTION, "λ of the estimator: 0 trusts the critic, 1 trusts the rewards."),
    "max_kl": Setting(POSITIVE, "The KL limit of one update."),
    "cg_steps": Setting(Integer(1), "Conjugate-gradient steps."),
    "damping": Setting(NOT_NEGATIVE, "Added to the diagonal of the Fisher matrix."),
    "fisher": Setting(FISHER_PRODUCTS, "How the Fisher-vector product is computed."),
    "fisher_fraction": Setting(Real(above=0, most=1), "The fraction of the batch that the Fisher product uses."),
    "acceptance": Setting(
        Many(ACCEPTANCE_TEST, may_be_empty=False), "The tests that a step must pass in the line search."
    ),
    "backtrack": Setting(Real(above=0, below=1), "The factor by which the line search shortens a step."),
    "search_trials": Setting(Integer(1), "The most step lengths that the line search tries."),
    "entropy_weight": Setting(
        Optional(Real(scheduled=True)),
        "The entropy bonus's weight. None: 0.02, or 0.1 if no action is continuous, falling to 0 by 60% of the run.",
    ),
    "learning_rate": Setting(NOT_NEGATIVE, "The policy's step size."),
    "epochs": Setting(Integer(1), "Passes over the batch for the policy."),
    "minibatch": Setting(Integer(1), "Rows in each of the policy's minibatches."),
    "max_grad_norm": Setting(Optional(POSITIVE), "Gradients are clipped to this norm."),
    "window": Setting(Integer(1), "With memory, the steps that a minibatch's gradient runs back through."),
    "clip": Setting(Optional(POSITIVE), "ε of the clipped surrogate."),
    "target_kl": Setting(POSITIVE, "The KL per update that the adaptive penalty aims for."),
    "kl_beta": Setting(Real(above=0), "The first value of the adaptive KL coefficient β."),
    "kl_cutoff": Setting(NOT_NEGATIVE, "The weight of the penalty on KL beyond twice the target."),
    "reverse_kl": Setting(Flag(), "Penalise KL(new ‖ old) instead of KL(old ‖ new)."),
    "holdout": Setting(Real(least=0, below=1), "The fraction of the batch kept from the policy and only measured."),
    "iterations": Setting(Integer(1), "The policy's L-BFGS iterations."),
    "value_fit": Setting(Choice(*_MINIBATCH_FITS, "trust-region", "lbfgs"), "How the critic is fitted."),
    "critic_learning_rate": Setting(NOT_NEGATIVE, "The critic's step size.", _BY_MINIBATCH),
    "critic_epochs": Setting(Integer(1), "Passes over the batch for the critic.", _BY_MINIBATCH),
    "critic_batch": Setting(Integer(1), "Rows in each of the critic's minibatches.", _BY_MINIBATCH),
    "critic_clip": Setting(POSITIVE, "ε of a constrained value fit.", ("value_fit", _BANDED_FITS)),
    "critic_samples": Setting(Integer(1), "Samples per row of the sampled fit.", ("value_fit", ("sampled",))),
    "critic_max_kl": Setting(POSITIVE, "The critic's trust-region limit.", ("value_fit", ("trust-region",))),
    "critic_mix": Setting(FRACTION, "The fraction of the new target in a mixed target.", ("value_fit", ("lbfgs",))),
    "critic_iterations": Setting(Integer(1), "The critic's L-BFGS iterations.", ("value_fit", ("lbfgs",))),
    "critic_l2": Setting(Optional(NOT_NEGATIVE), "L2 penalty on the critic's weights; none is 0, or 1e-3 for lbfgs."),
    "replay_capacity": Setting(
        Optional(Integer(1)), "Steps that replay holds, the newest rollout included; none is just what one update uses."
    ),
    "replay_ratio": Setting(Real(above=0), "Replayed steps per new step in each update."),
    "replay_start": Setting(Integer(0), "Steps that replay must hold before it is sampled."),
    "sequence_length": Setting(Optional(Integer(1)), "Steps in a replayed sequence; none is a whole rollout."),
    "priority_alpha": Setting(Real(least=0), "α of rank-based priorities; 0 is uniform replay."),
    "priority_beta": Setting(FRACTION, "β of the replay weights; 1 undoes the bias of priorities."),
    "critic_replay": Setting(Flag(), "Fit the critic on replayed steps too, and not on the newest rollout alone."),
    "importance_clip": Setting(RATIO_CLIP, "Where the policy term truncates importance weights; inf never does."),
    "trace_clip": Setting(RATIO_CLIP, "Where the estimator truncates importance weights; inf never does."),
    "explore_epsilon": Setting(Optional(FRACTION), "The behaviour policy's fraction of uniform discrete choices."),
    "explore_temperature": Setting(Optional(POSITIVE), "The behaviour policy's temperature."),
    "explore_scale": Setting(Optional(POSITIVE), "A fixed Gaussian standard deviation for the behaviour policy."),
    "evaluation_epsilon": Setting(FRACTION, "The saved policy's fraction of uniform choices when it samples."),
    "dueling": Setting(Flag(), "Split Q into a state value and advantages."),
    "double_q": Setting(Flag(), "Choose the next action with the live network and value it with the target."),
    "target_rate": Setting(Real(above=0, most=1, scheduled=True), "How far the target network moves; 1 is a copy."),
    "target_period": Setting(Integer(1), "Updates between moves of the target network."),
    "population": Setting(Integer(2), "Parameter vectors in each generation."),
    "elite_fraction": Setting(Real(above=0, most=1), "The fraction of a generation that the next is fitted to."),
    "population_std": Setting(Real(above=0), "The first standard deviation of the parameters."),
    "extra_std": Setting(NOT_NEGATIVE, "The standard deviation of extra noise on the parameters."),
    "episode_steps": Setting(Integer(1), "The cap on a scored episode where the environment has no time limit."),
}
