"""The commands that drive a run."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from treadle.contracts import operations as ops
from treadle.contracts.api import Operation
from treadle.contracts.errors import BadInput, NotFound
from treadle.contracts.graph import Amount
from treadle.contracts.models import Effort
from treadle.contracts.runs import RunView
from treadle.contracts.text import one_line
from treadle.graphs.loading import read_graph_text
from treadle.interfaces.cli import options
from treadle.interfaces.cli.connection import Connection, connected
from treadle.interfaces.cli.driving import conclude, drive
from treadle.interfaces.cli.output import show, tell

DO_TASK, DO_NAME = "task", "do: "
TERMS = (
    options.repo,
    click.option("--base", metavar="REF", help="Start from this branch or commit."),
    click.option("--branch", metavar="NAME", help="Land the work on this new branch."),
    click.option(
        "--pull-request/--no-pull-request",
        default=None,
        help="Land the work by a pull request on GitHub. Default: github.pull_requests.",
    ),
    options.model,
    click.option(
        "--reasoning-effort",
        type=click.Choice(get_args(Effort), case_sensitive=False),
        metavar="LEVEL",
        help=f"How hard models think: {', '.join(get_args(Effort))}.",
    ),
    click.option(
        "--budget", metavar="USD", help="Spend at most this. Default: $5 a task, $25 a goal."
    ),
    click.option(
        "--unattended", is_flag=True, help="Ask nobody: checked work lands on --branch unapproved."
    ),
    click.option(
        "--no-sandbox", is_flag=True, help="Run agents' commands with all your own permissions."
    ),
)


def with_terms(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(TERMS):
        command = option(command)
    return command


@click.command()
@options.graph
@click.option("--out", metavar="DIR", help="Use no git: each task works in DIR/<task id>/.")
@with_terms
@options.connecting
def run(graph: Path, as_json: bool, **terms: Any) -> None:
    """Run a graph of tasks, from a file in YAML or JSON."""
    terms |= {"graph": read_graph_text(graph), "file": str(graph)}

    async def command(connection: Connection) -> int:
        request = request_fields(connection, **terms)
        return conclude(await start(connection, request, as_json=as_json), as_json=as_json)

    connected(command)


@click.command()
@click.argument("text")
@click.option(
    "--continue",
    "follow_up",
    is_flag=True,
    help="Follow up in the last `do` session of this repository.",
)
@with_terms
@options.connecting
def do(text: str, follow_up: bool, as_json: bool, **terms: Any) -> None:
    """Do one task in this repository, with one approval."""
    if not text.strip():
        raise BadInput('Say what to do, such as: treadle do "fix the failing test"')
    if text.encode(errors="replace").decode() != text:
        raise BadInput("TEXT is not valid UTF-8. Check your terminal's encoding.")
    kept = "base", "branch", "model", "budget", "unattended", "reasoning_effort"
    if follow_up and any(map(terms.get, kept)):
        raise BadInput("--continue keeps the session's model, branch and budget. Leave those out.")
    if follow_up and terms["pull_request"] is not None:
        raise BadInput("--continue lands work as its session did. Leave out --pull-request.")

    async def command(connection: Connection) -> int:
        request = request_fields(connection, **terms)
        if follow_up:
            run_id = await _last_do(connection, request["repo"])
            view = await _again(connection, ops.FOLLOW_UP, run_id, as_json, task=DO_TASK, text=text)
        else:
            tasks = [{"id": DO_TASK, "description": text}]
            graph = {"name": DO_NAME + one_line(text), "tasks": tasks}
            request.update(graph=json.dumps(graph), file="treadle do")
            view = await start(connection, request, as_json=as_json)
        if not as_json and (summary := view.tasks[DO_TASK].summary):
            show(f"{summary}\n")
        return conclude(view, as_json=as_json)

    connected(command)


@click.command()
@options.run
@options.connecting
def resume(run: str | None, as_json: bool) -> None:
    """Carry on a run. Default: the latest unfinished one."""

    async def command(connection: Connection) -> int:
        run_id = await connection.find_to_change(run, prefer=connection.wants_resume)
        return conclude(await _again(connection, ops.RESUME_RUN, run_id, as_json), as_json=as_json)

    connected(command)


@click.command()
@options.run
@options.connecting
def retry(run: str | None, as_json: bool) -> None:
    """Give a run's failed tasks another attempt, from their kept work."""

    async def command(connection: Connection) -> int:
        run_id = await connection.find_to_change(run, prefer=lambda run: run.status != "succeeded")
        return conclude(await _again(connection, ops.RETRY_RUN, run_id, as_json), as_json=as_json)

    connected(command)


async def start(connection: Connection, request: dict[str, Any], *, as_json: bool) -> RunView:
    accepted = await connection.call(
        ops.START_RUN, project_id=await connection.project(), **request
    )
    tell("\n".join([f"Run {accepted.run_id}", *accepted.notes]))
    return await drive(connection, accepted.run_id, as_json=as_json)


async def _again(
    connection: Connection, operation: Operation[Any, Any], run: str, as_json: bool, **more: str
) -> RunView:
    return await drive(
        connection,
        run,
        as_json=as_json,
        command=lambda: connection.call(operation, run_id=run, **more),
    )


async def _last_do(connection: Connection, repo: str | None) -> str:
    top = await connection.top_folder(repo)
    last = await connection.latest(lambda r: r.name.startswith(DO_NAME) and top in (None, r.path))
    if not last:
        raise NotFound(
            f"There is no earlier `treadle do` in {top or 'this project'}. Leave out --continue."
        )
    return last.run_id


def request_fields(
    connection: Connection,
    repo: str | None,
    budget: str | None,
    no_sandbox: bool,
    out: str | None = None,
    **terms: Any,
) -> dict[str, Any]:
    try:
        usd = None if budget is None else msgspec.convert(float(budget.lstrip("$")), Amount)
    except ValueError:
        raise BadInput(
            f'--budget takes dollars above zero, such as 2.50, not "{budget}".'
        ) from None
    return {**connection.place(repo, out, no_sandbox), "budget_usd": usd, **terms}
