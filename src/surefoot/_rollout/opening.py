"""From a request for environments to a collector over them."""

from typing import Any

from surefoot._rollout.collector import LocalCollector
from surefoot._rollout.envs.base import EnvRequest
from surefoot._rollout.envs.batched import VectorEnvs
from surefoot._rollout.envs.foreign import check_interface, refuse_foreign
from surefoot._rollout.envs.gymnax_adapter import GymnaxEnv, make_gymnax
from surefoot._rollout.envs.jax_env import JaxEnvs
from surefoot._rollout.envs.making import copies, make
from surefoot._rollout.envs.playground_adapter import make_playground
from surefoot._rollout.envs.randomness import GlobalGenerators
from surefoot._rollout.envs.reading import FAULTS, explain
from surefoot._rollout.envs.separate import SeparateEnvs
from surefoot._rollout.envs.source import Interface, interface_of
from surefoot._rollout.envs.wrapping import (
    check_wrappers,
    refuse_longer_episodes,
    with_time_limit,
    without_training_aids,
)
from surefoot._rollout.host import HostCollector
from surefoot._rollout.scan import ScanCollector
from surefoot.errors import SettingError


def open_collector(request: EnvRequest) -> LocalCollector:
    with GlobalGenerators(request.global_seed()).in_force():
        collector = _collector(request, _first_environment(request))
    if request.count_is_fixed and collector.count != request.count:
        collector.close()
        raise SettingError(
            f"num_envs is {request.count}, but the environment given holds {collector.count}. "
            "Leave num_envs unset, or pass an id or a function that makes a new environment on each call."
        )
    if request.episode_steps and (limit := collector.spec.time_limit) and limit < request.episode_steps:
        collector.close()
        refuse_longer_episodes(request.episode_steps, limit)
    return collector


def _first_environment(request: EnvRequest) -> object:
    source = request.source
    if source.maker is not None:
        return make(source.maker, request)
    if source.name is None:
        if request.kwargs:
            raise SettingError("env_kwargs cannot reach an environment that is already made. Pass an id or a function.")
        return source.given
    if source.interface is Interface.ENVPOOL:
        return None  # its adapter makes it, and makes it anew for new seeds
    return (make_gymnax if source.interface is Interface.GYMNAX else make_playground)(source.name, request.kwargs)


def _collector(request: EnvRequest, env: Any) -> LocalCollector:
    source = request.source
    interface = source.interface if source.interface is Interface.ENVPOOL else interface_of(env)
    if request.wrappers and interface not in (Interface.GYMNASIUM, Interface.VECTOR):
        raise SettingError("wrappers need a Gymnasium environment; they cannot wrap EnvPool or a JAX environment.")
    if interface is Interface.ENVPOOL:
        from surefoot._rollout.envpool.collector import open_envpool  # only now: it reaches into JAX's internals

        return open_envpool(request, env)
    if interface in (Interface.GYMNASIUM, Interface.JAX) and (not request.wrappers or hasattr(env, "step_async")):
        refuse_foreign(env)
    if interface is Interface.VECTOR:
        return HostCollector(VectorEnvs(request, _wrap(env, request), source.can_make_more))
    if interface is Interface.GYMNAX:
        env = GymnaxEnv(*env) if isinstance(env, tuple) else GymnaxEnv(env)
    check_interface(env)
    if interface is not Interface.GYMNASIUM:
        return ScanCollector(JaxEnvs(request, env))
    made, are_owned = copies(env, request)
    return HostCollector(SeparateEnvs(request, [_wrap(copy, request) for copy in made], are_owned))


def _wrap(env: object, request: EnvRequest) -> object:
    for wrapper in request.wrappers:
        try:
            env = wrapper(env)
        except FAULTS as error:
            raise explain(error, f"the wrapper {getattr(wrapper, '__name__', wrapper)}") from error
    if request.for_scoring:
        env = without_training_aids(env)
    check_wrappers(env, request.for_scoring)
    return with_time_limit(env, request.episode_steps)
