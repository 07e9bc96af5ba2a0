"""The base of all stored and sent data."""

from typing import TypeVar

import msgspec

R = TypeVar("R", bound=msgspec.Struct)

changed = msgspec.structs.replace


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """Defaults are not stored, so changing one changes the stored format."""


class View(msgspec.Struct, frozen=True):
    """Shown to users and scripts, always with every field."""
