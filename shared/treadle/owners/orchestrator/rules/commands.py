"""What a person can do to a run. `by` names them for the journal."""

from collections.abc import Collection

from treadle.contracts.errors import BadInput, Conflict, NotFound
from treadle.contracts.models import ToolResult
from treadle.contracts.records import changed
from treadle.contracts.runs import Gate
from treadle.contracts.text import did_you_mean
from treadle.contracts.turns import Failed
from treadle.owners.orchestrator import briefing, goals, sessions
from treadle.owners.orchestrator.decision import Decision
from treadle.owners.orchestrator.documents import Sweep
from treadle.owners.orchestrator.rules import budget, gates, sweeps, tasks, workstreams


def approve(decision: Decision, by: str, gate_id: str) -> None:
    gate = to_decide(decision, gate_id)
    if gate.session:
        sessions.steering.approve(decision, by, gate)
        return
    if gate.kind == "question":
        raise BadInput(f"Gate {gate.id} is a question. Use: treadle answer {gate.id} TEXT")
    if _is_a_goals(gate):
        goals.people.approve(decision, by, gate)
        return
    gates.close_gate(decision, gate, "approved", by=by)
    if not gate.workstream:
        budget.extend(decision, gate, None)
        return
    workstream = decision.state.workstream(gate.workstream)
    # It is proposed once more, which notices any change to either branch since the gate opened.
    approved = gate.evidence.head if gate.evidence else workstream.approved
    decision.put(workstream, status="running", approved=approved)


def answer(decision: Decision, by: str, gate_id: str, text: str) -> None:
    gate = to_decide(decision, gate_id)
    if gate.session:
        sessions.steering.answer(decision, by, gate, text)
        return
    if gate.kind not in ("question", "budget"):
        raise BadInput(f"Gate {gate.id} takes a decision. Use: treadle approve, or treadle reject")
    if _is_a_goals(gate):
        goals.people.answer(decision, by, gate, text)
        return
    gates.close_gate(decision, gate, "answered", by=by, text=text)
    if gate.task:
        _tell(decision, gate.task, text)
    else:
        budget.extend(decision, gate, text)


def reject(decision: Decision, by: str, gate_id: str, message: str | None) -> None:
    gate, state = to_decide(decision, gate_id), decision.state
    if gate.session:
        sessions.steering.reject(decision, by, gate, message)
        return
    if _is_a_goals(gate):
        goals.people.reject(decision, by, gate, message)
        return
    gates.close_gate(decision, gate, "rejected", by=by, text=message)
    if gate.task and message:
        _tell(decision, gate.task, message)
    elif gate.task:
        failure = Failed("A person declined to answer its question.", retryable=False)
        tasks.fail(decision, state.task(gate.task), failure)
    elif not gate.workstream:
        end(decision, "The budget ran out, and was not extended.")
    elif not message:
        workstream = state.workstream(gate.workstream)
        decision.put(workstream, status="cancelled", approved=None, error="A person rejected it.")
    elif author := workstreams.last_author(state, gate.workstream):
        workstreams.reopen(decision, state.workstream(gate.workstream))
        tasks.request_change(decision, author, briefing.change_request(message))
    else:
        raise BadInput("Only commands ran in this workstream, so no agent can take a message.")


def resume(decision: Decision, by: str) -> None:
    state = decision.state
    if state.head.halted:
        decision.update_run(halted=None)
        decision.note("run.resumed", by=by)
    if decision.plan.forge and state.head.resumable:
        decision.update_run(looks=state.head.looks + 1)
    for gate in list(state.open_gates.values()):
        if gate.kind == "checkout" and gate.workstream and not decision.full:
            gates.close_gate(decision, gate, "withdrawn")
            decision.put(state.workstream(gate.workstream), status="running")


def take_over(decision: Decision, by: str, acting: str | None) -> None:
    """From now on a project's run goes on with this person's authority. None is the operator."""
    if decision.plan.site.pins and decision.state.head.acting != acting:
        decision.update_run(acting=acting)
        decision.note("run.taken_over", by=by)


