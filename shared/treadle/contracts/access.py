"""What the engine asks of the service about a project's run. Light: every run imports it."""

from collections.abc import Awaitable
from typing import Annotated, Protocol

from msgspec import Meta

from treadle.contracts.api import Caller, Name, Text
from treadle.contracts.forge import ProjectGitHub
from treadle.contracts.graph import Limits, Spec, ToolNames, Totals
from treadle.contracts.records import Record
from treadle.contracts.settings import UnattendedPolicy
from treadle.contracts.workspaces import Site

ModelName = Annotated[str, Meta(min_length=1, max_length=4096)]
Location = Annotated[str, Meta(min_length=1, max_length=4096)]
Hosts = Annotated[
    tuple[Annotated[str, Meta(min_length=1, max_length=260)], ...], Meta(max_length=200)
]

DEFAULT_LIMITS = Limits(
    model_calls_per_turn=100, turn_minutes=60.0, command_seconds=600.0, children=8
)
# For a folder that is missing, unfit or another project's, so that none can be told apart.
UNUSABLE_FOLDER = "This is not the checkout of a git repository that projects may use."
MOVED_ENDPOINT = (
    "The server now sends {model} to another endpoint than this run was accepted with. "
    "Have the operator restore it and resume, or start a new run."
)


class Configuration(Spec, frozen=True):
    """A project's choices. Each can only narrow the platform's, and null inherits them."""

    repository: Annotated[
        Location | None,
        Meta(description="A folder on the server, or a URL. Without one, runs use no git."),
    ] = None
    model: Annotated[ModelName | None, Meta(description="The default, as provider:name.")] = None
    models: Annotated[
        Annotated[tuple[ModelName, ...], Meta(max_length=100)] | None,
        Meta(description='The models that runs may use, as patterns such as "openai:gpt-5*".'),
    ] = None
    model_keys: Annotated[
        dict[Name, Name],
        Meta(max_length=20, description="By provider, the project secret that is its API key."),
    ] = {}
    limits: Annotated[Limits, Meta(description="Ceilings for each run.")] = Limits()
    hard_limits: Annotated[Totals, Meta(description="Totals that no gate can raise.")] = Totals()
    ask_before: Annotated[
        ToolNames, Meta(description='Tools whose calls need approval, as patterns: "exec".')
    ] = ()
    allow_hosts: Annotated[
        Hosts | None, Meta(description="The hosts that commands may reach. [] is none.")
    ] = None
    setup: Annotated[Text | None, Meta(description="Run in each new workspace.")] = None
    completion_gate: Annotated[Text | None, Meta(description="The default check.")] = None
    unattended: Annotated[
        UnattendedPolicy | None,
        Meta(description="What a goal may decide unconfirmed. Without it, none runs unattended."),
    ] = None
    github: Annotated[
        ProjectGitHub, Meta(description="Pull requests, and issues that start goals.")
    ] = ProjectGitHub()


class Terms(Record, frozen=True):
    """On which a caller starts a run in a project."""

    version: int
    configuration: Configuration
    repository: str | None  # its top folder, checked just now; None to work without git


class Access(Protocol):
    @property
    def sites(self) -> "Sites": ...

    async def terms(self, caller: Caller, project: str, repository: str | None) -> Terms:
        """`repository` is one that the request names. Raises BadInput or Forbidden."""

    async def may_run(self, principal: str, project: str) -> bool: ...

    async def may_approve(self, principal: str, project: str) -> bool: ...

    async def limits(self, project: str) -> Limits:
        """As they are now."""

    async def configuration(self, project: str) -> Configuration:
        """Likewise."""

    def model_key(self, project: str, name: str, /) -> Awaitable[str]:
        """A project secret's value, for one model call. Raises NotFound or Forbidden."""

    def tool_key(self, project: str, name: str, /) -> Awaitable[str]:
        """Likewise, for one request to an MCP server."""

    def git_key(self, project: str, name: str, /) -> Awaitable[str]:
        """Likewise, for one job on a forge."""


class Sites(Protocol):
    """The places on this platform where projects work."""

    storage: str  # the name of what holds the platform's state

    async def repository(self, path: str, *, vouched: bool) -> str:
        """Its top folder. BadInput unless it is allowed, in words that tell of no other path.

        `vouched` by a platform admin, it is allowed when the operator lists no repositories.
        """

    async def git_folder(self, path: str) -> str:
        """What all the worktrees of its repository share. `path` itself if it is no repository."""

    def remote(self, project: str, url: str) -> str:
        """What SourceControl calls a project's allowed URL. BadInput if URLs do not work here."""

    def folder(self, project: str, run: str) -> str:
        """For a run without a repository."""

    async def pin(self, repository: str) -> str: ...

    async def holds(self, repository: str, pin: str) -> bool:
        """True if the repository there is still the one that was pinned."""


class Guard(Protocol):
    """Asked only about a run whose site has pins. Each raises Unavailable, so the run halts."""

    async def authorise(self, run: str) -> None:
        """The person whom the run acts for may still run work in its project."""

    async def verify(self, site: Site) -> None:
        """Its sandbox and its repository are still the ones that were pinned."""
