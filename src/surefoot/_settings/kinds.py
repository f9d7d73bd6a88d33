"""The kinds of value that a setting can have. Each reads a Python value or the text of a flag."""

import decimal
import itertools
import json
import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from surefoot import schedules
from surefoot.errors import SettingError
from surefoot.errors._hints import nearest


class Kind:
    """Anything at all; the base of the stricter kinds."""

    wanted = "any value"
    metavar = "VALUE"
    annotation = "Any"
    """What an editor is told that Python code may give. Text that only spells another type is left out."""

    def read(self, name: str, value: object) -> Any:
        """The value in its standard form, or a `SettingError` that names the setting."""
        try:
            return self.convert(value)
        except SettingError as error:
            raise SettingError(f"{name}: {error}") from None
        except (ValueError, TypeError, ArithmeticError, RecursionError):
            raise SettingError(f"{name} must be {self.wanted}, not {value!r:.200}.{self.hint(value)}") from None

    def convert(self, value: object) -> Any:
        return value

    def hint(self, value: object) -> str:
        return ""

    @property
    def when_given(self) -> "Kind":
        """The kind of a value that is not none."""
        return self


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError


def _in_each_case(read: Callable[[Any], Any], value: object) -> Any:
    """Of a `ByDimensions` or its text, each case is read. Any other value is read whole."""
    if isinstance(value, str) and value.strip().startswith("dimensions:"):
        cases = (case.split("=", 1) for case in value.partition(":")[2].strip("; ").split(";"))
        return schedules.ByDimensions(tuple((int(least), read(text)) for least, text in cases))
    if isinstance(value, schedules.ByDimensions):
        return schedules.ByDimensions(tuple((least, read(each)) for least, each in value.cases))
    return read(value)


class Integer(Kind):
    """Also written as `1_000_000`, `1e6`, `1M` or `100k`. `by_dimensions` allows a `ByDimensions`."""

    metavar = "N"
    _SUFFIXES = {"": 1, "k": 10**3, "m": 10**6}  # noqa: RUF012
    _MOST_DIGITS = 40

    def __init__(self, least: int, most: float = math.inf, *, by_dimensions: bool = False) -> None:
        self.least, self.most, self.by_dimensions = least, most, by_dimensions
        self.annotation = "Whole | ByDimensions" if by_dimensions else "Whole"
        self.wanted = f"a whole number of at least {least}" + (f" and at most {most:,}" if most < math.inf else "")

    def convert(self, value: Any) -> Any:
        return _in_each_case(self._one, value) if self.by_dimensions else self._one(value)

    def _one(self, value: Any) -> int:
        if isinstance(value, str):
            text = value.strip().lower()
            digits = text[:-1] if text.endswith(("k", "m")) else text
            value = decimal.Decimal(digits)
            _require(abs(value.adjusted()) < self._MOST_DIGITS)
            value = decimal.Context(prec=2 * self._MOST_DIGITS).multiply(value, self._SUFFIXES[text[len(digits) :]])
        _require(not isinstance(value, bool) and int(value) == value and self.least <= value <= self.most)
        return int(value)


class Real(Kind):
    """A finite number, unless `infinite`. `by_dimensions` allows a `ByDimensions`, and `scheduled` schedules too."""

    metavar = "X"

    def __init__(
        self,
        *,
        least: float = -math.inf,
        above: float = -math.inf,
        most: float = math.inf,
        below: float = math.inf,
        scheduled: bool = False,
        infinite: bool = False,
        by_dimensions: bool = False,
    ) -> None:
        self.least, self.above, self.most, self.below = least, above, most, below
        self.scheduled, self.infinite, self.by_dimensions = scheduled, infinite, by_dimensions or scheduled
        self.annotation = "Scheduled" if scheduled else "Number | ByDimensions" if by_dimensions else "Number"
        limits = {"at least": least, "above": above, "at most": most, "below": below}
        rules = " and ".join(f"{word} {limit:g}" for word, limit in limits.items() if math.isfinite(limit))
        self.wanted = "a number" + (f" that is {rules}" if rules else "") + (" (or a schedule)" if scheduled else "")

    def convert(self, value: Any) -> Any:
        return _in_each_case(self._one, value) if self.by_dimensions else self._one(value)

    def _one(self, value: Any) -> float | schedules.Schedule:
        if self.scheduled and isinstance(value, str) and ":" in value:
            value = schedules.parse(value)
        if self.scheduled and isinstance(value, schedules.Schedule):
            # A schedule may end on an open limit, as a decay to 0 does.
            closed = (max(self.least, self.above), min(self.most, self.below))
            _require(self._allows(value(0)) and all(closed[0] <= x <= closed[1] for x in value.extremes()))
            return value
        _require(not isinstance(value, bool) and self._allows(float(value)))
        return float(value)

    def _allows(self, number: float) -> bool:
        if number == math.inf:
            return self.infinite
        return self.least <= number <= self.most and self.above < number < self.below


class Bound(Kind):
    wanted = "a number, which may be infinite"

    def convert(self, value: Any) -> float:
        _require(not math.isnan(float(value)))
        return float(value)


class Flag(Kind):
    wanted = "true or false"
    metavar, annotation = "BOOL", "bool"

    def convert(self, value: object) -> bool:
        text = str(value).strip().lower()
        _require(text in ("true", "yes", "on", "1", "false", "no", "off", "0"))
        return text in ("true", "yes", "on", "1")


