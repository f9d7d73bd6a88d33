"""The operators that a graph may apply to each element, and what they compute."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

REAL = np.dtype(np.float32)
INTEGER = np.dtype(np.int32)
BOOLEAN = np.dtype(np.bool_)


def _divide(dividend: np.ndarray, divisor: np.ndarray) -> np.ndarray:
    """Integers round towards zero, as they do in JAX and in C."""
    if dividend.dtype == REAL:
        return dividend / divisor
    return (dividend - np.fmod(dividend, divisor)) // divisor


ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "neg": np.negative,
    "mul": np.multiply,
    "div": _divide,
}
# These give a Boolean, whatever they are given.
TESTS: dict[str, Callable[..., Any]] = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "is_finite": np.isfinite,
}
LOGIC: dict[str, Callable[..., Any]] = {"and": np.logical_and, "or": np.logical_or, "not": np.logical_not}
CHOICES: dict[str, Callable[..., Any]] = {"select": np.where, "max": np.maximum, "min": np.minimum, "abs": np.abs}
CONVERSIONS: dict[str, Callable[..., Any]] = {
    "to_real": lambda x: x.astype(REAL),
    "to_integer": lambda x: x.astype(INTEGER),
}
# Each has the name of its primitive in JAX.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "rem": np.fmod,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "pow": np.power,
    "sqrt": np.sqrt,
    "cbrt": np.cbrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "logistic": scipy.special.expit,
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
}
ELEMENTWISE = ARITHMETIC | TESTS | LOGIC | CHOICES | CONVERSIONS | FUNCTIONS
# A reduction's name gives the operator that joins two elements.
REDUCTIONS = {f"reduce_{operator}": operator for operator in ("add", "mul", "max", "min", "and", "or")}


def compute(operator: str, operands: list[np.ndarray]) -> np.ndarray:
    """Give the flat result of any operator of a graph."""
    with np.errstate(all="ignore"):
        if operator == "dot":
            result = operands[0] @ operands[1]
        elif operator == "lookup":
            result = operands[0][operands[1]]
        elif operator in REDUCTIONS:
            join: Any = ELEMENTWISE[REDUCTIONS[operator]]
            result = join.reduce(operands[0], axis=1)
        else:
            result = ELEMENTWISE[operator](*operands)
    return np.asarray(result, result_type(operator, [each.dtype for each in operands])).reshape(-1)


def result_type(operator: str, operand_types: list[np.dtype]) -> np.dtype:
    if operator in TESTS:
        return BOOLEAN
    if operator in CONVERSIONS:
        return REAL if operator == "to_real" else INTEGER
    return operand_types[1 if operator == "select" else 0]


def type_for(dtype: Any) -> np.dtype:
    """Give the one of a graph's three types that holds values of this type."""
    return {"b": BOOLEAN, "i": INTEGER, "u": INTEGER}.get(getattr(dtype, "kind", "f"), REAL)
