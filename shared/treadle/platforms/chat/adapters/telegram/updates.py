"""What Telegram sends. Only the fields in use are read, so that a new one cannot jam the queue."""

from typing import Any

import msgspec
from msgspec import Struct, field

from treadle.contracts.channel import Account, Attachment, Place, Pressed, Said
from treadle.contracts.errors import BadInput

WANTED = ["message", "callback_query"]
_FILES = ("document", "photo", "video", "audio", "voice", "video_note")
_UNNAMED = {
    "photo": ("photo.jpg", "image/jpeg"),
    "voice": ("voice.ogg", "audio/ogg"),
    "video": ("video.mp4", "video/mp4"),
    "video_note": ("video.mp4", "video/mp4"),
}


class _User(Struct):
    id: int
    is_bot: bool = False
    first_name: str = ""
    username: str = ""


class _Chat(Struct):
    id: int
    type: str


class _Entity(Struct):
    type: str
    offset: int
    length: int
    url: str = ""


class _File(Struct):
    file_id: str
    file_name: str = ""
    file_size: int | None = None
    mime_type: str = ""


class _Message(Struct):
    message_id: int
    chat: _Chat
    sender: _User | None = field(default=None, name="from")
    sender_chat: _Chat | None = None
    message_thread_id: int | None = None
    is_topic_message: bool = False
    reply_to_message: "_Message | None" = None
    forum_topic_created: dict[str, Any] | None = None
    text: str = ""
    entities: list[_Entity] = []
    caption: str = ""
    caption_entities: list[_Entity] = []
    document: _File | None = None
    photo: list[_File] = []  # one picture in several sizes, the largest last
    video: _File | None = None
    audio: _File | None = None
    voice: _File | None = None
    video_note: _File | None = None


class _Query(Struct):
    id: str
    sender: _User = field(name="from")
    message: _Message | None = None
    data: str = ""


class _Update(Struct):
    message: _Message | None = None
    callback_query: _Query | None = None


def heard_in(raw: dict[str, Any], bot: Account) -> Said | Pressed | None:
    try:
        update = msgspec.convert(raw, _Update)
    except msgspec.ValidationError as error:
        raise BadInput(f"Telegram's update cannot be read: {error}.") from None
    if (query := update.callback_query) and (holder := query.message):
        sender = _account(query.sender)
        return Pressed(query.id, _place(holder), sender, query.data, str(holder.message_id))
    message = update.message
    # All who write in the name of a group or a channel share one account.
    if not (message and message.sender) or message.sender.is_bot or message.sender_chat:
        return None
    (text, mentioned), files = _text(message, bot), _attachments(message)
    if not (text or mentioned or files):
        return None
    place, key = _place(message), f"{message.chat.id}:{message.message_id}"
    addressed = place.direct or mentioned or _answers(message.reply_to_message, bot)
    return Said(key, place, _account(message.sender), text, addressed, files)


def _account(user: _User) -> Account:
    return Account(str(user.id), user.username or user.first_name)


def _place(message: _Message) -> Place:
    # Outside a forum, a thread id marks only a chain of replies, and cannot be posted to.
    thread = str(message.message_thread_id) if message.is_topic_message else None
    return Place(str(message.chat.id), thread, direct=message.chat.type == "private")


def _answers(earlier: _Message | None, bot: Account) -> bool:
    if not (earlier and earlier.sender) or earlier.forum_topic_created is not None:
        return False
    return str(earlier.sender.id) == bot.id


def _text(message: _Message, bot: Account) -> tuple[str, bool]:
    """Without the bot's name, and with the addresses that links hide. Offsets count UTF-16."""
    data = bytearray((message.text or message.caption).encode("utf-16-le"))
    name, mentioned = f"@{bot.name}".lower(), False
    entities = message.entities or message.caption_entities
    for entity in sorted(entities, key=lambda each: -each.offset - each.length):
        end = 2 * (entity.offset + entity.length)
        word = data[2 * entity.offset : end].decode("utf-16-le", "replace").lower()
        if entity.type in ("mention", "bot_command") and word.endswith(name):
            del data[end - 2 * len(name) : end]
            mentioned = True
        elif entity.type == "text_link":
            data[end:end] = f" ({entity.url})".encode("utf-16-le")
    return data.decode("utf-16-le", "replace").strip(), mentioned


def _attachments(message: _Message) -> tuple[Attachment, ...]:
    for kind in _FILES:
        if found := getattr(message, kind):
            file = found[-1] if kind == "photo" else found
            name, media_type = _UNNAMED.get(kind, (kind, "application/octet-stream"))
            name, media_type = file.file_name or name, file.mime_type or media_type
            return (Attachment(name, file.file_size, media_type, file.file_id),)
    return ()
