"""The task graph, as its file spells it. docs/graph-file.md describes each key."""

from typing import Annotated, Literal

from msgspec import Meta

from treadle.contracts.models import Effort
from treadle.contracts.records import Record

DEFAULT_WORKSTREAM = "default"

Count = Annotated[int, Meta(ge=1, le=10**12)]
Amount = Annotated[float, Meta(gt=0, le=10**9)]
ToolNames = Annotated[
    tuple[Annotated[str, Meta(min_length=1, max_length=200)], ...], Meta(max_length=100)
]
Role = Literal["generic", "spec_writer", "test_writer", "test_reviewer", "implementer"]
AdrVerbosity = Literal["none", "standard", "detailed", "educational"]


class Spec(Record, frozen=True, forbid_unknown_fields=True):
    """Written by people, so an unknown key is a mistake."""


class Isolation(Spec, frozen=True):
    """None inherits: graph, then workstream, task and agent."""

    sandbox: Literal["none", "oci", "native"] | None = None
    token_tier: Literal["read_only", "standard", "elevated"] | None = None
    image: str | None = None
    runtime: Literal["docker", "podman"] | None = None


class Totals(Spec, frozen=True):
    """What all the agents of a run may use between them."""

    cost_usd: Amount | None = None
    tokens: Count | None = None
    turns: Count | None = None
    tool_calls: Count | None = None
    agent_minutes: Amount | None = None


class Limits(Spec, frozen=True):
    """None inherits from the settings, and then takes the default."""

    model_calls_per_turn: Count | None = None
    turn_minutes: Amount | None = None
    command_seconds: Amount | None = None
    cost_usd: Amount | None = None
    tokens: Count | None = None
    turns: Count | None = None
    tool_calls: Count | None = None
    agent_minutes: Amount | None = None
    children: Annotated[int, Meta(ge=1, le=32)] | None = None
    concurrency: Count | None = None


class AgentEnvironment(Spec, frozen=True):
    type: Literal["tmux"] = "tmux"
    session: str | None = None


class Agent(Spec, frozen=True):
    framework: Literal["builtin", "claude_code", "copilot", "acp"] = "builtin"
    harness: str | None = None  # with `acp`: a preset, or a name in the operator's settings
    model: str | None = None
    reasoning_effort: Effort | None = None
    adr_verbosity: AdrVerbosity = "none"
    spawn: bool = False
    message: bool = False
    environment: AgentEnvironment | None = None
    isolation: Isolation | None = None

    @property
    def harness_name(self) -> str:
        """Empty for the built-in agent."""
        return "" if self.framework == "builtin" else self.harness or self.framework

    @property
    def model_key(self) -> str:
        """A harness with a subscription has models of its own, whatever their names."""
        return f"{self.harness_name}\n{self.model or ''}" if self.harness_name else self.model or ""


class Review(Spec, frozen=True):
    agent: Agent
    review_on_attempt: Count = 1


class InputFrom(Spec, frozen=True):
    task: str
    category: str | None = None


class TaggedPath(Spec, frozen=True):
    path: str
    category: str


class Paths(Spec, frozen=True):
    src: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    spec: tuple[str, ...] = ()


class Task(Spec, frozen=True):
    id: str
    description: str | None = None
    dependencies: tuple[str, ...] = ()
    workstream_id: str = DEFAULT_WORKSTREAM
    role: str = "generic"  # a Role, or one of the project's agents
    completion_gate: str | None = None
    max_gate_attempts: Count = 5
    inputs_from: tuple[InputFrom, ...] = ()
    paths: Paths | None = None
    tagged_paths: tuple[TaggedPath, ...] = ()
    primary_agent: Agent = Agent()
    review: Review | None = None
    isolation: Isolation | None = None
    run: str | None = None


class Workstream(Spec, frozen=True):
    id: str
    parent_workstream_id: str | None = None
    base_branch: str | None = None
    merge_target_branch: str | None = None
    auto_merge: bool = False
    isolation: Isolation | None = None
    max_active_tasks: Count = 1


class Graph(Spec, frozen=True):
    name: str
    tasks: tuple[Task, ...]
    workstreams: tuple[Workstream, ...] = ()
    model: str | None = None
    reasoning_effort: Effort | None = None
    max_concurrency: Count = 1
    max_task_attempts: Count = 1
    max_workstream_depth: Count = 1
    teardown_mode: Literal["always", "never", "on_success"] = "on_success"
    keep_panes: bool = False
    fail_fast_on_internal_error: bool = True
    fail_fast_on_workstream_error: bool = False
    tools: tuple[str, ...] = ()
    anthropic_credential: str | None = None
    isolation: Isolation | None = None
    limits: Limits = Limits()
    hard_limits: Totals = Totals()
    ask_before: ToolNames = ()
    setup: str | None = None
    completion_gate: str | None = None
