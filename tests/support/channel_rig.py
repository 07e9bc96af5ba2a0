"""A real channel joined to its platform's stand-in, with an intake that a test controls."""

import asyncio
from contextlib import asynccontextmanager

from treadle.contracts.errors import BadInput, TreadleError, Unauthenticated
from treadle.contracts.hooks import HookRequest
from treadle.platforms.chat.kinds import open_channel


async def open_on(platform, mode="connect", **secrets):
    async def secret(name):
        return {**platform.secrets, **secrets}.get(name)

    return await open_channel(platform.kind, platform.settings(mode), secret)


class Rig:
    def __init__(self, platform, channel):
        self.platform, self.channel = platform, channel
        self.offered, self.stored = [], []
        self.errors = []  # for intake to raise, in turn
        self.held = {}  # text: the event that its intake waits for
        self.notice = self.saved = self.listener = None

    async def intake(self, heard):
        self.offered.append(heard)
        self.platform.changed()
        if release := self.held.get(getattr(heard, "text", None)):
            await release.wait()
        if self.errors:
            raise self.errors.pop(0)
        self.stored.append(heard)
        self.platform.changed()
        return self.notice

    async def load(self):
        return self.saved

    async def save(self, text):
        self.saved = text
        self.platform.changed()

    async def hook(self, headers, body):
        try:
            reply = await self.channel.receive(HookRequest("test", headers, body), self.intake)
        except TreadleError as error:
            return {Unauthenticated: 401, BadInput: 400}.get(type(error), 503), str(error).encode()
        return reply.status, reply.body

    async def start(self):
        self.platform.online = False
        self.listener = asyncio.create_task(self.channel.listen(self.intake, self))
        self.listener.add_done_callback(lambda _: self.platform.changed())
        await self.platform.until(lambda: self.platform.online or self.listener.done())
        if self.listener.done():
            await self.stop()

    async def stop(self):
        listener, self.listener = self.listener, None
        if listener:
            listener.cancel()
            await asyncio.wait([listener])
            if not listener.cancelled():
                listener.result()

    async def heard(self, number):
        await self.platform.until(lambda: len(self.stored) >= number)
        return self.stored[number - 1]

    async def hear(self, text, **options):
        before = len(self.stored)
        await self.platform.say(text, **options)
        return await self.heard(before + 1)

    def texts(self):
        return [heard.text for heard in self.stored]


@asynccontextmanager
async def rigged(stand_in, mode):
    async with stand_in() as platform:
        rig = Rig(platform, await open_on(platform, mode))
        try:
            if rig.channel.listens:
                await rig.start()
            else:
                platform.hook = rig.hook
            yield rig
        finally:
            await rig.stop()
            await rig.channel.close()
