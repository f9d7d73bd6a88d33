import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from surefoot._settings.kinds import WEIGHT, Kind
from surefoot.schedules import ByDimensions


@dataclasses.dataclass(frozen=True)
class Setting:
    kind: Kind
    help: str
    only_with: tuple[str, tuple[Any, ...]] | None = None
    """Another setting, and the values of it under which this one has an effect."""

    def is_used(self, values: Mapping[str, Any]) -> bool:
        if self.only_with is None or self.only_with[0] not in values:
            return True
        return values[self.only_with[0]] in self.only_with[1]


def setting(default: object, kind: Kind, help: str) -> Any:
    """A dataclass field that is a setting."""
    how = {"default_factory": default.copy} if isinstance(default, dict) else {"default": default}
    return dataclasses.field(**how, metadata={"setting": Setting(kind, help)})


def settings_of(group: Any) -> dict[str, Setting]:
    return {field.name: field.metadata["setting"] for field in dataclasses.fields(group)}


def values_of(group: Any) -> dict[str, Any]:
    return {field.name: getattr(group, field.name) for field in dataclasses.fields(group)}


def read_group(group: Any, values: Mapping[str, Any]) -> Any:
    """An instance of a settings dataclass, from those of `values` that belong to it."""
    known = settings_of(group)
    return group(**{name: known[name].kind.read(name, value) for name, value in values.items() if name in known})


def default_as_text(value: object) -> str:
    """As a flag would give it, but for one that depends on the action space."""
    if isinstance(value, str) and value.startswith("dimensions:"):
        value = WEIGHT.convert(value)
    if isinstance(value, ByDimensions) and [least for least, _ in value.cases] == [0, 1]:
        discrete, continuous = (default_as_text(case) for _, case in value.cases)
        return f"{continuous}, or {discrete} if no action is continuous"
    text = " ".join(map(str, value)) if isinstance(value, tuple | list) else str(value).lower()
    return "none" if text in ("", "{}") else re.sub(r"(?<=\d)\.0(?![\d])", "", text)
