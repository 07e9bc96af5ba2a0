"""Cosmos DB, Service Bus and Blob Storage in memory, as the product's adapters call them."""

import hashlib
from collections import deque
from contextvars import ContextVar

from azure.core.exceptions import ServiceResponseError
from azure.cosmos.exceptions import (
    CosmosBatchOperationError,
    CosmosHttpResponseError,
    CosmosResourceNotFoundError,
)

from treadle.contracts.errors import NotFound, StaleWrite, StorageFailed
from treadle.contracts.store import ANY, Stored
from treadle.platforms.azure.topology import DEAD_LETTERS

COMMITTING = ContextVar("committing")  # for the audit: the commit that a batch stands for


async def over_the_network(world, act):
    """It takes effect as it arrives, which is anywhere between its sending and its answer."""
    world.may_freeze("frozen worker")
    if world.dice.random() < 0.5:
        await world.pause(0.001, 0.02)
        return act()
    try:
        return act()
    finally:
        await world.pause(0.001, 0.02)


class Container:
    """One owner's. Like the account that the product asks for, it is strongly consistent."""

    def __init__(self, stage):
        self._world, self._audit = stage.world, stage.audit
        self._partitions, self.unsent, self._throttled_until = {}, {}, 0.0

    async def read_item(self, id, partition):
        if item := await self._read(lambda: self._partitions.get(partition, {}).get(id)):
            return item
        raise CosmosResourceNotFoundError(404, "")

    def query_items(self, query, parameters, partition_key=None, max_item_count=None):
        values = [it["value"] for it in parameters]

        def abandoned():
            return [it for it in self.unsent.values() if it["unsent_since"] <= values[0]]

        def in_range():
            items, (start, stop) = self._partitions.get(partition_key, {}), values
            ids = [id for id in items if start < id < stop or (id == start and ">=" in query)]
            top = int(query.split()[2]) if " TOP " in query else None
            return [items[id] for id in sorted(ids)[:top]]

        return Query(lambda: self._read(in_range if partition_key else abandoned))

    async def execute_item_batch(self, operations, partition):
        world = self._world
        if world.fault("slow commit"):
            await world.pause(0.05, 3)
        await world.point("before a commit")
        self._throttle()
        results = await over_the_network(world, lambda: self._apply(operations, partition))
        await world.point("after a commit")
        if world.fault("lost commit answer"):
            raise ServiceResponseError("The connection was reset.")
        return results

    async def _read(self, look):
        self._throttle()
        found = await over_the_network(self._world, look)
        if self._world.fault("slow read"):
            await self._world.pause(0.1, 5)
            if look() != found:
                self._world.inject("stale read")
        return found

    def _throttle(self):
        now = self._world.loop.now
        if self._world.fault("throttled store"):
            self._throttled_until = now + self._world.dice.choice((0.01, 1, 10))
        if now < self._throttled_until:
            raise CosmosHttpResponseError(429, "Request rate is large.")

    def _apply(self, operations, partition):
        items, changes = self._partitions.setdefault(partition, {}), {}
        etag = f'"{self._world.number("etag")}"'
        for index, (verb, arguments, options) in enumerate(operations):
            new = None if verb == "delete" else arguments[-1]
            id = new["id"] if new else arguments[0]
            old = changes[id] if id in changes else items.get(id)
            if status := _refusal(verb, old, options["if_match_etag"]):
                self._world.reach("state: a commit lost a race")
                raise CosmosBatchOperationError(index, {}, status, "", [])
            changes[id] = new and new | {"_etag": etag}
        for id, item in changes.items():
            self.unsent.pop((partition, id), None)
            items.pop(id, None)
            if item:
                items[id] = item
                if "unsent_since" in item:
                    self.unsent[partition, id] = item
        if operations[0][0] != "upsert":  # else it only clears receipts
            self._audit.committed(*COMMITTING.get())
        return [{"eTag": etag}] * len(operations)


def _refusal(verb, old, etag):
    if verb == "create":
        return old and 409
    if verb != "upsert" and not old:
        return 404
    return 412 if etag and old["_etag"] != etag else None


class Query:
    def __init__(self, fetch):
        self._fetch = fetch

    async def __aiter__(self):
        for item in await self._fetch():
            yield item

    async def by_page(self):
        yield self


