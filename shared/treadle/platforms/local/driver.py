"""Hands one run's messages to their owners. A message leaves the outbox once it is handled."""

import asyncio
import traceback
from collections import deque
from collections.abc import Coroutine, Mapping
from typing import Any

import msgspec

from treadle.contracts.errors import StorageFailed, is_disk_full
from treadle.contracts.store import Message, Route
from treadle.platforms.local.database import Database

RETRY_SECONDS = (0.05, 0.5)


class Driver:
    """Its maker holds the run's lock."""

    def __init__(
        self, database: Database, routes: Mapping[str, Route], run: str, *, start_work: bool
    ) -> None:
        self.run = run
        self._database = database
        self._routes = routes
        self._start_work = start_work
        self._accepted: set[int] = set()
        self._lanes: dict[tuple[str, str], deque[tuple[int, Message]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._quiet = asyncio.Event()
        self._quiet.set()
        self.failure: BaseException | None = None
        self._closed = False
        database.on_failure.add(self._fail)

    def sweep(self, but: int = 0) -> bool:
        """Accept what a crash or another process left in the outbox. True if there was any."""
        query = "SELECT id, type, body FROM outbox WHERE run = ? AND dead IS NULL AND id != ?"
        before = len(self._accepted)
        for id, name, body in self._database.execute(
            f"{query} ORDER BY id", (self.run, but)
        ).fetchall():
            if id not in self._accepted:
                self.accept(id, msgspec.json.decode(body, type=self._routes[name].message))
        return len(self._accepted) > before

    def accept(self, id: int, message: Message) -> None:
        route = self._routes[type(message).__name__]
        if self._closed or (route.kind == "work" and not self._start_work):
            return
        self._accepted.add(id)
        if route.kind == "work":
            self._spawn(self._deliver(id, message))
        elif (lane := (route.owner, message.key)) in self._lanes:
            self._lanes[lane].append((id, message))
        else:
            self._lanes[lane] = deque([(id, message)])
            self._spawn(self._drain(lane))

    def has(self, id: int) -> bool:
        return id in self._accepted

    @property
    def busy(self) -> bool:
        return bool(self._tasks)

    async def idle(self) -> None:
        """Wait until nothing more can happen without a person."""
        while self._tasks and not self.failure:
            await self._quiet.wait()
        if self.failure:
            raise self.failure

    def retire(self) -> None:
        """Accept no more."""
        self._closed = True
        self._database.on_failure.discard(self._fail)

    async def close(self) -> None:
        """Whatever is cut short stays in the outbox, just as after a crash."""
        self.retire()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        self._quiet.clear()
        task.add_done_callback(self._reap)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)
        elif not self._tasks:
            self._quiet.set()

    def _fail(self, error: BaseException) -> None:
        self.failure = self.failure or error
        self._closed = True
        self._quiet.set()

    async def _drain(self, lane: tuple[str, str]) -> None:
        queue = self._lanes[lane]
        while queue:
            await self._deliver(*queue.popleft())
        del self._lanes[lane]

    async def _deliver(self, id: int, message: Message) -> None:
        dead = None
        for pause in (*RETRY_SECONDS, None):
            try:
                await self._routes[type(message).__name__].handle(message)
                break
            except StorageFailed:
                raise
            except Exception as error:
                if is_disk_full(error):
                    raise StorageFailed(f"The disk is full: {error}") from error
                if pause is None:
                    dead = traceback.format_exc()
                else:
                    await asyncio.sleep(pause)
        await self._database.begin()
        if dead:
            self._database.execute("UPDATE outbox SET dead = ? WHERE id = ?", (dead, id))
        else:
            self._database.execute("DELETE FROM outbox WHERE id = ?", (id,))
        self._accepted.discard(id)
