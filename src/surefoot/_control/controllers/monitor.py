"""The fallback monitor tells that a loop is not the one that a correction was trained in, and fades that out."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.controllers.guard import LARGEST_READING
from surefoot._control.controllers.spec import ControllerSpec, Scaling
from surefoot._control.plain_module import PlainModule
from surefoot._core.effort import Effort, jit
from surefoot._core.status import Status

FADE_OUT_TICKS = 4
FADE_IN_TICKS = 20
_MOST_CALM_TICKS = 100
# The running means remember this share of an episode, and at least this many ticks.
_MEMORY = 1 / 8
_LEAST_MEMORY_TICKS = 4
# A quiet loop counts as having this change of set point, in spans.
_LEAST_DEMAND = 0.1
# An error of this many spans should move a reading.
_STUCK_ERROR = 0.02
# A difference counts as at most this many spans, so that one wild reading is soon forgotten.
_LARGEST_DIFFERENCE = 3
# The ceiling of a reading lies this share of its range beyond what was seen, and any other this factor above.
_SPARE_RANGE = 0.15
_SPARE_FACTOR = 1.5
# A reading that is this many spans past its limit is out of range, however wide that range is.
_SPARE_LIMIT = 0.01
_LEAST_SWING = 0.01
_LEAST_ERROR = 0.1
_LEAST_STUCK_TICKS = 3
_BLOCK_EPISODES = 50


class Envelope(NamedTuple):
    """What a loop did on the episodes that it was accepted on. It is saved with the policy."""

    ticks: int
    """An episode has this many."""
    ceilings: tuple[float, ...]
    """There is one for each of the monitor's indicators."""

    @classmethod
    def unbounded(cls, spec: ControllerSpec, ticks: int) -> "Envelope":
        tracked = len(spec.tracked)
        count = 2 * (len(spec.outputs) + tracked) + (tracked + len(spec.inputs)) + (1 + tracked)
        return cls(ticks, (LARGEST_READING,) * count)

    def including(self, other: "Envelope") -> "Envelope":
        return self._replace(ceilings=tuple(map(max, self.ceilings, other.ceilings)))


class FallbackMonitor(PlainModule):
    """It compares indicators of trouble with their ceilings, and says how much of the correction to take away."""

    ceilings: Any
    rate: Any
    """The running means move by this share at each tick."""
    calm_ticks: Any
    """The correction fades in again after this many ticks without an alarm."""
    outputs: Scaling
    tracked: Scaling
    inputs: Scaling

    @classmethod
    def of(cls, spec: ControllerSpec, envelope: Envelope) -> Self:
        return cls(
            np.array(envelope.ceilings, float),
            np.array(1 / max(_MEMORY * envelope.ticks, _LEAST_MEMORY_TICKS)),
            np.array(min(envelope.ticks, _MOST_CALM_TICKS), float),
            Scaling.of(spec.outputs),
            Scaling.of(spec.tracked_outputs),
            Scaling.of(spec.inputs),
        )

    def start(self) -> dict[str, Any]:
        tracked = len(self.tracked.names)
        sizes = dict.fromkeys(("setpoints", "stuck"), tracked)
        sizes |= dict.fromkeys(("last", "swing", "drift"), tracked + len(self.inputs.names))
        sizes |= dict.fromkeys(("has_begun", "demand", "error", "faded", "wait", "cause"), 1)
        return {name: np.zeros(size, np.float32) for name, size in sizes.items()}

    def restart(self, state: dict[str, Array]) -> dict[str, Any]:
        """After a command that was not its own, the correction fades in."""
        return state | {"faded": np.ones(1, np.float32), "has_begun": np.zeros(1, np.float32)}

    def step(self, state: dict[str, Array], readings: Mapping[str, Array], last_command: Array) -> dict[str, Array]:
        """Give the next state, in which `faded` is the share of the correction that is taken away."""
        indicators, state = self.indicators(state, readings, last_command)
        cause = jnp.zeros(1)
        end = len(self.ceilings)
        for status, values in reversed(indicators.items()):  # so the first cause has the last word
            alarms = jnp.where(values > self.ceilings[end - len(values) : end], 1.0, 0.0).sum()
            cause = jnp.where(alarms > 0, float(status), cause)
            end -= len(values)
        wait = jnp.where(cause > 0, self.calm_ticks, jnp.maximum(state["wait"] - 1, 0))
        faded = jnp.clip(state["faded"] + jnp.where(wait > 0, 1 / FADE_OUT_TICKS, -1 / FADE_IN_TICKS), 0, 1)
        cause = jnp.where(wait > 0, jnp.where(state["cause"] > 0, state["cause"], cause), 0.0)
        return state | {"wait": wait, "faded": faded, "cause": cause}

    def indicators(
        self, state: dict[str, Array], readings: Mapping[str, Array], last_command: Array
    ) -> tuple[dict[Status, Array], dict[str, Array]]:
        """Give the indicators, by the trouble that they show, and the next running means. Each grows with trouble."""
        outputs = self.outputs.scaled(self.outputs.values(readings))
        controlled = self.tracked.scaled(self.tracked.values(readings))
        setpoints = self.tracked.scaled(self.tracked.setpoints(readings))
        errors = _bounded(setpoints - controlled)
        now = jnp.concatenate([controlled, self.inputs.scaled(last_command)])
        moves = state["has_begun"] * jnp.clip(now - state["last"], -1, 1)
        # Errors and swings are judged beside what the set points have lately asked for.
        asked = jnp.where(state["has_begun"] > 0, _bounded(setpoints - state["setpoints"]), errors).sum()
        is_still = jnp.where(jnp.abs(moves[: len(errors)]) > 0, 0.0, jnp.where(errors > _STUCK_ERROR, 1.0, 0.0))
        after = state | {
            "has_begun": jnp.ones_like(state["has_begun"]),
            "setpoints": setpoints,
            "last": now,
            "demand": (1 - self.rate / 2) * state["demand"] + asked,
            "error": state["error"] + self.rate * (errors.sum() - state["error"]),
            "swing": state["swing"] + self.rate * (jnp.abs(moves) - state["swing"]),
            "drift": state["drift"] + self.rate * (moves - state["drift"]),
            "stuck": is_still * (state["stuck"] + 1),
        }
        demand = after["demand"] + _LEAST_DEMAND
        levels = jnp.concatenate([outputs, setpoints])
        indicators = {
            Status.OUT_OF_RANGE: jnp.concatenate([levels, -levels]),
            Status.OSCILLATING: (after["swing"] - jnp.abs(after["drift"])) / demand,
            Status.TRACKING_POORLY: jnp.concatenate([after["error"] / demand, after["stuck"]]),
        }
        return indicators, after


