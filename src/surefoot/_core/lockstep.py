"""Vectorising whole runs without a second training loop.

Each run is ordinary code in a thread of its own, and only one runs at a time. When all of them have
reached a `lockstep_jit` function, it is called once, under `vmap`, and each gets its own slice.
"""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp

from surefoot._core.compiling import Form, quick_jit

Function = TypeVar("Function", bound=Callable[..., Any])
_thread = threading.local()


@dataclasses.dataclass
class _Member:
    turn: threading.Semaphore = dataclasses.field(default_factory=lambda: threading.Semaphore(0))
    paused: threading.Semaphore = dataclasses.field(default_factory=lambda: threading.Semaphore(0))
    call: tuple[Callable[..., Any], tuple[Any, ...]] | None = None
    """What it waits for; `None` once it has finished."""
    value: Any = None
    error: BaseException | None = None

    def run(self, work: Callable[[], Any]) -> None:
        _thread.member = self
        self.turn.acquire()
        try:
            self.value = work()
        except BaseException as error:
            self.error = error
        self.call = None
        self.paused.release()

    def wait_for(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        self.call = function, arguments
        self.paused.release()
        self.turn.acquire()
        error, self.error = self.error, None
        if error is not None:
            raise error
        return self.value


def lockstep_jit(function: Function) -> Function:
    """`quick_jit`, which runs in lockstep share. Arguments that are not arrays come from the first run."""
    compiled = quick_jit(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        member = getattr(_thread, "member", None)
        return compiled(*arguments) if member is None else member.wait_for(function, arguments)

    return call  # type: ignore[return-value]


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """For work that the other runs may not be doing too."""
    member, _thread.member = getattr(_thread, "member", None), None
    try:
        yield
    finally:
        _thread.member = member


def run_in_lockstep(works: Sequence[Callable[[], Any]]) -> list[Any]:
    """What each work returned, or the exception that it raised. They must differ only in their arrays' values."""
    waiting = members = [_Member() for _ in works]
    for member, work in zip(members, works, strict=True):
        threading.Thread(target=member.run, args=[work], daemon=True).start()
    while waiting:
        for member in waiting:
            member.turn.release()
            member.paused.acquire()
        calls = [(member, member.call) for member in members if member.call is not None]
        # Those that ask for another function wait for the next round.
        waiting = [member for member, call in calls if call[0] is calls[0][1][0]]
        if waiting:
            _serve(waiting)
    return [member.error or member.value for member in members]


def _serve(members: list[_Member]) -> None:
    functions, arguments = zip(*(member.call for member in members if member.call), strict=True)
    forms, arrays = zip(*map(Form.split, arguments), strict=True)
    try:
        for member, value in zip(members, _together(functions[0], forms[0].filled(arrays[0]), arrays), strict=True):
            member.value = value
    except BaseException as error:
        for member in members:
            member.error = error


@quick_jit
def _together(function: Callable[..., Any], first: tuple[Any, ...], arrays: tuple[list[Any], ...]) -> list[Any]:
    form = Form.split(first)[0]
    stacked = [jnp.stack(same) for same in zip(*arrays, strict=True)]
    results = eqx.filter_vmap(lambda own: function(*form.filled(own)))(stacked)
    return [jax.tree.map(lambda x, i=i: x[i] if eqx.is_array(x) else x, results) for i in range(len(arrays))]
