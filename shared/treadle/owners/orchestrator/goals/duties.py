"""A goal's own tasks, the coordinator and the platform steps: how each starts and ends."""

from treadle.contracts.graph import Task
from treadle.contracts.records import changed
from treadle.contracts.turns import AgentSpec, Called, Completed, Concern, Failed
from treadle.owners.orchestrator.decision import Decision
from treadle.owners.orchestrator.documents import TaskState
from treadle.owners.orchestrator.goals import briefs, checks, proposals, reviews, tools
from treadle.owners.orchestrator.goals.reading import authors_of, terms_of
from treadle.owners.orchestrator.rules import dispatch, gates, sweeps, tasks, workstreams
from treadle.owners.orchestrator.state import RunState
from treadle.planning.outcomes import nested

MOST_SUMMARIES, SUMMARY_CHARACTERS = 20, 1_000


def begin(decision: Decision, task: TaskState) -> bool:
    """False if it is an agent's, and so begins with a turn."""
    match decision.plan.duties[task.id].kind:
        case "check" | "preview":
            checks.begin_step(decision, task)
        case "publish":
            dispatch.request_task_job(decision, task, "checking")
        case "human_review" if policy := terms_of(decision.state).policy:
            summary = f"Nobody reviewed it: the policy {policy.name} runs unattended."
            tasks.succeed(decision, changed(task, summary=summary))
        case "human_review":
            _ask_for_review(decision, task)
        case _:
            return False
    return True


def opening(state: RunState, task: Task) -> str:
    if state.plan.duties[task.id].kind == "coordinate":
        return briefs.coordinator_opening(state)
    return briefs.step_opening(state, task.id)


def equip(state: RunState, agent: AgentSpec) -> AgentSpec:
    duty = state.plan.duties[agent.task]
    offered = {"coordinate": tools.coordinator_tools(), "review": tools.reviewer_tools()}
    relayed = (*agent.relayed, *offered.get(duty.kind, ()))
    return changed(agent, instructions=duty.instructions, read_only=True, relayed=relayed)


def finish_turn(decision: Decision, task: TaskState, outcome: Completed | Called) -> None:
    match decision.plan.duties[task.id].kind, outcome:
        case "coordinate", Called() as call:
            proposals.receive(decision, task, call)
        case "coordinate", Completed(summary):
            proposals.receive_prose(decision, task, summary)
        case "scribe", Completed(summary):
            tasks.succeed(decision, changed(task, summary=summary))
        case _:
            reviews.receive(decision, task, outcome)


def excuse(decision: Decision, task: TaskState, failure: Failed) -> bool:
    """The work is done by the time of the scribe, whose failure must not say otherwise."""
    if decision.plan.duties[task.id].kind != "scribe" or failure.traceback:
        return False
    task = tasks.raise_concern(
        decision, task, Concern("ops", f"The scribe failed. {failure.reason}")
    )
    tasks.succeed(decision, changed(task, summary="It failed."))
    return True


def redo_after(decision: Decision, author: str) -> None:
    """What was checked, reviewed or published is about to change, so none of that stands."""
    state = decision.state
    for id in state.plan.duties:
        step = state.task(id)
        begun = step.in_session or step.status != "pending"
        if begun and author in state.topology.tasks[id].dependencies:
            decision.put(sweeps.take_back(decision, step, for_inspection=False), status="pending")
            if (home := state.workstream(state.home_of(id))).status != "running":
                workstreams.reopen(decision, home)


def _ask_for_review(decision: Decision, task: TaskState) -> None:
    state = decision.state
    assessment = checks.assess(state, task.base)
    where = f"commit {task.base[:10]}" if task.base else f"the files in {state.plan.site.path}"
    lines = [f"Review {where}.", nested(state.topology.tasks[task.id].description or "")]
    lines += (
        f"{author.id} says: {nested((author.summary or '')[:SUMMARY_CHARACTERS])}"
        for author in authors_of(state, task.id)[-MOST_SUMMARIES:]
    )
    text = "\n".join([*lines, checks.assessment_text(assessment)])
    decision.put(task, status="waiting")
    gates.open_gate(decision, "review", text, task=task.id, digest=task.base, assessment=assessment)
