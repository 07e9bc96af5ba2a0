"""A session's durable record: a small head, pages of new steps, and sealed turns in blobs."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from treadle.contracts.budget import Spend, spend_of
from treadle.contracts.errors import StaleWrite, StorageFailed
from treadle.contracts.journal import Entry, Spender, journal_messages
from treadle.contracts.messages import SessionMessage, TurnFinished
from treadle.contracts.models import Listener, ModelChoice
from treadle.contracts.records import Record, changed
from treadle.contracts.store import Blobs, Delete, Message, Put, Store, Stored
from treadle.contracts.transcripts import seal, unseal
from treadle.contracts.turns import AnyStep, Charged, Intended
from treadle.owners.agenthost.entries import entries_of, tokens_of

INLINE_BYTES = 200_000
DELETES_AT_ONCE = 64
# Steps reach the journal in batches: when this many wait, or the oldest has waited this long.
# No batch is larger, which keeps a commit inside the store's limits.
JOURNAL_STEPS, JOURNAL_SECONDS = 64, 0.25


class SessionHead(Record, frozen=True):
    """Written by every commit, so its etag fences out any other runner."""

    fence: int = 0
    finished: bool = False  # for this fence
    model: ModelChoice | None = None
    timed: bool = False  # the run limits its agents' time
    prepared: bool = False  # the workspace is ready for this turn
    seconds: float = 0.0  # that this turn has run, waiting aside
    seal: str | None = None  # the latest sealed steps
    # Indexes into the session's steps:
    turn_start: int = 0
    sealed: int = 0  # each fence starts here
    journaled: int = 0


class StepPage(Record, frozen=True):
    steps: msgspec.Raw = msgspec.Raw(b"[]")
    blob: str | None = None  # holds them instead, when they are large


def _page_id(end: int) -> str:
    return f"steps:{end:09}"


async def read_steps(
    store: Store, blobs: Blobs, key: str, head: SessionHead, start: int = 0
) -> tuple[list[AnyStep], list[str]]:
    """A session's steps from `start`, and the ids of their pages that are not sealed yet."""
    steps = await unseal(blobs, head.seal) if start < head.sealed else []
    pages = await store.scan(key, "steps:", StepPage, after=_page_id(max(start, head.sealed)))
    for page in pages:
        body = await blobs.get(page.value.blob) if page.value.blob else page.value.steps
        steps += msgspec.json.decode(body, type=list[AnyStep])
    end = int(pages[-1].id.removeprefix("steps:")) if pages else head.sealed
    return steps[max(start - end + len(steps), 0) :], [page.id for page in pages]


