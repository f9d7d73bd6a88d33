"""Output that nobody reads any more must not end a run."""

import contextlib
import errno
import io
import os
import sys
from typing import Any

# The reader has gone, the terminal has gone, or there never was one. Windows calls the first EINVAL.
_CLOSED = (errno.EPIPE, errno.EIO, errno.EBADF, errno.EINVAL)


class _Forgiving(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            # Results that did not reach a full disk must be missed. Progress need not be.
            if self.fileno() == 1 and error.errno not in _CLOSED:
                raise
            return len(data)


def forgive_closed_output() -> None:
    """For the command line and for workers, whose streams are Surefoot's own. It covers what simulators print."""
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:  # or a run's file would take the place of a closed stream
        os.set_inheritable(spare, True)
    os.close(spare)
    for number, name in [(1, "stdout"), (2, "stderr")]:
        if sys.platform == "win32" and os.isatty(number):  # only Python's own writer gives a console Unicode
            continue
        encoding = getattr(getattr(sys, name), "encoding", None)
        buffer = io.BufferedWriter(_Forgiving(number, "w", closefd=False))
        setattr(sys, name, io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True))


class ProgressStream(io.TextIOBase):
    """Standard error, in a user's program too. What cannot be written is dropped."""

    def __init__(self) -> None:
        self._stream = sys.stderr

    def write(self, text: str, /) -> int:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            self._stream.write(text)
            self._stream.flush()
        return len(text)

    def isatty(self) -> bool:
        return is_terminal(self._stream)

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return getattr(self._stream, "encoding", None) or "ascii"


def is_terminal(stream: Any) -> bool:
    return stream is not None and not stream.closed and stream.isatty()
