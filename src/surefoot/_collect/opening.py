from surefoot._collect.bursts import BurstCollector
from surefoot._collect.collector import Collector
from surefoot._collect.compiled import CompiledCollector
from surefoot._collect.host import HostCollector
from surefoot._envs import CompiledEnvs, EnvRequest, PoolEnvs, open_envs


def open_collector(request: EnvRequest) -> Collector:
    envs = open_envs(request)
    if isinstance(envs, CompiledEnvs):
        return CompiledCollector(envs)
    return BurstCollector(envs) if isinstance(envs, PoolEnvs) else HostCollector(envs)
