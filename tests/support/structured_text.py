"""An interpreter for Structured Text, on the parse tree of tree-sitter's grammar of IEC 61131-3.

It is as strict as the standard: no type is converted silently, every name is declared once whatever its case, an index
stays within its array, and what is temporary is lost between calls.
"""

import operator

import numpy as np
import tree_sitter
import tree_sitter_iec61131_3_st

REAL = "REAL"
DINT = "DINT"
BOOL = "BOOL"
ZEROS = {REAL: np.float32(0), DINT: 0, BOOL: False}
TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq, "<>": operator.ne}


def wrap(number):
    return (number + 2**31) % 2**32 - 2**31


def truncated(number):
    assert abs(number) < 2**31, f"{number} is no DINT"
    return int(number)


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


BINARY = {
    REAL: {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv},
    DINT: {
        "+": lambda a, b: wrap(a + b),
        "-": lambda a, b: wrap(a - b),
        "*": lambda a, b: wrap(a * b),
        "/": quotient,
        "MOD": lambda a, b: a - b * quotient(a, b),
    },
    BOOL: {"AND": operator.and_, "OR": operator.or_},
}
UNARY = {("-", REAL): operator.neg, ("-", DINT): lambda a: wrap(-a), ("NOT", BOOL): operator.not_}
OF_REALS = {"ABS": abs, "SQRT": np.sqrt, "EXP": np.exp, "LN": np.log, "SIN": np.sin, "COS": np.cos, "TAN": np.tan}
OF_REALS |= {"ASIN": np.arcsin, "ACOS": np.arccos, "ATAN": np.arctan}
# The keys have the types of the arguments, and the values the type of the result.
STANDARD = {(name, REAL): (function, REAL) for name, function in OF_REALS.items()} | {
    ("EXPT", REAL, REAL): (np.power, REAL),
    ("TRUNC", REAL): (truncated, DINT),
    ("DINT_TO_REAL", DINT): (np.float32, REAL),
    ("ABS", DINT): (lambda a: wrap(abs(a)), DINT),
    ("MAX", DINT, DINT): (max, DINT),
    ("MIN", DINT, DINT): (min, DINT),
    **{("SEL", BOOL, kind, kind): (lambda choice, a, b: b if choice else a, kind) for kind in ZEROS},
}


def word(node):
    return node.text.decode().upper()


def parts(node):
    return [each for each in node.named_children if each.type not in ("comment", "empty_statement")]


