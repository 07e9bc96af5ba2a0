"""Each person's daily cap. A job's worst case is set aside first, and settled after."""

from datetime import UTC, datetime

from treadle.contracts.errors import Overloaded
from treadle.contracts.records import Record
from treadle.contracts.store import Put, Store, until_committed
from treadle.owners.channels.documents import Hold, person_partition

LEAST_USD = 0.001


class Day(Record, frozen=True):
    spent: float = 0.0
    held: float = 0.0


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
            if held := await self._store.get(partition, f"hold:{key}", Held):
                return held.value.hold
            day = stored.value if stored else Day()
            if (left := self._daily_usd - day.spent - day.held) < LEAST_USD:
                raise self._refusal(day, now)
            hold = Hold(principal, today, key, min(usd, left))
            after = Day(day.spent, round(day.held + hold.usd, 9))
            writes = Put(f"day:{today}", after, stored.etag if stored else None)
            await self._store.commit(partition, [writes, Put(f"hold:{key}", Held(hold), None)])
            return hold

        return await until_committed(attempt)

    async def settle(self, hold: Hold, usd: float) -> None:
        partition = person_partition(hold.principal)

        async def attempt() -> None:
            day = await self._store.get(partition, f"day:{hold.day}", Day)
            held = await self._store.get(partition, f"hold:{hold.key}", Held)
            if day and held and not held.value.settled:
                after = Day(day.value.spent + usd, round(day.value.held - hold.usd, 9))
                writes = [Put(day.id, after, day.etag), Put(held.id, Held(hold, True), held.etag)]
                await self._store.commit(partition, writes)

        await until_committed(attempt)

    def _refusal(self, day: Day, now: float) -> Overloaded:
        cap = f"Your ${self._daily_usd:.2f} a day for the assistant (assistant.daily_usd)"
        if day.held >= LEAST_USD:
            text = f"{cap} is spent, or set aside for work under way. Ask again when that ends."
            return Overloaded(text, 60)
        return Overloaded(f"{cap} is spent. It starts again at 00:00 UTC.", -now % 86_400)
