"""The one open-loop simulation. `Plant.simulate`, a task's calibration and the fit of parameters all run it."""

import dataclasses
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PyTree

from surefoot._control.plants.dynamics import Drive, Dynamics
from surefoot._core.arrays import select, stack, take_rows
from surefoot._core.effort import Effort, jit


class Stimulus(NamedTuple):
    """All that acts on a plant in one episode. Every array has a row for each tick.

    Attributes:
        drive: What reaches the plant.
        parameters: The parameters and the disturbances.
        is_restart: If it is given, it flags the ticks that do not go on from the tick before.
        restarts: The states from which those ticks begin.
    """

    drive: Drive
    parameters: dict[str, Any]
    is_restart: Any = None
    restarts: PyTree = None


class Steps(NamedTuple):
    """Each row of a stimulus lasts so many `ticks`, and equations are integrated over it in so many `substeps`."""

    substeps: Any
    ticks: Any = 1.0


class Response(NamedTuple):
    """The state and the signals as each tick begins, and the state as it ends."""

    state: PyTree
    signals: dict[str, Any]
    next_state: PyTree


def respond(dynamics: Dynamics, state: PyTree, stimulus: Stimulus, steps: Steps) -> Response:
    """Simulate one episode from a state. It can be traced and differentiated. `steps` have a row for each tick."""

    def tick(state: PyTree, row: tuple[Stimulus, Steps]) -> tuple[PyTree, Response]:
        now, steps = row
        if now.is_restart is not None:
            state = select(now.is_restart, now.restarts, state)
        signals = now.parameters | dynamics.signals(state, now.parameters)
        signals |= dynamics.late_readings(state, now.parameters)
        next_state = dynamics.with_steps(*steps).advance(state, now.drive, now.parameters)
        return next_state, Response(state, signals, next_state)

    if dynamics.is_compiled:
        return jax.lax.scan(tick, state, (stimulus, steps))[1]
    responses = []
    for index in range(len(steps.substeps)):
        state, response = tick(state, take_rows((stimulus, steps), index))
        responses.append(response)
    return stack(responses)


def steps_for(count: int, substeps: Any, ticks: float = 1.0) -> Steps:
    """Give `Steps` with a row for each of `count` ticks."""
    return Steps(np.zeros(count, np.int32) + substeps, np.full(count, float(ticks)))


@dataclasses.dataclass(frozen=True)
class OpenLoop:
    """It simulates stacked episodes, with code that is kept under the fingerprint. Use it under `Dynamics.precise`."""

    dynamics: Dynamics
    fingerprint: str

    @classmethod
    def of(cls, dynamics: Dynamics, parameters: Collection[str]) -> "OpenLoop":
        return cls(dynamics, dynamics.fingerprint(parameters))

    def with_numbers(self, **fields: Any) -> "OpenLoop":
        """Replace arrays of the dynamics, which compiles nothing anew."""
        dynamics: Any = self.dynamics
        return OpenLoop(dataclasses.replace(dynamics, **fields), self.fingerprint)

    def __call__(self, starts: dict[str, np.ndarray], stimuli: Stimulus, steps: Steps) -> Response:
        if self.dynamics.is_compiled:
            return jax.device_get(_episodes(self.fingerprint, self.dynamics, starts, stimuli, steps))
        episodes = []
        with self.dynamics.slots(1) as [slot]:
            for index in range(len(stimuli.drive.newer)):
                own_starts, stimulus = take_rows((starts, stimuli), index)
                episodes.append(_episode(self.dynamics, steps, slot, own_starts, stimulus))
        return stack(episodes)


def _episode(dynamics: Dynamics, steps: Steps, slot: Any, starts: dict[str, Any], stimulus: Stimulus) -> Response:
    state = dynamics.start(starts, take_rows(stimulus.parameters, 0), slot)
    return respond(dynamics, state, stimulus, steps)


@partial(jit, effort=Effort.LEAST, static_argnums=0)
def _episodes(
    fingerprint: str, dynamics: Dynamics, starts: dict[str, Array], stimuli: Stimulus, steps: Steps
) -> Response:
    return jax.vmap(partial(_episode, dynamics, steps, 0))(starts, stimuli)
