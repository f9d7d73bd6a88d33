"""Every kind of environment, behind two interfaces: `HostEnvs` and `CompiledEnvs`."""

from surefoot._envs.base import EnvRequest, EnvSpec, HostEnvs, NotRestorable, Outcome, View
from surefoot._envs.checks import check_outcome, check_view
from surefoot._envs.compiled import CompiledEnvs, JaxEnv
from surefoot._envs.opening import can_make_more, is_compiled, is_maker, open_envs
from surefoot._envs.pool import PoolEnvs
from surefoot._envs.pool_step import TracedStep
from surefoot._envs.registries import adopt_registrations, gymnasium_maker, own_registrations, registered_entry_point

__all__ = [
    "CompiledEnvs",
    "EnvRequest",
    "EnvSpec",
    "HostEnvs",
    "JaxEnv",
    "NotRestorable",
    "Outcome",
    "PoolEnvs",
    "TracedStep",
    "View",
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
