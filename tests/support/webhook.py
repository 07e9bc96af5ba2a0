"""The far side of the generic webhook, from docs/chat-platforms.md. See chat_platform.py."""

import hmac
import json
import time
from base64 import b64decode, b64encode

from aiohttp import web

from tests.support.chat_platform import Platform, Post, Sent


class Webhook(Platform):
    kind = "webhook"
    secrets = {"TREADLE_WEBHOOK_SECRET": "a-secret-only-for-tests"}
    alice, bob, room = "alice", "bob", "team"

    def settings(self, mode="webhook"):
        return {"mode": mode, "reply_url": f"{self.url}/replies"}

    def routes(self):
        return [web.post("/replies", self._reply)]

    def direct_room(self, user):
        return f"direct with {user}"

    def new_thread(self, room):
        return f"thread-{next(self._numbers)}"

    def message(self, text, user, room, thread, mention, files):
        files = [{"name": name, "data": b64encode(data).decode()} for name, data in files.items()]
        return self._input("message", user, room, thread, text=text, addressed=mention, files=files)

    def click(self, post, value, user):
        return self._input("press", user, post.room, post.thread, message=post.id, value=value)

    def _input(self, kind, user, room, thread, **fields):
        payload = {"type": kind, "id": str(next(self._numbers)), "sender": user, "thread": thread}
        if room != self.direct_room(user):
            payload["room"] = room
        return Sent(payload["id"], room, thread, payload | fields)

    def signed(self, payload, *, age=0, secret=None):
        body, now = json.dumps(payload).encode(), str(int(time.time() - age))
        signature = self._signature(f"in:{now}:".encode() + body, secret)
        return {"treadle-timestamp": now, "treadle-signature": signature}, body

    def answered(self, sent, body):
        if notice := json.loads(body)["notice"]:
            post = Post(f"notice-{sent.id}", sent.room, sent.thread, notice)
            post.only_for = sent.payload["sender"]
            self.posts.append(post)

    def _signature(self, signed, secret=None):
        key = (secret or self.secrets["TREADLE_WEBHOOK_SECRET"]).encode()
        return "v1=" + hmac.new(key, signed, "sha256").hexdigest()

    async def _reply(self, request):
        body, at = await request.read(), request.headers["Treadle-Timestamp"]
        right = self._signature(f"out:{at}:".encode() + body)
        fresh = abs(time.time() - int(at)) <= 300
        if self.revoked or not fresh or request.headers["Treadle-Signature"] != right:
            raise web.HTTPUnauthorized
        self.latest = {name.lower(): value for name, value in request.headers.items()}, body
        given = json.loads(body)
        self.calls.append(given["type"])
        where = given.get("room") or self.direct_room(given.get("to")), given.get("thread")
        if where[0] in self.gone:
            raise web.HTTPGone
        if given["type"] == "message" and (failure := self.failure()):
            status, wait = failure
            headers = {} if wait is None else {"Retry-After": str(wait)}
            return web.Response(status=status, headers=headers)
        match given["type"]:
            case _ if any(post.id == given.get("id") for post in self.posts):
                pass
            case "message":
                buttons = {button["label"]: button["value"] for button in given["buttons"]}
                self.posts.append(Post(given["id"], *where, given["text"], buttons))
            case "file":
                files = {given["name"]: b64decode(given["data"])}
                self.posts.append(Post(given["id"], *where, files=files))
            case "remove_buttons":
                self.post(given["message"]).buttons = {}
            case "typing":
                self.typing.append(where)
        return web.Response(status=204)
