"""Every kind of environment, behind two interfaces: `HostEnvs` and `CompiledEnvs`."""

from surefoot._rollout.envs.base import EnvRequest, EnvSpec, HostEnvs, NotRestorable, Outcome
from surefoot._rollout.envs.checks import check_outcome, check_view
from surefoot._rollout.envs.jax_env import CompiledEnvs, JaxEnv
from surefoot._rollout.envs.opening import can_make_more, is_compiled, is_maker, open_envs
from surefoot._rollout.envs.registries import (
    adopt_registrations,
    gymnasium_maker,
    own_registrations,
    registered_entry_point,
)

__all__ = [
    "CompiledEnvs",
    "EnvRequest",
    "EnvSpec",
    "HostEnvs",
    "JaxEnv",
    "NotRestorable",
    "Outcome",
    "adopt_registrations",
    "can_make_more",
    "check_outcome",
    "check_view",
    "gymnasium_maker",
    "is_compiled",
    "is_maker",
    "open_envs",
    "own_registrations",
    "registered_entry_point",
]