def envelope_of(spec: ControllerSpec, ticks: int, readings: Mapping[str, np.ndarray], commands: np.ndarray) -> Envelope:
    """Measure it on episodes in which all went well. The arrays are [episode, tick, ...]."""
    monitor = FallbackMonitor.of(spec, Envelope.unbounded(spec, ticks))
    rest = np.broadcast_to(spec.guard.rest, commands[:, :1].shape)
    last_commands = np.concatenate([rest, commands[:, :-1]], 1)
    levels, swings, tracking = _largest_indicators(
        monitor, {name: readings[name] for name in spec.scalars}, last_commands
    )
    widths = np.tile(levels.reshape(2, -1).sum(0), 2)
    least = [_LEAST_ERROR, *[spec.delay_ticks + _LEAST_STUCK_TICKS] * len(spec.tracked)]
    ceilings = [
        np.minimum(levels + _SPARE_RANGE * np.maximum(widths, 1), np.maximum(levels, _limits(spec)) + _SPARE_LIMIT),
        np.maximum(_SPARE_FACTOR * swings, _LEAST_SWING),
        np.maximum(_SPARE_FACTOR * tracking, least),
    ]
    return Envelope(ticks, tuple(np.concatenate(ceilings).tolist()))


def _largest_indicators(
    monitor: FallbackMonitor, readings: dict[str, np.ndarray], last_commands: np.ndarray
) -> list[np.ndarray]:
    """Episodes are taken in blocks of one size, so that their number decides nothing that is compiled."""
    count = len(last_commands)
    block = 1 if count == 1 else _BLOCK_EPISODES
    found = []
    for first in range(0, count, block):
        rows = np.minimum(first + np.arange(block), count - 1)
        found.append(_largest_in_block(monitor, *jax.tree.map(lambda x, rows=rows: x[rows], (readings, last_commands))))
    return [np.max([each[status] for each in found], 0) for status in sorted(found[0])]


@partial(jit, effort=Effort.SOME)
def _largest_in_block(
    monitor: FallbackMonitor, readings: dict[str, Array], last_commands: Array
) -> dict[Status, Array]:
    def tick(state: dict[str, Array], row: tuple[dict[str, Array], Array]) -> tuple[Any, Any]:
        indicators, state = monitor.indicators(state, *row)
        return state, indicators

    indicators = jax.vmap(lambda *rows: jax.lax.scan(tick, monitor.start(), rows)[1])(readings, last_commands)
    return {status: values.max((0, 1)) for status, values in indicators.items()}


def _limits(spec: ControllerSpec) -> np.ndarray:
    """Give the task's limits in the order and the scale of the indicators of being out of range."""
    known = {name: ends for name, *ends in spec.limits}
    ends = np.array([known.get(each.name, (None, None)) for each in spec.outputs], float)
    of_setpoints = np.full(len(spec.tracked), np.nan)
    low, high = (np.append(Scaling.of(spec.outputs).scaled(each), of_setpoints) for each in ends.T)
    return np.nan_to_num(np.concatenate([high, -low]), nan=np.inf)


def _bounded(differences: Array) -> Array:
    return jnp.minimum(jnp.abs(differences), _LARGEST_DIFFERENCE)
