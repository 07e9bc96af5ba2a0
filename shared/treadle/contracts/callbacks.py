"""What a remote sandbox is told to do, and all that it may ask of the gateway.

To give the agent host a new port there, add its methods to TurnCallbacks. To let it send a new
message or journal a new kind of event, add that to SENDABLE or EVENT_KINDS.
"""

from typing import Annotated, Any, Protocol

from msgspec import Meta, Raw

from treadle.contracts.api import Name, Operation
from treadle.contracts.errors import Problem
from treadle.contracts.graph import Spec
from treadle.contracts.journal import Journaled
from treadle.contracts.messages import ChatTurnFinished, TurnFinished, TurnRequested
from treadle.contracts.models import Reply, Speaker, ToolSpec
from treadle.contracts.operations import RunRef
from treadle.contracts.records import Record, View
from treadle.contracts.store import Message, Stored
from treadle.contracts.turns import NeedsBudget
from treadle.contracts.workspaces import CheckResult, WorkspaceSpec

SENDABLE: tuple[type[Message], ...] = (Journaled, TurnFinished, ChatTurnFinished)
EVENT_KINDS = (  # how their names start
    *("turn.", "model.", "tool.", "context.", "command.", "concern."),
    *("message.delivered", "message.acknowledged"),
)

CHUNK_BYTES = 4 * 2**20
MOST_CHUNKS = 512  # of one archive or bundle
MOST_LAYERS = 16

Commit = Annotated[str, Meta(pattern=r"^[0-9a-f]{40}\Z")]
# The names of the parts of one file, in order.
Chunks = Annotated[tuple[Annotated[str, Meta(max_length=1000)], ...], Meta(max_length=MOST_CHUNKS)]


class Tagged(Record, frozen=True):
    """A record with the name of its type."""

    kind: str
    body: Raw


class Refusal(Record, frozen=True):
    """A TreadleError on its way."""

    code: str
    message: str
    problems: tuple[Problem, ...] = ()


class Files(Record, frozen=True):
    """A saved workspace: archives to unpack in order, or in a repository one bundle."""

    layers: Annotated[tuple[Chunks, ...], Meta(max_length=MOST_LAYERS)] = ()
    base: Commit | None = None
    commit: Commit | None = None  # on `base`, or `base` itself


class Layer(Record, frozen=True):
    """Changes to a conversation's workspace."""

    id: Annotated[str, Meta(max_length=64)]  # tells a repeat from the same change made again
    chunks: Chunks


class History(Record, frozen=True):
    """All that a commit needs: a whole bundle of `root`, and a thin one of the rest."""

    root: Commit
    root_bytes: int
    whole: Chunks
    rest: Chunks = ()


class TurnJob(Record, frozen=True, tag=True):
    request: TurnRequested


class CheckJob(Record, frozen=True, tag=True):
    workspace: WorkspaceSpec
    commands: tuple[str, ...]


class PackJob(Record, frozen=True, tag=True):
    workspace: WorkspaceSpec
    paths: tuple[str, ...]


class GitJob(Record, frozen=True, tag=True):
    url: str
    method: str
    arguments: Raw


Job = TurnJob | CheckJob | PackJob | GitJob


class Order(Record, frozen=True):
    """Written to a sandbox, which deletes it as soon as it has read it."""

    gateway: str
    token: str
    job: Job
    heartbeat_seconds: float
    credential: str | None = None  # for a GitJob alone


class Write(Record, frozen=True):
    id: Annotated[str, Meta(pattern=r"^[\w:.@-]{1,200}\Z")]
    value: Raw  # null deletes it
    if_match: Annotated[str, Meta(pattern=r"^[ -~]{1,200}\Z")] | None


class Question(Record, frozen=True):
    """A ModelRequest."""

    system: str
    messages: list[Tagged]
    tools: tuple[ToolSpec, ...]
    max_output_tokens: Annotated[int, Meta(ge=1, le=10**7)]
    speaker: Speaker


