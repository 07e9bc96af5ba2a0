"""The blobs that a session may read: those that it stored or was given, and their forerunners."""

import re
from contextlib import suppress

import msgspec

from treadle.contracts.errors import NotFound
from treadle.contracts.messages import TurnRequested
from treadle.contracts.records import Record
from treadle.contracts.store import Blobs
from treadle.platforms.remote import names
from treadle.platforms.remote.ports import Shelf

DIGEST = re.compile(r"[0-9a-f]{64}")


class _Link(Record, frozen=True):
    """Sealed steps name the ones before, which a fork has from another session."""

    previous: str | None = None


class OwnBlobs:
    def __init__(self, blobs: Blobs, shelf: Shelf, turn: TurnRequested) -> None:
        self._blobs, self._shelf, self._turn = blobs, shelf, turn
        extensions = (turn.agent and turn.agent.extensions) or ""
        self._inputs = {turn.input_blob, *turn.files.values(), *extensions.split()}

    async def put(self, content: bytes) -> str:
        await self.require(_previous(content))
        await self._grant(digest := await self._blobs.put(content))
        return digest

    async def get(self, digest: str) -> bytes:
        await self.require(digest)
        content = await self._blobs.get(digest)
        # Its later turns will not be given these again. An input may only look like sealed steps.
        if self._turn.fork and digest not in self._inputs:
            for inherited in filter(None, (digest, _previous(content))):
                await self._grant(inherited)
        return content

    async def require(self, digest: str | None) -> None:
        if digest is None or digest == self._turn.fork or digest in self._inputs:
            return
        if not (DIGEST.fullmatch(digest) and await self._shelf.get(self._mark(digest))):
            raise NotFound("This session has no such content.")

    async def _grant(self, digest: str) -> None:
        await self._shelf.put(self._mark(digest), b"")

    def _mark(self, digest: str) -> str:
        return names.own_blob(self._turn.run, self._turn.session, digest)


def _previous(content: bytes) -> str | None:
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return msgspec.json.decode(content, type=_Link).previous
    return None
