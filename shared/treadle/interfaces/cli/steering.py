"""The commands that steer agents."""

from collections.abc import Callable
from typing import Any, get_args

import click

from treadle.contracts import sessions as api
from treadle.contracts.api import Operation
from treadle.interfaces.cli import options
from treadle.interfaces.cli.connection import Connection, connected
from treadle.interfaces.cli.deciding import what_next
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
        then = await what_next(connection, run_id)
        show_json(answer) if as_json else show(done(answer) + then)

    connected(command)
