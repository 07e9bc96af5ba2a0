"""Gives each event its position, once, and adds up usage."""

from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from treadle.contracts import operations as ops
from treadle.contracts.api import Binding, Caller
from treadle.contracts.errors import Conflict, StaleWrite
from treadle.contracts.journal import Entry, Event, Journaled, Usage
from treadle.contracts.messages import RunNews
from treadle.contracts.records import Record, changed
from treadle.contracts.store import Put, Route, Store, until_committed
from treadle.owners.events.ledger import Ledger, Receipt

OWNER = "events"
PAGES_AT_ONCE = 32
MOST_FOLLOWERS = 50
NEWS = "run.", "gate.opened"
_entry = msgspec.json.Decoder(Entry).decode


class Page(Record, frozen=True):
    first: int
    entries: list[msgspec.Raw]


def page_id(last_position: int) -> str:
    return f"page:{last_position:012}"


class Journal:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.watchers: list[Callable[[Journaled], None]] = []
        self.routes = [Route(OWNER, Journaled, self.append)]
        self.operations = [
            ops.READ_JOURNAL.served_by(self.read),
            ops.GET_USAGE.served_by(self.usage),
        ]

    def session_operations(self) -> list[Binding]:
        """Apart from the rest, so that a run loads none of them."""
        from treadle.owners.events.messages import Messages
        from treadle.owners.events.usage import UsageReport

        return [*Messages(self._store).operations, *UsageReport(self._store).operations]

    async def append(self, batch: Journaled) -> None:
        if batch.mail:
            from treadle.owners.events.messages import Messages

            await Messages(self._store).track(batch)
        await until_committed(lambda: self._append(batch))

    async def _append(self, batch: Journaled) -> None:
        stored = await self._store.get(batch.run, "ledger", Ledger)
        before = stored.value if stored else Ledger()
        usage = before.usage + batch.usage if batch.usage else before.usage
        models = before.models
        if batch.usage and batch.spender:
            model = batch.spender.model
            models = models | {model: models.get(model, Usage()) + batch.usage}
        after = Ledger(before.position + len(batch.entries), usage, models, before.followers)
        receipt = f"seen:{batch.batch}"
        writes = [
            Put("ledger", after, stored.etag if stored else None),
            Put(page_id(after.position), Page(before.position + 1, batch.entries)),
            Put(receipt, Receipt(batch.spender, batch.usage), if_match=None),
        ]
        told = before.followers if before.followers and _is_news(batch) else ()
        try:
            await self._store.commit(batch.run, writes, [RunNews(it, batch.run) for it in told])
        except StaleWrite:
            if await self._store.get(batch.run, receipt, Receipt):
                return
            raise
        for watcher in self.watchers:
            watcher(batch)

    async def follow(self, run: str, conversation: str) -> None:
        """The conversation is sent RunNews now, and whenever there is any."""

        async def attempt() -> None:
            stored = await self._store.get(run, "ledger", Ledger)
            ledger = stored.value if stored else Ledger()
            followers = tuple(dict.fromkeys((*ledger.followers, conversation)))
            if len(followers) > MOST_FOLLOWERS:
                raise Conflict(f"{MOST_FOLLOWERS} conversations follow this run, the limit.")
            etag = stored.etag if stored else None
            put = Put("ledger", changed(ledger, followers=followers), etag)
            await self._store.commit(run, [put], [RunNews(conversation, run)])

        await until_committed(attempt)

    async def read(self, _: Caller, request: ops.ReadJournal) -> ops.JournalPage:
        if request.cursor == "end":
            start = (await self._ledger(request.run_id)).position
        else:
            start = int(request.cursor.strip() or 0)
        found: list[msgspec.Raw] = []
        while len(found) <= request.limit:
            position = start + len(found)
            pages = await self._store.scan(
                request.run_id, "page:", Page, after=page_id(position), limit=PAGES_AT_ONCE
            )
            for page in pages:
                found += page.value.entries[max(position + 1 - page.value.first, 0) :]
            if len(pages) < PAGES_AT_ONCE:
                break
        entries = map(_entry, found[: request.limit])
        events = [
            Event(position, it.type, datetime.fromtimestamp(it.time, UTC), it.task, it.data)
            for position, it in enumerate(entries, start + 1)
        ]
        return ops.JournalPage(events, str(start + len(events)), len(found) > len(events))

    async def usage(self, _: Caller, request: ops.RunRef) -> Usage:
        return (await self._ledger(request.run_id)).usage

    async def _ledger(self, run: str) -> Ledger:
        stored = await self._store.get(run, "ledger", Ledger)
        return stored.value if stored else Ledger()


def _is_news(batch: Journaled) -> bool:
    return any(_entry(it).type.startswith(NEWS) for it in batch.entries)
