"""Reading a TOML, YAML or JSON file that a person wrote. It gives plain data, and evaluates nothing."""

import json
import os
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml
from bs4 import UnicodeDammit

from surefoot.errors import SettingError

MOST_BYTES, MOST_DEPTH, MOST_VALUES = 64 * 1024, 16, 10_000
_TOO_DEEP = f"it is nested more than {MOST_DEPTH} deep"
_TOO_MANY = f"it holds more than {MOST_VALUES:,} values"
# Python's TOML parser needs memory in the square of a dotted key's length, so such a key is refused first.
_LONG_DOTTED_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MOST_DEPTH}}}""")


def read_document(path: str | os.PathLike[str]) -> dict[str, Any]:
    path = Path(path).expanduser()
    readers = {".toml": _toml, ".yaml": _yaml, ".yml": _yaml, ".json": parse_json}
    if path.suffix.lower() not in readers:
        raise SettingError(f"{path} must end in one of {', '.join(readers)}.")
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise ValueError(f"it is larger than {MOST_BYTES // 1024} KiB")
        text = decoded(content)
        document = readers[path.suffix.lower()](text) if text.strip() else None
        _count(document, 0)
    except OSError as error:
        raise SettingError(f"Cannot read {path}: {error.strerror}.") from None
    except RecursionError:
        raise SettingError(f"Cannot read {path}: {_TOO_DEEP}.") from None
    except yaml.MarkedYAMLError as error:
        marks = [(error.context, error.context_mark), (error.problem, error.problem_mark)]
        faults = (f"{fault} at line {at.line + 1}, column {at.column + 1}" for fault, at in marks if fault and at)
        raise SettingError(f"Cannot read {path}: {', '.join(faults)}.") from None
    except (ValueError, TypeError, LookupError, AttributeError, yaml.YAMLError) as error:  # a tag may not fit its value
        raise SettingError(f"Cannot read {path}: {' '.join(str(error).split())}.") from None
    if not isinstance(document, dict | None):
        raise SettingError(f"{path} must hold names with their values, not a {type(document).__name__}.")
    return document or {}


def decoded(content: bytes) -> str:
    """A byte-order mark decides, then UTF-8, then what older Windows editors save. Lines end in a line feed."""
    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup if content else ""
    return (text or "").replace("\r\n", "\n").replace("\r", "\n")


def by_setting_name(document: dict[Any, Any], path: object) -> dict[str, Any]:
    """Dashes and underscores in a key are the same."""
    try:
        return _unique((str(key).strip().lstrip("-").replace("-", "_"), value) for key, value in document.items())
    except ValueError as error:
        raise SettingError(f"Cannot read {path}: {error}.") from None


def _unique(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    values: dict[Any, Any] = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f"the key {key!r} is given twice")
        values[key] = value
    return values


def _count(value: object, depth: int) -> int:
    if depth > MOST_DEPTH:
        raise ValueError(_TOO_DEEP)
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    count = 1 + sum(_count(child, depth + 1) for child in children)
    if count > MOST_VALUES:
        raise ValueError(_TOO_MANY)
    return count


def parse_json(text: str) -> Any:
    return json.loads(text, object_pairs_hook=_unique)


def _toml(text: str) -> Any:
    if _LONG_DOTTED_KEY.search(text):
        raise ValueError(_TOO_DEEP)
    return tomllib.loads(text)


class _Loader(yaml.SafeLoader):
    """Reads numbers as YAML 1.2 does. In 1.1, 010 is 8, 1:30 is 90, 2024-01-02 is a date and 1e-3 is a string."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(("bool", "null", "merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        _unique((key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        return super().construct_mapping(node, deep)

    def construct_document(self, node: object) -> Any:
        # A setting knows whether it is a flag. What goes to the user's own code may have meant the word.
        self._of_settings = [value for _, value in node.value] if isinstance(node, yaml.MappingNode) else []
        return super().construct_document(node)

    def _flag(self, node: yaml.ScalarNode) -> bool:
        value = self.construct_yaml_bool(node)
        if node.value.lower() not in ("true", "false") and node not in self._of_settings:
            word, line = str(value).lower(), node.start_mark.line + 1
            raise ValueError(f"{node.value} at line {line} may be a word or mean {word}. Write {word}, or quote it")
        return value

    def _integer(self, node: yaml.ScalarNode) -> int:
        digits = node.value.replace("_", "")
        return int(digits, 10 if digits.lstrip("+-").isdigit() else 0)


_Loader.add_constructor("tag:yaml.org,2002:bool", _Loader._flag)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader._integer)
for _tag, _pattern in {
    "int": r"[0-9][0-9_]*|0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+",
    "float": r"([0-9][0-9_]*\.?[0-9_]*|\.[0-9]+)([eE][-+]?[0-9]+)?|\.(inf|Inf|INF|nan|NaN|NAN)",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"[-+]?({_pattern})$"), list("-+.0123456789"))


class _Dumper(yaml.SafeDumper):
    yaml_implicit_resolvers = _Loader.yaml_implicit_resolvers


def as_yaml(document: dict[str, Any]) -> str:
    """With quotes around every string that `read_document` would take for something else."""
    return yaml.dump(document, Dumper=_Dumper)


def _yaml(text: str) -> Any:
    _check_expansion(text)
    return yaml.load(text, _Loader)


def _check_expansion(text: str) -> None:
    """A few lines of aliases can stand for billions of values, so count them before anything is built."""
    total, sizes = 0, {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            if event.anchor:
                sizes[event.anchor] = MOST_VALUES  # an alias inside its own anchor never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor or ""] = total - before
        if isinstance(event, yaml.NodeEvent):
            total += sizes.get(event.anchor or "", 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MOST_DEPTH or total > 2 * MOST_VALUES:
            raise ValueError(_TOO_DEEP if len(opened) > MOST_DEPTH else _TOO_MANY)
