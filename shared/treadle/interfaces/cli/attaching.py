"""`treadle attach`: follows one agent, and steers it from the keyboard."""

import asyncio
import re
import time
from contextlib import suppress

import click

from treadle.contracts import operations as ops
from treadle.contracts import sessions as api
from treadle.contracts.errors import BadInput, Conflict, Forbidden, NotFound
from treadle.contracts.gate_text import gate_report
from treadle.contracts.runs import Gate, RunView
from treadle.contracts.text import clip, did_you_mean
from treadle.contracts.turns import Answered, Ran
from treadle.interfaces.cli import options
from treadle.interfaces.cli.connection import Connection, connected
from treadle.interfaces.cli.deciding import what_next
from treadle.interfaces.cli.driving import ask_while_open, at_terminal
from treadle.interfaces.cli.output import show, show_json, tell
from treadle.interfaces.cli.prompting import read_line
from treadle.interfaces.cli.reading import spoken
from treadle.interfaces.cli.steering import STEERED, session

RESULT_BYTES = 2_000
ENDED = "succeeded", "failed", "blocked", "cancelled", "stopped"
KEYS = """\
TEXT            tell the agent, after the step in hand
/after TEXT     tell it after its turn
/redirect TEXT  interrupt it, and tell it now
/suspend, /resume, /stop
/quit           leave it working, as Ctrl-C does"""

_COMMAND = re.compile(r"/([a-z]+)(?:\s+(.*))?", re.IGNORECASE | re.DOTALL)
_REST_PER_READ = 5  # a run is read whole, so a large one is read less often


@click.command()
@session
@click.option("--run", metavar="RUN", help="Default: the latest.")
@options.connecting
def attach(session: str, run: str | None, as_json: bool) -> None:
    """Follow an agent live, and steer it from the keyboard.

    TASK is a task's id, or a name from `treadle sessions`.
    """

    async def command(connection: Connection) -> None:
        view = await connection.call(ops.GET_RUN, run_id=await connection.find(run))
        found = None if session in view.tasks else await _session(connection, view, session)
        await Attachment(connection, view, session, found, as_json).follow()

    connected(command)


async def _session(connection: Connection, run: RunView, name: str) -> api.SessionView:
    task = name.partition("@")[0]
    if task in run.tasks:
        page = await connection.call(api.LIST_SESSIONS, run_id=run.run_id, task=task, archived=True)
        if found := next((it for it in page.sessions if it.session == name), None):
            return found
    raise NotFound(
        f'Run {run.run_id} has no task or session "{name}".{did_you_mean(name, run.tasks)} '
        f"See: treadle sessions {run.run_id}"
    )


