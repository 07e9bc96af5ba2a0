"""Hiding a credential in the words of the service that it was sent to."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable
from urllib.parse import quote, quote_plus, unquote, urlsplit

SHORTEST = 8  # a stand-in key such as "x" must not blank a letter of every word


def without_echoes(text: str, secrets: Iterable[str | None], mark: str = "***") -> str:
    """As it was sent, or as a URL, JSON or base64 spells it. Do this before any clipping."""
    spellings = {spelling for secret in secrets if secret for spelling in _spellings(secret)}
    for spelling in sorted(spellings, key=len, reverse=True):
        if len(spelling) >= SHORTEST:
            text = text.replace(spelling, mark)
        else:
            text = re.sub(rf"(?<!\w){re.escape(spelling)}(?!\w)", mark, text)
    return text


def login_in(url: str | None) -> list[str]:
    """The secrets among a URL's user and password: as typed, and as a header carries them."""
    parts = urlsplit(url or "")
    if parts.username is None:
        return []
    typed = [parts.username, parts.password or ""]
    return [*typed, *map(unquote, typed), b64encode(unquote(":".join(typed)).encode()).decode()]


def _spellings(secret: str) -> Iterable[str]:
    yield secret
    if len(secret) < SHORTEST:
        return
    data, escaped = secret.encode(errors="replace"), json.dumps(secret)[1:-1]
    yield from (quote(data), quote(data, safe=""), quote_plus(data))
    yield from (escaped, escaped.replace("/", "\\/"))
    # Inside longer base64 it can start at any of three places in a group.
    for before, mixed in (0, 0), (1, 2), (2, 3):
        own = b64encode(bytes(before) + data).decode()[mixed : (before + len(data)) * 4 // 3]
        yield from (own, own.replace("+", "-").replace("/", "_"), quote(own), quote(own, safe=""))
