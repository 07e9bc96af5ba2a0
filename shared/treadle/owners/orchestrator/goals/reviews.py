"""A reviewer's verdict. A change request goes back to the authors a bounded number of times."""

from collections.abc import Collection, Iterator

from treadle.contracts.errors import Problem
from treadle.contracts.models import ToolResult
from treadle.contracts.planning import Workflow
from treadle.contracts.records import changed
from treadle.contracts.runs import ReviewEvidence
from treadle.contracts.text import clip
from treadle.contracts.turns import Called, Completed, Failed
from treadle.graphs.faults import Fault
from treadle.owners.orchestrator import briefing
from treadle.owners.orchestrator.decision import Decision
from treadle.owners.orchestrator.documents import TaskState
from treadle.owners.orchestrator.goals import tools
from treadle.owners.orchestrator.goals.reading import authors_of, current
from treadle.owners.orchestrator.goals.tools import Verdict
from treadle.owners.orchestrator.rules import tasks
from treadle.planning.rules import count_faults, unknown

MOST_CHANGES = 10
KEPT_BYTES, REQUEST_BYTES = 1_000, 4_000
NO_VERDICT = Problem("no_verdict", "", f"A review ends with a call to {tools.GIVE_VERDICT}.")


def receive(decision: Decision, task: TaskState, outcome: Completed | Called) -> None:
    authors = [author.id for author in authors_of(decision.state, task.id)]
    read: Verdict | tuple[Problem, ...] = (NO_VERDICT,)
    if isinstance(outcome, Called):
        read = tools.read_call(Verdict, lambda it: _faults(it, authors), outcome.arguments)
    if not isinstance(read, tuple):
        _act_on(decision, task, read, authors[-1])
    elif task.bounces == tools.MOST_REPAIRS:
        tasks.fail(decision, task, Failed(f"The reviewer gave no valid verdict: {read[0]}"))
    else:
        task, text = changed(task, bounces=task.bounces + 1), tools.refusal_text(read)
        if isinstance(outcome, Called):
            decision.put(task, status="pending", answer=ToolResult(outcome.call_id, text))
        else:
            decision.put(task, status="pending", feedback=text)


def _faults(verdict: Verdict, authors: Collection[str]) -> Iterator[Fault]:
    if verdict.verdict and (verdict.verdict == "accept") == bool(verdict.changes):
        yield Fault(
            "conflicting_keys", ("changes",), "list some with request_changes, and only then."
        )
    yield from count_faults(verdict.changes, MOST_CHANGES, ("changes",))
    for number, change in enumerate(verdict.changes[:MOST_CHANGES]):
        if change.task and change.task not in authors:
            yield unknown("task", change.task, authors, ("changes", number, "task"))


def _act_on(decision: Decision, task: TaskState, verdict: Verdict, last_author: str) -> None:
    state = decision.state
    earlier = state.goal.reviews.get(task.id)
    made = earlier.change_requests if earlier else 0
    again = bool(verdict.changes) and made < current(state, Workflow).max_change_requests
    requests = tuple(clip(change.request, KEPT_BYTES) for change in verdict.changes)
    summary = clip(verdict.summary, KEPT_BYTES)
    review = ReviewEvidence(task.id, not requests, summary, requests, made + again, task.base)
    decision.put(state.goal, reviews=state.goal.reviews | {task.id: review})
    decision.note("review.finished", task.id, findings="\n".join(requests) or None)
    if requests and not again:
        task = tasks.leave_findings_open(decision, task, " ".join(requests))
    if not again:
        tasks.succeed(decision, changed(task, summary=summary))
        return
    decision.put(tasks.leave_session(decision, task, for_inspection=False), status="pending")
    asked: dict[str, list[str]] = {}
    for change in verdict.changes:
        asked.setdefault(change.task or last_author, []).append(clip(change.request, REQUEST_BYTES))
    for author, texts in asked.items():
        tasks.reopen(decision, state.task(author), briefing.findings("\n\n".join(texts)))
