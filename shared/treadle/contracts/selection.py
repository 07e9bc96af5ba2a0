"""What a run was accepted with. Later changes to the project or the platform do not alter it."""

from treadle.contracts.api import Operation
from treadle.contracts.graph import Limits
from treadle.contracts.models import Effort
from treadle.contracts.operations import RunRef
from treadle.contracts.records import View


class SelectedAgent(View, frozen=True):
    framework: str
    role: str
    model: str
    reasoning_effort: Effort | None = None  # null: the provider decides


class SelectedModel(View, frozen=True):
    model: str
    endpoint: str | None  # a fingerprint of where its calls go, if that is pinned
    secret: str | None  # the name of its key; null for the platform's own


class Selection(View, frozen=True):
    fingerprint: str  # the SHA-256 of the stored plan: all of this, and the graph
    project_id: str
    configuration_version: int | None  # null for a run from the command line
    repository: str | None
    sandbox: str | None  # the one that is pinned
    agents: list[SelectedAgent]
    models: list[SelectedModel]
    limits: Limits
    allow_hosts: tuple[str, ...]
    setup: str | None
    completion_gate: str | None
    skills: dict[str, str] = {}  # each one's hash, by name
    mcp_servers: dict[str, str] = {}  # each one's URL, by name


GET_SELECTION = Operation(
    "runs.selection",
    "GET /runs/{run_id}/selection",
    RunRef,
    Selection,
    "read",
    "The configuration, agents, providers, limits and allowed hosts that a run was accepted with.",
    toolset="projects",
)
