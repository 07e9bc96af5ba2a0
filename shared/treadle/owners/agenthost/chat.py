"""What the turns of a conversation need beyond those of a run."""

from contextlib import AbstractContextManager
from typing import Protocol

from msgspec.structs import astuple

from treadle.contracts.messages import (
    MOST_REPLY_BYTES,
    ChatTurnFinished,
    TurnFinished,
    TurnRequested,
)
from treadle.contracts.models import Listener
from treadle.contracts.records import changed
from treadle.contracts.store import Blobs
from treadle.contracts.text import clip
from treadle.contracts.turns import AnyOutcome, Completed, Intended, Replied
from treadle.contracts.workspaces import Place
from treadle.owners.agenthost.session import SessionLog


class ChatHost(Protocol):
    async def authorise(self, principal: str) -> None:
        """Raises Unavailable unless they may still use the assistant."""

    async def put_file(self, place: Place, path: str, content: bytes) -> None:
        """It follows no link out of the workspace. Raises WorkFailed."""

    def drafting(self, run: str, session: str) -> AbstractContextManager[Listener]:
        """Takes the text of the session's replies as it is written."""


async def deliver_files(
    host: ChatHost, request: TurnRequested, log: SessionLog, place: Place, blobs: Blobs
) -> None:
    """Not again after a crash, once the agent may have changed them."""
    if request.files and not any(isinstance(step, Intended) for step in log.new_steps):
        for path, blob in request.files.items():
            await host.put_file(place, path, await blobs.get(blob))


async def chat_report(
    report: TurnFinished, outcome: AnyOutcome, log: SessionLog, blobs: Blobs
) -> ChatTurnFinished:
    """`outcome` is as the harness gave it: a reply to a person is more than a task's summary."""
    counts = [step.reply.tokens for step in log.new_steps if isinstance(step, Replied)]
    tokens = counts[-1].input + counts[-1].output if counts and counts[-1] else 0
    made = changed(ChatTurnFinished(*astuple(report)), tokens=tokens)
    if not (isinstance(outcome, Completed) and isinstance(report.outcome, Completed)):
        return made
    text = clip(outcome.summary, MOST_REPLY_BYTES)
    whole = None if text == outcome.summary else await blobs.put(outcome.summary.encode())
    return changed(made, outcome=Completed(text), whole=whole)
