"""A linear plant, stepped exactly however stiff it is."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array

from surefoot._control.plants.dead_time import DeadTime
from surefoot._control.plants.dynamics import Drive, Dynamics, Rates
from surefoot._control.plants.summation import Vector, added, value_of, vector_of
from surefoot._control.plants.within_tick import WithinTick
from surefoot._control.systems.realization import Realization, realization_of, well_conditioned
from surefoot.errors import SettingError


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Linear(Dynamics):
    """Its inputs are the commands and then the disturbances. Its state is x, and the command that feeds through.

    Attributes:
        a: In a tick, x changes by a·x + b·u. The change keeps digits that x's next value would lose.
        b: See `a`.
        c: The outputs are c·x + d·u.
        d: See `c`.
        fractions: The shares of a tick on which a dead time can end.
        b_of_newer: For each of those, the part of `b` that belongs to the rest of the tick.
        within: The outputs between two ticks, if the system is continuous.
        rest: The command before the start.
        disturbances: Their names.
        outputs: Their names.
        is_discrete: It is true where a command feeds through at the very sample at which it arrives.
        is_compensated: It is true where x keeps its rounding errors.
        rates: If the system is continuous, its own a and b, with a tick as the unit of time.
    """

    a: Any
    b: Any
    c: Any
    d: Any
    fractions: Any
    b_of_newer: Any
    within: WithinTick | None
    rest: Any
    disturbances: tuple[str, ...] = eqx.field(static=True)
    outputs: tuple[str, ...] = eqx.field(static=True)
    is_discrete: bool = eqx.field(static=True)
    is_compensated: bool = eqx.field(static=True)
    rates: Any = None

    @classmethod
    def of(
        cls,
        system: Any,
        dt: float,
        inputs: Mapping[str, int],
        outputs: Mapping[str, int],
        dead_time: DeadTime,
        rest: np.ndarray,
    ) -> "Linear":
        """`inputs` give the system's place of each command and then each disturbance, and `outputs` of each output."""
        a, b, c, d = realization_of(system, dt)
        columns = list(inputs.values())
        rows = list(outputs.values())
        chosen = Realization(a, b[:, columns], c[rows], d[np.ix_(rows, columns)])
        return cls.of_realization(chosen, period_of(system, dt), dt, list(inputs), list(outputs), dead_time, rest)

    @classmethod
    def of_realization(
        cls,
        realization: Realization,
        period: float | None,
        dt: float,
        names: Sequence[str],
        outputs: Sequence[str],
        dead_time: DeadTime,
        rest: np.ndarray,
    ) -> "Linear":
        """`names` are those of the commands and then the disturbances. Only a discrete system has a `period`."""
        samples = _samples_in_a_tick(dt, period, dead_time) if period else None
        chosen, was_unsound = well_conditioned(realization)
        if period:
            _check_feedthrough(chosen.d, names, dead_time, period)
        a, b = _change_over(chosen, 1, samples)
        b_of_newer = np.array([_change_over(chosen, 1 - fraction, samples)[1] for fraction in dead_time.fractions])
        return cls(
            a=a,
            b=b,
            c=chosen.c,
            d=chosen.d,
            fractions=dead_time.fractions,
            b_of_newer=b_of_newer,
            within=None
            if period
            else WithinTick.of(chosen, dead_time.fractions, partial(_change_over, chosen, samples=None)),
            rest=rest,
            disturbances=tuple(names[len(rest) :]),
            outputs=tuple(outputs),
            is_discrete=bool(period),
            is_compensated=was_unsound,
            rates=None if period else (chosen.a, chosen.b),
        )

    def start(self, starts: dict[str, Any], parameters: dict[str, Any], slot: Array) -> tuple[Vector, Array]:
        return vector_of(jnp.zeros(len(self.a)), self.is_compensated), jnp.asarray(self.rest, float)

    def advance(self, state: tuple[Vector, Array], drive: Drive, parameters: dict[str, Any]) -> tuple[Vector, Array]:
        x, _ = state
        place = self._places(drive)
        of_newer = jnp.asarray(self.b_of_newer)[place, :, np.arange(len(place))]
        with jax.default_matmul_precision("highest"):
            change = self.a @ value_of(x) + self.b @ self._with_disturbances(drive.older, parameters)
            change += (drive.newer - drive.older) @ of_newer
        # A continuous plant is read just before a command arrives.
        return added(x, change), drive.coming if self.is_discrete else drive.newer

    def signals(self, state: tuple[Vector, Array], parameters: dict[str, Any]) -> dict[str, Array]:
        x, command = state
        with jax.default_matmul_precision("highest"):
            outputs = self.c @ value_of(x) + self.d @ self._with_disturbances(command, parameters)
        return dict(zip(self.outputs, outputs, strict=True))

    @property
    def is_known_between_ticks(self) -> bool:
        return self.within is not None

    def between_ticks(self, state: tuple[Vector, Array], drive: Drive, parameters: dict[str, Any]) -> dict[str, Array]:
        return self._at_moments(cast(WithinTick, self.within), state, drive, parameters)

    def signals_within(
        self, state: tuple[Vector, Array], after: Any, drive: Drive, parameters: dict[str, Any], share: Array
    ) -> dict[str, Array]:
        if self.within is None:
            return super().signals_within(state, after, drive, parameters, share)
        moments, of_state, of_older, of_newer = map(jnp.asarray, self.within)
        row = jnp.abs(moments - share).argmin()[None]
        one = WithinTick(moments[row], of_state[row], of_older[row], of_newer[:, row])
        return {name: values[0] for name, values in self._at_moments(one, state, drive, parameters).items()}

    def known_at(self, shares: np.ndarray) -> "Linear":
        if self.rates is None:
            return self
        a, b = self.rates
        system = Realization(a, b, self.c, self.d)
        within = WithinTick.of(system, self.fractions, partial(_change_over, system, samples=None), shares)
        return dataclasses.replace(self, within=within)

    def compensated(self) -> "Linear":
        return dataclasses.replace(self, is_compensated=True)

    def as_rates(self) -> Rates | None:
        if self.rates is None:
            return None
        a, b = self.rates
        return Rates(dataclasses.replace(self, a=a, b=b), len(a) + np.arange(len(self.rest)))

    def identity(self) -> object:
        return self.a, self.b, self.c, self.d

    def _at_moments(
        self, within: WithinTick, state: tuple[Vector, Array], drive: Drive, parameters: dict[str, Any]
    ) -> dict[str, Array]:
        place = self._places(drive)
        of_newer = jnp.asarray(within.of_newer)[place, :, :, np.arange(len(place))]
        with jax.default_matmul_precision("highest"):
            outputs = within.of_state @ value_of(state[0])
            outputs += within.of_older @ self._with_disturbances(drive.older, parameters)
            outputs += jnp.tensordot(drive.newer - drive.older, of_newer, 1)
        return dict(zip(self.outputs, outputs.T, strict=True))

    def _places(self, drive: Drive) -> Array:
        """Give the place in `fractions` of each input's dead time."""
        return jnp.abs(self.fractions[:, None] - drive.fraction).argmin(0)

    def _with_disturbances(self, command: Array, parameters: dict[str, Any]) -> Array:
        return jnp.append(command, jnp.array([parameters[name] for name in self.disturbances]))


