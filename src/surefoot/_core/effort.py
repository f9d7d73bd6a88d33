"""Compiling with less effort, for programs whose compilation would take longer than all their runs."""

import enum
import functools
import os
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax


class Effort(enum.IntEnum):
    """The numbers are LLVM's levels of optimisation."""

    LEAST = 0
    """This is for a program that runs once or twice. It compiles several times sooner."""
    SOME = 1
    """This is for a loop of many small operations. It compiles about twice as soon, and runs nearly as fast."""


def jit(function: Callable[..., Any], effort: Effort, **options: Any) -> Callable[..., Any]:
    """Do as `jax.jit` does. The result cannot be called from other compiled code, which has its own effort."""
    compiled = functools.cache(lambda: jax.jit(function, compiler_options=compiler_options(effort), **options))
    return functools.wraps(function)(lambda *arguments: compiled()(*arguments))


@functools.cache
def filter_jit(function: Callable[..., Any], effort: Effort | None, **options: Any) -> Any:
    """Do as `eqx.filter_jit` does, once for each function and effort. `None` is the compiler's full effort."""
    if effort is not None:
        options["compiler_options"] = compiler_options(effort)
    return eqx.filter_jit(function, **options)


@functools.cache
def compiler_options(effort: Effort) -> dict[str, Any]:
    """Give XLA's options for this effort on a CPU, but for those that the user has set. XLA may drop any of them."""
    if jax.default_backend() != "cpu":
        return {}
    options = {"xla_backend_optimization_level": int(effort), "xla_cpu_use_fusion_emitters": False}
    flags = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in options.items() if name not in flags and _is_known(name, value)}


@functools.cache
def _is_known(name: str, value: object) -> bool:
    try:
        jax.jit(lambda: (), compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
