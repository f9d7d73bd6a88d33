import abc
from collections.abc import Callable, Mapping
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Any

from surefoot._remote.process import Process
from surefoot._remote.resources import limited_to, usable_cores
from surefoot._remote.retries import Result


class Cluster(abc.ABC):
    """Somewhere to start workers and to run jobs."""

    cores: int

    @abc.abstractmethod
    def start_worker(self, cores: float, environment: Mapping[str, str]) -> Executor:
        """With its share of the cores, which may be less than one. The caller closes it."""

    @abc.abstractmethod
    def start_job(self, cores: int, function: Callable[..., Result], *arguments: object) -> Future[Result]:
        """Run one call now, beside any others. Its future raises `BrokenExecutor` if its process dies."""

    @abc.abstractmethod
    def interrupt_jobs(self) -> None: ...

    @abc.abstractmethod
    def close(self) -> None: ...


class ThisMachine(Cluster):
    def __init__(self, on_cpu: bool = False) -> None:
        """With `on_cpu`, its jobs leave any accelerator unopened."""
        self.cores, self._environment = usable_cores(), {"JAX_PLATFORMS": "cpu"} if on_cpu else {}
        self._jobs: dict[Process, Future[Any]] = {}

    def start_worker(self, cores: float, environment: Mapping[str, str]) -> Process:
        return Process(limited_to(max(int(cores), 1)) | dict(environment))

    def start_job(self, cores: int, function: Callable[..., Result], *arguments: object) -> Future[Result]:
        # A process that has finished a job has already imported and compiled what the next one needs.
        idle = (p for p, job in self._jobs.items() if job.done() and not isinstance(job.exception(), BrokenExecutor))
        process = next(idle, None) or self.start_worker(cores, self._environment)
        try:
            self._jobs[process] = process.submit(function, *arguments)
        finally:
            if process not in self._jobs:
                process.shutdown()
        return self._jobs[process]

    def interrupt_jobs(self) -> None:
        for process in self._jobs:
            process.interrupt()

    def close(self) -> None:
        for process in self._jobs:
            process.shutdown()
