"""Flags derived from the settings."""

import argparse
from collections.abc import Mapping
from typing import Any

import surefoot
from surefoot._settings.kinds import Flag, Keywords, Many
from surefoot._settings.named_code import WITH_ARGUMENTS, with_imports
from surefoot._settings.recipe import RECIPE_SETTINGS
from surefoot._settings.run import ALL_SETTINGS, ModelSettings, RunSettings
from surefoot._settings.setting import Setting, settings_of, values_of
from surefoot.errors import SettingError

_DEFAULTS = values_of(RunSettings()) | values_of(ModelSettings())


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_flags(group: Any, settings: Mapping[str, Setting]) -> None:
    """Values stay text here; the settings themselves read and check them."""
    for name, setting in settings.items():
        shape: dict[str, Any] = {}
        if isinstance(setting.kind.when_given, Many):
            shape = {"nargs": "*"}
        elif isinstance(setting.kind.when_given, Flag):
            shape = {"nargs": "?", "const": "true"}
        default = _DEFAULTS.get(name)
        shown = " ".join(map(str, default)) if isinstance(default, tuple) else default
        text = setting.help + ("" if shown in (None, "", {}) else f" (default: {str(shown).lower()})")
        text = text.replace("%", "%%")  # argparse reads help as a format
        group.add_argument(flag(name), default=argparse.SUPPRESS, metavar=setting.kind.metavar, help=text, **shape)


def add_training_flags(parser: argparse.ArgumentParser) -> None:
    """What `train` and `tune` share."""
    algorithms = "trpo, npg, ppo, ppo-penalty, ppo-lbfgs, a2c, cem, trpo-replay, ppo-replay, retrace-q"
    algorithms += ", trpo-q, cpo, trpo-lagrangian, ppo-lagrangian"
    environments = "A Gymnasium id, module:Id, module:Class, envpool/Id, gymnax/Id or playground/Id."
    parser.add_argument("algorithm", metavar="ALGORITHM", nargs="?", help=f"{algorithms}, or module:recipe.")
    parser.add_argument("env", metavar="ENV", nargs="?", help=environments)
    parser.add_argument("--config", metavar="FILE", help="Settings in TOML, YAML or JSON. Flags override them.")
    parser.add_argument("--quiet", action="store_true", help="Show no progress.")
    add_flags(parser.add_argument_group("run settings"), settings_of(RunSettings))
    add_flags(parser.add_argument_group("model settings"), settings_of(ModelSettings))
    note = "Each algorithm has some of these, with its own defaults. Most numbers may be a schedule like linear:0.02,0."
    add_flags(parser.add_argument_group("recipe settings", note), RECIPE_SETTINGS)


def training_arguments(arguments: argparse.Namespace, other_flags: list[str]) -> dict[str, Any]:
    """The algorithm, the environment, `out` and the settings: from the flags, and else from the config file."""
    # argparse passes over optional positionals once it has met a flag.
    for name in ("algorithm", "env"):
        if getattr(arguments, name) is None and other_flags and not other_flags[0].startswith("-"):
            setattr(arguments, name, other_flags.pop(0))
    named = {name: value for name in ("algorithm", "env", "out", "seeds") if (value := getattr(arguments, name))}
    flags = named | with_imports(given_settings(arguments) | read_other_flags(other_flags))
    if "seeds" in flags:
        flags["seeds"] = ",".join(flags["seeds"])
    config = {} if arguments.config is None else surefoot.read_config(arguments.config)
    if flags.keys() & {"seed", "seeds"}:
        config = {name: value for name, value in config.items() if name not in ("seed", "seeds")}
    if "env_kwargs" in flags and "env_kwargs" in config:
        old, new = (Keywords().read("env_kwargs", given["env_kwargs"]) for given in (config, flags))
        flags["env_kwargs"] = old | new
    values = config | flags
    for name in ("algorithm", "env"):
        if not isinstance(values.get(name), str):
            raise SettingError(f"The {name} is missing: surefoot {arguments.command} ALGORITHM ENV [options]")
    if "progress" in values or not isinstance(values.get("out", ""), str):
        raise SettingError("Use --quiet to turn progress off." if "progress" in values else "out must be a path.")
    return values


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name: value for name, value in vars(arguments).items() if name in ALL_SETTINGS}
    # A wrapper's or a term's arguments may hold commas of their own.
    return {name: ",".join(x) if isinstance(x, list) and name not in WITH_ARGUMENTS else x for name, x in given.items()}


def read_other_flags(words: list[str]) -> dict[str, Any]:
    """Flags that the parser does not know: a user's recipe may have them."""
    values: dict[str, list[str]] = {}
    for word in words:
        if word.startswith("--"):
            name, has_value, value = word[2:].partition("=")
            latest = values[name.replace("-", "_")] = [value] if has_value else []
        elif values:
            latest.append(word)
        else:
            raise SettingError(f"Unexpected argument {word!r}.")
    settings = {name: ",".join(given) if given else "true" for name, given in values.items()}
    for name in [name for name in settings if name.startswith("no_") and not values[name]]:
        if name[3:] in ALL_SETTINGS:
            settings[name[3:]] = "false"
            del settings[name]
    return settings
