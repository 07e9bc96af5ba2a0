"""Each change to a shelf: load, decide, commit."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec

from treadle.contracts import knowledge as ops
from treadle.contracts.api import Caller
from treadle.contracts.errors import BadInput, Conflict, Forbidden, NotFound
from treadle.contracts.knowledge import Action, Lesson, Revision
from treadle.contracts.library import MemoryProposed, Shelf
from treadle.contracts.records import changed
from treadle.contracts.store import Put, Store, until_committed
from treadle.contracts.text import clip
from treadle.owners.knowledge import documents, rules
from treadle.owners.knowledge.documents import Head, Known, Tally
from treadle.owners.knowledge.rules import Origin
from treadle.owners.knowledge.shelves import Shelves, shelf_of

Answer = TypeVar("Answer", bound=msgspec.Struct)
Change = tuple[Head, Sequence[Put], Answer]


async def require_record(store: Store, partition: str, id: str) -> Revision:
    if not (record := await documents.read_record(store, partition, id)):
        raise NotFound(f'There is no record "{clip(id, 200)}". See: treadle memory')
    return record


def settings_view(head: Head) -> ops.SettingsView:
    return ops.SettingsView(head.settings, head.set_by, head.accepted, head.proposed)


class Writer:
    def __init__(self, store: Store, shelves: Shelves, clock: Callable[[], float]) -> None:
        self._store, self._shelves, self._clock = store, shelves, clock

    async def add(self, caller: Caller, request: ops.AddRecord) -> Revision:
        async def decide(partition: str, head: Head) -> Change[Revision]:
            same = await self._having(partition, request.text)
            if same and documents.text_key(same.text) != documents.text_key(request.text):
                same = None  # it has been revised to say something else
            return _change(head, same, rules.add(head, same, _lesson(request), self._now(caller)))

        return await self._once(shelf_of(request), caller.request_id, Revision, decide)

    async def propose(self, caller: Caller, request: ops.AddRecord) -> Revision:
        async def decide(partition: str, head: Head) -> Change[Revision]:
            if same := await self._having(partition, request.text):
                return head, (), same
            return _change(head, None, rules.propose(head, _lesson(request), self._now(caller)))

        return await self._once(shelf_of(request), caller.request_id, Revision, decide)

    async def take_proposal(self, message: MemoryProposed) -> None:
        """A message that comes twice is a repeat of its own text."""
        origin, key = self._now()._replace(run=message.run, task=message.task), f"run:{message.run}"
        lesson = msgspec.convert(message, Lesson, from_attributes=True)

        async def decide(partition: str, head: Head) -> Change[Revision]:
            if same := await self._having(partition, lesson.text):
                return head, (), same
            tally = await self._store.get(partition, key, Tally)
            if (count := tally.value.count if tally else 0) >= ops.MOST_PROPOSALS_IN_RUN:
                raise Conflict("The run has made all the proposals that it may.")
            head, writes, record = _change(head, None, rules.propose(head, lesson, origin))
            return head, [*writes, Put(key, Tally(count + 1))], record

        with suppress(Conflict, BadInput):  # the agent was told of the limits
            await self._once(message.shelf, None, Revision, decide)

    async def revise(self, caller: Caller, request: ops.Revise) -> Revision:
        if not (content := rules.tidy(request.title, request.text, request.tags)):
            raise BadInput("Give a new title, text or tags.")
        return await self.decide("revised", caller, request, content)

    async def decide(
        self, action: Action, caller: Caller, request: ops.Decide, content: Mapping[str, Any] = {}
    ) -> Revision:
        async def decide(partition: str, head: Head) -> Change[Revision]:
            record = await require_record(self._store, partition, request.record_id)
            revisions = rules.decide(record, action, request, self._now(caller), content)
            return _change(head, record, revisions)

        return await self._once(shelf_of(request), caller.request_id, Revision, decide)

    async def configure(self, caller: Caller, request: ops.SetSettings) -> ops.SettingsView:
        from treadle.owners.knowledge.providers import require  # reads every package's name

        if request.settings.auto_accept and not (caller.operator or "approve" in caller.scopes):
            raise Forbidden('auto_accept accepts in your name, so it needs the scope "approve".')
        await asyncio.to_thread(require, request.settings.provider)

        async def decide(_: str, head: Head) -> Change[ops.SettingsView]:
            head = changed(head, settings=request.settings, set_by=caller.principal)
            return head, (), settings_view(head)

        return await self._once(shelf_of(request), caller.request_id, ops.SettingsView, decide)

    async def _once(
        self,
        shelf: Shelf,
        request_id: str | None,
        kind: type[Answer],
        decide: Callable[[str, Head], Awaitable[Change[Answer]]],
    ) -> Answer:
        """The answer is committed with the change, so a late repeat undoes nothing newer."""
        partition = await self._shelves.partition(shelf, writing=True)
        receipt = f"request:{request_id}"

        async def attempt() -> Answer:
            before, etag = await documents.read_head(self._store, partition)
            if request_id and (saved := await self._store.get(partition, receipt, kind)):
                return saved.value
            head, writes, answer = await decide(partition, before)
            if head != before:
                marks = [Put(receipt, answer, None)] if request_id else []
                await self._store.commit(
                    partition, [Put(documents.HEAD, head, etag), *writes, *marks]
                )
            return answer

        return await until_committed(attempt)

    async def _having(self, partition: str, text: str) -> Revision | None:
        known = await self._store.get(partition, documents.text_key(text), Known)
        return await require_record(self._store, partition, known.value.record) if known else None

    def _now(self, caller: Caller | None = None) -> Origin:
        time = datetime.fromtimestamp(self._clock(), UTC)
        return Origin(time, caller.principal if caller else None)


def _lesson(request: ops.AddRecord) -> Lesson:
    return Lesson(request.title, request.text, request.kind, request.tags)


def _change(head: Head, before: Revision | None, revisions: list[Revision]) -> Change[Revision]:
    if revisions:
        return *rules.applied(head, before, revisions), revisions[-1]
    assert before
    return head, (), before
