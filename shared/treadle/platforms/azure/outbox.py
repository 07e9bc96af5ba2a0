"""A commit's messages are one item in its batch. Once they are out, it becomes a bare receipt."""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec
from azure.cosmos.aio import ContainerProxy

from treadle.contracts.errors import StorageFailed, TreadleError
from treadle.contracts.store import Blobs
from treadle.platforms.azure import items
from treadle.platforms.azure.bus import AzureBus, Envelope
from treadle.platforms.azure.failures import reported
from treadle.platforms.azure.items import MOST_OPERATIONS, Item, Operation
from treadle.platforms.remote.lanes import for_each

log = logging.getLogger(__name__)

# Clearing waits this long, or up to twice as long, to go for free with the next commit.
LINGER_SECONDS = 10.0
# Older than this, an item is taken to be left by a crash. A mistake only repeats a message.
ABANDONED_SECONDS = 45.0


class Outbox:
    def __init__(self, container: ContainerProxy, blobs: Blobs, bus: AzureBus) -> None:
        self._container, self._blobs, self._bus = container, blobs, bus
        self._published: dict[str, list[str]] = {}  # commits that are not cleared, by partition
        self._lingering: asyncio.Task[None] | None = None

    def item(self, partition: str, commit: str, envelopes: Sequence[Envelope]) -> Item:
        if not envelopes:
            return items.receipt(partition, commit)
        body = msgspec.json.encode(envelopes).decode()
        unsent = {"unsent_since": time.time(), "format": items.FORMAT, "body": body}
        return {"id": commit, "partition": partition, **unsent}

    async def publish(self, partition: str, commit: str, envelopes: Sequence[Envelope]) -> bool:
        """False if they are left to the sweep. The commit stands either way."""
        if not envelopes:
            return True
        try:
            await self._bus.publish(envelopes)
        except TreadleError as error:
            log.warning("Messages of %s wait for the sweep. %s", partition, error)
            return False
        self._remember(partition, [commit])
        return True

    @contextmanager
    def clearing(self, partition: str, room: int) -> Iterator[list[Operation]]:
        """Operations to add to a batch. They cannot make it fail, and are kept if it does."""
        commits = self._published.pop(partition, [])
        taken = commits[:room]
        self._remember(partition, commits[room:])
        try:
            yield [_cleared(partition, commit) for commit in taken]
        except BaseException:
            self._remember(partition, taken)
            raise

    async def sweep(self, older_than: float = ABANDONED_SECONDS) -> int:
        """Publish what a crash left, the oldest first. Returns the number of messages."""
        sent = 0
        with reported(StorageFailed, "Cosmos DB"):
            pages = self._container.query_items(
                "SELECT * FROM c WHERE c.unsent_since <= @time",
                parameters=[{"name": "@time", "value": time.time() - older_than}],
            ).by_page()
            async for page in pages:
                left = sorted([item async for item in page], key=lambda item: item["unsent_since"])
                counts = await asyncio.gather(*map(self._publish_again, left))
                await self._clear({item["partition"] for item in left})
                sent += sum(counts)
        return sent

    async def close(self) -> None:
        if self._lingering:
            self._lingering.cancel()
            await asyncio.wait([self._lingering])
        await self._clear(set(self._published))

    async def _publish_again(self, item: Item) -> int:
        envelopes = msgspec.json.decode(await items.body_of(item, self._blobs), type=list[Envelope])
        return len(envelopes) * await self.publish(item["partition"], item["id"], envelopes)

    def _remember(self, partition: str, commits: list[str]) -> None:
        if commits:
            self._published.setdefault(partition, []).extend(commits)
            self._lingering = self._lingering or asyncio.create_task(self._linger())

    async def _linger(self) -> None:
        while self._published:
            oldest = {partition: commits[0] for partition, commits in self._published.items()}
            await asyncio.sleep(LINGER_SECONDS)
            await self._clear({p for p, c in oldest.items() if c in self._published.get(p, ())})
        self._lingering = None

    async def _clear(self, partitions: set[str]) -> None:
        async def clear(partition: str) -> None:
            try:
                await self._clear_commits(partition, self._published.pop(partition, []))
            except StorageFailed as error:
                log.warning("The sweep will repeat messages of %s. %s", partition, error)

        await for_each(sorted(partitions), clear)  # a set's order differs in each process

    async def _clear_commits(self, partition: str, commits: list[str]) -> None:
        batch = [_cleared(partition, commit).for_sdk() for commit in commits]
        with reported(StorageFailed, "Cosmos DB"):
            for start in range(0, len(batch), MOST_OPERATIONS):
                operations = batch[start : start + MOST_OPERATIONS]
                await self._container.execute_item_batch(operations, partition)


def _cleared(partition: str, commit: str) -> Operation:
    return Operation("upsert", items.receipt(partition, commit))
