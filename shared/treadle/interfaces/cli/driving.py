"""Drives a run for as long as anything can happen, showing progress and asking at gates."""

import asyncio
import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING

from treadle.contracts import operations as ops
from treadle.contracts.runs import Gate, RunView
from treadle.interfaces.cli.connection import Before, Connection, Driver, within
from treadle.interfaces.cli.describing import next_steps, progress_line, run_report
from treadle.interfaces.cli.output import show, show_json, tell

if TYPE_CHECKING:
    from treadle.interfaces.cli.live import Board
    from treadle.interfaces.cli.panes import Panes

EXIT_STATUS = {"succeeded": 0, "waiting": 3}


class Progress:
    """Follows the journal."""

    def __init__(self, connection: Connection, run: str) -> None:
        self._connection, self._run = connection, run
        self.cursor = "end"
        self.board: Board | None = None
        self.gate_opened = True
        self._panes: Panes | None = None

    async def catch_up(self) -> None:
        more = True
        while more:
            page = await self._connection.call(
                ops.READ_JOURNAL, run_id=self._run, cursor=self.cursor
            )
            self.cursor, more = page.next_cursor, page.has_more
            if lines := list(filter(None, map(progress_line, page.events))):
                tell("\n".join(lines))
            for event in page.events:
                if event.type == "gate.opened":
                    self.gate_opened = True
                elif event.type == "turn.started" and "pane" in event.data:
                    from treadle.interfaces.cli import panes

                    self._panes = self._panes or panes.Panes(self._run)
                    await self._panes.open(event)
                if self.board:
                    self.board.observe(event)
        if self.board:
            self.board.usage = await self._connection.call(ops.GET_USAGE, run_id=self._run)
            self.board.draw()

    def from_start(self) -> None:
        self.cursor = ""


async def drive(
    connection: Connection,
    run: str,
    *,
    as_json: bool,
    scratch: bool = False,
    command: Before | None = None,
) -> RunView:
    """`command` is what sets an earlier run going again. It is made only if the run is ours.

    A `scratch` run asks nothing, and is gone when this process ends.
    """
    progress = Progress(connection, run)
    if command:
        await progress.catch_up()
    else:
        progress.from_start()
    try:
        async with connection.driving(run, command) as driver:
            await _attend(connection, run, progress, driver, not scratch and at_terminal(as_json))
    except asyncio.CancelledError:
        tell("\n" + ("Stopped." if scratch else connection.on_interrupt.format(run)))
        if as_json:
            show_json(await connection.call(ops.GET_RUN, run_id=run))
        raise
    await progress.catch_up()
    return await connection.call(ops.GET_RUN, run_id=run)


def conclude(run: RunView, *, as_json: bool) -> int:
    if as_json:
        show_json(run)
        if run.error:
            tell(run.error)
    else:
        show(run_report(run) + ("\n" + steps if (steps := next_steps(run)) else ""))
    return EXIT_STATUS.get(run.status, 1)


def at_terminal(as_json: bool) -> bool:
    return not as_json and all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))


async def _attend(
    connection: Connection,
    run: str,
    progress: Progress,
    driver: Driver,
    interactive: bool,
) -> None:
    offered: set[str] = set()
    with ExitStack() as stack:
        if interactive:
            from treadle.interfaces.cli.live import Board

            progress.board = Board(await connection.call(ops.GET_RUN, run_id=run))
            progress.board.show()
            stack.callback(progress.board.hide)
            stack.callback(setattr, progress, "board", None)
        while True:
            finished = await within(connection.refresh_seconds, driver.idle())
            await progress.catch_up()
            gate = None
            if progress.board and progress.gate_opened:
                gates = (await connection.call(ops.GET_RUN, run_id=run)).gates
                gate = next((gate for gate in gates if gate.id not in offered), None)
                progress.gate_opened = gate is not None
            if progress.board and gate:
                offered.add(gate.id)
                progress.board.hide()
                await ask_while_open(connection, run, gate, progress.cursor, driver)
                progress.board.show()
            elif finished:
                return


async def ask_while_open(
    connection: Connection, run: str, gate: Gate, cursor: str, driver: Driver | None = None
) -> None:
    """Someone may decide it from another terminal. `cursor` is from before it was seen open."""
    from treadle.interfaces.cli.prompting import ask

    asking = asyncio.create_task(ask(connection, run, gate))
    try:
        while not (await asyncio.wait([asking], timeout=connection.refresh_seconds))[0]:
            if driver and driver.failure:
                tell()
                raise driver.failure
            page = await connection.call(ops.READ_JOURNAL, run_id=run, cursor=cursor)
            cursor = page.next_cursor
            if any(e.data.get("gate") == gate.id and e.type != "gate.opened" for e in page.events):
                if not asking.done():
                    tell("\nIt was decided elsewhere.")
                return
        asking.result()
    finally:
        asking.cancel()
