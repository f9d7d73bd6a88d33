"""`surefoot design` takes a log in a plant's place. It then identifies a model first."""

import argparse
import os
from pathlib import Path
from typing import Any

import surefoot
from surefoot._cli.flags import given_values
from surefoot._cli.identify import bounds_by_column, identified
from surefoot._cli.log_flags import OF_READING
from surefoot._cli.task_flags import take_task_flag
from surefoot._settings.kinds import Real
from surefoot.errors import RunFolderError, SettingError

MODEL_FILE = "model.safetensors"
_PLOT_FILE = "fit.png"
OF_READ_LOG = ("time", "hold", *OF_READING)


def check_files(folder: Path) -> None:
    for name in (MODEL_FILE, _PLOT_FILE):
        if os.path.lexists(folder / name):
            raise RunFolderError(f"{folder} already holds {name}, which is unchanged. Choose another folder.")


def take_log_flags(path: str, arguments: argparse.Namespace) -> dict[str, Any]:
    """Give the options of `identify`. A disturbance with no range is a column, and one with a range is the task's."""
    values = {
        "inputs": bounds_by_column(take_task_flag(arguments, "inputs")),
        "outputs": take_task_flag(arguments, "outputs"),
        "disturbances": take_task_flag(arguments, "disturbances", lambda word: "=" not in word),
        "dt": ",".join(take_task_flag(arguments, "dt")) or None,
    }
    if not (values["inputs"] and values["outputs"]):
        raise SettingError(
            f"{path} is not a TOML, YAML or JSON file, so it is taken for a log. Name its columns, as in "
            "--inputs OP --outputs PV."
        )
    return values | {"files": path} | given_values(arguments, OF_READ_LOG)


def model_of(values: dict[str, Any], keywords: dict[str, Any]) -> tuple[Any, float]:
    """Give the model and the controller's period. `keywords` are those of the task."""
    from surefoot._control.identification.usual_task import UsualTask

    model = identified(values)
    period = keywords.get("period") or UsualTask(model.fit, model.inputs, model.dt).period(keywords.get("duration"))
    period = Real(above=0).read("period", period)
    if model.fit.kind == "process" or period == model.dt:
        return model, period
    # A state-space model holds for one tick alone, so it is fitted again at the controller's.
    reading = {name: values[name] for name in OF_READ_LOG if name in values}
    log = surefoot.read_log(values["files"], **reading)
    if "time" not in log:
        log["time"] = [model.dt * row for row in range(len(log))]
    others = {name: value for name, value in values.items() if name not in reading}
    return identified(others | {"files": log, "time": "time", "dt": period}), period


def described(task: Any) -> str:
    """Say what the controller is designed for, since most of that may not have been given."""
    from surefoot._control.tasks.task import problem_of
    from surefoot._display.text import aligned, as_text

    problem = problem_of(task).description()
    rows = [["Period", f"{problem['dt']:g}"], ["Duration", f"{problem['duration']:g}"]]
    for title, key in (("Set points of", "setpoints"), ("Bounds of", "inputs"), ("Steps of", "disturbances")):
        rows += [[as_text(f"{title} {name}"), f"{low:g} to {high:g}"] for name, (low, high) in problem[key].items()]
    return aligned(rows)


def save_model(model: Any, folder: Path) -> Path:
    model.fit.plot(folder / _PLOT_FILE)
    return Path(model.save(folder / MODEL_FILE)).absolute()
