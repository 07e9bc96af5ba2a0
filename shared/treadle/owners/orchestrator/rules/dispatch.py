"""Giving a task to an agent or to a job, and taking it back."""

from collections.abc import Sequence
from itertools import islice
from typing import Literal, TypeVar

from treadle.contracts.checks import CheckRequested, CheckStopped, Items, Subject
from treadle.contracts.graph import Agent
from treadle.contracts.library import Outfit
from treadle.contracts.messages import StopRequested, TurnRequested, WorkspaceReleased
from treadle.contracts.records import changed
from treadle.contracts.runs import TaskStatus, WorkstreamStatus
from treadle.contracts.source import Candidate
from treadle.contracts.turns import AgentSpec
from treadle.contracts.workspaces import WorkspaceSpec
from treadle.owners.orchestrator import goals, roles, sessions
from treadle.owners.orchestrator.decision import Decision
from treadle.owners.orchestrator.documents import (
    JobRequested,
    JobStopped,
    TaskState,
    WorkstreamState,
)
from treadle.owners.orchestrator.plan import task_branch
from treadle.owners.orchestrator.rules import budget
from treadle.owners.orchestrator.state import RunState

Part = TypeVar("Part", TaskState, WorkstreamState)
# A task with more ancestors than this may read the whole --out folder.
MOST_READS = 64
PLAIN = Outfit()


def agent_of(state: RunState, task: TaskState) -> Agent:
    spec = state.topology.tasks[task.id]
    return spec.review.agent if spec.review and task.in_review else spec.primary_agent


def session_of(task: TaskState) -> str:
    return f"{task.id}@{task.attempts}{_review_suffix(task)}"


def workspace_key(task: TaskState) -> str:
    return task.stopping or f"{task.id}@{task.workspace}{_review_suffix(task)}"


def workspace_of(state: RunState, task: TaskState) -> WorkspaceSpec:
    plan, topology = state.plan, state.topology
    spec = topology.tasks[task.id]
    reads = () if plan.site.git else tuple(islice(topology.ancestors(task.id), MOST_READS + 1))
    return WorkspaceSpec(
        run=state.head.id,
        key=workspace_key(task),
        task=task.id,
        site=plan.site,
        sandbox=plan.sandbox_of(
            topology.workstreams[spec.workstream_id], spec, agent_of(state, task)
        ),
        base=task.base,
        start=task.work,
        reads=reads if len(reads) <= MOST_READS else None,
    )


def request_turn(decision: Decision, task: TaskState, text: str | None) -> None:
    """With no text, the suspended turn goes on."""
    state, fence, answer = decision.state, task.fence + 1, task.answer
    allowance = budget.allowance(state, task.need)
    opens = text and (task.unbriefed or task.in_review) and not state.topology.tasks[task.id].run
    if opens and state.plan.provisions.recalls:
        decision.openings.append(len(decision.messages))
    task = decision.put(
        task,
        status="reviewing" if task.in_review else "running",
        fence=fence,
        grants=task.grants | {fence: allowance},
        unbriefed=False,
        feedback=None,
        answer=None,
        need=None,
    )
    session, workspace = session_of(task), workspace_of(state, task)
    tmux, keep = agent_of(state, task).environment, state.plan.graph.keep_panes
    pane = {"pane": {"session": tmux.session, "keep": keep}} if tmux else {}
    decision.note("turn.started", task.id, session=session, review=task.in_review, **pane)
    request = TurnRequested(
        decision.run,
        session,
        fence,
        workspace,
        _keep_on(decision, task),
        agent_spec(state, task),
        allowance,
        input=text,
        answer=answer,
    )
    spec = state.topology.tasks[task.id]
    social = spec.primary_agent.message or state.plan.may_spawn(spec)
    if request.agent and (social or task.id in state.sessions.parts):
        request = sessions.turns.outfit(decision, task.id, request)
    decision.send(request)


def request_task_job(decision: Decision, task: TaskState, status: TaskStatus) -> None:
    task = decision.put(task, status=status, fence=task.fence + 1)
    decision.send(JobRequested(decision.run, "task", task.id, task.fence))


