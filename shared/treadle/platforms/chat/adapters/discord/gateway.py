"""Listening to the gateway. The SDK keeps the session; its events are read as they were sent."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import discord
import msgspec

from treadle.contracts.channel import Bookmark, Intake, Said, Undeliverable
from treadle.contracts.errors import BadInput, Overloaded, Unavailable
from treadle.platforms.chat import inbound
from treadle.platforms.chat.adapters.discord.api import Api, Http, translated
from treadle.platforms.chat.adapters.discord.events import Interaction, Message, Room, shaped
from treadle.platforms.chat.adapters.discord.progress import Progress

PAGE = 100
READERS = 4  # of history at once, well under Discord's 50 requests a second
SAVE_SECONDS = 1.0
REREAD_SECONDS = 90.0  # Discord revokes the token of a bot that starts 1,000 sessions in a day
_MAY_READ_ROOMS = 1 << 18 | 1 << 19  # an application's flags for the Message Content intent

Notify = Callable[[Said, str | None], Awaitable[None]]


async def listen(api: Api, intake: Intake, notify: Notify, bookmark: Bookmark) -> None:
    async def once() -> None:
        application = await api.call("GET", "/applications/@me")
        if application.get("interactions_endpoint_url"):
            raise BadInput(
                "Discord sends this bot's button presses to a webhook, which another server may "
                'rely on. Set mode to "webhook", use another bot, or register this channel to '
                "remove it."
            )
        intents = discord.Intents(guilds=True, guild_messages=True, dm_messages=True)
        # Asking for an intent that is not switched on would close the connection.
        intents.message_content = bool(application.get("flags", 0) & _MAY_READ_ROOMS)
        progress = Progress.parse(await bookmark.load())
        await bookmark.save(progress.text())
        await _Session(api, intake, notify, progress).run(intents, bookmark)

    await inbound.connecting(once)


class _Client(discord.Client):
    def __init__(self, api: Api, intents: discord.Intents, take: Callable[[str], None]) -> None:
        super().__init__(intents=intents, enable_debug_events=True, max_messages=None)
        self.http = self._connection.http = Http(api.url)
        self._take = take

    def dispatch(self, event: str, /, *args: Any, **kwargs: Any) -> None:
        """A handler would run as a task of its own, and the order would be lost."""
        if event == "socket_raw_receive":
            self._take(args[0])


class _Session:
    def __init__(self, api: Api, intake: Intake, notify: Notify, progress: Progress) -> None:
        self._api, self._intake, self._notify, self._progress = api, intake, notify, progress
        self._lanes = inbound.Lanes()
        self._readers = asyncio.Semaphore(READERS)
        self._rooms: dict[str, Room] = {}
        self._names: set[str] = set()
        self._awaited: set[str] = set()  # servers whose rooms are yet to be listed
        self._bot, self._start, self._newest = "", 0, 0
        self._moved = asyncio.Event()
        self._broken = False  # something was not stored, so the bookmark must stay behind it

    async def run(self, intents: discord.Intents, bookmark: Bookmark) -> None:
        async with _Client(self._api, intents, self._take) as client:
            jobs = [
                asyncio.create_task(job) for job in (self._connect(client), self._save(bookmark))
            ]
            try:
                done, _ = await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
                done.pop().result()
            finally:
                for job in jobs:
                    job.cancel()
                await asyncio.gather(*jobs, return_exceptions=True)
                await self._lanes.close()
                await inbound.if_possible(bookmark.save(self._progress.text()))
        raise Unavailable("The connection to Discord was closed.")

    async def _connect(self, client: _Client) -> None:
        try:
            await translated(client.http.static_login(self._api.token), self._api.token)
            await translated(client.connect(), self._api.token)
        except (discord.ConnectionClosed, discord.PrivilegedIntentsRequired) as error:
            if getattr(error, "code", None) == 4011:
                raise BadInput("This bot is in too many servers for one connection.") from None
            raise Unavailable(f"Discord closed the connection: {error}") from None
        except AttributeError:
            if client.ws:
                raise
            # The SDK tries to resume a session that it never had.
            raise Unavailable("No answer from Discord's gateway.") from None

    async def _save(self, bookmark: Bookmark) -> None:
        while True:
            await self._moved.wait()
            self._moved.clear()
            newest = 0 if self._awaited else self._newest
            if not self._broken:
                await self._lanes.drain()
            if self._broken:
                raise Overloaded("Some of Discord's messages must be read again.", REREAD_SECONDS)
            if newest:
                self._progress.advance(newest)
            await bookmark.save(self._progress.text())
            await asyncio.sleep(SAVE_SECONDS)

    def _take(self, text: str) -> None:
        frame = msgspec.json.decode(text)
        inbound.if_readable(self._read, frame.get("t"), frame.get("d"))

    def _read(self, event: str | None, data: Any) -> None:
        match event:
            case "READY":
                self._bot, self._start = data["user"]["id"], self._progress.start()
                self._names.add(self._bot)
                self._awaited = {guild["id"] for guild in data["guilds"]}
                for room in reversed(self._progress.direct):
                    self._add(room, partial(self._catch_up, Room(room, 1), self._start))
            case "GUILD_CREATE" | "GUILD_DELETE":
                self._survey(data)
            case "MESSAGE_CREATE":
                message: Message = shaped(data, Message)
                if message.from_a_person:
                    self._add(message.channel_id, partial(self._live, message))
                    self._newest = max(self._newest, int(message.id))
            case "INTERACTION_CREATE":
                interaction: Interaction = shaped(data, Interaction)
                self._add(interaction.id, partial(self._interact, interaction))

    def _survey(self, guild: dict[str, Any]) -> None:
        if guild.get("unavailable"):
            return
        for role in guild.get("roles", ()):
            if role.get("tags", {}).get("bot_id") == self._bot:
                self._names.add(role["id"])
        for room in shaped([*guild.get("channels", ()), *guild.get("threads", ())], list[Room]):
            self._rooms[room.id] = room
            if guild["id"] in self._awaited and int(room.last_message_id or 0) > self._start:
                self._add(room.id, partial(self._catch_up, room, self._start))
        self._awaited.discard(guild["id"])

    def _add(self, lane: str, job: Callable[[], Awaitable[None]]) -> None:
        if self._lanes.full:
            self._broken = True
        if not self._broken:
            self._lanes.add(lane, partial(self._attempt, job))
        self._moved.set()

    async def _attempt(self, job: Callable[[], Awaitable[None]]) -> None:
        try:
            await job()
        except Undeliverable as error:  # the room is gone, or closed to the bot
            inbound.log.info("%s", error)
        except Exception:
            self._broken = True
            raise
        finally:
            self._moved.set()

    async def _catch_up(self, room: Room, after: int) -> None:
        while True:
            async with self._readers:
                query = {"after": after, "limit": PAGE}
                page = await self._get("/channels/{channel_id}/messages", room.id, params=query)
            for raw in sorted(page, key=lambda each: int(each["id"])):
                after, message = int(raw["id"]), inbound.if_readable(shaped, raw, Message)
                if message and message.from_a_person:
                    await self._store(message, room)
            if len(page) < PAGE:
                return

    async def _live(self, message: Message) -> None:
        room = message.channel_id
        if message.guild_id and room not in self._rooms:
            self._rooms[room] = shaped(await self._get("/channels/{channel_id}", room), Room)
        await self._store(message, self._rooms.get(room) or Room(room, 1))

    async def _store(self, message: Message, room: Room) -> None:
        if int(message.id) in self._progress.recent:
            return
        said = message.said(room.place, self._names)
        if said.place.direct:
            self._progress.note_direct(room.id)
        notice = await inbound.hand_over(self._intake, said)
        self._progress.recent.add(int(message.id))
        self._newest = max(self._newest, int(message.id))
        await self._notify(said, notice)

    async def _interact(self, interaction: Interaction) -> None:
        heard = interaction.heard
        notice = await inbound.hand_over(self._intake, heard) if heard else None
        ids = {"webhook_id": interaction.id, "webhook_token": interaction.token}
        path = "/interactions/{webhook_id}/{webhook_token}/callback"
        await inbound.if_possible(
            self._api.call("POST", path, ids, json=interaction.answer(notice))
        )

    async def _get(self, path: str, room: str, **options: Any) -> Any:
        ids = {"channel_id": room}
        return await inbound.patiently(partial(self._api.call, "GET", path, ids, **options))
