"""What a tick of a task costs."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.controllers.spec import ControllerSpec, Scaling
from surefoot._control.plain_module import PlainModule
from surefoot._control.tasks.scales import Scales
from surefoot._control.tasks.stake import Stake, measured_stake

_EXCESS_WEIGHT = 100.0
# The plant is lost once an error is this many times the largest that a set point can cause, or a limit is passed by
# this many spans.
LOST_AT = 20.0


class Score(NamedTuple):
    cost: Array
    excess: Array
    """This is the largest excess over a limit, in that limit's span. It is below 0 while all are kept."""
    is_near: Array
    """It is false where the plant has run away."""


class OwnCosts(NamedTuple):
    """What the user has said of the cost, beside the set points and the limits."""

    of_a_tick: Callable[..., Any] | None
    terminal: Callable[..., Any] | None
    weights: dict[str, float]


class Cost(PlainModule):
    """A tick costs its errors, its moves, its excesses over the limits, and whatever the user adds.

    Attributes:
        tracked: The outputs that have a set point.
        farthest: The error of each, in spans, at which the plant is lost.
        inputs: The actuators.
        move_cost: The weight of a move across an input's whole range.
        limited: The names of the signals that have a limit.
        low: The lower end of each limit.
        high: The upper end of each limit.
        limit_spans: The span of each limit.
        own: The user's function of `(x, u, p)`, if any.
        terminal: The user's function of `(x, p)` after the last tick, if any.
        last_tick: The number of that tick.
        weights: The weight of each error, unless all are 1.
        stake: How much of the user's costs a controller can change.
        unit: A tick's share of the stake. The excesses are weighed in it, and with no set point so are the moves.
    """

    tracked: Scaling
    farthest: Any
    inputs: Scaling
    move_cost: Any
    limited: tuple[str, ...] = eqx.field(static=True)
    low: Any
    high: Any
    limit_spans: Any
    own: Callable[..., Any] | None = eqx.field(static=True)
    terminal: Callable[..., Any] | None = eqx.field(static=True)
    last_tick: Any
    weights: Any
    stake: Stake
    unit: Any

    @classmethod
    def of(cls, spec: ControllerSpec, scales: Scales, move_cost: float, own: OwnCosts, ticks: int) -> Self:
        weights = np.array([own.weights.get(name, 1.0) for name in spec.tracked])
        cost = cls(
            tracked=Scaling.of(spec.tracked_outputs),
            farthest=LOST_AT * np.array([scales.reach(name) for name in spec.tracked], float),
            inputs=Scaling.of(spec.inputs),
            move_cost=np.array(move_cost, float),
            limited=tuple(scales.limits),
            low=np.array([limit.low for limit in scales.limits.values()]),
            high=np.array([limit.high for limit in scales.limits.values()]),
            limit_spans=np.array([scales.span_of_limit(name) for name in scales.limits]),
            own=own.of_a_tick,
            terminal=own.terminal,
            last_tick=np.array(ticks - 1, np.int32),
            weights=weights if own.weights else None,
            stake=Stake.none(),
            unit=np.ones(()),
        )
        if spec.tracked and own.terminal is None:
            return cost
        stake = measured_stake(cost, scales.calibration, ticks)
        least_unit = 1.0 if spec.tracked else 0.0
        return dataclasses.replace(cost, stake=stake, unit=np.array(max(stake.amount / ticks, least_unit)))

    @property
    def has_bills(self) -> bool:
        return self.own is not None or self.terminal is not None

    @property
    def of_a_lost_plant(self) -> Array:
        """No tick costs more than this before the plant is lost, unless the user's own cost is unusually high."""
        limits = len(self.limited) if self.tracked.names else max(len(self.limited), 1)
        return self._weighted(self.farthest) + self.unit * _EXCESS_WEIGHT * LOST_AT * limits + self.stake.dearest_tick

    def extras(self) -> dict[str, Any]:
        """Describe the weights and the terminal cost for a record. A task that has neither keeps its digest."""
        extras: dict[str, Any] = {}
        if self.weights is not None:
            extras["weights"] = dict(zip(self.tracked.names, self.weights.tolist(), strict=True))
        if self.terminal is not None:
            extras["has_terminal_cost"] = True
        return extras

    def excesses(self, signals: Mapping[str, Array]) -> Array:
        """Give how far each limited signal is past its limit, in that limit's span."""
        limited = jnp.array([signals[name] for name in self.limited], float)
        return jnp.maximum(self.low - limited, limited - self.high) / self.limit_spans

    def bills(
        self, signals: Mapping[str, Array], parameters: Mapping[str, Array], command: Array, tick: Any
    ) -> dict[str, Array]:
        """Give the user's part of a tick's cost, by the figures that it counts towards."""
        bills = {}
        if self.own is not None:
            inputs = dict(zip(self.inputs.names, command, strict=True))
            bills["bill"] = jnp.reshape(self.own(dict(signals), inputs, dict(parameters)), ())
        if self.terminal is not None:
            is_last = tick == self.last_tick
            # Before the end it may have no slope, as a yield has none while nothing has been fed.
            at_the_end = {name: jnp.where(is_last, x, jax.lax.stop_gradient(x)) for name, x in signals.items()}
            bills["terminal_cost"] = jnp.where(is_last, jnp.reshape(self.terminal(at_the_end, dict(parameters)), ()), 0)
        return bills

    def __call__(
        self,
        signals: Mapping[str, Array],
        setpoints: Mapping[str, Array],
        parameters: Mapping[str, Array],
        command: Array,
        last_command: Array,
        tick: Any = -1,
    ) -> Score:
        errors = jnp.abs(self.tracked.values(setpoints) - self.tracked.values(signals)) / self.tracked.spans
        moves = jnp.abs(command - last_command) / self.inputs.spans
        excesses = self.excesses(signals)
        cost = self._weighted(errors)
        cost += self.move_cost * moves.sum() * (1 if self.tracked.names else self.unit)
        cost += self._excess_weight(tick) * jnp.maximum(excesses, 0).sum()
        for bill in self.bills(signals, parameters, command, tick).values():
            cost += bill
        excess = excesses.max(initial=-1.0)
        return Score(cost, excess, (errors < self.farthest).all() & (excess < LOST_AT))

    def _excess_weight(self, tick: Any) -> Any:
        """An excess at the end of a batch counts as if it had lasted throughout, or it might pay for itself."""
        weight = self.unit * _EXCESS_WEIGHT
        return weight if self.terminal is None else weight * jnp.where(tick == self.last_tick, self.last_tick + 1, 1)

    def _weighted(self, errors: Any) -> Any:
        return errors.sum() if self.weights is None else (self.weights * errors).sum()
