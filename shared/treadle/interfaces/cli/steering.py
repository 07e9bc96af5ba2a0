"""The commands that steer agents, and read sessions, messages, approvals and usage."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, get_args

import click

from treadle.contracts import sessions as api
from treadle.contracts.api import Operation
from treadle.contracts.records import changed
from treadle.contracts.text import one_line
from treadle.interfaces.cli import options
from treadle.interfaces.cli.connection import Connection, connected
from treadle.interfaces.cli.deciding import what_next
from treadle.interfaces.cli.describing import usage_line
from treadle.interfaces.cli.output import show, show_json

in_run = click.option("--run", metavar="RUN", help="Default: your latest unfinished one.")
session = click.argument("session", metavar="TASK", callback=lambda _, __, name: name.strip())
after_turn = click.option(
    "--after-turn",
    "when",
    flag_value="after_turn",
    default=None,
    help="Deliver it after the agent's turn, and not after its step.",
)
STEERED = {
    "stop": "Stopping {}. Its work is kept.",
    "redirect": "Redirecting {}.",
    "amend": "Accepted for {}.",
    "suspend": "Suspending {} after its step.",
    "resume": "Resuming {}.",
}


@click.command()
@session
@click.argument("action", type=click.Choice(get_args(api.Action), case_sensitive=False))
@click.argument("text", required=False)
@after_turn
@in_run
@options.connecting
def steer(when: str | None, **fields: Any) -> None:
    """Stop, redirect, amend, suspend or resume an agent. No work is lost.

    TASK is a task's id, or a child's name. redirect and amend take a TEXT.
    """
    done = STEERED[fields["action"]].format(fields["session"])
    _act(api.STEER, lambda _: done, when=when or "now", **fields)


@click.command()
@session
@click.argument("text")
@after_turn
@click.option(
    "--expires", "expires_in_seconds", type=float, metavar="SECONDS", help="Then drop it."
)
@in_run
@options.connecting
def send(when: str | None, **fields: Any) -> None:
    """Send a message to an agent, without interrupting it."""
    _act(api.SEND_MESSAGE, lambda it: f"Sent message {it.message}.", when=when or "now", **fields)


@click.command()
@session
@click.argument("instruction")
@click.option("--fork", is_flag=True, help="Start from a copy of the parent's transcript.")
@in_run
@options.connecting
def spawn(**fields: Any) -> None:
    """Start a child that reads an agent's files, and reports to it."""
    _act(api.SPAWN, lambda it: f"Started {it.session}.", **fields)


@click.command()
@click.argument("session")
@in_run
@options.connecting
def detach(**fields: Any) -> None:
    """Let a child go on without its parent."""
    _act(api.DETACH, lambda _: "Detached.", **fields)


@click.command()
@click.argument("session")
@in_run
@options.connecting
def archive(**fields: Any) -> None:
    """Hide a session that has ended from `treadle sessions`."""
    _act(api.ARCHIVE, lambda _: "Archived.", **fields)


@click.command()
@options.gate
@click.argument("scope", type=click.Choice(get_args(api.GrantScope), case_sensitive=False))
@options.connecting
def grant(gate: str, scope: str, as_json: bool) -> None:
    """Approve a tool call.

    \b
    once    this call
    run     this exact call, for the rest of the run
    tool    any call of this tool, for the rest of the run
    always  this exact call, in this project and repository
    """

    async def command(connection: Connection) -> None:
        answer = await connection.call(api.GRANT, gate_id=gate, scope=scope)
        await _report(connection, answer, "Granted.", as_json)

    connected(command)


@click.command()
@click.option("--revoke", metavar="ID", help="Stop always allowing this one.")
@options.connecting
def approvals(revoke: str | None, as_json: bool) -> None:
    """List the tool calls that the project always allows."""

    async def command(connection: Connection) -> None:
        project = await connection.project()
        if revoke is None:
            page = await _all(connection, api.LIST_APPROVALS, "approvals", project_id=project)
            _list(page, map(_approval_line, page.approvals), "No call is always allowed.", as_json)
        else:
            id = revoke.strip().lower()
            gone = await connection.call(api.REVOKE_APPROVAL, project_id=project, approval_id=id)
            _list(gone, iter(()), f"Revoked: {_approval_line(gone)}", as_json)

    connected(command)


