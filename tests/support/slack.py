"""Slack's Web API, Socket Mode and Events API on loopback. See chat_platform.py for its use."""

import hmac
import json
import re
import time
from html import escape
from urllib.parse import urlencode

from aiohttp import web

from tests.support.chat_platform import Platform, Post, Sent, utf16

BOT = "UBOT"


class Refused(Exception):
    pass


class Slack(Platform):
    kind = "slack"
    secrets = {
        "SLACK_BOT_TOKEN": "xoxb-for-tests",
        "SLACK_APP_TOKEN": "xapp-for-tests",
        "SLACK_SIGNING_SECRET": "signing-for-tests",
    }
    alice, bob, room = "UALICE", "UBOB", "CTEAM"

    def __init__(self):
        super().__init__()
        self.connections = 0
        self.statuses = {}
        self.file_host = None  # in place of this server
        self._envelopes, self._blocks, self._uploads = {}, {}, {}

    def settings(self, mode="connect"):
        return {"mode": mode, "api_url": f"{self.url}/api"}

    def routes(self):
        return [
            web.route("*", "/api/{method}", self._api),
            web.get("/link", self._socket),
            web.get("/files-pri/{file}", self._download),
            web.post("/upload/{file}", self._upload),
        ]

    def direct_room(self, user):
        return f"D{user}"

    def new_thread(self, room):
        return self._ts()

    def message(self, text, user, room, thread, mention, files):
        ts, direct = self._ts(), room.startswith("D")
        event = {
            "type": "message",
            "channel": room,
            "channel_type": "im" if direct else "channel",
            "user": user,
            "text": f"<@{BOT}> " * mention + escape(text, quote=False),
            "ts": ts,
            "event_ts": ts,
        }
        if thread:
            event["thread_ts"] = thread
        if files:
            event["subtype"] = "file_share"
            event["files"] = [
                {"id": self.keep(data), "name": name, "size": len(data), "mimetype": "text/plain"}
                for name, data in files.items()
            ]
        payload = {"type": "event_callback", "team_id": "T1", "event_id": f"Ev{ts}", "event": event}
        return Sent(ts, room, thread or (None if direct else ts), payload)

    def click(self, post, value, user):
        ts = self._ts()
        payload = {
            "type": "block_actions",
            "user": {"id": user, "username": user.lower(), "team_id": "T1"},
            "channel": {"id": post.room, "name": "room"},
            "container": {"type": "message", "message_ts": post.id, "channel_id": post.room},
            "message": {"ts": post.id, **({"thread_ts": post.thread} if post.thread else {})},
            "actions": [{"type": "button", "action_id": "0", "value": value, "action_ts": ts}],
        }
        return Sent(ts, post.room, post.thread, payload)

    def signed(self, payload, *, age=0, secret=None):
        body, media_type = json.dumps(payload), "application/json"
        if payload["type"] == "block_actions":
            body, media_type = urlencode({"payload": body}), "application/x-www-form-urlencoded"
        now = int(time.time() - age)
        key = (secret or self.secrets["SLACK_SIGNING_SECRET"]).encode()
        digest = hmac.new(key, f"v0:{now}:{body}".encode(), "sha256").hexdigest()
        headers = {"x-slack-request-timestamp": str(now), "x-slack-signature": f"v0={digest}"}
        return {**headers, "content-type": media_type}, body.encode()

    async def push(self, sent):
        await self.connected()
        envelope = f"envelope-{next(self._numbers)}"
        self._envelopes[envelope] = sent
        kind = "interactive" if sent.payload["type"] == "block_actions" else "events_api"
        await self._sockets[-1].send_json(
            {"type": kind, "envelope_id": envelope, "payload": sent.payload}
        )

    async def reconnect(self):
        """As Slack asks every few hours."""
        before = self.connections
        await self._sockets[-1].send_json({"type": "disconnect", "reason": "refresh_requested"})
        await self.until(lambda: self.connections > before)

    async def _socket(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello", "num_connections": 1})
        self._sockets.append(socket)
        self.online, self.connections = True, self.connections + 1
        self.changed()
        try:
            for envelope, sent in list(self._envelopes.items()):  # Slack's retries
                if not sent.acknowledged:
                    del self._envelopes[envelope]
                    await self.push(sent)
            async for frame in socket:
                if sent := self._envelopes.pop(frame.json()["envelope_id"], None):
                    sent.acknowledged = True
                self.changed()
        finally:
            self._sockets.remove(socket)
            self.online = bool(self._sockets)
        return socket

    async def _api(self, request):
        method = request.match_info["method"]
        is_json = request.content_type == "application/json"
        given = {**request.query, **await (request.json() if is_json else request.post())}
        self.calls.append(method)
        token = "SLACK_APP_TOKEN" if method == "apps.connections.open" else "SLACK_BOT_TOKEN"
        if self.revoked or request.headers.get("Authorization") != f"Bearer {self.secrets[token]}":
            return web.json_response({"ok": False, "error": "invalid_auth"})
        if method == "chat.postMessage" and (failure := self.failure()):
            status, wait = failure
            if status != 429:
                return web.Response(status=status, text="<html>", content_type="text/html")
            headers = {} if wait is None else {"Retry-After": str(wait)}
            body = {"ok": False, "error": "ratelimited"}
            return web.json_response(body, status=429, headers=headers)
        try:
            return web.json_response({"ok": True, **self._answer(method, given)})
        except Refused as refusal:
            return web.json_response({"ok": False, "error": str(refusal)})

    def _answer(self, method, given):
        if given.get("channel", given.get("channel_id")) in self.gone:
            raise Refused("channel_not_found")
        match method:
            case "auth.test":
                return {"user": "treadle", "user_id": BOT, "team_id": "T1", "bot_id": "B1"}
            case "apps.connections.open":
                return {"url": f"ws{self.url[4:]}/link?ticket=ticket-for-tests"}
            case "chat.postMessage" | "chat.postEphemeral":
                post = Post(self._ts(), given["channel"], given.get("thread_ts"))
                post.only_for = given.get("user")
                self._write(post, given)
                quiet = given.get("unfurl_links") is False and given.get("unfurl_media") is False
                post.unfurls = "<http" in post.text and not quiet and not post.only_for
                self.posts.append(post)
                return {"channel": post.room, "ts": post.id}
            case "chat.update":
                self._write(self.post(given["ts"]), given)
                return {"ts": given["ts"]}
            case "conversations.history" | "conversations.replies" if "latest" not in given:
                where = given["channel"], given.get("ts")
                shown = [p for p in self.posts if (p.room, p.thread) == where and not p.only_for]
                shown = (shown if where[1] else shown[::-1])[: int(given.get("limit", 100))]
                listed = [{"ts": p.id, "blocks": self._blocks.get(p.id, [])} for p in shown]
                return {"messages": listed}
            case "conversations.replies":
                post = self.post(given["latest"])
                parent = [{"ts": post.thread, "text": "The first."}] if post.thread else []
                found = {"ts": post.id, "text": post.text, "blocks": self._blocks[post.id]}
                return {"messages": [*parent, found]}
            case "conversations.open":
                return {"channel": {"id": self.direct_room(given["users"])}}
            case "agents.sessions.setStatus":
                if given["status"] not in ("active", "processing", "suspended", "closed"):
                    raise Refused("invalid_arguments")
                where = given["channel_id"], given["thread_ts"]
                self.statuses[where] = given["status"]
                self.typing += [where] * (given["status"] == "processing")
                return {}
            case "files.info":
                if given["file"] not in self.files:
                    raise Refused("file_not_found")
                url = f"{self.file_host or self.url}/files-pri/{given['file']}"
                return {"file": {"url_private": url, "size": len(self.files[given["file"]])}}
            case "files.getUploadURLExternal":
                file_id = self.keep(b"")
                self._uploads[file_id] = given["filename"]
                return {"file_id": file_id, "upload_url": f"{self.url}/upload/{file_id}"}
            case "files.completeUploadExternal":
                shared = json.loads(given["files"])
                files = {self._uploads[file["id"]]: self.files[file["id"]] for file in shared}
                where = given["channel_id"], given.get("thread_ts")
                self.posts.append(Post(self._ts(), *where, files=files))
                return {"files": shared}
        raise Refused("unknown_method")

    def _write(self, post, given):
        blocks = given.get("blocks") or []
        sections = [block["text"] for block in blocks if block["type"] == "section"]
        buttons = [each for block in blocks for each in block.get("elements", ())]
        if not given.get("text"):
            raise Refused("no_text")
        if not all(1 <= utf16(section["text"]) <= 3000 for section in sections):
            raise Refused("invalid_blocks")
        if len({button["action_id"] for button in buttons}) < len(buttons):
            raise Refused("invalid_blocks")
        if any(b.get("style", "primary") not in ("primary", "danger") for b in buttons):
            raise Refused("invalid_blocks")
        post.text, self._blocks[post.id] = given["text"], blocks
        post.buttons = {button["text"]["text"]: button["value"] for button in buttons}
        post.pings = pings(post.text, given.get("link_names") or given.get("parse") == "full")
        for section in sections:
            post.pings += pings(section["text"], not section.get("verbatim"))

    async def _download(self, request):
        if request.headers.get("Authorization") != f"Bearer {self.secrets['SLACK_BOT_TOKEN']}":
            return web.Response(text="<html>Sign in</html>", content_type="text/html")
        return await self.serve_file(request)

    async def _upload(self, request):
        self.files[request.match_info["file"]] = await request.read()
        return web.Response(text="OK")

    def _ts(self):
        return f"1700000000.{next(self._numbers):06}"


def pings(text, guess_names=False):
    return re.findall(r"<[@!][^>]*>" + (r"|@\w+" if guess_names else ""), text)
