"""These flags make a task of a plant or an FMU. They become `env_kwargs`."""

import argparse
from collections.abc import Callable
from typing import Any

from surefoot._settings.kinds import Keywords
from surefoot.errors import SettingError

_BY_NAME = {
    "setpoints": "The range of each output's set points, or one number.",
    "limits": "The limits on outputs and states. One end may be left out, as in level=,1.",
    "disturbances": "The range of each parameter that steps within an episode. A log's measured ones are only named.",
    "preview": "How far ahead each of some set points and disturbances is shown, as NAME=X.",
    "rate_limits": "The most that each input may move in one unit of time, as NAME=X.",
    "safe_command": "What each input goes to when readings stay bad, as NAME=X.",
    "inputs": "An FMU's or a log's inputs, with their bounds. A log's may be only named.",
    "parameters": "The range of each of an FMU's uncertain parameters.",
    "noise": "The standard deviation of the noise on each of an FMU's outputs.",
    "resolution": "The step of the readings of each of an FMU's outputs, as NAME=X.",
    "deadband": "The dead band of each of an FMU's inputs, as NAME=X.",
    "levels": "The only values that each of an FMU's inputs takes, as in power=0,2,4.",
}
_NUMBERS = {
    "duration": "The duration of an episode.",
    "move_cost": "The cost of moving the actuators; raise it for calmer ones. (default: 0.2)",
    "hold_ticks": "The ticks of bad readings before the safe command is sent. (default: 10)",
    "dt": "The time between two readings of an FMU, or between the rows of a log that has no times.",
    "period": "On a model from a log, the time between two ticks of the controller.",
    "delay": "An FMU's dead time, or a range of them.",
}
_NAMES = {"outputs": "The variables of an FMU that are measured, or the columns of a log's readings."}
# The prefix keeps these flags apart from settings of the same names.
_PREFIX = "task_"


def add_task_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a plant, named as module:name or as a file")
    for flags, metavar in [(_BY_NAME, "NAME=LOW,HIGH"), (_NUMBERS, "X"), (_NAMES, "NAME")]:
        for name, text in flags.items():
            option = "--" + name.replace("_", "-")
            group.add_argument(option, nargs="*", dest=_PREFIX + name, metavar=metavar, help=text)


def with_task(values: dict[str, Any], arguments: argparse.Namespace) -> dict[str, Any]:
    """Add these flags to `env_kwargs`. For any other environment, they may be settings of the user's own recipe."""
    given = _words_by_flag(arguments)
    if not given:
        return values
    from surefoot._design.sources import named_task

    if named_task(values["env"]) is None:
        return values | {name: ",".join(words) or "true" for name, words in given.items()}
    keywords = Keywords().read("env_kwargs", values.get("env_kwargs", {}))
    return values | {"env_kwargs": keywords | task_flags(arguments)}


def task_flags(arguments: argparse.Namespace) -> dict[str, Any]:
    """Give the keywords of a task that these flags hold."""
    return {name: _value(name, words) for name, words in _words_by_flag(arguments).items()}


def take_task_flag(arguments: argparse.Namespace, name: str, is_taken: Callable[[str], bool] = bool) -> list[str]:
    """Take words out of a flag, so that they do not reach the task."""
    words = getattr(arguments, _PREFIX + name) or []
    setattr(arguments, _PREFIX + name, [word for word in words if not is_taken(word)] or None)
    return list(filter(is_taken, words))


def _words_by_flag(arguments: argparse.Namespace) -> dict[str, list[str]]:
    own = {name: words for name, words in vars(arguments).items() if name.startswith(_PREFIX)}
    return {name.removeprefix(_PREFIX): words for name, words in own.items() if words is not None}


def _value(name: str, words: list[str]) -> Any:
    if name not in _BY_NAME:
        return ",".join(words) if name in _NUMBERS else words
    for word in words:
        if "=" not in word:
            raise SettingError(f"Write --{name} as NAME=LOW,HIGH without spaces, not {word!r}.")
    return dict(word.rsplit("=", 1) for word in words)