class Text(Kind):
    wanted = "a string"
    metavar, annotation = "NAME", "str"

    def convert(self, value: Any) -> str:
        _require(isinstance(value, str) and bool(value))
        return value


class Choice(Kind):
    """One of some names. With `or_function`, also the user's own function."""

    def __init__(self, *options: str, or_function: bool = False) -> None:
        self.options, self.or_function = options, or_function
        self.wanted = f"one of {', '.join(options)}" + (", or a function" if or_function else "")
        self.metavar = "|".join(options)
        self.annotation = "str | Function" if or_function else "str"

    def convert(self, value: object) -> Any:
        if self.or_function and callable(value):
            return value
        name = Text().convert(value).strip().lower().replace("_", "-")
        _require(name in self.options)
        return name

    def hint(self, value: object) -> str:
        hint = nearest(value, self.options)
        return hint if hint.endswith("?") else ""


class Function(Kind):
    """On the command line it is written `module:name`."""

    wanted = "a function or a class"
    metavar, annotation = "MODULE:NAME", "Function"

    def convert(self, value: object) -> Any:
        _require(callable(value))
        return value


class Functions(Function):
    """One, which stays as it is, or several, as a tuple."""

    wanted = "a function, or a list of them"
    annotation = "Function | Sequence[Function]"

    def convert(self, value: object) -> Any:
        return tuple(map(super().convert, value)) or None if isinstance(value, list | tuple) else super().convert(value)


class Keywords(Kind):
    wanted = 'a dict with string keys, or a JSON object such as {"g": 9.8}'
    metavar, annotation = "JSON", "Mapping[str, Any]"

    def convert(self, value: Any) -> dict[str, Any]:
        value = json.loads(value) if isinstance(value, str) else value
        _require(isinstance(value, Mapping) and all(isinstance(key, str) for key in value))
        return dict(value)


class Optional(Kind):
    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.wanted, self.metavar = f"{kind.wanted}, or none", kind.metavar
        self.annotation = f"{kind.annotation} | None"

    def convert(self, value: object) -> Any:
        absent = value is None or (isinstance(value, str) and value.strip().lower() in ("none", "null"))
        return None if absent else self.kind.convert(value)

    def hint(self, value: object) -> str:
        return self.kind.hint(value)

    @property
    def when_given(self) -> Kind:
        return self.kind


class Many(Kind):
    """A tuple. One item stands for a tuple of one, and text is split at commas."""

    def __init__(self, kind: Kind, may_be_empty: bool = True, most: int = 100_000) -> None:
        self.kind, self.may_be_empty, self.metavar, self._most = kind, may_be_empty, kind.metavar, most
        self.wanted = f"a list{'' if may_be_empty else ' of at least one item'}, each item {kind.wanted}"
        self.annotation = f"{kind.annotation} | Sequence[{kind.annotation}]"

    def convert(self, value: object) -> tuple[Any, ...]:
        if isinstance(value, str):
            value = [item for item in re.split(r"\s*,\s*", value.strip("()[] ")) if item and item != "none"]
        elif value is None:
            value = []
        elif isinstance(value, numbers.Number) or not isinstance(value, Iterable):
            value = [value]
        items = tuple(map(self.kind.convert, itertools.islice(value, self._most + 1)))
        if len(items) > self._most:
            raise SettingError(f"it may have at most {self._most:,} items.")
        _require(self.may_be_empty or bool(items))
        return items


class Limits(Many):
    """A number for each of some names. As text, `cost=25,heat=3` or JSON."""

    def __init__(self) -> None:
        super().__init__(Text(), may_be_empty=False)
        self.wanted, self.metavar = 'a number for each of one or more keys, as in cost=25 or {"cost": 25}', "KEY=X"
        self.annotation = "Mapping[str, Number]"

    def convert(self, value: object) -> Any:
        pairs: list[Any]
        if isinstance(value, Mapping) or (isinstance(value, str) and value.lstrip().startswith("{")):
            pairs = list(Keywords().convert(value).items())
        else:
            pairs = [tuple(map(str.strip, item.rsplit("=", 1))) for item in super().convert(value)]
        limits = {Text().convert(key): Real().convert(number) for key, number in pairs}
        _require(0 < len(limits) == len(pairs))
        return limits


# The kinds that both a recipe's setting and the field of a component have.
COUNT = Integer(1)
SIZE = Integer(1, 2**31 - 1)  # what compiled code can count to
REPEATS = Integer(1, 100_000)
N_STEP = Integer(1, REPEATS.most, by_dimensions=True)
POSITIVE = Real(above=0, scheduled=True)
NOT_NEGATIVE = Real(least=0, scheduled=True)
FRACTION = Real(least=0, most=1, scheduled=True)
RATE = Real(above=0, most=1, scheduled=True)
PORTION = Real(above=0, most=1)
HOLDOUT = Real(least=0, below=1)
STEPS = Real(least=0, scheduled=True, infinite=True)
HOLD = Real(least=1, most=1e9, scheduled=True)
SMOOTHING = Integer(1, 1000)
PESSIMISM = Real(least=0, most=1, by_dimensions=True)
SHRINK = Real(above=0, below=1)
WEIGHT = Real(scheduled=True)
RATIO_CLIP = Real(above=0, scheduled=True, infinite=True)
COST_PER = Choice("episode", "step")
ACCEPTANCE_TEST = Choice("measured-kl", "improvement-ratio", "quadratic-kl")
FISHER_PRODUCTS = Choice("gauss-newton", "kl-hessian")