def request_workstream_job(
    decision: Decision, workstream: WorkstreamState, status: WorkstreamStatus
) -> None:
    workstream = decision.put(workstream, status=status, fence=workstream.fence + 1)
    decision.send(JobRequested(decision.run, "workstream", workstream.id, workstream.fence))


def request_task_check(decision: Decision, task: TaskState, candidate: Candidate | None) -> None:
    """There is no candidate without git."""
    check = decision.plan.check_of(decision.state.topology.tasks[task.id])
    assert check
    commit = candidate.commit if candidate else None
    request_check(decision, changed(task, candidate=candidate), task, commit, [check])


def request_check(
    decision: Decision, part: Part, task: TaskState, commit: str | None, commands: Sequence[str]
) -> None:
    """It runs on the terms of `task`'s workspace."""
    fence = part.fence + 1
    decision.put(part, status="checking", fence=fence, check=fence)
    spec = changed(workspace_of(decision.state, task), base=commit, start=commit)
    items = Items(tuple(commands))
    decision.send(CheckRequested(decision.run, _kind(part), part.id, fence, spec, items))


def stop_job(decision: Decision, part: TaskState | WorkstreamState) -> None:
    about = decision.run, _kind(part), part.id, part.fence
    if part.check == part.fence:
        decision.send(CheckStopped(*about))
    else:
        decision.send(JobStopped(decision.run, JobRequested(*about)))


def recall(
    decision: Decision, task: TaskState, pause: Literal["now", "after_step"] | None = None
) -> None:
    """Stop whatever has the task. The caller then gives it a status that expects no report.

    With `pause`, its turn is only asked to end, and reports as usual.
    """
    if task.status in ("running", "reviewing"):
        workspace, keep_on = workspace_of(decision.state, task), _keep_on(decision, task)
        turn = decision.run, session_of(task), task.fence, workspace, keep_on
        decision.send(StopRequested(*turn, pause))
    elif task.status in ("preparing", "checking"):
        stop_job(decision, task)


def release_workspace(decision: Decision, task: TaskState, *, for_inspection: bool = False) -> None:
    """An --out folder stays, and what goes with it is freed when the run ends."""
    if decision.plan.site.git and not keeps_workspaces(decision.state, failed=for_inspection):
        decision.send(WorkspaceReleased(decision.run, workspace_of(decision.state, task)))


def keeps_workspaces(state: RunState, *, failed: bool) -> bool:
    mode = state.plan.graph.teardown_mode
    return state.plan.graph.keep_panes or mode == "never" or (failed and mode == "on_success")


def _kind(part: TaskState | WorkstreamState) -> Subject:
    return "task" if isinstance(part, TaskState) else "workstream"


def _review_suffix(task: TaskState) -> str:
    return f"-review-{task.reviews}" if task.in_review else ""


def _keep_on(decision: Decision, task: TaskState) -> str | None:
    keeps = decision.plan.site.git and not (task.in_review or task.id in decision.plan.duties)
    return task_branch(decision.run, task.id) if keeps else None


def agent_spec(state: RunState, task: TaskState) -> AgentSpec | None:
    plan, spec = state.plan, state.topology.tasks[task.id]
    if spec.run:
        return None
    named = agent_of(state, task)
    agent = AgentSpec(
        task=task.id,
        attempt=task.attempts,
        model=plan.model_of(named),
        instructions=roles.REVIEWER if task.in_review else roles.ROLES.get(spec.role, ""),
        reviewer=task.in_review,
        unattended=plan.unattended,
        model_calls_per_turn=plan.model_calls_per_turn,
        turn_minutes=plan.turn_minutes,
        command_seconds=plan.site.command_seconds,
        ask_before=plan.ask_before,
        metered=plan.metered,
        harness=plan.harnesses.get(named.harness_name),
    )
    if duty := plan.duties.get(task.id):
        agent = goals.duties.equip(state, agent)
    scribe = bool(duty and duty.kind == "scribe" and plan.provisions.shelf)
    if scribe or spec.role not in roles.ROLES or plan.provisions.plain != PLAIN:
        from treadle.owners.orchestrator.provisioning import equip

        return equip(agent, plan.provisions, spec.role, scribe=scribe)
    return agent
