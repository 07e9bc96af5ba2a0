import asyncio
from contextlib import closing

from treadle.platforms.local.bus import LocalBus
from treadle.platforms.local.database import Database


async def test_a_run_has_one_holder_at_a_time_and_leaves_no_lock_or_pipe(tmp_path):
    inside, most = set(), []

    async def hold(bus, name):
        async with bus.holding("run"):
            inside.add(name)
            await asyncio.sleep(0.03)
            most.append(len(inside))
            inside.remove(name)

    with closing(Database(tmp_path)) as database:
        bus = LocalBus(database, tmp_path)
        await asyncio.gather(*(hold(bus, name) for name in range(5)))
        async with bus.drive("run"):
            assert bus.is_driven("run")
    assert most == [1] * 5
    assert [path.name for path in (tmp_path / "locks").iterdir()] == ["all.lock"]
