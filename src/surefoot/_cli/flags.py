"""Flags derived from the settings."""

import argparse
from collections.abc import Mapping
from typing import Any

from surefoot._hints import import_object
from surefoot._settings.kinds import Choice, Flag, Function, Kind, Many, Optional
from surefoot._settings.recipe import RECIPE_SETTINGS
from surefoot._settings.run import ModelSettings, RunSettings
from surefoot._settings.setting import Setting, settings_of, values_of
from surefoot.errors import SettingError

GENERAL_SETTINGS = settings_of(RunSettings) | settings_of(ModelSettings)
ALL_SETTINGS = GENERAL_SETTINGS | RECIPE_SETTINGS
_DEFAULTS = values_of(RunSettings()) | values_of(ModelSettings())


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_flags(group: Any, settings: Mapping[str, Setting]) -> None:
    """Values stay text here; the settings themselves read and check them."""
    for name, setting in settings.items():
        shape: dict[str, Any] = {}
        if isinstance(setting.kind, Many):
            shape = {"nargs": "*"}
        elif isinstance(setting.kind, Flag):
            shape = {"nargs": "?", "const": "true"}
        default = _DEFAULTS.get(name)
        shown = " ".join(map(str, default)) if isinstance(default, tuple) else default
        text = setting.help + ("" if shown in (None, "", {}) else f" (default: {str(shown).lower()})")
        group.add_argument(flag(name), default=argparse.SUPPRESS, metavar=setting.kind.metavar, help=text, **shape)


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name: value for name, value in vars(arguments).items() if name in ALL_SETTINGS}
    return {name: ",".join(value) if isinstance(value, list) else value for name, value in given.items()}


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


def with_imports(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Import each `module:name` that stands where a setting takes a function."""
    return {
        name: _imported(GENERAL_SETTINGS[name].kind, value) if name in GENERAL_SETTINGS else value
        for name, value in settings.items()
    }


def _imported(kind: Kind, value: Any) -> Any:
    if isinstance(kind, Many) and isinstance(kind.kind, Function):
        return [_imported(kind.kind, item) for item in Many(Kind()).convert(value)]
    if isinstance(kind, Optional) and value != "none":
        return _imported(kind.kind, value)
    if isinstance(value, str) and (isinstance(kind, Function) or (isinstance(kind, Choice) and ":" in value)):
        return import_object(value)
    return value
