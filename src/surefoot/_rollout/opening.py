from surefoot._rollout.collector import Collector
from surefoot._rollout.envpool.collector import EnvPoolCollector
from surefoot._rollout.envpool.envs import PoolEnvs
from surefoot._rollout.envs import EnvRequest, JaxEnvs, open_envs
from surefoot._rollout.host import HostCollector
from surefoot._rollout.scan import ScanCollector


def open_collector(request: EnvRequest) -> Collector:
    envs = open_envs(request)
    if isinstance(envs, JaxEnvs):
        return ScanCollector(envs)
    return EnvPoolCollector(envs) if isinstance(envs, PoolEnvs) else HostCollector(envs)
