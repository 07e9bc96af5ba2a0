"""The queue's work in `treadle serve`."""

import asyncio

from treadle.bootstrap.server import LocalService
from treadle.interfaces.queue.commands import QueueCommands
from treadle.interfaces.queue.events import QueueEvents
from treadle.owners.events.journal import OWNER as JOURNALS
from treadle.platforms.local.journal_feed import follow_journals


async def work_with_queues(local: LocalService) -> None:
    """All that a server does unasked. It ends only by raising, as the first part to fail did."""
    wired, engine = local.queues, local.engine
    tasks = [
        asyncio.create_task(work)
        for work in (
            local.work(),
            *(duty() for duty in local.duties),
            local.spools.drain(QueueCommands(wired).handle),
            follow_journals(engine.database, JOURNALS, wired.store, QueueEvents(wired).publish),
        )
    ]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
