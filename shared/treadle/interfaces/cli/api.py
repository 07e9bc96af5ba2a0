"""`treadle api`: any operation of the table, from a shell."""

import asyncio
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import msgspec

from treadle.contracts.api import LOCAL_PROJECT
from treadle.contracts.errors import BadInput
from treadle.contracts.operations import RunOptions
from treadle.contracts.text import did_you_mean
from treadle.graphs.files import read_text
from treadle.interfaces.cli import assignments, options
from treadle.interfaces.cli.assignments import Schema
from treadle.interfaces.cli.connection import Connection, connected, is_remote, named_project
from treadle.interfaces.cli.home_service import as_operator, home_service
from treadle.interfaces.cli.output import show, show_json, tell
from treadle.interfaces.cli.signals import until_signalled
from treadle.interfaces.client import table
from treadle.interfaces.client.table import AnyOperation


@click.command(add_help_option=False)
@click.argument("name", metavar="[OPERATION]", required=False)
@click.argument("words", metavar="[FIELD=VALUE]...", nargs=-1)
@click.option("--json-input", is_flag=True, help="Read fields from a JSON object on stdin.")
@options.connecting
@click.option("--help", "-h", "explain", is_flag=True, help="Show this, or an operation's fields.")
def api(
    name: str | None, words: tuple[str, ...], json_input: bool, as_json: bool, explain: bool
) -> None:
    """Call any operation of the API, or list them.

    \b
      treadle api projects.create name=Website
      treadle api members.set principal_id=ada@example.com role=viewer
      treadle api secrets.set name=openai value@key.txt purposes=model

    FIELD@FILE reads the value from a file, FIELD:=JSON gives it as JSON, and A.B=VALUE sets a
    field inside another. The answer is JSON.
    """
    if name is None:
        show(click.get_current_context().get_help()) if explain else _list(as_json)
        return
    if not (operation := table.all_operations().get(name.strip().lower())):
        hint = did_you_mean(name, table.all_operations())
        raise BadInput(f'There is no operation "{name}".{hint} To list them: treadle api')
    schema = table.schema_of(operation.input)
    if explain:
        _explain(operation, schema, as_json)
        return
    fields: dict[str, Any] = {}
    if json_input:
        text = read_text(Path("/dev/stdin"), assignments.MOST_FILE_BYTES)
        fields = assignments.parsed_json(text, "--json-input", dict[str, Any])
    assignments.assign(fields, words, schema)
    if is_remote():
        connected(lambda connection: _on_server(connection, operation, fields))
    else:
        raise click.exceptions.Exit(until_signalled(lambda: _here(operation, fields)) or 0)


async def _on_server(
    connection: Connection, operation: AnyOperation, fields: dict[str, Any]
) -> None:
    if table.is_in_project(operation) and "project_id" not in fields:
        fields["project_id"] = await connection.project()
    show_json(await connection.send(operation, table.request_of(operation, fields)))


async def _here(operation: AnyOperation, fields: dict[str, Any]) -> None:
    if table.is_in_project(operation) and (project := named_project()):
        fields.setdefault("project_id", project)
    starts = issubclass(operation.input, RunOptions)
    if starts and fields.get("project_id", LOCAL_PROJECT) == LOCAL_PROJECT:
        for folder in "repo", "out":
            if isinstance(fields.get(folder), str):
                fields[folder] = os.path.abspath(fields[folder])
    request = table.request_of(operation, fields)
    async with home_service() as local:
        if operation not in local.service.operations:
            raise BadInput(f"{operation.name} is not served on this machine. Set TREADLE_URL.")
        send = await as_operator(local)
        show_json(await send(operation, request))
        if operation.accepts:
            tell("Driving the run until it ends or waits for a person.")
        while local.host.active_runs():  # to leave now would cut its commands short
            await asyncio.sleep(0.05)


def _list(as_json: bool) -> None:
    operations = table.all_operations()
    if as_json:
        show_json({"operations": [_facts(it) for it in operations.values()]})
        return
    width = max(map(len, operations))
    show("\n".join(f"{name:<{width}}  {it.summary}" for name, it in operations.items()))
    tell("For one's fields: treadle api OPERATION --help")


def _facts(operation: AnyOperation) -> dict[str, Any]:
    return {key: getattr(operation, key) for key in ("name", "route", "permission", "summary")}


def _explain(operation: AnyOperation, schema: Schema, as_json: bool) -> None:
    if as_json:
        show_json(
            _facts(operation) | {"input": schema, "output": table.schema_of(operation.output)}
        )
        return
    page = click.HelpFormatter()
    page.write_usage(f"treadle api {operation.name}", "[FIELD=VALUE]...")
    page.write_paragraph()
    page.write_text(f"{operation.summary}\n\n{operation.route} (needs: {operation.permission})")
    if rows := list(_rows(schema, schema)):
        with page.section("Fields"):
            page.write_dl(rows, col_max=44)
    show(page.getvalue().rstrip())


def _rows(holder: Schema, whole: Schema, prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, field in holder.get("properties", {}).items():
        kind = assignments.without_null(field, whole)
        notes = [field.get("description") or kind.get("description", "")]
        if choices := kind.get("items", kind).get("enum"):
            notes.append(f"[{' | '.join(choices)}]")
        if name in holder.get("required", ()):
            notes.append("[required]")
        elif field.get("default") and "properties" not in kind:
            notes.append(f"[default: {msgspec.json.encode(field['default']).decode()}]")
        yield f"{prefix}{name}={kind['type'].upper()}", " ".join(filter(None, notes))
        yield from _rows(kind, whole, f"{prefix}{name}.")
