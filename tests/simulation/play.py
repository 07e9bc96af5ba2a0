"""Plays one seed, from an empty platform to the verdict."""

import asyncio
import os
import shutil
import tempfile
from collections import Counter
from contextvars import Context
from typing import NamedTuple

from tests.simulation import model
from tests.simulation.audit import Audit
from tests.simulation.cloud import Cloud
from tests.simulation.git import URL, Git
from tests.simulation.inside import inside
from tests.simulation.local import Local
from tests.simulation.people import People
from tests.simulation.verdict import Verdict
from tests.simulation.world import World
from treadle.bootstrap.engine import Ports
from treadle.contracts.settings import ServerSettings, Settings

MOST_STEPS = 1_000_000
PATIENCE_SECONDS = 3 * 3600  # longer than any of the product's deadlines
IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


class Result(NamedTuple):
    seed: int
    promise: str | None  # the one that was broken
    detail: str
    trace_hash: str
    seen: Counter
    points: int  # at which a process could have crashed


class Stage:
    """All that one seed has in it."""

    def __init__(self, world):
        self.world, dice = world, world.dice
        self.git = Git(world)
        self.audit = Audit(world, self.git)
        self.platform = Cloud(self) if dice.random() < 0.25 else Local(self)
        self.people, self.chats = People(self), None
        self.settings = Settings(model=model.NAME, server=ServerSettings(repositories=(URL,)))

    def ports(self, **own):
        return Ports(
            models=model.Models(self),
            source=lambda: self.git,
            settings=self.settings,
            default_model=None,
            clock=self.world.clock,
            **own,
        )

    async def perform(self):
        world, dice = self.world, self.world.dice
        world.reach(f"world: {self.platform.name}")
        self.platform.boot()
        if dice.random() < 0.25:
            with world.spared():
                await self.people.set_up()
        self.people.start_runs(2 if dice.random() < 0.05 else 1)
        await self._until_quiet()
        world.calm()
        await self._until_quiet()
        await Verdict(self).give()
        world.loop.stopped = True

    async def _until_quiet(self):
        world = self.world
        while self.people.busy or not self.platform.is_quiet():
            stuck = world.loop.now > self.audit.last_progress + PATIENCE_SECONDS
            world.require(
                not stuck, "every run ends or waits on a person", "It never came to rest."
            )
            await asyncio.sleep(3)


def play(seed, *, crash_at=None, show=None):
    return Context().run(_play, seed, crash_at, show)


def _play(seed, crash_at, show):
    folder = tempfile.mkdtemp(prefix="treadle-simulation-", dir=IN_MEMORY)
    world = World(seed, folder, crash_at=crash_at, show=show)
    with inside(world, seed):
        stage = Stage(world)
        try:
            world.start(stage.perform())
            world.loop.run(MOST_STEPS)
            world.require(world.loop.stopped, "every run ends or waits on a person", "It spins.")
            promise, detail = world.broken or (None, "")
            return Result(seed, promise, detail, world.trace_hash, +world.seen, world.points)
        finally:
            world.end()
            stage.platform.close()
            shutil.rmtree(folder)
