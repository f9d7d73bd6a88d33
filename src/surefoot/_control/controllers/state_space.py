"""The public `StateSpace` controller."""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array, PyTree

from surefoot._control.controllers.anticipation import Anticipation, Term, read_terms
from surefoot._control.controllers.controller import Controller
from surefoot._control.controllers.linear_signals import check_rest, signals_of
from surefoot._control.controllers.spec import ControllerSpec
from surefoot._control.controllers.state_space_law import Proposal, StateSpaceLaw
from surefoot._control.ranges import Range, read_ranges
from surefoot._control.systems.anti_windup import conditioning_gain
from surefoot._control.systems.labels import places_of
from surefoot._control.systems.realization import Realization, realization_of, well_conditioned
from surefoot._control.systems.sampling import tustin
from surefoot._settings.kinds import Flag, Keywords, Many, Optional, Real, Text
from surefoot.errors import SettingError
from surefoot.errors._hints import brief, import_extra

_MATRICES = ("a", "b", "c", "d", "ki", "b_applied", "first", "slopes")


def _numbers(given: Any) -> Any:
    """Keep a matrix as nested tuples, which compare, hash and go into JSON as they are."""
    if given is None:
        return None
    try:
        is_real = not np.iscomplexobj(given)
        values = np.array(given if is_real else np.nan, float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if not np.isfinite(values).all():
        raise SettingError(f"StateSpace needs matrices of real, finite numbers, not {brief(given)}.")
    return tuple(map(_numbers, values)) if values.ndim > 1 else tuple(values.reshape(-1).tolist())


def _names(given: Any) -> tuple[str, ...]:
    names = tuple(Many(Text()).read("StateSpace's names", [given] if isinstance(given, str) else given))
    if not names or len(set(names)) < len(names):
        raise SettingError(f"StateSpace needs one or more names that all differ, not {brief(given)}.")
    return names


class StateSpace(Controller):
    """A linear controller: the command is rest + c·x + d·v, and the next state is a·x + b·v.

    v are the signals that it reads, less their values at rest. `from_system` makes one of a system of python-control,
    and `design` tunes one. No state winds up while a command is limited, and a take-over starts without a bump.

    Attributes:
        a: [state, state].
        b: [state, signal].
        c: [input, state].
        d: [input, signal].
        readings: The name of each signal: an output, `OUTPUT_setpoint`, `OUTPUT_error` for the set point less the
            output, or two readings with ` - ` between them.
        inputs: The names of the plant's inputs that it sets, which must be all of them.
        dt: The time between two calls. By default, that of the task that it is bound to.
        is_continuous: If it is true, a·x + b·v is the state's rate, and Tustin's rule samples the system at `dt`.
        rest: The operating point, as the value of any output and any input by name. The others are at 0. A set point
            counts from its output's value.
        ki: [input, error]. If it is given, each input has an integrator of the first signals, with these gains.
        b_applied: [state, input]. If it is given, the next state also has this times the applied command less its
            rest, as an observer's has.
        first: [state, signal], with a further row for each integrator. It gives the first state of an episode from its
            first signals. By default that state is 0.
        schedule: The `(low, high)` of each signal on which c, d and ki are scheduled. This needs `ki`.
        slopes: For each of those, how far c, d and ki, side by side, change from the middle of its range to its top.
        preview: Feedforward from a task's previews, as for a `PID`. An observer does not hear it.
        spec: The signals and the guard of a task, which `bind` fills in.

    Example:
        ```python
        import control
        import surefoot

        pi = control.tf([2, 0.5], [1, 0], inputs="level_error", outputs="inflow")
        controller = surefoot.StateSpace.from_system(pi, dt=1, rest={"inflow": 0.3})
        command, memory = controller.act({"level": 0.5, "level_setpoint": 0.6})
        assert abs(command[0] - 0.525) < 1e-6
        ```
    """

    a: Any = eqx.field(converter=_numbers, static=True)
    b: Any = eqx.field(converter=_numbers, static=True)
    c: Any = eqx.field(converter=_numbers, static=True)
    d: Any = eqx.field(converter=_numbers, static=True)
    readings: Any = eqx.field(converter=_names, static=True)
    inputs: Any = eqx.field(converter=_names, static=True)
    dt: float | None = eqx.field(default=None, kw_only=True)
    is_continuous: bool = eqx.field(default=False, kw_only=True)
    rest: Mapping[str, float] | None = eqx.field(default=None, kw_only=True)
    ki: Any = eqx.field(default=None, kw_only=True, converter=_numbers, static=True)
    b_applied: Any = eqx.field(default=None, kw_only=True, converter=_numbers, static=True)
    first: Any = eqx.field(default=None, kw_only=True, converter=_numbers, static=True)
    schedule: Mapping[str, Sequence[float]] | None = eqx.field(default=None, kw_only=True)
    slopes: Any = eqx.field(default=None, kw_only=True, converter=_numbers, static=True)
    preview: Any = eqx.field(default=None, kw_only=True)
    spec: ControllerSpec | None = eqx.field(default=None, kw_only=True, static=True)

    def __check_init__(self) -> None:
        Optional(Real(above=0)).read("StateSpace's dt", self.dt)
        self._rest()
        self._terms()
        self._matrices()
        if Flag().read("StateSpace's is_continuous", self.is_continuous) and not self._is_plain:
            raise SettingError("A continuous StateSpace can have no ki, b_applied, first or schedule.")
        if not isinstance(self.spec, ControllerSpec | None):
            raise SettingError("A StateSpace gets its spec from bind(task).")

    def __repr__(self) -> str:
        signals = f"{', '.join(self.readings)} → {', '.join(self.inputs)}"
        integrators = "" if self.ki is None else " and integral action"
        schedule = f", scheduled on {', '.join(self.schedule)}" if self.schedule else ""
        preview = ", with feedforward from a preview" if self._terms() else ""
        return f"StateSpace({signals}, of order {len(self.a)}{integrators}{schedule}{preview})"

    @classmethod
    def from_system(
        cls,
        system: Any,
        *,
        dt: float | None = None,
        readings: Sequence[str] | None = None,
        inputs: Sequence[str] | None = None,
        rest: Mapping[str, float] | None = None,
    ) -> Self:
        """A controller from a linear system of python-control, which takes the readings and gives the commands.

        Its sign is its own, so one that reads an output alone needs the minus of negative feedback. A system with no
        labels of its own reads the errors of the task's set points, and sets the plant's inputs in their order.

        Args:
            system: A state-space system or a transfer function. A continuous one is sampled by Tustin's rule.
            dt: The time between two calls. By default, the system's own, or else the task's.
            readings: The names of what it reads, in place of the labels of the system's inputs.
            inputs: The names of the plant's inputs that it sets, in place of the labels of the system's outputs.
            rest: The operating point from which the system's signals count, such as the `rest` of `Plant.linearize`.

        Returns:
            The controller.
        """
        if not hasattr(system, "input_labels") or not (hasattr(system, "A") or hasattr(system, "num")):
            raise SettingError(f"system must be a linear model of python-control, from ss or tf, not {brief(system)}.")
        own_dt = None if system.dt is True else system.dt or None
        dt = Optional(Real(above=0)).read("dt", dt) or own_dt
        if own_dt and not math.isclose(dt or own_dt, own_dt):
            raise SettingError(f"The system is sampled every {own_dt:g}, so it cannot be called every {dt:g}.")
        a, b, c, d = realization_of(system, 1.0)
        return cls(
            a + np.eye(len(a)) if system.dt else a,
            b,
            c,
            d,
            system.input_labels if readings is None else readings,
            system.output_labels if inputs is None else inputs,
            dt=dt,
            is_continuous=not system.dt and len(a) > 0,
            rest=rest,
        )

    def to_system(self) -> Any:
        """Give it as a sampled system of python-control, as it acts within the limits and in the middle of a schedule.

        Returns:
            A `control.StateSpace` from the signals to the commands, both less their values at rest.
        """
        control = import_extra("control", "control", "StateSpace.to_system")
        a, b, c, d = self._sampled()
        matrices = self._matrices()
        if self.ki is not None:
            increments = np.zeros(d.shape)
            increments[:, : matrices["ki"].shape[1]] = self._period() * matrices["ki"]
            a = np.pad(a, (0, len(d)))
            b = np.vstack([b, increments])
            c = np.hstack([c, np.eye(len(d))])
            d = d + increments
        if self.b_applied is not None:
            heard = np.pad(matrices["b_applied"], ((0, len(a) - len(self.a)), (0, 0)))
            a = a + heard @ c
            b = b + heard @ d
        labels = {"inputs": list(self.readings), "outputs": list(self.inputs)}
        return control.ss(np.eye(len(a)) + a, b, c, d, self._period(), **labels)

    def init(self, command: Array) -> PyTree:
        """See `Controller.init`."""
        return self._own_law(None).init(command)

    def propose(self, state: PyTree, readings: Mapping[str, Array]) -> tuple[Array, Proposal]:
        """See `Controller.propose`. Its result must go through `track`, which moves the states."""
        return self._own_law(readings).propose(state, readings)

    def track(self, state: Proposal, applied: Array) -> PyTree:
        """See `Controller.track`."""
        return self._own_law(None).track(state, applied, state.command - applied)

    @property
    def _spec(self) -> ControllerSpec | None:
        return self.spec

    def _bound(self, spec: ControllerSpec | None) -> "StateSpace":
        return dataclasses.replace(self, spec=spec)

    def _law(self, readings: PyTree, low: np.ndarray, high: np.ndarray) -> StateSpaceLaw:
        if not isinstance(readings, Mapping):
            raise SettingError("A StateSpace reads its signals by name, so the observation must be a dict.")
        law = self._own_law(readings)
        if len(low) != len(self.inputs):
            raise SettingError(f"The StateSpace sets {list(self.inputs)}, but there are {len(low)} inputs.")
        return dataclasses.replace(law, low=np.array(low, float), high=np.array(high, float))

    def _own_law(self, known: Collection[str] | None) -> StateSpaceLaw:
        """Give its law among the readings that are `known`. Bound, it knows those of its task."""
        spec = self.spec
        signals = signals_of(self.readings, known if spec is None else spec.scalars)
        inputs = list(self.inputs) if spec is None else spec.input_names
        order = self._order_of(inputs)
        rest = self._rest()
        if spec is not None:
            check_rest(rest, [*spec.scalars, *inputs])
        centres = np.array([signal.at_rest(rest) for signal in signals])
        a, b, c, d = self._sampled()
        matrices = self._matrices()
        first = matrices.get("first")
        if first is not None and self.ki is not None:
            first = np.vstack([first[: len(a)], first[len(a) :][order]])
        b_cut = conditioning_gain(Realization(a, b, c, d)) if self.b_applied is None else np.zeros(0)
        schedule = self._schedule()
        scheduled_on = tuple(map(self.readings.index, schedule))
        slopes = matrices["slopes"][:, order] if schedule else None
        if slopes is not None:
            slopes[..., sum(b.shape) :] *= self._period()
        far = np.full(len(inputs), np.inf)
        law = StateSpaceLaw(
            a=a,
            b=b,
            c=c[order],
            d=d[order],
            ki=None if self.ki is None else self._period() * matrices["ki"][order],
            b_applied=None if self.b_applied is None else matrices["b_applied"][:, order],
            b_cut=b_cut[:, order] if b_cut.any() else None,
            slopes=slopes,
            first=first,
            held_signals=None,
            held_command=None,
            centres=centres,
            bias=np.array([rest.get(name, 0.0) for name in inputs]),
            low=-far if spec is None else spec.guard.low,
            high=far if spec is None else spec.guard.high,
            schedule_centres=np.array([each.middle for each in schedule.values()]) - centres[list(scheduled_on)],
            schedule_reaches=np.array([each.span / 2 for each in schedule.values()]),
            signals=signals,
            scheduled_on=scheduled_on,
        )
        if self._terms():
            anticipation = Anticipation.of(self._terms(), inputs, law.keys, self._period(), spec)
            law = dataclasses.replace(law, anticipation=anticipation)
        return law.with_take_over(law.settling())

    def _terms(self) -> list[Term]:
        return read_terms("StateSpace", self.preview)

    def _order_of(self, inputs: list[str]) -> list[int]:
        """Give the place among its own outputs of each of the plant's inputs."""
        return list(places_of("outputs", inputs, self.inputs, must_fill=True).values())

    def _sampled(self) -> Realization:
        """Give its change in a tick. Where nothing else refers to its states, they are those that round best."""
        a, b, c, d = (self._matrices()[name] for name in "abcd")
        if not self.is_continuous:
            self._period(is_needed=False)
            sampled = Realization(a - np.eye(len(a)), b, c, d)
        else:
            try:
                sampled = tustin(Realization(self._period() * a, self._period() * b, c, d))
            except np.linalg.LinAlgError:
                raise SettingError("The StateSpace has a pole at 2 / dt, so Tustin's rule cannot sample it.") from None
        return well_conditioned(sampled)[0] if self._is_plain and len(a) else sampled

    def _period(self, is_needed: bool = True) -> float:
        if self.spec is None:
            if self.dt is None and is_needed:
                raise SettingError(
                    "Outside a task, this StateSpace needs dt, the time between two of its calls. Give it, or use "
                    "controller.bind(task)."
                )
            return self.dt or math.nan
        if not math.isclose(self.dt or self.spec.dt, self.spec.dt):
            raise SettingError(f"The StateSpace has dt={self.dt:g} and the plant {self.spec.dt:g}.")
        return self.spec.dt

    @property
    def _is_plain(self) -> bool:
        return self.ki is None and self.b_applied is None and self.first is None

    def _rest(self) -> dict[str, float]:
        named = Keywords().read("StateSpace's rest", self.rest or {})
        return {name: Real().read(f"StateSpace's rest[{name!r}]", value) for name, value in named.items()}

    def _schedule(self) -> dict[str, Range]:
        """They are in the order of the readings, since a pytree and JSON may both sort a dict."""
        ranges = read_ranges("StateSpace's schedule", self.schedule)
        for name, each in ranges.items():
            if name not in self.readings or not each.span:
                raise SettingError(f"StateSpace's schedule must give a (low, high) for some of {list(self.readings)}.")
        if bool(ranges) != (self.slopes is not None) or (ranges and self.ki is None):
            raise SettingError("A scheduled StateSpace needs all of schedule, slopes and ki.")
        return {name: ranges[name] for name in self.readings if name in ranges}

    def _matrices(self) -> dict[str, np.ndarray]:
        """Give those that it has, and refuse any of another shape."""
        states = len(self.a or ())
        signals = len(self.readings)
        inputs = len(self.inputs)
        errors = min(max(np.size(self.ki) // inputs, 1), signals)
        shapes = {
            "a": (states, states),
            "b": (states, signals),
            "c": (inputs, states),
            "d": (inputs, signals),
            "ki": (inputs, errors),
            "b_applied": (states, inputs),
            "first": (states + (0 if self.ki is None else inputs), signals),
            "slopes": (len(self._schedule()), inputs, states + signals + errors),
        }
        matrices = {}
        for name, shape in shapes.items():
            given = getattr(self, name)
            if given is None and name not in "abcd":
                continue
            values = np.array(given, float)
            is_flat = given is not None and values.ndim == 1 and values.size == math.prod(shape) <= max(shape)
            if values.shape != shape and not is_flat:
                raise SettingError(
                    f"With {states} states, the readings {list(self.readings)} and the inputs {list(self.inputs)}, "
                    f"StateSpace's {name} must have the shape {shape}, not {values.shape}."
                )
            matrices[name] = values.reshape(shape)
        return matrices

    def _with_law(self, law: StateSpaceLaw) -> "StateSpace":
        """Give the controller with the tunable matrices of a law like its own. It must be bound."""
        dt = self._period()
        given = {name: getattr(law, name) for name in _MATRICES}
        matrices: dict[str, Any] = {name: np.array(each, float) for name, each in given.items() if each is not None}
        matrices["a"] = np.eye(len(law.a)) + self._sampled().a
        if "ki" in matrices:
            matrices["ki"] /= dt
        if "slopes" in matrices:
            matrices["slopes"][..., sum(law.b.shape) :] /= dt
        inputs = self._own_spec().input_names
        return dataclasses.replace(self, inputs=tuple(inputs), dt=dt, is_continuous=False, **matrices)

    def _record(self) -> dict[str, Any]:
        """Give its keywords as JSON. A saved run has the spec beside them."""
        matrices = {name: matrix.tolist() for name, matrix in self._matrices().items()}
        preview = {"preview": self._terms()} if self._terms() else {}
        return {
            **matrices,
            **preview,
            "readings": list(self.readings),
            "inputs": list(self.inputs),
            "dt": self.dt and float(self.dt),
            "is_continuous": bool(self.is_continuous),
            "rest": self._rest(),
            "schedule": {name: list(each) for name, each in self._schedule().items()},
        }


def as_state_space(given: object) -> StateSpace | None:
    """Make one of its keywords, as a saved run has them. Give `None` for anything else."""
    if not (isinstance(given, Mapping) and "readings" in given):
        return None
    try:
        return StateSpace(**given)
    except TypeError as error:
        raise SettingError(f"Cannot make the StateSpace: {error}.") from None
