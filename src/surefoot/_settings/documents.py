"""This module reads a TOML, YAML or JSON file that a person wrote. It gives plain data, and evaluates nothing."""

import io
import json
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.serializer import Serializer

from surefoot.errors import SettingError

# These limits are far beyond any real config, and keep a bad file from filling the memory or the stack.
MOST_BYTES = 64 * 1024
MOST_DEPTH = 16  # levels of lists and tables
MOST_VALUES = 10_000  # with YAML's aliases expanded

_TOO_DEEP = f"it is nested more than {MOST_DEPTH} deep"
_TOO_MANY = f"it holds more than {MOST_VALUES:,} values"
# Python's TOML parser needs memory in the square of a dotted key's length, so such a key is refused first.
_LONG_DOTTED_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MOST_DEPTH}}}""")

_TAG = "tag:yaml.org,2002:"
# These words are flags in YAML 1.1 and text in 1.2, and people write them with either meaning.
_TRUE_WORDS = ("yes", "Yes", "YES", "on", "On", "ON")
_FLAG_WORDS = (*_TRUE_WORDS, "no", "No", "NO", "off", "Off", "OFF")
# YAML 1.2 reads `.5e3` as a number, but ruamel.yaml wants a sign in that exponent.
_BARE_FRACTION = re.compile(r"[-+]?\.[0-9]+[eE][0-9]+")
# These start with no digit, and so are text, though ruamel.yaml takes `-_` or `._1` for a number.
_LEADING_UNDERSCORE = re.compile(r"[-+]?\.?_")
_VERSION_DIRECTIVE = re.compile(r"^%YAML +[0-9.]+", re.MULTILINE)


def read_document(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read the names and values in a file, whose suffix gives its format."""
    path = Path(path).expanduser()
    parsers = _parsers()
    parse = parsers.get(path.suffix.lower())
    if parse is None:
        raise SettingError(f"{path} must end in one of {', '.join(parsers)}.")
    text = ""
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise ValueError(f"it is larger than {MOST_BYTES // 1024} KiB")
        text = decoded(content)
        document = parse(text) if text.strip() else None
        _count_values(document, depth=0)
    except OSError as error:
        raise SettingError(f"Cannot read {path}: {error.strerror}.") from None
    except (RecursionError, MaxDepthExceededError):
        raise SettingError(f"Cannot read {path}: {_TOO_DEEP}.") from None
    except MarkedYAMLError as error:
        raise SettingError(f"Cannot read {path}: {_faults_with_places(error)}.{_space_hint(text)}") from None
    except AssertionError:  # which is how ruamel.yaml refuses a repeated key in an ordered map
        raise SettingError(f"Cannot read {path}: a value does not fit its tag.") from None
    except (ValueError, TypeError, LookupError, AttributeError, YAMLError) as error:  # a tag may not fit its value
        raise SettingError(f"Cannot read {path}: {' '.join(str(error).split())}.{_space_hint(text)}") from None
    if not isinstance(document, dict | None):
        kind = type(document).__name__
        raise SettingError(f"{path} must hold names with their values, not a {kind}.{_space_hint(text)}")
    return document or {}


def is_document(path: str) -> bool:
    return Path(path).suffix.lower() in _parsers()


def _parsers() -> dict[str, Callable[[str], Any]]:
    return {".toml": _parse_toml, ".yaml": _parse_yaml, ".yml": _parse_yaml, ".json": parse_json}


def decoded(content: bytes) -> str:
    """A byte-order mark decides, then UTF-8, then what older Windows editors save. Lines end in a line feed."""
    if not content:
        return ""
    from bs4 import UnicodeDammit  # only now, since most commands read no document

    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def by_setting_name(document: dict[Any, Any], path: object) -> dict[str, Any]:
    """Spell each key as Python does, since dashes and underscores in a key are the same."""
    names = [str(key).strip().lstrip("-").replace("-", "_") for key in document]
    try:
        return _with_unique_keys(zip(names, document.values(), strict=True))
    except ValueError as error:
        raise SettingError(f"Cannot read {path}: {error}.") from None


def parse_json(text: str) -> Any:
    """Parse JSON, and refuse a key that is repeated."""
    return json.loads(text, object_pairs_hook=_with_unique_keys)


def as_yaml(document: dict[str, Any]) -> str:
    """Write YAML, with quotes around every string that `read_document` would take for something else."""
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.allow_unicode = False
    yaml.Serializer = Serializer  # which the representer needs, and only `dump` would set
    root = yaml.representer.represent_data(document)
    for node, _, _ in _walk(root):
        if isinstance(node, ScalarNode) and (node.value in _FLAG_WORDS or _BARE_FRACTION.fullmatch(node.value)):
            node.style = "'"
    text = io.StringIO()
    yaml.serialize(root, text)
    return text.getvalue()


