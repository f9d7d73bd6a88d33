import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from surefoot._control.controllers.guard import HOLD_TICKS
from surefoot._control.plants.dynamics import Dynamics
from surefoot._control.plants.late_sensors import with_sensors
from surefoot._control.plants.plant import Plant
from surefoot._control.ranges import Range
from surefoot._control.tasks.posing import TaskKeywords, pose, scenarios_of
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.process import Conditions, ProcessState
from surefoot._control.tasks.scenarios import Pin, Scenario, reset_draws
from surefoot._control.tasks.signals import OverTime, Signals
from surefoot.errors import SettingError
from surefoot.errors._hints import brief


class TaskState(NamedTuple):
    """A task's state as an environment. Checkpoints name their arrays by these fields."""

    plant: PyTree
    line: Array
    last: Array
    lost_cost: Array
    scenario: Scenario
    tick: Array


class Task:
    """What a plant is asked to do. It goes wherever an environment does.

    An episode has two set points, one after the other, and each disturbance steps twice, unless they are given as a
    `Profile`, a list of them or `Moves`. Each tick costs the sum of the errors, each as a share of its set points'
    span; `move_cost` times the inputs' moves, each as a share of its range; and 100 times the excess over a limit, as a
    share of the limit's span. The reward is minus that cost.

    With no set points, the cost is the user's own, in any unit and of either sign. The moves and the excesses are then
    weighed by how much of it the commands can change, so the limits hold whatever its scale.

    The observation has each output under its name, and each set point as `NAME_setpoint`. The action is an array in the
    order of the plant's inputs. `info` has `broken`, 1 at a tick that breaks a limit, and `excess`, which is below 0
    while all are kept.

    Args:
        plant: A `Plant`.
        setpoints: For each output that is to be held, a `(low, high)` to draw its set points from, one number, or a
            profile. Leave it out where `limits` and a cost say all that is wanted.
        duration: The length of an episode, in the unit of the plant's `dt`.
        limits: The `(low, high)` that an output or a state must stay within. One end may be `None`.
        disturbances: The range of each of the plant's parameters or disturbances that is to step within an episode,
            or its profile. It may also name a signal that only a cost reads, such as a price.
        preview: How far ahead the controller is shown each of some set points and disturbances. The observation then
            has `NAME_preview`, with a value for each coming tick, and a disturbance's present value as `NAME`.
        rate_limits: The most that an input may move in one unit of time. It binds the plant and the controller alike.
        safe_command: What an input goes to when readings stay bad. By default, the value that holds the plant's start.
        hold_ticks: For so many ticks of bad readings, a controller first holds its last command.
        move_cost: Raise it for calmer actuators, and lower it for closer tracking. By default it is 0.2, and up to 100
            times less where an output follows a smooth profile, since its errors are then as much smaller.
            With no set point it is 0.03.
        cost: A further cost of each tick, such as energy, as a function of `(x, u, p)` in `jax.numpy`. Beside set
            points, a cost of 1 weighs as much as an error of a whole span. `x` has the states and the outputs.
        terminal_cost: A cost at the end of an episode, such as minus a batch's product, as a function of `(x, p)`.
        weights: A factor on the error of each output that has a set point. By default it is 1.
        criteria: Bounds on the figures of `assess`, beside the default ones or in their place, such as
            `{"overshoot": 0.1}`. A margin must be at least its bound, and any other figure at most. A bound of `None`
            drops a default criterion.

    Attributes:
        plant: The plant, as it was given.
        observation_space: A Dict of scalars, and of a vector for each preview.
        action_space: A Box with the inputs' bounds.
        max_episode_steps: The ticks in an episode.
        metadata: What a run needs to know of the task, where it meets it as an environment.

    Example:
        ```python
        import surefoot

        lag = surefoot.Plant(lambda x, u, p: {"y": u["u"] - x["y"]}, dt=0.1, states={"y": 0}, inputs={"u": (-2, 2)})
        task = surefoot.Task(lag, setpoints={"y": (0, 1)}, duration=10)
        assert surefoot.evaluate(surefoot.PID("y", "u", kp=3, ki=3), task).mean > -5
        ```
    """

    def __init__(
        self,
        plant: Plant,
        *,
        setpoints: Mapping[str, OverTime] | None = None,
        duration: float,
        limits: Mapping[str, Sequence[float | None]] | None = None,
        disturbances: Mapping[str, OverTime] | None = None,
        preview: Mapping[str, float] | None = None,
        rate_limits: Mapping[str, float] | None = None,
        safe_command: Mapping[str, float] | None = None,
        hold_ticks: int = HOLD_TICKS,
        move_cost: float | None = None,
        cost: Callable[[dict[str, Any], dict[str, Any], dict[str, Any]], Any] | None = None,
        terminal_cost: Callable[[dict[str, Any], dict[str, Any]], Any] | None = None,
        weights: Mapping[str, float] | None = None,
        criteria: Mapping[str, float | None] | None = None,
    ) -> None:
        if not isinstance(plant, Plant):
            raise SettingError(f"A Task needs a Plant, not {brief(plant)}.")
        self.plant = plant
        self._keywords = TaskKeywords(
            setpoints=setpoints,
            duration=duration,
            limits=limits,
            disturbances=disturbances,
            preview=preview,
            rate_limits=rate_limits,
            safe_command=safe_command,
            hold_ticks=hold_ticks,
            move_cost=move_cost,
            cost=cost,
            terminal_cost=terminal_cost,
            weights=weights,
            criteria=criteria,
        )
        self._problem, self._limits = pose(plant, self._keywords)
        spec = self._problem.spec
        self.max_episode_steps = self._problem.ticks
        self.observation_space = spec.observation_space
        self.action_space = spec.action_space
        self.metadata = {"description": spec}

    def reset(self, key: Array) -> tuple[dict[str, Array], TaskState]:
        """Begin an episode, as a JAX environment does.

        Args:
            key: Decides the episode.

        Returns:
            The first observation, and the state.
        """
        return reset_in_slot(self, key, np.int32(0))

    def step(self, key: Array, state: TaskState, action: Array) -> tuple[Any, Any, Any, Any, Any, dict[str, Any]]:
        """Take one tick, as a JAX environment does. No episode ends early, so losing the plant never pays.

        Args:
            key: Decides the noise.
            state: From `reset` or the last `step`.
            action: The inputs.

        Returns:
            The observation, the state, the reward, `terminated`, `truncated` and `info`.
        """
        process = self._problem.process
        before = ProcessState(state.plant, state.line, state.last, state.lost_cost, None)
        command = process.guard.at_levels(process.guard.limited(action, state.last), state.last)
        after, cost, excess = process.advance(
            before, state.scenario, Conditions.of(state.scenario, state.tick), command
        )
        standard_noise = jax.random.normal(key, (len(process.outputs),))
        readings, state = self._sensed(after, state.scenario, state.tick + 1, standard_noise)
        return readings, state, -cost, False, False, {"excess": excess, "broken": (excess > 0).astype(float)}

    def __repr__(self) -> str:
        tracked = self._problem.spec.tracked
        aim = f"holding {', '.join(tracked)}" if tracked else "with no set point"
        return f"Task({self.plant}, {aim})"

    def _sensed(
        self, state: ProcessState, scenario: Scenario, tick: Array, standard_noise: Array
    ) -> tuple[dict[str, Array], TaskState]:
        levels = self._problem.scenarios.noise
        noise = levels * standard_noise if levels.any() else jnp.zeros(levels.shape)
        pin = self._problem.scenarios.pinned
        if pin is not None and pin.noise is not None:
            noise = jnp.asarray(pin.noise)[tick]
        _, readings = self._problem.process.sense(state, scenario, Conditions.of(scenario, tick), noise)
        return readings, TaskState(state.plant, state.line, state.last, state.lost_cost, scenario, tick)

    def _with_problem(self, **changes: Any) -> "Task":
        other = copy.copy(self)
        other._problem = dataclasses.replace(self._problem, **changes)
        return other


