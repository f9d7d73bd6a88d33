# Written by tools/signatures.py. Change the code, then run `make reference`.

"""This module types the settings as keyword arguments."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from surefoot._settings.types import Function, Number, Scheduled, Whole
from surefoot.schedules import ByDimensions


class LearnerKeywords(TypedDict, total=False):
    """`Learner` takes these keywords."""

    num_envs: Whole
    """Environments stepped side by side."""
    rollout_steps: Whole
    """Steps of each environment per update. With fewer environments the default grows to match."""
    noise_smoothing: Whole | None
    """Steps over which continuous noise is spread. By default 8 with one environment, as on a rig, and else 1."""
    devices: Whole | None
    """JAX devices that share the batch. By default, the most that divide num_envs."""
    compile_cache: bool
    """Keep compiled programs on disk, so that later runs start sooner."""
    masks: bool
    """Obey the environment's action masks."""
    info_keys: str | Sequence[str]
    """Entries of `info` to carry into the batch and metrics."""
    callback: Function | Sequence[Function] | None
    """Functions to call with a `Report` after each update; True stops the run."""
    extra_terms: Function | Sequence[Function]
    """Terms to add to the phase that trains the policy."""
    init: Any
    """A policy, a run or the folder of one, to start from. Steps then start gently."""
    base: Any
    """A controller to learn a correction on top of: a PID, a policy, a function, or `pid` to tune one."""
    authority: Number
    """The largest correction, as a fraction of each input's range. Trials on a task start at a fifth of it."""
    replay_data: Any
    """Recorded steps for trpo-q or trpo-model to start from: an evaluation, a log, or minari/ID."""
    checkpoint_every: Whole | None
    """Updates between saves to the run folder. None: as often as takes 3% of the time."""
    tensorboard: bool
    """Also write the metrics for TensorBoard, in the run's folder."""
    hidden: Whole | Sequence[Whole]
    """Sizes of the policy's hidden layers."""
    critic_hidden: Whole | Sequence[Whole]
    """Sizes of the critic's hidden layers."""
    shared_hidden: Whole | Sequence[Whole]
    """Sizes of first layers that policy and critic share."""
    activation: str
    """Activation of the policy and of shared layers."""
    critic_activation: str
    """Activation of the critic."""
    layer_norm: bool
    """Normalise the hidden layers of the policy, and shared ones."""
    critic_layer_norm: bool
    """Normalise the critic's hidden layers."""
    memory: str | None
    """A recurrent cell in policy and critic."""
    memory_size: Whole
    """Units of the recurrent cell."""
    distribution: str | Function
    """The distribution of continuous actions: `auto` is `squashed` where there are bounds. `deterministic` applies
    to all actions.
    """
    initial_std: Number | ByDimensions | None
    """A Gaussian's first standard deviation, where the bounds are ±1. None: 1/16 per dimension, from 0.5 to 1."""
    temperature: Number
    """Flattens (above 1) or sharpens the policy itself."""
    epsilon: Number
    """The policy's own fraction of uniform discrete choices."""
    policy_network: Function | None
    """Your own Equinox network: a function of (inputs, outputs, key)."""
    critic_network: Function | None
    """Your own Equinox network for the critic, given as policy_network is."""
    shared_network: Function | None
    """Your own trunk for policy and critic, given as policy_network is. It has 64 outputs, or shared_hidden's
    last.
    """
    tracking: Sequence[Any] | Sequence[Sequence[Any]]
    """Observations that follow others. The networks also get each error and its filters."""
    critic_only: str | Sequence[str]
    """Observation keys that the policy does not see."""
    critic_time: bool
    """Tell the critic the fraction of the time limit that has passed."""
    normalize_observations: bool
    """Standardise observations by running moments."""
    normalize_rewards: bool
    """Scale rewards by the standard deviation of the discounted return."""
    gamma: Scheduled | None
    """The discount. With none, trpo uses 0.995, or with continuous actions up to 0.998 where few episodes
    terminate, trpo-q uses 0.99, or 0.996 with cost_limits, and trpo-diff 0.99, or 1 on whole episodes.
    """
    gae_lambda: Scheduled
    """λ of the estimator: 0 trusts the critic, 1 trusts the rewards."""
    whole_episodes: bool
    """Differentiate whole episodes with no critic or noise, as on a task."""
    n_step: Whole | ByDimensions
    """Rewards that a target sums before it bootstraps."""
    importance_clip: Scheduled
    """Where the policy term truncates importance weights; inf never does."""
    trace_clip: Scheduled
    """Where the estimator truncates importance weights; inf never does."""
    max_kl: Scheduled
    """The KL limit of one update."""
    pacing: Scheduled
    """With 1, a batch whose advantages vary less than usual takes a shorter step. With 0, none does."""
    cg_steps: Whole
    """Conjugate-gradient steps."""
    damping: Scheduled
    """Added to the diagonal of the Fisher matrix."""
    fisher: str
    """How the Fisher-vector product is computed."""
    fisher_fraction: Number
    """The fraction of the batch that the Fisher product uses."""
    acceptance: str | Sequence[str]
    """The tests that a step must pass in the line search."""
    backtrack: Number
    """The factor by which the line search shortens a step."""
    search_trials: Whole
    """The most step lengths that the line search tries."""
    learning_rate: Scheduled
    """The policy's step size."""
    epochs: Whole
    """Passes over the batch for the policy."""
    minibatch: Whole
    """Rows in each of the policy's minibatches."""
    max_grad_norm: Scheduled | None
    """Gradients are clipped to this norm."""
    window: Whole
    """With memory, the steps that a minibatch's gradient runs back through."""
    clip: Scheduled | None
    """ε of the clipped surrogate."""
    target_kl: Scheduled
    """The KL per update that the adaptive penalty aims for."""
    kl_cutoff: Scheduled
    """The weight of the penalty on KL beyond twice the target."""
    reverse_kl: bool
    """Penalise KL(new ‖ old) instead of KL(old ‖ new)."""
    holdout: Number
    """The fraction of the batch kept from the policy and only measured."""
    iterations: Whole
    """The policy's L-BFGS iterations."""
    entropy_weight: Scheduled | None
    """The entropy bonus's weight. Under trpo, none is 0.12 over the root of the number of continuous actions, and
    fades. Under trpo-q it is α in the reward's units, and none adapts it.
    """
    target_entropy: Number | None
    """The entropy that α is steered to. None: −0.5 per dimension, or 0.4·ln n for n choices."""
    noise_correlation: Scheduled | None
    """The correlation of the exploration noise between nearby steps; 0 is white noise. With none it starts high,
    and fades over the run and as episodes terminate.
    """
    noise_hold: Scheduled | None
    """The steps over which that correlation lasts. With none, each episode draws 1 to 32; trpo-q opens with 32."""
    patience: Scheduled | None
    """With 1, rewards that only price effort are overlooked, so that the search for a sparse reward goes on."""
    explore_epsilon: Scheduled | None
    """The behaviour policy's fraction of uniform discrete choices."""
    explore_temperature: Scheduled | None
    """The behaviour policy's temperature."""
    explore_scale: Scheduled | None
    """A fixed Gaussian standard deviation for the behaviour policy."""
    evaluation_epsilon: Scheduled
    """The saved policy's fraction of uniform choices when it samples."""
    cost_limits: Mapping[str, Number] | None
    """A limit for each cost, by its key in `info`."""
    cost_per: str
    """Whether the limits are on the sum over an episode, or on the mean per step."""
    cost_gamma: Scheduled
    """The discount of the costs' critics. The limits themselves are not discounted."""
    cost_margin: Scheduled
    """How far below a limit to aim, in standard deviations of the cost's estimate."""
    cost_integral: Scheduled
    """How fast a cost that stays off its aim changes the pressure on it."""
    value_fit: str
    """How the critic is fitted."""
    critic_learning_rate: Scheduled
    """The critic's step size."""
    critic_epochs: Whole
    """Passes over the batch for the critic."""
    critic_batch: Whole
    """Rows in each of the critic's minibatches."""
    critic_clip: Scheduled
    """ε of a constrained value fit."""
    critic_max_kl: Scheduled
    """The critic's trust-region limit."""
    critic_mix: Scheduled
    """The fraction of the new target in a mixed target."""
    critic_iterations: Whole
    """The critic's L-BFGS iterations."""
    critic_weight_decay: Scheduled
    """AdamW's decay of the critics' weights."""
    critic_l2: Scheduled | None
    """An L2 penalty on the critic's weights. None is 0, or 1e-3 under lbfgs."""
    critic_count: Whole
    """Networks that each predict Q."""
    critic_bins: Whole | None
    """Bins of the Q critic's histogram; none predicts one number."""
    pessimism: Number | ByDimensions
    """Where Q lies between those networks' mean (0) and minimum (1)."""
    dueling: bool
    """Split Q into a state value and advantages."""
    double_q: bool
    """Choose the next action with the live network and value it with the target."""
    target_rate: Scheduled
    """How far the target network moves; 1 is a copy."""
    target_period: Whole
    """Updates between moves of the target network."""
    replay_capacity: Whole | None
    """Steps that replay holds. None: what one update uses; under trpo-q the run, up to a million."""
    replay_ratio: Number | None
    """Replayed steps per new step in each update. Under trpo-q, none is 128, and less beyond 150,000 steps."""
    replay_recency: Number
    """How far draws favour recent steps: 1 is uniform, and 2 takes half from the newest quarter."""
    replay_start: Whole | None
    """Steps that replay must hold before it is sampled. Under trpo-q the policy stays still until then, and none
    is an eighth of the run, up to 5,000.
    """
    replay_batch: Whole
    """Stored steps in each draw: for the critics' targets, and for the policy's step."""
    sequence_length: Whole | None
    """Steps in a replayed sequence; none is a whole rollout."""
    priority_alpha: Number
    """α of rank-based priorities; 0 is uniform replay."""
    priority_beta: Scheduled
    """β of the replay weights; 1 undoes the bias of priorities."""
    critic_replay: bool
    """Fit the critic on replayed steps too, and not on the newest rollout alone."""
    model_updates: Whole
    """Updates inside the model, over the whole run. Time goes with their number."""
    population: Whole
    """Parameter vectors in each generation."""
    elite_fraction: Number
    """The fraction of a generation that the next is fitted to."""
    population_std: Number
    """The first standard deviation of the parameters."""
    extra_std: Scheduled
    """The standard deviation of extra noise on the parameters."""
    episode_steps: Whole
    """The cap on a scored episode where the environment has no time limit."""


