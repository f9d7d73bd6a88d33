"""The ticks that exported C carries with it, to show on the machine that it computes what Python does."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from surefoot._control.controllers.deployment import Deployment
from surefoot._control.controllers.guarded import GuardedLaw
from surefoot._control.controllers.spec import ControllerSpec
from surefoot._tools.export.arithmetic.compensation import holds_rounding
from surefoot._tools.export.arithmetic.graph import Node
from surefoot._tools.export.tick import Field, Tick
from surefoot.errors import IncompatibleError

_CALM_TICKS = 12
_MOST_BAD_TICKS = 12
_TICKS_AFTER_FAULT = 4
_FAR_TICKS = 6
_TICKS_AFTER_TAKE_OVER = 6
# Readings that are far out of range lie this many spans from their centres.
_FAR = 20
# This is a share of an input's range. Another machine's libm and fused arithmetic differ by far less.
_TOLERANCE = 1e-3
# A compensated sum that has lost this many different amounts here will lose something on any machine.
_LEAST_ROUNDINGS = 3

_step = eqx.filter_jit(GuardedLaw.step)


class StoredTicks(NamedTuple):
    """The arrays have a row for each tick."""

    readings: np.ndarray
    """They are in the spec's `columns`."""
    commands: np.ndarray
    statuses: list[int]
    takes_over_at: int
    """Before this tick it starts afresh, from the first command."""
    tolerances: np.ndarray
    """Each command may differ by this much."""

    def check(self, number: int, command: np.ndarray, status: np.ndarray) -> None:
        """Refuse an export whose tick of this number came out otherwise."""
        is_close = (np.abs(command - self.commands[number]) <= self.tolerances).all()
        if not is_close or status != self.statuses[number]:
            raise IncompatibleError(
                f"The exported arithmetic differs from act at tick {number + 1} of its self-test, so nothing was "
                "written. A law that is very sensitive to rounding in single precision does that."
            )


def stored_ticks(deployment: Deployment) -> StoredTicks:
    """Play calm ticks, then bad readings, readings far out of range, and a start from a given command."""
    spec, law, _ = deployment
    bad_ticks = min(int(spec.guard.hold_ticks) + 1, _MOST_BAD_TICKS)
    counts = [_CALM_TICKS, bad_ticks, _TICKS_AFTER_FAULT, _FAR_TICKS, _TICKS_AFTER_TAKE_OVER]
    offsets = np.repeat([0, np.nan, 0, _FAR, 0], counts)
    takes_over_at = len(offsets) - _TICKS_AFTER_TAKE_OVER
    rows: list[np.ndarray] = []
    commands: list[np.ndarray] = []
    statuses = []
    state = law.start(law.guard.rest)
    for tick, offset in enumerate(offsets):
        readings = _readings(spec, offset, 0.1 * 0.9**tick)
        if tick == takes_over_at:
            state = law.init(commands[0])
        command, state = jax.device_get(_step(law, jax.tree.map(np.asarray, state), readings))
        rows.append(spec.flattened(readings))
        commands.append(np.asarray(command, np.float32))
        statuses.append(int(law.status(state)))
    spans = np.array([each.span for each in spec.inputs])
    # An input with a large offset has few digits left for its range.
    tolerances = np.maximum(_TOLERANCE * spans, 4 * np.spacing(np.abs(commands).max(0))).astype(np.float32)
    return StoredTicks(np.array(rows), np.array(commands), statuses, takes_over_at, tolerances)


def _readings(spec: ControllerSpec, offset: float, size: float) -> dict[str, np.ndarray]:
    """Give errors and coming changes of about this share of large ones. The outputs lie `offset` spans further out."""
    errors = offset + size * spec.fineness / np.arange(1, len(spec.outputs) + 1)
    values: dict[str, Any] = {name: each.centre for name, each in spec.scalars.items()}
    values |= {each.name: each.centre - error * each.span for each, error in zip(spec.outputs, errors, strict=True)}
    for each in spec.previews:
        ahead = np.arange(1, each.ticks + 1)
        values[each.coming] = each.centre + size * np.minimum(each.acceleration * ahead**2, each.span)
    return {name: np.array(x * np.nan if np.isnan(offset) else x, np.float32) for name, x in values.items()}


def replay(tick: Tick, stored: StoredTicks) -> list[dict[Node, Any]]:
    """Play the stored ticks on the graph, and refuse one that differs. Give the state after each."""
    states: list[dict[Node, Any]] = []
    state: dict[Node, Any] = {}
    for number, readings in enumerate(stored.readings):
        if number == stored.takes_over_at:
            state = {tick.applied.before: stored.commands[0], tick.bumpless.before: 1}
        command, state = tick.play(list(tick.deployment.spec.unflattened(readings).values()), state)
        stored.check(number, command, state[tick.status.before])
        states.append(state)
    return states


def roundings_to_watch(tick: Tick, states: list[dict[Node, Any]]) -> list[tuple[Field, int]]:
    """Give the places in the state that stay 0 through the self-test only if a compensated sum has been undone."""
    places = []
    for field in tick.fields:
        history = np.array([state[field.before] for state in states])
        for place, element in enumerate(field.after):
            amounts = set(history[:, place]) - {0}
            if len(amounts) >= _LEAST_ROUNDINGS and holds_rounding(tick.graph, element):
                places.append((field, place))
    return places