def problem_of(task: Task) -> Problem:
    """Give all that is needed to close the loop on a task. Other packages know a task through this."""
    return task._problem.as_it_stands()


def is_compiled(given: Task | Plant) -> bool:
    """Say whether the plant runs in compiled code, and not in a simulator on the host."""
    return (given.plant if isinstance(given, Task) else given)._dynamics.is_compiled


def usual_command_of(task: Task) -> np.ndarray:
    """Give the command that holds its plant's start. On a model, that is not the guard's."""
    return task.plant._rest


def with_problem(task: Task, problem: Problem) -> Task:
    """Give the task with the criteria, the hard points and the passage of another problem."""
    return task._with_problem(criteria=problem.criteria, hard_points=problem.hard_points, passage=problem.passage)


def keywords_of(task: Task) -> dict[str, Any]:
    """Give the keywords that it was made with."""
    return task._keywords._asdict()


def pinned_to(
    task: Task, point: np.ndarray, step_at: int | None = None, noise: np.ndarray | None = None, durations: int = 1
) -> Task:
    """Give a task that plays only the scenario of this point, for so many durations, with no noise but this."""
    scenarios = task._problem.scenarios
    pin = Pin(point.astype(np.float32), step_at, noise)
    ticks = durations * scenarios.ticks
    other = task._with_problem(
        scenarios=dataclasses.replace(scenarios, pinned=pin, noise=0 * scenarios.noise, ticks=ticks)
    )
    other.max_episode_steps = ticks
    return other


def in_model(task: Task, model: Plant) -> Task:
    """Give the task with a model as its plant. It keeps its cost and scales, and the set points that the model saw."""
    problem = task._problem
    scenarios = problem.scenarios
    seen = {name: Range(*np.clip(x, *model._logged[name]).tolist()) for name, x in scenarios.setpoints.items()}
    previewed = {name: x for name, x in scenarios.disturbances.items() if name in dict(problem.process.previews)}
    courses = {name: x for name, x in scenarios.courses.items() if name in seen | previewed}
    signals = Signals(seen, previewed, courses, {})
    dynamics = model._dynamics.starting_within(task._limits).straight_through()
    process = dataclasses.replace(
        problem.process, dynamics=dynamics, outputs=tuple(model.outputs), longest_delay=model._dead_time.longest
    )
    other = task._with_problem(process=process, scenarios=scenarios_of(model, signals, problem.ticks))
    other.plant = model
    return other


def with_dynamics(task: Task, dynamics: Dynamics) -> Task:
    """Give the task with other dynamics, which take the same parameters and give the same signals."""
    sensed = with_sensors(dynamics, task.plant._sensors)
    other = task._with_problem(process=dataclasses.replace(task._problem.process, dynamics=sensed))
    other.plant = copy.copy(task.plant)
    other.plant._dynamics = dynamics
    return other


def reset_in_slot(task: Task, key: Array, slot: Any) -> tuple[dict[str, Array], TaskState]:
    """Begin an episode as `reset` does, in one of a simulator's slots."""
    problem = task._problem
    point, standard_noise = reset_draws(key, problem.scenarios.dimensions, len(problem.process.outputs))
    scenario = problem.scenarios.at(point)
    return task._sensed(problem.process.start(scenario, slot), scenario, jnp.zeros((), np.int32), standard_noise)
