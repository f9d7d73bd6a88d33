from surefoot._rollout.collector import Collector
from surefoot._rollout.envpool.collector import BurstCollector
from surefoot._rollout.envpool.envs import PoolEnvs
from surefoot._rollout.envs import CompiledEnvs, EnvRequest, open_envs
from surefoot._rollout.host import HostCollector
from surefoot._rollout.scan import CompiledCollector


def open_collector(request: EnvRequest) -> Collector:
    envs = open_envs(request)
    if isinstance(envs, CompiledEnvs):
        return CompiledCollector(envs)
    return BurstCollector(envs) if isinstance(envs, PoolEnvs) else HostCollector(envs)
