"""What a look for due schedules costs, with few and with many stored."""

import asyncio
import time

from scripts.benchmarks.rig import Target
from treadle.bootstrap.server import local_service
from treadle.contracts.api import Caller
from treadle.contracts.records import changed
from treadle.contracts.schedules import CREATE_SCHEDULE, CreateSchedule
from treadle.contracts.settings import Settings
from treadle.owners.channels.schedules.documents import Documents

LOOKS, FEW, MANY = 20_000, 10, 100_000


async def microseconds_a_look(home):
    environ, found = {"HOME": home, "TREADLE_HOME": home}, []
    async with local_service(environ, Settings(), "http://127.0.0.1:1") as local:
        me = Caller(await local.service.identity.ensure_owner(), operator=True)
        made = await local.service.call(
            me, CREATE_SCHEDULE, CreateSchedule(every="1h", prompt="Go.")
        )
        documents = Documents(local.engine.engine.ports.store("channels"))
        model = (await documents.schedule(made.schedule_id)).value
        for stored, wanted in (1, FEW), (FEW, MANY):
            for n in range(stored, wanted):
                await documents.save(None, changed(model, id=f"{n:012x}", next=model.next + n))
            await local.host.flush()
            began = time.process_time()
            for _ in range(LOOKS):
                await local.schedules.tick()
            found.append((time.process_time() - began) / LOOKS * 1e6)
    return found


def looks(folder):
    few, many = asyncio.run(microseconds_a_look(str(folder)))
    what = f"A look for due schedules, with {FEW} and with {MANY:,} stored"
    yield Target(what, "within 2 times", f"{few:.0f} and {many:.0f} µs of CPU", many < 2 * few)
