"""The base of the built-in parts of an algorithm: modules that check their own settings."""

import dataclasses
from typing import Any

import equinox as eqx

from surefoot._settings.kinds import Kind


def checked(kind: Kind, default: object = dataclasses.MISSING, static: bool = False) -> Any:
    """A field whose value is read by `kind`, just as a setting of that kind is."""
    return eqx.field(default=default, static=static, metadata={"kind": kind})


class Component(eqx.Module):
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            # Arrays pass: they may be traced, as when a caller maps over a setting.
            if "kind" in field.metadata and not (eqx.is_array(value) and not field.metadata.get("static")):
                name = f"{type(self).__name__}'s {field.name}"
                object.__setattr__(self, field.name, field.metadata["kind"].read(name, value))
