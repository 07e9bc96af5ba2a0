"""The replies that a channel has not taken: those to try again, and those given up."""

from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime

from treadle.contracts import pairing as ops
from treadle.contracts.api import Caller
from treadle.contracts.errors import StaleWrite
from treadle.contracts.paging import page
from treadle.contracts.records import Record, changed
from treadle.contracts.store import Delete, Message, Put, Store
from treadle.owners.channels.door.lines import require_channel

KEPT_SECONDS = 30 * 24 * 3600
PRUNED_AT_ONCE = 20
WAKE_AGAIN_SECONDS = 300  # in case the message that wakes a conversation is lost
END_OF_TIME = 10**11


class DeliveriesDue(Message, frozen=True):
    channel: str

    @property
    def key(self) -> str:
        return f"{self.run}:out"  # a Delivery's, so that one host at a time sends


class Setback(Record, frozen=True):
    conversation: str
    reason: str
    at: float  # of the next try, or of the failure
    tries: int = 0  # so far; none if it is given up


class Setbacks:
    def __init__(self, store: Store, channels: Collection[str], clock: Callable[[], float]) -> None:
        self._store, self._channels, self._clock = store, channels, clock
        self.operations = [ops.LIST_UNDELIVERED.served_by(self._list)]

    async def tries(self, channel: str, conversation: str) -> int:
        """How often in a row it has been put off."""
        stored = await self._store.get(_partition(channel), f"delayed:{conversation}", Setback)
        return stored.value.tries if stored else 0

    async def delay(
        self, channel: str, conversation: str, reason: str, seconds: float, tries: int
    ) -> None:
        setback = Setback(conversation, reason, self._clock() + seconds, tries)
        await self._store.commit(_partition(channel), [Put(f"delayed:{conversation}", setback)])

    async def clear(self, channel: str, conversation: str) -> None:
        await self._store.commit(_partition(channel), [Delete(f"delayed:{conversation}")])

    async def give_up(self, channel: str, conversation: str, part: str, reason: str) -> None:
        partition, now = _partition(channel), self._clock()
        old = await self._store.scan(
            partition, "failed:", Setback, after=_failed(now - KEPT_SECONDS), limit=PRUNED_AT_ONCE
        )
        new = Put(f"{_failed(now)}:{part}", Setback(conversation, reason, now))
        await self._store.commit(partition, [new, *(Delete(it.id) for it in old)])

    async def wake_due(self) -> None:
        for channel in self._channels:
            now = self._clock()
            for stored in await self._store.scan(_partition(channel), "delayed:", Setback):
                if stored.value.at <= now:
                    woken = changed(stored.value, at=now + WAKE_AGAIN_SECONDS)
                    due = DeliveriesDue(stored.value.conversation, channel)
                    with suppress(StaleWrite):  # another host was first
                        write = Put(stored.id, woken, stored.etag)
                        await self._store.commit(_partition(channel), [write], [due])

    async def _list(self, _: Caller, request: ops.InChannel) -> ops.DeliveryPage:
        require_channel(request.channel, self._channels)
        partition = _partition(request.channel)
        found, cursor, more = await page(self._store, partition, "", Setback, request)
        return ops.DeliveryPage([_view(stored.value) for stored in found], cursor, more)


def _view(setback: Setback) -> ops.DeliveryView:
    at = datetime.fromtimestamp(setback.at, UTC)
    return ops.DeliveryView(
        setback.conversation, "delayed" if setback.tries else "failed", setback.reason, at
    )


def _partition(channel: str) -> str:
    return f"setbacks:{channel}"


def _failed(at: float) -> str:
    """The newest sort first."""
    return f"failed:{END_OF_TIME - int(at):012}"
