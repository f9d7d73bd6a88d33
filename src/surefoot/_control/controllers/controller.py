"""The public form of a controller."""

import abc
import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from surefoot._control.controllers.guard import Guard, memory_to_take_over, read_command
from surefoot._control.controllers.guarded import GuardedLaw
from surefoot._control.controllers.law import Law
from surefoot._control.controllers.own_law import OwnLaw
from surefoot._control.controllers.spec import ControllerSpec, is_preview
from surefoot._core.status import Status
from surefoot.errors import SettingError, SpaceError
from surefoot.errors._hints import brief

if TYPE_CHECKING:
    from surefoot._control.tasks.task import Task

_MOST_INPUTS_TRIED = 64


class Controller(eqx.Module):
    """A control law in the plant's own units. Subclass it, and write `init`, `propose` and perhaps `track`.

    It is an Equinox module, so its fields are declared with their types and never change. Write its methods with
    `jax.numpy`, and keep all that it remembers in its state. It then goes wherever a `PID` does: to `evaluate`,
    `assess`, `base=` and `export`.

    Example:
        ```python
        import jax
        import jax.numpy as jnp
        import surefoot


        class Lead(surefoot.Controller):
            gain: jax.Array

            def init(self, command):
                return jnp.zeros(())

            def propose(self, state, readings):
                error = readings["level_setpoint"] - readings["level"]
                return (self.gain * (2 * error - state))[None], error


        command, memory = Lead(jnp.array(2.0)).act({"level": 0.25, "level_setpoint": 0.5})
        assert command[0] == 1
        ```
    """

    @abc.abstractmethod
    def init(self, command: Array) -> PyTree:
        """Make the first state.

        Args:
            command: What is applied now, in the order of the inputs. A start from it should give no bump.

        Returns:
            The state, as any pytree of arrays.
        """

    @abc.abstractmethod
    def propose(self, state: PyTree, readings: Mapping[str, Array]) -> tuple[Array, PyTree]:
        """Decide a command.

        Args:
            state: What `init` or the last tick left.
            readings: Each output under its name, each set point as `NAME_setpoint`, and each preview as `NAME_preview`.

        Returns:
            The command, as an array in the order of the inputs, and the state that `track` is then given.
        """

    def track(self, state: PyTree, applied: Array) -> PyTree:
        """Finish the tick, as anti-windup or an observer must. By default the state stays as it is.

        Args:
            state: What `propose` gave.
            applied: The command that really reached the plant, after any correction, bound and rate limit.

        Returns:
            The state for the next tick.
        """
        return state

    def bind(self, task: "Task") -> "Controller":
        """Put it behind a task's guard, with that task's signals, period, bounds, rate limits and safe command.

        `evaluate`, `assess` and `base=` do this for the task that they are given. `act` and `export` know of no task,
        so give them the bound controller.

        Args:
            task: The one that it is to run on.

        Returns:
            The bound controller. This one does not change.
        """
        metadata = getattr(task, "metadata", None)
        spec = metadata.get("description") if isinstance(metadata, Mapping) else None
        if not isinstance(spec, ControllerSpec):
            raise SettingError(f"bind needs a Task, not {brief(task)}.")
        return bound_to(self, spec)

    def act(self, readings: Any, memory: Any = None) -> tuple[np.ndarray, Any]:
        """Take one tick behind the guard. On a NaN or infinite reading it holds its last command, as `status` says.

        Args:
            readings: The outputs by name, each set point as `NAME_setpoint`, and each preview as `NAME_preview`.
            memory: What the last `act` or `take_over` returned, or `None` at the start.

        Returns:
            The commands as an array, in the order of the inputs, and the memory for the next tick.
        """
        numbers = read_numbers(readings, type(self).__name__, np.float32, self._reading_shapes(readings))
        law = self._guarded(numbers, None if memory is None else len(memory["guard"]["applied"]))
        if memory is None:
            memory = law.start(law.guard.rest)
        return jax.tree.map(np.array, _step(law, memory, numbers))

    def take_over(self, command: Any) -> Any:
        """Start without a bump: the next `act` gives this command, and goes on from there.

        Args:
            command: What is applied now, in the order of the inputs. A bound controller also takes it by their names.

        Returns:
            The memory for that `act`.
        """
        if self._spec is None:
            applied = read_command(command, range(np.size(command)))
            return {"guard": memory_to_take_over(applied), "law": self.init(jnp.asarray(applied))}
        law = self._guarded(self._spec.typical_readings(), None)
        return law.init(read_command(command, self._spec.input_names))

    def status(self, memory: Any) -> Status:
        """Say what the guard made of the last tick.

        Args:
            memory: What `act` returned.

        Returns:
            `Status.OK`, or why it holds its command.
        """
        return Status.OK if memory is None else Status(int(memory["guard"]["status"].item()))

    def __getstate__(self) -> dict[str, Any]:
        """Another process makes its own laws."""
        fields = {field.name for field in dataclasses.fields(self)}
        return {name: value for name, value in vars(self).items() if name in fields}

    @property
    def _spec(self) -> ControllerSpec | None:
        """This is the spec that it is bound to."""
        return None

    def _bound(self, spec: ControllerSpec | None) -> "Controller":
        return self if spec is None else BoundController(self, spec)

    def _law(self, readings: PyTree, low: np.ndarray, high: np.ndarray) -> Law:
        """Give its law for readings like these, and for inputs with these bounds."""
        return OwnLaw.of(self, readings, len(low))

    def _own_spec(self) -> ControllerSpec:
        """Give the spec with which it leaves Python."""
        if self._spec is None:
            raise SettingError(
                f"{type(self).__name__} knows no signals, period or safe command by itself. Give controller.bind(task)."
            )
        return self._spec

    def _reading_shapes(self, readings: Any) -> dict[Any, tuple[int, ...]]:
        if self._spec is not None:
            return self._spec.reading_shapes
        return shapes_of(readings, {}) if isinstance(readings, Mapping) else {}

    @functools.cached_property
    def _laws(self) -> dict[object, GuardedLaw]:
        """What `act` has worked out from the fields is kept, since that takes far longer than a tick."""
        return {}

    def _guarded(self, readings: PyTree, inputs: int | None) -> GuardedLaw:
        key = (tuple((name, x.shape) for name, x in readings.items()) if isinstance(readings, dict) else None, inputs)
        if key not in self._laws:
            is_bound = self._spec is not None
            self._laws[key] = guarded_law(self) if is_bound else _unbounded(self, readings, inputs)
        return self._laws[key]


