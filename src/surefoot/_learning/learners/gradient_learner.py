import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, cast

import equinox as eqx
import jax
import numpy as np

from surefoot._core.arrays import Metrics, total_bytes, zero_rows
from surefoot._core.batch import Batch
from surefoot._core.effort import Effort, filter_jit
from surefoot._core.scheduling import at_progress
from surefoot._learning.envs.env_request import EnvSpec
from surefoot._learning.learners.base_learner import BaseLearner
from surefoot._learning.models.actor import Actor
from surefoot._learning.planning.plan import Plan
from surefoot._learning.planning.prefill import recorded_steps
from surefoot._learning.rollout.collector import Collector, blank_row
from surefoot._learning.runs.metrics_file import Line
from surefoot._learning.update.algorithm import Algorithm
from surefoot._learning.update.base_replay import Buffer
from surefoot._learning.update.learn import learn, remember
from surefoot._learning.update.refusals import check_combination
from surefoot._learning.update.state import State
from surefoot._learning.update.step_replay import StepBuffer, StepReplay
from surefoot._remote.background import in_background
from surefoot._remote.resources import check_fits, usable_cores
from surefoot.errors import IncompatibleError

# Up to so many steps times weights, full optimisation costs several times what it saves. Default networks have 22,000.
_LITTLE_WORK = 3e9
# A trial of up to so many steps is over before any optimisation would have paid.
_STEPS_OF_A_TRIAL = 10_000