class Unit:
    """A function or a function block. `values` has a list for each variable, by its name in capitals."""

    def __init__(self, node, functions):
        self.name = word(node.child_by_field_name("name"))
        self.functions = functions
        self.values = {}
        self.kinds = {}
        self.sections = {}
        self.arrays = set()
        self.result = node.child_by_field_name("return_type")
        if self.result is not None:
            self.declare(self.name, word(self.result), "VAR_TEMP", [None])
        for section in parts(node):
            if section.type.startswith("var_"):
                self.read_section(section)
        self.inputs = self.names_in("VAR_INPUT")
        self.outputs = self.names_in("VAR_OUTPUT")
        self.temporaries = [self.values[name] for name in self.names_in("VAR_TEMP")]
        self.body = self.block(node.children_by_field_name("body"))

    def __call__(self, *inputs):
        """Take the inputs in their order. Give a function's result, or a block's outputs."""
        for cells in self.temporaries:
            cells[:] = [None] * len(cells)
        for name, value in zip(self.inputs, inputs, strict=True):
            cells = np.reshape(value, len(self.values[name]))
            self.values[name][:] = map(type(ZEROS[self.kinds[name]]), cells)
        self.body()
        return self.values[self.name][0] if self.result else [self.values[name][0] for name in self.outputs]

    def names_in(self, section):
        return [name for name, its in self.sections.items() if its == section]

    def declare(self, name, kind, section, values):
        assert name not in self.values and name not in self.functions, f"{name} is declared twice"
        assert "__" not in name and not name.endswith("_") and name.isascii(), f"{name} is no identifier"
        self.values[name] = values
        self.kinds[name] = kind
        self.sections[name] = section

    def read_section(self, section):
        title = word(section).splitlines()[0].strip()
        for declaration in parts(section):
            if declaration.type != "variable_declaration":
                continue
            kind = declaration.child_by_field_name("type")
            is_array = kind.type == "array_type"
            size = 1
            if is_array:
                first, last = (int(each.text) for each in parts(kind.child_by_field_name("range")))
                assert first == 0
                size = last + 1
                kind = kind.child_by_field_name("element_type")
            given = [self.expression(x) for x in declaration.children_by_field_name("initial_value") if x.is_named]
            assert len(given) in (0, size) and all(its == word(kind) for _, its in given)
            for name in declaration.children_by_field_name("names"):
                if name.is_named:
                    values = [value() for value, _ in given] or [ZEROS[word(kind)]] * size
                    self.declare(word(name), word(kind), title, values)
                    self.arrays |= {word(name)} if is_array else set()

    def block(self, nodes):
        statements = [self.statement(each) for each in nodes if each.type not in ("comment", "empty_statement")]

        def run():
            for statement in statements:
                statement()

        return run

    def statement(self, node):
        field = node.child_by_field_name
        if node.type == "if_statement":
            condition = self.typed(field("condition"), BOOL)
            body = self.block(parts(node)[1:])
            return lambda: condition() and body()
        if node.type == "for_statement":
            counter = self.values[word(field("control"))]
            body = self.block(node.children_by_field_name("body"))
            start = self.typed(field("start"), DINT)
            end = self.typed(field("end"), DINT)

            def loop():
                for counter[0] in range(start(), end() + 1):
                    body()

            return loop
        assert node.type == "assignment_statement", node.type
        name, index = self.place(field("left"))
        assert self.sections[name] not in ("VAR CONSTANT", "VAR_INPUT"), f"{name} cannot be written"
        cells = self.values[name]
        value = self.typed(field("right"), self.kinds[name])
        return lambda: cells.__setitem__(index(), value())

    def place(self, node):
        if node.type == "identifier":
            assert word(node) not in self.arrays
            return word(node), lambda: 0
        name = word(node.child_by_field_name("object"))
        index = self.typed(node.child_by_field_name("index"), DINT)
        assert name in self.arrays

        def checked():
            place = index()
            assert place >= 0
            return place

        return name, checked

    def typed(self, node, kind):
        value, its = self.expression(node)
        assert its == kind, f"{node.text} is {its}, and not {kind}"
        return value

    def expression(self, node):
        """Give a function that computes it, and its type."""
        if node.type.endswith("_literal"):
            readers = {"real": (np.float32, REAL), "integer": (int, DINT), "boolean": ("TRUE".__eq__, BOOL)}
            read, kind = readers[node.type.removesuffix("_literal")]
            value = read(word(node))
            return lambda: value, kind
        if node.type in ("identifier", "index_expression"):
            name, index = self.place(node)
            cells = self.values[name]
            return (lambda: cells[index()]) if name in self.arrays else (lambda: cells[0]), self.kinds[name]
        if node.type == "parenthesized_expression":
            return self.expression(*parts(node))
        if node.type == "unary_expression":
            operand, kind = self.expression(*parts(node))
            apply = UNARY[node.text[: parts(node)[0].start_byte - node.start_byte].decode().strip(), kind]
            return lambda: apply(operand()), kind
        if node.type == "binary_expression":
            first, second = parts(node)
            symbol = node.text[first.end_byte - node.start_byte : second.start_byte - node.start_byte].decode().strip()
            left, kind = self.expression(first)
            right = self.typed(second, kind)
            apply = TESTS.get(symbol) or BINARY[kind][symbol]
            return lambda: apply(left(), right()), BOOL if symbol in TESTS else kind
        assert node.type == "call_expression", node.type
        name = word(node.child_by_field_name("function"))
        arguments, kinds = zip(*map(self.expression, parts(node.child_by_field_name("arguments"))), strict=True)
        if name in self.functions:
            apply = self.functions[name]
            assert list(kinds) == [apply.kinds[each] for each in apply.inputs]
            kind = word(apply.result)
        else:
            apply, kind = STANDARD[name, *kinds]
        return lambda: apply(*[each() for each in arguments]), kind


def function_block(text):
    """Give an instance of the function block that a file ends with."""
    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_iec61131_3_st.language()))
    root = parser.parse(text.encode("ascii")).root_node
    assert not root.has_error, "It is not Structured Text"
    functions = {}
    for node in parts(root):
        unit = Unit(node, dict(functions))
        functions[unit.name] = unit
    assert unit.result is None
    return unit
