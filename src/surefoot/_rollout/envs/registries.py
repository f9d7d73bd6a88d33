"""Environments by name, with errors that say how to put a name right."""

import contextlib
import dataclasses
import importlib
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium

from surefoot._remote import pack, unpack, usable_cores
from surefoot._rollout.envs.base import EnvRequest
from surefoot.errors import EnvError, MissingExtraError, SettingError
from surefoot.errors._hints import import_extra, missing_extra, nearest


def gymnasium_maker(name: str) -> Callable[..., Any]:
    """The maker for `Id` or `module:Id`; in place of the id there may be a function or class of the module."""
    module_name, _, env_id = name.rpartition(":")
    if module_name:
        try:
            module = importlib.import_module(module_name)
        except (ImportError, TypeError) as error:
            raise EnvError(f"Cannot import {module_name!r} for the environment {name!r}: {error}.") from None
        if env_id not in gymnasium.registry and callable(getattr(module, env_id, None)):
            return getattr(module, env_id)
    if _registration(env_id) is None:
        hint = " Atari games are named like 'ale_py:ALE/Pong-v5'." if env_id.startswith("ALE/") else ""
        raise EnvError(f"Unknown environment {name!r}.{nearest(env_id, sorted(gymnasium.registry)[::-1]) or hint}")
    return partial(_make_registered, env_id)


def _make_registered(env_id: str, **kwargs: Any) -> Any:
    try:
        # Gymnasium's checker rejects answers that Surefoot can read.
        return gymnasium.make(env_id, **{"disable_env_checker": True, **kwargs})
    except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        if "mujoco" in str(gymnasium.registry.get(env_id, error)).lower():
            raise missing_extra("mujoco", env_id) from None
        raise MissingExtraError(f"{env_id} needs a package that is not installed: {error}") from None
    except (gymnasium.error.Error, ImportError) as error:
        raise EnvError(f"Cannot make {env_id}: {error}") from None


def registered_entry_point(source: Any) -> str | None:
    """Where the code of a registered id lives; `None` for anything that is not one."""
    spec = _registration(source.rpartition(":")[2]) if isinstance(source, str) else None
    return None if spec is None else str(spec.entry_point)


def _registration(env_id: str) -> Any:
    """An id may leave its version out."""
    specs = (spec for name, spec in gymnasium.registry.items() if name == env_id or name.startswith(f"{env_id}-v"))
    return next(specs, None)


def own_registrations() -> dict[str, bytes]:
    """The ids registered in this process, each packed on its own so that one cannot spoil the others."""
    packed = {}
    for name, spec in gymnasium.registry.items():
        entry_point = spec.entry_point
        if isinstance(entry_point, str) and entry_point.startswith("__main__:"):
            entry_point = getattr(sys.modules["__main__"], entry_point.partition(":")[2], None)
        with contextlib.suppress(SettingError):
            packed[name] = pack(dataclasses.replace(spec, entry_point=entry_point))
    return packed


def adopt_registrations(packed: dict[str, bytes], source: Any) -> None:
    if isinstance(source, str) and ":" in source:
        gymnasium_maker(source)  # first, or its module would warn that it overrides them
    for name in packed.keys() - gymnasium.registry.keys():
        with contextlib.suppress(SettingError):
            gymnasium.registry[name] = unpack(packed[name])


def make_pool(name: str, request: EnvRequest, restart: int) -> Any:
    envpool = import_extra("envpool", "envpool", f"envpool/{name}")
    if name not in envpool.list_all_envs():
        known = [f"envpool/{known}" for known in envpool.list_all_envs()]
        raise EnvError(f"Unknown environment 'envpool/{name}'.{nearest(f'envpool/{name}', known)}")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*precision lowered")
            # A single seed would give environment i the stream seed + i, and runs would share streams.
            seeds = request.seeds(request.count, restart)
            kwargs = {"num_threads": min(request.count, usable_cores()), **request.kwargs}
            pool = envpool.make_gymnasium(name, num_envs=request.count, seed=seeds, **kwargs)
            _ = pool.observation_space, pool.action_space  # built on first use, with the warning
    except (TypeError, ValueError, AssertionError) as error:
        raise EnvError(f"Cannot make envpool/{name} with env_kwargs {dict(request.kwargs)}: {error}") from None
    return pool
