"""One Discord bot."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from io import BytesIO
from typing import Any

import discord
import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from discord.http import handle_message_parameters
from yarl import URL

from treadle.contracts.channel import (
    Attachment,
    Bookmark,
    Button,
    DiscordSettings,
    File,
    Intake,
    Place,
    Said,
    Secrets,
)
from treadle.contracts.errors import BadInput
from treadle.contracts.hooks import HookReply, HookRequest
from treadle.platforms.chat import inbound, remote
from treadle.platforms.chat.adapters.discord import gateway
from treadle.platforms.chat.adapters.discord.api import Api
from treadle.platforms.chat.adapters.discord.events import (
    COMMAND,
    NO_MENTIONS,
    NO_PREVIEWS,
    Interaction,
)
from treadle.platforms.chat.adapters.discord.markup import MARKDOWN

LABEL_LENGTH = 80
_STYLES = {"primary": 1, "plain": 2, "danger": 4}
_MESSAGES = "/channels/{channel_id}/messages"

discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False  # no voice is used


async def open_discord(settings: DiscordSettings, secrets: Secrets) -> "Discord":
    url = remote.checked_url("api_url", settings.api_url)
    token = await remote.secret(secrets, "bot_token", settings.bot_token)
    if settings.mode == "connect":
        return Discord(Api(url, token), None)
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(settings.public_key or ""))
    except ValueError:
        raise BadInput(
            "For webhooks, set public_key to the 64 hex digits under General Information in "
            "Discord's developer portal."
        ) from None
    return Discord(Api(url, token), key)


class Discord:
    typing_seconds = 10.0

    def __init__(self, api: Api, key: Ed25519PublicKey | None) -> None:
        self._api, self._key = api, key
        self.listens, self.answers_with_notices = key is None, key is not None
        self._downloads = remote.new_session(api.url)

    async def check(self) -> str:
        return str((await self._api.call("GET", "/users/@me"))["username"])

    async def listen(self, intake: Intake, bookmark: Bookmark) -> None:
        await gateway.listen(self._api, intake, self._notify, bookmark)

    async def receive(self, request: HookRequest, intake: Intake) -> HookReply:
        if not self._key:
            raise inbound.no_webhooks()
        timestamp = request.headers.get("x-signature-timestamp", "")
        inbound.check_fresh(timestamp)
        try:
            signature = bytes.fromhex(request.headers.get("x-signature-ed25519", ""))
            self._key.verify(signature, timestamp.encode() + request.body)
        except (ValueError, InvalidSignature):
            raise inbound.wrong_signature("public_key") from None
        interaction = inbound.decoded(request.body, Interaction)
        notice = await intake(heard) if (heard := interaction.heard) else None
        return HookReply(body=msgspec.json.encode(interaction.answer(notice)))

    async def register(self, url: str) -> str:
        endpoint = {"interactions_endpoint_url": None if self.listens else url}
        application = await self._api.call("PATCH", "/applications/@me", json=endpoint)
        ids = {"application": application["id"]}
        await self._api.call("POST", "/applications/{application}/commands", ids, json=COMMAND)
        way = "come by the gateway" if self.listens else f"go to {url}"
        return f"The command /treadle is set up. It and button presses {way}."

    async def download(self, attachment: Attachment, most_bytes: int) -> bytes:
        remote.check_size(attachment, attachment.size, most_bytes)
        url = URL(attachment.source, encoded=True)
        data, _ = await remote.fetch(
            self._downloads, "Discord", url, self._headers_for, attachment, most_bytes
        )
        return data

    def _headers_for(self, url: URL) -> Mapping[str, str] | None:
        """The address is signed, so no token goes with it."""
        theirs = remote.is_under(url, "cdn.discordapp.com", "media.discordapp.net")
        return {} if theirs or remote.same_origin(url, self._api.url) else None

    def parts(self, markdown: str) -> list[str]:
        return MARKDOWN.parts(markdown)

    async def send(self, place: Place, part: str, key: str, buttons: Sequence[Button] = ()) -> str:
        body = {
            "content": part,
            "allowed_mentions": NO_MENTIONS,
            "flags": NO_PREVIEWS,
            "nonce": _nonce(place, key),
            "enforce_nonce": True,
            "components": [{"type": 1, "components": [*map(_button, buttons)]}] if buttons else [],
        }
        return str((await self._api.call("POST", _MESSAGES, _ids(place), json=body))["id"])

    async def has_sent(self, place: Place, key: str) -> bool:
        return False  # Discord drops a repeat by its nonce

    async def send_file(self, place: Place, file: File, key: str) -> None:
        upload = discord.File(BytesIO(file.data), remote.header_safe(file.name))
        with handle_message_parameters(file=upload, nonce=_nonce(place, f"file:{key}")) as given:
            await self._api.call(
                "POST", _MESSAGES, _ids(place), files=given.files, form=given.multipart
            )

    async def remove_buttons(self, place: Place, message: str) -> None:
        # An edit reads the text for mentions again.
        body = {"components": [], "allowed_mentions": NO_MENTIONS}
        ids = _ids(place) | {"message": message}
        await self._api.call("PATCH", _MESSAGES + "/{message}", ids, json=body)

    async def typing(self, place: Place) -> None:
        await self._api.call("POST", "/channels/{channel_id}/typing", _ids(place))

    async def direct(self, account: str) -> Place:
        room = await self._api.call("POST", "/users/@me/channels", json={"recipient_id": account})
        return Place(room["id"], direct=True)

    async def close(self) -> None:
        await self._api.close()
        await self._downloads.close()

    async def _notify(self, said: Said, notice: str | None) -> None:
        for part in self.parts(notice or "")[:1]:
            await inbound.if_possible(self.send(said.place, part, f"notice:{said.key}"))


def _ids(place: Place) -> dict[str, str]:
    return {"channel_id": place.thread or place.room}  # a thread is a channel of its own


def _nonce(place: Place, key: str) -> str:
    return sha256(f"{place.thread or place.room}:{key}".encode()).hexdigest()[:25]


def _button(button: Button) -> dict[str, Any]:
    label, style = button.label[:LABEL_LENGTH], _STYLES[button.style]
    return {"type": 2, "style": style, "label": label, "custom_id": button.value}
