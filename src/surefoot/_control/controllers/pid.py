import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import equinox as eqx
import numpy as np
from jaxtyping import Array, PyTree

from surefoot._control.controllers.anticipation import Anticipation, Term, read_terms
from surefoot._control.controllers.controller import Controller, read_numbers, shapes_of
from surefoot._control.controllers.guard import Guard, read_command
from surefoot._control.controllers.guarded import GuardedLaw
from surefoot._control.controllers.pid_law import Key, PidLaw, Proposal
from surefoot._control.controllers.pid_loops import DEFAULTS, GAINS, Loop, lists_of, read_loop, split_by_loop
from surefoot._control.controllers.pid_standard_form import StandardForm, standard_form_of
from surefoot._control.controllers.spec import ControllerSpec, Signal, setpoint_of
from surefoot._control.ranges import Range, check_known, read_range
from surefoot._settings.kinds import Optional, Real
from surefoot.errors import SettingError
from surefoot.errors._hints import nearest

# A record has these keywords only if a loop uses them.
_OPTIONAL = ("setpoint_weight", "derivative_weight", "feedforward", "schedule", "hysteresis")
_UNBOUNDED = Range(-math.inf, math.inf)


class PID(Controller):
    """A PID controller in parallel form: u = bias + kp·e + ki·∫e dt − kd·dy/dt, where e is the set point less y.

    The derivative is of the filtered reading, so a step of the set point gives no kick. The integrator stops where the
    command meets a bound. For several loops, give lists, or use a list of `PID`. Loops on one input add up.

    With a set-point weight b and feedforward, the command is u = bias + kp·(b·r − y) + ki·∫e dt − kd·dy/dt + Σ gain·x,
    where r is the set point and x a reading. The integrator then starts as if the loop had been at rest at its first
    readings, so a plant far from zero gets no kick.

    Attributes:
        output: The name of what is read; or its index, in an observation that is an array.
        input: The name of what is set; or its index in the action.
        kp: The proportional gain. All three gains are negative if more input gives less output.
        ki: The integral gain.
        kd: The derivative gain.
        bias: The command with no error and an empty integrator.
        derivative_filter: The time constant of the derivative's filter. By default, a tenth of kd / kp.
        setpoint: A fixed one, or for a cascade the `PID` whose command it is, within that PID's `bounds`. By default it
            is read from the observation, as `OUTPUT_setpoint`.
        setpoint_weight: The share of the set point that kp acts on. Below 1, a step overshoots less, and the response
            to a load stays as it is.
        derivative_weight: The share of the set point that kd acts on. With 1, a smooth profile is followed without lag.
        feedforward: A gain for each of some readings, such as `{"inlet": -1.2}`. A set point is `OUTPUT_setpoint`.
        schedule: A table of gains by the value of one reading or set point, such as
            `{"level": [0.2, 0.9], "kp": [1, 4], "ki": [0.1, 0.2]}`. They are joined by lines and held beyond the ends,
            and the integrator takes up the bump of a change. An index is written as text here, such as `"2"`.
        hysteresis: The loop ignores this much of each reversal of its error. On an input that is on or off, kp and
            a bias in the middle then make a thermostat, which switches half of this to either side of its set point.
        preview: Feedforward from a task's previews, as a dict or a list of them for the whole PID. Each names a
            `reading`, such as `x_setpoint`, and the input that it goes `to`. It has gains on that reading's change of
            `value`, its `speed`, its `acceleration` and the sign of its speed, `friction`, all taken a `lead` ahead
            across a `window` of time. That sign is tanh(speed / `friction_speed`). One that goes to a reading says
            what is expected of that, and only the rest is fed back.
        dt: The time between two calls. By default, that of the task that it is bound to.
        bounds: The `(low, high)` of the command, or a dict with that of each input. By default, the task's.
        spec: The signals and the guard of a task, which `bind` fills in.

    Example:
        ```python
        import surefoot

        pid = surefoot.PID("level", "inflow", kp=2.0, ki=0.1, dt=1.0, bounds=(0, 1))
        action, memory = pid.act({"level": 0.5, "level_setpoint": 0.6})
        assert round(action[0], 3) == 0.21
        ```
    """

    output: Any
    input: Any
    kp: Any = 0.0
    ki: Any = 0.0
    kd: Any = 0.0
    bias: Any = 0.0
    derivative_filter: Any = eqx.field(default=None, kw_only=True)
    setpoint: Any = eqx.field(default=None, kw_only=True)
    setpoint_weight: Any = eqx.field(default=1.0, kw_only=True)
    derivative_weight: Any = eqx.field(default=0.0, kw_only=True)
    feedforward: Any = eqx.field(default=None, kw_only=True)
    schedule: Any = eqx.field(default=None, kw_only=True)
    hysteresis: Any = eqx.field(default=0.0, kw_only=True)
    preview: Any = eqx.field(default=None, kw_only=True)
    dt: float | None = eqx.field(default=None, kw_only=True)
    bounds: Any = eqx.field(default=None, kw_only=True)
    spec: ControllerSpec | None = eqx.field(default=None, kw_only=True, static=True)

    def __check_init__(self) -> None:
        self._loops()
        self._terms()
        self._bounds()
        self._own_period()
        if not isinstance(self.spec, ControllerSpec | None):
            raise SettingError("A PID gets its spec from bind(task).")

    def __repr__(self) -> str:
        """This makes the PID again, as it was before `bind`."""
        loops = self._loops()
        words = []
        for name, values in lists_of(loops).items():
            is_same = all(repr(value) == repr(values[0]) for value in values)
            if name in ("output", "input"):
                words.append(repr(values if len(loops) > 1 else values[0]))
            elif not is_same:
                words.append(f"{name}={values!r}")
            elif values[0] != DEFAULTS[name]:
                words.append(f"{name}={values[0]!r}")
        if self._terms():
            words.append(f"preview={self._terms()!r}")
        if self.dt is not None:
            words.append(f"dt={float(self.dt)!r}")
        bounds = {key: each.as_record() for key, each in self._bounds().items()}
        if bounds:
            has_one_input = len(self._own_inputs()) == 1
            words.append(f"bounds={bounds[loops[0].input] if has_one_input else bounds!r}")
        return f"PID({', '.join(words)})"

    def standard_form(self) -> StandardForm:
        """Give the gains as a PLC takes them, for u = Kc·(e + ∫e dt / Ti − Td·dy/dt).

        Returns:
            `Kc`, `Ti` and `Td`, which print as a table. Each is a number, or a tuple with an entry for each line of
            that table: each loop, each breakpoint of a schedule, and then the outer loops of a cascade. With no
            integrator, `Ti` is infinite. Where kp is 0 and another gain is not, its time is NaN.
        """
        return standard_form_of(self._all_loops(), self._all_terms())

    def init(self, command: Array) -> PyTree:
        """See `Controller.init`."""
        return self._own_law().init(command)

    def propose(self, state: PyTree, readings: Mapping[str, Array]) -> tuple[Array, Proposal]:
        """See `Controller.propose`. Its result must go through `track`, which moves the integrators."""
        return self._own_law().propose(state, readings)

    def track(self, state: Proposal, applied: Array) -> PyTree:
        """See `Controller.track`."""
        return self._own_law().track(state, applied, state.command - applied)

    def act(self, obs: Any, memory: Any = None) -> tuple[np.ndarray, Any]:
        """Take one tick, in double precision. On a NaN or infinite reading it holds its last command.

        Args:
            obs: The readings, and each set point as `OUTPUT_setpoint`.
            memory: What the last `act` or `take_over` returned, or `None` at the start.

        Returns:
            The commands as an array, in the order of the inputs, and the memory for the next tick.
        """
        law = self._by_itself
        shapes = shapes_of(cast(PidLaw, law.law).keys, {} if self.spec is None else self.spec.reading_shapes)
        readings = read_numbers(obs, "PID", float, shapes)
        command, memory = law.step(law.start(law.guard.rest) if memory is None else memory, readings)
        return command.copy(), memory

    def take_over(self, command: Any) -> Any:
        """Start without a bump: the next `act` gives this command, and goes on from there.

        Args:
            command: What is applied now, in the order of the inputs or by their names.

        Returns:
            The memory for that `act`.
        """
        names = self._own_inputs() if self.spec is None else self.spec.input_names
        return self._by_itself.init(read_command(command, names))

    @property
    def _spec(self) -> ControllerSpec | None:
        return self.spec

    def _bound(self, spec: ControllerSpec | None) -> "PID":
        return dataclasses.replace(self, spec=spec)

    def _law(self, readings: PyTree, low: np.ndarray, high: np.ndarray) -> PidLaw:
        if self.spec is not None:
            return self._own_law()
        ranges = list(map(Range, low.tolist(), high.tolist()))
        own = self._own_inputs()
        is_named = len(own) == len(ranges) and all(isinstance(key, str) for key in own)
        law = self._law_within(dict(zip(own if is_named else range(len(ranges)), ranges, strict=True)))
        for key, shape in shapes_of(law.keys, {}).items():
            try:
                np.asarray(readings[key]).reshape(shape)
            except (LookupError, TypeError, ValueError):
                raise SettingError(f"The PID reads {key!r}, which is not one number of the observation.") from None
        return law

    def _own_spec(self) -> ControllerSpec:
        if self.spec is not None:
            return self.spec
        guard = self._by_itself.guard
        law = self._own_law()
        outputs = [key for key in law.keys if key not in law.tracked]
        inputs = self._own_inputs()
        if self._all_terms():
            raise SettingError("To leave Python, a PID must know the length of its preview. Give pid.bind(task).")
        has_names = all(isinstance(key, str) for key in (*outputs, *inputs))
        if not (has_names and np.isfinite([guard.low, guard.high]).all()):
            raise SettingError(
                "To leave Python, a PID needs names for its signals, and both bounds of each input. "
                "Give them, or give pid.bind(task)."
            )
        ranges = map(Range, guard.low.tolist(), guard.high.tolist())
        return ControllerSpec(
            self._period(),
            tuple(Signal(str(name), 0.0, 1.0) for name in outputs),
            tuple(map(str, law.tracked.values())),
            tuple(Signal(str(name), each.middle, each.span) for name, each in zip(inputs, ranges, strict=True)),
            guard,
            delay_ticks=0,
        )

    @functools.cached_property
    def _by_itself(self) -> GuardedLaw:
        """With no task, its safe command is its bias."""
        law = self._own_law()
        rest = law.bias.clip(law.low, law.high)
        return GuardedLaw(law, Guard.of(law.low, law.high, rest, rest) if self.spec is None else self.spec.guard)

    def _own_law(self) -> PidLaw:
        if self.spec is None:
            return self._law_within(dict.fromkeys(self._own_inputs(), _UNBOUNDED))
        return self._law_within({each.name: Range(*each.bounds) for each in self.spec.inputs})

    def _law_within(self, actuators: Mapping[Key, Range]) -> PidLaw:
        return self._law_for(actuators, None if self.spec is None else self.spec.guard.rest, self._period(), self.spec)

    def _law_for(
        self, actuators: Mapping[Key, Range], rest: np.ndarray | None, dt: float, spec: ControllerSpec | None
    ) -> PidLaw:
        """An input that no loop sets stays at `rest`, or else as near to 0 as it can."""
        loops = self._loops()
        own_bounds = self._bounds()
        places = [_place_of(loop.input, list(actuators)) for loop in loops]
        low, high = np.array([np.clip(own_bounds.get(key, each), *each) for key, each in actuators.items()], float).T
        bias = np.bincount(places, [loop.bias for loop in loops], len(actuators))
        is_set = np.isin(np.arange(len(actuators)), places)
        weights = np.array([loop.setpoint_weight for loop in loops])
        hystereses = np.array([loop.hysteresis for loop in loops])
        derivative_weights = np.array([loop.derivative_weight for loop in loops])
        outer = {}
        for place, loop in enumerate(loops):
            if isinstance(loop.setpoint, PID):
                inner_setpoint = dict.fromkeys(loop.setpoint._own_inputs(), _UNBOUNDED)
                outer[place] = loop.setpoint._law_for(inner_setpoint, None, dt, spec)
        law = PidLaw(
            **_gain_fields(loops),
            derivative_filter=np.array([loop.filter_time(dt) for loop in loops], float),
            setpoint=np.array([loop.setpoint if isinstance(loop.setpoint, float) else 0 for loop in loops], float),
            bias=np.where(is_set, bias, np.clip(0, low, high) if rest is None else rest),
            low=low,
            high=high,
            dt=np.array(dt, float),
            outputs=tuple(loop.output for loop in loops),
            setpoint_keys=tuple(_setpoint_key(loop, spec) for loop in loops),
            inputs=tuple(places),
            setpoint_weight=None if (weights == 1).all() else weights,
            **_feedforward_fields(loops),
            derivative_weight=derivative_weights if derivative_weights.any() else None,
            outer=outer,
            hysteresis=hystereses if hystereses.any() else None,
        )
        if spec is not None:
            others = cast(list[str], [*law.feedforward_keys, *law.schedule_keys])
            check_known("The PID", others, spec.scalars, "output or set point")
        anticipation = Anticipation.of(self._terms(), list(actuators), law.keys, dt, spec)
        return dataclasses.replace(law, anticipation=anticipation)

    def _period(self) -> float:
        own = self._own_period()
        if self.spec is None:
            if own is None:
                raise SettingError(
                    "Outside a task, a PID needs dt, the time between two of its calls. Give it, or use pid.bind(task)."
                )
            return own
        if not math.isclose(own or self.spec.dt, self.spec.dt):
            raise SettingError(f"The PID has dt={own:g} and the plant {self.spec.dt:g}. Leave the PID's out.")
        return self.spec.dt

    def _own_period(self) -> float | None:
        """Give the dt that it or an outer loop was given."""
        own = Optional(Real(above=0)).read("PID's dt", self.dt)
        return _shared_period([own, *(pid._own_period() for pid in self._outer_pids())])

    def _own_inputs(self) -> list[Key]:
        return list(dict.fromkeys([*self._bounds(), *(loop.input for loop in self._loops())]))

    def _loops(self) -> list[Loop]:
        """Give the checked settings of each loop."""
        of_loops = split_by_loop({name: getattr(self, name) for name in DEFAULTS})
        return [read_loop(given, _read_outer(given["setpoint"])) for given in of_loops]

    def _terms(self) -> list[Term]:
        return read_terms("PID", self.preview)

    def _all_terms(self) -> list[Term]:
        return self._terms() + [term for pid in self._outer_pids() for term in pid._all_terms()]

    def _outer_pids(self) -> list["PID"]:
        return [loop.setpoint for loop in self._loops() if isinstance(loop.setpoint, PID)]

    def _all_loops(self) -> list[Loop]:
        """Give its own loops, and then the outer loops of its cascades."""
        loops = self._loops()
        for pid in self._outer_pids():
            loops += pid._all_loops()
        return loops

    def _bounds(self) -> dict[Key, Range]:
        inputs = [loop.input for loop in self._loops()]
        if self.bounds is None or isinstance(self.bounds, Mapping):
            named = {key: read_range(f"PID's bounds of {key}", x, True) for key, x in (self.bounds or {}).items()}
            keys = {str(key): key for key in inputs}  # JSON makes text of an index
            return {keys.get(key, key): each for key, each in named.items()}
        return dict.fromkeys(inputs, read_range("PID's bounds", self.bounds, is_open=True))

    def _record(self) -> dict[str, Any]:
        """Give its keywords as JSON. A saved run has the spec beside them."""
        record = {}
        for name, values in lists_of(self._loops()).items():
            if name not in _OPTIONAL or any(value != DEFAULTS[name] for value in values):
                record[name] = list(map(_as_json, values))
        if self._terms():
            record["preview"] = self._terms()
        bounds = {str(key): list(each.as_record()) for key, each in self._bounds().items()}
        return record | {"dt": self.dt, "bounds": bounds or None}


