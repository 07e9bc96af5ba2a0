"""Telegram's Bot API on loopback. See chat_platform.py for its use."""

import asyncio
import json
import re
import time
from contextlib import suppress
from xml.etree import ElementTree

from aiohttp import web

from tests.support.chat_platform import Platform, Post, Sent, utf16

BOT = {"id": 4242, "is_bot": True, "first_name": "Treadle", "username": "treadle_bot"}


class Refused(Exception):
    pass


class Telegram(Platform):
    kind = "telegram"
    secrets = {
        "TELEGRAM_BOT_TOKEN": "4242:token-only-for-tests",
        "TELEGRAM_WEBHOOK_SECRET": "a-secret-only-for-tests",
    }
    alice, bob, room = "101", "102", "-1001"

    def __init__(self):
        super().__init__()
        self.webhook = None  # what setWebhook was given
        self._queue, self._queries = [], {}

    def settings(self, mode="connect"):
        return {"mode": mode, "api_url": self.url}

    def routes(self):
        token = self.secrets["TELEGRAM_BOT_TOKEN"]
        return [
            web.post("/bot{token}/{method}", self._api),
            web.get(f"/file/bot{token}/documents/{{file}}", self.serve_file),
        ]

    def direct_room(self, user):
        return user

    def new_thread(self, room):
        return str(next(self._numbers))

    def message(self, text, user, room, thread, mention, files):
        message = self._message(next(self._numbers), room, thread) | {"from": self._user(user)}
        name = f"@{BOT['username']}"
        text = f"{name} {text}" if mention else text
        entities = [{"type": "mention", "offset": 0, "length": len(name)}] * mention
        for file_name, data in files.items():
            assert len(files) == 1, "a Telegram message holds one file"
            file = {"file_id": self.keep(data), "file_name": file_name, "file_size": len(data)}
            message |= {"document": file, "caption": text, "caption_entities": entities}
        if not files:
            message |= {"text": text, "entities": entities}
        return Sent(str(message["message_id"]), room, thread, {"message": message})

    def click(self, post, value, user):
        query = {"id": f"query-{next(self._numbers)}", "from": self._user(user), "data": value}
        query["message"] = self._message(int(post.id), post.room, post.thread) | {"from": BOT}
        self._queries[query["id"]] = post, user
        return Sent(query["id"], post.room, post.thread, {"callback_query": query})

    def signed(self, payload, *, secret=None):
        secret = secret or self.secrets["TELEGRAM_WEBHOOK_SECRET"]
        body = json.dumps({"update_id": next(self._numbers), **payload}).encode()
        return {"x-telegram-bot-api-secret-token": secret}, body

    async def push(self, sent):
        self._queue.append((next(self._numbers), sent))
        self.changed()

    def _user(self, user):
        return {"id": int(user), "is_bot": False, "first_name": f"Account {user}"}

    def _message(self, number, room, thread):
        chat = {"id": int(room), "type": "supergroup" if room.startswith("-") else "private"}
        topic = {"message_thread_id": int(thread), "is_topic_message": True} if thread else {}
        return {"message_id": number, "date": int(time.time()), "chat": chat, **topic}

    async def _api(self, request):
        method, given = request.match_info["method"], await request.post()
        self.calls.append(method)
        if self.revoked or request.match_info["token"] != self.secrets["TELEGRAM_BOT_TOKEN"]:
            return refusal(401, "Unauthorized")
        if method == "sendMessage" and (failure := self.failure()):
            status, wait = failure
            if status != 429:
                return web.Response(status=status, text="<html>", content_type="text/html")
            return refusal(429, "Too Many Requests", parameters={"retry_after": wait or 1})
        try:
            polled = method == "getUpdates"
            result = await self._updates(given) if polled else self._answer(method, given)
        except Refused as error:
            return refusal(*error.args)
        return web.json_response({"ok": True, "result": result})

    async def _updates(self, given):
        if self.webhook:
            raise Refused(409, "Conflict: can't use getUpdates method while webhook is active")
        while self._queue and self._queue[0][0] < int(given.get("offset", 0)):
            self._queue.pop(0)[1].acknowledged = True
        self.online = True
        self.changed()
        with suppress(TimeoutError):
            async with asyncio.timeout(int(given.get("timeout", 0))):
                await self.until(lambda: self._queue)
        return [{"update_id": number, **sent.payload} for number, sent in self._queue[:100]]

    def _answer(self, method, given):
        room, thread = given.get("chat_id"), given.get("message_thread_id")
        if room in self.gone:
            raise Refused(403, "Forbidden: bot was blocked by the user")
        match method:
            case "getMe":
                return BOT
            case "sendMessage":
                assert given["parse_mode"] == "HTML"
                post = Post(str(next(self._numbers)), room, thread, given["text"])
                post.pings = parse(post.text)[1]
                rows = json.loads(given.get("reply_markup", "{}")).get("inline_keyboard", [])
                post.buttons = {each["text"]: each["callback_data"] for row in rows for each in row}
                if not all(1 <= len(value.encode()) <= 64 for value in post.buttons.values()):
                    raise Refused(400, "Bad Request: BUTTON_DATA_INVALID")
                quiet = json.loads(given.get("link_preview_options", "{}")).get("is_disabled")
                post.unfurls = "http" in post.text and not quiet
            case "sendDocument":
                upload = given[given["document"].removeprefix("attach://")]
                with upload.file:
                    files = {upload.filename: upload.file.read()}
                post = Post(str(next(self._numbers)), room, thread, files=files)
            case "editMessageReplyMarkup":
                post = self.post(given["message_id"])
                if not post.buttons:
                    raise Refused(400, "Bad Request: message is not modified")
                post.buttons = {}
                return self._message(int(post.id), room, post.thread)
            case "getFile":
                if given["file_id"] not in self.files:
                    raise Refused(400, "Bad Request: invalid file_id")
                if len(self.files[given["file_id"]]) > 20 * 2**20:
                    raise Refused(400, "Bad Request: file is too big")
                path = f"documents/{given['file_id']}"
                return {"file_id": given["file_id"], "file_unique_id": path, "file_path": path}
            case _:
                self._act(method, given)
                return True
        self.posts.append(post)
        return self._message(int(post.id), room, thread)

    def _act(self, method, given):
        match method:
            case "sendChatAction":
                self.typing.append((given["chat_id"], given.get("message_thread_id")))
            case "answerCallbackQuery":
                post, user = self._queries[given["callback_query_id"]]
                if text := given.get("text"):
                    self.posts.append(Post("alert", post.room, post.thread, text, only_for=user))
            case "setWebhook":
                self.webhook = dict(given)
            case "deleteWebhook":
                self.webhook = None
            case _:
                raise Refused(404, "Not Found")