class Progress(Record, frozen=True):
    """With neither, the model is still at work: ask again."""

    reply: Reply | None = None
    need: NeedsBudget | None = None


class Callbacks(Protocol):
    """Each can be repeated."""

    async def heartbeat(self) -> None: ...

    async def upload(self, content: bytes) -> str:
        """Returns the chunk's name."""

    async def download(self, name: str) -> bytes: ...

    async def history(self, commit: Commit | None) -> History | None:
        """With no commit, that of the repository's latest root."""

    async def folders(self) -> dict[str, Files]:
        """Without a repository: by task, its own folder and those that it may read."""

    async def done(self, failure: str | None) -> None:
        """The process is ending. If its work has not, that is sent again."""


class TurnCallbacks(Callbacks, Protocol):
    async def get(self, partition: str, id: str) -> Stored[Raw] | None: ...

    async def scan(self, partition: str, prefix: str, after: str, limit: int) -> list[Stored[Raw]]:
        """As for Store."""

    async def commit(
        self, partition: str, writes: list[Write], send: list[Tagged], files: Files | None
    ) -> str:
        """`files` are recorded in the same commit. None leaves them as they were."""

    async def saved(self) -> Files | None:
        """The files as of the session's last commit."""

    async def put_blob(self, start: Chunks, end: bytes) -> str: ...

    async def get_blob(self, digest: str) -> bytes: ...

    async def complete(self, question: Question) -> Progress:
        """With the turn's own model."""

    async def authorise(self, afresh: bool) -> None:
        """As for Guard, of its own run or sender. Unless `afresh`, a recent answer will do."""

    async def verify(self) -> None:
        """As for Guard, about the turn's own site."""

    async def keep(self, files: Files) -> str:
        """Have the commit verified, and kept on the turn's branch."""

    async def layers(self) -> tuple[Layer, ...]:
        """In a conversation: its workspace, to unpack in order."""

    async def add_layer(self, layer: Layer) -> None: ...

    async def merge_layers(self, whole: Layer, through: Layer) -> None:
        """`whole` holds the same as all layers up to `through`, and can take their place."""


class CheckCallbacks(Callbacks, Protocol):
    async def report(self, results: list[CheckResult]) -> None: ...

    async def fail(self, reason: str) -> None: ...


class PackCallbacks(Callbacks, Protocol):
    async def deliver(self, package: Chunks) -> None: ...

    async def fail(self, reason: str) -> None: ...


class GitCallbacks(Callbacks, Protocol):
    async def record(self, commit: Commit, history: History) -> None: ...


PORTS: dict[type, type] = {
    TurnJob: TurnCallbacks,
    CheckJob: CheckCallbacks,
    PackJob: PackCallbacks,
    GitJob: GitCallbacks,
}


class Call(Spec, frozen=True):
    method: Annotated[Name, Meta(description="One of those that the sandbox's job has.")]
    arguments: Annotated[Raw, Meta(description="By name.")]


class Answer(Record, frozen=True):
    value: Raw
    refusal: Refusal | None = None
    nudged: bool = False  # something was written for this turn, which it should look for


class GetOutput(RunRef, frozen=True):
    task: Annotated[Name, Meta(description="The task's id.")]
    part: Annotated[int, Meta(ge=0, le=MOST_CHUNKS * MOST_LAYERS, description="From 0.")] = 0


class OutputPart(View, frozen=True):
    content: bytes
    has_more: bool


CALL_BACK: Operation[Call, Any] = Operation(
    "callbacks.call",
    "POST /callbacks/{method}",
    Call,
    Answer,
    "signed_in",
    "For a sandbox alone, with the token of its turn or check.",
    secret_answer=True,
    toolset=None,
)
GET_OUTPUT = Operation(
    "outputs.get",
    "GET /runs/{run_id}/outputs/{task}",
    GetOutput,
    OutputPart,
    "read",
    "A task's folder, in a run with no repository. Join the parts, and unpack with: tar -xzi",
    toolset=None,
)
