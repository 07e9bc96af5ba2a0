"""The commands for a goal in words."""

import asyncio
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from treadle.contracts import planning as ops
from treadle.contracts.errors import BadInput, Conflict
from treadle.contracts.operations import GET_RUN
from treadle.contracts.runs import run_of
from treadle.graphs.files import read_text
from treadle.interfaces.cli import options
from treadle.interfaces.cli.archiving import save_archive
from treadle.interfaces.cli.connection import Connection, connected
from treadle.interfaces.cli.describing import next_steps
from treadle.interfaces.cli.driving import at_terminal, conclude, drive
from treadle.interfaces.cli.output import show, show_exactly, show_json, tell
from treadle.interfaces.cli.starting import request_fields, with_terms

WORKFLOW_FILES = (".yaml", ".yml", ".json")


@click.command()
@click.argument("goal")
@click.option("--workflow", metavar="NAME|FILE", help="Default: the coordinator proposes one.")
@click.option("--out", metavar="DIR", help="Use no git: each task works in DIR/<task id>/.")
@with_terms
@options.connecting
def ask(goal: str, workflow: str | None, as_json: bool, **terms: Any) -> None:
    """Turn a goal into an outcome and a plan that you confirm, and run it."""
    if not goal.strip():
        raise BadInput('Say what you want, such as: treadle ask "add rate limiting to the API"')
    if workflow and (workflow.lower().endswith(WORKFLOW_FILES) or "/" in workflow):
        terms |= {"workflow_text": _read(Path(workflow)), "file": workflow}
    else:
        terms["workflow"] = workflow

    async def command(connection: Connection) -> int:
        fields = request_fields(connection, project_id=await connection.project(), **terms)
        accepted = await connection.call(ops.START_GOAL, goal=goal, **fields)
        tell("\n".join([f"Run {accepted.run_id}", *accepted.notes]))
        return conclude(await drive(connection, accepted.run_id, as_json=as_json), as_json=as_json)

    connected(command)


@click.command()
@options.run
@click.option("--draft", is_flag=True, help="Print only the proposal that waits, to edit it.")
@options.connecting
def goal(run: str | None, draft: bool, as_json: bool) -> None:
    """Show a goal's outcome, workflow and plan, and who decided each."""

    async def command(connection: Connection) -> None:
        view = await connection.call(ops.GET_GOAL, run_id=await connection.find(run))
        if as_json:
            show_json(view)
        elif draft:
            _show_file(_draft_of(view))
        else:
            lines = [
                f"{it.kind} {it.version}, by {it.proposed_by}: {it.status.replace('_', ' ')}"
                + (f" by {it.decided_by}" if it.decided_by else "")
                for it in view.decisions
            ]
            show("\n".join([view.text, "", *lines]))

    connected(command)


@click.command()
@options.gate
@click.argument("file", type=options.PATH, required=False)
@options.connecting
def edit(gate: str, file: Path | None, as_json: bool) -> None:
    """Replace a proposed outcome, workflow or plan with FILE, or edit it in your editor."""
    if not file and not at_terminal(as_json):
        raise BadInput("Name a file. For one to start from: treadle goal --draft > draft.yaml")
    text = _read(file) if file else None

    async def command(connection: Connection) -> None:
        if text is not None:
            await connection.call(ops.EDIT_PROPOSAL, gate_id=gate, content=text, file=str(file))
        elif not await in_editor(connection, gate):
            return
        await connection.settle(run := run_of(gate))
        view = await connection.call(GET_RUN, run_id=run)
        if as_json:
            show_json(view)
        else:
            show(f"Edited.\n{next_steps(view, driven=connection.is_driven(view))}")

    connected(command)


@click.command()
@options.run
@click.option("--archive", metavar="FILE", type=options.PATH, help="Save the run as a .tar.gz.")
@click.option("--replace", is_flag=True, help="Replace FILE if it exists.")
@options.connecting
def export(run: str | None, archive: Path | None, replace: bool, as_json: bool) -> None:
    """Print a goal's plan as a graph file, or save the whole of any run as an archive."""

    async def command(connection: Connection) -> None:
        if archive:
            await save_archive(connection, await connection.find(run), archive, replace, as_json)
            return
        exported = await connection.call(ops.EXPORT_PLAN, run_id=await connection.find(run))
        if as_json:
            show_json(exported)
        else:
            _show_file(exported.graph)

    connected(command)


@click.command()
@options.run
@options.connecting
def preview(run: str | None, as_json: bool) -> None:
    """Show what a goal's result printed when its preview step ran it."""

    async def command(connection: Connection) -> None:
        ran = await connection.call(ops.GET_PREVIEW, run_id=await connection.find(run))
        if as_json:
            show_json(ran)
        else:
            show(f"$ {ran.command}\n{ran.output}")

    connected(command)


@click.command()
@options.run
@click.option("--to", metavar="FILE", type=options.PATH, help="Default: <run id>.zip")
@options.connecting
def download(run: str | None, to: Path | None, as_json: bool) -> None:
    """Save the package of outputs that a goal published."""

    async def command(connection: Connection) -> None:
        package = await connection.call(ops.GET_PACKAGE, run_id=await connection.find(run))
        path = to or Path(os.path.basename(package.name))
        try:
            with path.open("xb") as file:
                file.write(package.content)
        except OSError as error:
            raise BadInput(f"{path}: {error.strerror}. Name another file with --to.") from None
        if as_json:
            show_json({"path": str(path), "sha256": package.sha256})
        else:
            show(f"Saved {path} ({len(package.content):,} bytes).")

    connected(command)


async def in_editor(connection: Connection, gate: str) -> bool:
    """True if the person changed the proposal. An edit that is refused is kept in its file."""
    draft = _draft_of(await connection.call(ops.GET_GOAL, run_id=run_of(gate)))
    with tempfile.NamedTemporaryFile(prefix="treadle-", suffix=".yaml", delete=False) as file:
        file.write(draft.encode())
    path = Path(file.name)
    try:
        await asyncio.to_thread(click.edit, filename=file.name)
        if edited := (text := _read(path)) != draft:
            await connection.call(ops.EDIT_PROPOSAL, gate_id=gate, content=text, file=file.name)
        else:
            tell("Nothing was changed.")
    except (BadInput, Conflict, click.ClickException) as error:
        raise BadInput(
            f"{error}\nYour edit is kept. Use it with: treadle edit {gate} {path}"
        ) from None
    path.unlink()
    return edited


def _read(path: Path) -> str:
    return read_text(path, ops.MOST_EDIT_BYTES)


def _draft_of(view: ops.GoalView) -> str:
    if view.draft is None:
        raise Conflict(f"Run {view.run_id} has no proposal that waits for you.")
    return view.draft


def _show_file(text: str) -> None:
    """Exactly, unless a terminal would act on it."""
    if sys.stdout.isatty():
        show(text)
    else:
        show_exactly(text.encode())
