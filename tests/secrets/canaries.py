"""A distinct value for each secret, and a search that shares no code with what hides them."""

import base64
import hashlib
import re
from urllib.parse import unquote_to_bytes

_BASE64 = re.compile(rb"[A-Za-z0-9+/_-]{16,}")
LAYERS = 2  # a header holds a login in base64, and an echo may encode that again


class Canaries:
    def __init__(self):
        self.marks = {}  # by kind: the part of the secret that is looked for

    def new(self, kind, start="k+/="):
        """The start makes a URL spell it differently. A leak of the rest alone still counts."""
        self.marks[kind] = "c" + hashlib.sha256(kind.encode()).hexdigest()[:15]
        return start + self.marks[kind]

    def adopt(self, kind, secret):
        """One that Treadle or a library made."""
        self.marks[kind] = secret[-16:]
        return secret

    def within(self, content):
        readings = [content.encode() if isinstance(content, str) else content]
        for _ in range(LAYERS):
            readings.append(unquote_to_bytes(readings[-1]))
            readings.append(b" ".join(_decoded(readings[-1])))
        whole = b" ".join(readings)
        return {kind for kind, mark in self.marks.items() if mark.encode() in whole}


def _decoded(content):
    for run in set(_BASE64.findall(content)):
        for start in range(4):
            yield base64.urlsafe_b64decode(run[start:] + b"A" * ((start - len(run)) % 4))
