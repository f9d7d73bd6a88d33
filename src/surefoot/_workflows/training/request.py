"""Resolve what the user asked for into a plan."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from surefoot import recipes
from surefoot._control.tasks.task import problem_of
from surefoot._design.extension import ControlExtension
from surefoot._design.sources import TaskSource
from surefoot._files.digests import digest
from surefoot._learning.models.policy import Policy
from surefoot._learning.planning.defaults import as_it_began, defaults_of_parts
from surefoot._learning.planning.plan import Plan
from surefoot._learning.runs import to_record
from surefoot._learning.runs.records import own_code_needed
from surefoot._learning.update.algorithm import Algorithm
from surefoot._learning.update.model_based import ModelBased
from surefoot._settings.named_code import as_term
from surefoot._settings.peer_names import setting_hint
from surefoot._settings.recipe import RECIPE_SETTINGS
from surefoot._settings.run import GENERAL_SETTINGS, ModelSettings, RunSettings
from surefoot._settings.setting import read_group, values_of
from surefoot._workflows.training.base import read_base
from surefoot._workflows.training.fine_tuning import starting_policy, starting_settings
from surefoot.errors import SettingError
from surefoot.errors._hints import import_object, nearest
from surefoot.recipes._recipe import read_arguments

_GENERAL = list(GENERAL_SETTINGS)
NOT_DIGESTED = ("init", "replay_data", "callback")
_NEED_EVAL_EVERY = ("eval_env", "eval_env_kwargs", "eval_episodes", "eval_wrappers")


def make_plan(
    source: object, env: object, settings: Mapping[str, Any], record: Mapping[str, Any] | None = None
) -> Plan:
    """Check what the user asked for, and resolve it into a plan.

    With the `record` of a run, the settings that it left to the defaults get those that it began with.
    """
    recipe = source if isinstance(source, Algorithm) else _find_recipe(source)
    # A user's recipe may have an `init` of its own.
    recipe_takes_init = not isinstance(recipe, Algorithm) and "init" in inspect.signature(recipe).parameters
    init = None if recipe_takes_init else starting_policy(settings)
    algorithm, recipe_settings, general = _build_algorithm(source, recipe, settings, init)
    env_source = TaskSource.of(env)
    if isinstance(algorithm, ModelBased):
        if algorithm.differentiable is not None and env_source.make_task is not None:
            algorithm = algorithm.differentiable
            general = {name: value for name, value in general.items() if name in settings}
        algorithm = dataclasses.replace(algorithm, differentiable=None)

    as_built = algorithm
    if record is not None:
        algorithm, recipe_settings = as_it_began(algorithm, recipe_settings, record)
    part_defaults = defaults_of_parts(algorithm) | (record or {}).get("part_defaults", {})

    run, model, suggested = _read_settings(algorithm, general, init)
    _check_replay_data(run, algorithm)
    run = _with_base(run, general, init, env_source, is_resumed=record is not None)
    run = dataclasses.replace(run, extra_terms=tuple(map(as_term, run.extra_terms)))
    algorithm = algorithm._with_policy_terms(run.extra_terms)

    source = _built_in_name(source) or source
    arguments = {"algorithm": source, "env": env} | values_of(run) | values_of(model) | recipe_settings
    return Plan(
        algorithm_source=source,
        env=env_source,
        algorithm=algorithm,
        recipe_settings=recipe_settings,
        run=_with_signal_keys(run, algorithm),
        model=model,
        given=frozenset(general),
        suggested_rollout=suggested.num_envs * suggested.rollout_steps,
        init=init,
        code_digests=_code_digests(arguments, as_built._with_policy_terms(run.extra_terms), env_source),
        part_defaults=part_defaults,
        began_with=None if record is None or "given" in record else record,
        extension=ControlExtension(),
    )


def _read_settings(
    algorithm: Algorithm, general: Mapping[str, Any], init: Policy | None
) -> tuple[RunSettings, ModelSettings, RunSettings]:
    """Return the run's settings, the model's, and the run settings that the algorithm alone would have had.

    What the user gave overrides the model settings of `init`, which override the algorithm's defaults.
    """
    for name in algorithm.defaults:
        if name not in _GENERAL:
            hint = nearest(name, _GENERAL)
            raise SettingError(f"The algorithm's defaults name the unknown run setting {name!r}.{hint}")
    inherited = {} if init is None else values_of(init._settings)
    values = {**algorithm.defaults, **inherited, **general}
    suggested = read_group(RunSettings, algorithm.defaults)
    if values.get("eval_every") is None and not algorithm._limits:
        for name in _NEED_EVAL_EVERY:
            if name in general and values[name] not in (None, getattr(suggested, name)):
                raise SettingError(f"{name} is not used unless eval_every is set.")
    return read_group(RunSettings, values), read_group(ModelSettings, values), suggested


def _check_replay_data(run: RunSettings, algorithm: Algorithm) -> None:
    if run.replay_data is None:
        return
    if not (algorithm._keeps_every_step or isinstance(algorithm, ModelBased)):
        raise SettingError("replay_data is for trpo-q and trpo-model. For another recipe, clone the data and use init.")
    if algorithm._limits:
        raise SettingError("replay_data holds no costs, so its steps would all seem safe under cost_limits.")


def _with_base(
    run: RunSettings, general: Mapping[str, Any], init: Policy | None, env: TaskSource, is_resumed: bool
) -> RunSettings:
    """Resolve the base controller. Unless a base is given, the run takes that of `init`, with its authority."""
    if init is not None and "base" not in general:
        authority = run.authority if "authority" in general else init._authority
        run = dataclasses.replace(run, base=init.base, authority=authority)
    base = read_base(run.base, env, run.env_kwargs)
    if base is None and "authority" in general and not is_resumed:
        raise SettingError("authority bounds a correction, so it needs a base.")
    return dataclasses.replace(run, base=base)


def _with_signal_keys(run: RunSettings, algorithm: Algorithm) -> RunSettings:
    """Add the entries of `info` that the algorithm's critics and limits read to `info_keys`."""
    signal_keys = [key for key in algorithm._signal_keys if key]
    return dataclasses.replace(run, info_keys=tuple(dict.fromkeys([*run.info_keys, *signal_keys])))


