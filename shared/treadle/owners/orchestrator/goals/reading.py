"""What a run's state says of its goal."""

from typing import Any, TypeVar, cast

import msgspec

from treadle.contracts.planning import Outcome, Workflow, WorkPlan
from treadle.contracts.runs import DecisionKind
from treadle.owners.orchestrator.documents import DecisionState, TaskState
from treadle.owners.orchestrator.plan import GoalTerms
from treadle.owners.orchestrator.state import RunState
from treadle.planning.compiling import Compiled, compile_plan
from treadle.planning.rules import Bounds

Content = Outcome | Workflow | WorkPlan
C = TypeVar("C", Outcome, Workflow, WorkPlan)
RECORDS: dict[DecisionKind, type[Content]] = {
    "outcome": Outcome,
    "workflow": Workflow,
    "plan": WorkPlan,
}
_KINDS = {record: kind for kind, record in RECORDS.items()}


def terms_of(state: RunState) -> GoalTerms:
    assert state.plan.goal
    return state.plan.goal


def bounds_of(state: RunState) -> Bounds:
    terms = terms_of(state)
    workflows = {n: msgspec.json.decode(it, type=Workflow) for n, it in terms.workflows.items()}
    return Bounds(state.plan.site.git, workflows, terms.roles, terms.policy, bool(state.plan.forge))


def kind_of(content: Content) -> DecisionKind:
    return _KINDS[type(content)]


def latest(state: RunState, kind: DecisionKind) -> DecisionState | None:
    """None too for a workflow or a plan that was made for an outcome that has since changed."""
    found = state.decisions.get(f"{kind}-{state.goal.versions.get(kind)}")
    fits = found and found.outcome == state.goal.versions.get("outcome")
    return found if fits else None


def content_of(decision: DecisionState) -> Content:
    return cast(
        Content, msgspec.json.decode(decision.content, type=cast(Any, RECORDS[decision.kind]))
    )


def current(state: RunState, record: type[C]) -> C:
    """The latest version. There must be one."""
    decision = latest(state, _KINDS[record])
    assert decision
    return msgspec.json.decode(decision.content, type=record)


def compiled(state: RunState) -> Compiled:
    decided = current(state, Outcome), current(state, Workflow), current(state, WorkPlan)
    return compile_plan(*decided, terms_of(state).check)


def authors_of(state: RunState, step: str) -> list[TaskState]:
    """Of the work before a platform step, in the graph's order."""
    waits = state.topology.tasks[step].dependencies
    return [state.task(id) for id in waits if id not in state.plan.duties]