def _with_unique_keys(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    values: dict[Any, Any] = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f"the key {key!r} is given twice")
        values[key] = value
    return values


def _count_values(value: object, depth: int) -> int:
    """Count a value and all that it holds, and refuse one that is too deep or too large."""
    if depth > MOST_DEPTH:
        raise ValueError(_TOO_DEEP)
    count = 1
    if isinstance(value, dict | list):
        children = value.values() if isinstance(value, dict) else value
        count += sum(_count_values(child, depth + 1) for child in children)
    if count > MOST_VALUES:
        raise ValueError(_TOO_MANY)
    return count


def _parse_toml(text: str) -> Any:
    if _LONG_DOTTED_KEY.search(text):
        raise ValueError(_TOO_DEEP)
    return tomllib.loads(text)


def _parse_yaml(text: str) -> Any:
    """Parse YAML as version 1.2, whichever version the file names. In 1.1, `010` would be 8 and `1:30` would be 90."""
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MOST_DEPTH + 1  # ruamel.yaml counts the innermost value as a level
    yaml.composer.warn_double_anchors = False  # YAML 1.2 lets an anchor be defined again
    root = yaml.compose(_VERSION_DIRECTIVE.sub("%YAML 1.2", text))
    if root is None:
        return None
    checked = set()
    # A few lines of aliases can stand for billions of values, so the nodes are counted before anything is built.
    for count, (node, depth, is_key) in enumerate(_walk(root)):
        if count > 2 * MOST_VALUES:  # keys are nodes too
            raise ValueError(_TOO_MANY)
        if isinstance(node, MappingNode) and node not in checked:
            checked.add(node)
            _with_unique_keys((key.value, None) for key, _ in node.value if isinstance(key, ScalarNode))
        elif isinstance(node, ScalarNode):
            _settle_type(node, is_setting=depth == 1 and not is_key)
    return yaml.constructor.construct_document(root)


def _walk(root: Any) -> Iterator[tuple[Any, int, bool]]:
    """Yield each YAML node with its depth, and whether it is a key. An alias yields its anchor's nodes again."""
    # An alias may hold itself, and nested generators would then take time in the square of the recursion limit.
    path = [iter([(root, False)])]
    while path:
        node, is_key = next(path[-1], (None, False))
        if node is None:
            path.pop()
        else:
            yield node, len(path) - 1, is_key
            path.append(_children(node))


def _children(node: Any) -> Iterator[tuple[Any, bool]]:
    """Yield the nodes that one holds, and whether each is a key."""
    if isinstance(node, MappingNode):
        for key, value in node.value:
            yield key, True
            yield value, False
    elif isinstance(node, SequenceNode):
        for item in node.value:
            yield item, False


def _settle_type(node: ScalarNode, is_setting: bool) -> None:
    """Give a scalar with no quotes and no tag the type that the manual promises, or refuse it as ambiguous."""
    if node.style or node.ctag.handle:
        return
    if node.value in _FLAG_WORDS:
        # A setting knows whether it is a flag. What goes to the user's own code may have meant the word.
        if not is_setting:
            flag = "true" if node.value in _TRUE_WORDS else "false"
            line = node.start_mark.line + 1
            raise ValueError(f"{node.value} at line {line} may be a word or mean {flag}. Write {flag}, or quote it")
        node.tag = f"{_TAG}bool"
    elif _BARE_FRACTION.fullmatch(node.value):
        node.tag = f"{_TAG}float"
    elif _LEADING_UNDERSCORE.match(node.value) or node.tag in (f"{_TAG}timestamp", f"{_TAG}value"):
        node.tag = f"{_TAG}str"


def _faults_with_places(error: MarkedYAMLError) -> str:
    faults = []
    for fault, mark in [(error.context, error.context_mark), (error.problem, error.problem_mark)]:
        if fault and mark:
            faults.append(f"{' '.join(fault.split())} at line {mark.line + 1}, column {mark.column + 1}")
    return ", ".join(faults)


def _space_hint(text: str) -> str:
    """Point to a no-break space, which comes with text that is copied from a web page, and cannot be seen."""
    for number, line in enumerate(text.split("\n"), start=1):
        if "\N{NO-BREAK SPACE}" in line:
            return f" Line {number} has a no-break space, which may need to be an ordinary one."
    return ""