def _built_in_name(source: object) -> str | None:
    return next((name for name, recipe in recipes._BY_NAME.items() if recipe is source), None)


def _code_digests(arguments: Mapping[str, Any], algorithm: Algorithm, env: TaskSource) -> dict[str, str]:
    """Digest each argument that is the user's code, so that a resume can tell whether it has changed."""
    own_code = {name: value for name, value in arguments.items() if own_code_needed(name, to_record(value))}
    if "algorithm" in own_code:
        own_code["algorithm"] = algorithm
    make_task = env.make_task
    if make_task is not None:
        own_code["env"] = problem_of(make_task(**arguments["env_kwargs"])).identity()
    elif isinstance(own_code.get("env"), str):
        own_code["env"] = env.code
    return {name: digest(value) for name, value in own_code.items() if name not in NOT_DIGESTED}


def _build_algorithm(
    source: object, recipe: Algorithm | Callable[..., Any], settings: Mapping[str, Any], init: Policy | None
) -> tuple[Algorithm, dict[str, Any], dict[str, Any]]:
    """Return the algorithm, its recipe's settings, and the settings that are left for the run and the model."""
    if isinstance(recipe, Algorithm):
        for name in settings.keys() - set(_GENERAL):
            if name in RECIPE_SETTINGS:
                raise SettingError(
                    f"{name} is a recipe's setting, and cannot change an Algorithm that is already built."
                )
            raise SettingError(f"Unknown setting {name!r}.{setting_hint(name, _GENERAL)}")
        return recipe, {}, dict(settings)
    # A user's recipe may give a name such as `temperature` a meaning of its own.
    claimed = inspect.signature(recipe).parameters
    general = {name: value for name, value in settings.items() if name in _GENERAL and name not in claimed}
    general |= {name: settings[name] for name in ("steps", "seed") if name in settings}
    for_recipe = {name: value for name, value in settings.items() if name in claimed or name not in _GENERAL}
    if recipe in recipes._BY_NAME.values():
        for name, value in starting_settings(init, claimed, settings).items():
            if name in claimed:
                for_recipe[name] = value
            else:
                general[name] = value
    arguments = read_arguments(recipe, for_recipe, _GENERAL)
    algorithm = recipe(**arguments)
    if not isinstance(algorithm, Algorithm):
        raise SettingError(f"The recipe {source!r} must return an Algorithm, not {type(algorithm).__name__}.")
    return algorithm, arguments, general


def _find_recipe(source: object) -> Callable[..., Any]:
    if callable(source):
        return source
    if isinstance(source, str) and ":" in source:
        found = import_object(source)
        return found if callable(found) else lambda: found
    name = str(source).lower().replace("_", "-")
    if name not in recipes._BY_NAME:
        raise SettingError(f"Unknown algorithm {source!r}.{nearest(name, recipes._BY_NAME)}")
    return recipes._BY_NAME[name]
