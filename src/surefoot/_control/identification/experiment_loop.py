"""The loop under which a simulator's experiment runs, so that the plant stays near its set points."""

import contextlib
import dataclasses
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from surefoot._control.controllers.law import Law
from surefoot._control.controllers.spec import Scaling
from surefoot._control.plants.dynamics import Drive
from surefoot._control.plants.predictor import moved
from surefoot._control.plants.surrogate import Surrogate, SurrogateState
from surefoot._control.simulation import Trace, play, start
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.process import Process
from surefoot._control.tasks.scenarios import Scenario
from surefoot._core.arrays import concatenate, stack, take_rows
from surefoot._core.effort import Effort, jit
from surefoot.errors import SimulatorError

# This many episodes are played side by side.
_LANES = 8
# The regulator looks this many durations ahead, so that it gives up on an error which no input can remove.
_HORIZON = 10


class Stimulation(NamedTuple):
    """What an experiment does to each episode, as [episode, ...].

    Attributes:
        gain: The regulator's gain, as [input, state and then tracked output]. Zeros leave the loop open.
        moves: What is added to the command at each tick, and stays, as [tick, input].
        offsets: What is added to the set points, as [tick, tracked output].
    """

    gain: Any
    moves: Any
    offsets: Any


class Regulator(Law):
    """State feedback in velocity form, which has integral action, and needs neither a rest point nor a pairing.

    Its state is the change in a model's state since the last tick. Past signals make that up, so it is known exactly.

    Attributes:
        a: The model's next change is a·change + b·move, where the move is that of the command.
        b: See `a`.
        correction: What a unit of surprise in each output adds to the change.
        outputs: The model's outputs, with its own units. They are the first of its states.
        tracked: The outputs that have a set point.
        limits: The lower and the upper limit of each, between which its set point is kept.
        now: This tick's part of the `Stimulation`.
    """

    a: Any
    b: Any
    correction: Any
    outputs: Scaling
    tracked: Scaling
    limits: Any
    now: Any = None

    @classmethod
    def open_loop(cls, problem: Problem) -> "Regulator":
        """Give one with no model."""
        tracked = Scaling.of(problem.spec.tracked_outputs)
        count = len(tracked.names)
        zeros = np.zeros((count, count))
        return cls(zeros, np.zeros((count, len(problem.spec.inputs))), zeros, tracked, tracked, _limits_of(problem))

    @classmethod
    def of(cls, model: Surrogate, problem: Problem) -> "Regulator":
        """Take a linear model of one member."""
        disturbances = {name: each.middle for name, each in problem.scenarios.disturbances.items()}
        a, b, correction = jax.device_get(_slopes(model, disturbances))
        return cls(
            a,
            b,
            correction,
            Scaling(model.outputs, *model.output_units),
            Scaling.of(problem.spec.tracked_outputs),
            _limits_of(problem),
        )

    def gains(self, problem: Problem, move_weights: Iterable[float]) -> dict[float, np.ndarray]:
        """Give the LQR's gain for each weight on the squared moves beside the squared errors, both in spans."""
        states = len(self.a)
        tracked = len(self.tracked.names)
        places = [self.outputs.names.index(name) for name in self.tracked.names]
        to_error = np.eye(states)[places] * (self.outputs.spans[places] / self.tracked.spans)[:, None]
        a = np.block([[self.a, np.zeros((states, tracked))], [to_error @ self.a, np.eye(tracked)]])
        spans = Scaling.of(problem.spec.inputs).spans
        b = np.vstack([self.b, to_error @ self.b]) * spans
        discount = 1 - 1 / (_HORIZON * problem.ticks)
        a *= discount
        q = np.diag(np.arange(len(a)) >= states).astype(float)
        gains = {}
        for weight in move_weights:
            r = weight * np.eye(len(spans))
            with contextlib.suppress(np.linalg.LinAlgError, ValueError):
                value = scipy.linalg.solve_discrete_are(a, b, q, r)
                gains[weight] = spans[:, None] * np.linalg.solve(r + b.T @ value @ b, b.T @ value @ a)
        return gains

    def no_gain(self) -> np.ndarray:
        return np.zeros((self.b.shape[1], len(self.a) + len(self.tracked.names)))

    def init(self, command: Any) -> dict[str, Any]:
        outputs = jnp.zeros(len(self.outputs.names))
        return {"change": jnp.zeros(len(self.a)), "outputs": outputs, "last": command, "has_begun": jnp.zeros(())}

    def propose(self, state: dict[str, Any], readings: PyTree) -> tuple[Any, dict[str, Any]]:
        outputs = self.outputs.scaled(self.outputs.values(readings))
        surprise = state["has_begun"] * (outputs - state["outputs"] - state["change"][: len(outputs)])
        change = state["change"] + self.correction @ surprise
        setpoints = jnp.clip(self.tracked.setpoints(readings) + self.now.offsets, *self.limits)
        errors = self.tracked.values(readings) - setpoints
        move = self.now.moves - self.now.gain @ jnp.concatenate([change, errors / self.tracked.spans])
        return state["last"] + move, state | {"change": change, "outputs": outputs, "has_begun": jnp.ones(())}

    def track(self, pending: dict[str, Any], applied: Any, cut: Any) -> dict[str, Any]:
        change = self.a @ pending["change"] + self.b @ (applied - pending["last"])
        return pending | {"change": change, "last": applied}


