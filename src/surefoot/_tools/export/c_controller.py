"""A guarded controller as C, with named readings and commands."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from surefoot._tools.export.arithmetic.addressing import integer
from surefoot._tools.export.arithmetic.operators import INTEGER, REAL
from surefoot._tools.export.arithmetic.program import Read, Storage, variables_in
from surefoot._tools.export.c_names import field_names, prefix_of
from surefoot._tools.export.c_writer import CWriter, Place, in_header
from surefoot._tools.export.names import in_comment
from surefoot._tools.export.self_test import StoredTicks, replay, roundings_to_watch, stored_ticks
from surefoot._tools.export.tick import MEANINGS, Field, Tick, preview_remarks
from surefoot._tools.export.verdict import verdict_in_header, verdict_macro
from surefoot._tools.export.writer import INDENT, signed, wrapped
from surefoot._workflows.evaluation.verdicts import Verdict

# The templates use these names.
_TAKEN = (
    "readings",
    "state",
    "commands",
    "memory",
    "counters",
    "stored",
    "is_near",
    "NOT_FINITE",
    "READ",
    "LOST",
    "TAKES_OVER",
)
_VOLATILE_NOTE = """\
/* The volatile values belong to a compensated sum. It carries forward what a total was too coarse to take, so that no
 * small increment is lost. An optimiser that reorders arithmetic would otherwise find that to be 0. */
