"""A design's folder has its table and its review, and if a controller passed, that controller and its code."""

import os
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from surefoot._control.controllers.controller import Controller, unbound
from surefoot._control.controllers.pid import PID
from surefoot._files.outputs import make_folder_of
from surefoot._files.storage import Folder, write_json, writing
from surefoot._learning.models.policy import Policy
from surefoot._learning.runs.records import own_code_in, to_record
from surefoot._learning.runs.run_folder import RunFolder
from surefoot._tools.design.result import Design
from surefoot._tools.export import export
from surefoot._version import __version__
from surefoot._workflows.design_record import CONTROLLER_FILE, DESIGN_FILE, PAGE_FILE
from surefoot._workflows.evaluation.review_page import Choice, write_review_page
from surefoot._workflows.saving import save
from surefoot.errors import IncompatibleError, RunFolderError
from surefoot.errors._hints import import_extra

_SOURCE_FILE = "controller.c"
_HEADER_FILE = "controller.h"
_TEXT_FILE = "controller.st"


def check_folder(out: Folder) -> None:
    """Refuse, before any work is done, a folder in which a design would replace a file or could not be written."""
    folder = Path(out).expanduser()
    if os.path.lexists(folder) and not folder.is_dir():
        raise RunFolderError(f"{folder} is a file, so it cannot be a design's folder.")
    if RunFolder(folder).holds_run:
        raise RunFolderError(f"{folder} already holds a run, which is unchanged. Choose another folder.")
    for name in (DESIGN_FILE, PAGE_FILE, CONTROLLER_FILE, _SOURCE_FILE, _HEADER_FILE, _TEXT_FILE):
        if os.path.lexists(folder / name):
            raise RunFolderError(f"{folder} already holds {name}, which is unchanged. Choose another folder.")
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    with writing(folder):
        tempfile.TemporaryFile(dir=nearest).close()
    import_extra("matplotlib", "plot", "The page in a design's folder")


def write_folder(design: Design, out: Folder, source: Mapping[str, Any] | None = None) -> None:
    """`source` has the `env` and `env_kwargs` that name the task, if a command can name it again."""
    folder = Path(out).expanduser()
    check_folder(folder)
    make_folder_of(folder / DESIGN_FILE)
    controller = design.controller
    # The controller comes first, since it took the longest to make.
    if controller is not None:
        save(controller, folder / CONTROLLER_FILE)
    arguments = {"env": None, "env_kwargs": None, **(source or {}), "base": _own_code_of(controller)}
    write_json(folder / DESIGN_FILE, _record(design) | {"arguments": to_record(arguments, exact=True)})
    write_review_page(folder / PAGE_FILE, design.assessment, arguments["env"], _choice(design))
    if controller is not None:
        _write_code(controller, design, folder)


def _choice(design: Design) -> Choice:
    remarks = [f"There is no {name}. {reason}" for name, reason in design.skipped.items()]
    for name in design.controllers:
        if not design._fits(name):
            remarks.append(f"{name} is over the budget of {design.budget:,} operations a tick.")
    counts = {"Parameters": design.parameters, "Operations a tick": design.operations}
    return Choice(design.structure or design._nearest, design.passed, counts, remarks)


def _record(design: Design) -> dict[str, Any]:
    rows = []
    for name, review in design.reviews.items():
        row = {
            "structure": name,
            "passed": review.passed,
            "cost": design.costs[name],
            "parameters": design.parameters[name],
            "operations": design.operations[name],
            "digest": review.digest,
            "reasons": review.reasons,
            "notes": review.notes,
            "figures": review.figures,
        }
        rows.append(row)
    problem = design.review._problem
    record = {
        "passed": design.passed,
        "structure": design.structure,
        "budget": design.budget,
        "skipped": design.skipped,
        "table": rows,
        "criteria": {criterion.key: criterion.bound for criterion in problem.criteria},
        "task": problem.description(),
        "versions": {"surefoot": __version__},
    }
    return to_record(record)


def _own_code_of(controller: Policy | Controller | None) -> Any:
    """Give what `load` will need again as `base`, if anything."""
    base = controller._base if isinstance(controller, Policy) else controller
    base = unbound(base) if isinstance(base, Controller) else base
    return base if own_code_in(to_record(base)) else None


def _write_code(controller: Policy | Controller, design: Design, folder: Path) -> None:
    try:
        export(controller, folder / _SOURCE_FILE, review=design.review)
        if isinstance(controller, PID):
            export(controller, folder / _TEXT_FILE, review=design.review)
    except IncompatibleError as error:
        warnings.warn(f"{folder} has the controller and its review, but no C. {error}", stacklevel=4)
