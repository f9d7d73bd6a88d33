"""Add what is newly public to the snapshot in tests/release. Nothing is ever taken out of it.

    python tools/public_names.py

A line of the snapshot is a name and its promises. For a callable they are its parameters, each with its
position if it has one, and the ones that it needs.
"""

import enum
import inspect
import re
from pathlib import Path

import surefoot
from surefoot import recipes, schedules
from surefoot._cli.main import build_parser
from surefoot._settings.run import ALL_SETTINGS

import metric_keys

SNAPSHOT = Path(__file__).parents[1] / "tests" / "release" / "public_names.txt"
# Users are handed these, and do not construct them.
HANDED_OUT = {"ActionDistribution", "Comparison", "Evidence", "Group", "Policy", "Report", "Run", "Signals", "Tuning"}


def parameters(function):
    found = inspect.signature(function).parameters.values()
    forms = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    names = [forms.get(p.kind, p.name if p.kind is p.KEYWORD_ONLY else f"{p.name}@{i}") for i, p in enumerate(found)]
    needed = [p.name for p in found if p.default is p.empty and p.kind not in forms]
    return {*names, f"needs({','.join(needed)})"}


def of_class(name, kind):
    if issubclass(kind, enum.Enum):
        yield name, {f"{member.name}={member.value}" for member in kind}
        return
    if issubclass(kind, Exception):
        yield name, {f"is({base.__name__})" for base in kind.__mro__[1:-3]}
        return
    bases = [base for base in kind.__mro__ if base.__module__.startswith("surefoot")]
    fields = {key for base in bases for key in inspect.get_annotations(base)}
    assigned = re.findall(r"self\.(\w+)(?=[^()\n]* = )", inspect.getsource(kind))
    members = {key for key in fields.union(assigned, *map(vars, bases)) if not key.startswith("_")}
    is_made = kind.__name__ not in HANDED_OUT and not getattr(kind, "_is_protocol", False)
    yield name, {f".{key}" for key in members} | (parameters(kind) if is_made else set())
    for key in members - fields:
        if callable(getattr(kind, key, None)) and (key in vars(kind) or not any(key in vars(base) for base in bases)):
            yield f"{name}.{key}", parameters(getattr(kind, key))


def of_module(module):
    for key in module.__all__:
        name, value = f"{module.__name__}.{key}", getattr(module, key)
        if inspect.ismodule(value):
            yield from of_module(value)
        elif inspect.isclass(value):
            yield name, {"exists"} if key == "Term" else set()  # it was promised as a name alone
            yield from of_class(name, value)
        else:
            yield name, parameters(value) if inspect.isfunction(value) else {"exists"}


def of_command_line():
    for command, parser in build_parser()[1].items():
        yield (
            f"command {command}",
            {word for action in parser._actions for word in action.option_strings or [action.metavar]},
        )


def of_settings():
    yield "recipes", set(recipes._BY_NAME)
    yield "schedules", set(schedules._KINDS)
    yield "settings", set(ALL_SETTINGS)
    for name, setting in ALL_SETTINGS.items():
        if "|" in setting.kind.metavar:
            yield f"setting {name}", set(setting.kind.metavar.split("|"))


def current():
    metrics = {f"metrics {group.lower()}": set(getattr(metric_keys, group)) for group in ("RUN", "CRITIC", "PHASE")}
    entries = [*of_module(surefoot), *of_command_line(), *of_settings(), *metrics.items()]
    return {(name, promise) for name, promises in entries for promise in promises}


def promised():
    lines = (line.split(": ") for line in SNAPSHOT.read_text().splitlines())
    return {(name, promise) for name, promises in lines for promise in promises.split()}


if __name__ == "__main__":
    by_name = {}
    for name, promise in sorted(promised() | current()):
        by_name.setdefault(name, []).append(promise)
    SNAPSHOT.write_text("".join(f"{name}: {' '.join(promises)}\n" for name, promises in by_name.items()))
