"""How many processes and devices a run uses, and opening its environments on them."""

import contextlib
import dataclasses

from surefoot._core.devices import Devices, device_count
from surefoot._models.build import settled
from surefoot._remote import can_send, open_cluster
from surefoot._rollout.collector import Collector
from surefoot._rollout.envs import can_make_more, gymnasium_maker, is_compiled, registered_entry_point
from surefoot._rollout.opening import open_collector
from surefoot._rollout.scan import ScanCollector
from surefoot._rollout.worker_pool import WorkerPool
from surefoot._training.plan import Plan
from surefoot.errors import SettingError

# Starting workers takes a few seconds, which a shorter run would not win back.
_STEPS_WORTH_WORKERS = 200_000
# Their steps cost less than calling the policy does, which every worker has to do.
_LIGHT_SIMULATORS = ("gymnasium.envs.classic_control", "gymnasium.envs.toy_text")


def open_resources(plan: Plan, stack: contextlib.ExitStack) -> tuple[Plan, Collector]:
    """The collector, and the plan with all that depends on what was opened, such as the number of workers."""
    run, request = plan.run, plan.env_request()
    ray = None if is_compiled(plan.env) else run.ray
    cluster = stack.enter_context(open_cluster(ray))
    workers = _worker_count(plan, cluster.cores)
    in_process = workers == 1 and ray is None
    if not in_process and not can_make_more(plan.env):
        raise SettingError("Workers cannot share an environment that is already made. Pass an id or a function.")
    collector = open_collector(request) if in_process else WorkerPool(request, workers, cluster, run.compile_cache)
    stack.enter_context(collector)
    devices = device_count(run.devices, collector.count)
    if isinstance(collector, ScanCollector):
        collector.devices = Devices(devices)
    plan = dataclasses.replace(plan, model=settled(plan.model, collector.spec.actions))
    return plan.for_envs(collector.count).replace(workers=workers, devices=devices), collector


def _worker_count(plan: Plan, cores: int) -> int:
    run, env = plan.run, plan.env
    if is_compiled(env):
        return 1
    if run.workers is not None or run.ray is not None:
        return min(run.workers or cores, run.num_envs)
    if run.steps < _STEPS_WORTH_WORKERS or not _gains_from_workers(env) or not can_send(plan.env_request()):
        return 1
    # Unequal shares would all wait for the largest.
    largest_share = -(-run.num_envs // cores)
    return -(-run.num_envs // largest_share)


def _gains_from_workers(env: object) -> bool:
    if not isinstance(env, str):
        return False  # a function may refer to things that must stay in this process
    if env.startswith("envpool/"):
        return True  # its threads wait for each other and for the policy at every step; workers do not
    gymnasium_maker(env)  # imports the module that registers it
    entry_point = registered_entry_point(env)
    return entry_point is not None and not entry_point.startswith(_LIGHT_SIMULATORS)
