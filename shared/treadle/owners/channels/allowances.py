"""Each person's daily cap. A job's worst case is set aside first, and settled after."""

from datetime import UTC, datetime

from treadle.contracts.errors import Overloaded
from treadle.contracts.records import Record, changed
from treadle.contracts.store import MOST_WRITES, Delete, Put, Store, until_committed
from treadle.owners.channels.documents import Head, Hold, person_partition

LEAST_USD = 0.001
# A hold comes before its job's commit, which may never follow. By this age it has, or never will.
ORPHAN_SECONDS = 600


class Day(Record, frozen=True):
    spent: float = 0.0
    held: float = 0.0
    asked: dict[str, float] = {}  # when each hold that is not settled was last asked for, by key


class Held(Record, frozen=True):
    """It stays once it is settled, so that a late repeat sets nothing aside again."""

    hold: Hold
    settled: bool = False


class Allowances:
    def __init__(self, store: Store, daily_usd: float) -> None:
        self._store, self._daily_usd = store, daily_usd

    async def hold(self, principal: str, key: str, usd: float, now: float) -> Hold:
        """As much of `usd` as is left, once for each key. Overloaded if nothing is."""
        partition, today = person_partition(principal), f"{datetime.fromtimestamp(now, UTC):%F}"

        async def attempt() -> Hold:
            stored = await self._store.get(partition, f"day:{today}", Day)
            day, etag = (stored.value, stored.etag) if stored else (Day(), None)
            if held := await self._store.get(partition, f"hold:{key}", Held):
                if day.asked.get(key, now) < now - ORPHAN_SECONDS / 2:  # its job is coming now
                    again = changed(day, asked=day.asked | {key: now})
                    await self._store.commit(partition, [Put(f"day:{today}", again, etag)])
                return held.value.hold
            orphans = await self._orphans(partition, day, now)
            for orphan in orphans:
                day = _without(day, orphan, 0)
            if (left := self._daily_usd - day.spent - day.held) < LEAST_USD:
                raise self._refusal(day, now)
            hold = Hold(principal, today, key, min(usd, left))
            after = Day(day.spent, round(day.held + hold.usd, 9), day.asked | {key: now})
            writes = Put(f"day:{today}", after, etag), Put(f"hold:{key}", Held(hold), None)
            gone = (Delete(f"hold:{orphan.key}") for orphan in orphans)
            await self._store.commit(partition, [*writes, *gone])
            return hold

        return await until_committed(attempt)

    async def settle(self, hold: Hold, usd: float) -> None:
        partition = person_partition(hold.principal)

        async def attempt() -> None:
            day = await self._store.get(partition, f"day:{hold.day}", Day)
            held = await self._store.get(partition, f"hold:{hold.key}", Held)
            if day and held and not held.value.settled:
                after = _without(day.value, hold, usd)
                writes = [Put(day.id, after, day.etag), Put(held.id, Held(hold, True), held.etag)]
                await self._store.commit(partition, writes)

        await until_committed(attempt)

    async def _orphans(self, partition: str, day: Day, now: float) -> list[Hold]:
        """A key starts with its conversation's id."""
        found = []
        for key in [it for it, asked in day.asked.items() if asked < now - ORPHAN_SECONDS]:
            head = await self._store.get(key.partition(":")[0], "head", Head)
            if not (head and any(job.hold.key == key for job in head.value.jobs.values())):
                held = await self._store.get(partition, f"hold:{key}", Held)
                found += [held.value.hold] if held else []
        return found[: MOST_WRITES - 2]

    def _refusal(self, day: Day, now: float) -> Overloaded:
        cap = f"Your ${self._daily_usd:.2f} a day for the assistant (assistant.daily_usd)"
        if day.held >= LEAST_USD:
            text = f"{cap} is spent, or set aside for work under way. Ask again when that ends."
            return Overloaded(text, 60)
        return Overloaded(f"{cap} is spent. It starts again at 00:00 UTC.", -now % 86_400)


def _without(day: Day, hold: Hold, spent: float) -> Day:
    asked = {key: when for key, when in day.asked.items() if key != hold.key}
    return Day(day.spent + spent, round(day.held - hold.usd, 9), asked)
