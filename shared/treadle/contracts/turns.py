"""A turn: what is asked of an agent, the steps that it records, and how it ends."""

import traceback
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from hashlib import sha256
from typing import Any, Literal, Protocol

from treadle.contracts.budget import Spend
from treadle.contracts.errors import (
    BadInput,
    PartlyCommitted,
    StaleWrite,
    StorageFailed,
    WorkFailed,
    is_disk_full,
)
from treadle.contracts.graph import TaggedPath
from treadle.contracts.harnesses import HarnessChoice
from treadle.contracts.models import Listener, ModelChoice, Reply, Tokens, ToolResult, ToolSpec
from treadle.contracts.records import Record
from treadle.contracts.text import clip
from treadle.contracts.workspaces import CommandResult, Workspace

REASON_BYTES = 12_000  # of a summary, a question or a failure, outside the transcript
BUILTIN_TOOLS = (
    "append_file", "ask_user", "check_job", "declare_output", "edit_file", "exec", "fail",
    "list_dir", "raise_concern", "read_file", "search", "write_file",
)  # fmt: skip
MOST_CALL_BYTES = 220_000  # of a call that goes to the orchestrator, as JSON


class AgentSpec(Record, frozen=True):
    """Fixed for a whole session."""

    task: str
    attempt: int
    model: ModelChoice
    instructions: str = ""  # the role's, for the system prompt
    reviewer: bool = False  # offered no tool that writes, asks or declares
    unattended: bool = False  # `ask_user` is answered with: state your assumption
    model_calls_per_turn: int = 100
    turn_minutes: float = 60
    command_seconds: float = 600
    # No tool that writes, asks or declares, and a system prompt that leaves the role to
    # `instructions`. A command can still write: give it a workspace whose files are thrown away.
    read_only: bool = False
    # The system prompt is `instructions` and an extension's, with no role and no AGENTS.md.
    own_prompt: bool = False
    tools: tuple[str, ...] | None = None  # of the built-in tools, only these
    relayed: tuple[ToolSpec, ...] = ()  # a call to one suspends the turn, as `Called`
    memory: str | None = None  # a file in the workspace that the system prompt shows
    extensions: str | None = None  # for the host's `Extensions`, which alone reads it
    ask_before: tuple[str, ...] = ()  # patterns of the tools whose calls need approval
    metered: tuple[str, ...] = ()  # which of turns, tool_calls and seconds the run limits
    harness: HarnessChoice | None = None  # None: the built-in loop


class HostedTool(Record, frozen=True):
    """A tool that runs in the agent host. WorkFailed and BadInput are told to the model."""

    spec: ToolSpec
    call: Callable[[dict[str, Any]], Awaitable[str]]
    has_effects: bool = True  # its intent is saved first, and it never runs twice


class Extension(Record, frozen=True):
    tools: tuple[HostedTool, ...] = ()
    instructions: str = ""  # for the system prompt


# Opened each time that a turn starts or goes on, for an agent whose `extensions` is set.
Extensions = Callable[[AgentSpec, Workspace], AbstractAsyncContextManager[Extension]]


class Concern(Record, frozen=True):
    kind: Literal["design", "ops"]
    text: str


class Step(Record, frozen=True, tag_field="step", tag=str.lower):
    time: float  # when it ended, in seconds since 1970


class Input(Step, frozen=True):
    """A user message: the one that opens a turn, or the loop's own correction."""

    text: str
    forked: bool = False  # the steps before it are a copy of another session's
    ended_jobs: tuple[int, ...] = ()  # the background commands whose loss it tells of


class Received(Step, frozen=True):
    """An addressed message. It follows the results of any open calls, unless it opens a turn."""

    message: int
    text: str  # with a heading that says who sent it
    opens_turn: bool = False


class Approved(Step, frozen=True):
    """The call of the last reply that has this id and this content may run."""

    call_id: str
    digest: str


class Charged(Step, frozen=True):
    """A turn, or the last reply's tool calls, paid for from the allowance."""

    amount: Spend


class Replied(Step, frozen=True):
    reply: Reply  # its `tokens` are estimated if the provider gave none
    seconds: float
    seen: tuple[int, ...] = ()  # the messages that this is the first reply to


class FileChange(Record, frozen=True):
    path: str
    before: str | None  # hashes of the content; None if there was no file
    after: str


class Intended(Step, frozen=True):
    """On disk before a tool call has any effect. With no `change`, the call is a command."""

    call_id: str
    change: FileChange | None = None


class FolderNotes(Record, frozen=True):
    """The instructions of a folder, as they were when the agent first touched it."""

    folder: str
    text: str


class Job(Record, frozen=True):
    """A background command."""

    number: int
    running: bool


