"""This module makes the only changes that Surefoot makes to JAX's settings."""

import contextlib
import functools
import gc
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

FOLDER_VARIABLE = "SUREFOOT_CACHE"  # which names the cache's folder, or is `off`
_MOST_BYTES = 1_000_000_000  # beyond which the cache's oldest programs are dropped
_LEAST_SECONDS = 0.0  # even the smallest program loads several times sooner than it compiles
# The folder may be one that the user keeps other files in.
_ENTRY = f"*-{'[0-9a-f]' * 64}-cache"
_MAPPINGS = Path("/proc/self/maps")
_MOST_MAPPINGS = Path("/proc/sys/vm/max_map_count")
# These settings of JAX change the numbers that a run computes.
_NUMERICAL = ("jax_enable_x64", "jax_threefry_partitionable", "jax_default_matmul_precision")
# JAX gives this warning for a damaged entry, with the program's name.
_DAMAGE = re.compile(r"Error (?:reading|writing) persistent compilation cache entry for '([^']+)'")


def numerical_settings() -> dict[str, object]:
    """Return the settings that decide a result, and so must reach every process of a run."""
    return {name: getattr(jax.config, name) for name in _NUMERICAL}


def own_this_process(settings: Mapping[str, object] | None = None) -> None:
    """Set JAX up for the command line or a worker. This cannot be undone, so it is never done to a user's program.

    Handing each policy call to another thread takes nearly as long as the call, and its answer is needed at once.
    """
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    gc.freeze()  # so that no collection, and not the last at exit, walks through JAX's modules again
    # On a GPU, XLA would choose kernels by timing them, and a resumed run might get others.
    flags = os.environ.get("XLA_FLAGS", "")
    if "xla_gpu_autotune_level" not in flags:
        os.environ["XLA_FLAGS"] = f"--xla_gpu_autotune_level=0 --xla_gpu_deterministic_ops=true {flags}"
    platforms = jax.config.values["jax_platforms"]
    if platforms and "cpu" not in platforms.split(","):
        jax.config.update("jax_platforms", f"{platforms},cpu")  # a callback to Python needs it
    for name, value in (settings or {}).items():
        jax.config.update(name, value)


@contextlib.contextmanager
def compile_cache(enabled: bool) -> Iterator[None]:
    """Use JAX's persistent cache for the length of the block. A cache that the user has set up is left in charge."""
    make_room_for_programs()
    folder = _folder() if enabled and not jax.config.values["jax_compilation_cache_dir"] else None
    if folder is None:
        yield
        return
    _trim(folder)
    ours = {"jax_compilation_cache_dir": str(folder), "jax_persistent_cache_min_compile_time_secs": _LEAST_SECONDS}
    theirs = {name: jax.config.values[name] for name in ours}
    show = warnings.showwarning

    def heal_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        """JAX only warns of an entry that was cut short, and never writes over it."""
        damage = _DAMAGE.match(str(message))
        if damage is None:
            show(message, *details, **more)
            return
        with contextlib.suppress(OSError):
            for path in folder.iterdir():
                if path.name.startswith(f"{damage[1]}-"):
                    path.unlink()

    _configure(ours)
    warnings.showwarning = heal_or_show
    try:
        yield
    finally:
        warnings.showwarning = show
        _configure(theirs)


def make_room_for_programs() -> None:
    """Drop the programs in memory before they use up Linux's allowance of mappings, at which XLA aborts the process.

    One update takes thousands, so a sweep of some dozen variants in one process would get there.
    """
    with contextlib.suppress(OSError):
        mappings = _MAPPINGS.read_bytes().count(b"\n")
        if mappings > int(_MOST_MAPPINGS.read_text()) // 2:
            jax.clear_caches()
            gc.collect()


@functools.cache
def _trim(folder: Path) -> None:
    """Drop the oldest programs, once per process. JAX's own limit would read the whole folder at every write."""
    with contextlib.suppress(OSError):
        stats = {path: path.stat() for path in folder.glob(_ENTRY)}
        newest_first = sorted(stats, key=lambda path: stats[path].st_mtime, reverse=True)
        total_bytes = 0
        for path in newest_first:
            total_bytes += stats[path].st_size
            if total_bytes > _MOST_BYTES:
                path.unlink()


def _configure(values: dict[str, Any]) -> None:
    for name, value in values.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


def _folder() -> Path | None:
    """Return the cache's folder, or `None` if the cache is off or cannot be written."""
    chosen = os.environ.get(FOLDER_VARIABLE)
    if chosen == "off":
        return None
    with contextlib.suppress(OSError, RuntimeError):  # a container's user may have no home
        folder = Path(chosen) if chosen else platformdirs.user_cache_path("surefoot")
        if chosen or folder.is_absolute():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            return folder if os.access(folder, os.W_OK) else None
    return None
