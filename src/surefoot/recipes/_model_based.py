"""Trust-region steps inside a model of the real steps."""

from dataclasses import replace
from typing import Any

from surefoot._core.arrays import Scheduled
from surefoot._learning.models.exploration import Exploration
from surefoot._learning.update.algorithm import Algorithm
from surefoot._learning.update.model_based import DifferentiableModelBased, ModelBased
from surefoot._settings.setting import values_of
from surefoot.recipes._on_policy import trpo
from surefoot.recipes._pathwise import trpo_diff
from surefoot.recipes._recipe import recipe
from surefoot.recipes._shared import NATURAL_DEFAULTS

_ONE_ENVIRONMENT = {"num_envs": 1, "stagger": False, "checkpoint_every": 1}
# The correction's bounds are ±1. This much noise is enough to tell a command's effect from a disturbance's.
_NOISE_OVER_A_BASE = 0.03


@recipe()
def trpo_model(
    model_updates: int = 1600,
    max_kl: Scheduled = "exponential:0.04,0.001",
    gamma: Scheduled = 0.99,
    entropy_weight: Scheduled = "linear:0.05,0.02",
    explore_scale: Scheduled = None,
) -> Algorithm:
    """TRPO inside an ensemble of models, which is fitted again as real steps come (Kurutach et al. 2018).

    Where the model is that of `identify`, the steps are those of `trpo-diff`. Elsewhere it also learns the reward and
    the ends of episodes, and the steps are those of `trpo`.
    """
    exact = trpo_diff(max_kl=max_kl)
    differentiable = DifferentiableModelBased(
        exact.phases,
        exact.gamma,
        exploration=Exploration(scale=explore_scale or _NOISE_OVER_A_BASE, noise_smoothing=8),
        defaults={**exact.defaults, **_ONE_ENVIRONMENT},
        model_updates=model_updates,
    )
    slow_noise = {"noise_correlation": "piecewise:0.35=0.8,0.7=0", "noise_hold": 8}
    step: dict[str, Any] = {"max_kl": max_kl, "damping": 0.1, "pacing": 0.0, "patience": None}
    sampled = trpo(gamma=gamma, entropy_weight=entropy_weight, gae_lambda=0.9, **step, **slow_noise)
    changes: dict[str, Any] = {
        "exploration": replace(sampled.exploration, scale=explore_scale),
        "defaults": {**NATURAL_DEFAULTS, **_ONE_ENVIRONMENT, "initial_std": 0.8, "steps": 10_000},
    }
    return ModelBased(**values_of(sampled) | changes, model_updates=model_updates, differentiable=differentiable)
