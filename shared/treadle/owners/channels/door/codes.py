"""How a pairing code is spelt, and how it is found in what people type."""

import re
import secrets
from hashlib import sha256

import msgspec

ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"  # Crockford's; twelve of them are 60 bits
MOST_IN_A_MESSAGE = 20
_MISREAD = str.maketrans("OIL", "011")
_GAP = r"[\s_\u2010-\u2015-]{0,3}"  # phones turn a hyphen into a dash
_GROUPS = _GAP.join(["([0-9A-Z]{4})"] * 3)
_WHOLE = re.compile(f"(?<![0-9A-Z])TRD{_GAP}{_GROUPS}(?![0-9A-Z])")
_BARE = re.compile("(?<![0-9A-Z])([0-9A-Z]{4})-([0-9A-Z]{4})-([0-9A-Z]{4})(?![0-9A-Z])")


def digest(*parts: object) -> str:
    return sha256(msgspec.json.encode(parts)).hexdigest()[:32]


def new_code() -> str:
    groups = ("".join(secrets.choice(ALPHABET) for _ in range(4)) for _ in range(3))
    return "-".join(("TRD", *groups))


def codes_in(text: str, *, bare: bool = False) -> list[str]:
    """The digest of each. With `bare`, also of what would be a code if it had the prefix."""
    capitals = text.upper()
    found = _WHOLE.findall(capitals) + (_BARE.findall(capitals) if bare else [])
    spelt = dict.fromkeys("".join(groups).translate(_MISREAD) for groups in found)
    return [digest(code) for code in list(spelt)[:MOST_IN_A_MESSAGE]]
