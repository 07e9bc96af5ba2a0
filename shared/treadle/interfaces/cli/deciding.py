"""The commands that record a person's decision."""

from typing import Any

import click

from treadle.contracts import operations as ops
from treadle.contracts.api import Operation
from treadle.interfaces.cli import options
from treadle.interfaces.cli.connection import Connection, connected
from treadle.interfaces.cli.output import show, show_json

CANCEL_SECONDS = 30


@click.command()
@options.gate
@options.connecting
def approve(gate: str, as_json: bool) -> None:
    """Approve what a gate shows, such as a merge or a goal's plan."""
    connected(lambda c: _record(c, ops.APPROVE_GATE, "Approved.", as_json, gate_id=gate))


@click.command()
@options.gate
@click.option("--message", "-m", help="Send this to the agent as a change request.")
@options.connecting
def reject(gate: str, message: str | None, as_json: bool) -> None:
    """Ask for a change, or with no message, end that work."""
    done = "Sent back." if message else "Rejected."
    connected(lambda c: _record(c, ops.REJECT_GATE, done, as_json, gate_id=gate, message=message))


@click.command()
@options.gate
@click.argument("text")
@options.connecting
def answer(gate: str, text: str, as_json: bool) -> None:
    """Answer an agent's question, or name a new budget."""
    connected(lambda c: _record(c, ops.ANSWER_GATE, "Answered.", as_json, gate_id=gate, text=text))


@click.command()
@options.run
@options.connecting
def cancel(run: str | None, as_json: bool) -> None:
    """Stop a run. Its work is kept on branches. Default: the latest unfinished one."""

    async def command(connection: Connection) -> None:
        run_id = await connection.find_to_change(run, prefer=lambda run: run.resumable)
        await connection.call(ops.CANCEL_RUN, run_id=run_id)
        if await connection.stop(run_id, CANCEL_SECONDS):
            done = f"Cancelled run {run_id}."
        else:
            done = f"Run {run_id} is cancelled, but the process that drives it has not stopped yet."
        await _report(connection, run_id, done, as_json)

    connected(command)


@click.command()
@click.argument("run")
@click.option("--task", metavar="ID", help="Redo this task.")
@click.option("--workstream", metavar="ID", help="Redo this workstream.")
@options.connecting
def reset(run: str, task: str | None, workstream: str | None, as_json: bool) -> None:
    """Redo a part of a run and what depends on it. Default: all of it."""

    async def command(connection: Connection) -> None:
        part = {"run_id": await connection.find(run), "task": task, "workstream": workstream}
        await _record(connection, ops.RESET_RUN, "Reset.", as_json, **part)

    connected(command)


async def _record(
    connection: Connection,
    operation: Operation[Any, ops.Accepted],
    done: str,
    as_json: bool,
    **fields: str | None,
) -> None:
    run_id = (await connection.call(operation, **fields)).run_id
    await _report(connection, run_id, done + await what_next(connection, run_id), as_json)


async def what_next(connection: Connection, run_id: str) -> str:
    """See that a change takes effect, and say how the run goes on."""
    if goes_on := await connection.settle(run_id):
        return f" {goes_on}"
    resumable = (await connection.call(ops.GET_RUN, run_id=run_id)).resumable
    return f" Carry on with: treadle resume {run_id}" if resumable else ""


async def _report(connection: Connection, run_id: str, done: str, as_json: bool) -> None:
    if as_json:
        show_json(await connection.call(ops.GET_RUN, run_id=run_id))
    else:
        show(done)
