"""A project's named agents, skills, workflows and MCP servers. See docs/skills.md."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from treadle.contracts.access import Location, ModelName
from treadle.contracts.api import Cursor, Name, Operation, PageSize, Text
from treadle.contracts.graph import Role, Spec
from treadle.contracts.projects import ProjectRef, Removed
from treadle.contracts.records import Record, View

SKILL_FILE = "SKILL.md"
MOST_OF_A_KIND = 100
MOST_SKILL_FILES, MOST_SKILL_FILE_BYTES, MOST_SKILL_BYTES = 64, 256 * 2**10, 2**20

ItemKind = Literal["agent", "mcp_server", "skill", "workflow"]
Names = Annotated[tuple[Name, ...], Meta(max_length=MOST_OF_A_KIND)]
Description = Annotated[str, Meta(max_length=1024, description="What it is for.")]


class NamedAgent(Spec, frozen=True):
    description: Description = ""
    role: Annotated[Role, Meta(description="A built-in role, whose instructions come first.")] = (
        "generic"
    )
    instructions: Annotated[str, Meta(max_length=20_000, description="Its system prompt.")] = ""
    model: Annotated[ModelName | None, Meta(description="Unless the task names one.")] = None
    tools: Annotated[Names | None, Meta(description="Built-in tools. Default: all.")] = None
    skills: Annotated[Names | None, Meta(description="Default: all the project's.")] = None
    mcp_servers: Annotated[
        Names | None, Meta(description="Default: all that the run may reach.")
    ] = None
    harness: Annotated[
        Name, Meta(description="`builtin`, a preset, or one in the operator's settings.")
    ] = "builtin"
    spawn: Annotated[bool, Meta(description="It may start child sessions.")] = False
    ask_before: Annotated[Names, Meta(description="Patterns of tools that need approval.")] = ()
    proposes: Annotated[bool, Meta(description="It may propose memories.")] = False


class McpServer(Spec, frozen=True):
    url: Annotated[
        Location, Meta(description="Its Streamable HTTP endpoint. A stdio server cannot be used.")
    ]
    description: Description = ""
    secret: Annotated[
        Name | None, Meta(description="The project secret or connection that is its bearer token.")
    ] = None
    tools: Annotated[Names, Meta(description="Patterns of the tools to offer.")] = ("*",)
    approval: Annotated[
        Literal["ask", "allow"], Meta(description="Whether a person approves its calls.")
    ] = "ask"


class SkillFile(Spec, frozen=True):
    path: Annotated[Name, Meta(description="From the skill's folder, with / between names.")]
    content: Annotated[bytes, Meta(max_length=MOST_SKILL_FILE_BYTES, description="In base64.")]
    executable: bool = False


class Reachable(Record, frozen=True):
    server: McpServer
    named: bool  # in full by the operator, so its address may be private


class Kit(Record, frozen=True):
    """An agent's skills and servers.

    `AgentSpec.extensions` is this blob's hash and then each skill's, with spaces between, so that
    a remote agent host's request names every blob that it may read.
    """

    project: str
    skills: dict[str, str] = {}  # descriptions by name, in the order of their hashes
    servers: dict[str, Reachable] = {}


class ListLibrary(ProjectRef, frozen=True):
    kind: Annotated[ItemKind | None, Meta(description="Default: all.")] = None
    cursor: Cursor = ""
    limit: PageSize = 100


class ItemRef(ProjectRef, frozen=True):
    name: Annotated[Name, Meta(description="Its name in the project's library.")]


class RemoveItem(ItemRef, frozen=True):
    kind: Annotated[ItemKind, Meta(description="What it is.")]


class SetAgent(ItemRef, frozen=True):
    agent: Annotated[NamedAgent, Meta(description="Replaces the whole of the last.")]


class SetMcpServer(ItemRef, frozen=True):
    server: Annotated[McpServer, Meta(description="Replaces the whole of the last.")]


class SetWorkflow(ProjectRef, frozen=True):
    text: Annotated[Text, Meta(description="A workflow file, in YAML or JSON.")]


class UploadSkill(ProjectRef, frozen=True):
    files: Annotated[
        tuple[SkillFile, ...],
        Meta(max_length=MOST_SKILL_FILES, description="SKILL.md, and the rest of its folder."),
    ]


class ImportSkill(ProjectRef, frozen=True):
    repository: Annotated[
        Location, Meta(description="A git URL, or a checkout on the server, that is allowed.")
    ]
    ref: Annotated[Name, Meta(description="A branch, a tag or a whole commit id.")] = "HEAD"
    folder: Annotated[str, Meta(max_length=1000, description="The one with SKILL.md.")] = ""


class Item(View, frozen=True):
    kind: ItemKind
    name: str
    description: str
    hash: str  # of its content, which a run pins
    changed_by: str
    changed: datetime
    source: str | None  # for an imported skill: its repository, commit and folder


class LibraryPage(View, frozen=True):
    items: list[Item]
    next_cursor: str
    has_more: bool


class AgentView(Item, frozen=True):
    agent: NamedAgent


class McpServerView(Item, frozen=True):
    server: McpServer


class WorkflowFileView(Item, frozen=True):
    text: str


class SkillView(Item, frozen=True):
    instructions: str  # the whole of SKILL.md
    files: dict[str, int]  # sizes in bytes, by path


_PROJECT = "/projects/{project_id}"

LIST_LIBRARY = Operation(
    "library.list",
    f"GET {_PROJECT}/library",
    ListLibrary,
    LibraryPage,
    "read",
    "A project's named agents, MCP servers, skills and workflows, by name and description.",
    toolset="library",
)
REMOVE_ITEM = Operation(
    "library.remove",
    f"DELETE {_PROJECT}/library/{{kind}}/{{name}}",
    RemoveItem,
    Removed,
    "configure",
    "Remove an agent, an MCP server, a skill or a workflow. Accepted runs keep what they pinned.",
    toolset="library",
)
GET_AGENT = Operation(
    "agents.get",
    f"GET {_PROJECT}/agents/{{name}}",
    ItemRef,
    AgentView,
    "read",
    "A named agent's role, instructions, model and tools.",
    toolset="library",
)
SET_AGENT = Operation(
    "agents.set",
    f"PUT {_PROJECT}/agents/{{name}}",
    SetAgent,
    Item,
    "configure",
    "Add or replace a named agent, which a task or a workflow can then give as its role.",
    toolset="library",
)
GET_MCP_SERVER = Operation(
    "mcp_servers.get",
    f"GET {_PROJECT}/mcp-servers/{{name}}",
    ItemRef,
    McpServerView,
    "read",
    "An MCP server's URL, the name of its secret, and which of its tools agents may use.",
    toolset="library",
)
SET_MCP_SERVER = Operation(
    "mcp_servers.set",
    f"PUT {_PROJECT}/mcp-servers/{{name}}",
    SetMcpServer,
    Item,
    "configure",
    "Add or replace an MCP server, whose tools the project's agents can then call.",
    toolset="library",
)
GET_SKILL = Operation(
    "skills.get",
    f"GET {_PROJECT}/skills/{{name}}",
    ItemRef,
    SkillView,
    "read",
    "A skill's SKILL.md, and the list of its files.",
    toolset="library",
)
UPLOAD_SKILL = Operation(
    "skills.upload",
    f"POST {_PROJECT}/skills",
    UploadSkill,
    Item,
    "configure",
    "Add or replace a skill, from its files. SKILL.md names it.",
    toolset="library",
)
IMPORT_SKILL = Operation(
    "skills.import",
    f"POST {_PROJECT}/skill-imports",
    ImportSkill,
    Item,
    "configure",
    "Add or replace a skill, from a commit in a git repository that the operator allows.",
    toolset="library",
)
GET_WORKFLOW = Operation(
    "workflows.get",
    f"GET {_PROJECT}/workflows/{{name}}",
    ItemRef,
    WorkflowFileView,
    "read",
    "The file of one of the project's own workflows.",
    toolset="library",
)
SET_WORKFLOW = Operation(
    "workflows.set",
    f"POST {_PROJECT}/workflows",
    SetWorkflow,
    Item,
    "configure",
    "Add or replace one of the project's own workflows. Its file names it.",
    toolset="library",
)
