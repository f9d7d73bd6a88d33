"""Workers as Ray actors, and jobs as Ray tasks."""

import contextlib
import logging
import os
import signal
import threading
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import BrokenExecutor, Executor, Future
from functools import partial
from types import ModuleType
from typing import Any
from unittest import mock

from surefoot._remote.cluster import Cluster, ThisMachine
from surefoot._remote.janitor import descendants, ending_with_this_process
from surefoot._remote.messages import answer, pack, settle
from surefoot._remote.own_modules import Source, call_on_node, imported_sources, own_folders
from surefoot._remote.resources import limited_to, usable_cores
from surefoot._remote.retries import Result
from surefoot._remote.stopping import is_main_thread
from surefoot.errors import SettingError
from surefoot.errors._hints import import_extra

_OBJECT_STORE_BYTES = 200_000_000
_SECONDS_BETWEEN_LOOKS = 2.0


class RayCluster(Cluster):
    """`address` is a cluster's, or `local` to start one. If the caller has already connected, that is used."""

    def __init__(self, address: str) -> None:
        # Both are read on import. Under `uv run`, Ray would upload the working directory.
        os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        self._ray = import_extra("ray", "ray", "The setting ray")
        self._opened = contextlib.ExitStack()
        self._sources = () if address == "local" else tuple(imported_sources())
        if not self._ray.is_initialized():
            before = descendants()
            self._connect(address)
            # After a kill -9, a local instance's agents would stay for a minute.
            self._opened.enter_context(ending_with_this_process(descendants() - before))
            self._opened.callback(self._ray.shutdown)
            # Ray has no public way to keep its notices of lost work off standard output.
            self._ray._private.worker._worker_logs_enabled = False
            self._opened.callback(setattr, self._ray._private.worker, "_worker_logs_enabled", True)
        self._cpus_at_first = self._cpus()
        self.cores = self._cpus_at_first or 1
        self._tasks: list[Any] = []
        self._closed = threading.Event()

    def start_worker(self, cores: float, environment: Mapping[str, str]) -> Executor:
        # All must run at once, which whole CPUs of uneven nodes could prevent if each took several.
        # For the same reason, those of a lost node crowd in beside the others.
        share = 0 if self._has_shrunk() else min(int(cores * 100) / 100, 1)
        threads = limited_to(1) | dict(environment) | {"PJRT_NPROC": "1"}
        options = {"num_cpus": share, "scheduling_strategy": "SPREAD", **_runtime(threads)}
        actor = self._ray.remote(_Answerer).options(**options).remote()
        if share:
            self._watch(actor.__ray_ready__.remote().future(), self._has_shrunk, partial(self._ray.kill, actor))
        return _ActorExecutor(self._ray, actor, self._sources)

    def start_job(self, cores: int, function: Callable[..., Result], *arguments: object) -> Future[Result]:
        cpus, gpus = min(cores, self._largest("CPU")), min(1, self._largest("GPU"))
        if not cpus:
            warnings.warn("The Ray cluster has no CPUs, so runs wait for a node to join it.", stacklevel=1)
        options = {"num_cpus": cpus or 1, "num_gpus": gpus, "max_retries": 0, **_runtime(limited_to(cpus or 1))}
        task = self._ray.remote(answer).options(**options).remote(_packed(partial(function, *arguments), self._sources))
        self._tasks.append(task)
        future = _as_future(task)

        def fits_nowhere() -> bool:
            return self._largest("CPU") < cpus or self._largest("GPU") < gpus

        self._watch(future, fits_nowhere, partial(self._ray.cancel, task))
        return future

    def interrupt_jobs(self) -> None:
        for task in self._tasks:
            self._ray.cancel(task)

    def close(self) -> None:
        self._closed.set()
        for task in self._tasks:
            self._ray.cancel(task, force=True)
        self._opened.close()

    def _cpus(self) -> int:
        return int(self._ray.cluster_resources().get("CPU", 0))

    def _largest(self, resource: str) -> int:
        return max(int(node["Resources"].get(resource, 0)) for node in self._ray.nodes() if node["Alive"])

    def _has_shrunk(self) -> bool:
        return self._cpus() < self._cpus_at_first

    def _watch(self, future: Future[Any], is_stranded: Callable[[], bool], give_up: Callable[[], None]) -> None:
        """Ray waits for ever for room that only a lost node had. What is given up counts as lost, and starts anew."""

        def poll() -> None:
            while not self._closed.wait(_SECONDS_BETWEEN_LOOKS) and not future.done():
                if is_stranded():
                    give_up()

        watcher = threading.Thread(target=poll, daemon=True)
        watcher.start()
        self._opened.callback(watcher.join)

    def _connect(self, address: str) -> None:
        local = {"include_dashboard": False, "num_cpus": usable_cores(), "object_store_memory": _OBJECT_STORE_BYTES}
        remote = {"runtime_env": {"py_modules": sorted({source.top_level for source in self._sources})}}
        on_terminate = signal.getsignal(signal.SIGTERM)
        try:
            # What workers print would be copied to standard output, which is for results.
            quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
            # Even with its statistics off, that server asks the clouds' metadata services where it runs.
            with mock.patch("ray._private.node.Node.start_api_server"):
                self._ray.init(address, **quiet, **(local if address == "local" else remote))
        except (ValueError, RuntimeError, OSError, self._ray.exceptions.RayError) as error:
            self._ray.shutdown()  # it has connected by the time that an upload fails
            raise SettingError(f"Cannot use Ray at {address!r}: {error}") from None
        finally:
            if on_terminate is not None and is_main_thread():
                signal.signal(signal.SIGTERM, on_terminate)  # Ray replaces it


class _Answerer:
    def answer(self, call: bytes) -> bytes:
        return answer(call)


class _ActorExecutor(Executor):
    def __init__(self, ray: ModuleType, actor: Any, sources: tuple[Source, ...]) -> None:
        self._ray, self._actor, self._sources = ray, actor, sources

    def submit(self, function: Callable[..., Result], /, *arguments: object, **keywords: object) -> Future[Result]:
        call = _packed(partial(function, *arguments, **keywords), self._sources)
        return _as_future(self._actor.answer.remote(call))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with contextlib.suppress(Exception):
            self._ray.kill(self._actor)


def _packed(call: Callable[[], object], sources: tuple[Source, ...]) -> bytes:
    """The call is packed on its own, since unpacking it imports the modules that are to be checked."""
    return pack(partial(call_on_node, sources, pack(call)))


def _runtime(environment: dict[str, str]) -> dict[str, Any]:
    """The user's own modules are found wherever a node has the same folders."""
    return {"runtime_env": {"env_vars": environment | {"PYTHONPATH": os.pathsep.join(map(str, own_folders()))}}}


def _as_future(reference: Any) -> Future[Any]:
    future: Future[Any] = Future()

    def pass_on(done: Future[bytes]) -> None:
        if (error := done.exception()) is None:
            settle(future, done.result())
        else:
            last_line = str(error).strip().rpartition("\n")[2]
            reason = last_line.partition(". ")[0].rstrip(".") or type(error).__name__
            future.set_exception(BrokenExecutor(f"Ray reported: {reason}"))

    reference.future().add_done_callback(pass_on)
    return future


def open_cluster(ray_address: str | None) -> contextlib.AbstractContextManager[Cluster]:
    return contextlib.closing(ThisMachine() if ray_address is None else RayCluster(ray_address))
