"""Command lines, as this system's shell writes them."""

import shlex
import shutil
import sys
from collections.abc import Iterable
from types import ModuleType


def joined(words: Iterable[object]) -> str:
    return " ".join(_shell().quote(str(word)) for word in words)


def split(line: str) -> list[str]:
    """A program's path may hold spaces, and not be quoted."""
    return [line] if shutil.which(line) else _shell().split(line)


def _shell() -> ModuleType:
    if sys.platform == "win32":
        import mslex

        return mslex
    return shlex
