"""The base of all stored and sent data."""

import msgspec

changed = msgspec.structs.replace


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """Defaults are not stored, so changing one changes the stored format."""


class View(msgspec.Struct, frozen=True):
    """Shown to users and scripts, always with every field."""
