"""States and outputs that are arrays. The functions of a user have them whole, and elsewhere each cell is a signal."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.ranges import Range, read_range
from surefoot._settings.kinds import Keywords
from surefoot.errors import SettingError
from surefoot.errors._hints import brief

Shape = tuple[int, ...]

# Rest points and margins take time in the cube of the number of states.
_MOST_CELLS = 1000


@dataclasses.dataclass(frozen=True)
class Shapes:
    """The shape of each of some quantities, in their order. The cells of `T` are `T[0]`, `T[1]` and so on."""

    shapes: tuple[tuple[str, Shape], ...] = ()

    @classmethod
    def of(cls, shapes: Mapping[str, Shape]) -> Self:
        return cls(tuple(shapes.items()))

    @property
    def has_arrays(self) -> bool:
        return any(shape for _, shape in self.shapes)

    @property
    def cells(self) -> dict[str, list[str]]:
        """These are the names of each quantity's cells."""
        return {name: cells_of(name, shape) for name, shape in self.shapes}

    def abstract(self) -> dict[str, Any]:
        return {name: jax.ShapeDtypeStruct(shape, jnp.result_type(float)) for name, shape in self.shapes}

    def split(self, vector: Array) -> dict[str, Array]:
        """Give each quantity of a vector that has all the cells in their order."""
        if not self.has_arrays:
            return {name: value for (name, _), value in zip(self.shapes, vector, strict=True)}
        ends = np.cumsum([math.prod(shape) for _, shape in self.shapes])
        parts = jnp.split(vector, ends[:-1])
        return {name: part.reshape(shape) for (name, shape), part in zip(self.shapes, parts, strict=True)}

    def joined(self, named: Mapping[str, Any], dtype: Any) -> Array:
        """Give the vector that `split` takes. One number serves every cell of an array."""
        if not self.has_arrays:
            return jnp.stack([jnp.asarray(named[name], dtype).reshape(()) for name, _ in self.shapes])
        parts = [(jnp.asarray(named[name], dtype).ravel(), math.prod(shape)) for name, shape in self.shapes]
        return jnp.concatenate([jnp.broadcast_to(values, size) for values, size in parts])

    def names(self, given: Iterable[str]) -> list[str]:
        """Put the names of an array's cells in the place of its own."""
        cells = self.cells
        return [cell for name in given for cell in cells.get(name, [name])]

    def by_cell(self, title: str, given: Any) -> Any:
        """Where a dict names an array, give its value to each cell that is not named itself. A NumPy array is split."""
        if not (self.has_arrays and isinstance(given, Mapping)):
            return given
        shapes = dict(self.shapes)
        spread: dict[Any, Any] = {}
        for name, value in given.items():
            if not shapes.get(name):
                spread[name] = value
                continue
            cells = cells_of(name, shapes[name])
            if _is_array(value) and value.shape != shapes[name]:
                raise SettingError(f"{title}[{name!r}] has the shape {value.shape}, and {name} has {shapes[name]}.")
            values = np.ravel(value).tolist() if _is_array(value) else [value] * len(cells)
            for cell, own in zip(cells, values, strict=True):
                spread.setdefault(cell, own)
        return spread

    def shown_to(self, function: Any) -> Any:
        """Give a function of the signals, such as a cost, that also gets each array whole."""
        return _WithArrays(function, self) if self.has_arrays and callable(function) else function


@dataclasses.dataclass(frozen=True)
class _WithArrays:
    function: Callable[..., Any]
    shapes: Shapes

    def __call__(self, signals: dict[str, Any], *others: Any) -> Any:
        arrays = {}
        for name, shape in self.shapes.shapes:
            cells = cells_of(name, shape)
            if shape and all(cell in signals for cell in cells):
                arrays[name] = jnp.stack([signals[cell] for cell in cells]).reshape(shape)
        return self.function(signals | arrays, *others)


def cells_of(name: str, shape: Shape) -> list[str]:
    if math.prod(shape) == 1:
        return [name]
    return [f"{name}[{','.join(map(str, index))}]" for index in np.ndindex(shape)]


def scalar_cells(named: Mapping[str, Any]) -> dict[str, Array]:
    """Give each cell of some numbers and arrays by its name."""
    cells: dict[str, Array] = {}
    for name, value in named.items():
        array = jnp.asarray(value, float)
        cells |= zip(
            cells_of(name, array.shape), [array.reshape(())] if array.size == 1 else array.ravel(), strict=True
        )
    return cells


def read_states(given: object) -> tuple[Shapes, dict[str, Range]]:
    """Give the states' shapes, and where each cell starts."""
    shapes = {}
    starts: dict[str, Range] = {}
    for name, value in Keywords().read("states", {} if given is None else given).items():
        title = f"states[{name!r}]"
        low, high = _ends(title, value)
        if low.size > _MOST_CELLS - len(starts) or not low.size:
            raise SettingError(f"{title} has {low.size:,} cells. A plant's states may have from 1 to {_MOST_CELLS:,}.")
        shapes[name] = low.shape
        for cell, ends in zip(cells_of(name, low.shape), zip(low.flat, high.flat, strict=True), strict=True):
            if cell in starts:
                raise SettingError(f"states names {cell!r} twice, once as a cell of an array.")
            starts[cell] = read_range(title, tuple(map(float, ends)))
    return Shapes.of(shapes), starts


def _ends(title: str, given: Any) -> Sequence[np.ndarray]:
    """A tuple or a list of two is a range, of numbers or of arrays. A longer list is an array."""
    is_listed = isinstance(given, list | tuple)
    is_pair = is_listed and len(given) == 2
    if not (
        _is_array(given) or (is_pair and any(map(_is_array, given))) or (isinstance(given, list) and len(given) > 2)
    ):
        return [np.array(end) for end in read_range(title, given)]
    try:
        return np.broadcast_arrays(*(np.array(end, float) for end in (given if is_pair else (given, given))))
    except (TypeError, ValueError):
        raise SettingError(
            f"{title} must be an array of numbers or a (low, high) of two, not {brief(given)}."
        ) from None


def _is_array(given: object) -> bool:
    return isinstance(given, np.ndarray | jax.Array) and given.ndim > 0
