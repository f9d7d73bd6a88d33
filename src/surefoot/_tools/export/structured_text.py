"""A guarded controller as a function block in the Structured Text of IEC 61131-3."""

import re
import textwrap
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from surefoot._core.status import Status
from surefoot._tools.export.arithmetic.addressing import integer
from surefoot._tools.export.arithmetic.expansions import FALLBACKS
from surefoot._tools.export.arithmetic.graph import Graph
from surefoot._tools.export.arithmetic.operators import BOOLEAN, INTEGER, REAL
from surefoot._tools.export.arithmetic.program import (
    Assignment,
    Heading,
    Literal,
    Loop,
    Operation,
    Program,
    Read,
    Statement,
    Storage,
    Variable,
    variables_in,
)
from surefoot._tools.export.arithmetic.schedule import MOST_UNROLLED, port, schedule
from surefoot._tools.export.arithmetic.tracing import inputs_like, trace
from surefoot._tools.export.names import Names, identifier_of, in_comment
from surefoot._tools.export.tick import MEANINGS, Tick, preview_remarks
from surefoot._tools.export.verdict import verdict_lines
from surefoot._tools.export.writer import INDENT, WIDTH, Phrase, Writer, decimal, signed, wrapped
from surefoot._workflows.evaluation.verdicts import Verdict

_TYPES = {REAL: "REAL", INTEGER: "DINT", BOOLEAN: "BOOL"}
_STANDARD_FUNCTIONS = {
    **{name: name.upper() for name in ("abs", "sqrt", "exp", "sin", "cos", "tan", "asin", "acos", "atan")},
    **{"log": "LN", "pow": "EXPT", "to_real": "DINT_TO_REAL", "to_integer": "TRUNC"},
}
# These are the keywords, types, functions and blocks of the standard, and those of common dialects.
_WORDS = """abs abstract acos action add adr and and_then any array asin at atan atan2 bit bool by byte cal case char
class concat configuration constant continue cos ctd ctu ctud date delete dint div do dt dword else elsif en eno eq exit
exp expt extends f_edge f_trig false final find for from function function_block ge gt if implements infinity
initial_step insert int interface internal interval jmp largest ld ldate ldt le left len limit lint ln log lreal lt
ltime ltod lword max method mid min mod move mul mux namespace ne non_retain not not_a_number null of on or or_else
overlap override persistent pointer priority private program property protected public r r_edge r_trig read_only
read_write real ref ref_to reference repeat replace resource ret retain return right rol ror rs s sel shl shr sin single
sint sizeof sqrt sr st step string struct sub super tan task then this time time_of_day to tod tof ton tp transition
true trunc type udint uint ulint union until using usint var wchar while with word wstring xor"""
_RESERVED = frozenset(_WORDS.split())
_TYPE_WORDS = r"(bool|byte|[dl]?word|u?[sdl]?int|l?real|l?time|date|dt|tod|w?string)"
_RESERVED_FORMS = re.compile(rf"(end|var|any)_\w+|({_TYPE_WORDS}_)?(to|trunc)_{_TYPE_WORDS}")
# The language has no literal for these, so a block that needs them computes them.
_SPECIAL_VALUES = [
    "largest := 3.4E38;",
    "infinity := largest * largest;",
    "not_a_number := infinity - infinity;",
]


def to_structured_text(tick: Tick, stem: str, verdict: Verdict | None) -> str:
    block = identifier_of(stem).rstrip("_")
    # Some compilers allow no variable to have the name of its block, and the signals' names matter more.
    if _is_reserved(block) or block.lower() in (each.name.lower() for each in (*tick.readings, *tick.commands)):
        block = f"{block}_block"
    block = Names(_is_reserved).claim(block)
    functions: dict[str, str] = {}
    text = _function_block(tick, block, _StructuredTextWriter(block, functions))
    return signed("\n".join([_introduction(tick, block, verdict), *functions.values(), text]), "(*", "*)")


def _is_reserved(name: str) -> bool:
    return name.lower() in _RESERVED or bool(_RESERVED_FORMS.fullmatch(name.lower()))


