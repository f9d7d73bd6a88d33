"""This module imports code that the user names in a flag or a config file, as `module:name`."""

import dataclasses
import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeGuard

from surefoot._settings.kinds import Choice, Function, Functions, Keywords
from surefoot._settings.run import GENERAL_SETTINGS
from surefoot._settings.secrets import without_secrets
from surefoot.errors import SettingError
from surefoot.errors._hints import import_object

OWN_CODE = "python object"
"""This is the one key of a record that only names something from the user's code."""
WITH_ARGUMENTS = ("wrappers", "eval_wrappers", "extra_terms")
"""The entries of these settings may be written `module:name={"key": 1}`."""
# These keywords of a task are functions.
_COSTS = ("cost", "terminal_cost")


@dataclasses.dataclass(frozen=True)
class NamedWrapper:
    """This holds a wrapper with its keyword arguments, and the text that names it again."""

    text: str
    wrapper: Callable[..., Any]
    kwargs: Mapping[str, Any]

    def __call__(self, env: object) -> Any:
        return self.wrapper(env, **self.kwargs)

    def __repr__(self) -> str:
        return self.text


def with_imports(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Import each `module:name` that stands where a setting takes a function."""
    return {name: _imported(name, value) for name, value in settings.items()}


def _imported(name: str, value: object) -> Any:
    if name in WITH_ARGUMENTS and value is not None:
        return _imported_with_arguments(value, _term if name == "extra_terms" else _wrapper)
    if name == "base" and _is_a_name(value):
        return import_object(value)
    if name.endswith("env_kwargs") and value is not None:
        keywords = Keywords().read(name, value)
        costs = {key: import_object(keywords[key]) for key in _COSTS if _is_a_name(keywords.get(key))}
        return keywords | costs if costs else value
    kind = GENERAL_SETTINGS[name].kind.when_given if name in GENERAL_SETTINGS else None
    if isinstance(kind, Functions) and isinstance(value, str) and "," in value:
        value = _split(value)
    if isinstance(kind, Functions) and isinstance(value, list):
        return [_imported(name, item) for item in value]
    if isinstance(value, str) and value != "none" and isinstance(kind, Function):
        return import_object(value)
    if isinstance(value, str) and isinstance(kind, Choice) and kind.or_function and ":" in value:
        return import_object(value)
    return value


def _is_a_name(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and re.fullmatch(r"[\w.]+:\w+", value) is not None


def _imported_with_arguments(value: object, build: Callable[[object], Any]) -> list[Any]:
    entries = value if isinstance(value, list | tuple) else [value]
    built: list[Any] = []
    for entry in entries:
        if entry not in (None, "none"):
            built.extend(map(build, _split(entry)))
    return built


def _split(entry: object) -> list[Any]:
    """Split text at its commas, unless it has arguments, whose JSON has commas of its own."""
    return re.split(r"\s*,\s*", entry) if isinstance(entry, str) and "=" not in entry else [entry]


def _named(entry: object, what: str) -> tuple[str, Any, dict[str, Any]]:
    """Return the name, the object and the arguments in an entry.

    The entry is `module:name`, `module:name={"key": 1}` or `{"module:name": {"key": 1}}`.
    """
    if isinstance(entry, str):
        name, _, arguments = entry.partition("=")
        entry = {name: arguments}
    if not isinstance(entry, Mapping) or len(entry) != 1:
        raise SettingError(f"Write a {what} as module:name, or as one such key with its arguments, not {entry!r}.")
    [(name, arguments)] = entry.items()
    kwargs = Keywords().read(f"The arguments of {name}", arguments or {})
    with_colon = name if ":" in name else ":".join(name.rsplit(".", 1))
    return name, import_object(with_colon), kwargs


def _wrapper(entry: object) -> Callable[..., Any]:
    if callable(entry):
        return entry
    name, wrapper, kwargs = _named(entry, "wrapper")
    if kwargs:
        _require_subclass(name, wrapper, "gymnasium:Wrapper")
    return NamedWrapper(text_of(name, kwargs), wrapper, kwargs)


def _term(entry: object) -> Callable[..., Any]:
    if callable(entry):
        return entry
    name, term, kwargs = _named(entry, "term")
    if not kwargs and not isinstance(term, type):
        return term
    _require_subclass(name, term, "surefoot.terms:Term")
    try:
        return term(**kwargs)
    except TypeError as error:
        raise SettingError(f"Cannot make the term {name}: {error}.") from None


def as_term(given: Callable[..., Any]) -> Callable[..., Any]:
    """A class stands for its instance with default settings."""
    if not isinstance(given, type):
        return given
    try:
        return given()
    except TypeError as error:
        raise SettingError(f"Cannot make the term {given.__name__}: {error}. Give an instance of it.") from None


def text_of(name: str, kwargs: Mapping[str, object]) -> str:
    """Write a name and its arguments as a flag would give them, but without their secrets."""
    return f"{name}={json.dumps(without_secrets(kwargs), default=str)}" if kwargs else name


def _require_subclass(name: str, candidate: object, base: str) -> None:
    """Refuse anything but a subclass of `base`. Otherwise a file could call any function, with any arguments."""
    if not (isinstance(candidate, type) and issubclass(candidate, import_object(base))):
        raise SettingError(
            f"Arguments can be given only to a subclass of {base.replace(':', '.')}, which {name} is not."
        )


def is_fmu(given: object) -> bool:
    return isinstance(given, str | os.PathLike) and str(given).lower().endswith(".fmu")


def is_saved_model(given: object) -> bool:
    return isinstance(given, str | os.PathLike) and str(given).endswith(".safetensors")
