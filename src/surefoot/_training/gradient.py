from typing import Any

import jax
import numpy as np

from surefoot._core.batch import Batch
from surefoot._core.compiling import at_progress
from surefoot._core.devices import Devices
from surefoot._core.seeds import Stream, key_data
from surefoot._models.actor import Actor
from surefoot._models.model import Model
from surefoot._rollout.collector import Collector, blank_row
from surefoot._training.learner import Learner
from surefoot._training.plan import Plan
from surefoot._update.refusals import check_combination
from surefoot._update.replay import ReplayBuffer
from surefoot._update.state import start_state
from surefoot._update.update import update, value_errors
from surefoot.errors import SettingError


class GradientLearner(Learner):
    """Rollouts of a fixed length, perhaps with replay, into `update`."""

    def __init__(self, plan: Plan, collector: Collector) -> None:
        super().__init__(plan, collector)
        state = start_state(self.algorithm, self.model)
        row = blank_row(self.actor(self.model, 0), collector.spec, plan.run.info_keys)
        blank = jax.tree.map(lambda x: jax.ShapeDtypeStruct((2, 2, *x.shape), x.dtype), row)
        check_combination(self.algorithm, state, blank)
        self.state = state._replace(model=None)  # type: ignore[arg-type]
        self.devices = Devices(plan.run.devices or 1)
        replay = self.algorithm.replay
        self.buffer = None if replay is None else ReplayBuffer(replay, row, plan.run.rollout_steps, collector.count)

    def actor(self, model: Model, progress: float) -> Actor:
        exploration = at_progress(self.algorithm.exploration, progress)
        return Actor(model, exploration, keeps_distribution=self.algorithm.needs_behaviour)

    def gather(self, model: Model, index: int, progress: float) -> Batch:
        actor = self.actor(model, progress)
        if index == 0:
            self.collector.reset(actor)
        rollout = self.collector.collect(actor, self.plan.run.rollout_steps)
        self.record_rollout(rollout, progress)
        return rollout

    def learn(self, model: Model, experience: Any, index: int, progress: float) -> dict[str, Any]:
        batch, key, buffer = experience, self.key(index), self.buffer
        if buffer is not None:
            rng = np.random.default_rng(key_data(self.plan.run.seed, Stream.REPLAY, index))
            batch, slots = buffer.batch_with(experience, float(at_progress(buffer.replay.beta, progress)), rng)
        state, shared_out = self.devices.copied(self.state._replace(model=model)), self.devices.split_batch(batch)
        state, metrics = self.devices.gathered(update(self.algorithm, state, shared_out, key, progress))
        self.state, self.model = state._replace(model=None), state.model  # type: ignore[arg-type]
        if buffer is None:
            return metrics
        if buffer.replay.alpha:
            buffer.refresh(slots, np.asarray(value_errors(self.algorithm, state, batch, key, progress)))
        return {**metrics, "replay/size": buffer.held * buffer.length, "replay/batch": batch.valid.sum()}

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"replay": None if self.buffer is None else self.buffer.snapshot()}

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        if (self.buffer is None) != (snapshot["replay"] is None):
            raise SettingError("The checkpoint does not fit: only one of it and this algorithm has replay.")
        if self.buffer is not None:
            self.buffer.restore(snapshot["replay"])
