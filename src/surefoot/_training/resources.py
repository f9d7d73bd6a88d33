"""How many processes and devices a run uses, and opening its environments on them."""

import contextlib
import warnings

from surefoot._core.devices import Devices, device_count
from surefoot._remote.messages import can_send
from surefoot._remote.on_ray import open_cluster
from surefoot._rollout.collector import Collector
from surefoot._rollout.opening import open_collector
from surefoot._rollout.scan import ScanCollector
from surefoot._rollout.worker_pool import WorkerPool
from surefoot._training.plan import Plan
from surefoot.errors import SettingError

# Starting workers takes a few seconds, which a shorter run would not win back.
_STEPS_WORTH_WORKERS = 200_000


def open_resources(plan: Plan, stack: contextlib.ExitStack) -> tuple[Plan, Collector]:
    """The collector, and the plan with all that depends on what was opened, such as the number of workers."""
    run, request = plan.run, plan.env_request()
    if plan.env.is_compiled and (run.ray is not None or (run.workers or 1) > 1):
        warnings.warn("workers and ray have no effect: a JAX environment runs in compiled code.", stacklevel=1)
    ray = None if plan.env.is_compiled else run.ray
    cluster = stack.enter_context(open_cluster(ray))
    workers = _worker_count(plan, cluster.cores)
    in_process = workers == 1 and ray is None
    if not in_process and not plan.env.can_make_more:
        raise SettingError("Workers cannot share an environment that is already made. Pass an id or a function.")
    collector = open_collector(request) if in_process else WorkerPool(request, workers, cluster, run.compile_cache)
    stack.enter_context(collector)
    devices = device_count(run.devices, collector.count)
    if isinstance(collector, ScanCollector):
        collector.devices = Devices(devices)
    return plan.for_envs(collector.spec, collector.count).replace(workers=workers, devices=devices), collector


def _worker_count(plan: Plan, cores: int) -> int:
    run, env = plan.run, plan.env
    if env.is_compiled:
        return 1
    if run.workers is not None or run.ray is not None:
        return min(run.workers or cores, run.num_envs)
    if run.steps < _STEPS_WORTH_WORKERS or not env.gains_from_workers or not can_send(plan.env_request()):
        return 1
    # A callback may steer the user's code through a global or a class, which a worker would never see.
    if run.callback is not None and (run.wrappers or not env.is_from_library):
        return 1
    # Unequal shares would all wait for the largest.
    largest_share = -(-run.num_envs // cores)
    return -(-run.num_envs // largest_share)
