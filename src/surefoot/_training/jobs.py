"""Whole runs side by side: in processes on this machine, or as Ray tasks."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any

from surefoot._core.jax_settings import own_this_process
from surefoot._remote import MOST_REPLACEMENTS, Cluster, Lost, can_send, open_cluster
from surefoot._rollout.envs import adopt_registrations, can_make_more, is_compiled, own_registrations
from surefoot._training.plan import Plan
from surefoot._training.stopping import signals_held, stop_if_asked
from surefoot.errors import EnvError, SettingError, SurefootError


class Jobs:
    """`at_once` calls at a time. With no cluster they run here, as they are submitted."""

    def __init__(self, cluster: Cluster | None, at_once: int, env: Any) -> None:
        self.at_once, self._cluster, self._env = at_once, cluster, env if isinstance(env, str) else None
        self._registrations = {} if cluster is None else own_registrations()
        self._threads, self._lock, self._stopped = ThreadPoolExecutor(at_once), threading.Lock(), False

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        if self._cluster is not None:
            return self._threads.submit(self._run_with_retries, self._cluster, function, arguments)
        stop_if_asked()
        future: Future[Any] = Future()
        try:
            future.set_result(function(*arguments))
        except SurefootError as error:
            future.set_exception(error)
        return future

    def stop(self) -> None:
        """Start no more, and ask those that run to save and end."""
        self._stopped = True
        if self._cluster is not None:
            self._cluster.interrupt_jobs()

    def close(self) -> None:
        self._stopped = True
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _run_with_retries(self, cluster: Cluster, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        cores = max(cluster.cores // self.at_once, 1)
        losses = 0
        while True:
            with self._lock:
                if self._stopped:
                    raise CancelledError
                job = cluster.start_job(cores, _run, self._registrations, self._env, function, arguments)
            try:
                return job.result()
            except Lost as lost:
                losses += 1
                if losses > MOST_REPLACEMENTS:
                    raise EnvError(f"A run's process was lost {losses} times; the last time {lost}.") from None
                if not self._stopped:
                    warnings.warn(f"A run's process was lost: {lost}. A new one takes the run up.", stacklevel=1)


def _run(registrations: dict[str, bytes], env: Any, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    own_this_process()
    adopt_registrations(registrations, env)
    return function(*arguments)


@contextlib.contextmanager
def open_jobs(plan: Plan, most: int) -> Iterator[Jobs]:
    """For up to `most` runs like `plan`, on the cores that there are."""
    with open_cluster(plan.run.ray) as cluster:
        at_once = min(most, max(cluster.cores // (plan.run.workers or 1), 1))
        can_move = (can_make_more(plan.env) or is_compiled(plan.env)) and can_send(plan)
        if plan.run.ray is not None and not can_move:
            raise SettingError("Ray needs an id or a function for the environment, and settings that can be pickled.")
        moves = can_move and (at_once > 1 or plan.run.ray is not None)
        jobs = Jobs(cluster, at_once, plan.env) if moves else Jobs(None, 1, plan.env)
        with contextlib.closing(jobs), signals_held(jobs.stop) if moves else contextlib.nullcontext():
            yield jobs
