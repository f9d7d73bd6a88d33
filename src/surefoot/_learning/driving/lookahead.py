"""A compiled environment makes many updates in one dispatch.

The compiled loop keeps what each update left behind, and the host takes them up one at a time. So listeners see every
update as if it had just been made, and when a run stops, those that were made ahead are dropped. So they are when a
callback changes the environment.
"""

import collections
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from surefoot._core.arrays import take_rows, total_bytes, with_types_of
from surefoot._core.compiling import Form, together
from surefoot._core.effort import Effort, filter_jit
from surefoot._core.scheduling import at_progress, is_read_on_host
from surefoot._core.seeds import is_key
from surefoot._learning.envs.jax.fields import FieldPath, as_field, field_at
from surefoot._learning.envs.jax.jax_envs import JaxEnvs
from surefoot._learning.learners.base_learner import BaseLearner
from surefoot._learning.learners.gradient_learner import GradientLearner, traced_learn
from surefoot._learning.models.actor import Actor
from surefoot._learning.rollout.collector import Collector
from surefoot._learning.rollout.scan_collector import ScanCollector, scan_rollout
from surefoot._learning.runs.metrics_file import Line
from surefoot._learning.update.algorithm import Algorithm
from surefoot._learning.update.state import State

# A shorter run would not win back the rollout that is made only to be timed.
_LEAST_UPDATES = 32
# One dispatch makes at most this many updates, which are thrown away if the run stops.
_MOST_UPDATES = 32
# Each of them keeps its state and its rollout, in at most this much memory altogether.
_MOST_BYTES = 64_000_000
# A signal waits for the dispatch, and so does the progress display.
_SECONDS_OF_A_DISPATCH = 0.5


class Lookahead:
    """This holds one run's updates that have been made, and that the host has yet to take up."""

    _form: Form

    def __init__(self, learner: GradientLearner, collector: ScanCollector) -> None:
        self._learner = learner
        self._collector = collector
        self._made: collections.deque[tuple[list[Any], float]] = collections.deque()
        """Each entry has the arrays of an update, and the time at which it ended."""
        self._rollout_seconds: float | None = None
        self._update_seconds = math.inf
        self._capacity = 1
        """One dispatch has room for this many updates."""
        self._revision = collector.curriculum.revision
        self._undisturbed = _MOST_UPDATES
        """So many updates have passed since a callback changed the environment. No more are made ahead."""

    @classmethod
    def of(cls, learner: BaseLearner[Any], collector: Collector, is_vectorized: bool) -> "Lookahead | None":
        """Return `None` where updates must be made one by one. A replay is too large to keep for each of them."""
        if not (isinstance(learner, GradientLearner) and isinstance(collector, ScanCollector)):
            return None
        run = learner.plan.run
        is_long = int(learner.state.budget) >= _LEAST_UPDATES * run.num_envs * run.rollout_steps
        suits = run.devices == 1 and learner.state.replay is None and not is_read_on_host(learner.algorithm)
        return cls(learner, collector) if suits and (is_long or is_vectorized) else None

    def next_update(self, peers: Sequence["Lookahead"]) -> Line:
        self._drop_if_outdated()
        if not self._made:
            self._fill(peers)
        self._undisturbed += 1
        arrays, ended = self._made.popleft()
        (state, rollout_state), rollout, metrics = self._form.filled(arrays)
        rollout = self._collector.accept(rollout_state, rollout)
        line = self._learner.accept(rollout, 0, state, metrics)
        collect_seconds = min(self._rollout_seconds or 0, self._update_seconds)
        timing = {"time/collect": collect_seconds, "time/update": self._update_seconds - collect_seconds}
        return line | timing | {"seconds": ended - self._learner.started}

    def _drop_if_outdated(self) -> None:
        revision = self._collector.curriculum.revision
        if revision != self._revision:
            self._revision = revision
            self._undisturbed = 0
            self._made.clear()

    @staticmethod
    def _fill(runs: Sequence["Lookahead"]) -> None:
        """Make more updates for all the runs, in one dispatch."""
        for run in runs:
            run._drop_if_outdated()
            run._made.clear()
        _share_fields([run._collector for run in runs])
        calls = [run._arguments() for run in runs]
        count = min(run._count() for run in runs)
        effort = runs[0]._learner.effort
        dispatch = _dispatch(calls, effort, count, learns=True)
        rollout_seconds = runs[0]._rollout_seconds
        if rollout_seconds is None:
            rollout_seconds = _time_one_rollout(calls, effort)
        for run, result in zip(runs, dispatch.results, strict=True):
            run._form, arrays = Form.split(result)
            stacked = [array if is_key(array) else np.asarray(array) for array in arrays]
            run._rollout_seconds = rollout_seconds
            run._update_seconds = dispatch.seconds / count
            run._capacity = len(stacked[0])
            for index in range(count):
                ended = dispatch.began + (index + 1) * run._update_seconds
                run._made.append(([array[index, ...] for array in stacked], ended))

    def _arguments(self) -> tuple[PyTree, ...]:
        learner = self._learner
        steps = learner.plan.run.rollout_steps
        self._collector.follow_curriculum(learner.progress)
        actor = learner.begin_rollout(self._collector)
        envs, _, _, keys, start = self._collector.arguments(actor, steps)
        steps_before = learner.step + np.arange(_MOST_UPDATES) * steps * envs.count
        coming = self._collector.curriculum.coming(envs, (steps_before / int(learner.state.budget)).tolist())
        return learner.algorithm, envs, coming, steps, keys, learner.state, start

    def _count(self) -> int:
        """Choose how many updates the next dispatch makes."""
        run = self._learner.plan.run
        if self._collector.is_staggering(run.rollout_steps):
            return 1
        updates_left = math.ceil((run.steps - self._learner.step) / (run.num_envs * run.rollout_steps))
        updates_in_time = int(_SECONDS_OF_A_DISPATCH / self._update_seconds)
        return max(min(updates_left, updates_in_time, self._capacity, self._undisturbed), 1)


