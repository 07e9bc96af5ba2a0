"""The rules that a graph must meet beyond its shape."""

from bisect import bisect
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import pairwise

from msgspec.structs import asdict

from treadle.contracts.graph import DEFAULT_WORKSTREAM, Agent, Graph, Task, Workstream
from treadle.contracts.records import changed
from treadle.contracts.text import did_you_mean
from treadle.graphs.faults import Fault, Place, quoted, shortened
from treadle.graphs.names import branch_objection, folded, id_objection, path_objection
from treadle.graphs.order import unreachable, walk
from treadle.graphs.topology import Topology, merge_of

_AGENT_ONLY = ("role", "primary_agent", "review")
_PLAIN_TASK = Task("")
_MOST_STEPS = 12  # of a cycle, in a message
_NEIGHBOURS = 10


def faults_in(graph: Graph) -> Iterator[Fault]:
    """Lazily, so that a graph with a million faults costs no more than the ones shown."""
    if not graph.tasks:
        yield Fault("empty", ("tasks",), "is empty. A graph needs at least one task.")
    tasks, workstreams = _Ids("task", graph.tasks), _Ids("workstream", graph.workstreams)
    workstreams.index.setdefault(DEFAULT_WORKSTREAM, -1)
    yield from _id_faults("tasks", graph.tasks, {})
    implied = workstreams.index[DEFAULT_WORKSTREAM] < 0 and any(
        task.workstream_id == DEFAULT_WORKSTREAM for task in graph.tasks
    )
    reserved = {DEFAULT_WORKSTREAM: DEFAULT_WORKSTREAM} if implied else {}
    yield from _id_faults("workstreams", graph.workstreams, reserved)
    for number, workstream in enumerate(graph.workstreams):
        yield from _workstream_faults(workstream, ("workstreams", number), workstreams)
    for number, task in enumerate(graph.tasks):
        yield from _reference_faults(task, ("tasks", number), tasks, workstreams)
        if task.role != _PLAIN_TASK.role and (objection := id_objection(task.role)):
            message = f"{quoted(task.role)} cannot be a role: {objection}."
            yield Fault("bad_id", ("tasks", number, "role"), message)
        if task.primary_agent is not _PLAIN_TASK.primary_agent:
            yield from _agent_faults(task.primary_agent, ("tasks", number, "primary_agent"))
        if task.review:
            yield from _agent_faults(task.review.agent, ("tasks", number, "review", "agent"))
        if task.run or task.paths or task.tagged_paths:
            yield from _task_faults(task, ("tasks", number))
    yield from _order_faults(_resolved(graph, tasks, workstreams), tasks, workstreams)


class _Ids:
    """The ids of one kind, each with the index of its first use."""

    def __init__(self, noun: str, records: Sequence[Task | Workstream]) -> None:
        self.noun = noun
        self.index: dict[str, int] = {}
        for number, record in enumerate(records):
            self.index.setdefault(record.id, number)

    def unknown(self, name: str, place: Place) -> Fault:
        # Comparing with every id would take seconds. A typo leaves the start or the end of
        # a word intact, so the id that was meant sorts near it, forwards or backwards.
        word = shortened(name)
        near = []
        for ordered, step in zip(self._sorted, (1, -1), strict=True):
            at = bisect(ordered, (word.casefold()[::step], ""))
            near += [known for _, known in ordered[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS]]
        advice = did_you_mean(word, near)
        if not advice and self.noun == "workstream":
            advice = ' Declare it under "workstreams".'
        message = f"no {self.noun} is called {quoted(name)}.{advice}"
        return Fault(f"unknown_{self.noun}", place, message)

    @cached_property
    def _sorted(self) -> list[list[tuple[str, str]]]:
        names = [shortened(name) for name in self.index]
        return [sorted((name.casefold()[::step], name) for name in names) for step in (1, -1)]


def _id_faults(
    key: str, records: Sequence[Task | Workstream], seen: dict[str, str]
) -> Iterator[Fault]:
    for number, record in enumerate(records):
        name, place, fold = record.id, (key, number, "id"), folded(record.id)
        if objection := id_objection(name):
            yield Fault("bad_id", place, f"{quoted(name)} cannot be an id: {objection}.")
        elif fold not in seen:
            seen[fold] = name
        elif seen[fold] == name:
            yield Fault("duplicate_id", place, f"{quoted(name)} is already in use. Rename one.")
        else:
            message = f"{quoted(name)} and {quoted(seen[fold])} would be one folder where letter"
            yield Fault("duplicate_id", place, f"{message} case is ignored. Rename one.")


