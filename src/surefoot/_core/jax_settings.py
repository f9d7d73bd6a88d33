"""The only changes that Surefoot makes to JAX's settings."""

import contextlib
import functools
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

FOLDER_VARIABLE = "SUREFOOT_CACHE"
_MOST_BYTES = 1_000_000_000
_LEAST_SECONDS = 0.1  # a program that compiles sooner is not worth a file


def own_this_process() -> None:
    """For the command line and for workers, never a user's program: it cannot be undone once JAX has computed.

    Handing each policy call to another thread takes nearly as long as the call, and its answer is needed at once.
    """
    jax.config.update("jax_cpu_enable_async_dispatch", False)


@contextlib.contextmanager
def compile_cache(enabled: bool) -> Iterator[None]:
    """JAX's persistent cache, for the length of the block. A cache that the user has set up is left in charge."""
    folder = _folder() if enabled and not jax.config.values["jax_compilation_cache_dir"] else None
    if folder is None:
        yield
        return
    _trim(folder)
    ours = {"jax_compilation_cache_dir": str(folder), "jax_persistent_cache_min_compile_time_secs": _LEAST_SECONDS}
    theirs = {name: jax.config.values[name] for name in ours}
    _configure(ours)
    try:
        yield
    finally:
        _configure(theirs)


@functools.cache
def _trim(folder: Path) -> None:
    """Drop the oldest programs, once per process. JAX's own limit would read the whole folder at every write."""
    with contextlib.suppress(OSError):
        entries = sorted(((path.stat(), path) for path in folder.glob("*-cache")), key=lambda x: -x[0].st_mtime)
        for total, (_, path) in zip(itertools.accumulate(x.st_size for x, _ in entries), entries, strict=True):
            if total > _MOST_BYTES:
                path.unlink()


def _configure(values: dict[str, Any]) -> None:
    for name, value in values.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


def _folder() -> Path | None:
    chosen = os.environ.get(FOLDER_VARIABLE)
    if chosen == "off":
        return None
    folder = Path(chosen) if chosen else platformdirs.user_cache_path("surefoot")
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None
