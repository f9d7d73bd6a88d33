"""A run that starts from a policy or a base that already works gets gentler defaults."""

import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from surefoot._core.scheduling import for_dimensions
from surefoot._learning.models.heads import GaussianHead
from surefoot._learning.models.policy import Policy
from surefoot._learning.runs.run import Run
from surefoot._settings.run import GENERAL_SETTINGS, POLICY_CODE
from surefoot._workflows.loading import is_code, load
from surefoot.errors import SettingError

# The standard deviation that the recipes' own learning rates suit.
_USUAL_STD = 0.6
# Adam's peak learning rate when fine-tuning a policy with the usual standard deviation.
_PEAK_LEARNING_RATE = 1e-4
# The KL limit starts near 0, peaks a quarter of the way through the run, and falls again.
_KL_SCHEDULE = "piecewise:0=0.0001,0.25=0.005,1=0.0005"
# A Q critic learns what an action does only from noise that visibly moves the plant, and a policy climbs its errors.
_LEAST_STD_FOR_Q = 0.05
_NOISE_FOR_Q = {"noise_correlation": 0.8, "noise_hold": 8}
# Wide noise on top of a working controller would teach the correction to fight that noise.
_CORRECTION_DEFAULTS = {
    "initial_std": 0.15,
    "entropy_weight": 0.0,
    "noise_correlation": 0.0,
    "gamma": 0.97,
    "population_std": 0.05,
    "extra_std": "linear:0.02,0",
}


def starting_policy(settings: Mapping[str, Any]) -> Policy | None:
    init = settings.get("init")
    init = init.last_policy if isinstance(init, Run) else init
    if init is None or isinstance(init, Policy):
        return init
    if not isinstance(init, str | os.PathLike):
        raise SettingError(f"init must be a Policy, a Run or the folder of one, not {type(init).__name__}.")
    own_code = {name: settings[name] for name in POLICY_CODE if is_code(settings.get(name))}
    loaded = load(init, last=True, **own_code)
    if not isinstance(loaded, Policy):
        raise SettingError(f"{init} holds a controller with no network, so give it as base, and not as init.")
    return loaded


def starting_settings(init: Policy | None, accepted: Collection[str], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults that replace a built-in recipe's, for a run that starts from something that works."""
    if "whole_episodes" in accepted:  # the steps and the noise of trpo-diff are gentle already
        return {}
    if init is not None:
        defaults = _fine_tuning_defaults(init, accepted, given)
    elif given.get("base") in (None, "none"):
        defaults = {}
    else:
        defaults = dict(_CORRECTION_DEFAULTS)
    if "population" in accepted:
        defaults.pop("initial_std", None)
    if "replay_batch" in accepted and (init is None or "target_entropy" in given):
        defaults.pop("entropy_weight", None)
    return {name: value for name, value in defaults.items() if name in (*accepted, "initial_std") and name not in given}


def _fine_tuning_defaults(init: Policy, accepted: Collection[str], given: Mapping[str, Any]) -> dict[str, Any]:
    """Make the policy's steps start near 0, while the critics warm up."""
    stds = [np.exp(head.initial_log_std if head.log_std is None else head.log_std) for head in _gaussians(init)]
    std = float(np.mean(np.hstack(stds))) if stds else _USUAL_STD
    if "initial_std" in given and stds:
        std = GENERAL_SETTINGS["initial_std"].kind.read("initial_std", given["initial_std"]) or std
        std = for_dimensions(std, init._model.spec.actions.dimensions)
    rate = _PEAK_LEARNING_RATE * min(std / _USUAL_STD, 1)
    defaults: dict[str, Any] = {
        "max_kl": _KL_SCHEDULE,
        "target_kl": _KL_SCHEDULE,
        # Adam's step in the action does not shrink with the policy's noise, as a natural step does.
        "learning_rate": f"piecewise:0={rate / 5:.3g},0.25={rate:.3g},1=0",
        "entropy_weight": 0.0,
        "noise_correlation": 0.0,
        "population_std": 0.02,
        "extra_std": "linear:0.01,0",
    }
    if "replay_batch" in accepted and stds:
        defaults |= _NOISE_FOR_Q
        if std < _LEAST_STD_FOR_Q:
            defaults["initial_std"] = _LEAST_STD_FOR_Q
    if not init._model.has("policy"):
        defaults["explore_epsilon"] = 0.05
    return defaults


def _gaussians(policy: Policy) -> list[GaussianHead]:
    return [head for head in policy._model.networks.get("heads", ()) if isinstance(head, GaussianHead)]
