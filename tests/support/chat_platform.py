"""What the stand-ins for chat platforms share: a loopback server that a test drives.

    async with Slack() as slack:                      # or Telegram, Discord, Webhook
        table, secrets = slack.settings(), slack.secrets
        ...start the channel...
        await slack.say("hello")                      # a direct message; waits to be acknowledged
        (post,) = await slack.posted(1)

For webhooks use `settings("webhook")`, and set `hook` to a URL, or to an async function of
(headers, body) that returns (status, body).
"""

import asyncio
from dataclasses import dataclass, field
from itertools import count

import aiohttp
from aiohttp import web

PATIENCE_SECONDS = 60


@dataclass
class Post:
    id: str
    room: str
    thread: str | None
    text: str = ""  # in the platform's markup
    buttons: dict = field(default_factory=dict)  # label: value
    files: dict = field(default_factory=dict)  # name: bytes
    only_for: str | None = None
    pings: list = field(default_factory=list)  # whom the platform would notify
    unfurls: bool = False


@dataclass
class Sent:
    """One input, as the platform holds it."""

    id: str
    room: str
    thread: str | None  # where an answer belongs
    payload: dict
    acknowledged: bool = False
    status: int | None = None  # of its latest webhook


class Platform:
    kind: str
    secrets: dict
    alice: str  # two accounts and a shared room, as this platform writes ids
    bob: str
    room: str

    def __init__(self):
        self.posts, self.typing, self.calls = [], [], []
        self.files = {}  # id: bytes
        self.downloads = []  # the headers of each
        self.redirect_downloads = None  # to this URL
        self.gone = set()  # rooms that take no posts
        self.revoked = False
        self.hook = None
        self.online = False
        self._failures = []
        self._numbers = count(1)
        self._sockets = []
        self._changed = asyncio.Event()

    async def __aenter__(self):
        app = web.Application(client_max_size=2**26, middlewares=[self._watch])
        app.add_routes(self.routes())
        self._runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self.stop()

    async def stop(self):
        await self._runner.cleanup()

    async def say(
        self, text, *, user=None, room=None, thread=None, mention=False, files=None, wait=True
    ):
        """With no room it is a direct message. `files` maps names to bytes."""
        user = user or self.alice
        sent = self.message(
            text, user, room or self.direct_room(user), thread, mention, files or {}
        )
        return await self.deliver(sent, wait)

    async def press(self, post, label, *, user=None, wait=True):
        return await self.deliver(self.click(post, post.buttons[label], user or self.alice), wait)

    async def deliver(self, sent, wait=True):
        """Call it again for a repeat. A webhook's answer is in `status`."""
        sent.acknowledged = False
        if self.hook:
            sent.status, answer = await self.call_hook(*self.signed(sent.payload))
            sent.acknowledged = 200 <= sent.status < 300
            if sent.acknowledged:
                self.answered(sent, answer)
            return sent
        await self.push(sent)
        if wait:
            await self.until(lambda: sent.acknowledged)
        return sent

    async def call_hook(self, headers, body):
        if callable(self.hook):
            return await self.hook(headers, body)
        async with aiohttp.request("POST", self.hook, headers=headers, data=body) as response:
            return response.status, await response.read()

    def answered(self, sent, body):
        pass

    async def connected(self):
        await self.until(lambda: self.online)

    async def posted(self, number):
        """All posts so far, once there are that many."""
        await self.until(lambda: len(self.posts) >= number)
        return list(self.posts)

    def fail_next(self, status, *, retry_after=None, times=1):
        """Fails the next attempts to post a message."""
        self._failures += [(status, retry_after)] * times

    async def until(self, condition):
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not condition():
                await self._changed.wait()

    def changed(self):
        self._changed.set()
        self._changed = asyncio.Event()

    def failure(self):
        return self._failures.pop(0) if self._failures else None

    def keep(self, data):
        file_id = str(next(self._numbers))
        self.files[file_id] = data
        return file_id

    def post(self, message_id):
        return next(post for post in self.posts if post.id == str(message_id))

    async def serve_file(self, request):
        """Chunked, so that the size is known only by reading."""
        self.downloads.append(dict(request.headers))
        if self.redirect_downloads:
            raise web.HTTPFound(self.redirect_downloads)
        if (data := self.files.get(request.match_info["file"])) is None:
            raise web.HTTPNotFound
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write_eof(data)
        return response

    @web.middleware
    async def _watch(self, request, handler):
        try:
            return await handler(request)
        finally:
            self.changed()


def utf16(text):
    return len(text.encode("utf-16-le")) // 2
