"""Documents, their outbox and blobs, in the local database."""

import hashlib
import random
from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec

from treadle.contracts.errors import NotFound, StaleWrite
from treadle.contracts.store import ANY, Delete, Message, Put, Stored, encode_commit
from treadle.platforms.local.database import Database

T = TypeVar("T")
ONE = "owner = ? AND partition = ? AND id = ?"
GET = f"SELECT etag, body FROM documents WHERE {ONE}"
GET_ETAG = f"SELECT etag FROM documents WHERE {ONE}"
DELETE = f"DELETE FROM documents WHERE {ONE}"
UPDATE = f"UPDATE documents SET etag = ?, body = ? WHERE {ONE} AND etag = ?"
UPSERT = (
    "INSERT INTO documents VALUES (?, ?, ?, ?, ?) ON CONFLICT (owner, partition, id) "
    "DO UPDATE SET etag = excluded.etag, body = excluded.body"
)


class LocalStore:
    def __init__(
        self, database: Database, owner: str, publish: Callable[[int, Message], None]
    ) -> None:
        self._database = database
        self._owner = owner
        self._publish = publish

    async def get(self, partition: str, id: str, kind: type[T]) -> Stored[T] | None:
        row = self._database.execute(GET, (self._owner, partition, id)).fetchone()
        return Stored(id, msgspec.json.decode(row[1], type=kind), row[0]) if row else None

    async def scan(
        self, partition: str, prefix: str, kind: type[T], *, after: str = "", limit: int = -1
    ) -> list[Stored[T]]:
        start = "id > ?" if after >= prefix else "id >= ?"
        rows = self._database.execute(
            "SELECT id, etag, body FROM documents WHERE owner = ? AND partition = ? "
            f"AND {start} AND id < ? ORDER BY id LIMIT ?",
            (self._owner, partition, max(after, prefix), prefix + "\U0010ffff", limit),
        )
        return [Stored(id, msgspec.json.decode(body, type=kind), etag) for id, etag, body in rows]

    async def commit(
        self, partition: str, writes: Sequence[Put | Delete], send: Sequence[Message] = ()
    ) -> str:
        documents, messages = encode_commit(writes, send)
        database, owner = self._database, self._owner
        await database.begin()
        # Every condition is checked before the first write, so a refusal has nothing to undo.
        # That write, which is mostly a head, checks its own etag.
        first = writes[0] if writes else None
        head = first if isinstance(first, Put) and first.if_match not in (ANY, None) else None
        for write in writes:
            if write is not head and isinstance(write, Put) and write.if_match != ANY:
                row = database.execute(GET_ETAG, (owner, partition, write.id)).fetchone()
                if (row[0] if row else None) != write.if_match:
                    raise _stale(write)
        etag = f"{random.getrandbits(64):x}"
        for write, body in zip(writes, documents, strict=True):
            if write is head:
                values = etag, body, owner, partition, head.id, head.if_match
                if not database.execute(UPDATE, values).rowcount:
                    raise _stale(head)
            elif body is None:
                database.execute(DELETE, (owner, partition, write.id))
            else:
                database.execute(UPSERT, (owner, partition, write.id, etag, body))
        for message, body in zip(send, messages, strict=True):
            row_id = database.execute(
                "INSERT INTO outbox (run, type, body) VALUES (?, ?, ?)",
                (message.run, type(message).__name__, body),
            ).lastrowid
            assert row_id is not None
            self._publish(row_id, message)
        return etag

    async def flush(self) -> None:
        await self._database.flush()


def _stale(write: Put) -> StaleWrite:
    return StaleWrite(f"{write.id} was changed by someone else")


class LocalBlobs:
    """In the database, so that a blob and the commit that names it share one fsync."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def put(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        await self._database.begin()
        self._database.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", (digest, content))
        self._database.execute("DELETE FROM unused_blobs WHERE digest = ?", (digest,))
        return digest

    async def get(self, digest: str) -> bytes:
        query = "SELECT content FROM blobs WHERE digest = ?"
        for (content,) in self._database.execute(query, (digest,)):
            return bytes(content)
        raise NotFound(f"The stored content {digest} is missing.")
