"""A plant that is written as differential equations."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.plants.cells import Shapes, scalar_cells
from surefoot._control.plants.clock import CLOCK
from surefoot._control.plants.double_precision import Widened, holds_arrays
from surefoot._control.plants.dynamics import Drive, Dynamics, Rates
from surefoot._control.plants.runge_kutta import in_a_loop, written_out
from surefoot._control.plants.steps.finder import StepFinder
from surefoot._control.plants.steps.graph import Graph
from surefoot._control.plants.summation import Vector, added, evaluated, value_of, vector_of
from surefoot._control.user_code import explained, fingerprint
from surefoot._core.arrays import Number

# A state with a floor is read as at least this, since its square root has no finite slope at 0.
_JUST_ABOVE_ZERO = 1e-20
# A tick of more steps than this is a loop, since unrolling it would cost more in compiling than it saves.
_MOST_UNROLLED = 2
# Between ticks, the plant is looked at this often in each step, since the steps follow its quickest state.
_MOMENTS_IN_A_STEP = 4
_MOST_MOMENTS = 64
# A step reads the time this many roundings inside its ends, so that a switch at one of them falls on the right side.
_ROUNDINGS_INSIDE = 4


def _static(**default: Any) -> Any:
    return dataclasses.field(metadata={"static": True}, **default)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Equations(Dynamics):
    """A user's differential equations, integrated by the classical Runge-Kutta method.

    Attributes:
        derivatives: The user's function of `(x, u, p)`.
        measured: The user's function of `(x, p)` that gives the outputs, if there is one.
        states: The names of the states, and of each cell of those that are arrays.
        inputs: The names of the inputs.
        parameters: The names of the parameters and the disturbances.
        dt: The length of a tick.
        cuts: An input changes at no more than this many moments within a tick.
        latches: For each input, a state that holds its latest value for outputs that feed it through; or else none.
        floored: The states, such as a tank's level, for which the equations have no value below 0.
        substeps: The number of steps from one cut to the next.
        is_compensated: It is true where the state keeps its rounding errors.
        extents: How far each state moves. A step whose midpoint estimates differ by more gives NaN, and no wrong value.
        finder: What finds the steps in the user's functions, if they have any that block a slope, or friction.
        has_steps: See `Dynamics`.
        is_straight_through: It is true where slopes pass through those steps.
        is_smoothed: It says whether the values do so too. It is an array, so that one program serves both, or `None`.
        arrays: The shape of each state as the user's functions have it, if any is an array.
        is_clock_stopped: It is true where the time stands still from one tick to the next, so that the plant can rest.
    """

    derivatives: Callable[..., Mapping[str, Any]] = _static()
    measured: Callable[..., Mapping[str, Any]] | None = _static()
    states: tuple[str, ...] = _static()
    inputs: tuple[str, ...] = _static()
    parameters: tuple[str, ...] = _static()
    dt: Any = _static()
    cuts: int = _static()
    latches: tuple[str, ...] = _static(default=())
    floored: tuple[str, ...] = _static(default=())
    substeps: Any = _static(default=1)
    is_compensated: bool = _static(default=False)
    extents: Any = np.inf
    finder: StepFinder | None = _static(default=None)
    has_steps: bool = _static(default=False)
    is_straight_through: bool = _static(default=False)
    is_smoothed: Any = None
    arrays: Shapes | None = _static(default=None)
    is_clock_stopped: bool = _static(default=False)

    def start(self, starts: dict[str, Any], parameters: dict[str, Any], slot: Array) -> Vector:
        return vector_of(jnp.array([starts[name] for name in self.states], float), self.is_compensated)

    def advance(self, state: Vector, drive: Drive, parameters: dict[str, Any]) -> Vector:
        cuts = jnp.sort(drive.fraction)[len(self.inputs) - self.cuts :] if self.cuts > 1 else drive.fraction.max()[None]
        edges = jnp.concatenate([jnp.zeros(1), cuts[: self.cuts], jnp.ones(1)])

        def substep(index: Array, change: Array) -> Array:
            """The change is summed apart from the state, or float32 would lose a small one beside a large offset."""
            begins = edges[index // self.substeps]
            ends = edges[index // self.substeps + 1]
            command = jnp.where(begins < drive.fraction, drive.older, drive.newer)
            step = (ends - begins) * self.dt / self.substeps

            def slope_after(change: Array, side: Any) -> Array:
                moved = added(state, self._inside(state, change, side))
                return self._evaluated(Equations.slope, moved, command, parameters)

            change, difference = (written_out if self.arrays is None else in_a_loop)(slope_after, change, step)
            is_too_long = step * jnp.abs(difference) > self.extents
            return jnp.where(is_too_long, jnp.nan, self._above_floors(change, -value_of(state)))

        count = (self.cuts + 1) * self.substeps
        is_short = isinstance(count, int) and count <= _MOST_UNROLLED
        change = jax.lax.fori_loop(0, count, substep, jnp.zeros_like(value_of(state)), unroll=is_short)
        return self._moved(state, change, drive)

    def signals(self, state: Vector, parameters: dict[str, Any]) -> dict[str, Array]:
        cells = dict(zip(self.states, self._above_floors(value_of(state), _JUST_ABOVE_ZERO), strict=True))
        return cells | self._evaluated(Equations._outputs, state, parameters)

    def signals_within(
        self, state: Vector, after: Vector, drive: Drive, parameters: dict[str, Any], share: Array
    ) -> dict[str, Array]:
        has_arrived = drive.fraction < share
        newer = jnp.where(has_arrived, drive.newer, drive.older)
        so_far = Drive(drive.older, newer, jnp.where(has_arrived, drive.fraction / share, 0), newer)
        return self.signals(self.with_steps(self.substeps, share).advance(state, so_far, parameters), parameters)

    @property
    def is_known_between_ticks(self) -> bool:
        return True

    def between_ticks(self, state: Vector, drive: Drive, parameters: dict[str, Any]) -> dict[str, Array]:
        count = min(_MOMENTS_IN_A_STEP * self.substeps, max(self.substeps, _MOST_MOMENTS))
        finer = dataclasses.replace(self, dt=self.dt / count, substeps=1, cuts=0)

        def moment(state: Vector, index: Array) -> tuple[Vector, dict[str, Array]]:
            command = drive._replace(fraction=jnp.clip(count * drive.fraction - index, 0, 1)).mean
            state = finer.advance(state, Drive(command, command, 0 * command, command), parameters)
            return state, self.signals(state, parameters)

        return jax.lax.scan(moment, state, jnp.arange(count - 1))[1]

    def with_steps(self, substeps: Any, ticks: Any) -> "Equations":
        return dataclasses.replace(self, substeps=substeps, dt=ticks * self.dt)

    def compensated(self) -> "Equations":
        return dataclasses.replace(self, is_compensated=True)

    def to_linearize(self) -> "Equations":
        """A search may try states far from any that an episode visits, so no step counts as too long."""
        free = dataclasses.replace(self, extents=np.inf, is_clock_stopped=CLOCK in self.states)
        if self.finder is None:
            return free
        return dataclasses.replace(free, is_straight_through=True, is_smoothed=np.array(False))

    def smoothed(self) -> "Equations | None":
        return None if self.finder is None else dataclasses.replace(self, is_smoothed=np.array(True))

    def straight_through(self) -> "Equations":
        return dataclasses.replace(self, is_straight_through=self.has_steps)

    def with_steps_found(self, finder: StepFinder) -> "Equations":
        found = finder.found_in(Graph.of(self._own_code, *self._arguments(self.parameters)))
        return dataclasses.replace(self, finder=finder, has_steps=bool(found.blocking)) if any(found) else self

    def as_rates(self) -> Rates:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        names = tuple(name for name in self.states if name not in (*self.latches, CLOCK))
        return Rates(_EulerStep(**fields), self._latched, names, CLOCK in self.states)

    def fingerprint(self, parameters: Collection[str]) -> str:
        return fingerprint(self._own_code, *self._arguments(parameters))

    def identity(self) -> object:
        return self.derivatives, self.measured, self.states

    @contextlib.contextmanager
    def precise(self) -> Iterator["Equations"]:
        equations = dataclasses.replace(self, extents=np.full(len(self.states), self.extents))
        x, u, p = self._arguments(self.parameters)
        if holds_arrays(self._own_code, x, u, p):
            measured = None if self.measured is None else Widened(self.measured, x, p)
            equations = dataclasses.replace(
                equations, derivatives=Widened(self.derivatives, x, u, p), measured=measured
            )
        with jax.enable_x64(True):
            yield equations

    def slope(self, state: Array, command: Array, parameters: dict[str, Any]) -> Array:
        arguments = (self._named(state), dict(zip(self.inputs, command, strict=True)), dict(parameters))
        rates = self._through_steps(arguments, 0) if self.is_straight_through else self.derivatives(*arguments)
        return self._shapes.joined(rates, state.dtype)

    @property
    def _shapes(self) -> Shapes:
        return self.arrays or Shapes.of(dict.fromkeys(self.states, ()))

    def _arguments(self, parameters: Collection[str]) -> list[dict[str, Any]]:
        """Give `(x, u, p)` in shapes alone."""
        return [self._shapes.abstract(), *scalars_of(self.inputs, parameters)]

    def _inside(self, state: Vector, change: Array, side: Any) -> Array:
        """Give the change with the clock, if there is one, a hair later where `side` is 1 and earlier at −1."""
        if CLOCK not in self.states:
            return change
        hair = _ROUNDINGS_INSIDE * jnp.finfo(change.dtype).eps * (jax.lax.stop_gradient(value_of(state)[-1]) + 1)
        return change + jnp.where(np.array(self.states) == CLOCK, side * hair, 0)

    @property
    def _own_code(self) -> Callable[..., Any]:
        """This is a new function each time, so that JAX traces it with the globals as they stand."""

        def own_code(x: dict[str, Any], u: dict[str, Any], p: dict[str, Any]) -> Any:
            rates = self.derivatives(dict(x), u, dict(p))
            return dict(rates), None if self.measured is None else dict(self.measured(x, p))

        return own_code

    @property
    def _latched(self) -> np.ndarray:
        return np.array([self.states.index(name) for name in self.latches], int)

    def _moved(self, state: Vector, change: Array, drive: Drive) -> Vector:
        if self.latches:
            change = change.at[self._latched].set(drive.newer - value_of(state)[self._latched])
        if self.is_clock_stopped:
            change = change.at[-1].set(0)
        return added(state, change)

    def _outputs(self, state: Array, parameters: dict[str, Any]) -> dict[str, Array]:
        if self.measured is None:
            return {}
        if self.is_straight_through:
            no_commands = dict.fromkeys(self.inputs, jnp.zeros((), state.dtype))
            measured = self._through_steps((self._named(state), no_commands, dict(parameters)), 1)
        else:
            measured = self.measured(self._named(state), dict(parameters))
        return scalar_cells(measured)

    def _through_steps(self, arguments: tuple[dict[str, Any], ...], part: int) -> Mapping[str, Any]:
        """Give the rates, which are part 0 of the user's code, or the outputs."""
        arguments = jax.tree.map(lambda value: jnp.asarray(value, float), arguments)
        return cast(StepFinder, self.finder).evaluated(self._own_code, arguments, part, self.is_smoothed)

    def _evaluated(self, method: Callable[..., Any], state: Vector, *others: Any) -> Any:
        def of(equations: Equations) -> Callable[[Array], Any]:
            return lambda values: method(equations, values, *others)

        plain = dataclasses.replace(self, is_straight_through=False)
        return evaluated(of(self), state, of(plain) if self.is_straight_through else None)

    def _named(self, state: Array) -> dict[str, Array]:
        return self._shapes.split(self._above_floors(state, _JUST_ABOVE_ZERO))

    def _above_floors(self, values: Array, floor: Number) -> Array:
        if not self.floored:
            return values
        return jnp.where(np.isin(self.states, self.floored) & (values < floor), floor, values)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _EulerStep(Equations):
    """It serves to find the slopes in continuous time, and is never simulated."""

    def advance(self, state: Vector, drive: Drive, parameters: dict[str, Any]) -> Vector:
        return self._moved(state, self.dt * self.slope(value_of(state), drive.newer, parameters), drive)


def checked_call(title: str, function: Callable[..., Any], *named: Collection[str]) -> Any:
    """Give what a user's function of dicts of scalars gives, in shapes alone. Its mistakes get a message."""
    return abstract_call(title, function, *scalars_of(*named))


def abstract_call(title: str, function: Callable[..., Any], *arguments: dict[str, Any]) -> Any:
    """Do the same for arguments of any shapes."""
    with explained(title, [name for named in arguments for name in named]):
        return jax.eval_shape(function, *arguments)


def scalars_of(*named: Collection[str]) -> list[dict[str, Any]]:
    """Give a dict of abstract scalars for each collection of names."""
    scalar = jax.ShapeDtypeStruct((), jnp.result_type(float))
    return [dict.fromkeys(names, scalar) for names in named]