def as_pid(given: object) -> PID | None:
    """Make one of a PID, of its keywords, or of a list of either. Give `None` for anything else."""
    parts: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    are_pids = all(isinstance(part, PID) or (isinstance(part, Mapping) and "output" in part) for part in parts)
    if not (parts and are_pids):
        return None
    try:
        pids = [part if isinstance(part, PID) else PID(**part) for part in parts]
    except TypeError as error:
        raise SettingError(f"Cannot make the PID: {error}.") from None
    if len(pids) == 1:
        return pids[0]
    dt = _shared_period([pid.dt for pid in pids])
    lists: dict[str, Any] = lists_of([loop for pid in pids for loop in pid._loops()])
    bounds = {key: each for pid in pids for key, each in pid._bounds().items()}
    specs = {pid.spec for pid in pids} - {None}
    if len(specs) > 1:
        raise SettingError("The loops are bound to different tasks. Bind them all to one.")
    terms = [term for pid in pids for term in pid._terms()]
    return PID(**lists, preview=terms or None, dt=dt, bounds=bounds, spec=next(iter(specs), None))


def _shared_period(periods: Sequence[float | None]) -> float | None:
    given = set(periods) - {None}
    if len(given) > 1:
        raise SettingError(f"The loops must share one dt, not {given}.")
    return next(iter(given), None)


