"""What a project's library and knowledge add to a run. Imported only by a run that has some."""

from collections.abc import Iterator
from functools import partial
from typing import get_args

import msgspec

from treadle.contracts.graph import Graph, Role, Task
from treadle.contracts.knowledge import MOST_PROPOSALS_IN_RUN, Lesson
from treadle.contracts.library import PROPOSE_MEMORY, MemoryProposed, Provisions
from treadle.contracts.models import ToolResult, ToolSpec
from treadle.contracts.records import changed
from treadle.contracts.text import clip, did_you_mean
from treadle.contracts.turns import AgentSpec, Called
from treadle.graphs.faults import Fault, quoted, shortened
from treadle.graphs.loading import parse_file
from treadle.owners.orchestrator.roles import ROLES

MEMORY_TOOL = ToolSpec(
    PROPOSE_MEMORY,
    "Propose one lasting fact (memory) or choice (decision) for agents in later runs: something "
    "that cost you time and is not plain from the files. Never a secret. It is reviewed first.",
    {
        "type": "object",
        "properties": {
            "title": {"type": "string", "description": "One line."},
            "text": {
                "type": "string",
                "description": "The fact, and why. At most 4,000 characters.",
            },
            "kind": {"type": "string", "enum": ["memory", "decision"]},
            "tags": {"type": "array", "items": {"type": "string"}},
        },
        "required": ["title", "text"],
    },
)
PASSED_ON = (
    "Passed on for review. A repeat is dropped, as is any after this run's "
    f"{MOST_PROPOSALS_IN_RUN}th. Nothing changes for you."
)


def require_roles(graph: Graph, provisions: Provisions, text: str, file: str) -> None:
    """BadInput, with its line, for each role that this run cannot fill."""
    unfilled = partial(_unfilled, provisions)
    if any(unfilled(graph)):
        parse_file(Graph, unfilled, text, file)


def with_models(graph: Graph, provisions: Provisions) -> Graph:
    """A task that names no model, or no harness, takes its named agent's."""

    def filled(task: Task) -> Task:
        agent, outfit = task.primary_agent, provisions.outfit(task.role)
        if outfit.harness != "builtin" and not agent.harness_name:
            agent = changed(agent, framework="acp", harness=outfit.harness)
        return changed(task, primary_agent=changed(agent, model=agent.model or outfit.model))

    return changed(graph, tasks=tuple(map(filled, graph.tasks)))


def _unfilled(provisions: Provisions, graph: Graph) -> Iterator[Fault]:
    known = *get_args(Role), *provisions.agents
    for index, task in enumerate(graph.tasks):
        place = "tasks", index, "role"
        if task.role not in known:
            advice = did_you_mean(shortened(task.role), known) or " See: treadle agents"
            message = f"no role, and no agent of this project, is called {quoted(task.role)}."
            yield Fault("unknown_role", place, message + advice)
        elif unfit := provisions.outfit(task.role).unfit:
            yield Fault("unsupported", place, unfit)


def equip(
    agent: AgentSpec, provisions: Provisions, role: str, *, scribe: bool = False
) -> AgentSpec:
    """A reviewer of a named agent's work is not that agent."""
    outfit = provisions.plain if agent.reviewer else provisions.outfit(role)
    if outfit is not provisions.plain:
        told = "\n\n".join(filter(None, (ROLES[outfit.role], outfit.instructions)))
        agent = changed(agent, instructions=told, tools=outfit.tools)
    if scribe or (outfit.proposes and not (agent.reviewer or agent.read_only)):
        agent = changed(agent, relayed=(*agent.relayed, MEMORY_TOOL))
    ask_before = *agent.ask_before, *(pattern.strip().lower() for pattern in outfit.ask_before)
    return changed(agent, extensions=outfit.extensions, ask_before=ask_before)


def pass_on(
    run: str, task: str, provisions: Provisions, call: Called
) -> tuple[ToolResult, MemoryProposed | None]:
    """The answer to a call to `propose_memory`, and the message to send if it is well formed."""
    assert provisions.shelf
    try:
        # Many models spell an argument that they leave out as "" or null.
        given = msgspec.json.decode(call.arguments, type=dict[str, object])
        lesson = msgspec.convert({key: value for key, value in given.items() if value}, Lesson)
        if not (lesson.title.strip() and lesson.text.strip()):
            raise msgspec.ValidationError("`title` and `text` cannot be blank")
    except (msgspec.DecodeError, RecursionError) as error:
        refusal = f"Nothing was proposed: {clip(str(error), 500)}."
        return ToolResult(call.call_id, refusal, is_error=True), None
    content = lesson.kind, lesson.title, lesson.text, lesson.tags
    return ToolResult(call.call_id, PASSED_ON), MemoryProposed(
        run, provisions.shelf, task, *content
    )
