"""The base of the built-in parts of an algorithm: modules that check their own settings."""

import dataclasses
from typing import Any

import equinox as eqx

from surefoot._settings.kinds import Integer, Kind


def checked(kind: Kind, default: object = dataclasses.MISSING, static: bool = False) -> Any:
    """A field whose value is read by `kind`, just as a setting of that kind is."""
    return eqx.field(default=default, static=static, metadata={"kind": kind})


class Component(eqx.Module):
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, kind = getattr(self, field.name), field.metadata.get("kind")
            # An array may be traced, as when a caller maps over a setting. A whole number sets a shape, and cannot be.
            may_be_traced = not (field.metadata.get("static") or isinstance(kind, Integer))
            if kind is not None and not (may_be_traced and eqx.is_array(value)):
                object.__setattr__(self, field.name, kind.read(f"{type(self).__name__}'s {field.name}", value))
