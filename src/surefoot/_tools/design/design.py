"""From a task's criteria to the simplest controller that meets them."""

import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from surefoot._control.controllers.controller import Controller, bound_to, unbound
from surefoot._control.identification.experiment import surrogate_task
from surefoot._control.tasks.task import Task, is_compiled, problem_of
from surefoot._core.jax_settings import compile_cache
from surefoot._display.text import as_text
from surefoot._files.storage import Folder
from surefoot._remote.streams import ProgressStream
from surefoot._settings.kinds import COUNT, Flag, Integer, Optional
from surefoot._tools.design.folder import check_folder, write_folder
from surefoot._tools.design.ladder import Base, Ladder, Rung, Tuned
from surefoot._tools.design.network import hidden_layers
from surefoot._tools.design.result import Allowance, Design
from surefoot._workflows.evaluation.assessment import Assessment, Cell
from surefoot.errors import SettingError
from surefoot.errors._hints import brief, nearest

_STRUCTURES = ("pi", "pid", "scheduled-pid", "state-space", "network")


def design(
    task: Task,
    *,
    structure: str | Controller | Sequence[str | Controller] | None = None,
    operations: int | None = None,
    seed: int = 0,
    out: Folder | None = None,
    progress: bool = True,
) -> Design:
    """Tune controllers of rising complexity to a task's criteria, review each, and choose the simplest that is good.

    The structures are `pid`; `scheduled-pid`, which adds a set-point weight, feedforward and tables of gains;
    `state-space`, which starts from an LQG of the linearised plant; and `network`, which corrects the best of those.
    The criteria are constraints of each tuning. What a failed review finds is tuned on, and the next review draws anew.

    With a `preview`, each classical structure also feeds that forward, and the network sees it.

    On a task with no set point, `pid` has its own set points tuned within the limits, and is a thermostat on an input
    that is on or off. Those of `scheduled-pid` follow the measured and previewed loads, and `network` moves them on.

    On an FMU, the controllers are tuned in a model of an experiment on it, and reviewed on the FMU itself.

    Args:
        task: A `Task`, with its `criteria`.
        structure: One of those names or `pi`; a `Controller` of your own, whose float arrays are tuned from where they
            stand; or a list of either. By default, all four, or in a model from a log all but `network`.
        operations: The most arithmetic that a tick may take, with its guard, as an export counts it.
        seed: Decides the searches and the reviews.
        out: A folder for the table and the review's page, and if a controller passed, for that and its C.
            A PID is also written as Structured Text.
        progress: Say on standard error what is being done.

    Returns:
        Every controller with its review, and the choice among them. If none passed, its `controller` is `None`.

    Example:
        ```python
        import surefoot

        lag = surefoot.Plant(lambda x, u, p: {"y": u["u"] - x["y"]}, dt=0.1, states={"y": 0}, inputs={"u": (-2, 2)})
        task = surefoot.Task(lag, setpoints={"y": (0, 1)}, duration=10, criteria={"gain_margin": 3})
        design = surefoot.design(task, structure="pi")
        assert design.passed and design.review.figures["gain_margin/u"] >= 3
        ```
    """
    if not isinstance(task, Task):
        raise SettingError(f"design needs a Task, not {brief(task)}.")
    wanted = _read_structures(structure, task)
    budget = Optional(COUNT).read("operations", operations)
    seed = Integer(0).read("seed", seed)
    progress = Flag().read("progress", progress)
    if out is not None:
        check_folder(out)
    say = _reporter(progress)
    with compile_cache(True):
        if not is_compiled(task):
            say("Running an experiment on the simulator, and fitting a model to it.")
        ladder = Ladder(task, task if is_compiled(task) else surrogate_task(task, seed), seed, say)
        rungs, skipped = _climbed(ladder, wanted, budget, progress)
    asked = {name: rungs[name] for name in wanted if name in rungs}
    result = _design_of(asked, budget, skipped, Allowance.of(problem_of(task)))
    if out is not None:
        write_folder(result, out)
    return result


def _usual_classical(task: Task) -> list[str]:
    return ["pid", "scheduled-pid", "state-space"] if problem_of(task).spec.tracked else ["pid", "scheduled-pid"]


def _usual_structures(task: Task) -> list[str]:
    """In a model from a log a network learns the model's errors, which its review there cannot show."""
    return _usual_classical(task) if problem_of(task).logged else [*_usual_classical(task), "network"]


