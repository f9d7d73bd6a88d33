"""Code that the user names in a flag or a config file, as `module:name`."""

import dataclasses
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from surefoot._settings.kinds import Choice, Function, Keywords
from surefoot._settings.run import GENERAL_SETTINGS
from surefoot.errors import SettingError
from surefoot.errors._hints import import_object


@dataclasses.dataclass(frozen=True)
class NamedWrapper:
    """A wrapper with its keyword arguments, and the text that names it again."""

    text: str
    wrapper: Callable[..., Any]
    kwargs: Mapping[str, Any]

    def __call__(self, env: Any) -> Any:
        return self.wrapper(env, **self.kwargs)

    def __repr__(self) -> str:
        return self.text


def with_imports(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Import each `module:name` that stands where a setting takes a function."""
    return {name: _imported(name, value) for name, value in settings.items()}


def _imported(name: str, value: Any) -> Any:
    if name == "wrappers":
        given = value if isinstance(value, list | tuple) else [value]
        return [_wrapper(item) for entry in given if entry not in (None, "none") for item in _split(entry)]
    kind = GENERAL_SETTINGS[name].kind.when_given if name in GENERAL_SETTINGS else None
    if isinstance(value, str) and value != "none" and isinstance(kind, Function):
        return import_object(value)
    if isinstance(value, str) and isinstance(kind, Choice) and kind.or_function and ":" in value:
        return import_object(value)
    return value


def _split(entry: Any) -> list[Any]:
    return re.split(r"\s*,\s*", entry) if isinstance(entry, str) and "=" not in entry else [entry]


def _wrapper(entry: Any) -> Any:
    """From `module:name`, `module:name={"key": 1}` or `{"module:name": {"key": 1}}`."""
    if callable(entry):
        return entry
    if isinstance(entry, str):
        name, _, arguments = entry.partition("=")
        entry = {name: arguments}
    if not isinstance(entry, Mapping) or len(entry) != 1:
        raise SettingError(f"Write a wrapper as module:name, or as one such key with its arguments, not {entry!r}.")
    [(name, arguments)] = entry.items()
    kwargs = Keywords().read(f"The arguments of {name}", arguments or {})
    wrapper = import_object(name if ":" in name else ":".join(name.rsplit(".", 1)))
    if kwargs and not _is_wrapper_class(wrapper):
        # Otherwise a file could call any function at all, with arguments of its choosing.
        raise SettingError(f"Arguments can be given only to a subclass of gymnasium.Wrapper, which {name} is not.")
    return NamedWrapper(f"{name}={json.dumps(kwargs, default=str)}" if kwargs else name, wrapper, kwargs)


def _is_wrapper_class(candidate: Any) -> bool:
    import gymnasium  # only now, to keep `--help` quick

    return isinstance(candidate, type) and issubclass(candidate, gymnasium.Wrapper)
