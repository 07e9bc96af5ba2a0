"""A run as a .tar.gz, a part at a time. Its layout is in docs/storage.md.

Each part is whole files in a gzip member of its own, so nothing is kept between two calls.
"""

import asyncio
import gzip
import tarfile
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import Any
from urllib.parse import quote

import msgspec

from treadle.contracts import operations as ops
from treadle.contracts.api import Caller, Operation
from treadle.contracts.errors import BadInput, Conflict, NotFound, WorkFailed
from treadle.contracts.planning import GET_GOAL
from treadle.contracts.selection import GET_SELECTION
from treadle.contracts.sessions import READ_USAGE, ReadUsage
from treadle.contracts.storage import EXPORT_RUN, ArchivePart, ExportRun
from treadle.owners.orchestrator.runs import Runs
from treadle.owners.orchestrator.sessions.tree import sessions_of
from treadle.owners.orchestrator.state import RunState

FORMAT = 1
PART_BYTES = 2_000_000  # before compression. A part ends with the file that passes this.

Call = Callable[[Caller, Operation[Any, Any], Any], Awaitable[Any]]


class Exports:
    def __init__(self, runs: Runs, call: Call, secrets: Callable[[str], str]) -> None:
        """`call` reaches any owner's reading operations, and `secrets` hides them in a text."""
        self._runs, self._call, self._hide = runs, call, secrets
        self.operations = [EXPORT_RUN.served_by(self.export)]

    async def export(self, caller: Caller, request: ExportRun) -> ArchivePart:
        state = await self._runs.read(request.run_id, lambda state: state)
        part = _Part(state, lambda *what: self._call(caller, *what), self._hide)
        stage, *numbers = (request.cursor.strip() or "summary-0-0").split("-")
        stages: dict[str, Callable[[int, int], Awaitable[str]]] = {
            "summary": part.summary,
            "journal": part.journal,
            "sessions": part.sessions,
            "usage": part.usage,
            "diff": part.diff,
        }
        cursor = await stages[stage](*map(int, numbers))
        if not cursor:
            part.tar += bytes(2 * tarfile.BLOCKSIZE)
        content = await asyncio.to_thread(gzip.compress, part.tar, 6, mtime=0)
        return ArchivePart(content, cursor, bool(cursor))


class _Part:
    """Each stage adds files, and returns the cursor of what comes next."""

    def __init__(
        self,
        state: RunState,
        call: Callable[[Operation[Any, Any], Any], Awaitable[Any]],
        hide: Callable[[str], str],
    ) -> None:
        self._state, self._call, self._hide = state, call, hide
        self._run = ops.RunRef(state.head.id)
        self.tar = bytearray()

    async def summary(self, *_: int) -> str:
        state, run = self._state, self._run
        self._json("manifest.json", {"kind": "treadle-run", "format": FORMAT, "run_id": run.run_id})
        self._json("run.json", await self._call(ops.GET_RUN, run))
        self._json("graph.json", state.plan.graph)
        self._json("selection.json", await self._call(GET_SELECTION, run))
        gates = sorted(state.gates.values(), key=lambda it: (len(it.id), it.id))
        self._json("gates.json", [it.gate for it in gates])
        if state.plan.goal:
            self._json("goal.json", await self._call(GET_GOAL, run))
        return "journal-0-0"

    async def journal(self, after: int, _: int) -> str:
        page, lines = ops.JournalPage([], str(after), has_more=True), bytearray()
        while page.has_more and len(lines) < PART_BYTES:
            reading = ops.ReadJournal(self._run.run_id, page.next_cursor)
            page = await self._call(ops.READ_JOURNAL, reading)
            lines += msgspec.json.Encoder().encode_lines(page.events)
            await asyncio.sleep(0)
        self._add(f"journal/{after + 1:09}.jsonl", lines.decode())
        return f"journal-{page.next_cursor}-0" if page.has_more else "sessions-0-0"

    async def sessions(self, first_task: int, first_session: int) -> str:
        for place, task in islice(enumerate(self._state.topology.tasks), first_task, None):
            skip = first_session if place == first_task else 0
            for index, view in islice(enumerate(sessions_of(self._state, task)), skip, None):
                if len(self.tar) >= PART_BYTES:
                    return f"sessions-{place}-{index}"
                reading = ops.SessionRef(self._run.run_id, view.session)
                try:
                    steps = (await self._call(ops.GET_TRANSCRIPT, reading)).steps
                except NotFound:  # it has not begun
                    steps = []
                about = msgspec.structs.asdict(view) | {"steps": steps}
                self._json(f"sessions/{_name(view.session)}.json", about)
                await asyncio.sleep(0)
        return "usage-0-0"

    async def usage(self, *_: int) -> str:
        rows: list[object] = []
        page = None
        while not page or page.has_more:
            reading = ReadUsage(self._run.run_id, "agent", page.next_cursor if page else "")
            page = await self._call(READ_USAGE, reading)
            rows += page.rows
        self._json("usage.json", {"total": page.total, "sessions": rows})
        return "diff-0-0"

    async def diff(self, *_: int) -> str:
        try:
            patches = (await self._call(ops.DIFF_RUN, self._run)).patches
        except (BadInput, Conflict, WorkFailed) as error:
            self._add("diff/unavailable.txt", f"{error}\n")
            return ""
        for patch in patches:
            folder = "tasks" if patch.task else "workstreams"
            self._add(f"diff/{folder}/{_name(patch.task or patch.workstream)}.patch", patch.diff)
        return ""

    def _json(self, name: str, value: object) -> None:
        self._add(name, msgspec.json.format(msgspec.json.encode(value)).decode() + "\n")

    def _add(self, name: str, text: str) -> None:
        content = self._hide(text).encode(errors="surrogateescape")
        entry = tarfile.TarInfo(f"{self._run.run_id}/{name}")
        entry.size, entry.mtime = len(content), int(self._state.head.created)
        self.tar += entry.tobuf() + content + bytes(-len(content) % tarfile.BLOCKSIZE)


def _name(id: str) -> str:
    return quote(id, safe="@")
