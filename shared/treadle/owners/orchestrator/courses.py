"""Where each workstream starts and lands, checked against the repository."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from treadle.contracts.errors import BadInput
from treadle.contracts.forge import ForgeTerms, GitHubChoices
from treadle.contracts.graph import Graph
from treadle.contracts.operations import StartRun
from treadle.contracts.source import RepositoryFacts, SourceControl
from treadle.graphs.topology import Topology
from treadle.owners.orchestrator import pulls
from treadle.owners.orchestrator.in_project import InProject
from treadle.owners.orchestrator.plan import Course

if TYPE_CHECKING:
    from treadle.owners.orchestrator.admission import Admission


class Chart(NamedTuple):
    courses: dict[str, Course]
    forge: ForgeTerms | None = None
    notes: Sequence[str] = ()


async def chart(
    admission: "Admission",
    repository: RepositoryFacts,
    graph: Graph,
    topology: Topology,
    request: StartRun,
    project: InProject | None,
) -> Chart:
    settings, source, notes = admission.settings.github, admission.source(), []
    if _by_pull_request(request, project.terms.configuration.github if project else settings):
        assert admission.forges
        parts = source, repository, graph, topology, request, project.id if project else None
        charted = await pulls.admission.chart(admission.forges(), settings, *parts)
        if isinstance(charted, Chart):
            return charted
        notes.append(charted)
    return Chart(await _local_courses(source, repository, topology, request), None, notes)


def _by_pull_request(request: StartRun, choices: GitHubChoices) -> bool:
    """The setting gives way to a run that names a branch of its own."""
    if request.pull_request and request.branch:
        raise BadInput("A pull request has a branch of its own, so leave out --branch.")
    if request.pull_request is None:
        return choices.pull_requests and not request.branch
    return request.pull_request


async def _local_courses(
    source: SourceControl, repository: RepositoryFacts, topology: Topology, request: StartRun
) -> dict[str, Course]:
    repo, known = repository.path, dict[str, str | None]()

    async def commit_of(revision: str) -> str | None:
        if revision not in known:
            known[revision] = await source.resolve(repo, revision)
        return known[revision]

    async def start_at(name: str, place: str) -> str:
        # A branch is read when the workstream starts, so that it has what merged before.
        if await commit_of(f"refs/heads/{name}"):
            return f"refs/heads/{name}"
        if commit := await commit_of(name):
            return commit
        raise BadInput(
            f'{place}: {repo} has no branch or commit "{name}". Create it, or name another.'
        )

    if request.branch:
        await source.check_new_branch(repo, request.branch)
    elif request.unattended:
        raise BadInput("--unattended lands work with no approval, so it needs --branch NAME.")

    courses = {}
    for id in topology.members:
        workstream, place = topology.workstreams[id], f'{request.file}: workstream "{id}"'
        if request.base:
            start = await start_at(request.base, "--base")
        elif base := workstream.base_branch or repository.branch:
            start = await start_at(base, f"{place}: base_branch")
        else:
            start = repository.head
        if not (target := request.branch or workstream.merge_target_branch or repository.branch):
            raise BadInput(
                f"No branch is checked out in {repo}, so the work has nowhere to land. "
                "Check one out, or pass --branch NAME for a new one."
            )
        if not request.branch and not await commit_of(f"refs/heads/{target}"):
            raise BadInput(
                f'{place}: merge_target_branch: {repo} has no branch "{target}". '
                "Create it, or name another."
            )
        courses[id] = Course(start, target, workstream.auto_merge, bool(request.branch))
    return courses