def hold_merges(decision: Decision, by: str) -> None:
    """`auto_merge` must not land, on a branch that exists, what this caller could not approve."""
    if not decision.state.head.unvouched and decision.plan.merges_unasked:
        decision.update_run(unvouched=True)
        decision.note("run.merges_held", by=by)


def cancel(decision: Decision, by: str) -> None:
    head = decision.state.head
    if head.cancelled:
        return
    if not head.resumable:
        raise Conflict(f"Run {head.id} has already ended: it {head.status}.")
    decision.note("run.cancelling", by=by)
    end(decision, "A person cancelled it.")


def retry(decision: Decision, by: str) -> None:
    if decision.state.head.status == "succeeded":
        raise Conflict(f"Run {decision.run} succeeded. To redo a part, use: treadle reset")
    _revive(decision, Sweep("retry"))
    decision.note("run.retrying", by=by)


def reset(decision: Decision, by: str, task: str | None, workstream: str | None) -> None:
    topology = decision.state.topology
    if task is not None and workstream is not None:
        raise BadInput("Name a task or a workstream, not both.")
    _require(decision, "task", task, topology.tasks)
    _require(decision, "workstream with tasks", workstream, topology.members)
    if task and sweeps.is_settled(decision.state, task):
        raise BadInput("The plan is confirmed and dispatched. For another, start a new goal.")
    _revive(decision, Sweep("reset", task, workstream))
    gates.withdraw(decision)
    decision.note("run.reset", task, workstream=workstream, by=by)


def follow_up(decision: Decision, by: str, task_id: str, text: str) -> None:
    state = decision.state
    _require(decision, "task", task_id, state.topology.tasks)
    task, workstream = state.task(task_id), state.workstream(state.home_of(task_id))
    if state.topology.tasks[task_id].run:
        raise BadInput(f'The task "{task_id}" is a command, so it cannot take a message.')
    if task_id in decision.plan.duties:
        raise BadInput(f'"{task_id}" is a step of the goal, and no author. Name a planned task.')
    if task.status not in ("succeeded", "failed", "cancelled") or workstream.status == "merging":
        raise Conflict(f"Run {decision.run} is not done with this task. Use: treadle resume")
    if task.undoing:
        raise Conflict("A reset of this task was cut short. Finish it with: treadle retry")
    _revive(decision, None)
    workstreams.reopen(decision, workstream)
    decision.note("run.followed_up", task_id, by=by)
    tasks.request_change(decision, changed(task, last_attempt=task.attempts + 1), text)


def to_decide(decision: Decision, gate_id: str) -> Gate:
    gate = gates.find_open(decision, gate_id)
    no_sweep(decision)  # it may be about to withdraw this gate
    return gate


def _is_a_goals(gate: Gate) -> bool:
    asked = gate.kind == "question" and bool(gate.digest)
    return asked or gate.kind in ("outcome", "workflow", "plan", "scope", "review")


def _tell(decision: Decision, task_id: str, text: str) -> None:
    task = decision.state.task(task_id)
    assert task.asked
    decision.put(task, status="pending", asked=None, answer=ToolResult(task.asked, text))


def end(decision: Decision, reason: str) -> None:
    no_sweep(decision)
    gates.withdraw(decision)
    decision.update_run(cancelled=reason, halted=None, sweep=Sweep("cancel"))


def _revive(decision: Decision, sweep: Sweep | None) -> None:
    no_sweep(decision)
    decision.update_run(cancelled=None, halted=None, failing_fast=None, sweep=sweep)


def no_sweep(decision: Decision) -> None:
    if sweep := decision.state.head.sweep:
        raise Conflict(
            f"A {sweep.kind} of run {decision.run} is still under way. "
            f"Try again, or finish it with: treadle resume {decision.run}"
        )


def _require(decision: Decision, what: str, name: str | None, known: Collection[str]) -> None:
    if name is not None and name not in known:
        raise NotFound(
            f'Run {decision.run} has no {what} called "{name}".' + did_you_mean(name, known)
        )
