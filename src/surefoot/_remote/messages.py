"""Calls and their answers, between processes of one run. They are pickled in passing, and never saved."""

import pickle
import traceback
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol

import cloudpickle

from surefoot.errors import SettingError, SurefootError

MOST_REPLACEMENTS = 3
"""Of one lost process."""
_ADVICE = "Leave locks, open files and connections out of what your functions refer to, or use one process."


class Lost(Exception):
    """The process died before it answered."""


class RemoteTraceback(Exception):
    """The traceback of an error in another process, as its cause in this one."""


class Remote(Protocol):
    """A process that runs calls in order. What they leave in their modules stays there."""

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]: ...

    def close(self) -> None: ...


def can_send(value: Any) -> bool:
    try:
        pack(value)
    except SettingError:
        return False
    return True


def pack(value: Any) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise SettingError(f"Something cannot be sent to another process ({error}). {_ADVICE}") from None


def unpack(message: bytes) -> Any:
    try:
        return pickle.loads(message)
    except (ImportError, AttributeError) as error:
        raise SettingError(f"Another process cannot import your code ({error}). Use one process.") from None


def answer(call: bytes) -> bytes:
    """Run a packed call, and pack its result or its error, with the warnings that it gave."""
    result = failure = None
    with warnings.catch_warnings(record=True) as caught:
        try:
            function, arguments = unpack(call)
            result = pack(function(*arguments))
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            origin = (error.__cause__ or error) if isinstance(error, SurefootError) else error
            failure = _portable(error), "".join(traceback.format_exception(origin))
    return pack((result, failure, [(str(warning.message), warning.category.__name__) for warning in caught]))


def settle(future: Future[Any], reply: bytes) -> None:
    try:
        result, failure, messages = pickle.loads(reply)
        for message, category in messages:
            if category != "DeprecationWarning":
                warnings.warn(message, stacklevel=1)
        if failure is not None:
            raise failure[0] from RemoteTraceback(f"\n{failure[1]}")
        future.set_result(pickle.loads(result))
    except BaseException as error:
        future.set_exception(error)


def _portable(error: BaseException) -> BaseException:
    """Many exceptions pickle but do not unpickle."""
    try:
        return pickle.loads(pack(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