def _read_structures(given: object, task: Task) -> dict[str, Controller | None]:
    """Give each structure's name, with the user's own controller if it is one."""
    listed = _usual_structures(task) if given is None else given if isinstance(given, list | tuple) else [given]
    wanted: dict[str, Controller | None] = {}
    for each in listed:
        if isinstance(each, Controller):
            bound_to(each, problem_of(task).spec)
            name = type(unbound(each)).__name__
            wanted[f"{name} {len(wanted) + 1}" if name in wanted else name] = each
        elif isinstance(each, str) and each.lower() in _STRUCTURES:
            wanted[each.lower()] = None
        else:
            hint = nearest(each, _STRUCTURES) if isinstance(each, str) else ""
            raise SettingError(
                f"structure must be a Controller or one of {', '.join(_STRUCTURES)}, not {brief(each)}.{hint}"
            )
    if not wanted:
        raise SettingError("structure must name at least one.")
    return wanted


def _climbed(
    ladder: Ladder, wanted: dict[str, Controller | None], budget: int | None, progress: bool
) -> tuple[dict[str, Rung], dict[str, str]]:
    """Give the rungs, and the reason for each that could not be made."""
    classical = {name: own for name, own in wanted.items() if name != "network"}
    rungs: dict[str, Rung] = {}
    bases: list[Base] = []
    skipped: dict[str, str] = {}
    for name, tuned in _classical(ladder, classical or dict.fromkeys(_usual_classical(ladder.task)), skipped):
        if classical:
            rungs[name] = ladder.reviewed(name, tuned)
        bases.append(rungs[name].as_a_base if classical else ladder.unreviewed(tuned))
    if "network" in wanted and bases:
        fitting = [base for base in bases if base.operations < (budget or math.inf)] or bases
        base = min(fitting, key=lambda base: (base.missed, base.cost))
        hidden = hidden_layers(problem_of(ladder.task).spec, (budget or math.inf) - base.operations)
        if hidden is None:
            skipped["network"] = f"None fits in {budget:,} operations beside its base."
        else:
            has_rival = not base.missed and bool(classical)
            most_cost = base.cost - Allowance.of(problem_of(ladder.task)).beside(base.cost) if has_rival else math.inf
            rungs["network"] = ladder.reviewed("network", ladder.network(base.controller, hidden, progress), most_cost)
    if wanted.keys().isdisjoint(rungs):
        raise SettingError(" ".join(f"There is no {name}. {reason}" for name, reason in skipped.items()))
    return rungs, {name: reason for name, reason in skipped.items() if name in wanted}


def _classical(
    ladder: Ladder, wanted: dict[str, Controller | None], skipped: dict[str, str]
) -> Iterator[tuple[str, Tuned]]:
    """Tune each structure, or else put the reason in `skipped`.

    They take turns. Side by side, their batched linear algebra can deadlock XLA's pool of threads.
    """
    pid = functools.cache(ladder.pid)

    def tuned(name: str, own: Controller | None) -> Tuned:
        if own is not None:
            return ladder.own(name, own)
        if name == "state-space":
            return ladder.state_space()
        if name == "scheduled-pid":
            return ladder.scheduled_pid(pid(True))
        return pid(name == "pid")

    for name, own in wanted.items():
        try:
            yield name, tuned(name, own)
        except SettingError as error:
            skipped[name] = str(error)


def _design_of(rungs: dict[str, Rung], budget: int | None, skipped: dict[str, str], allowance: Allowance) -> Design:
    def by_name(field: str) -> dict[str, Any]:
        return {name: getattr(rung, field) for name, rung in rungs.items()}

    cells = [Cell(name, {}, rung.evaluation, review=rung.review) for name, rung in rungs.items()]
    return Design(
        controllers=by_name("controller"),
        reviews=by_name("review"),
        costs=by_name("cost"),
        parameters=by_name("parameters"),
        operations=by_name("operations"),
        budget=budget,
        skipped=skipped,
        assessment=Assessment([cell._against(cells[0]) for cell in cells], cells[0].controller, {}),
        _allowance=allowance,
    )


def _reporter(is_shown: bool) -> Callable[[str], None]:
    began = time.monotonic()
    stream = ProgressStream()

    def say(sentence: str) -> None:
        if is_shown:
            stream.write(f"{time.monotonic() - began:5.1f} s  {as_text(sentence)}\n")

    return say
