"""A policy's arithmetic as C. emx-onnx-cgen writes it, and it is then fitted to a small machine."""

import math
import re
from typing import Any, NamedTuple

from surefoot.errors import IncompatibleError
from surefoot.errors._hints import import_extra

# If the arrays take more, they are static, so that they do not overflow a small stack.
_MOST_STACK_BYTES = 4096
_MOST_WEIGHTS = 5_000_000
# A compiler may pad each array to this, and needs about so much more for its calls.
_ALIGNMENT, _FRAME_BYTES = 32, 512
_TEMPORARY = re.compile(r"^    (?:static )?(\w+) (tmp\w*)((?:\[\d+\])+);\n", re.MULTILINE)
_NAN_SAFE = """/* Unlike fmaxf and fminf, these pass a NaN on. */
#define max_or_nan(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define min_or_nan(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
"""


class Arithmetic(NamedTuple):
    text: str
    """It defines `forward`."""
    ram: int
    is_static: bool


def arithmetic(model: Any, caller_bytes: int) -> Arithmetic:
    """The caller keeps `caller_bytes` of the stack."""
    head, mark, forward = _generated(model).partition("static void forward(")
    forward, slots = _sharing_arrays(forward)
    sizes = [(8 if "64" in kind or kind == "double" else 4) * count for kind, count in slots]
    ram = caller_bytes + _FRAME_BYTES + sum(_ALIGNMENT * math.ceil(size / _ALIGNMENT) for size in sizes)
    storage = "static " * (ram > _MOST_STACK_BYTES)
    declared = "".join(f"    {storage}{kind} slot{index}[{count}];\n" for index, (kind, count) in enumerate(slots))
    return Arithmetic(head + mark + forward.replace("{\n", f"{{\n{declared}", 1), ram, bool(storage))


def _sharing_arrays(forward: str) -> tuple[str, list[tuple[str, int]]]:
    """Each intermediate array takes a slot that no later line reads. Also gives each slot's type and length."""
    shapes = {
        name: (kind, math.prod(map(int, re.findall(r"\d+", sizes))))
        for kind, name, sizes in _TEMPORARY.findall(forward)
    }
    lines = _TEMPORARY.sub("", forward).split("\n")
    used = [[name for name in re.findall(r"\btmp\w*", line) if name in shapes] for line in lines]
    last_use = {name: number for number, names in enumerate(used) for name in names}
    slots: list[tuple[str, int]] = []
    slot_of: dict[str, int] = {}
    free_after: dict[int, int] = {}
    for number, names in enumerate(used):
        for name in (name for name in names if name not in slot_of):
            free = (index for index, shape in enumerate(slots) if shape == shapes[name] and free_after[index] < number)
            if (slot := next(free, len(slots))) == len(slots):
                slots.append(shapes[name])
            slot_of[name], free_after[slot] = slot, last_use[name]
    text = re.sub(
        r"\btmp\w*", lambda name: f"(void *)slot{slot_of[name[0]]}" if name[0] in slot_of else name[0], "\n".join(lines)
    )
    return text, slots


def _generated(model: Any) -> str:
    """With nothing of the user's in it, and nothing that another file can see, so that two policies link together."""
    compiler = import_extra("emx_onnx_cgen.compiler", "export", "Export to C")
    graph = model.graph
    if (weights := sum(math.prod(each.dims) for each in graph.initializer)) > _MOST_WEIGHTS:
        raise IncompatibleError(f"The policy has {weights:,} weights, and C source takes at most {_MOST_WEIGHTS:,}.")
    ends = {end.name: f"end{index}" for index, end in enumerate([*graph.input, *graph.output])}
    for index, node in enumerate(graph.node):
        node.name = f"n{index}"
        node.input[:], node.output[:] = (
            [ends.get(name, name) for name in names] for names in (node.input, node.output)
        )
    for end in (*graph.input, *graph.output):
        end.name = ends[end.name]
    options = compiler.CompilerOptions(
        model_name="forward",
        restrict_arrays=False,
        large_temp_threshold_bytes=_MOST_STACK_BYTES,
        large_weight_threshold=0,
    )
    try:
        text = compiler.Compiler(options).compile(model)
    except Exception as error:
        raise IncompatibleError(f"The policy uses something that emx-onnx-cgen cannot write as C: {error}") from error
    text = re.sub(r"/\*.*?\*/\n", "", text, flags=re.DOTALL)
    text = re.sub(r"^extern const .*\n|^_Bool forward_load\([^}]*}\n", "", text, flags=re.MULTILINE)
    text = re.sub(r"\[0\] = {\s*}", "[1] = {0}", text)  # C99 has no empty arrays
    text = re.sub(r"\bf(max|min)f\(", r"\1_or_nan(", text)
    return _NAN_SAFE + re.sub(r"^(const EMX_UNUSED |void forward\()", r"static \1", text, flags=re.MULTILINE)
