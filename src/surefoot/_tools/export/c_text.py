"""What all exported C shares: its names, its beginning, and the signature by which it may be replaced."""

import hashlib
import re
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.errors import SettingError
from surefoot.errors._hints import import_extra

# A header of the same name would be found in their place.
_STANDARD_HEADERS = """assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign
stdarg stdatomic stdbool stddef stdint stdio stdlib stdnoreturn string strings tgmath threads time uchar wchar wctype
features alloca endian memory unistd"""
_SIGNATURE = "Surefoot wrote this file, with the checksum"
_UNUSABLE_IN_INCLUDE = re.compile(r"[^\w .+-]|\?\?")
SOURCE_HEAD = """#include "{stem}.h"

/* Passing an array of arrays as a const one is allowed by every compiler, and by the standard only since C23. */
#if defined(__GNUC__)
#pragma GCC diagnostic ignored "-Wpedantic"
#endif

{body}
/* By the bits, since -ffast-math lets a compiler assume that every float is finite. */
static int all_finite(const float *values, int32_t count) {{
    for (int32_t i = 0; i < count; ++i) {{
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        if ((bits & 0x7f800000u) == 0x7f800000u) return 0;
    }}
    return 1;
}}
"""


def prefix_of(stem: str) -> str:
    """Of every name that a file of this name declares."""
    if _UNUSABLE_IN_INCLUDE.search(stem):
        raise SettingError(
            f"The name {stem!r} cannot stand in an #include. Use letters, digits, dashes and underscores."
        )
    if stem.lower() in _STANDARD_HEADERS.split():
        raise SettingError(f"{stem}.h would hide the C library's header of that name. Choose another name.")
    return identifier_of(stem)


def identifier_of(stem: str) -> str:
    prefix = identifier(stem)
    return prefix if prefix[:1].isalpha() else f"policy_{prefix}".rstrip("_")


def footprint_of(model: Any, ram: int) -> str:
    onnx = import_extra("onnx", "export", "Export")
    arrays = map(onnx.numpy_helper.to_array, model.graph.initializer)
    flash = sum(array.nbytes for array in arrays if array.dtype != np.int64)
    return f"Flash: {flash:,} bytes of weights, and a few kB of code. RAM: up to about {ram:,} bytes."


def signed(text: str) -> str:
    return f"{text}/* {_SIGNATURE} {_checksum(text)}. If you edit it, no export replaces it. */\n"


def is_as_exported(path: Path) -> bool:
    text, _, ending = path.read_text(errors="replace").rpartition(f"/* {_SIGNATURE} ")
    return ending.startswith(_checksum(text)) and ending.count("\n") <= 1 and ending.strip().endswith("it. */")


def _checksum(text: str) -> str:
    """Of its words, since version control may change the ends of lines."""
    return hashlib.sha256(" ".join(text.split()).encode()).hexdigest()[:12]


def identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", text)


def in_comment(text: str) -> str:
    """Quoted, with nothing that could end a comment or continue a line."""
    return '"' + "".join(x if re.fullmatch(r"[A-Za-z0-9_ /.,()+=:-]", x) else f"<U+{ord(x):04X}>" for x in text) + '"'
