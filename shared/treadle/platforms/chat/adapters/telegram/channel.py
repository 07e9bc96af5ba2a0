"""One Telegram bot."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from aiogram import methods, types
from yarl import URL

from treadle.contracts.channel import (
    Account,
    Attachment,
    Bookmark,
    Button,
    File,
    Intake,
    Place,
    Pressed,
    Said,
    Secrets,
    TelegramSettings,
    Undeliverable,
)
from treadle.contracts.errors import BadInput, TooLarge, Unavailable
from treadle.contracts.hooks import HookReply, HookRequest
from treadle.platforms.chat import inbound, remote
from treadle.platforms.chat.adapters.telegram.api import Api, GetRawUpdates
from treadle.platforms.chat.adapters.telegram.markup import HTML
from treadle.platforms.chat.adapters.telegram.updates import WANTED, heard_in

POLL_SECONDS = 25
PATIENCE_SECONDS = 1.0  # with a slow input, before looking for those behind it
ALERT_LENGTH = 200


async def open_telegram(settings: TelegramSettings, secrets: Secrets) -> "Telegram":
    url = remote.checked_url("api_url", settings.api_url)
    token = await remote.secret(secrets, "bot_token", settings.bot_token)
    if settings.mode == "connect":
        return Telegram(url, token, None)
    secret = await remote.secret(secrets, "webhook_secret", settings.webhook_secret)
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,256}", secret):
        raise BadInput(
            "The secret for webhook_secret must be 16 to 256 letters, digits, _ or -. "
            "Make one with: openssl rand -hex 32"
        )
    return Telegram(url, token, secret)


class Telegram:
    answers_with_notices = False
    typing_seconds = 5.0

    def __init__(self, url: URL, token: str, webhook_secret: str | None) -> None:
        self._url, self._api, self._secret = url, Api(url, token), webhook_secret
        self.listens = webhook_secret is None
        self._bot = Account("")

    async def check(self) -> str:
        me = await self._api.call(methods.GetMe())
        self._bot = Account(str(me.id), me.username or "")
        return self._bot.name

    async def listen(self, intake: Intake, bookmark: Bookmark) -> None:
        """Asking with a later offset is the acknowledgement, so it stays at the first unstored."""
        await inbound.connecting(self.check)
        lanes, offset = inbound.Lanes(), None
        seen: set[int] = set()
        unstored: set[int] = set()

        async def store(number: int, heard: Said | Pressed) -> None:
            notice = await inbound.hand_over(intake, heard)
            unstored.remove(number)
            await self._notify(heard, notice)

        try:
            while True:
                batch = await inbound.connecting(partial(self._poll, offset))
                updates = {update["update_id"]: update for update in batch}
                for number in sorted(updates.keys() - seen):
                    if heard := inbound.if_readable(heard_in, updates[number], self._bot):
                        unstored.add(number)
                        lanes.add(heard.place, partial(store, number, heard))
                seen = set(updates)
                await lanes.drain(PATIENCE_SECONDS)
                # Telegram may start its numbers afresh after a quiet week, so none is kept.
                offset = min(unstored, default=max(seen) + 1) if seen else None
        finally:
            await lanes.close()

    async def _poll(self, offset: int | None) -> list[dict[str, Any]]:
        method = GetRawUpdates(offset=offset, timeout=POLL_SECONDS, allowed_updates=WANTED)
        try:
            return await self._api.call(method, POLL_SECONDS + remote.CALL_SECONDS)
        except Unavailable as error:
            if "webhook is active" not in str(error):
                raise
        raise BadInput(
            "Telegram sends this bot's messages to a webhook, which another server may rely on. "
            'Set mode to "webhook", use another bot, or register this channel to remove it.'
        )

    async def receive(self, request: HookRequest, intake: Intake) -> HookReply:
        if not self._secret:
            raise inbound.no_webhooks()
        given = request.headers.get("x-telegram-bot-api-secret-token", "")
        if not inbound.same_secret(given, self._secret):
            raise inbound.wrong_signature("webhook_secret")
        update = inbound.decoded(request.body, dict[str, Any])
        if not self._bot.id:
            await self.check()
        # A refusal would have Telegram repeat it, and hold back the rest of its chat.
        if heard := inbound.if_readable(heard_in, update, self._bot):
            await self._notify(heard, await intake(heard))
        return HookReply()

    async def register(self, url: str) -> str:
        if self.listens:
            await self._api.call(methods.DeleteWebhook())
            return "The bot has no webhook now, so it can be polled."
        method = methods.SetWebhook(url=url, secret_token=self._secret, allowed_updates=WANTED)
        await self._api.call(method)
        return f"Telegram now sends the bot's messages to {url}."

    async def download(self, attachment: Attachment, most_bytes: int) -> bytes:
        remote.check_size(attachment, attachment.size, most_bytes)
        try:
            file = await self._api.call(methods.GetFile(file_id=attachment.source))
        except Undeliverable as error:
            if "too big" not in str(error):
                raise
            raise TooLarge("Telegram lets a bot fetch no file over 20 MB.") from None
        data, _ = await remote.fetch(
            self._api.http,
            "Telegram",
            self._api.file_url(file.file_path or ""),
            lambda url: {} if remote.same_origin(url, self._url) else None,
            attachment,
            most_bytes,
        )
        return data

    def parts(self, markdown: str) -> list[str]:
        return HTML.parts(markdown)

    async def send(self, place: Place, part: str, key: str, buttons: Sequence[Button] = ()) -> str:
        row = [types.InlineKeyboardButton(text=b.label, callback_data=b.value) for b in buttons]
        method = methods.SendMessage(
            **_address(place),
            text=part,
            parse_mode="HTML",
            link_preview_options=types.LinkPreviewOptions(is_disabled=True),
            reply_markup=types.InlineKeyboardMarkup(inline_keyboard=[row]) if row else None,
        )
        return str((await self._api.call(method)).message_id)

    async def has_sent(self, place: Place, key: str) -> bool:
        return False  # a bot cannot read what it has sent

    async def send_file(self, place: Place, file: File, key: str) -> None:
        document = types.BufferedInputFile(file.data, remote.header_safe(file.name))
        await self._api.call(methods.SendDocument(**_address(place), document=document))

    async def remove_buttons(self, place: Place, message: str) -> None:
        method = methods.EditMessageReplyMarkup(chat_id=place.room, message_id=int(message))
        try:
            await self._api.call(method)
        except Undeliverable as error:
            if "not modified" not in str(error):
                raise

    async def typing(self, place: Place) -> None:
        await self._api.call(methods.SendChatAction(**_address(place), action="typing"))

    async def direct(self, account: str) -> Place:
        return Place(account, direct=True)

    async def close(self) -> None:
        await self._api.http.close()

    async def _notify(self, heard: Said | Pressed, notice: str | None) -> None:
        if isinstance(heard, Pressed):  # the button spins until it is answered
            text = notice and notice[:ALERT_LENGTH]
            method = methods.AnswerCallbackQuery(
                callback_query_id=heard.key, text=text, show_alert=bool(text)
            )
            await inbound.if_possible(self._api.call(method))
            return
        for part in self.parts(notice or "")[:1]:
            await inbound.if_possible(self.send(heard.place, part, heard.key))


def _address(place: Place) -> dict[str, Any]:
    return {"chat_id": place.room, "message_thread_id": int(place.thread) if place.thread else None}
