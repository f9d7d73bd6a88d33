"""Gymnasium wrappers: what they do to the time limit, and those that mislead a score or a saved policy."""

import copy
import warnings
from typing import Any

import gymnasium
from gymnasium.vector import VectorWrapper

# By name, so that Gymnasium's vector wrappers and those of Stable-Baselines3 are known too.
_TRAINING_AIDS = {"ClipReward", "NormalizeReward", "ClipRewardEnv", "EpisodicLifeEnv"}
_STATEFUL = {
    "NormalizeObservation": "keeps statistics that are not saved with the policy, which would act wrongly without them",
    "NormalizeReward": "rescales the returns that are logged, by statistics that a resume loses",
}


def layers_of(env: object) -> list[Any]:
    """The wrappers from the outside in, and then the environment itself."""
    return [env, *layers_of(env.env)] if isinstance(env, gymnasium.Wrapper | VectorWrapper) else [env]


def time_limit_of(env: object) -> int | None:
    return min(_time_limits(env), default=getattr(getattr(env, "spec", None), "max_episode_steps", None))


def warn_of_wrappers(env: object) -> None:
    for name in _STATEFUL.keys() & {type(layer).__name__ for layer in layers_of(env)}:
        warnings.warn(
            f"The wrapper {name} {_STATEFUL[name]}. Leave it out: Surefoot has normalisers of its own.", stacklevel=1
        )
    if (limits := _time_limits(env)) and limits[0] > min(limits):
        warnings.warn(
            f"The TimeLimit of {limits[0]} steps wraps one of {min(limits)}, which ends each episode first. "
            "Give max_episode_steps in env_kwargs, or to gymnasium.make, instead.",
            stacklevel=1,
        )


def without_training_aids(env: Any) -> Any:
    """With whole episodes and true rewards. Wrappers that must change are copied, since they may be the user's."""
    if len(layers_of(env)) == 1:
        return env
    inner, ends_with_life = without_training_aids(env.env), vars(env).get("terminal_on_life_loss")
    if type(env).__name__ in _TRAINING_AIDS:
        warn_left_out(type(env).__name__)
        return inner
    if inner is not env.env or ends_with_life:
        env = copy.copy(env)
        env.env = inner
    if ends_with_life:
        warn_left_out("terminal_on_life_loss")
        env.terminal_on_life_loss = False
    return env


def warn_left_out(aid: str) -> None:
    warnings.warn(f"Evaluation leaves out {aid}, which is meant for training and would distort a score.", stacklevel=1)


def _time_limits(env: object) -> list[int]:
    """From the wrappers themselves: a spec does not follow a change to `_max_episode_steps`."""
    wrappers = layers_of(env)[:-1]
    return [limit for layer in wrappers if (limit := vars(layer).get("_max_episode_steps")) is not None]
