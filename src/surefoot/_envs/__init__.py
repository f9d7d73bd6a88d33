"""Every kind of environment, behind two interfaces: `HostEnvs` and `CompiledEnvs`."""

from surefoot._envs.base import EnvRequest, EnvSpec, HostEnvs, Outcome, View
from surefoot._envs.checks import check_outcome, check_view
from surefoot._envs.compiled import CompiledEnvs, JaxEnv
from surefoot._envs.opening import open_envs

__all__ = [
    "CompiledEnvs",
    "EnvRequest",
    "EnvSpec",
    "HostEnvs",
    "JaxEnv",
    "Outcome",
    "View",
    "check_outcome",
    "check_view",
    "open_envs",
]
