"""What Discord sends, and the answer to an interaction."""

import re
from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import Struct

from treadle.contracts.channel import Account, Attachment, Place, Pressed, Said
from treadle.contracts.errors import BadInput
from treadle.platforms.chat.adapters.discord.markup import MARKDOWN

NO_MENTIONS: dict[str, Any] = {"parse": []}
NO_PREVIEWS, PRIVATE = 1 << 2, 1 << 6  # a message's flags
COMMAND = {
    "name": "treadle",
    "description": "Talk to the assistant",
    "integration_types": [0],  # installed in a server
    "contexts": [0, 1],  # used there, or in a direct message
    "options": [
        {"type": 3, "name": "text", "description": "What to say", "required": True},
        {"type": 11, "name": "file", "description": "A file to go with it"},
    ],
}

_WRITTEN = (0, 19)  # a message and a reply; other types are Discord's own notices
_DIRECT, _THREADS = 1, (10, 11, 12)  # types of channel
_PING, _COMMAND, _BUTTON = 1, 2, 3  # types of interaction
_PONG, _MESSAGE, _NO_CHANGE = 1, 4, 6  # types of answer


class Room(Struct):
    id: str
    type: int
    parent_id: str | None = None
    last_message_id: str | None = None

    @property
    def place(self) -> Place:
        if self.type in _THREADS and self.parent_id:
            return Place(self.parent_id, self.id)
        return Place(self.id, direct=self.type == _DIRECT)


class _User(Struct):
    id: str
    username: str = ""
    bot: bool = False


class _File(Struct):
    filename: str
    size: int
    url: str
    content_type: str = "application/octet-stream"

    @property
    def attachment(self) -> Attachment:
        return Attachment(self.filename, self.size, self.content_type, self.url)


class _Earlier(Struct):
    id: str
    author: _User | None = None


class Message(Struct):
    id: str
    channel_id: str
    author: _User
    type: int = 0
    guild_id: str | None = None
    webhook_id: str | None = None
    content: str = ""
    attachments: list[_File] = []
    referenced_message: _Earlier | None = None

    @property
    def from_a_person(self) -> bool:
        written = self.type in _WRITTEN and bool(self.content or self.attachments)
        return written and not (self.author.bot or self.webhook_id)

    def said(self, place: Place, names: Collection[str]) -> Said:
        """`names` are the ids of the bot and of its role, which the picker offers beside it."""
        text, mentions = re.subn(rf"<@[!&]?({'|'.join(names)})>", "", self.content)
        earlier = self.referenced_message and self.referenced_message.author
        addressed = place.direct or mentions > 0 or bool(earlier and earlier.id in names)
        files = tuple(file.attachment for file in self.attachments)
        sender = Account(self.author.id, self.author.username)
        return Said(self.id, place, sender, text.strip(), addressed, files)


class _Member(Struct):
    user: _User


class _Option(Struct):
    name: str
    value: Any = None


class _Resolved(Struct):
    attachments: dict[str, _File] = {}


class _Data(Struct):
    name: str = ""
    custom_id: str = ""
    options: list[_Option] = []
    resolved: _Resolved | None = None


class Interaction(Struct):
    type: int
    id: str = ""
    token: str = ""
    channel: Room | None = None
    member: _Member | None = None
    user: _User | None = None
    message: _Earlier | None = None
    data: _Data | None = None

    @property
    def heard(self) -> Said | Pressed | None:
        user = self.member.user if self.member else self.user
        if not (user and self.channel and self.data):
            return None
        place, sender = self.channel.place, Account(user.id, user.username)
        if self.type == _BUTTON and self.message:
            return Pressed(self.id, place, sender, self.data.custom_id, self.message.id)
        if self.type != _COMMAND or self.data.name != COMMAND["name"]:
            return None
        text = "".join(str(each.value) for each in self.data.options if each.name == "text")
        files = self.data.resolved.attachments.values() if self.data.resolved else ()
        return Said(self.id, place, sender, text, True, tuple(file.attachment for file in files))

    def answer(self, notice: str | None) -> dict[str, Any]:
        if self.type == _PING:
            return {"type": _PONG}
        heard = self.heard
        if isinstance(heard, Pressed) and not notice:
            return {"type": _NO_CHANGE}
        # A command leaves no trace in the room, so it is shown again, to its sender alone.
        shown = notice or (f"> {heard.text}" if isinstance(heard, Said) else "Use /treadle.")
        content = next(iter(MARKDOWN.parts(shown)), "...")
        flags = PRIVATE | NO_PREVIEWS
        data = {"content": content, "flags": flags, "allowed_mentions": NO_MENTIONS}
        return {"type": _MESSAGE, "data": data}


def shaped(raw: object, shape: Any) -> Any:
    try:
        return msgspec.convert(raw, shape)
    except msgspec.ValidationError as error:
        raise BadInput(f"Discord's event cannot be read: {error}.") from None