class _StructuredTextWriter(Writer):
    """It writes one function or function block, and adds the functions that the standard lacks to a shared table."""

    symbols: ClassVar = {
        **{"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "MOD", "neg": "-"},
        **{"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=", "ne": "<>"},
        **{"and": "AND", "or": "OR", "not": "NOT "},
    }

    def __init__(self, block: str, functions: dict[str, str]) -> None:
        self._block = block
        self._functions = functions
        self._needs_special_values = False
        units = {block.lower(), *(f"{block}_{operator}".lower() for operator in FALLBACKS)}
        self.names = Names(lambda name: _is_reserved(name) or name.lower() in units, str.lower)

    def literal(self, value: np.generic) -> str:
        if value.dtype == BOOLEAN:
            return "TRUE" if value else "FALSE"
        if value.dtype == INTEGER:
            return f"({int(value) + 1} - 1)" if value == np.iinfo(INTEGER).min else str(value)
        if np.isfinite(value):
            return decimal(value).upper().replace("E+", "E")
        self._needs_special_values = True
        return {"nan": "not_a_number", "inf": "infinity", "-inf": "-infinity"}[str(value)]

    def read(self, read: Read) -> str:
        name = self.names.of(read.variable)
        return name if read.at is None or read.variable.size is None else f"{name}[{self.text(read.at)}]"

    def call(self, operation: Operation) -> Phrase | None:
        operator = operation.operator
        operands = operation.operands
        if operator == "select":
            condition, chosen, other = operands
            return self.function("SEL", [condition, other, chosen])
        if operator in _STANDARD_FUNCTIONS:
            return self.function(_STANDARD_FUNCTIONS[operator], operands)
        if operands[0].dtype == INTEGER:
            return self.function(operator.upper(), operands) if operator in ("max", "min") else None
        return self.function(self.own_function(operator, len(operands)), operands) if operator in FALLBACKS else None

    def own_function(self, operator: str, arity: int) -> str:
        """Define a function that the standard lacks, or whose answer to a NaN it leaves open. Give its name."""
        name = f"{self._block}_{operator}"
        if name not in self._functions:
            self._functions[name] = _StructuredTextWriter(self._block, self._functions)._function(name, operator, arity)
        return name

    def statements(self, statements: Sequence[Statement], depth: int = 1) -> list[str]:
        lines = []
        for statement in statements:
            if isinstance(statement, Heading):
                lines += ["", f"{INDENT * depth}(* {statement.text.encode('ascii', 'replace').decode()} *)"]
            elif isinstance(statement, Loop):
                lines.append(
                    f"{INDENT * depth}FOR {self.names.of(statement.counter)} := 0 TO {statement.passes - 1} DO"
                )
                lines += [*self.statements(statement.body, depth + 1), f"{INDENT * depth}END_FOR;"]
            else:
                lines += wrapped(f"{self.read(statement.target)} := {self.text(statement.value)};", depth)
        return lines

    def declaration(self, variable: Variable, remark: str = "") -> list[str]:
        kind = _TYPES[variable.dtype]
        if variable.size is not None:
            kind = f"ARRAY[0..{variable.size - 1}] OF {kind}"
        if variable.values is not None:
            values = ", ".join(map(self.literal, variable.values))
            kind += f" := {values}" if variable.size is None else f" := [{values}]"
        lines = wrapped(f"{self.names.of(variable)} : {kind};", 2)
        return [*lines[:-1], f"{lines[-1]} (* {remark} *)"] if remark else lines

    def declarations_and_body(self, program: Program, opening: list[str], temporaries: str) -> list[str]:
        """Give the program's own variables, and then the opening lines and its statements."""
        variables = [each for each in variables_in(program.statements) if each.storage != Storage.PORT]
        constants = [each for each in variables if each.values is not None and np.isfinite(each.values).all()]
        constant_lines = [line for each in constants for line in self.declaration(each)]
        fills = [statement for each in variables if each not in constants for statement in _filling(each)]
        stores = [statement for store in program.stores for statement in store]
        if len(program.stores) > 1:
            stores.insert(0, Heading("The next state, and the commands"))
        body = self.statements([*fills, *program.body, *stores])
        own_lines = self._side_by_side([each for each in variables if each not in constants])
        if self._needs_special_values:
            own_lines.append(f"{INDENT * 2}largest, infinity, not_a_number : REAL;")
            opening = [INDENT + line for line in _SPECIAL_VALUES] + opening
        return [*_section("VAR CONSTANT", constant_lines), *_section(temporaries, own_lines), *opening, *body]

    def _side_by_side(self, variables: list[Variable]) -> list[str]:
        """Declare the variables of one type together."""
        names: dict[str, list[str]] = {}
        for variable in variables:
            array = "" if variable.size is None else f"ARRAY[0..{variable.size - 1}] OF "
            names.setdefault(array + _TYPES[variable.dtype], []).append(self.names.of(variable))
        return [line for kind, group in names.items() for line in wrapped(f"{', '.join(group)} : {kind};", 2)]

    def _function(self, name: str, operator: str, arity: int) -> str:
        graph = Graph(MOST_UNROLLED)
        nodes, arguments = inputs_like(graph, [np.float32(0)] * arity, "ab"[:arity])
        result = trace(graph, FALLBACKS[operator], arguments)
        inputs = {node: port(node.name, REAL, 1) for node in nodes}
        output = port("result", graph.dtype(result), 1)
        self.names.fix(output, name)
        lines = [
            f"FUNCTION {name} : {_TYPES[output.dtype]}",
            *_section("VAR_INPUT", self._side_by_side(list(inputs.values()))),
            *self.declarations_and_body(schedule(graph, inputs, [(output, result)]), [], "VAR"),
            "END_FUNCTION\n",
        ]
        return "\n".join(lines)


def _filling(variable: Variable) -> list[Statement]:
    """A constant that is not finite cannot be declared with its value, so it is assigned."""
    values = () if variable.values is None else variable.values
    return [Assignment(Read(variable, integer(place)), Literal(value)) for place, value in enumerate(values)]


def _function_block(tick: Tick, block: str, writer: _StructuredTextWriter) -> str:
    guard = tick.deployment.spec.guard
    signals = [*tick.readings, *tick.commands]
    take_over = port("take_over", BOOLEAN, 1)
    status = port("status", INTEGER, 1)
    # A signal whose name the language allows keeps it, whatever the others become.
    for variable in [take_over, status, *sorted(signals, key=lambda each: not each.name.isidentifier())]:
        writer.names.of(variable)
    applied = [port(f"{writer.names.of(each)}_applied", REAL, 1) for each in tick.commands]

    remarks = preview_remarks(tick.deployment.spec)
    inputs = []
    for reading in tick.readings:
        inputs += writer.declaration(reading, in_comment(reading.name) + remarks.get(reading.name, ""))
    inputs += writer.declaration(take_over, "While it is TRUE, the block starts afresh from what is applied.")
    inputs += [line for each in applied for line in writer.declaration(each, "The command that is applied now.")]
    outputs = []
    for command, low, high, safe in zip(tick.commands, guard.low, guard.high, guard.safe, strict=True):
        remark = f"{in_comment(command.name)}, from {low:.8g} to {high:.8g}; safe at {safe:.8g}"
        command.values = np.array([safe], REAL)
        outputs += writer.declaration(command, remark)
        command.values = None
    outputs += writer.declaration(status)

    # A field may not take a name that the arithmetic gives to its next value.
    for field in tick.fields:
        writer.names.fix(field.port, writer.names.claim(f"last_{field.port.name}"))
    program = tick.program()
    whole_status = Operation("to_integer", (Read(tick.status.port),), INTEGER)
    program.stores.append([Assignment(Read(status), whole_status)])
    counter = Variable("n", INTEGER, Storage.COUNTER)
    opening = _take_over(tick, take_over, applied, counter, writer)
    state = [line for field in tick.fields for line in writer.declaration(field.port)]
    if any(field.port.size for field in tick.fields):
        state += writer.declaration(counter)
    lines = [
        f"FUNCTION_BLOCK {block}",
        *_section("VAR_INPUT", inputs),
        *_section("VAR_OUTPUT", outputs),
        *_section("VAR", state),
        *writer.declarations_and_body(program, opening, "VAR_TEMP"),
        "END_FUNCTION_BLOCK\n",
    ]
    return "\n".join(lines)


def _take_over(
    tick: Tick, take_over: Variable, applied: list[Variable], counter: Variable, writer: _StructuredTextWriter
) -> list[str]:
    statements: list[Statement] = []
    for field in tick.fields:
        value = Literal(field.port.dtype.type(field is tick.bumpless))
        if field is tick.applied:
            statements += [Assignment(Read(field.port, integer(at)), Read(each)) for at, each in enumerate(applied)]
        elif field.port.size is None:
            statements.append(Assignment(Read(field.port), value))
        else:
            statements.append(Loop(counter, field.port.size, [Assignment(Read(field.port, Read(counter)), value)]))
    are_finite = [writer.text(Operation("is_finite", (Read(each),), BOOLEAN)) for each in applied]
    condition = " AND ".join([writer.names.of(take_over), *are_finite])
    return ["", *wrapped(f"IF {condition} THEN", 1), *writer.statements(statements, 2), f"{INDENT}END_IF;"]


def _section(keyword: str, lines: list[str]) -> list[str]:
    return [f"{INDENT}{keyword}", *lines, f"{INDENT}END_VAR"] if lines else []


def _introduction(tick: Tick, block: str, verdict: Verdict | None) -> str:
    spec, _, digest = tick.deployment
    # Nothing outside a block can write over its state.
    statuses = [f"{x.value}: {text}" for x, text in MEANINGS.items() if x != Status.BAD_MEMORY]
    paragraphs = [
        f"Call an instance of {block} once every {float(spec.dt)!r}, in the plant's unit of time. "
        "All is in the plant's own units. It always gives a command that is fit to apply. "
        f"Through bad readings it holds its last command for {int(spec.guard.hold_ticks)} ticks, and then gives the "
        "safe one. REAL must follow IEEE 754, and the compiler must not reorder its arithmetic.",
        f"A tick takes {tick.operations}.",
        "SEL(condition, a, b) gives b if the condition holds, and a otherwise. The status is one of these:",
    ]
    lines = [
        line
        for each in paragraphs
        for line in ("", *textwrap.wrap(each, WIDTH, initial_indent=INDENT, subsequent_indent=INDENT))
    ]
    lines += [INDENT + each for each in statuses]
    title = f"(* A controller exported by Surefoot, with the digest {digest}."
    return "\n".join([title, "", *verdict_lines(verdict, INDENT), *lines, "*)\n"])
