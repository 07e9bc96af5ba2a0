"""Discord's REST API, gateway and interactions on loopback. See chat_platform.py for its use.

By webhook Discord sends only interactions, so `say` then uses the command /treadle.
"""

import json
import re
import time

from aiohttp import web
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.support.chat_platform import Platform, Post, Sent

BOT, ROLE, GUILD = "900", "901", "800"
MESSAGE_CONTENT = 1 << 15


def user_of(account):
    fields = {"username": f"user{account}", "discriminator": "0", "avatar": None}
    return {"id": account, **fields, **({"bot": True} if account == BOT else {})}


def reply(body, status=200, **headers):
    """With no charset, as Discord sends it."""
    headers = {"Content-Type": "application/json", "Via": "1.1 proxy", **headers}
    return web.Response(body=json.dumps(body).encode(), status=status, headers=headers)


class Discord(Platform):
    kind = "discord"
    secrets = {"DISCORD_BOT_TOKEN": "token.only.for-tests"}
    alice, bob, room = "101", "102", "500"

    def __init__(self):
        super().__init__()
        self.application = {"id": BOT, "flags": 1 << 19, "interactions_endpoint_url": None}
        self.commands, self.sessions, self.resumes = [], 0, 0
        self.gateway_down = False
        self._key = Ed25519PrivateKey.generate()
        self._rooms, self._history = {}, {}
        self._nonces, self._interactions = {}, {}
        self._events, self._latest = [], 0
        self._add_room(self.room, 0)

    def settings(self, mode="connect"):
        key = self._key.public_key().public_bytes_raw().hex()
        return {"mode": mode, "api_url": f"{self.url}/api/v10", "public_key": key}

    def routes(self):
        return [
            web.route("*", "/api/v10/{path:.*}", self._api),
            web.get("/gateway", self._socket),
            web.get("/attachments/{file}", self.serve_file),
        ]

    def direct_room(self, user):
        return self._add_room(f"7{user}", 1)

    def new_thread(self, room):
        return self._add_room(self._id(), 11, parent_id=room)

    def message(self, text, user, room, thread, mention, files):
        kept = {self.keep(data): (name, len(data)) for name, data in files.items()}
        attachments = {
            key: {"id": key, "filename": name, "size": size, "proxy_url": ""}
            | {"url": f"{self.url}/attachments/{key}?ex=1&hm=2"}
            for key, (name, size) in kept.items()
        }
        if self.hook:
            options = [{"type": 3, "name": "text", "value": text}]
            data = {"id": "1", "name": "treadle", "type": 1, "options": options}
            data["resolved"] = {"attachments": attachments}
            return self._interaction(2, user, room, thread, data=data)
        message = self._message(self._id(), thread or room, user, f"<@{BOT}> " * mention + text)
        message["attachments"] = list(attachments.values())
        return Sent(message["id"], room, thread, message)

    def click(self, post, value, user):
        message = self._message(post.id, post.thread or post.room, BOT, post.text)
        data = {"custom_id": value, "component_type": 2}
        return self._interaction(3, user, post.room, post.thread, data=data, message=message)

    def signed(self, payload, *, age=0, secret=None):
        body, now = json.dumps(payload).encode(), str(int(time.time() - age))
        signature = (Ed25519PrivateKey.generate() if secret else self._key).sign(
            now.encode() + body
        )
        return {"x-signature-timestamp": now, "x-signature-ed25519": signature.hex()}, body

    def answered(self, sent, body):
        answer, user = json.loads(body), sent.payload.get("member", sent.payload)["user"]["id"]
        assert answer["type"] in ((4, 6) if sent.payload["type"] == 3 else (4,))
        sent.acknowledged = True
        if answer["type"] == 4:
            post = self._post(sent.thread or sent.room, answer["data"])
            post.only_for = user if answer["data"]["flags"] & 64 else None
            self.posts.append(post)

    async def push(self, sent):
        """Discord asks no acknowledgement of a message, and does not wait for a bot."""
        if "token" in sent.payload:
            await self._dispatch("INTERACTION_CREATE", sent.payload)
            return
        room = sent.payload["channel_id"]
        self._history[room][int(sent.id)] = sent.payload
        self._rooms[room]["last_message_id"] = str(max(self._history[room]))
        shared = {"guild_id": GUILD} if self._rooms[room]["type"] != 1 else {}
        await self._dispatch("MESSAGE_CREATE", sent.payload | shared)
        sent.acknowledged = True

    def let_pass(self, seconds):
        """For the ids of later messages, which hold their time."""
        self._latest += seconds * 1000 << 22

    async def disconnect(self):
        await self._sockets[-1].close(code=4000)

    def _add_room(self, room, kind, **fields):
        if kind != 1:
            fields |= {"guild_id": GUILD, "name": "room", "position": 0}
        if kind == 11:
            stamp = {"archive_timestamp": "2026-01-01T00:00:00+00:00"}
            fields |= {"owner_id": self.alice, "message_count": 0, "member_count": 1}
            fields["thread_metadata"] = {"archived": False, "auto_archive_duration": 60, **stamp}
        self._rooms.setdefault(room, {"id": room, "type": kind, **fields})
        self._history.setdefault(room, {})
        return room

    def _id(self):
        now = (int(time.time() * 1000) + 1 - 1_420_070_400_000) << 22
        self._latest = max(now, self._latest + 1)
        return str(self._latest)

    def _message(self, message_id, room, user, text):
        empty = {name: [] for name in ("attachments", "embeds", "mentions", "mention_roles")}
        off = dict.fromkeys(("tts", "pinned", "mention_everyone"), False)
        fields = {"id": message_id, "channel_id": room, "author": user_of(user), "content": text}
        return {**fields, "type": 0, "edited_timestamp": None, **empty, **off}

    def _interaction(self, kind, user, room, thread, **fields):
        channel = self._rooms[thread or room]
        payload = {"id": self._id(), "type": kind, "token": "interaction-token", "version": 1}
        payload |= {"application_id": BOT, "channel": channel, "attachment_size_limit": 10 * 2**20}
        payload["authorizing_integration_owners"] = {}
        if channel["type"] == 1:
            payload["user"] = user_of(user)
        else:
            payload["member"] = {"user": user_of(user), "roles": [], "flags": 0}
            payload["guild_id"] = GUILD
        sent = self._interactions[payload["id"]] = Sent(
            payload["id"], room, thread, payload | fields
        )
        return sent

    async def _dispatch(self, event, data):
        self._events.append({"op": 0, "t": event, "s": len(self._events) + 1, "d": data})
        if self.online:
            await self._sockets[-1].send_json(self._events[-1])

    async def _socket(self, request):
        if self.gateway_down:
            self.calls.append("refused the gateway")
            raise web.HTTPServiceUnavailable
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"op": 10, "d": {"heartbeat_interval": 41250}})
        self._sockets.append(socket)
        try:
            async for frame in socket:
                await self._frame(socket, frame.json()["op"], frame.json()["d"])
                self.changed()
        finally:
            self.online = self.online and socket is not self._sockets[-1]
            self._sockets.remove(socket)
        return socket

    async def _frame(self, socket, op, data):
        if op == 1:
            await socket.send_json({"op": 11})
            return
        if self.revoked or data["token"] != self.secrets["DISCORD_BOT_TOKEN"]:
            await socket.close(code=4004)
            return
        if op == 2 and data["intents"] & MESSAGE_CONTENT and not self.application["flags"]:
            await socket.close(code=4014)
            return
        self.online, self.resumes = False, self.resumes + (op == 6)
        if op == 2:
            self._events, self.sessions = [], self.sessions + 1
            ready = {"user": user_of(BOT), "guilds": [{"id": GUILD, "unavailable": True}]}
            ready |= {"session_id": "session", "resume_gateway_url": f"ws{self.url[4:]}/gateway"}
            await self._dispatch("READY", ready | {"application": self.application})
            await self._dispatch("GUILD_CREATE", self._guild())
        else:
            await self._dispatch("RESUMED", {})
        for event in self._events[data.get("seq", 0) :]:
            await socket.send_json(event)
        self.online = True

    def _guild(self):
        rooms = self._rooms.values()
        role = {"id": ROLE, "name": "Treadle", "tags": {"bot_id": BOT}}
        return {
            "id": GUILD,
            "unavailable": False,
            "roles": [role],
            "channels": [dict(room) for room in rooms if room["type"] == 0],
            "threads": [dict(room) for room in rooms if room["type"] == 11],
        }

    async def _api(self, request):
        path = request.match_info["path"].split("/")
        self.calls.append(f"{request.method} {request.match_info['path']}")
        token = f"Bot {self.secrets['DISCORD_BOT_TOKEN']}"
        if self.revoked or request.headers.get("Authorization") != token:
            return reply({"message": "401: Unauthorized", "code": 0}, 401)
        if path[0] == "channels" and (path[1] in self.gone or path[1] not in self._rooms):
            return reply({"message": "Unknown Channel", "code": 10003}, 404)
        match request.method, *path:
            case "GET", "users", "@me":
                return reply(user_of(BOT) | {"username": "treadle"})
            case "GET", "gateway", "bot":
                return reply({"url": f"ws{self.url[4:]}/gateway", "shards": 1})
            case _, "applications", "@me":
                self.application |= await request.json() if request.can_read_body else {}
                return reply(self.application)
            case "POST", "applications", _, "commands":
                self.commands.append(await request.json())
                return reply(self.commands[-1])
            case "POST", "users", "@me", "channels":
                return reply(self._rooms[self.direct_room((await request.json())["recipient_id"])])
            case "GET", "channels", room:
                return reply(self._rooms[room])
            case "GET", "channels", room, "messages":
                later = sorted(at for at in self._history[room] if at > int(request.query["after"]))
                page = later[: min(int(request.query["limit"]), 100)]
                return reply([self._history[room][at] for at in reversed(page)])
            case "POST", "channels", room, "messages":
                return await self._create(request, room)
            case "PATCH", "channels", room, "messages", message:
                post, given = self.post(message), await request.json()
                edited = self._post(room, given | {"content": post.text})
                post.buttons, post.pings = edited.buttons, edited.pings
                return reply({"id": message})
            case "POST", "channels", room, "typing":
                self.typing.append(self._where(room))
            case "POST", "interactions", interaction, _, "callback":
                self.answered(self._interactions[interaction], await request.read())
            case _:
                return reply({"message": "404: Not Found", "code": 0}, 404)
        return web.Response(status=204)

    async def _create(self, request, room):
        if failure := self.failure():
            status, wait = failure
            if status != 429:
                return web.Response(status=status, text="<html>", content_type="text/html")
            wait = wait or 0
            body = {"message": "You are being rate limited.", "retry_after": wait, "global": False}
            return reply(body, 429, **{"Retry-After": str(wait)})
        files = {}
        if request.content_type == "application/json":
            given = await request.json()
        else:
            form = await request.post()
            given, upload = json.loads(form["payload_json"]), form["files[0]"]
            with upload.file:
                files = {upload.filename: upload.file.read()}
        text, nonce = given.get("content") or "", given.get("nonce", "")
        if len(text) > 2000 or len(nonce) > 25 or not (text.strip() or files):
            return reply({"message": "Invalid Form Body", "code": 50035}, 400)
        if not (given.get("enforce_nonce") and nonce in self._nonces):
            post = self._nonces[nonce] = self._post(room, given)
            post.files = files
            self.posts.append(post)
            await self.push(Sent(post.id, room, None, self._message(post.id, room, BOT, text)))
        return reply({"id": self._nonces[nonce].id})

    def _where(self, room):
        parent = self._rooms[room].get("parent_id")
        return (parent, room) if parent else (room, None)

    def _post(self, room, given):
        post = Post(self._id(), *self._where(room), given.get("content") or "")
        rows = given.get("components", ())
        post.buttons = {b["label"]: b["custom_id"] for row in rows for b in row["components"]}
        if given.get("allowed_mentions") != {"parse": []}:
            post.pings = re.findall(r"@everyone|@here|<@[!&]?\d+>", post.text)
        post.unfurls = "http" in post.text and not given.get("flags", 0) & 4
        return post