def _agent_faults(agent: Agent, at: Place) -> Iterator[Fault]:
    if agent.framework == "acp" and not agent.harness:
        message = '"acp" needs the name of a harness beside it, such as: harness: codex'
        yield Fault("bad_value", (*at, "framework"), message)
    elif agent.harness and agent.framework != "acp":
        yield Fault("bad_value", (*at, "harness"), "goes only with: framework: acp")


def _workstream_faults(workstream: Workstream, at: Place, workstreams: _Ids) -> Iterator[Fault]:
    parent = workstream.parent_workstream_id
    if parent and parent not in workstreams.index:
        yield workstreams.unknown(parent, (*at, "parent_workstream_id"))
    for key in ("base_branch", "merge_target_branch"):
        if (branch := getattr(workstream, key)) and (objection := branch_objection(branch)):
            message = f"{quoted(branch)} cannot be a branch name: {objection}."
            yield Fault("bad_branch", (*at, key), message)


def _reference_faults(task: Task, at: Place, tasks: _Ids, workstreams: _Ids) -> Iterator[Fault]:
    if task.workstream_id not in workstreams.index:
        yield workstreams.unknown(task.workstream_id, (*at, "workstream_id"))
    seen = set()
    for number, name in enumerate(task.dependencies):
        place = (*at, "dependencies", number)
        if name not in tasks.index:
            yield tasks.unknown(name, place)
        elif name == task.id:
            yield Fault("self_dependency", place, f"{quoted(name)} cannot depend on itself.")
        elif name in seen:
            yield Fault("duplicate_dependency", place, f"{quoted(name)} is listed twice.")
        seen.add(name)
    for number, source in enumerate(task.inputs_from):
        if source.task not in tasks.index:
            yield tasks.unknown(source.task, (*at, "inputs_from", number, "task"))


def _task_faults(task: Task, at: Place) -> Iterator[Fault]:
    for key in _AGENT_ONLY if task.run else ():
        if getattr(task, key) != getattr(_PLAIN_TASK, key):
            message = 'is for an agent, but "run" puts a command in its place. Remove one of them.'
            yield Fault("conflicting_keys", (*at, key), message)
    if task.paths and task.tagged_paths:
        message = 'cannot stand beside "paths". Keep one of them.'
        yield Fault("conflicting_keys", (*at, "tagged_paths"), message)
    paths: dict[Place, str] = {
        ("tagged_paths", number, "path"): tagged.path
        for number, tagged in enumerate(task.tagged_paths)
    }
    for category, listed in asdict(task.paths).items() if task.paths else ():
        paths |= {("paths", category, number): path for number, path in enumerate(listed)}
    for place, path in paths.items():
        if objection := path_objection(path):
            message = f"{quoted(path)} must be inside the workspace, but {objection}."
            yield Fault("bad_path", (*at, *place), message)


def _resolved(graph: Graph, tasks: _Ids, workstreams: _Ids) -> Graph:
    """The graph without the broken references, so that its order can be checked as well."""
    kept = []
    for number in tasks.index.values():
        task = graph.tasks[number]
        known = tuple(name for name in task.dependencies if name in tasks.index and name != task.id)
        kept.append(task if known == task.dependencies else changed(task, dependencies=known))
    streams = [
        stream
        if stream.parent_workstream_id in workstreams.index
        else changed(stream, parent_workstream_id=None)
        for stream in (graph.workstreams[n] for n in workstreams.index.values() if n >= 0)
    ]
    return changed(graph, tasks=tuple(kept), workstreams=tuple(streams))


