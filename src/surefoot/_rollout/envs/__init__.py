"""Every kind of environment, behind two interfaces: `HostEnvs` and `JaxEnvs`."""

from surefoot._rollout.envs.base import EnvRequest, EnvSpec, HostEnvs, NotRestorable, StepResult
from surefoot._rollout.envs.checks import check_observation, check_step_result
from surefoot._rollout.envs.jax_env import JaxEnv, JaxEnvs
from surefoot._rollout.envs.opening import can_make_more, is_compiled, is_maker, open_envs
from surefoot._rollout.envs.registries import (
    adopt_registrations,
    gymnasium_maker,
    own_registrations,
    registered_entry_point,
)

__all__ = [
    "EnvRequest",
    "EnvSpec",
    "HostEnvs",
    "JaxEnv",
    "JaxEnvs",
    "NotRestorable",
    "StepResult",
    "adopt_registrations",
    "can_make_more",
    "check_observation",
    "check_step_result",
    "gymnasium_maker",
    "is_compiled",
    "is_maker",
    "open_envs",
    "own_registrations",
    "registered_entry_point",
]
