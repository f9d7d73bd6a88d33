"""What observations and actions share: a nested space seen as a flat list of parts."""

import json
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from gymnasium import Space, spaces

from surefoot._core.spaces.description import describe, rebuild
from surefoot.errors import SpaceError

Shape: TypeAlias = tuple[int, ...]
Path: TypeAlias = tuple[str | int, ...]


class Part:
    """One leaf of a nested space."""

    def __init__(self, role: str, path: Path, space: Any) -> None:
        self.path = path
        self.space = space
        self.name = "/".join(map(str, path)) or role
        self.label = role + "".join(f"[{key!r}]" for key in path)

    @property
    def signature(self) -> Any:
        """Equal for parts that one network can serve."""
        raise NotImplementedError

    def pick(self, value: Any) -> Any:
        """This part of a member of the whole space."""
        try:
            for key in self.path:
                value = value[key]
        except (KeyError, IndexError, TypeError):
            raise SpaceError(f"{self.label} is missing") from None
        return value


PartT = TypeVar("PartT", bound=Part)


class Layout(Generic[PartT]):
    """A space with its parts. Layouts of equal spaces are equal, so compiled code is reused."""

    def __init__(self, space: Space[Any]) -> None:
        self.description = describe(space)
        self._text = json.dumps(self.description)
        self.space = rebuild(self.description)
        self.parts: list[PartT] = [self._part(path, leaf) for path, leaf in _leaves(self.space, ())]
        if not self.parts:
            raise SpaceError(f"The space {space} is empty.")
        if len({part.name for part in self.parts}) < len(self.parts):
            raise SpaceError(f"Two keys of {space} have the same name once nested keys are joined by '/'.")

    def _part(self, path: Path, space: Space[Any]) -> PartT:
        raise NotImplementedError

    def nest(self, values: Iterable[Any]) -> Any:
        """Arrange one value per part as the space is arranged."""
        return _nest(self.space, iter(values))

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._text == other._text


def fit_shape(value: Any, shape: Shape, dtype: Any, label: str, xp: ModuleType = np) -> Any:
    """A copy of `value` in the given shape. Flat values and extra axes of size 1 are forgiven."""
    try:
        array = xp.array(value, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise SpaceError(f"{label} is not an array of numbers ({error})") from None
    if array.shape == shape:
        return array
    given, wanted = ([size for size in sizes if size != 1] for sizes in (array.shape, shape))
    if given != wanted and not (min(len(given), len(wanted)) == 1 and array.size == np.prod(shape)):
        raise SpaceError(f"{label} has shape {array.shape}, not {shape}")
    return array.reshape(shape)


def _leaves(space: Space[Any], path: Path) -> Iterator[tuple[Path, Space[Any]]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, child in children:
            yield from _leaves(child, (*path, key))
    else:
        yield path, space


def _nest(space: Space[Any], values: Iterator[Any]) -> Any:
    # The exact types are known, and an isinstance check on these abstract classes is slow.
    if type(space) is spaces.Dict:
        return {key: _nest(child, values) for key, child in space.spaces.items()}
    if type(space) is spaces.Tuple:
        return tuple(_nest(child, values) for child in space.spaces)
    return next(values)