def _order_faults(graph: Graph, tasks: _Ids, workstreams: _Ids) -> Iterator[Fault]:
    parents: dict[str, Sequence[str]] = dict.fromkeys(workstreams.index, ())
    parents |= {w.id: [p] for w in graph.workstreams if (p := w.parent_workstream_id)}
    family, depths = walk(parents), dict[str, int]()
    for cycle in family.cycles:
        place = ("workstreams", workstreams.index[cycle[0]], "parent_workstream_id")
        message = f"workstreams are each other's parents: {_round(cycle)}. Remove one parent."
        yield Fault("cycle", place, message)
    for name in () if family.cycles else family.order:
        depths[name] = sum(depths[parent] + 1 for parent in parents[name])
        if depths[name] == graph.max_workstream_depth + 1:
            place = ("workstreams", workstreams.index[name], "parent_workstream_id")
            message = f"{quoted(name)} is at depth {depths[name]}, past max_workstream_depth"
            fix = "Raise that key, or choose a parent nearer the root."
            yield Fault("too_deep", place, f"{message} {graph.max_workstream_depth}. {fix}")

    links = {task.id: task.dependencies for task in graph.tasks}
    order, cycles = walk(links)
    for cycle in cycles:
        message = f"tasks depend on each other in a cycle: {_round(cycle)}. Remove one dependency."
        yield Fault("cycle", ("tasks", tasks.index[cycle[0]], "dependencies"), message)
    if cycles:
        return
    yield from _input_faults(graph, links, order, tasks)
    # With a single workstream, the scheduling rules add nothing to the dependencies.
    several = len({task.workstream_id for task in graph.tasks}) > 1
    if several and not family.cycles and _can_schedule(graph, workstreams.index):
        yield from _deadlocks(Topology(graph), tasks)


def _can_schedule(graph: Graph, workstreams: Collection[str]) -> bool:
    """What Topology takes for granted."""
    return all(task.workstream_id in workstreams and ":" not in task.id for task in graph.tasks)


def _input_faults(
    graph: Graph, links: dict[str, tuple[str, ...]], order: list[str], tasks: _Ids
) -> Iterator[Fault]:
    asked = [
        (task.id, source.task, number)
        for task in graph.tasks
        for number, source in enumerate(task.inputs_from)
        if source.task in links
    ]
    missing = unreachable(links, order, (pair[:2] for pair in asked))
    for name, source, number in asked:
        if (name, source) in missing:
            place = ("tasks", tasks.index[name], "inputs_from", number, "task")
            message = f"{quoted(name)} does not depend on {quoted(source)}, directly or not."
            fix = "Name another task." if name == source else 'Add it to "dependencies".'
            yield Fault("not_a_dependency", place, f"{message} {fix}")


def _deadlocks(topology: Topology, tasks: _Ids) -> Iterator[Fault]:
    merges = {merge_of(name): name for name in topology.members}

    def reason(node: str, need: str) -> str:
        if node in merges:
            return f"{quoted(merges[node])} merges only after its task {quoted(need)}"
        if need not in merges:
            return f"{quoted(node)} depends on {quoted(need)}"
        task, waits = topology.tasks[node], f"waits for workstream {quoted(merges[need])} to merge"
        for name in task.dependencies:
            if topology.tasks[name].workstream_id == merges[need]:
                return f"{quoted(node)} depends on {quoted(name)}, so it {waits}"
        return (
            f"{quoted(node)} is in the child workstream {quoted(task.workstream_id)}, so it {waits}"
        )

    for cycle in walk(topology.needs).cycles:
        # Tell it from a task that waits for a merge. Dependencies alone have no cycle, so one does.
        start = next(n for n, node in enumerate(cycle) if node in merges) - 1
        ring = [*cycle[start:], *cycle[:start], cycle[start]]
        reasons = _abridged([reason(node, need) for node, need in pairwise(ring)])
        fix = "Move these tasks into one workstream, or split a workstream in two."
        message = f"the graph could never finish: {'; '.join(reasons)}. {fix}"
        yield Fault("never_finishes", ("tasks", tasks.index[ring[0]]), message)


def _round(cycle: list[str]) -> str:
    return " -> ".join(map(shortened, _abridged([*cycle, cycle[0]])))


def _abridged(steps: list[str]) -> list[str]:
    if len(steps) <= _MOST_STEPS:
        return steps
    half = _MOST_STEPS // 2
    return [*steps[:half], f"({len(steps) - _MOST_STEPS:,} more)", *steps[-half:]]