def _limits_of(problem: Problem) -> np.ndarray:
    """Give [end, tracked output], with infinity where there is no limit."""
    cost = problem.process.cost
    limits = dict(zip(cost.limited, zip(cost.low, cost.high, strict=True), strict=True))
    return np.array([limits.get(name, (-np.inf, np.inf)) for name in problem.spec.tracked]).T


def stimulated(process: Process, regulator: Regulator, scenarios: Scenario, stimulations: list[Stimulation]) -> Trace:
    """Play each scenario under its stimulation. Where the simulator fails, that episode counts as lost."""
    count = len(stimulations)
    lanes = 1 if process.dynamics.is_sequential else _LANES
    episodes = scenarios, jax.tree.map(np.float32, stack(stimulations))
    parts = []
    with process.dynamics.slots(lanes) as slots:
        for first in range(0, count, lanes):
            some = take_rows(episodes, np.minimum(first + np.arange(lanes), count - 1))
            parts.append(jax.device_get(_play(process, regulator, *some, slots)))
            with contextlib.suppress(SimulatorError):
                process.dynamics.raise_faults()
    return take_rows(concatenate(parts, 0), np.s_[:count])


@partial(jit, effort=Effort.SOME)
@partial(jax.vmap, in_axes=(None, None, 0, 0, 0))
def _play(process: Process, regulator: Regulator, scenario: Scenario, stimulation: Stimulation, slot: Array) -> Trace:
    def law_at(row: tuple[Array, Array]) -> Regulator:
        return dataclasses.replace(regulator, now=Stimulation(stimulation.gain, *row))

    rows = stimulation.moves, stimulation.offsets
    with jax.default_matmul_precision("highest"):
        _, trace = play(process, law_at, scenario, start(process, regulator, scenario, slot), 0, rows)
    return trace._replace(motion=None)


@partial(jit, effort=Effort.LEAST)
def _slopes(model: Surrogate, disturbances: dict[str, Any]) -> tuple[Array, Array, Array]:
    """Differentiate the next state by the state, by the command, and by the outputs' move."""
    # The start may lie on a floor of the outputs, where there is no slope.
    unbounded = model.predictor._replace(floors=-jnp.inf, ceilings=jnp.inf)
    model = eqx.tree_at(lambda each: each.predictor, model, unbounded)
    first = model.start({}, disturbances, jnp.zeros(()))
    point, unravel = ravel_pytree(first)

    def following(vector: Array, command: Array) -> Array:
        return ravel_pytree(model.advance(unravel(vector), Drive(command, command, 0.0, command), disturbances))[0]

    def after_move(move: Array) -> Array:
        past = moved(first.past, move, first.past.tap_means, model.predictor.rates)
        return ravel_pytree(SurrogateState(past, first.line))[0]

    a, b = jax.jacfwd(following, (0, 1))(point, model.rest)
    return a, b, jax.jacfwd(after_move)(first.past.outputs)
