"""Conversations with a model, in a form that belongs to no provider."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, Protocol

from msgspec import Meta

from treadle.contracts.records import Record, changed

Rate = Annotated[float, Meta(ge=0)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
ImageType = Literal["image/png", "image/jpeg", "image/gif", "image/webp"]


class Price(Record, frozen=True, forbid_unknown_fields=True):
    """US dollars for a million tokens. A missing cache rate is the input rate."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    # Some models charge more for the whole call once its input passes a size.
    long_from: int | None = None
    long: "Price | None" = None


class ModelChoice(Record, frozen=True):
    """A model and the facts about it, pinned when the run is accepted."""

    provider: str
    name: str
    context_window: int
    max_output_tokens: int
    price: Price | None = None
    credential: str | None = None  # a secret's name, never its value
    project: str | None = None  # whose secret `credential` is; None: the operator's
    endpoint: str | None = None  # a fingerprint, if calls may go nowhere else
    effort: Effort | None = None  # None: nothing is sent, and the provider decides
    thinking_output_tokens: int | None = None  # the output cap at a high effort, if it is higher
    images: bool = True  # False if it is known to take none

    def at_effort(self, effort: Effort | None) -> "ModelChoice":
        """Reasoning counts against the output cap, so a high effort gets more room."""
        roomy = self.thinking_output_tokens if effort in ("high", "xhigh", "max") else None
        return changed(self, effort=effort, max_output_tokens=roomy or self.max_output_tokens)

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}"


class Tokens(Record, frozen=True):
    input: int = 0  # all of it, with what was read from or written to the cache
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0  # the part of the output that was spent on thinking, if it is told


class ToolSpec(Record, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]  # JSON Schema


class ToolCall(Record, frozen=True):
    id: str  # never empty, and unique in its reply
    name: str
    arguments: str  # as the model wrote them: perhaps not JSON


class UserText(Record, frozen=True):
    text: str


class Reply(Record, frozen=True):
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    tokens: Tokens | None = None  # None when the provider did not count
    cut_off: bool = False  # by the output limit: its calls must not run
    opaque: Any = None  # what the provider wants back untouched; only its client reads this
    images_refused: str | None = None  # what the server said; it was then asked without any


class Image(Record, frozen=True):
    media_type: ImageType
    data: bytes
    width: int
    height: int

    @property
    def tokens(self) -> int:
        """Providers count by area, and scale a large picture down. Some have a flat rate."""
        return min(max(self.width * self.height // 750, 1120), 4784)


class ToolResult(Record, frozen=True):
    call_id: str
    text: str
    is_error: bool = False
    image: Image | None = None


ChatMessage = UserText | Reply | ToolResult


def images_in(messages: Sequence[ChatMessage]) -> list[Image]:
    return [it.image for it in messages if isinstance(it, ToolResult) and it.image]


def without_images(messages: Sequence[ChatMessage], complaint: str) -> list[ChatMessage]:
    """Each result that holds a picture becomes a tool error."""
    text = (
        "This picture cannot be shown: the model takes no images, or one of them is damaged. "
        f"Go on without it, or inspect it with exec. {complaint}"
    )
    return [
        ToolResult(it.call_id, text, True) if isinstance(it, ToolResult) and it.image else it
        for it in messages
    ]


class Speaker(Record, frozen=True):
    """Who is asking. The script provider picks its reply by this."""

    task: str
    attempt: int = 1
    reviewer: bool = False
    replies_so_far: int = 0  # in this session, summaries aside
    summarising: bool = False


class ModelRequest(Record, frozen=True):
    system: str
    messages: Sequence[ChatMessage]
    tools: tuple[ToolSpec, ...]
    max_output_tokens: int
    speaker: Speaker


class Listener(Protocol):
    """Hears a reply's text as it arrives. Its methods must neither block nor raise."""

    def write(self, text: str) -> None: ...

    def restart(self) -> None:
        """The try failed: what was written since the last `end` is void."""

    def end(self) -> None:
        """The reply is whole. If it called tools, another will follow."""


class Models(Protocol):
    # Gives a project secret's value, by project and name, for each call that is paid with one.
    redeem: Callable[[str, str], Awaitable[str]] | None

    def providers(self) -> Mapping[str, bool | None]:
        """For each, whether the operator's set-up can call it. None if it takes no key."""

    def full_name(self, name: str) -> str:
        """As `provider:name`. It reads no file and needs no key."""

    def choose_for(self, project: str, name: str, secret: str | None) -> ModelChoice:
        """Like `choose`, with the endpoint pinned, and paid with a project's secret if named."""

    def choose(self, name: str, anthropic_credential: str | None = None) -> ModelChoice:
        """Resolve `provider:name` or a bare name. BadInput if it or its key is missing."""

    async def complete(
        self, model: ModelChoice, request: ModelRequest, listener: Listener | None = None
    ) -> Reply:
        """One whole reply, after any retries.

        Raises Unavailable (an outage, a refused key, an unknown model), ContextOverflow, or
        WorkFailed (the provider refuses this request and always would).
        """