"""


class ControllerCode(NamedTuple):
    stem: str
    prefix: str
    source: str
    header: str
    footprint: str


def controller_to_c(tick: Tick, stem: str, verdict: Verdict | None) -> ControllerCode:
    spec, _, digest = tick.deployment
    prefix = prefix_of(stem)
    names = {"prefix": prefix, "upper": prefix.upper()}
    source = _Source(tick, prefix)
    state_bytes = 4 * (source.reals + source.integers)
    footprint = f"{source.writer.footprint} The state takes {state_bytes:,} more.\nA tick takes {tick.operations}."
    ranges = zip(spec.guard.low, spec.guard.high, spec.guard.safe, strict=True)
    remarks = [f", from {low:.8g} to {high:.8g}; safe at {safe:.8g}" for low, high, safe in ranges]
    header = _HEADER.format(
        **names,
        digest=digest,
        verdict=verdict_in_header(verdict),
        has_passed=verdict_macro(verdict, prefix.upper()),
        dt=repr(float(spec.dt)),
        hold_ticks=int(spec.guard.hold_ticks),
        footprint=in_header(footprint),
        statuses="\n".join(f"#define {prefix.upper()}_{x.name} {x.value} /* {text} */" for x, text in MEANINGS.items()),
        reading_fields=_fields(spec.reading_shapes, preview_remarks(spec)),
        command_fields=_fields(dict.fromkeys(spec.input_names, ()), dict(zip(spec.input_names, remarks, strict=True))),
        memory=source.reals,
        counters=f"\n    int32_t counters[{source.integers}];" if source.integers else "",
    )
    text = source.writer.file(stem, source.functions())
    return ControllerCode(stem, prefix, signed(text), signed(header), footprint)


class _Source:
    """It writes the functions of the source file.

    Attributes:
        reals: The state has this many floats.
        integers: The state has this many integers.
    """

    def __init__(self, tick: Tick, prefix: str) -> None:
        spec = tick.deployment.spec
        self._tick = tick
        self._program = tick.program()
        self._names = {"prefix": prefix, "upper": prefix.upper()}
        self._commands = field_names(spec.input_names)
        self.writer = CWriter(self._program, prefix, _TAKEN)
        for port, field in zip(tick.readings, field_names(spec.reading_names), strict=True):
            self.writer.places[port] = Place(f"readings->{field}", is_array=bool(spec.reading_shapes[port.name]))
        for port, field in zip(tick.commands, self._commands, strict=True):
            self.writer.places[port] = Place(f"commands->{field}")
        self._indices: list[str] = []
        self.reals = self._lay_out("memory", [each for each in tick.fields if each.port.dtype == REAL])
        self._indices.append(f"NOT_FINITE = {self.reals}")
        self.reals += 1
        self.integers = self._lay_out("counters", [each for each in tick.fields if each.port.dtype == INTEGER])

    def functions(self) -> str:
        return "\n".join([self._act(), self._take_over(), self._self_test()])

    def _lay_out(self, array: str, fields: Sequence[Field]) -> int:
        """Give each field its place in an array of the state. Return that array's length."""
        start = 0
        for field in fields:
            index = self.writer.names.claim(field.port.name.upper())
            self.writer.places[field.port] = Place(array, is_array=True, start=index)
            self._indices.append(f"{index} = {start}")
            start += field.before.size
        return start

    def _act(self) -> str:
        writer = self.writer
        variables = variables_in(self._program.statements)
        declarations = writer.constants() + writer.work_declarations()
        if any(each.storage == Storage.PORT and each.dtype == INTEGER for each in variables):
            declarations.append(f"{INDENT}int32_t *const counters = state->counters;")
        if not set(self._tick.readings) & set(variables):
            declarations.append(f"{INDENT}(void)readings;")
        safe = zip(self._commands, self._tick.deployment.spec.guard.safe, strict=True)
        return _ACT.format(
            **self._names,
            indices=",\n".join(INDENT + index for index in self._indices),
            note=_VOLATILE_NOTE if any(each.storage == Storage.EXACT for each in variables) else "",
            declarations="\n".join(declarations),
            reals=self.reals,
            safe="\n".join(f"{INDENT * 2}commands->{x} = {writer.literal(np.float32(value))};" for x, value in safe),
            body="\n".join(writer.statements(self._program.body)),
            stores="\n".join(line for store in self._program.stores for line in writer.statements(store)),
            status=self._at(self._tick.status, 0),
        )

    def _take_over(self) -> str:
        applied = [f"{self._at(self._tick.applied, at)} = applied->{x};" for at, x in enumerate(self._commands)]
        is_bad = " || ".join(f"!is_finite(applied->{field})" for field in self._commands)
        return _TAKE_OVER.format(
            **self._names,
            check="\n".join(wrapped(f"if ({is_bad}) return {self._names['upper']}_BAD_OBSERVATION;", 1)),
            applied="\n".join(f"{INDENT}state->{line}" for line in applied),
            bumpless=self._at(self._tick.bumpless, 0),
        )

    def _self_test(self) -> str:
        stored = stored_ticks(self._tick.deployment)
        watched = roundings_to_watch(self._tick, replay(self._tick, stored))
        is_wrong = " || ".join(
            f"!is_near(commands.{field}, stored[row].commands.{field}, {self.writer.literal(tolerance)})"
            for field, tolerance in zip(self._commands, stored.tolerances, strict=True)
        )
        return _SELF_TEST.format(
            **self._names,
            rows="\n".join(self._rows(stored)),
            ticks=len(stored.statuses),
            check="\n".join(wrapped(f"if ({is_wrong}) return tick;", 2)),
            has_rounded="false" if watched else "true",
            watch=f"\n{INDENT * 2}if (state.{self._at(*watched[0])} != 0) has_rounded = true;" if watched else "",
        )

    def _rows(self, stored: StoredTicks) -> list[str]:
        """Ticks that are alike share a row."""
        initialiser = self.writer.initialiser
        ticks = []
        for number, readings in enumerate(stored.readings):
            event = "TAKES_OVER" if number == stored.takes_over_at else "LOST" if np.isnan(readings).any() else "READ"
            given = self._readings(np.nan_to_num(readings))
            ticks.append(f"{event}, {given}, {initialiser(stored.commands[number])}, {stored.statuses[number]}")
        return [f"{INDENT}{{{len(list(alike))}, {tick}}}," for tick, alike in itertools.groupby(ticks)]

    def _readings(self, row: np.ndarray) -> str:
        parts = self._tick.deployment.spec.unflattened(row).values()
        texts = [self.writer.initialiser(part) if part.ndim else self.writer.literal(part.flat[0]) for part in parts]
        return "{" + ", ".join(texts) + "}"

    def _at(self, field: Field, place: int) -> str:
        return self.writer.read(Read(field.port, integer(place)))


