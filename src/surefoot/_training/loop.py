"""The one training loop."""

import math
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from surefoot._collect import Collector
from surefoot._policy import Policy
from surefoot._training.gradient import GradientLearner
from surefoot._training.learner import Learner
from surefoot._training.plan import Plan
from surefoot._training.population import PopulationLearner


class Report(dict[str, Any]):
    """One update's metrics, as a callback gets them, with the policy as the update left it."""

    def __init__(self, metrics: dict[str, Any], policy: Policy) -> None:
        super().__init__(metrics)
        self.policy = policy


class Training:
    def __init__(self, plan: Plan, collector: Collector, started: float) -> None:
        self.plan, self.started = plan, started
        kind = GradientLearner if plan.algorithm.population is None else PopulationLearner
        self.learner: Learner = kind(plan, collector)
        # Python integers, which cannot overflow.
        self.step = 0
        self.updates = 0

    @property
    def progress(self) -> float:
        return self.step / self.plan.run.steps

    @property
    def policy(self) -> Policy:
        return self.learner.policy(self.progress)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Update until the budget is spent, yielding the metrics of each update."""
        learner = self.learner
        while self.step < self.plan.run.steps:
            began = time.perf_counter()
            model = learner.model.with_filters(learner.running_filters)
            experience = learner.gather(model, self.updates, self.progress)
            gathered = time.perf_counter()
            learnt = jax.device_get(learner.learn(model, experience, self.updates, self.progress))
            steps, episodes = learner.tally.take_metrics()
            self.step += steps
            self.updates += 1
            now = time.perf_counter()
            timing = {"seconds": now - self.started, "time/collect": gathered - began, "time/update": now - gathered}
            metrics = {"step": self.step, **timing, **episodes, "policy/kl": None, "policy/max_kl": None, **learnt}
            yield {name: _plain(value) for name, value in metrics.items()}


def _plain(value: Any) -> float | int | None:
    """A strict JSON value. A float32 becomes the shortest decimal that stands for it."""
    if isinstance(value, np.ndarray | np.generic):
        value = float(str(value)) if value.dtype == np.float32 else value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
