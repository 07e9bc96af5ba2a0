"""Where a session stands, folded from its steps one at a time."""

from collections import Counter

from treadle.agent.context import Context
from treadle.contracts.models import Reply, ToolCall, ToolResult, UserText
from treadle.contracts.turns import (
    Answered,
    AnyStep,
    Approved,
    Charged,
    Compacted,
    Input,
    Intended,
    Received,
    Replied,
    Summarised,
)

OUTCOME_UNKNOWN = (
    "This call was interrupted, and its outcome is unknown: it may have run fully, in part or not "
    "at all. It was not run again. Check the state of the workspace before you repeat it."
)
NOT_RUN = "The turn ended at or before this call, so it has no result."


class History:
    def __init__(self, context: Context, turn_start: int) -> None:
        self.replies = 0
        self.summaries: tuple[str, ...] = ()  # paid for, towards a compaction not yet made
        self.just_compacted = False

        # The last reply, while the loop has yet to deal with it.
        self.open_reply: Reply | None = None
        self.unanswered: dict[str, ToolCall] = {}
        self.intents: dict[str, Intended] = {}
        self.approved: dict[str, str] = {}  # digests, by call
        self.calls_paid = False
        self._results: dict[str, ToolResult] = {}
        self._reply_index = 0

        self.unseen: list[int] = []  # messages that the model has not replied to
        self._held: list[UserText] = []  # those that wait for the open reply's results

        self.notes: dict[str, int] = {}  # the length of those that were given, by folder
        self._new_notes: list[UserText] = []
        self.last_job = 0
        self.running_jobs: frozenset[int] = frozenset()  # as far as the model knows

        # This turn only.
        self.image_bytes = 0
        self.turn_paid = False
        self.replies_in_turn = 0
        self.replies_without_action = 0  # in a row
        self.failures: dict[tuple[str, str], int] = {}  # by call, since anything new was tried
        self.reported: Counter[str] = Counter()  # "output", and each kind of concern

        self._context = context
        self._turn_start = turn_start
        self._index = 0

    def take(self, step: AnyStep) -> None:
        match step:
            case Replied():
                self._open(step.reply)
            case Intended() if call := self.unanswered.get(step.call_id):
                self.intents[call.id] = step
                if (call.name, call.arguments) not in self.failures:
                    self.failures.clear()
            case Answered() if self.unanswered.pop(step.result.call_id, None):
                self._answer(step)
            case Input():
                if step.forked:
                    self.unseen.clear()  # only their addressee acknowledges them
                self.running_jobs = self.running_jobs.difference(step.ended_jobs)
                self._close()
                self._context.append(self._index, UserText(step.text))
            case Received():
                self.unseen.append(step.message)
                self._held.append(UserText(step.text))
                if step.opens_turn or not self.unanswered:
                    self._close()
            case Approved():
                self.approved[step.call_id] = step.digest
            case Charged():
                self.turn_paid |= bool(step.amount.turns)
                self.calls_paid |= bool(step.amount.tool_calls)
            case Compacted():
                self._context.compact(step)
        self.summaries = (*self.summaries, step.text) if isinstance(step, Summarised) else ()
        self.just_compacted = isinstance(step, Compacted)
        if self._index == self._turn_start:
            self.replies_in_turn = self.replies_without_action = self.image_bytes = 0
            self.failures.clear()
            self.reported.clear()
            self.turn_paid = False
        self._index += 1

    def _open(self, reply: Reply) -> None:
        self._close()
        self.open_reply, self._reply_index = reply, self._index
        self.unanswered = {call.id: call for call in reply.calls}
        self.approved.clear()
        self.unseen.clear()
        self.calls_paid = False
        self.replies += 1
        self.replies_in_turn += 1
        acts = reply.calls and not reply.cut_off
        self.replies_without_action = 0 if acts else self.replies_without_action + 1
        if not reply.calls and not reply.text.strip():
            # Providers refuse an empty message.
            reply = Reply("(no reply)", tokens=reply.tokens, images_refused=reply.images_refused)
        self._context.append(self._index, reply)

    def _answer(self, step: Answered) -> None:
        self._results[step.result.call_id] = step.result
        if step.concern:
            self.reported[step.concern.kind] += 1
        if step.output:
            self.reported["output"] += 1
        if step.result.image:
            self.image_bytes += len(step.result.image.data)
        for notes in step.notes:
            self.notes[notes.folder] = len(notes.text)
            self._new_notes.append(UserText(notes.text))
        if job := step.job:
            self.last_job = max(self.last_job, job.number)
            known = self.running_jobs
            self.running_jobs = known | {job.number} if job.running else known - {job.number}
        if not self.unanswered:
            self._close()

    def _close(self) -> None:
        if self.open_reply:
            self._give_results(self.open_reply)
        while self._held:
            self._context.append(self._index, self._held.pop(0))

    def _give_results(self, reply: Reply) -> None:
        """Give each call of the open reply its result, in order, even if its turn was stopped."""
        failed = set()
        for call in reply.calls:
            result = self._results.get(call.id) or ToolResult(
                call.id, OUTCOME_UNKNOWN if call.id in self.intents else NOT_RUN, is_error=True
            )
            self._context.append(self._reply_index, result)
            if result.is_error:
                failed.add((call.name, call.arguments))
        while self._new_notes:
            self._context.append_for_good(self._reply_index, self._new_notes.pop(0))
        for key in failed:
            self.failures[key] = self.failures.get(key, 0) + 1
        self.open_reply = None
        self.unanswered.clear()
        self.intents.clear()
        self._results.clear()
