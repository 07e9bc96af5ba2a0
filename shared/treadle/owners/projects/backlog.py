"""A project's backlog. A started item moves to another prefix, so lists never walk past it."""

import os
from collections.abc import Callable
from datetime import UTC, datetime

from treadle.contracts import backlog as ops
from treadle.contracts.api import Caller, Service
from treadle.contracts.errors import BadInput, Conflict, NotFound, Problem
from treadle.contracts.operations import Accepted
from treadle.contracts.planning import START_GOAL, StartGoal
from treadle.contracts.projects import ProjectRef, Removed
from treadle.contracts.records import Record, changed
from treadle.contracts.store import Delete, Put, Store, Stored, until_committed
from treadle.owners.projects.changes import Writes, change_once
from treadle.owners.projects.documents import page_of

OPEN, STARTED = "open:", "started:"


class Tally(Record, frozen=True):
    """Written by every change, so its etag covers the whole backlog."""

    last: int = 0  # no number is used twice
    open: int = 0


class Item(Record, frozen=True):
    number: int
    title: str
    text: str
    state: ops.Column
    created: float
    by: str
    seed: str  # the request id of its run, so that whoever starts it, however often, makes one
    revision: int = 1
    run: str | None = None


class Backlog:
    def __init__(self, store: Store, service: Service, clock: Callable[[], float]) -> None:
        self._store, self._service, self._clock = store, service, clock
        self.operations = [
            ops.LIST_ITEMS.served_by(self.list),
            ops.GET_ITEM.served_by(self.get),
            ops.ADD_ITEM.served_by(self.add),
            ops.EDIT_ITEM.served_by(self.edit),
            ops.MOVE_ITEM.served_by(self.move),
            ops.DELETE_ITEM.served_by(self.delete),
            ops.START_ITEM.served_by(self.start),
        ]

    async def list(self, _: Caller, request: ops.ListItems) -> ops.ItemPage:
        prefix = STARTED if request.started else OPEN
        page, cursor, more = await page_of(self._store, _partition(request), prefix, Item, request)
        return ops.ItemPage([_view(item) for item in page.values()], cursor, more)

    async def get(self, _: Caller, request: ops.ItemRef) -> ops.ItemView:
        return _view(await self._existing(request))

    async def add(self, caller: Caller, request: ops.AddItem) -> ops.ItemView:
        title = _one_line(request.title)

        async def decide() -> tuple[Writes, ops.ItemView]:
            tally, etag = await self._tally(request)
            if tally.open >= ops.MOST_ITEMS:
                raise Conflict(
                    f"The backlog is at its limit of {ops.MOST_ITEMS:,} items. Delete some."
                )
            origin = self._clock(), caller.principal, os.urandom(16).hex()
            item = Item(tally.last + 1, title, request.text, request.state, *origin)
            head = Put("head", Tally(item.number, tally.open + 1), etag)
            return [head, Put(_id(item), item)], _view(item)

        return await change_once(self._store, _partition(request), caller, ops.ItemView, decide)

    async def edit(self, caller: Caller, request: ops.EditItem) -> ops.ItemView:
        title = _one_line(request.title)

        def edited(item: Item) -> Item:
            if request.replaces not in (None, item.revision):
                raise Conflict(
                    f"Item {item.number} is at revision {item.revision}, not {request.replaces}. "
                    "Read it again, and make your change to that."
                )
            return changed(item, title=title, text=request.text, revision=item.revision + 1)

        return await self._change(caller, request, edited)

    async def move(self, caller: Caller, request: ops.MoveItem) -> ops.ItemView:
        return await self._change(caller, request, lambda item: changed(item, state=request.state))

    async def delete(self, caller: Caller, request: ops.ItemRef) -> Removed:
        async def decide() -> tuple[Writes, Removed]:
            writes, item = await self._take_out(request)
            return writes, Removed(item is not None)

        return await change_once(self._store, _partition(request), caller, Removed, decide)

    async def start(self, caller: Caller, request: ops.StartItem) -> Accepted:
        """After a crash between the two steps, starting it again finds the run and links it."""
        item = await self._existing(request)
        if item.run:
            return Accepted(item.run)
        words = f"{item.title}\n\n{item.text}".strip()
        goal = StartGoal(
            words,
            request.workflow,
            project_id=request.project_id,
            pull_request=request.pull_request,
        )
        accepted = await self._service.call(changed(caller, request_id=item.seed), START_GOAL, goal)

        async def link() -> None:
            writes, latest = await self._take_out(request)
            if latest and not latest.run:
                linked = changed(latest, run=accepted.run_id)
                await self._store.commit(_partition(request), [*writes, Put(_id(linked), linked)])

        await until_committed(link)
        return accepted

    async def _change(
        self, caller: Caller, request: ops.ItemRef, change: Callable[[Item], Item]
    ) -> ops.ItemView:
        async def decide() -> tuple[Writes, ops.ItemView]:
            tally, etag = await self._tally(request)
            item = await self._existing(request)
            if item.run:
                raise Conflict(f"Item {item.number} was started, as run {item.run}. Steer that.")
            item = change(item)
            return [Put("head", tally, etag), Put(_id(item), item)], _view(item)

        return await change_once(self._store, _partition(request), caller, ops.ItemView, decide)

    async def _take_out(self, request: ops.ItemRef) -> tuple[Writes, Item | None]:
        tally, etag = await self._tally(request)
        if not (stored := await self._find(request)):
            return [], None
        fewer = changed(tally, open=tally.open - (not stored.value.run))
        return [Put("head", fewer, etag), Delete(stored.id)], stored.value

    async def _tally(self, request: ProjectRef) -> tuple[Tally, str | None]:
        stored = await self._store.get(_partition(request), "head", Tally)
        return (stored.value, stored.etag) if stored else (Tally(), None)

    async def _existing(self, request: ops.ItemRef) -> Item:
        if not (stored := await self._find(request)):
            raise NotFound(f"The backlog has no item {request.item}.")
        return stored.value

    async def _find(self, request: ops.ItemRef) -> Stored[Item] | None:
        for prefix in OPEN, STARTED:  # the way that items move, so that none slips between
            if stored := await self._store.get(
                _partition(request), f"{prefix}{request.item:010}", Item
            ):
                return stored
        return None


def _partition(request: ProjectRef | ops.ListItems) -> str:
    return f"backlog:{request.project_id}"


def _id(item: Item) -> str:
    return f"{STARTED if item.run else OPEN}{item.number:010}"


def _one_line(title: str) -> str:
    if not (line := " ".join(title.replace("\0", " ").split())):
        raise BadInput([Problem("empty", "title", "is empty. Say what is wanted, in one line.")])
    return line


def _view(item: Item) -> ops.ItemView:
    return ops.ItemView(
        item=item.number,
        title=item.title,
        text=item.text,
        state="started" if item.run else item.state,
        revision=item.revision,
        created=datetime.fromtimestamp(item.created, UTC),
        created_by=item.by,
        run_id=item.run,
    )
