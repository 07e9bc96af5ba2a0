"""Grants, renews and releases leases. Each is one document, in its run's partition.

Every call can be repeated. A holder whose lease has ended or passed to another gets Conflict.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from urllib.parse import quote
from weakref import WeakValueDictionary

from treadle.contracts.environment import Label, Lease, LeaseLost, Machines, Volumes
from treadle.contracts.errors import StaleWrite, StorageFailed, Unavailable
from treadle.contracts.store import Put, Store, Stored, until_committed
from treadle.contracts.text import clip
from treadle.owners.environment import rules

# The partition with a label for each machine that may exist, so that a sweep can miss one.
EXPECTED = "machines"
TERM_SECONDS = 600
REASON_BYTES = 1_000


class Leases:
    """With no `machines`, a lease never expires: the lock of the run's driver shows its death."""

    def __init__(
        self, store: Store, volumes: Volumes, machines: Machines | None, clock: Callable[[], float]
    ) -> None:
        self._store, self._volumes, self._machines, self._clock = store, volumes, machines, clock
        self._freeing = WeakValueDictionary[str, asyncio.Lock]()

    def freeing(self, run: str) -> asyncio.Lock:
        """Held from seeing that a run has ended until its files are gone."""
        return self._freeing.setdefault(run, asyncio.Lock())

    async def until_freed(self, run: str) -> None:
        """Or what a retry makes meanwhile would be deleted with the rest."""
        if lock := self._freeing.get(run):
            async with lock:
                pass

    async def get(self, run: str, key: str) -> Lease:
        return (await self._load(run, key)).value

    async def of_run(self, run: str, *, after: str = "", limit: int = -1) -> list[Lease]:
        found = await self._store.scan(run, "lease:", Lease, after=_id(after), limit=limit)
        return [stored.value for stored in found]

    async def acquire(
        self,
        run: str,
        key: str,
        create: Callable[[Label], Awaitable[str | None]],
        *,
        turn: int = 0,
        work: str | None = None,
    ) -> Lease:
        """An active lease. Give work only to its `machine`, with the files of its `content`.

        `create` makes a machine with that label and returns its id, if the lease has none.
        """
        before = await self._load(run, key)
        claim = partial(rules.claim, turn=turn, work=work, expires=self._expiry())
        claimed = await self._change(before, claim)
        if claimed.value.state == "active":
            return claimed.value
        label, found = claimed.value.label, []
        if self._machines:
            await self._store.commit(EXPECTED, [Put(label_id(label), label)])
            await self._store.flush()
            if before.value.label == label:  # an earlier try may have made one, and not recorded it
                found = await self._machines.find(label)
        machine = found[0].id if found else await create(label)
        record = partial(rules.activate, fence=label.fence, machine=machine, expires=self._expiry())
        return (await self._change(claimed, record)).value

    async def renew(self, label: Label) -> Lease:
        """Also the check that a holder is still the holder. Usually one read."""
        rule = partial(rules.renew, fence=label.fence, now=self._clock(), seconds=TERM_SECONDS)
        return await self._update(label.run, label.key, rule)

    async def save(self, label: Label, content: str | None, *, done: bool = False) -> Lease:
        """Record stored content, if any, as the volume's next generation.

        `done` ends the work. The machine then stays until the lease expires, and is not missed.
        """
        rule = partial(rules.save, fence=label.fence, content=content, done=done)
        return await self._update(label.run, label.key, rule)

    async def lose(self, label: Label, reason: str) -> Lease:
        """Give up the machine. If work was under way, LeaseLost is sent once."""
        rule = partial(rules.vacate, fence=label.fence, reason=clip(reason, REASON_BYTES))
        return await self._update(label.run, label.key, rule)

    async def expire(self, label: Label) -> Lease:
        """Lose the lease, unless it has been renewed in time."""

        def rule(lease: Lease) -> Lease:
            due = self.is_overdue(lease)
            return rules.vacate(lease, label.fence, "Its lease expired.") if due else lease

        return await self._update(label.run, label.key, rule)

    def is_overdue(self, lease: Lease) -> bool:
        return lease.expires is not None and lease.expires <= self._clock()

    async def keep(self, lease: Lease) -> Lease:
        """Give up the machine and keep the volume, unless the lease has a new holder by now."""
        after = await self._update(lease.run, lease.key, partial(rules.keep, fence=lease.fence))
        if self._machines and lease.machine and after.state == "kept":
            await self._store.flush()
            with suppress(Unavailable):  # no lease records it any more, so the sweep deletes it
                await self._machines.delete(lease.machine)
        return after

    async def close(self, run: str, key: str) -> Lease:
        """The first half of a release: no one may use the key again."""
        return await self._update(run, key, rules.close)

    async def release(self, run: str, key: str) -> Lease:
        """Delete its machine and volume. A failure is not raised: it needs reconciliation."""
        closed, failure = await self._change(await self._load(run, key), rules.close), None
        if closed.value.state == "released":
            return closed.value
        await self._store.flush()
        try:
            if self._machines and closed.value.machine:
                await self._machines.delete(closed.value.machine)
            await self._volumes.delete(run, key)
        except StorageFailed:
            raise
        except Exception as error:
            failure = clip(str(error) or repr(error), REASON_BYTES)
        return (await self._change(closed, partial(rules.settle, failure=failure))).value

    def _expiry(self) -> float | None:
        return self._clock() + TERM_SECONDS if self._machines else None

    async def _load(self, run: str, key: str) -> Stored[Lease]:
        stored = await self._store.get(run, _id(key), Lease)
        return stored or Stored(_id(key), Lease(run, key, "vacant"), "")

    async def _update(self, run: str, key: str, rule: Callable[[Lease], Lease]) -> Lease:
        return (await self._change(await self._load(run, key), rule)).value

    async def _change(self, known: Stored[Lease], rule: Callable[[Lease], Lease]) -> Stored[Lease]:
        async def attempt() -> Stored[Lease]:
            nonlocal known
            before, after = known.value, rule(known.value)
            if after == before:
                return known
            lost = []
            if after.state == "vacant" and before.work:
                reason = after.reason or ""
                lost = [LeaseLost(before.run, before.key, before.turn, before.work, reason)]
            write = Put(known.id, after, known.etag or None)
            try:
                return Stored(known.id, after, await self._store.commit(after.run, [write], lost))
            except StaleWrite:
                known = await self._load(after.run, after.key)
                raise

        return await until_committed(attempt)


def label_id(label: Label) -> str:
    return f"{label.run}:{_id(label.key)}:{label.fence}"


def _id(key: str) -> str:
    return f"lease:{quote(key, safe='@')}"
