"""SIGINT and SIGTERM, held back until a run can stop cleanly."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_received: list[int] = []


@contextlib.contextmanager
def signals_held(on_signal: Callable[[], None] = lambda: None) -> Iterator[None]:
    """The first signal waits for `stop_if_asked`, or for the end of the block; a second stops at once.

    Within another such block, the outer one stays in charge.
    """
    is_held = getattr(signal.getsignal(signal.SIGTERM), "__module__", None) == __name__
    if is_held or threading.current_thread() is not threading.main_thread():
        yield
        return

    def hold(number: int, _: object) -> None:
        if _received:
            stop_if_asked()
        _received.append(number)
        if os.isatty(0):  # not from every seed's process too
            os.write(2, b"\nStopping after this update. Send the signal again to stop at once.\n")
        on_signal()

    before = {number: signal.signal(number, hold) for number in _SIGNALS}
    try:
        yield
        stop_if_asked()
    finally:
        _received.clear()
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def stop_if_asked() -> None:
    if _received:
        raise KeyboardInterrupt if _received[0] == signal.SIGINT else SystemExit(128 + _received[0])