class Message:
    """In place of the SDK's, which is slow to make. Its time is a delay."""

    def __init__(self, body, application_properties, session_id="", scheduled_enqueue_time_utc=0):
        self.body, self.properties = body, application_properties
        self.session, self.delay = session_id, scheduled_enqueue_time_utc


class Broker:
    """Gives each session's messages in order to any worker, unless a fault has it otherwise."""

    def __init__(self, world, worker):
        self._world, self._worker = world, worker
        self._sessions, self.held = {}, 0

    async def send(self, topic, messages):
        world = self._world
        world.require(topic != DEAD_LETTERS, "no message is given up", messages[0].properties)
        await world.point("before a publish")
        if world.fault("bus outage"):
            raise StorageFailed("Service Bus failed.")
        await over_the_network(world, lambda: [self._take(topic, it) for it in messages])
        await world.point("after a publish")

    def _take(self, topic, message):
        world = self._world
        delays = [message.delay]
        if world.fault("delayed message"):
            delays = [message.delay + world.dice.choice((0.2, 3, 30)) * world.dice.random()]
        if world.fault("duplicated message"):
            delays.append(message.delay + world.dice.choice((0, 1, 10, 60)) * world.dice.random())
        for delay in delays:
            self.held += 1
            if delay:
                world.start(self._enqueue_later(topic, message, delay))
            else:
                self._enqueue(topic, message)

    async def _enqueue_later(self, topic, message, delay):
        before = self._world.number((topic, message.session))
        await self._world.pause(delay, delay)
        if self._world.number((topic, message.session)) > before + 1:
            self._world.inject("reordered message")
        self._enqueue(topic, message)

    def _enqueue(self, topic, message):
        self._world.number(key := (topic, message.session))
        if key not in self._sessions:
            self._sessions[key] = deque()
            self._world.start(self._drain(key))
        self._sessions[key].append(message)

    async def _drain(self, key):
        world, waiting = self._world, self._sessions[key]
        while waiting:
            message = waiting.popleft()
            if world.fault("lost message lock"):  # so two workers have it at once
                self.held += 1
                world.start(self._deliver(key, message))
            await self._deliver(key, message)
        del self._sessions[key]

    async def _deliver(self, key, message):
        while True:
            worker = self._worker()
            try:
                arrived = *key, message.body, message.properties
                await self._world.ask(worker.process, worker.bus.receive, *arrived)
                self.held -= 1
                return
            except (ConnectionError, StorageFailed):
                await self._world.pause(1, 20)  # until its lock expires


class Blobs:
    """Implements Blobs."""

    def __init__(self, contents):
        self._contents = contents

    async def put(self, content):
        self._contents[digest := hashlib.sha256(content).hexdigest()] = content
        return digest

    async def get(self, digest):
        if digest not in self._contents:
            raise NotFound(f"The stored content {digest} is missing.")
        return self._contents[digest]


class Shelf:
    """Implements Shelf."""

    def __init__(self, world):
        self._world, self.items = world, {}

    async def get(self, name):
        return await over_the_network(self._world, lambda: self.items.get(name))

    async def put(self, name, content, if_match=ANY):
        def put():
            old = self.items.get(name)
            if if_match not in (ANY, old and old.etag):
                raise StaleWrite(f"{name} was changed by someone else")
            self.items[name] = new = Stored(name, content, f"{self._world.number('etag')}")
            return new.etag

        await self._world.point("before a ticket is written")
        etag = await over_the_network(self._world, put)
        await self._world.point("after a ticket is written")
        return etag

    async def delete(self, name):
        await over_the_network(self._world, lambda: self.items.pop(name, None))

    async def names(self, prefix, *, deep=True):
        found = (it.removeprefix(prefix) for it in self.items if it.startswith(prefix))
        return [*found] if deep else [*dict.fromkeys(it.partition("/")[0] for it in found)]

    async def clear(self, prefix, unless=None):
        if self._world.fault("slow delete"):
            await self._world.pause(0.1, 8)
        names = [name for name in self.items if name.startswith(prefix)]
        if names and unless and await unless():
            return 0
        return sum(len(self.items.pop(name).value) for name in names if name in self.items)
