"""The durable ports: documents with the one commit primitive, and content by hash."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, Literal, Protocol, TypeVar

import msgspec

from treadle.contracts.errors import StaleWrite, TooLarge
from treadle.contracts.records import Record

T = TypeVar("T")

# Azure's limits, held on every platform.
MOST_BYTES = 2_000_000  # for one document, and for a whole commit
MOST_WRITES = 99  # documents and messages together; Cosmos needs one more for a receipt
MOST_ID_BYTES = 500
MOST_MESSAGE_BYTES = 256_000

ANY = "*"
_encode = msgspec.json.encode


class Message(Record, frozen=True):
    """Delivered at least once. Messages for one owner and key mostly keep their order."""

    run: str

    @property
    def key(self) -> str:
        return self.run


class Route(msgspec.Struct, frozen=True):
    """An owner's subscription to one type of message.

    A `decision` is short, and handled in its key's order. `work` may take as long as an agent or
    a check does: it holds up nothing else, and only a host that drives the run starts it.
    """

    owner: str
    message: type[Message]
    handle: Callable[[Any], Awaitable[None]]
    kind: Literal["decision", "work"] = "decision"


class Put(msgspec.Struct, frozen=True):
    id: str  # none of / \ # ?
    value: msgspec.Struct
    if_match: str | None = ANY  # an etag; None if the document must be new


class Delete(msgspec.Struct, frozen=True):
    """Deleting what is not there is no error."""

    id: str


class Stored(msgspec.Struct, Generic[T], frozen=True):
    id: str
    value: T
    etag: str


class Store(Protocol):
    """One owner's documents."""

    async def get(self, partition: str, id: str, kind: type[T]) -> Stored[T] | None: ...

    async def scan(
        self, partition: str, prefix: str, kind: type[T], *, after: str = "", limit: int = -1
    ) -> list[Stored[T]]:
        """Documents whose id has the prefix and sorts after `after`, in order of id."""

    async def commit(
        self, partition: str, writes: Sequence[Put | Delete], send: Sequence[Message] = ()
    ) -> str:
        """Write and send all or nothing. Returns the new etag of the first write.

        Raises StaleWrite or TooLarge.
        """

    async def flush(self) -> None:
        """Wait until all commits so far are on disk: before an outside effect or an answer."""


class Blobs(Protocol):
    async def put(self, content: bytes) -> str:
        """Returns its hash. It is as durable as the next commit."""

    async def get(self, digest: str) -> bytes: ...


class Secrets(Protocol):
    """Values by name. Any text is a name: the adapter maps it to what its store allows."""

    async def get(self, name: str) -> str | None: ...

    async def put(self, name: str, value: str) -> None: ...

    async def delete(self, name: str) -> None: ...


def encode_commit(
    writes: Sequence[Put | Delete], send: Sequence[Message]
) -> tuple[list[bytes | None], list[bytes]]:
    """The body of each write (None for a delete) and of each message, within the limits."""
    if (count := len(writes) + len(send)) > MOST_WRITES:
        raise _over(count, "writes in a commit", MOST_WRITES)
    documents, messages, total = [], [], 0
    for write in writes:
        if (size := len(write.id.encode())) > MOST_ID_BYTES:
            raise _over(size, "bytes in an id", MOST_ID_BYTES)
        documents.append(body := _encode(write.value) if isinstance(write, Put) else None)
        total += len(body or b"")
    for message in send:
        messages.append(body := _encode(message))
        if len(body) > MOST_MESSAGE_BYTES:
            raise _over(len(body), "bytes in a message", MOST_MESSAGE_BYTES)
        total += len(body)
    if total > MOST_BYTES:
        raise _over(total, "bytes in a commit", MOST_BYTES)
    return documents, messages


def _over(amount: int, what: str, most: int) -> TooLarge:
    return TooLarge(f"{amount:,} {what} is over the limit of {most:,}.")


async def until_committed(attempt: Callable[[], Awaitable[T]], tries: int = 50) -> T:
    """Repeat a load-decide-commit that lost a race."""
    for _ in range(tries - 1):
        try:
            return await attempt()
        except StaleWrite:
            continue
    return await attempt()
