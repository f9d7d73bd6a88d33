"""One controller on one task, with the scenarios that a review plays on them."""

import dataclasses
import functools
import math
from collections.abc import Container
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.controllers.guard import LARGEST_READING, Guard
from surefoot._control.controllers.guarded import GuardedLaw
from surefoot._control.controllers.law import Law
from surefoot._control.controllers.spec import Signal
from surefoot._control.simulation import LANES, Simulation, Trace, simulate
from surefoot._control.tasks.bands import regulated_outputs
from surefoot._control.tasks.faults import Tampering
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.scenarios import Scenario
from surefoot._core.effort import Effort, jit
from surefoot._core.seeds import as_key

# A search for the delay margin by simulation adds at most this many ticks.
_MOST_DELAY_TICKS = 200


@dataclasses.dataclass(frozen=True)
class ClosedLoop:
    problem: Problem
    law: Law
    seed: int

    @property
    def is_compiled(self) -> bool:
        """If it is not, a tick takes a hundred times as long, and has no gradient."""
        return self.problem.is_compiled and self.law.is_compiled

    @property
    def is_guarded(self) -> bool:
        return isinstance(self.law, GuardedLaw)

    @property
    def regulated(self) -> list[Signal]:
        """These outputs show whether the loop settles. They are the tracked ones, if there are any."""
        return regulated_outputs(self.problem)

    @property
    def spans(self) -> np.ndarray:
        """These are the spans of the regulated outputs."""
        return np.array([each.span for each in self.regulated])

    @property
    def most_delay(self) -> int:
        """An experiment may add this many ticks of dead time."""
        return max(self.problem.spec.delay_ticks, 1) if self.is_compiled else self.searched_delay

    @property
    def searched_delay(self) -> int:
        """A search for the delay margin by simulation adds up to this many ticks."""
        return max(self.problem.spec.delay_ticks, min(self.problem.ticks // 2, _MOST_DELAY_TICKS), 1)

    def rng(self, purpose: int) -> np.random.Generator:
        """Give a generator that is the same for every controller."""
        return np.random.default_rng([self.seed, purpose])

    def scenarios(self, points: np.ndarray, has_noise: bool, step_at: int | None = None) -> Scenario:
        """Give the scenarios of some points, ready to be tampered with."""
        shape = self.problem.scenarios.noise_shape(len(points))
        noise = self._standard_noise(*shape) if has_noise else np.zeros(shape, np.float32)
        return self.ready(self.problem.scenarios.at(points.astype(np.float32), noise, step_at))

    def episodes(self, count: int) -> tuple[np.ndarray, Scenario]:
        """Draw the noisy episodes that means are taken over. Give their points and their scenarios."""
        points = self.rng(4).random((count, self.problem.scenarios.dimensions), np.float32)
        return points, self.scenarios(points, has_noise=True)

    def ready(self, scenarios: Scenario) -> Scenario:
        """Give scenarios a fault that never begins. All experiments then share one compiled loop."""
        count, _, outputs = scenarios.noise.shape
        return scenarios._replace(fault=Tampering.none(count, self.problem.spec.guard.rest, outputs, self.most_delay))

    def play(
        self, scenarios: Scenario, durations: int = 1, looks_within: Container[int] = (), quiet_from: int | None = None
    ) -> Simulation:
        return simulate(self.problem.process, self.law, scenarios, durations, looks_within, quiet_from)

    def errors_in_spans(self, trace: Trace) -> np.ndarray:
        """Give the errors as [episode, regulated output, tick]. With no set point, they are from the usual start."""
        errors = []
        for output in self.regulated:
            error = (
                trace.error(output.name) if self.problem.spec.tracked else output.centre - trace.signals[output.name]
            )
            errors.append((error / output.span).astype(trace.cost.dtype))
        return np.stack(errors, 1)

    def heedless_of_errors(self) -> "ClosedLoop":
        """Give the loop in which no error counts as losing the plant, for commands that seek no set point."""
        process = self.problem.process
        process = eqx.tree_at(lambda x: x.cost.farthest, process, np.full_like(process.cost.farthest, LARGEST_READING))
        return dataclasses.replace(self, problem=dataclasses.replace(self.problem, process=process))

    def ideal(self) -> "ClosedLoop":
        """Give the loop without its resolutions, dead bands and levels."""
        if self.problem.process.is_ideal:
            return self
        problem = dataclasses.replace(self.problem, process=self.problem.process.ideal())
        law = jax.tree.map(lambda x: x.without_levels() if _is_guard(x) else x, self.law, is_leaf=_is_guard)
        return ClosedLoop(problem, law, self.seed)

    def durations_for(self, ticks: float) -> int:
        return math.ceil(ticks / self.problem.ticks)

    def _standard_noise(self, count: int, rows: int, outputs: int) -> np.ndarray:
        keys = self.rng(0).integers(2**32, size=(count, 2), dtype=np.uint32)
        blocks = np.resize(keys, (-(-count // LANES), LANES, 2))
        return np.concatenate([_noise_of(block, rows, outputs) for block in blocks])[:count]


def _is_guard(node: object) -> bool:
    return isinstance(node, Guard)


def tampered(scenarios: Scenario, **changes: Any) -> Scenario:
    """Give the scenarios with other fields of their `Tampering`. A value may serve them all."""
    fault = cast(Tampering, scenarios.fault)
    fields: dict[str, Any] = {}
    for name, value in changes.items():
        own = getattr(fault, name)
        fields[name] = np.broadcast_to(value, own.shape).astype(own.dtype)
    return scenarios._replace(fault=dataclasses.replace(fault, **fields))


@functools.partial(jit, effort=Effort.LEAST, static_argnums=(1, 2))
def _noise_of(keys: Array, rows: int, outputs: int) -> Array:
    def at(key: Array, tick: Array) -> Array:
        return jax.random.normal(jax.random.fold_in(as_key(key), tick), (outputs,))

    return jax.vmap(jax.vmap(at, (None, 0)), (0, None))(keys, jnp.arange(rows))
