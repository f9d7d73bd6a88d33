import dataclasses
from typing import Any, cast

import equinox as eqx
import jax

from surefoot._core.arrays import Metrics, total_bytes, zero_rows
from surefoot._core.batch import Batch
from surefoot._core.devices import Devices
from surefoot._core.scheduling import at_progress
from surefoot._models.actor import Actor
from surefoot._remote.resources import check_fits
from surefoot._rollout.collector import Collector, blank_row
from surefoot._rollout.envs.base import EnvSpec
from surefoot._training.learner import BaseLearner, Line
from surefoot._training.plan import Plan
from surefoot._training.prefill import recorded_steps
from surefoot._update.algorithm import Algorithm
from surefoot._update.learn import learn, remember
from surefoot._update.refusals import check_combination
from surefoot._update.replay import ReplayBuffer
from surefoot._update.state import TrainState
from surefoot._update.step_replay import StepBuffer, StepReplay


class GradientLearner(BaseLearner[Batch]):
    """Rollouts of a fixed length, into `learn`."""

    def __init__(self, plan: Plan, spec: EnvSpec) -> None:
        super().__init__(plan, spec)
        check_combination(plan.algorithm, self.state.model)  # before any data is read
        data = plan.run.replay_data
        self._data = None if data is None else recorded_steps(data, self.actor(), spec, plan.run, self.columns)
        self._data_places = 0 if self._data is None else _places_of(self._data)
        self._devices = Devices(plan.run.devices or 1)
        self._row = blank_row(self.actor(), spec, plan.run.info_keys)
        self._check_size()
        self.state = self.state._replace(replay=self._empty_replay())
        if self._data is not None:
            returns = self.state.returns
            self.remember(self._data)
            self.state, self._data = self.state._replace(returns=returns, replay=self._waiting_for_new_steps()), None
        # Tracing makes the refusals before any step is taken, and the first update reuses the trace.
        eqx.filter_eval_shape(compiled_learn, *self._split(self._blank_rollout()))

    def actor(self) -> Actor:
        exploration = at_progress(self.plan.algorithm.exploration, self.progress)
        return Actor(self.state.model, exploration, keeps_distribution=self.plan.algorithm.needs_behaviour)

    def gather(self, collector: Collector) -> Batch:
        return collector.collect(self.begin_rollout(collector), self.plan.run.rollout_steps)

    def begin_rollout(self, collector: Collector) -> Actor:
        self.lap()
        actor, self.is_gathering = self.actor(), True
        if not self.updates:
            collector.reset(actor)
        return actor

    def learn(self, rollout: Batch) -> Line:
        waited, self.is_whole = self.lap(), self.state.replay is None
        return self.accept(rollout, waited, *compiled_learn(*self._split(rollout)))

    def accept(self, rollout: Batch, waited: float, state: TrainState, metrics: Metrics) -> Line:
        """Take up what `learn` made of a rollout. Vectorised seeds make that call together."""
        self.count_episodes(rollout)
        on_one_device = self._devices.gathered(state._replace(replay=None))
        return self._conclude(on_one_device._replace(replay=state.replay), metrics, waited)

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"data_places": self._data_places}

    def restore(self, snapshot: dict[str, Any]) -> None:
        """A run that is extended needs room for its recorded data, beside all its steps."""
        if (
            isinstance(self.state.replay, StepBuffer)
            and (saved := snapshot["learner"].get("replay"))
            and "held" in saved
        ):
            beyond_steps = max(int(saved["places"]["valid"].sum()) - snapshot["step"], 0)
            self._data_places = snapshot.get("data_places", 2 * beyond_steps)
            if self._data_places:
                self.state = self.state._replace(replay=self._empty_replay())
        super().restore(snapshot)

    def warm_up(self, will_remember: bool = False) -> None:
        """Compile the learning step, by a call whose result is dropped. Nothing may have been replayed yet."""
        replay = jax.block_until_ready(compiled_learn(*self._split(self._blank_rollout())))[0].replay
        self.state = self.state._replace(replay=replay if isinstance(replay, StepBuffer) else self._empty_replay())
        if will_remember and isinstance(replay, StepBuffer):  # no step of a blank rollout is stored
            self.remember(self._blank_rollout())

    def remember(self, steps: Batch) -> None:
        """Put them in the replay of single steps, without an update."""
        self.is_whole = False
        state = _remember(*self._split(steps))
        self.state = self._devices.gathered(state._replace(replay=None))._replace(replay=state.replay)
        self.is_whole = True

    def _waiting_for_new_steps(self) -> StepBuffer:
        """A working policy's own log shows no other actions, so it does not count towards the start."""
        buffer, setting = cast(StepBuffer, self.state.replay), cast(StepReplay, self.plan.algorithm.replay)
        if self.plan.init is None or setting.start is not None:
            return buffer
        return dataclasses.replace(buffer, start=buffer.start + buffer.steps_held)

    def _check_size(self) -> None:
        """A rollout is held on the host and on the device, beside at least one layer's outputs for all of it."""
        run, model = self.plan.run, self.plan.model
        row = total_bytes(self._row)
        widest = max((0, *model.hidden, *model.critic_hidden, *model.shared_hidden))
        per_row = 2 * row + 4 * widest if jax.default_backend() == "cpu" else row
        what = f"A rollout of {run.num_envs:,} × {run.rollout_steps:,} steps (num_envs × rollout_steps)"
        check_fits(run.num_envs * run.rollout_steps * per_row, what)

    def _blank_rollout(self) -> Batch:
        return zero_rows(self._row, (self.plan.run.rollout_steps, self.plan.run.num_envs))

    def _empty_replay(self) -> ReplayBuffer | StepBuffer | None:
        replay, run = self.plan.algorithm.replay, self.plan.run
        if replay is None:
            return None
        if isinstance(replay, StepReplay):
            steps = run.steps + run.num_envs * run.rollout_steps
            return StepBuffer.empty(replay, self._row, run.steps, steps, self._data_places, run.num_envs, self._devices)
        return ReplayBuffer.empty(replay, self._row, run.rollout_steps, run.num_envs, self._devices)

    def _split(self, rollout: Batch) -> tuple[tuple[Algorithm, TrainState, Batch], ReplayBuffer | StepBuffer | None]:
        state = self._devices.copied(self.state)
        return (self.algorithm, state._replace(replay=None), self._devices.split_batch(rollout)), state.replay


def _places_of(steps: Batch) -> int:
    """That they take in a replay, whose rings are all as long as the fullest."""
    episodes = (steps.terminated | steps.truncated).sum(0).max() + 1
    return int(len(steps.valid) + episodes) * steps.valid.shape[1]


@eqx.filter_jit(donate="all-except-first")
def compiled_learn(
    kept: tuple[Algorithm, TrainState, Batch], replay: ReplayBuffer | StepBuffer | None
) -> tuple[TrainState, Metrics]:
    """The replay is given away, so that it changes in place. The weights stay, since policies hold them."""
    algorithm, state, rollout = kept
    return learn(algorithm, state._replace(replay=replay), rollout)


@eqx.filter_jit(donate="all-except-first")
def _remember(kept: tuple[Algorithm, TrainState, Batch], replay: ReplayBuffer | StepBuffer | None) -> TrainState:
    algorithm, state, steps = kept
    return remember(algorithm, state._replace(replay=replay), steps)
