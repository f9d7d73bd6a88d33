"""The PID that costs least on a task, of those that meet its criteria."""

import warnings
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from surefoot._control.controllers.pid import PID
from surefoot._control.identification.experiment import surrogate_task
from surefoot._control.tasks.task import Task, is_compiled, problem_of
from surefoot._control.tuning.anticipating import anticipating_pid, can_anticipate
from surefoot._control.tuning.legs import Tuner
from surefoot._control.tuning.operating_points import OperatingPoints
from surefoot._control.tuning.pairings import read_pairs
from surefoot._control.tuning.pid_search import PidSearch, with_a_pid_s_passage
from surefoot._control.tuning.requirements import Requirements
from surefoot._control.tuning.trials import POINTS, Pool, operating_points, rest_points_of
from surefoot._core.jax_settings import compile_cache
from surefoot._settings.kinds import Integer
from surefoot.errors import SettingError
from surefoot.errors._hints import brief

_MISSED = {"margins": "the margins", "disk_of_all": "disk_margin", "excess": "the limits"}


def tune_pid(task: Task, loops: Sequence[tuple[str, str]] | Mapping[str, str] | None = None, *, seed: int = 0) -> PID:
    """Find the PID with the least cost on a task, of those that meet its criteria across its uncertain ranges.

    It tunes the three gains, the derivative's filter and the bias of every loop together, by evolution strategies. The
    gains of a loop share one sign, so that `standard_form` gives no negative time. If it finds no PID that meets the
    criteria, it warns and gives the nearest. On an FMU, the margins are those of a model of an experiment on it.

    On a task with no set point, each loop's own set point is tuned too, within the limits of its output. A loop on an
    input with levels also gets a hysteresis, so on one that is on or off it is a thermostat.

    With set points and a `preview`, it then adds feedforward from that, and tunes all together by their gradient. An
    FMU has none, so there only `design` does this.

    Args:
        task: A `Task`.
        loops: Pairs of an output and the input that it is to drive. Beside set points, an output that has none is held
            at its start. By default every set point gets a loop, paired by the relative gains.
        seed: Decides the episodes and the search.

    Returns:
        The controller, bound to the task.

    Example:
        ```python
        import surefoot

        lag = surefoot.Plant(lambda x, u, p: {"y": u["u"] - x["y"]}, dt=0.1, states={"y": 0}, inputs={"u": (-2, 2)})
        pid = surefoot.tune_pid(surefoot.Task(lag, setpoints={"y": (0, 1)}, duration=10))
        assert pid.kp > 0 and pid.ki > 0
        ```
    """
    if not isinstance(task, Task):
        raise SettingError(f"tune_pid needs a Task, not {brief(task)}.")
    rng = np.random.default_rng(Integer(0).read("seed", seed))
    if loops is not None:
        loops = read_pairs(problem_of(task).spec, loops)
    with compile_cache(True):
        problem = with_a_pid_s_passage(problem_of(task), loops, rng)
        search = PidSearch.best_of_pairings(Pool(problem, rng, _points_of_a_model(task, rng)), loops, rng)
        pid = cast(PID, search.refined())
        loses_the_plant = search.loses_the_plant()
        tuner: Tuner = search
        if can_anticipate(problem) and not loses_the_plant:
            tuner = anticipating_pid(search.pool, pid)
            pid = cast(PID, tuner.refined())
    if loses_the_plant:
        warnings.warn(
            "The best PID that was found does not hold the plant. Give loops that use more of the readings, "
            "or call design, which also tries a state-space law.",
            stacklevel=2,
        )
    elif tuner.missed:
        missed = ", ".join(_MISSED.get(kind, kind) for kind in tuner.missed)
        warnings.warn(
            f"No PID was found that meets the task's criteria. This is the nearest, which misses: {missed}. "
            "Call assess to see where, or design to try richer controllers.",
            stacklevel=2,
        )
    return pid


def _points_of_a_model(task: Task, rng: np.random.Generator) -> OperatingPoints | None:
    """A simulator has no slopes, so a model gives the frequency responses that its margins need."""
    if is_compiled(task) or not Requirements.of(problem_of(task)).has_margins:
        return None
    try:
        model = problem_of(surrogate_task(task, int(rng.integers(2**31))))
    except SettingError as error:
        warnings.warn(f"The PID is tuned without its margins, since no model could be fitted. {error}", stacklevel=3)
        return None
    return rest_points_of(model, operating_points(model, POINTS, rng), rng)
