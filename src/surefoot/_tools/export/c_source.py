"""A policy as C. emx-onnx-cgen writes the arithmetic; the entry point and the header are written here."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from surefoot._core.spaces import BoxAction
from surefoot._tools.export.embedded import to_fixed_onnx
from surefoot._tools.export.signature import Signature
from surefoot.errors import IncompatibleError, SettingError
from surefoot.errors._hints import import_extra

# Larger intermediate arrays are static, so that they do not overflow a small stack.
_MOST_STACK_BYTES = 4096
_MOST_WEIGHTS = 5_000_000
_UNUSABLE_IN_INCLUDE = re.compile(r"[^\w .+-]|\?\?")


class Argument(NamedTuple):
    name: str
    kind: str
    size: int
    meaning: str

    @property
    def macro(self) -> str:
        return f"{self.name.upper()}_SIZE"


class Code(NamedTuple):
    stem: str
    function: str
    arguments: list[Argument]
    """The observations, the actions, and then the mask and the memory."""
    source: str
    header: str
    footprint: str


def to_c(signature: Signature, stem: str) -> Code:
    if _UNUSABLE_IN_INCLUDE.search(stem):
        raise SettingError(
            f"The name {stem!r} cannot stand in an #include. Use letters, digits, dashes and underscores."
        )
    prefix = _identifier(stem)
    prefix = prefix if prefix[:1].isalpha() else f"policy_{prefix}".rstrip("_")
    model, arguments = to_fixed_onnx(signature), _arguments(signature)
    body = _arithmetic(model)
    function = f"{prefix}_act"
    declared = f"void {function}({', '.join(f'{each.kind} *{each.name}' for each in arguments)})"
    entry, stack = _entry(arguments)
    footprint = _footprint(model, body, stack)
    lines = [
        f" *   {each.name}: {each.size} x {each.kind.removeprefix('const ')}. {each.meaning}" for each in arguments
    ]
    header = _HEADER.format(
        mark=HEADER_MARK,
        arguments="\n".join(lines),
        footprint=footprint,
        threads="Large arrays are static, so two calls must not overlap."
        if _STATIC.search(body)
        else "Calls may overlap.",
        guard=f"SUREFOOT_{prefix.upper()}_H",
        macros="\n".join(f"#define {prefix.upper()}_{each.macro} {each.size}" for each in arguments),
        declared=declared,
    )
    source = _SOURCE.format(stem=stem, body=body, declared=declared, entry="\n".join(f"    {line}" for line in entry))
    return Code(stem, function, arguments, source, header, footprint)


_STATIC = re.compile(r"^    static \w+ tmp", re.MULTILINE)
HEADER_MARK = "A policy exported by Surefoot"
_HEADER = """/* {mark}: from a raw observation to a valid action. Link it with libm.
 *
{arguments}
 *
 * Arrays are flat, in row-major order. An observation must be finite. {threads}
 * {footprint}
 */
#ifndef {guard}
#define {guard}

#include <stdint.h>

{macros}

#ifdef __cplusplus
extern "C" {{
#endif

{declared};

#ifdef __cplusplus
}}
#endif

#endif
"""
_SOURCE = """#include "{stem}.h"

/* Passing an array of arrays as a const one is allowed by every compiler, and by the standard only since C23. */
#if defined(__GNUC__)
#pragma GCC diagnostic ignored "-Wpedantic"
#endif

{body}
{declared} {{
{entry}
}}
"""


def _arguments(signature: Signature) -> list[Argument]:
    arguments: list[Argument] = []

    def add(title: str, path: tuple[Any, ...], kind: str, size: int, meaning: str) -> None:
        name = _identifier("_".join([title, *map(str, path)])).rstrip("_")
        while name.upper() in (each.name.upper() for each in arguments):
            name += f"_{len(arguments)}"
        key = f" Its key is {_in_comment('/'.join(map(str, path)))}." if path else ""
        arguments.append(Argument(name, kind, size, meaning + key))

    for leaf in signature.leaves:
        add(
            "obs", leaf.path, "const float", math.prod(leaf.space.shape), "The observation, in the environment's units."
        )
    for action in signature.actions.leaves:
        kind = "float" if isinstance(action, BoxAction) and not action.whole else "int32_t"
        add("action", action.path, kind, math.prod(action.space.shape), "Receives the action.")
    if signature.takes_mask:
        add("mask", (), "const float", signature.inputs["mask"][0], "1 where an option is legal, and 0 elsewhere.")
    if "memory" in signature.inputs:
        add(
            "memory",
            (),
            "float",
            signature.inputs["memory"][0],
            "Set it to zeros when an episode starts; each call updates it.",
        )
    return arguments


def _arithmetic(model: Any) -> str:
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
    return re.sub(r"^(const EMX_UNUSED |void forward\()", r"static \1", text, flags=re.MULTILINE)


def _entry(arguments: list[Argument]) -> tuple[list[str], int]:
    """Its statements, and the bytes of its own arrays. Results are copied out last, so an output may be an input."""
    inputs = [each for each in arguments if each.kind.startswith("const") or each.name == "memory"]
    outputs = [each for each in arguments if not each.kind.startswith("const")]
    lines = [f"float out{index}[{each.size}];" for index, each in enumerate(outputs)]
    passed = [f"(void *)(uintptr_t){each.name}" for each in inputs] + [
        f"(void *)out{index}" for index in range(len(outputs))
    ]
    lines.append(f"forward({', '.join(passed)});")
    for index, each in enumerate(outputs):
        lines.append(f"for (int32_t i = 0; i < {each.size}; ++i) {each.name}[i] = ({each.kind})out{index}[i];")
    return lines, 4 * sum(each.size for each in outputs)


def _footprint(model: Any, body: str, entry_bytes: int) -> str:
    onnx = import_extra("onnx", "export", "Export")
    arrays = map(onnx.numpy_helper.to_array, model.graph.initializer)
    flash = sum(array.nbytes for array in arrays if array.dtype != np.int64)
    temporaries = re.findall(r"^    (?:static )?(\w+) tmp\w*((?:\[\d+\])*);", body, re.MULTILINE)
    ram = entry_bytes + sum(
        (8 if "64" in kind else 4) * math.prod(map(int, re.findall(r"\d+", shape))) for kind, shape in temporaries
    )
    return f"Flash: {flash:,} bytes of weights, and a few kB of code. RAM: about {ram:,} bytes, or less once optimised."


def _identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", text)


def _in_comment(text: str) -> str:
    """Quoted, with nothing that could end a comment or continue a line."""
    return '"' + "".join(x if re.fullmatch(r"[A-Za-z0-9_ /.,()+=:-]", x) else f"<U+{ord(x):04X}>" for x in text) + '"'
