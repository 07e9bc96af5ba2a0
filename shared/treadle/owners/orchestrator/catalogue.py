"""Finds a project's runs: the newest first, or by the start of an id."""

from treadle.contracts.api import LOCAL_PROJECT
from treadle.contracts.records import Record
from treadle.contracts.store import Put, Store, until_committed

END_OF_TIME_MICROSECONDS = 10**16


class Listing(Record, frozen=True):
    run: str


def partition_of(project: str) -> str:
    return "catalogue" if project == LOCAL_PROJECT else f"catalogue:{project}"


def listings(run: str, created: float) -> tuple[str, str]:
    age = END_OF_TIME_MICROSECONDS - int(created * 1e6)
    return f"id:{run}", f"age:{age:016}:{run}"


class Catalogue:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def add(self, project: str, run: str, created: float) -> None:
        """Before the run exists, so that no run is ever missing here. Readers skip the reverse."""
        partition, ids = partition_of(project), listings(run, created)

        async def attempt() -> None:
            if not await self._store.get(partition, ids[0], Listing):  # a repeat lists it once
                await self._store.commit(partition, [Put(id, Listing(run), None) for id in ids])

        await until_committed(attempt)

    async def page(
        self, project: str, prefix: str, cursor: str, limit: int
    ) -> tuple[list[str], str, bool]:
        """Run ids, the next cursor, and whether there are more."""
        index = f"id:{prefix}" if prefix else "age:"
        found = await self._store.scan(
            partition_of(project), index, Listing, after=cursor, limit=limit + 1
        )
        page = found[:limit]
        return [row.value.run for row in page], page[-1].id if page else cursor, len(found) > limit
