"""All that is fixed when a run is accepted. It is a blob, which only a goal's dispatch replaces."""

from treadle.contracts.budget import Spend
from treadle.contracts.forge import ForgeTerms
from treadle.contracts.graph import Agent, Graph, Isolation, Task, Workstream
from treadle.contracts.harnesses import HarnessChoice
from treadle.contracts.library import Provisions
from treadle.contracts.models import Effort, ModelChoice
from treadle.contracts.records import Record
from treadle.contracts.runs import Duty
from treadle.contracts.settings import UnattendedPolicy
from treadle.contracts.workspaces import Container, SandboxKind, Site


class Course(Record, frozen=True):
    """Where a workstream begins and ends."""

    start: str  # a revision, read when its first task starts
    target: str  # a branch
    auto_merge: bool = False
    new_target: bool = False  # the run makes that branch
    reads_only: bool = False  # it holds only a goal's steps that follow the merge


class GoalTerms(Record, frozen=True):
    text: str
    workflows: dict[str, str]  # those that it may use, as JSON
    roles: dict[str, str]  # each with what it is for
    named: str | None  # the workflow that the person chose
    check: str | None  # the project's, which judges the whole and not each task
    policy: UnattendedPolicy | None


class Plan(Record, frozen=True):
    graph: Graph  # with the settings' check filled in
    site: Site
    courses: dict[str, Course]  # by workstream; none without git
    models: dict[str, ModelChoice]  # by Agent.model_key
    budget: Spend
    model_calls_per_turn: int
    turn_minutes: float
    unattended: bool = False
    no_sandbox: bool = False
    configuration: int | None = None  # the project's version, unless the run is the operator's own
    hard_limits: Spend = Spend()  # zero is none
    children: int = 8
    concurrency: int | None = None  # a ceiling on the graph's
    ask_before: tuple[str, ...] = ()
    harnesses: dict[str, HarnessChoice] = {}  # by Agent.harness_name
    provisions: Provisions = Provisions()
    forge: ForgeTerms | None = None  # if its workstreams land by pull request
    goal: GoalTerms | None = None
    duties: dict[str, Duty] = {}  # by task
    effort: Effort | None = None  # the request's, for every agent
    default_effort: Effort | None = None

    @property
    def policy(self) -> str | None:
        """The name of the one by which a goal runs unattended."""
        return self.goal.policy.name if self.goal and self.goal.policy else None

    @property
    def merges_unasked(self) -> bool:
        return any(it.auto_merge and not it.new_target for it in self.courses.values())

    @property
    def metered(self) -> tuple[str, ...]:
        """Which of the amounts that are not always counted this run limits."""
        return tuple(it for it in ("turns", "tool_calls", "seconds") if getattr(self.budget, it))

    def model_of(self, agent: Agent) -> ModelChoice:
        effort = self.effort or agent.reasoning_effort or self.default_effort
        model = self.models[agent.model_key]
        return model.at_effort(effort) if effort else model

    def may_spawn(self, task: Task) -> bool:
        return task.primary_agent.spawn or self.provisions.outfit(task.role).spawn

    def check_of(self, task: Task) -> str | None:
        return task.completion_gate or self.graph.completion_gate

    def sandbox_of(self, workstream: Workstream, task: Task, agent: Agent) -> SandboxKind:
        levels = agent.isolation, task.isolation, workstream.isolation, self.graph.isolation
        return sandbox_kind(levels, self.no_sandbox)


def sandbox_kind(levels: tuple[Isolation | None, ...], no_sandbox: bool) -> SandboxKind:
    """A file that asks for the sandbox gets it even under --no-sandbox: it may only narrow."""
    given = [level for level in levels if level]
    named = next((it.sandbox for it in given if it.sandbox), None)
    if named == "oci":
        return Container(
            next((it.image for it in given if it.image), None),
            next((it.runtime for it in given if it.runtime), None),
        )
    return "none" if no_sandbox and named != "native" else "native"


def workstream_branch(run: str, workstream: str) -> str:
    return f"treadle/{run}/{workstream}"


def task_branch(run: str, task: str) -> str:
    return f"treadle/{run}-tasks/{task}"
