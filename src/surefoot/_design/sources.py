"""A task as a source of environments, from any of the ways in which a user may name one."""

import contextlib
import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial, update_wrapper
from typing import Any, NamedTuple, Self, cast

import gymnasium
import numpy as np

from surefoot._control.identification.identified_plant import IdentifiedPlant, load_model
from surefoot._control.plants.plant import Plant
from surefoot._control.tasks.task import Task, is_compiled, keywords_of
from surefoot._design.simulator_env import SimulatorEnv
from surefoot._learning.envs.env_source import EnvSource, Interface
from surefoot._settings.named_code import is_fmu, is_saved_model
from surefoot.errors import SettingError
from surefoot.errors._hints import import_object, nearest

_OF_AN_FMU = ("dt", "inputs", "outputs", "parameters", "noise", "delay", "resolution", "deadband", "levels")


class NamedTask(NamedTuple):
    make: Callable[..., Task]
    """It makes the task from keywords, which a plant or an FMU needs."""
    is_compiled: bool


def named_task(given: object) -> NamedTask | None:
    """Give `None` for any other environment."""
    if is_fmu(given):
        return NamedTask(_remembered(partial(_task_of_fmu, given)), is_compiled=False)
    if is_saved_model(given):
        given = load_model(cast(str, given))
    if isinstance(given, str) and ":" in given:
        with contextlib.suppress(SettingError):  # it may be a Gymnasium id, whose own errors come later
            given = import_object(given)
    if isinstance(given, Plant):
        return NamedTask(_remembered(partial(task_of_plant, given)), is_compiled(given))
    if isinstance(given, Task):
        return NamedTask(_remembered(partial(_changed, given)), is_compiled(given))
    return None


@dataclasses.dataclass(frozen=True)
class TaskSource(EnvSource):
    """Any source of environments, which may be a task, a plant, an FMU, or a function that makes a task."""

    make_task: Callable[..., Task] | None = None
    """It makes the task from `env_kwargs`, if the source is known to be one."""

    @classmethod
    def of(cls, given: object) -> Self:
        named = named_task(given)
        if named is None:
            return super().of(given)
        return cls(given, Interface.JAX if named.is_compiled else Interface.GYMNASIUM, True, None, named.make)

    @property
    def maker(self) -> Callable[..., object] | None:
        plain = self._plain_maker
        if plain is None or self.entry_point is not None:
            return plain
        # Callers read the signature, to see which keywords it takes.
        return update_wrapper(partial(_environment_from, plain), plain, updated=())

    @property
    def may_make_compiled(self) -> bool:
        return self.make_task is None and super().may_make_compiled

    @property
    def code(self) -> object:
        return self._plain_maker if self.entry_point is None else super().code

    def task(self, keywords: Mapping[str, Any]) -> Task | None:
        """Make the task, if this makes tasks. Only what a function has made can tell that it does."""
        plain = self._plain_maker
        made = None if plain is None or self.entry_point is not None else plain(**keywords)
        return made if isinstance(made, Task) else None

    @property
    def _plain_maker(self) -> Callable[..., object] | None:
        return self.make_task or super().maker


def _environment_from(maker: Callable[..., object], /, **keywords: Any) -> object:
    """A task whose plant cannot be compiled runs as a Gymnasium environment."""
    made = maker(**keywords)
    if isinstance(made, Task) and not is_compiled(made):
        return gymnasium.wrappers.TimeLimit(SimulatorEnv(made), made.max_episode_steps)
    return made


def _changed(task: Task, **keywords: Any) -> Task:
    return task_of_plant(task.plant, **keywords_of(task) | keywords) if keywords else task


def task_of_plant(plant: Plant, **keywords: Any) -> Task:
    """A model from a log knows what to ask for, so it fills in what is missing."""
    is_model = isinstance(plant, IdentifiedPlant)
    known = [*list(inspect.signature(Task).parameters)[1:], *["period"] * is_model]
    for name in keywords:
        if name not in known:
            raise SettingError(f"A task takes no {name!r}.{nearest(name, known)}")
    missing = [] if keywords.keys() & {"setpoints", "limits", "cost", "terminal_cost"} else ["setpoints"]
    if "duration" not in keywords:
        missing.append("duration")
    if is_model and (missing or "period" in keywords):
        return cast(IdentifiedPlant, plant).task(**keywords)
    if missing:
        raise SettingError(
            f"A plant needs a task: give {' and '.join(missing)}, as to Task, in env_kwargs or as flags."
        )
    return Task(plant, **keywords)


def _task_of_fmu(path: Any, **keywords: Any) -> Task:
    if not {"dt", "inputs"} <= keywords.keys():
        raise SettingError(f"{path} needs dt and inputs, as for Plant.from_fmu, in env_kwargs or as flags.")
    own = {name: keywords.pop(name) for name in (*_OF_AN_FMU, "disturbances") if name in keywords}
    return task_of_plant(Plant.from_fmu(path, **own), **keywords)


def _remembered(make: Callable[..., Task]) -> Callable[..., Task]:
    """Making a task takes seconds, and every copy of an environment asks for the same one."""
    made: dict[str, Task] = {}

    def task(**keywords: Any) -> Task:
        with np.printoptions(threshold=sys.maxsize, floatmode="unique"):  # NumPy would abbreviate a long array
            key = repr(keywords)
        if key not in made:
            made[key] = make(**keywords)
        return made[key]

    return task
