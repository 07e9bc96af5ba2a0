"""The messages that an agent gets from the orchestrator."""

from collections.abc import Iterable, Iterator, Sequence

from treadle.contracts.graph import TaggedPath, Task
from treadle.contracts.text import clip
from treadle.contracts.workspaces import CheckResult
from treadle.owners.orchestrator.documents import TaskState
from treadle.owners.orchestrator.roles import DECISION_RECORDS, NO_FINDINGS
from treadle.owners.orchestrator.state import RunState

SECTION_CHARACTERS = 40_000
LEAST_SUMMARY_BYTES = 400


def opening(state: RunState, task: Task) -> str:
    sections = [
        _description(task),
        section("Files for this task", map(_listed, _own_paths(task))),
        section("Inputs from earlier tasks", _inputs(state, task)),
        section("What this task's dependencies reported", _reports(state, task)),
    ]
    if setup := state.plan.site.setup:
        sections.append(f"## Setup\nThis has already run in your workspace:\n{setup}")
        if state.plan.site.git:
            sections[-1] += (
                "\n\nTo add a dependency, edit the manifest. Setup runs before each check."
            )
    if check := state.plan.check_of(task):
        where = "in a clean checkout of your work" if state.plan.site.git else "in your folder"
        sections.append(f"## Check\nWhen you finish, this must pass {where}:\n{check}")
    if contents := DECISION_RECORDS.get(task.primary_agent.adr_verbosity):
        sections.append(
            "## Decision record\n"
            f"Record your main design decision in docs/adr/{task.id}.md, with {contents}."
        )
    return "\n\n".join(filter(None, sections))


def later_requests(requests: str | None) -> str:
    return f"## What a person has asked for since\n{requests}" if requests else ""


def review_request(state: RunState, task: Task, progress: TaskState) -> str:
    where = "The work is in your folder."
    if state.plan.site.git:
        where = "The work is in your workspace. See it with: git add -A && git diff --cached"
    asked = "\n\n".join(filter(None, (_description(task), later_requests(progress.requests))))
    return (
        f"Review the work done for this task.\n\n## Task\n{asked}\n\n"
        f"## The author's summary\n{progress.summary}\n\n{where}"
    )


def has_findings(review: str) -> bool:
    """The verdict must be a whole line, the first or the last."""
    lines = [line.strip(" \t*_`#.!").upper() for line in review.strip().splitlines()] or [""]
    return NO_FINDINGS not in (lines[0], lines[-1])


def findings(review: str) -> str:
    return f"A reviewer read your work. Mend these findings, or say why one is wrong:\n\n{review}"


def failed_check(check: CheckResult) -> str:
    return (
        f"The check failed: `{clip(check.command, 2_000)}` {check.result.ending}.\n\n"
        f"{check.result.output}"
    )


def conflicts(paths: Sequence[str]) -> str:
    return (
        "There is a merge conflict with other work. Your workspace now holds both sides, with "
        "conflict markers where they are text. Resolve each file, keeping what both sides meant:\n"
        + clip("\n".join(f"- {path}" for path in paths), 8_000)
    )


def left_out(reason: str) -> str:
    return f"{reason}\nAll your changes to the listed files are now undone. Find another way."


def target_moved(target: str, evidence: str) -> str:
    return (
        f"The work cannot land on {target} yet. Your workspace now holds it together with all that "
        f"has been committed since. {evidence}"
    )


def change_request(message: str) -> str:
    return f"A person reviewed the work and asks for changes:\n\n{message}"


def earlier_attempt(reason: str | None) -> str:
    why = f" It ended with:\n{reason}" if reason else ""
    return f"## An earlier attempt\nWhatever it did is in your workspace.{why}"


NOT_UNDONE = (
    "## Earlier work\nThis task was reset. Its earlier work could not be taken back, as later "
    "changes overlap it, so it is still in your workspace. Replace it."
)


def _description(task: Task) -> str:
    return task.description or f'Do the task "{task.id}", in the role of {task.role}.'


def _own_paths(task: Task) -> list[TaggedPath]:
    if not (paths := task.paths):
        return list(task.tagged_paths)
    groups = {"src": paths.src, "test": paths.test, "spec": paths.spec}
    return [TaggedPath(path, category) for category, group in groups.items() for path in group]


def _listed(file: TaggedPath, folder: str = "") -> str:
    return f"- {folder}{file.path} ({file.category})"


def _folder(state: RunState, task: str) -> str:
    return "" if state.plan.site.git else f"../{task}/"


def _inputs(state: RunState, task: Task) -> Iterator[str]:
    for source in task.inputs_from:
        offered = (*state.task(source.task).outputs, *_own_paths(state.topology.tasks[source.task]))
        wanted = (source.category or "").casefold()
        files = [f for f in dict.fromkeys(offered) if wanted in ("", f.category.casefold())]
        yield f"From {source.task}:" if files else f"{source.task} declared no such file."
        yield from (_listed(file, _folder(state, source.task)) for file in files)


def _reports(state: RunState, task: Task) -> Iterator[str]:
    share = max(SECTION_CHARACTERS // (2 * len(task.dependencies) or 1), LEAST_SUMMARY_BYTES)
    for dependency in task.dependencies:
        done, folder = state.task(dependency), _folder(state, dependency)
        yield f"### {dependency}" + (f" (its files are in {folder})" if folder else "")
        yield clip(done.summary or "", share)
        yield from (_listed(file, folder) for file in done.outputs)


def section(title: str, lines: Iterable[str]) -> str:
    kept, room = [], SECTION_CHARACTERS
    for line in lines:
        if (room := room - len(line)) < 0:
            kept.append("(The rest is left out for length.)")
            break
        kept.append(line)
    return "\n".join([f"## {title}", *kept]) if kept else ""
