"""What a project's library and knowledge give a run. Light: every run imports it."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Protocol

from treadle.contracts.graph import Role
from treadle.contracts.records import Record
from treadle.contracts.store import Message
from treadle.contracts.workspaces import Site

PROPOSE_MEMORY = "propose_memory"


class Shelf(Record, frozen=True):
    """One body of knowledge: a project's, or in `local` one repository's."""

    project: str
    repository: str | None = None

    @property
    def partition(self) -> str:
        """It has a document "head" as soon as anything has been put on the shelf."""
        path = (self.repository or "").encode(errors="surrogateescape")
        return f"shelf:{self.project}" + (f":{sha256(path).hexdigest()}" if path else "")


def library_partition(project: str) -> str:
    """It has a document "head" as soon as anything has been put in the library."""
    return f"library:{project}"


class Outfit(Record, frozen=True):
    """What an agent in one role is given."""

    description: str = ""
    role: Role = "generic"  # whose instructions come before its own
    instructions: str = ""
    model: str | None = None
    harness: str = "builtin"
    tools: tuple[str, ...] | None = None
    spawn: bool = False
    ask_before: tuple[str, ...] = ()
    proposes: bool = False  # it is offered `propose_memory`
    extensions: str | None = None  # its skills and MCP servers; see Kit
    unfit: str | None = None  # why this run cannot use it


class Provisions(Record, frozen=True):
    """Pinned when a run is accepted. Knowledge alone is read later, as each session opens."""

    shelf: Shelf | None = None
    recalls: bool = False  # the shelf held accepted records
    plain: Outfit = Outfit()  # for the built-in roles
    agents: dict[str, Outfit] = {}
    workflows: dict[str, str] = {}  # each file's text, by name
    skills: dict[str, str] = {}  # each one's hash, by name
    mcp_servers: dict[str, str] = {}  # each one's URL, by name

    def outfit(self, role: str) -> Outfit:
        return self.agents.get(role, self.plain)


class Recalled(Record, frozen=True):
    text: str = ""  # quoted, and marked as untrusted; it goes after a session's first message
    records: tuple[str, ...] = ()  # "<id>@<revision>", for the journal
    failure: str | None = None  # of the memory provider; the session goes on without it


class Provisioner(Protocol):
    async def pin(self, project: str, site: Site) -> tuple[Provisions, Sequence[str]]:
        """With notes for whoever starts the run."""

    async def recall(self, shelf: Shelf, about: str) -> Recalled: ...


class MemoryProposed(Message, frozen=True):
    """An agent's call to `propose_memory`, passed on by the orchestrator."""

    shelf: Shelf
    task: str
    kind: str
    title: str
    text: str
    tags: tuple[str, ...] = ()
