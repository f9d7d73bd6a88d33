from surefoot._collect.collector import Collector
from surefoot._collect.compiled import CompiledCollector
from surefoot._collect.host import HostCollector
from surefoot._envs import CompiledEnvs, EnvRequest, open_envs


def open_collector(request: EnvRequest) -> Collector:
    envs = open_envs(request)
    return CompiledCollector(envs) if isinstance(envs, CompiledEnvs) else HostCollector(envs)
