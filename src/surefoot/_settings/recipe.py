"""These settings are the arguments of the built-in recipes. Their defaults are in each recipe's signature."""

from surefoot._settings.kinds import (
    ACCEPTANCE_TEST,
    COST_PER,
    COUNT,
    FISHER_PRODUCTS,
    FRACTION,
    HOLD,
    HOLDOUT,
    N_STEP,
    NOT_NEGATIVE,
    PESSIMISM,
    PORTION,
    POSITIVE,
    RATE,
    RATIO_CLIP,
    REPEATS,
    SHRINK,
    SIZE,
    WEIGHT,
    Choice,
    Flag,
    Integer,
    Limits,
    Many,
    Optional,
    Real,
)
from surefoot._settings.setting import Setting

_BANDED_FITS = ("direct", "sampled", "analytic")  # the value fits that `critic_clip` constrains
_MINIBATCH_FITS = ("squared", "huber", *_BANDED_FITS)  # the value fits that take gradient steps on minibatches
_BY_MINIBATCH = ("value_fit", _MINIBATCH_FITS)  # the `only_with` of the settings for those steps

RECIPE_GROUPS = {
    "returns": {
        "gamma": Setting(
            Optional(FRACTION),
            "The discount. With none, trpo uses 0.995, or with continuous actions up to 0.998 where few episodes "
            "terminate, trpo-q uses 0.99, or 0.996 with cost_limits, and trpo-diff 0.99, or 1 on whole episodes.",
        ),
        "gae_lambda": Setting(FRACTION, "λ of the estimator: 0 trusts the critic, 1 trusts the rewards."),
        "whole_episodes": Setting(Flag(), "Differentiate whole episodes with no critic or noise, as on a task."),
        "n_step": Setting(N_STEP, "Rewards that a target sums before it bootstraps."),
        "importance_clip": Setting(RATIO_CLIP, "Where the policy term truncates importance weights; inf never does."),
        "trace_clip": Setting(RATIO_CLIP, "Where the estimator truncates importance weights; inf never does."),
    },
    "the policy's step": {
        "max_kl": Setting(POSITIVE, "The KL limit of one update."),
        "pacing": Setting(
            FRACTION, "With 1, a batch whose advantages vary less than usual takes a shorter step. With 0, none does."
        ),
        "cg_steps": Setting(REPEATS, "Conjugate-gradient steps."),
        "damping": Setting(NOT_NEGATIVE, "Added to the diagonal of the Fisher matrix."),
        "fisher": Setting(FISHER_PRODUCTS, "How the Fisher-vector product is computed."),
        "fisher_fraction": Setting(PORTION, "The fraction of the batch that the Fisher product uses."),
        "acceptance": Setting(
            Many(ACCEPTANCE_TEST, may_be_empty=False), "The tests that a step must pass in the line search."
        ),
        "backtrack": Setting(SHRINK, "The factor by which the line search shortens a step."),
        "search_trials": Setting(REPEATS, "The most step lengths that the line search tries."),
        "learning_rate": Setting(NOT_NEGATIVE, "The policy's step size."),
        "epochs": Setting(REPEATS, "Passes over the batch for the policy."),
        "minibatch": Setting(COUNT, "Rows in each of the policy's minibatches."),
        "max_grad_norm": Setting(Optional(POSITIVE), "Gradients are clipped to this norm."),
        "window": Setting(COUNT, "With memory, the steps that a minibatch's gradient runs back through."),
        "clip": Setting(Optional(POSITIVE), "ε of the clipped surrogate."),
        "target_kl": Setting(POSITIVE, "The KL per update that the adaptive penalty aims for."),
        "kl_cutoff": Setting(NOT_NEGATIVE, "The weight of the penalty on KL beyond twice the target."),
        "reverse_kl": Setting(Flag(), "Penalise KL(new ‖ old) instead of KL(old ‖ new)."),
        "holdout": Setting(HOLDOUT, "The fraction of the batch kept from the policy and only measured."),
        "iterations": Setting(REPEATS, "The policy's L-BFGS iterations."),
    },
    "exploration": {
        "entropy_weight": Setting(
            Optional(WEIGHT),
            "The entropy bonus's weight. Under trpo, none is 0.12 over the root of the number of continuous actions, "
            "and fades. Under trpo-q it is α in the reward's units, and none adapts it.",
        ),
        "target_entropy": Setting(
            Optional(Real()), "The entropy that α is steered to. None: −0.5 per dimension, or 0.4·ln n for n choices."
        ),
        "noise_correlation": Setting(
            Optional(FRACTION),
            "The correlation of the exploration noise between nearby steps; 0 is white noise. "
            "With none it starts high, and fades over the run and as episodes terminate.",
        ),
        "noise_hold": Setting(
            Optional(HOLD),
            "The steps over which that correlation lasts. With none, each episode draws 1 to 32; trpo-q opens with 32.",
        ),
        "patience": Setting(
            Optional(FRACTION),
            "With 1, rewards that only price effort are overlooked, so that the search for a sparse reward goes on.",
        ),
        "explore_epsilon": Setting(Optional(FRACTION), "The behaviour policy's fraction of uniform discrete choices."),
        "explore_temperature": Setting(Optional(POSITIVE), "The behaviour policy's temperature."),
        "explore_scale": Setting(Optional(POSITIVE), "A fixed Gaussian standard deviation for the behaviour policy."),
        "evaluation_epsilon": Setting(FRACTION, "The saved policy's fraction of uniform choices when it samples."),
    },
    "limits on cost": {
        "cost_limits": Setting(Optional(Limits()), "A limit for each cost, by its key in `info`."),
        "cost_per": Setting(COST_PER, "Whether the limits are on the sum over an episode, or on the mean per step."),
        "cost_gamma": Setting(
            FRACTION, "The discount of the costs' critics. The limits themselves are not discounted."
        ),
        "cost_margin": Setting(
            NOT_NEGATIVE, "How far below a limit to aim, in standard deviations of the cost's estimate."
        ),
        "cost_integral": Setting(NOT_NEGATIVE, "How fast a cost that stays off its aim changes the pressure on it."),
    },
    "the critic": {
        "value_fit": Setting(Choice(*_MINIBATCH_FITS, "trust-region", "lbfgs"), "How the critic is fitted."),
        "critic_learning_rate": Setting(NOT_NEGATIVE, "The critic's step size.", _BY_MINIBATCH),
        "critic_epochs": Setting(REPEATS, "Passes over the batch for the critic.", _BY_MINIBATCH),
        "critic_batch": Setting(COUNT, "Rows in each of the critic's minibatches.", _BY_MINIBATCH),
        "critic_clip": Setting(POSITIVE, "ε of a constrained value fit.", ("value_fit", _BANDED_FITS)),
        "critic_max_kl": Setting(POSITIVE, "The critic's trust-region limit.", ("value_fit", ("trust-region",))),
        "critic_mix": Setting(FRACTION, "The fraction of the new target in a mixed target.", ("value_fit", ("lbfgs",))),
        "critic_iterations": Setting(REPEATS, "The critic's L-BFGS iterations.", ("value_fit", ("lbfgs",))),
        "critic_weight_decay": Setting(NOT_NEGATIVE, "AdamW's decay of the critics' weights."),
        "critic_l2": Setting(
            Optional(NOT_NEGATIVE), "An L2 penalty on the critic's weights. None is 0, or 1e-3 under lbfgs."
        ),
        "critic_count": Setting(Integer(1, 64), "Networks that each predict Q."),
        "critic_bins": Setting(
            Optional(Integer(3, 4096)), "Bins of the Q critic's histogram; none predicts one number."
        ),
        "pessimism": Setting(PESSIMISM, "Where Q lies between those networks' mean (0) and minimum (1)."),
        "dueling": Setting(Flag(), "Split Q into a state value and advantages."),
        "double_q": Setting(Flag(), "Choose the next action with the live network and value it with the target."),
        "target_rate": Setting(RATE, "How far the target network moves; 1 is a copy."),
        "target_period": Setting(SIZE, "Updates between moves of the target network."),
    },
    "replay": {
        "replay_capacity": Setting(
            Optional(COUNT),
            "Steps that replay holds. None: what one update uses; under trpo-q the run, up to a million.",
        ),
        "replay_ratio": Setting(
            Optional(Real(above=0)),
            "Replayed steps per new step in each update. Under trpo-q, none is 128, and less beyond 150,000 steps.",
        ),
        "replay_recency": Setting(
            Real(least=1), "How far draws favour recent steps: 1 is uniform, and 2 takes half from the newest quarter."
        ),
        "replay_start": Setting(
            Optional(Integer(0)),
            "Steps that replay must hold before it is sampled. Under trpo-q the policy stays still until then, "
            "and none is an eighth of the run, up to 5,000.",
        ),
        "replay_batch": Setting(
            COUNT, "Stored steps in each draw: for the critics' targets, and for the policy's step."
        ),
        "sequence_length": Setting(Optional(COUNT), "Steps in a replayed sequence; none is a whole rollout."),
        "priority_alpha": Setting(Real(least=0), "α of rank-based priorities; 0 is uniform replay."),
        "priority_beta": Setting(FRACTION, "β of the replay weights; 1 undoes the bias of priorities."),
        "critic_replay": Setting(Flag(), "Fit the critic on replayed steps too, and not on the newest rollout alone."),
    },
    "a learnt model": {
        "model_updates": Setting(COUNT, "Updates inside the model, over the whole run. Time goes with their number."),
    },
    "the population": {
        "population": Setting(Integer(2, 2**31 - 1), "Parameter vectors in each generation."),
        "elite_fraction": Setting(PORTION, "The fraction of a generation that the next is fitted to."),
        "population_std": Setting(Real(above=0), "The first standard deviation of the parameters."),
        "extra_std": Setting(NOT_NEGATIVE, "The standard deviation of extra noise on the parameters."),
        "episode_steps": Setting(COUNT, "The cap on a scored episode where the environment has no time limit."),
    },
}
RECIPE_SETTINGS = {name: setting for group in RECIPE_GROUPS.values() for name, setting in group.items()}
