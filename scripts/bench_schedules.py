"""What a look for due schedules costs, with few and with many stored. See docs/schedules.md."""

import asyncio
import tempfile
import time

from treadle.bootstrap.server import local_service
from treadle.contracts.api import Caller
from treadle.contracts.records import changed
from treadle.contracts.schedules import CREATE_SCHEDULE, CreateSchedule
from treadle.contracts.settings import Settings
from treadle.owners.channels.schedules.documents import Documents

LOOKS = 20_000


async def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        async with local_service(
            {"HOME": home, "TREADLE_HOME": home}, Settings(), "http://127.0.0.1:1"
        ) as local:
            me = Caller(await local.service.identity.ensure_owner(), operator=True)
            made = await local.service.call(
                me, CREATE_SCHEDULE, CreateSchedule(every="1h", prompt="Go.")
            )
            documents = Documents(local.engine.engine.ports.store("channels"))
            model = (await documents.schedule(made.schedule_id)).value
            stored = 1
            for wanted in 10, 100_000:
                for n in range(stored, wanted):
                    await documents.save(None, changed(model, id=f"{n:012x}", next=model.next + n))
                await local.host.flush()
                stored, began = wanted, time.process_time()
                for _ in range(LOOKS):
                    await local.schedules.tick()
                micros = (time.process_time() - began) / LOOKS * 1e6
                print(f"{wanted:,} schedules: {micros:.1f} µs of CPU a look")


if __name__ == "__main__":
    asyncio.run(main())
