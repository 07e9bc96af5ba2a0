"""The workflow file, its rules, and the workflows that come with Treadle."""

from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path

from treadle.contracts.planning import (
    MOST_PROPOSAL_BYTES,
    MOST_TASKS,
    StepKind,
    Workflow,
    WorkflowStep,
)
from treadle.graphs.faults import Fault, Place, quoted
from treadle.graphs.loading import parse_file
from treadle.graphs.names import id_objection
from treadle.planning.outcomes import nested
from treadle.planning.rules import (
    Bounds,
    command_faults,
    count_faults,
    id_faults,
    size_faults,
    unknown,
)

MOST_STEPS = 20
MOST_WORKFLOW_BYTES = 32_000
MOST_INSTRUCTION_CHARACTERS = 4_000

WORKING: tuple[StepKind, ...] = ("fixed", "open")
REVIEWS: tuple[StepKind, ...] = ("responsible_ai_review", "rubber_duck", "independent_review")
LANDINGS: tuple[StepKind, ...] = ("merge", "pull_request")
_AFTER_LANDING = ("scribe", "publish")
_ONCE = ("preview", "scribe", "publish")
_KEYS: dict[str, Collection[str]] = {
    "instructions": (*WORKING, *REVIEWS, "scribe", "human_review"),
    "roles": WORKING,
    "min_tasks": ("open",),
    "max_tasks": ("open",),
    "command": (*WORKING, "build_and_test", "preview"),
}
_PLAIN = WorkflowStep("", "open")


def parse_workflow(text: str, file: str) -> Workflow:
    """Judges the file alone. Whether it can run in a project is `misfits`."""
    return parse_file(Workflow, workflow_faults, text, file, MOST_PROPOSAL_BYTES)


@cache
def built_in() -> dict[str, Workflow]:
    files = sorted(Path(__file__).with_name("built_in").glob("*.yaml"))
    found = (parse_workflow(file.read_text("utf-8"), file.name) for file in files)
    return {workflow.name: workflow for workflow in found}


def roles_of(step: WorkflowStep) -> tuple[str, ...]:
    return step.roles or ("generic",)


def workflow_faults(workflow: Workflow) -> Iterator[Fault]:
    steps = workflow.steps
    if objection := id_objection(workflow.name):
        yield Fault("bad_id", ("name",), f"{quoted(workflow.name)} cannot be a name: {objection}.")
    yield from size_faults(workflow, MOST_WORKFLOW_BYTES)
    yield from count_faults(steps, MOST_STEPS, ("steps",))
    taken, seen, worked = set[str](), set[str](), False
    for number, step in enumerate(steps[:MOST_STEPS]):
        at = ("steps", number)
        yield from id_faults(step.id, (*at, "id"), taken)
        if not step.kind:
            return  # the reader has said why, and the order cannot be judged
        yield from _step_faults(step, at)
        if not seen.isdisjoint(LANDINGS) and step.kind not in _AFTER_LANDING:
            message = "comes after the work has landed, where only scribe and publish can."
            yield Fault("bad_order", (*at, "kind"), message)
        elif step.kind in _ONCE and step.kind in seen:
            yield Fault("bad_order", (*at, "kind"), f"a workflow can have one {step.kind} step.")
        elif step.kind not in WORKING and not worked:
            message = "needs work before it: a fixed step, or an open one with at least one task."
            yield Fault("bad_order", (*at, "kind"), message)
        worked |= step.kind in WORKING and step.min_tasks > 0
        seen.add(step.kind)
    if not worked and seen <= {"open"}:
        message = "needs a fixed step, or an open one with at least one task."
        yield Fault("empty", ("steps",), message)
    if sum(step.min_tasks for step in steps if step.kind == "open") > MOST_TASKS:
        yield Fault("too_many", ("steps",), f"need more than a plan's {MOST_TASKS} tasks.")


def _step_faults(step: WorkflowStep, at: Place) -> Iterator[Fault]:
    for key, kinds in _KEYS.items():
        if step.kind not in kinds and getattr(step, key) != getattr(_PLAIN, key):
            message = f"means nothing in a step of kind {step.kind}. Remove it."
            yield Fault("conflicting_keys", (*at, key), message)
    if step.kind == "fixed" and not step.instructions:
        yield Fault("missing_key", (*at, "instructions"), "is required: it is the step's task.")
    if step.kind == "fixed" and len(step.roles) > 1:
        yield Fault("too_many", (*at, "roles"), "a fixed step is one task, so it has one role.")
    if step.kind == "open" and step.max_tasks < max(step.min_tasks, 1):
        message = f"is {step.max_tasks}, but must be at least 1 and at least min_tasks."
        yield Fault("bad_value", (*at, "max_tasks"), message)
    if len(step.instructions or "") > MOST_INSTRUCTION_CHARACTERS:
        message = f"is longer than {MOST_INSTRUCTION_CHARACTERS:,} characters. Shorten it."
        yield Fault("too_large", (*at, "instructions"), message)
    yield from command_faults(step.command, (*at, "command"))


def misfits(workflow: Workflow, bounds: Bounds) -> Iterator[Fault]:
    """Why a valid workflow cannot run within these bounds."""
    lands = False
    for number, step in enumerate(workflow.steps):
        lands |= step.kind in LANDINGS
        if step.kind in LANDINGS and not bounds.git:
            message = "there is no repository to merge into. Run it in one, without --out."
            yield Fault("needs_repository", ("steps", number, "kind"), message)
        elif step.kind == "pull_request" and not bounds.forge:
            message = 'this run opens no pull request. Use "merge", or pass --pull-request.'
            yield Fault("needs_forge", ("steps", number, "kind"), message)
        for index, role in enumerate(step.roles):
            if role not in bounds.roles:
                yield unknown("role", role, bounds.roles, ("steps", number, "roles", index))
    if bounds.git and not lands:
        message = "has no merge step, so it works without a repository. Add one, or use --out DIR."
        yield Fault("needs_no_repository", ("steps",), message)


def workflow_text(workflow: Workflow) -> str:
    lines = [f"Workflow {workflow.name}: {nested(workflow.description)}"]
    for step in workflow.steps:
        facts: list[str] = [step.kind]
        if step.kind == "open":
            facts.append(f"{step.min_tasks} to {step.max_tasks} tasks")
        if step.kind in WORKING:
            facts.append(f"as {' or '.join(roles_of(step))}")
        if step.command:
            facts.append(f"runs: {step.command}")
        told = f": {step.instructions}" if step.instructions else ""
        lines.append("- " + nested(f"{step.id} ({', '.join(facts)}){told}"))
    return "\n".join(lines)
