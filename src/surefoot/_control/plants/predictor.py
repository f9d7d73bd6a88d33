"""A model of a plant whose state is made of its own past signals, so that a log gives that state at every row.

The outputs move by a linear map and a small network. Both see each output and each delayed input, and how far these
stand from their running means over several times. All is in standard deviations of the log.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array


class Past(NamedTuple):
    outputs: Any
    output_leads: Any
    """[time scale, output]: how far each is ahead of its running mean."""
    tap_means: Any
    """[time scale, tap]. A tap is an input after one of its dead times."""


class Weights(NamedTuple):
    linear: Any
    """[feature and 1, output]"""
    inner: Any
    """[feature and 1, unit]"""
    outer: Any
    """[unit, output]"""
    schedule: Any
    """[output, output]: the logarithm of a factor on each move, by the levels. So a tank's area may vary."""


class Predictor(NamedTuple):
    """All but the weights, in which the members of an ensemble differ."""

    rates: Any
    """Of the running means, [time scale, 1]."""
    centres: Any
    spreads: Any
    """Of the features."""
    low: Any
    high: Any
    """Of the standardised features. Beyond what the log showed, only the linear map goes on."""
    move: Any
    """The usual size of each output's move."""
    surprise: Any
    """That of what a linear map leaves of it."""
    floors: Any
    ceilings: Any
    """Of each output, where the log shows it to stop, as an overflowing tank does."""

    def advanced(self, weights: Weights, past: Past, taps: Array) -> Past:
        seen = (features(past, taps) - self.centres) / self.spreads
        known = jnp.clip(seen, self.low, self.high)
        hidden = jnp.tanh(known @ weights.inner[:-1] + weights.inner[-1])
        move = self.move * (seen @ weights.linear[:-1] + weights.linear[-1]) + self.surprise * (hidden @ weights.outer)
        move *= jnp.exp(known[: len(move)] @ weights.schedule)
        return moved(past, jnp.clip(move, self.floors - past.outputs, self.ceilings - past.outputs), taps, self.rates)


def moved(past: Past, move: Any, taps: Any, rates: Any) -> Past:
    means = past.tap_means + rates * (taps - past.tap_means)
    return Past(past.outputs + move, (1 - rates) * past.output_leads + move, means)


def features(past: Past, taps: Any, xp: Any = jnp) -> Any:
    """Of one row, or of many."""
    parts = past.outputs, past.output_leads, taps, taps[..., None, :] - past.tap_means
    return xp.concatenate([part.reshape(*taps.shape[:-1], -1) for part in parts], -1)
