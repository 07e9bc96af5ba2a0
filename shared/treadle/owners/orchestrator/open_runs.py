"""An index of the runs that have not ended, so that finding them costs nothing for the rest.

A marker is written before the commit that starts or revives a run, so none is ever missing. It
names that commit's version, so clearing the markers of one life cannot touch those of the next.
"""

from contextlib import suppress

from treadle.contracts.errors import TreadleError
from treadle.contracts.records import Record
from treadle.contracts.store import Delete, Put, Store
from treadle.owners.orchestrator.documents import RunHead


class Marker(Record, frozen=True):
    run: str
    version: int


def partition_of(project: str) -> str:
    return f"open:{project}"


class OpenRuns:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def opening(self, head: RunHead) -> None:
        """Before `head` is committed."""
        marker = Put(f"{head.id}:{head.version}", Marker(head.id, head.version))
        await self._store.commit(partition_of(head.project), [marker])

    async def ended(self, head: RunHead) -> None:
        """After `head` is committed. What a crash or a failure leaves, a reader clears."""
        partition = partition_of(head.project)
        with suppress(TreadleError):
            for row in await self._store.scan(partition, f"{head.id}:", Marker):
                if row.value.version <= head.version:
                    await self._store.commit(partition, [Delete(row.id)])

    async def page(self, project: str, cursor: str, limit: int) -> tuple[list[str], str, bool]:
        """The ids of runs that may be open, the next cursor, and whether there are more."""
        after = f"{cursor}:~" if cursor else ""  # past every marker of that run
        rows = await self._store.scan(
            partition_of(project), "", Marker, after=after, limit=limit + 1
        )
        runs = list(dict.fromkeys(row.value.run for row in rows[:limit]))
        return runs, runs[-1] if runs else cursor, len(rows) > limit
