"""What Slack sends, which is the same by socket and by webhook."""

from typing import Any

import msgspec
from msgspec import Struct

from treadle.contracts.channel import Account, Attachment, Place, Pressed, Said
from treadle.contracts.errors import BadInput
from treadle.platforms.chat.adapters.slack.mrkdwn import as_typed

_FROM_PEOPLE = (None, "file_share", "thread_broadcast", "me_message")


class _File(Struct):
    id: str
    name: str | None = None
    size: int | None = None
    mimetype: str | None = None


class _Message(Struct):
    channel: str
    user: str
    ts: str
    text: str = ""
    thread_ts: str | None = None
    parent_user_id: str | None = None
    files: list[_File] = []


class _Named(Struct):
    id: str
    username: str = ""


class _Holder(Struct):
    ts: str
    thread_ts: str | None = None


class _Action(Struct):
    action_ts: str
    value: str = ""


class _Press(Struct):
    user: _Named
    channel: _Named
    message: _Holder
    actions: tuple[_Action]


def heard_in(payload: dict[str, Any], bot: str) -> Said | Pressed | None:
    try:
        if payload.get("type") == "block_actions":
            return _pressed(msgspec.convert(payload, _Press))
        event = msgspec.convert(payload.get("event", {}), dict[str, Any])
        # A mention also comes as app_mention, which would only repeat the message.
        if event.get("type") != "message" or event.get("subtype") not in _FROM_PEOPLE:
            return None
        if event.get("bot_id") or event.get("user") in (bot, "USLACKBOT"):
            return None
        return _said(msgspec.convert(event, _Message), bot)
    except msgspec.ValidationError as error:
        raise BadInput(f"Slack's event cannot be read: {error}.") from None


def _said(message: _Message, bot: str) -> Said:
    place = _place(message.channel, message.ts, message.thread_ts)
    mention = f"<@{bot}>"
    return Said(
        f"{message.channel}:{message.ts}",
        place,
        Account(message.user),
        as_typed(message.text.replace(mention, "")).strip(),
        place.direct or mention in message.text or message.parent_user_id == bot,
        tuple(
            Attachment(f.name or f.id, f.size, f.mimetype or "application/octet-stream", f.id)
            for f in message.files
        ),
    )


def _pressed(press: _Press) -> Pressed:
    (action,), user, message = press.actions, press.user, press.message
    place = _place(press.channel.id, message.ts, message.thread_ts)
    key = f"press:{user.id}:{action.action_ts}"
    return Pressed(key, place, Account(user.id, user.username), action.value, message.ts)


def _place(room: str, ts: str, thread: str | None) -> Place:
    """In a shared room, a message outside any thread begins one."""
    if room.startswith("D"):
        return Place(room, thread, direct=True)
    return Place(room, thread or ts)
