"""One Slack app in one workspace."""

import hmac
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs

import msgspec
from slack_sdk.web.async_client import AsyncWebClient
from yarl import URL

from treadle.contracts.channel import (
    Attachment,
    Bookmark,
    Button,
    File,
    Intake,
    Place,
    Pressed,
    Said,
    Secrets,
    SlackSettings,
    Undeliverable,
)
from treadle.contracts.errors import BadInput, Overloaded
from treadle.contracts.hooks import HookReply, HookRequest
from treadle.platforms.chat import inbound, remote
from treadle.platforms.chat.adapters.slack.api import answer
from treadle.platforms.chat.adapters.slack.events import heard_in
from treadle.platforms.chat.adapters.slack.mrkdwn import MRKDWN
from treadle.platforms.chat.adapters.slack.socket_mode import QUIET, Socket
from treadle.platforms.chat.adapters.slack.status import SHOWN_SECONDS, Statuses

LABEL_LENGTH = 75
HISTORY_READ = 500  # the latest messages of a room, or the first of a thread
_NO_MENTIONS: dict[str, Any] = {"parse": "none", "link_names": False}


async def open_slack(settings: SlackSettings, secrets: Secrets) -> "Slack":
    api = remote.checked_url("api_url", settings.api_url)
    token = await remote.secret(secrets, "bot_token", settings.bot_token)
    if token.startswith("xapp-"):
        raise BadInput("bot_token names an app-level token. The bot's token starts with xoxb-.")
    if settings.mode == "webhook":
        signing = await remote.secret(secrets, "signing_secret", settings.signing_secret)
        return Slack(api, token, None, signing.encode())
    return Slack(api, token, await remote.secret(secrets, "app_token", settings.app_token), None)


