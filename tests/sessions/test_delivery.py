"""The agent host and the journal, when messages come late, twice or in great number."""

import asyncio
import time

import pytest

from tests.agent.rig import DONE, MODEL, PLENTY, Script
from tests.support.service import OPERATOR
from treadle.agent.loop import BuiltinAgent
from treadle.contracts import operations as ops
from treadle.contracts import sessions as api
from treadle.contracts.journal import Entry, Journaled, Spender, Usage, journal_messages
from treadle.contracts.messages import StopRequested, TurnFinished, TurnRequested
from treadle.contracts.records import changed
from treadle.contracts.turns import AgentSpec, Completed, Paused, Received, Stopped
from treadle.contracts.workspaces import Site, WorkspaceSpec
from treadle.owners.agenthost.host import AgentHost
from treadle.owners.events.journal import Journal
from treadle.platforms.local.database import Database
from treadle.platforms.local.store import LocalBlobs, LocalStore
from treadle.platforms.local.workspaces import LocalWorkspaces


class Parts:
    def __init__(self, database, folder):
        self.sent, self.models = [], Script(DONE)
        store = LocalStore(database, "agenthost", lambda _, message: self.sent.append(message))
        workspaces = LocalWorkspaces(folder, lambda kind: None)
        self.host = AgentHost(store, LocalBlobs(database), workspaces, BuiltinAgent(self.models))
        self.journal = Journal(LocalStore(database, "events", None))
        spec = WorkspaceSpec("run", "a@1", "a", Site(str(folder / "out"), git=False), "native")
        self.stop = StopRequested("run", "a@1", 1, spec, None)
        agent, mail = AgentSpec("a", 1, MODEL), (Received(0, 1, "Hello."),)
        self.request = TurnRequested("run", "a@1", 1, spec, None, agent, PLENTY, "Go.", mail=mail)

    @property
    def outcomes(self):
        return [it.outcome for it in self.sent if isinstance(it, TurnFinished)]

    async def read(self, operation, *arguments, **fields):
        handler = dict([*self.journal.operations, *self.journal.session_operations()])[operation]
        return await handler(OPERATOR, operation.input("run", *arguments, **fields))

    async def status(self):
        """With every batch twice, and the acceptance last."""
        accepted = Entry("message.accepted", time.time(), "a", {"message": 1})
        entries = [changed(accepted, data={"message": "malformed"}), accepted]
        batches = [it for it in self.sent if isinstance(it, Journaled)]
        for batch in [*reversed(batches), *batches, *journal_messages("run", "1", entries)]:
            await self.journal.append(batch)
        return (await self.read(api.LIST_MESSAGES)).messages[0].status


@pytest.fixture
async def parts(tmp_path):
    database = Database(tmp_path)
    yield Parts(database, tmp_path)
    database.close()


async def test_a_pause_that_overtakes_its_turn_loses_nothing_that_the_turn_carries(parts):
    await parts.host.stop_turn(changed(parts.stop, pause="now"))
    await parts.host.run_turn(parts.request)
    assert not parts.models.requests and await parts.status() == "delivered"
    await parts.host.run_turn(changed(parts.request, fence=2, input=None, mail=()))
    await parts.host.run_turn(parts.request)
    assert parts.outcomes == [Paused(), Completed("Done.")]
    (request,) = parts.models.requests
    assert [message.text for message in request.messages] == ["Go.", "Hello."]
    assert await parts.status() == "acknowledged"


async def test_a_stop_that_overtakes_its_turn_returns_the_messages(parts):
    await parts.host.stop_turn(parts.stop)
    for _ in range(2):
        await parts.host.run_turn(parts.request)
    assert parts.outcomes == [Stopped()] and await parts.status() == "undeliverable"
    events = (await parts.read(ops.READ_JOURNAL)).events
    assert [it.type for it in events].count("message.undeliverable") == 1


async def test_a_stop_that_cuts_a_turns_first_commit_short_returns_the_messages(parts, monkeypatch):
    committing = asyncio.Event()

    async def stalled(*_):
        monkeypatch.undo()
        committing.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(parts.host._store, "commit", stalled)
    turn = asyncio.create_task(parts.host.run_turn(parts.request))
    await committing.wait()
    await parts.host.stop_turn(parts.stop)
    await turn
    assert parts.outcomes == [Stopped()] and await parts.status() == "undeliverable"


async def test_what_a_step_writes_does_not_grow_with_the_run(parts):
    store, sizes = parts.journal._store, []
    commit = store.commit

    async def measured(partition, writes, send=()):
        sizes.append(len(repr(writes)))
        return await commit(partition, writes, send)

    store.commit = measured
    for number in range(2_000):
        task = f"t{number:04}"
        (batch,) = journal_messages("run", f"{task}@1:1:0", [Entry("x", 0)], Usage(1, 9, 9))
        await parts.journal.append(changed(batch, spender=Spender(task, f"{task}@1", "model")))
    assert len(sizes) == 2_000 and sizes[-1] < sizes[20] * 1.1
    page = await parts.read(api.READ_USAGE, "task")
    assert (len(page.rows), page.has_more, page.total.model_calls) == (200, True, 2_000)
