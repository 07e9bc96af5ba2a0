"""The whole service with its assistant, and a clock for its schedules that tests move."""

from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from tests.support.chat import chatting
from treadle.bootstrap import assistant
from treadle.bootstrap.schedules import WiredSchedules
from treadle.contracts import schedules as ops


class Timed:
    """A ChatRig, at a time of the test's choosing."""

    def __init__(self):
        self.go_to("2025-03-01 12:00")

    def __getattr__(self, name):
        return getattr(self.rig, name)

    def go_to(self, utc):
        self.now = datetime.fromisoformat(utc).replace(tzinfo=UTC).timestamp()

    async def add(self, caller=None, **fields):
        made = await self.call(caller or self.admin, ops.CREATE_SCHEDULE, **fields)
        return made.schedule_id

    async def get(self, id, caller=None):
        return await self.call(caller or self.admin, ops.GET_SCHEDULE, id)

    async def results(self, id):
        """The oldest first."""
        return [firing.result for firing in reversed((await self.get(id)).firings)]

    async def tick(self, minutes=0, *, wait=True):
        self.now += minutes * 60
        await self.local.schedules.tick()
        if wait:
            await self.quiet()


@pytest.fixture
def opened(tmp_path, monkeypatch, caplog):
    """Each use is another start of a server on the same home, by the same clock."""
    timed = Timed()

    def wired(ports, *rest):
        return WiredSchedules(replace(ports, clock=lambda: timed.now), *rest)

    @asynccontextmanager
    async def open(**options):
        async with chatting(tmp_path, **options) as timed.rig:
            yield timed

    monkeypatch.setattr(assistant, "WiredSchedules", wired)
    yield open
    assert not [it.exc_text for it in caplog.get_records("call") if it.exc_info]


@pytest.fixture
async def timed(opened):
    async with opened() as rig:
        yield rig