def _fields(shapes: Mapping[str, tuple[int, ...]], remarks: Mapping[str, str]) -> str:
    lines = []
    for field, (name, shape) in zip(field_names(list(shapes)), shapes.items(), strict=True):
        length = f"[{shape[0]}]" if shape else ""
        lines.append(f"    float {field}{length}; /* {in_comment(name)}{remarks.get(name, '')} */")
    return "\n".join(lines)


_HEADER = """\
/* A controller exported by Surefoot, with the digest {digest}. Link it with libm.
 *
{verdict}
 *
 * Call {prefix}_act once every {upper}_DT, with a state that began as zeros. All is in the plant's own units.
 * It always writes a command that is fit to apply, and returns a status. Through bad readings it holds its last
 * command for {hold_ticks} ticks, and then gives the safe one.
 *
 * It allocates nothing, and changes only the state and the stack. Calls on different states may overlap.
{footprint}
 */
#ifndef SUREFOOT_{upper}_H
#define SUREFOOT_{upper}_H

#include <stdint.h>

{has_passed}
#define {upper}_DT {dt}

{statuses}

typedef struct {{
{reading_fields}
}} {prefix}_readings;

typedef struct {{
{command_fields}
}} {prefix}_commands;

typedef struct {{
    float memory[{memory}];{counters}
}} {prefix}_state;

#ifdef __cplusplus
extern "C" {{
#endif

int {prefix}_act(const {prefix}_readings *readings, {prefix}_state *state, {prefix}_commands *commands);

/* Starts afresh and without a bump: the next call gives the command that is applied now.
 * If that is not finite, it returns {upper}_BAD_OBSERVATION and leaves the state alone. */
int {prefix}_take_over(const {prefix}_commands *applied, {prefix}_state *state);

/* Plays stored ticks on a state of its own. It returns 0, or else the number of the first tick that came out wrong.
 * A number beyond the last tick says that the compiler has undone a compensated sum. */
int {prefix}_self_test(void);

#ifdef __cplusplus
}}
#endif

#endif
"""
_ACT = """\
/* Each part of the state begins at this index. NOT_FINITE counts what the last tick itself left as NaN or infinite. */
enum {{
{indices}
}};

{note}int {prefix}_act(const {prefix}_readings *readings, {prefix}_state *state, {prefix}_commands *commands) {{
{declarations}
    float *const memory = state->memory;
    if (!is_finite(memory[NOT_FINITE]) || count_not_finite(memory, {reals}) != memory[NOT_FINITE]) {{
{safe}
        return {upper}_BAD_MEMORY;
    }}
{body}

    /* The next state, and the commands */
{stores}
    memory[NOT_FINITE] = count_not_finite(memory, {reals});
    return (int){status};
}}
"""
_TAKE_OVER = """\
int {prefix}_take_over(const {prefix}_commands *applied, {prefix}_state *state) {{
{check}
    memset(state, 0, sizeof *state);
{applied}
    state->{bumpless} = 1.0f;
    return {upper}_OK;
}}
"""
_SELF_TEST = """\
/* These are ticks as Python took them. Lost readings are NaN, and a take-over is from the first row's commands. */
enum {{ READ, LOST, TAKES_OVER }};
static const struct {{
    int ticks, event;
    {prefix}_readings readings;
    {prefix}_commands commands;
    int status;
}} stored[] = {{
{rows}
}};

static bool is_near(float x, float wanted, float tolerance) {{ return is_finite(x) && fabsf(x - wanted) <= tolerance; }}

int {prefix}_self_test(void) {{
    bool has_rounded = {has_rounded}; /* A compensated sum that is intact soon has something to carry. */
    {prefix}_state state;
    memset(&state, 0, sizeof state);
    for (int tick = 1, row = 0, last_of_row = stored[0].ticks; tick <= {ticks}; ++tick) {{
        if (tick > last_of_row) last_of_row += stored[++row].ticks;
        {prefix}_readings readings = stored[row].readings;
        {prefix}_commands commands;
        if (stored[row].event == LOST) memset(&readings, 0xff, sizeof readings);
        if (stored[row].event == TAKES_OVER) {prefix}_take_over(&stored[0].commands, &state);
        if ({prefix}_act(&readings, &state, &commands) != stored[row].status) return tick;
{check}{watch}
    }}
    return has_rounded ? 0 : {ticks} + 1;
}}
"""
