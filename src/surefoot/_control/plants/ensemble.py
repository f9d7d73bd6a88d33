"""The dynamics of a plant that was found from a log: an ensemble of predictors."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.plants.dynamics import Drive, Dynamics
from surefoot._control.plants.predictor import Past, Predictor, Weights
from surefoot._control.ranges import Range
from surefoot._core.arrays import take_rows
from surefoot._core.units import Units

# This parameter chooses an episode's member.
MEMBER = "member"
# This start chooses the moment of the log at which an episode begins.
MOMENT = "moment"
# A start must be this share of the starts' range away from a limit.
_CLEAR_OF_A_LIMIT = 0.1


def gain_of(name: str) -> str:
    return f"{name}_gain"


def load_of(name: str) -> str:
    return f"{name}_load"


class Visited(NamedTuple):
    """Files of format 1 have this record of where their log has been. It is a part of the digest that runs keep."""

    ranges: Any
    centres: Any
    radius: Any


def recent_inputs(past: Past, taps: np.ndarray, inputs: Units) -> Any:
    """Give each input after its shortest dead time, since a newer command may already be on its way."""
    first_taps = np.searchsorted(taps[:, 0], np.arange(len(inputs.means)))
    return inputs.raw(past.tap_means[1, first_taps])


class Learnt(NamedTuple):
    """All the arrays of an ensemble. Its inputs are the commands and then the disturbances."""

    predictor: Predictor
    members: Weights
    """The members' weights are stacked."""
    starts: Past
    """These are stacked moments of the log. The first is a calm one near its middle."""
    inputs: Units
    outputs: Units
    rest: Any
    taps: Any
    """Each row has a tap's input and its dead time in ticks."""
    visited: Visited | None = None


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Ensemble(Dynamics):
    """Each episode has one member. No model is exact, so its inputs also have a gain and a load."""

    learnt: Learnt
    commands: tuple[str, ...]
    disturbances: tuple[str, ...]
    outputs: tuple[str, ...]

    @property
    def shortest_delays(self) -> np.ndarray:
        """Each input has one. Those of the commands are left to the plant, so that a controller knows of them."""
        places, delays = self.learnt.taps.T
        of_commands = [delays[places == place].min() for place in range(len(self.commands))]
        return np.array(of_commands + [0] * len(self.disturbances))

    @property
    def calm(self) -> np.ndarray:
        """These are the inputs and then the outputs at a calm moment near the middle of the log."""
        return np.append(self.learnt.rest, self.learnt.outputs.raw(self.learnt.starts.outputs[0]))

    def start(self, starts: dict[str, Any], parameters: dict[str, Any], slot: Array) -> tuple[Past, Array]:
        line = jnp.tile(self._standard(self.earlier_command(starts, None), parameters), (self._ages.max() + 1, 1))
        return _chosen(self.learnt.starts, starts[MOMENT]), line

    def advance(self, state: tuple[Past, Array], drive: Drive, parameters: dict[str, Any]) -> tuple[Past, Array]:
        line = jnp.concatenate([self._standard(drive.mean, parameters)[None], state[1]])[:-1]
        weights = _chosen(self.learnt.members, parameters[MEMBER])
        taps = line[self._ages, self.learnt.taps[:, 0]]
        with jax.default_matmul_precision("highest"):
            return self.learnt.predictor.advanced(weights, state[0], taps), line

    def signals(self, state: tuple[Past, Array], parameters: dict[str, Any]) -> dict[str, Array]:
        return dict(zip(self.outputs, self.learnt.outputs.raw(state[0].outputs), strict=True))

    def starting_within(self, limits: Mapping[str, Range]) -> "Ensemble":
        learnt = self.learnt
        is_clear = are_clear(learnt.outputs.raw(learnt.starts.outputs), self.outputs, limits)
        kept = np.resize(np.flatnonzero(is_clear), len(is_clear))
        return dataclasses.replace(self, learnt=learnt._replace(starts=take_rows(learnt.starts, kept)))

    def earlier_command(self, starts: dict[str, Any], rest: Any) -> Array:
        past = _chosen(self.learnt.starts, starts[MOMENT])
        return recent_inputs(past, self.learnt.taps, self.learnt.inputs)[: len(self.commands)]

    def identity(self) -> object:
        return self.learnt

    @contextlib.contextmanager
    def precise(self) -> Iterator["Ensemble"]:
        with jax.enable_x64(True):
            yield self._copy

    @functools.cached_property
    def _copy(self) -> "Ensemble":
        """Compiled code is kept under an ensemble's identity, so one copy serves every use of double precision."""
        return dataclasses.replace(self, learnt=copy.deepcopy(self.learnt))

    @property
    def _ages(self) -> np.ndarray:
        return self.learnt.taps[:, 1] - self.shortest_delays[self.learnt.taps[:, 0]]

    def _standard(self, command: Array, parameters: dict[str, Any]) -> Array:
        gains = jnp.array([parameters[gain_of(name)] for name in self.commands])
        loads = jnp.array([parameters[load_of(name)] for name in self.commands])
        measured = jnp.array([parameters[name] for name in self.disturbances])
        rest = self.learnt.rest[: len(self.commands)]
        return self.learnt.inputs.standard(jnp.append(rest + gains * (command - rest) + loads, measured))


def are_clear(levels: np.ndarray, outputs: Sequence[str], limits: Mapping[str, Range]) -> np.ndarray:
    """Flag the starts, given as [start, output], that are clear of the limits. If none is, all are flagged."""
    is_clear = np.ones(len(levels), bool)
    for name, own in zip(outputs, levels.T, strict=True):
        low, high = limits.get(name, (-np.inf, np.inf))
        spare = _CLEAR_OF_A_LIMIT * min(np.ptp(own), high - low)
        is_clear &= (low + spare <= own) & (own <= high - spare)
    return is_clear | ~is_clear.any()


def index_of(value: Any, count: int) -> Any:
    """Give the index of a value that was drawn between 0 and the count."""
    return jnp.clip(jnp.floor(value), 0, count - 1).astype(np.int32)


def _chosen(stacked: Any, value: Array) -> Any:
    return take_rows(jax.tree.map(lambda x: jnp.asarray(x, float), stacked), index_of(value, len(stacked[0])))
