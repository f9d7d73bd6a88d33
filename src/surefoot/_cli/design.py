"""This module is the command `surefoot design`."""

import argparse
import re
from pathlib import Path
from typing import Any

import surefoot
from surefoot._cli import design_from_log
from surefoot._cli.controllers import is_code
from surefoot._cli.flags import flag, given_values, named_values
from surefoot._cli.log_flags import add_log_flags
from surefoot._cli.task_flags import add_task_flags, task_flags
from surefoot._cli.train import fresh_folder
from surefoot._settings.documents import is_document
from surefoot._settings.kinds import COUNT, Integer, Keywords, Optional, Text
from surefoot._settings.named_code import is_fmu, is_saved_model
from surefoot.errors import LimitError, SettingError
from surefoot.errors._hints import brief, import_object, nearest

SUMMARY = "Find the simplest controller that meets a task's criteria, and write it with its review and its code."
_OPTIONS = ("structure", "operations", "seed", "out")
_CONFIG_KEYS = ("plant", "task", "criteria", *_OPTIONS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = f"A TOML, YAML or JSON file with {', '.join(_CONFIG_KEYS)}, which flags override."
    others = "Or a task or a plant as module:name, an FMU, a model, or a log such as that of a step test."
    parser.add_argument("config", metavar="SOURCE", help=f"{what} {others}")
    criteria_help = "Bounds on figures, on top of the task's, as gain_margin=2 overshoot=0.1 chatter=none."
    parser.add_argument("--criteria", nargs="+", default=[], metavar="FIGURE=X", help=criteria_help)
    structure_help = "The structures to try, or a Controller of your own as module:name. (default: all; on a log, pid)"
    parser.add_argument("--structure", nargs="+", metavar="NAME", help=structure_help)
    parser.add_argument("--operations", metavar="N", help="The most arithmetic that a tick may take.")
    parser.add_argument("--seed", metavar="N", help="(default: 0)")
    parser.add_argument("--out", metavar="DIR", help="The design's folder. (default: a fresh one under runs/)")
    parser.add_argument("--quiet", action="store_true", help="Show no progress.")
    add_task_flags(parser)
    add_log_flags(parser.add_argument_group("for reading a log"))


def run(arguments: argparse.Namespace) -> None:
    from surefoot._design.sources import named_task, task_of_plant
    from surefoot._tools.design.folder import check_folder, write_folder
    from surefoot._workflows.design_record import PAGE_FILE

    values = _read(arguments) | given_values(arguments, _OPTIONS)
    named = named_task(values.get("env"))
    if named is None and "log" not in values:
        raise SettingError(f"{arguments.config} must name a plant or a task as module:name, or an FMU or a model.")
    options = {
        "structure": _structure(values.get("structure")),
        "operations": Optional(COUNT).read("operations", values.get("operations")),
        "seed": Integer(0).read("seed", values.get("seed", 0)),
    }
    out = Optional(Text()).read("out", values.get("out"))
    stem = re.sub(r"[^\w.-]+", "-", f"design-{Path(arguments.config).stem}")
    check_folder(out or fresh_folder(stem))
    keywords = _task_keywords(values, arguments)
    if named is None:
        design_from_log.check_files(Path(out or fresh_folder(stem)).expanduser())
        model, keywords["period"] = design_from_log.model_of(values["log"] | {"seed": options["seed"]}, keywords)
        task = task_of_plant(model, **keywords)
        print(f"{model.fit}\n\n{design_from_log.described(task)}\n", flush=True)
    else:
        task = named.make(**keywords)
    design = surefoot.design(task, **options, progress=not arguments.quiet)
    print(design)
    # Another design may have taken the fresh folder by now.
    folder = Path(out or fresh_folder(stem)).expanduser()
    if named is None:
        values["env"] = str(design_from_log.save_model(model, folder))
    write_folder(design, folder, {"env": values["env"], "env_kwargs": keywords})
    if not design.passed:
        raise LimitError(f"No controller meets every criterion, so none is handed over. See {folder / PAGE_FILE}")
    print(f"Saved in {folder}. The review is {folder / PAGE_FILE}")


def _read(arguments: argparse.Namespace) -> dict[str, Any]:
    source = arguments.config
    is_plant = is_code(source) or is_fmu(source) or is_saved_model(source)
    if not (is_plant or is_document(source)):
        return {"log": design_from_log.take_log_flags(source, arguments), "structure": "pid"}
    of_a_log = list(given_values(arguments, design_from_log.OF_READ_LOG))
    if of_a_log:
        raise SettingError(f"{flag(of_a_log[0])} is for reading a log, which {source} is not.")
    if is_plant:
        return {"env": source}
    values = surefoot.read_config(source)
    for name in values:
        if name not in (*_CONFIG_KEYS, "env", "env_kwargs"):
            raise SettingError(f"{source} has {name!r}, which a design does not take.{nearest(name, _CONFIG_KEYS)}")
    return values


def _task_keywords(values: dict[str, Any], arguments: argparse.Namespace) -> dict[str, Any]:
    """The config's criteria come on top of the task's own, and those of the flags on top of both."""
    from surefoot._control.tasks.task import keywords_of

    keywords = Keywords().read("task", values.get("env_kwargs", {})) | task_flags(arguments)
    named = import_object(values["env"]) if is_code(values.get("env", "")) else None
    own = keywords_of(named)["criteria"] if isinstance(named, surefoot.Task) else None
    layers = [keywords.get("criteria"), values.get("criteria"), named_values(arguments.criteria)]
    if all(layer in (None, {}) for layer in layers):
        return keywords
    criteria: dict[str, Any] = {}
    for layer in (own, *layers):
        criteria = _laid_over(criteria, layer)
    return keywords | {"criteria": criteria}


def _laid_over(criteria: dict[str, Any], layer: object) -> dict[str, Any]:
    """A bare name such as `overshoot` replaces the earlier bounds on each of its signals too."""
    newer = Keywords().read("criteria", {} if layer is None else layer)
    kept = {key: bound for key, bound in criteria.items() if key.partition("/")[0] not in newer}
    return kept | newer


def _structure(given: object) -> Any:
    """Give `None`, a name, a list of names, or the `Controller` that is named as `module:name`."""
    if given is None:
        return None
    names = re.split(r"[,\s]+", given.strip()) if isinstance(given, str) else given
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise SettingError(f"structure must be a name or a list of names, not {brief(given)}.")
    structures = [_own_controller(name) if is_code(name) else name for name in ",".join(names).split(",")]
    return structures[0] if len(structures) == 1 else structures


def _own_controller(name: str) -> Any:
    controller = import_object(name)
    if not isinstance(controller, surefoot.Controller):
        raise SettingError(f"The structure {name} must be an instance of a Controller, not {brief(controller)}.")
    return controller
