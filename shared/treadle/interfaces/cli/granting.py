"""The commands that approve tool calls."""

from typing import get_args

import click

from treadle.contracts import sessions as api
from treadle.contracts.text import one_line
from treadle.interfaces.cli import options
from treadle.interfaces.cli.connection import Connection, connected
from treadle.interfaces.cli.deciding import what_next
from treadle.interfaces.cli.output import show, show_json
from treadle.interfaces.cli.paging import whole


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
        then = await what_next(connection, answer.run_id)
        show_json(answer) if as_json else show(f"Granted.{then}")

    connected(command)


@click.command()
@click.option("--revoke", metavar="ID", help="Stop always allowing this one.")
@options.connecting
def approvals(revoke: str | None, as_json: bool) -> None:
    """List the tool calls that the project always allows."""

    async def command(connection: Connection) -> None:
        project = await connection.project()
        if revoke is None:
            page = await whole(connection.call, api.LIST_APPROVALS, "approvals", project_id=project)
            lines = "\n".join(map(_approval_line, page.approvals))
            show_json(page) if as_json else show(lines or "No call is always allowed.")
        else:
            id = revoke.strip().lower()
            gone = await connection.call(api.REVOKE_APPROVAL, project_id=project, approval_id=id)
            show_json(gone) if as_json else show(f"Revoked: {_approval_line(gone)}")

    connected(command)


def _approval_line(it: api.Approval) -> str:
    where = f" in {it.repository}" if it.repository else ""
    return f"{it.approval_id}  {it.tool} {one_line(it.arguments, 200)}{where}, by {it.by}"
