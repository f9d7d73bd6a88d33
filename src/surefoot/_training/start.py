"""The model that a run starts from."""

import dataclasses

from jaxtyping import PyTree

from surefoot._core.named_arrays import host_arrays, restore
from surefoot._models.build import build_model
from surefoot._models.model import Model, ModelSpec
from surefoot._rollout.envs.base import EnvSpec
from surefoot._rollout.evaluation import check_spaces
from surefoot._training.plan import Plan
from surefoot.errors import IncompatibleError


def starting_model(plan: Plan, spec: EnvSpec) -> Model:
    algorithm = plan.algorithm
    time_limit = spec.time_limit if plan.model.critic_time else None
    dueling = algorithm.q_critic.dueling and "q" in algorithm.parts
    model_spec = ModelSpec(spec.observations, spec.actions, algorithm.parts, dueling, time_limit, algorithm._q_form)
    model = build_model(model_spec, plan.model, plan.run.seed, blank=algorithm.population is None)
    if plan.init is None:
        return model
    old = plan.init._model
    check_spaces(plan.init, spec, old.spec.observations.leaves)
    if old.acting_part != model.acting_part:
        raise IncompatibleError("init cannot carry a policy network over to a policy that is greedy in Q, or back.")

    # A critic that the old algorithm lacked starts fresh.
    names, signals = model.networks.keys() & old.networks.keys(), model.normalizers.signals
    if model.spec.q_form[:2] != old.spec.q_form[:2]:
        names -= {"q", "q_head"}

    def common(each: Model) -> dict[str, PyTree]:
        own = {name: each.normalizers.signals[name] for name in names & signals.keys()}
        return {
            "networks": {name: each.networks[name] for name in names},
            "filters": dataclasses.replace(each.normalizers, signals=own, largest_return=None),
        }

    if "initial_std" in plan.given and not callable(plan.model.distribution):  # the fresh heads have it
        names.discard("heads")
    carried = restore(common(model), host_arrays(common(old)), "The policy given as init")
    largest = (old if "q" in names else model).normalizers.largest_return
    normalizers = dataclasses.replace(
        carried["filters"], signals=signals | carried["filters"].signals, largest_return=largest
    )
    # The policy has learnt under these moments, so they carry weight even if they came from no data.
    observations = {name: x._replace(count=x.for_counting().count) for name, x in normalizers.observations.items()}
    return model.restored(
        {"networks": model.networks | carried["networks"], "filters": normalizers.with_observations(observations)}
    )
