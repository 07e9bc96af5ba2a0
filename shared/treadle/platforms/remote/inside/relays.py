"""Store, Blobs and Models, over a turn's callbacks."""

import io
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import msgspec

from treadle.contracts.callbacks import CHUNK_BYTES, Files, Question, TurnCallbacks, Write
from treadle.contracts.messages import TurnFinished
from treadle.contracts.models import ModelChoice, ModelRequest, Reply
from treadle.contracts.store import ANY, Delete, Message, Put, Stored
from treadle.contracts.turns import NeedsBudget
from treadle.contracts.workspaces import Place, Site
from treadle.platforms.remote.calls import raw, tagged
from treadle.platforms.remote.inside import chunks

T = TypeVar("T")
# The files as they are now, uploaded. It is told whether this is the turn's last commit.
Capture = Callable[[bool], Awaitable[Files | None]]


class RelayedStore:
    def __init__(self, callbacks: TurnCallbacks, capture: Capture | None = None) -> None:
        self._callbacks, self._capture = callbacks, capture

    async def get(self, partition: str, id: str, kind: type[T]) -> Stored[T] | None:
        stored = await self._callbacks.get(partition, id)
        return _typed(stored, kind) if stored else None

    async def scan(
        self, partition: str, prefix: str, kind: type[T], *, after: str = "", limit: int = -1
    ) -> list[Stored[T]]:
        return [
            _typed(it, kind) for it in await self._callbacks.scan(partition, prefix, after, limit)
        ]

    async def commit(
        self, partition: str, writes: Sequence[Put | Delete], send: Sequence[Message] = ()
    ) -> str:
        sent = [
            Write(it.id, raw(it.value), it.if_match)
            if isinstance(it, Put)
            else Write(it.id, raw(None), ANY)
            for it in writes
        ]
        last = any(isinstance(message, TurnFinished) for message in send)
        files = await self._capture(last) if self._capture else None
        return await self._callbacks.commit(partition, sent, [*map(tagged, send)], files)

    async def flush(self) -> None:
        pass  # the gateway answers only what is on disk


class RelayedBlobs:
    def __init__(self, callbacks: TurnCallbacks) -> None:
        self._callbacks = callbacks

    async def put(self, content: bytes) -> str:
        start = await chunks.upload(self._callbacks, io.BytesIO(content[:-CHUNK_BYTES]))
        return await self._callbacks.put_blob(start, content[-CHUNK_BYTES:])

    async def get(self, digest: str) -> bytes:
        return await self._callbacks.get_blob(digest)


class RelayedModels:
    """All of Models that a turn uses."""

    def __init__(
        self, callbacks: TurnCallbacks, suspend: Callable[[NeedsBudget], Exception]
    ) -> None:
        self._callbacks, self._suspend = callbacks, suspend
        self.called: set[str] = set()  # the tools of the latest reply

    async def complete(self, _: ModelChoice, request: ModelRequest) -> Reply:
        fields: dict[str, Any] = msgspec.structs.asdict(request)
        fields["messages"] = [*map(tagged, request.messages)]
        while True:
            progress = await self._callbacks.complete(Question(**fields))
            if progress.need:
                raise self._suspend(progress.need)
            if progress.reply:
                self.called = {call.name for call in progress.reply.calls}
                return progress.reply


class RelayedGuard:
    def __init__(self, callbacks: TurnCallbacks, may_run_commands: Callable[[], bool]) -> None:
        self._callbacks, self._may_run_commands = callbacks, may_run_commands

    async def authorise(self, run: str) -> None:
        await self._callbacks.authorise(afresh=self._may_run_commands())

    async def verify(self, site: Site) -> None:
        await self._callbacks.verify()


class RelayedChat:
    """Implements ChatHost. No draft leaves a sandbox."""

    def __init__(
        self, guard: RelayedGuard, put_file: Callable[[Place, str, bytes], Awaitable[None]]
    ) -> None:
        self.authorise, self.put_file = guard.authorise, put_file

    def drafting(self, run: str, session: str) -> AbstractContextManager[None]:
        return nullcontext()


def _typed(stored: Stored[msgspec.Raw], kind: type[T]) -> Stored[T]:
    return Stored(stored.id, msgspec.json.decode(stored.value, type=kind), stored.etag)