@click.command()
@options.run
@click.option("--task", metavar="ID", help="Only this task's.")
@click.option("--archived", is_flag=True, help="Include archived ones.")
@options.connecting
def sessions(run: str | None, as_json: bool, **fields: Any) -> None:
    """Show the tree of a run's agents, reviewers and children."""

    async def command(connection: Connection) -> None:
        run_id = await connection.find(run)
        page = await _all(connection, api.LIST_SESSIONS, "sessions", run_id=run_id, **fields)
        _list(page, _tree(page.sessions), "There are no sessions.", as_json)

    connected(command)


@click.command()
@options.run
@options.connecting
def messages(run: str | None, as_json: bool) -> None:
    """List a run's messages, and how far each has got."""

    async def command(connection: Connection) -> None:
        run_id = await connection.find(run)
        page = await _all(connection, api.LIST_MESSAGES, "messages", run_id=run_id)
        lines = (
            f"{it.number:>4} {it.status:<13} {it.sender} to {it.to}: {one_line(it.text)}"
            for it in page.messages
        )
        _list(page, lines, "There are no messages.", as_json)

    connected(command)


@click.command()
@options.run
@click.option(
    "--by", type=click.Choice(get_args(api.Grouping), case_sensitive=False), default="task"
)
@options.connecting
def usage(run: str | None, by: str, as_json: bool) -> None:
    """Show a run's model calls, tokens and cost, by task, agent or model."""

    async def command(connection: Connection) -> None:
        page = await _all(
            connection, api.READ_USAGE, "rows", run_id=await connection.find(run), by=by
        )
        rows = [(row.session or row.task or row.model, row.usage) for row in page.rows]
        rows.append(("In all", page.total))
        width = max(len(name) for name, _ in rows)
        _list(page, (f"{name:<{width}}  {usage_line(used)}" for name, used in rows), "", as_json)

    connected(command)


def _act(
    operation: Operation[Any, Any],
    done: Callable[[Any], str],
    run: str | None,
    as_json: bool,
    **fields: Any,
) -> None:
    async def command(connection: Connection) -> None:
        run_id = await connection.find_to_change(run, prefer=lambda run: run.resumable)
        answer = await connection.call(operation, run_id=run_id, **fields)
        await _report(connection, answer, done(answer), as_json)

    connected(command)


async def _report(connection: Connection, answer: Any, done: str, as_json: bool) -> None:
    done += await what_next(connection, answer.run_id)
    _list(answer, iter(()), done, as_json)


async def _all(
    connection: Connection, operation: Operation[Any, Any], items: str, **fields: Any
) -> Any:
    """The last page, with the items of all of them."""
    found, cursor = [], ""
    while True:
        page = await connection.call(operation, cursor=cursor, limit=200, **fields)
        found += getattr(page, items)
        if not page.has_more:
            return changed(page, **{items: found})
        cursor = page.next_cursor


def _list(value: object, lines: Iterator[str], if_none: str, as_json: bool) -> None:
    if as_json:
        show_json(value)
    else:
        show("\n".join(lines) or if_none)


def _approval_line(it: api.Approval) -> str:
    where = f" in {it.repository}" if it.repository else ""
    return f"{it.approval_id}  {it.tool} {one_line(it.arguments, 200)}{where}, by {it.by}"


def _tree(views: Sequence[api.SessionView]) -> Iterator[str]:
    depths: dict[str | None, int] = {}
    for view in views:
        depth = depths[view.session] = depths.get(view.parent, -1) + 1
        notes = (
            view.hold,
            view.gate and f"at gate {view.gate}",
            not view.gate and view.waits_for and f"for its {view.waits_for}",
            view.detached and "detached",
            view.archived and "archived",
            view.undelivered and f"{view.undelivered} undelivered",
        )
        state = ", ".join((view.status, *(note for note in notes if isinstance(note, str))))
        said = one_line(view.result or view.instruction or "", 80)
        yield f"{'  ' * depth}{view.session} ({view.kind}): {state}  {said}".rstrip()
