"""A run in progress, which moves on one update at a time."""

import contextlib
import math
import time
import warnings
from typing import Any

import numpy as np

from surefoot._core.jax_settings import compile_cache
from surefoot._models.policy import Policy
from surefoot._rollout.collector import Snapshot
from surefoot._rollout.envs import registered_entry_point
from surefoot._rollout.opening import open_collector
from surefoot._training.evaluator import Evaluator, evaluation_request
from surefoot._training.gradient import GradientLearner
from surefoot._training.learner import Learner
from surefoot._training.plan import Plan
from surefoot._training.population import PopulationLearner
from surefoot._training.resources import open_resources


class Training:
    """What it opens stays open until `stack` closes."""

    def __init__(self, plan: Plan, stack: contextlib.ExitStack) -> None:
        self._started = time.perf_counter()
        stack.enter_context(compile_cache(plan.run.compile_cache))
        evaluated_on = None if plan.run.eval_every is None else evaluation_request(plan)
        self.plan, self.collector = open_resources(plan, stack)
        kind = GradientLearner if plan.algorithm.population is None else PopulationLearner
        self.learner: Learner = kind(self.plan, self.collector)
        # Python integers, which cannot overflow.
        self.step = 0
        self.updates = 0
        self.first_budget = plan.run.steps
        """The length of the schedules, even after the run is extended."""
        self._evaluator = None
        if evaluated_on is not None:
            self._evaluator = Evaluator(
                plan, stack.enter_context(open_collector(evaluated_on)), self.collector, self.policy
            )

    @property
    def progress(self) -> float:
        return self.step / self.first_budget

    @property
    def policy(self) -> Policy:
        return self.learner.policy(self.progress)

    @property
    def finished(self) -> bool:
        return self.step >= self.plan.run.steps

    def advance(self) -> dict[str, Any]:
        """Gather experience and learn from it, once. Gives the metrics of that update."""
        learner, began = self.learner, time.perf_counter()
        model = learner.model.with_normalizers(learner.running_normalizers)
        experience = learner.gather(model, self.updates, self.progress)
        gathered = time.perf_counter()
        learnt = learner.learn(model, experience, self.updates, self.progress)
        learnt = {name: np.asarray(value) for name, value in learnt.items()}
        timing = {"time/collect": gathered - began, "time/update": time.perf_counter() - gathered}
        steps, episodes = learner.tally.take_metrics()
        self.step += steps
        self.updates += 1
        evaluated = self._evaluator.metrics(self.policy, self.step - steps, self.step) if self._evaluator else {}
        totals = {"step": self.step, "seconds": time.perf_counter() - self._started}
        metrics = {**totals, **timing, **episodes, "policy/kl": None, "policy/max_kl": None, **learnt, **evaluated}
        return {name: _plain(value) for name, value in metrics.items()}

    def snapshot(self) -> dict[str, Any]:
        """All that a later process needs to go on exactly. Take it between updates."""
        return {
            "step": self.step,
            "updates": self.updates,
            "first_budget": self.first_budget,
            "seconds": time.perf_counter() - self._started,
            "learner": self.learner.snapshot(),
            "collector": self.collector.snapshot()._asdict() if self.updates else None,
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.step, self.updates, self.first_budget = snapshot["step"], snapshot["updates"], snapshot["first_budget"]
        self._started -= snapshot["seconds"]
        self.learner.restore(snapshot["learner"])
        if snapshot["collector"] is None or self.finished:
            return
        may_rerun = self.plan.run.restore_episodes
        if may_rerun is None:
            may_rerun = registered_entry_point(self.plan.env) is not None
        actor = self.learner.actor(self.learner.model, self.progress)
        if reason := self.collector.restore(actor, Snapshot(**snapshot["collector"]), may_rerun):
            warnings.warn(
                f"The run goes on with new episodes, so not exactly as it would have: {reason}.", stacklevel=1
            )


def _plain(value: Any) -> float | int | None:
    """A strict JSON value. A float32 becomes the shortest decimal that stands for it."""
    if isinstance(value, np.ndarray | np.generic):
        value = float(str(value)) if value.dtype == np.float32 else value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
