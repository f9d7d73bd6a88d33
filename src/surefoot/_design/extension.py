"""What tasks and bases add to a run. The learning half knows it only as an `Extension`."""

from typing import Any, cast

from surefoot._control.controllers.spec import ControllerSpec
from surefoot._control.tasks.task import problem_of
from surefoot._design.correction import as_base, rewrapped, wrapper_of
from surefoot._design.hand_over import against_base
from surefoot._design.rig.plant_model_learner import PlantModelLearner
from surefoot._design.sources import TaskSource
from surefoot._design.task_training import TaskLearner
from surefoot._design.tracking import with_tracking
from surefoot._learning.envs.env_request import EnvSpec
from surefoot._learning.learners.base_learner import BaseLearner
from surefoot._learning.learners.choice import learner_of
from surefoot._learning.models.model import Model
from surefoot._learning.models.wrapper import Wrapper
from surefoot._learning.planning.extension import Extension
from surefoot._learning.planning.plan import Plan
from surefoot._learning.runs.policy_file import DESCRIPTION
from surefoot._learning.update.model_based import DifferentiableModelBased, ModelBased
from surefoot._learning.update.pathwise import Pathwise
from surefoot.errors import IncompatibleError


class ControlExtension(Extension):
    rewrapped = staticmethod(rewrapped)
    against_base = staticmethod(against_base)

    def wrapper(self, plan: Plan, spec: EnvSpec) -> Wrapper | None:
        """A policy that has learnt keeps the features that it learnt with."""
        description = spec.description
        if plan.init is not None:
            if (plan.init._base is None) != (plan.run.base is None):
                raise IncompatibleError(
                    "A correction and a whole controller cannot start each other. Use base or init."
                )
            description = plan.init._model.description
        elif plan.began_with is not None:
            description = plan.began_with[DESCRIPTION] and ControllerSpec.from_record(plan.began_with[DESCRIPTION])
        wrapper = wrapper_of(plan.run.base, plan.run.authority, spec.observations, spec.actions, description)
        return with_tracking(wrapper, plan.model.tracking, spec.observations, spec.actions)

    def base_of(self, plan: Plan, model: Model) -> Any:
        return as_base(plan.run.base, model.description)

    def learner(self, plan: Plan, spec: EnvSpec) -> BaseLearner[Any]:
        if isinstance(plan.algorithm, DifferentiableModelBased):
            return PlantModelLearner(plan, spec)
        if spec.description is not None and isinstance(plan.algorithm, Pathwise):
            return TaskLearner(plan, spec)
        if spec.description is not None and isinstance(plan.algorithm, ModelBased):
            raise IncompatibleError("trpo-model needs the Task itself, and not a function that makes it.")
        return learner_of(plan.algorithm)(plan, spec)

    def notes(self, plan: Plan) -> dict[str, Any]:
        make_task = cast(TaskSource, plan.env).make_task
        return {} if make_task is None else {"task": problem_of(make_task(**plan.run.env_kwargs)).description()}
