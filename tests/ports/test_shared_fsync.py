import asyncio
from contextlib import closing

from treadle.contracts.records import Record
from treadle.contracts.store import Put
from treadle.platforms.local import database as databases
from treadle.platforms.local.store import LocalStore


async def test_agents_that_fall_out_of_step_still_share_an_fsync(tmp_path, monkeypatch):
    monkeypatch.setattr(databases, "LINGER_SECONDS", 600)
    with (
        closing(databases.Database(tmp_path)) as ours,
        closing(databases.Database(tmp_path)) as other,
    ):
        store, seen = LocalStore(ours, "owner", print), []

        async def save(id, turns_late):
            for _ in range(turns_late):
                await asyncio.sleep(0)
            await store.commit("run", [Put(id, Record())])
            await store.flush()
            seen.append(len(await LocalStore(other, "owner", print).scan("run", "", Record)))

        await asyncio.gather(save("a", 0), save("b", 0))
        await asyncio.gather(*(save(f"c{n}", 2 * n) for n in range(8)))
    assert seen == [2] * 2 + [10] * 8
