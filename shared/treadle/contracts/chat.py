"""Conversations with the assistant. See docs/assistant.md.

A conversation's id is the `run` of its messages and its journal.
"""

from collections.abc import Awaitable, Callable
from datetime import datetime
from hashlib import sha256
from typing import Annotated, Literal, Protocol

import msgspec
from msgspec import Meta

from treadle.contracts.access import Location
from treadle.contracts.api import Caller, Cursor, Name, Operation, PageSize, Scope
from treadle.contracts.channel import Place
from treadle.contracts.errors import TooLarge
from treadle.contracts.graph import Spec
from treadle.contracts.messages import CONVERSATION_PREFIX
from treadle.contracts.records import Record, View
from treadle.contracts.runs import GateKind
from treadle.contracts.store import Blobs, Message
from treadle.contracts.text import inert

OWNER = "channels"
DEFAULT_CONVERSATION = "main"
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
MOST_TEXT = 100_000  # characters in one message
MOST_FILES = 10  # on one message
MOST_FILE_BYTES = 20_000_000
ACTING_SCOPES: frozenset[Scope] = frozenset(("read", "write"))

InputKind = Literal["person", "schedule", "heartbeat", "subagent"]
# `reply` ends a turn, and `failure` ends one that could not be answered. `note` is said on the way.
# `notice` comes from no model: a followed run's news, or a result that is only for who asked.
OutputKind = Literal["reply", "failure", "note", "notice"]


class Address(Record, frozen=True):
    channel: str  # its name in the settings
    place: Place


def _conversation_id(*parts: object) -> str:
    return CONVERSATION_PREFIX + sha256(msgspec.json.encode(parts)).hexdigest()[:28]


def conversation_at(address: Address, principal: str) -> str:
    """A direct one is its principal's, so an account that is paired anew starts afresh."""
    place = address.place
    reader = principal if place.direct else None
    return _conversation_id("place", address.channel, place.room, place.thread, reader)


def conversation_named(principal: str, name: str) -> str:
    return _conversation_id("name", principal, name.lower())


class Origin(Record, frozen=True):
    """Who speaks, and where. Keep it to speak there again later, as a schedule does."""

    conversation: str
    sender: Caller  # a principal and scopes; what they may do is checked at each use
    sender_name: str = ""
    address: Address | None = None  # None: it is read through the API, and nothing is delivered
    account: str | None = None  # the sender's on that channel
    project: str | None = None  # that the place is bound to, and the default for tools
    title: str = ""  # of a named conversation
    repository: str | None = None  # for runs in the `local` project

    @property
    def shared(self) -> bool:
        return bool(self.address and not self.address.place.direct)

    @property
    def acting(self) -> Caller:
        """The sender, as a model acts for them. Without `approve`, no run merges unasked."""
        sender = self.sender
        return Caller(sender.principal, sender.scopes & ACTING_SCOPES, credential=sender.credential)

    def may_show(self, project: str) -> bool:
        """Whether all who read the conversation, and so its model, may learn of this project."""
        return not self.shared or project == self.project


def named_origin(caller: Caller, name: str, project: str | None = None) -> Origin:
    id = conversation_named(caller.principal, name)
    scopes = ACTING_SCOPES if caller.operator else caller.scopes
    sender = Caller(caller.principal, scopes, credential=caller.credential)
    return Origin(id, sender, project=project, title=name.lower())


class ChatFile(View, frozen=True):
    name: str  # as it was given, so not a safe path
    blob: str
    size: int
    media_type: str = "application/octet-stream"


def require_file_fit(name: str, size: int) -> None:
    if size > MOST_FILE_BYTES:
        most = f"{MOST_FILE_BYTES // 10**6} MB"
        raise TooLarge(f'"{inert(name[:200])}" is over {most}, the limit for a file in a chat.')


