"""Where each workstream starts and lands on the forge, checked there before anything starts."""

from typing import get_args

from treadle.contracts.errors import BadInput, NotFound
from treadle.contracts.forge import Forge, Forges, ForgeTerms, ForgeTrouble, GitHubSettings, Tier
from treadle.contracts.graph import Graph
from treadle.contracts.operations import StartRun
from treadle.contracts.records import changed
from treadle.contracts.source import RepositoryFacts, SourceControl
from treadle.graphs.topology import Topology
from treadle.owners.orchestrator.courses import Chart
from treadle.owners.orchestrator.plan import Course

TIERS: tuple[Tier, ...] = get_args(Tier)


async def chart(
    forges: Forges,
    settings: GitHubSettings,
    source: SourceControl,
    repository: RepositoryFacts,
    graph: Graph,
    topology: Topology,
    request: StartRun,
    project: str | None,
) -> Chart | str:
    """Or why a run that did not itself ask for pull requests has none."""
    try:
        place = await forges.locate(repository.path, project)
    except NotFound as error:
        if request.pull_request:
            raise BadInput(str(error)) from None
        return f"This run merges locally, with no pull request. {error}"
    tiers = {id: _tier(graph, topology, id, settings.max_token_tier) for id in topology.members}
    try:
        async with forges.reach(place, max(tiers.values(), key=TIERS.index)) as forge:
            name, default = await forge.inspect()
            bases, targets = {}, {}
            for id, workstream in ((id, topology.workstreams[id]) for id in topology.members):
                usual = repository.branch or default
                bases[id] = request.base or workstream.base_branch or usual
                targets[id] = workstream.merge_target_branch or request.base or usual
            branches = dict.fromkeys((*bases.values(), *targets.values()))
            heads = {branch: await _head(forge, name, branch) for branch in branches}
    except ForgeTrouble as trouble:
        raise BadInput(str(trouble)) from trouble
    notes = [
        f"Work starts from {branch} as it is on GitHub, which differs from yours here."
        for branch in dict.fromkeys(bases.values())
        if await source.resolve(repository.path, f"refs/heads/{branch}")
        not in (None, heads[branch])
    ]
    if "read_only" in tiers.values():
        notes.append("A workstream whose token_tier is read_only fails if it changes a file.")
    courses = {
        id: Course(heads[bases[id]], targets[id], topology.workstreams[id].auto_merge)
        for id in topology.members
    }
    timing = settings.max_rounds, settings.settle_seconds, settings.poll_seconds
    return Chart(courses, ForgeTerms(changed(place, name=name), tiers, bases, *timing), notes)


async def _head(forge: Forge, name: str, branch: str) -> str:
    (head,) = await forge.fetch(branch) if branch.isprintable() else [None]
    if not head:
        raise BadInput(
            f'{name} has no branch "{branch}" on GitHub, for a pull request to start from or land '
            "on. Push it, or name another with --base."
        )
    return head


def _tier(graph: Graph, topology: Topology, workstream: str, most: Tier) -> Tier:
    """The widest that any of its tasks has."""
    widest: Tier = "read_only"
    for task in (topology.tasks[id] for id in topology.members[workstream]):
        levels = task.primary_agent, task, topology.workstreams[workstream], graph
        named = (it.isolation.token_tier for it in levels if it.isolation)
        tier = next(filter(None, named), min(TIERS[1], most, key=TIERS.index))
        if TIERS.index(tier) > TIERS.index(most):
            raise BadInput(
                f'The task "{task.id}" has token_tier: {tier}, and a file cannot go beyond the '
                f"operator's github.max_token_tier, which is {most}."
            )
        widest = max(widest, tier, key=TIERS.index)
    return widest
