"""This module is the command `surefoot identify`."""

import argparse
from pathlib import Path
from typing import Any

import surefoot
from surefoot._cli.flags import given_values, named_values
from surefoot._cli.log_flags import OF_READING, add_log_flags
from surefoot._settings.documents import by_setting_name, read_document
from surefoot._settings.kinds import Keywords
from surefoot.errors import SettingError
from surefoot.errors._hints import nearest

SUMMARY = "Find a plant from its log, and save it as a model that train takes."
_IDENTIFY_OPTIONS = ("inputs", "outputs", "disturbances", "time", "dt", "seed")
_KEYS = ("files", "hold", *_IDENTIFY_OPTIONS, *OF_READING)  # of a config file's table `log`, and of the flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="LOG", nargs="*", help="The log's files.")
    parser.add_argument(
        "--config", metavar="FILE", help="Its table log has these options, and its plant is the output."
    )
    parser.add_argument("--inputs", nargs="+", metavar="COLUMN=LOW,HIGH", help="The actuators, with any bounds.")
    parser.add_argument("--outputs", nargs="+", metavar="COLUMN", help="The readings.")
    parser.add_argument("--disturbances", nargs="+", metavar="COLUMN", help="What is measured but cannot be set.")
    parser.add_argument("--dt", metavar="X", help="The time between rows, or a multiple of it to take as a tick.")
    parser.add_argument("--seed", metavar="N", help="(default: 0)")
    parser.add_argument("--out", metavar="FILE", help="(default: model.safetensors)")
    parser.add_argument("--plot", metavar="FILE", help="Draw the held-out simulation, as PNG, SVG or PDF.")
    add_log_flags(parser.add_argument_group("for reading the log"))


def run(arguments: argparse.Namespace) -> None:
    from surefoot._display.canvas import picture_path
    from surefoot._files.outputs import arrays_path

    values: dict[str, Any] = {}
    out = None
    if arguments.config is not None:
        values, out = _in_config(Path(arguments.config).expanduser())
    if arguments.inputs:
        arguments.inputs = bounds_by_column(arguments.inputs)
    values |= given_values(arguments, _KEYS)
    if not values.get("files"):
        raise SettingError("Name the log's files, or a config file whose table log has files.")
    # A wrong name must not come to light only after the fit.
    path = arrays_path(arguments.out or out or "model.safetensors", "model")
    picture = arguments.plot and picture_path(arguments.plot)
    model = identified(values)
    print(f"{model.fit}\nSaved in {model.save(path)}")
    if picture:
        print(f"The plot is in {model.fit.plot(picture)}")


def identified(values: dict[str, Any]) -> Any:
    """Identify a model from the `files` and the options that flags or a config file gave."""
    log = values["files"]
    options = {name: values[name] for name in _IDENTIFY_OPTIONS if name in values}
    reading = {name: values[name] for name in (*OF_READING, "hold") if name in values}
    if reading:
        log = surefoot.read_log(log, time=options.pop("time", None), **reading)
    return surefoot.identify(log, **options)


def bounds_by_column(words: list[str]) -> dict[str, Any]:
    """Read words that are `COLUMN=LOW,HIGH`, or a column alone."""
    bounds: dict[str, Any] = {}
    for word in words:
        bounds |= named_values([word]) if "=" in word else {word: None}
    return bounds


def _in_config(path: Path) -> tuple[dict[str, Any], Path | None]:
    """Return the options in a config file, and where its plant is to be saved. Its paths start from its own folder."""

    def located(file: object) -> Path:
        return path.parent / Path(str(file)).expanduser()

    settings = by_setting_name(read_document(path), path)
    values = dict(Keywords().read("log", settings.get("log", {})))
    for name in values:
        if name not in _KEYS:
            raise SettingError(f"In {path}, log has no option {name!r}.{nearest(name, _KEYS)}")
    files = values.get("files", [])
    if not isinstance(files, list):
        files = [files]
    values["files"] = [located(file) for file in files]
    out = located(settings["plant"]) if "plant" in settings else None
    return values, out
