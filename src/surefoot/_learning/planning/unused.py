"""A setting may be given and change nothing. A program that gives one still works, so it gets a warning."""

import inspect
import warnings
from collections.abc import Iterator
from typing import Any, TypeAlias

from surefoot import recipes
from surefoot._core.scheduling import for_dimensions
from surefoot._learning.envs.env_request import EnvSpec
from surefoot._learning.models.build import settled
from surefoot._learning.models.heads import BetaHead, DeterministicHead, GammaHead, GaussianHead
from surefoot._learning.models.model import Model
from surefoot._learning.planning.plan import Plan
from surefoot._learning.update.pathwise import Pathwise
from surefoot._settings.run import ALL_SETTINGS, ModelSettings, RunSettings
from surefoot._settings.setting import values_of

_POLICY_LAYERS = ["activation", "layer_norm"]
_CRITIC_LAYERS = ["critic_activation", "critic_layer_norm"]
_Rule: TypeAlias = tuple[bool, list[str], str]
"""A rule has a condition, the settings that have no effect under it, and the reason to give."""


def warn_of_unused(plan: Plan, model: Model, spec: EnvSpec, has_folder: bool) -> None:
    chosen = _changed_from_defaults(plan, spec)
    rules = [*_model_rules(plan, model), *_learning_rules(plan, model, spec, has_folder)]
    for applies, names, reason in rules:
        unused = [name for name in names if name in chosen]
        if applies and unused:
            chosen -= set(unused)
            verb = "has" if len(unused) == 1 else "have"
            warnings.warn(f"{' and '.join(unused)} {verb} no effect: {reason}.", stacklevel=1)


def _changed_from_defaults(plan: Plan, spec: EnvSpec) -> set[str]:
    """Return the names of the settings that were given with other values than their defaults."""
    defaults: dict[str, Any] = values_of(RunSettings()) | values_of(ModelSettings()) | dict(plan.algorithm.defaults)
    general = values_of(plan.run) | values_of(plan.model)
    values = {name: value for name, value in general.items() if name in plan.given}
    if isinstance(plan.algorithm_source, str) and plan.algorithm_source in recipes._BY_NAME:
        parameters = inspect.signature(recipes._BY_NAME[plan.algorithm_source]).parameters
        defaults |= {name: parameter.default for name, parameter in parameters.items()}
        for name, value in plan.recipe_settings.items():
            if defaults[name] is not inspect.Parameter.empty:
                values[name] = value
    defaults = {name: ALL_SETTINGS[name].kind.read(name, value) for name, value in defaults.items() if name in values}
    defaults = for_dimensions(defaults, spec.actions.dimensions)
    if "distribution" in values:
        default_model = ModelSettings(distribution=defaults["distribution"])
        defaults["distribution"] = settled(default_model, spec.actions).distribution
    return {name for name, value in values.items() if str(value) != str(defaults[name])}


def _model_rules(plan: Plan, model: Model) -> Iterator[_Rule]:
    settings = plan.model
    heads = model.networks.get("heads", ())
    layers = [] if settings.shared_hidden and settings.shared_network is None else _POLICY_LAYERS
    yield (
        not model.has("policy"),
        ["hidden", "policy_network", "distribution", "initial_std", "temperature", *layers],
        "the Q critic itself acts, greedily. Its network has the settings critic_hidden and critic_network",
    )
    yield (
        model.spec.parts == ("policy",),
        ["critic_hidden", "critic_network", "critic_time", *_CRITIC_LAYERS],
        "this algorithm has no critic",
    )
    yield settings.policy_network is not None, ["hidden", *layers], "policy_network takes the place of those layers"
    # With memory, a Q critic of continuous actions still has a first layer of Surefoot's.
    replaces_all = settings.critic_network is not None and not (settings.memory and "q_head" in model.networks)
    yield replaces_all, ["critic_hidden", *_CRITIC_LAYERS], "critic_network takes the place of those layers"
    yield not settings.hidden, layers, "the policy has no hidden layers"
    yield not settings.critic_hidden, _CRITIC_LAYERS, "the critic has no hidden layers"
    yield settings.memory is None, ["memory_size"], "memory is not set"
    yield not model.initial_memory(1), ["window"], "no network has a memory"
    has_box = bool(model.spec.actions.dimensions)
    yield not has_box and settings.distribution in ("auto", "gaussian"), ["distribution"], "no action is continuous"
    yield any(isinstance(head, DeterministicHead) for head in heads), ["temperature"], "the policy is deterministic"
    yield not any(isinstance(head, GaussianHead) for head in heads), ["initial_std"], "the policy has no Gaussian"
    is_shaped = any(isinstance(head, BetaHead | GammaHead) for head in heads)
    yield is_shaped, ["explore_scale"], "a Beta or Gamma distribution has no standard deviation to set"
    yield not model.normalizers.observations, ["normalize_observations"], "no observation is a Box"


def _learning_rules(plan: Plan, model: Model, spec: EnvSpec, has_folder: bool) -> Iterator[_Rule]:
    algorithm = plan.algorithm
    recipe = plan.recipe_settings
    yield (
        algorithm.population is not None,
        ["rollout_steps", "normalize_rewards", "initial_std", "temperature", "epsilon"],
        "a population search ranks whole episodes of deterministic policies",
    )
    yield (
        isinstance(algorithm, Pathwise),
        ["explore_scale", "critic_learning_rate", "stagger"],
        "whole episodes have no noise and no critic",
    )
    yield spec.time_limit is not None, ["episode_steps"], "the environment has a time limit"
    yield recipe.get("priority_alpha") == 0, ["priority_beta"], "replay is uniform unless priority_alpha is set"
    yield recipe.get("noise_correlation") == 0, ["noise_hold"], "the noise is white unless noise_correlation is set"
    yield not spec.actions.dimensions, ["patience"], "no action is continuous"
    yield not algorithm._limits, ["cost_per", "cost_integral", "cost_margin"], "cost_limits is not set"
    yield spec.time_limit is None, ["stagger"], "the environment has no time limit"
    yield recipe.get("search_trials") == 1, ["backtrack"], "the line search has one trial"
    yield (
        recipe.get("gae_lambda") == 0 and not model.has("critic"),
        ["trace_clip"],
        "with gae_lambda=0 there is no trace",
    )
    yield recipe.get("target_rate") == 1 == recipe.get("target_period"), ["double_q"], "the target is the live network"
    yield plan.env.is_compiled, ["restore_episodes"], "a JAX environment is always restored"
    yield not has_folder, ["checkpoint_every", "restore_episodes"], "without out, nothing is saved"
