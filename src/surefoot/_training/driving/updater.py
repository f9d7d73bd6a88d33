"""From a caller's rollouts to updates, and from those back to the policy that acts."""

import collections
import contextlib
import dataclasses
import gc
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from surefoot._core.batch import Batch
from surefoot._core.compiling import device_apart
from surefoot._core.jax_settings import compile_cache
from surefoot._envs.env_request import EnvSpec
from surefoot._rollout.collector import Snapshot
from surefoot._rollout.recorder import Decider, Recorder, Recording
from surefoot._runs import RunFolder
from surefoot._training.driving.background import Background, for_stale_steps
from surefoot._training.driving.driver import Driver
from surefoot._training.driving.source import Source
from surefoot._training.learners.gradient_learner import GradientLearner
from surefoot._training.planning.plan import Plan


class Updater(Source):
    """A caller's steps, as a `Recorder` takes them down, into updates: in the caller's thread, or in the background."""

    keeps_every_step = True

    def __init__(self, plan: Plan, spec: EnvSpec, setup: dict[str, Any], info_names: set[str]) -> None:
        self._background = Background() if setup["background"] else None
        self._device = None
        if self._background is not None:
            plan = dataclasses.replace(plan, algorithm=for_stale_steps(plan.algorithm))
            self._device = device_apart()
        self._plan, self._spec, self._info_names = plan, spec, info_names
        self.notes = {"learner": setup}
        self._dropped, self._has_dropped = 0, False
        self._rollout_end: Snapshot | None = None
        """Of the last update's rollout. The recorder itself may be further on by the time of the checkpoint."""

    def start(self, folder: RunFolder | None, resuming: bool, progress: bool) -> None:
        with compile_cache(self._plan.run.compile_cache):
            self._driver = Driver(self, folder, resuming, progress)
        self._deciders = collections.deque([self._decider()])
        self._steps_left = self._plan.run.steps - self._learner.step
        # Compiling leaves so many objects that a full collection would fall due within the caller's loop, and stall it.
        gc.collect()
        self._learner.lap()

    def open(self, stack: contextlib.ExitStack) -> tuple[Plan, EnvSpec]:
        return self._plan, self._spec

    def serve(self, learner: Any, stack: contextlib.ExitStack, save: Callable[[], None] | None) -> None:
        self._learner: GradientLearner = learner
        next_step_resets = self.notes["learner"]["autoreset_mode"] == "next-step"
        self.recorder = Recorder(self._spec, self._plan.run, learner.actor(), next_step_resets)
        self.recorder.warm_up(self._decider())
        if self._background is None:
            learner.warm_up()
        else:
            self._background.submit(learner.warm_up)
            self._background.submit(partial(learner.remember, learner.blank_rollout()))
            self._background.check(wait=True)

    def snapshot(self) -> Snapshot:
        return self._rollout_end or self.recorder.snapshot()

    def restore(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint["collector"] is not None:
            self.recorder.restore(Snapshot(**checkpoint["collector"]), self._learner.updates)

    def info_names(self) -> set[str]:
        return self._info_names.copy()

    @property
    def finished(self) -> bool:
        return self._steps_left <= 0 or self._driver.finished

    @property
    def has_met_masks(self) -> bool:
        return self._learner.met_masks or self.recorder.holds_masks

    @property
    def can_wait_for_masks(self) -> bool:
        """Whether a Q critic needs the masks of the next `act` for its last targets, and that call is sure to come."""
        run = self._learner.plan.run
        return self._learner.state.model.has("q") and self._steps_left > run.num_envs * run.rollout_steps

    def next_decider(self) -> Decider:
        """It moves on by one update at most, so consecutive actions come from policies within the KL limit."""
        if len(self._deciders) > 1:
            self._deciders.popleft()
        return self._deciders[0]

    def hand_over(self) -> None:
        """Take the recorder's rollout, which is full."""
        recording = self.recorder.take()
        if self.finished:
            warnings.warn("The learner has finished, so it does not learn from these steps.", stacklevel=3)
            return
        self._steps_left -= int(recording.rollout.valid.sum())
        if self._background is None:
            self._learn(recording)
            return
        if (overtaken := self._background.withdraw()) is not None:
            self._steps_left += int(overtaken.rollout.valid.sum())
            self._background.submit(partial(self._drop, overtaken.rollout))
        self._background.queue(recording, self._learn)

    def check(self) -> None:
        """Raise what the background has raised."""
        if self._background is not None:
            self._background.check()

    def settled(self) -> Driver:
        if self._background is not None and self.finished and not self._background.is_current:
            self._background.check(wait=True)
        return self._driver

    def close(self, error: BaseException | None) -> None:
        try:
            background, self._background = self._background, None
            if background is not None:
                background.close()
            if self.recorder.is_full:
                self.hand_over()
        finally:
            self._rollout_end = None
            self._driver.close(error)
        if error is None:
            self._driver.result()  # for its warnings

    def _decider(self) -> Decider:
        return Decider.of(self._learner.actor(), self._learner.updates, self._device)

    def _learn(self, recording: Recording) -> None:
        learner, (rollout, updates, self._rollout_end) = self._learner, recording
        if self._driver.finished:
            return
        stale = int(rollout.valid[updates < learner.updates].sum())
        line = learner.learn(rollout)
        self._deciders.append(self._decider())
        if self._device is not None:
            line["background/stale_steps"], line["background/dropped_steps"], self._dropped = stale, self._dropped, 0
        self._driver.announce(line)
        if self._driver.finished:
            self._driver.close()  # so that the run is saved even if `close` is never called

    def _drop(self, rollout: Batch) -> None:
        self._learner.count_episodes(rollout)
        self._dropped += int(rollout.valid.sum())
        self._learner.remember(rollout)
        if self._has_dropped:
            return
        self._has_dropped = True
        warnings.warn(
            "Rollouts come faster than the background can learn from them, so some are dropped, and do not count "
            "towards steps. Raise rollout_steps, or set background=False.",
            stacklevel=1,
        )