async def stored_file(
    blobs: Blobs, name: str, data: bytes, media_type: str | None = None
) -> ChatFile:
    from mimetypes import guess_type

    require_file_fit(name, len(data))
    media_type = media_type or guess_type(name)[0] or "application/octet-stream"
    return ChatFile(name, await blobs.put(data), len(data), media_type)


class Inbound(Record, frozen=True):
    origin: Origin
    key: str  # any text: a second input with it in this conversation is dropped
    text: str
    kind: InputKind = "person"
    files: tuple[ChatFile, ...] = ()
    may_stay_silent: bool = False  # with nothing to say, nothing is delivered


class Taken(View, frozen=True):
    conversation_id: str
    number: int  # of the message in its conversation
    repeat: bool


class Standing(Record, frozen=True):
    """Of one input."""

    state: Literal["pending", "answered", "failed"]
    reason: str = ""


class Conversations(Protocol):
    # Gives an origin that has an address its sender's present scopes and its place's present
    # project. Raises Unauthenticated if the account is no longer theirs.
    refresh: Callable[[Origin], Awaitable[Origin]]

    async def accept(self, inbound: Inbound) -> Taken:
        """Returns once it is on disk. Its turn follows by itself, after those before it.

        Nothing is stored if it raises: Overloaded (the queue is full), TooLarge, BadInput (it is
        empty, or no model is set up), Unauthenticated (the sender is disabled or unpaired) or
        Forbidden (they are in no project).
        """

    async def checked(self, origin: Origin) -> Origin:
        """As it stands now. Raises Unauthenticated or Forbidden, as `accept` would."""

    async def standing(self, conversation: str, key: str) -> Standing | None: ...

    async def stop(self, conversation: str) -> int:
        """Stop its turn and sub-agents, and drop what waits. Returns how many of those."""

    async def read_file(self, conversation: str, path: str) -> bytes:
        """From its workspace. Raises NotFound or TooLarge."""

    async def exists(self, conversation: str) -> bool: ...

    async def is_busy(self, conversation: str) -> bool:
        """Whether an input is being answered, or waits to be."""

    async def announce(
        self, origin: Origin, key: str, text: str, project: str | None = None
    ) -> None:
        """Say something with no model call, once for each key. `project`: the one it tells of."""

    async def follow(self, origin: Origin, run: str) -> None:
        """Have the run's gates and its end told there, for as long as the sender may read it."""


class GateOffer(Record, frozen=True):
    id: str
    kind: GateKind


class Delivery(Message, frozen=True):
    """Something to say on a channel. Those of a conversation are sent in the order of `number`."""

    number: int  # unique in the conversation, so that a repeat is known
    origin: Origin  # who asked, and where; it has an address
    kind: OutputKind
    text: str  # Markdown; it may be empty if there are files
    files: tuple[ChatFile, ...] = ()
    gate: GateOffer | None = None
    project: str | None = None  # that it tells of

    @property
    def key(self) -> str:
        return f"{self.run}:out"  # so that a slow platform holds up no turn

    @property
    def private(self) -> bool:
        """It goes to `origin.account` by direct message. The conversation has no record of it."""
        return bool(self.project and not self.origin.may_show(self.project))


class Typing(Message, frozen=True):
    """A person's message is being answered. That lasts while `Conversations.is_busy`."""

    address: Address

    @property
    def key(self) -> str:
        return f"{self.run}:typing"


ConversationName = Annotated[
    str,
    Meta(
        pattern=NAME_PATTERN,
        description="Your name for it: up to 64 letters, digits, dots, dashes and underscores.",
    ),
]
Position = Annotated[
    str, Meta(pattern=r"^[0-9]{0,12}$", description="Only messages after this number.")
]


class Upload(Spec, frozen=True):
    name: Annotated[Name, Meta(description="The file's name.")]
    content: Annotated[bytes, Meta(description="In base64.")]


class ConversationRef(Spec, frozen=True):
    conversation: ConversationName