def _share_fields(collectors: Sequence[ScanCollector]) -> None:
    """Make a field that is an argument in one run an argument in all, so that they can still share a call."""
    paths = {path for collector in collectors for path in collector.envs.fields}
    for collector in collectors:
        envs = collector.envs
        lacking = {path: field_at(envs.env, path) for path in paths - envs.fields.keys()}
        if lacking:
            collector.envs = envs.with_fields({path: as_field(x, x, path[-1]) for path, x in lacking.items()})


class _Dispatch(NamedTuple):
    results: list[PyTree]
    began: float
    seconds: float


def _dispatch(calls: list[tuple[PyTree, ...]], effort: Effort | None, count: int, learns: bool) -> _Dispatch:
    """Run `_advance` on each call's arguments, and wait for the results."""
    shared = np.array(count, np.int32), np.array(learns)
    began = time.perf_counter()
    if len(calls) > 1:
        results = together(_advance, calls, *shared, effort=effort)
    else:
        results = [filter_jit(_advance, effort)(*calls[0], *shared)]
    results = jax.block_until_ready(results)
    return _Dispatch(results, began, time.perf_counter() - began)


def _time_one_rollout(calls: list[tuple[PyTree, ...]], effort: Effort | None) -> float:
    """Time a rollout by a dispatch of its own, since no clock can be read inside the compiled loop."""
    overhead = _dispatch(calls, effort, 0, learns=False).seconds
    with_rollout = _dispatch(calls, effort, 1, learns=False).seconds
    return abs(with_rollout - overhead)


def _advance(
    algorithm: Algorithm,
    envs: JaxEnvs,
    coming: dict[FieldPath, Array],
    steps: int,
    keys: list[Array],
    state: State,
    start: PyTree,
    count: Array,
    learns: Array,
) -> PyTree:
    """Return each update's state, rollout and metrics, along a first axis of which `count` rows are filled.

    `coming` has a row for each update, with the values that the curriculum gives the environment's fields.
    """
    arrays, static = eqx.partition(state, eqx.is_array)

    def update(carry: PyTree, index: Array) -> PyTree:
        state_arrays, rollout_state = carry
        state = eqx.combine(state_arrays, static)
        exploration = at_progress(algorithm.exploration, state._progress)._in_view_of(state.tally)
        actor = Actor(state.model, exploration, keeps_distribution=algorithm.needs_behaviour)
        current_envs = envs.with_fields(take_rows(coming, index))
        rollout_state, rollout = scan_rollout(current_envs, actor, steps, keys, rollout_state)

        def learnt() -> PyTree:
            return eqx.filter(traced_learn((algorithm, state, rollout), None), eqx.is_array)

        state_arrays, metrics = jax.lax.cond(learns, learnt, lambda: _zeros(jax.eval_shape(learnt)))
        return (state_arrays, rollout_state), rollout, metrics

    def advance(index: Array, loop_state: PyTree) -> PyTree:
        carry, outputs = loop_state
        output = update(carry, index)
        outputs = jax.tree.map(lambda rows, row: rows.at[index].set(row), outputs, output)
        return output[0], outputs

    shapes = jax.eval_shape(update, (arrays, start), count)
    capacity = max(min(_MOST_BYTES // total_bytes(shapes), _MOST_UPDATES), 1)
    first_carry = with_types_of(shapes[0], (arrays, start))
    _, outputs = jax.lax.fori_loop(0, count, advance, (first_carry, _zeros(shapes, capacity)))
    (state_arrays, rollout_states), rollouts, metrics = outputs
    return (eqx.combine(state_arrays, static), rollout_states), rollouts, metrics


def _zeros(shapes: PyTree, *rows: int) -> PyTree:
    return jax.tree.map(lambda x: jnp.zeros((*rows, *x.shape), x.dtype), shapes)