class GradientLearner(BaseLearner[Batch]):
    """This learner passes rollouts of a fixed length to `learn`."""

    _is_compiled = False

    def __init__(self, plan: Plan, spec: EnvSpec) -> None:
        super().__init__(plan, spec)
        check_combination(plan.algorithm, self.state.model)  # before any data is read
        data = plan.run.replay_data
        if data is not None and self.state.model.wrapper is not None:
            raise IncompatibleError(
                "replay_data holds commands, and not what a network chose behind a guard or over a base, "
                "nor the features of tracking."
            )
        recorded = None if data is None else recorded_steps(data, self.actor(), spec, plan.run, self.columns)
        self._sizes = plan.sizes._replace(data_places=0 if recorded is None else _replay_slots(recorded))
        self._row = blank_row(self.actor(), spec, plan.run.info_keys)
        self._check_size()
        self._empty_replay()
        if recorded is not None:
            self._prefill(recorded)
        self.effort = self._worthwhile_effort()
        # The replay is donated, so that it changes in place. The weights are not: policies hold them.
        self._compiled_learn = filter_jit(_learn, self.effort, donate="all-except-first")
        # Tracing makes the refusals before any step is taken, and the first update reuses the trace.
        eqx.filter_eval_shape(traced_learn, *self._arguments(self.blank_rollout()))

    def actor(self) -> Actor:
        exploration = at_progress(self.plan.algorithm.exploration, self.progress)
        exploration = exploration._in_view_of(jax.device_get(self.state.tally))
        model = self.state.model.without_auxiliary()
        return Actor(model, exploration, keeps_distribution=self.plan.algorithm.needs_behaviour)

    def gather(self, collector: Collector) -> Batch:
        with self._compiling_meanwhile():
            return collector.collect(self.begin_rollout(collector), self.plan.run.rollout_steps)

    @contextlib.contextmanager
    def _compiling_meanwhile(self) -> Iterator[None]:
        """The first time, have another core compile the update for the length of the block."""
        if self._is_compiled or usable_cores() == 1:
            yield
            return
        self._is_compiled = True
        lowered = self._compiled_learn.lower(*self._arguments(self.blank_rollout()))
        compilation = in_background(lowered.compile)
        yield
        compilation.result()

    def begin_rollout(self, collector: Collector) -> Actor:
        self.lap()
        actor = self.actor()
        if not self.updates:
            collector.reset(actor)
        return actor

    def learn(self, rollout: Batch) -> Line:
        waited = self.lap()
        state, metrics = self._compiled_learn(*self._arguments(rollout))
        return self.accept(rollout, waited, state, metrics)

    def accept(self, rollout: Batch, waited: float, state: State, metrics: Metrics) -> Line:
        """Take up what `learn` made of a rollout. A compiled environment makes that call ahead."""
        self.count_episodes(rollout)
        return self._conclude(self._gathered(state), metrics, waited)

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"data_places": self._sizes.data_places}

    def restore(self, snapshot: dict[str, Any]) -> None:
        if snapshot["data_places"]:  # a run that is extended needs room for them, beside all its steps
            self._sizes = self._sizes._replace(data_places=snapshot["data_places"])
            self._empty_replay()
        super().restore(snapshot)

    def warm_up(self) -> None:
        """Compile the learning step, by a call whose result is dropped. Nothing may have been replayed yet."""
        after, _ = jax.block_until_ready(self._compiled_learn(*self._arguments(self.blank_rollout())))
        self.state = self.state._replace(replay=after.replay)
        if not self.algorithm._keeps_every_step:  # which stores no step of a blank rollout
            self._empty_replay()

    def remember(self, steps: Batch) -> None:
        """Put these steps in the replay without an update, if it keeps every step."""
        if self.algorithm._keeps_every_step:
            self.state = self._gathered(_remember(*self._arguments(steps)))

    def _prefill(self, recorded: Batch) -> None:
        returns = self.state.returns
        self.remember(recorded)
        buffer = cast(StepBuffer, self.state.replay)
        replay = cast(StepReplay, self.algorithm.replay)
        if self.plan.init is not None and replay.start is None:  # a working policy's log shows no other actions
            buffer = dataclasses.replace(buffer, uncounted=buffer.steps_held.astype(np.int32))
        self.state = self.state._replace(returns=returns, replay=buffer)

    def _worthwhile_effort(self) -> Effort | None:
        """Choose by the settings and not by the clock, since the effort changes the rounding."""
        weights = sum(leaf.size for leaf in jax.tree.leaves(eqx.filter(self.state.model, eqx.is_inexact_array)))
        steps = self.plan.run.steps
        if self.state.replay is not None or steps * weights > _LITTLE_WORK:
            return None
        # One environment alone may be a rig, whose clock runs on during an update.
        is_trial = steps <= _STEPS_OF_A_TRIAL and self.plan.run.num_envs > 1
        return Effort.LEAST if is_trial else Effort.SOME

    def _check_size(self) -> None:
        """Refuse a rollout that does not fit in memory.

        It is held on the host and on the device, beside at least one layer's float32 outputs for all of it.
        """
        run = self.plan.run
        model = self.plan.model
        row_bytes = total_bytes(self._row)
        widest = max((0, *model.hidden, *model.critic_hidden, *model.shared_hidden))
        per_row = 2 * row_bytes + 4 * widest if jax.default_backend() == "cpu" else row_bytes
        what = f"A rollout of {run.num_envs:,} × {run.rollout_steps:,} steps (num_envs × rollout_steps)"
        check_fits(run.num_envs * run.rollout_steps * per_row, what)

    def blank_rollout(self) -> Batch:
        return zero_rows(self._row, (self.plan.run.rollout_steps, self.plan.run.num_envs))

    def _empty_replay(self) -> None:
        replay = self.plan.algorithm.replay
        if replay is not None:
            learnt = eqx.filter_eval_shape(self.state.model.as_learnt, zero_rows(self._row, (1, 1)))
            row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[2:], x.dtype), learnt)
            self.state = self.state._replace(replay=replay._empty(row, self._sizes))

    def _arguments(self, rollout: Batch) -> tuple[tuple[Algorithm, State, Batch], Buffer | None]:
        """Lay the state and the rollout out over the devices, with the replay apart so that it can be donated."""
        devices = self._sizes.devices
        state = devices.copied(self.state)
        kept = self.algorithm, state._replace(replay=None), devices.split_batch(rollout)
        return kept, state.replay

    def _gathered(self, state: State) -> State:
        return self._sizes.devices.gathered(state._replace(replay=None))._replace(replay=state.replay)


def _replay_slots(steps: Batch) -> int:
    """Count the slots that these steps take in a replay, whose rings are all as long as the fullest."""
    episodes = (steps.terminated | steps.truncated).sum(0).max() + 1
    return int(len(steps.valid) + episodes) * steps.valid.shape[1]


@eqx.filter_jit
def traced_learn(kept: tuple[Algorithm, State, Batch], replay: Buffer | None) -> tuple[State, Metrics]:
    """Make one update. Every program that calls this shares one trace of it, whatever its own effort."""
    algorithm, state, rollout = kept
    return learn(algorithm, state._replace(replay=replay), rollout)


def _learn(kept: tuple[Algorithm, State, Batch], replay: Buffer | None) -> tuple[State, Metrics]:
    """Wrap the shared trace, so that each effort can compile it as a program of its own."""
    return traced_learn(kept, replay)


@eqx.filter_jit(donate="all-except-first")
def _remember(kept: tuple[Algorithm, State, Batch], replay: Buffer | None) -> State:
    algorithm, state, steps = kept
    return remember(algorithm, state._replace(replay=replay), steps)
