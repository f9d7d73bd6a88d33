"""What the training loop drives: something that gathers experience and then learns from it."""

import abc
import dataclasses
from typing import Any

import numpy as np

from surefoot._core.batch import Batch
from surefoot._core.compiling import at_progress
from surefoot._core.named_arrays import host_arrays, restore
from surefoot._core.seeds import Stream, key_data
from surefoot._models.actor import Actor
from surefoot._models.build import build_model
from surefoot._models.model import Model, ModelSpec
from surefoot._models.normalizers import observe
from surefoot._models.policy import MaskUse, Policy
from surefoot._rollout.collector import Collector
from surefoot._rollout.episodes import EpisodeTally
from surefoot._rollout.evaluation import check_spaces
from surefoot._training.plan import Plan
from surefoot.errors import IncompatibleError


class Learner(abc.ABC):
    state: Any
    """What it has learnt beside the model, as a pytree."""

    def __init__(self, plan: Plan, collector: Collector) -> None:
        self.plan, self.algorithm, self.collector = plan, plan.algorithm, collector
        self.model = _starting_model(plan, collector)
        """As the last update left it, with the normalisers that it used."""
        self.running_normalizers = self.model.normalizers
        """With every step seen so far. They come into force with the next rollout."""
        self.running_returns: Any = np.zeros(collector.count, np.float32)
        self.tally = EpisodeTally(collector.count, plan.run.info_keys)
        self.met_masks = plan.init is not None and plan.init._masks.met

    @abc.abstractmethod
    def actor(self, model: Model, progress: float) -> Actor: ...

    @abc.abstractmethod
    def gather(self, model: Model, index: int, progress: float) -> Any:
        """The experience for update number `index`, each rollout of which is passed to `record_rollout`."""

    @abc.abstractmethod
    def learn(self, model: Model, experience: Any, index: int, progress: float) -> dict[str, Any]:
        """Set `self.model` to what `model` becomes."""

    def record_rollout(self, rollout: Batch, progress: float) -> None:
        self.tally.add(rollout)
        self.met_masks |= rollout.mask is not None and not rollout.mask.all()
        gamma: Any = np.asarray(at_progress(self.algorithm.gamma, progress))
        self.running_normalizers, self.running_returns = observe(
            self.running_normalizers, self.collector.spec.observations, rollout, gamma, self.running_returns
        )

    def policy(self, progress: float) -> Policy:
        exploration = at_progress(self.algorithm.evaluation_exploration, progress)
        return Policy(self.model, self.plan.model, exploration, MaskUse(self.plan.run.masks, self.met_masks))

    def snapshot(self) -> dict[str, Any]:
        return {"arrays": host_arrays(self._saved()), "episodes": self.tally.running, "met_masks": self.met_masks}

    def restore(self, snapshot: dict[str, Any]) -> None:
        saved = restore(self._saved(), snapshot["arrays"], "The checkpoint")
        self.model, self.state = self.model.restored(saved["model"]), saved["state"]
        self.running_normalizers, self.running_returns = saved["running_filters"], saved["running_returns"]
        self.tally.running[:], self.met_masks = snapshot["episodes"], snapshot["met_masks"]

    def _saved(self) -> dict[str, Any]:
        running = {"running_filters": self.running_normalizers, "running_returns": self.running_returns}
        return {"model": self.model.saved(), "state": self.state, **running}

    def key(self, index: int) -> Any:
        return key_data(self.plan.run.seed, Stream.UPDATES, index)


def _starting_model(plan: Plan, collector: Collector) -> Model:
    spec, algorithm = collector.spec, plan.algorithm
    time_limit = spec.time_limit if plan.model.critic_time else None
    dueling = algorithm.q_critic.dueling and "q" in algorithm.parts
    model_spec = ModelSpec(spec.observations, spec.actions, algorithm.parts, dueling, time_limit)
    model = build_model(model_spec, plan.model, plan.run.seed)
    if plan.init is None:
        return model
    old = plan.init._model
    check_spaces(plan.init, spec, old.spec.observations.leaves)
    if old.acting_part != model.acting_part:
        raise IncompatibleError("init cannot carry a policy network over to a policy that is greedy in Q, or back.")

    def carried_over(fresh: Any, trained: Any) -> Any:
        return restore(fresh, host_arrays(trained), "The policy given as init")

    # A critic that the old algorithm lacked starts fresh.
    names = [name for name in model.networks if name in old.networks]
    networks = carried_over(
        {name: model.networks[name] for name in names}, {name: old.networks[name] for name in names}
    )
    return dataclasses.replace(
        model, networks=model.networks | networks, normalizers=carried_over(model.normalizers, old.normalizers)
    )