class TrainKeywords(LearnerKeywords, total=False):
    """`train` takes these keywords too."""

    env_kwargs: Mapping[str, Any]
    """Keyword arguments for making the environment."""
    wrappers: Function | Sequence[Function]
    """Wrappers for each environment, innermost first."""
    curriculum: Mapping[str, Scheduled]
    """Schedules for fields of a JAX environment, or first values of those that a callback sets."""
    stagger: bool
    """Cut the first episodes short by different amounts, so that a batch sees all stages of one."""
    workers: Whole | None
    """Processes that step the environments; 1 is in-process. By default, only long, slow runs get more."""
    ray: str | None
    """A Ray cluster's address, or `local`, for workers and seeds."""
    restore_episodes: bool | None
    """On resume, play the episodes in progress again. By default only for registered ids: others may be hardware."""
    eval_every: Whole | None
    """Steps between evaluations on separate environments; the best policy is kept."""
    eval_episodes: Whole
    """Episodes in each of those evaluations."""
    eval_env: Any
    """The environment to evaluate on. By default, more copies of the run's own."""
    eval_env_kwargs: Mapping[str, Any] | None
    """Keyword arguments for the evaluation environment, in place of env_kwargs."""
    eval_wrappers: Function | Sequence[Function] | None
    """Wrappers for the evaluation environment, in place of wrappers."""


class BudgetKeywords(TrainKeywords, total=False):
    """These keywords include the budget."""

    steps: Whole
    """Environment steps to train for, rounded up to whole rollouts."""