def refusal(status, description, **more):
    body = {"ok": False, "error_code": status, "description": description, **more}
    return web.json_response(body, status=status)


def parse(html):
    """The text that is shown and whom it pings, by the Bot API's rules for HTML."""
    try:
        root = ElementTree.fromstring(f"<message>{html}</message>")
    except ElementTree.ParseError:
        raise Refused(400, "Bad Request: can't parse entities") from None
    entities, shown = list(root.iter())[1:], "".join(root.itertext())
    if any(each.tag not in ("b", "i", "s", "a", "code", "pre") for each in entities):
        raise Refused(400, "Bad Request: can't parse entities: Unsupported start tag")
    if not shown.strip() or utf16(shown) > 4096:
        raise Refused(400, "Bad Request: message is empty or too long")
    links = [each.get("href") for each in entities if each.tag == "a"]
    if sum(len(link.encode()) for link in links) + 20 * len(entities) > 9500:
        raise Refused(400, "Bad Request: ENTITIES_TOO_LONG")
    for each in entities[:100]:  # later ones are ignored
        if each.tag in ("code", "pre"):
            each.text = " "
    named = re.findall(r"(?<!\w)@[A-Za-z0-9_]{2,32}", "".join(root.itertext()))
    return shown, named + [link for link in links if link.startswith("tg:")]