class SendChat(ConversationRef, frozen=True):
    text: Annotated[str, Meta(max_length=MOST_TEXT, description="What to say.")]
    files: Annotated[
        tuple[Upload, ...], Meta(max_length=MOST_FILES, description="Put in its workspace.")
    ] = ()
    project: Annotated[Name | None, Meta(description="Where it starts runs by default.")] = None
    repo: Annotated[Location | None, Meta(description="For runs in the `local` project.")] = None


class ReadChat(ConversationRef, frozen=True):
    cursor: Position = ""
    limit: PageSize = 50
    backwards: Annotated[
        bool, Meta(description="The page before `cursor`, or with none, the latest page.")
    ] = False


class FollowChat(ConversationRef, frozen=True):
    cursor: Position = ""
    mark: Annotated[
        Annotated[str, Meta(max_length=100)] | None,
        Meta(description='To hear of progress too: "" at first, then `mark` of the last answer.'),
    ] = None
    seconds: Annotated[float, Meta(ge=0, le=25, description="The longest to wait.")] = 20


class ChatLine(View, frozen=True):
    number: int
    time: datetime
    kind: Literal[InputKind, OutputKind]
    text: str
    files: tuple[ChatFile, ...] = ()
    answers: int | None = None  # the number of the input that it belongs to
    run_id: str | None = None
    gate_id: str | None = None


class ChatPage(View, frozen=True):
    messages: list[ChatLine]  # the oldest first
    next_cursor: str
    has_more: bool


class ChatNews(ChatPage, frozen=True):
    answering: bool  # an input is being answered, or waits to be
    subagents: int  # at work
    draft: str  # what the model has written of its next message, if this host runs it
    mark: str


class ListChats(Spec, frozen=True):
    cursor: Cursor = ""
    limit: PageSize = 50


class ChatSummary(View, frozen=True):
    conversation: str
    conversation_id: str
    messages: int
    updated: datetime
    answering: bool
    cost_usd: float | None  # null if a model's price is unknown


class ChatList(View, frozen=True):
    conversations: list[ChatSummary]
    next_cursor: str
    has_more: bool


class ChatFileRef(ConversationRef, frozen=True):
    number: Annotated[int, Meta(ge=1, le=10**12, description="The message's.")]
    index: Annotated[int, Meta(ge=0, le=1000, description="Which of its files, from 0.")]


class ChatDownload(View, frozen=True):
    name: str
    media_type: str
    content: bytes


class ChatStopped(View, frozen=True):
    stopped: int  # turns, sub-agents and waiting messages


SEND_CHAT = Operation(
    "chat.send",
    "POST /chat/{conversation}/messages",
    SendChat,
    Taken,
    "signed_in",
    "Say something to the assistant, in a conversation of your own. Read its reply by chat.follow.",
    toolset=None,
)
READ_CHAT = Operation(
    "chat.history",
    "GET /chat/{conversation}/messages",
    ReadChat,
    ChatPage,
    "signed_in",
    "A page of one of your conversations with the assistant.",
    toolset=None,
)
FOLLOW_CHAT = Operation(
    "chat.follow",
    "GET /chat/{conversation}/news",
    FollowChat,
    ChatNews,
    "signed_in",
    "Wait until one of your conversations has new messages or, with `mark`, makes any progress.",
    toolset=None,
)
LIST_CHATS = Operation(
    "chat.list",
    "GET /chat",
    ListChats,
    ChatList,
    "signed_in",
    "Your conversations with the assistant, by name.",
    toolset=None,
)
GET_CHAT_FILE = Operation(
    "chat.file",
    "GET /chat/{conversation}/messages/{number}/files/{index}",
    ChatFileRef,
    ChatDownload,
    "signed_in",
    "A file that came with a message in one of your conversations.",
    toolset=None,
)
STOP_CHAT = Operation(
    "chat.stop",
    "POST /chat/{conversation}/stop",
    ConversationRef,
    ChatStopped,
    "signed_in",
    "Stop the assistant's turn and its sub-agents, and drop waiting messages. Runs go on.",
    toolset=None,
)
