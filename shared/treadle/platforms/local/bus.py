"""The local bus: the outbox, drained for each run by the one process that holds its lock."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from treadle.contracts.errors import Conflict, StorageFailed, is_disk_full
from treadle.contracts.messages import CONVERSATION_PREFIX, is_conversation
from treadle.contracts.store import Message, Route
from treadle.platforms.local.database import Database
from treadle.platforms.local.driver import Driver

if TYPE_CHECKING:
    from treadle.platforms.local.switchboard import Switchboard

# Another command may hold the lock for a moment, to settle a decision.
LOCK_TRIES, LOCK_PAUSE_SECONDS = 500, 0.02
ADOPTION = "documents WHERE owner = 'bus' AND id = 'adopted' AND partition ="


class Doorbell:
    """A named pipe that only a live driver has open. It wakes the driver, and shows its death."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._reader: int | None = None

    def answer(self, driver: Driver) -> None:
        with suppress(FileExistsError):
            os.mkfifo(self.path, 0o600)
        self._reader = reader = os.open(self.path, os.O_RDWR | os.O_NONBLOCK)

        def rung() -> None:
            os.read(reader, 4096)
            with suppress(StorageFailed):  # the database has told the driver
                driver.sweep()

        asyncio.get_running_loop().add_reader(reader, rung)

    def leave(self) -> None:
        if self._reader is not None:
            asyncio.get_running_loop().remove_reader(self._reader)
            os.close(self._reader)
            self._reader = None

    def ring(self, sound: bytes = b".") -> bool:
        """True if a driver is there to hear it."""
        try:
            writer = os.open(self.path, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return False
        with suppress(BlockingIOError, BrokenPipeError):
            os.write(writer, sound)
        os.close(writer)
        return True


class LocalBus:
    def __init__(self, database: Database, home: Path) -> None:
        self._database = database
        self._locks = home / "locks"
        self._routes: dict[str, Route] = {}
        self._drivers: dict[str, Driver] = {}
        self._switchboard: Switchboard | None = None

    def switchboard(self) -> "Switchboard":
        """Until this is called, the process leaves the messages of conversations to others."""
        from treadle.platforms.local.switchboard import Switchboard

        if not self._switchboard:
            self._switchboard = Switchboard(self._database, self._routes, self._locks)
        return self._switchboard

    def subscribe(self, routes: Iterable[Route]) -> None:
        self._routes |= {route.message.__name__: route for route in routes}

    def publish(self, id: int, message: Message) -> None:
        if driver := self._drivers.get(message.run):
            driver.accept(id, message)
        elif self._switchboard and is_conversation(message.run):
            self._switchboard.publish(id, message)

    def is_driven(self, run: str) -> bool:
        """Asking costs the driver nothing."""
        return self._doorbell(run).ring(b"")

    def dead_letters(self, run: str) -> list[str]:
        query = "SELECT dead FROM outbox WHERE run = ? AND dead IS NOT NULL"
        return [reason for (reason,) in self._database.execute(query, (run,))]

    def has_messages(self, run: str) -> bool:
        query = "SELECT 1 FROM outbox WHERE run = ? LIMIT 1"
        return self._database.execute(query, (run,)).fetchone() is not None

    def waiting(self) -> list[tuple[str, bool]]:
        """Each run that has messages to handle, and whether a server has adopted it."""
        query = f"SELECT run, EXISTS (SELECT 1 FROM {ADOPTION} run) FROM outbox WHERE dead IS NULL"
        runs = f"{query} AND run NOT GLOB '{CONVERSATION_PREFIX}*' GROUP BY run"
        return self._database.execute(runs).fetchall()

    async def adopt(self, run: str) -> None:
        """Make it a server's to carry on, until a command drives it again.

        A run that is being driven only has its driver woken, so Ctrl-C there still stops it.
        """
        await self._database.begin()
        if not self._doorbell(run).ring():
            query = "INSERT OR IGNORE INTO documents VALUES ('bus', ?, 'adopted', '', '{}')"
            self._database.execute(query, (run,))

    async def settle(self, run: str) -> bool:
        """See that a commit takes effect. True if a driver carries on; else no work starts."""
        await self._database.flush()
        try:
            async with self.holding(run):
                await self._decide_all(run)
        except Conflict:
            return True
        return False

    @asynccontextmanager
    async def drive(
        self,
        run: str,
        before: Callable[[], Awaitable[object]] | None = None,
        *,
        server: bool = False,
    ) -> AsyncIterator[Driver]:
        """Drive the run. Leaving waits until it is idle; an exception stops it at once.

        `before` is called once the run is ours, and before any work starts.
        """
        doorbell = self._doorbell(run)
        async with self._working(), self.holding(run):
            await self._database.begin()
            self._database.execute("UPDATE outbox SET dead = NULL WHERE run = ?", (run,))
            if not server:
                self._database.execute(f"DELETE FROM {ADOPTION} ?", (run,))
            # Decisions first, so that work which was since cancelled never starts.
            await self._decide_all(run)
            if before:
                await before()
            async with self._driver(run, start_work=True) as driver:
                try:
                    doorbell.answer(driver)
                    driver.sweep()
                    yield driver
                    while True:
                        await driver.idle()
                        await self._database.flush()
                        # Whoever rang before this is seen by the sweep; later, they hear no one.
                        doorbell.leave()
                        if not driver.sweep() and not driver.busy:
                            break
                        doorbell.answer(driver)
                finally:
                    doorbell.leave()

    async def _decide_all(self, run: str) -> None:
        async with self._driver(run, start_work=False) as driver:
            driver.sweep()
            await driver.idle()

    @asynccontextmanager
    async def _driver(self, run: str, *, start_work: bool) -> AsyncIterator[Driver]:
        driver = Driver(self._database, self._routes, run, start_work=start_work)
        self._drivers[run] = driver
        try:
            yield driver
        finally:
            await driver.close()
            del self._drivers[run]

    @asynccontextmanager
    async def holding(self, run: str) -> AsyncIterator[None]:
        """Keep any other process from driving the run. Conflict, and wake it, if one does."""
        doorbell = self._doorbell(run)
        for _ in range(LOCK_TRIES):
            with self._lock_file(run) as lock:
                # A holder deletes the file as it leaves, and a lock on a deleted one is no lock.
                if _take(lock, fcntl.LOCK_EX) and os.fstat(lock.fileno()).st_nlink:
                    try:
                        yield
                        # The next holder must see all that this one did.
                        await self._database.flush()
                    finally:
                        doorbell.path.unlink(missing_ok=True)
                        Path(lock.name).unlink(missing_ok=True)
                    return
            if doorbell.ring():
                break
            await asyncio.sleep(LOCK_PAUSE_SECONDS)
        raise Conflict(
            f"Another process is driving run {run}. Watch it with: treadle events {run} --follow"
        )

    @contextmanager
    def holding_all(self) -> Iterator[bool]:
        """True if no run is being driven. Then one that starts waits until this is left."""
        with self._lock_file("all") as lock:
            yield _take(lock, fcntl.LOCK_EX)

    @asynccontextmanager
    async def _working(self) -> AsyncIterator[None]:
        with self._lock_file("all") as lock:
            while not _take(lock, fcntl.LOCK_SH):
                await asyncio.sleep(LOCK_PAUSE_SECONDS)
            yield

    @contextmanager
    def _lock_file(self, name: str) -> Iterator[IO[bytes]]:
        try:
            self._locks.mkdir(exist_ok=True)
            with (self._locks / f"{name}.lock").open("ab") as lock:
                yield lock
        except OSError as error:
            if is_disk_full(error):
                raise StorageFailed(f"The disk is full: {error}") from error
            raise

    def _doorbell(self, run: str) -> Doorbell:
        return Doorbell(self._locks / f"{run}.bell")


def _take(lock: IO[bytes], mode: int) -> bool:
    try:
        fcntl.flock(lock, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