class SessionLog:
    """The TurnLog of one runner. Its first commit takes the session over."""

    def __init__(
        self, store: Store, blobs: Blobs, message: SessionMessage, journal_seconds: float
    ) -> None:
        self.head = SessionHead()
        self.steps: list[AnyStep] = []
        self.pausing = False
        self.listener: Listener | None = None
        self.allowance = self.spent = Spend()
        self._store, self._blobs, self._message = store, blobs, message
        self.authorise: Callable[[], Awaitable[None]] | None = None  # asked at each save
        # A command's intent waits here for that answer. If a refused one were recorded, the command
        # would count as interrupted, and never run.
        self._unauthorised: list[Intended] = []
        self._journal_seconds = journal_seconds
        self._etag: str | None = None
        self._pages: list[str] = []
        self._stored = 0
        self._opened = time.monotonic()
        self._committing = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None
        self._publishing: asyncio.Task[None] | None = None

    async def load(self, stored: Stored[SessionHead]) -> None:
        self.head, self._etag = stored.value, stored.etag
        key = self._message.key
        self.steps, self._pages = await read_steps(self._store, self._blobs, key, self.head)
        self._stored = len(self.steps)
        for step in self.new_steps:
            self._debit(step)

    async def inherit(self, digest: str) -> None:
        """Start with another session's steps. They are shared, and not journaled or paid again."""
        self.steps = await unseal(self._blobs, digest)
        self._stored = count = len(self.steps)
        self.update(seal=digest, sealed=count, journaled=count)

    @property
    def new_steps(self) -> Sequence[AnyStep]:
        """Those made under this fence."""
        return self.steps[self.head.sealed :]

    @property
    def turn_start(self) -> int:
        return self.head.turn_start

    @property
    def left(self) -> Spend:
        return self.allowance - self.spent

    def update(self, **fields: Any) -> None:
        self.head = changed(self.head, **fields)

    def add(self, step: AnyStep) -> None:
        if self.authorise and isinstance(step, Intended) and not step.change:
            self._unauthorised.append(step)
            return
        self.steps.append(step)
        self._debit(step)
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(
                self._journal_seconds, self._publish
            )

    async def save(self) -> None:
        if self.authorise:
            intents, self._unauthorised = self._unauthorised, []
            await self.authorise()
            self.steps += intents
        await self._commit(journal=self._unjournaled >= JOURNAL_STEPS)
        await self._store.flush()

    async def finish(self, report: TurnFinished, last: Entry) -> None:
        """Seal the new steps and report, in one commit."""
        if self._timer:
            self._timer.cancel()
        while self._unjournaled > JOURNAL_STEPS:
            await self._commit(journal=True)
        async with self._committing:
            if steps := list(self.new_steps):
                self.update(seal=await seal(self._blobs, steps, self.head.seal))
            last.data["transcript"] = self.head.seal
            send = [*self._journal(last), changed(report, transcript=self.head.seal)]
            self.update(finished=True, sealed=len(self.steps), journaled=len(self.steps))
            deletes = [Delete(page) for page in self._pages]
            await self._write(len(self.steps), deletes[:DELETES_AT_ONCE], send)
        for start in range(DELETES_AT_ONCE, len(deletes), DELETES_AT_ONCE):
            await self._store.commit(self._message.key, deletes[start : start + DELETES_AT_ONCE])

    def close(self) -> None:
        """After this the log writes nothing on its own."""
        if self._timer:
            self._timer.cancel()
        if self._publishing:
            self._publishing.cancel()

    @property
    def _unjournaled(self) -> int:
        return len(self.steps) - self.head.journaled

    def _debit(self, step: AnyStep) -> None:
        if self.head.model and (tokens := tokens_of(step)) is not None:
            self.spent += spend_of(self.head.model.price, tokens)
        elif isinstance(step, Charged):
            self.spent += step.amount
        if self.head.timed:
            self.spent += Spend(seconds=getattr(step, "seconds", 0.0))

    def _publish(self) -> None:
        async def publish() -> None:
            with suppress(StaleWrite, StorageFailed):  # the runner's next save meets it too
                for _ in range(0, self._unjournaled, JOURNAL_STEPS):
                    await self._commit(journal=True)
            self._publishing = None

        self._timer = None
        self._publishing = asyncio.create_task(publish())

    async def _commit(self, *, journal: bool) -> None:
        async with self._committing:
            if self.head.finished:
                return
            end, writes = len(self.steps), []
            send, journaled = (self._journal() if journal else []), self.head.journaled
            if journal:
                journaled = min(end, journaled + JOURNAL_STEPS)
            if end > self._stored:
                body = msgspec.json.encode(self.steps[self._stored : end])
                large = len(body) > INLINE_BYTES
                blob = await self._blobs.put(body) if large else None
                page = StepPage(blob=blob) if large else StepPage(msgspec.Raw(body))
                writes.append(Put(_page_id(end), page))
            await self._write(journaled, writes, send)
            if journal:
                self.update(journaled=journaled)
            self._stored = end
            self._pages += [write.id for write in writes]

    def _journal(self, *last: Entry) -> Sequence[Message]:
        message, head = self._message, self.head
        waiting = self.steps[head.journaled : head.journaled + JOURNAL_STEPS]
        entries, usage = entries_of(waiting, message, head.model)
        batch = f"{message.session}:{message.fence}:{head.journaled}"
        batches = journal_messages(message.run, batch, [*entries, *last], usage)
        if usage:
            spender = Spender(message.workspace.task, message.session, str(head.model))
            batches[0] = changed(batches[0], spender=spender)
        return batches

    async def _write(
        self, journaled: int, writes: Sequence[Put | Delete], send: Sequence[Message]
    ) -> None:
        seconds = round(self.head.seconds + time.monotonic() - self._opened, 3)
        put = Put("head", changed(self.head, seconds=seconds, journaled=journaled), self._etag)
        self._etag = await self._store.commit(self._message.key, [put, *writes], send)