class Attachment:
    """To a task, through all its attempts from the present one, or to one session."""

    def __init__(
        self,
        connection: Connection,
        run: RunView,
        name: str,
        session: api.SessionView | None,
        as_json: bool,
    ) -> None:
        self._connection, self._run, self._name, self._session = connection, run, name, session
        self._as_json, self._interactive = as_json, at_terminal(as_json)
        self._task = session.task if session else name
        self._attempt = max(run.tasks[self._task].attempts, 1)
        self._shown = 0  # steps of the session in hand
        self._cursor = "end"
        self._state = ""
        self._was_driven = False
        self._offered: set[str] = set()
        self._typing: asyncio.Task[str] | None = None

    async def follow(self) -> None:
        if self._interactive:
            tell(f"Attached to {self._name}. Type to instruct it; /help lists the rest.\n")
        await self._has_news()
        stale = True
        try:
            while True:
                began = time.monotonic()
                if stale and not await self._look():
                    return
                rest = _REST_PER_READ * (time.monotonic() - began)
                if stale and await self._offer_gate():
                    continue
                if not await self._listen(max(rest, self._connection.refresh_seconds)):
                    return
                stale = await self._has_news() or self._was_driven != self._is_driven()
        finally:
            self._stop_listening()

    async def _has_news(self) -> bool:
        news, more = False, True
        while more:
            page = await self._connection.call(
                ops.READ_JOURNAL, run_id=self._run.run_id, cursor=self._cursor
            )
            self._cursor, more = page.next_cursor, page.has_more
            news |= any(
                event.task in (None, self._task) or event.type == "task.failed"  # it may block us
                for event in page.events
            )
        return news

    async def _look(self) -> bool:
        """Whether to go on. The state is read before the steps, so that no last step is missed."""
        connection, self._was_driven = self._connection, self._is_driven()
        self._run = await connection.call(ops.GET_RUN, run_id=self._run.run_id)
        if self._session:
            self._session = await _session(connection, self._run, self._name)
            await self._show_steps(self._name)
        else:
            await self._show_steps(f"{self._task}@{self._attempt}")
            while self._attempt < self._run.tasks[self._task].attempts:
                self._attempt, self._shown = self._attempt + 1, 0
                tell(f"-- Attempt {self._attempt}\n")
                await self._show_steps(f"{self._task}@{self._attempt}")
        if (state := self._describe()) != self._state:
            self._state = state
            tell(f"-- {state}\n")
        if self._status() in ENDED or self._run.status in ENDED:
            return False
        if self._interactive or self._was_driven or self._is_driven():
            return True
        for gate in self._gates():
            tell(gate_report(gate))
        return False

    async def _show_steps(self, session: str) -> None:
        with suppress(NotFound):  # it has not begun
            found = await self._connection.call(
                ops.GET_TRANSCRIPT, run_id=self._run.run_id, session=session, start=self._shown
            )
            for step in found.steps:
                self._shown += 1
                if self._as_json:
                    show_json({"session": session, "step": step})
                elif text := spoken(step):
                    is_result = isinstance(step, Answered | Ran)
                    show((clip(text, RESULT_BYTES) if is_result else text).rstrip() + "\n")

    def _is_driven(self) -> bool:
        return self._connection.is_driven(self._run)

    def _status(self) -> str:
        return (self._session or self._run.tasks[self._task]).status

    def _describe(self) -> str:
        run, state = self._run, f"{self._name}: {self._status()}"
        if self._status() in ENDED:
            error = None if self._session else run.tasks[self._task].error
            return f"{state}. {error}" if error else state
        if run.status == "running" and not self._is_driven():
            return f"{state}, but the run has stopped. Carry on with: treadle resume {run.run_id}"
        return state if run.status == "running" else f"{state}; the run: {run.status}"

    def _gates(self) -> list[Gate]:
        if self._session:
            return [gate for gate in self._run.gates if gate.id == self._session.gate]
        return [gate for gate in self._run.gates if gate.task == self._task]

    async def _offer_gate(self) -> bool:
        gate = next((it for it in self._gates() if it.id not in self._offered), None)
        if not (gate and self._interactive):
            return False
        self._offered.add(gate.id)
        self._stop_listening()
        try:
            await ask_while_open(self._connection, self._run.run_id, gate, self._cursor)
            tell((await what_next(self._connection, self._run.run_id)).strip())
        except Forbidden as error:
            tell(str(error))
        return True

    async def _listen(self, seconds: float) -> bool:
        """Whether to go on."""
        if not self._interactive:
            await asyncio.sleep(seconds)
            return True
        self._typing = typing = self._typing or asyncio.create_task(read_line(""))
        if not (await asyncio.wait([typing], timeout=seconds))[0]:
            return True
        self._typing = None
        if (line := typing.result()).lower() == "/quit":
            return False
        try:
            if line:
                tell(await self._steer(line))
        except (BadInput, Conflict, Forbidden, NotFound) as error:
            tell(str(error))
        return True

    def _stop_listening(self) -> None:
        if self._typing:
            self._typing.cancel()
            self._typing = None

    async def _steer(self, line: str) -> str:
        action, text, when = "amend", line, "now"
        if command := _COMMAND.fullmatch(line):
            action, text = command[1].lower(), command[2]
        if action == "after":
            action, when = "amend", "after_turn"
        if action not in STEERED:
            return KEYS
        run, fields = self._run.run_id, {"action": action, "text": text, "when": when}
        # A reviewer is steered through its task.
        name = self._task if self._session and self._session.kind == "review" else self._name
        await self._connection.call(api.STEER, run_id=run, session=name, **fields)
        return STEERED[action].format(name) + await what_next(self._connection, run)
