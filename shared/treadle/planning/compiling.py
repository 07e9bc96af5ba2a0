"""A confirmed outcome, workflow and plan, as a graph for the one scheduler."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from treadle.contracts.graph import Graph, TaggedPath, Task, Workstream
from treadle.contracts.planning import Outcome, Workflow, WorkflowStep, WorkPlan
from treadle.contracts.records import changed
from treadle.contracts.runs import Duty
from treadle.planning.duties import INSTRUCTIONS
from treadle.planning.outcomes import outcome_text
from treadle.planning.rules import ACCEPTANCE
from treadle.planning.workflows import LANDINGS, REVIEWS, WORKING, roles_of

CONCURRENCY = 4
AFTER_MERGE = "after-merge"  # the workstream of the steps that wait for it


class Compiled(NamedTuple):
    graph: Graph
    duties: dict[str, Duty]  # by task. Every other task is an author's.


def compile_plan(
    outcome: Outcome, workflow: Workflow, plan: WorkPlan, check: str | None = None
) -> Compiled:
    """`check` is the project's. All three must be valid."""
    brief = f"## The outcome that this serves\n{outcome_text(outcome)}"
    tasks: list[Task] = []
    duties: dict[str, Duty] = {}
    before: tuple[str, ...] = ()  # what the next step waits for
    keys: dict[str, Any] = {}
    for step, duty in _steps(outcome, workflow, plan, check):
        if step.kind in LANDINGS:
            keys = {"workstream_id": AFTER_MERGE}
        elif step.kind in WORKING:
            added = list(_authors(step, plan, before, brief))
            waited_for = {name for task in added for name in task.dependencies}
            before = tuple(task.id for task in added if task.id not in waited_for) or before
            tasks += added
        elif duty:
            # On every author directly: any of them may be asked for a change, and then it waits.
            authors = [task.id for task in tasks if task.id not in duties]
            waits = tuple(dict.fromkeys((*authors, *before)))
            description = "\n\n".join(filter(None, (step.instructions, brief)))
            tasks.append(Task(step.id, description, waits, **keys))
            duties[step.id], before = duty, (step.id,)
    after = any(task.workstream_id == AFTER_MERGE for task in tasks)
    streams = (Workstream(AFTER_MERGE),) if after else ()
    name = " ".join(outcome.goal.split())[:200]
    return Compiled(Graph(name, tuple(tasks), streams, max_concurrency=CONCURRENCY), duties)


def acceptance_commands(outcome: Outcome) -> tuple[str, ...]:
    return tuple(dict.fromkeys(check.command for check in outcome.acceptance if check.command))


def _steps(
    outcome: Outcome, workflow: Workflow, plan: WorkPlan, check: str | None
) -> Iterator[tuple[WorkflowStep, Duty | None]]:
    """Acceptance comes as soon as the work is done and built, before any review is paid for."""
    steps = workflow.steps
    built = max(number for number, step in enumerate(steps) if step.kind in WORKING)
    while steps[built + 1 :] and steps[built + 1].kind == "build_and_test":
        built += 1
    commands = acceptance_commands(outcome)
    if check and not any(step.kind == "build_and_test" and not step.command for step in steps):
        commands = tuple(dict.fromkeys((check, *commands)))
    for number, step in enumerate(steps):
        # The merge gate is a person's review, so nobody is asked twice in a row.
        lands_next = any(it.kind in LANDINGS for it in steps[number + 1 : number + 2])
        doubled = step.kind == "human_review" and lands_next
        yield step, None if doubled else _duty(step, plan, check)
        if number == built and commands:
            yield WorkflowStep(ACCEPTANCE, "build_and_test"), Duty("check", commands)


def _duty(step: WorkflowStep, plan: WorkPlan, check: str | None) -> Duty | None:
    if step.kind in REVIEWS:
        return Duty("review", instructions=INSTRUCTIONS[step.kind])
    match step.kind:
        case "build_and_test" if command := step.command or check:
            return Duty("check", (command,))
        case "preview" if command := step.command or plan.preview:
            return Duty("preview", (command,))
        case "scribe":
            return Duty("scribe", instructions=INSTRUCTIONS["scribe"])
        case "human_review" | "publish":
            return Duty(step.kind)
    return None


def _authors(
    step: WorkflowStep, plan: WorkPlan, before: tuple[str, ...], brief: str
) -> Iterator[Task]:
    role: Any = roles_of(step)[0]
    shared = Task(step.id, None, before, role=role, completion_gate=step.command)
    if step.kind == "fixed":
        yield changed(shared, description=f"{step.instructions}\n\n{brief}")
    guidance = step.instructions and f"## For every task of this step\n{step.instructions}"
    planned = [task for task in plan.tasks if task.step == step.id]
    own = {task.id for task in planned}
    for task in planned:
        waits = (
            task.dependencies
            if own.intersection(task.dependencies)
            else (*before, *task.dependencies)
        )
        yield changed(
            shared,
            id=task.id,
            description="\n\n".join(filter(None, (task.description, guidance, brief))),
            dependencies=tuple(dict.fromkeys(waits)),
            role=task.role or role,
            completion_gate=all_of(step.command, task.check),
            tagged_paths=tuple(TaggedPath(path, "output") for path in task.outputs),
        )


def all_of(*commands: str | None) -> str | None:
    """One command that passes only if each does. The line break ends any comment."""
    given = list(dict.fromkeys(filter(None, commands)))
    return " && ".join(f"( {it}\n)" for it in given) if len(given) > 1 else next(iter(given), None)


def in_folder_of(task: str, command: str) -> str:
    """Without git, a check reads the result where its last author left it."""
    return f"cd ../{task} || exit\n{command}"


def last_author(compiled: Compiled, before: str) -> str:
    ids = [task.id for task in compiled.graph.tasks]
    return next(id for id in reversed(ids[: ids.index(before)]) if id not in compiled.duties)
