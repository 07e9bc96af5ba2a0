"""An agent with a real workspace, a log in memory that can crash, and a scripted model."""

import json
import os
from pathlib import Path

import msgspec

from treadle.agent.loop import BuiltinAgent
from treadle.contracts.budget import Spend, spend_of
from treadle.contracts.models import ModelChoice, Reply, ToolCall, ToolResult, UserText
from treadle.contracts.turns import (
    AgentSpec,
    Answered,
    AnyStep,
    Completed,
    Input,
    Replied,
    Summarised,
)
from treadle.contracts.workspaces import SandboxSettings, Site, WorkspaceSpec
from treadle.platforms.local.sandbox import open_sandbox
from treadle.platforms.local.workspaces import LocalWorkspaces

TASK = "Do the task."
SECRET = "hunter2-0123456789"
PLENTY = Spend(1e9, 10**15)
MODEL = ModelChoice("openai", "test", context_window=200_000, max_output_tokens=8_000)
DONE = Reply("Done.")


class Crash(BaseException):
    pass


class MemoryLog:
    def __init__(self, text=TASK, price=None):
        self.steps, self.saved, self.saves = [], 0, 0
        self.left, self.price = PLENTY, price
        self.pausing, self.listener = False, None
        self.crashes = {}  # by the number of a save: whether it reaches the disk first
        self.open_turn(text)

    def open_turn(self, text):
        self.turn_start = len(self.steps)
        self.steps.append(Input(0, text))
        self.saved = len(self.steps)

    def add(self, step):
        self.steps.append(step)
        if isinstance(step, Replied | Summarised):
            tokens = step.reply.tokens if isinstance(step, Replied) else step.tokens
            self.left -= spend_of(self.price, tokens)

    async def save(self):
        self.saves += 1
        if self.crashes.get(self.saves, True):
            self.saved = len(self.steps)
        if self.saves in self.crashes:
            raise Crash

    def restart(self):
        stored = msgspec.json.encode(self.steps[: self.saved])
        self.steps = msgspec.json.decode(stored, type=list[AnyStep])

    def of(self, kind):
        return [step for step in self.steps if isinstance(step, kind)]


def call(tool, arguments=None, /, **named):
    return tool, json.dumps(named) if arguments is None else arguments


def calls(*made, **fields):
    """A reply. Its ids repeat those of every other reply, as some servers' do."""
    return Reply(calls=tuple(ToolCall(f"c{n}", *it) for n, it in enumerate(made)), **fields)


def assert_valid(messages):
    assert isinstance(messages[0], UserText)
    assert not isinstance(messages[-1], Reply)
    owed = []
    for message in messages:
        if isinstance(message, ToolResult):
            assert message.call_id == owed.pop(0)
        else:
            assert not owed
            owed = [it.id for it in getattr(message, "calls", ())]
            assert owed or message.text.strip()
    assert not owed


class Script:
    """Gives a session these replies in turn, and repeats the last."""

    def __init__(self, *replies, before=lambda request: None):
        self.replies, self.before, self.requests = replies, before, []

    async def complete(self, model, request):
        assert_valid(request.messages)
        self.requests.append(request)
        if reply := self.before(request):
            return reply
        if request.speaker.summarising:
            return Reply(f"Summary {len(self.requests)}.")
        return self.replies[min(request.speaker.replies_so_far, len(self.replies) - 1)]

    @property
    def summary_requests(self):
        return [request for request in self.requests if request.speaker.summarising]


async def open_workspace(folder, site=None, **spec):
    home = folder / "home"
    environ = {"PATH": os.environ["PATH"], "HOME": str(folder / "user")}

    def sandboxes(kind):
        return open_sandbox(kind, environ=environ, settings=SandboxSettings(), home=home)

    if site is None:
        (folder / "out" / "dep").mkdir(parents=True)
        site, spec = Site(str(folder / "out"), git=False), {"reads": ("dep",)}
    workspaces = LocalWorkspaces(home, sandboxes, secrets=[SECRET])
    return await workspaces.prepare(WorkspaceSpec("run", "task", "task", site, "native", **spec))


class Rig:
    def __init__(self, workspace):
        self.workspace, self.root, self.log = workspace, Path(workspace.place.root), MemoryLog()

    async def run(self, *replies, models=None, model=MODEL, **spec):
        self.models = models or Script(*replies)
        agent = AgentSpec("task", 1, model, **spec)
        return await BuiltinAgent(self.models)(agent, self.log, self.workspace)

    async def run_through_crashes(self, *replies, **spec):
        spec.setdefault("models", Script(*replies))
        while True:
            try:
                return await self.run(**spec)
            except Crash:
                self.log.restart()

    async def results(self, *made, **spec):
        """What the model is told about these calls, in a session of their own."""
        self.log = MemoryLog()
        assert await self.run(calls(*made), DONE, **spec) == Completed("Done.")
        msgspec.json.encode(self.log.of(Answered))
        return self.models.requests[-1].messages[2:]

    async def says(self, tool, /, **arguments):
        (result,) = await self.results(call(tool, **arguments))
        assert not result.is_error, result.text
        return result.text

    async def refuses(self, tool, /, **arguments):
        (result,) = await self.results(call(tool, **arguments))
        assert result.is_error, result.text
        return result.text
