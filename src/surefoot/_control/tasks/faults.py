"""The ways in which a scenario may make the loop differ from the one that was described."""

from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from surefoot._control.controllers.guard import Guard, saturated
from surefoot._control.plain_module import PlainModule

NEVER = 2**24
KICK_TICKS = 3
# A perturbation's delay counts as none under this many ticks, where its all-pass filter would ring.
_LEAST_DELAY_TICKS = 0.1
# A perturbation adds at most this share of an input's range. That shows a thin margin, and keeps large moves bold.
_MOST_ADDED = 0.03


class Fault(PlainModule):
    """A fault stands between the controller and the plant. This one changes nothing, and so compiles to nothing."""

    def start(self, command: Array, outputs: int) -> PyTree:
        """Give its first state, from the command that was applied before the start."""
        return None

    def sensed(self, state: PyTree, tick: Array, readings: Array, setpoints: Array) -> tuple[Array, PyTree]:
        """Give the readings that the controller is shown. An output with no set point has its reading as one."""
        return readings, state

    def actuated(self, state: PyTree, tick: Array, command: Array, last: Array, guard: Guard) -> tuple[Array, PyTree]:
        """Give the command that is sent to the plant."""
        return command, state


class Substitution(Fault):
    """It sends the plant another signal in the command's place, which is how a linearisation breaks the loop."""

    sent: Any

    def actuated(self, state: PyTree, tick: Array, command: Array, last: Array, guard: Guard) -> tuple[Array, PyTree]:
        return self.sent, state


class Tampering(Fault):
    """A review's experiments tamper with the actuators and the sensors, from the tick `begins`.

    Attributes:
        begins: The first tick of the fault.
        gain: A factor on each command's distance from its pivot.
        pivot: The command that the gain leaves as it is.
        delay: A further dead time for each input, in ticks.
        lag: Where it is not 0, an all-pass filter takes that dead time's place, and delays slow moves so many ticks.
        kick: What is added to each command at first.
        kick_ticks: The kick lasts this many ticks.
        stuck: It is 1 for each output whose reading stands still.
        push: From `push_at`, each reading shows this error, and from `reverse_at` the opposite one.
        lost_at: From this tick on, whatever `begins` is, every reading is NaN.
        most_delay: No further dead time is longer than this many ticks.
    """

    begins: Any
    gain: Any
    pivot: Any
    delay: Any
    lag: Any
    kick: Any
    kick_ticks: Any
    stuck: Any
    push: Any
    push_at: Any
    reverse_at: Any
    lost_at: Any
    most_delay: int = eqx.field(static=True)

    @classmethod
    def none(cls, count: int, rest: np.ndarray, outputs: int, most_delay: int) -> Self:
        """Make one for each of `count` scenarios, which never begins."""
        never = np.full(count, NEVER, np.int32)
        of_inputs = np.zeros((count, len(rest)), np.float32)
        of_outputs = np.zeros((count, outputs), np.float32)
        return cls(
            begins=never,
            gain=of_inputs + 1,
            pivot=of_inputs + rest.astype(np.float32),
            delay=of_inputs,
            lag=of_inputs,
            kick=of_inputs,
            kick_ticks=np.full(count, KICK_TICKS, np.int32),
            stuck=of_outputs,
            push=of_outputs,
            push_at=never,
            reverse_at=never,
            lost_at=never,
            most_delay=most_delay,
        )

    def start(self, command: Array, outputs: int) -> dict[str, Array]:
        commands = jnp.tile(command, (self.most_delay + 1, 1))
        return {"readings": jnp.zeros(outputs), "commands": commands, "lagged": command}

    def sensed(self, state: PyTree, tick: Array, readings: Array, setpoints: Array) -> tuple[Array, PyTree]:
        readings = jnp.where((self.stuck > 0) & (tick > self.begins), state["readings"], readings)
        error = self.push * (tick >= self.push_at) * jnp.where(tick < self.reverse_at, 1, -1)
        shown = jnp.where(self.reverse_at < NEVER, setpoints - error, readings)
        return jnp.where(tick < self.lost_at, shown, jnp.nan), state | {"readings": readings}

    def actuated(self, state: PyTree, tick: Array, command: Array, last: Array, guard: Guard) -> tuple[Array, PyTree]:
        # The commands stay in place in a ring, so a tick costs no more where the ring is long.
        count = len(state["commands"])
        commands = state["commands"].at[tick % count].set(command)
        whole = jnp.floor(self.delay).astype(int)
        rows = (tick - whole - np.arange(2)[:, None]) % count
        newer, older = jnp.take_along_axis(commands, rows, 0, mode="promise_in_bounds")
        delayed = newer + (self.delay - whole) * (older - newer)
        lagged = jnp.where(self.lag > 0, _all_pass(command, last, state["lagged"], self.lag), command)
        late = jnp.where(self.lag > 0, lagged, delayed)
        tampered = self.pivot + self.gain * (late - self.pivot) + self.kick * (tick < self.begins + self.kick_ticks)
        return jnp.where(tick < self.begins, command, tampered), state | {"commands": commands, "lagged": lagged}


class Perturbation(Fault):
    """Training meets these faults, or it would spend all of the loop's margins on a slightly lower cost.

    Attributes:
        gain: A factor on small moves of each command about its running mean.
        delay: A further dead time for those moves, in ticks, by an all-pass filter.
        mean_rate: The running mean moves by this share at each tick.
        is_whole: Where it is true, the gain is on large moves too, and the actuators' bounds do not take it back.
        first_command: The controller starts as if this had been its last command, and not the guard's usual one.
    """

    gain: Any
    delay: Any
    mean_rate: Any
    is_whole: Any
    first_command: Any = None

    def start(self, command: Array, outputs: int) -> dict[str, Array]:
        return {"delayed": command, "mean": command}

    def actuated(self, state: PyTree, tick: Array, command: Array, last: Array, guard: Guard) -> tuple[Array, PyTree]:
        filtered = _all_pass(command, last, state["delayed"], self.delay)
        delayed = jnp.where(self.delay < _LEAST_DELAY_TICKS, command, filtered)
        mean = state["mean"] + self.mean_rate * (delayed - state["mean"])
        most = _MOST_ADDED * (guard.high - guard.low)
        amplified = mean + self.gain * (delayed - mean)
        gentle = saturated(command + saturated(amplified - command, -most, most), guard.low, guard.high)
        return jnp.where(self.is_whole, amplified, gentle), {"delayed": delayed, "mean": mean}


def _all_pass(command: Array, last: Array, last_output: Array, ticks: Any) -> Array:
    """Give the next output of a filter whose gain is 1, and whose phase lags by 2·atan(ticks·tan(ω/2))."""
    return last + (1 - ticks) / (1 + ticks) * (command - last_output)