def _read_outer(setpoint: object) -> PID | None:
    """Give the outer loop of a cascade, or `None` for any other set point."""
    outer = as_pid(setpoint)
    if outer is not None and len(outer._own_inputs()) > 1:
        raise SettingError(f"A PID that gives a set point must have one input, not {outer._own_inputs()}.")
    return outer


def _as_json(value: Any) -> Any:
    if isinstance(value, PID):
        return value._record()
    return {str(key): each for key, each in value.items()} if isinstance(value, dict) else value


def _place_of(key: Key, inputs: list[Key]) -> int:
    if key in inputs:
        return inputs.index(key)
    if isinstance(key, int) and key < len(inputs):
        return key
    raise SettingError(f"The PID sets {key!r}, which is none of the inputs.{nearest(key, map(str, inputs))}")


def _gain_fields(loops: Sequence[Loop]) -> dict[str, Any]:
    """If any loop has a schedule, all get tables of one length. A shorter table is continued with its last gains."""
    points = max(len(loop.gain_at_breakpoints("kp")) for loop in loops)
    if points == 1:
        return {name: np.array([getattr(loop, name) for loop in loops], float) for name in GAINS}
    rows: dict[str, list[np.ndarray]] = {name: [] for name in (*GAINS, "breakpoints")}
    for loop in loops:
        breakpoints = (0.0,) if loop.schedule is None else loop.schedule.breakpoints
        missing = points - len(breakpoints)
        spacing = max(1.0, abs(breakpoints[-1]))
        rows["breakpoints"].append(np.append(breakpoints, breakpoints[-1] + spacing * np.arange(1, missing + 1)))
        for name in GAINS:
            rows[name].append(np.pad(loop.gain_at_breakpoints(name), (0, missing), "edge"))
    keys = tuple(loop.output if loop.schedule is None else loop.schedule.reading for loop in loops)
    return {name: np.array(each) for name, each in rows.items()} | {"schedule_keys": keys}


def _feedforward_fields(loops: Sequence[Loop]) -> dict[str, Any]:
    of_loops = [loop.feedforward or {} for loop in loops]
    # They are sorted, since a saved record may not keep their order.
    keys = sorted(set().union(*of_loops), key=str)
    if not keys:
        return {}
    gains = np.zeros((len(loops), len(keys)))
    for row, own in zip(gains, of_loops, strict=True):
        row[:] = [own.get(key, 0.0) for key in keys]
    return {"feedforward": gains, "feedforward_keys": tuple(keys)}


def _setpoint_key(loop: Loop, spec: ControllerSpec | None) -> str | None:
    if spec is not None:
        check_known("The PID", [cast(str, loop.output)], [each.name for each in spec.outputs], "output")
    if loop.setpoint is not None:
        return None
    if not isinstance(loop.output, str) or (spec is not None and loop.output not in spec.tracked):
        raise SettingError(f"The observation has no set point for {loop.output!r}, so give the PID its setpoint.")
    return setpoint_of(loop.output)
