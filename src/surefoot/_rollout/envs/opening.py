"""From whatever the user calls an environment to `HostEnvs` or `JaxEnvs`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gymnasium.vector import VectorEnv

from surefoot._rollout.envpool.envs import PoolEnvs
from surefoot._rollout.envs.base import EnvRequest, HostEnvs
from surefoot._rollout.envs.batched import VectorEnvs
from surefoot._rollout.envs.gymnax_adapter import GymnaxEnv, is_gymnax_env, make_gymnax
from surefoot._rollout.envs.jax_env import JaxEnvs, is_jax_env
from surefoot._rollout.envs.playground_adapter import make_playground
from surefoot._rollout.envs.reading import explain
from surefoot._rollout.envs.registries import gymnasium_maker, make_pool
from surefoot._rollout.envs.separate import SeparateEnvs
from surefoot.errors import EnvError, SettingError


def open_envs(request: EnvRequest) -> HostEnvs | JaxEnvs:
    source = request.source
    if isinstance(source, str):
        family, _, name = source.partition("/")
        if family == "envpool":
            _refuse_wrappers(request)
            return PoolEnvs(request, make_pool(name, request, 0), True, partial(make_pool, name, request))
        if family == "playground":
            return _adopt(request, make_playground(name, request.kwargs), made=True)
        if family == "gymnax":
            return _adopt(request, make_gymnax(name, request.kwargs), made=True)
        source = gymnasium_maker(source)
    if is_maker(source):
        return _adopt(request, _make(source, request), made=True, make_another=lambda: _make(source, request))
    if request.kwargs:
        raise SettingError("env_kwargs cannot reach an environment that is already made. Pass an id or a function.")
    return _adopt(request, source, made=False)


def is_maker(source: Any) -> bool:
    """Whether it is a function or class that makes environments."""
    return isinstance(source, type) or (callable(source) and not hasattr(source, "step"))


def can_make_more(source: Any) -> bool:
    """Whether it is an id or a maker, and not an environment that is already made."""
    return isinstance(source, str) or is_maker(source)


def is_compiled(source: Any) -> bool:
    """Whether it is known, without making one, to be a JAX environment."""
    if isinstance(source, str):
        return source.startswith(("gymnax/", "playground/"))
    return isinstance(source, tuple) or is_gymnax_env(source) or is_jax_env(source)


def _make(maker: Callable[..., Any], request: EnvRequest) -> Any:
    try:
        return maker(**request.kwargs)
    except Exception as error:
        if isinstance(error, TypeError) and "argument" in str(error):
            raise EnvError(f"Cannot make the environment with env_kwargs {dict(request.kwargs)}: {error}") from None
        raise explain(error, "the environment's constructor") from error


def _adopt(
    request: EnvRequest, env: Any, made: bool, make_another: Callable[[], Any] | None = None
) -> HostEnvs | JaxEnvs:
    if isinstance(env, tuple) and len(env) == 2 and is_gymnax_env(env[0]):
        env = GymnaxEnv(*env)
    elif is_gymnax_env(env):
        env = GymnaxEnv(env)
    for needed in ("reset", "step"):
        _require_attribute(env, needed)
    is_pool = hasattr(env, "async_reset")
    if is_pool or is_jax_env(env):
        _refuse_wrappers(request)
    envs: HostEnvs
    if is_pool:
        if env.config["batch_size"] not in (0, env.config["num_envs"]):
            raise EnvError("An asynchronous EnvPool (batch_size below num_envs) is not supported.")
        envs = PoolEnvs(request, env, made, None)
    elif isinstance(env, VectorEnv):
        envs = VectorEnvs(request, _wrap(env, request), made)
    else:
        for needed in ("observation_space", "action_space"):
            _require_attribute(env, needed)
        if is_jax_env(env):
            return JaxEnvs(request, env)
        copies = _copies(env, request.count, make_another)
        shared = len(copies) < request.count
        envs = SeparateEnvs(request, [_wrap(copy, request) for copy in copies], made and not shared)
    if request.count_is_fixed and envs.count != request.count:
        raise SettingError(
            f"num_envs is {request.count}, but the environment given holds {envs.count}. "
            "Leave num_envs unset, or pass an id or a function that makes a new environment on each call."
        )
    return envs


def _copies(first: Any, count: int, make_another: Callable[[], Any] | None) -> list[Any]:
    """Up to `count` distinct environments. A function like `lambda: env` gives only one."""
    copies = [first]
    while make_another is not None and len(copies) < count:
        another = make_another()
        if getattr(another, "unwrapped", another) is getattr(first, "unwrapped", first):
            break
        copies.append(another)
    return copies


def _refuse_wrappers(request: EnvRequest) -> None:
    if request.wrappers:
        raise SettingError("wrappers need a Gymnasium environment; they cannot wrap EnvPool or a JAX environment.")


def _wrap(env: Any, request: EnvRequest) -> Any:
    for wrapper in request.wrappers:
        try:
            env = wrapper(env)
        except Exception as error:
            raise explain(error, f"the wrapper {getattr(wrapper, '__name__', wrapper)}") from error
    return env


def _require_attribute(env: Any, name: str) -> None:
    if getattr(env, name, None) is None:
        raise EnvError(
            f"{env!r} is not an environment: it has no {name}. Pass an id, a Gymnasium environment, "
            "a JAX environment, or a function that makes one."
        )