class BoundController(Controller):
    """A controller of the user's, with the spec of the task that it is bound to."""

    controller: Controller
    spec: ControllerSpec = eqx.field(static=True)

    def init(self, command: Array) -> PyTree:
        return self.controller.init(command)

    def propose(self, state: PyTree, readings: Mapping[str, Array]) -> tuple[Array, PyTree]:
        return self.controller.propose(state, readings)

    def track(self, state: PyTree, applied: Array) -> PyTree:
        return self.controller.track(state, applied)

    @property
    def _spec(self) -> ControllerSpec:
        return self.spec

    def _bound(self, spec: ControllerSpec | None) -> Controller:
        return self.controller._bound(spec)

    def _law(self, readings: PyTree, low: np.ndarray, high: np.ndarray) -> Law:
        return self.controller._law(readings, low, high)


def bound_to(controller: Controller, spec: ControllerSpec) -> Controller:
    """Bind a controller, and refuse one that does not fit."""
    bound = controller._bound(spec)
    guarded_law(bound)
    return bound


def unbound(controller: Controller) -> Controller:
    """Give it as it was before `bind`."""
    return controller._bound(None)


def bound_spec(controller: Controller) -> ControllerSpec | None:
    """Give the spec that it is bound to, if any."""
    return controller._spec


def spec_of(controller: Controller) -> ControllerSpec:
    """Give the spec that it is bound to, or else one that it knows by itself."""
    return controller._own_spec()


def law_of(controller: Controller, readings: PyTree, low: np.ndarray, high: np.ndarray) -> Law:
    """Give its law for readings like these, and for inputs with these bounds."""
    return controller._law(readings, low, high)


def guarded_law(controller: Controller) -> GuardedLaw:
    """Give its law behind the guard of its spec."""
    spec = spec_of(controller)
    return GuardedLaw(controller._law(spec.typical_readings(), spec.guard.low, spec.guard.high), spec.guard)


def shapes_of(keys: Iterable[Any], known: Mapping[str, tuple[int, ...]]) -> dict[Any, tuple[int, ...]]:
    """Where no task has made its length known, a preview may have any."""
    return {key: known.get(key, (-1,) if is_preview(key) else ()) for key in keys}


def read_numbers(readings: Any, title: str, dtype: type, shapes: Mapping[Any, tuple[int, ...]]) -> PyTree:
    """Read numbers of these shapes. With no keys, the readings are one array."""
    try:
        if not shapes:
            return np.asarray(readings, dtype)
        return {key: np.asarray(readings[key], dtype).reshape(shape) for key, shape in shapes.items()}
    except (LookupError, TypeError, ValueError):
        needs = [f"one number for each of {[key for key, shape in shapes.items() if not shape]}"]
        needs += [f"{'some' if shape[0] < 0 else shape[0]} for {key!r}" for key, shape in shapes.items() if shape]
        raise SpaceError(f"Cannot use this input: the {title} needs {', and '.join(needs)}.") from None


def _unbounded(controller: Controller, readings: PyTree, inputs: int | None) -> GuardedLaw:
    """With no task, its inputs have no bounds, and their number is the first that its own arithmetic allows."""
    mistakes = []
    for count in range(1, _MOST_INPUTS_TRIED + 1) if inputs is None else [inputs]:
        far = np.full(count, np.inf)
        try:
            return GuardedLaw(controller._law(readings, -far, far), Guard.of(-far, far, *np.zeros((2, count))))
        except SettingError as mistake:
            mistakes.append(mistake)
    raise mistakes[0]


_step = jax.jit(GuardedLaw.step)