def period_of(system: Any, dt: float) -> float | None:
    """Give the time between a system's samples, or `None` if it is continuous."""
    return dt if system.dt is True else system.dt or None


def _samples_in_a_tick(dt: float, period: float, dead_time: DeadTime) -> int:
    samples = max(round(dt / period), 1)
    if not math.isclose(dt / period, samples, rel_tol=1e-6):
        raise SettingError(f"dt ({dt:g}) must be a whole multiple of the discrete system's own, {period:g}.")
    ends = samples * dead_time.fractions
    # A dead time is kept to a millionth of a tick.
    if not np.allclose(ends, np.round(ends), rtol=0, atol=1e-4 + 1e-6 * samples):
        raise SettingError(f"delay must be one whole multiple of the discrete system's dt, {period:g}.")
    return samples


def _check_feedthrough(d: np.ndarray, inputs: Sequence[str], dead_time: DeadTime, period: float) -> None:
    for name, column, delay in zip(inputs, d.T, dead_time.ranges, strict=False):
        if column.any() and delay.low == 0:
            raise SettingError(
                f"The discrete system has direct feedthrough from {name}: a reading would depend on the command that "
                f"is computed from it. Give that input a delay of at least one sample, {period:g}, or remove its D."
            )


def _change_over(system: Realization, share: float, samples: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Give the change that the state and a held input each cause in a share of a tick."""
    states, inputs = system.b.shape
    # Large entries of b would only make the exponential take more squarings, and lose digits.
    sizes = np.ldexp(1.0, np.frexp(np.abs(system.b).max(0, initial=0))[1])
    block = np.zeros((states + inputs, states + inputs))
    block[:states] = np.hstack([system.a, system.b / sizes])
    identity = np.eye(len(block))
    if samples is None:
        transition = scipy.linalg.expm(share * block)
    else:
        transition = np.linalg.matrix_power(identity + block, round(share * samples))
    change = (transition - identity)[:states]
    return change[:, :states], change[:, states:] * sizes