class Slack:
    answers_with_notices = False
    typing_seconds = SHOWN_SECONDS

    def __init__(self, api: URL, token: str, app_token: str | None, signing: bytes | None) -> None:
        self._api, self._app_token, self._signing = api, app_token, signing
        self.listens = app_token is not None
        self._session = remote.new_session(api)
        # No retries in the SDK: a post whose answer was lost would be made twice, unrecorded.
        self._client = AsyncWebClient(
            token, str(api), session=self._session, logger=QUIET, retry_handlers=[]
        )
        self._client.proxy = remote.proxy_for(api)
        self._statuses = Statuses(self._client)
        self._bot = ""

    async def check(self) -> str:
        found = await answer(self._client.auth_test())
        self._bot = found["user_id"]
        return str(found["user"])

    async def listen(self, intake: Intake, bookmark: Bookmark) -> None:
        await inbound.connecting(self.check)
        await Socket(self._app_token or "", self._client, self._bot, intake, self._notify).run()

    async def receive(self, request: HookRequest, intake: Intake) -> HookReply:
        if not self._signing:
            raise inbound.no_webhooks()
        inbound.check_fresh(timestamp := request.headers.get("x-slack-request-timestamp", ""))
        # The SDK's own check raises for a body or a signature that is not plain text.
        right = hmac.new(self._signing, f"v0:{timestamp}:".encode() + request.body, "sha256")
        given = request.headers.get("x-slack-signature", "")
        if not inbound.same_secret(given, f"v0={right.hexdigest()}"):
            raise inbound.wrong_signature("signing_secret")
        body = request.body.decode(errors="replace")
        if "form-urlencoded" in request.headers.get("content-type", ""):
            body = parse_qs(body).get("payload", ["{}"])[0]
        payload = inbound.decoded(body, dict[str, Any])
        if payload.get("type") == "url_verification":
            return HookReply(body=msgspec.json.encode({"challenge": payload.get("challenge")}))
        if not self._bot:
            await self.check()
        if heard := heard_in(payload, self._bot):
            await self._notify(heard, await intake(heard))
        return HookReply()

    async def register(self, url: str) -> str:
        if self.listens:
            return "Nothing to register. Socket Mode must be on in the app's settings."
        return (
            f"In the app's settings, turn Socket Mode off and enter {url} as the Request URL "
            "under both Event Subscriptions and Interactivity."
        )

    async def download(self, attachment: Attachment, most_bytes: int) -> bytes:
        remote.check_size(attachment, attachment.size, most_bytes)
        # An event from a shared workspace gives only the file's id.
        file = (await answer(self._client.files_info(file=attachment.source)))["file"]
        url = URL(file.get("url_private_download") or file.get("url_private", ""))
        data, media_type = await remote.fetch(
            self._session, "Slack", url, self._headers_for, attachment, most_bytes
        )
        if media_type == "text/html" and len(data) != file.get("size"):
            raise Undeliverable("Slack sent its sign-in page. Give the app the scope files:read.")
        return data

    def _headers_for(self, url: URL) -> Mapping[str, str] | None:
        if remote.same_origin(url, self._api) or remote.is_under(url, self._api.host or ""):
            return {"Authorization": f"Bearer {self._client.token}"}
        return {} if remote.is_under(url, "slack-edge.com", "slack-files.com") else None

    def parts(self, markdown: str) -> list[str]:
        return MRKDWN.parts(markdown)

    async def send(self, place: Place, part: str, key: str, buttons: Sequence[Button] = ()) -> str:
        # Without `verbatim`, Slack turns a plain @here in a block into a mention.
        text = {"type": "mrkdwn", "text": part, "verbatim": True}
        section = {"type": "section", "block_id": key, "text": text, "expand": True}
        blocks: list[dict[str, Any]] = [section]
        if buttons:
            elements = [_button(*numbered) for numbered in enumerate(buttons)]
            blocks.append({"type": "actions", "elements": elements})
        call = self._client.chat_postMessage(
            channel=place.room,
            thread_ts=place.thread,
            text=part,
            blocks=blocks,
            unfurl_links=False,
            unfurl_media=False,
            **_NO_MENTIONS,
        )
        sent = await answer(call)
        await self._statuses.clear(place)
        return str(sent["ts"])

    async def has_sent(self, place: Place, key: str) -> bool:
        """Slack has no idempotency key, so the key is the id of the message's first block."""
        client, where = self._client, dict[str, Any](channel=place.room, limit=HISTORY_READ)
        with suppress(Undeliverable, Overloaded):  # not every app may read every room, or often
            found = await answer(
                client.conversations_replies(ts=place.thread, **where)
                if place.thread
                else client.conversations_history(**where)
            )
            blocks = (block for old in found["messages"] for block in old.get("blocks", ()))
            return any(block.get("block_id") == key for block in blocks)
        return False

    async def send_file(self, place: Place, file: File, key: str) -> None:
        if not file.data:
            raise Undeliverable("Slack takes no empty file.")
        call = self._client.files_upload_v2(
            file=file.data, filename=file.name, channel=place.room, thread_ts=place.thread
        )
        await answer(call)

    async def remove_buttons(self, place: Place, message: str) -> None:
        # An update replaces the whole message, so its text is read first.
        call = self._client.conversations_replies(
            channel=place.room, ts=place.thread or message, oldest=message, latest=message,
            inclusive=True,
        )  # fmt: skip
        for old in (await answer(call))["messages"]:
            if old["ts"] == message:
                blocks = [block for block in old.get("blocks", ()) if block["type"] != "actions"]
                call = self._client.chat_update(
                    channel=place.room, ts=message, text=old["text"], blocks=blocks, **_NO_MENTIONS
                )
                await answer(call)

    async def typing(self, place: Place) -> None:
        await self._statuses.show(place)

    async def direct(self, account: str) -> Place:
        opened = await answer(self._client.conversations_open(users=account))
        return Place(opened["channel"]["id"], direct=True)

    async def close(self) -> None:
        await self._statuses.close()
        await self._session.close()

    async def _notify(self, heard: Said | Pressed, notice: str | None) -> None:
        for part in self.parts(notice or "")[:1]:
            await inbound.if_possible(self._whisper(heard, part))

    async def _whisper(self, heard: Said | Pressed, part: str) -> None:
        place = heard.place
        if place.direct:
            await self.send(place, part, heard.key)
            return
        # Slack hides an ephemeral message in a thread that has no reply yet.
        first = heard.message if isinstance(heard, Pressed) else heard.key.partition(":")[2]
        call = self._client.chat_postEphemeral(
            channel=place.room,
            user=heard.sender.id,
            thread_ts=None if first == place.thread else place.thread,
            text=part,
            **_NO_MENTIONS,
        )
        await answer(call)


def _button(number: int, button: Button) -> dict[str, Any]:
    return {
        "type": "button",
        "action_id": str(number),
        "text": {"type": "plain_text", "text": button.label[:LABEL_LENGTH]},
        "value": button.value,
        **({} if button.style == "plain" else {"style": button.style}),
    }