class Answered(Step, frozen=True):
    tool: str
    result: ToolResult
    seconds: float = 0.0
    concern: Concern | None = None
    output: TaggedPath | None = None
    notes: tuple[FolderNotes, ...] = ()
    job: Job | None = None


class Summarised(Step, frozen=True):
    """One paid call on the way to a summary."""

    text: str
    tokens: Tokens
    seconds: float


class Compacted(Step, frozen=True):
    """From here on the model sees the first input, `summary`, and the steps from `keep_from`.

    One that drops nothing means that the longest messages are clipped.
    """

    summary: str
    keep_from: int  # an index into the session's steps


class Ran(Step, frozen=True):
    """The result of a task's own `run` command."""

    result: CommandResult


class Kept(Step, frozen=True):
    """An outside harness's own record of the conversation up to here."""

    conversation: str  # its id, in that harness
    files: str  # a blob
    summary: str | None = None  # if the turn is complete


AnyStep = (
    Input | Received | Replied | Charged | Approved | Intended | Answered | Summarised | Compacted
    | Ran | Kept
)  # fmt: skip


class Outcome(Record, frozen=True, tag_field="outcome", tag=str.lower):
    pass


class Completed(Outcome, frozen=True):
    summary: str


class Failed(Outcome, frozen=True):
    reason: str
    traceback: str | None = None  # only for an internal error
    retryable: bool = True
    mendable: bool = False  # some changes were refused, which the same agent can put right


def failure_of(error: Exception) -> Failed:
    """Tell an expected failure from an internal error. Trouble with storage is neither."""
    if isinstance(error, StaleWrite | StorageFailed) or is_disk_full(error):
        raise error
    if isinstance(error, WorkFailed | BadInput):
        return Failed(clip(str(error), REASON_BYTES), mendable=isinstance(error, PartlyCommitted))
    reason = f"Internal error: {type(error).__name__}: {error}"
    trace = "".join(traceback.format_exception(error))
    return Failed(clip(reason, REASON_BYTES), clip(trace, REASON_BYTES))


class Stopped(Outcome, frozen=True):
    """The orchestrator cancelled it."""


class Asked(Outcome, frozen=True):
    """Suspends the turn until a person answers."""

    call_id: str
    question: str


class Called(Outcome, frozen=True):
    """Suspends the turn at a call to a relayed tool. It may be answered, or left for good."""

    call_id: str
    tool: str
    arguments: str  # a JSON object, as the model wrote it: not checked against the schema


class NeedsApproval(Outcome, frozen=True):
    """Suspends the turn until the call is approved, or answered with a refusal."""

    call_id: str
    tool: str
    arguments: str  # as they would be used, with the keys in order
    standing: bool = False  # set by the orchestrator alone: the project always allows it

    @property
    def digest(self) -> str:
        return sha256(f"{self.tool}\n{self.arguments}".encode()).hexdigest()


class Paused(Outcome, frozen=True):
    """Suspends the turn, as the orchestrator asked."""


class NeedsBudget(Outcome, frozen=True):
    """Suspends the turn until it is granted at least `least`."""

    least: Spend
    wanted: Spend


class Interrupted(Outcome, frozen=True):
    """Suspends the turn until the run is resumed: a provider is down, or refuses us."""

    reason: str


AnyOutcome = (
    Completed | Failed | Stopped | Asked | Called | NeedsApproval | Paused | NeedsBudget
    | Interrupted
)  # fmt: skip


class TurnLog(Protocol):
    """A session's record, as a harness sees it."""

    @property
    def steps(self) -> Sequence[AnyStep]:
        """The whole session, with what was just added."""

    @property
    def turn_start(self) -> int:
        """The index of this turn's opening Input."""

    @property
    def left(self) -> Spend:
        """The allowance, less what each step added under it has used."""

    @property
    def pausing(self) -> bool:
        """The turn is asked to end as Paused, before its next step."""

    @property
    def listener(self) -> Listener | None:
        """Whoever wants the text of replies as it arrives."""

    def add(self, step: AnyStep) -> None:
        """Append a step. It is stored with the next `save`, or soon after, or as the turn ends."""

    async def save(self) -> None:
        """Wait until every added step is on disk. StaleWrite if this turn was fenced out."""


class Harness(Protocol):
    async def __call__(self, agent: AgentSpec, log: TurnLog, workspace: Workspace) -> AnyOutcome:
        """Carry the turn on from wherever `log` ends: starting and recovering are one path.

        A person's answer is in the log as the Answered step of its `ask_user` call. The caller
        holds `turn_minutes`, and turns WorkFailed and Unavailable into outcomes.
        """
