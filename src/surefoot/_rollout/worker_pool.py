"""A collector made of others, each in its own process. There is one message per rollout, not per step."""

import concurrent.futures
import contextlib
import dataclasses
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np

from surefoot._core.arrays import concatenate, take_rows
from surefoot._core.batch import Batch
from surefoot._core.compiling import Form
from surefoot._models.actor import Actor
from surefoot._remote import MOST_REPLACEMENTS, Cluster, Lost, Remote
from surefoot._rollout import worker
from surefoot._rollout.collector import Collector, Snapshot
from surefoot._rollout.envs import EnvRequest, own_registrations
from surefoot.errors import EnvError, SettingError

_SECONDS_TO_CLOSE = 5.0


@dataclasses.dataclass
class _Worker:
    rows: slice
    remote: Remote
    forms: dict[Form, int] = dataclasses.field(default_factory=dict)
    replacements: int = 0
    latest: Future[Any] | None = None

    def submit(self, method: str, actor: Actor | None = None, *arguments: Any) -> Future[Any]:
        self.latest = self.remote.submit(worker.call, method, actor and self._sent(actor), *arguments)
        return self.latest

    def _sent(self, actor: Actor) -> worker.SentActor:
        form, arrays = Form.split(dataclasses.replace(actor, candidates=take_rows(actor.candidates, self.rows)))
        arrays = [np.asarray(array) for array in arrays]
        whole = None if form in self.forms else form.filled(arrays)
        return worker.SentActor(self.forms.setdefault(form, len(self.forms)), whole, arrays)


class WorkerPool(Collector):
    def __init__(self, request: EnvRequest, workers: int, cluster: Cluster, uses_cache: bool) -> None:
        self.count, self._request, self._cluster, self._uses_cache = request.count, request, cluster, uses_cache
        self._cores = max(cluster.cores // workers, 1)
        self._registrations = own_registrations()
        self._tick = 0
        self._actor: Actor | None = None
        self._workers: list[_Worker] = []
        try:
            for share in np.array_split(np.arange(request.count), workers):
                self._workers.append(_Worker(slice(int(share[0]), int(share[-1]) + 1), self._start()))
            specs, counts = zip(*self._ask_all(self._open, are_open=False), strict=True)
            if list(counts) != [each.rows.stop - each.rows.start for each in self._workers]:
                raise SettingError("workers need an id, or a function that makes one new environment on each call.")
        except BaseException:
            self.close()
            raise
        self.spec = specs[0]

    def reset(self, actor: Actor) -> None:
        self._ask_all(lambda each: each.submit("reset", actor))
        self._actor = actor

    def collect(self, actor: Actor, steps: int, active: np.ndarray | None = None) -> Batch:
        self._actor = actor
        shares = self._ask_all(lambda each: each.submit("collect", actor, steps, take_rows(active, each.rows)))
        self._tick = (self._tick + steps) % 2**32
        return concatenate(shares, axis=1)

    def restart(self, actor: Actor, tick: int) -> None:
        self._actor, self._tick = actor, tick
        self._ask_all(lambda each: each.submit("restart", actor, tick))

    def snapshot(self) -> Snapshot:
        shares = self._ask_all(lambda each: each.submit("snapshot"))
        episodes = [episode for share in shares for episode in share.episodes]
        return Snapshot(self._tick, concatenate([share.arrays for share in shares], axis=0), episodes)

    def restore(self, actor: Actor, snapshot: Snapshot, may_rerun: bool) -> str | None:
        def restore_share(each: _Worker) -> Future[Any]:
            share = Snapshot(snapshot.tick, take_rows(snapshot.arrays, each.rows), snapshot.episodes[each.rows])
            return each.submit("restore", actor, share, may_rerun)

        self._tick = snapshot.tick
        reasons = self._ask_all(restore_share)
        self._actor = actor
        return next(filter(None, reasons), None)

    def close(self) -> None:
        try:
            idle = [each for each in self._workers if each.latest is not None and each.latest.done()]
            concurrent.futures.wait([each.submit("close") for each in idle], _SECONDS_TO_CLOSE)
        finally:
            for each in self._workers:
                each.remote.close()

    def _start(self) -> Remote:
        # The learner has the accelerator; one row of a small network is quicker on a CPU anyway.
        return self._cluster.start_worker(self._cores, {"JAX_PLATFORMS": "cpu", "PJRT_NPROC": str(self._cores)})

    def _open(self, each: _Worker) -> Future[Any]:
        rows = each.rows
        share = dataclasses.replace(
            self._request, count=rows.stop - rows.start, first_index=rows.start, count_is_fixed=False
        )
        each.latest = each.remote.submit(worker.open_share, share, self._registrations, self._uses_cache)
        return each.latest

    def _ask_all(self, ask: Callable[[_Worker], Future[Any]], are_open: bool = True) -> list[Any]:
        """Every worker's answer, in order. A worker that is lost is replaced, and asked again."""
        futures = [ask(each) for each in self._workers]
        while True:
            concurrent.futures.wait(futures, return_when=concurrent.futures.FIRST_EXCEPTION)
            failed = [index for index, future in enumerate(futures) if future.done() and future.exception()]
            if not failed:
                return [future.result() for future in futures]
            for index in failed:
                try:
                    futures[index].result()
                except Lost as lost:
                    self._replace(index, lost, reopen=are_open)
                    futures[index] = ask(self._workers[index])

    def _replace(self, index: int, lost: Lost, reopen: bool) -> None:
        each = self._workers[index]
        each.remote.close()
        if each.replacements == MOST_REPLACEMENTS:
            raise EnvError(
                f"Worker {index} was lost {MOST_REPLACEMENTS + 1} times; the last time {lost}. "
                "Its simulator may be crashing or out of memory. With workers=1 it runs in this process."
            ) from None
        warnings.warn(f"Worker {index} was lost: {lost}. A new one starts new episodes.", stacklevel=1)
        each.remote, each.forms, each.replacements = self._start(), {}, each.replacements + 1
        with contextlib.suppress(Lost):  # the call that follows finds that out
            if reopen:
                self._open(each).result()
            if self._actor is not None:
                each.submit("restart", self._actor, self._tick).result()
