"""How much of the user's own cost a controller can change. That cost may be in any unit, and of any size or sign."""

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from surefoot._control.namespace import namespace_of
from surefoot._control.tasks.calibration import Calibration
from surefoot._core.arrays import take_rows
from surefoot._core.effort import Effort, jit

if TYPE_CHECKING:
    from surefoot._control.tasks.cost import Cost

# The cost is tried at this many of the states that random commands have led to.
_SAMPLES = 2048
# Tuning saves about this share of the spread between cheap ticks and dear ones.
_SAVED_SHARE = 0.25
# A large penalty compounds this many times, since a controller that ignores its criteria may gain many stakes by it.
_COMPOUNDING = 8


class Stake(NamedTuple):
    """All three are in the unit of the user's cost. They are 0 where the errors from set points give the scale.

    Attributes:
        usual: What an episode costs under random commands.
        amount: About how far a controller can move an episode's cost.
        dearest_tick: The most that a tick was seen to cost, with the terminal cost. It is at least 0.
    """

    usual: Any
    amount: Any
    dearest_tick: Any

    @classmethod
    def none(cls) -> "Stake":
        return cls(np.zeros(()), np.zeros(()), np.zeros(()))

    def size_of(self, cost: Any) -> Any:
        """Give the size of an episode's cost, of which penalties and tolerances are shares.

        The cost's own size would be 0 where a profit just pays a bill, and would grow with a fixed charge.
        """
        return abs(cost - self.usual) + self.amount

    def penalised(self, cost: Any, share: Any) -> Any:
        """Make a cost worse by a share of its size. The size follows it, so the cheaper of two stays the cheaper."""
        xp = namespace_of(cost, share, self.amount)
        amount = xp.where(self.amount > 0, self.amount, 1)
        distance = (cost - self.usual) / amount
        moved = xp.sinh(xp.arcsinh(distance) + _COMPOUNDING * xp.log1p(share / _COMPOUNDING))
        return xp.where(self.amount > 0, self.usual + amount * moved, cost + abs(cost) * share)


def measured_stake(cost: "Cost", calibration: Calibration, ticks: int) -> Stake:
    """Try the user's costs at the states of a calibration, under commands from the whole of their ranges."""
    rng = np.random.default_rng(0)
    visited = calibration.visited()
    count = len(jax.tree.leaves(visited)[0])
    signals, parameters = take_rows(visited, rng.integers(count, size=_SAMPLES))
    commands = cost.inputs.centres + cost.inputs.spans * rng.uniform(-0.5, 0.5, (_SAMPLES, len(cost.inputs.names)))
    bills = jax.device_get(_bills(cost, signals, parameters, commands))
    of_ticks = _finite(bills.get("bill"))
    at_the_end = _finite(bills.get("terminal_cost"))
    cheap, usual, dear = np.quantile(of_ticks, [0.1, 0.5, 0.9])
    # Few of the states are as far on as the end of a good batch, so the whole range of the terminal cost counts.
    amount = _SAVED_SHARE * (ticks * (dear - cheap or np.ptp(of_ticks)) + np.ptp(at_the_end))
    usual = ticks * usual + np.median(at_the_end)
    dearest_tick = max(dear + at_the_end.max(), 0)
    return Stake(np.array(usual), np.array(amount or abs(usual) or ticks, float), np.array(dearest_tick, float))


@partial(jit, effort=Effort.LEAST)
@partial(jax.vmap, in_axes=(None, 0, 0, 0))
def _bills(cost: "Cost", signals: dict[str, Array], parameters: dict[str, Array], command: Array) -> dict[str, Array]:
    return cost.bills(signals, parameters, command, cost.last_tick)


def _finite(values: np.ndarray | None) -> np.ndarray:
    """A cost that is not given, or that has no value at any of the states, counts as 0."""
    if values is None or not np.isfinite(values).any():
        return np.zeros(1)
    return values[np.isfinite(values)].astype(float)
